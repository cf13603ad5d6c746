"""tqdm's bar, made safe for programs that fork. It has its own module because tqdm is slow to import."""

from typing import ClassVar
from weakref import WeakSet

from tqdm import tqdm

from nanochain._core.forks import ForkSafeLock


class Bar(tqdm):  # type: ignore[type-arg]
    """A bar that shares nothing with other processes.

    tqdm's default lock is shared with forked children. A child that is forked while a thread
    holds it, or is killed while it holds it, blocks every later bar in all the processes.
    """

    _lock = ForkSafeLock(fork_wait=0)
    _instances: ClassVar[WeakSet["Bar"]] = WeakSet()  # The bars that the lock guards.
    monitor_interval = 0  # No background thread.
