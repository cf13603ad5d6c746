"""An index in PostgreSQL with pgvector. Each write is one transaction."""

import json
import math
import os
import struct
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any, TypeVar

import numpy as np

from nanochain.errors import NanochainWarning, StoreError, needs_extra
from nanochain.models.embedder import Vectors
from nanochain.search.filters import Compared, Filter, Tagged
from nanochain.search.stores.address import Address
from nanochain.search.stores.base import Candidate, Entry, Piece, Record, Span
from nanochain.search.stores.server import (
    CONNECT_SECONDS,
    SAMPLE,
    Hit,
    Search,
    ServerStore,
    guarded,
    safe_name,
    short_key,
    term_counts,
)

with needs_extra("postgres", "A PostgreSQL store"):
    import psycopg

EXACT_PASSAGES = 20_000  # Up to here, every vector is compared.
REBUILD_GROWTH = 4
MOST_LISTS = 1000
MOST_INDEXED_DIMENSIONS = 4000  # pgvector's limit
BULK_ROWS = 200
IDLE_CONNECTIONS = 4

T = TypeVar("T")
Connection = psycopg.Connection[tuple[Any, ...]]

# In every statement, # stands for the prefix of the index's tables.
_SCHEMA = """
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
_DELETE = """
WITH gone AS (DELETE FROM #documents WHERE key = ANY(%s) RETURNING id, revision, pieces),
    counted AS (UPDATE #state SET passages = passages - (SELECT coalesce(sum(pieces), 0) FROM gone)),
    cleared AS (DELETE FROM #passages WHERE revision = ANY(ARRAY(SELECT revision FROM gone)))
SELECT id FROM gone
"""
_READ = """
SELECT span, number, start, page, text
FROM unnest(%s::text[], %s::bigint[], %s::bigint[]) WITH ORDINALITY AS spans (wanted, first, last, span)
JOIN #passages ON revision = wanted AND number BETWEEN first AND last ORDER BY span, number
"""
_COLUMN_TYPES = {
    "documents": ["text", "text", "text", "int4", "text", "text", "text[]", "jsonb"],
    "passages": ["text", "int4", "int8", "int4", "int4", "int4[]", "int4[]", "bytea", "text"],
}


class PostgresStore(ServerStore):
    advice = "Check that PostgreSQL is running there, and the URL's user, password and database."

    @guarded
    def count(self) -> int:
        return int(self._rows("SELECT count(*) FROM #documents")[0][0])

    @guarded
    def records(self, ids: Sequence[str]) -> dict[str, Record]:
        rows = self._rows("SELECT id, record FROM #documents WHERE key = ANY(%s)", [list(map(short_key, ids))])
        return {id: Record(**json.loads(record)) for id, record in rows}

    @guarded
    def list_records(self, root: str | None = None) -> list[Record]:
        test, values = ("", []) if root is None else ("WHERE root = %s", [short_key(root)])
        return [Record(**json.loads(row[0])) for row in self._rows(f"SELECT record FROM #documents {test}", values)]

    @guarded
    def write(self, entries: Sequence[Entry]) -> None:
        self._claim(entry.vectors for entry in entries)
        tables = {"documents": list(map(_document, entries)), "passages": [r for e in entries for r in _passages(e)]}

        def replace(connection: Connection) -> None:
            self._delete(connection, [entry.record.id for entry in entries])
            for table, rows in tables.items():
                with connection.cursor().copy(self._sql(f"COPY #{table} FROM STDIN (FORMAT binary)")) as copy:
                    copy.set_types(_COLUMN_TYPES[table])
                    for row in rows:
                        copy.write_row(row)
            connection.execute(self._sql("UPDATE #state SET passages = passages + %s"), [len(tables["passages"])])

        self._transact(replace)
        self._transact(lambda connection: self._maintain(connection, len(tables["passages"])))

    @guarded
    def delete(self, ids: Sequence[str]) -> list[str]:
        return self._transact(lambda connection: self._delete(connection, ids))

    @guarded
    def read(self, spans: Sequence[Span]) -> list[list[Piece]]:
        rows = self._rows(_READ, [list(column) for column in zip(*spans, strict=True)]) if spans else []
        found = {span: [Piece(*row[1:]) for row in group] for span, group in groupby(rows, lambda row: row[0])}
        return [found.get(span + 1, []) for span in range(len(spans))]

    @guarded
    def vectors(self, revision: str) -> Vectors:
        rows = self._rows(
            "SELECT vector_send(embedding) FROM #passages WHERE revision = %s ORDER BY number", [revision]
        )
        vectors = [np.frombuffer(vector, dtype=">f4", offset=4) for (vector,) in rows]
        return np.array(vectors, dtype=np.float32).reshape(len(rows), -1 if rows else 0)

    def _connect(self) -> None:
        self._prefix = f"{safe_name(self._name)}_"
        self._idle: dict[int, list[Connection]] = {}  # by process, since a forked one must not share them
        self._transact(self._create)

    def _disconnect(self) -> None:
        for connection in self._idle.pop(os.getpid(), []):
            connection.close()

    def _create(self, connection: Connection) -> None:
        exists = "SELECT FROM pg_class WHERE relname = '#state' AND pg_table_is_visible(oid)"
        if connection.execute(self._sql(exists)).rowcount:
            return
        connection.execute("SELECT pg_advisory_xact_lock(hashtext('nanochain'))")
        if not connection.execute("SELECT FROM pg_available_extensions WHERE name = 'vector'").rowcount:
            raise StoreError(f"The server at {self.place} does not have the extension pgvector. Install it there.")
        if not connection.execute(self._sql(exists)).rowcount:
            connection.execute(self._sql(f"CREATE EXTENSION IF NOT EXISTS vector; {_SCHEMA}"))

    def _sql(self, statement: str) -> bytes:
        return statement.replace(" #", f" {self._prefix}").replace("'#", f"'{self._prefix}").encode()

    def _rows(self, statement: str, values: Sequence[object] | Mapping[str, object] = ()) -> list[tuple[Any, ...]]:
        return self._run(lambda connection: connection.execute(self._sql(statement), values).fetchall())

    def _transact(self, work: Callable[[Connection], T]) -> T:
        def in_transaction(connection: Connection) -> T:
            with connection.transaction():
                return work(connection)

        return self._run(in_transaction)

    def _run(self, work: Callable[[Connection], T]) -> T:
        """Do the work on an idle connection or, if the server has dropped those, on a new one."""
        idle = self._idle.setdefault(os.getpid(), [])
        while True:
            try:
                connection, was_idle = idle.pop(), True
            except IndexError:
                connection, was_idle = self._new_connection(), False
            try:
                return work(connection)
            except psycopg.OperationalError:
                if not (was_idle and connection.broken):
                    raise
            finally:
                is_clean = connection.info.transaction_status == psycopg.pq.TransactionStatus.IDLE
                if is_clean and len(idle) < IDLE_CONNECTIONS and not self._closed:
                    idle.append(connection)
                else:
                    connection.close()

    def _new_connection(self) -> Connection:
        options = self._address.unless_set(
            connect_timeout=CONNECT_SECONDS, keepalives_idle=30, keepalives_interval=10, tcp_user_timeout=60_000
        )
        # Prepared statements would share one plan among terms of all frequencies, and break under some poolers.
        return psycopg.connect(
            self._address.url, autocommit=True, prepare_threshold=None, client_encoding="UTF8", **options
        )

    def _delete(self, connection: Connection, ids: Sequence[str]) -> list[str]:
        connection.execute(self._sql("SELECT FROM #state FOR UPDATE"))  # Writers take turns. Readers never wait.
        return [id for (id,) in connection.execute(self._sql(_DELETE), [list(map(short_key, ids))])]

    def _maintain(self, connection: Connection, added: int) -> None:
        """Keep searches quick as the tables grow. Only their owner may."""
        owned = "SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = '#passages'::regclass"
        state = connection.execute(self._sql(f"SELECT passages, indexed FROM #state WHERE ({owned}) FOR UPDATE"))
        for passages, indexed in state.fetchall():
            if added >= BULK_ROWS:
                connection.execute(
                    self._sql("SELECT gin_clean_pending_list('#terms'), gin_clean_pending_list('#tags')")
                )
                if passages.bit_length() > (passages - added).bit_length():
                    connection.execute(self._sql("ANALYZE #documents, #passages (revision, number, terms)"))
            if passages > max(EXACT_PASSAGES, REBUILD_GROWTH * indexed) and self._dimensions <= MOST_INDEXED_DIMENSIONS:
                connection.execute(self._sql("UPDATE #state SET indexed = passages"))
                self._build_vector_index(connection, _lists(passages))

    def _build_vector_index(self, connection: Connection, lists: int) -> None:
        """IVFFlat, as HNSW makes every later write many times slower. Its lists are drawn anew as the index grows."""
        build = f"""SET LOCAL maintenance_work_mem = '1GB';
            CREATE INDEX #new_vectors ON #passages USING ivfflat ((embedding::halfvec({self._dimensions})) halfvec_ip_ops)
            WITH (lists = {lists}); SET LOCAL lock_timeout = '30s';
            DROP INDEX IF EXISTS #vectors; ALTER INDEX #new_vectors RENAME TO #vectors"""
        try:
            with connection.transaction():
                connection.execute(self._sql(build))
        except psycopg.Error as error:
            message = f"Cannot build a vector index at {self.place}: {error}. Nothing is lost, but search is slower."
            warnings.warn(message, NanochainWarning, stacklevel=2)

    def _identity(self, defaults: Mapping[str, Any]) -> dict[str, Any]:
        if defaults:
            self._rows("UPDATE #state SET identity = %s::jsonb || identity RETURNING 1", [json.dumps(defaults)])
        return dict(self._rows("SELECT identity FROM #state")[0][0])

    def _count_passages(self) -> int:
        return int(self._rows("SELECT passages FROM #state")[0][0])

    def _average_length(self) -> float:
        return float(self._rows(f"SELECT avg(length) FROM (SELECT length FROM #passages LIMIT {SAMPLE}) p")[0][0] or 0)

    def _count_holders(self, terms: list[int]) -> list[int]:
        counts = "SELECT (SELECT count(*) FROM #passages WHERE terms @> ARRAY[term]) FROM unnest(%s::int[]) term"
        return [count for (count,) in self._planned(counts, [terms])]

    def _nearest(self, search: Search) -> list[Hit]:
        test = _test(search.where)
        if search.passages > EXACT_PASSAGES and self._dimensions <= MOST_INDEXED_DIMENSIONS:
            passing = f"SELECT sum(pieces) > {EXACT_PASSAGES} FROM #documents WHERE {test}"
            if not search.where or self._rows(passing)[0][0]:
                half = f"halfvec({self._dimensions})"
                hits = self._best(search, "true", f"embedding::{half} <#> %(vector)s::{half}")
                if len(hits) == search.limit:
                    return hits
        return self._best(search, "true", "embedding <#> %(vector)s::vector")

    def _matching(self, search: Search, terms: list[int]) -> list[Hit]:
        return self._best(search, f"terms && ARRAY{terms}::int[]", f"{_keywords(search)} DESC")

    def _best(self, search: Search, test: str, order: str) -> list[Hit]:
        if search.where:
            test += f" AND revision IN (SELECT revision FROM #documents WHERE {_test(search.where)})"
        query = f"""SELECT revision || (SELECT id FROM #documents d WHERE d.revision = p.revision), number,
                -(embedding <#> %(vector)s::vector), {_keywords(search)}
            FROM #passages p JOIN (SELECT ctid FROM #passages WHERE {test} ORDER BY {order} LIMIT {search.limit}) best
            ON p.ctid = best.ctid"""
        probes = round(3 * math.sqrt(_lists(search.passages)))
        return list(map(Hit._make, self._planned(query, {"vector": str(search.vector.tolist())}, probes)))

    def _planned(self, query: str, values: Any, probes: int = 1) -> list[tuple[Any, ...]]:
        """Run a search. The planner knows neither how large a row is nor how rare a term, so it needs steering."""

        def run(connection: Connection) -> list[tuple[Any, ...]]:
            scan = "on" if "::vector LIMIT" in query else "off"
            connection.execute(
                f"SET LOCAL jit = off; SET LOCAL enable_seqscan = {scan}; SET LOCAL ivfflat.probes = {probes}".encode()
            )
            return connection.execute(self._sql(query), values).fetchall()

        return self._transact(run)

    def _candidates(self, search: Search) -> list[Candidate]:
        best = {(hit.copy, hit.number): hit for hits in self._hits(search, search.limit) for hit in hits}
        return [Candidate(hit.copy[32:], hit.copy[:32], *hit[1:]) for hit in best.values()]


def connect(url: str, name: str, embedder: str) -> PostgresStore:
    return PostgresStore(Address(url), name, embedder)


def _lists(passages: int) -> int:
    return min(math.isqrt(passages), MOST_LISTS)


def _document(entry: Entry) -> tuple[object, ...]:
    record = entry.record
    keys = short_key(record.id), record.revision, short_key(record.root)
    return *keys, len(entry.pieces), record.id, json.dumps(vars(record)), record.tags, record.numbers


def _passages(entry: Entry) -> Iterator[tuple[object, ...]]:
    for piece, vector in zip(entry.pieces, entry.vectors.astype(">f4"), strict=True):
        terms = term_counts(entry.terms(piece))
        embedding = struct.pack(">hh", len(vector), 0) + vector.tobytes()
        yield entry.record.revision, *piece[:3], terms.total(), list(terms), list(terms.values()), embedding, piece.text


def _keywords(search: Search) -> str:
    """Only numbers that were computed here are written into the statement."""
    damping = f"({search.floor}::float8 + {search.slope}::float8 * length)"
    credits = [
        f"coalesce({weight}::float8 / (1 + {damping} / counts[array_position(terms, ({term})::int)]), 0)"
        for term, weight in search.weights.items()
    ]
    return f"({' + '.join(['0::float8', *credits])})"


def _test(where: Filter | None) -> str:
    """Tags and keys are a letter and hex digits, so they are safe between quotes."""
    if where is None:
        return "true"
    if isinstance(where, Tagged):
        return f"({'NOT' if where.negated else ''} tags && '{{{','.join(where.tags)}}}')"
    if isinstance(where, Compared):
        return f"((numbers -> '{where.key}')::float8 {where.operator} '{where.value!r}'::float8)"
    return f"({f' {where.operator} '.join(map(_test, where.parts))})"
