"""Players in one JSON file that people can read, in the format that longchain writes.

A save is first committed to a SQLite journal beside the file, which also holds leases and unsent messages. The
file is then replaced, and the journal's players are dropped. Reads look in the journal first.
"""

import asyncio
import json
import logging
import os
import sqlite3
from pathlib import Path
from typing import Any, NamedTuple

from nanochain._core.files import write_atomically
from nanochain._core.sqlite import Schema
from nanochain.errors import InputError, NanochainError, StoreError
from nanochain.quests.data import Player
from nanochain.quests.entry import Change, Entry, checked_record
from nanochain.quests.sqlite_datastore import (
    CREATE_PLAYERS,
    CREATE_TURNS,
    SqliteBackedDatastore,
    file_path,
    first_value,
)

# A larger file is replaced after a delay that grows with its size, so that a save's cost does not.
SMALL_FILE_BYTES = 256_000
_BYTES_PER_SECOND_OF_DELAY = 1_000_000
_REMOVED = ""  # The journal's record of a player who may still be in the file.

_JOURNAL = Schema(
    name="save file's journal",
    # `rewrites` tells other processes that the file has changed, which its size and time may not show.
    migrations=[f"{CREATE_PLAYERS}; {CREATE_TURNS}; CREATE TABLE file AS SELECT 0 AS rewrites"],
    application_id=int.from_bytes(b"NCQJ"),
    private=True,
)

logger = logging.getLogger("nanochain.quests")


class _Saved(NamedTuple):
    interaction_id: str
    text: str  # As it stands in the file.


