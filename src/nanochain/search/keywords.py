"""Text to search terms, and BM25 over them."""

import re
import string
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
import regex
import Stemmer
from numpy.typing import ArrayLike, NDArray

from nanochain.search.languages import DEFAULT_LANGUAGE, STOP_WORDS, language_of

K1, B = 1.2, 0.75  # BM25's customary constants.
MAX_TERM_LENGTH = 64
CACHED_WORDS = 1 << 17
LINE_END = 0
_LINE_END_WORD = "\0"  # Cleaned text never holds it.

# The stemmer for each script but Latin, by the first word of its letters' Unicode names.
_SCRIPT_STEMMERS = {
    "ARABIC": "arabic",
    "ARMENIAN": "armenian",
    "CYRILLIC": "russian",
    "DEVANAGARI": "hindi",
    "GREEK": "greek",
    "TAMIL": "tamil",
}
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
_WORD = rf"[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+"
_RUNS = regex.compile(rf"([{_UNSPACED}]+)|{_WORD}(?:[-_.,/:]{_WORD})*", regex.V1)
_PARTS = regex.compile(r"[-_.,/:]|(?<=\p{Ll})(?=\p{Lu}\p{Ll})")
_NUMBER_IN_WORD = regex.compile(r"(?<=\p{L})(?=\d\d)|(?<=\d\d)(?=\p{L})")
_LONG_NAME = re.compile(r"[A-Z][a-z]++(?: [A-Z][a-z]++){2,4}")
_NUMBER = re.compile(r"\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d+\.\d+")
_OTHER_DIGIT = re.compile(r"[^\D0-9]")
_ACCENTS = regex.compile(r"(?<=[\p{Latin}\p{Greek}])\p{Mn}+")
_CODE = re.compile(r"[a-z].*\d\d|\d\d.*[a-z].*\d|\d{5}")


@dataclass(frozen=True)
class Statistics:
    """What BM25 needs to know of the whole index.

    Attributes:
        documents: The number of documents.
        passages: The number of passages.
        average_length: The mean of the passages' lengths, in terms.
        frequencies: For each term that was asked about, how many passages hold it.
    """

    documents: int
    passages: int
    average_length: float
    frequencies: Sequence[int]


@dataclass(frozen=True, eq=False)
class DocumentTerms:
    """The search terms of one document.

    Attributes:
        pages: The page of each passage or, if the format has no pages, its part. Both count from 1.
        lengths: How many terms each passage has, with repeats.
        lines: How many terms each line of text has.
        hashes: The terms as 32-bit numbers, passage after passage.
    """

    pages: NDArray[np.uint32]
    lengths: NDArray[np.uint32]
    lines: NDArray[np.uint32]
    hashes: NDArray[np.uint32]

    def counts(self) -> list[dict[int, int]]:
        """For each passage, how often it holds each of its terms."""
        hashes = self.hashes.tolist()
        edges = accumulate(self.lengths.tolist(), initial=0)
        return [Counter(hashes[start:end]) for start, end in pairwise(edges)]

    def to_bytes(self) -> bytes:
        """The numbers of passages and of lines, and then the four arrays, all as little-endian 32-bit integers."""
        sizes = np.array([len(self.pages), len(self.lines)], dtype=np.uint32)
        return np.concatenate([sizes, self.pages, self.lengths, self.lines, self.hashes], dtype="<u4").tobytes()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """The inverse of `to_bytes`."""
        numbers = np.frombuffer(data, dtype="<u4")
        passages, lines = numbers[:2].tolist()
        edges = accumulate([2, passages, passages, lines, len(numbers)])
        return cls(*[numbers[start:end] for start, end in pairwise(edges)])


def hashes_and_lengths(terms: list[bytes]) -> tuple[NDArray[np.uint32], NDArray[np.uint32]]:
    """What `DocumentTerms.from_bytes` would give for each, joined. All at once is many times quicker."""
    numbers = np.frombuffer(b"".join(terms), dtype="<u4")
    sizes = np.array(list(map(len, terms))) // 4
    starts = sizes.cumsum() - sizes
    passages, lines = numbers[starts].astype(np.int64), numbers[starts + 1].astype(np.int64)
    # Each document has four sections: its two sizes and its pages, its lengths, its lines, and its hashes.
    section_sizes = np.column_stack([2 + passages, passages, lines, sizes - 2 - 2 * passages - lines])
    sections = np.tile(np.arange(4, dtype=np.uint8), len(terms)).repeat(section_sizes.ravel())
    return numbers[sections == 3], numbers[sections == 1]


def idf(frequencies: ArrayLike, total: float) -> NDArray[np.float64]:
    """BM25's inverse document frequency, for terms that this many of `total` texts hold."""
    held = np.minimum(np.asarray(frequencies, dtype=np.float64), total)
    return np.asarray(np.log1p((total - held + 0.5) / (held + 0.5)))


def bm25(counts: NDArray[Any], lengths: NDArray[Any], weights: ArrayLike, average_length: float) -> NDArray[np.float64]:
    """Score texts. One of average length that holds each term once scores the sum of the weights.

    Args:
        counts: A row for each text and a column for each term.
        lengths: Each text's length in terms.
        weights: Each term's weight.
        average_length: The mean length of such texts.
    """
    damping = K1 * (1 - B + B * lengths / max(average_length, 1))
    return np.asarray(np.vecdot(counts * (K1 + 1) / (counts + damping[:, None]), np.asarray(weights)))


