"""Finding the tables among a page's segments, by how they line up. A PDF does not say where its tables are."""

import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

from nanochain.text.readers.pdf_hyphens import LINE_END_HYPHEN
from nanochain.text.readers.pdf_segments import Segment
from nanochain.text.readers.table_grid import Row
from nanochain.text.readers.table_headers import is_figure
from nanochain.text.readers.tables import format_table

# Distances are in ems, that is, font sizes.
_SAME_LINE = 0.35
_WIDEST_ROW_GAP = 4
_WIDEST_LINE_GAP = 1.45
_MOST_LINES_BETWEEN_ROWS = 6
_MOST_LINES_IN_A_ROW = 7  # of short cells; more are rows of their own
_MOST_COLUMNS = 60

_CURRENCY = re.compile(r"\(?[A-Z]{0,2}[$€£¥₹₩₽₺]\(?")
_LIST_MARKER = re.compile(r"[^\w\s—–%)-]|[o–-]|\(?(?:\d{1,2}|[a-zA-Z]|[ivx]{1,4})[.)]|\[\d+\]|\^\(?\w{1,2}\)?")
_SUFFIX = re.compile(r"[)%]+|\^\S+")
_DOT_LEADER = re.compile(r"(?: ?[.·…]){4,}")
_ONLY_FIRST_CELL = re.compile(r"^([^|\n]+?)(?: \|)+$", re.MULTILINE)

Line = list[Segment]  # from left to right


@dataclass(eq=False)
class Table:
    """A table's text, its top line's height, and the places of its segments in the order of drawing."""

    text: str
    top: float
    orders: list[int]
    is_drawn_by_columns: bool


@dataclass(slots=True)
class _Column:
    left: float
    right: float
    lines: set[int] = field(default_factory=set)  # those that have a cell in it
    figures: int = 0


def is_prose(segment: Segment) -> bool:
    """Whether a segment is too long to be an ordinary cell."""
    return segment.text.count(" ") >= 5 or segment.right - segment.left > 18 * segment.size > 0


def find_tables(segments: list[Segment], right_to_left: bool) -> list[Table]:
    """The tables among segments whose `start` is their place in the order of drawing."""
    drawn_lines = _lines(segments)
    lines = [_cells(line) if len(line) > 1 else line for line in drawn_lines]
    tables = []
    for first, last in _regions(lines):
        grid = _grid(lines[first:last])
        if grid:
            rows, is_drawn_by_columns = grid
            orders = [segment.start for line in drawn_lines[first:last] for segment in line]
            top = max(segment.y for segment in drawn_lines[first])
            tables.append(Table(_table_text(rows, right_to_left), top, orders, is_drawn_by_columns))
    return tables


def _lines(segments: list[Segment]) -> list[Line]:
    lines: list[Line] = []
    for segment in sorted(segments, key=lambda segment: -segment.y):
        if not segment.size:
            continue
        if lines and lines[-1][0].y - segment.y < _SAME_LINE * segment.size:
            lines[-1].append(segment)
        else:
            lines.append([segment])
    for line in lines:
        if len(line) > 1:
            line.sort(key=lambda segment: segment.left)
    return lines


def _cells(line: Line) -> Line:
    """Join what is set apart but belongs together: a currency and its amount, a bullet and its item."""
    cells = [line[0]]
    for segment in line[1:]:
        last = cells[-1]
        gap = (segment.left - last.right) / segment.size
        if len(last.text) <= 4 and _CURRENCY.fullmatch(last.text):
            cells[-1] = replace(segment, text=last.text + segment.text)
        elif gap < 2 and _SUFFIX.fullmatch(segment.text):
            cells[-1] = replace(last, text=last.text + segment.text)
        elif gap < 0.4 or (gap < 4 and _introduces(last, segment, is_first=len(cells) == 1)):
            cells[-1] = replace(last, text=f"{last.text} {segment.text}", right=max(last.right, segment.right))
        else:
            cells.append(segment)
    return cells


def _introduces(marker: Segment, item: Segment, is_first: bool) -> bool:
    if len(marker.text) > 6 or not _LIST_MARKER.fullmatch(marker.text) or is_figure(item.text):
        return False
    return is_first or is_prose(item)


