"""State that processes share: JSON values under string keys, changed by an atomic compare-and-set.

The same calls run on SQLite in a folder, on PostgreSQL and on Redis. Every call blocks, may come from
any thread, and works after a fork. Nothing connects, and no file is made, until the first call.
"""

import hashlib
import json
import os
import random
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from urllib.parse import quote
from weakref import WeakValueDictionary

from nanochain._core.address import Address
from nanochain._core.sqlite import Database, Schema
from nanochain.errors import InputError, StoreError

FILE_NAME = "records.sqlite3"
WAIT_SECONDS = 60  # for a reply, a lock, or a record that others keep changing
_READ_AT_ONCE = 500
_LONGEST_PLAIN_KEY = 400
_LOG_KEY = "#{}#{}"

StoreLocation = str | os.PathLike[str]
Row = tuple[str, str]  # A value as the database holds it, in ASCII, and its version.
_as_text = partial(json.dumps, separators=(",", ":"))


class Versioned(NamedTuple):
    """A stored value.

    Attributes:
        value: Any JSON data.
        version: A token that is new after every write, even if the key was deleted in between.
    """

    value: Any
    version: str


class Write(NamedTuple):
    """Changes that are made in one atomic step, and only if the row under `key` has the version `expected`.

    Attributes:
        key: The record's key.
        expected: Its version, or None if it must not exist.
        row: What replaces it, or None to delete it.
        added: The key and value of a row of its log, to write as well.
        dropped: The keys of rows of its log, to delete as well.
        durable: Whether it must outlast a power cut.
    """

    key: str
    expected: str | None
    row: Row | None
    added: tuple[str, str] | None
    dropped: list[str]
    durable: bool = True


class Backend(Protocol):
    """What a database provides."""

    def read(self, keys: Sequence[str]) -> dict[str, Row]:
        """Return those of the rows that exist, all as of one moment."""

    def write(self, write: Write) -> bool:
        """Make the changes, and return whether the version was as expected."""

    def keys(self, prefix: str) -> list[str]:
        """Return the keys that start with `prefix`."""


class Records:
    """A store of versioned records. Get one from `open_records`.

    Start each key with the kind of thing that it names, as in "memory:alice", and put a format version in the value.

    A record may also have a log: a list that grows at the cost of what is added, however long it is.

    Attributes:
        place: The folder or the URL, without its password, for use in messages.
    """

    def __init__(self, backend: Backend, place: str) -> None:
        self.place = place
        self._backend = backend
        self._key_locks: WeakValueDictionary[tuple[int, str], threading.RLock] = WeakValueDictionary()

    def get(self, key: str) -> Versioned | None:
        """Return the record under `key`, or None if there is none."""
        for text, version in self._backend.read([stored_key(key)]).values():
            return Versioned(json.loads(text), version)
        return None

    def log(self, key: str) -> list[Any]:
        """Return the items that `put` has appended under `key`, in order."""
        key = stored_key(key)
        wanted: list[str] = []
        while True:
            rows = self._backend.read([key, *wanted])
            if key not in rows:
                return []
            _, version = rows.pop(key)
            current = _log_keys(key, version)
            if current == wanted:
                return [item for text, _ in map(rows.__getitem__, wanted) for item in json.loads(text)]
            wanted = current

    def values(self, prefix: str) -> Iterator[Any]:
        """Yield the value of each record whose key starts with `prefix`, which is 1 to 100 plain characters."""
        keys = self._backend.keys(stored_key(prefix))
        for start in range(0, len(keys), _READ_AT_ONCE):
            for text, _ in self._backend.read(keys[start : start + _READ_AT_ONCE]).values():
                yield json.loads(text)

    def put(
        self,
        key: str,
        value: Any,
        expected: str | None,
        *,
        append: Sequence[Any] = (),
        clear_log: bool = False,
        durable: bool = True,
    ) -> str | None:
        """Write a value and add to its log in one step, unless someone else has written first.

        Args:
            key: The record's key.
            value: Any JSON data.
            expected: The version that was read, or None to write only if there is no record.
            append: JSON items to add to the record's log.
            clear_log: Whether to empty the log first.
            durable: Whether to wait for the disk. If not, the write outlasts this process, but a power cut or a crash
                of the server may undo it.

        Returns:
            The new version, or None if the stored version is not `expected` and nothing was written.
        """
        key = stored_key(key)
        length, added, dropped = _log_length(expected), None, []
        if clear_log:
            length, dropped = 0, _log_keys(key, expected)
        if append:
            added = _LOG_KEY.format(key, length), _as_text(list(append))
            length += 1
        version = os.urandom(8).hex()
        if length:
            version += f"+{length}"
        if self._backend.write(Write(key, expected, (_as_text(value), version), added, dropped[length:], durable)):
            return version
        return None

    def delete(self, key: str, expected: str) -> bool:
        """Delete the record under `key` and its log if its version is `expected`, and return whether that happened."""
        key = stored_key(key)
        return self._backend.write(Write(key, expected, None, None, _log_keys(key, expected)))

    def update(self, key: str, change: Callable[[Any], Any], *, durable: bool = True) -> Any:
        """Read, change and write a value, starting again whenever someone else writes first.

        Args:
            key: The record's key.
            change: Takes the stored value, or None if there is none, and returns the new value, or None to delete
                it. It may be called several times, so it must have no side effects. It may raise to write nothing.
            durable: As for `put`.

        Returns:
            What the last call of `change` returned.
        """
        deadline = time.monotonic() + WAIT_SECONDS
        # Threads queue for a key, as racing for it would take a number of tries that grows with their square.
        # The process id keeps a forked child away from its parent's locks.
        lock = self._key_locks.setdefault((os.getpid(), key), threading.RLock())
        if lock.acquire(timeout=WAIT_SECONDS):
            try:
                while time.monotonic() < deadline:
                    old, version = self.get(key) or (None, None)
                    value = change(old)
                    if value is None:
                        if version is None or self.delete(key, version):
                            return None
                    elif self.put(key, value, version, durable=durable):
                        return value
                    time.sleep(random.uniform(0, 0.005))
            finally:
                lock.release()
        raise StoreError(
            f"Other writers held or kept changing {key!r} in {self.place} for {WAIT_SECONDS} s. Try again."
        )


