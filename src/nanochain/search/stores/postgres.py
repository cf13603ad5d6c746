"""An index in PostgreSQL with pgvector: its tables, the store, and a search. Each write is one transaction."""

import json
import math
import re
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import Any

import numpy as np

from nanochain._core.forks import ForkSafeLock
from nanochain._core.postgres import Connection, Connections, psycopg
from nanochain.errors import StoreError, warn
from nanochain.models.embedder import Vectors
from nanochain.search.filters import Compared, Filter, Tagged, document_numbers, document_tags
from nanochain.search.keywords import DocumentTerms, Statistics
from nanochain.search.stores import database_server as server
from nanochain.search.stores.base import Candidate, Entry, PassageKey, PassageRange, Query, Record, StoredPassage
from nanochain.search.stores.database_server import REPLY_SECONDS, Hashes, Json, ServerStore, safe_name, short_key

EXACT_PASSAGES = 10_000  # Up to here, every vector is compared.
REBUILD_GROWTH = 4
MOST_LISTS = 1000  # Twice as many for signs. More would not be drawn within 1 GB of memory.
SIGN_PROBES = 186  # However many lists of signs there are, the nearest vectors lie in about so many.
CACHED_PASSAGES = 200_000  # Far past this, each exact comparison reads a page from outside the server's cache.
SAMPLE = 5000
MOST_INDEXED_DIMENSIONS = 4000  # pgvector's limit
MERGE_EVERY = 200  # passages

Rows = list[tuple[Any, ...]]
Values = Sequence[object] | Mapping[str, object] | None

# A document's key is that of its first passage, and its other passages follow. Terms have a narrow table of their
# own, since a keyword search reads thousands of its rows. They are stored as signed numbers.
TABLES = """
CREATE TABLE #documents (key bigint PRIMARY KEY, id_key text COLLATE "C" UNIQUE, revision text COLLATE "C" UNIQUE,
    root_key text COLLATE "C", passages int, id text, tags text[], numbers jsonb, record text, terms bytea);
CREATE INDEX #roots ON #documents (root_key);
CREATE INDEX #tags ON #documents USING gin (tags);
CREATE TABLE #passages (key bigint PRIMARY KEY, document bigint, start bigint, page int, embedding vector, text text)
    WITH (toast_tuple_target = 8160);
CREATE INDEX #pending ON #passages (key) WHERE embedding IS NULL;
CREATE TABLE #keywords (key bigint PRIMARY KEY, document bigint, terms int[]);
CREATE INDEX #terms ON #keywords USING gin (terms);
CREATE TABLE #frequencies (term int PRIMARY KEY, passages int) WITH (fillfactor = 50);
CREATE TABLE #folders (root_key text PRIMARY KEY, root_and_state text);
ALTER TABLE #state ADD documents bigint DEFAULT 0, ADD length bigint DEFAULT 0, ADD last_key bigint DEFAULT 0,
    ADD bits boolean DEFAULT false;
UPDATE #state SET passages = 0, indexed = 0
"""
_STATE = """
CREATE EXTENSION IF NOT EXISTS vector;
CREATE TABLE #state (identity jsonb NOT NULL, passages bigint NOT NULL, indexed bigint NOT NULL);
INSERT INTO #state VALUES ('{}', 0, 0)
"""
# The rows of the passages with these revisions and numbers.
WANTED = """unnest(%b::text[], %b::bigint[]) wanted (revision, number) JOIN #documents d USING (revision)
    JOIN #passages p ON p.key = d.key + number AND number BETWEEN 0 AND d.passages - 1"""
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
_READ = """
SELECT position, p.key - d.key, start, page, text
FROM unnest(%b::text[], %b::bigint[], %b::bigint[]) WITH ORDINALITY wanted (revision, first, last, position)
JOIN #documents d USING (revision), LATERAL (
    SELECT * FROM #passages WHERE key BETWEEN d.key + greatest(first, 0) AND d.key + least(last, d.passages - 1)
    OFFSET 0) p
ORDER BY position, p.key
"""


class Session:
    """A connection, in whose statements a # before a name stands for the index's prefix."""

    def __init__(self, connection: Connection, prefix: str) -> None:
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


