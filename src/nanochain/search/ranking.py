"""The one ranking: choose the likeliest files, then the best passages in them, by meaning and by keyword."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nanochain.models.embedder import Embedder, Vectors, query_vector
from nanochain.search.evidence import FileEvidence, weigh_file
from nanochain.search.filters import Filter
from nanochain.search.keywords import DocumentTerms, bm25
from nanochain.search.query import Keywords, QueryParser
from nanochain.search.stores.base import Candidate, PassageKey, Query, Store
from nanochain.search.writing import Writer

KEYWORD_WEIGHT = 0.5
CANDIDATES = 100  # by vector, and as many by keyword
FILES = 8  # How many files are weighed whole, besides one for each further word of the query that is in a name.
NAME_WEIGHT = 0.5
NAME_CAP = 3.0
NEIGHBOUR_SHARE = 0.5
DISTINCT_RATE = 8  # A word singles a file out if it is this many times as common there as in the files chosen so far.
BEST_PASSAGE_PLACE = 3  # The best passage on its own evidence ranks no lower than this, whatever its file.
LEAST_FAMILIARITY = 0.1
MOST_EMBEDDED = 4096  # for one search that keywords cannot answer
CACHED_QUERIES = 512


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
        subjects: The ids of the documents that the query singles out by name or title, best first.
    """

    hits: list[Hit]
    subjects: list[str]


@dataclass
class _File:
    """A document that a search has come upon. Each dict is keyed by passage number."""

    id: str
    revision: str
    in_name: NDArray[np.bool_]  # for each word of the query
    score: float = 0.0
    evidence: FileEvidence | None = None
    keywords: dict[int, float] = field(default_factory=dict)
    similarities: dict[int, float] = field(default_factory=dict)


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
        if not candidates and self._embed(store, store.pending(where, MOST_EMBEDDED)):
            candidates = store.candidates(request)
        named = []
        if keywords.name_terms and keyword_weight:
            named = store.candidates(Query(None, keywords.name_terms, where, limit))
        if not candidates and not named:
            return Ranking([], [])

        familiarity = max(self.embedder.familiarity(query), LEAST_FAMILIARITY)
        share = _keyword_share(1 - (1 - keyword_weight) * familiarity, candidates)
        files = _files_of(keywords, candidates, named)
        best_alone = _best_alone(files, share)
        subjects: list[_File] = []
        if keywords.words and keyword_weight and keywords.statistics.passages > keywords.statistics.documents:
            chosen = _likeliest(files, share)
            self._weigh(store, keywords, chosen, candidates, limit)
            subjects = _subjects(chosen, share)
        self._add_similarities(store, files, vector)

        hits = _scored(files, share)
        first = [next(hit for hit in hits if hit.id == file.id) for file in subjects if file.keywords]
        if len(first) > 1:
            hits = _promoted(hits, first, 1)
        hits = _promoted(
            hits, [hit for hit in hits if (hit.revision, hit.number) == best_alone], BEST_PASSAGE_PLACE + len(first[1:])
        )
        return Ranking(hits, [file.id for file in subjects])

    def _weigh(
        self, store: Store, keywords: Keywords, files: list[_File], candidates: list[Candidate], limit: int
    ) -> None:
        terms = self._terms_of(store, [file.revision for file in files])
        weighed = []
        for file in files:
            if file.revision in terms:
                file.evidence = weigh_file(keywords, terms[file.revision])
                file.score += file.evidence.score
                file.keywords = {n: float(file.evidence.passages[n]) for n in file.keywords}
                weighed.append((file, file.evidence.passages))
        if not weighed:
            return
        totals = np.concatenate([file.score + scores for file, scores in weighed])
        threshold = np.sort(totals)[-limit:][0]
        for file, scores in weighed:
            best = np.argsort(-scores, kind="stable")[:limit]
            count = max(np.count_nonzero((file.score + scores[best] >= threshold) & (scores[best] > 0)), 3)
            file.keywords |= dict(zip(best[:count].tolist(), scores[best[:count]].tolist(), strict=True))

    def _terms_of(self, store: Store, revisions: list[str]) -> dict[str, DocumentTerms]:
        known = self._terms
        missing = [revision for revision in revisions if revision not in known]
        if missing:
            known = self._terms = known | store.terms(missing)
        return known

    def _add_similarities(self, store: Store, files: list[_File], vector: Vectors) -> None:
        wanted = {
            PassageKey(file.revision, number): file
            for file in files
            for number in file.keywords.keys() - file.similarities.keys()
        }
        if not wanted:
            return
        vectors = store.vectors(list(wanted))
        pending = [key for key in wanted if key not in vectors]
        if pending:
            vectors |= self._embed(store, pending)
        for key, found in vectors.items():
            wanted[key].similarities[key.number] = float(found @ vector)

    def _embed(self, store: Store, keys: Sequence[PassageKey]) -> dict[PassageKey, Vectors]:
        vectors = Writer(store, self.embedder).embed_stored(keys)
        if vectors:
            store.add_vectors(vectors)
        return vectors


