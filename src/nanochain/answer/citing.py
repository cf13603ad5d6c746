"""Checking a model's citation marks as its text streams."""

import re
from collections.abc import Sequence

from nanochain.search.keywords import terms_of
from nanochain.search.passage import Passage

_NUMBERS = r"\d{1,3}(?: ?[,;–-] ?\d{1,3}){0,20}"
_MARK = re.compile(rf"`+|\n|( ?)[\[【](?:\^|passages? |sources? )?({_NUMBERS})[\]】]", re.IGNORECASE)
_UNFINISHED = re.compile(r"(?: ?[\[【]\^?[A-Za-z]{0,8}[\d,;– -]{0,130}| |`+)\Z")
_NAME = re.compile(r"[A-Za-z_]\w*(?:\[\d+\])*\Z")
_NAME_CHARS = 40
_DECLINES = re.compile(
    r"\b(?:not|n['’]t) (?:know|say|contain|mention|provide|include|state|answer|find)\b", re.IGNORECASE
)


class Citations:
    """Renumbers marks such as [3] in order of first use, and drops any that name no passage shown."""

    def __init__(self, shown: Sequence[Passage]) -> None:
        self._shown = shown
        self._numbers: dict[int, int] = {}
        self._held = ""
        self._before = ""  # the end of the text already passed on
        self._ticks = 0  # How many backticks opened the code that the text is in.

    @property
    def cited(self) -> list[Passage]:
        return [self._shown[number - 1] for number in self._numbers]

    def feed(self, text: str) -> str:
        """As much of the text so far as is safe to show. What may be half a mark is held back."""
        text = self._held + text
        unfinished = _UNFINISHED.search(text)
        cut = unfinished.start() if unfinished else len(text)
        self._held = text[cut:]
        checked = _MARK.sub(self._checked, text[:cut])
        self._before = (self._before + text[:cut])[-_NAME_CHARS:]
        return checked

    def finish(self) -> str:
        rest, self._held = self._held, ""
        return rest

    def _checked(self, mark: re.Match[str]) -> str:
        if mark[0] == "\n":
            self._ticks = self._ticks if self._ticks >= 3 else 0  # Only a fence runs past its line.
        elif not mark[2]:
            self._ticks = 0 if self._ticks else len(mark[0])
        if not mark[2] or self._ticks or self._is_subscript(mark):
            return mark[0]
        named: list[int] = []
        for first, last in re.findall(r"(\d+)(?: ?[–-] ?(\d+))?", mark[2]):
            named += range(max(int(first), 1), min(int(last or first), len(self._shown)) + 1)
        numbers = dict.fromkeys(self._numbers.setdefault(number, len(self._numbers) + 1) for number in named)
        return mark[1] + "".join(f"[{number}]" for number in numbers) if numbers else ""

    def _is_subscript(self, mark: re.Match[str]) -> bool:
        """Brackets on a name, as in argv[0] or in a grid[1][2] that a passage has too."""
        before = self._before + mark.string[max(mark.start() - _NAME_CHARS, 0) : mark.start()]
        if mark[1] or not (name := _NAME.search(before[-_NAME_CHARS:])):
            return False
        return mark[2] == "0" or any(name[0] + mark[0] in passage.context for passage in self._shown)


def without_marks(text: str) -> str:
    marks = Citations([])
    return marks.feed(text) + marks.finish()


def likely_sources(text: str, question: str, shown: Sequence[Passage]) -> list[Passage]:
    """For an answer with no marks: the fewest passages that hold what it adds to the question.

    If no passage does, all that were shown; if the model declined to answer, none.
    """
    if _DECLINES.search(text) and not re.search(r"\d", text):
        return []
    unexplained = set(terms_of(text)) - set(terms_of(question))
    holdings = [set(terms_of(passage.context)) for passage in shown]
    figures = {term for term in unexplained if term[0].isdigit() and any(term in held for held in holdings)}
    unexplained = figures or unexplained
    chosen: list[Passage] = []
    while unexplained:
        best = max(range(len(shown)), key=lambda position: len(holdings[position] & unexplained))
        if len(holdings[best] & unexplained) < (2 if chosen and not figures else 1):
            break
        chosen.append(shown[best])
        unexplained -= holdings[best]
    return chosen or list(shown)
