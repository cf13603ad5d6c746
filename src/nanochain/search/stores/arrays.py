"""Keyword search, vector search and filters on arrays in memory, wherever the passages are stored."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import simsimd
from numpy.typing import DTypeLike, NDArray

from nanochain.models.embedder import Vectors
from nanochain.search.filters import Compared, Filter, Joined
from nanochain.search.keywords import bm25

# A posting is one 64-bit number: the term's hash, the row, and then the count.
_COUNT_BITS = 5
MAX_COUNT = 2**_COUNT_BITS - 1  # BM25 hardly tells higher counts apart.
MAX_MERGED = 1 << 23  # Longer runs are not merged, which bounds the pause and the memory that a merge takes.

Rows = NDArray[np.int64]

SAMPLED_ONE_IN = 32
Mask = NDArray[np.bool_]
_COMPARISONS = {">": np.greater, ">=": np.greater_equal, "<": np.less, "<=": np.less_equal}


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

    def frequencies(self, terms: Sequence[int]) -> list[int]:
        """Return how many rows hold each term."""
        starts = np.array(terms, dtype=np.uint64) << 32
        totals = np.zeros(len(terms), dtype=np.int64)
        for run in self._runs:
            totals += run.searchsorted(starts | 0xFFFFFFFF) - run.searchsorted(starts)
        return list(totals.tolist())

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


def passing_mask(
    where: Filter, size: int, having: Callable[[tuple[str, ...]], tuple[Rows, NDArray[np.float64]]]
) -> Mask:
    """For each document's position, whether it passes the filter.

    Args:
        where: The filter.
        size: How many documents there are.
        having: Returns the position and number of each document that has one of these tags or number keys.
    """
    if isinstance(where, Joined):
        mask = passing_mask(where.parts[0], size, having)
        for part in where.parts[1:]:
            if where.operator == "and":
                mask &= passing_mask(part, size, having)
            else:
                mask |= passing_mask(part, size, having)
        return mask
    mask = np.zeros(size, dtype=bool)
    if isinstance(where, Compared):
        positions, numbers = having((where.key,))
        mask[positions] = _COMPARISONS[where.operator](numbers, where.value)
        return mask
    positions, _ = having(where.tags)
    mask[positions] = True
    if where.negated:
        return ~mask
    return mask


class PassageArrays:
    """The terms and vectors of passages, each in a row. Rows of deleted documents stay.

    Vectors are held as 8-bit integers, which take a quarter of the memory and of the time to scan.

    Attributes:
        live: Whether each row's document exists. A subclass keeps this up to date.
        average_length: The mean length of the live rows, likewise.
    """

    def __init__(self) -> None:
        self._lengths = GrowingArray(np.uint32)
        self._postings = Postings()
        self._vectors = GrowingArray(np.int8, 0)
        self._scales = GrowingArray(np.float32)  # 0 for a row without a vector
        self.live: Mask = np.empty(0, dtype=bool)
        self.average_length = 0.0

    @property
    def lengths(self) -> NDArray[np.uint32]:
        return self._lengths.values

    @property
    def embedded(self) -> Mask:
        """Whether each row has a vector."""
        return np.asarray(self._scales.values > 0)

    def add_rows(self, hashes: NDArray[np.uint32], lengths: NDArray[np.uint32]) -> None:
        """Add a row for each length, with that many of the hashes and no vector."""
        self._lengths.extend(lengths)
        self._postings.add(hashes, lengths)
        self._scales.grow_to(len(self.lengths))
        self._vectors.grow_to(len(self.lengths))

    def set_vectors(self, rows: Rows, vectors: Vectors) -> None:
        if vectors.shape[1] != self._vectors.values.shape[1]:  # It was unknown until the first vector.
            self._vectors = GrowingArray(np.int8, vectors.shape[1])
            self._vectors.grow_to(len(self.lengths))
        self._vectors.values[rows], self._scales.values[rows] = _quantized(vectors)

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
            scores[rows] += bm25(counts[:, None], self.lengths[rows], [weight], self.average_length)
        return _best(scores, allowed & (scores > 0), limit)

    def counts(self, terms: Sequence[int], rows: Rows) -> NDArray[np.int64]:
        """How often each of the rows holds each of the terms."""
        table = np.zeros((len(rows), len(terms)), dtype=np.int64)
        for column, term in enumerate(terms):
            holding, counts = self._postings.lookup(term)
            if len(holding):
                places = holding.searchsorted(rows).clip(max=len(holding) - 1)
                table[:, column] = counts[places] * (holding[places] == rows)
        return table

    def _similarities(self, vector: Vectors, rows: Rows | slice) -> Vectors:
        """Numbers in the order of the rows' cosines with the vector."""
        query, _ = _quantized(vector[None])
        products = simsimd.cdist(query, self._vectors.values[rows], "dot", out_dtype="float32")
        return np.asarray(np.asarray(products)[0] * self._scales.values[rows])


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
