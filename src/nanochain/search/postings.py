"""An inverted index in memory: which rows hold a term, and how often."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

# A posting is one 64-bit number: the term's hash, the row, and then the count.
_COUNT_BITS = 5
MAX_COUNT = 2**_COUNT_BITS - 1  # BM25 hardly tells higher counts apart.
MAX_MERGED = 1 << 23  # Longer runs are not merged, which bounds the pause and the memory that a merge takes.

Rows = NDArray[np.int64]


class Postings:
    """Rows are numbered from 0 in the order in which they are added, up to 134 million."""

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
