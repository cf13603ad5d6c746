"""Tables as text, one row to a line."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice, pairwise, takewhile, zip_longest

from nanochain.errors import InputError

MAX_TABLE_CHARS = 200_000_000
_LONGEST_LABEL = 80
# An amount or a date. A year, or a year and month, may well head a column.
is_datum = re.compile(r"(?!(?:19|20)\d\d(?:-\d\d)?$)[-+($€£¥ ]*\d[\d.,:/' -]*[%)$€£¥]?").fullmatch

Row = Sequence[str]


def table_row(cells: Iterable[str]) -> str:
    """The cells between bars, or nothing if all are empty."""
    tidy = [" ".join(cell.split()) for cell in cells]
    return " | ".join(tidy).strip() if any(tidy) else ""


def labelled_rows(rows: Iterable[Row], name: str) -> str:
    """A sheet in which every value follows its column's name, so that any row can be read alone."""
    lines, length = [], 0
    for line in _lines([" ".join(cell.split()) for cell in row] for row in rows):
        lines.append(line)
        if (length := length + len(line)) > MAX_TABLE_CHARS:
            raise InputError(f"A table in {name} is over the limit of {MAX_TABLE_CHARS:,} characters. Split it.")
    return "\n".join(lines)


def _lines(rows: Iterator[Row]) -> Iterator[str]:
    filled = ((number, row) for number, row in enumerate(rows) if any(row))
    opening = list(islice(filled, 30))
    header = _header_number(opening)
    labels: Row = ()
    last_number, last_record = -1, labels
    for (number, row), (_, following) in pairwise(chain(opening, filled, [(-1, labels)])):
        # After a gap, a row of names between rows of figures heads another table.
        heads_another = number > last_number + 1 and _are_names(row) and _has_data(last_record) and _has_data(following)
        if number == header or heads_another:
            labels = [cell[:_LONGEST_LABEL] for cell in row]
            yield " | ".join(filter(None, row))
        elif _width(row) == 1 and row[0] and number > last_number + 1:
            yield row[0]  # a title or a footnote
            continue
        else:
            pairs = zip_longest(labels, row, fillvalue="")
            yield " | ".join([f"{label}: {cell}" if label else cell for label, cell in pairs if cell])
        last_number, last_record = number, row


def _header_number(opening: list[tuple[int, Row]]) -> int | None:
    """The row that names the columns, if any. Rows above it are titles, notes or groups of columns."""
    widest = max((_width(row) for _, row in opening), default=0)
    spanning = [(number, row) for number, row in opening if _width(row) > widest / 2]
    for number, row in spanning[:1]:
        if not row[0] and _width(row) == widest - 1 == len(list(takewhile(bool, row[1:]))) and _are_names(row):
            return number  # The corner above a column of row names is often left empty.
    above_data = list(takewhile(lambda entry: _width(entry[1]) < widest or not _has_data(entry[1]), spanning))
    names = [(number, row) for number, row in above_data if _are_names(row)]
    if names and not any(_has_data(row) for _, row in spanning):
        return names[0][0]  # In a table of only words, a fuller row further down is no sign of a header.
    return max(names, key=lambda entry: _width(entry[1]))[0] if names else None


def _width(row: Row) -> int:
    return sum(map(bool, row))


def _has_data(row: Row) -> bool:
    return any(map(is_datum, row))


def _are_names(row: Row) -> bool:
    return _width(row) > 1 and not _has_data(row)
