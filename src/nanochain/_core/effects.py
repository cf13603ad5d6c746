"""Write logic once, as a generator without I/O, and run it from sync or async code.

The generator calls `result = yield from wait(function)` for anything slow. A driver (`run_sync`, `run_async`,
`Stream` or `AsyncStream`) does the operation and sends back its result, or throws in its error. Anything else
that the generator yields is an item of a stream. Generators compose with `yield from`, and may wait in `finally`.
"""

import asyncio
import inspect
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar, cast

from nanochain._core.threads import in_thread, run_coroutine

T = TypeVar("T")
Item = TypeVar("Item")
NewItem = TypeVar("NewItem")


@dataclass(slots=True)
class Wait:
    """One slow operation. Without an `awaitable` form, an async driver runs the `blocking` one in a thread."""

    blocking: Callable[[], object]
    awaitable: Callable[[], Awaitable[object]] | None = None


Steps = Generator[Wait, object, T]
"""A generator that only waits, and returns a T."""

StreamSteps = Generator[Wait | Item, object, T]
"""A generator that waits, yields the Items of a stream, and returns a T."""


def wait(blocking: Callable[[], T], awaitable: Callable[[], Awaitable[T]] | None = None) -> Steps[T]:
    """Have the driver do one slow operation: `result = yield from wait(function)`."""
    return cast(T, (yield Wait(blocking, awaitable)))


class _StreamClosed(BaseException):
    """The consumer closed the stream. Unlike GeneratorExit, this lets a generator wait while it cleans up."""


def _drive(steps: StreamSteps[Item, T], results: list[T]) -> Generator[Item, None, None]:
    """Do each wait and yield each item. The result is appended to `results`, as an async generator cannot return it."""
    resume: Callable[[Any], Wait | Item] = steps.send
    value: object = None
    while True:
        try:
            step = resume(value)
        except StopIteration as end:
            results.append(end.value)
            return
        except _StreamClosed:
            return
        resume, value = steps.send, None
        try:
            if isinstance(step, Wait):
                value = step.blocking()
            else:
                yield step
        except BaseException as error:
            resume, value = steps.throw, _StreamClosed() if isinstance(error, GeneratorExit) else error


async def _adrive(steps: StreamSteps[Item, T], results: list[T]) -> AsyncGenerator[Item, None]:
    """The async form of `_drive`."""
    resume: Callable[[Any], Wait | Item] = steps.send
    value: object = None
    while True:
        try:
            step = resume(value)
        except StopIteration as end:
            results.append(end.value)
            return
        except _StreamClosed:
            return
        resume, value = steps.send, None
        try:
            if not isinstance(step, Wait):
                yield step
            elif step.awaitable is None:
                value = await in_thread(step.blocking)
            else:
                value = await step.awaitable()
        except BaseException as error:
            resume, value = steps.throw, _StreamClosed() if isinstance(error, GeneratorExit) else error


def run_sync(steps: StreamSteps[object, T]) -> T:
    """Run the steps on this thread and return their result. Stream items are discarded."""
    results: list[T] = []
    for _ in _drive(steps, results):
        pass
    return results[0]


async def run_async(steps: StreamSteps[Item, T], on_item: Callable[[Item], object] = lambda item: None) -> T:
    """Run the steps in the event loop and return their result. Stream items go to `on_item`."""
    results: list[T] = []
    async for item in _adrive(steps, results):
        on_item(item)
    return results[0]


class _StreamResult(Generic[T]):
    _results: list[T]

    @property
    def result(self) -> T | None:
        """The final result, or `None` until the stream ends."""
        return self._results[0] if self._results else None


class Stream(_StreamResult[T], Iterator[Item], Generic[Item, T]):
    """An iterator over a stream's items. Leaving a `with` block, or calling `close()`, stops the work."""

    def __init__(self, steps: StreamSteps[Item, T]) -> None:
        self._results = []
        self._items: Generator[Item, None, None] = _drive(steps, self._results)

    def __next__(self) -> Item:
        return next(self._items)

    def close(self) -> None:
        """Stop the work and release its connection."""
        self._items.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncStream(_StreamResult[T], AsyncIterator[Item], Generic[Item, T]):
    """The async form of `Stream`. A bare `break` does not close it at once: use `async with`."""

    def __init__(self, steps: StreamSteps[Item, T]) -> None:
        self._results = []
        self._items: AsyncGenerator[Item, None] = _adrive(steps, self._results)

    def __anext__(self) -> Awaitable[Item]:
        return anext(self._items)

    async def aclose(self) -> None:
        """Stop the work and release its connection."""
        await self._items.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()


def relay(steps: StreamSteps[Item, T], handle: Callable[[Item], Iterable[Wait | NewItem]]) -> StreamSteps[NewItem, T]:
    """Run the steps, passing their waits on to the driver and each of their items to `handle`."""
    resume: Callable[[Any], Wait | Item] = steps.send
    value: object = None
    while True:
        try:
            step = resume(value)
        except StopIteration as end:
            return cast(T, end.value)
        resume, value = steps.send, None
        try:
            if isinstance(step, Wait):
                value = yield step
            else:
                yield from handle(step)
        except BaseException as error:
            resume, value = steps.throw, error


def silent(steps: StreamSteps[object, T]) -> Steps[T]:
    """Run the steps and discard their stream items."""
    return relay(steps, lambda item: ())


def call(function: Callable[[], T | Awaitable[T]]) -> Steps[T]:
    """Call a user's function, sync or async."""
    result: Any = function() if inspect.iscoroutinefunction(function) else (yield from wait(function))
    return cast(T, (yield from settle(result)))


def settle(result: T | Awaitable[T]) -> Steps[T]:
    """Return a callback's result, awaiting it first if the callback was async."""
    if not inspect.isawaitable(result):
        return result
    awaitable: Awaitable[T] = result

    async def await_it() -> T:
        return await awaitable

    return (yield from wait(lambda: run_coroutine(await_it()), await_it))


def driver_is_async() -> Steps[bool]:
    """Whether the steps are running in an event loop."""
    return wait(lambda: False, lambda: asyncio.sleep(0, result=True))


def overlap(jobs: Sequence[StreamSteps[Item, T]], limit: int = 32) -> StreamSteps[Item, list[T]]:
    """Run jobs concurrently under an async driver, and in turn under a sync one. Results keep the jobs' order."""
    if len(jobs) < 2 or not (yield from driver_is_async()):
        results = []
        for job in jobs:
            results.append((yield from job))
        return results

    # The jobs' items are yielded as they come. Only an async driver gets here, so no wait has a blocking form.
    items: asyncio.Queue[Item | asyncio.Task[list[T]]] = asyncio.Queue()
    task = asyncio.create_task(_gather(jobs, limit, items.put_nowait))
    task.add_done_callback(items.put_nowait)
    try:
        while True:
            item = yield Wait(NotImplemented, items.get)
            if item is task:
                return task.result()
            yield cast(Item, item)
    finally:
        task.cancel()
        yield Wait(NotImplemented, lambda: asyncio.gather(task, return_exceptions=True))


async def _gather(jobs: Sequence[StreamSteps[Item, T]], limit: int, emit: Callable[[Item], None]) -> list[T]:
    """Run at most `limit` jobs at once. One failure cancels the rest."""
    slots = asyncio.Semaphore(limit)

    async def run(job: StreamSteps[Item, T]) -> T:
        async with slots:
            return await run_async(job, emit)

    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(run(job)) for job in jobs]
    except BaseExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [task.result() for task in tasks]
