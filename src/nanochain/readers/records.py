"""Nested data as text, for JSON and XML. A record that fits is one line, such as "name: Ann | address.town: Hull"."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nanochain.readers.plain import without_base64

_LONGEST_LINE = 600
# These are repeated on many lines, so they are cut short.
_LONGEST_IDENTITY = 80
_LONGEST_PATH = 100
_LONGEST_OPENING = 300
_BASE64 = re.compile(r"(?=.*\d)(?=.*[a-z])(?=.*[A-Z])(?:[A-Za-z0-9+/]{60,}+ ?)++\S{0,80}")


class Field(NamedTuple):
    """A named value, or a named group of fields.

    Attributes:
        name: Its key or tag.
        text: Its own value.
        children: The fields inside it.
        is_item: It is one of several records in a list, and so has a line of its own.
    """

    name: str
    text: str = ""
    children: Sequence["Field"] = ()
    is_item: bool = False


def format_records(fields: Sequence[Field]) -> str:
    """The lines for some fields."""
    return without_base64("\n".join(_lines(Field("", children=fields), "")))


def _lines(record: Field, opening: str) -> Iterator[str]:
    """A line with the record's own values, then lines for the records in it. `opening` tells whose record it is."""
    values, inner = _flatten(record, "")
    identity = [_identity(values)] if record.is_item and values else []
    line: list[str] = []
    length = 0
    for value in values:
        if len(line) > len(identity) and length + len(value) > _LONGEST_LINE:
            yield opening + " | ".join(line)
            line = list(identity)
            length = 0
        line.append(value)
        length += len(value) + 3
    if line:
        yield opening + " | ".join(line)
    for steps, field in inner:
        yield from _lines(field, _shortened(opening + steps, _LONGEST_OPENING))


def _flatten(record: Field, path: str) -> tuple[list[str], list[tuple[str, Field]]]:
    """A record's labelled values, and the records in it, each after the owners and the names that lead to it."""
    values = [f"{path}: {_value(record.text)}" if path else _value(record.text)] if record.text.strip() else []
    own = list(values)  # those that may tell whose the inner records are
    inner = []
    for field in record.children:
        name = ".".join(filter(None, [_shortened(path, _LONGEST_PATH), " ".join(field.name.split())]))
        if field.is_item:
            inner.append((f"{_shortened(name, _LONGEST_PATH)} › " if name else "", field))
            continue
        more_values, more_inner = _flatten(field, name)
        values += more_values
        inner += more_inner
        if not more_inner and field.text not in ('""', "{}", "[]") and not (path and field.children):
            own += more_values
    if own and inner:
        owner = f"{_identity(own)} › "
        inner = [(_shortened(owner + steps, _LONGEST_OPENING), field) for steps, field in inner]
    return values, inner


def _identity(values: list[str]) -> str:
    """The first few short values, which usually hold a record's id or name."""
    chosen: list[str] = []
    for value in values[:10]:
        if len(" | ".join([*chosen, value])) <= _LONGEST_IDENTITY:
            chosen.append(value)
    return " | ".join(chosen) or _shortened(values[0], _LONGEST_IDENTITY)


def _value(text: str) -> str:
    """A value that cannot pass for another record or field."""
    text = " ".join(text.split())
    if len(text) > 1000 and _BASE64.fullmatch(text):
        return "[base64 data]"
    return f'"{text}"' if " | " in text or " › " in text else text


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"
