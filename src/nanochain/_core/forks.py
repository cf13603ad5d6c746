"""Surviving `os.fork`, which copies memory but none of the other threads.

A lock that another thread holds at that moment stays locked in the child for ever, the data that it guards may be
half changed, and pools and sockets are left without their threads. This is nanochain's one fork hook. It looks after
nanochain's own locks and connections, and nothing else in the process.
"""

import os
import threading
import time
from collections.abc import Callable
from weakref import WeakSet

DEFAULT_FORK_WAIT_SECONDS = 2.0
_RETRY_SECONDS = 0.05


def after_fork(reset: Callable[[], object]) -> None:
    """Call `reset` in the child of every fork, as to clear a cache of clients. Register it once, at import."""
    _resets.append(reset)


class ForkSafeLock:
    """A re-entrant lock, for use in a `with` statement, that is never left locked in a forked child.

    A fork waits for the thread that holds the lock, so that the child gets the guarded data whole.
    If the wait runs out, the fork goes ahead and the child gets an unlocked lock.

    Args:
        fork_wait: How many seconds a fork may wait. Pass 0 for a lock that is held during slow calls.

    Attributes:
        interrupted: True in a child that was forked while another thread held the lock, so that the
            guarded data may be half changed. Whoever repairs the data sets it back to False.
    """

    def __init__(self, fork_wait: float = DEFAULT_FORK_WAIT_SECONDS) -> None:
        self.interrupted = False
        self._fork_wait = fork_wait
        self._lock = threading.RLock()
        with _registry_lock:
            _registry.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()

    def acquire(self, blocking: bool = True) -> bool:
        """Take the lock, and return whether that worked.

        Args:
            blocking: Whether to wait for it. A finalizer must not: the garbage collector runs it at any point in
                any thread, which may hold something that the lock's holder is waiting for.
        """
        return self._lock.acquire(blocking)

    def release(self) -> None:
        """Let go of the lock."""
        self._lock.release()

    def before_fork(self) -> None:
        """Runs in the parent, with the lock held, just before a fork. For subclasses to override."""

    def after_fork(self) -> None:
        """Runs in the child, just after a fork. For subclasses to override."""


_registry: WeakSet[ForkSafeLock] = WeakSet()
_registry_lock = threading.RLock()
_held: set[ForkSafeLock] = set()  # Taken for the fork under way. The registry's lock guards this too.
_resets: list[Callable[[], object]] = []


def _acquire_all() -> None:
    # Other threads nest these locks in any order. To avoid a deadlock with them, let go of
    # everything when one is busy, and wait for that one with empty hands.
    started = time.monotonic()
    _registry_lock.acquire()
    while busy := _acquire_free_locks(time.monotonic() - started):
        _release_all()
        is_taken = busy._lock.acquire(timeout=_RETRY_SECONDS)
        _registry_lock.acquire()
        if is_taken:
            _held.add(busy)
    for lock in _held:
        lock.before_fork()


def _acquire_free_locks(waited: float) -> ForkSafeLock | None:
    """Take the locks that are free, stopping at the first busy one that is still worth waiting for."""
    for lock in set(_registry) - _held:
        if lock._lock.acquire(blocking=False):
            _held.add(lock)
        elif waited < lock._fork_wait:
            return lock
    return None


def _release_all() -> None:
    while _held:
        _held.pop()._lock.release()
    _registry_lock.release()


def _unlock_in_child() -> None:
    for lock in list(_registry):
        if lock not in _held:
            lock._lock = threading.RLock()
            lock.interrupted = True
        lock.after_fork()
    _release_all()
    for reset in _resets:
        reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_acquire_all, after_in_parent=_release_all, after_in_child=_unlock_in_child)