def _keyword_share(keyword_weight: float, candidates: list[Candidate]) -> float:
    """Some embedders put every cosine near 1. Their small differences must count for as much as others' do."""
    lowest = min((each.similarity for each in candidates if each.similarity is not None), default=0.0)
    spread = 1 - min(max(lowest, 0.5), 0.85)
    return keyword_weight / (keyword_weight + (1 - keyword_weight) * 0.5 / spread)


def _files_of(keywords: Keywords, candidates: list[Candidate], named: list[Candidate]) -> list[_File]:
    files: dict[str, _File] = {}
    for candidate, in_name in zip(named, keywords.name_counts([each.counts for each in named]) > 0, strict=True):
        score = NAME_WEIGHT * min(float(in_name.sum()), NAME_CAP)
        files[candidate.revision] = _File(candidate.id, candidate.revision, in_name, score)
    counts = keywords.counts([candidate.counts for candidate in candidates])
    lengths = np.array([candidate.length for candidate in candidates])
    scores = bm25(counts, lengths, keywords.weights, keywords.statistics.average_length).tolist()
    unnamed = np.zeros(len(keywords.words), dtype=bool)
    for candidate, score in zip(candidates, scores, strict=True):
        if candidate.revision not in files:
            files[candidate.revision] = _File(candidate.id, candidate.revision, unnamed)
        file = files[candidate.revision]
        file.keywords[candidate.number] = score
        if candidate.similarity is not None:
            file.similarities[candidate.number] = candidate.similarity
    for file in files.values():
        if not file.keywords:
            file.keywords[0] = 0.0
    return list(files.values())


def _own_scores(file: _File, share: float) -> dict[int, float]:
    return {n: (1 - share) * file.similarities.get(n, 0.0) + share * score for n, score in file.keywords.items()}


def _best_alone(files: list[_File], share: float) -> PassageKey:
    scores = [(score, file.revision, n) for file in files for n, score in _own_scores(file, share).items()]
    return PassageKey(*max(scores)[1:])


def _promise(file: _File, share: float) -> float:
    return share * file.score + max(_own_scores(file, share).values())


def _likeliest(files: list[_File], share: float) -> list[_File]:
    ordered = sorted(files, key=lambda file: (-_promise(file, share), file.id))
    chosen = ordered[:FILES]
    covered = np.any([file.in_name for file in chosen], axis=0)
    for file in sorted(ordered[FILES:], key=lambda file: -file.score)[:]:
        if (file.in_name & ~covered).any() or (
            file.score > chosen[0].score - 1e-9 and file.score and len(chosen) < 2 * FILES
        ):
            chosen.append(file)
            covered |= file.in_name
    return chosen


def _subjects(files: list[_File], share: float) -> list[_File]:
    subjects: list[_File] = []
    named = np.zeros(len(files[0].in_name), dtype=bool)
    rates = np.zeros(len(named))
    for file in sorted(files, key=lambda file: -_promise(file, share)):
        if file.evidence is None:
            continue
        own_rates = np.maximum(file.evidence.rates, file.in_name * 0.1)
        distinct = (file.in_name | file.evidence.in_title) & (own_rates > DISTINCT_RATE * rates) & ~named
        rival = subjects and (file.in_name & ~named).any() and file.in_name.sum() >= subjects[0].in_name.sum()
        if distinct.any() or rival:
            subjects.append(file)
        elif subjects:
            continue
        named |= file.in_name
        rates = np.maximum(rates, file.evidence.rates)
    return subjects


def _scored(files: list[_File], share: float) -> list[Hit]:
    hits = []
    for file in files:
        scores = _own_scores(file, share)
        for number, own in scores.items():
            best = max(own, scores.get(number - 1, own), scores.get(number + 1, own))
            hits.append(Hit(file.id, file.revision, number, own + NEIGHBOUR_SHARE * (best - own) + share * file.score))
    hits.sort(key=lambda hit: (-hit.score, hit))
    top = max(hits[0].score, 1.0)
    return [hit._replace(score=max(hit.score / top, 0.0)) for hit in hits]


def _promoted(hits: list[Hit], chosen: list[Hit], place: int) -> list[Hit]:
    head = hits[:place]
    moved = [hit for hit in chosen if hit not in head]
    rest = [hit for hit in hits[place:] if hit not in moved]
    floor = max((hit.score for hit in rest[:1]), default=0.0)
    return (
        head + sorted((hit._replace(score=max(hit.score, floor)) for hit in moved), key=lambda hit: -hit.score) + rest
    )
