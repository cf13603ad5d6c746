"""The searchable part of a SQLite index, as arrays in memory that follow the file.

Use these classes inside a transaction of the database, which also keeps threads apart.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from nanochain._core.sqlite import Database
from nanochain.models.embedder import Vectors
from nanochain.search.filters import Filter
from nanochain.search.keywords import DocumentTerms
from nanochain.search.postings import Rows
from nanochain.search.stores.arrays import GrowingArray, Mask, PassageArrays, passing_mask
from nanochain.search.stores.sqlite_tables import LISTED, LOGGED_REMOVALS, Keys, State, as_json, as_vectors

CACHED_FIELDS = 256
ROWS_AT_ONCE = 4096
TERM_BYTES_AT_ONCE = 1 << 23


class DocumentTable:
    """Which documents exist, and which pass a filter. Each has a position, in order of key."""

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
