"""Players in SQLite, where a turn costs the same however many there are."""

import os
import sqlite3
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nanochain.errors import InputError, StoreError
from nanochain.quests.datastore import LOCK_WAIT_SECONDS, FileDatastore

FORMAT_VERSION = 1
APPLICATION_ID = int.from_bytes(b"NCQU")
SCHEMA = [
    "CREATE TABLE players (id TEXT PRIMARY KEY, interaction_id TEXT NOT NULL, record TEXT NOT NULL)",
    "CREATE INDEX players_by_interaction ON players (interaction_id)",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
]


class SqliteDatastore(FileDatastore):
    """One row for each player. A save is on the disk by the time it returns."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__()
        self.path = Path(path).expanduser().resolve()
        with self._explained():
            if os.fspath(path) != ":memory:":
                self.path.parent.mkdir(parents=True, exist_ok=True)
                self.path.touch(mode=0o600)
                path = self.path
            self._db = sqlite3.connect(path, timeout=LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False)
            self._close = weakref.finalize(self, self._db.close)
            with self._transaction(writes=True):
                self._check_or_create_tables()
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute("PRAGMA synchronous = FULL")

    def close(self) -> None:
        """Finish the calls in hand and release the file. Otherwise that happens when the store is dropped."""
        self._thread.submit(self._close).result()

    def _check_or_create_tables(self) -> None:
        if self._value("SELECT name FROM sqlite_master") is None:
            for statement in SCHEMA:
                self._db.execute(statement)
        if self._db.execute("PRAGMA application_id").fetchone()[0] != APPLICATION_ID:
            raise InputError(f"{self.path} is a database of something else. Give the quest its own file.")
        if (version := self._db.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
            raise StoreError(f"{self.path} has the newer save format {version}. Upgrade nanochain.")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError) as error:
            raise StoreError(
                f"Cannot use the save file {self.path}: {error}. "
                "Check that it is a quest's SQLite file, that it can be written, and that the disk has room."
            ) from error

    @contextmanager
    def _transaction(self, writes: bool) -> Iterator[None]:
        with self._explained(), self._db:  # The connection commits, or rolls back on an exception.
            if writes:
                self._db.execute("BEGIN IMMEDIATE")
            yield

    def _value(self, query: str, *keys: str) -> str | None:
        row = self._db.execute(f"{query} LIMIT 1", keys).fetchone()
        return None if row is None else str(row[0])

    def _by_id(self, player_id: str) -> str | None:
        return self._value("SELECT record FROM players WHERE id = ?", player_id)

    def _by_interaction(self, interaction_id: str) -> str | None:
        return self._value("SELECT record FROM players WHERE interaction_id = ?", interaction_id)

    def _put(self, player_id: str, interaction_id: str, record: str) -> None:
        self._db.execute("REPLACE INTO players VALUES (?, ?, ?)", (player_id, interaction_id, record))

    def _delete(self, player_id: str) -> None:
        self._db.execute("DELETE FROM players WHERE id = ?", (player_id,))
