"""Running work off the caller's thread: a bounded map, a wide pool, and a background event loop."""

import asyncio
import contextvars
import os
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")
Item = TypeVar("Item")


def in_threads(function: Callable[[Item], T], items: Sequence[Item], limit: int) -> list[T]:
    """Map in order, `limit` at a time. After a failure, running calls finish and no more start."""
    if len(items) == 1:
        return [function(items[0])]
    waiting, results = deque(enumerate(items)), dict[int, T]()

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

    # Unlike a pool's threads, these do not hold up the program's exit after Ctrl-C.
    workers = [in_daemon_thread(work) for _ in range(min(limit, len(items)))]
    try:
        wait(workers)
    finally:
        waiting.clear()
    for worker in workers:
        worker.result()
    return [results[position] for position in range(len(items))]


def in_thread(function: Callable[[], T]) -> Awaitable[T]:
    """`asyncio.to_thread` on a pool wide enough for many runs whose tools block."""
    return asyncio.get_running_loop().run_in_executor(_workers(), contextvars.copy_context().run, _result_of, function)


def run_coroutine(coroutine: Coroutine[Any, Any, T]) -> T:
    """Finish a coroutine from sync code, even in a notebook, whose own loop is already running.

    One background loop serves them all, so the connections that an async tool holds outlive each call.
    """
    loop, thread = _background_loop()
    if threading.current_thread() is thread:
        return in_daemon_thread(lambda: asyncio.run(coroutine)).result()
    future = asyncio.run_coroutine_threadsafe(coroutine, loop)
    try:
        return future.result()
    finally:
        future.cancel()


def _result_of(function: Callable[[], T]) -> T:
    try:
        return function()
    except StopIteration as error:  # An asyncio future cannot hold this, and would never finish.
        raise RuntimeError("StopIteration") from error


def in_daemon_thread(function: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(_result_of(function))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
    return future


@cache
def _workers() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(256, thread_name_prefix="nanochain")


@cache
def _background_loop() -> tuple[asyncio.AbstractEventLoop, threading.Thread]:
    loop = asyncio.new_event_loop()

    def serve() -> None:
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # One raised by a coroutine goes to its caller.
                loop.run_forever()

    thread = threading.Thread(target=serve, name="nanochain-loop", daemon=True)
    thread.start()
    return loop, thread


def forget_after_fork(forget: Callable[[], None]) -> None:
    """Threads and sockets do not survive a fork, so a child process makes its own."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=forget)


forget_after_fork(_workers.cache_clear)
forget_after_fork(_background_loop.cache_clear)
