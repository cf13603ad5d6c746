"""The tables of one index in PostgreSQL: their layout, and the statements that change them."""

import json
import re
import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from nanochain._core.postgres import Connection
from nanochain.errors import StoreError
from nanochain.models.embedder import Vectors
from nanochain.search.filters import document_numbers, document_tags
from nanochain.search.keywords import DocumentTerms
from nanochain.search.stores.base import Entry, PassageKey
from nanochain.search.stores.database_server import Hashes, passage_terms, short_key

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
# The rows of the passages that `key_columns` names, with their revisions and numbers.
WANTED = """unnest(%b::text[], %b::bigint[]) wanted (revision, number) JOIN #documents d USING (revision)
    JOIN #passages p ON p.key = d.key + number AND number BETWEEN 0 AND d.passages - 1"""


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


def create(session: Session, place: str) -> None:
    """Make the tables, unless they exist."""
    exists = "SELECT FROM pg_class WHERE relname = '#state' AND pg_table_is_visible(oid)"
    if session.rows(exists):
        return
    if not session.rows("SELECT FROM pg_available_extensions WHERE name = 'vector'"):
        raise StoreError(f"The server at {place} does not have the extension pgvector. Install it there.")
    session.run("SELECT pg_advisory_xact_lock(hashtext('nanochain'))")
    if not session.rows(exists):
        session.run(f"{_STATE}; {TABLES}")


def insert_documents(session: Session, entries: Sequence[Entry]) -> None:
    """Add documents whose ids are not in the tables."""
    documents, passages, keywords = [], [], []
    key = session.value("SELECT last_key FROM #state") + 1
    for entry in entries:
        record, document = entry.record, key
        keys = (document, short_key(record.id), record.revision, short_key(record.root))
        fields = (document_tags(record), document_numbers(record))
        documents.append((*keys, len(entry.passages), record.id, *fields, record.to_json(), entry.terms.to_bytes()))
        for passage, vector, terms in zip(entry.passages, entry.vectors, passage_terms(entry.terms), strict=True):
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


def insert_vectors(session: Session, vectors: Mapping[PassageKey, Vectors]) -> None:
    """Give vectors to those of the passages that exist and have none."""
    session.run("SELECT FROM #state FOR UPDATE")
    query = f"SELECT revision, number, p.key FROM {WANTED} WHERE embedding IS NULL"
    found = session.rows(query, key_columns(list(vectors)))
    literals = [vector_literal(vectors[PassageKey(revision, number)]) for revision, number, _ in found]
    update = """UPDATE #passages SET embedding = given.vector::vector
        FROM unnest(%b::bigint[], %b::text[]) given (passage, vector) WHERE key = passage"""
    session.run(update, [[key for *_, key in found], literals])


def save_folder(session: Session, root: str, state: Mapping[str, object] | None) -> None:
    """Replace a folder's state. None removes it."""
    if state is None:
        session.run("DELETE FROM #folders WHERE root_key = %s", [short_key(root)])
        return
    upsert = """INSERT INTO #folders VALUES (%s, %s)
        ON CONFLICT (root_key) DO UPDATE SET root_and_state = excluded.root_and_state"""
    session.run(upsert, [short_key(root), json.dumps([root, state])])


def key_columns(keys: Sequence[PassageKey]) -> list[object]:
    """The values for `WANTED`."""
    return [[key.revision for key in keys], [key.number for key in keys]]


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


def vector_literal(vector: Vectors) -> str:
    """pgvector's text form."""
    return str(vector.tolist())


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


def array_literal(numbers: list[int]) -> str:
    """An array's text form, which is many times quicker to make than psycopg's."""
    return f"{{{str(numbers)[1:-1]}}}"
