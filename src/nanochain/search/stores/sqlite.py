"""The store for an index in memory or in a folder: one SQLite database, searched through arrays that follow it."""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from nanochain._core.sqlite import BUSY_SECONDS, Database, Schema
from nanochain.errors import StoreError
from nanochain.models.embedder import Vectors
from nanochain.search.filters import Filter, document_numbers, document_tags
from nanochain.search.keywords import DocumentTerms, Statistics
from nanochain.search.stores.arrays import GrowingArray, Mask, PassageArrays, Rows, passing_mask
from nanochain.search.stores.base import (
    FORMAT_VERSION,
    Candidate,
    Entry,
    PassageKey,
    PassageRange,
    Query,
    Record,
    StoredPassage,
    check_dimensions,
    check_identity,
)

if TYPE_CHECKING:
    from nanochain.search.stores.chroma_index import ChromaIndex

LOGGED_REMOVALS = 20_000  # A reader that is further behind than this loads the index again.
LISTED = "IN (SELECT value FROM json_each(?))"

Keys = NDArray[np.int64]

_FORMAT_1 = """
CREATE TABLE state (embedder TEXT, uid TEXT, dimensions INT, documents INT, pieces INT, last_piece INT, removals INT);
CREATE TABLE documents (key INTEGER PRIMARY KEY, record TEXT);
CREATE TABLE pieces (document INT, number INT, start INT, page INT, vector BLOB, text TEXT);
CREATE TABLE fields (name TEXT)
"""
# A document's key is that of its first passage, and its other passages follow. Keys are never used again,
# so a reader catches up by asking for the rows after the last ones that it saw.
_FORMAT_2 = """
CREATE TABLE state (embedder TEXT, uid TEXT, dimensions INT, documents INT, passages INT, last_passage INT,
    last_vector INT, last_removal INT);
CREATE TABLE documents (key INTEGER PRIMARY KEY, id TEXT UNIQUE, revision TEXT UNIQUE, root TEXT, passages INT,
    record TEXT);
CREATE INDEX documents_in_folder ON documents (root);
CREATE TABLE passages (key INTEGER PRIMARY KEY, start INT, page INT, text TEXT);
CREATE TABLE terms (document INTEGER PRIMARY KEY, data BLOB);
CREATE TABLE vectors (key INTEGER PRIMARY KEY, passage INT UNIQUE, vector BLOB);
CREATE TABLE fields (name TEXT, document INT, number REAL, PRIMARY KEY (name, document)) WITHOUT ROWID;
CREATE TABLE removals (key INTEGER PRIMARY KEY, document INT);
CREATE TABLE folders (root TEXT PRIMARY KEY, state TEXT)
"""

# Up to this many numbers in all the vectors, scanning them is quick enough, misses nothing and needs no building.
MOST_SCANNED_NUMBERS = 1_000_000_000
MOST_CHROMA_RESULTS = 5000
CHECKPOINT_WAIT_MILLISECONDS = 2000
CACHED_FIELDS = 256
ROWS_AT_ONCE = 4096
TERM_BYTES_AT_ONCE = 1 << 23


class State(NamedTuple):
    """The one row of the table `state`. Every write changes it."""

    embedder: str
    uid: str  # Tells this file from another that is later made at the same path.
    dimensions: int
    documents: int
    passages: int
    last_passage: int
    last_vector: int
    last_removal: int


def schema_for(embedder: str) -> Schema:
    """The schema of an index. A new file records this embedder's name."""

    def create_format_2(connection: sqlite3.Connection) -> None:
        (earlier,) = connection.execute("SELECT embedder FROM state").fetchone() or (embedder,)
        for statement in ("DROP TABLE state", "DROP TABLE fields", "ALTER TABLE documents RENAME TO old_documents"):
            connection.execute(statement)
        for statement in _FORMAT_2.split(";"):
            connection.execute(statement)
        connection.execute("INSERT INTO state VALUES (?, ?, 0, 0, 0, 0, 0, 0)", (earlier, os.urandom(8).hex()))
        if connection.execute("SELECT 1 FROM old_documents").fetchone():
            from nanochain.search.stores.upgrade import upgrade_sqlite

            upgrade_sqlite(connection)
        connection.execute("DROP TABLE old_documents")
        connection.execute("DROP TABLE pieces")

    return Schema("index", [_FORMAT_1, create_format_2], pragmas=["page_size = 8192", "secure_delete = ON"])


