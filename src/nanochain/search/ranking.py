"""The one ranking: choose the likeliest files, then the best passages in them, by meaning and by keyword."""

from collections.abc import Iterable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from nanochain.models.embedder import Embedder, Vectors, query_vector
from nanochain.search import on_demand
from nanochain.search.evidence import boilerplate_among, weigh_file
from nanochain.search.file_choice import FileMatch, files_of, likeliest, name_score, subjects_of
from nanochain.search.filters import Filter
from nanochain.search.keywords import DocumentTerms
from nanochain.search.query import Keywords, QueryParser
from nanochain.search.stores.base import PassageKey, Query, Store

KEYWORD_WEIGHT = 0.5
CANDIDATES = 100  # by vector, and as many by keyword
FEWEST_FROM_A_FILE = 3  # of the passages of each file that is weighed whole
NEIGHBOUR_SHARE = 0.5
BEST_PASSAGE_PLACE = 3  # The best passage on its own evidence comes after this many others at most, whatever its file.
BOILERPLATE_SHARE = 0.25  # What is left of the score of a passage that its file repeats many times.
COMPARED_FOR_BOILERPLATE = 32  # of each file's best passages
LEAST_FAMILIARITY = 0.1
CACHED_QUERIES = 512
CACHED_FILES = 512
CACHED_TERMS = 16_000_000  # 4 bytes each


class ReplacedError(Exception):
    """A writer has replaced or deleted a document during a search, which must start again."""


class Hit(NamedTuple):
    """A ranked passage."""

    id: str
    revision: str
    number: int
    score: float


class Ranking(NamedTuple):
    """The result of a search.

    Attributes:
        hits: The passages, best first, with scores from 0 to 1.
        subjects: The ids of the documents that the query names, best first.
    """

    hits: list[Hit]
    subjects: list[str]


class Ranker:
    """Ranks the passages of a store, and keeps what one search can lend to the next."""

    def __init__(self, embedder: Embedder) -> None:
        self.embedder = embedder
        self.parser = QueryParser()
        self.query_vector = lru_cache(CACHED_QUERIES)(partial(query_vector, embedder))
        self._terms: dict[str, DocumentTerms] = {}

    def rank(self, store: Store, query: str, where: Filter | None, limit: int, keyword_weight: float) -> Ranking:
        """Rank at least `limit` of the passages that pass the filter, if there are so many."""
        keywords = self.parser.parse(query, store)
        vector = self.query_vector(query)
        request = Query(vector, keywords.terms, where, limit)
        candidates = store.candidates(request)
        if on_demand.keywords_find_too_little(keywords, candidates):
            candidates += on_demand.embed_more(store, self.embedder, request, candidates)
        named = []
        if keywords.name_terms and keyword_weight:
            named = store.candidates(Query(None, keywords.name_terms, where, limit))
        files = files_of(keywords, candidates, named, limit)
        if not files:
            return Ranking([], [])
        self._add_similarities(store, files, vector)

        similarities = (similarity for file in files for similarity in file.similarities.values())
        share = keyword_share(keyword_weight, self.embedder.familiarity(query), similarities)
        best_alone = _best_alone(files, share)
        subjects = []
        has_pages = keywords.statistics.passages > keywords.statistics.documents
        if keywords.words and keyword_weight and has_pages:
            chosen = likeliest(files, share)
            self._weigh(store, keywords, chosen, limit)
            self._add_similarities(store, files, vector)
            subjects = subjects_of(keywords, chosen, share)
        for file in files:
            if not file.keywords:  # It was found by its name alone.
                file.keywords[0] = 0.0
        self._add_similarities(store, files, vector)

        hits = _scored(files, share)
        leaders = [next(hit for hit in hits if hit.id == file.id) for file in subjects]
        hits = _promoted(hits, leaders, 1)
        best = [hit for hit in hits if (hit.revision, hit.number) == best_alone]
        hits = _promoted(hits, best, BEST_PASSAGE_PLACE + len(leaders[1:]))
        return Ranking(hits, [file.id for file in subjects])

    def forget(self) -> None:
        """Drop the cached terms. A document that is stored again may have been cut differently."""
        self._terms = {}

    def _weigh(self, store: Store, keywords: Keywords, files: list[FileMatch], limit: int) -> None:
        """Score every passage of these files, and put the best `limit` of them all in the running."""
        all_terms = self._terms_of(store, [file.revision for file in files])
        totals = []
        for file in files:
            terms = all_terms.get(file.revision)
            if terms is None or max(file.keywords, default=0) >= len(terms.lengths):
                raise ReplacedError
            file.evidence = evidence = weigh_file(keywords, terms, file.in_name)
            file.score += evidence.length * (evidence.score + name_score(file.in_name) - file.score)
            totals.append(file.score + evidence.passages)

        threshold = np.sort(np.concatenate(totals))[-limit:][0]
        for file, total in zip(files, totals, strict=True):
            best = np.argsort(-total, kind="stable")[:limit]
            count = np.count_nonzero((total[best] >= threshold) & (total[best] > file.score))
            numbers = [*file.keywords, *best[: max(count, FEWEST_FROM_A_FILE)].tolist()]
            file.keywords = dict(zip(numbers, (total[numbers] - file.score).tolist(), strict=True))

    def _terms_of(self, store: Store, revisions: list[str]) -> dict[str, DocumentTerms]:
        cached = self._terms  # It is replaced and never changed, so threads need no lock.
        wanted = {revision: cached[revision] for revision in revisions if revision in cached}
        missing = [revision for revision in revisions if revision not in cached]
        if missing:
            wanted |= store.terms(missing)
            if len(cached) > CACHED_FILES or sum(len(terms.hashes) for terms in cached.values()) > CACHED_TERMS:
                cached = {}
            self._terms = cached | wanted
        return wanted

    def _add_similarities(self, store: Store, files: list[FileMatch], vector: Vectors) -> None:
        """Fill in the cosines that passages in the running lack, embedding those that have no vector yet."""
        wanted = {}
        for file in files:
            for number in file.keywords.keys() - file.similarities.keys():
                wanted[PassageKey(file.revision, number)] = file
        if wanted:
            for key, found in on_demand.vectors_of(store, self.embedder, list(wanted)).items():
                wanted[key].similarities[key.number] = float(found @ vector)


