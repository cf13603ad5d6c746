"""The store for an index in memory or in a folder: one SQLite database, searched through arrays in memory."""

import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nanochain._core.sqlite import BUSY_SECONDS, Database
from nanochain.errors import StoreError
from nanochain.models.embedder import Vectors
from nanochain.search.filters import Filter
from nanochain.search.keywords import DocumentTerms, Statistics
from nanochain.search.postings import Rows
from nanochain.search.stores import sqlite_tables as tables
from nanochain.search.stores.arrays import Mask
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
from nanochain.search.stores.memory_index import DocumentTable, MemoryIndex
from nanochain.search.stores.sqlite_tables import LISTED, State, as_json, as_vectors

if TYPE_CHECKING:
    from nanochain.search.stores.chroma_index import ChromaIndex

# Up to this many numbers in all the vectors, scanning them is quick enough, misses nothing and needs no building.
MOST_SCANNED_NUMBERS = 1_000_000_000
MOST_CHROMA_RESULTS = 5000
CHECKPOINT_WAIT_MILLISECONDS = 2000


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
            check_identity(place, FORMAT_VERSION, tables.read_state(connection).embedder, embedder)

        path = None
        if folder is not None:
            path = index_path(folder, name)
        self._database = Database(path, tables.schema_for(embedder), check_embedder)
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
            replaced = tables.delete_documents(connection, [entry.record.id for entry in entries])
            tables.insert_documents(connection, entries)
            self._has_deleted |= bool(replaced)
        self._after_writing()

    def delete(self, ids: Sequence[str]) -> list[str]:
        with self._database.transaction(write=True) as connection:
            deleted = tables.delete_documents(connection, ids)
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
            tables.insert_vectors(connection, {row: vectors[key] for row, key in self._by_row_key(vectors).items()})
        self._update_chroma()

    def folders(self) -> dict[str, dict[str, Any]]:
        return {root: json.loads(state) for root, state in self._database.query("SELECT root, state FROM folders")}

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
            return tables.read_state(connection)

    def _current_documents(self, state: State) -> DocumentTable:
        # Set aside meanwhile, so that an interrupt cannot leave half an update in use.
        documents, self._documents = self._documents, None
        if documents is None or not documents.can_follow(state):
            documents, self._index = DocumentTable(self._database), None
        documents.catch_up(state)
        self._documents = documents
        return documents

    def _current_index(self, state: State) -> MemoryIndex:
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

    def _nearest(self, state: State, index: MemoryIndex, vector: Vectors, allowed: Mask, limit: int) -> Rows:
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
