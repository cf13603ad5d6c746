"""A spreadsheet's numbers with the meaning that their formats give them: a unit, a percentage, a date.

A number is never rounded, and its digits are not grouped. Dates are written as in ISO 8601.
"""

import operator
import re
from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import dropwhile, takewhile
from typing import NamedTuple

# The formats that a file names only by number, where they change the meaning.
BUILT_IN_FORMATS = {
    **dict.fromkeys([9, 10], "0%"),
    **dict.fromkeys([14, 15, 16, *range(27, 32), 36, *range(50, 59), *range(71, 74), 81], "yyyy-mm-dd"),
    **dict.fromkeys([*range(18, 22), *range(32, 36), 45, 47, 75, 76], "hh:mm:ss"),
    17: "yyyy-mm",
    22: "yyyy-mm-dd hh:mm",
    46: "[h]:mm:ss",
}
HIDING_FORMATS = {";;", ";;;"}  # They show nothing, and are a common way to hide a cell.

_TOKEN = re.compile(r'"[^"]*"?|\[[^]]*]|[\\_*].|General|aaa|AM/PM|A/P|E[-+]|.', re.IGNORECASE | re.DOTALL)
_CONDITION = re.compile(r"\[([<>=]{1,2})\s*(-?[\d.]+)]")
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "<>": operator.ne}
_STORED_DATE = re.compile(r"(\d{4}-\d\d-\d\d)(?:T(\d\d:\d\d:\d\d)[\d.]*Z?)?")
_ELAPSED = re.compile(r"\[(?:h+|m+|s+)]")
_EAST_ASIAN_DATE_CODES = {"aaa": "ddd", "e": "y"}  # a weekday, and the year of an era
_DIGIT_TOKENS = {"0", "#", "?", "general", "@"}
_SECONDS_IN_A_DAY = 86_400
_DAYS_ALONE = re.compile(r"d+(?:h.*)?")  # with no month and no year
_LONGEST_DURATION = 1000  # days. A larger number is a date, even if its format shows only a part of it.
_LAST_DAY = 2_957_003  # of the year 9999, counted from 1904


class _Section(NamedTuple):
    """One of a format's parts between semicolons.

    Attributes:
        condition: The comparison that selects it, such as [>=1000], as its sign and its threshold.
        date_parts: The letters of the parts of a date that it shows, with "[" for elapsed time.
        prefix: The text before the number or the date.
        digits: The pattern of the number, with any text between its digits. "" if no number is shown.
        suffix: The text after the number, or after the day of a date.
        scale: What the value is multiplied by.
    """

    condition: re.Match[str] | None
    date_parts: str
    prefix: str
    digits: str
    suffix: str
    scale: float


def format_value(value: float, pattern: str, *, is_1904: bool = False) -> str:
    """A number as its format shows it.

    Args:
        value: The stored number.
        pattern: The format's code, such as `0.0" kg"`.
        is_1904: Whether the workbook counts days from 1904.
    """
    if pattern == "General":
        return _digits(value)
    sections = _parse(pattern)
    section = _choose(sections, value)
    if 0 <= value < _LONGEST_DURATION and _DAYS_ALONE.fullmatch(section.date_parts):
        return section.prefix + _days(value, section, is_1904)
    if section.date_parts and 0 <= value <= _LAST_DAY:
        return section.prefix + _date(value, section.date_parts, is_1904)
    if "[" in section.date_parts and abs(value) <= _LAST_DAY:
        return "-" + _date(-value, section.date_parts, is_1904)
    if section.date_parts or not (section.digits or any(map(str.isalpha, section.prefix))):
        return _digits(value)  # Accounts show a zero as a dash.
    if not section.digits:
        return section.prefix.strip()

    prefix, suffix = section.prefix, section.suffix
    sign = ""
    if value == 0 and "0" not in section.digits:
        prefix = prefix.removesuffix("-")  # the dash that accounts show in place of a zero
    if value < 0:
        prefix, suffix = prefix.strip("()-−").replace("(", ""), suffix.strip("()-−").replace(")", "")
        has_own_words = _words(section) not in ("", _words(sections[0]))  # as in "5 DR" beside "5 CR"
        if not has_own_words or (prefix, suffix) != (section.prefix, section.suffix):
            sign = "-"
    number = _fill(_digits(abs(value) * section.scale), section.digits)
    return " ".join(f"{sign}{prefix.lstrip()}{number}{suffix}".split())


def format_stored(text: str, pattern: str, *, is_1904: bool = False) -> str:
    """As format_value, for a value that XML stores as text: a number, or a date as in ISO 8601."""
    try:
        return format_value(float(text), pattern, is_1904=is_1904)
    except ValueError:
        date = _STORED_DATE.fullmatch(text)
    return " ".join(date.groups("")).removesuffix("00:00:00").strip() if date else text


def format_text(text: str, pattern: str) -> str:
    """A cell's text with any words that its format adds, as `"INV-"@` does."""
    if '"' not in pattern or "@" not in pattern:
        return text
    tokens = _TOKEN.findall(pattern.rpartition(";")[2])
    if "@" not in tokens:
        return text
    place = tokens.index("@")
    return "".join([*map(_literal, tokens[:place]), text, *map(_literal, tokens[place + 1 :])])


def _digits(value: float) -> str:
    if value.is_integer() and abs(value) < 1e21:
        return str(int(value))
    return f"{value:.15g}"


def _words(section: _Section) -> str:
    return "".join(filter(str.isalpha, section.prefix + section.suffix))


