"""Tables as text, one row to a line, for every format.

Under a header, each value follows its column's name, so that a row can be read alone. If the header is in
doubt, the rows are plain cells between bars, and empty cells keep their places.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice, pairwise
from statistics import median_high

from nanochain.errors import InputError
from nanochain.readers.tables.grid import Cell, Row, place_cells, stack_tables
from nanochain.readers.tables.headers import Header, find_header, is_figure, may_be_a_later_header

MAX_TABLE_CHARS = 500_000_000
_SAMPLE_ROWS = 40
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
        header_rows: How many rows at the top name the columns. 0 gives plain rows. None decides from the rows.
    """
    table = []
    for row in rows:
        if not isinstance(row, Row):
            row = Row(list(row))
        table.append(_tidy(row))
    for row in table[: header_rows or 0]:
        row.is_header = True
    columns = sorted({column for row in table for column in row.filled})
    table = [row.select(columns) for row in table]
    if header_rows == 0:
        return _join(_plain_line(row, range(len(columns))) for row in table if any(row.cells))
    return _join(_lines(table))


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
        row.cells = [_inner_rows_apart(cell) for cell in row.cells]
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


def _inner_rows_apart(cell: str) -> str:
    """A cell is written on one line, so the rows of a table inside it need a mark between them."""
    if " | " not in cell:
        return cell
    return "; ".join(filter(None, cell.splitlines()))


def _is_page_layout(table: Sequence[Sequence[Cell]]) -> bool:
    wide_rows = sum(sum(bool(cell.text) for cell in cells) > 1 for cells in table)
    if wide_rows > 2 or any(cell.is_header for cells in table for cell in cells):
        return False
    texts = [cell.text for cells in table for cell in cells if "\n" in cell.text]
    return wide_rows == 0 or any(len(text) > _LONGEST_DATA_CELL or " | " in text for text in texts)


def format_sheet(rows: Iterable[Row], character_cost: float = 1) -> str:
    """Write a sheet as text. It may hold titles, notes and several tables.

    Args:
        rows: The rows, which are read one at a time.
        character_cost: How many times as much memory a character takes in a string as in the file.
    """
    return _join(_lines(stack_tables(map(_tidy, rows)), _MAX_GROWTH / character_cost))


def _tidy(row: Row) -> Row:
    if "\n" in "".join(row.cells):
        row.cells = [_BREAK_BETWEEN_FIGURES.sub("; ", cell) for cell in row.cells]
    row.cells = [" ".join(cell.split()) for cell in row.cells]
    return row


