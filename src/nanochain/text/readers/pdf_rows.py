"""Putting a table's rows back together.

PDFium gives text in the order it was drawn. That is reading order for prose, columns included, but
spreadsheets often draw a table column by column, which parts each figure from its row.
"""

import re
from collections.abc import Callable
from ctypes import c_double
from functools import partial
from heapq import merge
from typing import NamedTuple

from pypdfium2 import PdfTextPage, raw  # type: ignore[import-untyped, unused-ignore]

from nanochain.text.readers.table_headers import is_figure

_LINE = re.compile(r"\S[^\r\n]*")
_WORD = re.compile(r"\S+")
# Right-to-left text is not in order of position, and PDFium counts a character past U+FFFF as two.
_UNSORTABLE = re.compile("[\u0590-\u08ff\ufb1d-\ufefc\U00010000-\U0010ffff]")
_SAME_BASELINE = 1.5  # points
_CELL_CHARS = 30
_FEWEST_ROWS = 3
_FEWEST_ROWS_OF_WORDS = 8

Locate = Callable[[int], tuple[float, float]]


class _Line(NamedTuple):
    y: float
    start: int
    text: str


def with_rows_joined(text: str, text_page: PdfTextPage) -> str:
    """The page's text, with a table that was drawn out of order laid out row by row."""
    spans = list(_LINE.finditer(text))
    if sum(len(span[0]) <= _CELL_CHARS for span in spans) < _FEWEST_ROWS or _UNSORTABLE.search(text):
        return text
    locate = partial(_origin, text_page)
    lines = [_Line(locate(span.start())[1], span.start(), span[0].rstrip()) for span in spans]
    if not (table := _table(_by_baseline(lines), locate)):
        return text
    top, bottom = table[0][0].y, table[-1][-1].y
    above = [line.text for line in lines if line.y > top]
    below = [line.text for line in lines if line.y < bottom]
    return "\n".join([*above, *(_left_to_right(row, locate) for row in table), *below])


def _origin(text_page: PdfTextPage, offset: int) -> tuple[float, float]:
    x, y = c_double(), c_double()
    raw.FPDFText_GetCharOrigin(text_page.raw, raw.FPDFText_GetCharIndexFromTextIndex(text_page.raw, offset), x, y)
    return x.value, y.value


def _by_baseline(lines: list[_Line]) -> list[list[_Line]]:
    rows: list[list[_Line]] = []
    for line in sorted(lines, reverse=True):
        if rows and rows[-1][0].y - line.y <= _SAME_BASELINE:
            rows[-1].append(line)
        else:
            rows.append([line])
    return rows


def _table(rows: list[list[_Line]], locate: Locate) -> list[list[_Line]]:
    """The band of the page that is mostly rows in pieces, or nothing if it might be columns of prose."""
    broken = [number for number, row in enumerate(rows) if _are_cells(row)]
    with_figures = sum(any(is_figure(line.text) for line in rows[number]) for number in broken)
    # A few broken rows without figures are headings of several lines, which read better as they were drawn.
    if with_figures < _FEWEST_ROWS and len(broken) < _FEWEST_ROWS_OF_WORDS:
        return []
    first, last = broken[0], broken[-1]
    if first and len(rows[first - 1]) > 1:  # the header, which has no figures
        first -= 1
    band = rows[first : last + 1]
    pieces = [line for row in band if len(row) > 1 for line in row]
    if len(broken) < len(band) / 2 or sum(map(_is_prose, pieces)) > len(broken) / 4:
        return []
    level = (abs(locate(line.start + len(line.text) - 1)[1] - line.y) <= _SAME_BASELINE for line in pieces)
    return band if all(level) else []


def _are_cells(row: list[_Line]) -> bool:
    short = [line.text for line in row if len(line.text) <= _CELL_CHARS]
    return len(row) > 1 and (len(short) >= 3 or any(map(is_figure, short)))


def _is_prose(line: _Line) -> bool:
    return sum(word.islower() for word in line.text.split()) >= 5


def _left_to_right(row: list[_Line], locate: Locate) -> str:
    """A piece may hold several cells with another piece between them, so pieces are merged word by word."""
    placed = ([(locate(line.start + word.start())[0], word[0]) for word in _WORD.finditer(line.text)] for line in row)
    return " ".join(word for _, word in merge(*placed))
