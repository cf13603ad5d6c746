"""The structure that shows in a document's text: its headings, sheets, captions, pictures and tables."""

import re
from typing import NamedTuple

HEADING_CHARS = 120
HEADER_CHARS = 600
LINES_BETWEEN_ROWS = 2  # Such as "Current assets:", which belongs to the table but has no cells.

_HEADING = re.compile(
    r"^(?P<fence>```|~~~)"
    r"|^(?P<level>#{1,6}) +(?P<text>\S.*)"
    r"|(?:\A|(?<=\n\n))(?P<underlined>\w.*)\n(?P<line>={3,}|-{3,}) *$",
    re.MULTILINE,
)


class Heading(NamedTuple):
    """A heading, and its offset in the text. Level 1 is the highest."""

    start: int
    level: int
    text: str


def headings_of(text: str) -> list[Heading]:
    """The headings that are marked as in Markdown, which is how every reader writes them."""
    headings = []
    fence = None
    for match in _HEADING.finditer(text):
        if match["fence"] and fence in (None, match["fence"]):
            fence = None if fence else match["fence"]
        elif match["level"] and not fence:
            headings.append(Heading(match.start(), len(match["level"]), match["text"].strip()[:HEADING_CHARS]))
        elif match["underlined"] and not fence:
            level = 1 if match["line"].startswith("=") else 2
            headings.append(Heading(match.start(), level, match["underlined"].strip()[:HEADING_CHARS]))
    return headings


def is_row(line: str) -> bool:
    """Whether the line is a row of a table."""
    return " | " in line or line.startswith("|")


def table_header(text: str, position: int) -> str:
    """The top of the table that this position is inside: its first rows without figures of its own, and its title.

    It is empty if the position is not inside a table.
    """
    start = text.rfind("\n", 0, position) + 1
    if not any(map(is_row, text[start:].split("\n", LINES_BETWEEN_ROWS + 1)[:LINES_BETWEEN_ROWS])):
        return ""
    lines = text[:start].splitlines()
    first = len(lines)
    for number in reversed(range(len(lines))):
        if is_row(lines[number]):
            first = number
        elif first - number > LINES_BETWEEN_ROWS or not lines[number].strip():
            break
    if first == len(lines):
        return ""
    title = [line for line in lines[max(first - 1, 0) : first] if len(line) <= HEADING_CHARS]
    header = "\n".join(title + lines[first : first + 2]).strip()
    if len(header) > HEADER_CHARS:
        header = lines[first]
    return header if len(header) <= HEADER_CHARS else ""
