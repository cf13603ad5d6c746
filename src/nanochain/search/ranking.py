"""The one ranking: a store's candidates, ordered by vector and keyword scores together."""

from collections.abc import Sequence

import numpy as np

from nanochain.search.stores.base import Candidate

KEYWORD_WEIGHT = 0.5
CANDIDATES = 100  # by vector, and as many by keyword

Ranked = list[tuple[Candidate, float]]


def rank(candidates: Sequence[Candidate], keyword_weight: float) -> Ranked:
    """The candidates with their scores from 0 to 1, best first."""
    if not candidates:
        return []
    candidates = sorted(candidates)  # Ties then fall the same way on every store.
    similarity = np.array([candidate.similarity for candidate in candidates])
    keywords = np.array([candidate.keywords for candidate in candidates])
    similarity = (similarity - similarity.min()) / max(np.ptp(similarity), 1e-6)
    scores = (1 - keyword_weight) * similarity + keyword_weight * keywords / max(keywords.max(), 1e-6)
    order = np.argsort(-scores, kind="stable")
    return [(candidates[i], score) for i, score in zip(order.tolist(), scores[order].tolist(), strict=True)]


def best_of_each_document(ranked: Ranked) -> Ranked:
    best: dict[str, tuple[Candidate, float]] = {}
    for item in ranked:
        best.setdefault(item[0].id, item)
    return list(best.values())
