"""The little of CSS that changes what a page says: what is hidden, struck out, raised or lowered."""

import re
from collections import defaultdict
from collections.abc import Mapping

_DECLARATION = re.compile(
    r"(?<![-\w])(display|visibility|text-decoration|vertical-align|font-weight|font-family|list-style)"
    r"(?:-line|-type)?\s*:\s*([^;!]*)",
    re.IGNORECASE,
)
_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)|<!--|-->|@(?:import|charset|namespace)[^;{}]*;", re.DOTALL)
_BLOCK_EDGE = re.compile(r"([^{}]*+)([{}]|\Z)")
_SIMPLE_SELECTOR = re.compile(r"[a-z0-9]*[.#][-\w]+")
_NAME = re.compile(r"[.#][-\w]+")


def parse_declarations(text: str) -> dict[str, str]:
    """The properties that matter in a rule or a style attribute."""
    return {name.lower(): value.strip().lower() for name, value in _DECLARATION.findall(text)}


def hides(properties: Mapping[str, str]) -> bool:
    """Whether these properties hide an element."""
    return properties.get("display") == "none" or properties.get("visibility") == "hidden"


class Stylesheet:
    """The rules that select by one class or id. Others would need the whole of a browser's logic."""

    def __init__(self) -> None:
        self._rules: dict[str, dict[str, str]] = defaultdict(dict)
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
        for selector in map(str.strip, selectors.split(",")):
            if not is_conditional and _SIMPLE_SELECTOR.fullmatch(selector):
                self._rules[selector].update(properties)

    def properties(self, tag: str, attributes: Mapping[str, str]) -> dict[str, str]:
        """The properties of an element. One that any rule might show, such as a tab, is not hidden."""
        properties: dict[str, str] = {}
        if self._rules:
            names = [f".{name}" for name in attributes.get("class", "").split()]
            names.append("#" + attributes.get("id", ""))
            for name in names:
                properties.update(self._rules.get(name, {}))
                properties.update(self._rules.get(tag + name, {}))
            if properties and not self._sometimes_shown.isdisjoint(names):
                properties.pop("display", None)
                properties.pop("visibility", None)
        if "style" in attributes:
            properties.update(parse_declarations(attributes["style"]))
        return properties
