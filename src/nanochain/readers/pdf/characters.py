"""Characters that a PDF's fonts give in place of the ones that were typed."""

import re
import unicodedata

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

_CYRILLIC_TWINS = "АВЕКМНОРСТХаеорсухіѕј"
_LATIN_TWINS = "ABEKMHOPCTXaeopcyxisj"
_TO_LATIN = str.maketrans(_CYRILLIC_TWINS, _LATIN_TWINS)
_TO_CYRILLIC = str.maketrans(_LATIN_TWINS + "ĸ", _CYRILLIC_TWINS + "к")
_CYRILLIC = re.compile("[\u0400-\u04ff]")
_MIXED_WORD = re.compile(r"\b(?=[^\W\d_]*[a-zA-Zĸ])(?=[^\W\d_]*[\u0400-\u04ff])[^\W\d_]+")


def plain_characters(text: str) -> str:
    """The text as it would be typed, so that a search finds it. Signs with a meaning, such as ² and ½, stay."""
    unusual = unusual_characters(text)
    if "\xad" in unusual:
        text = _SOFT_HYPHEN_AT_LINE_END.sub("", text)
    if clean_text(unusual) != unusual:
        text = clean_text(text)
        unusual = unusual_characters(text)
    if _CYRILLIC.search(unusual):
        text = _MIXED_WORD.sub(_in_one_alphabet, text)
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


def _in_one_alphabet(match: re.Match[str]) -> str:
    """A font that shares one glyph between Latin "o" and Cyrillic "о" gives either for both."""
    word = match[0]
    latin = word.translate(_TO_LATIN)
    cyrillic = word.translate(_TO_CYRILLIC)
    can_be_latin = not _CYRILLIC.search(latin)
    can_be_cyrillic = len(_CYRILLIC.findall(cyrillic)) == len(word)
    if can_be_latin and (not can_be_cyrillic or 2 * len(_CYRILLIC.findall(word)) < len(word)):
        return latin
    if can_be_cyrillic:
        return cyrillic
    return word