class PostgresStore(ServerStore):
    """A `Store` in PostgreSQL. Writers take turns, and never hold up a search."""

    advice = "Check that PostgreSQL is running there, and the URL's user, password and database."

    def count(self) -> int:
        with self._session() as session:
            return int(session.value("SELECT documents FROM #state"))

    def records(self, ids: Sequence[str]) -> dict[str, Record]:
        with self._session() as session:
            rows = session.rows("SELECT id, record FROM #documents WHERE id_key = ANY(%b)", [list(map(short_key, ids))])
        return {id: Record.from_json(record) for id, record in rows}

    def list_records(
        self, root: str | None = None, *, where: Filter | None = None, limit: int | None = None
    ) -> list[Record]:
        test = filter_test(where)
        if root is not None:
            test += f" AND root_key = '{short_key(root)}'"
        with self._transaction() as session:
            session.run(USE_INDEXES)
            rows = session.rows(f"SELECT key, record FROM #documents WHERE {test} LIMIT %s", [limit])
        return [Record.from_json(record) for _, record in sorted(rows)]

    def write(self, entries: Sequence[Entry]) -> None:
        if not entries:
            return
        self._claim(vector for entry in entries for vector in entry.vectors)
        with self._writing() as session:
            delete_documents(session, [entry.record.id for entry in entries])
            insert_documents(session, entries)
        self._maintain(sum(len(entry.passages) for entry in entries))

    def delete(self, ids: Sequence[str]) -> list[str]:
        with self._writing() as session:
            return delete_documents(session, ids)

    def read(self, ranges: Sequence[PassageRange]) -> list[list[StoredPassage]]:
        found: list[list[StoredPassage]] = [[] for _ in ranges]
        with self._session() as session:
            for position, *passage in session.rows(_READ, _columns(ranges, 3)):
                found[position - 1].append(StoredPassage(*passage))
        return found

    def statistics(self, terms: Sequence[int]) -> Statistics:
        with self._session() as session:
            return statistics(session, terms)

    def candidates(self, query: Query) -> list[Candidate]:
        vector = self._usable(query.vector)
        with self._transaction() as session:
            return Search(session, query, vector).candidates()

    def terms(self, revisions: Sequence[str]) -> dict[str, DocumentTerms]:
        with self._session() as session:
            rows = session.rows("SELECT revision, terms FROM #documents WHERE revision = ANY(%b)", [list(revisions)])
        return {revision: DocumentTerms.from_bytes(data) for revision, data in rows}

    def vectors(self, keys: Sequence[PassageKey]) -> dict[PassageKey, Vectors]:
        query = f"SELECT revision, number, vector_send(embedding) FROM {WANTED} WHERE embedding IS NOT NULL"
        with self._session() as session:
            rows = session.rows(query, _columns(keys, 2))
        return {PassageKey(revision, number): unpack_vector(data) for revision, number, data in rows}

    def pending(self, where: Filter | None = None, limit: int | None = None) -> list[PassageKey]:
        query = f"""SELECT revision, p.key - d.key FROM #passages p JOIN #documents d ON d.key = p.document
            WHERE embedding IS NULL AND {filter_test(where)} ORDER BY p.key LIMIT %s"""
        with self._session() as session:
            return [PassageKey(*row) for row in session.rows(query, [limit])]

    def add_vectors(self, vectors: Mapping[PassageKey, Vectors]) -> None:
        if not vectors:
            return
        self._claim(vectors.values())
        with self._writing() as session:
            session.run("SELECT FROM #state FOR UPDATE")
            query = f"SELECT revision, number, p.key FROM {WANTED} WHERE embedding IS NULL"
            found = session.rows(query, _columns(list(vectors), 2))
            literals = [str(vectors[PassageKey(revision, number)].tolist()) for revision, number, _ in found]
            update = """UPDATE #passages SET embedding = given.vector::vector
                FROM unnest(%b::bigint[], %b::text[]) given (passage, vector) WHERE key = passage"""
            session.run(update, [[key for *_, key in found], literals])
        self._maintain(0)

    def folders(self) -> dict[str, Json]:
        return self.folders_mentioning("")

    def folder_state(self, root: str) -> Json | None:
        with self._session() as session:
            rows = session.rows("SELECT root_and_state FROM #folders WHERE root_key = %s", [short_key(root)])
        return json.loads(rows[0][0])[1] if rows else None

    def folders_mentioning(self, text: str) -> dict[str, Json]:
        with self._session() as session:
            rows = session.rows("SELECT root_and_state FROM #folders WHERE strpos(root_and_state, %s) > 0", [text])
        return dict(json.loads(pair) for (pair,) in rows)

    def lock_folder(self, root: str) -> AbstractContextManager[object]:
        with ExitStack() as stack:
            session = stack.enter_context(self._writing())
            session.run("SELECT pg_advisory_xact_lock(hashtext('#folders'), hashtext(%s))", [short_key(root)])
            return _released_quietly(stack.pop_all())

    def save_folder(self, root: str, state: Json | None) -> None:
        with self._session() as session:
            save_folder(session, root, state)

    def _connect(self) -> None:
        self._connections = Connections(self._address)
        self._on_close.callback(self._connections.close)
        self._writer_lock = ForkSafeLock(fork_wait=0)
        exists = "SELECT FROM pg_class WHERE relname = '#state' AND pg_table_is_visible(oid)"
        with self._writing() as session:
            if session.rows(exists):
                return
            if not session.rows("SELECT FROM pg_available_extensions WHERE name = 'vector'"):
                raise StoreError(f"The server at {self.place} does not have the extension pgvector. Install it there.")
            session.run("SELECT pg_advisory_xact_lock(hashtext('nanochain'))")
            if not session.rows(exists):
                session.run(f"{_STATE}; {TABLES}")

    def _maintain(self, added: int) -> None:
        with self._writing() as session:
            maintain(session, added, self._dimensions, self.place)

    def _identity(self, values: Mapping[str, Any], overwrite: bool = False) -> Json:
        merged = "identity || %s::jsonb" if overwrite else "%s::jsonb || identity"
        with self._session() as session:
            if values:
                session.run(f"UPDATE #state SET identity = {merged}", [json.dumps(values)])
            return dict(session.value("SELECT identity FROM #state"))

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


