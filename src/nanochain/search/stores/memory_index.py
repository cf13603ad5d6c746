"""The searchable part of a SQLite index, as arrays in memory that follow the file.

Use these classes inside a transaction of the database, which also keeps threads apart.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import simsimd
from numpy.typing import DTypeLike, NDArray

from nanochain._core.sqlite import Database
from nanochain.models.embedder import Vectors
from nanochain.search.filters import Compared, Filter, Joined, Tagged
from nanochain.search.keywords import DocumentTerms, bm25
from nanochain.search.postings import Postings, Rows
from nanochain.search.stores.sqlite_tables import LISTED, LOGGED_REMOVALS, Keys, State, as_json, as_vectors

CACHED_FIELDS = 256
ROWS_AT_ONCE = 4096
TERM_BYTES_AT_ONCE = 1 << 23

Mask = NDArray[np.bool_]

_COMPARISONS = {">": np.greater, ">=": np.greater_equal, "<": np.less, "<=": np.less_equal}


class _GrowingArray:
    """An array with spare room at its end, so that appending does not copy it each time."""

    def __init__(self, dtype: DTypeLike, *row_shape: int) -> None:
        self._room: NDArray[Any] = np.zeros((0, *row_shape), dtype=dtype)
        self.values = self._room

    def grow_to(self, size: int) -> None:
        """Append zeros."""
        if size > len(self._room):
            self._room = np.zeros((size + size // 2, *self._room.shape[1:]), dtype=self._room.dtype)
            self._room[: len(self.values)] = self.values
        self.values = self._room[:size]

    def extend(self, values: NDArray[Any]) -> None:
        start = len(self.values)
        self.grow_to(start + len(values))
        self.values[start:] = values


class DocumentTable:
    """Which documents exist, and which pass a filter. Each has a position, in order of key."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._keys = _GrowingArray(np.int64)
        self._live = _GrowingArray(bool)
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
            removed = removed[np.isin(removed, self.keys)]
            self._live.values[self.keys.searchsorted(removed)] = False
        added = self._column("SELECT group_concat(key) FROM documents WHERE key > ?", last_passage)
        self._keys.extend(np.sort(added))
        self._live.extend(np.ones(len(added), dtype=bool))
        self._seen = state

    def passing(self, where: Filter | None) -> Mask:
        """For each position, whether the document exists and passes the filter."""
        if where is None:
            return self._live.values
        return np.asarray(self._test(where) & self._live.values)

    def _test(self, where: Filter) -> Mask:
        if isinstance(where, Joined):
            mask = self._test(where.parts[0])
            for part in where.parts[1:]:
                if where.operator == "and":
                    mask &= self._test(part)
                else:
                    mask |= self._test(part)
            return mask
        mask = np.zeros(len(self.keys), dtype=bool)
        if isinstance(where, Compared):
            positions, numbers = self._having((where.key,))
            mask[positions] = _COMPARISONS[where.operator](numbers, where.value)
            return mask
        return self._tagged(where, mask)

    def _tagged(self, where: Tagged, mask: Mask) -> Mask:
        positions, _ = self._having(where.tags)
        mask[positions] = True
        if where.negated:
            return ~mask
        return mask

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


