"""Finding earlier messages of a conversation."""

import re
import time
from collections.abc import Sequence

from nanochain.errors import checked_count
from nanochain.memory.conversation import Turn
from nanochain.models.embedder import Embedder
from nanochain.search.index import vectorIndex
from nanochain.search.memscore import MemScore, checked_memscore

CANDIDATES = 100
REACH = 2  # A topic lasts a few turns, which often do not name it again.
NEIGHBOUR_SHARE = 0.5  # How much of a match's score the next message on each side gets. It falls with distance.
SPEAKER_FACTOR = 1.5  # For the messages of someone whom the query names.


class Recall:
    """An in-memory index of a conversation, in which a message's id is its position. Not thread-safe."""

    def __init__(self, embedder: Embedder | None = None, memscore: MemScore | None = None) -> None:
        self._memscore = checked_memscore(memscore)
        self._index = vectorIndex(embedder=embedder)
        self._indexed: tuple[Turn, ...] = ()

    def search(self, turns: tuple[Turn, ...], query: str, k: int) -> list[Turn]:
        """Return the `k` best of the conversation's messages, best first."""
        if checked_count("k", k) == 0:
            return []
        self._update_index(turns)
        matches = {int(id): score for id, score in self._index.rank_documents(query, max(CANDIDATES, 2 * k))}
        if not matches:
            return []
        scores = _scores_in_context(matches, turns, query)
        if self._memscore:
            now = time.time()
            for position, score in scores.items():
                scores[position] = self._memscore.score(score, now - turns[position].time)
        best = sorted(scores, key=lambda position: (scores[position], position), reverse=True)
        return [turns[position] for position in best[:k]]

    def _update_index(self, turns: tuple[Turn, ...]) -> None:
        unchanged = min(len(turns), len(self._indexed))
        if turns[:unchanged] != self._indexed[:unchanged]:
            unchanged = next(position for position, turn in enumerate(turns) if turn != self._indexed[position])
        self._indexed = turns[:unchanged]
        # Ids have no gaps, so the index's size tells what a deletion or a failed call has left at the end.
        stored = len(self._index)
        if stored > len(turns):
            self._index.delete_documents(map(str, range(len(turns), stored)))
        if unchanged < len(turns):
            texts = [f"{turn.role}: {turn.text}" if turn.text.strip() else "" for turn in turns[unchanged:]]
            self._index.add_documents(texts, ids=map(str, range(unchanged, len(turns))))
        self._indexed = turns


def _scores_in_context(matches: dict[int, float], turns: Sequence[Turn], query: str) -> dict[int, float]:
    """Score the matches and the messages around them, by position. Blank messages are left out."""
    floor = min(matches.values()) if len(matches) >= CANDIDATES else 0.0  # No unranked message scores more.
    own = {position: score - floor for position, score in matches.items()}
    credit = dict.fromkeys(own, 0.0)  # What each message borrows from the best match near it.
    for position, score in own.items():
        for near in range(max(position - REACH, 0), min(position + REACH + 1, len(turns))):
            if near != position:
                credit[near] = max(credit.get(near, 0.0), score * NEIGHBOUR_SHARE / abs(near - position))

    roles = {turns[position].role for position in credit}
    named = {role for role in roles if re.search(rf"(?<!\w){re.escape(role)}(?!\w)", query, re.IGNORECASE)}
    scores = {}
    for position, borrowed in credit.items():
        if turns[position].text.strip():
            scores[position] = own.get(position, 0.0) + borrowed
            if turns[position].role in named:
                scores[position] *= SPEAKER_FACTOR

    # Borrowed credit never displaces the closest match, so a message is always found by its own words.
    closest = max(own.values())
    top = max(scores.values(), default=0.0) or 1.0  # All are 0 if every match has the same score.
    for position in scores:
        if own.get(position) == closest:
            scores[position] = top * 1.001
    return scores