class JsonFileDatastore(SqliteBackedDatastore):
    """One JSON array of players. Processes on one machine can share it.

    Args:
        path: The file, which is made if need be. Its journal is the same name with ".journal" added.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = file_path(path)
        self._players: dict[str, _Saved] = {}
        self._ids_by_interaction: dict[str, str] = {}
        self._loaded_version: object = None
        self._size = 0
        self._rewrite_is_due = False
        self._delayed_rewrite: asyncio.Task[None] | None = None

        journal = Path(f"{self.path}.journal")
        if not journal.exists():
            self._load()  # Refuse a bad file before anything is put beside it.
        super().__init__(journal, _JOURNAL)
        with self._database.transaction(write=True) as connection:
            if not self.path.exists():  # It is new, or was deleted to start afresh.
                connection.execute("DELETE FROM players")
                connection.execute("DELETE FROM turns")
                write_atomically(self.path, "[]")
            self._rewrite(connection)

    def close(self) -> None:
        """Bring the file up to date, and release its journal."""
        self._worker.wait_until_idle()
        self._rewrite_now()
        super().close()

    async def _update(self, player_id: str, change: Change, *, durable: bool = True) -> Entry:
        entry = await super()._update(player_id, change, durable=durable)
        if not durable:
            return entry
        self._rewrite_is_due = True
        if self._size <= SMALL_FILE_BYTES:
            await self._rewrite_after(0)
        elif self._delayed_rewrite is None or not self._delayed_rewrite.get_loop().is_running():
            self._delayed_rewrite = asyncio.create_task(self._rewrite_after(self._size / _BYTES_PER_SECOND_OF_DELAY))
            self._delayed_rewrite.add_done_callback(self._on_delay_ended)
        return entry

    async def _rewrite_after(self, seconds: float) -> None:
        if seconds:
            await asyncio.sleep(seconds)
            self._delayed_rewrite = None
        try:
            if self._rewrite_is_due:
                await self._submit(self._rewrite, writes=True)
        except NanochainError as error:
            logger.error("The latest saves are safe in the journal, but not yet in the file. %s", error)

    def _on_delay_ended(self, task: asyncio.Task[None]) -> None:
        if task.cancelled():  # The event loop is ending.
            self._delayed_rewrite = None
            self._rewrite_now()

    def _rewrite_now(self) -> None:
        if self._rewrite_is_due:
            with self._database.transaction(write=True) as connection:
                self._rewrite(connection)

    def _read(self, connection: sqlite3.Connection, player_id: str) -> str | None:
        record = super()._read(connection, player_id)
        if record is not None:
            return record or None
        self._refresh(connection)
        if str(player_id) not in self._players:
            return None
        return self._players[str(player_id)].text

    def _find(self, connection: sqlite3.Connection, interaction_id: str) -> str | None:
        record = super()._find(connection, interaction_id)
        if record:
            return record
        self._refresh(connection)
        player_id = self._ids_by_interaction.get(str(interaction_id))
        if player_id is None or super()._read(connection, player_id) is not None:  # They have since moved or gone.
            return None
        return self._players[player_id].text

    def _write(self, connection: sqlite3.Connection, player_id: str, player: Player | None) -> None:
        if player is None:
            connection.execute("REPLACE INTO players VALUES (?, '', ?)", [player_id, _REMOVED])
        else:
            super()._write(connection, player_id, player)

    def _rewrite(self, connection: sqlite3.Connection) -> None:
        """Move the journal's players into the file. After a crash half way, doing it again is harmless."""
        self._refresh(connection)
        changes = connection.execute("SELECT id, record FROM players ORDER BY rowid").fetchall()
        if changes:
            players = dict(self._players)
            for player_id, record in changes:
                if record == _REMOVED:
                    players.pop(player_id, None)
                else:
                    players[player_id] = _as_saved(json.loads(record))
            text = "[]"
            if players:
                text = "[\n" + ",\n".join(saved.text for saved in players.values()) + "\n]"
            write_atomically(self.path, text)
            connection.execute("DELETE FROM players")
            connection.execute("UPDATE file SET rewrites = rewrites + 1")
            self._remember(players, len(text))
            self._loaded_version = self._version(connection)
        self._rewrite_is_due = False

    def _refresh(self, connection: sqlite3.Connection) -> None:
        version = self._version(connection)
        if version != self._loaded_version:
            self._load()
            self._loaded_version = version

    def _version(self, connection: sqlite3.Connection) -> object:
        rewrites = first_value(connection, "SELECT rewrites FROM file")
        try:
            status = self.path.stat()
        except OSError:
            return rewrites
        return rewrites, status.st_ino, status.st_size, status.st_mtime_ns

    def _load(self) -> None:
        try:
            content = self.path.read_bytes()
        except FileNotFoundError:
            content = b"[]"
        except OSError as error:
            raise StoreError(
                f"Cannot use the save file {self.path}: {error.strerror}. Check the path and its permissions."
            ) from error
        self._remember({str(record["id"]): _as_saved(record) for record in _parse(content, self.path)}, len(content))

    def _remember(self, players: dict[str, _Saved], size: int) -> None:
        self._players = players
        self._ids_by_interaction = {saved.interaction_id: id for id, saved in reversed(players.items())}
        self._size = size


def _as_saved(record: dict[str, Any]) -> _Saved:
    text = "    " + json.dumps(record, indent=4).replace("\n", "\n    ")
    return _Saved(str(record["interaction_id"]), text)


def _parse(content: bytes, path: Path) -> list[dict[str, Any]]:
    """Return the file's records. A bare array is format 1; later formats are objects with a `version`."""

    def refusal(reason: str) -> InputError:
        return InputError(f"Cannot read the save file {path}: {reason}. Repair it, or move it to start afresh.")

    if not content.strip():
        raise refusal("it is empty")
    try:
        records = json.loads(content)
    except UnicodeDecodeError as error:
        raise refusal(f"byte {error.start} is not UTF-8, so it was saved in another encoding") from error
    except (ValueError, RecursionError) as error:
        raise refusal(f"it is not valid JSON ({error})") from error
    if isinstance(records, dict) and "version" in records:
        raise StoreError(f"{path} has the newer save format {records['version']!r}. Upgrade nanochain.")
    if not isinstance(records, list):
        raise refusal("it is not an array of players")
    ids = set()
    for number, record in enumerate(records, 1):
        try:
            player_id = str(checked_record(record)["id"])
        except ValueError as error:
            raise refusal(f"in player {number}, {error}") from error
        if player_id in ids:
            raise refusal(f"in player {number}, its id {player_id!r} is also an earlier player's")
        ids.add(player_id)
    return records
