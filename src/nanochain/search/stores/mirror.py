"""A ledger's vectors and terms as arrays in memory, which is where they are searched."""

import weakref
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nanochain.models.embedder import Vectors
from nanochain.search.filters import Compared, Filter, Joined, Tagged
from nanochain.search.keywords import Statistics, saturation, term_weights
from nanochain.search.stores.ledger import Keys, Ledger, State, as_vectors, term_hashes

CACHED_TESTS = 64

Mask = NDArray[np.bool_]


class Mirror:
    """One row for each piece, in order of key. Rows of deleted documents stay, with `live` false.

    Use it inside a transaction of the ledger, which also keeps threads apart.
    """

    def __init__(self, ledger: Ledger, state: State, with_vectors: bool) -> None:
        self._ledger: Ledger = weakref.proxy(ledger)  # No cycle, so a dropped index frees its memory at once.
        self._seen = state._replace(last_piece=0)
        self._with_vectors = with_vectors
        self._size = 0
        self._table: NDArray[np.int64] = np.empty((4, 0), dtype=np.int64)
        self._vectors: Vectors = np.empty((0, state.dimensions if with_vectors else 0), dtype=np.float32)
        self.live: Mask = np.empty(0, dtype=bool)
        # Sorted runs of `term hash << 32 | row`, one item for each use of a term.
        self._postings: list[NDArray[np.uint64]] = []
        self._tested: dict[Tagged | Compared, Mask] = {}
        self.keys, self.documents, self.numbers, self._lengths = self._table

    def can_follow(self, state: State, with_vectors: bool) -> bool:
        """Whether catching up is possible, and better than starting again."""
        return (
            (state.uid, with_vectors) == (self._seen.uid, self._with_vectors)
            and state.last_piece >= self._seen.last_piece
            and self._size <= 2 * state.pieces
        )

    def catch_up(self, state: State) -> None:
        if state != self._seen:
            self._tested.clear()
        if state.removals != self._seen.removals:
            self.live = self._rows_of(self._ledger.documents())
        if state.last_piece > self._seen.last_piece:
            self._append(state.pieces - int(self.live.sum()))
        self._seen = state

    def passing(self, where: Filter | None) -> Mask:
        """The live rows that pass the filter."""
        if where is None:
            return self.live
        if isinstance(where, Joined):
            join = np.logical_and if where.operator == "and" else np.logical_or
            rows = self.passing(where.parts[0])
            for part in where.parts[1:]:
                rows = join(rows, self.passing(part))
            return rows
        if where not in self._tested:
            if len(self._tested) == CACHED_TESTS:
                del self._tested[next(iter(self._tested))]
            self._tested[where] = self._rows_of(self._ledger.documents(where))
        rows = self._tested[where]
        return self.live & ~rows if isinstance(where, Tagged) and where.negated else rows

    def similarities(self, vector: Vectors, rows: Keys) -> Vectors:
        """The cosine of each of these rows, which are in rising order."""
        if not self._with_vectors:
            batches = np.array_split(self.keys[rows], len(rows) // 4096 + 1)
            return np.concatenate([np.vecdot(self._ledger.vectors_at(keys), vector) for keys in batches])
        # vecdot stays on one core. A matrix product starts threads, which stall when the cores are busy.
        if len(rows) < self._size // 8:
            return np.asarray(np.vecdot(self._vectors[rows], vector))
        return np.asarray(np.vecdot(self._vectors[: self._size], vector)[rows])

    def keyword_scores(self, query: Mapping[str, float]) -> NDArray[np.float64]:
        """The BM25 score of every row."""
        scores = np.zeros(self._size)
        hashes = term_hashes(list(query)).tolist()
        uses = {term: self._uses(hash) for term, hash in zip(query, hashes, strict=True)}
        passages = self._seen.pieces
        average = float(self._lengths.sum(where=self.live)) / passages
        statistics = Statistics(passages, average, {term: len(rows) for term, (rows, _) in uses.items()})
        for term, weight in term_weights(query, statistics).items():
            rows, counts = uses[term]
            scores[rows] += weight * saturation(counts, self._lengths[rows], average)
        return scores

    def _uses(self, hash: int) -> tuple[Keys, Keys]:
        """The live rows that hold a term, and how often each does."""
        bounds = np.array([hash << 32, hash << 32 | 0xFFFFFFFF], dtype=np.uint64)
        found = np.concatenate([run[slice(*run.searchsorted(bounds))] for run in self._postings])
        rows = (found - bounds[0]).view(np.int64)
        firsts = np.flatnonzero(np.diff(rows, prepend=-1))
        rows, counts = rows[firsts], np.diff(firsts, append=len(rows))
        live = self.live[rows]
        return rows[live], counts[live]

    def _rows_of(self, documents: Keys) -> Mask:
        chosen = np.zeros(max(documents.max(initial=0), self.documents.max(initial=0)) + 1, dtype=bool)
        chosen[documents] = True
        return chosen[self.documents]

    def _append(self, count: int) -> None:
        self._reserve(self._size + count)
        postings: list[NDArray[Any]] = [np.empty(0, dtype=np.uint64)]
        columns = "document, number, terms, " + ("vector" if self._with_vectors else "NULL")
        for keys, documents, numbers, terms, vectors in self._ledger.pieces_after(self._seen.last_piece, columns):
            start, self._size = self._size, self._size + len(keys)
            lengths = [len(hashes) // 4 for hashes in terms]
            self._table[:, start : self._size] = keys, documents, numbers, lengths
            if self._with_vectors:
                self._vectors[start : self._size] = as_vectors(vectors)
            hashes = np.frombuffer(b"".join(terms), dtype="<u4").astype(np.uint64)
            postings.append(hashes << 32 | np.arange(start, self._size, dtype=np.uint64).repeat(lengths))
        # Merging runs of like size keeps them few, without sorting everything after each small write.
        while self._postings and len(self._postings[-1]) <= 2 * sum(map(len, postings)):
            postings.append(self._postings.pop())
        self._postings.append(np.concatenate(postings))
        self._postings[-1].sort()
        self.live = np.concatenate([self.live, np.ones(count, dtype=bool)])
        self.keys, self.documents, self.numbers, self._lengths = self._table[:, : self._size]

    def _reserve(self, rows: int) -> None:
        if rows > len(self._vectors):
            room = rows + rows // 2
            table = np.empty((4, room), dtype=np.int64)
            vectors = np.empty((room, self._vectors.shape[1]), dtype=np.float32)
            table[:, : self._size] = self._table[:, : self._size]
            vectors[: self._size] = self._vectors[: self._size]
            self._table, self._vectors = table, vectors
