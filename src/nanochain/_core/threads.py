"""Threads and event loops: a bounded map, a pool of daemon threads, a background loop, and a client for each loop."""

import asyncio
import contextvars
import threading
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import Future, wait
from contextlib import AbstractAsyncContextManager, suppress
from functools import cache
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

from nanochain._core.forks import ForkSafeLock, after_fork

T = TypeVar("T")
Item = TypeVar("Item")

_IDLE_SECONDS = 30
_loops: dict[str, tuple[asyncio.AbstractEventLoop, threading.Thread]] = {}
_loops_lock = ForkSafeLock()


def in_threads(function: Callable[[Item], T], items: Sequence[Item], limit: int) -> list[T]:
    """Map in order, `limit` at a time. After a failure, running calls finish and no more start."""
    if len(items) == 1:
        return [function(items[0])]
    waiting = deque(enumerate(items))
    results: dict[int, T] = {}

    def work() -> None:
        try:
            while True:
                try:
                    position, item = waiting.popleft()
                except IndexError:
                    return
                results[position] = function(item)
        finally:
            waiting.clear()

    workers = [in_daemon_thread(work) for _ in range(min(limit, len(items)))]
    try:
        wait(workers)
    finally:
        waiting.clear()
    for worker in workers:
        worker.result()
    return [results[position] for position in range(len(items))]


def in_thread(function: Callable[[], T]) -> Awaitable[T]:
    """Like `asyncio.to_thread`, but a call that never returns delays neither other calls nor the program's exit."""
    return asyncio.wrap_future(in_daemon_thread(function, pooled=True))


def in_daemon_thread(function: Callable[[], T], *, pooled: bool = False) -> Future[T]:
    """Start a call on a thread that does not delay the program's exit. A `pooled` one stays a while, to be reused."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()
    context = contextvars.copy_context()

    def run() -> None:
        try:
            future.set_result(context.run(function))
        except StopIteration:  # An asyncio future cannot hold this, and would never finish.
            future.set_exception(RuntimeError("StopIteration"))
        except BaseException as error:
            future.set_exception(error)

    if pooled:
        _pool().submit(run)
    else:
        threading.Thread(target=run, daemon=True).start()
    return future


def run_coroutine(coroutine: Coroutine[Any, Any, T], purpose: str = "tools") -> T:
    """Finish a coroutine from sync code, even in a notebook, whose own loop is already running.

    The purpose's background loop serves them all, so the connections that an async tool holds outlive each call.
    """
    loop, thread = background_loop(purpose)
    if threading.current_thread() is thread:
        return in_daemon_thread(lambda: asyncio.run(coroutine)).result()
    future = asyncio.run_coroutine_threadsafe(coroutine, loop)
    try:
        return future.result()
    finally:
        future.cancel()  # After Ctrl-C


class _DaemonPool:
    """Reuses an idle thread, or else starts one. `ThreadPoolExecutor` has a size limit and joins at exit."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._idle = threading.Semaphore(0)

    def submit(self, job: Callable[[], None]) -> None:
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._work, name="nanochain", daemon=True).start()
        self._jobs.put(job)

    def _work(self) -> None:
        while True:
            try:
                self._jobs.get(timeout=_IDLE_SECONDS)()
            except Empty:
                if self._idle.acquire(blocking=False):
                    return
            else:
                self._idle.release()


_pool = cache(_DaemonPool)


def background_loop(purpose: str) -> tuple[asyncio.AbstractEventLoop, threading.Thread]:
    """An event loop that runs for good on a daemon thread. Each purpose has one, so that none blocks another."""
    with _loops_lock:
        if purpose not in _loops:
            loop = asyncio.new_event_loop()
            thread = threading.Thread(target=_run_for_good, args=[loop], name=f"nanochain-{purpose}", daemon=True)
            thread.start()
            _loops[purpose] = loop, thread
        return _loops[purpose]


def _run_for_good(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        with suppress(SystemExit, KeyboardInterrupt):  # One raised by a coroutine goes to its caller.
            loop.run_forever()


after_fork(_pool.cache_clear)
after_fork(_loops.clear)


class LoopLocal(Generic[T]):
    """Opens a resource on its first use in each event loop, and closes it when that loop shuts down.

    Args:
        open_resource: Gives an async context manager that does not wait for anything as it is entered.
    """

    def __init__(self, open_resource: Callable[[], AbstractAsyncContextManager[T]]) -> None:
        self._open_resource = open_resource
        self._by_loop: dict[asyncio.AbstractEventLoop, tuple[T, object]] = {}

    async def get(self) -> T:
        """The running loop's resource."""
        loop = asyncio.get_running_loop()
        if loop not in self._by_loop:
            for other in list(self._by_loop):
                if other.is_closed():  # It was closed by hand, without being shut down.
                    self._by_loop.pop(other, None)
            lifetime = self._lifetime(loop)
            self._by_loop[loop] = await anext(lifetime), lifetime
        return self._by_loop[loop][0]

    async def _lifetime(self, loop: asyncio.AbstractEventLoop) -> AsyncGenerator[T, None]:
        # A loop has no shutdown hook, but it closes every async generator that is still open.
        try:
            async with self._open_resource() as resource:
                yield resource
        finally:
            self._by_loop.pop(loop, None)
