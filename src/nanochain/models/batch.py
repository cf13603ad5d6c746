"""Many prompts at once, for `ChatModel.map`: a bounded number in flight, and a result or an error for each."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Generic, TypeVar

from nanochain._core.effects import Steps, StreamSteps, overlap, run_async, run_sync, silent, wait
from nanochain._core.progress import progress
from nanochain._core.threads import in_threads
from nanochain.errors import InputError, ModelError, NanochainError, StoreError
from nanochain.messages import Parsed, Reply, Usage

T = TypeVar("T")
Job = Callable[[], StreamSteps[object, T]]


class Batch(list[Reply[Parsed] | ModelError], Generic[Parsed]):
    """A list with a `Reply` or a `ModelError` for each prompt, in the prompts' order."""

    @property
    def usage(self) -> Usage:
        """The total tokens and cost, including those of the prompts that failed."""
        return sum((result.usage or Usage() for result in self), Usage())

    @property
    def failed(self) -> list[int]:
        """The positions of the prompts that failed."""
        return [position for position, result in enumerate(self) if isinstance(result, ModelError)]


def run_batch(
    jobs: Sequence[Job[T]], concurrency: int, label: str = "Asking the model", unit: str = "prompts"
) -> Steps[list[T | ModelError]]:
    """Run each job's steps, on threads under a sync driver and as tasks under an async one.

    Jobs that a rate limit defeated are run again after the others, for as long as some of them get through.
    `label` and `unit` are for the progress bar.
    """
    if not isinstance(concurrency, int) or concurrency < 1:
        raise InputError(f"concurrency must be a whole number, 1 or more, not {concurrency!r}.")
    results: dict[int, T | ModelError] = {}

    def run_job(position: int) -> Steps[None]:
        results[position] = yield from _outcome(jobs[position], results)
        if not _was_rate_limited(results[position]):
            advance(1)

    def run_on_threads(positions: list[int]) -> object:
        return in_threads(lambda position: run_sync(run_job(position)), positions, concurrency)

    async def run_as_tasks(positions: list[int]) -> object:
        return await run_async(overlap([run_job(position) for position in positions], concurrency))

    with progress(label, len(jobs), unit) as advance:
        waiting = list(range(len(jobs)))
        while waiting:
            yield from wait(partial(run_on_threads, waiting), partial(run_as_tasks, waiting))
            limited = [position for position in waiting if _was_rate_limited(results[position])]
            if len(limited) == len(waiting):
                break
            waiting = limited
    return [results[position] for position in range(len(jobs))]


def _outcome(job: Job[T], results: Collection[object]) -> Steps[T | ModelError]:
    try:
        return (yield from silent(job()))
    except ModelError as error:
        return error
    except Exception as cause:
        # Our other errors are the caller's mistakes, which every job would repeat. But a file that fails
        # part of the way through must not cost the results so far.
        broke_midway = isinstance(cause, StoreError) and len(results) > 0
        if isinstance(cause, NanochainError | AssertionError) and not broke_midway:
            raise
        failure = ModelError(f"The call raised {type(cause).__name__}. See this error's __cause__.")
        failure.__cause__ = cause
        return failure


def _was_rate_limited(result: object) -> bool:
    return isinstance(result, ModelError) and result.status == 429
