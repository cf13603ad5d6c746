"""Figures as people write them, such as $1,469.5 million, 1.200,50 € or ٣٥٪, and whether a text holds one."""

import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from enum import IntEnum
from functools import cached_property

# By power of ten. A word that is not here only makes the comparison less strict.
_SCALE_WORDS = {
    3: "thousands? tausend milles? milliers? mil miles mila тыс(?:яч[аи]?|ячах)? bin ألف آلاف हज़?ार 千 천",
    4: "万 萬 만",
    5: "lakhs? लाख",
    6: "millions? mn mln millionen mio millones millón milioni milione milhões milhão miljoen milyon млн "
    r"миллион\w* مليون ملايين मिलियन 百万 百萬 백만",
    7: "crores? करोड़ 千万",
    8: "亿 億 억",
    9: r"billions? bn milliards? milliarden? mrd miliard[io] bilhões miljard milyar млрд миллиард\w* مليار अरब 十亿",
    12: "trillions? tn 万亿 兆",
}
_SCALES = {power: re.compile(words.replace(" ", "|"), re.IGNORECASE) for power, words in _SCALE_WORDS.items()}
_ANY_SCALE = "|".join(sorted(" ".join(_SCALE_WORDS.values()).split(), key=len, reverse=True))
_SCALE_WORD = rf"(?i:mil millones|{_ANY_SCALE})(?![a-zA-Zà-ÿа-я])"
_OTHER_SCALES = {"mil millones": 9, "k": 3, "m": 6, "mm": 6, "b": 9}
_STATED_SCALE = re.compile(rf"(?<!\d\s)(?<![\da-zA-Zà-ÿа-я]){_SCALE_WORD}")
_USUAL_SCALES = (3, 6, 9)

_CURRENCY = "[$€£¥₹₽₺₩]"
_PERCENT = r"[%％٪]|(?i:per ?cent|prozent|pour cent|por ciento|процент)\w*"
_FIGURE = re.compile(
    rf"""(?P<sign>(?<![\w)%.,])[-+−–](?={_CURRENCY}?\d))?
    (?P<before>{_CURRENCY}\ ?|%)?
    (?P<digits>\d{{1,3}}(?:[\ \u00a0\u202f\u2009]\d{{3}})+(?!\d)(?:[.,]\d+)?
        |\d{{4}}-\d\d-\d\d
        |\d+(?:[.,'’٫٬:/]\d+)*
        |(?<![\w.])\.\d+)
    (?:(?:\)?\s?(?P<percent>{_PERCENT}))
        |\s?(?P<scale>{_SCALE_WORD})
        |(?P<letter>[kKmMB]|MM)\b)?
    (?P<after>[\ \u00a0]?{_CURRENCY}(?!\ ?[\d(]))?""",
    re.VERBOSE,
)
_DIGITS = re.compile(r"\d+")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?:(?:,\d\d)*,\d{3}|(?:,\d{3})+)")  # Lakhs are grouped in twos.
_SEPARATORS = str.maketrans({"٫": ".", "٬": ",", "’": " ", "'": " ", "\u00a0": " ", "\u202f": " ", "\u2009": " "})

# A document spells out small numbers, and an answer often does not.
_COUNTING = """
    one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen eighteen
    ein zwei drei vier fünf sechs sieben acht neun zehn elf zwölf
    un deux trois quatre cinq six sept huit neuf dix onze douze
    uno dos tres cuatro cinco seis siete ocho nueve diez once doce
    один два три четыре пять шесть семь восемь девять десять
    一 二 三 四 五 六 七 八 九 十"""
_TENS = "ten twenty thirty forty fifty sixty seventy eighty ninety hundred"
_NUMBER_WORDS = {word: value for line in _COUNTING.splitlines() for value, word in enumerate(line.split(), 1)}
_NUMBER_WORDS |= {word: 10 * value for value, word in enumerate(_TENS.split(), 1)} | {"nineteen": 19}
_WORDS = re.compile(r"[一二三四五六七八九十]|[^\W\d]+(?:-[a-z]+)?")


class Match(IntEnum):
    """How closely a text holds a figure."""

    NONE = 0
    ROUNDED = 1
    EXACT = 2


@dataclass(frozen=True)
class Figure:
    """A number in a text, with its currency, scale or percent sign.

    Attributes:
        text: The figure as it is written.
        start: Its position in the text.
        digits: Its digits and separators.
        sign: 1 or -1 if one is written, and otherwise 0.
        scale: The power of ten that a word such as "million" gives it, or 0.
        is_percent: Whether it is a percentage.
    """

    text: str
    start: int
    digits: str
    sign: int = 0
    scale: int = 0
    is_percent: bool = False

    @cached_property
    def values(self) -> list[Decimal]:
        """What the digits may mean, the likeliest first: "1,200" is 1200 or 1.2. A date or a time has no value."""
        digits = self.digits.replace(" ", "")
        values = []
        for decimal_mark, group_mark in (".,", ",."):
            whole, _, fraction = digits.partition(decimal_mark)
            if _GROUPED.fullmatch(whole.replace(group_mark, ",")):
                whole = whole.replace(group_mark, "")
            if (whole + fraction).isdigit():
                values.append(Decimal(f"{whole}.{fraction}"))
        return sorted(set(values), reverse=not self.is_percent)

    @cached_property
    def parts(self) -> list[int]:
        """The whole numbers that it is made of, such as a date's day, month and year."""
        return [int(part) for part in _DIGITS.findall(self.digits)]

    @property
    def is_plain(self) -> bool:
        """Whether it is a bare whole number, such as a year, a count or an order's number."""
        return self.text.isdigit()

    @property
    def precision(self) -> int:
        """How many significant digits it has."""
        return len("".join(_DIGITS.findall(self.digits)).strip("0"))