def _join(lines: Iterator[str]) -> str:
    # CPython grows a string in place, where str.join would hold the whole text twice. Under a debugger it copies
    # the string each time, so the batches grow with the text.
    text = ""
    while True:
        batch = list(islice(lines, 200 + len(text) // 10_000))
        if not batch:
            return text
        if text:
            text += "\n"
        text += "\n".join(batch)
        if len(text) > MAX_TABLE_CHARS:
            raise InputError(f"A table is over the limit of {MAX_TABLE_CHARS:,} characters. Split it.")


def _lines(rows: Iterable[Row | None], max_growth: float = _MAX_GROWTH) -> Iterator[str]:
    source = iter(rows)
    ahead = deque(islice(source, _SAMPLE_ROWS))
    writer = _TableWriter(max_growth)
    while ahead:
        row = ahead.popleft()
        ahead.extend(islice(source, 1))
        if row is None:
            writer = _TableWriter(max_growth)
            continue
        line = writer.write(row, ahead)
        if line:
            yield line


class _TableWriter:
    """Follows rows from top to bottom, and knows which header each is under."""

    def __init__(self, max_growth: float) -> None:
        self._max_growth = max_growth
        self._header: Header | None = None
        self._body: _Body | None = None  # None while the rows are plain
        self._last_body: _Body | None = None
        self._header_rows_left = 0
        self._previous: Row | None = None  # the last row, unless a title has come since
        self._after_gap = True
        self._rows_since_gap = 0
        self._columns = range(0)  # those that plain rows show

    def write(self, row: Row, ahead: deque[Row | None]) -> str:
        """The line for one row, or "" if it has none. `ahead` holds the next rows."""
        filled = len(row.cells) - row.cells.count("")
        if not filled:
            self._after_gap = True
            return ""
        if self._header_rows_left:
            self._header_rows_left -= 1
            return ""
        if filled == 1 and self._is_title(row, ahead):
            self._previous = None
            return row.cells[row.filled[0]]
        self._drop_outdated_header(row, ahead)
        if self._after_gap or row.is_header or (self._header and self._header.is_interrupted_by(row)):
            header = self._start_block(row, ahead)
            if header:
                return _plain_line(Row(header.labels), self._columns).rstrip(" |")
        self._previous = row
        self._rows_since_gap += 1
        if self._body:
            return self._body.line(row)
        return _plain_line(row, self._columns)

    def _drop_outdated_header(self, row: Row, ahead: deque[Row | None]) -> None:
        """Stop labelling at a row of figures that may head the rows below it."""
        if self._header is None:
            return
        if self._header.is_succeeded_by(row) and not _is_last(ahead):
            self._header = None
            self._after_gap = True
        elif self._previous and may_be_a_later_header(row, self._previous) and not _is_last(ahead):
            self._header = self._body = None

    def _is_title(self, row: Row, ahead: deque[Row | None]) -> bool:
        """Whether a row's only cell is a title or a note, rather than a value or the name of some columns."""
        column = row.filled[0]
        if not self._after_gap:
            is_merged = column + 1 in row.joined
            return column <= self._columns.start and (is_merged or self._body is None)
        following = _sample(row, ahead)[1:2]
        if not following or len(following[0].filled) < 2:
            return self._header is None or column <= self._columns.start
        return column <= following[0].filled[0]

    def _start_block(self, row: Row, ahead: deque[Row | None]) -> Header | None:
        """Decide how this row and those directly below it are written. Returns a new header if one starts here."""
        follows_gap = self._after_gap
        self._after_gap = False
        is_double_spaced = self._rows_since_gap == 0 or (self._rows_since_gap == 1 and _is_last(ahead))
        self._rows_since_gap = 0
        fits = self._header is not None and self._header.fits(row, after_title=self._previous is None)
        if fits and is_double_spaced and self._previous:
            self._body = self._last_body
            return None
        if fits and self._header and not self._header.figure_shapes:
            fits = self._header.shares_a_value(row)  # Under a table of words, any row of words could head another.

        sample = _sample(row, ahead)
        header = find_header(sample)
        may_be_data = header is not None and self._may_be_data(row, header)
        if header and header.may_be_a_form:
            may_be_data = True
        elif (header is None and fits) or (may_be_data and self._body and self._header and self._header.is_unlike(row)):
            self._body = self._last_body
            return None
        if header is None and not follows_gap:
            return None

        self._columns = _columns_of(sample)
        if header is None or may_be_data:
            self._body = None
            if may_be_data:
                self._header = None  # The rows below may be under either header.
            if _is_preamble(row, sample):
                self._after_gap = True
                self._columns = range(self._columns.start, row.width)
            return None
        self._header = header
        self._body = self._last_body = _Body(header, self._columns, sample[header.height :], self._max_growth)
        self._header_rows_left = header.height - 1
        self._previous = row
        return header

    def _may_be_data(self, row: Row, header: Header) -> bool:
        """Whether a seeming header could as well be an odd row of the table above it."""
        previous = self._previous
        if header.is_certain or previous is None or previous.width != row.width:
            return False
        if self._header and self._header.labels == header.labels:
            return False
        if len(header.figure_shapes) > 1 and any(map(is_figure, row.cells)):
            return False  # years or dates above amounts
        return header.fits(previous)


class _Body:
    """Writes the rows under one header."""

    def __init__(self, header: Header, columns: range, sample: list[Row], max_growth: float) -> None:
        self._labels = header.labels
        self._prefixes = [_prefix(label) for label in header.labels]
        if header.has_doubtful_corner:
            self._prefixes[Row(header.labels).filled[0]] = ""
        self._figure_columns = {column for column in columns if is_figure(_first_value(sample, column))}
        self._columns = columns
        self._header_line = _plain_line(Row(header.labels), columns)
        labelled = "\n".join(map(self._labelled_line, sample))
        separated = "\n".join(",".join(row.cells) for row in sample)
        self._labels_are_costly = len(labelled) > max_growth * len(separated)
        self._written = 0
        self._room_in_passage = 0

    def line(self, row: Row) -> str:
        if row.cells == self._labels:
            return self._header_line
        if self._labels_are_costly and self._written > _LABELLED_CHARS:
            return self._line_under_repeated_header(row)
        line = self._labelled_line(row)
        self._written += len(line)
        return line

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
            labels = [label for label in dict.fromkeys(self._labels[column : row.span(column).stop]) if label]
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


def _first_value(rows: list[Row], column: int) -> str:
    return next((row.cell(column) for row in rows if row.cell(column)), "")


def _prefix(label: str) -> str:
    if not label:
        return ""
    return label.removesuffix(":") + ": "


def _plain_line(row: Row, columns: range, bar: str = " | ") -> str:
    """The row's cells in these columns, and any that lie outside them."""
    start = columns.start
    if any(row.cells[:start]):
        start = 0
    cells = row.cells[start : max(row.width, columns.stop)]
    cells += [""] * (columns.stop - start - len(cells))
    line = bar.join([cell.replace("|", "\\|") for cell in cells])
    return " ".join(line.split())


def _sample(first: Row, ahead: deque[Row | None]) -> list[Row]:
    """A row and the next ones that may be of its table: up to a gap between figures and a row without any."""
    sample = [first]
    after_gap = False
    for row in ahead:
        if row is None:
            break
        if not any(row.cells):
            after_gap = True
            continue
        if after_gap and len(sample) > 1 and len(row.filled) > 1 and _starts_another_table(sample[-1], row):
            break
        sample.append(row)
        after_gap = after_gap and len(row.filled) == 1
    return sample


def _is_last(ahead: deque[Row | None]) -> bool:
    """Whether a gap or the end comes next."""
    return not (ahead and ahead[0] and any(ahead[0].cells))


def _columns_of(sample: list[Row]) -> range:
    return range(min(row.filled[0] for row in sample), max(row.width for row in sample))


def _starts_another_table(above: Row, row: Row) -> bool:
    return len(above.filled) == 1 or (any(map(is_figure, above.cells)) and not any(map(is_figure, row.cells)))


def _is_preamble(row: Row, sample: list[Row]) -> bool:
    """Whether a row is a short line above a table, such as "Date | 1 May", so that the header may yet follow."""
    usual = median_high(len(other.filled) for other in sample)
    filled = [cell for cell in row.cells if cell]
    if 2 * len(filled) <= usual:
        return True
    return len(filled) < usual and (filled[0].endswith(":") or any(map(is_figure, filled)))
