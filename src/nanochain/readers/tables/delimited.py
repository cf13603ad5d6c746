"""CSV and TSV. Rows are decoded and written one at a time, so that a large file takes little memory."""

import csv
import re
import sys
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from io import BytesIO, TextIOWrapper
from itertools import chain, islice

from nanochain.loading.decoding import choose_encoding, decoding_errors
from nanochain.loading.formats import InputFile
from nanochain.readers.tables import format_sheet
from nanochain.readers.tables.grid import Row

_DECLARED_SEPARATOR = re.compile(r'"?sep=(.)"?\s*')  # Excel's way to name the separator
_DECIMAL_COMMA = re.compile(r"-?[\d.]+,\d+\s*")
_SAMPLE_LINES = 100
_MAX_LINES_IN_A_ROW = 10_000


def read(file: InputFile) -> str:
    csv.field_size_limit(max(csv.field_size_limit(), len(file.data)))
    with decoding_errors(file.name, file.options.encoding):
        encoding = choose_encoding(file.data, file.name, file.options.encoding)
        lines = (line.replace("\0", "") for line in TextIOWrapper(BytesIO(file.data), encoding))
        sample = [line.removeprefix("\ufeff") for line in islice(lines, _SAMPLE_LINES)]
        if not sample:
            return ""
        declared = _DECLARED_SEPARATOR.fullmatch(sample[0])
        if declared:
            separator = declared[1]
            del sample[0]
        elif len(sample) > 1 and all(map(_DECIMAL_COMMA.fullmatch, sample[1:])) and "," not in sample[0]:
            separator = ";"  # one column of figures
        else:
            separator = max("\t;,|", key=lambda candidate: _usual_width(sample, candidate)[1])
        width, _ = _usual_width(sample, separator)
        return format_sheet(
            map(Row, _rows(chain(sample, lines), separator, width)), _character_cost(file.data, encoding)
        )


def _character_cost(data: bytes, encoding: str) -> float:
    """The text's size in memory over the file's. One "€" makes Python store every character in two bytes."""
    stream = TextIOWrapper(BytesIO(data), encoding)
    characters = 0
    widest = 1
    for part in iter(lambda: stream.read(1 << 16), ""):
        characters += len(part)
        widest = max(widest, (sys.getsizeof(part * 2) - sys.getsizeof(part)) // len(part))
    return max(1, widest * characters / len(data))


def _usual_width(sample: list[str], separator: str) -> tuple[int, int]:
    """The number of cells that this separator cuts most rows into, and the number of such rows.

    csv.Sniffer gives up on a title above the header, and on decimal commas.
    """
    widths = Counter(len(row) for row in _rows(sample, separator, 0) if len(row) > 1)
    if not widths:
        return 1, 0
    return widths.most_common(1)[0]


def _rows(lines: Iterable[str], separator: str, width: int) -> Iterator[list[str]]:
    """The cells of each row. A quote that is not properly closed is an ordinary character, and swallows no rows."""
    source = _Lines(lines)
    reader = csv.reader(source, delimiter=separator, skipinitialspace=True)
    for cells in reader:
        if _has_stray_quote(source.taken, cells, separator, width):
            first, *swallowed = source.taken
            source.put_back(swallowed)
            cells = _split_line(first, separator)
        source.taken.clear()
        yield cells


def _has_stray_quote(lines: list[str], cells: list[str], separator: str, width: int) -> bool:
    if len(lines) == 1:
        return cells != [] and cells[-1].endswith("\n")  # The file ends inside a quote.
    quoted = rf' *"(?:[^"]|"")*+" *|(?! *")[^{re.escape(separator)}\n]*'
    if not re.fullmatch(rf"(?>{quoted})(?:{re.escape(separator)}(?>{quoted}))*\n?", "".join(lines)):
        return True
    # Two stray quotes can pair up. Then each line is a whole row.
    if width < 2 or any(line.count(separator) + 1 != width for line in lines):
        return False
    is_prose = any(f"{separator} " in cell for cell in cells if "\n" in cell)
    return len(cells) != width or (len(lines) > 2 and not is_prose)


def _split_line(line: str, separator: str) -> list[str]:
    """The cells of a line whose last quoted cell is never closed."""
    *cells, rest = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [*cells, *f'"{rest}'.split(separator)]


class _Lines:
    """Gives csv.reader its lines, and remembers those of the current row so that they can be read again."""

    def __init__(self, lines: Iterable[str]) -> None:
        self._lines = iter(lines)
        self._returned: deque[str] = deque()
        self.taken: list[str] = []

    def put_back(self, lines: list[str]) -> None:
        self._returned.extendleft(reversed(lines))

    def __iter__(self) -> "_Lines":
        return self

    def __next__(self) -> str:
        if len(self.taken) >= _MAX_LINES_IN_A_ROW:
            raise StopIteration  # This ends the row. The reader asks again for the next one.
        if self.taken and len(self._returned) > _SAMPLE_LINES:
            raise StopIteration  # A quote that runs into these lines was just found never to close.
        if self._returned:
            line = self._returned.popleft()
        else:
            line = next(self._lines)
        if not line.endswith("\n"):
            line += "\n"
        self.taken.append(line)
        return line
