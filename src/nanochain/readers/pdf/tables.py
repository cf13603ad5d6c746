"""Finding the tables among a page's segments, by how they line up. A PDF does not say where its tables are."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate, groupby, pairwise
from math import inf
from operator import attrgetter
from statistics import median

from nanochain.readers.pdf.objects import Rule, VerticalRule, rules_between
from nanochain.readers.pdf.segments import CELL_GAP, Segment
from nanochain.readers.pdf.spelling import LINE_END_HYPHEN
from nanochain.readers.tables import format_table
from nanochain.readers.tables.grid import Row
from nanochain.readers.tables.headers import is_figure

# Distances are in ems, that is, font sizes.
_SAME_LINE = 0.35
_OVERLAPPING_LINES = 0.8
_WIDEST_ROW_GAP = 6
_WIDEST_LINE_GAP = 1.45
_MOST_LINES_BETWEEN_ROWS = 6
_MOST_LINES_IN_A_ROW = 7  # of short cells; more are rows of their own
_MOST_COLUMNS = 60
_WIDEST_SPACE = 4  # points, inside a heading
_BORDER_WIDTH = 3  # points, with room for borders that are slightly out of line

_CURRENCY = re.compile(r"\(?[A-Z]{0,2}[$€£¥₹₩₽₺]\(?")
_SIGN = re.compile("[$€£¥]")
_LIST_MARKER = re.compile(r"[^\w\s—–%)-]|[o–-]|\(?(?:\d{1,2}|[a-zA-Z]|[ivx]{1,4})[.)]|\[\d+\]|\^\(?\w{1,2}\)?")
# Between two amounts, unless they are the ends of a range, and before a sign that ends a segment.
_BEFORE_CURRENCY = re.compile(r"(?:(?<=[\d)%])|(?<=^[—–-])|(?<=\$[—–-])) ?(?=[$€£¥] ?[\d(—–-])|(?<=[^A-Z(])(?=[$€£¥]$)")
_YEAR = re.compile(r"(?:19|20)\d\d(?: ?[-–/] ?\d{2,4})?(?: ?\^?\(.*\)|\^\S+|\*)?")
_MISSING_VALUE = re.compile(r"\W*(?:N/?[AM]|n/[am])?\W*")
_TWO_FIGURES = re.compile(r"[\W\d]*\d\W* \W*\d[\W\d]*")
_NAME = re.compile(r"[^\d(),]*")
_SUFFIX = re.compile(r"[)%]+|\^\S+")
_DOT_LEADER = re.compile(r"(?: ?[.·…]){4,}")
_ONLY_FIRST_CELL = re.compile(r"^([^|\n]+) \|(?: \|)*$", re.MULTILINE)
_LEFT, _RIGHT, _Y, _SIZE = map(attrgetter, ("left", "right", "y", "size"))

Line = list[Segment]  # from left to right
PlacedLine = list[tuple[range, Segment]]  # each cell, with the columns that it is in


@dataclass(eq=False)
class Table:
    """A table's text, and the segments that it stands for."""

    text: str
    segments: list[Segment]


@dataclass(slots=True)
class _Column:
    left: float
    right: float
    lines: set[int] = field(default_factory=set)  # those that have a cell in it
    figures: int = 0


def is_prose(segment: Segment) -> bool:
    """Whether a segment is too long to be an ordinary cell."""
    return segment.text.count(" ") >= 5 or segment.right - segment.left > 18 * segment.size > 0


def is_table_of_figures(segments: list[Segment]) -> bool:
    """Whether most of the lines that these segments make have a name and then figures."""
    lines = by_lines(segments)
    rows = sum(_has_values(line) and not _is_value(line[0].text) for line in lines)
    return rows > 1 and 2 * rows >= len(lines)


