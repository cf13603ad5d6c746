"""Contacts (vCard) and calendars (iCalendar), which share one syntax. Each contact or event is a record."""

import quopri
import re
from collections.abc import Iterator

from nanochain.errors import InputError
from nanochain.loading.formats import InputFile
from nanochain.readers.records import Field, format_records

_PROPERTY = re.compile(r'(?:[\w-]+\.)?(?P<name>[\w-]+)(?P<parameters>;(?:"[^"]*"|[^":])*)?:(?P<value>.*)')
_PARAMETER = re.compile(r';(?:([\w-]+)=)?((?:"[^"]*"|[^";])*)')
_PART = re.compile(r"(?:\\.|[^;])+")
_ESCAPE = re.compile(r"\\([nN,;:\\])")
_DAY = re.compile(r"(\d{4})(\d\d)(\d\d)")
_TIME = re.compile(r"(?<=\d{8})T(\d\d)(\d\d)\d\d")
# What only programs read. X-ALT-DESC repeats an event's description as HTML.
_LEFT_OUT = {"VERSION", "PRODID", "UID", "REV", "DTSTAMP", "SEQUENCE", "CALSCALE", "X-ALT-DESC", "VTIMEZONE", "VALARM"}
_PLAIN_NAMES = {
    "FN": "name",
    "N": "name parts",
    "TEL": "phone",
    "ADR": "address",
    "ORG": "organisation",
    "BDAY": "birthday",
    "DTSTART": "start",
    "DTEND": "end",
    "RRULE": "repeats",
    "EXDATE": "except",
}
_DATES = {"BDAY", "ANNIVERSARY", "DTSTART", "DTEND", "DUE", "EXDATE", "RECURRENCE-ID", "CREATED", "LAST-MODIFIED"}


def read(file: InputFile) -> str:
    text = file.text().strip()
    if text and text[:6].upper() != "BEGIN:":  # Genome data is also saved as .vcf.
        raise InputError(f"Cannot read {file.name}: it holds no contacts or events. If it is text, name it .txt.")
    return format_records(_fields(_unfolded_lines(text), file))


def _unfolded_lines(text: str) -> Iterator[str]:
    """A long line goes on after a space, or in vCard 2.1 after an equals sign."""
    lines = iter(re.sub(r"\n[ \t]", "", text).split("\n"))
    for line in lines:
        while line.endswith("=") and "QUOTED-PRINTABLE" in line.partition(":")[0].upper():
            line = line[:-1] + next(lines, "")
        yield line


def _fields(lines: Iterator[str], file: InputFile) -> list[Field]:
    """The fields up to the end of the current contact, event or calendar."""
    fields = []
    for match in filter(None, map(_PROPERTY.fullmatch, lines)):
        name = match["name"].upper()
        if name == "END":
            break
        if name == "BEGIN":
            children = _fields(lines, file)
            if match["value"].strip().upper() not in _LEFT_OUT:
                fields.append(Field("", children=children, is_item=True))
        elif name not in _LEFT_OUT:
            fields.append(_field(name, match["parameters"] or "", match["value"], file))
    # A record's first value is repeated on each of its lines, so it should say whose record it is.
    return sorted(fields, key=lambda field: field.name.partition(" (")[0] not in ("name", "summary"))


def _field(name: str, parameter_text: str, value: str, file: InputFile) -> Field:
    parameters = [(key.upper(), setting.strip('"')) for key, setting in _PARAMETER.findall(parameter_text)]
    settings = {setting.upper() for key, setting in parameters if key in ("", "ENCODING")}
    if settings & {"B", "BASE64"} or value.startswith("data:"):
        return Field(name)  # a photograph or an attached file
    if "QUOTED-PRINTABLE" in settings:
        value = file.decode(quopri.decodestring(value.encode()), dict(parameters).get("CHARSET", ""))
    if name in _DATES:
        value = _DAY.sub(r"\1-\2-\3", _TIME.sub(r" \1:\2", value)).replace("Z", " UTC")
    if name in ("N", "ADR", "ORG"):
        value = ", ".join(_PART.findall(value))
    value = _ESCAPE.sub(lambda escape: escape[1].lower().replace("n", " "), value)

    label = _PLAIN_NAMES.get(name, name.lower())
    kinds = [setting for key, setting in parameters if key in ("", "TYPE", "TZID", "CN", "PARTSTAT")]
    kinds = [kind for kind in kinds if kind.upper() != "QUOTED-PRINTABLE"]
    if kinds:
        label += f" ({', '.join(kinds)})"
    return Field(label, value)
