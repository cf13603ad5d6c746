"""What .docx, .doc and RTF files share: fields, and tables that are runs of paragraphs with marks."""

import re
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from nanochain.readers import inline
from nanochain.readers.equations import fraction
from nanochain.readers.flow import Block, HiddenContent, Notes, Paragraph, cell_of
from nanochain.readers.tables import format_cells
from nanochain.readers.tables.grid import Cell

TWIPS = 1440  # to an inch
NOT_CHOSEN = 25
_TICK_BOX = 1
_DROP_DOWN = 2
_SYMBOL = re.compile(r'SYMBOL\s+(\d{1,5})\b(?:.*\\f\s*"([^"]*)")?', re.IGNORECASE)
_PAGE_NUMBER = re.compile(r"\s*(?:NUM)?PAGES?\b", re.IGNORECASE)  # Its stored result is that of just one page.
_FRACTION = re.compile(r"\\f\s*\(([^(),;]*)[,;]([^(),;]*)\)", re.IGNORECASE)
_PRONUNCIATION_GUIDE = re.compile(r"\\o\\a\w\(\\s\\up ?\d+\([^()]*\)[,;]([^()]*)\)")  # above the text itself

_EDGE_TOLERANCE = 60  # twentieths of a point


@dataclass
class _Field:
    form_value: str
    code: str = ""
    is_in_code: bool = True
    has_result: bool = False


class Fields:
    """Follows the fields that are open at the current position. They may nest, and may span paragraphs."""

    def __init__(self) -> None:
        self._open: list[_Field] = []

    def begin(self, form_value: str = "") -> None:
        """Open a field. `form_value` is its tick box or its choice, if it is part of a form."""
        self._open.append(_Field(form_value))

    def set_form_value(self, form_value: str) -> None:
        """Give the open field its tick box or its choice."""
        if self._open:
            self._open[-1].form_value = form_value

    def separate(self) -> None:
        """End the code of the open field, and start its result."""
        if self._open:
            self._open[-1].is_in_code = False

    def end(self) -> str:
        """Close a field, and return the text that it shows without having stored it."""
        if not self._open:
            return ""
        field = self._open.pop()
        return "" if field.has_result else self.shown(field.form_value or _text_of_code(field.code.strip()))

    def shown(self, text: str) -> str:
        """Take the next text of the document. Returns it, or "" if it is part of a code."""
        for field in self._open:
            if field.is_in_code:
                field.code += text
                return ""
        if self._open and text:
            if self._open[-1].form_value or _PAGE_NUMBER.match(self._open[-1].code):
                return ""
            self._open[-1].has_result = True
        return text


def heading_level(style_name: str) -> int:
    """The level of a built-in heading style, or 0. Such styles are stored under their English names."""
    match = re.fullmatch(r"title|heading ([1-9])", style_name.lower())
    return int(match[1] or 1) if match else 0


def form_value(kind: int, chosen: int, default: int, choices: Iterable[str]) -> str:
    """The tick box or the choice of a form field, from the numbers that .doc and RTF files both store."""
    if chosen == NOT_CHOSEN:
        chosen = default
    if kind == _TICK_BOX:
        return inline.tick_box(chosen == 1)
    if kind == _DROP_DOWN:
        return dict(enumerate(choices)).get(chosen, "")
    return ""


def _text_of_code(code: str) -> str:
    """Symbols, buttons and the oldest kind of equation are drawn from their code."""
    symbol = _SYMBOL.match(code)
    if symbol:
        return inline.from_symbol_font(chr(int(symbol[1])), symbol[2] or "")
    keyword, _, arguments = code.partition(" ")
    if keyword.upper() == "EQ":
        guided = _PRONUNCIATION_GUIDE.search(arguments)
        return guided[1] if guided else " " + _FRACTION.sub(lambda parts: fraction(*parts.groups()), arguments.strip())
    if keyword.upper() == "EMBED":
        return inline.object_mark(arguments)
    if keyword.upper() == "MACROBUTTON":
        return arguments.strip().partition(" ")[2]
    return ""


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
            layout = layouts[number] if number < len(layouts) else CellLayout(1000 * number, 1000 * (number + 1))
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
