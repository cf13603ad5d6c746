"""From characters to segments: stretches of a line with no wide gap, such as a line of prose or a table's cell.

A line is first cut into runs, each on one baseline. Neighbouring runs are then joined, with marks on raised, lowered
and struck-out text and on fractions. Distances are in ems, that is, font sizes. A jump is a move of the pen where no
space was typed.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from statistics import median

from nanochain.readers.inline import lowered, raised, struck
from nanochain.readers.pdf.glyphs import Glyphs
from nanochain.readers.pdf.objects import Rule, VerticalRule, rules_between
from nanochain.readers.pdf.spelling import LINE_END_HYPHEN

CELL_GAP = 0.75  # wider than a space, even in a typewriter font
_JUMP_GAP = 0.36  # enough between cells, where no space was typed
_NARROWEST_LETTER = 0.2
_SAME_BASELINE = 0.07

_LINE = re.compile(rf"\S[^\r\n{LINE_END_HYPHEN}]*{LINE_END_HYPHEN}?")
_WORD = re.compile(r"\S+")

_LONGEST_SCRIPT = 40  # characters
_LONGEST_LATE_SCRIPT = 8
_MOST_LATE_SCRIPTS = 200  # on a page, since each is compared with every run
_SLASH_AND_DIGIT = re.compile(r"\s*[/⁄∕]\s*\d")


@dataclass(slots=True)
class Segment:
    """Text with its place on the page.

    Attributes:
        text: What to write.
        left: Where it starts.
        right: Where it ends.
        y: Its baseline, measured from the bottom of the page.
        size: Its font size, or 0 if it is not upright.
        joiner: What separates it from the text drawn before it: a line break, a space or nothing.
        start: Its first position among the page's glyphs.
        end: The position after its last.
        starts_cell: Whether a border or a jump parts it from the text before it, however near that is.
    """

    text: str
    left: float
    right: float
    y: float
    size: float
    joiner: str = "\n"
    start: int = 0
    end: int = 0
    starts_cell: bool = False


def find_segments(glyphs: Glyphs, rules: list[Rule], vertical_rules: list[VerticalRule]) -> list[Segment]:
    """The page's segments, in the order they were drawn."""
    spaces = glyphs.find_spaces()
    jumps = glyphs.jumps(spaces)
    runs: list[Segment] = []
    for line in _LINE.finditer(glyphs.text):
        first = len(runs)
        for start, end in _level_stretches(glyphs, line.start(), line.start() + len(line[0].rstrip())):
            runs += _cut_at_gaps(glyphs, start, end, spaces, jumps)
        runs[first].joiner = "\n"
    if vertical_rules:
        runs = [part for run in runs for part in _cut_at_borders(run, glyphs, vertical_rules)]
    runs = _place_late_scripts(runs, glyphs)
    if rules:
        heights = [rule.y for rule in rules]
        _strike_out(runs, glyphs, rules, heights)
        _join_fractions(runs, glyphs, rules, heights)
    return _join_neighbours(runs, glyphs)


def _level_stretches(glyphs: Glyphs, start: int, end: int) -> Iterator[tuple[int, int]]:
    """The start and end of each part of a line that has one baseline."""
    text, ys = glyphs.text, glyphs.ys
    heights = ys[start:end]
    if heights[1:].tobytes() != heights[:-1].tobytes():  # Most lines are level, and bytes compare fastest.
        for step in range(start + 1, end):
            shift = abs(ys[step] - ys[start])
            if shift < 0.2 or text[step].isspace():
                continue
            size = glyphs.size(start)
            before = start + len(text[start:step].rstrip())
            is_step = shift > _SAME_BASELINE * size and abs(ys[step] - ys[before - 1]) > 0.02 * size
            if is_step and (size or glyphs.size(step)):  # Sideways text is one run.
                yield start, before
                start = step
    yield start, end


