"""Versioned records in one PostgreSQL table. It needs no extension."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

from nanochain._core.address import Address
from nanochain._core.postgres import Connection, Connections, psycopg
from nanochain._core.records import WAIT_SECONDS, Row, Write

_ADVICE = "Check that PostgreSQL is running there, and the URL's user, password and database."
_LONGEST_PAUSE_SECONDS = 1

_CREATE = """
SELECT pg_advisory_xact_lock(hashtext('nanochain'));
CREATE TABLE IF NOT EXISTS nanochain_records_v1 (key text PRIMARY KEY, version text NOT NULL, value text NOT NULL)
"""
# A statement soon gives up on a lock and is sent again later, so that nobody keeps a connection while they wait.
_IMPATIENTLY = f"SET LOCAL lock_timeout = '20ms'; SET LOCAL statement_timeout = '{WAIT_SECONDS}s'; "

_THIS_VERSION = "WHERE key = %(key)s AND version = %(expected)s"
_INSERT = "INSERT INTO nanochain_records_v1 VALUES (%(key)s, %(version)s, %(value)s) ON CONFLICT DO NOTHING"
_UPDATE = f"UPDATE nanochain_records_v1 SET version = %(version)s, value = %(value)s {_THIS_VERSION}"
_DELETE = f"DELETE FROM nanochain_records_v1 {_THIS_VERSION}"
_ADD = """, added AS (INSERT INTO nanochain_records_v1 SELECT %(added_key)s, '', %(added_value)s FROM written
    ON CONFLICT (key) DO UPDATE SET value = excluded.value)"""
_DROP = """, dropped AS (DELETE FROM nanochain_records_v1
    WHERE key = ANY(%(dropped)s) AND EXISTS (SELECT FROM written))"""


class PostgresBackend:
    """Each call is one statement."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._connections = Connections(address)

    def read(self, keys: Sequence[str]) -> dict[str, Row]:
        query = "SELECT key, value, version FROM nanochain_records_v1 WHERE key = ANY(%(keys)s)"
        return {key: (value, version) for key, value, version in self._rows(query, {"keys": list(keys)})}

    def write(self, write: Write) -> bool:
        values: dict[str, object] = {"key": write.key, "expected": write.expected, "dropped": write.dropped}
        statement = _DELETE
        if write.row is not None:
            values["value"], values["version"] = write.row
            statement = _INSERT if write.expected is None else _UPDATE
        statement = f"WITH written AS ({statement} RETURNING key)"
        if write.added is not None:
            values["added_key"], values["added_value"] = write.added
            statement += _ADD
        if write.dropped:
            statement += _DROP
        if not write.durable:
            statement = f"SET LOCAL synchronous_commit = off; {statement}"
        return bool(self._rows(f"{statement} SELECT key FROM written", values))

    def keys(self, prefix: str) -> list[str]:
        query = "SELECT key FROM nanochain_records_v1 WHERE starts_with(key, %(prefix)s)"
        return [key for (key,) in self._rows(query, {"prefix": prefix})]

    def _rows(self, statement: str, values: Mapping[str, object]) -> list[Any]:
        started = time.monotonic()
        while True:
            try:
                with self._connections.borrow() as connection:
                    return _execute(connection, statement, values)
            except psycopg.errors.LockNotAvailable:  # The statement has had no effect.
                waited = time.monotonic() - started
                if waited < WAIT_SECONDS:
                    time.sleep(min(waited, _LONGEST_PAUSE_SECONDS))
                    continue
                failure = self._address.failure(
                    f"a record was locked for {WAIT_SECONDS} s", "End the transaction that holds the lock."
                )
            except psycopg.Error as error:
                failure = self._address.failure(error, _ADVICE)
            raise failure


def _execute(connection: Connection, statement: str, values: Mapping[str, object]) -> list[Any]:
    """Only a cursor that binds the values itself can send the settings and the statement in one request."""
    cursor = psycopg.ClientCursor(connection)
    try:
        cursor.execute(_IMPATIENTLY + statement, values)
    except psycopg.errors.UndefinedTable:  # Not made in advance, since a user may be allowed only to use it.
        connection.execute(_CREATE)
        cursor.execute(_IMPATIENTLY + statement, values)
    while cursor.nextset():
        pass
    return cursor.fetchall()
