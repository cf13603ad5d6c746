"""From characters to runs: stretches of a line on one baseline, with no wide gap and no border.

Distances are in ems, that is, font sizes. A jump is a move of the pen where no space was typed.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass
from itertools import compress, pairwise
from operator import ne

from nanochain.readers.pdf.glyphs import Glyphs
from nanochain.readers.pdf.hyphens import LINE_END_HYPHEN
from nanochain.readers.pdf.objects import VerticalRule, rules_between

CELL_GAP = 0.75  # wider than a space, even in a typewriter font
JUMP_GAP = 0.36  # enough between cells, where no space was typed
ALIGNED_JUMP_GAP = 0.12  # enough where other cells start at the same place
_NARROWEST_LETTER = 0.2
_SAME_BASELINE = 0.07

_LINE = re.compile(rf"\S[^\r\n{LINE_END_HYPHEN}]*{LINE_END_HYPHEN}?")
_WORD = re.compile(r"\S+")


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


def find_runs(glyphs: Glyphs, vertical_rules: list[VerticalRule]) -> list[Segment]:
    """The page's runs, in the order they were drawn."""
    runs = _RunFinder(glyphs).find()
    if not vertical_rules:
        return runs
    return [part for run in runs for part in _cut_at_borders(run, glyphs, vertical_rules)]


class _RunFinder:
    """Cuts PDFium's lines into runs: at each change of baseline, and at each wide gap."""

    def __init__(self, glyphs: Glyphs) -> None:
        self._glyphs = glyphs
        self._spaces = glyphs.find_spaces()
        self._jumps = glyphs.jumps(self._spaces)
        self._jumps_to: dict[float, list[int]] = defaultdict(list)
        for jump in self._jumps - {len(glyphs.xs) - 1}:
            self._jumps_to[round(glyphs.xs[jump + 1], 1)].append(jump)

    def find(self) -> list[Segment]:
        runs: list[Segment] = []
        for line in _LINE.finditer(self._glyphs.text):
            start = line.start()
            line_runs = self._line_runs(start, start + len(line[0].rstrip()))
            line_runs[0].joiner = "\n"
            runs += line_runs
        return runs

    def _line_runs(self, start: int, end: int) -> list[Segment]:
        heights = self._glyphs.ys[start:end]
        runs = []
        if heights[1:].tobytes() != heights[:-1].tobytes():  # Most lines are level, and bytes compare fastest.
            for step in compress(range(start + 1, end), map(ne, heights, heights[1:])):
                if _starts_new_baseline(self._glyphs, start, step):
                    runs += self._level_runs(start, step)
                    start = step
        return runs + self._level_runs(start, end)

    def _level_runs(self, start: int, end: int) -> list[Segment]:
        glyphs = self._glyphs
        text = glyphs.text
        xs = glyphs.xs
        while start < end and text[start].isspace():
            start += 1
        while start < end and text[end - 1].isspace():
            end -= 1
        if start == end:
            return []
        size = glyphs.size(start)
        if not size:
            return [_run(glyphs, start, end, size)]
        runs = []
        starts_cell = False
        goes_back = False
        first = start
        jumps = self._jumps
        shortest_step = (CELL_GAP + _NARROWEST_LETTER) * size
        for space in self._spaces[bisect_left(self._spaces, start) : bisect_left(self._spaces, end)]:
            # Nearly every space ends here, which saves asking PDFium for a width.
            if 0 < xs[space + 1] - xs[space - 1] < shortest_step and space not in jumps and text[space + 1] != " ":
                continue
            if space < start or text[space - 1].isspace():
                continue
            next_word = space + 1
            while text[next_word].isspace():
                next_word += 1
            gap = xs[next_word] - glyphs.right(space - 1)
            is_jump = space in jumps and self._is_new_cell(next_word, gap / size)
            steps_back = xs[next_word] - xs[space - 1] < -size
            if is_jump or steps_back or gap > CELL_GAP * size:
                runs.append(_run(glyphs, start, space, size, starts_cell))
                goes_back = goes_back or steps_back
                starts_cell = is_jump
                start = next_word
                size = glyphs.size(start) or size
                shortest_step = (CELL_GAP + _NARROWEST_LETTER) * size
        runs.append(_run(glyphs, start, end, size, starts_cell))
        if goes_back:
            return _words_from_left(glyphs, first, end, size) or runs
        return runs

    def _is_new_cell(self, word: int, gap: float) -> bool:
        """Whether a jump is wide, or lands in a column that a wide jump or a figure shows to be one."""
        if gap > JUMP_GAP:
            return True
        glyphs = self._glyphs
        aligned = self._jumps_to[round(glyphs.xs[word], 1)]
        if gap < ALIGNED_JUMP_GAP or len(aligned) < 2:
            return False
        if len(aligned) > 2 and all(glyphs.text[jump - 1].isdigit() for jump in aligned):
            return True
        return any(glyphs.xs[word] - glyphs.right(jump - 1) > CELL_GAP * glyphs.size(word) for jump in aligned)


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
    for word in words:
        word.joiner = " "
    return words


def _cut_at_borders(run: Segment, glyphs: Glyphs, rules: list[VerticalRule]) -> list[Segment]:
    """Cut a run wherever a table's border passes through one of its spaces."""
    parts = [run]
    for x in rules_between(rules, run.left, run.right, run.y + 0.3 * run.size):
        halves = cut_at_space(parts[-1], glyphs, x)
        if halves:
            halves[1].starts_cell = True
            parts[-1:] = halves
    return parts


def cut_at_space(run: Segment, glyphs: Glyphs, x: float) -> list[Segment]:
    """The two halves of a run that has a space at `x`, or nothing if it has none there."""
    for before, word in pairwise(_WORD.finditer(glyphs.text, run.start, run.end)):
        if glyphs.xs[before.end() - 1] < x <= glyphs.xs[word.start()] and glyphs.right(before.end() - 1) <= x:
            first = _run(glyphs, run.start, before.end(), run.size, run.starts_cell)
            first.joiner = run.joiner
            return [first, _run(glyphs, word.start(), run.end, run.size)]
    return []


def _starts_new_baseline(glyphs: Glyphs, start: int, step: int) -> bool:
    if glyphs.text[step].isspace():
        step_after = step + 1
        if glyphs.ys[step_after] != glyphs.ys[step] or not glyphs.text[start:step].strip():
            return False
    shift = abs(glyphs.ys[step] - glyphs.ys[start])
    if shift < 0.2:
        return False
    size = glyphs.size(start)
    if not size:
        return glyphs.size(step) > 0 and not glyphs.text[step].isspace()  # Sideways text is one run.
    return shift > _SAME_BASELINE * size and abs(glyphs.ys[step] - glyphs.ys[step - 1]) > 0.02 * size
