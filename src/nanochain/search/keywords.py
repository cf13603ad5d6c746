"""Keyword search: a text's language, its search terms, a query's weighted terms, and BM25 over them.

Indexes store the terms' hashes. A change to `hashed_terms` must therefore leave old terms within a query's reach.
"""

import re
import string
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import accumulate, compress, pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import regex
import Stemmer
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    from nanochain.search.stores.base import Store

K1, B = 1.2, 0.75  # BM25's customary constants.
MAX_TERM_LENGTH = 64
CACHED_WORDS = 1 << 17
LINE_END = 0
_LINE_END_WORD = "\0"  # Cleaned text never holds it.
MAX_QUERY_WORDS = 256
CODE_WEIGHT = 3.0  # The embedder cannot tell E4417 from E4418, so keywords must.
ABBREVIATION_CHARS = 3  # "Fig. 5" is "figure 5".

# Terms with which a document's first passage stands for all of it. No word can equal them.
NAME_MARKER = "name:"  # before each term of its name
LANGUAGE_MARKER = "language:"  # before each of its languages
ABRIDGED_MARKER = "table:abridged"  # for a table whose rows are mostly not in the index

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
_NUMBER = re.compile(r"\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d+\.\d+")
_NUMBER_TOKEN = str.maketrans(".", "p", ",")  # 1,577.5 is 1577p5.
_OTHER_DIGIT = re.compile(r"[^\D0-9]")
_ACCENTS = regex.compile(r"(?<=[\p{Latin}\p{Greek}])\p{Mn}+")
_CODE = re.compile(r"[a-z].*\d\d|\d\d.*[a-z].*\d|\d{5}")
# Such as "figure 5" or "Section 3.4", but not "August 30, 2023".
_REFERENCE = re.compile(r"\b([^\W\d]++)\.? ?(\d{1,3}+(?:\.\d{1,3}+)?+)(?![,-]? ?\d)")
_PLAIN_LETTERS = {"ı": "i", "İ": "I", "ی": "ي", "ک": "ك"}
_TURKISH_LOWER = str.maketrans("Iİ", "ıi")

DEFAULT_LANGUAGE = "english"
LANGUAGE_SAMPLE_CHARS = 3000
LANGUAGE_LEAD = 2  # Another language needs so many more function words in a text than the default has.

