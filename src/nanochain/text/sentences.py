"""Text to sentences, in any script."""

import re
from itertools import pairwise

from nanochain.text.breaks import SENTENCE_END
from nanochain.text.splitting import Chunk

_LIST_MARKER = r"(?:[-*•▪◦☐☒]|\(?(?:\d{1,3}|[a-z])[.)])[ \t]"
# A heading or a table row is a line of its own, and is not cut.
_WHOLE_LINE = r"^(?P<line>#{1,6}[ \t][^\n]*+|(?:[^\n|]*+(?<![^ \n])\|)[^\n]*+)"
_BOUNDARY = re.compile(
    rf"{_WHOLE_LINE}|(?P<stop>{SENTENCE_END})|\n[ \t\r]*+\n|\n(?=[ \t]*+{_LIST_MARKER})|\Z", re.MULTILINE
)
_NEXT_WORD = re.compile(r"[ \t]*+\n?[ \t]*+(\w)")
_NUMBERING = re.compile(r"\s*+(?:#+ )?(?:\d{1,3}\.)*+(?:[a-z]\.)?")


def split_sentences(text: str) -> list[Chunk]:
    """Cut a text into sentences.

    A sentence ends at the full stop of any script, at a blank line, and before a list item. A heading or a table
    row counts as one sentence. A line that is merely wrapped does not end one.

    Args:
        text: The text to cut.

    Returns:
        The sentences without the whitespace around them. Each has `text`, `start` and `end`.
    """
    cuts = [0]
    for boundary in _BOUNDARY.finditer(text):
        if boundary["line"]:
            cuts.append(boundary.start())
        elif boundary["stop"] and _continues(text, cuts[-1], boundary):
            continue
        cuts.append(boundary.end())

    sentences = []
    for start, end in pairwise(cuts):
        piece = text[start:end]
        sentence = piece.strip()
        if sentence:
            first = end - len(piece.lstrip())
            sentences.append(Chunk(sentence, first, first + len(sentence)))
    return sentences


def _continues(text: str, start: int, stop: re.Match[str]) -> bool:
    """Whether a stop only ends a list number, or an abbreviation or quotation in mid-sentence."""
    if _NUMBERING.fullmatch(text, start, stop.end()):
        return True
    following = _NEXT_WORD.match(text, stop.end())
    if following is None or not following[1].islower():
        return False
    # Someone who writes no capitals starts the next sentence without one too. Georgian has none.
    opening = text[start : start + 80].lstrip()[:1]
    return not opening.islower()
