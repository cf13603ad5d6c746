"""Finding candidates in PostgreSQL, and keeping up the indexes that make it quick."""

import math
import warnings
from collections.abc import Sequence

import psycopg

from nanochain.errors import NanochainWarning
from nanochain.models.embedder import Vectors
from nanochain.search.filters import Compared, Filter, Tagged
from nanochain.search.keywords import Statistics
from nanochain.search.stores.base import Candidate, Query
from nanochain.search.stores.postgres_session import Session
from nanochain.search.stores.postgres_tables import signed, unpack_terms, vector_literal
from nanochain.search.stores.shortlist import Hashes, best_matches, count_terms

EXACT_PASSAGES = 10_000  # Up to here, every vector is compared.
REBUILD_GROWTH = 4
MOST_LISTS = 1000
PROBES = 6  # Lists searched, as a multiple of the square root of their number.
MOST_INDEXED_DIMENSIONS = 4000  # pgvector's limit
MERGE_EVERY = 200  # passages

# The planner does not know how rare a term or a tag is, nor how much work it is to read a vector.
USE_INDEXES = "SET LOCAL enable_seqscan = off; SET LOCAL jit = off; SET LOCAL max_parallel_workers_per_gather = 0"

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
        self._few_pass = self._statistics.passages <= EXACT_PASSAGES or self._passing() <= EXACT_PASSAGES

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

    def _passing(self) -> int:
        """How many passages pass the filter. Counting stops once they are too many to compare one by one."""
        if self._query.where is None:
            return self._statistics.passages
        some = f"SELECT passages FROM #documents WHERE {filter_test(self._query.where)} LIMIT {EXACT_PASSAGES + 1}"
        return int(self._session.value(f"SELECT coalesce(sum(passages), 0) FROM ({some}) documents"))

    def _passing_rows(self, table: str, from_documents: bool) -> str:
        """The rows of a table that pass the filter. Each OFFSET stops the planner from rearranging the steps."""
        if self._query.where is None:
            return f"#{table} WHERE true"
        test = filter_test(self._query.where)
        if from_documents:
            return f"""(SELECT key AS first, passages FROM #documents WHERE {test}) d,
                LATERAL (SELECT * FROM #{table} WHERE key >= first AND key < first + passages OFFSET 0) t WHERE true"""
        return f"#{table} t WHERE EXISTS (SELECT FROM #documents WHERE key = t.document AND {test} OFFSET 0)"

    def _shortlist(self, terms: list[int], size: int) -> dict[int, Hashes]:
        """Order by the summed weights of the terms held, and then by how much of the passage is the rarest term."""
        weights = zip(signed(list(self._query.terms)), self._query.terms.values(), strict=True)
        held = " + ".join(f"{weight:f}::float8 * ({term} = ANY(terms))::int" for term, weight in weights)
        density = f"cardinality(array_positions(terms, ({signed(terms)[0]})::int))::float8 / cardinality(terms)"
        best = f"""SELECT key, terms FROM {self._passing_rows("keywords", self._few_pass)}
            AND terms && ARRAY{signed(terms)}::int[] ORDER BY {held} DESC, {density} DESC LIMIT {size}"""
        rows = self._session.rows(f"SELECT key, array_send(terms) FROM ({best}) best")
        return {key: unpack_terms(data) for key, data in rows}

    def _nearest(self, vector: str, dimensions: int) -> list[int]:
        limit = self._query.limit
        if not self._few_pass and dimensions <= MOST_INDEXED_DIMENSIONS:
            probes = round(PROBES * math.sqrt(_lists(self._statistics.passages)))
            self._session.run(f"SET LOCAL ivfflat.probes = {probes}")
            half = f"halfvec({dimensions})"
            query = f"""SELECT key FROM {self._passing_rows("passages", False)} AND embedding IS NOT NULL
                ORDER BY embedding::{half} <#> %s::{half} LIMIT {limit}"""
            rows = self._session.rows(query, [vector])
            if len(rows) == limit:
                return [key for (key,) in rows]
        self._session.run("SET LOCAL enable_seqscan = on")
        query = f"""SELECT key FROM {self._passing_rows("passages", True)} AND embedding IS NOT NULL
            ORDER BY embedding <#> %s::vector LIMIT {limit}"""
        rows = self._session.rows(query, [vector])
        self._session.run(USE_INDEXES)
        return [key for (key,) in rows]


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
            session.run("UPDATE #state SET indexed = %s", [embedded])
            _build_vector_index(session, _lists(embedded), dimensions, place)


def _build_vector_index(session: Session, lists: int, dimensions: int, place: str) -> None:
    """IVFFlat, as HNSW makes every later write many times slower. Its lists are drawn anew as the index grows."""
    build = f"""SET LOCAL maintenance_work_mem = '1GB';
        CREATE INDEX #new_vectors ON #passages
            USING ivfflat ((embedding::halfvec({dimensions})) halfvec_ip_ops) WITH (lists = {lists});
        SET LOCAL lock_timeout = '30s';
        DROP INDEX IF EXISTS #vectors;
        ALTER INDEX #new_vectors RENAME TO #vectors"""
    try:
        with session.connection.transaction():
            session.run(build)
    except psycopg.Error as error:
        message = f"Cannot build a vector index at {place}: {error}. Nothing is lost, but search is slower."
        warnings.warn(message, NanochainWarning, stacklevel=2)


def _lists(passages: int) -> int:
    return min(math.isqrt(passages), MOST_LISTS)
