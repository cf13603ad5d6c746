"""YAML and JSON text to plain JSON data, within limits of size, nesting and alias expansion.

Values are built from libyaml's events. PyYAML's own loaders take several times as long on a large spec, set no
limit on aliases, and follow YAML 1.1, where the country `NO` is false and `12:30` is 750.
"""

import json
import re
from typing import Any

import yaml

from nanochain.errors import InputError

MAX_CHARACTERS = 64_000_000
MAX_DEPTH = 200
MAX_VALUES = 5_000_000
MAX_ALIASED = 16_000_000  # About how many characters the aliases of one file may stand for

_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_CONSTANTS = {
    **dict.fromkeys(["", "~", "null", "Null", "NULL"]),
    **dict.fromkeys(["true", "True", "TRUE"], True),
    **dict.fromkeys(["false", "False", "FALSE"], False),
}
# A leading zero marks a code, such as the postcode 01234, and not a number.
_NUMBER = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,99}|(?=\.[0-9]))(\.[0-9]*)?([eE][-+]?[0-9]{1,3})?")
_TEXT_TAG = re.compile(r"!|tag:yaml.org,2002:(str|timestamp|binary)")
_DATA_TAG = re.compile(r"tag:yaml.org,2002:(int|float|bool|null|map|seq)")
_SYNTAX_FIX = (
    "Check the quotes, commas and indentation there (spaces, not tabs), "
    "and remove any no-break space, Markdown fence or // comment."
)
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep. Flatten it."
_TOO_MANY = f"it holds more than {MAX_VALUES:,} values. Split it."


def parse_yaml(text: str, name: str) -> Any:
    """The one document in `text` (None if it is empty). `name` is what errors call the file.

    Keys are always strings, and so are dates, `yes` and `no`. Of repeated keys the last wins.
    """
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{name} is longer than the limit of {MAX_CHARACTERS:,} characters. Split it.")
    text = text.removeprefix("\ufeff")
    try:
        data = json.loads(text)
    except (ValueError, RecursionError):  # If it is broken JSON, the YAML parser names the line.
        data = _parse_as_yaml(text.encode(errors="replace"), name)
    return check_shape(data, name)


def check_shape(data: Any, name: str) -> Any:
    """Return `data` if it is within the limits of nesting and size. Data that holds itself is not."""
    level = [data]
    count = 0
    for _ in range(MAX_DEPTH + 1):
        mappings = [node.values() for node in level if isinstance(node, dict)]
        containers = mappings + [node for node in level if isinstance(node, list)]
        if not containers:
            return data
        count += sum(map(len, containers))
        if count > MAX_VALUES:
            raise InputError(f"{name}: {_TOO_MANY}")
        level = [child for container in containers for child in container]
    raise InputError(f"{name}: {_TOO_DEEP}")


def _parse_as_yaml(data: bytes, name: str) -> Any:
    try:
        documents = _Builder(data, name).documents()
    except yaml.MarkedYAMLError as error:
        line = getattr(error.problem_mark, "line", 0) + 1
        problem = str(error.problem)
        if error.context_mark:
            problem += f" {error.context} from line {error.context_mark.line + 1}"
        raise InputError(f"{name}, line {line}: {problem}. {_SYNTAX_FIX}") from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        fix = "Remove the character, or save the file as UTF-8."
        raise InputError(f"{name}, line {line}: {error.reason}. {fix}") from None
    if len(documents) > 1:
        raise InputError(f"{name} holds {len(documents)} documents, separated by `---`. Give each its own file.")
    return next(iter(documents), None)


class _Builder:
    """Turns the parser's events into values."""

    def __init__(self, data: bytes, name: str) -> None:
        self._next_event = _Parser(data).get_event
        self._name = name
        self._anchors: dict[str, tuple[Any, int]] = {}  # Each value, with its length once expanded
        self._aliased = 0
        self._count = 0

    def documents(self) -> list[Any]:
        events = iter(self._next_event, None)
        documents = [self._value(event, depth=1) for event in events if isinstance(event, yaml.NodeEvent)]
        return [document for document in documents if document is not None]

    def _value(self, event: Any, depth: int, is_key: bool = False) -> Any:
        self._count += 1
        if self._count > 2 * MAX_VALUES:  # Keys are counted too.
            raise self._error(event, _TOO_MANY)
        if type(event) is yaml.AliasEvent:
            return self._alias(event)
        if event.tag and not (_TEXT_TAG.fullmatch(event.tag) or _DATA_TAG.fullmatch(event.tag)):
            raise self._error(event, f"the tag {event.tag} is not plain data. Remove it.")

        aliased_before = self._aliased
        last_event = event
        if type(event) is not yaml.ScalarEvent:
            value, last_event = self._collection(event, depth)
        elif is_key:
            value = event.value
        else:
            value = _scalar(event)
        if event.anchor:
            length = last_event.end_mark.index - event.start_mark.index
            self._anchors[event.anchor] = value, length + self._aliased - aliased_before
        return value

    def _collection(self, start: Any, depth: int) -> tuple[Any, Any]:
        """A list or mapping, and the event that ends it."""
        if depth > MAX_DEPTH:
            raise self._error(start, _TOO_DEEP)
        is_mapping = type(start) is yaml.MappingStartEvent
        items: list[Any] = []  # A mapping's keys and values alternate.
        event = self._next_event()
        while not isinstance(event, yaml.CollectionEndEvent):
            items.append(self._value(event, depth + 1, is_mapping and len(items) % 2 == 0))
            event = self._next_event()
        if not is_mapping:
            return items, event
        try:
            return _mapping(items), event
        except TypeError:
            raise self._error(start, "a key must be text, and `<<` must name mappings. Quote any {braces}.") from None

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise self._error(event, f"the alias *{event.anchor} must come after the whole value that it names.")
        value, length = self._anchors[event.anchor]
        self._aliased += length
        if self._aliased > MAX_ALIASED:
            raise self._error(event, f"its aliases expand to more than {MAX_ALIASED:,} characters. Use fewer.")
        return value

    def _error(self, event: Any, problem: str) -> InputError:
        return InputError(f"{self._name}, line {event.start_mark.line + 1}: {problem}")


def _scalar(event: Any) -> Any:
    text = event.value
    is_text = _TEXT_TAG.fullmatch(event.tag) if event.tag else event.style  # A style is quotes, or a block.
    if is_text:
        return text
    if text in _CONSTANTS:
        return _CONSTANTS[text]
    number = _NUMBER.fullmatch(text)
    if number is None:
        return text
    return float(text) if number.lastindex else int(text)  # Its groups are a fraction and an exponent.


def _mapping(items: list[Any]) -> dict[str, Any]:
    mapping = dict(zip(items[::2], items[1::2], strict=True))
    bases = mapping.pop("<<", [])
    if not isinstance(bases, list):
        bases = [bases]
    for base in bases:
        mapping = {**base, **mapping}
    return mapping
