"""Scoring stored tools for a request.

Documents are ranked file first, to find one answer. A request to tools is often several wishes and their
arguments, so here every matching word adds to a tool's score, however long the request is.
"""

from collections import defaultdict

import numpy as np

from nanochain.models.embedder import Embedder, Vectors
from nanochain.models.local_embedder import LocalEmbedder
from nanochain.search.filters import Filter
from nanochain.search.keywords import bm25, idf
from nanochain.search.query import ParsedQuery, QueryParser
from nanochain.search.ranking import keyword_share
from nanochain.search.stores.base import Candidate, PassageKey, Query, Store

SHORTLIST = 20
FULL_MATCH_WORDS = 5  # A tool that alone has this many of the request's words gets a keyword score of about 1.
WORD_WEIGHT = 0.3

Scores = dict[str, float]


class ToolRanker:
    """Ranks the tools in a store. Each is a document whose first passage is its name and description."""

    def __init__(self, store: Store, embedder: Embedder, keyword_weight: float) -> None:
        self._store = store
        self._embedder = embedder
        self._keyword_weight = keyword_weight
        self._parser = QueryParser()

    def rank(self, query: str, vector: Vectors, k: int, where: Filter | None) -> Scores:
        """Return the scores, by id, of the best `k` tools or more, if so many pass the filter."""
        wanted = max(SHORTLIST, k)
        keywords = self._parser.parse(query, self._store)
        candidates = self._candidates(vector, keywords, where, wanted)
        if not candidates:
            return {}

        scores: Scores = {}
        for candidate, score in zip(candidates, self._passage_scores(query, keywords, candidates), strict=True):
            scores[candidate.id] = max(score, scores.get(candidate.id, score))
        shortlist = sorted(scores, key=lambda id: (-scores[id], id))[:wanted]

        revisions = {candidate.id: candidate.revision for candidate in candidates}
        credit = self._word_credit(query, [revisions[id] for id in shortlist])
        return {id: max(scores[id] + credit.get(revisions[id], 0.0), 0.0) for id in shortlist}

    def _candidates(self, vector: Vectors, keywords: ParsedQuery, where: Filter | None, tools: int) -> list[Candidate]:
        limit = 2 * tools
        terms = keywords.terms | keywords.name_terms
        while True:
            candidates = self._store.candidates(Query(vector, terms, where, limit))
            if len(candidates) < limit or len({candidate.id for candidate in candidates}) >= tools:
                return candidates
            limit *= 4  # A few tools with many passages took all the places.

    def _passage_scores(self, query: str, keywords: ParsedQuery, candidates: list[Candidate]) -> list[float]:
        # A word in the tool's name counts once more. That is also how "youtube" finds `YouTube`, which is split.
        text_columns = len(keywords.terms)
        counts = keywords.counts([candidate.counts[:text_columns] for candidate in candidates])
        counts += keywords.name_counts([candidate.counts[text_columns:] for candidate in candidates])
        lengths = np.array([candidate.length for candidate in candidates])
        statistics = keywords.statistics
        full_match = FULL_MATCH_WORDS * idf(1, max(statistics.passages, 1))
        by_keyword = bm25(counts, lengths, keywords.rarity / full_match, statistics.average_length)
        by_meaning = np.array([candidate.similarity or 0.0 for candidate in candidates])

        share = keyword_share(self._keyword_weight, self._embedder.familiarity(query), by_meaning.tolist())
        scores: list[float] = (share * by_keyword + (1 - share) * by_meaning).tolist()
        return scores

    def _word_credit(self, query: str, revisions: list[str]) -> dict[str, float]:
        """Lift each tool by the word of the request that singles it out most.

        A sentence's vector blurs its details and its second wish, while keywords miss "pizza" in "restaurants".
        """
        if not isinstance(self._embedder, LocalEmbedder):  # A hosted model gives no vectors for single tokens.
            return {}
        tokens = self._embedder.token_vectors(query)
        tools = self._tool_vectors(revisions)
        if tokens is None or not tools:
            return {}
        matrix = np.stack(list(tools.values()))
        if matrix.shape[1] != tokens.shape[1]:  # The model joins several poolings.
            return {}
        similarities = tokens @ matrix.T
        above_average = similarities - similarities.mean(axis=1, keepdims=True)
        credit = WORD_WEIGHT * self._embedder.familiarity(query) * above_average.max(axis=0)
        return dict(zip(tools, credit.tolist(), strict=True))

    def _tool_vectors(self, revisions: list[str]) -> dict[str, Vectors]:
        """Return the mean of each tool's first two passages, which are usually its description and its parameters."""
        keys = [PassageKey(revision, number) for revision in revisions for number in (0, 1)]
        found = defaultdict(list)
        for key, vector in self._store.vectors(keys).items():
            found[key.revision].append(vector)
        return {revision: np.mean(vectors, axis=0) for revision, vectors in found.items()}
