"""The one ranking: choose the likeliest files, then the best passages in them, by meaning and by keyword.

1. The store finds candidates by vector, by keyword and by file name.
2. The likeliest files are scored whole, with each word weighed by its rarity within the file.
3. A passage's score is a weighted mean of its keyword score and its cosine, plus its file's score.

Neither part is scaled to the best candidate, which would let one chance word beat a paraphrase in a small index.
Passages that a lazy sync left without vectors are embedded when they come into the running.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from heapq import nlargest
from itertools import zip_longest
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nanochain._core.progress import progress
from nanochain.errors import StoreError, warn
from nanochain.loading.formats import is_table
from nanochain.models.embedder import Embedder, Vectors, query_vector
from nanochain.search.filters import Filter
from nanochain.search.indexing import Writer
from nanochain.search.keywords import DocumentTerms, ParsedQuery, bm25, idf
from nanochain.search.stores import ReplacedError
from nanochain.search.stores.base import Candidate, PassageKey, Query, Store

KEYWORD_WEIGHT = 0.5
NAME_WEIGHT = 0.5  # for each word of the query in a long file's name
NAME_WORD_SHARE = 0.1  # Within a file, a word that names it keeps this much of its weight.
PRIOR_PASSAGES = 200  # Rarity within a file starts from rarity in the index, as if from this many more passages.
NOTE_PASSAGES = 50  # A file of this length is judged half as a note and half as a book.
PAGE_SHARE = 0.4  # How much of a passage's BM25 score is its page's.
PAGE_REACH = 2  # Without pages, so many passages on each side stand in for one.
PHRASE_WEIGHT = 0.3  # The extra credit for words that are side by side, as in the query.
TOP_OF_PAGE_WEIGHT = 2.0  # The extra credit for a label at the very top of a page.
TOP_OF_PAGE_TERMS = 20  # A label this far down gets half of that.
NEIGHBOUR_SHARE = 0.4  # How far a passage rises towards a better neighbour.
CAPTION_WEIGHT = 3.0  # for the line that begins "Figure 5", if the query refers to that
MOST_CAPTIONS = 3  # If more lines of a file begin with "Figure 5", they are not its caption.
FEEDBACK_WEIGHT = 30.0  # for being like the best passages of the other files, when every file is searched

# Which files a query names
DISTINCT_RATE = 4  # A word is typical of a file if it is this many times as common there as elsewhere.
TITLE_TERMS = 100  # A word this early in a file is as good as its name,
TITLE_RATE = 0.3  # if this share of its passages hold it,
TITLE_USES = 8  # and at least so many.
TURNS = 4  # So many passages from each file of a comparison take the first places.

# How much work a search does
CANDIDATES = 100  # by vector, and as many by keyword
FILES = 8  # So many are scored whole.
EMBEDDED_SHARE = 0.7  # of the candidates that were asked for, if they have no vectors yet
EMBEDDED_WITHOUT_KEYWORDS = 10  # for each candidate that was asked for, if keywords cannot answer the query
MOST_PENDING = 100_000  # passages, among which those are chosen
ENOUGH_COVERAGE = 0.6  # of the query's words, by their rarity
CACHED_QUERIES = 512
CACHED_FILES = 512
CACHED_TERMS = 16_000_000  # 4 bytes each

Scores = NDArray[np.float64]
Numbers = NDArray[np.int64]
Flags = NDArray[np.bool_]
FileText = tuple[DocumentTerms, bool]  # A file's terms, and whether it has pages.


class Hit(NamedTuple):
    """A ranked passage, with a score from 0 to 1."""

    id: str
    revision: str
    number: int
    score: float


Ranking = tuple[list[Hit], list[str]]  # The passages, and the ids of the documents that the query names, best first.


@dataclass
class _File:
    """A document that a search has come upon.

    Attributes:
        id: The document's id.
        revision: Its revision.
        in_name: For each word of the query, whether the file's name holds it.
        score: What the file adds to the keyword score of each of its passages.
        keywords: The keyword score of each passage in the running, by number.
        similarities: Their cosines with the query, where known.
        named_by: For each word, whether it singles out this file. Empty until the file is scored whole.
    """

    id: str
    revision: str
    in_name: Flags
    score: float = 0.0
    keywords: dict[int, float] = field(default_factory=dict)
    similarities: dict[int, float] = field(default_factory=dict)
    named_by: Flags = field(default_factory=lambda: np.zeros(0, dtype=bool))

    def passage_scores(self, share: float) -> dict[int, float]:
        """Each passage's score without the file's. `share` is how much of it comes from keywords."""
        similarities = self.similarities
        return {n: (1 - share) * similarities.get(n, 0.0) + share * score for n, score in self.keywords.items()}

    def best_score(self, share: float) -> float:
        """The score of its best passage, with the file's."""
        return share * self.score + max(self.passage_scores(share).values(), default=0.0)


