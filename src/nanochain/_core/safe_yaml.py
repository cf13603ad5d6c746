"""YAML and JSON text to plain JSON data, within limits of size, nesting and alias expansion.

Values are built straight from libyaml's events. PyYAML's own loaders recurse in C, so deep nesting
crashes the process, and they follow YAML 1.1, where the country `NO` is false and `12:30` is 750.
"""

import json
import re
from dataclasses import dataclass
from typing import Any

import yaml

from nanochain.errors import InputError

MAX_CHARACTERS = 64_000_000
MAX_DEPTH = 200
MAX_VALUES = 5_000_000
MAX_ALIASED = 16_000_000  # About how many characters the aliases of one file may stand for.

_Parser = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_WORDS = {"": None, "~": None} | {
    spelling: value
    for word, value in (("null", None), ("true", True), ("false", False))
    for spelling in (word, word.title(), word.upper())
}
# A leading zero marks a code, such as the postcode 01234, and not a number.
_NUMBER = re.compile(r"[-+]?(?:0|[1-9][0-9]{0,99}|(?=\.[0-9]))(\.[0-9]*)?([eE][-+]?[0-9]{1,3})?")
_STANDARD = "tag:yaml.org,2002:"
_TEXT_TAGS = {"!", *(_STANDARD + tag for tag in ("str", "timestamp", "binary"))}
_TAGS = {None, *_TEXT_TAGS, *(_STANDARD + tag for tag in ("int", "float", "bool", "null", "map", "seq"))}
_SLIPS = {
    "^```": "Remove the Markdown fence around the text.",
    r"^\s*//": "Remove the // comment, which neither JSON nor YAML allows.",
    "\xa0": "Replace the no-break space with an ordinary one.",
    r"^ *\t": "Check the quotes and commas there, and that YAML is indented with spaces and not tabs.",
}
_TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep. Flatten it."
_TOO_MANY = f"it holds more than {MAX_VALUES:,} values. Split it."


def parse_yaml(text: str, name: str) -> Any:
    """The one document in `text` (None if it is empty). `name` is what errors call the file.

    Keys are always strings, and so are dates, `yes` and `no`. Of repeated keys the last wins.
    """
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{name} is longer than the limit of {MAX_CHARACTERS:,} characters. Split it.")
    text = text.removeprefix("\ufeff")
    if re.match(r"\s*[{\[]", text):
        try:
            return check_shape(json.loads(text), name)
        except RecursionError:
            raise InputError(f"{name}: {_TOO_DEEP}") from None
        except InputError:
            raise
        except ValueError:
            pass  # It may be YAML in flow style. If not, the YAML parser names the line.
    try:
        return _build(_Parser(text.encode(errors="replace")), name)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        begun = f" {error.context} from line {error.context_mark.line + 1}" if error.context_mark else ""
        problem = f"{error.problem}{begun}. {_likely_fix(text, line)}"
    except yaml.reader.ReaderError as error:
        line = text.encode(errors="replace").count(b"\n", 0, error.position) + 1
        problem = f"{error.reason}. Remove the character, or save the file as UTF-8."
    raise InputError(f"{name}, line {line}: {problem}")


def _likely_fix(text: str, line: int) -> str:
    nearby = "\n".join(text.split("\n", line)[max(line - 2, 0) : line])
    fixes = (fix for sign, fix in _SLIPS.items() if re.search(sign, nearby, re.MULTILINE))
    return next(fixes, "Check the indentation, quotes and commas there.")


def check_shape(data: Any, name: str) -> Any:
    """Give `data` back if it is within the limits of nesting and size. Data that holds itself is not."""
    level, values = [data], 0
    for _ in range(MAX_DEPTH + 1):
        level = [node for node in level if isinstance(node, (dict, list))]
        if not level:
            return data
        values += sum(map(len, level))
        if values > MAX_VALUES:
            raise InputError(f"{name}: {_TOO_MANY}")
        level = [child for node in level for child in (node.values() if isinstance(node, dict) else node)]
    raise InputError(f"{name}: {_TOO_DEEP}")


@dataclass(slots=True)
class _Open:
    """A list or mapping whose end has not been read yet."""

    items: list[Any]  # A mapping's keys and values alternate.
    is_mapping: bool = False
    anchor: str | None = None
    size_before: int = 0
    height: int = 0


def _build(parser: Any, name: str) -> Any:
    top = _Open([])
    stack: list[_Open] = []
    anchors: dict[str, tuple[Any, int, int]] = {}  # name: value, expanded size, height
    size = aliased = 0

    def refuse(problem: str) -> InputError:
        return InputError(f"{name}, line {event.start_mark.line + 1}: {problem}")

    for count, event in enumerate(iter(parser.get_event, None)):
        kind = type(event)
        if getattr(event, "tag", None) not in _TAGS:
            raise refuse(f"the tag {event.tag} is not plain data. Remove it.")
        if count > 2 * MAX_VALUES:
            raise refuse(_TOO_MANY)
        if kind is yaml.ScalarEvent:
            is_text = event.tag in _TEXT_TAGS if event.tag else event.style
            is_key = top.is_mapping and not len(top.items) % 2
            top.items.append(event.value if is_text or is_key else _plain(event.value))
            size += len(event.value) + 4
            if event.anchor:
                anchors[event.anchor] = top.items[-1], len(event.value) + 4, 0
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            stack.append(top)
            top = _Open([], kind is yaml.MappingStartEvent, event.anchor, size)
            size += 4
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            done, top = top, stack.pop()
            try:
                top.items.append(_mapping(done.items) if done.is_mapping else done.items)
            except TypeError:
                raise refuse("a key must be text, and `<<` must name mappings. Quote any {braces}.") from None
            top.height = max(top.height, done.height + 1)
            if done.anchor:
                anchors[done.anchor] = top.items[-1], size - done.size_before, done.height + 1
        elif kind is yaml.AliasEvent:
            if event.anchor not in anchors:
                raise refuse(f"the alias *{event.anchor} must come after the whole value that it names.")
            value, weight, height = anchors[event.anchor]
            top.items.append(value)
            top.height = max(top.height, height)
            size, aliased = size + weight, aliased + weight
            if aliased > MAX_ALIASED:
                raise refuse(f"its aliases expand to more than {MAX_ALIASED:,} characters. Use fewer.")
        if len(stack) + top.height > MAX_DEPTH:
            raise refuse(_TOO_DEEP)
    documents = [document for document in top.items if document is not None]
    if len(documents) > 1:
        raise InputError(f"{name} holds {len(documents)} documents, parted by `---`. Give each its own file.")
    return documents[0] if documents else None


def _plain(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if number := _NUMBER.fullmatch(text):
        return float(text) if number.lastindex else int(text)
    return text


def _mapping(items: list[Any]) -> dict[str, Any]:
    mapping = dict(zip(items[::2], items[1::2], strict=True))
    if "<<" in mapping:
        bases = mapping.pop("<<")
        for base in bases if isinstance(bases, list) else [bases]:
            mapping = {**base, **mapping}
    return mapping