def find_tables(
    segments: list[Segment], rules: list[Rule], vertical_rules: list[VerticalRule], right_to_left: bool
) -> list[Table]:
    """The tables among segments whose `start` is their place in the order of drawing."""
    drawn_lines = by_lines(segments)
    lines = [_cells(line, vertical_rules) if len(line) > 1 else line for line in drawn_lines]
    tables = []
    regions = list(_regions(lines))
    while regions:
        first, last = regions.pop()
        drawn = [segment for line in drawn_lines[first:last] for segment in line]
        gutter = _find_gutter(lines[first:last])
        if gutter is not None:
            left = [segment for segment in drawn if segment.left < gutter]
            for side in (left, [segment for segment in drawn if segment.left > gutter]):
                prose = "\n".join(" ".join(segment.text for segment in line) for line in by_lines(side))
                tables += find_tables(side, rules, vertical_rules, right_to_left) or [Table(prose, side)]
            continue
        boxed = _fill_boxes(lines[first:last], vertical_rules)
        rows = _grid(boxed or lines[first:last], rules)
        gaps = [upper[0].y - lower[0].y for upper, lower in pairwise(lines[first:last])]
        if not rows:
            if max(gaps) > 1.5 * median(gaps):  # It may be two tables with different columns.
                middle = first + 1 + gaps.index(max(gaps))
                regions += [(start, end) for start, end in ((first, middle), (middle, last)) if end - start > 1]
            continue
        merged = [row.cells[column] for row in rows for column in row.joined]
        if boxed and merged and not any(merged) and not right_to_left:
            text = format_table(rows)  # Only borders show for certain which cells are merged.
        else:
            may_label = not right_to_left and not _may_start_header(lines[first - 1] if first else [], drawn)
            may_label = may_label and max(gaps) < 3 * median(gaps)  # A wider one may part two tables.
            text = _table_text(rows, may_label and _has_clear_header(rows), right_to_left)
        tables.append(Table(text, drawn))
    return tables


def by_lines(segments: list[Segment]) -> list[Line]:
    """The upright segments, line by line from the top."""
    lines: list[Line] = []
    for segment in sorted(filter(_SIZE, segments), key=_Y, reverse=True):
        if lines and lines[-1][0].y - segment.y < _SAME_LINE * segment.size:
            lines[-1].append(segment)
        else:
            lines.append([segment])
    return [sorted(line, key=_LEFT) if len(line) > 1 else line for line in lines]


def _cells(line: Line, borders: list[VerticalRule]) -> Line:
    """Join what is set apart but belongs together: a currency and its amount, a bullet and its item, a sentence."""
    signs_lead = not _CURRENCY.fullmatch(line[-1].text[-1:])  # unlike in "12,50 €"
    if signs_lead and any(_SIGN.search(segment.text, 1) for segment in line):
        line = [part for segment in line for part in _cut_before_currencies(segment)]
    cells = [line[0]]
    for segment in line[1:]:
        last = cells[-1]
        gap = (segment.left - last.right) / segment.size
        is_marker = gap < 4 and _LIST_MARKER.fullmatch(last.text) and (len(cells) == 1 or is_prose(segment))
        if signs_lead and len(last.text) <= 4 and _CURRENCY.fullmatch(last.text):
            cells[-1] = replace(segment, text=last.text + segment.text)
        elif gap < 4 and _SUFFIX.fullmatch(segment.text) and (gap < 2 or is_figure(last.text)):
            cells[-1] = replace(last, text=last.text + segment.text)
        elif (is_marker and not is_figure(segment.text)) or _goes_on(last, segment, gap, borders):
            cells[-1] = replace(last, text=f"{last.text} {segment.text}", right=max(last.right, segment.right))
        else:
            cells.append(segment)
    return cells


def _cut_before_currencies(segment: Segment) -> Line:
    """A currency sign at the left of its cell may nearly touch the text of the cell before."""
    text = segment.text
    if not _SIGN.search(text, 1) or (any(map(str.isalpha, text)) and not _CURRENCY.fullmatch(text[-1])):
        return [segment]
    parts: Line = []
    left = segment.left
    for part in _BEFORE_CURRENCY.split(text):
        width = (segment.right - segment.left) * len(part) / len(text)
        starts_cell = segment.starts_cell or bool(parts)
        parts.append(replace(segment, text=part.strip(), left=left, right=left + width, starts_cell=starts_cell))
        left += width
    return parts


def _goes_on(last: Segment, segment: Segment, gap: float, borders: list[VerticalRule]) -> bool:
    """Whether a narrow gap is only a space. In prose, a word may start at the same place as others by chance."""
    if gap > CELL_GAP or _CURRENCY.fullmatch(segment.text):
        return False
    if gap < 0.4 and not segment.starts_cell:
        return True
    if is_figure(last.text) or _is_value(segment.text) or rules_between(borders, last.right, segment.left, segment.y):
        return False
    return is_prose(last) or is_prose(segment) or segment.text[:1].islower()


