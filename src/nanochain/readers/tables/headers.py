"""Deciding whether a table opens with a header.

A row is a header if the file declares it, or if it stands out from the columns below it: names above figures,
bold above regular type, a word above values that repeat or share a pattern. Without such evidence there is no header,
because a wrong label changes a meaning. What the words mean only breaks a tie: see column_names.py.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise, takewhile
from math import prod

from nanochain.readers.tables.column_names import is_column_name
from nanochain.readers.tables.grid import Row

MAX_HEADER_ROWS = 4
_LONGEST_LABEL = 120
_TOO_MANY_FOR_A_FORM = 30  # captions
_UNLIKELY = 1 / 20  # for a row of data to stand out as a header does
_MOST_YEARS_APART = 10
_CASES = (str.islower, str.isupper)

_DIGITS = re.compile(r"[-+−(]?\d(?:[\d.,'’ ]*\d)?\)?")
_FIGURE = re.compile(r"[^\w]*(?:[A-Z]{1,3}\W{1,2}|[A-Z]{3})?\d[\d\W]*(?:[eE][-+]?\d+|[^\W\d]{1,4}\W?)?")
_YEAR = re.compile(r"(?:19|20)\d\d")
_PERIOD = re.compile(r"(?:19|20)\d\d(?:[-/–]\d{1,4}){0,2}|\d\d?[-/.]\d\d?[-/.]\d{2,4}|\d\d?/\d{4}|\d\d?:\d\d")
# What people write in place of a missing figure. It is neither a figure nor a column's name.
_PLACEHOLDER = re.compile(r"[-–—?.…*]+|n/a|n\.a\.|#\w+[/!?]\w*!?|nan|null|nil|none|unknown|tb[acd]|poa", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    """The header of a table.

    Attributes:
        labels: Each column's name, or "" if it has none.
        height: How many rows the header takes.
        figure_shapes: For each named column of amounts or dates, the patterns of its values.
        is_certain: The file sets the header apart, or its labels are common names of columns.
        body: The first rows below it.
        may_be_a_form: It stands out, but so does the first line of a form.
        has_doubtful_corner: The first label may name the rest of its own row, and not the column below it.
    """

    labels: list[str]
    height: int
    figure_shapes: dict[int, set[str]]
    is_certain: bool
    body: Sequence[Row]
    may_be_a_form: bool = False
    has_doubtful_corner: bool = False

    def fits(self, row: Row, *, after_title: bool = False) -> bool:
        """Whether a row that is set apart from the table still belongs under this header."""
        if row.is_header or row.width > len(self.labels):
            return False
        if not self.figure_shapes:
            return not after_title and not row.is_bold and 2 * len(row.filled) > sum(map(bool, self.labels))
        if row.width < len(self.labels) and row.width <= max(self.figure_shapes):
            return False
        matches = []
        for column, shapes in self.figure_shapes.items():
            matches += [_shape(value) in shapes for value in _values([row.cell(column)])]
        return any(matches) or not matches

    def shares_a_value(self, row: Row) -> bool:
        """Whether any cell of a row repeats one of the first values of its column."""
        others = [other for other in self.body if other is not row]
        return any(other.cell(column) == row.cells[column] for other in others for column in row.filled)

    @cached_property
    def _periods(self) -> dict[int, str]:
        """The labels that are years or dates, by their columns."""
        return {column: label for column, label in enumerate(self.labels) if _PERIOD.fullmatch(label)}

    def is_succeeded_by(self, row: Row) -> bool:
        """Whether a row names other years or dates in place of this header's, as next week's rota does."""
        if len(self._periods) < 2:
            return False
        steps: set[int] = set()  # how many years later each column is
        for column, label in self._periods.items():
            cell = row.cell(column)
            if not cell and steps:
                continue  # The last block may be shorter.
            if not _PERIOD.fullmatch(cell) or _shape(cell) != _shape(label):
                return False
            if _YEAR.fullmatch(label) and _YEAR.fullmatch(cell):
                steps.add(int(cell) - int(label))
            elif _shape(cell) in self.figure_shapes.get(column, ()):
                return False
            else:
                steps.add(0)
        has_several = sum(bool(row.cell(column)) for column in self._periods) > 1
        return has_several and len(steps) == 1 and abs(steps.pop()) <= _MOST_YEARS_APART

    def is_interrupted_by(self, row: Row) -> bool:
        """Whether a row has words wherever figures belong, and so may head another table."""
        if len(self.figure_shapes) < 2 and not row.is_bold:
            return False
        for column in self.figure_shapes:
            if not row.cell(column)[:1].isalpha():
                return False
        return not any(map(is_figure, row.cells))

    def is_unlike(self, row: Row) -> bool:
        """Whether a row of words is not written as this header is, and so is no second header."""
        names = [cell for cell in row.cells if cell]
        if len(set(names)) < len(names):
            return True
        return any(name[0].islower() for name in names) and not any(label[:1].islower() for label in self.labels)


def is_figure(cell: str) -> bool:
    """Whether a cell is a number, an amount with its unit, a date or a time."""
    return len(cell) < 40 and _FIGURE.fullmatch(cell) is not None


def may_be_a_later_header(row: Row, above: Row) -> bool:
    """Whether a bold row has units, such as "2 hours", under plain figures. It may as well be a total."""
    if not row.is_bold or not any(map(is_figure, row.cells)):
        return False
    columns = [column for column, cell in enumerate(above.cells) if is_figure(cell) and not _has_letters(cell)]
    return len(columns) > 1 and all(_has_letters(row.cell(column)) for column in columns)


def find_header(rows: Sequence[Row]) -> Header | None:
    """The header that these rows open with, or None if that is in doubt."""
    declared = len(list(takewhile(lambda row: row.is_header, rows)))
    if 0 < declared <= MAX_HEADER_ROWS and declared < len(rows):
        labels = _stack_labels([row.spread() for row in rows[:declared]])
        body = rows[declared:]
        return Header(labels, declared, _figure_shapes(labels, body), is_certain=True, body=body)
    for height in range(1, min(MAX_HEADER_ROWS, len(rows))):
        levels = _header_levels(rows[:height])
        if levels is None:
            break
        header = _judge(levels, rows[:height], rows[height:])
        if header and not _has_subheadings(rows[height - 1], rows[height], rows[height + 1 :]):
            return header
    return None


def _header_levels(rows: Sequence[Row]) -> list[list[str]] | None:
    """Each row's text for each column, or None if the rows do not form one header."""
    levels = [row.spread() for row in rows]
    for level, (upper, lower) in enumerate(pairwise(rows)):
        if upper.joined:
            continue
        names = [cell for cell in lower.cells if cell]
        stub = upper.filled[0]
        if len(set(names)) == len(names) and lower.cell(stub) not in ("", upper.cell(stub)):
            return None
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
        if not body or lower.filled[0] <= stub or not any(map(_has_letters, _values(lower.cells))):
            return False
        return all(is_figure(body[0].cell(column)) for column in lower.filled)
    if stub == lower.filled[0] and body and all(row.filled[0] < stub for row in body):
        return True  # Both rows leave the corner above the rows' names empty.
    return lower.is_bold or stub > lower.filled[0] or lower.cell(stub) in ("", upper.cell(stub))


