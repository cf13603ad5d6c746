"""What a datastore keeps for a player, in what form, and the atomic update that a turn is built on."""

import asyncio
import json
import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from nanochain._core.lease import Lease
from nanochain.errors import InputError
from nanochain.quests.concurrency import PlayerLocks
from nanochain.quests.data import Message, Player, mark_as_loaded

PLAYER_FIELDS = [field.name for field in fields(Player)]

OUTBOX_KEY = "unsent_messages"
T = TypeVar("T")
logger = logging.getLogger("nanochain.quests")

# The player or interaction id that this task last looked up and did not find. If a player is there by the time the task
# starts an interaction, then another process has started it first.
last_missing_id: ContextVar[str | None] = ContextVar("last_missing_id", default=None)


class Outgoing(NamedTuple):
    """The messages of a saved turn, which are not yet known to have been sent.

    Attributes:
        token: That of the turn's lease.
        messages: What to tell the player.
        can_reply: False if the turn ended the game.
        created: The Unix time of the turn.
        failures: How many times sending has failed.
    """

    token: str
    messages: list[Message]
    can_reply: bool
    created: float
    failures: int = 0


@dataclass(frozen=True, slots=True)
class Saved:
    """A player, if there is one, with their unsent messages and the lease of their running turn."""

    player: Player | None = None
    outbox: tuple[Outgoing, ...] = ()
    lease: Lease | None = None


Change = Callable[[Saved], Saved]
"""Returns what to save, with a new `player` object if that is to be saved. It may be called more than once."""


def outbox_to_data(outbox: tuple[Outgoing, ...]) -> list[dict[str, Any]]:
    """Return the outbox as JSON values."""
    data = []
    for outgoing in outbox:
        messages = [[each.text, each.interaction_id, each.icon, each.name] for each in outgoing.messages]
        data.append(outgoing._asdict() | {"messages": messages})
    return data


def outbox_from_data(data: list[dict[str, Any]]) -> tuple[Outgoing, ...]:
    """Read what `outbox_to_data` gave."""
    outbox = []
    for each in data:
        messages = [Message(*values) for values in each["messages"]]
        outbox.append(Outgoing(**each)._replace(messages=messages))
    return tuple(outbox)


def encode_turn_state(saved: Saved) -> str | None:
    """Return the outbox and lease as JSON, or None if it has neither."""
    if not saved.outbox and saved.lease is None:
        return None
    try:
        return json.dumps({"outbox": outbox_to_data(saved.outbox), "lease": saved.lease})
    except TypeError as error:
        raise InputError(f"The turn was not saved: {error}. Each field of a Message must be a string.") from error


def encode_player(player: Player | None) -> str | None:
    """Return the player as JSON, or None for no player."""
    if player is None:
        return None
    try:
        record = checked_record({name: getattr(player, name) for name in PLAYER_FIELDS})
        text = json.dumps(record)
        _check_keys(record)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"Player {player.id!r} was not saved: {error}. Keep only JSON values in a player's state."
        ) from error
    return text


def _check_keys(value: Any) -> None:
    """JSON would save the key 1 as "1", and the next turn would not find its value."""
    if isinstance(value, dict):
        for key, item in value.items():
            if not isinstance(key, str):
                raise TypeError(f"the key {key!r} is not a string")
            _check_keys(item)
    elif isinstance(value, list | tuple):
        for item in value:
            _check_keys(item)


def decode_player(record: str | None) -> Player | None:
    """Read what `encode_player` gave."""
    if record is None:
        return None
    return Player(**json.loads(record))


def decode_saved(record: str | None, turn_state: str | None) -> Saved:
    """Read what `encode_player` and `encode_turn_state` gave."""
    if turn_state is None:
        return Saved(decode_player(record))
    state = json.loads(turn_state)
    lease = None
    if state["lease"] is not None:
        lease = Lease(*state["lease"])
    return Saved(decode_player(record), outbox_from_data(state["outbox"]), lease)


def checked_record(record: Any) -> dict[str, Any]:
    """Return a saved player's fields. Raises ValueError, with the reason, if they do not make a `Player`."""
    if not isinstance(record, dict):
        raise ValueError("it is not an object")
    for name in record:
        if name not in PLAYER_FIELDS:
            raise ValueError(f"it has the unknown field {name!r}")
    for name in PLAYER_FIELDS:
        if name not in record:
            raise ValueError(f"it lacks {name!r}")
        if "_state" in name and not isinstance(record[name], dict):
            raise ValueError(f"its {name!r} is not an object")
        if name in ("id", "current_path", "interaction_id") and not isinstance(record[name], str | int):
            raise ValueError(f"its {name!r} is not a string")
    return record


