"""Finding candidates in PostgreSQL, and keeping up the indexes that make it quick."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nanochain._core.postgres import psycopg
from nanochain.errors import warn
from nanochain.models.embedder import Vectors
from nanochain.search.filters import Compared, Filter, Tagged
from nanochain.search.keywords import Statistics
from nanochain.search.stores.base import Candidate, Query
from nanochain.search.stores.database_server import Hashes, best_matches, count_terms
from nanochain.search.stores.postgres.tables import (
    Session,
    array_literal,
    signed,
    unpack_terms,
    unpack_vector,
    vector_literal,
)

EXACT_PASSAGES = 10_000  # Up to here, every vector is compared.
REBUILD_GROWTH = 4
MOST_LISTS = 1000  # Twice as many for signs. More would not be drawn within 1 GB of memory.
SIGN_PROBES = 186  # However many lists of signs there are, the nearest vectors lie in about so many.
CACHED_PASSAGES = 200_000  # Far past this, each exact comparison reads a page from outside the server's cache.
SAMPLE = 5000
MOST_INDEXED_DIMENSIONS = 4000  # pgvector's limit
MERGE_EVERY = 200  # passages

# The planner does not know how rare a term or a tag is, nor how much work it is to read a vector.
USE_INDEXES = """SET LOCAL enable_seqscan = off; SET LOCAL jit = off; SET LOCAL max_parallel_workers_per_gather = 0;
    SET LOCAL work_mem = '32MB' """

_STATISTICS = """
SELECT documents, passages, length, ARRAY(
    SELECT coalesce((SELECT passages FROM #frequencies WHERE term = wanted), 0) FROM unnest(%s::int[]) wanted)
FROM #state
"""
_DESCRIBE = """
SELECT id, revision, p.key - d.key, -(embedding <#> %s::vector), array_send(k.terms)
FROM unnest(%b::bigint[]) wanted (key) JOIN #passages p USING (key) JOIN #keywords k USING (key)
JOIN #documents d ON d.key = p.document
"""


class _IndexKind(NamedTuple):
    form: str  # What is indexed, with {} for the vector.
    operator: str
    operator_class: str
    lists: int
    probes: int  # How many lists are searched.
    oversampling: int  # Results compared exactly, for each one that is kept.


class Search:
    """One search, which sees the tables as they were when it began.

    Args:
        session: A session at the start of a transaction.
        query: What to find.
        vector: The query's vector, or None to search by keyword alone.
    """

    def __init__(self, session: Session, query: Query, vector: Vectors | None) -> None:
        session.run(f"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; {USE_INDEXES}")
        self._session = session
        self._query = query
        self._vector = vector
        self._statistics = statistics(session, list(query.terms))
        self._few = self._few_passing()

    def candidates(self) -> list[Candidate]:
        keys = best_matches(self._query, self._statistics, self._shortlist)
        literal = None
        if self._vector is not None:
            literal = vector_literal(self._vector)
            keys += self._nearest(literal, len(self._vector))
        rows = self._session.rows(_DESCRIBE, [literal, sorted(set(keys))])
        terms = [unpack_terms(row[-1]) for row in rows]
        counts = count_terms(terms, list(self._query.terms)).tolist()
        return [
            Candidate(id, revision, number, similarity, len(hashes), held)
            for (id, revision, number, similarity, _), hashes, held in zip(rows, terms, counts, strict=True)
        ]

    def _few_passing(self) -> list[int] | None:
        """The keys of the passages that pass the filter, if it is quicker to start from them than to test results."""
        if self._query.where is None:
            return None
        # Starting from them costs a lookup for each. Otherwise, the fewer there are, the more results are tested.
        most = math.isqrt(2 * self._query.limit * self._statistics.passages)
        query = f"SELECT key, passages FROM #documents WHERE {filter_test(self._query.where)} LIMIT {most + 1}"
        documents = self._session.rows(query)
        if len(documents) > most or sum(passages for _, passages in documents) > EXACT_PASSAGES:
            return None
        return [key for first, passages in documents for key in range(first, first + passages)]

    def _passing(self, table: str) -> str:
        """The rows of a table that pass the filter. Each OFFSET stops the planner from rearranging the steps."""
        if self._query.where is None:
            return f"#{table} WHERE true"
        if self._few is not None:
            listed = f"SELECT * FROM #{table} WHERE key = ANY('{array_literal(self._few)}') OFFSET 0"
            return f"({listed}) t WHERE true"
        test = filter_test(self._query.where)
        return f"#{table} t WHERE EXISTS (SELECT FROM #documents WHERE key = t.document AND {test} OFFSET 0)"

    def _shortlist(self, terms: list[int], size: int) -> dict[int, Hashes]:
        """Order by the summed weights of the terms held, and then by how much of the passage is the rarest term."""
        weights = zip(signed(list(self._query.terms)), self._query.terms.values(), strict=True)
        held = " + ".join(f"{weight:f}::float8 * ({term} = ANY(terms))::int" for term, weight in weights)
        density = f"cardinality(array_positions(terms, ({signed(terms)[0]})::int))::float8 / cardinality(terms)"
        best = f"""SELECT key, terms FROM {self._passing("keywords")}
            AND terms && ARRAY{signed(terms)}::int[] ORDER BY {held} DESC, {density} DESC LIMIT {size}"""
        rows = self._session.rows(f"SELECT key, array_send(terms) FROM ({best}) best")
        return {key: unpack_terms(data) for key, data in rows}

    def _nearest(self, vector: str, dimensions: int) -> list[int]:
        limit = self._query.limit
        rows = f"SELECT key, embedding FROM {self._passing('passages')} AND embedding IS NOT NULL"

        def best_of(shortlist: str) -> list[int]:
            query = f"SELECT key FROM ({shortlist}) shortlist ORDER BY embedding <#> %(vector)s::vector LIMIT {limit}"
            return [key for (key,) in self._session.rows(query, {"vector": vector})]

        [(indexed, bits)] = self._session.rows("SELECT indexed, bits FROM #state")
        if indexed and self._few is None and self._statistics.passages > EXACT_PASSAGES:
            kind = _index_kind(bits, dimensions, indexed)
            self._session.run(f"SET LOCAL ivfflat.probes = {kind.probes}")
            distance = f"{kind.form.format('embedding')} {kind.operator} {kind.form.format('%(vector)s::vector')}"
            keys = best_of(f"{rows} ORDER BY {distance} LIMIT {kind.oversampling * limit}")
            if len(keys) == limit:
                return keys
        return best_of(rows)


def statistics(session: Session, terms: Sequence[int]) -> Statistics:
    """The statistics of these terms."""
    [(documents, passages, length, frequencies)] = session.rows(_STATISTICS, [signed(terms)])
    return Statistics(documents, passages, length / max(passages, 1), frequencies)


def filter_test(where: Filter | None) -> str:
    """A test on `#documents`. Tags and keys are a letter and hex digits, so they are safe between quotes."""
    if where is None:
        return "true"
    if isinstance(where, Compared):
        return f"((numbers -> '{where.key}')::float8 {where.operator} '{where.value!r}'::float8)"
    if isinstance(where, Tagged):
        test = f"(tags && '{{{','.join(where.tags)}}}')"
        if where.negated:
            return f"(NOT {test})"
        return test
    return f"({f' {where.operator} '.join(map(filter_test, where.parts))})"


def maintain(session: Session, added: int, dimensions: int, place: str) -> None:
    """Keep searches quick after a write. Only the tables' owner may."""
    if not session.value("SELECT pg_has_role(relowner, 'USAGE') FROM pg_class WHERE oid = '#passages'::regclass"):
        return
    [(passages, indexed, last_key)] = session.rows("SELECT passages, indexed, last_key FROM #state FOR UPDATE")
    if last_key % MERGE_EVERY < added:  # Every search reads all of a GIN index's list of new entries.
        session.run("SELECT gin_clean_pending_list('#terms'), gin_clean_pending_list('#tags')")
    if passages >= MERGE_EVERY and passages.bit_length() > (passages - added).bit_length():
        session.run("ANALYZE #documents (key, revision, id_key), #passages (key, document), #keywords (key, document)")
    outgrown = max(EXACT_PASSAGES, REBUILD_GROWTH * indexed)
    if passages > outgrown and 0 < dimensions <= MOST_INDEXED_DIMENSIONS:
        embedded = passages - session.value("SELECT count(*) FROM #passages WHERE embedding IS NULL")
        if embedded > outgrown:
            _build_vector_index(session, embedded, dimensions, place)


def _build_vector_index(session: Session, passages: int, dimensions: int, place: str) -> None:
    """IVFFlat, as HNSW makes every later write many times slower. Its lists are drawn anew as the index grows."""
    session.run("UPDATE #state SET indexed = %s", [passages])  # Even a build that fails is not tried again soon.
    bits = _signs_find_neighbours(session, passages)  # Signs are four times as quick to search.
    kind = _index_kind(bits, dimensions, passages)
    build = f"""SET LOCAL maintenance_work_mem = '1GB';
        CREATE INDEX #new_vectors ON #passages
            USING ivfflat (({kind.form.format("embedding")}) {kind.operator_class}) WITH (lists = {kind.lists});
        SET LOCAL lock_timeout = '30s';
        DROP INDEX IF EXISTS #vectors;
        ALTER INDEX #new_vectors RENAME TO #vectors;
        UPDATE #state SET bits = {bits}"""
    try:
        with session.connection.transaction():
            session.run(build)
    except psycopg.Error as error:
        warn(f"Cannot build a vector index at {place}: {error}. Nothing is lost, but search is slower.")


def _signs_find_neighbours(session: Session, passages: int) -> bool:
    """Whether, in a sample, a vector's nearest neighbour is nearly always among the nearest by signs alone.

    That holds for most embedders, but not if vectors are short or sparse, or all point much the same way.
    """
    query = """SELECT vector_send(embedding) FROM #passages TABLESAMPLE SYSTEM (%s) REPEATABLE (0)
        WHERE embedding IS NOT NULL"""
    vectors = np.array([unpack_vector(data) for (data,) in session.rows(query, [min(100 * SAMPLE / passages, 100)])])
    is_query = np.arange(len(vectors)) % 20 == 0
    signs = np.where(vectors > 0, 1, -1).astype(np.float32)
    nearest = (vectors[is_query] @ vectors[~is_query].T).argmax(axis=1)
    agreement = signs[is_query] @ signs[~is_query].T
    ranks = (agreement >= agreement[np.arange(len(nearest)), nearest, None]).sum(axis=1)
    return bool(np.mean(ranks <= len(vectors) // 200) >= 0.95)


def _index_kind(bits: bool, dimensions: int, passages: int) -> _IndexKind:
    """The numbers were chosen to find over 95% of the ten nearest vectors."""
    lists = min(math.isqrt(passages), MOST_LISTS)
    if bits:
        form = f"binary_quantize({{}})::bit({dimensions})"
        oversampling = 6 if passages > CACHED_PASSAGES else 10
        return _IndexKind(form, "<~>", "bit_hamming_ops", 2 * lists, SIGN_PROBES, oversampling)
    form = f"{{}}::halfvec({dimensions})"
    return _IndexKind(form, "<#>", "halfvec_ip_ops", lists, probes=round(4.5 * math.sqrt(lists)), oversampling=1)
