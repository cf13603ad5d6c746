"""Reading a Thought / Action / Final Answer reply, as models really write them."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json, to_json

from nanochain.models.output import unfenced
from nanochain.tools.tool import Tool

_NAME = r"(?P<bold>\*\*|__|\*)?(?P<name>thought|action[ _]input|action|observation|final[ _]answer)(?: ?\d{1,3})?"
_COLON = r"(?(bold)(?:(?P=bold) ?[:：]|[:：](?P=bold)?)| ?[:：])"
_LABEL_OR_FENCE = re.compile(
    rf"^[ \t]{{0,8}}(?:(?P<fence>```+(?=[^`\n]*$))|(?:(?:\#{{1,6}}|[-*]|\d\.) )?{_NAME}{_COLON})", re.I | re.M
)
_LABEL_AFTER_SENTENCE = re.compile(r"(?<=[.!?。]) (?=(?:\*\*)?(?:Final Answer|Action):)")
_INPUT_ON_SAME_LINE = re.compile(r"[ ,](?=(?:\*\*)?Action Input:)")
_LEADING_FENCE = re.compile(r"(```++)[\w-]*[ \t]*\r?\n(.*?)\n[ \t]{0,8}\1", re.S)
_BRACKET_OR_STRING = re.compile(r"""[\[\]{}]|"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?""", re.S)


@dataclass(frozen=True)
class Parts:
    thought: str | None = None
    action: str | None = None
    action_input: str | None = None
    answer: str | None = None


def parse(text: str) -> Parts:
    """The first Action or Final Answer outside a code fence decides. What follows an input is discarded."""
    if text.lstrip().startswith("```") and not any(labels(text)):
        text = unfenced(text)
    return _parse(text) or _parse(_LABEL_AFTER_SENTENCE.sub("\n", text)) or Parts(_thought(text, len(text)))


def labels(text: str) -> Iterator[tuple[str, int, int]]:
    """The name, start and end of each label outside code fences."""
    fence = ""
    for match in _LABEL_OR_FENCE.finditer(text):
        if match["fence"]:
            fence = match["fence"] if not fence else "" if len(match["fence"]) >= len(fence) else fence
        elif not fence:
            yield match["name"].lower().replace("_", " "), match.start(), match.end()


def _parse(text: str) -> Parts | None:
    for name, start, end in labels(text):
        if name == "final answer":
            return Parts(_thought(text, start), answer=text[end:].strip())
        if name == "action":
            return Parts(_thought(text, start), *_action(text[end:]))
    return None


def _thought(text: str, stop: int) -> str | None:
    start = next((end for name, _, end in labels(text[:stop]) if name == "thought"), None)
    return None if start is None else _until_label(text[start:stop]).strip()


def _action(text: str) -> tuple[str, str | None]:
    first_line, _, rest = text.lstrip().partition("\n")
    name, _, rest = (_INPUT_ON_SAME_LINE.sub("\n", first_line, count=1) + "\n" + rest).partition("\n")
    name = name.strip(" \t\r`*\"'[],")
    label, _, end = next(labels(rest), ("", 0, 0))
    if label != "action input":
        return name, None
    given = rest[end:].strip()
    if fenced := _LEADING_FENCE.match(given):
        return name, fenced[2].strip()
    if (length := _bracketed_length(given)) and given[length:].lstrip(" \t\r")[:1] in ("", "\n"):
        return name, given[:length]
    lines = _until_label(given).strip().split("\n")
    if len(lines) > 1 and len(lines[-1]) > 2 and "Observation:".startswith(lines[-1].strip()):
        lines.pop()  # what is left of a stop sequence that the server applied late
    return name, unfenced("\n".join(lines))


def _until_label(text: str) -> str:
    return text[: next(labels(text), ("", len(text), 0))[1]]


def _bracketed_length(text: str) -> int:
    """The length of the JSON or Python object that the text begins with, or 0."""
    depth = 0
    for token in _BRACKET_OR_STRING.finditer(text) if text.startswith("{") else ():
        depth += (token[0] in "[{") - (token[0] in "]}")
        if depth == 0:
            return token.end()
    return 0


def literal(text: str) -> Any:
    """The value that JSON or a Python literal spells. Raises ValueError for anything else."""
    with suppress(ValueError, TypeError):
        return from_json(text, allow_inf_nan=False)
    try:  # literal_eval reads constants, and runs nothing.
        return from_json(to_json(ast.literal_eval(text)), allow_inf_nan=False)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        raise ValueError("not a literal") from None


def sole_parameter(tool: Tool) -> str | None:
    """The parameter that a bare input is for, if there is only one that it could be."""
    names = tool.parameters.get("required") or list(tool.parameters["properties"])
    return names[0] if len(names) == 1 else None


def arguments_for(tool: Tool, given: str | None) -> dict[str, Any] | None:
    """An Action Input as the tool's arguments, or None if it cannot be."""
    properties, sole = tool.parameters["properties"], sole_parameter(tool)
    if not given:
        return {}
    try:
        value = literal(given)
    except ValueError:
        value = given
    if sole is None:
        return value if isinstance(value, dict) else None if properties else {}
    wants_text = properties.get(sole, {}).get("type") == "string"
    if isinstance(value, dict):
        # One plain value is a try at naming the argument, rightly or wrongly. Anything else is the input itself.
        plain = len(value) == 1 and not isinstance(next(iter(value.values())), dict | list)
        if len(properties) > 1 or (plain and wants_text) or (list(value) == [sole] and not wants_text):
            return value
    return {sole: given if wants_text and not isinstance(value, str) else value}
