"""What one file's terms say about a query: how likely the file is, and how well each of its passages matches."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nanochain.search.keywords import DocumentTerms, bm25, idf
from nanochain.search.query import Keywords

PRIOR_PASSAGES = 50  # Rarity within a file starts from rarity in the index, as if from this many more passages.
PAGE_SHARE = 0.4  # How much of a passage's keyword score is its page's.
LABEL_WEIGHT = 1.0
TOP_OF_PAGE_TERMS = 20  # A label this far down a page gets half of the extra credit of one at the top.
TOP_OF_PAGE_WEIGHT = 2.0
VOCABULARY_WEIGHT = 1.0
TITLE_WEIGHT = 1.0
TITLE_TERMS = 100  # A word this far into a file gets half of the credit of its first word.

Scores = NDArray[np.float64]
Numbers = NDArray[np.int64]


@dataclass(frozen=True)
class FileEvidence:
    """The keyword evidence from one file.

    Attributes:
        score: How much the file's vocabulary and title resemble the query.
        passages: The keyword score of each passage, which includes its page's.
        rates: For each word of the query, the share of the file's passages that hold it.
        in_title: For each word, whether it is in the file's opening and recurs later.
    """

    score: float
    passages: Scores
    rates: Scores
    in_title: NDArray[np.bool_]


def weigh_file(keywords: Keywords, terms: DocumentTerms) -> FileEvidence:
    """Score a file and its passages."""
    positions, words = _find_words(keywords, terms)
    passage_ends = terms.lengths.cumsum(dtype=np.int64)
    passages = passage_ends.searchsorted(positions, side="right")
    counts = _count(passages, words, len(terms.lengths), len(keywords.words))

    # A word that is all over the file, such as its company's name, says which file is meant but not which page.
    frequencies = np.count_nonzero(counts, axis=0)
    expected = PRIOR_PASSAGES * keywords.frequencies / max(keywords.statistics.passages, 1)
    rarity = idf(frequencies + expected, len(counts) + PRIOR_PASSAGES)
    weights = keywords.shares(rarity)

    _, first_passages, page_of_passage = np.unique(terms.pages, return_index=True, return_inverse=True)
    page_lengths = np.add.reduceat(terms.lengths, first_passages)
    typical_page = max(page_lengths.mean(), keywords.statistics.average_length)
    page_scores = bm25(np.add.reduceat(counts, first_passages), page_lengths, weights, typical_page)

    pages = page_of_passage[passages]
    depths = positions - (passage_ends - terms.lengths)[first_passages][pages]
    labels = np.zeros((len(page_lengths), len(weights)))
    np.maximum.at(labels, (pages, words), _label_credit(terms, positions, words, depths))

    own_scores = bm25(counts, terms.lengths, weights, keywords.statistics.average_length)
    page_credit = PAGE_SHARE * page_scores + LABEL_WEIGHT * np.vecdot(labels, weights)
    scores = (1 - PAGE_SHARE) * own_scores + page_credit[page_of_passage]

    first_use = np.full(len(weights), np.inf)
    np.minimum.at(first_use, words, positions)
    vocabulary = (keywords.rarity - rarity).sum() / (keywords.rarity.sum() or 1)
    title = np.vecdot(TITLE_TERMS / (TITLE_TERMS + first_use), keywords.weights)
    size = len(counts) / (len(counts) + PRIOR_PASSAGES)  # A short file is its passages, and is scored as they are.
    return FileEvidence(
        score=float(size * (VOCABULARY_WEIGHT * vocabulary + TITLE_WEIGHT * title)),
        passages=scores,
        rates=frequencies / len(counts),
        in_title=(first_use < 2 * TITLE_TERMS) & (frequencies >= 3),
    )


def _find_words(keywords: Keywords, terms: DocumentTerms) -> tuple[Numbers, Numbers]:
    """Each place in the file where a word of the query occurs, and which word it is."""
    word_of_term = {term: number for number, word in enumerate(keywords.words) for term in word.terms}
    wanted = np.array(sorted(word_of_term), dtype=np.uint32)
    positions = np.flatnonzero(np.isin(terms.hashes, wanted, kind="sort"))
    words = np.array([word_of_term[term] for term in wanted.tolist()], dtype=np.int64)
    return positions, words[wanted.searchsorted(terms.hashes[positions])]


def _count(rows: Numbers, columns: Numbers, height: int, width: int) -> Numbers:
    return np.bincount(rows * width + columns, minlength=height * width).reshape(height, width)


def _label_credit(terms: DocumentTerms, positions: Numbers, words: Numbers, depths: Numbers) -> Scores:
    """For each match, how much of its line the query accounts for, with extra credit near the top of the page.

    A short line in the query's own words is a heading or a table's row label, which says more than the same
    words in a sentence. Numbers are left out, as they are the row's values.
    """
    if not len(positions):
        return np.zeros(0)
    line_ends = terms.lines.cumsum(dtype=np.int64)
    lines = line_ends.searchsorted(positions, side="right")
    is_word = terms.hashes & 1 == 0
    line_words = np.add.reduceat(is_word, line_ends - terms.lines, dtype=np.int64)
    matches_word = is_word[positions]
    width = int(words.max()) + 1
    distinct = np.unique((lines * width + words)[matches_word])
    matched = np.bincount(distinct // width, minlength=len(line_ends))
    share = matches_word * matched[lines] / (line_words[lines] + 1)
    return np.asarray(share * (1 + TOP_OF_PAGE_WEIGHT * TOP_OF_PAGE_TERMS / (TOP_OF_PAGE_TERMS + depths)))
