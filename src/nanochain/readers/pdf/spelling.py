"""A PDF's words as they would be typed: plain characters, and whole words where a line's end broke them."""

import re
import unicodedata
from collections import Counter

from nanochain.text.cleaning import clean_text

UNKNOWN = "\ufffd"  # stands for a letter that the font does not give

_USUAL = bytes(range(32, 127)).replace(b"`", b"") + b"\r\n"  # A backquote may be an accent.
_CONTROLS = "\x00-\x08\x0b-\x1f\x7f-\x9f\u200b\ufeff\uffff"
# Ligatures, Arabic letter shapes, radicals and duplicates of ideographs, the letters of formulas, Ohm and Kelvin.
_SHAPES = "\u2f00-\u2fd5\uf900-\ufdff\ufe70-\ufefc\U0001d400-\U0001d7ff\u210e\u2126\u212a\u212b\u037e"
# Unicode gives these radicals no equivalent, though fonts draw each with the glyph of an ideograph.
_RADICALS = "⺁⺇⺟⺠⻁⻄⻅⻆⻉⻋⻑⻒⻓⻔⻘⻙⻚⻛⻜⻝⻢⻣⻤⻥⻦⻧⻨⻩⻫⻬⻭⻮⻯⻰⻲⻳"
_IDEOGRAPHS = "厂几母民虎西见角贝车長镸长门青韦页风飞食马骨鬼鱼鸟卤麦黄斉齐歯齿竜龙亀龟"
_REPLACEMENTS = {
    **dict(zip(_RADICALS, _IDEOGRAPHS, strict=True)),
    **dict.fromkeys("\u2010\u2011\xad", "-"),  # A soft hyphen is only in a PDF if it is drawn.
    "\u0640": "",  # the stroke that stretches an Arabic word
}
_ODD_CHARACTER = re.compile(f"[{_CONTROLS}{_SHAPES}{''.join(_REPLACEMENTS)}]")
_SOFT_HYPHEN_AT_LINE_END = re.compile("\xad *\n")
UNREADABLE = re.compile(f"[{_CONTROLS}{UNKNOWN}\ue000-\uf8ff]")

LINE_END_HYPHEN = "\ufffe"  # PDFium's mark for a hyphen at the end of a line
PROBABLY_TYPED_HYPHEN = "\ufdd0"  # the same, in a file from a program that seldom breaks words

_HYPHEN_AND_TAIL = re.compile(LINE_END_HYPHEN + r"([^\W_]*)")
_LAST_WORD = re.compile(r"[\w-]*\Z")
_WORD = re.compile(r"\w+(?:-\w+)*")

# The last resort, for a word that the document has nowhere else. These hardly ever start or end an unbroken word.
_COMPOUND_HEADS = {"all", "cross", "full", "half", "high", "long", "non", "quasi", "self", "short", "third", "well"}
_COMPOUND_TAILS = {"based", "driven", "free", "known", "level", "owned", "related", "scale", "specific", "term"}
_TWO_WORDS = re.compile(r"\w{3,}[^aeiouyr]-[aeiou]\w{6,}")
_ENDINGS = {"er", "est", "ing", "ish", "ly", "ness", "es", "sense"}


def plain_characters(text: str) -> str:
    """The text as it would be typed, so that a search finds it. Signs with a meaning, such as ² and ½, stay."""
    unusual = unusual_characters(text)
    if "\xad" in unusual:
        text = _SOFT_HYPHEN_AT_LINE_END.sub("", text)
    if clean_text(unusual) != unusual:
        text = clean_text(text)
        unusual = unusual_characters(text)
    if _ODD_CHARACTER.search(unusual):
        text = _ODD_CHARACTER.sub(_replacement, text)
    return unicodedata.normalize("NFC", text)


def unusual_characters(text: str) -> str:
    """The text without line ends and plain ASCII. On most pages it is short, and much faster to search."""
    return text.encode(errors="surrogatepass").translate(None, _USUAL).decode(errors="surrogatepass")


