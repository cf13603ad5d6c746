"""A query's words as weighted terms, given what an index holds."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nanochain.search.entries import language_marker, name_marker
from nanochain.search.keywords import Statistics, idf, is_code, stem, term_hash, tokens_of, words_of
from nanochain.search.languages import DEFAULT_LANGUAGE, LANGUAGES, language_of
from nanochain.search.stores.base import Store

MAX_QUERY_WORDS = 256
CODE_WEIGHT = 3.0

_LANGUAGE_MARKERS = {language: term_hash(language_marker(language)) for language in LANGUAGES}


@dataclass(frozen=True)
class QueryWord:
    """One distinct word of a query. Only terms that the index holds are listed.

    Attributes:
        token: The word as it was typed.
        terms: Its stem in each of the index's languages.
        name_terms: The terms of documents whose name holds it, alone or run together with the words after it.
    """

    token: str
    terms: tuple[int, ...]
    name_terms: tuple[int, ...]


class Keywords:
    """The words of a query, and what the index knows of them. Each array has an item for each word.

    Attributes:
        words: The distinct words, without stop words.
        statistics: The size of the index.
        frequencies: How many passages hold the word, or 1 if none does.
        rarity: Its inverse document frequency among passages.
        name_frequencies: How many documents' names hold it.
        boosts: How many ordinary words it counts for.
        weights: Its share of the query. A passage that holds each ordinary word once scores about 1.
        terms: The weight of each term to look for in passages.
        name_terms: The weight of each term to look for in names.
    """

    def __init__(self, words: Sequence[QueryWord], statistics: Statistics, frequencies: Mapping[int, int]) -> None:
        self.words = words
        self.statistics = statistics
        self.frequencies = np.array([sum(frequencies[term] for term in word.terms) or 1 for word in words])
        self.rarity = idf(self.frequencies, max(statistics.passages, 1))
        self.name_frequencies = np.array([sum(frequencies[term] for term in word.name_terms) for word in words])
        self.boosts = np.where([is_code(word.token.lower()) for word in words], CODE_WEIGHT, 1.0)
        self.weights = self.shares(self.rarity)
        self.terms = _by_term([word.terms for word in words], self.weights)
        name_rarity = idf(self.name_frequencies, statistics.documents)
        self.name_terms = _by_term([word.name_terms for word in words], name_rarity)

    def shares(self, rarity: NDArray[np.float64]) -> NDArray[np.float64]:
        """The words' weights, given their rarity."""
        return np.asarray(rarity / (rarity.sum() or 1) * self.boosts)

    def counts(self, term_counts: Sequence[Sequence[int]]) -> NDArray[np.int64]:
        """Turn rows of counts, with a column for each of `terms`, into rows with a column for each word."""
        return _by_word(term_counts, list(self.terms), [word.terms for word in self.words])

    def name_counts(self, term_counts: Sequence[Sequence[int]]) -> NDArray[np.int64]:
        """The same as `counts`, for rows with a column for each of `name_terms`."""
        return _by_word(term_counts, list(self.name_terms), [word.name_terms for word in self.words])


class QueryParser:
    """Turns queries into `Keywords`. A query is too short to tell its language, so it is stemmed in all the index's."""

    def __init__(self) -> None:
        self._languages = [DEFAULT_LANGUAGE]  # As of the last query.

    def parse(self, text: str, store: Store) -> Keywords:
        names = _name_terms(text)
        languages = self._languages
        frequencies, statistics = _look_up(names, languages, store)
        present = [DEFAULT_LANGUAGE, *(name for name, marker in _LANGUAGE_MARKERS.items() if frequencies[marker])]
        if present != languages:
            languages = self._languages = present
            frequencies, statistics = _look_up(names, languages, store)

        words: dict[object, QueryWord] = {}
        for token, name_terms in names.items():
            stems = [stem(token, language) for language in languages]
            terms = _held((term_hash(each) for each in stems if each), frequencies)
            word = QueryWord(token, terms, _held(name_terms, frequencies))
            if terms or all(stems):  # Otherwise it is a stop word in one of the index's languages.
                words.setdefault(terms or stems[0], word)
        return Keywords(list(words.values()), statistics, frequencies)


def _name_terms(text: str) -> dict[str, list[int]]:
    """The query's distinct tokens, each with the terms that would find it in a name."""
    language = language_of(text)
    tokens = [token for word in words_of(text) for token in tokens_of(word) if stem(token, language)]
    names = {token: [_name_term(token)] for token in list(dict.fromkeys(tokens))[:MAX_QUERY_WORDS]}
    for start, token in enumerate(tokens[:MAX_QUERY_WORDS]):
        for run in (tokens[start : start + 2], tokens[start : start + 3]):
            if len(run) > 1 and all(word.isalpha() for word in run):  # "Best Buy" finds bestbuy.pdf.
                names[token].append(_name_term("".join(run)))
    return names


def _name_term(token: str) -> int:
    return term_hash(name_marker(stem(token, DEFAULT_LANGUAGE)))


def _look_up(names: Mapping[str, list[int]], languages: list[str], store: Store) -> tuple[dict[int, int], Statistics]:
    """How many passages hold each term that the query may need."""
    wanted = {term_hash(stem(token, language)) for token in names for language in languages}
    terms = list(wanted.union(_LANGUAGE_MARKERS.values(), *names.values()))
    statistics = store.statistics(terms)
    return dict(zip(terms, statistics.frequencies, strict=True)), statistics


def _held(terms: Iterable[int], frequencies: Mapping[int, int]) -> tuple[int, ...]:
    return tuple(sorted({term for term in terms if frequencies[term]}))


def _by_term(groups: list[tuple[int, ...]], weights: NDArray[np.float64]) -> dict[int, float]:
    return {term: weight for terms, weight in zip(groups, weights.tolist(), strict=True) for term in terms}


def _by_word(rows: Sequence[Sequence[int]], terms: list[int], groups: list[tuple[int, ...]]) -> NDArray[np.int64]:
    belongs = np.array([term in group for term in terms for group in groups], dtype=np.int64)
    counts = np.array(rows, dtype=np.int64).reshape(len(rows), len(terms))
    return counts @ belongs.reshape(len(terms), len(groups))
