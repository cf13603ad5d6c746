"""Surviving `os.fork`, which copies memory but none of the other threads.

A lock that another thread holds at that moment stays locked in the child for ever, the data
that it guards may be half changed, and pools and sockets are left without their threads.
Python's lock on a module that is being imported is such a lock too.
"""

import gc
import os
import sys
import threading
import time
from collections.abc import Callable
from functools import cached_property
from typing import Any
from weakref import WeakSet

DEFAULT_FORK_WAIT_SECONDS = 2.0
IMPORT_WAIT_SECONDS = 10.0
_RETRY_SECONDS = 0.05


def after_fork(reset: Callable[[], object]) -> None:
    """Call `reset` in the child after every fork, typically to clear a cache of clients or threads.

    Args:
        reset: A function that takes no arguments. It is kept for good, so register it once, at import.
    """
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=reset)


def take_locks_first() -> None:
    """Make a fork wait for our locks before it runs the hooks of the libraries that have been imported so far.

    Call it after importing a library that is used under a `ForkSafeLock` and has a fork hook of its own. Otherwise
    that hook may stop the very thread that the fork is about to wait for.
    """
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(before=_acquire_all)  # The newest hook runs first.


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
_forking = threading.local()


def _acquire_all() -> None:
    if getattr(_forking, "is_ready", False):
        return
    # Other threads nest these locks in any order. To avoid a deadlock with them, let go of
    # everything when one is busy, and wait for that one with empty hands.
    started = time.monotonic()
    _forking.had_threads = threading.active_count() > 1
    while True:
        _registry_lock.acquire()
        waited = time.monotonic() - started
        busy = _acquire_free_locks(waited)
        if busy is not None:
            _release_all()
            if busy._lock.acquire(timeout=_RETRY_SECONDS):
                _held_for_fork().add(busy)
        elif waited < IMPORT_WAIT_SECONDS and _imports_in_other_threads():
            _release_all()
            time.sleep(_RETRY_SECONDS)
        else:
            break
    _forking.is_ready = True
    for lock in _held_for_fork():
        lock.before_fork()


def _acquire_free_locks(waited: float) -> ForkSafeLock | None:
    """Take the locks that are free, stopping at the first busy one that is still worth waiting for."""
    held = _held_for_fork()
    for lock in set(_registry) - held:
        if lock._lock.acquire(blocking=False):
            held.add(lock)
        elif waited < lock._fork_wait:
            return lock
    return None


def _held_for_fork() -> set[ForkSafeLock]:
    """The locks that this thread has taken in order to fork. Two threads may fork at once."""
    held: set[ForkSafeLock] = vars(_forking).setdefault("held", set())
    return held


def _release_all() -> None:
    _forking.is_ready = False
    held = _held_for_fork()
    while held:
        held.pop()._lock.release()
    _registry_lock.release()


def _module_locks() -> dict[str, Any]:
    """Python's own table, which has no public form: a weak reference to the lock of each module being imported."""
    locks: dict[str, Any] = sys.modules["_frozen_importlib"]._module_locks
    return locks


def _imports_in_other_threads() -> list[str]:
    names = []
    for name, reference in _module_locks().copy().items():
        lock = reference()
        if lock is not None and lock.owner not in (None, threading.get_ident()):
            names.append(name)
    return names


def _restart_unfinished_imports() -> None:
    """An import may outlast the wait, or begin just before the fork. The child then does it again from the start."""
    for name in _imports_in_other_threads():
        del _module_locks()[name]
        spec = getattr(sys.modules.get(name), "__spec__", None)
        if getattr(spec, "_initializing", False):
            del sys.modules[name]


def _unlock_cached_properties() -> None:
    """In Python 3.11, each `cached_property` has one lock for all the instances of its class."""
    was_frozen = gc.get_freeze_count() > 0
    gc.unfreeze()  # The search skips frozen objects.
    for instance in gc.get_referrers(cached_property):
        if type(instance) is cached_property:
            vars(instance)["lock"] = threading.RLock()
    if was_frozen:
        gc.freeze()


def _unlock_in_child() -> None:
    _restart_unfinished_imports()
    if sys.version_info < (3, 12) and _forking.had_threads:  # The search reads the whole heap.
        _unlock_cached_properties()
    for lock in list(_registry):
        if lock not in _held_for_fork():
            lock._lock = threading.RLock()
            lock.interrupted = True
        lock.after_fork()
    _release_all()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_acquire_all, after_in_parent=_release_all, after_in_child=_unlock_in_child)
