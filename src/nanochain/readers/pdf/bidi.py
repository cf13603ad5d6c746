"""Right-to-left text in PDF.

A PDF draws Arabic and Hebrew in the order they are seen. PDFium turns that round only in part, and also turns round
the letters of a ligature. So each such line is first put back as it is seen, from left to right. Once the page is
laid out, each piece of text is turned into the order it is written in.
"""

import re
import unicodedata
from bisect import bisect_right
from itertools import groupby

from nanochain.readers.pdf.glyphs import Glyphs

_LETTERS = "\u0590-\u065f\u066e-\u06ef\u06fa-\u08ff\ufb1d-\ufdff\ufe70-\ufefc"
RIGHT_TO_LEFT = re.compile(f"[{_LETTERS}]")

_LINE = re.compile(r"[^\r\n]+")
_LATIN_LETTER = re.compile(rf"[^\W\d_{_LETTERS}]")
_NUMBER = r"[\^_$€£₪#+−]?\d+(?:[.,:/٫٬-]\d+)*[%٪°]?"
# What keeps its own order inside a right-to-left line: a phrase in another script, or a number.
_LEFT_TO_RIGHT_PART = re.compile(
    rf"\d*{_LATIN_LETTER.pattern}(?:[^{_LETTERS}]*{_LATIN_LETTER.pattern})?(?:[ .-]?\d+)*|{_NUMBER}"
)
_RIGHT_TO_LEFT_PART = re.compile(rf"[{_LETTERS}](?:(?:[\W\d]|[{_LETTERS}])*[{_LETTERS}])?")
# PDFium gives these in the right order if they were one character.
_SPELT_OUT_LIGATURE = re.compile("ل[اأإآ]|الله|صلى الله عليه وسلم")
_BRACKET = re.compile(r"[()\[\]{}«»]")
_OPENING = dict(zip("()[]{}«»", "(([[{{««", strict=True))
_CLOSING = dict(zip("()[]{}«»", "))]]}}»»", strict=True))


def put_in_visual_order(glyphs: Glyphs) -> None:
    """Sort each line that has right-to-left letters by position."""
    order: list[int] = []
    text = glyphs.text
    done = 0
    for line in _LINE.finditer(text):
        if RIGHT_TO_LEFT.search(line[0]) and glyphs.size(line.end() - len(line[0].lstrip())):
            order += range(done, line.start())
            order += _sorted_line(glyphs, range(*line.span()))
            done = line.end()
    order += range(done, len(text))
    glyphs.rearrange(order)


def is_right_to_left(text: str) -> bool:
    """Whether a text has at least as many right-to-left letters as others."""
    count = len(RIGHT_TO_LEFT.findall(text))
    return count > 0 and count >= len(_LATIN_LETTER.findall(text))


def to_written_order(seen: str, page_is_right_to_left: bool) -> str:
    """A piece of a line, given from left to right, in the order it is written."""
    if not RIGHT_TO_LEFT.search(seen):
        return seen
    starts_at_right = page_is_right_to_left and not _LATIN_LETTER.search(seen.split()[-1])
    if not starts_at_right and not is_right_to_left(seen):
        return _RIGHT_TO_LEFT_PART.sub(lambda part: _reverse(part[0]), seen)
    return _reverse(seen)


def _reverse(seen: str) -> str:
    written = _LEFT_TO_RIGHT_PART.sub(lambda part: part[0][::-1], seen)[::-1]
    return _BRACKET.sub(_face_inwards, written)


def _face_inwards(bracket: re.Match[str]) -> str:
    """Files differ in whether they store a mirrored bracket or the one that was typed, so its neighbours decide."""
    before = bracket.string[bracket.start() - 1 : bracket.start()] if bracket.start() else ""
    after = bracket.string[bracket.end() : bracket.end() + 1]
    if after.isalnum() and not before.strip():
        return _OPENING[bracket[0]]
    if before.strip() and not after.isalnum():
        return _CLOSING[bracket[0]]
    return bracket[0]


def _sorted_line(glyphs: Glyphs, line: range) -> list[int]:
    # The spaces that PDFium adds have no width, and no reliable place.
    drawn = [place for place in line if glyphs.text[place] != " " or glyphs.right(place) > glyphs.xs[place] + 0.1]
    marks = [position for position in drawn if _is_mark(glyphs.text[position])]
    letters = [position for position in drawn if not _is_mark(glyphs.text[position])]
    if not letters:
        return list(line)
    # The letters of one ligature share an origin.
    clusters = [list(group) for _, group in groupby(letters, key=glyphs.xs.__getitem__)]
    clusters.sort(key=lambda cluster: (glyphs.xs[cluster[0]], glyphs.text[cluster[-1]].isascii()))
    for cluster in clusters:
        if _SPELT_OUT_LIGATURE.fullmatch("".join(glyphs.text[position] for position in cluster)):
            cluster.reverse()
    lefts = [glyphs.xs[cluster[0]] for cluster in clusters]
    for mark in marks:  # A vowel sign goes before its letter here, to follow it once the line is reversed.
        cluster = clusters[max(0, bisect_right(lefts, glyphs.centre(mark)) - 1)]
        glyphs.xs[mark] = glyphs.xs[cluster[-1]]
        glyphs.ys[mark] = glyphs.ys[cluster[-1]]
        cluster.insert(0, mark)
    order: list[int] = []
    for cluster in clusters:
        if order and " " not in (glyphs.text[order[-1]], glyphs.text[cluster[-1]]):
            gap = glyphs.xs[cluster[-1]] - glyphs.right(order[-1])
            order += [glyphs.add_space(order[-1])] if gap > 0.15 * glyphs.size(cluster[-1]) else []
        order += cluster
    return order


def _is_mark(char: str) -> bool:
    """Whether a character belongs to the letter before it: a vowel sign, or the non-joiner inside a Persian word."""
    return unicodedata.category(char) == "Mn" or char == "\u200c"
