"""Raised and struck-out text in a picture of one line. OCR gives the characters, and the ink shows how they are set.

Distances are in heights of a capital letter. Rows are counted from the top.
"""

import re
import unicodedata
from bisect import bisect_left
from itertools import groupby
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from nanochain.readers.inline import raised, struck
from nanochain.text.counting import has_unspaced_script

Pixels = Any  # an array of rows

_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻ⁿ"
_POWER = re.compile(r"[-+]?\d+(?:,\d+)*[-+]?")
_FOOTNOTE = re.compile(r"\(\w{1,2}\)")
_SHORTEST_STRIKE = 1.3
_NEIGHBOURS = 8
_INK, _FAINT_INK, _PAPER = 0.5, 0.33, 0.15  # as shares of the darkest ink
_FEWEST_PIXELS = 10  # in the height of a capital; smaller print is too blurred to measure


class _Shape(NamedTuple):
    """Ink with blank columns on both sides: a character, or several that touch."""

    left: int
    right: int
    top: int
    bottom: int


def with_marks(text: str, centres: list[float], pixels: Pixels) -> str:
    """The text of a line, with "^" and "~~" where the picture shows them.

    Args:
        text: What OCR read.
        centres: The x of each character that is not a space.
        pixels: The line in shades of grey.
    """
    contrast = abs(pixels - np.median(pixels))
    darkness = contrast / max(np.percentile(contrast, 99), 1)
    shapes = _shapes(darkness > _INK)
    places = [place for place, char in enumerate(text) if char != " "]
    if not shapes or len(places) != len(centres):
        return text
    cap_height = float(np.percentile([shape.bottom - shape.top for shape in shapes], 80))
    if cap_height < _FEWEST_PIXELS:
        return text
    high_shapes = _raised_shapes(darkness, shapes, cap_height)
    strikes = []
    if not has_unspaced_script(text):  # Ideographs have such strokes of their own.
        strikes = _strikes(darkness, shapes, cap_height)

    styles = [""] * len(text)
    for place, x in zip(places, centres, strict=True):
        if any(left <= x <= right for left, right in strikes):
            styles[place] = "struck"
        elif text[place] in _SUPERSCRIPTS or (high_shapes and _nearest(shapes, x) in high_shapes):
            styles[place] = "raised"
    for place in range(1, len(text) - 1):
        if text[place] == " " and styles[place - 1] == styles[place + 1] == "struck":
            styles[place] = "struck"
    return _marked(text, styles)


def _marked(text: str, styles: list[str]) -> str:
    marked = ""
    end = 0
    for style, group in groupby(styles):
        start, end = end, end + len(list(group))
        part = text[start:end]
        previous, following = text[start - 1 : start], text[end : end + 1]
        if style == "struck" and sum(map(str.isalnum, part)) > 1 and not (previous.isalpha() or following.isalpha()):
            part = struck(part)
        elif style == "raised" and previous.strip() and not following.isdigit() and following != "/":  # unlike 7⅝
            part = _raised(part, marked)
        marked += part
    return marked


def _raised(part: str, before: str) -> str:
    """Only powers and footnote marks get a sign. A quotation mark is raised too."""
    plain = unicodedata.normalize("NFKC", part).replace("−", "-")
    if _FOOTNOTE.fullmatch(plain):
        return "^" + plain
    if _POWER.fullmatch(plain) or (plain.isascii() and plain.islower() and before[-1].isdigit()):
        return raised(plain, before)
    return part


def _stretches(flags: Pixels) -> list[tuple[int, int]]:
    """The start and end of each stretch of true values."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def _shapes(ink: Pixels) -> list[_Shape]:
    shapes = []
    for left, right in _stretches(ink.any(axis=0)):
        # The tallest part, since the picture may also hold the edges of the lines above and below.
        top, bottom = max(_stretches(ink[:, left:right].any(axis=1)), key=lambda rows: rows[1] - rows[0])
        shapes.append(_Shape(left, right, top, bottom))
    return shapes


def _nearest(shapes: list[_Shape], x: float) -> _Shape:
    return min(shapes, key=lambda shape: max(shape.left - x, x - shape.right))


def _raised_shapes(darkness: Pixels, shapes: list[_Shape], cap_height: float) -> set[_Shape]:
    """Each shape is compared with the letters near it, since a long line may be askew."""
    letters = [shape for shape in shapes if shape.bottom - shape.top > 0.45 * cap_height]
    found = set()
    for shape in shapes:
        index = bisect_left(letters, shape)
        before = [letter for letter in letters[max(0, index - _NEIGHBOURS) : index] if letter not in found]
        if not before:
            continue
        baseline = min(before[-1].bottom, median(letter.bottom for letter in before))
        after = letters[index + 1 : index + 1 + _NEIGHBOURS]
        if len(after) > 4:  # The letters before it may all have tails.
            baseline = min(baseline, median(letter.bottom for letter in after))
        rise = (baseline - shape.bottom) / cap_height
        is_highest = shape.top < min(letter.top for letter in before[-2:])
        is_sign = shape.bottom - shape.top < 0.2 * cap_height and rise > 0.55
        is_character = is_highest and rise > 0.25 and 0.45 < (shape.bottom - shape.top) / cap_height < 1.1
        below = darkness[round(baseline - 0.15 * cap_height) : round(baseline), shape.left + 1 : shape.right - 1]
        if (is_sign or is_character) and np.all(below < _FAINT_INK):
            found.add(shape)
    return found


def _strikes(darkness: Pixels, shapes: list[_Shape], cap_height: float) -> list[tuple[int, int]]:
    """The start and end of each thin line that passes through the middle of several letters."""
    strikes = []
    for shape in shapes:
        height = shape.bottom - shape.top
        if shape.right - shape.left < _SHORTEST_STRIKE * cap_height or height < 0.6 * cap_height:
            continue
        letters = darkness[shape.top : shape.bottom, shape.left : shape.right]
        margin = round(0.3 * height)
        for row in range(margin + 1, height - margin):
            for left, right in _stretches(letters[row - 1 : row + 1].max(axis=0) > _INK):
                if right - left > _SHORTEST_STRIKE * cap_height and _crosses(letters[:, left:right], row, cap_height):
                    strikes.append((shape.left + left, shape.left + right))
    return strikes


def _crosses(letters: Pixels, row: int, cap_height: float) -> bool:
    """Whether a line shows on blank paper between letters that reach above and below it. Blur joins letters too."""
    reach = round(0.2 * cap_height)
    above = letters[: max(row - reach, 0)].max(axis=0, initial=0)
    below = letters[row + reach :].max(axis=0, initial=0)
    is_letter = np.minimum(above, below) > _INK
    is_bare = np.maximum(above, below) < _PAPER
    return bool(is_letter.mean() > 0.25 and is_bare.mean() > 0.03)
