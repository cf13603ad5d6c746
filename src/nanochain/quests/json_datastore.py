"""Players in one JSON file that people can read, in the format that longchain writes.

Each save takes a lock and replaces the whole file. Unsent messages are in the file too, as a player who stands for
nobody, so that they are saved with their turn. The leases of running turns are in a small file beside it.
"""

import json
import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from nanochain._core.files import file_lock, write_atomically
from nanochain._core.lease import Lease
from nanochain.errors import InputError, StoreError
from nanochain.quests import datastore
from nanochain.quests.data import Player
from nanochain.quests.datastore import OUTBOX_KEY, AtomicDatastore, Change, Saved, decode_player, encode_player

_OUTBOXES = f"nanochain:{OUTBOX_KEY}"  # The id of the player whose `messager_state` holds the others' outboxes.


class _Item(NamedTuple):
    interaction_id: str
    text: str  # As it stands in the file.


class JsonFileDatastore(AtomicDatastore):
    """One JSON array of players. Processes on one machine can share it. For many players, use `SqliteDatastore`.

    Args:
        path: The file, which is made if need be.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(threads=1)
        self.path = datastore.file_path(path)
        self._leases_path = Path(f"{self.path}.leases")
        self._last_read: tuple[bytes, dict[str, _Item]] = (b"[]", {})
        self._load()  # Refuse a bad file now, rather than in someone's turn.
        journal = Path(f"{self.path}.journal")
        if journal.exists() or not self.path.exists():
            with file_lock(self.path):
                self._take_over(journal)

    def close(self) -> None:
        """Finish the calls in hand."""
        self._wait_until_idle()

    def _read(self, player_id: str) -> Player | None:
        return _player(self._load(), player_id)

    def _find(self, interaction_id: str) -> Player | None:
        return decode_player(next((text for found, text in self._load().values() if found == interaction_id), None))

    def _ids_with_outbox(self) -> list[str]:
        return list(_outboxes(self._load()))

    def _change(self, player_id: str, change: Change, durable: bool) -> Saved:
        with file_lock(self.path):
            items, leases = dict(self._load()), self._read_leases()
            outbox = datastore.outbox_from_data(_outboxes(items).get(player_id, []))
            old = Saved(_player(items, player_id), outbox, leases.pop(player_id, None))
            new = change(old)
            if new.player is not old.player:
                _set_player(items, player_id, encode_player(new.player))
            if new.outbox != old.outbox:
                _set_outbox(items, player_id, datastore.outbox_to_data(new.outbox))
            if new.player is not old.player or new.outbox != old.outbox:
                self._save(items)
            if new.lease != old.lease:
                self._write_leases(leases | {player_id: new.lease} if new.lease else leases)
        return new

    def _load(self) -> dict[str, _Item]:
        """The file's players by id. It needs no lock, since the file is only ever replaced whole."""
        try:
            content = self.path.read_bytes()
        except FileNotFoundError:
            content = b"[]"
        except OSError as error:
            raise self._unusable(error) from error
        if content != self._last_read[0]:
            self._last_read = content, {str(record["id"]): _item(record) for record in _parse(content, self.path)}
        return self._last_read[1]

    def _save(self, items: dict[str, _Item]) -> None:
        text = "[\n" + ",\n".join(item.text for item in items.values()) + "\n]" if items else "[]"
        write_atomically(self.path, text)
        self._last_read = text.encode(), items

    def _read_leases(self) -> dict[str, Lease]:
        with suppress(FileNotFoundError, ValueError):  # If a crash has cut it short, its turns fail and save nothing.
            return {id: Lease(*lease) for id, lease in json.loads(self._leases_path.read_bytes()).items()}
        return {}

    def _write_leases(self, leases: dict[str, Lease]) -> None:
        try:
            if leases:
                self._leases_path.write_text(json.dumps(leases))
            else:
                self._leases_path.unlink()
        except OSError as error:
            raise self._unusable(error) from error

    def _take_over(self, journal: Path) -> None:
        """Make the file, with the latest saves and the unsent messages that an earlier version kept in a journal."""
        items = dict(self._load())
        if journal.exists() and self.path.exists():  # Otherwise the file was deleted to start afresh.
            try:
                with closing(sqlite3.connect(journal)) as connection:
                    for player_id, player in connection.execute("SELECT id, record FROM players ORDER BY rowid"):
                        _set_player(items, player_id, player or None)
                    for player_id, turn_state in connection.execute("SELECT player_id, state FROM turns"):
                        _set_outbox(items, player_id, json.loads(turn_state)["outbox"])
            except sqlite3.Error as error:
                raise StoreError(f"Cannot read {journal}: {error}. Delete it to go on from the save file.") from error
        self._save(items)
        for ending in ("", "-wal", "-shm"):
            Path(f"{journal}{ending}").unlink(missing_ok=True)

    def _unusable(self, error: OSError) -> StoreError:
        return StoreError(
            f"Cannot use the save file {self.path}: {error.strerror}. Check the path and its permissions."
        )


def _item(record: dict[str, Any]) -> _Item:
    return _Item(str(record["interaction_id"]), "    " + json.dumps(record, indent=4).replace("\n", "\n    "))


def _player(items: dict[str, _Item], player_id: str) -> Player | None:
    return decode_player(items[player_id].text) if player_id in items else None


def _set_player(items: dict[str, _Item], player_id: str, encoded: str | None) -> None:
    if encoded is None:
        items.pop(player_id, None)
    else:
        items[player_id] = _item(json.loads(encoded))


def _outboxes(items: dict[str, _Item]) -> dict[str, Any]:
    holder = _player(items, _OUTBOXES)
    return holder.messager_state if holder else {}


def _set_outbox(items: dict[str, _Item], player_id: str, outbox: list[dict[str, Any]]) -> None:
    outboxes = _outboxes(items)
    outboxes.pop(player_id, None)
    if outbox:
        outboxes[player_id] = outbox
    holder = Player(_OUTBOXES, "", "", _OUTBOXES, messager_state=outboxes) if outboxes else None
    _set_player(items, _OUTBOXES, encode_player(holder))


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
            player_id = str(datastore.checked_record(record)["id"])
        except ValueError as error:
            raise refusal(f"in player {number}, {error}") from error
        if player_id in ids:
            raise refusal(f"in player {number}, its id {player_id!r} is also an earlier player's")
        ids.add(player_id)
    return records