def read_state(connection: sqlite3.Connection) -> State:
    return State(*connection.execute("SELECT * FROM state").fetchone())


def insert_documents(connection: sqlite3.Connection, entries: Sequence[Entry]) -> None:
    """Add documents whose ids are not in the file."""
    documents, terms, fields, passages = [], [], [], []
    vectors: dict[int, Vectors] = {}
    key = read_state(connection).last_passage + 1
    for entry in entries:
        record = entry.record
        documents.append((key, record.id, record.revision, record.root, len(entry.passages), record.to_json()))
        terms.append((key, entry.terms.to_bytes()))
        fields += [(name, key, number) for name, number in _fields(record).items()]
        for passage, vector in zip(entry.passages, entry.vectors, strict=True):
            passages.append((key, passage.start, passage.page, passage.text))
            if vector is not None:
                vectors[key] = vector
            key += 1
    connection.executemany("INSERT INTO documents VALUES (?, ?, ?, ?, ?, ?)", documents)
    connection.executemany("INSERT INTO terms VALUES (?, ?)", terms)
    connection.executemany("INSERT INTO fields VALUES (?, ?, ?)", fields)
    connection.executemany("INSERT INTO passages VALUES (?, ?, ?, ?)", passages)
    connection.execute(
        "UPDATE state SET documents = documents + ?, passages = passages + ?, last_passage = ?",
        (len(documents), len(passages), key - 1),
    )
    insert_vectors(connection, vectors)


def insert_vectors(connection: sqlite3.Connection, vectors: Mapping[int, Vectors]) -> None:
    """Add the vectors of those passages, given by key, that have none."""
    if not vectors:
        return
    first = read_state(connection).last_vector + 1
    rows = [
        (key, passage, vector.astype("<f4", copy=False).tobytes())
        for key, (passage, vector) in enumerate(vectors.items(), first)
    ]
    connection.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?, ?)", rows)
    dimensions = len(next(iter(vectors.values())))
    connection.execute("UPDATE state SET dimensions = ?, last_vector = last_vector + ?", (dimensions, len(rows)))


def delete_documents(connection: sqlite3.Connection, ids: Iterable[str]) -> list[str]:
    """Remove documents, and return the ids of those that existed."""
    query = f"SELECT key, passages, id, record FROM documents WHERE id {LISTED}"
    found = connection.execute(query, (as_json(ids),)).fetchall()
    if not found:
        return []
    keys = [(key,) for key, *_ in found]
    ranges = [(key, key + passages - 1) for key, passages, *_ in found]
    fields = [(name, key) for key, _, _, record in found for name in _fields(Record(**json.loads(record)))]
    connection.executemany("DELETE FROM documents WHERE key = ?", keys)
    connection.executemany("DELETE FROM terms WHERE document = ?", keys)
    connection.executemany("DELETE FROM fields WHERE name = ? AND document = ?", fields)
    connection.executemany("DELETE FROM passages WHERE key BETWEEN ? AND ?", ranges)
    connection.executemany("DELETE FROM vectors WHERE passage BETWEEN ? AND ?", ranges)
    connection.executemany("INSERT INTO removals VALUES (NULL, ?)", keys)
    connection.execute(
        "UPDATE state SET documents = documents - ?1, passages = passages - ?2, last_removal = last_removal + ?1",
        (len(found), sum(passages for _, passages, *_ in found)),
    )
    connection.execute("DELETE FROM removals WHERE key <= (SELECT last_removal FROM state) - ?", (LOGGED_REMOVALS,))
    return [id for _, _, id, _ in found]


def as_vectors(blobs: Sequence[bytes], dimensions: int) -> Vectors:
    """Stored vectors as the rows of an array."""
    return np.frombuffer(b"".join(blobs), dtype="<f4").reshape(len(blobs), dimensions)


def as_json(values: Iterable[object]) -> str:
    """The value for the `?` in `LISTED`."""
    return json.dumps(list(values), ensure_ascii=False)


def _fields(record: Record) -> dict[str, float]:
    return dict.fromkeys(document_tags(record), 0.0) | document_numbers(record)


def index_path(folder: Path, name: str) -> Path:
    """The file of the index with this name."""
    return folder / f"{name}.ledger.sqlite3"


