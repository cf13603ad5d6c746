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

# A label may be in any case, emphasised, numbered, or set as a heading or a list item.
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
    """The labelled parts of a reply. It has an action or an answer, or neither."""

    thought: str | None = None
    action: str | None = None
    action_input: str | None = None
    answer: str | None = None


def parse(text: str) -> Parts:
    """The first Action or Final Answer outside a code fence decides. What follows an input is discarded."""
    if text.lstrip().startswith("```") and not any(labels(text)):
        text = unfenced(text)
    parts = _parse_lines(text)
    if parts is None:  # Some models write every label on one line.
        parts = _parse_lines(_LABEL_AFTER_SENTENCE.sub("\n", text))
    return parts or Parts(_thought(text, len(text)))


def labels(text: str) -> Iterator[tuple[str, int, int]]:
    """The name, start and end of each label outside code fences."""
    open_fence = ""
    for match in _LABEL_OR_FENCE.finditer(text):
        fence = match["fence"]
        if open_fence:
            if fence and len(fence) >= len(open_fence):
                open_fence = ""
        elif fence:
            open_fence = fence
        else:
            yield match["name"].lower().replace("_", " "), match.start(), match.end()


def _parse_lines(text: str) -> Parts | None:
    for name, start, end in labels(text):
        if name == "final answer":
            return Parts(_thought(text, start), answer=text[end:].strip())
        if name == "action":
            return Parts(_thought(text, start), *_action(text[end:]))
    return None


def _thought(text: str, stop: int) -> str | None:
    """The first thought before position `stop`."""
    for name, _, end in labels(text[:stop]):
        if name == "thought":
            return _until_label(text[end:stop]).strip()
    return None


def _action(text: str) -> tuple[str, str | None]:
    """The tool's name and its input, from the text after an Action label."""
    first_line, _, rest = text.lstrip().partition("\n")
    first_line = _INPUT_ON_SAME_LINE.sub("\n", first_line, count=1)
    name, _, rest = f"{first_line}\n{rest}".partition("\n")
    name = name.strip(" \t\r`*\"'[],")
    label, _, end = next(labels(rest), ("", 0, 0))
    if label != "action input":
        return name, None
    return name, _action_input(rest[end:].strip())


def _action_input(text: str) -> str:
    """The input that the text begins with: a fenced block, an object that ends its line, or all up to a label."""
    fenced = _LEADING_FENCE.match(text)
    if fenced:
        return fenced[2].strip()
    length = _bracketed_length(text)
    rest_of_line = text[length:].partition("\n")[0]
    if length and not rest_of_line.strip():
        return text[:length]
    lines = _until_label(text).strip().split("\n")
    if len(lines) > 1 and len(lines[-1]) > 2 and "Observation:".startswith(lines[-1].strip()):
        lines.pop()  # This is what is left of a stop sequence that the server applied late.
    return unfenced("\n".join(lines))


def _until_label(text: str) -> str:
    for _, start, _ in labels(text):
        return text[:start]
    return text


def _bracketed_length(text: str) -> int:
    """The length of the JSON or Python object that the text begins with, or 0."""
    if not text.startswith("{"):
        return 0
    depth = 0
    for token in _BRACKET_OR_STRING.finditer(text):
        if token[0] in ("[", "{"):
            depth += 1
        elif token[0] in ("]", "}"):
            depth -= 1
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
    names: list[str] = tool.parameters.get("required") or list(tool.parameters["properties"])
    if len(names) == 1:
        return names[0]
    return None


def arguments_for(tool: Tool, given: str | None) -> dict[str, Any] | None:
    """An Action Input as the tool's arguments, or None if it cannot be."""
    properties = tool.parameters["properties"]
    sole = sole_parameter(tool)
    if not given:
        return {}
    try:
        value = literal(given)
    except ValueError:
        value = given
    if sole is None:
        if isinstance(value, dict):
            return value
        if properties:
            return None
        return {}

    wants_text = properties.get(sole, {}).get("type") == "string"
    if isinstance(value, dict):
        # One plain value is a try at naming the argument, rightly or wrongly. Anything else is the input itself.
        if wants_text:
            names_argument = len(value) == 1 and not isinstance(next(iter(value.values())), dict | list)
        else:
            names_argument = list(value) == [sole]
        if names_argument or len(properties) > 1:
            return value
    if wants_text and not isinstance(value, str):
        return {sole: given}
    return {sole: value}