def _is_value(cell: str) -> bool:
    """Whether a cell is a figure or stands for a missing one. A year is more likely a heading."""
    return (is_figure(cell) and not _YEAR.fullmatch(cell)) or _MISSING_VALUE.fullmatch(cell) is not None


def _regions(lines: list[Line]) -> Iterator[tuple[int, int]]:
    """The first and last line of each stretch that may be a table: lines of several cells, and those between."""
    groups: list[list[int]] = []
    for number, line in enumerate(lines):
        if len(line) < 2:
            continue
        if not groups or not _are_one_table(lines[groups[-1][-1] : number + 1]):
            groups.append([])
        groups[-1].append(number)
    end = 0
    for group in (group for group in groups if len(group) > 1):
        first, last = group[0], group[-1] + 1
        orders = [cell.start for line in lines[first:last] for cell in line]
        drawn = range(min(orders), max(orders))
        while first > end and _belongs(lines[first - 1], lines[first], drawn):
            first -= 1
        while last < len(lines) and _belongs(lines[last], lines[last - 1], drawn, lines[first][0].right):
            last += 1
        end = last
        yield first, last


def _belongs(line: Line, neighbour: Line, drawn: range, labels_end: float = inf) -> bool:
    """Whether a single cell at a table's edge was drawn amid it, goes on with its last cell, or is a total."""
    cell, last = line[0], neighbour[-1]
    distance = abs(cell.y - neighbour[0].y) / cell.size
    goes_on = is_figure(cell.text) or (cell.start == last.start + 1 and abs(cell.left - last.left) < cell.size)
    is_inside = cell.start in drawn and distance < _WIDEST_LINE_GAP
    return len(line) == 1 and (is_inside or (goes_on and cell.left >= labels_end and distance <= 2))


def _are_one_table(lines: list[Line]) -> bool:
    """Whether the first and last of these lines are rows of one table, given the single cells between them."""
    above, *between, below = lines
    if len(between) > _MOST_LINES_BETWEEN_ROWS:
        return False
    if any(upper[0].y - lower[0].y > _WIDEST_ROW_GAP * upper[0].size for upper, lower in pairwise(lines)):
        return False
    for [cell] in between:
        ends_table = _crosses(cell, above) and (_has_values(above) or _crosses(cell, below))
        if is_prose(cell) and (ends_table or (cell.text.endswith((".", ":")) and _crosses(cell, below))):
            return False
    # Another table's header is set apart, and has only words or years where the row above has figures.
    is_set_apart = between or above[0].y - below[0].y > 1.9 * below[0].size or all(map(is_prose, below))
    return not (is_set_apart and _has_values(above) and not any(_is_value(cell.text) for cell in below[1:]))


def _has_values(line: Line) -> bool:
    return 2 * sum(_is_value(cell.text) for cell in line[1:]) >= max(len(line) - 1, 1)


def _crosses(cell: Segment, line: Line) -> bool:
    return sum(cell.left < other.right and other.left < cell.right for other in line) > 1


def _find_gutter(lines: list[Line]) -> float | None:
    """The x of a gap that has a table or a column of prose of its own on each side."""
    cells = sorted((cell for line in lines for cell in line), key=_LEFT)
    if sum(cell.text[:1].isalpha() for line in lines for cell in line[1:]) < 2:  # Each side needs words of its own.
        return None
    for end, cell in zip(accumulate((max(cell.left, cell.right) for cell in cells), max), cells[1:], strict=False):
        if cell.left > end + cell.size:
            left = [part for line in lines if (part := [each for each in line if each.left <= end])]
            right = [part for line in lines if (part := [each for each in line if each.left > end])]
            if _are_apart(left, right):
                return (end + cell.left) / 2
    return None


def _are_apart(left: list[Line], right: list[Line]) -> bool:
    """Whether two halves are read one after the other. So they are drawn, or else they are alike in form."""
    first, second = ([cell.start for line in half for cell in line] for half in (left, right))
    if first != sorted(first) or second != sorted(second):
        return False
    if max(first) < min(second):
        return all(_is_running_text(half) or _has_row_names(half) for half in (left, right))
    if _is_running_text(left) and _is_running_text(right):
        return all(abs(one - other) == 1 for one, other in zip(first, second, strict=False))
    has_same_header = [cell.text for cell in left[0]] == [cell.text for cell in right[0]]
    return has_same_header and _has_row_names(left) and _has_row_names(right)


