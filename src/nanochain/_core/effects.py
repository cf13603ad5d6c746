"""Logic written once, as a generator without I/O, and the sync and async drivers that run it.

Such a generator (`Steps`) yields a `Wait` for anything slow and is sent the result, or thrown the error.
Whatever else it yields is output for a stream. Steps compose with `yield from`, and may wait in `finally`.
"""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

from nanochain._core.threads import in_daemon_thread, in_thread, run_coroutine

T = TypeVar("T")
Item = TypeVar("Item")
Steps = Generator[Any, Any, T]


@dataclass(slots=True)
class Wait:
    """One slow operation. Without an `awaitable` form, async runs do the `blocking` one in a thread."""

    blocking: Callable[[], Any]
    awaitable: Callable[[], Awaitable[Any]] | None = None


def wait(blocking: Callable[[], T], awaitable: Callable[[], Awaitable[T]] | None = None) -> Steps[T]:
    """Have the driver do one slow operation: `result = yield from wait(function)`."""
    result: T = yield Wait(blocking, awaitable)
    return result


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


def run_sync(steps: Steps[T]) -> T:
    """Run the steps on this thread and return their result."""
    results: list[T] = []
    for _ in _drive(steps, results):
        pass
    return results[0]


async def run_async(steps: Steps[T]) -> T:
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
        future = in_daemon_thread(function)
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
            return [await run_async(jobs[0])]
        return await _gather(jobs, limit)

    results: list[T] = yield Wait(lambda: [run_sync(job) for job in jobs], together)
    return results


async def _gather(jobs: Sequence[Steps[T]], limit: int) -> list[T]:
    """The jobs' results in order, at most `limit` running at once. One failure cancels the rest."""
    slots = asyncio.Semaphore(limit)

    async def run(job: Steps[T]) -> T:
        async with slots:
            return await run_async(job)

    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(run(job)) for job in jobs]
    except BaseExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [task.result() for task in tasks]