def _fill(number: str, pattern: str) -> str:
    """A code, such as a postcode or a telephone number, with its leading zeros and its separators."""
    if not number.isdigit() or any(sign in pattern for sign in "/,E") or pattern.count(".") == 1:
        return number
    remaining = list(number.zfill(pattern.count("0")))
    filled = ""
    for sign in reversed(pattern):
        if sign not in "0#?":
            filled = sign + filled
        elif remaining:
            filled = remaining.pop() + filled
    return "".join(remaining) + filled.lstrip()


def _choose(sections: tuple[_Section, ...], value: float) -> _Section:
    if any(section.condition for section in sections):
        for section in sections:
            if section.condition is None:
                return section
            comparison, threshold = section.condition.groups()
            if _COMPARISONS.get(comparison, operator.eq)(value, float(threshold)):
                return section
    elif value < 0 and len(sections) > 1:
        return sections[1]
    elif value == 0 and len(sections) > 2:
        return sections[2]
    return sections[0]


@lru_cache(maxsize=1024)
def _parse(pattern: str) -> tuple[_Section, ...]:
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(pattern):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return tuple(map(_parse_section, sections[:3]))


def _parse_section(tokens: list[str]) -> _Section:
    condition = next(filter(None, map(_CONDITION.fullmatch, tokens)), None)
    codes = [token.lower() for token in tokens]
    places = [place for place, code in enumerate(codes) if code in _DIGIT_TOKENS]
    date_parts = ""
    for code in codes:
        if code in set("ymdhs") or _ELAPSED.fullmatch(code):
            date_parts += code[0]
        date_parts += _EAST_ASIAN_DATE_CODES.get(code, "")
    if places and "ss." not in "".join(codes):
        date_parts = ""  # The letters are a unit that someone did not put in quotes.
    if date_parts:
        after_day = dropwhile(lambda token: token.lower() != "d", tokens)
        unit = _leading_text(dropwhile(lambda token: token.lower() == "d", after_day))
        return _Section(condition, date_parts, _leading_text(tokens).lstrip(), "", unit, 1)
    if not places:
        return _Section(condition, "", "".join(map(_literal, tokens)), "", "", 1)

    start = places[0]
    end = places[-1] + 1
    if start and tokens[start - 1] == ".":
        start -= 1
    scale = 100.0 ** codes.count("%")
    is_fraction = "/" in tokens[start : end + 1]
    while end < len(tokens) and (tokens[end] in ",./" or (is_fraction and tokens[end].isdigit())):
        end += 1
    scale /= 1000 ** len(re.findall(r",(?=,*(?:\.|$))", "".join(tokens[start:end])))
    digits = "".join(map(_literal, tokens[start:end])).replace("General", "#").replace("@", "#").upper()
    prefix = "".join(map(_literal, tokens[:start]))
    suffix = "".join(map(_literal, tokens[end:]))
    if scale < 1 and not any(map(str.isalpha, suffix)):
        scale = 1  # Thousands with no "k" after them would read as units.
    if not re.fullmatch(r"0[-0 ().]*|[0#]*(?:\)? ?[-)] ?[0#]+)+", digits):
        digits = "#"
    return _Section(condition, "", prefix, digits, suffix, scale)


def _leading_text(tokens: Iterable[str]) -> str:
    """The words before the next code of a date."""
    leading = takewhile(lambda token: token[0] in '"\\[ ' and not _ELAPSED.fullmatch(token.lower()), tokens)
    text = "".join(map(_literal, leading))
    return text if any(map(str.isalpha, text)) else ""


def _literal(token: str) -> str:
    """The text that a token shows. Colours, conditions and padding show none."""
    if token.startswith("[$"):
        return token[2:-1].partition("-")[0]  # a currency and its locale
    if token.startswith("\\"):
        return token[1:]
    return "" if token.startswith(("[", "_", "*")) else token.strip('"')


def _days(days: float, section: _Section, is_1904: bool) -> str:
    """A small number in a format for days, which is no date in 1900: a duration, or a day of the week."""
    if section.date_parts.startswith("ddd"):
        saturday = datetime(1899, 12, 30)  # Day 0. In the other system, it is a Friday.
        text = f"{saturday + timedelta(int(days) - is_1904):%A}"
    elif "h" in section.date_parts:
        text = f"{int(days)}{section.suffix.rstrip() or ' d'}"
    else:
        return _digits(days) + section.suffix.rstrip()
    if "h" in section.date_parts:
        text += " " + _date(days % 1, "h", is_1904)
    return text


def _date(days: float, parts: str, is_1904: bool) -> str:
    seconds = round(days * _SECONDS_IN_A_DAY)
    has_date = "y" in parts or "d" in parts or set(parts) == {"m"}
    if not has_date and ("[" in parts or days < _LONGEST_DURATION):
        minutes, second = divmod(round(days * _SECONDS_IN_A_DAY, 3), 60)
        hours, minute = divmod(minutes, 60)
        return f"{hours:02.0f}:{minute:02.0f}:{second:06.3f}".removesuffix(".000")

    day_0 = 31 if days < 60 else 30  # Excel counts a 29 February in 1900.
    epoch = datetime(1904, 1, 1) if is_1904 else datetime(1899, 12, day_0)
    moment = epoch + timedelta(seconds=seconds)
    if seconds % _SECONDS_IN_A_DAY:
        return moment.isoformat(" ")
    if "d" not in parts and moment.day == 1:
        return f"{moment:%Y-%m}"
    return moment.date().isoformat()
