"""The one way to open a SQLite file: a versioned schema, transactions, clear errors, and safety across a fork.

SQLite keeps track of its file locks for the whole process, and a child inherits that bookkeeping without
the locks. Even a new connection in the child would then write unprotected. So a fork waits for open
transactions and closes every connection to a file; both processes reconnect when they next need to.
"""

import os
import sqlite3
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from nanochain._core.forks import ForkSafeLock
from nanochain.errors import StoreError

BUSY_SECONDS = 120
_WAL_SIZE_LIMIT = 32_000_000

Migration = str | Callable[[sqlite3.Connection], None]


class DamagedDatabaseError(StoreError):
    """The file is not a whole SQLite database."""


class ForeignDatabaseError(StoreError):
    """The file is a SQLite database that belongs to something else."""


@dataclass(frozen=True)
class Schema:
    """What one kind of file holds.

    Attributes:
        name: What errors call the file, such as "reply cache".
        migrations: The first creates version 1, the second turns version 1 into 2, and so on. Each is SQL
            statements separated by semicolons, or a function of the connection. They share one transaction.
        application_id: Marks the file as this kind. A file with another mark is refused.
        wal: Whether a new file uses write-ahead logging, so that readers and a writer do not block each other.
        pragmas: Run on each new connection before anything is written, such as "page_size = 8192".
        private: Whether only its owner may read a new file.
    """

    name: str
    migrations: Sequence[Migration]
    application_id: int = 0
    wal: bool = True
    pragmas: Sequence[str] = ()
    private: bool = False