def terms_of(text: str, language: str | None = None) -> list[str]:
    """The text's terms, with repeats. A term holds only letters, marks and digits.

    Args:
        text: Any text.
        language: Whose stemmer and stop words to use for Latin letters. By default it is detected.
    """
    language = language or language_of(text)
    return [term for word in words_of(text) for term in word_terms(word, language)]


def words_of(text: str) -> list[str]:
    """The text split at whitespace, and the initials of long names, so that CEO finds Chief Executive Officer."""
    initials = ["".join(word[0] for word in name.split()) for name in _LONG_NAME.findall(text)]
    return text.split() + initials


def hashed_terms(text: str, language: str) -> bytes:
    """The same terms as `terms_of`, packed by `pack_terms`, with `LINE_END` after each line. Indexing uses this."""
    words = words_of(f"{text.rstrip()}\n".replace("\n", f" {_LINE_END_WORD} "))
    return b"".join(map(_word_cache(language).__getitem__, words))


def pack_terms(terms: Iterable[str]) -> bytes:
    """The terms' hashes as little-endian 32-bit integers."""
    return b"".join([term_hash(term).to_bytes(4, "little") for term in terms])


def term_hash(term: str) -> int:
    """What a store holds for a term, so that no word meets a query language. It is odd if the term is a number."""
    return zlib.crc32(term.encode()) & ~1 | term.replace("p", "", 1).isdigit()


def is_code(term: str) -> bool:
    """Whether the term looks like a part number or an error code, which only an exact match can find."""
    return _CODE.search(term) is not None


def word_terms(word: str, language: str) -> list[str]:
    """The terms of one run of characters that holds no whitespace."""
    terms = []
    for token in tokens_of(word):
        term = stem(token, language)
        if term:
            terms.append(term)
    return terms


def tokens_of(word: str) -> list[str]:
    """Split a run of characters into the tokens that are then stemmed. This is the same in every language."""
    if not word.isascii():
        word = _OTHER_DIGIT.sub(lambda digit: str(int(digit[0])), unicodedata.normalize("NFKC", word))
    elif word.isdigit() or (word.isalpha() and word[1:].islower()):
        return [word]
    if _NUMBER.fullmatch(word):
        return [_number_token(word)]
    tokens: list[str] = []
    for match in _RUNS.finditer(word):
        run = match[0]
        if match[1]:  # A script without spaces: pairs of characters, and ideographs alone too.
            tokens += [run[start : start + 2] for start in range(max(len(run) - 1, 1))]
            if len(run) > 1:
                tokens += [letter for letter in run if "\u3400" <= letter <= "\u9fff"]
        elif _NUMBER.fullmatch(run):
            tokens.append(_number_token(run))
        else:
            tokens += _parts_and_whole(run)
    return tokens


def stem(token: str, language: str) -> str:
    """The token's term, without case or accents. Empty for a stop word, unless it is written as an acronym."""
    word = token.lower()[:MAX_TERM_LENGTH]
    if word.isdigit():
        return word
    is_acronym = len(token) > 1 and token.isupper()
    if word in STOP_WORDS[language] and not is_acronym:
        return ""
    if word.isascii():
        return str(_stemmer(language).stemWord(word))
    script = unicodedata.name(word[0], "").partition(" ")[0]
    if language == DEFAULT_LANGUAGE:  # Its stemmer knows no accents. The others need them.
        word = _without_accents(word)
    return _without_accents(_stemmer(_SCRIPT_STEMMERS.get(script, language)).stemWord(word))


def _number_token(number: str) -> str:
    """1,577.5 is 1577p5."""
    return number.replace(",", "").replace(".", "p")


def _parts_and_whole(run: str) -> list[str]:
    """AB-12, FY2015, get_user and GitHub are found by their parts and as a whole."""
    parts = _PARTS.split(run)
    tokens = []
    for part in parts:
        pieces = _NUMBER_IN_WORD.split(part)
        if len(pieces) == 2:  # With more, it is a hash or a key, whose pieces mean nothing.
            tokens += pieces
        tokens.append(part)
    if len(parts) > 1:
        tokens.append("".join(parts))
    return tokens


def _without_accents(word: str) -> str:
    return unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFD", word.casefold())))


def _stemmer(language: str) -> Any:
    """A stemmer is not safe to share between threads, and costs less to make than a lock does to take."""
    return Stemmer.Stemmer(language, 0)


class _WordCache(dict[str, bytes]):
    """The packed terms of recent words. A plain dict lookup is several times quicker than `lru_cache`."""

    def __init__(self, language: str) -> None:
        self._language = language

    def __missing__(self, word: str) -> bytes:
        bare = word.strip(string.punctuation)
        if word == _LINE_END_WORD:
            packed = LINE_END.to_bytes(4, "little")
        elif bare != word:
            packed = self[bare]
        else:
            packed = pack_terms(word_terms(word, self._language))
        if len(self) >= CACHED_WORDS:
            self.clear()
        if len(word) <= MAX_TERM_LENGTH:
            self[word] = packed
        return packed


_word_cache = cache(_WordCache)
