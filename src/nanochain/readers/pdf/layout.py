"""From a page's segments to its text: prose in the order it was drawn, and tables row by row.

The order of drawing is reading order for nearly all prose, columns included, so only tables are rearranged.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, islice, takewhile
from math import inf
from statistics import median_low

from nanochain.readers.pdf.objects import Rule, VerticalRule
from nanochain.readers.pdf.segments import Segment
from nanochain.readers.pdf.spelling import LINE_END_HYPHEN
from nanochain.readers.pdf.tables import Table, by_lines, find_tables, is_prose, is_table_of_figures

_FEWEST_LINES_OF_PROSE = 5


def lay_out(
    segments: list[Segment],
    rules: Sequence[Rule] = (),
    vertical_rules: Sequence[VerticalRule] = (),
    right_to_left: bool = False,
) -> str:
    """The text of a page, given its segments in the order they were drawn."""
    for order, segment in enumerate(segments):
        segment.start = order
    parts = []
    for flow in _flows(segments):
        tables = find_tables(flow, list(rules), list(vertical_rules), right_to_left)
        parts.append(_flow_text(flow, tables, right_to_left))
    return "\n".join(parts).replace(LINE_END_HYPHEN + "\n", LINE_END_HYPHEN)


def drawn_lines(segments: list[Segment]) -> list[list[Segment]]:
    """The segments, parted where PDFium found a line's end."""
    lines: list[list[Segment]] = []
    for segment in segments:
        if not lines or segment.joiner == "\n":
            lines.append([])
        lines[-1].append(segment)
    return lines


def in_reading_order(segments: list[Segment]) -> list[Segment]:
    """Order segments that were never drawn, such as a scan's: line by line, and a column of prose at a time."""
    lines = by_lines(segments)
    gutter = _gutter(lines)
    ordered = []
    for is_crossed, group in groupby(lines, key=lambda line: any(part.left < gutter < part.right for part in line)):
        block = list(group)
        left = [part for line in block for part in line if part.right <= gutter]
        right = [part for line in block for part in line if part.right > gutter]
        if not is_crossed and min(sum(map(is_prose, left)), sum(map(is_prose, right))) >= 3:
            ordered += in_reading_order(left) + in_reading_order(right)
            continue
        for first, *others in block:
            ordered += [replace(first, joiner="\n"), *(replace(other, joiner=" ") for other in others)]
    return ordered


def _gutter(lines: list[list[Segment]]) -> float:
    """Where most lines of prose start that have other prose wholly to their left. It may be left of everything."""
    prose = [segment for line in lines for segment in line if is_prose(segment)]
    first_end = min((segment.right for segment in prose), default=0)
    starts = [segment.left - 0.3 * segment.size for segment in prose if segment.left > first_end]
    return median_low(starts or [-inf])


def _flows(segments: list[Segment]) -> Iterator[list[Segment]]:
    """Cut the page where the text goes back up to start another column or another table, so that none spans both."""
    start = 0
    for index in range(1, len(segments)):
        bottom, top = segments[index - 1].y, segments[index].y
        if top - bottom < 3 * segments[index].size:
            continue
        before = _between(reversed(segments[start:index]), bottom, top)
        after = _between(segments[index:], bottom, top)
        is_beside = before and after and max(each.right for each in before) <= min(each.left for each in after)
        are_tables = is_beside and is_table_of_figures(before) and is_table_of_figures(after)
        if are_tables or _is_column_of_prose(before) or _is_column_of_prose(after):
            yield segments[start:index]
            start = index
    yield segments[start:]


def _between(segments: Iterable[Segment], bottom: float, top: float) -> list[Segment]:
    """The first segments, as far as they stay between two heights."""
    return list(takewhile(lambda each: bottom - each.size <= each.y <= top + each.size, islice(segments, 200)))


def _is_column_of_prose(segments: list[Segment]) -> bool:
    # Short lines count if they go on with a sentence, and have the same left edge.
    short = [each for each in segments if each.text[:1].islower() and each.text.count(" ") >= 2 and not is_prose(each)]
    prose = sum(map(is_prose, segments)) + max(Counter(round(each.left) for each in short).values(), default=0)
    return prose >= _FEWEST_LINES_OF_PROSE and 3 * prose >= len({round(each.y) for each in segments})


def _flow_text(flow: list[Segment], tables: list[Table], right_to_left: bool) -> str:
    table_of: dict[int, Table] = {segment.start: table for table in tables for segment in table.segments}
    for cells in (table.segments for table in tables):  # A table's title may have been drawn after it.
        left, right = min(each.left for each in cells), max(each.right for each in cells)
        first, top = min(each.start for each in cells), cells[0].y + cells[0].size
        above = {each.start for each in flow if each.y > top and left < each.right and each.left < right}
        flow = sorted(flow, key=lambda each: each.start >= first and each.start not in above)
    parts = []
    for table, segments in groupby(flow, key=lambda segment: table_of.get(segment.start)):
        if table is None:
            parts.append(_prose_text(list(segments), right_to_left))
        elif table in tables:
            parts.append(table.text)
            tables.remove(table)
    return "\n".join(parts)


def _prose_text(segments: list[Segment], right_to_left: bool) -> str:
    lines = drawn_lines(segments)
    if right_to_left:
        return "\n".join(" ".join(part.text for part in sorted(line, key=lambda part: -part.left)) for line in lines)
    return "\n".join("".join([part.joiner + part.text for part in line]).strip() for line in lines)