def _regions(lines: list[Line]) -> Iterator[tuple[int, int]]:
    """The first and last line of each stretch that may be a table: lines of several cells, and those between."""
    groups: list[list[int]] = []
    for number, line in enumerate(lines):
        if len(line) < 2:
            continue
        if groups and _are_one_table(lines[groups[-1][-1] : number + 1]):
            groups[-1].append(number)
        else:
            groups.append([number])
    end = 0
    for group in groups:
        if len(group) < 2:
            continue
        first, last = group[0], group[-1] + 1
        orders = [cell.start for line in lines[first:last] for cell in line]
        drawn = range(min(orders), max(orders))
        while first > end and len(lines[first - 1]) == 1 and _is_inside(lines[first - 1][0], lines[first], drawn):
            first -= 1
        while last < len(lines) and len(lines[last]) == 1:
            cell = lines[last][0]
            if not _is_inside(cell, lines[last - 1], drawn) and not _ends_last_row(cell, lines[last - 1], lines[first]):
                break
            last += 1
        end = last
        yield first, last


def _are_one_table(lines: list[Line]) -> bool:
    """Whether the first and last of these lines are rows of one table, given the single cells between them."""
    above, *between, below = lines
    if len(between) > _MOST_LINES_BETWEEN_ROWS:
        return False
    if any(upper[0].y - lower[0].y > _WIDEST_ROW_GAP * upper[0].size for upper, lower in pairwise(lines)):
        return False
    for [cell] in between:
        if is_prose(cell) and (_crosses(cell, above) or cell.text.endswith((".", ":"))) and _crosses(cell, below):
            return False
    return True


def _crosses(cell: Segment, line: Line) -> bool:
    return sum(cell.left < other.right and other.left < cell.right for other in line) > 1


def _is_inside(cell: Segment, neighbour: Line, drawn: range) -> bool:
    return cell.start in drawn and abs(cell.y - neighbour[0].y) < _WIDEST_LINE_GAP * cell.size


def _ends_last_row(cell: Segment, above: Line, top: Line) -> bool:
    """Whether a single cell below a table is the next line of its last cell, or a total in one of its columns."""
    if cell.left < top[0].right or above[0].y - cell.y > 2 * cell.size:
        return False
    return is_figure(cell.text) or (cell.start == above[-1].start + 1 and abs(cell.left - above[-1].left) < cell.size)


def _grid(lines: list[Line]) -> tuple[list[Row], bool] | None:
    """The rows, and whether they were drawn column by column. None if the cells do not line up as a table's do."""
    columns = _columns(lines)
    widest = max(map(len, lines))
    if not 2 <= len(columns) <= min(2 * widest + 1, _MOST_COLUMNS):
        return None
    lefts = [column.left for column in columns]
    rights = [column.right for column in columns]
    placed = []
    misfits = 0
    for line in lines:
        cells = [(_span(cell, lefts, rights), cell) for cell in line]
        if len(line) > 1:
            misfits += sum(len(span) > 1 for span, _ in cells) + len(cells) - len({span.start for span, _ in cells})
        placed.append(cells)
    cell_count = sum(map(len, lines))
    if misfits > 0.3 * cell_count or sum(len(column.lines) > 1 for column in columns) < 2:
        return None
    rows, is_drawn_by_columns = _rows(placed, len(columns))
    full_rows = [row for row in rows if len(row.cells) - row.cells.count("") > 1]
    has_figures = any(2 * column.figures >= len(column.lines) > 1 for column in columns[1:])
    if len(full_rows) < 2 or (len(full_rows) < 3 and len(columns) < 3 and not has_figures):
        return None
    return rows, is_drawn_by_columns


def _columns(lines: list[Line]) -> list[_Column]:
    """Narrow cells are placed first, so that one that spans several columns does not join them."""
    cells = [(cell.right - cell.left, number, cell) for number, line in enumerate(lines) for cell in line]
    cells.sort(key=lambda entry: entry[0])
    columns: list[_Column] = []
    lefts: list[float] = []
    rights: list[float] = []
    bridges = []
    for _, number, cell in cells:
        first = bisect_right(rights, cell.left)
        end = bisect_left(lefts, cell.right)
        if len(lines[number]) == 1 and end - first != 1:
            continue
        if end - first > 1:
            bridges.append(cell)
            continue
        if end <= first:
            columns.insert(first, _Column(cell.left, cell.right))
            lefts.insert(first, cell.left)
            rights.insert(first, cell.right)
        column = columns[first]
        if len(lines[number]) > 1:
            column.left = lefts[first] = min(column.left, cell.left)
            column.right = rights[first] = max(column.right, cell.right)
        column.lines.add(number)
        column.figures += is_figure(cell.text)
    return _merge_columns(columns, bridges, lines[0][0].size)


def _merge_columns(columns: list[_Column], bridges: list[Segment], size: float) -> list[_Column]:
    merged = columns[:1]
    for column in columns[1:]:
        last = merged[-1]
        if last.lines.isdisjoint(column.lines) and _are_one_column(last, column, bridges, size):
            merged[-1] = _Column(last.left, column.right, last.lines | column.lines, last.figures + column.figures)
        else:
            merged.append(column)
    return merged


