"""Where players are kept between turns: in SQLite, on a server, or in a datastore of the user's own."""

import asyncio
import json
import logging
import os
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import dataclass, fields, replace
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple, TypeGuard, TypeVar

from nanochain._core.lease import Lease
from nanochain._core.records import CREATE_TABLE, Records, SqliteBackend, open_records, stored_key
from nanochain._core.sqlite import Database, Schema
from nanochain.errors import InputError, StoreError
from nanochain.quests.concurrency import PlayerLocks
from nanochain.quests.data import Message, Player, mark_as_loaded

PLAYER_FIELDS = [field.name for field in fields(Player)]
FORMAT_VERSION = 1
SERVER_THREADS = 64  # Far more than there are connections, so that players whose rows are locked hold up no others.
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
        if not all(isinstance(value, str | int | float | None) for values in messages for value in values):
            raise InputError("The turn was not saved. Each field of a Message must be a string.")
        data.append(outgoing._asdict() | {"messages": messages})
    return data


def outbox_from_data(data: list[dict[str, Any]]) -> tuple[Outgoing, ...]:
    """Read what `outbox_to_data` gave."""
    return tuple(Outgoing(**each)._replace(messages=list(starmap(Message, each["messages"]))) for each in data)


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
    return Player(**json.loads(record)) if record else None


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


class AtomicDatastore(Datastore):
    """The base of the built-in datastores, which any number of processes can share.

    A subclass has four blocking methods. They run off the event loop, and finish even if their caller is cancelled.

    Args:
        threads: How many of those calls may run at once. With one, they run in order.
    """

    def __init__(self, threads: int) -> None:
        self._locks = PlayerLocks()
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
        """Change what is saved in one atomic step, and return the result. A power cut may undo it unless `durable`."""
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


class _Unchanged(Exception):
    """Ends an update without a write, so that a waiting turn does not disturb the running one."""


class _RecordsDatastore(AtomicDatastore):
    def __init__(self, records: Records, name: str, threads: int) -> None:
        super().__init__(threads)
        self._records = records
        self._players = f"quest:{name}:player:"
        self._interactions = f"quest:{name}:interaction:"

    def _read(self, player_id: str) -> Player | None:
        record = self._records.get(self._players + player_id)
        return self._decoded(record.value).player if record else None

    def _find(self, interaction_id: str) -> Player | None:
        pointer = self._records.get(self._interactions + interaction_id)
        player = self._read(pointer.value) if pointer else None
        if _interaction_of(player) != interaction_id:  # A save may have stopped after it wrote the pointer.
            return None
        return player

    def _change(self, player_id: str, change: Change, durable: bool) -> Saved:
        old = new = Saved()

        def changed(value: dict[str, Any] | None) -> dict[str, Any] | None:
            nonlocal old, new
            old = self._decoded(value)
            new = change(old)
            if new is old:
                raise _Unchanged
            if new == Saved():
                return None
            player = value["player"] if value and new.player is old.player else encode_player(new.player)
            turn = {"outbox": outbox_to_data(new.outbox), "lease": new.lease}
            # The pointer is written first, so that a saved player can always be found.
            if _interaction_of(new.player) not in (None, _interaction_of(old.player)):
                self._records.update(f"{self._interactions}{_interaction_of(new.player)}", lambda _: player_id)
            return _record(player_id, player, json.dumps(turn) if any(turn.values()) else None)

        with suppress(_Unchanged):
            self._records.update(self._players + player_id, changed, durable=durable)
        if _interaction_of(old.player) not in (None, _interaction_of(new.player)):
            key = f"{self._interactions}{_interaction_of(old.player)}"
            pointer = self._records.get(key)
            if pointer is not None and pointer.value == player_id:
                self._records.delete(key, pointer.version)
        return new

    def _ids_with_outbox(self) -> list[str]:
        busy = [value for value in self._records.values(self._players) if value["turn"]]
        return [value["id"] for value in busy if self._decoded(value).outbox]

    def _decoded(self, value: dict[str, Any] | None) -> Saved:
        if value is None:
            return Saved()
        if value["version"] > FORMAT_VERSION:
            raise StoreError(f"{self._records.place} has the newer save format {value['version']}. Upgrade nanochain.")
        turn = json.loads(value["turn"] or "null") or {"outbox": [], "lease": None}
        lease = Lease(*turn["lease"]) if turn["lease"] else None
        return Saved(decode_player(value["player"]), outbox_from_data(turn["outbox"]), lease)


class ServerDatastore(_RecordsDatastore):
    """One record for each player, on PostgreSQL or Redis. Any number of machines can share it.

    Args:
        url: A postgresql:// or redis:// URL.
        name: Keeps the players of different quests apart on one server: letters, digits and underscores.
    """

    def __init__(self, url: str, *, name: str = "players") -> None:
        if not isinstance(url, str) or "://" not in url:
            raise InputError("ServerDatastore takes a postgresql:// or redis:// URL. For a file, use SqliteDatastore.")
        if not (name.isascii() and name.isidentifier() and len(name) <= 60):
            raise InputError(f"name is {name!r}. Use up to 60 letters, digits and underscores, with no digit first.")
        super().__init__(open_records(url), name, SERVER_THREADS)


