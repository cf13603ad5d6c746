"""Where tables begin and end among some rows, and which rows name their columns.

A first row is a header unless it looks like the data below it. That is enough for a CSV file. Elsewhere a header
labels the values only if it is declared, bold, or words above figures, because a wrong label changes a meaning.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise, takewhile
from statistics import median_high

from nanochain.readers.tables.grid import Row

_MOST_HEADER_ROWS = 4
_SETTLED_ROWS = 200  # A table that is this long ends only at an empty row.
_SAMPLE_ROWS = 40
_LONGEST_LABEL = 120
_TOO_MANY_FOR_A_FORM = 30  # captions
_LARGEST_STEP = 10  # between the years or sizes that head columns

_DIGITS = re.compile(r"[-+−(]?\d(?:[\d.,'’ ]*\d)?\)?")
_FIGURE = re.compile(r"[^\w]*(?:[A-Z]{1,3}\W{1,2}|[A-Z]{3})?\d[\d\W]*(?:[eE][-+]?\d+|[^\W\d]{1,4}\W?)?")
_YEAR = re.compile(r"(?:19|20)\d\d")
_PERIOD = re.compile(r"(?:19|20)\d\d(?:[-/–]\d{1,4}){0,2}|\d\d?[-/.]\d\d?[-/.]\d{2,4}|\d\d?/\d{4}|\d\d?:\d\d")
# What people write in place of a missing figure. It is neither a figure nor a column's name.
_PLACEHOLDER = re.compile(r"(?i:[-–—?.…*]+|n/a|n\.a\.|#\w+[/!?]\w*!?|null|nil|none|unknown|tb[acd]|poa)|NA|NaN|nan")


@dataclass
class Table:
    """One table as data. Its rows are read once, and before those of the next table.

    Attributes:
        headings: Each column's name, or "" if it has none. Empty if the table has no header.
        sample: Its first few rows.
        is_labelled: Whether the headings surely apply to the rows. Reading the rows may turn this off.
        has_doubtful_corner: The first heading may name the rest of its own row, and not the column below it.
        rows: The rows below the header, with a string for each title or note among them.
        doubtful_row: A row that was read, and that may be the header of another table.
        title: The lines above it, which may give its subject or its scale.
        sheet: The name of its sheet, in a workbook.
        separator: What parts its cells, in a CSV file. It hints at how its numbers are written.
    """

    headings: list[str]
    sample: Sequence[Row]
    is_labelled: bool = False
    has_doubtful_corner: bool = False
    rows: Iterable[Row | str] = ()
    doubtful_row: Row | None = None
    title: str = ""
    sheet: str | None = None
    separator: str = ""
    figure_columns: set[int] = field(init=False)

    def __post_init__(self) -> None:
        width = len(self.headings) or max((row.width for row in self.sample), default=0)
        self.figure_columns = {column for column in range(width) if _holds_figures(_column(self.sample, column))}


def is_figure(cell: str) -> bool:
    """Whether a cell is a number, an amount with its unit, a date or a time."""
    return len(cell) < 40 and _FIGURE.fullmatch(cell) is not None


def find_tables(rows: Iterable[Row | None], *, is_csv: bool = False) -> Iterator[Table | str]:
    """The tables among some rows, and the titles between them. None parts tables that stood side by side."""
    ahead = _Lookahead(rows)
    titles: list[str] = []
    while ahead.rows:
        first = ahead.rows[0]
        if first is None or not any(first.cells):
            ahead.take()
            continue
        block = list(takewhile(lambda row: row is not None, ahead.rows))
        filled = [row for row in block if row and any(row.cells)]
        sample = _sample(filled[0], list(filter(None, block[1:])))
        table, height = _open_table(sample, is_csv and not _is_form_above_a_table(sample, filled))
        if len(first.filled) == 1 and height < 2 and _is_title(list(filter(None, block))):
            ahead.take()
            titles.append(first.cells[first.filled[0]])
            yield titles[-1]
            continue
        if (not table.is_labelled and _is_preamble(first, sample)) or _is_above_a_header(block, sample):
            ahead.take()
            yield Table([], [first], rows=[first])
            continue
        while height:
            row = ahead.take()
            height -= bool(row and any(row.cells))
        table.title, titles = " ".join(titles), []
        table.rows = _rows_of(table, ahead)
        yield table
        deque(table.rows, maxlen=0)  # whatever the caller has not read


class _Lookahead:
    """Rows that are taken one at a time, with the next few in view."""

    def __init__(self, rows: Iterable[Row | None]) -> None:
        self._source = iter(rows)
        self.rows = deque(islice(self._source, _SAMPLE_ROWS))

    def take(self) -> Row | None:
        self.rows.extend(islice(self._source, 1))
        return self.rows.popleft()

    def following(self) -> list[Row]:
        """The rows after the next one, up to a gap."""
        return list(filter(None, takewhile(lambda row: row and any(row.cells), islice(self.rows, 1, None))))


def _rows_of(table: Table, ahead: _Lookahead) -> Iterator[Row | str]:
    """Take rows until another table begins."""
    width = max(len(row.filled) for row in [Row(table.headings), *table.sample])
    count = 0
    is_apart = has_title = False
    while ahead.rows and (row := ahead.rows[0]) is not None:
        filled = len(row.cells) - row.cells.count("")
        if not filled:
            is_apart = count > 0
        elif filled == 1 and width > 1 and _is_note(row, table, ahead.following(), is_apart):
            if is_apart and row.filled[0] > table.sample[0].filled[0] and ahead.following():
                return  # It may name some columns of another table.
            has_title = True
            yield row.cells[row.filled[0]]
        elif row.cells != table.headings:
            if count and (is_apart or has_title or count < _SETTLED_ROWS):
                if filled > 1 == width or _begins_a_table(row, table, ahead.following(), is_apart or has_title):
                    return
                if table.headings and _may_be_a_header(row, table, ahead.following(), is_apart or has_title):
                    table.is_labelled = False
                    table.doubtful_row = table.doubtful_row or row
            count += 1
            is_apart = has_title = False
            yield row
        ahead.take()


def _is_note(row: Row, table: Table, following: list[Row], is_apart: bool) -> bool:
    """Whether a row's only cell is a title or a note, and not a value whose neighbours are missing."""
    column = row.filled[0]
    if is_figure(row.cells[column]) and column in table.figure_columns:
        return False
    if is_apart or row.is_bold or column + 1 in row.joined:
        return True
    is_below_the_table = all(len(other.filled) == 1 for other in following)
    return is_below_the_table and all(len(other.filled) > 2 for other in table.sample if other.width > 1)


