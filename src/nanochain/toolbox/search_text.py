"""The text by which a tool is found."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

import regex

from nanochain.search.cutting import PASSAGE_CHARS
from nanochain.text.cleaning import clean_text
from nanochain.text.document import Document
from nanochain.tools.tool import Tool

MAX_DESCRIPTION_CHARS = 20_000
HEADING_CHARS = 250
_WORD_BREAK = regex.compile(r"[\W_]+|(?<=[\p{Ll}\d])(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}\p{Ll}\p{Ll})")


def words_of(name: str) -> str:
    """`getUserById` and `chat.postMessage` as separate words."""
    return " ".join(_WORD_BREAK.sub(" ", name).split())


def document_of(tool: Tool, examples: Sequence[str]) -> Document:
    """A page for each view of the tool, since a long text blurs a vector and the best passage counts."""
    summary = f"{words_of(tool.name)}: {' '.join(tool.description[:MAX_DESCRIPTION_CHARS].split())}"
    pages = [summary]
    if parameters := list(_parameters(tool)):
        heading = _clipped(summary, HEADING_CHARS)
        share = (PASSAGE_CHARS - len(heading)) // len(parameters) - 1
        details = [max(name, _clipped(f"{name}: {about}", share), key=len) for name, about in parameters]
        pages.append(_clipped(" ".join([heading, *details]), PASSAGE_CHARS))
    pages = [clean_text(page) + "\n" for page in (*pages, *examples)]
    # A source's words count as keywords of every passage, so `YouTube` is also found unsplit.
    source = regex.sub(r"[\W_]+", " ", tool.name[:HEADING_CHARS])
    return Document(source, "".join(pages), (0, *accumulate(map(len, pages[:-1]))))


def _parameters(tool: Tool) -> Iterator[tuple[str, str]]:
    properties = tool.parameters["properties"]
    for name, schema in properties.items() if isinstance(properties, dict) else ():
        details = schema if isinstance(schema, dict) else {}
        choices = details["enum"] if isinstance(details.get("enum"), list) else []
        parts = [part for part in (details.get("description"), *choices[:100]) if isinstance(part, str)]
        yield words_of(str(name)), " ".join(" ".join(parts)[:PASSAGE_CHARS].split())


def _clipped(text: str, chars: int) -> str:
    if len(text) <= chars:
        return text
    return text[: max(chars, 0)].rpartition(" ")[0] or text[: max(chars, 0)]