def keyword_share(keyword_weight: float, familiarity: float, similarities: Iterable[float]) -> float:
    """How much of a score comes from keywords, from 0 to 1. The rest is the cosine.

    Args:
        keyword_weight: The user's setting.
        familiarity: How well the embedder knows the query's language. Keywords make up for the rest.
        similarities: The candidates' cosines. Some embedders put them all near 1, and their small differences
            must count for as much as other embedders' large ones.
    """
    vector_weight = (1 - keyword_weight) * max(familiarity, LEAST_FAMILIARITY)
    spread = 1 - min(max(min(similarities, default=0.0), 0.5), 0.85)
    return (1 - vector_weight) / (1 - vector_weight + vector_weight * 0.5 / spread)


def _best_alone(files: list[FileMatch], share: float) -> tuple[str, int]:
    """The revision and number of the passage that would be first if files counted for nothing."""
    scores = [(score, file.revision, number) for file in files for number, score in file.own_scores(share).items()]
    return max(scores, default=(0.0, "", 0))[1:]


def _scored(files: list[FileMatch], share: float) -> list[Hit]:
    """Every passage in the running, best first."""
    ranked = []
    for file in files:
        for number, score in _in_context(file, share).items():
            ranked.append((-score - share * file.score, file.id, number, file.revision))
    ranked.sort()
    top = max(-ranked[0][0], 1.0)
    return [Hit(id, revision, number, max(-negated / top, 0.0)) for negated, id, number, revision in ranked]


def _in_context(file: FileMatch, share: float) -> dict[int, float]:
    """A passage rises towards a better neighbour, as answers run past a cut. Boilerplate falls."""
    own = file.own_scores(share)
    if len(own) == 1:
        return own
    if file.evidence is not None:
        leading = sorted(own, key=lambda number: (-own[number], number))[:COMPARED_FOR_BOILERPLATE]
        for number in boilerplate_among(file.evidence, leading):
            own[number] *= BOILERPLATE_SHARE
    scores = {}
    for number, score in own.items():
        best = max(score, own.get(number - 1, score), own.get(number + 1, score))
        scores[number] = score + NEIGHBOUR_SHARE * (best - score)
    return scores


def _promoted(hits: list[Hit], chosen: list[Hit], place: int) -> list[Hit]:
    """Move the chosen hits up to follow the first `place`. Their scores rise to keep the list in order."""
    moved = [hit for hit in hits[place:] if hit in chosen]
    if not moved:
        return hits
    floor = hits[place].score
    rest = [hit for hit in hits[place:] if hit not in moved]
    return hits[:place] + [hit._replace(score=floor) for hit in moved] + rest