def _cut_at_gaps(glyphs: Glyphs, start: int, end: int, spaces: list[int], jumps: set[int]) -> list[Segment]:
    text, xs = glyphs.text, glyphs.xs
    size = glyphs.size(start)
    shortest_step = (CELL_GAP + _NARROWEST_LETTER) * size
    runs = []
    first = start
    starts_cell = goes_back = False
    for space in spaces[bisect_left(spaces, start) : bisect_left(spaces, end)]:
        # Nearly every space ends here, which saves asking PDFium for a width.
        if 0 < xs[space + 1] - xs[space - 1] < shortest_step and space not in jumps and text[space + 1] != " ":
            continue
        if not size or space < start or text[space - 1].isspace():
            continue
        next_word = end - len(text[space:end].lstrip())
        gap = xs[next_word] - glyphs.right(space - 1)
        is_percentage = text[space - 1].isdigit() and text[next_word] == "%"  # A table's cells close these up.
        is_jump = space in jumps and (gap > _JUMP_GAP * size or is_percentage)
        steps_back = xs[next_word] - xs[space - 1] < -size
        if is_jump or steps_back or gap > CELL_GAP * size:
            runs.append(_run(glyphs, start, space, size, starts_cell))
            goes_back = goes_back or steps_back
            start, starts_cell = next_word, is_jump
            size = glyphs.size(start) or size
            shortest_step = (CELL_GAP + _NARROWEST_LETTER) * size
    runs.append(_run(glyphs, start, end, size, starts_cell))
    return (goes_back and _words_from_left(glyphs, first, end, size)) or runs


def _run(glyphs: Glyphs, start: int, end: int, size: float, starts_cell: bool = False) -> Segment:
    text = "".join(glyphs.chars[start:end])
    joiner = " " if glyphs.text[start - 1].isspace() else ""
    return Segment(
        text, glyphs.xs[start], glyphs.right(end - 1), glyphs.ys[start], size, joiner, start, end, starts_cell
    )


def _words_from_left(glyphs: Glyphs, start: int, end: int, size: float) -> list[Segment]:
    """A line's words in the order they are seen, or nothing if they overlap.

    Some programs leave gaps for the characters that a font lacks, and fill them after the rest of the line.
    """
    words = [_run(glyphs, *word.span(), size) for word in _WORD.finditer(glyphs.text, start, end)]
    words.sort(key=lambda word: word.left)
    if any(word.left < before.right - 0.2 * size for before, word in pairwise(words)):
        return []
    return [replace(word, joiner=" ") for word in words]


def _cut_at_borders(run: Segment, glyphs: Glyphs, rules: list[VerticalRule]) -> list[Segment]:
    """Cut a run wherever a table's border passes through one of its spaces."""
    parts = [run]
    for x in rules_between(rules, run.left, run.right, run.y + 0.3 * run.size):
        if halves := _cut_at_space(parts[-1], glyphs, x):
            halves[1].starts_cell = True
            parts[-1:] = halves
    return parts


def _cut_at_space(run: Segment, glyphs: Glyphs, x: float) -> list[Segment]:
    """The two halves of a run that has a space at `x`, or nothing if it has none there."""
    for before, word in pairwise(_WORD.finditer(glyphs.text, run.start, run.end)):
        if glyphs.xs[before.end() - 1] < x <= glyphs.xs[word.start()] and glyphs.right(before.end() - 1) <= x:
            first = replace(_run(glyphs, run.start, before.end(), run.size, run.starts_cell), joiner=run.joiner)
            return [first, _run(glyphs, word.start(), run.end, run.size)]
    return []


def _place_late_scripts(runs: list[Segment], glyphs: Glyphs) -> list[Segment]:
    """Move raised and lowered text to the text that it touches. A browser may draw it after all the rest."""
    usual_size = median(run.size for run in runs[::5]) if runs else 0
    late = [
        run
        for before, run in pairwise(runs)
        if 0 < run.size < 0.92 * usual_size and len(run.text) <= _LONGEST_LATE_SCRIPT
        if abs(run.y - before.y) > usual_size or abs(run.left - before.right) > 1.5 * usual_size
    ]
    for script in late[:_MOST_LATE_SCRIPTS]:
        middle = (script.left + script.right) / 2
        for index, run in enumerate(runs):
            if abs(script.y - run.y) > 0.6 * run.size or not run.left < script.left < run.right + 0.3 * run.size:
                continue
            if script.size > 0.92 * run.size or not _shift(script, run, glyphs):
                continue
            parts = [run] if middle > run.right else _cut_at_space(run, glyphs, middle)
            if parts:
                moved = replace(script, joiner="", starts_cell=False)
                runs[index : index + 1] = [parts[0], moved, *parts[1:]]
                for following in runs[index + 2 : index + 3]:
                    following.starts_cell &= following.left - script.right > _JUMP_GAP * run.size
                runs = [other for other in runs if other is not script]
                break
    return runs