class SqliteDatastore(_RecordsDatastore):
    """One row for each player. Processes on one machine can share it, and a save is on disk when it returns.

    Args:
        path: The file, which is made if need be, or ":memory:".
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = file_path(path)
        self._database = Database(None if os.fspath(path) == ":memory:" else self.path, _SCHEMA)
        self._database.query("SELECT 1")  # Refuse a bad file now, rather than in someone's turn.
        super().__init__(Records(SqliteBackend(self._database), str(self.path)), "players", threads=1)

    def close(self) -> None:
        """Finish the calls in hand and release the file. Otherwise that happens when the datastore is dropped."""
        self._wait_until_idle()
        self._database.close()

    def _change(self, player_id: str, change: Change, durable: bool) -> Saved:
        with self._database.transaction(write=True, durable=durable):
            return super()._change(player_id, change, durable)


def _record(player_id: str, player: str | None, turn_state: str | None) -> dict[str, Any]:
    return {"version": FORMAT_VERSION, "id": player_id, "player": player, "turn": turn_state}


def _interaction_of(player: Player | None) -> str | None:
    return str(player.interaction_id) if player else None


def _move_to_records(connection: sqlite3.Connection) -> None:
    """Formats 1 and 2 had tables of their own."""

    def insert(key: str, value: object) -> None:
        row = [stored_key(f"quest:players:{key}"), os.urandom(8).hex(), json.dumps(value)]
        connection.execute("INSERT OR IGNORE INTO records VALUES (?, ?, ?)", row)

    connection.execute(CREATE_TABLE)
    turns = dict(connection.execute("SELECT player_id, state FROM turns"))
    for player_id, interaction_id, player in connection.execute("SELECT id, interaction_id, record FROM players"):
        insert(f"player:{player_id}", _record(player_id, player, turns.pop(player_id, None)))
        insert(f"interaction:{interaction_id}", player_id)
    for player_id, turn_state in turns.items():
        insert(f"player:{player_id}", _record(player_id, None, turn_state))
    connection.execute("DROP TABLE players")
    connection.execute("DROP TABLE turns")


_SCHEMA = Schema(
    name="save file",
    migrations=[
        "CREATE TABLE players (id TEXT PRIMARY KEY, interaction_id TEXT NOT NULL, record TEXT NOT NULL)",
        "CREATE TABLE turns (player_id TEXT PRIMARY KEY, state TEXT NOT NULL)",
        _move_to_records,
    ],
    application_id=int.from_bytes(b"NCQU"),
    private=True,
)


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
            record = await self._datastore.get_player_by_id(self._id)
        except Exception as error:
            logger.error("Could not read the record %r: %s", self._id, error)
            return {}
        return record.messager_state if record else {}

    async def write(self, key: str, work: Any) -> None:
        """Save a piece of work, or forget it if it is empty."""

        def changed(record: Player | None) -> Player | None:
            state = (record.messager_state if record else {}) | {key: work}
            if not work:
                del state[key]
            return Player(self._id, "", "", self._id, messager_state=state) if state else None

        try:
            async with self._locks.hold(self._id):
                if _is_atomic(self._datastore):
                    await self._datastore._update(self._id, lambda saved: Saved(changed(saved.player)))
                    return
                old = await self._datastore.get_player_by_id(self._id)
                if (new := changed(old)) is not None:
                    await self._datastore.save_player(new)
                elif old is not None:
                    await self._datastore.remove_player(self._id)
        except Exception as error:
            logger.error("Could not save the record %r: %s", self._id, error)


class _PlainGames:
    """What `AtomicDatastore` gives a quest, on any datastore's four methods. Updates are atomic only in this process.

    The outbox is saved in the player's `messager_state`, and that of a removed player in a backlog. Players are copied
    both ways, since the datastore may hand out, and keep, the very objects that it is given.
    """

    def __init__(self, datastore: Datastore) -> None:
        self._locks = PlayerLocks()
        self._datastore = datastore
        self._leases: dict[str, Lease] = {}
        self._backlog = Backlog(datastore, OUTBOX_KEY)

    async def _update(self, player_id: str, change: Change, *, durable: bool = True) -> Saved:
        player = deepcopy(await self._datastore.get_player_by_id(player_id))
        if player is None:
            unsent = (await self._backlog.read()).get(str(player_id), [])
        else:
            unsent = player.messager_state.pop(OUTBOX_KEY, [])
        old = Saved(player, outbox_from_data(unsent), self._leases.get(player_id))

        new = change(old)
        if new.player is None:
            if new.outbox != old.outbox or (player is not None and new.outbox):
                await self._backlog.write(str(player_id), outbox_to_data(new.outbox))
            if player is not None:
                await self._datastore.remove_player(player_id)
        elif new.player is not player or new.outbox != old.outbox:
            copy = deepcopy(new.player)
            copy.messager_state.pop(OUTBOX_KEY, None)
            if new.outbox:
                copy.messager_state[OUTBOX_KEY] = outbox_to_data(new.outbox)
            await self._datastore.save_player(copy)
            if player is None and unsent:
                await self._backlog.write(str(player_id), None)

        self._leases.pop(player_id, None)
        if new.lease is not None:
            self._leases[player_id] = new.lease
        return new

    async def _unsent(self) -> list[str]:
        return list(await self._backlog.read())


SavedGames = AtomicDatastore | _PlainGames


def saved_games(datastore: Datastore) -> SavedGames:
    """Return the datastore itself if it is atomic, or else an adapter."""
    return datastore if _is_atomic(datastore) else _PlainGames(datastore)


def _is_atomic(datastore: Datastore) -> TypeGuard[AtomicDatastore]:
    """A subclass that overrides any of the four methods expects every change to go through them."""
    names = Datastore.__abstractmethods__
    return all(getattr(type(datastore), name, None) is getattr(AtomicDatastore, name) for name in names)