# Searching


class _IndexKind:
    """The vector index for so many passages. Its numbers were chosen to find over 95% of the ten nearest vectors."""

    def __init__(self, bits: bool, dimensions: int, passages: int) -> None:
        self.lists = min(math.isqrt(passages), MOST_LISTS)
        self.probes = round(4.5 * math.sqrt(self.lists))  # how many lists are searched
        self.oversampling = 1  # results compared exactly, for each one that is kept
        self.form = f"{{}}::halfvec({dimensions})"  # what is indexed, with {} for the vector
        self.operator, self.operator_class = "<#>", "halfvec_ip_ops"
        if bits:
            self.lists, self.probes = 2 * self.lists, SIGN_PROBES
            self.oversampling = 6 if passages > CACHED_PASSAGES else 10
            self.form = f"binary_quantize({{}})::bit({dimensions})"
            self.operator, self.operator_class = "<~>", "bit_hamming_ops"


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
        keys = server.best_matches(self._query, self._statistics, self._shortlist)
        literal = None
        if self._vector is not None:
            literal = str(self._vector.tolist())
            keys += self._nearest(literal, len(self._vector))
        rows = self._session.rows(_DESCRIBE, [literal, sorted(set(keys))])
        terms = [unpack_terms(row[-1]) for row in rows]
        counts = server.count_terms(terms, list(self._query.terms)).tolist()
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
            kind = _IndexKind(bits, dimensions, indexed)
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
        return f"(NOT {test})" if where.negated else test
    return f"({f' {where.operator} '.join(map(filter_test, where.parts))})"


# Writing


def insert_documents(session: Session, entries: Sequence[Entry]) -> None:
    """Add documents whose ids are not in the tables."""
    documents, passages, keywords = [], [], []
    key = session.value("SELECT last_key FROM #state") + 1
    for entry in entries:
        record, document = entry.record, key
        keys = (document, short_key(record.id), record.revision, short_key(record.root))
        fields = (document_tags(record), document_numbers(record))
        documents.append((*keys, len(entry.passages), record.id, *fields, record.to_json(), entry.terms.to_bytes()))
        for passage, vector, terms in zip(
            entry.passages, entry.vectors, server.passage_terms(entry.terms), strict=True
        ):
            passages.append((key, document, passage.start, passage.page, pack_vector(vector), passage.text))
            keywords.append((key, document, pack_terms(terms)))
            key += 1
    session.copy("documents", "int8 text text text int4 text text[] jsonb text bytea", documents)
    session.copy("passages", "int8 int8 int8 int4 bytea text", passages)
    session.copy("keywords", "int8 int8 bytea", keywords)
    session.run("UPDATE #state SET last_key = %s", [key - 1])
    _count(session, [entry.terms for entry in entries], +1)


