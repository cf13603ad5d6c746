"""The store for an index in memory or in a folder: one SQLite database, searched through arrays that follow it."""

import json
import os
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nanochain._core.sqlite import BUSY_SECONDS, Database, Schema
from nanochain.errors import StoreError
from nanochain.models.embedder import Vectors
from nanochain.search.filters import Compared, Filter, Tagged, document_numbers, document_tags
from nanochain.search.keywords import DocumentTerms, Statistics
from nanochain.search.stores import base
from nanochain.search.stores.arrays import DocumentFilter, Keys, Mask, MemoryIndex, Rows, union
from nanochain.search.stores.base import Candidate, Entry, PassageKey, PassageRange, Query, Record, StoredPassage

if TYPE_CHECKING:
    from nanochain.search.stores.chroma_index import ChromaIndex

LOGGED_REMOVALS = 20_000  # A reader that is further behind than this loads the index again.
LISTED = "IN (SELECT value FROM json_each(?))"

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
ROWS_AT_ONCE = 4096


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

    def version(self) -> object:
        """What changes whenever a document is added or removed."""
        return self.uid, self.last_passage, self.last_removal

    def follows(self, earlier: "State") -> bool:
        """Whether a reader can catch up from that state. The file may have been replaced, or restored."""
        return (
            self.uid == earlier.uid
            and self.last_passage >= earlier.last_passage
            and self.last_vector >= earlier.last_vector
            and 0 <= self.last_removal - earlier.last_removal <= LOGGED_REMOVALS
        )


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
    fields = [(name, key) for key, _, _, record in found for name in _fields(Record.from_json(record))]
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
        self._loaded: tuple[MemoryIndex, State] | None = None  # with the state that it reflects
        self._filter: tuple[object, DocumentFilter] | None = None  # with the version that it is for
        self._chroma: ChromaIndex | None = None
        self._has_deleted = False
        self._is_locked = False

        def check_embedder(connection: sqlite3.Connection) -> None:
            base.check_identity(place, base.FORMAT_VERSION, read_state(connection).embedder, embedder)

        path = index_path(folder, name) if folder is not None else None
        self._database = Database(path, schema_for(embedder), check_embedder)
        self._state()

    def count(self) -> int:
        return self._state().documents

    def records(self, ids: Sequence[str]) -> dict[str, Record]:
        rows = self._database.query(f"SELECT id, record FROM documents WHERE id {LISTED}", as_json(ids))
        return {id: Record.from_json(record) for id, record in rows}

    def list_records(
        self, root: str | None = None, *, where: Filter | None = None, limit: int | None = None
    ) -> list[Record]:
        tests: dict[str, object] = {"?": True}
        with self._database.transaction():
            if root is not None:
                tests["root = ?"] = root
            if where is not None:
                keys = self._passing_documents(where)
                tests[f"key {LISTED}"] = as_json(keys[: limit if root is None else None].tolist())
            query = f"SELECT record FROM documents WHERE {' AND '.join(tests)} ORDER BY key LIMIT ?"
            rows = self._database.query(query, *tests.values(), -1 if limit is None else limit)
        return [Record.from_json(record) for (record,) in rows]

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
            state, index = self._state(), self._memory_index()
            return Statistics(state.documents, state.passages, index.average_length, index.frequencies(terms))

    def candidates(self, query: Query) -> list[Candidate]:
        with self._database.transaction():
            state, index = self._state(), self._memory_index()
            allowed = self._passing_rows(index, query.where)
            if not query.limit or not allowed.any():
                return []
            rows = index.matching(dict(query.terms), allowed, query.limit)
            similarities: dict[int, float] = {}
            if query.vector is not None and state.dimensions:
                base.check_dimensions(self._place, state.dimensions, len(query.vector))
                rows = union(rows, self._nearest(state, index, query.vector, allowed, query.limit))
                keys, vectors = self._vectors_at(index.keys[rows].tolist(), state.dimensions)
                similarities = dict(zip(keys, np.vecdot(vectors, query.vector).tolist(), strict=True))
            names, counts = self._named(index, rows), index.counts(list(query.terms), rows)
            columns = zip(names, index.keys[rows].tolist(), counts, strict=True)
        return [Candidate(*name, similarities.get(key), *held) for name, key, held in columns]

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
            index = self._memory_index()
            rows = np.flatnonzero(self._passing_rows(index, where) & ~index.embedded)[:limit]
            return [PassageKey(revision, number) for _, revision, number in self._named(index, rows)]

    def add_vectors(self, vectors: Mapping[PassageKey, Vectors]) -> None:
        with self._database.transaction(write=True) as connection:
            self._check_dimensions(vectors.values())
            insert_vectors(connection, {row: vectors[key] for row, key in self._by_row_key(vectors).items()})
        self._update_chroma()

    def folders(self) -> dict[str, dict[str, Any]]:
        return self.folders_mentioning("")

    def folder_state(self, root: str) -> dict[str, Any] | None:
        rows = self._database.query("SELECT state FROM folders WHERE root = ?", root)
        return json.loads(rows[0][0]) if rows else None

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
        self._loaded = self._filter = None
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

    def _memory_index(self) -> MemoryIndex:
        """The index, brought up to date. Call this in a transaction, which also keeps threads apart."""
        state = self._state()
        # Set aside meanwhile, so that an interrupt cannot leave half an update in use.
        loaded, self._loaded = self._loaded, None
        if loaded is None or not state.follows(loaded[1]) or loaded[0].is_mostly_deleted():
            loaded = MemoryIndex(), state._replace(last_passage=0, last_vector=0)
        index, seen = loaded
        if state.version() != seen.version():
            removed = self._keys("document FROM removals WHERE key > ?", seen.last_removal)
            query = "SELECT key, passages, data FROM terms JOIN documents ON key = document WHERE key > ? ORDER BY key"
            with self._database.transaction() as connection:
                index.update(connection.execute(query, (seen.last_passage,)), removed.tolist())
        if state.last_vector != seen.last_vector:
            for passages, vectors in vectors_after(self._database, seen.last_vector, state.dimensions):
                index.set_vectors(index.keys.searchsorted(passages), vectors)
        self._loaded = index, state
        return index

    def _passing_rows(self, index: MemoryIndex, where: Filter | None) -> Mask:
        return index.live if where is None else index.rows_of(self._passing_documents(where))

    def _passing_documents(self, where: Filter) -> Keys:
        version = self._state().version()
        if self._filter is None or self._filter[0] != version:
            self._filter = version, DocumentFilter(np.sort(self._keys("key FROM documents")), self._having)
        return self._filter[1].passing(where)

    def _having(self, test: Tagged | Compared) -> Keys:
        if isinstance(test, Tagged):
            return self._keys(f"document FROM fields WHERE name {LISTED}", as_json(test.tags))
        return self._keys(f"document FROM fields WHERE name = ? AND number {test.operator} ?", test.key, test.value)

    def _keys(self, selection: str, *values: object) -> Keys:
        """One column of numbers. Parsing a long string is many times quicker than fetching a row for each."""
        column, rest = selection.split(" ", 1)
        [(text,)] = self._database.query(f"SELECT group_concat({column}) {rest}", *values)
        return np.fromstring(text or "", dtype=np.int64, sep=",")

    def _named(self, index: MemoryIndex, rows: Rows) -> list[tuple[str, str, int]]:
        """For each row, its document's id and revision, and its number in that document."""
        located = index.located(rows)
        query = f"SELECT key, id, revision FROM documents WHERE key {LISTED}"
        found = self._database.query(query, as_json({document for document, _ in located}))
        names = {key: (id, revision) for key, id, revision in found}
        return [(*names[document], number) for document, number in located]

    def _by_row_key(self, keys: Collection[PassageKey]) -> dict[int, PassageKey]:
        """Those of the passages that exist, by their keys in the file."""
        query = f"SELECT revision, key, passages FROM documents WHERE revision {LISTED}"
        rows = self._database.query(query, as_json({revision for revision, _ in keys}))
        spans = {revision: range(first, first + passages) for revision, first, passages in rows}
        existing = (key for key in keys if 0 <= key.number < len(spans.get(key.revision, ())))
        return {spans[key.revision][key.number]: key for key in existing}

    def _vectors_at(self, passages: list[int], dimensions: int) -> tuple[list[int], Vectors]:
        rows = self._database.query(f"SELECT passage, vector FROM vectors WHERE passage {LISTED}", as_json(passages))
        return [key for key, _ in rows], as_vectors([vector for _, vector in rows], dimensions)

    def _check_dimensions(self, vectors: Iterable[Vectors | None]) -> None:
        sizes = {len(vector) for vector in vectors if vector is not None}
        for size in sizes:
            base.check_dimensions(self._place, self._state().dimensions or min(sizes), size)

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
        with suppress(StoreError), self._database.transaction() as connection:
            connection.commit()  # Neither step can run in a transaction.
            free, total = connection.execute("SELECT * FROM pragma_freelist_count, pragma_page_count").fetchone()
            if free > total // 3:
                connection.execute("VACUUM")
            connection.execute(f"PRAGMA busy_timeout = {CHECKPOINT_WAIT_MILLISECONDS}")
            try:
                connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            finally:
                connection.execute(f"PRAGMA busy_timeout = {BUSY_SECONDS * 1000}")

    def _nearest(self, state: State, index: MemoryIndex, vector: Vectors, allowed: Mask, limit: int) -> Rows:
        """Chroma's picks if it is in use and enough of them pass the filter, or else those of a scan."""
        chroma = self._chroma_index(state)
        if chroma is not None:
            passing = int(allowed.sum())
            wanted = 2 * limit * state.passages // passing
            if wanted <= min(passing, MOST_CHROMA_RESULTS):
                picks = allowed & np.isin(index.keys, chroma.search(state, vector, wanted))
                if picks.sum() >= limit:
                    allowed = picks
        return index.nearest(vector, allowed, limit)

    def _update_chroma(self) -> None:
        with self._database.transaction():
            state = self._state()
            chroma = self._chroma_index(state)
            if chroma is not None:
                chroma.search(state)

    def _chroma_index(self, state: State) -> "ChromaIndex | None":
        if self.folder is None or self._engine == "exact" or not state.dimensions:
            return None
        if self._engine == "auto" and state.passages * state.dimensions <= MOST_SCANNED_NUMBERS:
            return None
        if self._chroma is None:
            from nanochain.search.stores.chroma_index import ChromaIndex

            self._chroma = ChromaIndex(self.folder / f"{self._name}.chroma", self._database)
        return self._chroma


def vectors_after(database: Database, key: int, dimensions: int) -> Iterator[tuple[Keys, Vectors]]:
    """The vectors that were stored after the one with this key, in batches, with their passages' keys."""
    query = f"SELECT key, passage, vector FROM vectors WHERE key > ? ORDER BY key LIMIT {ROWS_AT_ONCE}"
    while rows := database.query(query, key):
        keys, passages, blobs = zip(*rows, strict=True)
        key = keys[-1]
        yield np.array(passages), as_vectors(blobs, dimensions)
