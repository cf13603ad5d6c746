"""What one file's terms say about a query: how likely the file is, and how well each of its passages matches."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nanochain.search.keywords import DocumentTerms, bm25, idf
from nanochain.search.query import ParsedQuery

PRIOR_PASSAGES = 50  # Rarity within a file starts from rarity in the index, as if from this many more passages.
NAME_WORD_SHARE = 0.1  # Within a file, a word of its name keeps this much of its weight.
PAGE_SHARE = 0.4  # How much of a passage's BM25 score is its page's.
PHRASE_WEIGHT = 0.3  # The extra credit for words that are side by side, as in the query.
TOP_OF_PAGE_WEIGHT = 2.0  # The extra credit for a label at the very top of a page.
TOP_OF_PAGE_TERMS = 20  # A label this far down gets half of that.
TITLE_TERMS = 100  # A word this far into a file gets half of the credit of its first word.
BOILERPLATE_OVERLAP = 0.75  # Two passages that share this much of their terms say the same.
BOILERPLATE_COPIES = 8
_SKETCH_BITS = 11  # So many bits of a term's hash are enough to compare two passages.

Scores = NDArray[np.float64]
Numbers = NDArray[np.int64]
Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class FileEvidence:
    """The keyword evidence from one file.

    Attributes:
        terms: The file's terms.
        score: How much its vocabulary and title resemble the query.
        length: From 0 for a note, which is judged as its passages are, to 1 for a book, which is judged as a whole.
        passages: The keyword score of each passage, which includes its page's.
        holds: For each passage, which words of the query it holds.
        rates: For each word of the query, the share of the file's passages that hold it.
        rates_elsewhere: The same for the rest of the index.
        in_title: For each word, whether it is in the file's opening and recurs later.
    """

    terms: DocumentTerms
    score: float
    length: float
    passages: Scores
    holds: Flags
    rates: Scores
    rates_elsewhere: Scores
    in_title: Flags


@dataclass(frozen=True)
class _Matches:
    """Each place in a file where a word of the query occurs: its position among the terms, the word, the passage."""

    positions: Numbers
    words: Numbers
    passages: Numbers


def weigh_file(keywords: ParsedQuery, terms: DocumentTerms, in_name: Flags) -> FileEvidence:
    """Score a file and its passages. `in_name` says which words of the query the file's name holds."""
    matches = _find_words(keywords, terms)
    size, width = len(terms.lengths), len(keywords.words)
    counts = np.bincount(matches.passages * width + matches.words, minlength=size * width).reshape(size, width)

    # A word that is all over the file, such as its company's name, says which file is meant but not which page.
    frequencies = np.count_nonzero(counts, axis=0)
    total = max(keywords.statistics.passages, 1)
    rarity = idf(frequencies + PRIOR_PASSAGES * keywords.frequencies / total, size + PRIOR_PASSAGES)
    vocabulary = (keywords.rarity - rarity).sum() / keywords.rarity.sum()
    weights = keywords.shares(np.where(in_name, NAME_WORD_SHARE * rarity, rarity))

    first_use = np.full(width, np.inf)
    np.minimum.at(first_use, matches.words, matches.positions)
    title = np.vecdot(TITLE_TERMS / (TITLE_TERMS + first_use), keywords.weights)
    return FileEvidence(
        terms=terms,
        score=float(vocabulary + title),
        length=size / (size + PRIOR_PASSAGES),
        passages=_passage_scores(terms, matches, counts, weights, keywords.statistics.average_length),
        holds=counts > 0,
        rates=frequencies / size,
        rates_elsewhere=np.maximum(keywords.frequencies - frequencies, 0) / max(total - size, 1),
        in_title=(first_use < 2 * TITLE_TERMS) & (frequencies >= 3),
    )


def boilerplate_among(evidence: FileEvidence, numbers: list[int]) -> list[int]:
    """Those of a file's passages that several of the others nearly repeat, with the same words of the query."""
    if len(numbers) < BOILERPLATE_COPIES:
        return []
    terms = evidence.terms
    ends = terms.lengths.cumsum(dtype=np.int64)[numbers].tolist()
    lengths = terms.lengths[numbers].tolist()
    hashes = np.concatenate([terms.hashes[end - length : end] for end, length in zip(ends, lengths, strict=True)])
    holds = np.zeros((len(numbers), 2**_SKETCH_BITS), dtype=bool)
    holds[np.arange(len(numbers)).repeat(lengths), hashes >> (32 - _SKETCH_BITS)] = True
    bits = np.packbits(holds, axis=1).view(np.uint64)
    shared = np.bitwise_count(bits[:, None] & bits).sum(axis=2)
    mean_size = (shared.diagonal()[:, None] + shared.diagonal()) / 2
    words = evidence.holds[numbers]
    alike = (shared > BOILERPLATE_OVERLAP * mean_size) & (words[:, None] == words).all(axis=2)
    return [number for number, copies in zip(numbers, alike.sum(axis=1), strict=True) if copies >= BOILERPLATE_COPIES]


def _find_words(keywords: ParsedQuery, terms: DocumentTerms) -> _Matches:
    word_of_term = {term: number for number, word in enumerate(keywords.words) for term in word.terms}
    wanted = np.array(sorted(word_of_term), dtype=np.uint32)
    positions = np.flatnonzero(np.isin(terms.hashes, wanted, kind="sort"))
    words = np.array([word_of_term[term] for term in wanted.tolist()], dtype=np.int64)
    passages = terms.lengths.cumsum(dtype=np.int64).searchsorted(positions, side="right")
    return _Matches(positions, words[wanted.searchsorted(terms.hashes[positions])], passages)


def _passage_scores(
    terms: DocumentTerms, matches: _Matches, counts: Numbers, weights: Scores, average_length: float
) -> Scores:
    """BM25 for each passage and for its page, with credit for phrases, and for labels anywhere on the page."""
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

    pairs = np.flatnonzero((np.diff(matches.positions) == 1) & (np.diff(matches.words) == 1))
    in_phrase = np.zeros(counts.shape)
    for side in (pairs, pairs + 1):
        in_phrase[matches.passages[side], matches.words[side]] = 1

    own = (1 - PAGE_SHARE) * bm25(counts, terms.lengths, weights, average_length)
    own += PHRASE_WEIGHT * np.vecdot(in_phrase, weights)
    return np.asarray(own + (PAGE_SHARE * page_scores + np.vecdot(labels, weights))[page_of_passage])


def _share_of_line(terms: DocumentTerms, matches: _Matches) -> Scores:
    """For each match, how much of its line the query accounts for.

    A short line in the query's own words is a heading or a table's row label, which says more than the same
    words in a sentence. Numbers are left out, as they are the row's values.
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