def _begins_a_table(row: Row, table: Table, following: list[Row], is_apart: bool) -> bool:
    """Whether a row is surely not one more of this table."""
    width = max(other.width for other in [row, *following])
    own_width = max(other.width for other in [Row(table.headings), *table.sample])
    if is_apart and (row.width > own_width or width <= min(table.figure_columns, default=0)):
        return True
    if not following:
        return False
    if row.is_header or _names_other_periods(row, table):
        return True
    repeats_the_corner = Row(table.headings).cell(row.filled[0]) == row.cells[row.filled[0]]
    if _is_series(row) and table.headings:
        is_short = len(table.sample) < _TOO_MANY_FOR_A_FORM
        return repeats_the_corner or (is_apart and is_short and not _is_series(table.sample[0]))
    if not is_apart and not row.is_bold:
        return False
    if _has_words_for_figures(row, following):
        return width < own_width or not _is_unlike(row, table.headings)
    stands_out = row.is_bold or (width < own_width and len(following) > 1)
    return is_apart and (repeats_the_corner or (stands_out and not any(map(is_figure, row.cells))))


def _may_be_a_header(row: Row, table: Table, following: list[Row], is_apart: bool) -> bool:
    """Whether a row could as well head another table as be an odd row of this one."""
    if not following or _is_unlike(row, table.headings):
        return False
    if not table.figure_columns:
        values = {pair for other in table.sample if other is not row for pair in enumerate(other.cells) if pair[1]}
        return is_apart and values.isdisjoint(enumerate(row.cells))
    cells = [row.cell(column) for column in table.figure_columns]
    if len(cells) < 2 or any(map(_PLACEHOLDER.fullmatch, cells)):
        return False
    if row.is_bold and all(map(_has_letters, cells)):  # such as "2-3 yrs"
        return not any(_has_letters(table.sample[0].cell(column)) for column in table.figure_columns)
    return all(cell[:1].isalpha() for cell in cells) and not any(map(is_figure, row.cells))