# The keys are Snowball's names. These words also carry too little meaning to be search terms.
_FUNCTION_WORDS = {
    "english": """a about am an and any are as at be been being but by can could did do does for from had has have he
        her him his how i if in into is it its me much my of on or our s she should so such t than that the their
        them then there these they this those to was we were what when where which who whom whose why will with
        would you your""",
    "catalan": """a al als amb com de del dels el els en és està han i l la les més no on pel per perquè però quan que
        què qui quin quina se seu seva són un una va van""",
    "czech": """a ale by byl byla bylo co do i jak jaká jaké jako jaký je jeho jsou k kde kdo kdy kolik která které
        který na nebo není o od po pro proč při s se tak také to v ve z za ze že""",
    "danish": """af at blev de den der det efter eller en er et for fra har hvad hvem hvilke hvilken hvis hvor hvordan
        hvorfor hvornår i ikke kan med men og om på sig skal som til ved var være""",
    "dutch": """aan als bij dat de deze die dit door een en er heeft het hoe hoeveel in is maar met naar niet of om
        ook op te tot uit van voor waar waarom wanneer was wat welke werd wie worden wordt zijn""",
    "finnish": """ei että he hän ja jo joka jos jotka kanssa kuin kuinka kuka kun mikä miksi milloin missä miten mitä
        mukaan mutta myös ne niin ole oli olla on ovat se sekä sen tai tämä voi""",
    "french": """a au aux avec ce ces cette combien comment d dans de des du elle en est et été il ils l la le les
        leur mais ne nous ont ou où par pas pour pourquoi qu quand que quel quelle quelles quels qui sa se ses son
        sont sur un une vous à""",
    "german": """aber als am an auch auf aus bei das dass dem den der des die durch ein eine einem einen einer eines
        er es für haben hat ich im in ist mit nach nicht oder sich sie sind um und vom von wann war waren warum was
        welche welchem welchen welcher welches wer werden wie wir wird wo wurde wurden zu zum zur""",
    "hungarian": """a az azt be csak de egy el ez ezt hogy hogyan hol is ki kell már meg mely melyik mennyi mi miért
        mikor milyen mint nem pedig szerint vagy van volt és""",
    "indonesian": """adalah akan apa atau bagaimana berapa dalam dan dari dengan di ini itu juga kapan ke mana mengapa
        oleh pada sebagai siapa tidak untuk yang""",
    "italian": """a al alla anche che chi come con cosa da dal dalla dei del dell della delle di dove e è gli ha i il
        in l la le lo ma nel nella non per perché più qual quale quali quando quanti si sono su un una""",
    "norwegian": """av at ble de den det eller en er et etter for fra har hva hvem hvilke hvilken hvis hvor hvordan
        hvorfor i ikke kan med men når og om på seg skal som til ved var være å""",
    "polish": """a ale był była było co czy dla dlaczego do gdzie i ile jak jaka jaki jakie jest jego kiedy kto która
        które który lub na nie o od oraz po przez się są to w z za ze że""",
    "portuguese": """a ao aos as com como da das de do dos e é em foi mais mas na nas no nos não o onde os ou para
        pela pelo por quais qual quando quantos que quem se seu sua são um uma à""",
    "romanian": """a al ale au care ce cine cu cum când cât cea cel de din după este fost la lui mai nu o pe pentru
        prin sau se sunt să un unde în și şi""",
    "spanish": """a al como con cuál cuáles cuándo cuántas cuántos cómo de del dónde el en era es está fue ha la las
        lo los más no o para pero por que qué quién se son su sus un una y""",
    "swedish": """att av de den det efter eller en ett från för har hur i inte kan med men när och om på sig ska som
        till vad var varför vem vid vilka vilken är""",
    "turkish": """ama ancak bir bu da daha de en gibi hangi hangisi her ile ise için kadar kaç ki kim mi mı nasıl ne
        neden nedir nerede o olan olarak sonra tarafından ve veya ya çok""",
}
# Those of Arabic, Greek, Hindi and Russian, whose scripts tell them apart, so that they hold in any text.
_OTHER_FUNCTION_WORDS = """
    أن أو أي أين إلى التي الذي تلك ذلك على عن في كان كانت كم كيف لماذا ما ماذا متى مع من هذا هذه هل هو هي و
    από για γιατί είναι η και με να ο οι ποια ποιο ποιος που πού πότε πώς σε στην στο τα την της τι το τον του των
    और कब कहाँ कहां का कि कितना कितनी कितने किस किसने किसे की के कैसे को कौन क्या क्यों था थी थे ने पर में यह से है हैं
    а без был была были было в во где для его и из их к как какая какие каким каких какое какой когда кто ли на не о
    он она они от по почему при с сколько чем что это"""
STOP_WORDS = {
    language: frozenset(words.split() + _OTHER_FUNCTION_WORDS.split()) for language, words in _FUNCTION_WORDS.items()
}

# Single letters are left out, since tables and formulas are full of them.
_TELLING_WORDS = frozenset(word for words in _FUNCTION_WORDS.values() for word in words.split() if len(word) > 1)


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


def language_of(text: str, default: str = DEFAULT_LANGUAGE) -> str:
    """The language of the text's words in Latin letters. Other scripts are told apart word by word.

    Args:
        text: Any text. Only the middle of a long one is read.
        default: The answer unless another language clearly has more function words in the text.
    """
    start = max(len(text) - LANGUAGE_SAMPLE_CHARS, 0) // 2
    words = _TELLING_WORDS.intersection(text[start : start + LANGUAGE_SAMPLE_CHARS].lower().split())
    if len(words - STOP_WORDS[default]) < LANGUAGE_LEAD:
        return default
    hits = {language: len(words & stop_words) for language, stop_words in STOP_WORDS.items()}
    best = max(hits, key=hits.__getitem__)
    return best if hits[best] >= hits[default] + LANGUAGE_LEAD else default


