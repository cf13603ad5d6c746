"""Finding earlier messages of a conversation."""

import threading
import time
from collections import defaultdict
from collections.abc import Sequence

from nanochain.errors import InputError
from nanochain.models.embedder import Embedder
from nanochain.search.index import vectorIndex
from nanochain.search.memscore import MemScore, checked_memscore

CANDIDATES = 100
NEIGHBOUR_CREDIT = {-1: 0.3, 1: 0.3}


class Recall:
    """An in-memory index that follows a list of (role, message) pairs."""

    def __init__(self, embedder: Embedder | None = None, memscore: MemScore | None = None) -> None:
        self.memscore = checked_memscore(memscore)
        self._index = vectorIndex(embedder=embedder)
        self._indexed: list[tuple[str, str]] = []
        self._lock = threading.Lock()

    def search(self, messages: Sequence[tuple[str, str]], query: str, k: int, *, times: Sequence[float]) -> list[int]:
        """The positions of the `k` best messages, best first. `times` has each message's Unix time."""
        if not isinstance(k, int) or k < 0:
            raise InputError(f"k must be a whole number, 0 or more, not {k!r}.")
        with self._lock:
            listed = list(messages)
            if listed != self._indexed:
                if gone := range(len(listed), len(self._indexed)):
                    self._index.delete_documents(map(str, gone))
                self._index.add_documents([f"{r}: {m}" for r, m in listed], ids=map(str, range(len(listed))))
                self._indexed = listed
            ranked = self._index.rank_documents(query, max(k, CANDIDATES))
        scores: dict[int, float] = defaultdict(float)
        for id, score in ranked:
            for offset, share in {0: 1.0, **NEIGHBOUR_CREDIT}.items():
                if 0 <= int(id) + offset < len(listed):
                    scores[int(id) + offset] += share * score
        if self.memscore:
            now = time.time()
            scores = {at: self.memscore.score(score, now - times[at]) for at, score in scores.items()}
        return sorted(scores, key=lambda at: (scores[at], at), reverse=True)[:k]