class Ranker:
    """Ranks the passages of a store, and keeps what one search can lend to the next."""

    def __init__(self, embedder: Embedder) -> None:
        self.embedder = embedder
        self.query_vector = lru_cache(CACHED_QUERIES)(partial(query_vector, embedder))
        self._texts: dict[str, FileText] = {}

    def rank(
        self, store: Store, query: ParsedQuery, where: Filter | None, limit: int, weight: float, left_out: set[str]
    ) -> Ranking:
        """Rank at least `limit` of the passages that pass the filter.

        Args:
            store: Where they are.
            query: What to look for.
            where: The filter.
            limit: How many candidates to find. It also bounds how many passages are embedded now.
            weight: The user's `keyword_weight`.
            left_out: The ids of documents to pass over.
        """
        if not query.text:
            return [], []
        vector = self.query_vector(query.text)
        candidates = self._candidates(store, query, Query(vector, query.terms, where, limit))
        by_name = store.candidates(Query(None, query.name_terms, where, limit)) if query.name_terms and weight else []
        files = [file for file in _group_by_file(query, candidates, by_name, limit) if file.id not in left_out]
        if not files:
            return [], []
        self._add_similarities(store, files, vector, limit)
        similarities = (similarity for file in files for similarity in file.similarities.values())
        share = keyword_share(weight, self.embedder.familiarity(query.text), similarities)

        named = []
        has_long_files = query.statistics.passages > query.statistics.documents
        if query.words and weight and has_long_files:
            likeliest = _likeliest(files, share)
            self._score_whole(store, query, likeliest, limit, names=False)
            self._add_similarities(store, likeliest, vector, limit)
            named = _named_files(likeliest, share)
        if len(named) > 1:
            # One company's name is rare in another's report, but a comparison does not ask where it occurs.
            self._score_whole(store, query, named, limit, names=np.any([file.named_by for file in named], axis=0))
        for file in files:
            if not file.keywords:  # It was found by its name alone.
                file.keywords[0] = 0.0
        self._add_similarities(store, files, vector, limit)
        ids = [file.id for file in named]
        return _in_turns(_hits(files, share), ids), ids

    def forget(self) -> None:
        """Drop the cached terms. A document that is stored again may have been cut differently."""
        self._texts = {}

    def _candidates(self, store: Store, query: ParsedQuery, request: Query) -> list[Candidate]:
        """The store's candidates. If keywords find little, short files and the openings of long ones get vectors."""
        candidates = store.candidates(request)
        if _keywords_suffice(query, candidates):
            return candidates
        pending = store.pending(request.where, MOST_PENDING)
        if pending:  # Rows mean little to an embedder, so a table's opening stands for it.
            tables = {record.revision for record in store.list_records(where=request.where) if is_table(record.source)}
            pending = [key for key in pending if key.number == 0 or key.revision not in tables]
        if not pending:
            return candidates
        pending.sort(key=lambda key: key.number)
        self._embed(store, pending[: EMBEDDED_WITHOUT_KEYWORDS * min(request.limit, CANDIDATES)])
        return list({(each.revision, each.number): each for each in candidates + store.candidates(request)}.values())

    def _score_whole(
        self, store: Store, query: ParsedQuery, files: list[_File], limit: int, names: Flags | bool
    ) -> None:
        """Score every passage of these files, and put the best `limit` of them all in the running.

        `names` marks the words of the query that say which files are meant, besides those in a file's own name.
        """
        texts = self._texts_of(store, files)
        all_scores = []
        for file in files:
            terms, paged = texts.get(file.revision, (None, False))
            if terms is None or max(file.keywords, default=0) >= len(terms.lengths):
                raise ReplacedError(file.id)
            all_scores.append(_score_file(query, file, terms, paged, names))

        totals = np.concatenate([file.score + scores for file, scores in zip(files, all_scores, strict=True)])
        threshold = np.sort(totals)[-limit:][0]
        for file, scores in zip(files, all_scores, strict=True):
            best = np.argsort(-scores, kind="stable")[:limit]
            count = np.count_nonzero((file.score + scores[best] >= threshold) & (scores[best] > 0))
            numbers = [*file.keywords, *best[: max(count, 1)].tolist()]
            file.keywords = dict(zip(numbers, scores[numbers].tolist(), strict=True))

    def _texts_of(self, store: Store, files: list[_File]) -> dict[str, FileText]:
        cached = self._texts  # It is replaced and never changed, so threads need no lock.
        wanted = {file.revision: cached[file.revision] for file in files if file.revision in cached}
        missing = [file for file in files if file.revision not in cached]
        if missing:
            records = store.records([file.id for file in missing]).values()
            paged = {record.revision: record.paged for record in records}
            for revision, terms in store.terms([file.revision for file in missing if file.revision in paged]).items():
                wanted[revision] = terms, paged[revision]
            if len(cached) > CACHED_FILES or sum(len(terms.hashes) for terms, _ in cached.values()) > CACHED_TERMS:
                cached = {}
            self._texts = cached | wanted
        return wanted

    def _add_similarities(self, store: Store, files: list[_File], vector: Vectors, limit: int) -> None:
        """Fill in the cosines that passages in the running lack. The best of those without a vector get one now."""
        scores, wanted = {}, {}
        for file in files:
            for number, score in file.keywords.items():
                key = PassageKey(file.revision, number)
                scores[key] = file.score + score
                if number not in file.similarities:
                    wanted[key] = file
        vectors = store.vectors(list(wanted)) if wanted else {}
        if len(vectors) < len(wanted):
            best = nlargest(math.ceil(EMBEDDED_SHARE * min(limit, CANDIDATES)), scores, key=scores.__getitem__)
            if pending := [key for key in best if key in wanted and key not in vectors]:
                vectors |= self._embed(store, pending)
        for key, found in vectors.items():
            wanted[key].similarities[key.number] = float(found @ vector)

    def _embed(self, store: Store, pending: Sequence[PassageKey]) -> dict[PassageKey, Vectors]:
        """Make, store and return the vectors of those of the passages that still exist."""
        new: dict[PassageKey, Vectors] = {}
        writer, size = Writer(store, self.embedder), self.embedder.batch_size
        with progress("Embedding", len(pending), "passages") as advance:
            for start in range(0, len(pending), size):
                batch = pending[start : start + size]
                new |= writer.embed_stored(batch)
                advance(len(batch))
        try:
            store.add_vectors(new)
        except StoreError as error:  # A read-only index can still be searched.
            warn(f"New vectors were not kept, so searches stay slow. {error}")
        return new


