"""An index in PostgreSQL with pgvector. Each write is one transaction."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

from nanochain._core.forks import ForkSafeLock
from nanochain._core.postgres import Connections, psycopg
from nanochain.models.embedder import Vectors
from nanochain.search.filters import Filter
from nanochain.search.keywords import DocumentTerms, Statistics
from nanochain.search.stores.base import Candidate, Entry, PassageKey, PassageRange, Query, Record, StoredPassage
from nanochain.search.stores.database_server import REPLY_SECONDS, Json, ServerStore, safe_name, short_key
from nanochain.search.stores.postgres import search, tables
from nanochain.search.stores.postgres.tables import Session

_READ = """
SELECT position, p.key - d.key, start, page, text
FROM unnest(%b::text[], %b::bigint[], %b::bigint[]) WITH ORDINALITY wanted (revision, first, last, position)
JOIN #documents d USING (revision), LATERAL (
    SELECT * FROM #passages WHERE key BETWEEN d.key + greatest(first, 0) AND d.key + least(last, d.passages - 1)
    OFFSET 0) p
ORDER BY position, p.key
"""


class PostgresStore(ServerStore):
    """A `Store` in PostgreSQL. Writers take turns, and never hold up a search."""

    advice = "Check that PostgreSQL is running there, and the URL's user, password and database."

    def count(self) -> int:
        with self._session() as session:
            return int(session.value("SELECT documents FROM #state"))

    def records(self, ids: Sequence[str]) -> dict[str, Record]:
        with self._session() as session:
            rows = session.rows("SELECT id, record FROM #documents WHERE id_key = ANY(%b)", [list(map(short_key, ids))])
        return {id: Record(**json.loads(record)) for id, record in rows}

    def list_records(
        self, root: str | None = None, *, where: Filter | None = None, limit: int | None = None
    ) -> list[Record]:
        test = search.filter_test(where)
        if root is not None:
            test += f" AND root_key = '{short_key(root)}'"
        with self._transaction() as session:
            session.run(search.USE_INDEXES)
            rows = session.rows(f"SELECT key, record FROM #documents WHERE {test} LIMIT %s", [limit])
        return [Record(**json.loads(record)) for _, record in sorted(rows)]

    def write(self, entries: Sequence[Entry]) -> None:
        if not entries:
            return
        self._claim(vector for entry in entries for vector in entry.vectors)
        with self._writing() as session:
            tables.delete_documents(session, [entry.record.id for entry in entries])
            tables.insert_documents(session, entries)
        self._maintain(sum(len(entry.passages) for entry in entries))

    def delete(self, ids: Sequence[str]) -> list[str]:
        with self._writing() as session:
            return tables.delete_documents(session, ids)

    def read(self, ranges: Sequence[PassageRange]) -> list[list[StoredPassage]]:
        found: list[list[StoredPassage]] = [[] for _ in ranges]
        if ranges:
            with self._session() as session:
                for position, *passage in session.rows(_READ, [list(column) for column in zip(*ranges, strict=True)]):
                    found[position - 1].append(StoredPassage(*passage))
        return found

    def statistics(self, terms: Sequence[int]) -> Statistics:
        with self._session() as session:
            return search.statistics(session, terms)

    def candidates(self, query: Query) -> list[Candidate]:
        vector = self._usable(query.vector)
        with self._transaction() as session:
            return search.Search(session, query, vector).candidates()

    def terms(self, revisions: Sequence[str]) -> dict[str, DocumentTerms]:
        with self._session() as session:
            rows = session.rows("SELECT revision, terms FROM #documents WHERE revision = ANY(%b)", [list(revisions)])
        return {revision: DocumentTerms.from_bytes(data) for revision, data in rows}

    def vectors(self, keys: Sequence[PassageKey]) -> dict[PassageKey, Vectors]:
        query = f"SELECT revision, number, vector_send(embedding) FROM {tables.WANTED} WHERE embedding IS NOT NULL"
        with self._session() as session:
            rows = session.rows(query, tables.key_columns(keys))
        return {PassageKey(revision, number): tables.unpack_vector(data) for revision, number, data in rows}

    def pending(self, where: Filter | None = None, limit: int | None = None) -> list[PassageKey]:
        query = f"""SELECT revision, p.key - d.key FROM #passages p JOIN #documents d ON d.key = p.document
            WHERE embedding IS NULL AND {search.filter_test(where)} ORDER BY p.key LIMIT %s"""
        with self._session() as session:
            return [PassageKey(*row) for row in session.rows(query, [limit])]

    def add_vectors(self, vectors: Mapping[PassageKey, Vectors]) -> None:
        if not vectors:
            return
        self._claim(vectors.values())
        with self._writing() as session:
            tables.insert_vectors(session, vectors)
        self._maintain(0)

    def folders(self) -> dict[str, Json]:
        return self.folders_mentioning("")

    def folder_state(self, root: str) -> Json | None:
        return self._folders("root_key = %s", short_key(root)).get(root)

    def folders_mentioning(self, text: str) -> dict[str, Json]:
        return self._folders("strpos(root_and_state, %s) > 0", text)

    def lock_folder(self, root: str) -> AbstractContextManager[object]:
        with ExitStack() as stack:
            session = stack.enter_context(self._writing())
            session.run("SELECT pg_advisory_xact_lock(hashtext('#folders'), hashtext(%s))", [short_key(root)])
            return _released_quietly(stack.pop_all())

    def save_folder(self, root: str, state: Json | None) -> None:
        with self._session() as session:
            tables.save_folder(session, root, state)

    def _folders(self, test: str, value: str) -> dict[str, Json]:
        with self._session() as session:
            rows = session.rows(f"SELECT root_and_state FROM #folders WHERE {test}", [value])
        return dict(json.loads(pair) for (pair,) in rows)

    def _connect(self) -> None:
        self._connections = Connections(self._address)
        self._on_close.callback(self._connections.close)
        self._writer_lock = ForkSafeLock(fork_wait=0)
        with self._writing() as session:
            tables.create(session, self.place)

    def _identity(self, defaults: Mapping[str, Any]) -> Json:
        with self._session() as session:
            if defaults:
                session.run("UPDATE #state SET identity = %s::jsonb || identity", [json.dumps(defaults)])
            return dict(session.value("SELECT identity FROM #state"))

    def _maintain(self, added: int) -> None:
        with self._writing() as session:
            search.maintain(session, added, self._dimensions, self.place)

    @contextmanager
    def _session(self) -> Iterator[Session]:
        """A session in which each statement commits by itself."""
        with self._connections.borrow() as connection:
            yield Session(connection, f"{safe_name(self._name)}_")

    @contextmanager
    def _transaction(self) -> Iterator[Session]:
        with self._session() as session, session.connection.transaction():
            yield session

    @contextmanager
    def _writing(self) -> Iterator[Session]:
        """Writers queue in this process, so that those who wait for a lock leave the connections to searches."""
        with self._writer_lock, self._transaction() as session:
            session.run(f"SET LOCAL lock_timeout = '{REPLY_SECONDS}s'")
            yield session


@contextmanager
def _released_quietly(held: ExitStack) -> Iterator[None]:
    try:
        yield
    finally:
        with suppress(psycopg.Error):  # A connection that is lost has let go of its lock.
            held.close()