class SqliteStore:
    """A `Store` in which each method is one transaction.

    Args:
        folder: Where the file is, or None for an index in memory.
        name: The index's name.
        embedder: The embedder's name, which a new index records and an existing one must match.
        engine: How vectors are searched: "exact", "chroma" or "auto".
    """

    def __init__(self, folder: Path | None, name: str, embedder: str, engine: str = "auto") -> None:
        self.folder = folder
        self._name = name
        self._engine = engine
        self._place = place = str(folder or "this process's memory")
        self._documents: DocumentTable | None = None
        self._index: MemoryIndex | None = None
        self._chroma: ChromaIndex | None = None
        self._has_deleted = False
        self._is_locked = False

        def check_embedder(connection: sqlite3.Connection) -> None:
            check_identity(place, FORMAT_VERSION, read_state(connection).embedder, embedder)

        path = index_path(folder, name) if folder is not None else None
        self._database = Database(path, schema_for(embedder), check_embedder)
        self._state()

    def count(self) -> int:
        return self._state().documents

    def records(self, ids: Sequence[str]) -> dict[str, Record]:
        rows = self._database.query(f"SELECT id, record FROM documents WHERE id {LISTED}", as_json(ids))
        return {id: Record(**json.loads(record)) for id, record in rows}

    def list_records(
        self, root: str | None = None, *, where: Filter | None = None, limit: int | None = None
    ) -> list[Record]:
        tests: dict[str, object] = {"?": True}
        with self._database.transaction():
            if root is not None:
                tests["root = ?"] = root
            if where is not None:
                documents = self._current_documents(self._state())
                keys = documents.keys[documents.passing(where)]
                if root is None:
                    keys = keys[:limit]
                tests[f"key {LISTED}"] = as_json(keys.tolist())
            if limit is None:
                limit = -1
            query = f"SELECT record FROM documents WHERE {' AND '.join(tests)} ORDER BY key LIMIT ?"
            rows = self._database.query(query, *tests.values(), limit)
        return [Record(**json.loads(record)) for (record,) in rows]

    def write(self, entries: Sequence[Entry]) -> None:
        with self._database.transaction(write=True) as connection:
            self._check_dimensions(vector for entry in entries for vector in entry.vectors)
            replaced = delete_documents(connection, [entry.record.id for entry in entries])
            insert_documents(connection, entries)
            self._has_deleted |= bool(replaced)
        self._after_writing()

    def delete(self, ids: Sequence[str]) -> list[str]:
        with self._database.transaction(write=True) as connection:
            deleted = delete_documents(connection, ids)
            self._has_deleted |= bool(deleted)
        self._after_writing()
        return deleted

    def read(self, ranges: Sequence[PassageRange]) -> list[list[StoredPassage]]:
        query = """SELECT p.key - d.key, start, page, text FROM documents d JOIN passages p
            ON p.key BETWEEN d.key + max(?2, 0) AND d.key + min(?3, d.passages - 1)
            WHERE revision = ?1 ORDER BY p.key"""
        with self._database.transaction() as connection:
            return [list(map(StoredPassage._make, connection.execute(query, wanted))) for wanted in ranges]

    def statistics(self, terms: Sequence[int]) -> Statistics:
        with self._database.transaction():
            state = self._state()
            index = self._current_index(state)
            return Statistics(state.documents, state.passages, index.average_length, index.frequencies(terms))

    def candidates(self, query: Query) -> list[Candidate]:
        with self._database.transaction():
            state = self._state()
            index = self._current_index(state)
            allowed = index.passing(query.where)
            if not query.limit or not allowed.any():
                return []
            rows = index.matching(dict(query.terms), allowed, query.limit)
            similarities: dict[int, float] = {}
            if query.vector is not None and state.dimensions:
                check_dimensions(self._place, state.dimensions, len(query.vector))
                rows = np.union1d(rows, self._nearest(state, index, query.vector, allowed, query.limit))
                keys, vectors = self._vectors_at(index.keys[rows].tolist(), state.dimensions)
                similarities = dict(zip(keys, np.vecdot(vectors, query.vector).tolist(), strict=True))
            documents = index.document_keys(rows).tolist()
            names = self._names(documents)
            counts = index.counts(list(query.terms), rows).tolist()
            columns = zip(documents, index.keys[rows].tolist(), index.lengths[rows].tolist(), counts, strict=True)
        return [
            Candidate(*names[document], key - document, similarities.get(key), length, held)
            for document, key, length, held in columns
        ]

    def terms(self, revisions: Sequence[str]) -> dict[str, DocumentTerms]:
        query = f"SELECT revision, data FROM documents JOIN terms ON document = key WHERE revision {LISTED}"
        rows = self._database.query(query, as_json(revisions))
        return {revision: DocumentTerms.from_bytes(data) for revision, data in rows}

    def vectors(self, keys: Sequence[PassageKey]) -> dict[PassageKey, Vectors]:
        with self._database.transaction():
            wanted = self._by_row_key(keys)
            found, vectors = self._vectors_at(list(wanted), self._state().dimensions)
        return {wanted[key]: vector for key, vector in zip(found, vectors, strict=True)}

    def pending(self, where: Filter | None = None, limit: int | None = None) -> list[PassageKey]:
        with self._database.transaction():
            index = self._current_index(self._state())
            rows = np.flatnonzero(index.passing(where) & ~index.embedded)[:limit]
            documents = index.document_keys(rows).tolist()
            names = self._names(documents)
            pairs = zip(documents, index.keys[rows].tolist(), strict=True)
        return [PassageKey(names[document][1], key - document) for document, key in pairs]

    def add_vectors(self, vectors: Mapping[PassageKey, Vectors]) -> None:
        with self._database.transaction(write=True) as connection:
            self._check_dimensions(vectors.values())
            insert_vectors(connection, {row: vectors[key] for row, key in self._by_row_key(vectors).items()})
        self._update_chroma()

    def folders(self) -> dict[str, dict[str, Any]]:
        return self.folders_mentioning("")

    def folder_state(self, root: str) -> dict[str, Any] | None:
        for (state,) in self._database.query("SELECT state FROM folders WHERE root = ?", root):
            return dict(json.loads(state))
        return None

    def folders_mentioning(self, text: str) -> dict[str, dict[str, Any]]:
        rows = self._database.query("SELECT root, state FROM folders WHERE instr(state, ?)", text)
        return {root: json.loads(state) for root, state in rows}

    @contextmanager
    def lock_folder(self, root: str) -> Iterator[None]:
        """One transaction, which keeps out the writers of every folder."""
        with self._database.transaction(write=True):
            self._is_locked = True
            try:
                yield
            finally:
                self._is_locked = False
        self._after_writing()

    def save_folder(self, root: str, state: dict[str, Any] | None) -> None:
        with self._database.transaction(write=True) as connection:
            connection.execute("DELETE FROM folders WHERE root = ?", (root,))
            if state is not None:
                connection.execute("INSERT INTO folders VALUES (?, ?)", (root, json.dumps(state)))

    def close(self) -> None:
        self._database.close()
        self._documents = self._index = None
        if self._chroma is not None:
            self._chroma.close()

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Within this block, the calling thread sees no other's writes."""
        with self._database.transaction() as connection:
            try:
                yield
            finally:
                connection.commit()  # Even a search that fails keeps the vectors that it made.

    def _state(self) -> State:
        with self._database.transaction() as connection:
            return read_state(connection)

    def _current_documents(self, state: State) -> "DocumentTable":
        # Set aside meanwhile, so that an interrupt cannot leave half an update in use.
        documents, self._documents = self._documents, None
        if documents is None or not documents.can_follow(state):
            documents, self._index = DocumentTable(self._database), None
        documents.catch_up(state)
        self._documents = documents
        return documents

    def _current_index(self, state: State) -> "MemoryIndex":
        documents = self._current_documents(state)
        index, self._index = self._index, None
        if index is None or len(index.keys) > 2 * state.passages:  # Mostly deleted rows are not worth keeping.
            index = MemoryIndex(self._database, documents)
        index.catch_up(state)
        self._index = index
        return index

    def _names(self, documents: list[int]) -> dict[int, tuple[str, str]]:
        """The id and revision of each of these documents."""
        query = f"SELECT key, id, revision FROM documents WHERE key {LISTED}"
        return {key: (id, revision) for key, id, revision in self._database.query(query, as_json(set(documents)))}

    def _by_row_key(self, keys: Iterable[PassageKey]) -> dict[int, PassageKey]:
        """Those of the passages that exist, by their keys in the file."""
        keys = list(keys)
        query = f"SELECT revision, key, passages FROM documents WHERE revision {LISTED}"
        rows = self._database.query(query, as_json({revision for revision, _ in keys}))
        documents = {revision: range(first, first + passages) for revision, first, passages in rows}
        found = {}
        for revision, number in keys:
            if 0 <= number < len(documents.get(revision, ())):
                found[documents[revision][number]] = PassageKey(revision, number)
        return found

    def _vectors_at(self, passages: list[int], dimensions: int) -> tuple[list[int], Vectors]:
        rows = self._database.query(f"SELECT passage, vector FROM vectors WHERE passage {LISTED}", as_json(passages))
        return [key for key, _ in rows], as_vectors([vector for _, vector in rows], dimensions)

    def _check_dimensions(self, vectors: Iterable[Vectors | None]) -> None:
        sizes = {len(vector) for vector in vectors if vector is not None}
        for size in sizes:
            check_dimensions(self._place, self._state().dimensions or min(sizes), size)

    def _after_writing(self) -> None:
        if self._is_locked:  # Nothing is committed yet. Whoever holds the lock does this afterwards.
            return
        if self._has_deleted:
            self._has_deleted = False
            self._reclaim_space()
        self._update_chroma()

    def _reclaim_space(self) -> None:
        """After a deletion: shrink a file that is largely empty, and empty the log, which still holds the text."""
        # The deletion is committed. If the disk is too full for this, the next deletion tries again.
        with suppress(StoreError), self._database.autocommit() as connection:
            free, total = connection.execute("SELECT * FROM pragma_freelist_count, pragma_page_count").fetchone()
            if free > total // 3:
                connection.execute("VACUUM")
            connection.execute(f"PRAGMA busy_timeout = {CHECKPOINT_WAIT_MILLISECONDS}")
            try:
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            finally:
                connection.execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000}")

    def _nearest(self, state: State, index: "MemoryIndex", vector: Vectors, allowed: Mask, limit: int) -> Rows:
        """Chroma's picks if it is in use and enough of them pass the filter, or else those of a scan."""
        chroma = self._chroma_index(state)
        if chroma is not None:
            passing = int(allowed.sum())
            wanted = 2 * limit * state.passages // passing
            if wanted <= min(passing, MOST_CHROMA_RESULTS):
                picks = allowed & np.isin(index.keys, chroma.nearest(state, vector, wanted))
                if picks.sum() >= limit:
                    allowed = picks
        return index.nearest(vector, allowed, limit)

    def _update_chroma(self) -> None:
        with self._database.transaction():
            state = self._state()
            chroma = self._chroma_index(state)
            if chroma is not None:
                chroma.update(state)

    def _chroma_index(self, state: State) -> "ChromaIndex | None":
        if self.folder is None or self._engine == "exact" or not state.dimensions:
            return None
        if self._engine == "auto" and state.passages * state.dimensions <= MOST_SCANNED_NUMBERS:
            return None
        if self._chroma is None:
            from nanochain.search.stores.chroma_index import ChromaIndex

            self._chroma = ChromaIndex(self.folder / f"{self._name}.chroma", self._database)
        return self._chroma