def keyword_share(keyword_weight: float, familiarity: float, similarities: Iterable[float]) -> float:
    """How much of a score comes from keywords, from 0 to 1. The rest is the cosine.

    Args:
        keyword_weight: The user's setting.
        familiarity: How well the embedder knows the query's language. Keywords make up for the rest.
        similarities: The candidates' cosines. Some embedders put them all near 1, and their small differences
            must count for as much as other embedders' large ones.
    """
    vector_weight = (1 - keyword_weight) * max(familiarity, 0.1)  # Meaning still breaks ties.
    spread = 1 - min(max(min(similarities, default=0.0), 0.5), 0.85)
    return (1 - vector_weight) / (1 - vector_weight + vector_weight * 0.5 / spread)


# Choosing files


def _keywords_suffice(query: ParsedQuery, candidates: list[Candidate]) -> bool:
    """Whether some passage holds most of the query, or more of it than one would by chance."""
    if not candidates:
        return False
    held = query.counts([candidate.counts for candidate in candidates]) > 0
    by_chance = math.log(query.statistics.passages + 1)
    return bool((held @ query.rarity).max() > min(ENOUGH_COVERAGE * query.rarity.sum(), by_chance))


def _group_by_file(query: ParsedQuery, found: list[Candidate], by_name: list[Candidate], limit: int) -> list[_File]:
    """Group the passages that were found, and the first passages of up to `limit` files that were found by name."""
    in_names = query.name_counts([candidate.counts for candidate in by_name]) > 0
    if len(by_name) >= limit:  # Other files have such names too, so a match that they may share must earn nothing.
        in_names &= in_names.sum(axis=1, keepdims=True) > in_names.sum(axis=1).min()
    files: dict[str, _File] = {}
    for candidate, in_name in zip(by_name, in_names, strict=True):
        if in_name.any():
            files[candidate.revision] = _File(candidate.id, candidate.revision, in_name, float(in_name @ query.weights))

    counts = query.counts([candidate.counts for candidate in found])
    lengths = np.array([candidate.length for candidate in found])
    scores = bm25(counts, lengths, query.weights, query.statistics.average_length).tolist()
    unnamed = np.zeros(len(query.words), dtype=bool)
    for candidate, score in zip(found, scores, strict=True):
        if candidate.revision not in files:
            files[candidate.revision] = _File(candidate.id, candidate.revision, unnamed)
        file = files[candidate.revision]
        file.keywords[candidate.number] = score
        if candidate.similarity is not None:
            file.similarities[candidate.number] = candidate.similarity
    return list(files.values())