def _strike_out(runs: list[Segment], glyphs: Glyphs, rules: list[Rule], heights: list[float]) -> None:
    for run in runs:
        lowest = bisect_left(heights, run.y + 0.15 * run.size)
        highest = bisect_left(heights, run.y + 0.5 * run.size, lowest)
        if lowest == highest:
            continue
        crossing = [rule for rule in rules[lowest:highest] if rule.left < run.right and rule.right > run.left]
        strikes = [rule for rule in crossing if _ends_in_text(rule, run, runs)]
        if strikes and not glyphs.is_invisible(run.start):
            run.text = _with_strikes(run, glyphs, strikes)


def _ends_in_text(rule: Rule, run: Segment, runs: list[Segment]) -> bool:
    """A strike starts, runs and ends over text. A chart's grid line, or the edge of a box, does not."""
    margin = 0.6 * run.size
    line = [other for other in runs if abs(other.y - run.y) < 0.5 * run.size]
    covered = sum(max(0, min(other.right, rule.right) - max(other.left, rule.left)) for other in line)
    ends = [any(other.left - margin <= x <= other.right + margin for other in line) for x in (rule.left, rule.right)]
    return all(ends) and covered >= 0.7 * (rule.right - rule.left) - margin


def _with_strikes(run: Segment, glyphs: Glyphs, strikes: list[Rule]) -> str:
    flags: list[bool] = []
    for position in range(run.start, run.end):
        middle = (glyphs.xs[position] + glyphs.right(position)) / 2
        is_crossed = any(rule.left <= middle <= rule.right for rule in strikes)
        flags.append(flags[-1] if glyphs.text[position].isspace() else is_crossed)
    text = plain = ""
    for is_struck, group in groupby(zip(flags, glyphs.chars[run.start : run.end], strict=True), lambda pair: pair[0]):
        part = "".join(char for _, char in group)
        rest = run.text[len(plain) + len(part) :]
        is_inside_word = all(char.isalnum() for char in (plain[-1:], part[:1], part[-1:], rest[:1]))
        plain += part
        text += struck(part) if is_struck and not is_inside_word else part  # There, some drawing crosses the text.
    return text


def _join_fractions(runs: list[Segment], glyphs: Glyphs, rules: list[Rule], heights: list[float]) -> None:
    """Replace each numerator and denominator that are stacked around a bar with one run, such as "1/2"."""
    index = 1
    while index < len(runs):
        above, below = runs[index - 1], runs[index]
        if below.left < above.right and 0.4 * above.size < above.y - below.y < 2.2 * above.size:
            for bar in rules[bisect_left(heights, below.y) : bisect_left(heights, above.y)]:
                if _spans(bar, above) and _spans(bar, below) and _join_fraction(runs, index, bar, glyphs):
                    break
        index += 1


def _spans(bar: Rule, run: Segment) -> bool:
    return bar.left - 0.2 * run.size <= run.left and run.right <= bar.right + 0.2 * run.size


def _join_fraction(runs: list[Segment], index: int, bar: Rule, glyphs: Glyphs) -> bool:
    size = runs[index].size
    first = index - 1
    while first > 0 and _spans(bar, runs[first - 1]) and 0 < runs[first - 1].y - bar.y < 1.1 * size:
        first -= 1
    last = index + 1
    while last < len(runs) and _spans(bar, runs[last]) and 0 < bar.y - runs[last].y < 1.5 * size:
        last += 1
    numerator, denominator = runs[first:index], runs[index:last]
    margins = [(part[0].left - bar.left, bar.right - part[-1].right) for part in (numerator, denominator)]
    is_centred = all(abs(left - right) <= 0.4 * size for left, right in margins)
    # The bar is level with the text around it. An underlined heading or total has no such neighbour.
    neighbours = [*runs[max(first - 1, 0) : first], *runs[last : last + 1]]
    level = [run for run in neighbours if 0.1 * run.size < bar.y - run.y < 0.5 * run.size]
    if not is_centred or min(margins)[0] > 0.6 * size or not level:
        return False
    text = f"{_fraction_part(numerator, glyphs)}/{_fraction_part(denominator, glyphs)}"
    fraction = Segment(text, bar.left, bar.right, level[0].y, level[0].size, " ", runs[first].start, runs[last - 1].end)
    if not first or runs[first - 1] is not level[0]:
        fraction.joiner = "\n"
    if last < len(runs) and runs[last] is level[-1]:
        runs[last].joiner = " " if runs[last].text[:1] not in ".,;:)" else ""
    runs[first:last] = [fraction]
    return True


def _fraction_part(runs: list[Segment], glyphs: Glyphs) -> str:
    text = _mark_scripts(runs, glyphs)
    return text if re.fullmatch(r"[\d.,]+|\w", text) else f"({text})"