class DocumentTable:
    """Which documents exist, and which pass a filter. Each has a position, in order of key.

    Use this and `MemoryIndex` inside a transaction of the database, which also keeps threads apart.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._keys = GrowingArray(np.int64)
        self._live = GrowingArray(bool)
        self._seen: State | None = None
        # For recent tests: the last key that was looked up, and the position and number of each document found.
        self._fields: dict[tuple[str, ...], tuple[int, Rows, NDArray[np.float64]]] = {}

    @property
    def keys(self) -> Keys:
        return self._keys.values

    def can_follow(self, state: State) -> bool:
        """Whether catching up is possible, and better than starting again."""
        seen = self._seen
        return seen is None or (
            state.uid == seen.uid
            and state.last_passage >= seen.last_passage
            and state.last_vector >= seen.last_vector
            and 0 <= state.last_removal - seen.last_removal <= LOGGED_REMOVALS
            and len(self.keys) <= 2 * state.documents
        )

    def catch_up(self, state: State) -> None:
        if state == self._seen:
            return
        last_passage = 0
        if self._seen is not None:
            last_passage = self._seen.last_passage
            removed = self._column("SELECT group_concat(document) FROM removals WHERE key > ?", self._seen.last_removal)
            removed = removed[removed <= last_passage]  # The others came and went unseen.
            self._live.values[self.keys.searchsorted(removed)] = False
        added = self._column("SELECT group_concat(key) FROM documents WHERE key > ?", last_passage)
        self._keys.extend(np.sort(added))
        self._live.extend(np.ones(len(added), dtype=bool))
        self._seen = state

    def passing(self, where: Filter | None) -> Mask:
        """For each position, whether the document exists and passes the filter."""
        if where is None:
            return self._live.values
        return np.asarray(passing_mask(where, len(self.keys), self._having) & self._live.values)

    def _having(self, names: tuple[str, ...]) -> tuple[Rows, NDArray[np.float64]]:
        """The position and number of each document that has one of these fields."""
        last, positions, numbers = self._fields.pop(names, (0, np.empty(0, np.int64), np.empty(0)))
        newest = int(self.keys[-1:].sum())
        if last < newest:
            query = f"SELECT document, number FROM fields WHERE name {LISTED} AND document > ?"
            found = np.array(self._database.query(query, as_json(names), last), dtype=np.float64).reshape(-1, 2)
            positions = np.concatenate([positions, self.keys.searchsorted(found[:, 0].astype(np.int64))])
            numbers = np.concatenate([numbers, found[:, 1]])
        if len(self._fields) >= CACHED_FIELDS:
            del self._fields[next(iter(self._fields))]
        self._fields[names] = (newest, positions, numbers)
        return positions, numbers

    def _column(self, query: str, after: int) -> Keys:
        """Parsing one long string is many times quicker than fetching a row for each number."""
        [(text,)] = self._database.query(query, after)
        return np.fromstring(text or "", dtype=np.int64, sep=",")


class MemoryIndex(PassageArrays):
    """The terms and vectors of all passages. Each has a row, in order of key. Rows of deleted documents stay.

    Args:
        database: The file.
        documents: Its documents, which the caller brings up to date first.
    """

    def __init__(self, database: Database, documents: DocumentTable) -> None:
        super().__init__()
        self._database = database
        self._documents = documents
        self._keys = GrowingArray(np.int64)
        self._positions = GrowingArray(np.int64)  # of each row's document
        self._seen: State | None = None
        self._last_passage = self._last_vector = 0

    @property
    def keys(self) -> Keys:
        return self._keys.values

    def catch_up(self, state: State) -> None:
        if state == self._seen:
            return
        self._load_terms()
        self._load_vectors(state.dimensions)
        self._last_passage, self._last_vector, self._seen = state.last_passage, state.last_vector, state
        self.live = self._documents.passing(None)[self._positions.values]
        self.average_length = float(self.lengths.sum(where=self.live)) / max(state.passages, 1)

    def passing(self, where: Filter | None) -> Mask:
        """For each row, whether its document exists and passes the filter."""
        if where is None:
            return self.live
        return self._documents.passing(where)[self._positions.values]

    def document_keys(self, rows: Rows) -> Keys:
        return self._documents.keys[self._positions.values[rows]]

    def _load_terms(self) -> None:
        for batch in self._new_terms():
            keys = np.array([key for key, _ in batch])
            sizes = np.array([len(terms.lengths) for _, terms in batch])
            lengths = np.concatenate([terms.lengths for _, terms in batch])
            numbers = np.arange(len(lengths)) - (sizes.cumsum() - sizes).repeat(sizes)
            self._keys.extend(keys.repeat(sizes) + numbers)
            self._positions.extend(self._documents.keys.searchsorted(keys).repeat(sizes))
            self.add_rows(np.concatenate([terms.hashes for _, terms in batch]), lengths)

    def _new_terms(self) -> Iterator[list[tuple[int, DocumentTerms]]]:
        batch, size = [], 0
        with self._database.transaction() as connection:
            query = "SELECT document, data FROM terms WHERE document > ? ORDER BY document"
            for key, data in connection.execute(query, (self._last_passage,)):
                batch.append((key, DocumentTerms.from_bytes(data)))
                size += len(data)
                if size >= TERM_BYTES_AT_ONCE:
                    yield batch
                    batch, size = [], 0
        if batch:
            yield batch

    def _load_vectors(self, dimensions: int) -> None:
        for passages, vectors in vectors_after(self._database, self._last_vector, dimensions):
            self.set_vectors(self.keys.searchsorted(passages), vectors)


def vectors_after(database: Database, key: int, dimensions: int) -> Iterator[tuple[Keys, Vectors]]:
    """The vectors that were stored after the one with this key, in batches, with their passages' keys."""
    query = f"SELECT key, passage, vector FROM vectors WHERE key > ? ORDER BY key LIMIT {ROWS_AT_ONCE}"
    while rows := database.query(query, key):
        keys, passages, blobs = zip(*rows, strict=True)
        key = keys[-1]
        yield np.array(passages), as_vectors(blobs, dimensions)