def _stack_labels(levels: list[list[str]]) -> list[str]:
    labels = []
    for column in range(max(map(len, levels))):
        parts = [level[column] for level in levels if column < len(level) and level[column]]
        labels.append(" / ".join(dict.fromkeys(parts)))
    return labels


def _judge(levels: list[list[str]], top: Sequence[Row], below: Sequence[Row]) -> Header | None:
    labels = _stack_labels(levels)
    body = [row for row in below if row.cells != top[0].cells and (len(row.filled) > 1 or not row.cell(0))]
    if not body or not all(_could_be_names(level, body) for level in levels):
        return None
    if 2 * sum(row.width > len(labels) for row in body) > len(body):
        return None  # The names do not cover the columns, so they may be shifted.
    figure_shapes = _figure_shapes(labels, body)
    if all(row.is_bold for row in top) and not body[0].is_bold:
        return Header(labels, len(top), figure_shapes, is_certain=True, body=body)
    words_decide = not _has_names_down_the_side(top[0], body, has_figures=bool(figure_shapes))
    has_known_names = words_decide and _are_column_names(labels)
    if not has_known_names and len(body) == 1 and 2 * len(body[0].filled) <= sum(map(bool, labels)):
        return None  # One half-empty row is no evidence.
    if not (figure_shapes or has_known_names or _stands_out_from_text(labels, body)):
        return None
    return Header(
        labels,
        len(top),
        figure_shapes,
        is_certain=has_known_names,
        body=body,
        may_be_a_form=_may_be_a_form(top[-1], body, words_decide=words_decide),
        has_doubtful_corner=len(top) == 1 and _may_be_turned(top[0], body),
    )


def _may_be_a_form(first: Row, body: list[Row], *, words_decide: bool) -> bool:
    """Whether the rows could as well be pairs of a caption and an answer, as "Name | Ann" above "Age | 34" are."""
    if first.has_caption and body[0].has_caption:
        return True
    if len(first.filled) % 2 or first.filled[0] != body[0].filled[0]:
        return False
    if words_decide and any(is_column_name(first.cells[column]) for column in first.filled[1::2]):
        return False
    return _may_be_captions(first, body, first.filled[::2])


def _are_column_names(cells: list[str]) -> bool:
    """Whether at least half the cells are common names of columns, and not only those where a form has captions."""
    filled = [cell for cell in cells if cell]
    known = [is_column_name(cell) for cell in filled]
    if 2 * sum(known) < len(known) or len(set(filled)) < len(filled):
        return False
    return any(known[1::2]) or (len(known) > 1 and known[-1])


def _has_names_down_the_side(first: Row, body: list[Row], *, has_figures: bool) -> bool:
    """Whether the words point both ways, as in "Department | Sales" above "Staff | 12" and "Budget | 400"."""
    names = sum(is_column_name(row.cell(first.filled[0])) for row in body)
    if not has_figures:
        return names > 0 and len(body) < _TOO_MANY_FOR_A_FORM
    return len(first.filled) == 2 and 2 * names >= len(body)


