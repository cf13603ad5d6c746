"""The store for an index in memory or in a folder: a ledger, searched through its mirror or Chroma."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from nanochain.search.stores.base import Candidate, Entry, Query, check_dimensions
from nanochain.search.stores.ledger import Keys, Ledger, State
from nanochain.search.stores.mirror import Mask, Mirror

if TYPE_CHECKING:
    from nanochain.search.stores.chroma_index import ChromaIndex

# Up to here, scanning every vector is about as quick as Chroma, misses nothing and needs no building.
EXACT_SCAN_BYTES = 400_000_000
MOST_CHROMA_RESULTS = 5000


def ledger_path(folder: Path, name: str) -> Path:
    return folder / f"{name}.ledger.sqlite3"


class EmbeddedStore(Ledger):
    def __init__(self, folder: Path | None, name: str, embedder: str, engine: str) -> None:
        self.folder = folder
        self._name = name
        self._engine = engine
        self._mirror: Mirror | None = None
        super().__init__(ledger_path(folder, name) if folder else None, embedder)

    def write(self, entries: Sequence[Entry]) -> None:
        super().write(entries)
        with self.transaction():
            if self._uses_chroma(state := self.state()):
                self._chroma.nearest(state, None, 0)

    def candidates(self, query: Query) -> list[Candidate]:
        with self.transaction():
            state = self.state()
            if not state.pieces:
                return []
            check_dimensions(self.place, state.dimensions, len(query.vector))
            mirror = self._fresh_mirror(state)
            allowed = mirror.passing(query.where)
            if not allowed.any():
                return []
            keywords = mirror.keyword_scores(query.terms) * allowed
            matching = np.flatnonzero(keywords)
            near = self._near_rows(state, mirror, allowed, query)
            rows = np.union1d(
                _best(near, mirror.similarities(query.vector, near), query.limit),
                _best(matching, keywords[matching], query.limit),
            )
            documents = mirror.documents[rows]
            names = self.names(documents)
            columns = documents, mirror.numbers[rows], mirror.similarities(query.vector, rows), keywords[rows]
            return [
                Candidate(*names[document], number, similarity, score)
                for document, number, similarity, score in zip(*(c.tolist() for c in columns), strict=True)
            ]

    def close(self) -> None:
        with self._lock:
            if chroma := vars(self).pop("_chroma", None):
                chroma.close()
            self._mirror = None
            super().close()

    def _fresh_mirror(self, state: State) -> Mirror:
        # Set aside meanwhile, so that an interrupt cannot leave half an update in use.
        mirror, self._mirror = self._mirror, None
        with_vectors = not self._uses_chroma(state)
        if not mirror or not mirror.can_follow(state, with_vectors):
            mirror = Mirror(self, state, with_vectors)
        mirror.catch_up(state)
        self._mirror = mirror
        return mirror

    def _near_rows(self, state: State, mirror: Mirror, allowed: Mask, query: Query) -> Keys:
        """The rows worth comparing with the query: Chroma's picks if enough pass the filter, else all."""
        rows = np.flatnonzero(allowed)
        wanted = 2 * query.limit * state.pieces // len(rows)
        if self._uses_chroma(state) and wanted <= min(len(rows), MOST_CHROMA_RESULTS):
            keys = self._chroma.nearest(state, query.vector, wanted)
            if keys is not None and len(picks := rows[np.isin(mirror.keys[rows], keys)]) >= query.limit:
                return picks
        return rows

    def _uses_chroma(self, state: State) -> bool:
        if not self.folder or self._engine == "exact":
            return False
        return self._engine == "chroma" or state.pieces * state.dimensions * 4 > EXACT_SCAN_BYTES

    @cached_property
    def _chroma(self) -> "ChromaIndex":
        from nanochain.search.stores.chroma_index import ChromaIndex

        return ChromaIndex(Path(self.place, f"{self._name}.chroma"), self)


def _best(rows: Keys, scores: NDArray[Any], limit: int) -> Keys:
    if len(rows) <= limit:
        return rows
    return rows[np.argpartition(scores, -limit)[-limit:]]
