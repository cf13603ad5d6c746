"""Connections to PostgreSQL, for indexes and for shared records."""

import os
import threading
import time
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from nanochain._core.address import CONNECT_SECONDS, Address
from nanochain.errors import needs_extra

with needs_extra("postgres", "A PostgreSQL store"):
    import psycopg

__all__ = ["Connection", "Connections", "psycopg"]  # Its users take psycopg from here, with the check above.

POOL_SIZE = 8
POOL_WAIT_SECONDS = 60
IDLE_SECONDS = 0.05  # A connection that has been idle for longer is tested before it is used.

Connection = psycopg.Connection[Any]


class _Pool:
    def __init__(self) -> None:
        self.places = threading.Semaphore(POOL_SIZE)
        self.idle: deque[tuple[Connection, float]] = deque()  # each with the time of its last use


class Connections:
    """Lends connections on which each statement commits by itself. Each process has its own, made as it needs them.

    psycopg's own pool connects in a background thread, and so cannot tell a caller why the server refused.
    """

    def __init__(self, address: Address) -> None:
        self._url = address.url
        self._options = address.unless_set(
            connect_timeout=CONNECT_SECONDS, keepalives_idle=30, keepalives_interval=10, tcp_user_timeout=60_000
        )
        # Prepared statements would share one plan among terms of all frequencies, and break under some poolers.
        self._options |= {"autocommit": True, "prepare_threshold": None, "client_encoding": "UTF8"}
        self._pools: dict[int, _Pool] = {}  # By process id: a forked child leaves its parent's connections alone.
        self.close = weakref.finalize(self, _close_idle, self._pools)

    @contextmanager
    def borrow(self) -> Iterator[Connection]:
        """Lend a live connection. A write is never retried, as it may have been applied."""
        pool = self._pools.get(os.getpid()) or self._pools.setdefault(os.getpid(), _Pool())
        if not pool.places.acquire(timeout=POOL_WAIT_SECONDS):
            raise psycopg.OperationalError(f"all {POOL_SIZE} connections were busy for {POOL_WAIT_SECONDS} s")
        try:
            connection = _take_live(pool) or psycopg.connect(self._url, **self._options)
            try:
                yield connection
            finally:
                if self.close.alive and connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE:
                    pool.idle.append((connection, time.monotonic()))
                else:
                    connection.close()
        finally:
            pool.places.release()


def _take_live(pool: _Pool) -> Connection | None:
    with suppress(IndexError):  # None is left.
        while True:
            connection, last_used = pool.idle.pop()
            try:
                if time.monotonic() - last_used > IDLE_SECONDS:
                    connection.execute("")
                return connection
            except psycopg.OperationalError:
                connection.close()
    return None


def _close_idle(pools: dict[int, _Pool]) -> None:
    if os.getpid() in pools:
        for connection, _ in list(pools[os.getpid()].idle):
            connection.close()