def _names_other_periods(row: Row, table: Table) -> bool:
    """Whether a row has other years or dates in place of the header's, as next week's rota does."""
    pairs = [(label, row.cell(column)) for column, label in enumerate(table.headings) if _PERIOD.fullmatch(label)]
    pairs = [(label, cell) for label, cell in pairs if cell]
    if len(pairs) < 2 or not all(_PERIOD.fullmatch(cell) and _shape(cell) == _shape(label) for label, cell in pairs):
        return False
    if all(_YEAR.fullmatch(label) and _YEAR.fullmatch(cell) for label, cell in pairs):
        steps = {int(cell) - int(label) for label, cell in pairs}
        return len(steps) == 1 and abs(steps.pop()) <= _LARGEST_STEP
    return not any(map(_PERIOD.fullmatch, table.sample[0].cells[1:]))


def _is_series(row: Row) -> bool:
    """Whether a row's cells after the first rise in small even steps, as sizes and years do."""
    cells = [row.cells[column] for column in row.filled if column]
    if len(cells) < 2 or not all(cell.isdecimal() and len(cell) < 5 for cell in cells):
        return False
    steps = {int(after) - int(before) for before, after in pairwise(cells)}
    largest = _LARGEST_STEP if len(cells) > 2 else min(_LARGEST_STEP, int(cells[0]) / 4)
    return len(steps) == 1 and 0 < steps.pop() <= largest


def _has_words_for_figures(row: Row, following: Sequence[Row]) -> bool:
    """Whether a row has only words and periods, and one of them stands above a figure."""
    if any(_PLACEHOLDER.fullmatch(cell) or (is_figure(cell) and not _PERIOD.fullmatch(cell)) for cell in row.cells):
        return False
    words = [column for column in row.filled if not is_figure(row.cells[column])]
    return any(is_figure(other.cell(column)) for other in following[:_MOST_HEADER_ROWS] for column in words)


def _is_unlike(row: Row, headings: list[str]) -> bool:
    """Whether a row of words is not written as these headings are, and so is no second header."""
    names = [cell for cell in row.cells if cell]
    if len(set(names)) < len(names):
        return not row.is_bold
    return any(name[0].islower() for name in names) and not any(label[:1].islower() for label in headings)


def _sample(first: Row, following: list[Row]) -> list[Row]:
    """A row and the next ones that may be of its table: up to a gap between figures and a row without any."""
    sample = [first]
    after_gap = False
    for row in following:
        if not any(row.cells):
            after_gap = True
            continue
        if after_gap and len(sample) > 1 and len(row.filled) > 1:
            ends_figures = any(map(is_figure, sample[-1].cells)) and not any(map(is_figure, row.cells))
            if ends_figures or row.width > max(other.width for other in sample):
                break
        sample.append(row)
        after_gap = after_gap and len(row.filled) == 1
    return sample


def _is_title(block: list[Row]) -> bool:
    """Whether a lone cell stands above a wider table or an empty row, and so heads no list."""
    run = list(takewhile(lambda row: any(row.cells), block))
    is_list = len(run) > _MOST_HEADER_ROWS and all(len(row.filled) == 1 for row in run)
    return len(run) == 1 or (not is_list and any(len(row.filled) > 1 for row in block))


def _is_preamble(row: Row, sample: list[Row]) -> bool:
    """Whether a row is a short line above a table, such as "Date | 1 May", so that the header may yet follow."""
    usual = median_high(len(other.filled) for other in sample)
    filled = [cell for cell in row.cells if cell]
    if 2 * len(filled) <= usual and row.width < usual:
        return True
    return row.width < usual and (filled[0].endswith(":") or any(map(is_figure, filled)))


def _is_above_a_header(block: Sequence[Row | None], sample: list[Row]) -> bool:
    """Whether a row stands alone, and a header follows it."""
    is_alone = len(sample) > 2 and block[1] is not sample[1]
    return is_alone and _has_words_for_figures(sample[1], sample[2:]) and not _is_unlike(sample[1], sample[0].cells)


def _is_form_above_a_table(sample: list[Row], rows: list[Row]) -> bool:
    """Whether a few pairs, such as "Shop | Hull", introduce a wider table."""
    return sample[0].width == 2 and any(row.width > 2 for row in rows[len(sample) :])