def _is_running_text(lines: list[Line]) -> bool:
    is_prose_throughout = len(lines) > 1 and all(line[0].text.count(" ") > 2 for line in lines[:-1])
    going_on = sum(line[0].text[:1].isalpha() and not line[0].text[:1].isupper() for line in lines[1:])
    return is_prose_throughout and 2 * going_on >= len(lines) - 1 and max(map(len, lines)) == 1


def _has_row_names(lines: list[Line]) -> bool:
    rows = [line for line in lines if len(line) > 1]
    return len(rows) > 1 and 2 * sum(_is_value(row[0].text) for row in rows) < len(rows)


def _fill_boxes(lines: list[Line], rules: list[VerticalRule]) -> list[Line]:
    """The cells, widened to their borders. Nothing, unless there are borders between all of them."""
    widened = []
    for line in lines:
        borders = rules_between(rules, -inf, inf, line[0].y + 0.3 * line[0].size)
        boxes = [bisect_right(borders, (cell.left + cell.right) / 2) for cell in line]
        if len(set(boxes)) < len(line):
            return []
        cells = []
        for box, cell in zip(boxes, line, strict=True):
            if 0 < box < len(borders):
                left = min(cell.left, borders[box - 1] + _BORDER_WIDTH)
                cell = replace(cell, left=left, right=max(cell.right, borders[box] - _BORDER_WIDTH))
            cells.append(cell)
        widened.append(cells)
    return widened


def _grid(lines: list[Line], rules: list[Rule]) -> list[Row]:
    """The rows. There are none if the cells do not line up as a table's do."""
    columns = _columns(lines)
    widest = max(map(len, lines))
    if not 2 <= len(columns) <= min(2 * widest + 1, _MOST_COLUMNS):
        return []
    placed = [[(_span(cell, columns), cell) for cell in line] for line in lines]
    misfits = 0
    for line in (line for line in placed if len(line) > 1):
        misfits += sum(len(span) > 1 for span, _ in line) + len(line) - len({span.start for span, _ in line})
    cell_count = sum(map(len, lines))
    if misfits > 0.3 * cell_count or sum(len(column.lines) > 1 for column in columns) < 2:
        return []
    if cell_count < 0.3 * len(lines) * len(columns) and widest < 0.7 * len(columns):  # the labels of a chart
        return []
    rows = _rows(placed, len(columns), rules)
    full_rows = [row for row in rows if len(row.cells) - row.cells.count("") > 1]
    has_figures = any(2 * column.figures >= len(column.lines) > 1 for column in columns[1:])
    return rows if len(full_rows) >= (2 if len(columns) > 2 or has_figures else 3) else []


def _columns(lines: list[Line]) -> list[_Column]:
    """Narrow cells are placed first, so that one that spans several columns does not join them."""
    # Lines that overlap count as one, as when a heading is centred beside one of two lines.
    steps = (upper[0].y - lower[0].y >= _OVERLAPPING_LINES * upper[0].size for upper, lower in pairwise(lines))
    levels = list(accumulate(steps, initial=0))
    cells = [(cell, level) for level, line in zip(levels, lines, strict=True) for cell in line]
    cells_at = Counter(level for _, level in cells)
    columns: list[_Column] = []
    for cell, level in sorted(cells, key=lambda pair: pair[0].right - pair[0].left):
        first, end = _overlapped(cell, columns)
        is_alone = cells_at[level] == 1
        if end - first > 1 or (is_alone and end - first != 1):
            continue
        if end <= first:
            columns.insert(first, _Column(cell.left, cell.right))
        column = columns[first]
        if not is_alone:
            column.left, column.right = min(column.left, cell.left), max(column.right, cell.right)
        column.lines.add(level)
        column.figures += is_figure(cell.text)
    body = next((number for number, line in enumerate(lines) if _has_values(line)), 1)
    in_rows = [cell for cell, level in cells if cells_at[level] > 1]
    for left, right in pairwise(list(columns)):  # Cells that are aligned in different ways may not overlap.
        if left.lines.isdisjoint(right.lines) and _are_one_column(left, right, in_rows):
            _merge(left, right, columns)
    _put_headings_over_values(columns, levels[body])
    return columns