def open_records(store: StoreLocation | None = None) -> Records:
    """Return the records kept at a location. Callers that name the same location share one connection.

    Args:
        store: A folder, a postgresql:// or redis:// URL, or None for this machine's default folder:
            `$NANOCHAIN_CACHE` if that is set, or else nanochain's folder in the user's state directory.

    Raises:
        InputError: `store` is none of these.
    """
    if store is None:
        from platformdirs import user_state_path

        # Not the cache directory, which people feel free to empty.
        store = os.environ.get("NANOCHAIN_CACHE") or user_state_path("nanochain")
    if isinstance(store, str) and "://" in store:
        return _open_server(store)
    if not isinstance(store, str | os.PathLike) or not os.fspath(store):
        raise InputError("store must be a folder, or a postgresql:// or redis:// URL.")
    return _open_folder(Path(store).expanduser().absolute())


@lru_cache(maxsize=32)
def _open_folder(folder: Path) -> Records:
    return Records(SqliteBackend(Database(folder / FILE_NAME, _SCHEMA)), str(folder))


@lru_cache(maxsize=32)
def _open_server(url: str) -> Records:
    address = Address(url)
    if address.scheme in ("postgres", "postgresql"):
        from nanochain._core.records.postgres import PostgresBackend

        return Records(PostgresBackend(address), address.shown)
    if address.scheme in ("redis", "rediss"):
        from nanochain._core.records.redis import RedisBackend

        return Records(RedisBackend(address), address.shown)
    raise InputError(f"Shared state cannot be kept at {address.scheme}://. Use a folder, postgresql:// or redis://.")


def stored_key(key: str) -> str:
    """Encode a key so that every database takes it, whatever its characters and length."""
    encoded = quote(key, safe=":@", errors="surrogatepass")
    if len(encoded) > _LONGEST_PLAIN_KEY:
        return f"{encoded[:100]}#{hashlib.sha256(encoded.encode()).hexdigest()}"
    return encoded


def _log_length(version: str | None) -> int:
    """A version ends with the number of rows in the record's log, one for each `put` that appended to it."""
    return int((version or "").partition("+")[2] or 0)


def _log_keys(key: str, version: str | None) -> list[str]:
    """No record's key starts with #, so `values` never sees these."""
    return [_LOG_KEY.format(key, number) for number in range(_log_length(version))]


CREATE_TABLE = "CREATE TABLE records (key TEXT PRIMARY KEY, version TEXT NOT NULL, value TEXT NOT NULL)"
_SCHEMA = Schema("state store", [CREATE_TABLE], application_id=int.from_bytes(b"NCRE"), private=True)


class SqliteBackend:
    """Records in a database whose schema has `CREATE_TABLE`."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def read(self, keys: Sequence[str]) -> dict[str, Row]:
        query = "SELECT key, value, version FROM records WHERE key IN (SELECT value FROM json_each(?))"
        return {key: (value, version) for key, value, version in self._database.query(query, json.dumps(keys))}

    def write(self, write: Write) -> bool:
        key, expected, row, added, dropped, durable = write
        with self._database.transaction(write=True, durable=durable) as connection:
            if row is None:
                cursor = connection.execute("DELETE FROM records WHERE key = ? AND version = ?", [key, expected])
            elif expected is None:
                cursor = connection.execute("INSERT OR IGNORE INTO records VALUES (?, ?3, ?2)", [key, *row])
            else:
                update = "UPDATE records SET value = ?, version = ? WHERE key = ? AND version = ?"
                cursor = connection.execute(update, [*row, key, expected])
            if not cursor.rowcount:
                return False
            if added is not None:
                connection.execute("REPLACE INTO records VALUES (?, '', ?)", added)
            connection.executemany("DELETE FROM records WHERE key = ?", [[log_key] for log_key in dropped])
            return True

    def keys(self, prefix: str) -> list[str]:
        return [key for (key,) in self._database.query("SELECT key FROM records WHERE key GLOB ?", f"{prefix}*")]