def terms_of(text: str, language: str | None = None) -> list[str]:
    """The text's terms, with repeats, for comparing it with another text. A term holds only letters, marks and digits.

    Args:
        text: Any text.
        language: Whose stemmer and stop words to use for Latin letters. By default it is detected.
    """
    language = language or language_of(text)
    terms = (_compared_term(token, language) for word in text.split() for token in tokens_of(word))
    return [term for term in terms if term]


def plain_letters(text: str) -> str:
    """The text, of the same length, with one form of each letter that Turkish or Persian writes in two."""
    for letter, plain in _PLAIN_LETTERS.items():  # Many times quicker than `translate`.
        text = text.replace(letter, plain)
    return text


def _compared_term(token: str, language: str) -> str:
    if language == "turkish":  # Its stemmer needs to tell i from ı.
        return plain_letters(stem(token.translate(_TURKISH_LOWER), language))
    return stem(plain_letters(token), language)


def _spellings_of(token: str, languages: Sequence[str] = ()) -> list[str]:
    """An index holds words as they were spelt, so a query tries each Turkish case, and Persian and Arabic letters."""
    if token.isascii() and "I" not in token and "turkish" not in languages:
        return [token]
    lower = token.translate(_TURKISH_LOWER).lower()
    upper = lower.replace("i", "İ").upper()
    found = [token, lower, upper, upper[:1] + lower[1:], plain_letters(token)]
    found += [found[-1].replace("ي", yeh).replace("ك", kaf) for yeh in "يی" for kaf in "كک"]
    return list(dict.fromkeys(found))


def document_markers(name: str, languages: Iterable[str], is_abridged: bool = False) -> bytes:
    """The packed terms with which a document's first passage stands for all of it."""
    markers = [NAME_MARKER + term for term in dict.fromkeys(_stems(name, DEFAULT_LANGUAGE))]
    markers += [LANGUAGE_MARKER + language for language in sorted(set(languages) - {DEFAULT_LANGUAGE})]
    if is_abridged:
        markers.append(ABRIDGED_MARKER)
    return pack_terms(markers)


def hashed_terms(text: str, language: str) -> bytes:
    """The terms that an index stores for a text, packed by `pack_terms`, with `LINE_END` after each line."""
    words = f"{text.rstrip()}\n".replace("\n", f" {_LINE_END_WORD} ").split()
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


def tokens_of(word: str) -> list[str]:
    """Split a run of characters into the tokens that are then stemmed. This is the same in every language."""
    if not word.isascii():
        word = _OTHER_DIGIT.sub(lambda digit: str(int(digit[0])), unicodedata.normalize("NFKC", word))
    elif word.isdigit() or (word.isalpha() and word[1:].islower()):
        return [word]
    if _NUMBER.fullmatch(word):
        return [word.translate(_NUMBER_TOKEN)]
    tokens: list[str] = []
    for match in _RUNS.finditer(word):
        run = match[0]
        if match[1]:  # A script without spaces: pairs of characters, and ideographs alone too.
            tokens += [run[start : start + 2] for start in range(max(len(run) - 1, 1))]
            if len(run) > 1:
                tokens += [letter for letter in run if "\u3400" <= letter <= "\u9fff"]
        elif _NUMBER.fullmatch(run):
            tokens.append(run.translate(_NUMBER_TOKEN))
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
    if word.isascii():  # A stemmer is not safe to share between threads, and costs less to make than a lock to take.
        return str(Stemmer.Stemmer(language, 0).stemWord(word))
    script = unicodedata.name(word[0], "").partition(" ")[0]
    if language == DEFAULT_LANGUAGE:  # Its stemmer knows no accents. The others need them.
        word = _without_accents(word)
    return _without_accents(Stemmer.Stemmer(_SCRIPT_STEMMERS.get(script, language), 0).stemWord(word))