def _likeliest(files: list[_File], share: float) -> list[_File]:
    """The files with the best passages and names, and any whose name holds a word that theirs lack."""

    def promise(file: _File) -> tuple[float, str]:
        by_name = NAME_WEIGHT * np.count_nonzero(file.in_name) if file.score else 0
        return -file.best_score(share) - share * by_name, file.id

    ordered = sorted(files, key=promise)
    chosen = ordered[:FILES]
    covered = np.any([file.in_name for file in chosen], axis=0)
    for file in ordered[FILES:]:
        if file.score and (file.in_name & ~covered).any():
            chosen.append(file)
            covered |= file.in_name
    return chosen


def _named_files(files: list[_File], share: float) -> list[_File]:
    """The files that the query names, best first. Each has a word that sets it apart from those before it."""
    named: list[_File] = []
    taken = np.zeros(len(files[0].in_name), dtype=bool)
    for file in sorted(files, key=lambda file: -file.best_score(share)):
        is_new = (file.named_by & ~taken).any()
        if named and not is_new:
            # Another year or volume of the first: its name fits as well, by a word that no other has.
            first = named[0].in_name
            fits_as_well = (file.in_name & first).any() and file.in_name.sum() >= first.sum()
            is_new = fits_as_well and (file.in_name & ~taken).any()
        if is_new:
            named.append(file)
            taken |= file.in_name | file.named_by
    return named


# Scoring one file whole


class _Matches(NamedTuple):
    """Each place in a file where a word of the query occurs: its position among the terms, the word, the passage."""

    positions: Numbers
    words: Numbers
    passages: Numbers


def _score_file(query: ParsedQuery, file: _File, terms: DocumentTerms, paged: bool, names: Flags | bool) -> Scores:
    """Fill in what the file's whole text tells, and return the keyword score of each of its passages."""
    matches = _find_words(query, terms)
    size, width = len(terms.lengths), len(query.words)
    counts = np.bincount(matches.passages * width + matches.words, minlength=size * width).reshape(size, width)

    # A word that is all over the file, such as its company's name, says which file is meant but not which page.
    frequencies = np.count_nonzero(counts, axis=0)
    total = max(query.statistics.passages, 1)
    rarity = idf(frequencies + PRIOR_PASSAGES * query.frequencies / total, size + PRIOR_PASSAGES)
    weights = query.shares(np.where(file.in_name | names, NAME_WORD_SHARE * rarity, rarity))

    # A note is judged as its passages are, and a book by its vocabulary and its name.
    as_note = file.in_name @ query.weights
    as_book = (query.rarity - rarity).sum() / query.rarity.sum() + NAME_WEIGHT * np.count_nonzero(file.in_name)
    file.score = float((NOTE_PASSAGES * as_note + size * as_book) / (NOTE_PASSAGES + size))
    file.named_by = _naming_words(query, file.in_name, matches, frequencies, size)

    average_length = query.statistics.average_length
    scores = (1 - PAGE_SHARE) * bm25(counts, terms.lengths, weights, average_length)
    score_surroundings = _page_scores if paged else _neighbourhood_scores
    scores += score_surroundings(terms, matches, counts, weights, average_length)

    pairs = np.flatnonzero((np.diff(matches.positions) == 1) & (np.diff(matches.words) == 1))
    in_phrase = np.zeros(counts.shape)
    for side in (pairs, pairs + 1):
        in_phrase[matches.passages[side], matches.words[side]] = 1
    scores += PHRASE_WEIGHT * np.vecdot(in_phrase, weights)
    scores[_captions(query, terms)] += CAPTION_WEIGHT
    return scores


