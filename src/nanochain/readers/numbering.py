"""The numbers of lists and clauses, which files do not store but count as they are shown."""

import re
from collections.abc import Hashable, Mapping
from string import ascii_lowercase
from typing import NamedTuple

from nanochain.readers.inline import from_symbol_font

_ROMAN_DIGITS = ["", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix"]
_NEXT_ROMAN_PLACE = str.maketrans("ivxlc", "xlcdm")
_ALPHABETS = {
    "lowerLetter": ascii_lowercase,
    "upperLetter": ascii_lowercase.upper(),
    "russianLower": "абвгдежзиклмнопрстуфхцчшщыэюя",
    "russianUpper": "АБВГДЕЖЗИКЛМНОПРСТУФХЦЧШЩЫЭЮЯ",
    "decimalEnclosedCircle": "①②③④⑤⑥⑦⑧⑨⑩⑪⑫⑬⑭⑮⑯⑰⑱⑲⑳",
    "ideographTraditional": "甲乙丙丁戊己庚辛壬癸",
    "ganada": "가나다라마바사아자차카타파하",
    "chicago": "*†‡§",
}
_CHINESE_FORMATS = {"chineseCounting", "chineseCountingThousand", "japaneseCounting", "taiwaneseCountingThousand"}
_CHINESE_DIGITS = ["", *"一二三四五六七八九"]
_UNITS = """one two three four five six seven eight nine ten eleven twelve
thirteen fourteen fifteen sixteen seventeen eighteen nineteen""".split()  # noqa: SIM905
_TENS = ["twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety"]
_ORDINALS = {1: "first", 2: "second", 3: "third", 5: "fifth", 8: "eighth", 9: "ninth", 12: "twelfth"}
_LARGEST_SPELLED = 3999
_MEANINGFUL_BULLETS = "☐☑☒✓✔✗✘"
_PLACEHOLDER = re.compile(r"%([1-9])")

# The older formats of Word name a format by a code.
FORMATS_BY_CODE = {1: "upperRoman", 2: "lowerRoman", 3: "upperLetter", 4: "lowerLetter", 23: "bullet", 255: "none"}
FORMATS_BY_CODE |= {5: "ordinal", 6: "cardinalText", 7: "ordinalText", 9: "chicago", 22: "decimalZero"}
FORMATS_BY_CODE |= {18: "decimalEnclosedCircle", 24: "ganada", 30: "ideographTraditional"}
FORMATS_BY_CODE |= {**dict.fromkeys([11, 37, 39], "chineseCounting"), 58: "russianLower", 59: "russianUpper"}
# HTML and OpenDocument name a format by its first number.
FORMATS_BY_EXAMPLE = {"a": "lowerLetter", "A": "upperLetter", "i": "lowerRoman", "I": "upperRoman", "": "none"}
FORMATS_BY_EXAMPLE |= {"1st": "ordinal", "One": "cardinalText", "First": "ordinalText"}


class ListLevel(NamedTuple):
    """How the items at one depth of a list are marked.

    Attributes:
        number_format: The format's name in Word, such as "decimal", "lowerRoman" or "bullet".
        template: The label, in which "%1" stands for the number at the first depth, and so on.
        start: The first item's number.
        is_legal: The numbers of all depths are written in digits.
        restarted_by: The count starts again after an item at one of this many highest levels.
        font: The font of a bullet.
    """

    number_format: str = "bullet"
    template: str = ""
    start: int = 1
    is_legal: bool = False
    restarted_by: int = 9
    font: str = ""


def format_number(number: int, number_format: str) -> str:
    """A number in one of Word's formats. Formats that are not known give digits."""
    if number_format in ("none", "bullet"):
        return ""
    if number_format == "decimalZero":
        return f"{number:02}"
    if not 0 < number <= _LARGEST_SPELLED:
        return str(number)
    if number_format in _ALPHABETS:
        alphabet = _ALPHABETS[number_format]
        rounds, position = divmod(number - 1, len(alphabet))
        return alphabet[position] * (rounds + 1)
    if number_format in ("cardinalText", "ordinalText") and number < 100:
        return _in_words(number, is_ordinal=number_format == "ordinalText").capitalize()
    if number_format in ("ordinal", "ordinalText"):
        ending = "th" if number // 10 % 10 == 1 else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
        return f"{number}{ending}"
    if number_format == "lowerRoman":
        return _roman(number)
    if number_format == "upperRoman":
        return _roman(number).upper()
    if number_format in _CHINESE_FORMATS and number < 100:
        tens, units = divmod(number, 10)
        return (_CHINESE_DIGITS[tens].replace("一", "") + "十" if tens else "") + _CHINESE_DIGITS[units]
    return str(number)


def _in_words(number: int, *, is_ordinal: bool) -> str:
    if number > 20 and number % 10:
        return f"{_TENS[number // 10 - 2]}-{_in_words(number % 10, is_ordinal=is_ordinal)}"
    word = _UNITS[number - 1] if number < 20 else _TENS[number // 10 - 2]
    if is_ordinal:
        return _ORDINALS.get(number) or word.replace("ty", "tie") + "th"
    return word


def _roman(number: int) -> str:
    tens, units = divmod(number, 10)
    return (_roman(tens).translate(_NEXT_ROMAN_PLACE) if tens else "") + _ROMAN_DIGITS[units]


def bullet(sign: str = "", depth: int = 0) -> str:
    """What opens an item that has no number: a dash, unless its own sign is a tick or a box."""
    sign = sign.strip()
    if not sign or sign not in _MEANINGFUL_BULLETS:
        sign = "-"
    return "  " * depth + sign + " "


class ListCounter:
    """Counts the items of a document's lists, in the order they are read."""

    def __init__(self) -> None:
        self._counts: dict[Hashable, dict[int, int]] = {}

    def restart(self, list_id: Hashable, depth: int, number: int) -> None:
        """Give the list's next item at this depth that number."""
        self._counts.setdefault(list_id, {})[depth] = number - 1

    def next_label(self, list_id: Hashable, levels: Mapping[int, ListLevel], depth: int) -> str:
        """Count an item, and return what opens it, such as "2.1 " or "- ". Depths count from 0."""
        level = levels.get(depth, ListLevel())
        counts = self._counts.setdefault(list_id, {})
        counts[depth] = counts.get(depth, level.start - 1) + 1
        for other_depth, other in levels.items():
            if other_depth < depth:
                counts.setdefault(other_depth, other.start)
            elif depth < min(other_depth, other.restarted_by):
                counts.pop(other_depth, None)
        if level.number_format == "bullet":
            return bullet(from_symbol_font(level.template, level.font), depth)

        def number_at(placeholder: re.Match[str]) -> str:
            shown_depth = int(placeholder[1]) - 1
            shown = levels.get(shown_depth, level)
            number = counts.get(shown_depth, shown.start)
            if level.is_legal and shown.number_format != "decimalZero":
                return str(number)
            return format_number(number, shown.number_format)

        label = _PLACEHOLDER.sub(number_at, level.template).strip()
        return label and label + " "
