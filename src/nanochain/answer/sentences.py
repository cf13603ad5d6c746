"""A passage as the sentences and table rows that can be quoted from it."""

import re
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

from nanochain.search.keywords import terms_of
from nanochain.search.passage import Passage

LONGEST_HEADING_CHARS = 120
STACKED_HEADING_CHARS = 13

_SENTENCE_END = re.compile(
    r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St|No|vs)\.)(?<!\b(?:Inc|Ltd|Mrs)\.)\s+(?=\S)(?![a-z]{1,3} [A-Z])"
    r"|(?<=[。！？])"
)
_FIGURE = re.compile(r"[-–—$€£¥()%\d,.]+")
_YEARS = re.compile(r"\b(?:19|20)\d\d\b.*\b(?:19|20)\d\d\b")
_UNIT = re.compile(r"\bin (?:thousands|millions|billions)\b", re.IGNORECASE)


class Sentence(NamedTuple):
    text: str  # For a table row, with the lines that give its unit and years.
    gist: str  # What to match with a question: for a table row, its label.
    is_row: bool = False

    @property
    def is_dated(self) -> bool:
        return _YEARS.search(self.text) is not None


def sentences_of(passage: Passage) -> list[Sentence]:
    """Those that lie in the passage, made whole from its context if a cut went through one."""
    context = passage.context or passage.text
    # Positions count visible characters, which joining up lines does not change.
    start = _visible(context[: max(context.find(passage.text), 0)])
    end = start + _visible(passage.text)
    found: list[Sentence] = []
    above: list[str] = []
    position = 0
    for block in _blocks(context):
        label = _row_label(block)
        for text in [block] if label else _SENTENCE_END.split(block):
            if text and position < end and (position := position + _visible(text)) > start:
                whole = " … ".join([*_column_headings(above), text]) if label else text
                found.append(Sentence(whole, label or text, bool(label)))
        above.append(block)
    return found


def likeness(question: str, text: str) -> float:
    """From 0 to 1, how nearly the two have the same words and pairs of words. Figures do not count."""
    asked, said = _words_and_pairs(question), _words_and_pairs(text)
    return 2 * len(asked & said) / max(len(asked) + len(said), 1)


def _words_and_pairs(text: str) -> set[str | tuple[str, str]]:
    words = [term for term in terms_of(text) if not term[0].isdigit()]
    return {*words, *pairwise(words)}


def _visible(text: str) -> int:
    return sum(map(len, text.split()))


def _blocks(text: str) -> Iterator[str]:
    """The lines, with those that were only wrapped joined up again."""
    lines = [" ".join(line.split()) for line in text.splitlines()]
    widest = max(map(len, lines), default=0)
    block = []
    for line, following in pairwise([*lines, ""]):
        block.append(line)
        full = len(line) > max(0.7 * widest, 40) and following[:1] not in "#-*•"
        wrapped = (full or following[:1].islower()) and not line.startswith("#") and "|" not in line
        if not line or not wrapped or _row_label(line) or _row_label(following):
            yield " ".join(block)
            block = []


def _row_label(line: str) -> str:
    """What comes before the figures if the line ends in two or more, and so is a table row."""
    words = line.replace("|", " ").split()
    figures = 0
    while words and _FIGURE.fullmatch(words[-1]):
        figures += any(map(str.isdigit, words.pop()))
    is_date = re.search(r"[A-Za-z] \d\d?, \d{4}$", line[-12:])
    return " ".join(words) if figures > 1 and not line.endswith((".", ",")) and not is_date else ""


def _column_headings(above: list[str]) -> list[str]:
    """The nearest short lines above a row that give a unit and a year for each column."""
    short = [line for line in above if len(line) < LONGEST_HEADING_CHARS and not line.endswith(".")]
    # Column headings that wrap come out of a PDF as a stack of very short lines.
    runs = groupby(short, key=lambda line: 0 < len(line) <= STACKED_HEADING_CHARS and not _row_label(line))
    lines = [line for stacked, run in runs for line in ([" ".join(run)] if stacked else run)]
    found = (next(filter(pattern.search, reversed(lines)), "") for pattern in (_UNIT, _YEARS))
    return list(filter(None, dict.fromkeys(found)))