class Datastore(ABC):
    """Where players are kept between turns. Subclass it for a database of your own."""

    @abstractmethod
    async def get_player_by_id(self, player_id: str) -> Player | None:
        """Return the player whose id is `player_id`, or None."""

    @abstractmethod
    async def get_player_by_interaction_id(self, interaction_id: str) -> Player | None:
        """Return the player who plays in `interaction_id`, or None."""

    @abstractmethod
    async def save_player(self, player: Player) -> None:
        """Add `player`, or replace the one with the same id."""

    @abstractmethod
    async def remove_player(self, player_id: str) -> None:
        """Delete the player whose id is `player_id`, if there is one."""


class SavedGames(ABC):
    """What a `Quest` needs of a datastore."""

    def __init__(self) -> None:
        self._locks = PlayerLocks()

    @abstractmethod
    async def _update(self, player_id: str, change: Change, *, durable: bool = True) -> Saved:
        """Read what is saved, change it and write it in one atomic step. Return the new one.

        Pass `durable=False` for a change that leaves the player alone, and that a power cut may undo.
        """

    @abstractmethod
    async def _unsent(self) -> list[str]:
        """Return the ids that have something in their outbox."""

    def _detached(self, player: Player) -> Player:
        """Return a saved player in a form that may be changed without changing the datastore."""
        return player


class AtomicDatastore(Datastore, SavedGames):
    """The base of the built-in datastores, which any number of processes can share.

    A subclass has four blocking methods. They run off the event loop, and finish even if their caller is cancelled.

    Args:
        threads: How many of those calls may run at once. With one, they run in order.
    """

    def __init__(self, threads: int) -> None:
        super().__init__()
        self._thread_count = threads
        self._threads: dict[int, ThreadPoolExecutor] = {}  # By process id, since threads do not survive a fork.

    @abstractmethod
    def _read(self, player_id: str) -> Player | None: ...

    @abstractmethod
    def _find(self, interaction_id: str) -> Player | None: ...

    @abstractmethod
    def _change(self, player_id: str, change: Change, durable: bool) -> Saved: ...

    @abstractmethod
    def _ids_with_outbox(self) -> list[str]: ...

    async def _off_loop(self, function: Callable[..., T], *arguments: object) -> T:
        if os.getpid() not in self._threads:
            self._threads.setdefault(os.getpid(), ThreadPoolExecutor(self._thread_count, "nanochain-datastore"))
        return await asyncio.shield(asyncio.wrap_future(self._threads[os.getpid()].submit(function, *arguments)))

    def _wait_until_idle(self) -> None:
        if os.getpid() in self._threads:
            self._threads.pop(os.getpid()).shutdown()

    async def _update(self, player_id: str, change: Change, *, durable: bool = True) -> Saved:
        return await self._off_loop(self._change, str(player_id), change, durable)

    async def _unsent(self) -> list[str]:
        return await self._off_loop(self._ids_with_outbox)

    async def get_player_by_id(self, player_id: str) -> Player | None:
        return _found(await self._off_loop(self._read, str(player_id)), player_id)

    async def get_player_by_interaction_id(self, interaction_id: str) -> Player | None:
        return _found(await self._off_loop(self._find, str(interaction_id)), interaction_id)

    async def save_player(self, player: Player) -> None:
        await self._update(player.id, lambda saved: replace(saved, player=player))

    async def remove_player(self, player_id: str) -> None:
        await self._update(player_id, lambda saved: Saved(lease=saved.lease))


def file_path(path: str | os.PathLike[str]) -> Path:
    """Return a save file's absolute path, which a later change of directory does not affect."""
    if "://" in os.fspath(path):
        raise InputError(
            "This datastore takes a file's path. For a postgresql:// or redis:// URL, use ServerDatastore."
        )
    return Path(path).expanduser().resolve()


def _found(player: Player | None, key: str) -> Player | None:
    if player is None:
        last_missing_id.set(key)
    else:
        last_missing_id.set(None)
        mark_as_loaded(player)
    return player


def saved_games(datastore: Datastore) -> SavedGames:
    """Return the datastore itself if it is atomic, or else an adapter."""
    return _if_atomic(datastore) or _PlainGames(datastore)