def _open_table(rows: list[Row], is_csv: bool) -> tuple[Table, int]:
    """The table that these rows open, and the height of its header."""
    declared = len(list(takewhile(lambda row: row.is_header and len(row.filled) > 1, rows)))
    if 0 < declared <= _MOST_HEADER_ROWS and declared < len(rows):
        return Table(stack_headings([row.spread() for row in rows[:declared]]), rows[declared:], True), declared
    for height in range(1, min(_MOST_HEADER_ROWS, len(rows))):
        top = rows[:height]
        levels = _header_levels(top)
        body = [row for row in rows[height:] if row.cells != top[0].cells and (len(row.filled) > 1 or not row.cell(0))]
        body = body or rows[height:]
        if levels and height + 1 < len(rows) and _has_subheadings(top[-1], rows[height], rows[height + 1 :]):
            continue
        is_bold = all(row.is_bold for row in top) and not body[0].is_bold
        if levels is None:
            break
        if _looks_like_data(stack_headings(levels), body, is_csv or is_bold) and not (is_bold and _is_series(top[0])):
            break
        table = Table(stack_headings(levels), body)
        may_be_shifted = 2 * sum(row.width > len(table.headings) for row in body) > len(body)
        if len(top[-1].filled) > 1 and not may_be_shifted and not _is_form(top[-1], body):
            table.is_labelled = is_csv or is_bold or _stands_out(top[-1], table)
            table.has_doubtful_corner = height == 1 and not is_bold and _may_be_turned(top[0], body)
        return table, height
    return Table([], rows), 0


def _header_levels(rows: Sequence[Row]) -> list[list[str]] | None:
    """Each row's text for each column, or None if the rows do not form one header."""
    levels = [row.spread() for row in rows]
    for level, (upper, lower) in enumerate(pairwise(rows)):
        if len(upper.filled) == 1 and upper.filled[0] <= lower.filled[0]:
            return None  # a title
        if upper.joined:
            continue
        # With no merged cells, as in CSV, a group's name stands above the first of its columns.
        cells = [upper.cell(column) for column in range(max(upper.width, lower.width))]
        for column in range(1, len(cells)):
            if not cells[column] and lower.cell(column) and lower.cell(column - 1):
                cells[column] = cells[column - 1]
        levels[level] = cells
    return levels


def _has_subheadings(upper: Row, lower: Row, body: Sequence[Row]) -> bool:
    """Whether the lower row goes on with the upper row's header, beside a shared corner."""
    if any(is_figure(cell) and not _PERIOD.fullmatch(cell) for cell in lower.cells):
        return False
    stub = upper.filled[0]
    if not upper.joined:
        named = [column for column in lower.filled if _values([lower.cells[column]])]
        names = [lower.cells[column] for column in named]
        if not names or all(map(is_figure, names)):
            return False
        if len(set(names)) < len(names) > len(upper.filled):
            return _has_words_for_figures(lower, body)  # The same names recur under each group.
        return named[0] > stub and all(is_figure(body[0].cell(column)) for column in named)
    if len(lower.filled) < 2:
        return False
    if stub == lower.filled[0] and all(row.filled[0] < stub for row in body):
        return True  # Both rows leave the corner above the rows' names empty.
    return lower.is_bold or stub > lower.filled[0] or lower.cell(stub) in ("", upper.cell(stub))


def stack_headings(levels: list[list[str]]) -> list[str]:
    """One heading for each column, such as "Price / Net", from the rows of a header."""
    headings = []
    for column in range(max(map(len, levels))):
        parts = [level[column] for level in levels if column < len(level)]
        headings.append(" / ".join(dict.fromkeys(_values(parts) or filter(None, parts))))
    return headings


