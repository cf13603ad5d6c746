"""Players in SQLite, where a turn costs the same however many there are."""

import os
import sqlite3
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from nanochain._core.sqlite import Database, Schema
from nanochain.errors import InputError
from nanochain.quests.concurrency import BatchWorker
from nanochain.quests.data import Player
from nanochain.quests.datastore import AtomicDatastore
from nanochain.quests.entry import Change, Entry, decode_entry, decode_player, encode_player, encode_turn_state

CREATE_PLAYERS = """
CREATE TABLE players (id TEXT PRIMARY KEY, interaction_id TEXT NOT NULL, record TEXT NOT NULL);
CREATE INDEX players_by_interaction ON players (interaction_id)
"""
CREATE_TURNS = "CREATE TABLE turns (player_id TEXT PRIMARY KEY, state TEXT NOT NULL) WITHOUT ROWID"

_SCHEMA = Schema(
    name="save file",
    migrations=[CREATE_PLAYERS, CREATE_TURNS],
    application_id=int.from_bytes(b"NCQU"),
    private=True,
)


class _Job(NamedTuple):
    work: Callable[[sqlite3.Connection], Any]
    writes: bool = False
    durable: bool = False


class SqliteBackedDatastore(AtomicDatastore):
    """Does all database work in order on one thread, and commits the calls that pile up as one transaction."""

    def __init__(self, path: Path | None, schema: Schema) -> None:
        super().__init__()
        self._database = Database(path, schema)
        self._worker = BatchWorker(partial(_run_batch, self._database))

    def close(self) -> None:
        """Finish the calls in hand and release the file. Otherwise that happens when the datastore is dropped."""
        self._worker.wait_until_idle()
        self._database.close()

    async def _by_id(self, player_id: str) -> Player | None:
        return decode_player(await self._submit(lambda connection: self._read(connection, player_id)))

    async def _by_interaction(self, interaction_id: str) -> Player | None:
        return decode_player(await self._submit(lambda connection: self._find(connection, interaction_id)))

    async def _update(self, player_id: str, change: Change, *, durable: bool = True) -> Entry:
        def update(connection: sqlite3.Connection) -> Entry:
            old_state = first_value(connection, "SELECT state FROM turns WHERE player_id = ?", player_id)
            old = decode_entry(self._read(connection, player_id), old_state)
            new = change(old)
            new_state = encode_turn_state(new)
            if new.player is not old.player:
                self._write(connection, player_id, new.player)
            if new_state is None:
                connection.execute("DELETE FROM turns WHERE player_id = ?", [player_id])
            elif new_state != old_state:
                connection.execute("REPLACE INTO turns VALUES (?, ?)", [player_id, new_state])
            return new

        entry: Entry = await self._submit(update, writes=True, durable=durable)
        return entry

    async def _unsent(self) -> list[str]:
        rows = await self._submit(lambda connection: connection.execute("SELECT * FROM turns").fetchall())
        return [player_id for player_id, state in rows if decode_entry(None, state).outbox]

    async def _submit(
        self, work: Callable[[sqlite3.Connection], Any], *, writes: bool = False, durable: bool = False
    ) -> Any:
        return await self._worker.submit(_Job(work, writes, durable))

    def _read(self, connection: sqlite3.Connection, player_id: str) -> str | None:
        return first_value(connection, "SELECT record FROM players WHERE id = ?", player_id)

    def _find(self, connection: sqlite3.Connection, interaction_id: str) -> str | None:
        return first_value(connection, "SELECT record FROM players WHERE interaction_id = ?", interaction_id)

    def _write(self, connection: sqlite3.Connection, player_id: str, player: Player | None) -> None:
        if player is None:
            connection.execute("DELETE FROM players WHERE id = ?", [player_id])
        else:
            row = [encode_player(player), player_id, player.interaction_id]
            # Most saves change only the record, which leaves both indexes alone.
            changed = connection.execute("UPDATE players SET record = ? WHERE id = ? AND interaction_id = ?", row)
            if changed.rowcount == 0:
                connection.execute("REPLACE INTO players (record, id, interaction_id) VALUES (?, ?, ?)", row)


class SqliteDatastore(SqliteBackedDatastore):
    """One row for each player. Processes on one machine can share it, and a save is on disk when it returns.

    Args:
        path: The file, which is made if need be, or ":memory:".
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = file_path(path)
        if os.fspath(path) == ":memory:":
            super().__init__(None, _SCHEMA)
        else:
            super().__init__(self.path, _SCHEMA)
        self._database.query("SELECT 1")  # Refuse a bad file now, rather than in someone's turn.


def file_path(path: str | os.PathLike[str]) -> Path:
    """Return a save file's absolute path, which a later change of directory does not affect."""
    if "://" in os.fspath(path):
        raise InputError(
            "This datastore takes a file's path. For a postgresql:// or redis:// URL, use ServerDatastore."
        )
    return Path(path).expanduser().resolve()


def first_value(connection: sqlite3.Connection, sql: str, *values: str) -> str | None:
    """Return the first column of a query's first row, or None if it has no rows."""
    row = connection.execute(f"{sql} LIMIT 1", values).fetchone()
    if row is None:
        return None
    return str(row[0])


def _run_batch(database: Database, jobs: list[_Job]) -> list[Any]:
    writes = any(job.writes for job in jobs)
    durable = any(job.durable for job in jobs)
    try:
        with database.transaction(writes, durable=durable) as connection:
            return [job.work(connection) for job in jobs]
    except Exception as error:
        if len(jobs) == 1 or isinstance(error.__cause__, sqlite3.OperationalError):
            return [error] * len(jobs)
    # One caller's bad value must not fail the others.
    middle = len(jobs) // 2
    return _run_batch(database, jobs[:middle]) + _run_batch(database, jobs[middle:])