def _may_be_turned(first: Row, body: list[Row]) -> bool:
    """Whether the names could as well run down the side, as in "Name | Ann | Bo" above "Age | 34 | 41"."""
    side = first.filled[0]
    if len(first.filled) < 3 or not _may_be_captions(first, body, [side]):
        return False
    answers = [_values(row.cells[side + 1 :]) for row in body]
    return max(map(len, answers)) > 1 and all(len(set(map(is_figure, row))) <= 1 for row in answers)


def _may_be_captions(first: Row, body: list[Row], columns: list[int]) -> bool:
    """Whether these columns are as a form's captions are: a few words, all different, and written alike."""
    if len(body) * len(columns) >= _TOO_MANY_FOR_A_FORM:
        return False
    for column in columns:
        captions = _values([row.cell(column) for row in body])
        if not captions or any(map(is_figure, captions)) or len(set(captions)) < len(captions):
            return False
    first_caption = body[0].cell(columns[0])
    return not any(has_case("".join(first.cells)) and not has_case(first_caption) for has_case in _CASES)


def _could_be_names(cells: list[str], body: list[Row]) -> bool:
    """False if any cell looks like one more value of its column."""
    periods = [cell for cell in dict.fromkeys(cells) if _PERIOD.fullmatch(cell)]
    years = [int(cell) for cell in periods if _YEAR.fullmatch(cell)]
    if any(abs(first - second) > _MOST_YEARS_APART for first, second in pairwise(years)):
        return False
    for column, cell in enumerate(cells):
        if not cell:
            continue
        values = _values([row.cell(column) for row in body])
        if len(cell) > _LONGEST_LABEL or _PLACEHOLDER.fullmatch(cell) or cell in values:
            return False
        if cell.endswith(":") and any(value.endswith(":") for value in values):
            return False  # the captions of a form
        has_digits = _shape(cell) != cell
        if has_digits and _has_letters(cell[:2]) and {value[:2] for value in values} == {cell[:2]}:
            return False  # one more code, such as "0xff"
        if cell in periods:
            if len(periods) < 2 or 2 * sum(bool(_PERIOD.fullmatch(value)) for value in values) > len(values):
                return False
        elif has_digits and (not _has_letters(cell) or _shape(cell) in map(_shape, values)):
            return False
    return True


def _figure_shapes(labels: list[str], body: Sequence[Row]) -> dict[int, set[str]]:
    """The patterns in each named column that holds figures from its first row on."""
    is_pair = sum(map(bool, labels)) <= 2
    shapes = {}
    for column, label in enumerate(labels):
        values = _values([row.cell(column) for row in body])
        if not label or not values or not is_figure(values[0]):
            continue
        figures = [value for value in values if is_figure(value)]
        if is_figure(label) and any(map(_has_letters, figures)):
            continue
        if is_pair:
            # Two columns may be a form, whose answers are of many kinds: an age, a date, a town.
            figures = [value for value in figures if _shape(value) == _shape(values[0])]
        if len(figures) >= 0.75 * len(values):
            shapes[column] = set(map(_shape, figures))
    return shapes


def _stands_out_from_text(labels: list[str], body: list[Row]) -> bool:
    """Whether the labels are clearly unlike columns that hold no figures."""
    names = [label for label in labels if label]
    if len(set(names)) < len(names):
        return False
    if not labels[0] and len(names) == len(labels) - 1 >= 2 and all(row.cell(0) for row in body):
        return True  # an empty corner above the rows' names
    for has_case in _CASES:
        if all(map(has_case, names)) and not any(has_case(row.cell(row.filled[0])) for row in body):
            return True
    chances = []
    for column, label in enumerate(labels):
        values = _values([row.cell(column) for row in body])
        if label and values:
            chances.append(_chance_of_being_a_value(label, values))
    return prod(sorted(chances)[:2]) <= _UNLIKELY  # Over many columns, any row has something odd.


def _chance_of_being_a_value(label: str, values: list[str]) -> float:
    """How often a value would be as unlike the rest of its column as this label is."""
    if set.intersection(*map(_features, values)) - _features(label):
        return 1 / (len(values) + 1)
    # The label is new to the column. That happens as often as values occur only once.
    seen_once = sum(count == 1 for count in Counter(values).values())
    return (seen_once + 1) / (len(values) + 1)


def _features(cell: str) -> set[str]:
    """What values of one kind have in common: digits, spaces, signs such as "@", or a small first letter."""
    features = {character for character in _shape(cell) if not character.isalpha()}
    if cell[0].islower():
        features.add("lower case")
    return features


def _values(cells: list[str]) -> list[str]:
    return [cell for cell in cells if cell and not _PLACEHOLDER.fullmatch(cell)]


def _shape(cell: str) -> str:
    """The cell with each number replaced by one sign, so that "12 kg" and "1.5 kg" are alike."""
    return _DIGITS.sub("\0", cell)


def _has_letters(cell: str) -> bool:
    return any(map(str.isalpha, cell))