class Database:
    """One connection that threads take turns to use. It is opened, and the file is made, on first use.

    The connection is replaced after a fork, or if the file is deleted or replaced. Keep no cursor,
    temporary table or other connection state beyond a transaction.

    Args:
        path: The file, or None for a database in memory, of which a forked child gets its own copy.
        schema: What the file holds. An older version is migrated, and a newer one is refused.
        on_connect: Called with each new connection once the schema is current. It may raise to refuse the file.
    """

    def __init__(
        self, path: Path | None, schema: Schema, on_connect: Callable[[sqlite3.Connection], None] | None = None
    ) -> None:
        self.path = path
        self._schema = schema
        self._on_connect = on_connect
        self._described = f"the {schema.name} {path or 'in memory'}"
        self._closed = False
        self._slot = _ConnectionSlot(in_memory=path is None)
        weakref.finalize(self, self._slot.abandon)

    @contextmanager
    def transaction(self, write: bool = False, *, durable: bool = True) -> Iterator[sqlite3.Connection]:
        """Commit on success and roll back on an exception. A nested call joins the open transaction.

        Args:
            write: Take the write lock at the start. The outermost call must say so if anything in it writes.
            durable: Wait for the disk at the commit. Without that, a power cut may undo the transaction whole.

        Raises:
            DamagedDatabaseError: The file is corrupt.
            StoreError: Any other failure of SQLite or the disk.
        """
        slot = self._slot
        with slot:
            try:
                self._check_usable()
                if slot.in_transaction and slot.connection is not None:
                    yield slot.connection
                    return
                connection = self._connection()
                if write and durable != slot.durable:
                    connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                    slot.durable = durable
                slot.in_transaction = True
                try:
                    connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                    self._refuse_newer(connection.execute("PRAGMA user_version").fetchone()[0])
                    yield connection
                    self._check_usable()
                    connection.commit()
                finally:
                    slot.in_transaction = False
                    if not slot.interrupted:
                        connection.rollback()
            except sqlite3.Error as error:
                raise self._explain(error) from error

    def query(self, sql: str, *values: object) -> list[Any]:
        """Return all the rows of one reading statement, whose `?` marks stand for `values`."""
        with self.transaction() as connection:
            return connection.execute(sql, values).fetchall()

    def close(self) -> None:
        """Release the file. Any later use raises `StoreError`."""
        with self._slot:
            self._closed = True
            self._slot.disconnect_if_idle()

    def _check_usable(self) -> None:
        if self._closed:
            raise StoreError(f"This {self._schema.name} is closed. Open it again.")
        if self._slot.interrupted:
            raise StoreError(
                f"This process was forked in the middle of a transaction on {self._described}, so it cannot "
                "use it safely. Fork at another time, or use multiprocessing's 'spawn' start method."
            )

    def _connection(self) -> sqlite3.Connection:
        slot = self._slot
        try:
            if slot.connection is None or slot.inode != _inode(self.path):
                slot.disconnect_if_idle()
                slot.connection = self._connect()
                slot.inode = _inode(self.path)
                slot.durable = True
        except OSError as error:
            raise self._explain(error) from error
        return slot.connection

    def _connect(self) -> sqlite3.Connection:
        if self.path is None:
            connection = _open(":memory:")
        elif self.path.exists() and not os.access(self.path.parent, os.W_OK) and not Path(f"{self.path}-wal").exists():
            connection = self._open_read_only(self.path)
        else:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            is_new = not self.path.exists()
            connection = _open(str(self.path))
            if is_new and self._schema.private:
                self.path.chmod(0o600)
        try:
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute(f"PRAGMA journal_size_limit = {_WAL_SIZE_LIMIT}")
            for pragma in self._schema.pragmas:
                connection.execute(f"PRAGMA {pragma}")
            self._migrate(connection)
            if self._on_connect is not None:
                self._on_connect(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _open_read_only(self, path: Path) -> sqlite3.Connection:
        """Open a file beside which SQLite cannot make its journal, such as one shipped in an image."""
        with closing(_open(read_only_uri(path.absolute()))) as original:
            if self._checked_version(original) < len(self._schema.migrations):
                copy = _open(":memory:")  # The file cannot be migrated, but a copy can.
                original.backup(copy)
                self._migrate(copy)
                copy.execute("PRAGMA query_only = ON")
                return copy
        return _open(read_only_uri(path.absolute()))

    def _checked_version(self, connection: sqlite3.Connection) -> int:
        version, application_id, tables = connection.execute(
            """SELECT user_version, application_id, (SELECT count(*) FROM sqlite_master)
            FROM pragma_user_version, pragma_application_id"""
        ).fetchone()
        if tables and application_id != self._schema.application_id:
            raise ForeignDatabaseError(
                f"{self.path} is a database of something else. Give the {self._schema.name} its own file."
            )
        self._refuse_newer(version)
        return int(version)

    def _refuse_newer(self, version: int) -> None:
        """Another process may upgrade the file while this one has it open, so each transaction asks again."""
        if version > len(self._schema.migrations):
            raise StoreError(
                f"Cannot use {self._described}: it is from a newer nanochain (format {version}). Upgrade nanochain."
            )

    def _migrate(self, connection: sqlite3.Connection) -> None:
        migrations = self._schema.migrations
        version = self._checked_version(connection)
        if version == len(migrations):
            return
        if version == 0 and self._schema.wal:
            _enable_wal(connection)
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            version = self._checked_version(connection)  # Another process may have got here first.
            for migration in migrations[version:]:
                if isinstance(migration, str):
                    for statement in migration.split(";"):
                        connection.execute(statement)
                else:
                    migration(connection)
            connection.execute(f"PRAGMA application_id = {self._schema.application_id}")
            connection.execute(f"PRAGMA user_version = {len(migrations)}")

    def _explain(self, error: Exception) -> StoreError:
        if type(error) is sqlite3.DatabaseError:  # Corruption has no subclass of its own, unlike other failures.
            return DamagedDatabaseError(
                f"Cannot use {self._described}: it is damaged, or is not a SQLite file ({error}). "
                "Restore it from a backup, or delete it and start again."
            )
        return StoreError(
            f"Cannot use {self._described}: {error}. What was stored before is intact. Check that you can "
            "write to its folder, and that the disk is not full. In place of a network share, use a database server."
        )


class _ConnectionSlot(ForkSafeLock):
    """A database's connection and the lock that guards it."""

    def __init__(self, in_memory: bool) -> None:
        self.connection: sqlite3.Connection | None = None
        self.inode: int | None = None
        self.in_transaction = False
        self.durable = True
        self._in_memory = in_memory
        super().__init__(fork_wait=BUSY_SECONDS)

    def before_fork(self) -> None:
        if not self._in_memory:
            self.disconnect_if_idle()

    def after_fork(self) -> None:
        if self.connection is not None and not self._in_memory:
            # The forking thread was itself in a transaction. Closing the connection here would
            # roll back the parent's work in their shared memory.
            self.interrupted = True
            _abandoned.append(self.connection)

    def disconnect_if_idle(self) -> None:
        with self:
            if self.connection is not None and not self.in_transaction and not self.interrupted:
                self.connection.close()
                self.connection = None

    def abandon(self) -> None:
        """The database is garbage. If a fork holds the lock, the connection is closed when it is freed instead."""
        if self.acquire(blocking=False):
            try:
                self.disconnect_if_idle()
            finally:
                self.release()


_abandoned: list[sqlite3.Connection] = []


def _open(address: str) -> sqlite3.Connection:
    return sqlite3.connect(address, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True)


def _inode(path: Path | None) -> int | None:
    with suppress(FileNotFoundError):
        return path.stat().st_ino if path else None
    return None


def read_only_uri(path: PurePath) -> str:
    """Return the URI that opens a file without locks or a journal."""
    uri = path.as_uri()
    if not uri.startswith("file:///"):  # A Windows share. SQLite refuses a host, but takes it as part of the path.
        uri = uri.replace("file://", "file:////", 1)
    return f"{uri}?mode=ro&immutable=1"


def _enable_wal(connection: sqlite3.Connection) -> None:
    """SQLite does not apply its busy timeout to a change of journal mode, so retry here."""
    deadline = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
