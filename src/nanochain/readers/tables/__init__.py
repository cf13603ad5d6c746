"""Tables as text, one row to a line, for every format.

Under a header, each value follows its column's name, so that a row can be read alone. If the header is in
doubt, the rows are plain cells between bars, and empty cells keep their places.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice, pairwise

from nanochain.errors import InputError
from nanochain.readers.tables.grid import Cell, Row, place_cells, stack_tables
from nanochain.readers.tables.headers import Table, find_tables, is_figure, stack_headings
from nanochain.text.document import MORE_ROWS

MAX_TABLE_CHARS = 500_000_000
LARGE_TABLE_ROWS = 5000  # An index holds only the opening of a table that has this many.
_OPENING_ROWS = 10
_LONGEST_SPREAD_CELL = 80
_LONGEST_DATA_CELL = 300
# Labels can make a table of short values many times its size. Past this length, such a table repeats its
# header line above each passage's worth of plain rows instead.
_LABELLED_CHARS = 1_000_000
_MAX_GROWTH = 2.2
_PASSAGE_CHARS = 580
_BREAK_BETWEEN_FIGURES = re.compile(r"(?<=\d)[^\S\n]*+\n\s*+(?=\d)")  # "1" above "200" must not read "1 200".


def format_table(rows: Iterable[Sequence[str] | Row], header_rows: int | None = None) -> str:
    """Write one table of a document as text.

    Args:
        rows: Each row, as the text of its cells or as a Row.
        header_rows: How many rows at the top name the columns of all the others. None decides from the rows.
    """
    tidied = [_tidy(row if isinstance(row, Row) else Row(list(row))) for row in rows]
    columns = sorted({column for row in tidied for column in row.filled})
    tidied = [row.select(columns) for row in tidied]
    if header_rows is None:
        return write_tables(find_tables(tidied))
    body = [row for row in tidied[header_rows:] if any(row.cells)]
    if not header_rows or not body:
        return _join(_plain_line(row, range(len(columns))) for row in tidied if any(row.cells))
    headings = stack_headings([row.spread() for row in tidied[:header_rows]])
    lines = (row.cells[0] if row.filled == [0] and len(columns) > 1 else row for row in body)
    return write_tables([Table(headings, body, is_labelled=True, rows=lines)])


def format_cells(table: Sequence[Sequence[Cell]], *, has_header_style: bool = False) -> str:
    """Write a table whose cells may be merged. One that only lays out a page is written as its paragraphs.

    Args:
        table: The cells of each row, without those that a merged cell covers.
        has_header_style: The table's style emphasises its first row.
    """
    if _is_page_layout(table):
        return "\n\n".join(cell.text for cells in table for cell in cells if cell.text)
    rows = place_cells(table)
    for row in rows:
        # A cell is written on one line, so the rows of a table inside it need a mark between them.
        row.cells = [re.sub("\n+", "; ", cell.strip()) if " | " in cell else cell for cell in row.cells]
    # Programs give every new table such a style, so it says nothing about a form of two columns.
    if has_header_style and rows[0].width > 2:
        rows[0].is_bold = True
    for above, row in pairwise(rows):
        if row.is_header and not above.is_header and any(map(is_figure, row.cells)):
            row.is_header = False  # Totals are often set in header cells.
            row.is_bold = True
    # Several empty columns only space a table out. A single one may stand between two tables.
    used = {column for row in rows for column in (*row.filled, *row.joined)}
    if used and max(used) - min(used) == len(used):
        parts = groupby(stack_tables(rows), key=lambda row: row is None)
        return "\n".join(format_table(filter(None, part)) for is_gap, part in parts if not is_gap)
    return format_table(rows)


def _is_page_layout(table: Sequence[Sequence[Cell]]) -> bool:
    wide_rows = sum(sum(bool(cell.text) for cell in cells) > 1 for cells in table)
    if wide_rows > 2 or any(cell.is_header for cells in table for cell in cells):
        return False
    texts = [cell.text for cells in table for cell in cells if "\n" in cell.text]
    return wide_rows == 0 or any(len(text) > _LONGEST_DATA_CELL or " | " in text for text in texts)


def sheet_tables(rows: Iterable[Row], *, is_csv: bool = False) -> Iterator[Table | str]:
    """The tables of a sheet or a CSV file as data, with the titles and notes around them."""
    return find_tables(stack_tables(map(_tidy, rows)), is_csv=is_csv)


def write_tables(parts: Iterable[Table | str], *, abridge: bool = False, read_on: bool = False) -> str:
    """The text of some tables and titles.

    With `abridge`, a large table gives only its opening. The text ends there, unless `read_on` asks for what follows.
    """
    return _join(_lines(parts, abridge, read_on))


def _lines(parts: Iterable[Table | str], abridge: bool, read_on: bool) -> Iterator[str]:
    room = LARGE_TABLE_ROWS
    for part in parts:
        if isinstance(part, str):
            yield part
        elif not abridge:
            yield from _TableWriter(part).lines()
        elif len(lines := list(islice(_TableWriter(part).lines(), room + 1))) <= room:
            room -= len(lines)
            yield from lines
        else:
            yield from [*lines[: _OPENING_ROWS + 1], MORE_ROWS]
            if not read_on:
                return
            yield from (note for note in deque(part.rows, maxlen=_OPENING_ROWS) if isinstance(note, str))


def _tidy(row: Row) -> Row:
    if not "".join(row.cells).isprintable():
        row.cells = [_BREAK_BETWEEN_FIGURES.sub("; ", cell.replace("\0", "")) for cell in row.cells]
    row.cells = [" ".join(cell.split()) for cell in row.cells]
    return row


def _join(lines: Iterator[str]) -> str:
    # CPython grows a string in place, where str.join would hold the whole text twice. Under a debugger it copies
    # the string each time, so the batches grow with the text.
    text = ""
    while batch := list(islice(lines, 200 + len(text) // 10_000)):
        text += "\n" * bool(text) + "\n".join(batch)
        if len(text) > MAX_TABLE_CHARS:
            raise InputError(f"A table is over the limit of {MAX_TABLE_CHARS:,} characters. Split it.")
    return text


class _TableWriter:
    def __init__(self, table: Table) -> None:
        self._table = table
        self._prefixes = [_prefix(label) for label in table.headings]
        if table.has_doubtful_corner:
            self._prefixes[Row(table.headings).filled[0]] = ""
        rows = [row for row in [Row(table.headings), *table.sample] if any(row.cells)]
        self._columns = range(min(row.filled[0] for row in rows), max(row.width for row in rows))
        self._header_line = _plain_line(Row(table.headings), self._columns)
        first = table.sample[0]
        self._figure_columns = {column for column in first.filled if is_figure(first.cells[column])}
        self._room_in_passage = 0

    def lines(self) -> Iterator[str]:
        table = self._table
        if table.headings:
            yield self._header_line.rstrip(" |") if table.is_labelled else self._header_line
        labelled = "\n".join(map(self._labelled_line, table.sample))
        labels_are_costly = len(labelled) > _MAX_GROWTH * len("\n".join(",".join(row.cells) for row in table.sample))
        written = 0
        for row in table.rows:
            if isinstance(row, str):
                yield row
            elif not table.is_labelled:
                yield _plain_line(row, self._columns)
            elif labels_are_costly and written > _LABELLED_CHARS:
                yield self._line_under_repeated_header(row)
            else:
                line = self._labelled_line(row)
                written += len(line)
                yield line

    def _labelled_line(self, row: Row) -> str:
        starts_under_words = row.cells[0] and not row.joined and 0 not in self._figure_columns
        if not starts_under_words and self._opens_with_caption(row):
            column = row.filled[0]
            amounts = Row([""] * (column + 1) + row.cells[column + 1 :], row.joined)
            return f"{row.cells[column]} | {self._labelled_line(amounts)}"
        if row.joined:
            return " | ".join(self._merged_values(row))
        values = [prefix + cell for prefix, cell in zip(self._prefixes, row.cells, strict=False) if cell]
        values.extend(filter(None, row.cells[len(self._prefixes) :]))
        return " | ".join(values)

    def _opens_with_caption(self, row: Row) -> bool:
        """Whether words stand where figures belong, and name the amounts after them, as "Total due" does."""
        caption, *amounts = filter(None, row.cells)
        if not amounts or not caption[0].isalpha():
            return False
        if is_figure(caption) and not caption.endswith("%"):
            return False  # "CHF 20" is an amount, but "VAT 20%" is a caption.
        return all(map(is_figure, amounts)) and not self._figure_columns.isdisjoint(row.span(row.filled[0]))

    def _merged_values(self, row: Row) -> Iterator[str]:
        for column in row.filled:
            cell = row.cells[column]
            labels = list(filter(None, dict.fromkeys(self._table.headings[column : row.span(column).stop])))
            if not labels or is_figure(cell) or len(cell) > _LONGEST_SPREAD_CELL:
                # An amount across two columns is one amount, and must not be counted twice.
                yield _prefix(" & ".join(labels)) + cell
            else:
                yield from (_prefix(label) + cell for label in labels)

    def _line_under_repeated_header(self, row: Row) -> str:
        line = _plain_line(row, self._columns, bar="|")
        self._room_in_passage -= len(line) + 1
        if self._room_in_passage >= 0:
            return line
        header_chars = len(self._header_line)
        self._room_in_passage = max(_PASSAGE_CHARS - header_chars, 2 * header_chars) - len(line)
        return f"\n{self._header_line}\n{line}"


def _prefix(label: str) -> str:
    return label and label.removesuffix(":") + ": "


def _plain_line(row: Row, columns: range, bar: str = " | ") -> str:
    """The row's cells in these columns, and any that lie outside them."""
    start = 0 if any(row.cells[: columns.start]) else columns.start
    cells = row.cells[start : max(row.width, columns.stop)]
    cells += [""] * (columns.stop - start - len(cells))
    line = bar.join([cell.replace("|", "\\|") for cell in cells])
    return " ".join(line.split())
