"""Text to search terms, and BM25 over them. Every store uses these, so all rank alike."""

import re
import threading
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import regex
import Stemmer
from numpy.typing import NDArray

K1, B = 1.2, 0.75  # BM25's customary constants.
MAX_TERM_LENGTH = 64
MAX_QUERY_TERMS = 256
CODE_WEIGHT = 3.0

_STOP_WORDS = frozenset(
    regex.findall(
        r"\w+",
        """a about am an and any are as at be been being but by can could did do does for from had has have he
        her him his how i if in into is it its me much my of on or our s she should so such t than that the
        their them then there these they this those to was we were what when where which who whom whose why
        will with would you your""",
    )
)
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+"
_RUNS = regex.compile(rf"([{_UNSPACED}]+)|{_WORD}(?:[-_.,/:]{_WORD})*", regex.V1)
_PARTS = regex.compile(r"[-_.,/:]|(?<=\p{Ll})(?=\p{Lu}\p{Ll})")
_LETTERS_THEN_DIGITS = regex.compile(r"(\p{L}+)(\d\d+)")
_LONG_NAME = re.compile(r"[A-Z][a-z]++(?: [A-Z][a-z]++){2,4}")
_NUMBER = regex.compile(r"\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d+\.\d+")
_ACCENTS = regex.compile(r"(?<=[\p{Latin}\p{Greek}])\p{Mn}+")
_CODE = regex.compile(r"[a-z].*\d\d|\d\d.*[a-z].*\d|\d{5}")
_stemmer = Stemmer.Stemmer("english", 0)
_stemming = threading.Lock()


@dataclass(frozen=True)
class Statistics:
    """What BM25 needs to know of the whole index, whatever the filter."""

    passages: int
    average_length: float  # in terms
    passages_with: Mapping[str, int]  # for each of the query's terms; a missing one counts as 0


def terms_of(text: str) -> list[str]:
    """The text's terms, with repeats. A term holds only letters, marks and digits."""
    terms = [term for word in text.split() for term in (_cached if len(word) < 40 else _word_terms)(word)]
    # CEO finds "Chief Executive Officer".
    initials = ("".join(word[0] for word in name.split()) for name in _LONG_NAME.findall(text))
    return terms + [term for word in initials for term in _cached(word)]


def query_terms(text: str) -> dict[str, float]:
    """The query's distinct terms, each with its weight."""
    terms = list(dict.fromkeys(terms_of(text)))[:MAX_QUERY_TERMS]
    return {term: CODE_WEIGHT if is_code(term) else 1.0 for term in terms}


def is_code(term: str) -> bool:
    """Whether the term looks like a part number or an error code, which only an exact match can find."""
    return _CODE.search(term) is not None


def term_weights(query: Mapping[str, float], statistics: Statistics) -> dict[str, float]:
    """Each term's share of the query, by rarity. A passage that holds each plain term once scores about 1."""
    if not query:
        return {}
    counts = np.array([statistics.passages_with.get(term, 0) for term in query], dtype=np.float64)
    total = max(statistics.passages, counts.max(initial=1))
    counts = np.maximum(counts, 1)
    weights = np.log1p((total - counts + 0.5) / (counts + 0.5))
    return dict(zip(query, (weights / weights.sum() * list(query.values())).tolist(), strict=True))


def saturation(counts: NDArray[np.integer], lengths: NDArray[np.integer], average_length: float) -> NDArray[np.float64]:
    """BM25's credit for holding a term `counts` times in a passage of `lengths` terms."""
    return np.asarray(counts * (K1 + 1) / (counts + K1 * (1 - B + B * lengths / max(average_length, 1))))


def keyword_scores(
    query: Mapping[str, float], statistics: Statistics, passages: Sequence[Sequence[str]]
) -> list[float]:
    """The BM25 score of each passage, given as its terms."""
    counters = [Counter(terms) for terms in passages]
    lengths = np.array([len(terms) for terms in passages], dtype=np.int64)
    scores = np.zeros(len(passages))
    for term, weight in term_weights(query, statistics).items():
        counts = np.array([counter[term] for counter in counters], dtype=np.int64)
        scores += weight * saturation(counts, lengths, statistics.average_length)
    return list(scores.tolist())


def _word_terms(word: str) -> tuple[str, ...]:
    if not word.isascii():
        word = unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", word)))
    terms: list[str] = []
    for match in _RUNS.finditer(word):
        run = match[0]
        if match[1]:  # A script without spaces: pairs of characters, and ideographs alone too.
            terms += [run[start : start + 2] for start in range(max(len(run) - 1, 1))]
            terms += [letter for letter in run if len(run) > 1 and "\u3400" <= letter <= "\u9fff"]
        elif _NUMBER.fullmatch(run):
            terms.append(run.replace(",", "").replace(".", "p"))
        else:  # AB-12, FY2015, get_user and GitHub are found by their parts and as a whole.
            parts = _PARTS.split(run)
            if code := _LETTERS_THEN_DIGITS.fullmatch(run):
                parts = list(code.groups())
            words = [*parts, "".join(parts)] if len(parts) > 1 else parts
            kept = [part for part in words if part.lower() not in _STOP_WORDS or _is_acronym(part)]
            with _stemming:
                terms += _stemmer.stemWords([part.casefold()[:MAX_TERM_LENGTH] for part in kept])
    return tuple(term[:MAX_TERM_LENGTH] for term in terms)


def _is_acronym(word: str) -> bool:
    return len(word) > 1 and word.isupper()


_cached = lru_cache(maxsize=1 << 16)(_word_terms)