def figures_in(text: str) -> list[Figure]:
    """The figures of a text, in order."""
    figures = []
    for match in _FIGURE.finditer(text):
        digits = match["digits"].translate(_SEPARATORS)
        if not digits.isascii():
            digits = "".join(str(unicodedata.digit(character, character)) for character in digits)
        if len(digits) > 40:  # It is a key or a hash.
            continue
        sign = {None: 0, "+": 1}.get(match["sign"], -1)
        scale = _power_of(word) if (word := match["scale"] or match["letter"]) else 0
        is_percent = bool(match["percent"]) or match["before"] == "%"
        figures.append(Figure(match[0], match.start(), digits, sign, scale, is_percent))
    return figures


def distinct_figures(text: str) -> list[Figure]:
    """The figures of a text, each only once."""
    return list({figure.text: figure for figure in figures_in(text)}.values())


def stated_scales(text: str) -> set[int]:
    """The powers of ten that a text gives to its tables, as "(in millions)" does."""
    return {_power_of(word) for word in _STATED_SCALE.findall(text)}


def _power_of(word: str) -> int:
    known = (power for power, words in _SCALES.items() if words.fullmatch(word))
    return next(known, _OTHER_SCALES.get(word.lower(), 0))


class HeldFigures:
    """The figures of a sentence, a table row or a tool's result.

    Args:
        text: The sentence, row or result.
        scales: Those that are stated around it. If there are none, a bare number may be in any usual scale.
    """

    def __init__(self, text: str, scales: set[int]) -> None:
        self._scales = (0, *(scales or _USUAL_SCALES))
        self._figures = distinct_figures(text)
        self._whole_numbers = _spelled_numbers(text)
        for figure in list(self._figures):
            if not figure.values:
                self._whole_numbers.update(figure.parts)
            elif " " in figure.digits:  # "197 996" may be two cells of a row.
                self._figures += [part for piece in figure.digits.split() for part in figures_in(piece)]
        self._figures += [Figure("", 0, str(number)) for number in self._whole_numbers]
        self._whole_numbers.update(figure.parts[0] for figure in self._figures if len(figure.parts) == 1)

    def match(self, figure: Figure) -> Match:
        """How closely this text holds a figure, allowing for rounding, scale and separators."""
        if not figure.values:  # A date or a time. Its month may be spelt out, and its minutes left out.
            missing = [part for part in figure.parts if part and part not in self._whole_numbers]
            lacks_only_month = len(figure.parts) == 3 and len(missing) == 1 and missing[0] <= 12
            return Match.EXACT if not missing or lacks_only_month else Match.NONE
        return max((self._compare(figure, held) for held in self._figures), default=Match.NONE)

    def _compare(self, figure: Figure, held: Figure) -> Match:
        is_spelt_or_part = not held.text and not figure.digits.isdigit()  # "Six months" does not hold 6.0%.
        if figure.sign * held.sign < 0 or is_spelt_or_part or (held.is_percent and figure.scale):
            return Match.NONE
        amounts = [value.scaleb(shift) for shift in self._shifts(figure, held) for value in held.values]
        if any(value in amounts for value in figure.values):
            return Match.EXACT
        is_near = any(abs(amount - value) <= _tolerance(figure, value) for amount in amounts for value in figure.values)
        return Match.ROUNDED if is_near else Match.NONE

    def _shifts(self, figure: Figure, held: Figure) -> list[int]:
        """The powers of ten by which the held number may differ from the figure's, and yet be the same amount."""
        if held.is_percent or (held.is_plain and _is_year(held.digits) and figure.scale and figure.precision < 4):
            return [0]
        if figure.is_percent:
            return [0, 2]  # A share, as SQL gives it.
        scales = [held.scale] if held.scale else self._scales
        shifts = [scale - figure.scale for scale in scales]
        if not figure.scale:
            shifts.append(0)
            if figure.precision >= 4:  # Its scale may be in a heading, or in a word that is not known here.
                shifts += [-3, -6]
        return shifts


def _tolerance(figure: Figure, value: Decimal) -> Decimal:
    """Half of the last digit. The zeros that end 1,200 are rounding too, but not those of 480 or 2020."""
    last_digit = int(value.as_tuple().exponent)
    if last_digit == 0 and value >= 1000 and not _is_year(figure.digits):
        last_digit = min(int(value.normalize().as_tuple().exponent), value.adjusted() - 1)
    return Decimal(5).scaleb(last_digit - 1)


def _is_year(digits: str) -> bool:
    return len(digits) == 4 and digits.startswith(("18", "19", "20"))


def _spelled_numbers(text: str) -> set[int]:
    return {sum(_NUMBER_WORDS.get(part, 0) for part in word.split("-")) for word in _WORDS.findall(text.lower())} - {0}