def delete_documents(session: Session, ids: Sequence[str]) -> list[str]:
    """Remove documents, and return the ids of those that existed. Other writers wait until the transaction ends."""
    session.run("SELECT FROM #state FOR UPDATE")
    query = "DELETE FROM #documents WHERE id_key = ANY(%b) RETURNING id, key, passages, terms"
    gone = session.rows(query, [[short_key(id) for id in ids]])
    if gone:
        keys = [key for _, first, passages, _ in gone for key in range(first, first + passages)]
        session.run("DELETE FROM #passages WHERE key = ANY(%b::bigint[])", [keys])
        session.run("DELETE FROM #keywords WHERE key = ANY(%b::bigint[])", [keys])
        _count(session, [DocumentTerms.from_bytes(terms) for *_, terms in gone], -1)
    return [id for id, *_ in gone]


def save_folder(session: Session, root: str, state: Mapping[str, object] | None) -> None:
    """Replace a folder's state. None removes it."""
    if state is None:
        session.run("DELETE FROM #folders WHERE root_key = %s", [short_key(root)])
        return
    upsert = """INSERT INTO #folders VALUES (%s, %s)
        ON CONFLICT (root_key) DO UPDATE SET root_and_state = excluded.root_and_state"""
    session.run(upsert, [short_key(root), json.dumps([root, state])])


def _count(session: Session, documents: Sequence[DocumentTerms], sign: int) -> None:
    """Add documents to the statistics, or with a sign of -1 take them away."""
    lengths = np.concatenate([terms.lengths for terms in documents])
    hashes = np.concatenate([terms.hashes for terms in documents])
    passages = np.arange(len(lengths), dtype=np.uint64).repeat(lengths)
    uses, _ = np.unique(passages << 32 | hashes, return_counts=True)  # Without the counts, numpy is slower.
    terms, counts = np.unique(uses.astype(np.uint32), return_counts=True)
    upsert = """INSERT INTO #frequencies AS f SELECT * FROM unnest(%s::int[], %s::int[])
        ON CONFLICT (term) DO UPDATE SET passages = f.passages + excluded.passages"""
    listed = array_literal(terms.view(np.int32).tolist())
    session.run(upsert, [listed, array_literal((sign * counts).tolist())])
    if sign < 0:
        session.run("DELETE FROM #frequencies WHERE term = ANY(%s::int[]) AND passages = 0", [listed])
    totals = "UPDATE #state SET documents = documents + %s, passages = passages + %s, length = length + %s"
    session.run(totals, [sign * len(documents), sign * len(lengths), sign * len(hashes)])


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
    kind = _IndexKind(bits, dimensions, passages)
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


# Values as they are sent


def _columns(rows: Sequence[Sequence[object]], width: int) -> list[object]:
    return [[row[column] for row in rows] for column in range(width)]


def signed(terms: Sequence[int]) -> list[int]:
    """Terms as they are stored."""
    return list(np.array(terms, dtype=np.uint32).view(np.int32).tolist())


def pack_terms(terms: Hashes) -> bytes:
    """PostgreSQL's binary form of an int[]: a header, then each item's size and value."""
    items = np.full((len(terms), 2), 4, dtype=">u4")
    items[:, 1] = terms
    return struct.pack(">5i", 1, 0, 23, len(terms), 1) + items.tobytes()


def unpack_terms(data: bytes) -> Hashes:
    """The inverse of `pack_terms`, for what `array_send` gives."""
    return np.frombuffer(data, dtype=">u4")[6::2]


def pack_vector(vector: Vectors | None) -> bytes | None:
    """pgvector's binary form."""
    if vector is None:
        return None
    return struct.pack(">hh", len(vector), 0) + vector.astype(">f4").tobytes()


def unpack_vector(data: bytes) -> Vectors:
    """The inverse of `pack_vector`, for what `vector_send` gives."""
    return np.frombuffer(data, dtype=">f4", offset=4).astype(np.float32)


def array_literal(numbers: list[int]) -> str:
    """An array's text form, which is many times quicker to make than psycopg's."""
    return f"{{{str(numbers)[1:-1]}}}"
