"""What workbooks of every format share. Each sheet is a section under its name."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from nanochain.readers import inline
from nanochain.readers.flow import PLAIN, HiddenContent, Style
from nanochain.readers.office.number_formats import HIDING_FORMATS
from nanochain.readers.tables import sheet_tables, write_tables
from nanochain.readers.tables.grid import MAX_COLUMN_SPAN, Row, repeated
from nanochain.readers.tables.headers import Table

MAX_COLUMNS = 16_384
MAX_ROWS = 1_048_576
_HEADING_MARK = re.compile("^# ", re.MULTILINE)


class Area(NamedTuple):
    """A rectangle of cells. Rows and columns count from 0, and the last ones are included."""

    top: int
    left: int
    bottom: int
    right: int


class CellFormat(NamedTuple):
    """A cell's number format, and the style of its font."""

    pattern: str = "General"
    style: Style = PLAIN


Cells = Iterable[tuple[int, str, CellFormat]]  # the column, the text and the format of each cell of a row


@dataclass
class Sheet:
    """One sheet. Rows and columns count from 0.

    Attributes:
        name: The name on its tab.
        hidden: Decides about its hidden rows and columns.
        rows: The number and the cells of each row, in order. It may be an iterator, and may skip empty rows.
        hidden_columns: The columns that are not shown.
        hidden_rows: The rows that are not shown, outside collapsed groups. Each is known before its row is given.
        has_filter: A filter may be what hides those rows, so they are read.
        header_rows: The rows that name the columns of a filter or of a table.
        merges: The merged cells.
        comments: The comments on each cell, by its row and column.
        drawings: The text of its text boxes, charts and pictures.
    """

    name: str
    hidden: HiddenContent
    rows: Iterable[tuple[int, Row]] = ()
    hidden_columns: set[int] = field(default_factory=set)
    hidden_rows: set[int] = field(default_factory=set)
    has_filter: bool = False
    header_rows: set[int] = field(default_factory=set)
    merges: list[Area] = field(default_factory=list)
    comments: dict[tuple[int, int], str] = field(default_factory=dict)
    drawings: list[str] = field(default_factory=list)
    _row_names: dict[int, str] = field(default_factory=dict)

    def shown_rows(self) -> Iterator[Row]:
        """The rows as a person sees them. An empty row stands for each gap."""
        merges_by_top = defaultdict(list)
        for area in self.merges:
            merges_by_top[area.top].append(area)
        open_merges: list[tuple[Area, str]] = []  # each with its text
        commented_rows = {row for row, _ in self.comments}
        expected = 0
        for number, row in self.rows:
            if number > expected:
                yield Row([])
            expected = number + 1
            has_text = any(row.cells)
            if self.merges:
                open_merges = [(area, text) for area, text in open_merges if area.bottom >= number]
                open_merges += [(area, row.cell(area.left)) for area in merges_by_top.get(number, ())]
                _merge(row, number, open_merges)
            if not has_text:
                row = Row([])  # Only the lower part of a merged cell is here.
            if self._is_hidden_row(number) and (not has_text or self._leaves_out("some rows")):
                continue
            if self.hidden_columns and not self.hidden.is_read:
                row = self._without_hidden_columns(row)
            if number in self.header_rows:
                row.is_bold = True
            if number in commented_rows:
                self._row_names[number] = next(filter(None, row.cells), "")
            yield row

    def shown_comments(self) -> Iterator[str]:
        """Each comment, after its cell's address and its row's first value. Call this after reading the rows."""
        for (row, column), text in sorted(self.comments.items()):
            is_hidden = self._is_hidden_row(row) or column in self.hidden_columns
            if is_hidden and self._leaves_out("some comments"):
                continue
            place = f"Cell {column_name(column)}{row + 1}"
            if self._row_names.get(row):
                place += f", in the row of {repeated(self._row_names[row])}"
            yield f"{place}. {text}"

    def _is_hidden_row(self, number: int) -> bool:
        return number in self.hidden_rows and not self.has_filter

    def _without_hidden_columns(self, row: Row) -> Row:
        shown = []
        for column in range(len(row.cells)):
            if column not in self.hidden_columns:
                shown.append(column)
            elif column + 1 in row.joined and column not in row.joined:
                # A merged cell is still seen in its other columns.
                row.cells[column + 1] = row.cells[column]
                row.joined = set(row.joined) - {column + 1}
            elif row.cells[column]:
                self._leaves_out(f"column {column_name(column)}")
        return row.select(shown)

    def _leaves_out(self, what: str) -> bool:
        return self.hidden.leaves_out(f"{what} of sheet {self.name!r}")


def _merge(row: Row, number: int, merges: list[tuple[Area, str]]) -> None:
    joined: set[int] = set()
    for area, text in merges:
        if text:
            covered = range(area.left + 1, min(area.right + 1, area.left + MAX_COLUMN_SPAN))
            row.cells += [""] * (area.left + len(covered) + 1 - len(row.cells))
            row.cells[area.left : covered.stop] = [repeated(text) if number > area.top else text] + [""] * len(covered)
            joined.update(covered)
    row.joined = joined


def format_workbook(sheets: Iterable[Sheet], *, abridge: bool) -> str:
    """The text of a workbook's sheets. Only their names are on lines that begin with "# "."""
    sections = []
    for sheet in sheets:
        text = write_tables(sheet_tables(sheet.shown_rows()), abridge=abridge, read_on=True)
        if blocks := list(filter(None, [text, *sheet.shown_comments(), *sheet.drawings])):
            sections += [f"# {' '.join(sheet.name.split())}", *(_HEADING_MARK.sub(r"\\# ", block) for block in blocks)]
    return "\n\n".join(sections)


def workbook_tables(sheets: Iterable[Sheet]) -> Iterator[Table]:
    """The tables of a workbook's sheets, as data."""
    for sheet in sheets:
        for table in sheet_tables(sheet.shown_rows()):
            if isinstance(table, Table):
                table.sheet = " ".join(sheet.name.split())
                yield table


def make_row(cells: Cells, hidden: HiddenContent) -> Row:
    """A row of some cells."""
    texts: list[str] = []
    bold: list[bool] = []
    for column, text, (pattern, style) in cells:
        if not text or column >= MAX_COLUMNS or (pattern in HIDING_FORMATS and hidden.leaves_out("some cells")):
            continue
        text = inline.from_symbol_font(text, style.font)
        if style.is_struck and "~~" not in text:
            text = inline.struck(text)
        bold.append(style.is_bold)
        texts += [""] * (column + 1 - len(texts))
        texts[column] = text
    return Row(texts, is_bold=bool(bold) and all(bold), has_caption=bold[:2] == [True, False])


def cell_comment(author: str, text: str) -> str:
    """A cell's comment, without the author's name that Excel puts at its start."""
    return inline.comment(author.strip(), text.removeprefix(f"{author}:"))


def column_name(column: int) -> str:
    """A column's letters: 0 is "A", and 26 is "AA"."""
    higher, letter = divmod(column, 26)
    return (column_name(higher - 1) if higher else "") + chr(ord("A") + letter)