def _are_one_column(left: _Column, right: _Column, bridges: list[Segment], size: float) -> bool:
    """Whether neighbours that share no line are one column, whose cells are aligned in different ways."""
    if right.left - left.right < size:
        return True
    if not left.figures and (left.lines == {0} or right.lines == {0}) and left.lines != right.lines:
        return left.lines == {0} or right.left - left.right < 2 * size  # a heading beside its values
    is_bridged = any(cell.left < left.right and cell.right > right.left for cell in bridges)
    return is_bridged and (2 * left.figures < len(left.lines) or 2 * right.figures < len(right.lines))


def _span(cell: Segment, lefts: list[float], rights: list[float]) -> range:
    """The columns that a cell overlaps, or else the nearest."""
    first = bisect_right(rights, cell.left)
    end = bisect_left(lefts, cell.right)
    if first < end:
        return range(first, end)
    if first == len(lefts) or (first and cell.left - rights[first - 1] < lefts[first] - cell.right):
        first -= 1
    return range(first, first + 1)


PlacedLine = list[tuple[range, Segment]]


def _rows(lines: list[PlacedLine], width: int) -> tuple[list[Row], bool]:
    """Lines are one row if the drawing goes back up among them, as it does after a cell of several lines."""
    earliest_below = [0] * len(lines)
    earliest = 10**9
    for number in reversed(range(len(lines))):
        earliest = min(earliest, *(cell.start for _, cell in lines[number]))
        earliest_below[number] = earliest
    groups: list[list[PlacedLine]] = []
    latest = -1
    for number, line in enumerate(lines):
        if groups and (earliest_below[number] < latest or _continues_cell(line, lines[number - 1], latest)):
            groups[-1].append(line)
        else:
            groups.append([line])
        latest = max(latest, *(cell.start for _, cell in line))
    rows = []
    is_drawn_by_columns = False
    for group in groups:
        if len(group) > 1 and _are_separate_rows(group, is_whole_table=len(group) >= len(lines) - 1):
            rows += [_row([line], width) for line in group]
            is_drawn_by_columns = is_drawn_by_columns or 2 * len(group) > len(lines)
        else:
            rows.append(_row(group, width))
    return rows, is_drawn_by_columns


def _continues_cell(line: PlacedLine, above: PlacedLine, latest: int) -> bool:
    if len(line) > 1:
        return False
    [(span, cell)] = line
    last_span, last = above[-1]
    is_next = span.start == last_span.start > 0 and last.start == latest
    return is_next and last.y - cell.y < _WIDEST_LINE_GAP * cell.size and not is_figure(cell.text)


def _are_separate_rows(lines: list[PlacedLine], is_whole_table: bool) -> bool:
    full = [line for line in lines if len(line) > 1]
    figures = Counter(span.start for line in full for span, cell in line if is_figure(cell.text))
    if max(figures.values(), default=0) >= (2 if is_whole_table else 3):
        return True
    cells = [cell for line in lines for _, cell in line]
    return len(full) > _MOST_LINES_IN_A_ROW and 10 * sum(map(is_prose, cells)) < len(cells) and len(full[0]) > 2


def _row(lines: list[PlacedLine], width: int) -> Row:
    cells = [""] * width
    covered: set[int] = set()
    for line in lines:
        for span, cell in line:
            text = cell.text
            if ".." in text or ". ." in text:
                text = _DOT_LEADER.sub("", text)
            before = cells[span.start]
            if before and not before.endswith(LINE_END_HYPHEN):
                before += " "
            cells[span.start] = before + text
            covered.update(span[1:])
    return Row(
        [cell.replace(LINE_END_HYPHEN, "-") if cell.endswith(LINE_END_HYPHEN) else cell for cell in cells], covered
    )


def _table_text(rows: list[Row], right_to_left: bool) -> str:
    """Plain rows under the heading line, or each value with its heading where empty cells make places hard to count."""
    names, *body = [row.cells[::-1] if right_to_left else row.cells for row in rows]
    plain = _ONLY_FIRST_CELL.sub(r"\1", format_table([names, *body], header_rows=0))
    has_clear_header = all(names[1:]) and not rows[0].joined and any(map(is_figure, body[0][1:]))
    if has_clear_header and any(not all(cells[1:]) and any(cells[1:]) for cells in body):
        labelled = format_table([names, *body])
        if len(labelled) < max(1.5 * len(plain), 3000):
            return labelled
    return plain