def _naming_words(query: ParsedQuery, in_name: Flags, matches: _Matches, frequencies: Numbers, size: int) -> Flags:
    """For each word, whether it names a file of `size` passages: it is in its name or title, and is rare elsewhere."""
    passages_elsewhere = query.statistics.passages - size
    uses_elsewhere = np.maximum(query.frequencies - frequencies - 1, 0)  # One mention does not count.
    is_typical = frequencies / size >= DISTINCT_RATE * uses_elsewhere / max(passages_elsewhere, 1)
    in_title = np.zeros(len(query.words), dtype=bool)
    in_title[matches.words[matches.positions < TITLE_TERMS]] = passages_elsewhere > 0
    in_title &= frequencies >= max(TITLE_RATE * size, TITLE_USES)
    in_few_names = query.name_frequencies < query.statistics.documents
    is_word = np.array([not word.token.isdigit() for word in query.words])
    return np.asarray(is_word & is_typical & ((in_name & in_few_names) | in_title))


def _find_words(query: ParsedQuery, terms: DocumentTerms) -> _Matches:
    word_of_term = {term: number for number, word in enumerate(query.words) for term in word.terms}
    wanted = np.array(sorted(word_of_term), dtype=np.uint32)
    positions = np.flatnonzero(np.isin(terms.hashes, wanted, kind="sort"))
    words = np.array([word_of_term[term] for term in wanted.tolist()], dtype=np.int64)
    passages = terms.lengths.cumsum(dtype=np.int64).searchsorted(positions, side="right")
    return _Matches(positions, words[wanted.searchsorted(terms.hashes[positions])], passages)


def _page_scores(
    terms: DocumentTerms, matches: _Matches, counts: Numbers, weights: Scores, average_length: float
) -> Scores:
    """What each passage gets from its page: a share of its BM25 score, and credit for labels, most at its top."""
    _, first_passages, page_of_passage = np.unique(terms.pages, return_index=True, return_inverse=True)
    page_lengths = np.add.reduceat(terms.lengths, first_passages, dtype=np.int64)
    typical_page = max(page_lengths.mean(), average_length)
    page_scores = bm25(np.add.reduceat(counts, first_passages), page_lengths, weights, typical_page)

    pages = page_of_passage[matches.passages]
    depths = matches.positions - (page_lengths.cumsum() - page_lengths)[pages]
    nearness_to_top = TOP_OF_PAGE_TERMS / (TOP_OF_PAGE_TERMS + depths)
    labels = np.zeros((len(page_lengths), len(weights)))
    credit = _share_of_line(terms, matches) * (1 + TOP_OF_PAGE_WEIGHT * nearness_to_top)
    np.maximum.at(labels, (pages, matches.words), credit)
    return np.asarray((PAGE_SHARE * page_scores + np.vecdot(labels, weights))[page_of_passage])


def _neighbourhood_scores(
    terms: DocumentTerms, matches: _Matches, counts: Numbers, weights: Scores, average_length: float
) -> Scores:
    """The same without pages: a share of the BM25 score of the text nearby, and credit for the passage's own labels."""
    lengths = terms.lengths.astype(np.int64)
    nearby_counts, nearby_lengths = counts.copy(), lengths.copy()
    for step in range(1, PAGE_REACH + 1):
        for total, own in ((nearby_counts, counts), (nearby_lengths, lengths)):
            total[step:] += own[:-step]
            total[:-step] += own[step:]
    nearby = bm25(nearby_counts, nearby_lengths, weights, max(nearby_lengths.mean(), average_length))
    labels = np.zeros(counts.shape)
    np.maximum.at(labels, (matches.passages, matches.words), _share_of_line(terms, matches))
    return np.asarray(PAGE_SHARE * nearby + (1 - PAGE_SHARE) * np.vecdot(labels, weights))


