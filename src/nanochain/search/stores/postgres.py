"""An index in PostgreSQL with pgvector. Each write is one transaction."""

import dataclasses
import json
import math
import struct
import warnings
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np

from nanochain._core.address import Address
from nanochain.errors import NanochainWarning, StoreError, needs_extra
from nanochain.models.embedder import Vectors
from nanochain.search.filters import Compared, Filter, Tagged
from nanochain.search.stores.base import Candidate, Entry, Piece, Query, Record, Span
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

from nanochain.search.stores.postgres_tables import SCHEMA, Rows, Session, Tables, Values

EXACT_PASSAGES = 20_000  # Up to here, every vector is compared.
REBUILD_GROWTH = 4
MOST_LISTS = 1000
PROBES = 6  # Lists searched, as a multiple of the square root of their number.
MOST_INDEXED_DIMENSIONS = 4000  # pgvector's limit
BULK_ROWS = 200

# The planner does not know how rare a term is, nor how much work it is to read a vector.
_BY_INDEX = "SET LOCAL enable_seqscan = off;"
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


class PostgresStore(ServerStore):
    advice = "Check that PostgreSQL is running there, and the URL's user, password and database."

    @guarded
    def count(self) -> int:
        return int(self._tables.rows("SELECT count(*) FROM #documents")[0][0])

    @guarded
    def records(self, ids: Sequence[str]) -> dict[str, Record]:
        rows = self._tables.rows("SELECT id, record FROM #documents WHERE key = ANY(%s)", [list(map(short_key, ids))])
        return {id: Record(**json.loads(record)) for id, record in rows}

    @guarded
    def list_records(self, root: str | None = None) -> list[Record]:
        test, values = ("", []) if root is None else ("WHERE root = %s", [short_key(root)])
        return [
            Record(**json.loads(row[0])) for row in self._tables.rows(f"SELECT record FROM #documents {test}", values)
        ]

    @guarded
    def write(self, entries: Sequence[Entry]) -> None:
        self._claim(entry.vectors for entry in entries)
        documents, passages = list(map(_document, entries)), [row for entry in entries for row in _passages(entry)]

        def replace(session: Session) -> None:
            _delete(session, [entry.record.id for entry in entries])
            session.copy("documents", documents)
            session.copy("passages", passages)
            session.rows("UPDATE #state SET passages = passages + %s", [len(passages)])

        self._tables.transact(replace)
        self._tables.transact(lambda session: self._maintain(session, len(passages)))

    @guarded
    def delete(self, ids: Sequence[str]) -> list[str]:
        return self._tables.transact(lambda session: _delete(session, ids))

    @guarded
    def read(self, spans: Sequence[Span]) -> list[list[Piece]]:
        rows = self._tables.rows(_READ, [list(column) for column in zip(*spans, strict=True)]) if spans else []
        found = {span: [Piece(*row[1:]) for row in group] for span, group in groupby(rows, lambda row: row[0])}
        return [found.get(span + 1, []) for span in range(len(spans))]

    @guarded
    def vectors(self, revision: str) -> Vectors:
        rows = self._tables.rows(
            "SELECT vector_send(embedding) FROM #passages WHERE revision = %s ORDER BY number", [revision]
        )
        vectors = [np.frombuffer(vector, dtype=">f4", offset=4) for (vector,) in rows]
        return np.array(vectors, dtype=np.float32).reshape(len(rows), -1 if rows else 0)

    def _connect(self) -> None:
        self._tables = Tables(self._address, f"{safe_name(self._name)}_", CONNECT_SECONDS)
        self._tables.transact(self._create)

    def _disconnect(self) -> None:
        self._tables.close()

    def _create(self, session: Session) -> None:
        exists = "SELECT FROM pg_class WHERE relname = '#state' AND pg_table_is_visible(oid)"
        if session.rows(exists):
            return
        if not session.rows("SELECT FROM pg_available_extensions WHERE name = 'vector'"):
            raise StoreError(f"The server at {self.place} does not have the extension pgvector. Install it there.")
        session.rows("SELECT pg_advisory_xact_lock(hashtext('nanochain'))")
        if not session.rows(exists):
            session.rows(SCHEMA)

    def _maintain(self, session: Session, added: int) -> None:
        """Keep searches quick as the tables grow. Only their owner may."""
        owned = "SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = '#passages'::regclass"
        for passages, indexed in session.rows(f"SELECT passages, indexed FROM #state WHERE ({owned}) FOR UPDATE"):
            if added >= BULK_ROWS:
                session.rows("SELECT gin_clean_pending_list('#terms'), gin_clean_pending_list('#tags')")
                if passages.bit_length() > (passages - added).bit_length():
                    session.rows("ANALYZE #documents, #passages (revision, number, terms)")
            if passages > max(EXACT_PASSAGES, REBUILD_GROWTH * indexed) and self._dimensions <= MOST_INDEXED_DIMENSIONS:
                session.rows("UPDATE #state SET indexed = passages")
                self._build_vector_index(session, _lists(passages))

    def _build_vector_index(self, session: Session, lists: int) -> None:
        """IVFFlat, as HNSW makes every later write many times slower. Its lists are drawn anew as the index grows."""
        build = f"""SET LOCAL maintenance_work_mem = '1GB';
            CREATE INDEX #new_vectors ON #passages
                USING ivfflat ((embedding::halfvec({self._dimensions})) halfvec_ip_ops) WITH (lists = {lists});
            SET LOCAL lock_timeout = '30s';
            DROP INDEX IF EXISTS #vectors; ALTER INDEX #new_vectors RENAME TO #vectors"""
        try:
            with session.connection.transaction():
                session.rows(build)
        except psycopg.Error as error:
            message = f"Cannot build a vector index at {self.place}: {error}. Nothing is lost, but search is slower."
            warnings.warn(message, NanochainWarning, stacklevel=2)

    def _identity(self, defaults: Mapping[str, Any]) -> dict[str, Any]:
        if defaults:
            self._tables.rows("UPDATE #state SET identity = %s::jsonb || identity RETURNING 1", [json.dumps(defaults)])
        return dict(self._tables.rows("SELECT identity FROM #state")[0][0])

    def _count_passages(self) -> int:
        return int(self._tables.rows("SELECT passages FROM #state")[0][0])

    def _average_length(self) -> float:
        return float(
            self._tables.rows(f"SELECT avg(length) FROM (SELECT length FROM #passages LIMIT {SAMPLE}) p")[0][0] or 0
        )

    def _count_holders(self, terms: list[int]) -> list[int]:
        counts = "SELECT (SELECT count(*) FROM #passages WHERE terms @> ARRAY[term]) FROM unnest(%s::int[]) term"
        return [count for (count,) in self._planned(counts, [terms])]

    def _plan(self, query: Query, passages: int) -> Search:
        search = super()._plan(query, passages)
        if query.where and passages > EXACT_PASSAGES:
            some = f"SELECT pieces FROM #documents WHERE {_test(query.where)} LIMIT {EXACT_PASSAGES + 1}"
            [(passing,)] = self._tables.rows(f"SELECT coalesce(sum(pieces), 0) FROM ({some}) documents")
            if passing <= EXACT_PASSAGES:
                return dataclasses.replace(search, passages=passing)
        return search

    def _nearest(self, search: Search) -> list[Hit]:
        if search.passages > EXACT_PASSAGES and self._dimensions <= MOST_INDEXED_DIMENSIONS:
            half = f"halfvec({self._dimensions})"
            setting = f"{_BY_INDEX} SET LOCAL ivfflat.probes = {round(PROBES * math.sqrt(_lists(search.passages)))}"
            hits = self._best(search, "true", f"embedding::{half} <#> %(vector)s::{half}", setting)
            if len(hits) == search.limit:
                return hits
        return self._best(search, "true", "embedding <#> %(vector)s::vector", setting="")

    def _matching(self, search: Search, terms: list[int]) -> list[Hit]:
        return self._best(search, f"terms && ARRAY{terms}::int[]", f"{_keywords(search)} DESC")

    def _best(self, search: Search, test: str, order: str, setting: str = _BY_INDEX) -> list[Hit]:
        if search.where:
            passing = f"SELECT revision FROM #documents WHERE {_test(search.where)}"
            few = search.passages <= EXACT_PASSAGES  # Then start from those, which the planner would not know to do.
            test += f" AND revision = ANY(ARRAY({passing}))" if few else f" AND revision IN ({passing})"
        query = f"""SELECT revision || (SELECT id FROM #documents d WHERE d.revision = p.revision), number,
                -(embedding <#> %(vector)s::vector), {_keywords(search)}
            FROM #passages p JOIN (SELECT ctid FROM #passages WHERE {test} ORDER BY {order} LIMIT {search.limit}) best
            ON p.ctid = best.ctid"""
        return list(map(Hit._make, self._planned(query, {"vector": str(search.vector.tolist())}, setting)))

    def _planned(self, query: str, values: Values, setting: str = _BY_INDEX) -> Rows:
        def run(session: Session) -> Rows:
            session.rows(f"SET LOCAL jit = off; {setting}")
            return session.rows(query, values)

        return self._tables.transact(run)

    def _candidates(self, search: Search) -> list[Candidate]:
        best = {(hit.copy, hit.number): hit for hits in self._hits(search, search.limit) for hit in hits}
        return [Candidate(hit.copy[32:], hit.copy[:32], *hit[1:]) for hit in best.values()]


def connect(url: str, name: str, embedder: str) -> PostgresStore:
    return PostgresStore(Address(url), name, embedder)


def _delete(session: Session, ids: Sequence[str]) -> list[str]:
    session.rows("SELECT FROM #state FOR UPDATE")  # Writers take turns.
    return [id for (id,) in session.rows(_DELETE, [list(map(short_key, ids))])]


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


def _test(where: Filter) -> str:
    """Tags and keys are a letter and hex digits, so they are safe between quotes."""
    if isinstance(where, Tagged):
        return f"({'NOT' if where.negated else ''} tags && '{{{','.join(where.tags)}}}')"
    if isinstance(where, Compared):
        return f"((numbers -> '{where.key}')::float8 {where.operator} '{where.value!r}'::float8)"
    return f"({f' {where.operator} '.join(map(_test, where.parts))})"