def _looks_like_data(cells: list[str], body: list[Row], is_likely: bool) -> bool:
    """Whether a cell is like one more value of its column. In a likely header, words above figures outweigh that."""
    periods = [cell for cell in dict.fromkeys(cells) if _PERIOD.fullmatch(cell)]
    years = [int(cell) for cell in periods if _YEAR.fullmatch(cell)]
    are_close = all(abs(one - other) <= _LARGEST_STEP for one, other in pairwise(years))
    are_periods_names = are_close and (len(periods) > 1 or (is_likely and bool(years)))
    alike = unlike = 0.0
    for column, cell in enumerate(cells):
        values = _column(body, column)
        if not cell:
            continue
        if (len(cell) > _LONGEST_LABEL and not is_likely) or _PLACEHOLDER.fullmatch(cell) or cell in values:
            alike += 1 if is_figure(cell) or _holds_figures(values) else 0.5  # A column named "paid" may hold "paid".
        elif cell.endswith(":") and any(value.endswith(":") for value in values):
            return True  # the captions of a form
        elif cell in periods and are_periods_names:
            alike += 2 * sum(bool(_PERIOD.fullmatch(value)) for value in values) > len(values)
        elif _shape(cell) != cell and (not _has_letters(cell) or _shape(cell) in map(_shape, values)):
            alike += 1
        elif _holds_figures(values):
            unlike += 1
    return alike > 0 and not (is_likely and unlike > alike)


def _is_form(first: Row, body: list[Row]) -> bool:
    """Whether rows are captions and answers: the captions are bold, or a few answers are of several kinds."""
    is_pair = len(first.filled) == 2 and first.filled[0] == body[0].filled[0]
    if body[0].has_caption and (first.has_caption or is_pair):
        return True
    if not is_pair or not _may_be_captions(first, body, first.filled[:1]):
        return False
    answers = _column(body, first.filled[1])
    kinds = [(is_figure(answer), len(answer) > 4 and bool(_PERIOD.fullmatch(answer))) for answer in answers]
    return len(set(kinds)) > 1 and 2 * kinds.count((True, False)) <= len(kinds)


def _stands_out(header: Row, table: Table) -> bool:
    """Whether a first row has words above figures, and is not as the first line of a form would be."""
    body = table.sample
    if not header.cell(0) and len(header.filled) == header.width - 1 >= 2 and all(row.cell(0) for row in body):
        return True  # an empty corner above the rows' names
    if len(body) == 1 and 2 * len(body[0].filled) <= len(header.filled):
        return False  # One half-empty row is no evidence.
    is_in_pairs = (
        table.headings == header.spread() and len(header.filled) % 2 == 0 and header.filled[0] == body[0].filled[0]
    )
    has_figures = not table.figure_columns.isdisjoint(header.filled)
    return has_figures and not (is_in_pairs and _may_be_captions(header, body, header.filled[::2]))


def _may_be_turned(first: Row, body: Sequence[Row]) -> bool:
    """Whether the names could as well run down the side, as in "Name | Ann | Bo" above "Age | 34 | 41"."""
    side = first.filled[0]
    if len(first.filled) < 3 or not _may_be_captions(first, body, [side]):
        return False
    answers = [_values(row.cells[side + 1 :]) for row in body]
    if not any(is_figure(answer) for row in answers for answer in row):
        return False
    return max(map(len, answers)) > 1 and all(len(set(map(is_figure, row))) <= 1 for row in answers)


def _may_be_captions(first: Row, body: Sequence[Row], columns: list[int]) -> bool:
    """Whether these columns are as a form's captions are: a few words, all different, and written alike."""
    if len(body) * len(columns) >= _TOO_MANY_FOR_A_FORM:
        return False
    for column in columns:
        captions = _column(body, column)
        if not captions or any(map(is_figure, captions)) or len(set(captions)) < len(captions):
            return False
    names, first_caption = "".join(first.cells), body[0].cell(columns[0])
    return not any(has_case(names) and not has_case(first_caption) for has_case in (str.islower, str.isupper))


def _holds_figures(values: list[str]) -> bool:
    return bool(values) and is_figure(values[0]) and sum(map(is_figure, values)) >= 0.75 * len(values)


def _column(rows: Sequence[Row], column: int) -> list[str]:
    return _values([row.cell(column) for row in rows])


def _values(cells: list[str]) -> list[str]:
    return [cell for cell in cells if cell and not _PLACEHOLDER.fullmatch(cell)]


def _shape(cell: str) -> str:
    """The cell with each number replaced by one sign, so that "12 kg" and "1.5 kg" are alike."""
    return _DIGITS.sub("\0", cell)


def _has_letters(cell: str) -> bool:
    return any(map(str.isalpha, cell))
