"""Nested data as text, for JSON and XML. A record that fits is one line, such as "name: Ann | address.town: Hull"."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

_LONGEST_LINE = 600
_LONGEST_CONTEXT = 60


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
    return "\n".join(_lines(Field("", children=fields), "", ""))


def _lines(record: Field, path: str, context: str) -> Iterator[str]:
    """A line with the record's own values, then lines for the records in it.

    Args:
        record: The record.
        path: The names that lead to it.
        context: The first value of the record that it lies in, which tells whose it is.
    """
    values: list[str] = []
    inner: list[tuple[str, Field]] = []
    _flatten(record, "", values, inner)
    opening = "".join(f"{step} › " for step in (context, path) if step)
    identity = [value for value in values[:1] if record.is_item and len(value) <= _LONGEST_CONTEXT]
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
    if identity:
        context = identity[0]
        path = ""
    for name, field in inner:
        yield from _lines(field, _dotted(path, name), context)


def _flatten(record: Field, path: str, values: list[str], inner: list[tuple[str, Field]]) -> None:
    if record.text and path:
        values.append(f"{path}: {record.text}")
    elif record.text:
        values.append(record.text)
    for field in record.children:
        if field.is_item:
            inner.append((_dotted(path, field.name), field))
        else:
            _flatten(field, _dotted(path, field.name), values, inner)


def _dotted(path: str, name: str) -> str:
    return ".".join(filter(None, [path, name]))
