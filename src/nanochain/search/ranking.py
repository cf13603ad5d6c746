"""The one ranking: a store's candidates, ordered by vector and keyword scores together."""

from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from nanochain.models.embedder import Embedder, query_vector
from nanochain.search.filters import Filter
from nanochain.search.keywords import bm25
from nanochain.search.query import QueryParser
from nanochain.search.stores.base import PassageKey, Query, Store
from nanochain.search.writing import Writer

KEYWORD_WEIGHT = 0.5
CANDIDATES = 100  # by vector, and as many by keyword
CACHED_QUERIES = 512


class Hit(NamedTuple):
    """A ranked passage."""

    id: str
    revision: str
    number: int
    score: float


class Ranker:
    def __init__(self, embedder: Embedder) -> None:
        self.embedder = embedder
        self.parser = QueryParser()
        self.query_vector = lru_cache(CACHED_QUERIES)(partial(query_vector, embedder))

    def rank(self, store: Store, query: str, where: Filter | None, limit: int, keyword_weight: float) -> list[Hit]:
        keywords = self.parser.parse(query, store)
        vector = self.query_vector(query)
        found = store.candidates(Query(vector, keywords.terms, where, limit))
        if not found:
            return []
        counts = keywords.word_counts([c.counts for c in found])
        if keywords.name_terms:
            named = store.candidates(Query(None, keywords.name_terms, where, limit))
            names = dict(zip([c.id for c in named], keywords.name_counts([c.counts for c in named]), strict=True))
            for row, c in zip(counts, found, strict=True):
                row += names.get(c.id, 0)
        matches = bm25(
            counts, np.array([c.length for c in found]), keywords.weights, keywords.statistics.average_length
        )
        missing = [PassageKey(c.revision, c.number) for c in found if c.similarity is None]
        if missing:
            store.add_vectors(Writer(store, self.embedder).embed_stored(missing))
            return self.rank(store, query, where, limit, keyword_weight)
        cosines = np.array([c.similarity for c in found])
        weight = 1 - (1 - keyword_weight) * max(self.embedder.familiarity(query), 0.1)
        floor = min(max(cosines.min(), 0.5), 0.85)
        share = weight / (weight + (1 - weight) * 0.5 / (1 - floor))
        mixed = ((1 - share) * cosines + share * matches).tolist()
        scores = {(c.revision, c.number): s for c, s in zip(found, mixed, strict=True)}
        top = max(1, *mixed)
        hits = []
        for c, own in zip(found, mixed, strict=True):
            best = max(own, *(scores.get((c.revision, c.number + step), own) for step in (-1, 1)))
            hits.append(Hit(c.id, c.revision, c.number, max((own + best) / 2 / top, 0.0)))
        return sorted(hits, key=lambda hit: (-hit.score, hit))
