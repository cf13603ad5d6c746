"""Making a fork wait for pydantic's native code.

That code sets up each of its globals on first use. A child that is forked at such a moment waits for it for ever.
"""

import threading

from nanochain._core.forks import ForkSafeLock


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.lock = ForkSafeLock()


_per_thread = _PerThread()


def fork_guard() -> ForkSafeLock:
    """For a `with` block that a fork waits for. Each thread has its own, so threads never wait for each other."""
    return _per_thread.lock