def unreadable_share(text: str) -> float:
    """What share of a text is control codes and private characters, as a font without a character map gives."""
    visible = "".join(text.split())
    return len(UNREADABLE.findall(visible)) / max(len(visible), 1)


def _replacement(match: re.Match[str]) -> str:
    char = match[0]
    if char in _REPLACEMENTS:
        return _REPLACEMENTS[char]
    if unicodedata.category(char).startswith("C"):
        return ""
    return unicodedata.normalize("NFKC", char)


def join_broken_words(pages: list[str]) -> list[str]:
    """Decide on each hyphen at a line's end, by how the rest of the document spells its words."""
    are_typed = any(PROBABLY_TYPED_HYPHEN in page for page in pages)
    pages = [page.replace(PROBABLY_TYPED_HYPHEN, LINE_END_HYPHEN) for page in pages]
    if not any(LINE_END_HYPHEN in page for page in pages):
        return pages
    speller = _Speller(pages, are_typed)

    def join(match: re.Match[str]) -> str:
        if speller.is_one_word(_head(match), match[1]):
            return match[1]
        return "-" + match[1]

    return [_HYPHEN_AND_TAIL.sub(join, page) for page in pages]


class _Speller:
    def __init__(self, pages: list[str], are_typed: bool) -> None:
        tokens: set[str] = set()
        for page in pages:
            tokens.update(page.split())
        unbroken = " ".join(token for token in tokens if LINE_END_HYPHEN not in token)
        self._words: set[str] = set()
        self._pairs: set[tuple[str, str]] = set()
        for word in set(_WORD.findall(unbroken.lower())):
            parts = word.split("-")
            self._words.update(parts)
            if len(parts) > 1:
                self._pairs.update(zip(parts, parts[1:], strict=False))  # noqa: RUF007
        self._heads = {head for head, _ in self._pairs}
        breaks = [(_head(match), match[1]) for page in pages for match in _HYPHEN_AND_TAIL.finditer(page)]
        verdicts = Counter(self._as_spelt_elsewhere(head, tail) for head, tail in breaks)
        self._breaks_words = verdicts[True] > 0 and 10 * verdicts[True] >= verdicts[False]
        has_shown_it = verdicts[False] > 1 or len(self._words) > 1000
        self._keeps_words_whole = not self._breaks_words and (are_typed or has_shown_it)

    def is_one_word(self, head: str, tail: str) -> bool:
        is_one_case = tail[:1].islower() or (head.isupper() and tail[:1].isupper())
        if not is_one_case or not head[-1:].isalpha():
            return False
        verdict = self._as_spelt_elsewhere(head, tail)
        if verdict is not None:
            return verdict
        head = head.rpartition("-")[2].lower()
        tail = tail.lower()
        if tail in _ENDINGS:
            return True
        if len(head) == 1 or head in _COMPOUND_HEADS or tail in _COMPOUND_TAILS:
            return False
        if self._keeps_words_whole:
            return False
        is_a_word = head in self._words and (len(head) > 3 or (head in self._heads and tail in self._words))
        if is_a_word and len(tail) > (3 if tail in self._words else 5):
            return any(word.startswith(head + tail[:3]) for word in self._words)  # another form of the whole word
        # A typesetter takes a consonant over to the next line, rather than start a long ending with a vowel.
        return self._breaks_words or not _TWO_WORDS.fullmatch(f"{head}-{tail}")

    def _as_spelt_elsewhere(self, head: str, tail: str) -> bool | None:
        """True if the document has them as one word, False if with a hyphen, None if it has neither."""
        head = head.rpartition("-")[2].lower()
        tail = tail.lower()
        if (head, tail) in self._pairs:
            return False
        if head + tail in self._words:
            return True
        return None


def _head(hyphen: re.Match[str]) -> str:
    word = _LAST_WORD.search(hyphen.string, max(0, hyphen.start() - 30), hyphen.start())
    return word[0] if word else ""