def _are_one_column(left: _Column, right: _Column, cells: list[Segment]) -> bool:
    has_words = 2 * left.figures < len(left.lines) or 2 * right.figures < len(right.lines)
    is_bridged = any(cell.left < left.right and cell.right > right.left for cell in cells)
    return right.left - left.right < cells[0].size or (has_words and is_bridged)


def _overlapped(cell: Segment, columns: list[_Column]) -> tuple[int, int]:
    return bisect_right(columns, cell.left, key=_RIGHT), bisect_left(columns, cell.right, key=_LEFT)


def _merge(column: _Column, into: _Column, columns: list[_Column]) -> None:
    into.left, into.right = min(into.left, column.left), max(into.right, column.right)
    into.lines |= column.lines
    into.figures += column.figures
    columns.remove(column)


def _put_headings_over_values(columns: list[_Column], first_body_line: int) -> None:
    """Join each column that holds only headings to a neighbour that has none at their height.

    A heading is centred in its cell, and a short figure stands at the right, so they need not overlap.
    """
    for column in [column for column in columns if max(column.lines) < first_body_line]:
        index = columns.index(column)
        neighbours = columns[max(index - 1, 1) : index + 2]
        free = [other for other in neighbours if other.lines.isdisjoint(column.lines)]
        free = free or [other for other in columns[index + 1 : index + 2] if other.left - column.right < _WIDEST_SPACE]
        if free and index:
            other = min(free, key=lambda other: max(other.left - column.right, 3 * (column.left - other.right)))
            _merge(column, other, columns)


def _span(cell: Segment, columns: list[_Column]) -> range:
    """The columns that a cell overlaps, or else the nearest. A figure that only strays over an edge is in one."""
    first, end = _overlapped(cell, columns)
    if end - first == 1:
        return range(first, end)
    overlaps = [min(cell.right, column.right) - max(cell.left, column.left) for column in columns]
    if end > first:
        is_merged = cell.left <= columns[first].left + 1 and cell.right >= columns[end - 1].right - 1
        if is_merged or not is_figure(cell.text) or max(overlaps) <= 0.5 * (cell.right - cell.left):
            return range(first, end)
    nearest = overlaps.index(max(overlaps))
    return range(nearest, nearest + 1)


def _rows(lines: list[PlacedLine], width: int, rules: list[Rule]) -> list[Row]:
    """Lines are one row if the drawing goes back up among them, as it does after a cell of several lines."""
    orders = [[cell.start for _, cell in line] for line in lines]
    earliest_below = list(accumulate(map(min, reversed(orders)), min))[::-1]
    groups = [[lines[0]]]
    for line, earliest, latest_above in zip(
        lines[1:], earliest_below[1:], accumulate(map(max, orders), max), strict=False
    ):
        if earliest >= latest_above and not _continues_row(line, groups[-1]):
            groups.append([])
        groups[-1].append(line)
    return [_row(part, width) for group in groups for part in _separate_rows(group, rules, len(lines))]


def _separate_rows(lines: list[PlacedLine], rules: list[Rule], table_lines: int) -> list[list[PlacedLine]]:
    """The rows among lines that were drawn out of order. They may be one row whose cells have several lines."""
    if len(lines) == 1:
        return [lines]
    full = [line for line in lines if len(line) > 1]
    cells = [cell for line in lines for _, cell in line]
    is_list = len(full) > _MOST_LINES_IN_A_ROW and 10 * sum(map(is_prose, cells)) < len(cells) and len(full[0]) > 2
    if is_list or max(_figure_columns(full).values(), default=0) >= (2 if len(lines) >= table_lines - 1 else 3):
        return [[line] for line in lines]
    rows = [[lines[0]]]
    for line in lines[1:]:
        if len(line) > 1 and _starts_row(line, rows[-1], rules):
            rows.append([])
        rows[-1].append(line)
    return rows if max(map(len, rows)) <= _MOST_LINES_IN_A_ROW else [lines]


