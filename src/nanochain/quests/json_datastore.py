"""Players in one JSON file that people can read, in the format that longchain writes."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from nanochain._core.files import write_atomically
from nanochain.errors import InputError, StoreError
from nanochain.quests.datastore import LOCK_WAIT_SECONDS, FileDatastore, checked_record


class JsonFileDatastore(FileDatastore):
    """One JSON array of players, replaced whole on each save. For many players, use `SqliteDatastore`."""

    _indent = 4

    def __init__(self, path: str | os.PathLike[str]) -> None:
        from filelock import FileLock

        super().__init__()
        self.path = Path(path).expanduser().resolve()
        self._lock = FileLock(f"{self.path}.lock", timeout=LOCK_WAIT_SECONDS)
        self._content: bytes | None = None  # The file as `_players` last matched it.
        self._players: dict[str, tuple[str, str]] = {}  # id: (interaction id, record)
        with self._transaction(writes=not self.path.exists()):
            pass

    @contextmanager
    def _transaction(self, writes: bool) -> Iterator[None]:
        try:
            with self._lock if writes else nullcontext():
                self._refresh()
                if writes:
                    self._content = None  # If the write fails, the next call reads the file again.
                yield
                if writes:
                    self._write()
        except OSError as error:
            raise StoreError(
                f"Cannot use the save file {self.path}: {error}. "
                "Check the path and its permissions, and that no other program holds it."
            ) from error

    def _refresh(self) -> None:
        content = self.path.read_bytes() if self.path.exists() else b"[]"
        if content != self._content:
            self._players = {
                record["id"]: (record["interaction_id"], json.dumps(record, indent=self._indent))
                for record in _parse(content, self.path)
            }
            self._content = content

    def _write(self) -> None:
        records = ",\n".join(record for _, record in self._players.values())
        text = "[\n    " + records.replace("\n", "\n    ") + "\n]" if records else "[]"
        write_atomically(self.path, text)
        self._content = text.encode()

    def _by_id(self, player_id: str) -> str | None:
        return self._players[player_id][1] if player_id in self._players else None

    def _by_interaction(self, interaction_id: str) -> str | None:
        return next((record for key, record in self._players.values() if key == interaction_id), None)

    def _put(self, player_id: str, interaction_id: str, record: str) -> None:
        self._players[player_id] = (interaction_id, record)

    def _delete(self, player_id: str) -> None:
        self._players.pop(player_id, None)


def _parse(content: bytes, path: Path) -> list[dict[str, Any]]:
    """The file's records. A bare array is format 1; later formats are objects with a `version`."""

    def refusal(reason: str) -> InputError:
        return InputError(f"Cannot read the save file {path}: {reason}. Repair it, or move it to start afresh.")

    try:
        records = json.loads(content)
    except UnicodeDecodeError as error:
        raise refusal(f"byte {error.start} is not UTF-8, so it was saved in another encoding") from error
    except (ValueError, RecursionError) as error:
        raise refusal(f"it is not valid JSON ({error})" if content.strip() else "it is empty") from error
    if isinstance(records, dict) and "version" in records:
        raise StoreError(f"{path} has the newer save format {records['version']!r}. Upgrade nanochain.")
    if not isinstance(records, list):
        raise refusal("it is not an array of players")
    ids = set()
    for number, record in enumerate(records, 1):
        try:
            if checked_record(record)["id"] in ids:
                raise ValueError(f"its id {record['id']!r} is also an earlier player's")
        except ValueError as error:
            raise refusal(f"in player {number}, {error}") from error
        ids.add(record["id"])
    return records