def _share_of_line(terms: DocumentTerms, matches: _Matches) -> Scores:
    """For each match, how much of its line the query accounts for.

    A short line in the query's own words is a label: a heading, or the name of a table's row. It says more than the
    same words in a sentence. Numbers are left out, as they are the row's values.
    """
    if not len(matches.positions):
        return np.zeros(0)
    line_ends = terms.lines.cumsum(dtype=np.int64)
    lines = line_ends.searchsorted(matches.positions, side="right")
    is_word = terms.hashes & 1 == 0
    line_words = np.add.reduceat(is_word, line_ends - terms.lines, dtype=np.int64)
    matches_word = is_word[matches.positions]
    width = int(matches.words.max()) + 1
    uses = np.sort((lines * width + matches.words)[matches_word])
    distinct = uses[np.diff(uses, prepend=-1) > 0]  # Several times quicker than np.unique.
    matched = np.bincount(distinct // width, minlength=len(line_ends))
    return np.asarray(matches_word * matched[lines] / (line_words[lines] + 1))


def _captions(query: ParsedQuery, terms: DocumentTerms) -> list[int]:
    """The passages with a line that begins with what the query refers to, such as "Figure 5", if few lines do."""
    passages = []
    for word_terms, number in query.references:
        starts = (terms.lines.cumsum(dtype=np.int64) - terms.lines)[terms.lines > 1]
        numbered = starts[terms.hashes[starts + 1] == number]
        found = numbered[np.isin(terms.hashes[numbered], word_terms)]
        if len(found) <= MOST_CAPTIONS:
            passages += terms.lengths.cumsum(dtype=np.int64).searchsorted(found, side="right").tolist()
    return passages


# Putting passages in order


def _hits(files: list[_File], share: float) -> list[Hit]:
    """Every passage in the running, best first. One rises towards a better neighbour, as answers run past a cut."""
    ranked = []
    for file in files:
        scores = file.passage_scores(share)
        for number, score in scores.items():
            best = max(score, scores.get(number - 1, score), scores.get(number + 1, score))
            total = score + NEIGHBOUR_SHARE * (best - score) + share * file.score
            ranked.append((-total, file.id, number, file.revision))
    ranked.sort()
    top = max(-ranked[0][0], 1.0)
    return [Hit(id, revision, number, max(-negated / top, 0.0)) for negated, id, number, revision in ranked]


def with_feedback(store: Store, rankings: list[list[Hit]]) -> list[list[Hit]]:
    """Reorder several files' passages by how like the other files' best they are (Rocchio's relevance feedback).

    Most files' best passages show what a short query means. The better a file's own match, the less they count.
    """
    keys = {hit: PassageKey(hit.revision, hit.number) for hits in rankings for hit in hits}
    stored = store.vectors(list(keys.values()))
    vectors = {hit: stored[key] for hit, key in keys.items() if key in stored}
    best = [vectors[hits[0]] for hits in rankings if hits and hits[0] in vectors]
    if not best:
        return rankings
    average = np.mean(list(vectors.values()), axis=0)
    direction = FEEDBACK_WEIGHT * (np.mean(best, axis=0) - average)
    credit = {hit: vectors.get(hit, average) @ direction for hit in keys}
    return [sorted(hits, key=lambda hit: -hit.score - (1 - hits[0].score) * credit[hit]) for hits in rankings]


def _in_turns(hits: list[Hit], ids: list[str]) -> list[Hit]:
    """After the best hit of all, let the files of a comparison take turns. Scores stay in order."""
    if len(ids) < 2:
        return hits
    turns = zip_longest(*([hit for hit in hits if hit.id == id] for id in ids))
    ordered = dict.fromkeys([hits[0], *(hit for turn in list(turns)[:TURNS] for hit in turn if hit), *hits])
    return [hit._replace(score=displaced.score) for hit, displaced in zip(ordered, hits, strict=True)]