def _if_atomic(datastore: Datastore) -> AtomicDatastore | None:
    """A subclass that overrides any of the four methods expects every change to go through them."""
    if isinstance(datastore, AtomicDatastore) and all(
        getattr(type(datastore), name) is getattr(AtomicDatastore, name) for name in Datastore.__abstractmethods__
    ):
        return datastore
    return None


class Backlog:
    """Unfinished work that must outlast the process. Any datastore can keep it, as a `Player` that stands for nobody.

    That record exists only while there is work. A failure is logged and not raised, so the work still goes on.
    """

    def __init__(self, datastore: Datastore, name: str) -> None:
        self._datastore = datastore
        self._id = f"nanochain:{name}"
        self._locks = PlayerLocks()

    async def read(self) -> dict[str, Any]:
        """Return each piece of work by its key."""
        try:
            return _work_in(await self._datastore.get_player_by_id(self._id))
        except Exception as error:
            logger.error("Could not read the record %r: %s", self._id, error)
            return {}

    async def write(self, key: str, work: Any) -> None:
        """Save a piece of work, or forget it if it is empty."""

        def changed(record: Player | None) -> Player | None:
            state = _work_in(record) | {key: work}
            if not work:
                del state[key]
            if not state:
                return None
            return Player(self._id, "", "", self._id, messager_state=state)

        try:
            async with self._locks.hold(self._id):
                await self._update(changed)
        except Exception as error:
            logger.error("Could not save the record %r: %s", self._id, error)

    async def _update(self, changed: Callable[[Player | None], Player | None]) -> None:
        atomic = _if_atomic(self._datastore)
        if atomic is not None:
            await atomic._update(self._id, lambda saved: Saved(changed(saved.player)))
            return
        old = await self._datastore.get_player_by_id(self._id)
        new = changed(old)
        if new is not None:
            await self._datastore.save_player(new)
        elif old is not None:
            await self._datastore.remove_player(self._id)


def _work_in(record: Player | None) -> dict[str, Any]:
    if record is None:
        return {}
    return record.messager_state


class _PlainGames(SavedGames):
    """Saved games on any datastore's four methods. Updates are atomic only within this process.

    The outbox is saved in the player's `messager_state`, and that of a removed player in a backlog.
    """

    def __init__(self, datastore: Datastore) -> None:
        super().__init__()
        self._datastore = datastore
        self._leases: dict[str, Lease] = {}
        self._backlog = Backlog(datastore, OUTBOX_KEY)
        self._in_backlog: dict[str, tuple[Outgoing, ...]] = {}
        self._has_read_backlog = False

    async def _update(self, player_id: str, change: Change, *, durable: bool = True) -> Saved:
        await self._read_backlog()
        stored = await self._datastore.get_player_by_id(player_id)
        old = Saved(None, self._in_backlog.get(player_id, ()), self._leases.get(player_id))
        if stored is not None:
            state = dict(stored.messager_state)
            outbox = outbox_from_data(state.pop(OUTBOX_KEY, []))
            old = Saved(replace(stored, messager_state=state), outbox, old.lease)

        new = change(old)
        if new.player is None:
            await self._keep_in_backlog(player_id, new.outbox)
            if stored is not None:
                await self._datastore.remove_player(player_id)
        elif new.player is not old.player or new.outbox != old.outbox:
            state = {key: value for key, value in new.player.messager_state.items() if key != OUTBOX_KEY}
            if new.outbox:
                state[OUTBOX_KEY] = outbox_to_data(new.outbox)
            await self._datastore.save_player(replace(new.player, messager_state=state))
        if new.player is not None:
            await self._keep_in_backlog(player_id, ())

        self._leases.pop(player_id, None)
        if new.lease is not None:
            self._leases[player_id] = new.lease
        return new

    async def _keep_in_backlog(self, player_id: str, outbox: tuple[Outgoing, ...]) -> None:
        if outbox != self._in_backlog.pop(player_id, ()):
            await self._backlog.write(str(player_id), outbox_to_data(outbox))
        if outbox:
            self._in_backlog[player_id] = outbox

    async def _unsent(self) -> list[str]:
        await self._read_backlog()
        return list(self._in_backlog)

    async def _read_backlog(self) -> None:
        if self._has_read_backlog:
            return
        saved = await self._backlog.read()
        if not self._has_read_backlog:  # Another turn may have read it, and sent some, in the meantime.
            self._in_backlog = {player_id: outbox_from_data(data) for player_id, data in saved.items()}
            self._has_read_backlog = True

    def _detached(self, player: Player) -> Player:
        return deepcopy(player)  # The datastore may hand out, and keep, the very objects that it is given.
