"""In-process coordination that works across threads and event loops, and starts afresh in a forked child."""

import asyncio
from collections import OrderedDict, defaultdict, deque
from collections.abc import AsyncIterator, Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import Any, Generic, NamedTuple, TypeVar

from nanochain._core.forks import ForkSafeLock
from nanochain.errors import InputError

Job = TypeVar("Job")

MAX_REMEMBERED = 50_000


class _Waiter(NamedTuple):
    task: object
    woken: asyncio.Future[None]


class PlayerLocks(ForkSafeLock):
    """A first-come, first-served lock for each player, which lasts while someone holds or awaits it."""

    def __init__(self) -> None:
        self._queues: dict[str, deque[_Waiter]] = {}  # The first in each queue holds the lock.
        super().__init__()

    def after_fork(self) -> None:
        self._queues = {}

    @asynccontextmanager
    async def hold(self, player_id: str) -> AsyncIterator[None]:
        """Wait for the player's lock, and hold it until the block ends."""
        waiter = _Waiter(asyncio.current_task(), asyncio.get_running_loop().create_future())
        queues = self._queues
        with self:
            queue = queues.setdefault(player_id, deque())
            if queue and queue[0].task is waiter.task:
                raise InputError(
                    f"The turn of player {player_id!r} would wait for itself. Inside a turn, change the player "
                    "that you were given, and call neither tick nor edit_player for them."
                )
            must_wait = bool(queue)
            queue.append(waiter)
        try:
            if must_wait:
                await waiter.woken
            yield
        finally:
            with self:
                was_first = queue[0] is waiter
                queue.remove(waiter)
                if not queue:
                    del queues[player_id]
                elif was_first:
                    _resolve_soon([(queue[0].woken, None)])


class BatchWorker(ForkSafeLock, Generic[Job]):
    """Does jobs in order on one thread. Those that pile up during one batch form the next.

    Args:
        run_batch: Takes the jobs, and returns the result or the exception of each.
    """

    def __init__(self, run_batch: Callable[[list[Job]], list[Any]]) -> None:
        self._run_batch = run_batch
        self.after_fork()
        super().__init__()

    def after_fork(self) -> None:
        self._waiting: list[tuple[Job, asyncio.Future[Any]]] = []
        self._thread = ThreadPoolExecutor(1, "nanochain-datastore")

    def submit(self, job: Job) -> asyncio.Future[Any]:
        """Queue a job, and return a future of its result."""
        future = asyncio.get_running_loop().create_future()
        with self:
            if not self._waiting:
                self._thread.submit(self._drain)
            self._waiting.append((job, future))
        return future

    def wait_until_idle(self) -> None:
        """Block until the jobs that were already submitted are done."""
        self._thread.submit(lambda: None).result()

    def _drain(self) -> None:
        with self:
            batch, self._waiting = self._waiting, []
        outcomes: list[Any]
        try:
            outcomes = self._run_batch([job for job, _ in batch])
        except Exception as error:
            outcomes = [error] * len(batch)
        _resolve_soon([(future, outcome) for (_, future), outcome in zip(batch, outcomes, strict=True)])


def _resolve_soon(outcomes: list[tuple[asyncio.Future[Any], Any]]) -> None:
    """Finish futures from any thread. Waking a loop once for all its futures costs far less than once for each."""
    by_loop = defaultdict(list)
    for future, outcome in outcomes:
        by_loop[future.get_loop()].append((future, outcome))
    for loop, own in by_loop.items():
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(_resolve, own)


def _resolve(outcomes: list[tuple[asyncio.Future[Any], Any]]) -> None:
    for future, outcome in outcomes:
        if future.done():
            continue
        if isinstance(outcome, Exception):
            future.set_exception(outcome)
        else:
            future.set_result(outcome)


class Recent:
    """A set that forgets the keys that were added longest ago."""

    def __init__(self) -> None:
        self._keys: OrderedDict[Hashable, None] = OrderedDict()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._keys

    def add(self, key: Hashable) -> None:
        self._keys.pop(key, None)
        self._keys[key] = None
        if len(self._keys) > MAX_REMEMBERED:
            self._keys.popitem(last=False)