def _join_neighbours(runs: list[Segment], glyphs: Glyphs) -> list[Segment]:
    groups: list[list[Segment]] = []
    for run in runs:
        if groups and _continues(groups[-1], run):
            groups[-1].append(run)
        else:
            groups.append([run])
    for group in (group for group in groups if len(group) > 1):
        main = max(group, key=lambda run: run.size * min(len(run.text), 3) ** 0.1)
        text, right = _mark_scripts(group, glyphs), max(run.right for run in group)
        group[0] = replace(group[0], text=text, right=right, y=main.y, size=main.size, end=group[-1].end)
    return [group[0] for group in groups]


def _continues(group: list[Segment], run: Segment) -> bool:
    """Whether a run goes on from those before it. It may step back, to put a subscript under a superscript."""
    last = group[-1]
    size = max(last.size, run.size)
    if run.starts_cell or not last.size or not run.size or run.left - last.right > CELL_GAP * size:
        return False
    if run.left > last.right - 0.5 * size:
        return abs(run.y - last.y) < 0.75 * size
    is_script = len(group) > 1 and size < 0.92 * group[-2].size
    return is_script and abs(run.left - last.left) < 0.4 * size and abs(run.y - group[-2].y) < 0.6 * group[-2].size


def _mark_scripts(runs: list[Segment], glyphs: Glyphs) -> str:
    """The text of neighbouring runs, with marks on those that are raised or lowered beside the others."""
    base = runs[0]
    if len(runs) > 1 and _shift(runs[0], runs[1], glyphs):  # It opens with a footnote's mark, or an isotope's.
        base = runs[1]
    shifts = []
    for run in runs:
        shifts.append(_shift(run, base, glyphs))
        base = base if shifts[-1] else run
    text = ""
    position = 0
    for shift, members in groupby(shifts):
        group = runs[position : position + len(list(members))]
        space = _space_before(runs, position)
        position += len(group)
        if not shift:
            text += space + "".join(_space_before(group, index) + run.text for index, run in enumerate(group))
        elif _is_numerator(group, glyphs) or _is_numerator(runs[max(position - 3, 0) : position - 1][:1], glyphs):
            text += (" " if text[-1:].isdigit() else space) + "".join(run.text for run in group)
        else:
            text += space + _marked(_mark_scripts(group, glyphs) if len(group) < len(runs) else "", shift, text)
    return text.replace("⁄", "/")


def _marked(script: str, shift: int, before: str) -> str:
    if not any(map(str.isalnum, script)) and script not in "+-−":
        return script  # a prime, a currency sign or an asterisk
    if re.fullmatch(r"\(\w+\)", script) and shift > 0:
        return "^" + script  # a footnote's mark, which has its own brackets
    if shift > 0:
        return raised(script, before)
    subscript = lowered(script)
    if subscript.startswith("_") and before[-1:].isalpha() and script[:1].isalpha():
        return script  # A name such as V_DD is typed, and searched for, as VDD.
    return subscript


def _space_before(runs: list[Segment], index: int) -> str:
    if not index:
        return ""
    last, run = runs[index - 1], runs[index]
    gap = (run.left - last.right) / max(run.size, last.size)
    return " " if gap > (0.08 if run.joiner == " " else 0.15) else ""


def _shift(run: Segment, base: Segment, glyphs: Glyphs) -> int:
    """1 if a run is raised beside its base, -1 if it is lowered, or else 0."""
    rise = (run.y - base.y) / base.size
    if -0.08 < rise < 0.15 or len(run.text) > _LONGEST_SCRIPT:
        return 0
    is_smaller = 0.4 < run.size / base.size < 0.92
    # Some programs raise or lower a digit without making it smaller.
    touches = base.text[-1:].isalnum() and abs(run.left - base.right) < 0.1 * base.size
    is_moved_digit = touches and abs(rise) > 0.19 and run.text.lstrip("-−").isdigit() and run.size <= base.size
    if not (is_smaller or is_moved_digit) or glyphs.is_invisible(run.start):
        return 0
    return 1 if rise > 0 else -1


def _is_numerator(group: list[Segment], glyphs: Glyphs) -> bool:
    """Whether these are the small digits before the slash of a fraction, as in 7⅝, rather than a power."""
    if len(group) != 1 or not group[0].text.isdigit():
        return False
    slash = _SLASH_AND_DIGIT.match(glyphs.text, group[0].end)
    return slash is not None and ("⁄" in slash[0] or glyphs.size(slash.end() - 1) < 1.1 * group[0].size)
