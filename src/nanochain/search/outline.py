"""The structure that shows in a document's text: its title, headings, sheets, captions, pictures and tables."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from nanochain.loading.formats import is_source_code, is_table, is_workbook

HEADING_CHARS = 120
FORM_WORDS = 6  # A title with so many common words in a row is mostly that of a form.
HEADER_ROWS = 3
HEADER_CHARS = 600
LINES_BETWEEN_ROWS = 3  # Such as "Current assets:", which belongs to its table but has no cells.

_HEADING = re.compile(
    r"^(?:(?P<fence>```|~~~)"
    r"|(?P<level>#{1,6}) +(?P<text>\S.*)"
    r"|(?:\A|(?<=\n\n))(?P<underlined>\w.*+)\n(?P<line>={3,}|-{3,}) *$)",
    re.MULTILINE,
)
_SHEET = re.compile(r"^# (.+)", re.MULTILINE)
# A word and a number, as in "Figure 5: Sales", "Tabelle 2.1 - Umsatz" or "Item 7. Results".
_CAPTION = re.compile(r"^[^\W\d]{1,15}+\.? ?\d{1,3}(?:[.-]\d{1,3})*+[A-Za-z]?(?: ?[:：|–—]|\.| -) ?[^\W\d].*", re.M)
_PICTURE = re.compile(r"\[Picture(?:: .*?)?\]")
_ROW = re.compile(r"^(?:\|.*+|.*? \| .*+)", re.MULTILINE)
_FIGURE = re.compile(r"\W*+(?!(?:19|20)\d\d\W*$)\d[\d\W]*+")
_WORD = re.compile(r"[^\W_]+")
_RULES = re.compile(r"[\s|]+|[_=.*-]{4,}")


class Heading(NamedTuple):
    """A heading, and its offset in the text. Level 1 is the highest."""

    start: int
    level: int
    text: str


class Table(NamedTuple):
    """Where a table's header and the table end, and the text of that header with the line above it."""

    header_end: int
    end: int
    header: str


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


def heading_at(headings: Sequence[Heading], offset: int) -> str | None:
    """The last of the headings that begins at or before this offset."""
    position = bisect_right(headings, offset, key=lambda heading: heading.start)
    return headings[position - 1].text if position else None


def sheets_of(text: str) -> list[Heading]:
    """The names of a workbook's sheets."""
    return [Heading(match.start(), 1, match[1].strip()) for match in _SHEET.finditer(text)]


def outline_of(source: str, text: str) -> list[tuple[int, str]]:
    """The offset and text of each heading, sheet, numbered caption, picture and table of a file, in order."""
    entries = []
    headings = sheets_of(text) if is_workbook(source) else []
    if not is_table(source) and not is_source_code(source):
        headings = headings_of(text)
        for match in chain(_CAPTION.finditer(text), _PICTURE.finditer(text)):
            if not match[0].rstrip(" 0123456789").endswith("|"):  # That is a row of the table of contents.
                entries.append((match.start(), match[0][:HEADING_CHARS]))
        for table in tables_of(text):
            columns = " ".join(line for line in table.header.splitlines() if "|" in line)
            entries.append((table.header_end - 1, f"Table: {columns[:HEADING_CHARS]}"))
    return sorted(entries + [(heading.start, f"{'#' * heading.level} {heading.text}") for heading in headings])


def tables_of(text: str) -> list[Table]:
    """The runs of two or more rows. A few lines may stand between rows, unless a new header follows them."""
    runs: list[list[re.Match[str]]] = []
    for row in _ROW.finditer(text):
        if runs and _continues(runs[-1][-1], row):
            runs[-1].append(row)
        else:
            runs.append([row])

    tables = []
    for first, *rows in (run for run in runs if len(run) > 1):
        # The header runs to the first row with figures, if that comes soon.
        body = next((number for number, row in enumerate(rows[:HEADER_ROWS]) if not _is_header(row[0])), 0)
        last = rows[body - 1] if body and _is_header(first[0]) else first
        title = text.rfind("\n", 0, max(first.start() - 1, 0)) + 1
        if first.start() - title > HEADING_CHARS or "|" in text[title : first.start()]:
            title = first.start()
        tables.append(Table(last.end(), rows[-1].end(), text[title : last.end()].strip()))
    return tables


def header_above(tables: Sequence[Table], position: int) -> str:
    """The header of the table in whose body this position is, if there is one of ordinary length."""
    for table in tables:
        if table.header_end < position < table.end and len(table.header) <= HEADER_CHARS:
            return table.header
    return ""


def common_words(openings: Sequence[str]) -> set[str]:
    """The words with which many of these documents open, such as those of a form or a letterhead."""
    counts = Counter(word for opening in openings for word in set(_WORD.findall(opening.lower())))
    return {word for word, count in counts.items() if count >= max(len(openings) / 3, 3)}


def telling_title(title: str, opening: str, common: set[str], chars: int) -> str:
    """A document's title or, if that does not set it apart from others, the first lines of its opening that do."""

    def tells(line: str) -> bool:
        words = _WORD.findall(line.lower())
        own = sum(word not in common for word in words)
        return own > len(words) / 10 and line.strip() not in ("[OCR]", "[Picture]")

    lines = [" ".join(line.lstrip("# ").split()) for line in opening.splitlines() if line.strip()]
    is_own = not " ".join(lines).startswith(title) or title in lines
    words = _WORD.findall(title.lower())
    is_form = any(common.issuperset(words[start : start + FORM_WORDS]) for start in range(len(words) - FORM_WORDS + 1))
    if is_own and tells(title) and not is_form:
        return title[:chars]
    telling = _RULES.sub(" ", " ".join(filter(tells, lines)))
    return " ".join(telling.split())[:chars] or title[:chars]


def _continues(above: re.Match[str], row: re.Match[str]) -> bool:
    between = row.string[above.end() : row.start()]
    if between == "\n":
        return True
    is_near = between.count("\n") <= LINES_BETWEEN_ROWS + 1 and "\n\n" not in between
    return is_near and above[0].count("|") == row[0].count("|") and not _is_header(row[0])


def _is_header(row: str) -> bool:
    """Whether no cell after the first is a figure other than a year."""
    return not any(map(_FIGURE.fullmatch, row.split("|")[1:]))
