"""The numbers and dates of an .ods file. Their styles become Excel's format codes, so that both read alike."""

import re
from datetime import datetime, timedelta

from nanochain.readers.markup import Element, all_text, integer, local_name
from nanochain.readers.office.number_formats import format_stored, format_value

NUMBER = "{urn:oasis:names:tc:opendocument:xmlns:datastyle:1.0}"
_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_STYLE = "{urn:oasis:names:tc:opendocument:xmlns:style:1.0}"
_DATE_CODES = {
    "year": "y",
    "month": "m",
    "day": "d",
    "day-of-week": "ddd",
    "hours": "h",
    "minutes": "m",
    "seconds": "s",
}
_PLAIN_NUMBER = re.compile(r"[-+\d.,E]*")
_DURATION = re.compile(r"(-?)PT(\d+)H(\d+)M(\d+\.?\d*)S")
_DAY_0 = datetime(1899, 12, 30)
_MARCH_1900 = 61  # Excel and OpenDocument count the days before it differently.


def format_code(name: str, styles: dict[str, Element]) -> str:
    """The format code of a number style, or "" if it has none. `styles` holds them all by name."""
    if name not in styles or local_name(styles[name]) == "boolean-style":
        return ""
    sections = []
    for case in styles[name].iterfind(f"{_STYLE}map"):
        other = styles.get(case.get(f"{_STYLE}apply-style-name", ""))
        if other is not None:
            condition = case.get(f"{_STYLE}condition", "").removeprefix("value()").replace("!=", "<>")
            sections.append(f"[{condition}]{_section(other)}")
    return ";".join([*sections, _section(styles[name])])


def cell_value(cell: Element, code: str) -> str:
    """A cell's stored number, date or time in its format. "" if it has none, or if only its text can tell."""
    number = cell.get(f"{_OFFICE}value")
    if number and (code or _PLAIN_NUMBER.fullmatch(cell.findtext("{*}p", ""))):
        return format_stored(number, code or "General")
    duration = _DURATION.fullmatch(cell.get(f"{_OFFICE}time-value", ""))
    if duration:
        sign, hours, minutes, seconds = duration.groups()
        days = (int(hours) * 3600 + int(minutes) * 60 + float(seconds)) / 86_400
        return format_value(float(f"{sign}{days}"), code or "[h]:mm:ss")
    stored = cell.get(f"{_OFFICE}date-value", "")
    try:
        days = (datetime.fromisoformat(stored).replace(tzinfo=None) - _DAY_0) / timedelta(days=1)
    except ValueError:
        return stored
    has_year = "y" in re.sub(r'"[^"]*"', "", code)
    if not code or days < 0 or (has_year and days < _MARCH_1900):
        return format_stored(stored, "General")
    return format_value(days, code)


def _section(style: Element) -> str:
    codes = []
    for part in style:
        name = local_name(part)
        if name in ("text", "currency-symbol"):
            text = '"' + all_text(part).replace('"', '"\\""') + '"'
            if local_name(style) == "percentage-style":
                text = text.replace("%", '"%"', 1)  # Outside quotes, it multiplies by 100.
            codes.append(text)
        elif name in ("number", "scientific-number", "fraction", "text-content"):
            codes.append(_digits(part))
        elif name in _DATE_CODES:
            codes.append(_DATE_CODES[name])
    if style.get(f"{NUMBER}truncate-on-overflow") == "false":
        codes.append("[h]")
    return "".join(codes)


def _digits(number: Element) -> str:
    """The pattern of a number's digits, such as "000-0000", with a comma for each thousand that it is divided by."""
    digits = ["0"] * min(integer(number.get(f"{NUMBER}min-integer-digits")), 30)
    if local_name(number) != "number":
        digits = []
    for text in number.iterfind(f"{NUMBER}embedded-text"):
        position = min(integer(text.get(f"{NUMBER}position")), 30)  # counted from the right
        digits = ["#"] * (position + 1 - len(digits)) + digits
        if position >= 0:
            digits[-position - 1] += f'"{all_text(text)}"'
    if integer(number.get(f"{NUMBER}decimal-places")):
        digits.append(".0")
    thousands = number.get(f"{NUMBER}display-factor", "").count("000")
    return ("".join(digits) or "#") + "," * thousands
