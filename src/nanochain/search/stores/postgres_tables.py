"""The tables of one index in PostgreSQL, and the connections that reach them."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import psycopg

from nanochain._core.address import Address

IDLE_CONNECTIONS = 4

T = TypeVar("T")
Rows = list[tuple[Any, ...]]
Values = Sequence[object] | Mapping[str, object] | None

SCHEMA = """
CREATE EXTENSION IF NOT EXISTS vector;
CREATE TABLE #state (identity jsonb NOT NULL, passages bigint NOT NULL, indexed bigint NOT NULL);
INSERT INTO #state VALUES ('{}', 0, 0);
CREATE TABLE #documents (key text COLLATE "C" PRIMARY KEY, revision text COLLATE "C" UNIQUE, root text COLLATE "C",
    pieces int, id text, record text, tags text[], numbers jsonb);
CREATE INDEX #roots ON #documents (root);
CREATE INDEX #tags ON #documents USING gin (tags);
CREATE TABLE #passages (revision text COLLATE "C", number int, start bigint, page int, length int, terms int[],
    counts int[], embedding vector, text text, PRIMARY KEY (revision, number)) WITH (toast_tuple_target = 8160);
CREATE INDEX #terms ON #passages USING gin (terms)
"""
_COLUMN_TYPES = {
    "documents": ["text", "text", "text", "int4", "text", "text", "text[]", "jsonb"],
    "passages": ["text", "int4", "int8", "int4", "int4", "int4[]", "int4[]", "bytea", "text"],
}


class Session:
    """A connection, in whose statements a # before a name stands for the index's prefix."""

    def __init__(self, connection: psycopg.Connection[Any], prefix: str) -> None:
        self.connection = connection
        self._prefix = prefix

    def rows(self, statement: str, values: Values = None) -> Rows:
        cursor = self.connection.execute(self._sql(statement), values)
        return cursor.fetchall() if cursor.rownumber is not None else []

    def copy(self, table: str, rows: Rows) -> None:
        with self.connection.cursor().copy(self._sql(f"COPY #{table} FROM STDIN (FORMAT binary)")) as copy:
            copy.set_types(_COLUMN_TYPES[table])
            for row in rows:
                copy.write_row(row)

    def _sql(self, statement: str) -> bytes:
        return re.sub(r"#(?=[a-z])", self._prefix, statement).encode()


class Tables:
    def __init__(self, address: Address, prefix: str, connect_seconds: int) -> None:
        self._url, self._prefix = address.url, prefix
        self._options = address.unless_set(
            connect_timeout=connect_seconds, keepalives_idle=30, keepalives_interval=10, tcp_user_timeout=60_000
        )
        self._idle: dict[int, list[Session]] = {}  # by process, since a forked one must not share them

    def rows(self, statement: str, values: Values = None) -> Rows:
        return self._run(lambda session: session.rows(statement, values))

    def transact(self, work: Callable[[Session], T]) -> T:
        def in_transaction(session: Session) -> T:
            with session.connection.transaction():
                return work(session)

        return self._run(in_transaction)

    def close(self) -> None:
        for session in self._idle.pop(os.getpid(), []):
            session.connection.close()

    def _run(self, work: Callable[[Session], T]) -> T:
        """Do the work on an idle connection or, if the server has dropped those, on a new one."""
        idle = self._idle.setdefault(os.getpid(), [])
        while True:
            try:
                session, was_idle = idle.pop(), True
            except IndexError:
                session, was_idle = self._connect(), False
            try:
                return work(session)
            except psycopg.OperationalError:
                if not (was_idle and session.connection.broken):
                    raise
            finally:
                is_clean = session.connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE
                if is_clean and len(idle) < IDLE_CONNECTIONS:
                    idle.append(session)
                else:
                    session.connection.close()

    def _connect(self) -> Session:
        # Prepared statements would share one plan among terms of all frequencies, and break under some poolers.
        connection = psycopg.connect(
            self._url, autocommit=True, prepare_threshold=None, client_encoding="UTF8", **self._options
        )
        return Session(connection, self._prefix)
