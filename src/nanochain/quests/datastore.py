"""What a datastore does, and what the two file-backed ones share."""

import asyncio
import json
from abc import ABC, abstractmethod
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, suppress
from dataclasses import fields
from typing import Any, NamedTuple

from nanochain.errors import InputError, StoreError
from nanochain.quests.data import Player

FIELDS = [field.name for field in fields(Player)]
LOCK_WAIT_SECONDS = 30


class Datastore(ABC):
    """Where players are kept between turns."""

    @abstractmethod
    async def get_player_by_id(self, player_id: str) -> Player | None: ...

    @abstractmethod
    async def get_player_by_interaction_id(self, interaction_id: str) -> Player | None: ...

    @abstractmethod
    async def save_player(self, player: Player) -> None:
        """Add the player, or replace the one with the same id."""

    @abstractmethod
    async def remove_player(self, player_id: str) -> None:
        """Delete the player, if there is one."""


_Outcome = str | Exception | None


class _Job(NamedTuple):
    work: Callable[[], str | None]
    writes: bool
    done: asyncio.Future[str | None]


class FileDatastore(Datastore):
    """Keeps each player as JSON text, and does all file work in order on one thread.

    The calls that pile up during one write share the next, so many players share the wait for the disk.
    """

    _indent: int | None = None

    def __init__(self) -> None:
        self._jobs: deque[_Job] = deque()
        self._drain_is_due = False
        self._removals: list[str] = []
        self._thread = ThreadPoolExecutor(1, "nanochain-datastore")

    @abstractmethod
    def _transaction(self, writes: bool) -> AbstractContextManager[None]:
        """Wrap calls of the four methods below, so that all of their changes last or none does."""

    @abstractmethod
    def _by_id(self, player_id: str) -> str | None: ...

    @abstractmethod
    def _by_interaction(self, interaction_id: str) -> str | None: ...

    @abstractmethod
    def _put(self, player_id: str, interaction_id: str, record: str) -> None: ...

    @abstractmethod
    def _delete(self, player_id: str) -> None: ...

    async def get_player_by_id(self, player_id: str) -> Player | None:
        return self._revive(await self._submit(lambda: self._by_id(player_id)))

    async def get_player_by_interaction_id(self, interaction_id: str) -> Player | None:
        return self._revive(await self._submit(lambda: self._by_interaction(interaction_id)))

    async def save_player(self, player: Player) -> None:
        values = {name: getattr(player, name) for name in FIELDS}
        try:
            record = json.dumps(checked_record(values), indent=self._indent)
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(
                f"Player {player.id!r} was not saved: {error}. Keep only JSON values in a player's state."
            ) from error
        await self._submit(lambda: self._put(values["id"], values["interaction_id"], record), writes=True)

    async def remove_player(self, player_id: str) -> None:
        self._removals.append(player_id)
        try:
            await self._submit(lambda: self._delete(player_id), writes=True)
        finally:
            self._removals.remove(player_id)

    def _revive(self, record: str | None) -> Player | None:
        # A player whose removal is on its way counts as gone, or a turn that ends now would save them back.
        player = None if record is None else Player(**json.loads(record))
        return None if player is None or player.id in self._removals else player

    async def _submit(self, work: Callable[[], str | None], *, writes: bool = False) -> str | None:
        job = _Job(work, writes, asyncio.get_running_loop().create_future())
        self._jobs.append(job)
        if not self._drain_is_due:
            self._drain_is_due = True
            self._thread.submit(self._drain)
        return await job.done

    def _drain(self) -> None:
        self._drain_is_due = False
        waiting = [self._jobs.popleft() for _ in range(len(self._jobs))]
        jobs = [job for job in waiting if not job.done.cancelled()]
        by_loop = defaultdict(list)  # Waking a loop once for all its jobs costs far less than once for each.
        for job, outcome in zip(jobs, self._outcomes(jobs) if jobs else [], strict=True):
            by_loop[job.done.get_loop()].append((job.done, outcome))
        for loop, finished in by_loop.items():
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(_deliver, finished)

    def _outcomes(self, jobs: list[_Job]) -> list[_Outcome]:
        try:
            with self._transaction(any(job.writes for job in jobs)):
                results: list[_Outcome] = [job.work() for job in jobs]
        except Exception as error:
            if len(jobs) == 1 or isinstance(error, StoreError):
                return [error] * len(jobs)
            return [self._outcomes([job])[0] for job in jobs]  # One caller's bad argument must not fail the others.
        return results


def _deliver(finished: list[tuple[asyncio.Future[str | None], _Outcome]]) -> None:
    for done, outcome in finished:
        if done.cancelled():
            continue
        if isinstance(outcome, Exception):
            done.set_exception(outcome)
        else:
            done.set_result(outcome)


def checked_record(record: Any) -> dict[str, Any]:
    """A saved player's fields. Raises ValueError, with the reason, if they do not make a `Player`."""
    if not isinstance(record, dict):
        raise ValueError("it is not an object")
    if unknown := [name for name in record if name not in FIELDS]:
        raise ValueError(f"it has the unknown field {unknown[0]!r}")
    for name in FIELDS:
        if name not in record:
            raise ValueError(f"it lacks {name!r}")
        if "_state" in name and not isinstance(record[name], dict):
            raise ValueError(f"its {name!r} is not an object")
        if name in ("id", "current_path", "interaction_id") and not isinstance(record[name], str | int):
            raise ValueError(f"its {name!r} is not a string")
    return record
