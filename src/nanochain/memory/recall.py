"""Finding earlier messages of a conversation."""

import re
import threading
import time
from collections.abc import Sequence

from nanochain.errors import checked_count
from nanochain.models.embedder import Embedder
from nanochain.search.index import vectorIndex
from nanochain.search.memscore import MemScore, checked_memscore

CANDIDATES = 100
REACH = 2  # A topic lasts a few turns, which often do not name it again.
NEIGHBOUR_SHARE = 0.4
ANSWER_SHARE = 0.8  # for the message that follows a question
SPEAKER_FACTOR = 1.5  # for the messages of someone whom the query names
_QUESTION = re.compile("[?？؟]")

Said = tuple[str, str]


class Recall:
    """An in-memory index that follows a list of (role, message) pairs. A message's id is its position."""

    def __init__(self, embedder: Embedder | None = None, memscore: MemScore | None = None) -> None:
        self.memscore = checked_memscore(memscore)
        self._index = vectorIndex(embedder=embedder)
        self._indexed: list[Said] = []
        self._lock = threading.Lock()

    def search(self, messages: Sequence[Said], query: str, k: int, *, times: Sequence[float]) -> list[int]:
        """The positions of the `k` best messages, best first. `times` has each message's Unix time."""
        if not checked_count("k", k):
            return []
        said = list(messages)
        with self._lock:
            self._follow(said)
            ranked = self._index.rank_documents(query, max(CANDIDATES, 2 * k))
        if not (matches := {int(id): score for id, score in ranked}):
            return []
        scores = _in_context(matches, said, query)
        if self.memscore:
            now = time.time()
            scores = {at: self.memscore.score(score, now - times[at]) for at, score in scores.items()}
        return sorted(scores, key=lambda at: (scores[at], at), reverse=True)[:k]

    def _follow(self, said: list[Said]) -> None:
        if said[: len(self._indexed)] != self._indexed:
            pairs = enumerate(zip(said, self._indexed, strict=False))
            del self._indexed[next((at for at, (new, old) in pairs if new != old), len(said)) :]
        start = len(self._indexed)
        # Ids have no gaps, so the index's size tells what an edit or a failed call has left at the end.
        if (stored := len(self._index)) > len(said):
            self._index.delete_documents(map(str, range(len(said), stored)))
        if new := said[start:]:
            texts = [f"{role}: {message}" if message.strip() else "" for role, message in new]
            self._index.add_documents(texts, ids=map(str, range(start, len(said))))
            self._indexed += new


def _in_context(matches: dict[int, float], said: list[Said], query: str) -> dict[int, float]:
    """Scores for the matches and the messages around them, blanks left out."""
    floor = min(matches.values()) if len(matches) >= CANDIDATES else 0.0  # what the unranked ones score at most
    own = {at: score - floor for at, score in matches.items()}
    credit = dict.fromkeys(own, 0.0)
    for at, score in own.items():
        asks = _QUESTION.search(said[at][1])
        for near in range(max(at - REACH, 0), min(at + REACH + 1, len(said))):
            if near != at:
                share = ANSWER_SHARE if asks and near == at + 1 else NEIGHBOUR_SHARE
                credit[near] = max(credit.get(near, 0.0), share * score)
    named = {role for role in {said[at][0] for at in credit} if _names(query, role)}
    scores = {
        at: (own.get(at, 0.0) + lent) * (SPEAKER_FACTOR if said[at][0] in named else 1)
        for at, lent in credit.items()
        if said[at][1].strip()
    }
    # Borrowed credit never displaces the closest match, so a message is always found by its own words.
    best, top = max(own.values()), max(scores.values(), default=0.0)
    return scores | {at: top * 1.001 for at in scores if own.get(at) == best}


def _names(query: str, role: str) -> bool:
    return re.search(rf"(?<!\w){re.escape(role)}(?!\w)", query, re.IGNORECASE) is not None
