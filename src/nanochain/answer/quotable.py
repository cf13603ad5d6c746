"""A passage as the sentences and table rows that can be quoted from it."""

import re
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

from nanochain.search.passage import Passage
from nanochain.text.splitting import split_sentences

LONGEST_HEADING_CHARS = 120
STACKED_HEADING_CHARS = 13
SHORTEST_WRAPPED_CHARS = 40

_FIGURE = re.compile(r"[-–—$€£¥()%\d,.]+")
_DATE_AT_END = re.compile(r"\w \d\d?, \d{4}$")
_YEARS = re.compile(r"\b(?:19|20)\d\d\b.*\b(?:19|20)\d\d\b")
_UNIT = re.compile(r"\bin (?:thousands|millions|billions)\b", re.IGNORECASE)


class Sentence(NamedTuple):
    """Something to quote.

    Attributes:
        text: A sentence, or a table row after the lines that give its unit and years.
        label: For a row of figures, the words before them. Otherwise empty.
        lacks_headings: Whether it is a row of figures with no line above it that says what its columns are.
    """

    text: str
    label: str = ""
    lacks_headings: bool = False


def sentences_of(passage: Passage) -> list[Sentence]:
    """The sentences that lie in the passage, made whole from its context if a cut went through one."""
    context = passage.context or passage.text
    # Positions count visible characters, which joining wrapped lines does not change.
    start = _visible_length(context[: max(context.find(passage.text), 0)])
    end = start + _visible_length(passage.text)

    found: list[Sentence] = []
    above: list[str] = []
    position = 0
    for block in _unwrapped_lines(context):
        label = _row_label(block)
        texts = [block]
        if not label:
            texts = [sentence.text for sentence in split_sentences(block)]
        for text in texts:
            leads_in = bool(found) and _leads_in(found[-1]) and not label
            if position >= end and not leads_in:
                return found
            position += _visible_length(text)
            if leads_in:
                found[-1] = Sentence(f"{found[-1].text} {text}")
            elif position > start and label:
                headings = _column_headings(above)
                found.append(Sentence(" … ".join([*headings, text]), label, lacks_headings=not headings))
            elif position > start:
                found.append(Sentence(text))
        above.append(block)
    return found


def _leads_in(sentence: Sentence) -> bool:
    """A question in an FAQ, or a line such as "Fees:", is quoted together with what follows it."""
    return sentence.text.endswith(("?", "？", "؟", ":", "：")) and len(sentence.text) < LONGEST_HEADING_CHARS


def _visible_length(text: str) -> int:
    return sum(len(word) for word in text.split())


def _unwrapped_lines(text: str) -> Iterator[str]:
    """The lines, with those that were only wrapped at the margin joined up again."""
    lines = [" ".join(line.split()) for line in text.splitlines()]
    margin = max(0.7 * max(map(len, lines), default=0), SHORTEST_WRAPPED_CHARS)
    block = []
    for line, following in pairwise([*lines, ""]):
        block.append(line)
        if not _continues(line, following, margin):
            yield " ".join(block)
            block = []


def _continues(line: str, following: str, margin: float) -> bool:
    if not line or not following or line.startswith("#") or "|" in line or "|" in following:
        return False
    if _row_label(line) or _row_label(following):
        return False
    return following[0].islower() or (len(line) > margin and following[0] not in "#-*•")


def _row_label(line: str) -> str:
    """What comes before the figures, if the line ends in two or more and so is a table row."""
    if line.endswith((".", ",")) or _DATE_AT_END.search(line[-12:]):
        return ""
    words = line.replace("|", " ").split()
    figures = 0
    while words and _FIGURE.fullmatch(words[-1]):
        if any(character.isdigit() for character in words.pop()):
            figures += 1
    if figures < 2:
        return ""
    return " ".join(words)


def _column_headings(above: list[str]) -> list[str]:
    """The nearest short lines above a row that give its unit, and a year for each column."""
    short = [line for line in above if len(line) < LONGEST_HEADING_CHARS and not line.endswith(".")]
    lines = []
    for is_stack, run in groupby(short, key=_is_stacked):
        if is_stack:
            lines.append(" ".join(run))
        else:
            lines.extend(run)

    headings = []
    for pattern in (_UNIT, _YEARS):
        matching = [line for line in lines if pattern.search(line)]
        if matching and matching[-1] not in headings:
            headings.append(matching[-1])
    return headings


def _is_stacked(line: str) -> bool:
    """Column headings that wrap come out of a PDF as a stack of very short lines."""
    return 0 < len(line) <= STACKED_HEADING_CHARS and "|" not in line and not _row_label(line)
