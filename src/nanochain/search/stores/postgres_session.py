"""Pooled connections to PostgreSQL, and statements that name an index's tables."""

import os
import re
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg_pool import ConnectionPool, PoolTimeout

from nanochain._core.address import Address

POOL_SIZE = 8
POOL_WAIT_SECONDS = 1

Rows = list[tuple[Any, ...]]
Values = Sequence[object] | Mapping[str, object] | None


class Session:
    """A connection, in whose statements a # before a name stands for the index's prefix."""

    def __init__(self, connection: psycopg.Connection[Any], prefix: str) -> None:
        self.connection = connection
        self._prefix = prefix

    def run(self, statements: str, values: Values = None) -> None:
        """Run statements. There may be several if they take no values."""
        self.connection.execute(self._sql(statements), values)

    def rows(self, query: str, values: Values = None) -> Rows:
        """Run one statement, and return its rows."""
        return self.connection.execute(self._sql(query), values, binary=True).fetchall()

    def value(self, query: str, values: Values = None) -> Any:
        """Run one statement, and return the first value of its first row."""
        return self.rows(query, values)[0][0]

    def copy(self, table: str, types: str, rows: Iterable[Sequence[object]]) -> None:
        """Add rows in bulk. `types` names the type in which each column is sent, with spaces between."""
        with self.connection.cursor().copy(self._sql(f"COPY #{table} FROM STDIN (FORMAT binary)")) as copy:
            copy.set_types(types.split())
            for row in rows:
                copy.write_row(row)

    def _sql(self, statement: str) -> bytes:
        return re.sub(r"#(?=[a-z])", self._prefix, statement).encode()


class Sessions:
    """Lends sessions, from a pool for each process."""

    def __init__(self, address: Address, prefix: str, connect_seconds: int) -> None:
        self._url = address.url
        self._prefix = prefix
        self._options = address.unless_set(
            connect_timeout=connect_seconds, keepalives_idle=30, keepalives_interval=10, tcp_user_timeout=60_000
        )
        # Prepared statements would share one plan among terms of all frequencies, and break under some poolers.
        self._options |= {"autocommit": True, "prepare_threshold": None, "client_encoding": "UTF8"}
        self._pools: dict[int, ConnectionPool[Any]] = {}  # A forked child leaves its parent's pool alone.
        self.close = weakref.finalize(self, _close_own_pool, self._pools)
        psycopg.connect(self._url, **self._options).close()  # A pool would only log why it cannot connect.

    @contextmanager
    def session(self) -> Iterator[Session]:
        """A session in which each statement commits by itself."""
        pool = self._pool()
        connection = None
        with suppress(PoolTimeout):
            connection = pool.getconn()
        if connection is None:
            # Either all are in use, and one more will do, or the server is down, and this says why.
            with psycopg.connect(self._url, **self._options) as connection:
                yield Session(connection, self._prefix)
            return
        try:
            yield Session(connection, self._prefix)
        finally:
            pool.putconn(connection)

    @contextmanager
    def transaction(self) -> Iterator[Session]:
        """A session whose statements all commit together."""
        with self.session() as session, session.connection.transaction():
            yield session

    def _pool(self) -> ConnectionPool[Any]:
        if os.getpid() not in self._pools:
            pool = ConnectionPool(
                self._url,
                kwargs=self._options,
                min_size=1,
                max_size=POOL_SIZE,
                timeout=POOL_WAIT_SECONDS,
                reconnect_timeout=POOL_WAIT_SECONDS,  # Then it tries again on demand, rather than ever more rarely.
                check=ConnectionPool.check_connection,
                num_workers=1,
                open=False,
            )
            self._pools.setdefault(os.getpid(), pool)
        pool = self._pools[os.getpid()]
        pool.open()
        return pool


def _close_own_pool(pools: dict[int, ConnectionPool[Any]]) -> None:
    if os.getpid() in pools:
        pools[os.getpid()].close()
