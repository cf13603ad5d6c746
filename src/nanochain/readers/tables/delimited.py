"""CSV and TSV. Rows are decoded and written one at a time, so that a large file takes little memory."""

import re
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from io import TextIOWrapper
from itertools import chain, islice

from nanochain.loading.formats import InputFile
from nanochain.readers.tables import sheet_tables, write_tables
from nanochain.readers.tables.grid import Row
from nanochain.readers.tables.headers import Table

_DECLARED_SEPARATOR = re.compile(r'"?sep=(.)"?\s*')  # Excel's way to name the separator
_DECIMAL_COMMA = re.compile(r"(?<![\d,])(\d[\d.]*),(\d++)(?![.,]\d)")
_SAMPLE_LINES = 100
_MAX_LINES_IN_A_ROW = 10_000


def read(file: InputFile) -> str:
    with Delimited(file) as delimited:
        return write_tables(sheet_tables(delimited.rows(), is_csv=True), abridge=file.abridge_tables)


class Delimited:
    """An open CSV file.

    Attributes:
        text: What has not been read of it.
        read_ahead: Lines that were read in search of a closing quote, and that come before `text`.
        separator: The character between its cells.
        width: How many cells most of its first rows have.
    """

    def __init__(self, file: InputFile) -> None:
        encoding = file.encoding()
        self.text = TextIOWrapper(file.open(), encoding, errors="replace")
        sample = [line.removeprefix("\ufeff") for line in islice(self.text, _SAMPLE_LINES)]
        declared = _DECLARED_SEPARATOR.fullmatch("".join(sample[:1]))
        if declared:
            self.separator = declared[1]
            del sample[0]
        else:
            separators = "\t;|" if _has_only_commas_of_text(sample) else "\t;,|"
            self.separator = max(separators, key=lambda candidate: _usual_width(sample, candidate)[1])
        self.width, _ = _usual_width(sample, self.separator)
        self._sample = sample
        self.read_ahead: deque[str] = deque()

    def __enter__(self) -> "Delimited":
        return self

    def __exit__(self, *exception: object) -> None:
        self.text.close()

    def tables(self, rows: Iterable[Row]) -> Iterator[Table]:
        """The tables among some of its rows, as data."""
        for table in sheet_tables(rows, is_csv=True):
            if isinstance(table, Table):
                table.separator = self.separator
                yield table

    def rows(self, lines: Iterable[str] | None = None) -> Iterator[Row]:
        """The rows of the file from its start, or of some of its lines."""
        if lines is None:
            lines = chain(self._sample, self.text)
        return map(Row, _rows(lines, self.separator, self.width, self.read_ahead))


def _has_only_commas_of_text(lines: list[str]) -> bool:
    """Whether this is one column from a locale that parts cells with semicolons, and so leaves commas unquoted."""
    with_commas = [line for line in lines if "," in line]
    if any(re.search(r",(?! [^\W\d])", _DECIMAL_COMMA.sub("0", line)) for line in with_commas):
        return False
    if not with_commas or "," not in lines[0]:
        return all(line.strip() for line in lines[:2])  # Its heading has none, and is no title above a gap.
    return all(re.search(r"\d,\d+ ?[^\d\s,]", line) for line in with_commas)  # Each is in an amount, as in "3,5 mm".


def _usual_width(sample: list[str], separator: str) -> tuple[int, int]:
    """The number of cells that this separator cuts most rows into, and the number of such rows.

    csv.Sniffer gives up on a title above the header, and on decimal commas.
    """
    widths = Counter(len(row) for row in _rows(sample, separator, 0, deque()) if len(row) > 1)
    return widths.most_common(1)[0] if widths else (1, 0)


def _rows(lines: Iterable[str], separator: str, width: int, read_ahead: deque[str]) -> Iterator[list[str]]:
    """The cells of each row. A quote that is not properly closed is an ordinary character, and swallows no rows.

    The csv module cannot do that, and its limit on a cell's length can only be changed for the whole process.
    """
    mark = re.escape(separator)
    cell = rf' *"((?:[^"]++|"")*+)"([^{mark}\n]*)|(?! *")([^{mark}\n]*)'
    whole_row = re.compile(rf"(?>{cell})(?:{mark}(?>{cell}))*+\n?").fullmatch
    source = iter(lines)

    def next_line() -> str:
        return read_ahead.popleft() if read_ahead else next(source, "")

    def split(text: str, pattern: str) -> list[str]:
        found = re.findall(rf"{mark}(?:{pattern})", separator + text)
        return [quoted.replace('""', '"') + rest + plain for quoted, rest, plain in found]

    while line := next_line():
        if '"' not in line:
            yield line.rstrip("\n").split(separator)
        elif whole_row(line):
            yield split(line, cell)
        else:
            taken = [line]
            # If many lines were just returned, a quote that runs into them is known never to close.
            while len(taken) < _MAX_LINES_IN_A_ROW and len(read_ahead) <= _SAMPLE_LINES and (line := next_line()):
                taken.append(line)
                if whole_row('"' + line):
                    break
            text = "".join(taken)
            if whole_row(text) and not _has_stray_quotes(taken, re.findall(cell, text), separator, width):
                yield split(text, cell)
            else:
                read_ahead.extendleft(reversed(taken[1:]))
                yield split(taken[0], cell.replace('(?! *")', ""))


def _has_stray_quotes(lines: list[str], cells: list[tuple[str, str, str]], separator: str, width: int) -> bool:
    """Whether the quotes around a cell of several lines are two stray ones that happen to pair up."""
    if any(rest.strip() for _, rest, _ in cells):
        return True
    if width < 2 or any(line.count(separator) + 1 != width for line in lines):
        return False  # Otherwise each line is a whole row.
    inner = [quoted for quoted, _, _ in cells if "\n" in quoted]
    count = "".join(lines).count(separator) + 1 - sum(quoted.count(separator) for quoted, _, _ in cells)
    return count != width or (len(lines) > 2 and not any(f"{separator} " in quoted for quoted in inner))
