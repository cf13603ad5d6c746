"""JSON and JSON Lines. Each record is a line in which every value follows its key, so that it can be read alone."""

import json
import re
from collections.abc import Iterator

from nanochain.loading.formats import InputFile
from nanochain.readers.plain import without_base64
from nanochain.readers.records import Field, format_records


class _Object(list[tuple[str, object]]):
    """An object's members in order. A dict would lose one of two with the same key."""


# Numbers stay as they are written: 1.10 is not 1.1, and a long id is not rounded.
_DECODER = json.JSONDecoder(object_pairs_hook=_Object, parse_float=str, parse_int=str, parse_constant=str)
_VISIBLE = re.compile(r"\S")


def read(file: InputFile) -> str:
    text = file.text()
    try:
        values = list(_values(text))
        return format_records([field for value in values for field in _fields("", value, is_item=len(values) > 1)])
    except (json.JSONDecodeError, RecursionError):
        return without_base64(text)  # JSON with comments or a broken line is still text that a person can read.


def _values(text: str) -> Iterator[object]:
    """The one value of a JSON file, or the many of JSON Lines."""
    position = 0
    while start := _VISIBLE.search(text, position):
        value, position = _DECODER.raw_decode(text, start.start())
        yield value


def _fields(key: str, value: object, is_item: bool = False) -> list[Field]:
    if isinstance(value, _Object):
        children = [field for member in value for field in _fields(*member)]
        return [Field(key, "" if value else "{}", children, is_item)]
    if not isinstance(value, list):
        return [Field(key, _scalar(value), is_item=is_item)]
    if not any(isinstance(item, list) for item in value):
        items = ", ".join(_scalar(item, is_listed=True) for item in value)
        return [Field(key, f"[{items}]", is_item=is_item)]
    return [field for item in value for field in _fields(key, item, is_item=True)]


def _scalar(value: object, is_listed: bool = False) -> str:
    """A text is in quotes only if it is blank, or would read as two items of a list."""
    if isinstance(value, str) and value.strip() and not (is_listed and ", " in value):
        return value
    return json.dumps(value, ensure_ascii=False)
