"""A query's words as weighted terms, given what an index holds."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nanochain.search.keywords import (
    ABRIDGED_MARKER,
    DEFAULT_LANGUAGE,
    LANGUAGES,
    Statistics,
    idf,
    is_code,
    language_marker,
    language_of,
    name_marker,
    spellings,
    stem,
    term_hash,
    terms_of,
    tokens_of,
)
from nanochain.search.stores.base import Store

MAX_QUERY_WORDS = 256
CODE_WEIGHT = 3.0  # The embedder cannot tell E4417 from E4418, so keywords must.
ABBREVIATION_CHARS = 3  # "Fig. 5" is "figure 5".
ABRIDGED_TERM = term_hash(ABRIDGED_MARKER)

# Such as "figure 5" or "Section 3.4", but not "August 30, 2023".
_REFERENCE = re.compile(r"\b([^\W\d]++)\.? ?(\d{1,3}+(?:\.\d{1,3}+)?+)(?![,-]? ?\d)")
_LANGUAGE_TERMS = {language: term_hash(language_marker(language)) for language in LANGUAGES}


@dataclass(frozen=True)
class QueryWord:
    """One distinct word of a query. Only terms that the index holds are listed.

    Attributes:
        token: The word as it was typed.
        terms: The stems of its spellings in each of the index's languages.
        name_terms: The terms of documents whose name holds it, alone or run together with the words after it.
    """

    token: str
    terms: tuple[int, ...]
    name_terms: tuple[int, ...]


class ParsedQuery:
    """The words of a query, and what the index knows of them. Each array has an item for each word.

    Attributes:
        text: The query as it was typed.
        words: The distinct words, without stop words.
        references: For each word with a small number after it, as in "figure 5", its terms and the number's.
        statistics: The size of the index.
        has_abridged_tables: Whether the index has a table whose rows it does not hold.
        frequencies: How many passages hold the word, or 1 if none does.
        rarity: Its inverse document frequency among passages.
        name_frequencies: How many documents' names hold it.
        boosts: How many ordinary words it counts for.
        weights: Its share of the query. A passage that holds each ordinary word once scores about 1.
        terms: The weight of each term to look for in passages.
        name_terms: The weight of each term to look for in names.
    """

    def __init__(
        self,
        text: str,
        words: Sequence[QueryWord],
        references: Sequence[tuple[list[int], int]],
        statistics: Statistics,
        frequencies: Mapping[int, int],
    ) -> None:
        self.text = text
        self.words = words
        self.references = references
        self.statistics = statistics
        self.has_abridged_tables = frequencies[ABRIDGED_TERM] > 0
        self.frequencies = np.array([sum(frequencies[term] for term in word.terms) or 1 for word in words])
        self.rarity = idf(self.frequencies, max(statistics.passages, 1))
        self.name_frequencies = np.array([sum(frequencies[term] for term in word.name_terms) for word in words])
        self.boosts = np.where([is_code(word.token.lower()) for word in words], CODE_WEIGHT, 1.0)
        self.weights = self.shares(self.rarity)
        self.terms = _by_term([word.terms for word in words], self.weights)
        name_rarity = idf(self.name_frequencies, statistics.documents)
        self.name_terms = _by_term([word.name_terms for word in words], name_rarity)

    def term_rarity(self, language: str) -> dict[str, float]:
        """The rarity of each word, by its term in this language."""
        rarities = zip(self.words, self.rarity.tolist(), strict=True)
        return {term: rarity for word, rarity in rarities for term in terms_of(word.token, language)[-1:]}

    def coverage(self, text: str) -> float:
        """The summed rarity of the words that a text holds."""
        language = language_of(text)
        held = set(terms_of(text, language))
        return sum(rarity for term, rarity in self.term_rarity(language).items() if term in held)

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
    """Parses queries. A query is too short to tell its language, so it is stemmed in all those of the index."""

    def __init__(self) -> None:
        self._languages = [DEFAULT_LANGUAGE]  # As of the last query.

    def parse(self, text: str, store: Store) -> ParsedQuery:
        language = language_of(text)
        tokens = [token for word in text.split() for token in tokens_of(word) if stem(token, language)]
        names = _name_terms(tokens)
        languages = self._languages
        terms, frequencies, statistics = _look_up(names, languages, store)
        present = [DEFAULT_LANGUAGE, *(name for name, marker in _LANGUAGE_TERMS.items() if frequencies[marker])]
        if present != languages:
            languages = self._languages = present
            terms, frequencies, statistics = _look_up(names, languages, store)

        words: dict[object, QueryWord] = {}
        for token, name_terms in names.items():
            word = QueryWord(token, _held(terms[token], frequencies), _held(name_terms, frequencies))
            # Otherwise it is a stop word in one of the index's languages.
            if word.terms or all(stem(token, language) for language in languages):
                words.setdefault(word.terms or stem(token, DEFAULT_LANGUAGE), word)

        references = []
        for label, number in _REFERENCE.findall(text)[:MAX_QUERY_WORDS]:
            if label in terms:
                short = term_hash(stem(label[:ABBREVIATION_CHARS], language))
                references.append(([*terms[label], short], term_hash(tokens_of(number)[-1])))
        return ParsedQuery(text, list(words.values()), references, statistics, frequencies)


def _spellings_of(token: str, languages: Sequence[str] = ()) -> list[str]:
    """An index holds each word as it was spelt, so it is the query that tries the other spellings."""
    if token.isascii() and "I" not in token and "turkish" not in languages:
        return [token]
    return spellings(token)


def _name_terms(tokens: list[str]) -> dict[str, list[int]]:
    """The distinct tokens, each with the terms that would find it in a name."""
    names = {token: _spellings_of(token) for token in list(dict.fromkeys(tokens))[:MAX_QUERY_WORDS]}
    for start, token in enumerate(tokens[:MAX_QUERY_WORDS]):
        for run in (tokens[start : start + 2], tokens[start : start + 3]):
            if len(run) > 1 and all(word.isalpha() for word in run):  # "Best Buy" finds bestbuy.pdf.
                names[token].append("".join(run))
    return {
        token: [term_hash(name_marker(stem(word, DEFAULT_LANGUAGE))) for word in words]
        for token, words in names.items()
    }


def _look_up(
    names: Mapping[str, list[int]], languages: list[str], store: Store
) -> tuple[dict[str, set[int]], dict[int, int], Statistics]:
    """The terms of each token, and how many passages hold each term that the query may need."""
    terms = {}
    for token in names:
        spelt = _spellings_of(token, languages)
        stems = {stem(word, language) for language in languages if stem(token, language) for word in spelt}
        terms[token] = {term_hash(each) for each in stems if each}
    wanted = list({ABRIDGED_TERM}.union(_LANGUAGE_TERMS.values(), *names.values(), *terms.values()))
    statistics = store.statistics(wanted)
    return terms, dict(zip(wanted, statistics.frequencies, strict=True)), statistics


def _held(terms: Iterable[int], frequencies: Mapping[int, int]) -> tuple[int, ...]:
    return tuple(sorted({term for term in terms if frequencies[term]}))


def _by_term(groups: list[tuple[int, ...]], weights: NDArray[np.float64]) -> dict[int, float]:
    return {term: weight for terms, weight in zip(groups, weights.tolist(), strict=True) for term in terms}


def _by_word(rows: Sequence[Sequence[int]], terms: list[int], groups: list[tuple[int, ...]]) -> NDArray[np.int64]:
    belongs = np.array([term in group for term in terms for group in groups], dtype=np.int64)
    counts = np.array(rows, dtype=np.int64).reshape(len(rows), len(terms))
    return counts @ belongs.reshape(len(terms), len(groups))
