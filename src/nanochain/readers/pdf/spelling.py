"""A PDF's words as they would be typed: plain characters, and whole words where a line's end broke them."""

import re
import unicodedata
from itertools import pairwise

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
_LAST_WORD = re.compile(r"\w*\Z")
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
    if clean_text(unusual) != unusual or _ODD_CHARACTER.search(unusual):
        text = _ODD_CHARACTER.sub(_replacement, clean_text(text))
    return unicodedata.normalize("NFC", text)


def unusual_characters(text: str) -> str:
    """The text without line ends and plain ASCII. On most pages it is short, and much faster to search."""
    return text.encode(errors="surrogatepass").translate(None, _USUAL).decode(errors="surrogatepass")


def _replacement(match: re.Match[str]) -> str:
    char = match[0]
    is_control = unicodedata.category(char).startswith("C")
    return _REPLACEMENTS.get(char, "" if is_control else unicodedata.normalize("NFKC", char))


def join_broken_words(pages: list[str]) -> list[str]:
    """Decide on each hyphen at a line's end, by how the rest of the document spells its words."""
    are_typed = any(PROBABLY_TYPED_HYPHEN in page for page in pages)
    pages = [page.replace(PROBABLY_TYPED_HYPHEN, LINE_END_HYPHEN) for page in pages]
    if not any(LINE_END_HYPHEN in page for page in pages):
        return pages
    tokens = set(" ".join(pages).split())
    spellings = set(_WORD.findall(" ".join(token for token in tokens if LINE_END_HYPHEN not in token).lower()))
    compounds = {pair for word in spellings if "-" in word for pair in pairwise(word.split("-"))}
    words = spellings.union(*compounds)
    breaks = [_halves(match) for page in pages for match in _HYPHEN_AND_TAIL.finditer(page.lower())]
    typed = sum(pair in compounds for pair in breaks)
    broken = sum(head + tail in words for head, tail in breaks if (head, tail) not in compounds)
    breaks_words = broken > 0 and 10 * broken >= typed
    keeps_words_whole = not breaks_words and (are_typed or typed > 1 or len(words) > 1000)

    def is_one_word(head: str, tail: str) -> bool:
        if not head[-1:].isalpha() or not (tail[:1].islower() or (head + tail[:1]).isupper()):
            return False
        head, tail = head.lower(), tail.lower()
        if (head, tail) in compounds or head + tail in words or tail in _ENDINGS:
            return (head, tail) not in compounds
        if keeps_words_whole or len(head) == 1 or head in _COMPOUND_HEADS or tail in _COMPOUND_TAILS:
            return False
        is_a_word = head in words and (len(head) > 3 or (tail in words and any(head == pair[0] for pair in compounds)))
        if is_a_word and len(tail) > (3 if tail in words else 5):
            return any(word.startswith(head + tail[:3]) for word in words)  # another form of the whole word
        # A typesetter takes a consonant over to the next line, rather than start a long ending with a vowel.
        return breaks_words or not _TWO_WORDS.fullmatch(f"{head}-{tail}")

    def join(hyphen: re.Match[str]) -> str:
        return hyphen[1] if is_one_word(*_halves(hyphen)) else "-" + hyphen[1]

    return [_HYPHEN_AND_TAIL.sub(join, page) for page in pages]


def _halves(hyphen: re.Match[str]) -> tuple[str, str]:
    head = _LAST_WORD.search(hyphen.string, max(0, hyphen.start() - 30), hyphen.start())
    return head[0] if head else "", hyphen[1]