class MemoryIndex:
    """The terms and vectors of all passages. Each has a row, in order of key. Rows of deleted documents stay.

    Vectors are held as 8-bit integers, which take a quarter of the memory and of the time to scan.

    Args:
        database: The file.
        documents: Its documents, which the caller brings up to date first.
    """

    def __init__(self, database: Database, documents: DocumentTable) -> None:
        self._database = database
        self._documents = documents
        self._keys = _GrowingArray(np.int64)
        self._positions = _GrowingArray(np.int64)  # of each row's document
        self._lengths = _GrowingArray(np.uint32)
        self._postings = Postings()
        self._vectors = _GrowingArray(np.int8, 0)
        self._scales = _GrowingArray(np.float32)  # 0 for a row without a vector
        self._seen: State | None = None
        self._last_passage = self._last_vector = 0
        self.live: Mask = np.empty(0, dtype=bool)
        self.average_length = 0.0

    @property
    def keys(self) -> Keys:
        return self._keys.values

    @property
    def lengths(self) -> NDArray[np.uint32]:
        return self._lengths.values

    @property
    def embedded(self) -> Mask:
        """Whether each row has a vector."""
        return np.asarray(self._scales.values > 0)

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

    def frequencies(self, terms: Sequence[int]) -> list[int]:
        """How many passages hold each term."""
        totals = self._postings.frequencies(terms)
        if not self.live.all():  # The postings still have the rows of deleted documents.
            for position in np.flatnonzero(totals).tolist():
                rows, _ = self._postings.lookup(terms[position])
                totals[position] = int(np.count_nonzero(self.live[rows]))
        return totals

    def nearest(self, vector: Vectors, allowed: Mask, limit: int) -> Rows:
        """The allowed rows whose vectors are nearest."""
        rows = np.flatnonzero(allowed & self.embedded)
        if len(rows) <= limit:
            return rows
        query = _quantized(vector[None])[0]
        if len(rows) < len(allowed) // 4:
            products = np.asarray(simsimd.cdist(query, self._vectors.values[rows], "dot"))[0]
        else:
            products = np.asarray(simsimd.cdist(query, self._vectors.values, "dot"))[0][rows]
        return _best(rows, products * self._scales.values[rows], limit)

    def matching(self, weights: dict[int, float], allowed: Mask, limit: int) -> Rows:
        """The allowed rows with the best BM25 scores."""
        scores = np.zeros(len(allowed))
        for term, weight in weights.items():
            rows, counts = self._postings.lookup(term)
            scores[rows] += bm25(counts[:, None], self.lengths[rows], [weight], self.average_length)
        rows = np.flatnonzero(allowed & (scores > 0))
        return _best(rows, scores[rows], limit)

    def counts(self, terms: Sequence[int], rows: Rows) -> NDArray[np.int64]:
        """How often each of the rows holds each of the terms."""
        table = np.zeros((len(rows), len(terms)), dtype=np.int64)
        for column, term in enumerate(terms):
            holding, counts = self._postings.lookup(term)
            if len(holding):
                places = holding.searchsorted(rows).clip(max=len(holding) - 1)
                table[:, column] = counts[places] * (holding[places] == rows)
        return table

    def _load_terms(self) -> None:
        for batch in self._new_terms():
            keys = np.array([key for key, _ in batch])
            sizes = np.array([len(terms.lengths) for _, terms in batch])
            lengths = np.concatenate([terms.lengths for _, terms in batch])
            numbers = np.arange(len(lengths)) - (sizes.cumsum() - sizes).repeat(sizes)
            self._keys.extend(keys.repeat(sizes) + numbers)
            self._positions.extend(self._documents.keys.searchsorted(keys).repeat(sizes))
            self._lengths.extend(lengths)
            self._postings.add(np.concatenate([terms.hashes for _, terms in batch]), lengths)
        self._scales.grow_to(len(self.keys))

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
        if dimensions != self._vectors.values.shape[1]:  # It was unknown until the first vector.
            self._vectors = _GrowingArray(np.int8, dimensions)
        self._vectors.grow_to(len(self.keys))
        for passages, vectors in vectors_after(self._database, self._last_vector, dimensions):
            rows = self.keys.searchsorted(passages)
            self._vectors.values[rows], self._scales.values[rows] = _quantized(vectors)


def vectors_after(database: Database, key: int, dimensions: int) -> Iterator[tuple[Keys, Vectors]]:
    """The vectors that were stored after the one with this key, in batches, with their passages' keys."""
    query = f"SELECT key, passage, vector FROM vectors WHERE key > ? ORDER BY key LIMIT {ROWS_AT_ONCE}"
    while rows := database.query(query, key):
        keys, passages, blobs = zip(*rows, strict=True)
        key = keys[-1]
        yield np.array(passages), as_vectors(blobs, dimensions)


def _quantized(vectors: Vectors) -> tuple[NDArray[np.int8], Vectors]:
    """Each row as integers, and the positive number that scales them back."""
    scales = np.maximum(np.abs(vectors).max(axis=1), 1e-12) / 127
    return np.rint(vectors / scales[:, None]).astype(np.int8), scales


def _best(rows: Rows, scores: NDArray[Any], limit: int) -> Rows:
    if len(rows) <= limit:
        return rows
    return rows[np.argpartition(scores, -limit)[-limit:]]
