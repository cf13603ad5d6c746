"""The little of CSS that changes what a page says: what is hidden, struck out, raised, lowered or set apart."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from nanochain.readers.flow import LOWERED, RAISED

_DECLARATION = re.compile(
    r"(?<![-\w])(display|visibility|text-decoration|vertical-align|font-weight|font-family|list-style"
    r"|font-size|position|top|bottom)(?:-line|-type)?\s*:\s*([^;!]*)",
    re.IGNORECASE,
)
_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)|<!--|-->|@(?:import|charset|namespace)[^;{}]*;", re.DOTALL)
_BLOCK_EDGE = re.compile(r"([^{}]*+)([{}]|\Z)")
_SIMPLE_SELECTOR = re.compile(r"[a-z0-9]*[.#][-\w]+")
_NESTED_SELECTOR = re.compile(r"[-\w.#\s>]+")
_NAME = re.compile(r"[.#][-\w]+")
_TAG_OR_NAME = re.compile(r"[.#]?[-\w]+")
_LENGTH = re.compile(r"([-+]?\d*\.?\d+)([a-z%]+)")
_EMS = {"em": 1, "rem": 1, "ex": 0.5, "%": 0.01, "pt": 1 / 10, "px": 1 / 13.3}  # for type of a usual size
_BOXES = {"block", "flex", "grid", "list-item", "table", "table-row", "table-cell"}
_ROWS_OF_BOXES = {"flex", "inline-flex", "grid", "inline-grid"}
_SMALLEST_OFFSET = 0.18  # in ems. A slighter move only aligns text.
_SMALL_TYPE = 0.86


def parse_declarations(text: str) -> dict[str, str]:
    """The properties that matter in a rule or a style attribute."""
    properties = {name.lower(): value.strip().lower() for name, value in _DECLARATION.findall(text)}
    if properties.get("display", "none") != "none":
        properties["layout"] = properties["display"]  # It holds even where rules disagree on what is shown.
    return properties


def hides(properties: Mapping[str, str]) -> bool:
    """Whether these properties hide an element."""
    return properties.get("display") == "none" or properties.get("visibility") in ("hidden", "collapse")


def stands_apart(properties: Mapping[str, str], parent: Mapping[str, str]) -> bool:
    """Whether an inline element is laid out as a box of its own, and so does not run into the text beside it."""
    return properties.get("layout") in _BOXES or parent.get("layout") in _ROWS_OF_BOXES


def strikes(properties: Mapping[str, str]) -> bool:
    """Whether these properties strike text out."""
    return "line-through" in properties.get("text-decoration", "")


def script(properties: Mapping[str, str]) -> str:
    """RAISED, LOWERED or "", for the text of an inline element. Converters often just move smaller type."""
    alignment = properties.get("vertical-align", "")
    if alignment == "super":
        return RAISED
    if alignment == "sub":
        return LOWERED
    if not 0 < _ems(properties.get("font-size", "")) < _SMALL_TYPE or "display" in properties:
        return ""
    rise = _ems(alignment)
    if properties.get("position") == "relative":
        rise += _ems(properties.get("bottom", "")) - _ems(properties.get("top", ""))
    if rise >= _SMALLEST_OFFSET:
        return RAISED
    if rise <= -_SMALLEST_OFFSET:
        return LOWERED
    return ""


def _ems(length: str) -> float:
    if length in ("smaller", "x-small", "xx-small"):
        return 0.8
    match = _LENGTH.fullmatch(length)
    if match is None:
        return 0
    return float(match[1]) * _EMS.get(match[2], 0)


def _names(tag: str, attributes: Mapping[str, str]) -> list[str]:
    """What selectors call an element, from the least specific name to the most."""
    return [tag, *(f".{name}" for name in attributes.get("class", "").split()), "#" + attributes.get("id", "")]


class Stylesheet:
    """The rules that select by one class or id, and longer ones that strike out, raise or lower text.

    Others would need the whole of a browser's logic.
    """

    def __init__(self) -> None:
        self._rules: dict[str, dict[str, str]] = defaultdict(dict)
        # By the last name in the selector: the names that each element on its path must have, and the properties.
        self._nested_rules: dict[str, list[tuple[list[set[str]], dict[str, str]]]] = defaultdict(list)
        self._sometimes_shown: set[str] = set()

    def add(self, css: str) -> None:
        """Add the rules of a stylesheet."""
        open_blocks: list[str] = []
        for text, edge in _BLOCK_EDGE.findall(_COMMENT.sub("", css)):
            if edge == "{":
                open_blocks.append(text)
            elif open_blocks:
                selectors = open_blocks.pop()
                self._add_rule(selectors, parse_declarations(text), is_conditional=bool(open_blocks))

    def _add_rule(self, selectors: str, properties: dict[str, str], is_conditional: bool) -> None:
        if not properties:
            return
        if ("display" in properties or "visibility" in properties) and not hides(properties):
            self._sometimes_shown.update(_NAME.findall(selectors))
        if is_conditional:
            return
        for selector in map(str.strip, selectors.split(",")):
            if _SIMPLE_SELECTOR.fullmatch(selector):
                self._rules[selector].update(properties)
            elif _NESTED_SELECTOR.fullmatch(selector) and (strikes(properties) or script(properties)):
                path = [_TAG_OR_NAME.findall(step) for step in selector.replace(">", " ").split()]
                if path and all(path):
                    self._nested_rules[path[-1][-1]].append((list(map(set, path)), properties))

    def properties(
        self, tag: str, attributes: Mapping[str, str], ancestors: Iterable[tuple[str, Mapping[str, str]]]
    ) -> dict[str, str]:
        """The properties of an element. One that any rule might show, such as a tab, is not hidden."""
        properties: dict[str, str] = {}
        if self._rules or self._nested_rules:
            names = _names(tag, attributes)
            for name in names:
                properties.update(self._rules.get(name, {}))
                properties.update(self._rules.get(tag + name, {}))
            rules = [rule for name in names for rule in self._nested_rules.get(name, ())]
            if rules:
                around = [_names(*ancestor) for ancestor in ancestors]
                for (*outer, last), declared in rules:
                    if last.issubset(names) and all(any(map(step.issubset, around)) for step in outer):
                        properties.update(declared)
            if properties and not self._sometimes_shown.isdisjoint(names):
                properties.pop("display", None)
                properties.pop("visibility", None)
        if "style" in attributes:
            properties.update(parse_declarations(attributes["style"]))
        return properties
