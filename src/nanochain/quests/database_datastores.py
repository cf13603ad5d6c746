"""Players in SQLite, PostgreSQL or Redis: a record for each, and one that leads to it from its interaction."""

import json
import os
import sqlite3
from contextlib import suppress
from typing import Any

from nanochain._core.records import CREATE_TABLE, Records, SqliteBackend, open_records, stored_key
from nanochain._core.sqlite import Database, Schema
from nanochain.errors import InputError, StoreError
from nanochain.quests.data import Player
from nanochain.quests.datastore import (
    AtomicDatastore,
    Change,
    Saved,
    decode_saved,
    encode_player,
    encode_turn_state,
    file_path,
)

FORMAT_VERSION = 1
SERVER_THREADS = 64  # Far more than there are connections, so that players whose rows are locked hold up no others.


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
            encoded = _record(player_id, player, encode_turn_state(new))
            # The pointer is written first, so that a saved player can always be found.
            if _interaction_of(new.player) not in (None, _interaction_of(old.player)):
                self._records.update(f"{self._interactions}{_interaction_of(new.player)}", lambda _: player_id)
            return encoded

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
        return decode_saved(value["player"], value["turn"])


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
