"""Blocks from .doc and RTF files, in which a table is a run of paragraphs with marks after each cell and row."""

from bisect import bisect_right
from typing import NamedTuple

from nanochain.readers.flow import Block, Notes, Paragraph, cell_of
from nanochain.readers.hidden import HiddenContent
from nanochain.readers.tables import format_cells
from nanochain.readers.tables.grid import Cell

_EDGE_TOLERANCE = 60  # twentieths of a point


class CellLayout(NamedTuple):
    """Where a cell lies across the page, and whether it is merged with a neighbour."""

    left: int
    right: int
    continues_left: bool = False
    continues_above: bool = False


class BlockStream:
    """Takes text through `paragraph`, and the marks that end paragraphs, cells and rows.

    Args:
        hidden: Decides about hidden text.
        notes: If given, its waiting notes are written after each paragraph and table.
    """

    def __init__(self, hidden: HiddenContent, notes: Notes | None = None) -> None:
        self.paragraph = Paragraph(hidden)
        self._hidden = hidden
        self._notes = notes
        self._blocks: list[Block] = []
        self._cell: list[Block] = []
        self._row: list[Cell] = []
        self._table: list[list[tuple[Cell, CellLayout]]] = []

    def end_paragraph(self, prefix: str = "", *, in_table: bool = False) -> None:
        """End the paragraph. `prefix` is its heading mark or its number."""
        blocks = self.paragraph.finish(prefix)
        self.paragraph = Paragraph(self._hidden)
        if in_table:
            self._cell += blocks
            return
        self._end_table()
        self._blocks += blocks
        if self._notes:
            self._blocks += self._notes.take()

    def end_inner_cell(self, *, ends_row: bool = False) -> None:
        """End a cell or a row of a table inside a table. Each of its rows is a paragraph of the outer cell."""
        if ends_row:
            self._cell.append(Block(self.paragraph.text().removesuffix(" | ").strip()))
            self.paragraph = Paragraph(self._hidden)
        else:
            self.paragraph.add(" | ")

    def end_cell(self, prefix: str = "") -> None:
        """End the paragraph and its cell."""
        self.end_paragraph(prefix, in_table=True)
        self._row.append(cell_of(self._cell))
        self._cell = []

    def end_row(self, layouts: list[CellLayout], *, is_header: bool = False) -> None:
        """End the row, whose cells lie as given."""
        row: list[tuple[Cell, CellLayout]] = []
        for number, cell in enumerate(self._row):
            if number < len(layouts):
                layout = layouts[number]
            else:
                layout = CellLayout(1000 * number, 1000 * (number + 1))
            if layout.continues_left and row and not cell.text:
                first, first_layout = row[-1]
                row[-1] = (first, first_layout._replace(right=layout.right))
            else:
                row.append((cell._replace(is_header=is_header, continues_above=layout.continues_above), layout))
        if row:
            self._table.append(row)
        self._row = []

    def finish(self) -> list[Block]:
        """All the blocks."""
        self.end_paragraph()
        return self._blocks

    def _end_table(self) -> None:
        self.end_row([])
        if self._table:
            self._blocks.append(Block(format_cells(_with_spans(self._table))))
        self._blocks += self._cell
        self._table = []
        self._cell = []


def _with_spans(table: list[list[tuple[Cell, CellLayout]]]) -> list[list[Cell]]:
    """Turn the cells' edges into columns. Rows with equal numbers of cells line up, whatever their widths."""
    if len({len(row) for row in table}) == 1:
        return [[cell for cell, _ in row] for row in table]
    edges: list[int] = []
    for edge in sorted({edge for row in table for _, layout in row for edge in (layout.left, layout.right)}):
        if not edges or edge > edges[-1] + _EDGE_TOLERANCE:
            edges.append(edge)
    rows = []
    for row in table:
        cells = [Cell("")] * (bisect_right(edges, row[0][1].left) - 1)
        for cell, layout in row:
            columns = bisect_right(edges, layout.right) - bisect_right(edges, layout.left)
            cells.append(cell._replace(columns=max(1, columns)))
        rows.append(cells)
    return rows
