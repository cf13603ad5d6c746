"""Versioned records in one PostgreSQL table. It needs no extension."""

import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from nanochain._core.address import Address
from nanochain._core.forks import ForkSafeLock
from nanochain.errors import StoreError, needs_extra

with needs_extra("postgres", "A PostgreSQL store"):
    import psycopg

CONNECT_SECONDS = 5
REPLY_MILLISECONDS = 60_000
IDLE_SECONDS = 0.05  # A connection that has been idle for longer is tested before it is used.

_CREATE = """
SELECT pg_advisory_xact_lock(hashtext('nanochain'));
CREATE TABLE IF NOT EXISTS nanochain_records_v1 (key text PRIMARY KEY, version text NOT NULL, value text NOT NULL)
"""


class PostgresBackend:
    """Each call is one short statement, so the threads of a process share one connection."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._slot = _ConnectionSlot()
        weakref.finalize(self, self._slot.disconnect)

    def read(self, key: str) -> tuple[str, str] | None:
        with self._connection() as connection:
            return connection.execute(
                "SELECT value, version FROM nanochain_records_v1 WHERE key = %s", [key]
            ).fetchone()

    def swap(self, key: str, expected: str | None, value: str, version: str) -> bool:
        if expected is None:
            sql = "INSERT INTO nanochain_records_v1 VALUES (%s, %s, %s) ON CONFLICT DO NOTHING"
            return self._changes_a_row(sql, key, version, value)
        sql = "UPDATE nanochain_records_v1 SET version = %s, value = %s WHERE key = %s AND version = %s"
        return self._changes_a_row(sql, version, value, key, expected)

    def delete(self, key: str, expected: str) -> bool:
        return self._changes_a_row("DELETE FROM nanochain_records_v1 WHERE key = %s AND version = %s", key, expected)

    def keys(self, prefix: str) -> list[str]:
        with self._connection() as connection:
            rows = connection.execute("SELECT key FROM nanochain_records_v1 WHERE starts_with(key, %s)", [prefix])
            return [key for (key,) in rows]

    def _changes_a_row(self, sql: str, *values: str) -> bool:
        with self._connection() as connection:
            return connection.execute(sql, values).rowcount == 1

    @contextmanager
    def _connection(self) -> Iterator[psycopg.Connection[Any]]:
        slot = self._slot
        with slot:
            try:
                # A write is never retried, as it may have been applied. So find a dead connection beforehand.
                if slot.connection is None or not _is_alive(slot.connection, slot.last_used):
                    slot.disconnect()
                    slot.connection = self._connect()
                yield slot.connection
                slot.last_used = time.monotonic()
            except psycopg.Error as error:
                reason = self._address.secrets.redact(" ".join(str(error).split()))
                raise StoreError(
                    f"Cannot use the store at {self._address.shown}: {reason}. "
                    "Check that PostgreSQL is running there, and the URL's user, password and database."
                ) from None  # The driver's own error may quote the password.

    def _connect(self) -> psycopg.Connection[Any]:
        options = self._address.unless_set(connect_timeout=CONNECT_SECONDS, tcp_user_timeout=REPLY_MILLISECONDS)
        # Prepared statements are off because a transaction pooler such as PgBouncer may not keep them.
        connection = psycopg.connect(self._address.url, autocommit=True, prepare_threshold=None, **options)
        try:
            # A user who may use the table need not be allowed to create one.
            if connection.execute("SELECT to_regclass('nanochain_records_v1')").fetchone() == (None,):
                with connection.transaction():
                    connection.execute(_CREATE)
        except BaseException:
            connection.close()
            raise
        return connection


class _ConnectionSlot(ForkSafeLock):
    """A connection and the lock that guards it."""

    def __init__(self) -> None:
        self.connection: psycopg.Connection[Any] | None = None
        self.last_used = 0.0
        super().__init__(fork_wait=0)

    def after_fork(self) -> None:
        if self.connection is not None:
            _inherited.append(self.connection)  # Closing it here would end the parent's session.
            self.connection = None

    def disconnect(self) -> None:
        if self.connection is not None:
            self.connection.close()
            self.connection = None


_inherited: list[psycopg.Connection[Any]] = []


def _is_alive(connection: psycopg.Connection[Any], last_used: float) -> bool:
    if time.monotonic() - last_used < IDLE_SECONDS:
        return not connection.closed
    with suppress(psycopg.OperationalError):
        connection.execute("")
        return True
    return False
