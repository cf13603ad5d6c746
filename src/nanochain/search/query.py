"""A query's words as weighted terms, given what an index holds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nanochain.search.entries import language_marker, name_marker
from nanochain.search.keywords import Statistics, idf, is_code, stem, term_hash, tokens_of, words_of
from nanochain.search.languages import DEFAULT_LANGUAGE, LANGUAGES, language_of
from nanochain.search.stores.base import Store

MAX_QUERY_WORDS = 256
CODE_WEIGHT = 3.0

_LANGUAGE_MARKERS = [term_hash(language_marker(language)) for language in LANGUAGES]


@dataclass(frozen=True)
class QueryWord:
    """One distinct word of a query.

    Attributes:
        token: The word as it was typed.
        terms: Its stem in each of the index's languages, hashed. Only those that the index holds are listed.
        frequency: How many passages hold it.
        name_term: The term of documents that have it in their name.
        name_frequency: How many documents those are.
        boost: How many ordinary words it counts for.
    """

    token: str
    terms: tuple[int, ...]
    frequency: int
    name_term: int
    name_frequency: int
    boost: float


class Keywords:
    """The words of a query, with their weights.

    Attributes:
        words: The distinct words, without stop words.
        statistics: The size of the index.
        rarity: Each word's inverse document frequency.
        weights: Each word's share of the query. A passage that holds each ordinary word once scores about 1.
        terms: The weight of each term to look for in passages.
        name_terms: The weight of each term to look for in names.
    """

    def __init__(self, words: Sequence[QueryWord], statistics: Statistics) -> None:
        self.words = words
        self.statistics = statistics
        frequencies = [max(word.frequency, word.name_frequency, 1) for word in words]
        self.rarity = idf(frequencies, max(statistics.passages, 1))
        self.weights = self.rarity / (self.rarity.sum() or 1) * [word.boost for word in words]
        self.terms = {
            term: weight for word, weight in zip(words, self.weights.tolist(), strict=True) for term in word.terms
        }
        name_rarity = idf([word.name_frequency for word in words], statistics.documents).tolist()
        self.name_terms = {
            word.name_term: rarity for word, rarity in zip(words, name_rarity, strict=True) if word.name_frequency
        }

    def word_counts(self, term_counts: Sequence[Sequence[int]]) -> NDArray[Any]:
        """Turn rows of counts, with a column for each of `terms`, into rows with a column for each word."""
        belongs = np.array([[term in word.terms for word in self.words] for term in self.terms], dtype=np.int64)
        counts = np.array(term_counts, dtype=np.int64).reshape(len(term_counts), len(self.terms))
        return counts @ belongs.reshape(len(self.terms), len(self.words))

    def name_counts(self, term_counts: Sequence[Sequence[int]]) -> NDArray[Any]:
        """The same as `word_counts`, for rows with a column for each of `name_terms`."""
        counts = np.zeros((len(term_counts), len(self.words)), dtype=np.int64)
        columns = [column for column, word in enumerate(self.words) if word.name_frequency]
        if len(term_counts):
            counts[:, columns] = term_counts
        return counts


class QueryParser:
    """Turns queries into `Keywords`. A query is too short to tell its language, so it is stemmed in all the index's."""

    def __init__(self) -> None:
        self._languages = [DEFAULT_LANGUAGE]  # As of the last query.

    def parse(self, text: str, store: Store) -> Keywords:
        tokens = _distinct_tokens(text)
        languages = self._languages
        frequencies, statistics = _look_up(tokens, languages, store)
        present = [
            language for language, marker in zip(LANGUAGES, _LANGUAGE_MARKERS, strict=True) if frequencies[marker]
        ]
        if [DEFAULT_LANGUAGE, *present] != languages:
            languages = self._languages = [DEFAULT_LANGUAGE, *present]
            frequencies, statistics = _look_up(tokens, languages, store)

        words = []
        for token in tokens:
            stems = dict.fromkeys(stem(token, language) for language in languages)
            hashes = [term_hash(each) for each in stems if each]
            terms = tuple(term for term in hashes if frequencies[term])
            name_term = _name_term(token)
            if "" in stems and not terms:  # A stop word of one of the index's languages.
                continue
            boost = CODE_WEIGHT if is_code(token.lower()) else 1.0
            frequency = sum(frequencies[term] for term in terms)
            words.append(QueryWord(token, terms, frequency, name_term, frequencies[name_term], boost))
        return Keywords(words, statistics)


def _distinct_tokens(text: str) -> list[str]:
    language = language_of(text)
    by_term: dict[int, str] = {}
    for word in words_of(text):
        for token in tokens_of(word):
            if stem(token, language):
                by_term.setdefault(_name_term(token), token)
    return list(by_term.values())[:MAX_QUERY_WORDS]


def _name_term(token: str) -> int:
    return term_hash(name_marker(stem(token, DEFAULT_LANGUAGE) or token))


def _look_up(tokens: list[str], languages: list[str], store: Store) -> tuple[dict[int, int], Statistics]:
    """How many passages hold each term that the query may need."""
    stems = {stem(token, language) for token in tokens for language in languages} - {""}
    terms = list({*map(term_hash, stems), *map(_name_term, tokens), *_LANGUAGE_MARKERS})
    statistics = store.statistics(terms)
    return dict(zip(terms, statistics.frequencies, strict=True)), statistics
