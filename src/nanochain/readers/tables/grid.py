"""The rows and cells that every reader hands to the table model, and where tables lie on a sheet."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby, islice
from typing import NamedTuple

MAX_COLUMN_SPAN = 1000  # HTML's own limit
_LONGEST_REPEATED_CELL = 200
_ROWS_TO_FIND_A_GUTTER = 200
_MOST_GUTTERS = 50  # The columns after these are read as one table.


@dataclass(slots=True)
class Row:
    """One row of a table.

    Attributes:
        cells: The text in each column. A cell that is merged downwards is repeated in each of its rows.
        joined: The columns that continue the cell to their left. Their own text is empty.
        is_header: The file declares this to be a header row.
        is_bold: Every cell of the row is emphasised.
        has_caption: Its first cell is emphasised and its second is not, as on a form.
    """

    cells: list[str]
    joined: Collection[int] = ()
    is_header: bool = False
    is_bold: bool = False
    has_caption: bool = False

    @property
    def filled(self) -> list[int]:
        """The columns that hold text."""
        return [column for column, cell in enumerate(self.cells) if cell]

    @property
    def width(self) -> int:
        """The number of columns up to the end of the last cell that holds text."""
        width = len(self.cells)
        while width and not self.cells[width - 1]:
            width -= 1
        while width in self.joined:
            width += 1
        return width

    def cell(self, column: int) -> str:
        """The text that starts in a column, which may lie past the end of the row."""
        return self.cells[column] if column < len(self.cells) else ""

    def span(self, column: int) -> range:
        """The columns that a cell covers."""
        end = column + 1
        while end in self.joined:
            end += 1
        return range(column, end)

    def spread(self) -> list[str]:
        """The cells, with a merged cell's text in each of its columns."""
        cells = [self.cell(column) for column in range(self.width)]
        for column in range(1, len(cells)):
            if column in self.joined:
                cells[column] = cells[column - 1]
        return cells

    def select(self, columns: Sequence[int]) -> "Row":
        """The same row with only these columns."""
        joined = {new for new, old in enumerate(columns) if new and old in self.joined}
        return Row([self.cell(column) for column in columns], joined, self.is_header, self.is_bold, self.has_caption)


class Cell(NamedTuple):
    """One cell of a table in a document.

    Attributes:
        text: Its paragraphs, with a blank line between them.
        columns: How many columns it spans.
        rows: How many rows it spans.
        is_header: The file declares it to be a header cell.
        is_bold: All its text is emphasised.
        continues_above: It is the lower part of a merged cell, for formats that give no count of rows.
    """

    text: str
    columns: int = 1
    rows: int = 1
    is_header: bool = False
    is_bold: bool = False
    continues_above: bool = False


def place_cells(table: Iterable[Sequence[Cell]]) -> list[Row]:
    """Lay cells out as HTML does: each takes the next column that no cell from above covers."""
    rows: list[Row] = []
    from_above: dict[int, Cell] = {}
    for cells in table:
        texts: list[str] = []
        joined: set[int] = set()
        waiting = list(cells)[::-1]
        reaching_below = {}
        while waiting or from_above:
            column = len(texts)
            if column in from_above:
                cell = from_above.pop(column)
            else:
                cell = waiting.pop() if waiting else Cell("")
            texts.append(repeated(rows[-1].cell(column)) if cell.continues_above and rows else cell.text)
            for covered in range(column + 1, column + min(cell.columns, MAX_COLUMN_SPAN)):
                if covered in from_above:
                    break
                texts.append("")
                joined.add(covered)
            if cell.rows > 1:
                reaching_below[column] = Cell(repeated(cell.text), len(texts) - column, cell.rows - 1)
        filled = [cell for cell in cells if cell.text]
        is_header = bool(filled) and all(cell.is_header for cell in filled)
        is_bold = bool(filled) and all(cell.is_bold for cell in filled)
        has_caption = [cell.is_header or cell.is_bold for cell in filled[:2]] == [True, False]
        rows.append(Row(texts, joined, is_header, is_bold, has_caption))
        from_above = reaching_below
    return rows


def repeated(text: str) -> str:
    """A merged cell's text for its later rows. A long text is given in full only once."""
    if len(text) <= _LONGEST_REPEATED_CELL:
        return text
    return text[:_LONGEST_REPEATED_CELL].rpartition(" ")[0] + " …"


def stack_tables(rows: Iterable[Row], gutters_left: int = _MOST_GUTTERS) -> Iterator[Row | None]:
    """A sheet's rows, with tables that stand side by side put one below the other.

    None separates two such tables. An empty row stands for one or more empty rows.
    """
    if not gutters_left:
        yield from rows
        return
    gutter = None
    right_side: list[Row] = []
    for has_text, group in groupby(rows, key=lambda row: any(row.cells)):
        if not has_text:
            yield Row([])
            if right_side:
                right_side.append(Row([]))
            continue
        opening = list(islice(group, _ROWS_TO_FIND_A_GUTTER))
        if gutter is None or any(row.cell(gutter) for row in opening):
            yield from _set_apart(right_side, gutters_left - 1)
            right_side = []
            gutter = _find_gutter(opening)
        band = chain(opening, group)  # noqa: B031 (the rest of the group)
        if gutter is None:
            yield from band
            continue
        for row in band:
            yield row.select(range(gutter))
            right_side.append(row.select(range(gutter, len(row.cells))))
    yield from _set_apart(right_side, gutters_left - 1)


def _set_apart(rows: list[Row], gutters_left: int) -> Iterator[Row | None]:
    if rows:
        yield None
        yield from stack_tables(rows, gutters_left)
        yield None


def _find_gutter(rows: list[Row]) -> int | None:
    """The first empty column that has a table on each side. One that only spaces a table's figures is none."""
    if len(rows) < 2:
        return None
    used: set[int] = set()
    for row in rows:
        filled = row.filled
        if len(filled) > 1:
            used.update(row.joined)
        used.update(filled)
    gutters = [column for column in range(2, max(used)) if column not in used and {column - 2, column - 1} <= used]
    for gutter in gutters[:_MOST_GUTTERS]:
        left = [row.select(range(gutter)) for row in rows]
        right = [row.select(range(gutter, len(row.cells))) for row in rows]
        if _are_separate_tables(left, right):
            return gutter
    return None


def _are_separate_tables(left: list[Row], right: list[Row]) -> bool:
    left_lines = [number for number, row in enumerate(left) if len(row.filled) > 1]
    right_lines = [number for number, row in enumerate(right) if len(row.filled) > 1]
    if len(left_lines) < 2 or len(right_lines) < 2:
        return False
    if len(left_lines) == len(right_lines) == _ROWS_TO_FIND_A_GUTTER:
        return False  # Two halves that keep in step for so long are one table with an empty column.
    left_top = left[left_lines[0]]
    right_top = right[right_lines[0]]
    first_column = min(right[number].filled[0] for number in right_lines)
    names = [right[number].cell(first_column) for number in right_lines[1:]]
    has_own_row_names = all(name[:1].isalpha() for name in names)
    repeats_the_header = left_top.cell(left_top.filled[0]) == right_top.cell(first_column)
    has_own_header = all(right_top.cell(column)[0].isalpha() for column in right_top.filled)
    starts_lower = right_lines[0] > left_lines[0] + 1
    has_own_rows = any(not any(left[number].cells) for number in right_lines[1:])
    return has_own_row_names or repeats_the_header or (has_own_header and (starts_lower or has_own_rows))
