"""The text by which a tool is found."""

from collections.abc import Sequence
from itertools import accumulate

import regex

from nanochain.search.indexing import PASSAGE_CHARS
from nanochain.text.cleaning import clean_text
from nanochain.text.document import Document
from nanochain.tools.tool import Tool

MAX_DESCRIPTION_CHARS = 20_000
HEADING_CHARS = 250
MAX_CHOICES = 100
_WORD_BREAK = regex.compile(r"[\W_]+|(?<=[\p{Ll}\d])(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}\p{Ll}\p{Ll})")


def document_of(tool: Tool, examples: Sequence[str]) -> Document:
    """Return a page each for the description, the parameters and every example, since a long text blurs a vector."""
    description = " ".join(tool.description[:MAX_DESCRIPTION_CHARS].split())
    summary = f"{_split_name(tool.name)}: {description}"
    pages = [summary]
    parameters = _parameters(tool)
    if parameters:
        pages.append(_parameters_page(summary, parameters))
    pages = [clean_text(page) + "\n" for page in (*pages, *examples)]
    page_starts = (0, *accumulate(map(len, pages[:-1])))
    name = regex.sub(r"[\W_]+", " ", tool.name[:HEADING_CHARS])
    return Document(name, "".join(pages), page_starts)


def _split_name(name: str) -> str:
    """Return `getUserById` or `chat.postMessage` as separate words."""
    return " ".join(_WORD_BREAK.sub(" ", name).split())


def _parameters(tool: Tool) -> list[tuple[str, str]]:
    """Return each parameter's name, and the text of its description and choices."""
    properties = tool.parameters["properties"]
    if not isinstance(properties, dict):
        return []
    parameters = []
    for name, schema in properties.items():
        parts = []
        if isinstance(schema, dict):
            parts.append(schema.get("description"))
            if isinstance(schema.get("enum"), list):
                parts += schema["enum"][:MAX_CHOICES]
        text = " ".join(part for part in parts if isinstance(part, str))
        parameters.append((_split_name(str(name)), " ".join(text[:PASSAGE_CHARS].split())))
    return parameters


def _parameters_page(summary: str, parameters: list[tuple[str, str]]) -> str:
    """Fill one passage with the start of the summary, and an equal share for each parameter."""
    heading = _clipped(summary, HEADING_CHARS)
    share = (PASSAGE_CHARS - len(heading)) // len(parameters) - 1
    parts = [heading]
    for name, text in parameters:
        parts.append(max(name, _clipped(f"{name}: {text}", share), key=len))
    return _clipped(" ".join(parts), PASSAGE_CHARS)


def _clipped(text: str, chars: int) -> str:
    """Cut a text to this length, at a space if it has one."""
    if len(text) <= chars:
        return text
    start = text[: max(chars, 0)]
    return start.rpartition(" ")[0] or start
