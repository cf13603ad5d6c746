"""The one ranking: choose the likeliest files, then the best passages in them, by meaning and by keyword."""

from collections.abc import Iterable
from functools import lru_cache, partial
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from nanochain.models.embedder import Embedder, Vectors, query_vector
from nanochain.search import on_demand
from nanochain.search.evidence import Flags, boilerplate_among, weigh_file
from nanochain.search.file_choice import FileMatch, files_of, likeliest, name_score, naming_words, subjects_of
from nanochain.search.filters import Filter
from nanochain.search.keywords import DocumentTerms
from nanochain.search.query import ParsedQuery, QueryParser
from nanochain.search.stores import ReplacedError
from nanochain.search.stores.base import PassageKey, Query, Store

KEYWORD_WEIGHT = 0.5
CANDIDATES = 100  # by vector, and as many by keyword
FEWEST_FROM_A_FILE = 3  # of the passages of each file that is weighed whole
PAGES_OF_EACH_SUBJECT = 2  # So many pages from each file of a comparison take the first places, in turn.
NEIGHBOUR_SHARE = 0.5  # How far a passage rises towards a better neighbour.
BEST_PASSAGE_PLACE = 3  # The best passage on its own evidence comes after this many others at most, whatever its file.
BOILERPLATE_SHARE = 0.25  # What is left of the score of a passage that its file repeats many times.
COMPARED_FOR_BOILERPLATE = 32  # of each file's best passages
LEAST_FAMILIARITY = 0.1
CACHED_QUERIES = 512
CACHED_FILES = 512
CACHED_TERMS = 16_000_000  # 4 bytes each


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

    def rank(
        self, store: Store, query: str, where: Filter | None, limit: int, keyword_weight: float, left_out: set[str]
    ) -> Ranking:
        """Rank at least `limit` of the passages that pass the filter, except those of the documents `left_out`."""
        keywords = self.parser.parse(query, store)
        vector = self.query_vector(query)
        request = Query(vector, keywords.terms, where, limit)
        candidates = store.candidates(request)
        if on_demand.keywords_find_too_little(keywords, candidates):
            candidates += on_demand.embed_more(store, self.embedder, request, candidates)
        named = []
        if keywords.name_terms and keyword_weight:
            named = store.candidates(Query(None, keywords.name_terms, where, limit))
        files = [file for file in files_of(keywords, candidates, named, limit) if file.id not in left_out]
        if not files:
            return Ranking([], [])
        self._add_similarities(store, files, vector)

        similarities = (similarity for file in files for similarity in file.similarities.values())
        share = keyword_share(keyword_weight, self.embedder.familiarity(query), similarities)
        best_alone = _best_alone(files, share)
        subjects = []
        has_long_files = keywords.statistics.passages > keywords.statistics.documents
        if keywords.words and keyword_weight and has_long_files:
            subjects = self._weigh_likeliest(store, keywords, vector, likeliest(files, share), limit, share)
        for file in files:
            if not file.keywords:  # It was found by its name alone.
                file.keywords[0] = 0.0
        self._add_similarities(store, files, vector)
        return Ranking(_with_shares(_scored(files, share), subjects, best_alone), [file.id for file in subjects])

    def forget(self) -> None:
        """Drop the cached terms. A document that is stored again may have been cut differently."""
        self._terms = {}

    def _weigh_likeliest(
        self, store: Store, keywords: ParsedQuery, vector: Vectors, files: list[FileMatch], limit: int, share: float
    ) -> list[FileMatch]:
        """Weigh these files whole, and return those that the query names."""
        self._weigh(store, keywords, files, limit, names=False)
        self._add_similarities(store, files, vector)
        subjects = subjects_of(keywords, files, share)
        if len(subjects) > 1:
            # One company's name is rare in another's report, but a comparison does not ask where it occurs.
            names = np.any([naming_words(keywords, file) for file in subjects], axis=0)
            self._weigh(store, keywords, subjects, limit, names)
        return subjects

    def _weigh(
        self, store: Store, keywords: ParsedQuery, files: list[FileMatch], limit: int, names: Flags | bool
    ) -> None:
        """Score every passage of these files, and put the best `limit` of them all in the running.

        `names` marks the words of the query that say which files are meant, besides those in a file's own name.
        """
        all_terms = self._terms_of(store, [file.revision for file in files])
        totals = []
        for file in files:
            terms = all_terms.get(file.revision)
            if terms is None or max(file.keywords, default=0) >= len(terms.lengths):
                raise ReplacedError(file.id)
            file.evidence = evidence = weigh_file(keywords, terms, file.in_name | names)
            as_note, as_book = file.in_name @ keywords.weights, evidence.score + name_score(file.in_name)
            file.score = float((1 - evidence.length) * as_note + evidence.length * as_book)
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
        """Fill in the cosines that passages in the running lack. The best of those without a vector get one now."""
        wanted = {}
        for file in files:
            for number in file.keywords:
                if number not in file.similarities:
                    wanted[PassageKey(file.revision, number)] = file
        if not wanted:
            return
        vectors = store.vectors(list(wanted))
        if len(vectors) < len(wanted):
            pending = [key for key in on_demand.shortlist(files) if key in wanted and key not in vectors]
            vectors |= on_demand.embed(store, self.embedder, pending)
        for key, found in vectors.items():
            wanted[key].similarities[key.number] = float(found @ vector)


def keyword_share(keyword_weight: float, familiarity: float, similarities: Iterable[float]) -> float:
    """How much of a score comes from keywords, from 0 to 1. The rest is the cosine.

    Args:
        keyword_weight: The user's setting.
        familiarity: How well the embedder knows the query's language. ParsedQuery make up for the rest.
        similarities: The candidates' cosines. Some embedders put them all near 1, and their small differences
            must count for as much as other embedders' large ones.
    """
    vector_weight = (1 - keyword_weight) * max(familiarity, LEAST_FAMILIARITY)
    spread = 1 - min(max(min(similarities, default=0.0), 0.5), 0.85)
    return (1 - vector_weight) / (1 - vector_weight + vector_weight * 0.5 / spread)


def _best_alone(files: list[FileMatch], share: float) -> tuple[str, int]:
    """The revision and number of the passage that would be first if files counted for nothing."""
    (_, number), revision = max((file.best_passage(share), file.revision) for file in files)
    return revision, number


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


def _with_shares(hits: list[Hit], subjects: list[FileMatch], best_alone: tuple[str, int]) -> list[Hit]:
    """Give early places to each file of a comparison, and to the best passage of all. Scores stay in order."""
    front = hits[:1]
    if len(subjects) > 1:
        pages = [_best_of_each_page(hits, file)[:PAGES_OF_EACH_SUBJECT] for file in subjects]
        front += [hit for turn in zip_longest(*pages) for hit in turn if hit is not None]
    front = list(dict.fromkeys(front))
    ordered = front + [hit for hit in hits if hit not in front]
    place = BEST_PASSAGE_PLACE + len(subjects[1:])
    for hit in ordered[place:]:
        if (hit.revision, hit.number) == best_alone:
            ordered.remove(hit)
            ordered.insert(place, hit)
            break
    if ordered == hits:
        return hits
    return [hit._replace(score=displaced.score) for hit, displaced in zip(ordered, hits, strict=True)]


def _best_of_each_page(hits: list[Hit], file: FileMatch) -> list[Hit]:
    best: dict[int, Hit] = {}
    for hit in hits:
        if hit.id == file.id and file.evidence is not None:
            best.setdefault(file.evidence.terms.pages[hit.number], hit)
    return list(best.values())
