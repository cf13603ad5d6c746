"""Logic written once, as a generator without I/O, and the sync and async drivers that run it.

Such a generator (`Steps`) yields a `Wait` for anything slow and is sent the result, or thrown the error.
Whatever else it yields is output for a stream. Steps compose with `yield from`, and may wait in `finally`.
"""

import asyncio
import contextvars
import inspect
import os
import threading
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, Generic, Self, TypeVar

T = TypeVar("T")
Item = TypeVar("Item")
Steps = Generator[Any, Any, T]


@dataclass(slots=True)
class Wait:
    """One slow operation. Without an `awaitable` form, async runs do the `blocking` one in a thread."""

    blocking: Callable[[], Any]
    awaitable: Callable[[], Awaitable[Any]] | None = None


class _Abandoned(BaseException):
    """The reader left. Unlike GeneratorExit, this lets the steps wait while they clean up."""


def _drive(steps: Steps[Any], results: list[Any]) -> Generator[Any, None, None]:
    resume: Callable[[Any], Any] = steps.send
    value: Any = None
    while True:
        try:
            step = resume(value)
        except StopIteration as end:
            results.append(end.value)
            return
        except _Abandoned:
            return
        try:
            resume, value = steps.send, step.blocking() if isinstance(step, Wait) else (yield step)
        except BaseException as error:
            resume, value = steps.throw, _Abandoned() if isinstance(error, GeneratorExit) else error


async def _adrive(steps: Steps[Any], results: list[Any]) -> AsyncGenerator[Any, None]:
    resume: Callable[[Any], Any] = steps.send
    value: Any = None
    while True:
        try:
            step = resume(value)
        except StopIteration as end:
            results.append(end.value)
            return
        except _Abandoned:
            return
        try:
            if not isinstance(step, Wait):
                resume, value = steps.send, (yield step)
            else:
                resume, value = (
                    steps.send,
                    await (step.awaitable() if step.awaitable else in_thread(step.blocking)),
                )
        except BaseException as error:
            resume, value = steps.throw, _Abandoned() if isinstance(error, GeneratorExit) else error


def finish(steps: Steps[T]) -> T:
    """Run the steps on this thread and return their result."""
    results: list[T] = []
    for _ in _drive(steps, results):
        pass
    return results[0]


async def afinish(steps: Steps[T]) -> T:
    """Run the steps in the event loop and return their result."""
    results: list[T] = []
    async for _ in _adrive(steps, results):
        pass
    return results[0]


class _Outcome(Generic[T]):
    _results: list[T]

    @property
    def result(self) -> T | None:
        """What the work came to, once the stream has been read to its end."""
        return self._results[0] if self._results else None


class Stream(_Outcome[T], Generic[Item, T]):
    """An iterator over the steps' output. Leaving a `with` block, or `close()`, stops the work."""

    def __init__(self, steps: Steps[T]) -> None:
        self._results = []
        self._items: Generator[Item, None, None] = _drive(steps, self._results)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Item:
        return next(self._items)

    def close(self) -> None:
        self._items.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncStream(_Outcome[T], Generic[Item, T]):
    """The async form of `Stream`. A bare `break` does not close it at once: use `async with`."""

    def __init__(self, steps: Steps[T]) -> None:
        self._results = []
        self._items: AsyncGenerator[Item, None] = _adrive(steps, self._results)

    def __aiter__(self) -> Self:
        return self

    def __anext__(self) -> Awaitable[Item]:
        return anext(self._items)

    async def aclose(self) -> None:
        await self._items.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def relay(steps: Steps[T], handle: Callable[[Any], Steps[object]]) -> Steps[T]:
    """Run the steps, passing their waits on to the driver and their output to `handle`."""
    resume: Callable[[Any], Any] = steps.send
    value: Any = None
    while True:
        try:
            step = resume(value)
        except StopIteration as end:
            result: T = end.value
            return result
        try:
            resume, value = steps.send, (yield step) if isinstance(step, Wait) else (yield from handle(step))
        except BaseException as error:
            resume, value = steps.throw, error


def call(function: Callable[[], Any], *, timeout: float | None = None) -> Steps[Any]:
    """Call a user's function, sync or async. Raises TimeoutError after `timeout` seconds."""
    if inspect.iscoroutinefunction(function):
        result = function()
    elif timeout is None:
        result = yield Wait(function)
    else:  # A thread cannot be stopped, so an overdue call is left to end by itself.
        future = _in_daemon_thread(function)
        result = yield Wait(
            lambda: future.result(timeout), lambda: asyncio.wait_for(asyncio.wrap_future(future), timeout)
        )
    return (yield from settle(result, timeout))


def settle(result: Any, timeout: float | None = None) -> Steps[Any]:
    """What a quick callback returned, awaited if it was async."""
    if not inspect.isawaitable(result):
        return result

    async def bounded() -> Any:
        async with asyncio.timeout(timeout):
            return await result

    return (yield Wait(lambda: run_coroutine(bounded()), bounded))


def overlap(jobs: Sequence[Steps[T]], limit: int = 32) -> Steps[list[T]]:
    """Run jobs at the same time in an async run. A sync run takes them in turn, on the caller's thread."""

    async def together() -> list[T]:
        if len(jobs) == 1:
            return [await afinish(jobs[0])]
        return await gather(jobs, limit)

    results: list[T] = yield Wait(lambda: [finish(job) for job in jobs], together)
    return results


async def gather(jobs: Sequence[Steps[T]], limit: int) -> list[T]:
    """The jobs' results in order, at most `limit` running at once. One failure cancels the rest."""
    slots = asyncio.Semaphore(limit)

    async def run(job: Steps[T]) -> T:
        async with slots:
            return await afinish(job)

    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(run(job)) for job in jobs]
    except BaseExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [task.result() for task in tasks]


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
    workers = [_in_daemon_thread(work) for _ in range(min(limit, len(items)))]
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
        return _in_daemon_thread(lambda: asyncio.run(coroutine)).result()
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


def _in_daemon_thread(function: Callable[[], T]) -> Future[T]:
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
