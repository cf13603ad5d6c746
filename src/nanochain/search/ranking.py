"""The one ranking: a store's candidates, ordered by vector and keyword scores together."""

from collections.abc import Sequence

from nanochain.search.stores.base import Candidate

KEYWORD_WEIGHT = 0.5
CANDIDATES = 100  # by vector, and as many by keyword

Ranked = list[tuple[Candidate, float]]


def rank(candidates: Sequence[Candidate], keyword_weight: float) -> Ranked:
    """The candidates with their scores from 0 to 1, best first.

    A score is a weighted mean of the cosine and the share of the query that keywords match. Neither is scaled
    to the best candidate, so one chance word in common does not outrank a passage that means the same.
    """
    if not candidates:
        return []
    # Some embedders put every cosine near 1. Their small differences must count for as much as others' do.
    floor = min(max(min(candidate.similarity for candidate in candidates), 0.5), 0.85)
    vector_weight = (1 - keyword_weight) * 0.5 / (1 - floor)
    share = keyword_weight / (keyword_weight + vector_weight)
    scores = {(c.revision, c.number): (1 - share) * c.similarity + share * c.keywords for c in candidates}
    top = max(1, *scores.values())

    def lifted(candidate: Candidate) -> float:
        """An answer often runs on past a cut, so a passage rises halfway to a better neighbour."""
        revision, number = candidate.revision, candidate.number
        own = scores[revision, number]
        best = max(own, scores.get((revision, number - 1), own), scores.get((revision, number + 1), own))
        return (own + best) / 2 / top

    ordered = sorted((-lifted(candidate), candidate) for candidate in candidates)  # Ties fall by id.
    return [(candidate, max(0.0, -score)) for score, candidate in ordered]


def best_of_each_document(ranked: Ranked) -> Ranked:
    best: dict[str, tuple[Candidate, float]] = {}
    for item in ranked:
        best.setdefault(item[0].id, item)
    return list(best.values())
