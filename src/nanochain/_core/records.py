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
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Protocol
from urllib.parse import quote
from weakref import WeakValueDictionary

from nanochain._core.address import Address
from nanochain._core.sqlite import Database, Schema
from nanochain.errors import InputError, StoreError

FILE_NAME = "records.sqlite3"
UPDATE_SECONDS = 60
_LONGEST_PLAIN_KEY = 400

StoreLocation = str | os.PathLike[str]


class Record(NamedTuple):
    """A stored value.

    Attributes:
        value: Any JSON data.
        version: A token that is new after every write, even if the key was deleted in between.
    """

    value: Any
    version: str


class Backend(Protocol):
    """What a database provides. Keys and values are ASCII, and a version of None means "no record"."""

    def read(self, key: str) -> tuple[str, str] | None:
        """Return the value and the version."""

    def swap(self, key: str, expected: str | None, value: str, version: str) -> bool:
        """Write the value and its version if the stored version is `expected`, in one atomic step."""

    def delete(self, key: str, expected: str) -> bool:
        """Delete the record if its version is `expected`, in one atomic step."""

    def keys(self, prefix: str) -> list[str]:
        """Return the keys that start with `prefix`."""


class Records:
    """A store of versioned records. Get one from `open_records`.

    Start each key with the kind of thing that it names, as in "memory:alice", and put a format version in the value.

    Attributes:
        place: The folder or the URL, without its password, for use in messages.
    """

    def __init__(self, backend: Backend, place: str) -> None:
        self.place = place
        self._backend = backend
        self._key_locks: WeakValueDictionary[tuple[int, str], threading.RLock] = WeakValueDictionary()

    def get(self, key: str) -> Record | None:
        """Return the record under `key`, or None if there is none."""
        row = self._backend.read(_stored_key(key))
        if row is None:
            return None
        text, version = row
        return Record(json.loads(text), version)

    def values(self, prefix: str) -> Iterator[Any]:
        """Yield the value of each record whose key starts with `prefix`, which is at most 100 plain characters."""
        for key in self._backend.keys(_stored_key(prefix)):
            row = self._backend.read(key)
            if row is not None:
                yield json.loads(row[0])

    def put(self, key: str, value: Any, expected: str | None) -> str | None:
        """Write a value unless someone else has written first. It is durable by the time this returns.

        Args:
            key: The record's key.
            value: Any JSON data.
            expected: The version that was read, or None to write only if there is no record.

        Returns:
            The new version, or None if the stored version is not `expected` and nothing was written.
        """
        version = os.urandom(8).hex()
        if self._backend.swap(_stored_key(key), expected, json.dumps(value, separators=(",", ":")), version):
            return version
        return None

    def delete(self, key: str, expected: str) -> bool:
        """Delete the record under `key` if its version is `expected`, and return whether that happened."""
        return self._backend.delete(_stored_key(key), expected)

    def update(self, key: str, change: Callable[[Any], Any]) -> Any:
        """Read, change and write a value, starting again whenever someone else writes first.

        Args:
            key: The record's key.
            change: Takes the stored value, or None if there is none, and returns the new value, or None to delete
                it. It may be called several times, so it must have no side effects. It may raise to write nothing.

        Returns:
            What the last call of `change` returned.
        """
        # Threads queue for a key, as racing for it would take a number of tries that grows with their square.
        # The process id keeps a forked child away from its parent's locks.
        with self._key_locks.setdefault((os.getpid(), key), threading.RLock()):
            return self._update(key, change)

    def _update(self, key: str, change: Callable[[Any], Any]) -> Any:
        deadline = time.monotonic() + UPDATE_SECONDS
        while time.monotonic() < deadline:
            record = self.get(key)
            if record is None:
                value = change(None)
                done = value is None or self.put(key, value, None) is not None
            else:
                value = change(record.value)
                if value is None:
                    done = self.delete(key, record.version)
                else:
                    done = self.put(key, value, record.version) is not None
            if done:
                return value
            time.sleep(random.uniform(0, 0.005))
        raise StoreError(f"Other writers kept changing {key!r} in {self.place} for {UPDATE_SECONDS} s. Try again.")


def open_records(store: StoreLocation | None = None) -> Records:
    """Return the records kept at a location. Callers that name the same location share one connection.

    Args:
        store: A folder, a postgresql:// or redis:// URL, or None for this machine's default folder:
            `$NANOCHAIN_CACHE` if that is set, or else nanochain's folder in the user's state directory.

    Raises:
        InputError: `store` is none of these.
    """
    if store is None:
        store = _default_folder()
    if isinstance(store, str) and "://" in store:
        return _open_server(store)
    if not isinstance(store, str | os.PathLike) or not os.fspath(store):
        raise InputError("store must be a folder, or a postgresql:// or redis:// URL.")
    return _open_folder(Path(store).expanduser().absolute())


def _default_folder() -> StoreLocation:
    chosen = os.environ.get("NANOCHAIN_CACHE")
    if chosen:
        return chosen
    from platformdirs import user_state_path

    return user_state_path("nanochain")  # Not the cache directory, which people feel free to empty.


@lru_cache(maxsize=32)
def _open_folder(folder: Path) -> Records:
    return Records(_SqliteBackend(folder / FILE_NAME), str(folder))


@lru_cache(maxsize=32)
def _open_server(url: str) -> Records:
    address = Address(url)
    if address.scheme in ("postgres", "postgresql"):
        from nanochain._core.records_postgres import PostgresBackend

        return Records(PostgresBackend(address), address.shown)
    if address.scheme in ("redis", "rediss"):
        from nanochain._core.records_redis import RedisBackend

        return Records(RedisBackend(address), address.shown)
    raise InputError(f"Shared state cannot be kept at {address.scheme}://. Use a folder, postgresql:// or redis://.")


def _stored_key(key: str) -> str:
    """Encode a key so that every database takes it, whatever its characters and length."""
    encoded = quote(key, safe=":@", errors="surrogatepass")
    if len(encoded) > _LONGEST_PLAIN_KEY:
        return f"{encoded[:100]}#{hashlib.sha256(encoded.encode()).hexdigest()}"
    return encoded


_SCHEMA = Schema(
    name="state store",
    migrations=["CREATE TABLE records (key TEXT PRIMARY KEY, version TEXT NOT NULL, value TEXT NOT NULL)"],
    application_id=int.from_bytes(b"NCRE"),
    private=True,
)


class _SqliteBackend:
    def __init__(self, path: Path) -> None:
        self._database = Database(path, _SCHEMA)

    def read(self, key: str) -> tuple[str, str] | None:
        for value, version in self._database.query("SELECT value, version FROM records WHERE key = ?", key):
            return value, version
        return None

    def swap(self, key: str, expected: str | None, value: str, version: str) -> bool:
        if expected is None:
            return self._changes_a_row("INSERT OR IGNORE INTO records VALUES (?, ?, ?)", key, version, value)
        sql = "UPDATE records SET version = ?, value = ? WHERE key = ? AND version = ?"
        return self._changes_a_row(sql, version, value, key, expected)

    def delete(self, key: str, expected: str) -> bool:
        return self._changes_a_row("DELETE FROM records WHERE key = ? AND version = ?", key, expected)

    def keys(self, prefix: str) -> list[str]:
        return [key for (key,) in self._database.query("SELECT key FROM records WHERE key GLOB ?", f"{prefix}*")]

    def _changes_a_row(self, sql: str, *values: str) -> bool:
        with self._database.transaction(write=True) as connection:
            return connection.execute(sql, values).rowcount == 1
