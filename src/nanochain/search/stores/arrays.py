"""Keyword search, vector search and filters on arrays in memory, wherever the passages are stored."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache, reduce
from typing import Any

import numpy as np
import simsimd
from numpy.typing import DTypeLike, NDArray

from nanochain._core.batches import batches_by_weight
from nanochain.models.embedder import Vectors
from nanochain.search.filters import Compared, Filter, Joined, Tagged
from nanochain.search.keywords import bm25, hashes_and_lengths

# A posting is one 64-bit number: the term's hash, the row, and then the count.
_COUNT_BITS = 5
MAX_COUNT = 2**_COUNT_BITS - 1  # BM25 hardly tells higher counts apart.
MAX_MERGED = 1 << 23  # Longer runs are not merged, which bounds the pause and the memory that a merge takes.
TERM_BYTES_AT_ONCE = 1 << 23
CACHED_TESTS = 256
SAMPLED_ONE_IN = 32

Keys = NDArray[np.int64]
Rows = NDArray[np.int64]
Mask = NDArray[np.bool_]


class Postings:
    """An inverted index: which rows hold a term, and how often. Rows are numbered from 0, up to 134 million."""

    def __init__(self) -> None:
        self._runs: list[NDArray[np.uint64]] = []  # Each is sorted, and holds later rows than the one before.
        self._rows = 0

    def add(self, hashes: NDArray[np.uint32], lengths: NDArray[np.uint32]) -> None:
        """Add a row for each length, with that many of the hashes."""
        rows = np.arange(self._rows, self._rows + len(lengths), dtype=np.uint64)
        self._rows += len(lengths)
        uses: NDArray[Any] = hashes.astype(np.uint64) << 32 | (rows << _COUNT_BITS).repeat(lengths)
        run, counts = np.unique(uses, return_counts=True)
        run |= np.minimum(counts, MAX_COUNT).astype(np.uint64)
        # Merging runs of like size keeps them few, without sorting everything after each small write.
        while self._runs and len(self._runs[-1]) <= min(2 * len(run), MAX_MERGED - len(run)):
            run = np.concatenate([self._runs.pop(), run])
            run.sort()
        self._runs.append(run)

    def lookup(self, term: int) -> tuple[Rows, Rows]:
        """Return the rows that hold the term, in rising order, and how often each holds it."""
        bounds = np.array([term << 32, term << 32 | 0xFFFFFFFF], dtype=np.uint64)
        parts = [bounds[:0]]
        for run in self._runs:
            start, end = run.searchsorted(bounds)
            parts.append(run[start:end])
        found = (np.concatenate(parts) - bounds[0]).view(np.int64)
        return found >> _COUNT_BITS, found & MAX_COUNT


class GrowingArray:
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


class DocumentFilter:
    """Applies filters to one version of an index.

    Args:
        keys: Its documents' keys, in rising order.
        having: Returns the keys of the documents that have one of a test's tags, or pass a comparison.
    """

    def __init__(self, keys: Keys, having: Callable[[Tagged | Compared], Keys]) -> None:
        self._keys = keys
        self._positions = lru_cache(CACHED_TESTS)(lambda test: keys.searchsorted(having(test)))

    def passing(self, where: Filter) -> Keys:
        """The keys of the documents that pass."""
        return self._keys[self._mask(where)]

    def _mask(self, where: Filter) -> Mask:
        if isinstance(where, Joined):
            join = np.logical_and if where.operator == "and" else np.logical_or
            return reduce(join, map(self._mask, where.parts))
        mask = np.zeros(len(self._keys), dtype=bool)
        mask[self._positions(where)] = True
        return ~mask if isinstance(where, Tagged) and where.negated else mask


class MemoryIndex:
    """The terms and vectors of passages, each in a row. Rows of deleted documents stay.

    A document's key is that of its first passage, and its other passages follow. Vectors are held as 8-bit integers,
    which take a quarter of the memory and of the time to scan.

    Attributes:
        live: Whether each row's document exists.
        average_length: The mean length of the live rows.
    """

    def __init__(self) -> None:
        self._keys = GrowingArray(np.int64)
        self._owners = GrowingArray(np.int64)
        self._lengths = GrowingArray(np.uint32)
        self._postings = Postings()
        self._vectors = GrowingArray(np.int8, 0)
        self._scales = GrowingArray(np.float32)  # 0 for a row without a vector
        self.live: Mask = np.empty(0, dtype=bool)
        self.average_length = 0.0

    @property
    def keys(self) -> Keys:
        return self._keys.values

    @property
    def embedded(self) -> Mask:
        """Whether each row has a vector."""
        return np.asarray(self._scales.values > 0)

    def is_mostly_deleted(self) -> bool:
        return len(self.live) > 2 * int(np.count_nonzero(self.live))

    def update(self, added: Iterable[tuple[int, int, bytes]], removed: Sequence[int]) -> None:
        """Add documents, given in rising order as a key, a number of passages and terms. Remove others by key."""
        for batch in batches_by_weight(added, lambda document: len(document[2]), TERM_BYTES_AT_ONCE):
            keys, passages, terms = zip(*batch, strict=True)
            hashes, lengths = hashes_and_lengths(list(terms))
            owners, sizes = np.repeat(keys, passages), np.array(passages)
            self._owners.extend(owners)
            self._keys.extend(owners + np.arange(len(owners)) - (sizes.cumsum() - sizes).repeat(sizes))
            self._lengths.extend(lengths)
            self._postings.add(hashes, lengths)
        self._scales.grow_to(len(self.keys))
        self._vectors.grow_to(len(self.keys))
        self.live = np.concatenate([self.live, np.ones(len(self.keys) - len(self.live), dtype=bool)])
        self.live &= ~self.rows_of(np.array(removed, dtype=np.int64))
        self.average_length = float(self._lengths.values.sum(where=self.live)) / max(int(self.live.sum()), 1)

    def rows_of(self, documents: Keys) -> Mask:
        """Whether each row is a live one of these documents."""
        return np.asarray(np.isin(self._owners.values, documents) & self.live)

    def located(self, rows: Rows) -> list[tuple[int, int]]:
        """For each row, its document's key and its number in that document."""
        owners = self._owners.values[rows]
        return list(zip(owners.tolist(), (self.keys[rows] - owners).tolist(), strict=True))

    def set_vectors(self, rows: Rows, vectors: Vectors) -> None:
        if vectors.shape[1] != self._vectors.values.shape[1]:  # It was unknown until the first vector.
            self._vectors = GrowingArray(np.int8, vectors.shape[1])
            self._vectors.grow_to(len(self.keys))
        self._vectors.values[rows], self._scales.values[rows] = _quantized(vectors)

    def frequencies(self, terms: Sequence[int]) -> list[int]:
        """How many passages hold each term."""
        return [int(np.count_nonzero(self.live[self._postings.lookup(term)[0]])) for term in terms]

    def nearest(self, vector: Vectors, allowed: Mask, limit: int) -> Rows:
        """The allowed rows whose vectors are nearest."""
        usable = allowed & self.embedded
        count = np.count_nonzero(usable)
        if count <= limit:
            return np.flatnonzero(usable)
        if count >= len(usable) // 4:  # Scoring every row is then quicker than copying those that are usable.
            return _best(self._similarities(vector, slice(None)), usable, limit)
        rows = np.flatnonzero(usable)
        return rows[_best(self._similarities(vector, rows), usable[rows], limit)]

    def matching(self, weights: dict[int, float], allowed: Mask, limit: int) -> Rows:
        """The allowed rows with the best BM25 scores."""
        scores = np.zeros(len(allowed))
        for term, weight in weights.items():
            rows, counts = self._postings.lookup(term)
            scores[rows] += bm25(counts[:, None], self._lengths.values[rows], [weight], self.average_length)
        return _best(scores, allowed & (scores > 0), limit)

    def counts(self, terms: Sequence[int], rows: Rows) -> list[tuple[int, list[int]]]:
        """For each row, its length and how often it holds each of the terms."""
        table = np.zeros((len(rows), len(terms)), dtype=np.int64)
        for column, term in enumerate(terms):
            holding, counts = self._postings.lookup(term)
            if len(holding):
                places = holding.searchsorted(rows).clip(max=len(holding) - 1)
                table[:, column] = counts[places] * (holding[places] == rows)
        return list(zip(self._lengths.values[rows].tolist(), table.tolist(), strict=True))

    def _similarities(self, vector: Vectors, rows: Rows | slice) -> Vectors:
        """Numbers in the order of the rows' cosines with the vector."""
        query, _ = _quantized(vector[None])
        products = simsimd.cdist(query, self._vectors.values[rows], "dot", out_dtype="float32")
        return np.asarray(np.asarray(products)[0] * self._scales.values[rows])


def union(first: Rows, second: Rows) -> Rows:
    """What `np.union1d` gives, without the 20 ms of imports that it costs a new process."""
    return np.array(sorted({*first.tolist(), *second.tolist()}), dtype=np.int64)


def _quantized(vectors: Vectors) -> tuple[NDArray[np.int8], Vectors]:
    """Each row as integers, and the positive number that scales them back."""
    scales = np.maximum(np.abs(vectors).max(axis=1), 1e-12) / 127
    return np.rint(vectors / scales[:, None]).astype(np.int8), scales


def _best(scores: NDArray[Any], usable: Mask, limit: int) -> Rows:
    """The usable positions with the highest scores."""
    sample = scores[::SAMPLED_ONE_IN][usable[::SAMPLED_ONE_IN]]
    if len(sample) > limit:  # Whatever is below the best of a sample is not among the best of all.
        usable = usable & (scores >= np.partition(sample, -limit)[-limit])
    rows = np.flatnonzero(usable)
    if len(rows) <= limit:
        return rows
    return rows[np.argpartition(scores[rows], -limit)[-limit:]]