def _starts_row(line: PlacedLine, row: list[PlacedLine], rules: list[Rule]) -> bool:
    """Whether a line is below a wide gap or a border, or has a figure where the row has one already."""
    first_span, first = line[0]
    above = row[-1][0][1].y
    is_set_apart = first_span.start == 0 and above - first.y > _WIDEST_LINE_GAP * first.size
    if is_set_apart or _figure_columns([line]) & _figure_columns(row):
        return True
    borders = rules[bisect_left(rules, (first.y + 0.6 * first.size,)) : bisect_left(rules, (above,))]
    middles = [(cell.left + cell.right) / 2 for _, cell in line]
    return sum(any(rule.left < middle < rule.right for rule in borders) for middle in middles) > 1


def _figure_columns(lines: list[PlacedLine]) -> Counter[int]:
    return Counter(span.start for line in lines for span, cell in line if is_figure(cell.text))


def _continues_row(line: PlacedLine, row: list[PlacedLine]) -> bool:
    """Whether a line goes on with a label that is all of the row so far, or with the cell that was drawn last."""
    span, cell = line[0]
    if len(row[-1]) == 1 and row[-1][0][1].y - cell.y < _OVERLAPPING_LINES * cell.size:
        return True  # A value that is centred on a label of two lines lies half a line below the first.
    if span.start == 0:
        last = row[-1][0][1]
        is_label = all(len(above) == 1 and above[0][0].start == 0 for above in row)
        goes_on = is_label and cell.text[:1].islower() and not last.text.endswith(":")
    else:
        last_span, last = max((placed for above in row for placed in above), key=lambda placed: placed[1].start)
        goes_on = len(line) == 1 and span.start == last_span.start and not is_figure(cell.text)
    return goes_on and last.y - cell.y < _WIDEST_LINE_GAP * cell.size


def _row(lines: list[PlacedLine], width: int) -> Row:
    cells = [""] * width
    covered: set[int] = set()
    for line in lines:
        for span, cell in line:
            text = _DOT_LEADER.sub("", cell.text) if "." in cell.text else cell.text
            before = cells[span.start]
            if before and not before.endswith(LINE_END_HYPHEN):
                before += " "
            cells[span.start] = before + text
            covered.update(span[1:])
    cells = [cell[:-1] + "-" if cell.endswith(LINE_END_HYPHEN) else cell for cell in cells]
    return Row(cells, covered)


def _may_start_header(above: Line, table: list[Segment]) -> bool:
    """Whether the line above a table may hold the first words of its headings."""
    left, top, size = min(segment.left for segment in table), table[0].y, table[0].size
    return bool(above) and above[0].y - top < 2 * size and above[-1].left > left + 5 * size


def _has_clear_header(rows: list[Row]) -> bool:
    """Whether the first row names the columns of all the others, beyond doubt."""
    names = rows[0].cells[1:]
    body = [list(filter(None, row.cells[1:])) for row in rows[1:] if any(row.cells[1:])]
    if len(body) < 2 or any(row.joined for row in rows) or any(map(_is_value, names)) or len(set(names)) < len(names):
        return False
    for has_values, section in groupby(rows[1:], key=lambda row: any(row.cells[1:])):
        # A heading over no values may be a part of the next one, and rows below a title may be another table.
        if has_values and not all(map(any, zip(*(row.cells for row in section), strict=True))):
            return False
    # A row with no figure may be the header of another table, and figures that ran together may be in other columns.
    return all(any(map(_is_value, values)) and not any(map(_TWO_FIGURES.fullmatch, values)) for values in body)


def _table_text(rows: list[Row], has_header: bool, right_to_left: bool) -> str:
    """Plain rows, or each value with its heading where empty cells make places hard to count."""
    plain = format_table([row.cells[::-1] if right_to_left else row.cells for row in rows], header_rows=0)
    plain = _ONLY_FIRST_CELL.sub(r"\1", plain)
    if not has_header or not any(any(row.cells[1:]) and not all(row.cells[1:]) for row in rows):
        return plain
    corner = ""
    if not _NAME.fullmatch(rows[0].cells[0]):  # such as "(in millions)" or a date, which is no name for the rows
        corner, rows[0].cells[0] = rows[0].cells[0], ""
    labelled = f"{corner} {format_table(rows, header_rows=1)}".strip()
    return labelled if len(labelled) < max(1.5 * len(plain), 3000) else plain