def _stems(text: str, language: str) -> list[str]:
    stems = (stem(token, language) for word in text.split() for token in tokens_of(word))
    return [term for term in stems if term]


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
            packed = pack_terms(_stems(word, self._language))
        if len(self) >= CACHED_WORDS:
            self.clear()
        if len(word) <= MAX_TERM_LENGTH:
            self[word] = packed
        return packed


_word_cache = cache(_WordCache)
ABRIDGED_TERM = term_hash(ABRIDGED_MARKER)
_LANGUAGE_TERMS = {language: term_hash(LANGUAGE_MARKER + language) for language in STOP_WORDS}


# Queries


class QueryWord(NamedTuple):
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
        self.terms = {term: float(self.weights[n]) for n, word in enumerate(words) for term in word.terms}
        name_rarity = idf(self.name_frequencies, statistics.documents)
        self.name_terms = {term: float(name_rarity[n]) for n, word in enumerate(words) for term in word.name_terms}

    def term_rarity(self, language: str) -> dict[str, float]:
        """The rarity of each word, by its term in this language."""
        terms = [_compared_term(word.token, language) for word in self.words]
        return {term: rarity for term, rarity in zip(terms, self.rarity.tolist(), strict=True) if term}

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


def parse_query(text: str, store: "Store") -> ParsedQuery:
    """Look up a query's words. It is too short to tell its language, so it is stemmed in all those of the index."""
    own_language = language_of(text)
    tokens = [token for word in text.split() for token in tokens_of(word) if stem(token, own_language)]
    names = _name_terms(tokens)
    uses = store.statistics(list(_LANGUAGE_TERMS.values())).frequencies
    languages = [DEFAULT_LANGUAGE, *compress(_LANGUAGE_TERMS, uses)]

    terms = {}
    for token in names:
        spelt = _spellings_of(token, languages)
        stems = {stem(word, language) for language in languages if stem(token, language) for word in spelt}
        terms[token] = {term_hash(each) for each in stems if each}
    wanted = list({ABRIDGED_TERM}.union(*names.values(), *terms.values()))
    statistics = store.statistics(wanted)
    frequencies = dict(zip(wanted, statistics.frequencies, strict=True))

    held = set(compress(wanted, statistics.frequencies))
    words: dict[object, QueryWord] = {}
    for token, name_terms in names.items():
        word = QueryWord(token, tuple(sorted(held & terms[token])), tuple(sorted(held.intersection(name_terms))))
        # Otherwise it is a stop word in one of the index's languages.
        if word.terms or all(stem(token, language) for language in languages):
            words.setdefault(word.terms or stem(token, DEFAULT_LANGUAGE), word)

    references = []
    for label, number in _REFERENCE.findall(text)[:MAX_QUERY_WORDS]:
        if label in terms:
            short = term_hash(stem(label[:ABBREVIATION_CHARS], own_language))
            references.append(([*terms[label], short], term_hash(tokens_of(number)[-1])))
    return ParsedQuery(text, list(words.values()), references, statistics, frequencies)


def _name_terms(tokens: list[str]) -> dict[str, list[int]]:
    """The distinct tokens, each with the terms that would find it in a name."""
    names = {token: _spellings_of(token) for token in list(dict.fromkeys(tokens))[:MAX_QUERY_WORDS]}
    for start, token in enumerate(tokens[:MAX_QUERY_WORDS]):
        for run in (tokens[start : start + 2], tokens[start : start + 3]):
            if len(run) > 1 and all(word.isalpha() for word in run):  # "Best Buy" finds bestbuy.pdf.
                names[token].append("".join(run))
    return {
        token: [term_hash(NAME_MARKER + stem(word, DEFAULT_LANGUAGE)) for word in words]
        for token, words in names.items()
    }


def _by_word(rows: Sequence[Sequence[int]], terms: list[int], groups: list[tuple[int, ...]]) -> NDArray[np.int64]:
    belongs = np.array([term in group for term in terms for group in groups], dtype=np.int64)
    counts = np.array(rows, dtype=np.int64).reshape(len(rows), len(terms))
    return counts @ belongs.reshape(len(terms), len(groups))
