"""The part of a reply that is meant for the reader: after any reasoning, and before any stop sequence."""

import re
from collections.abc import Sequence

_OPENINGS = ("<think>", "<thinking>", "<reasoning>")
_CLOSING = re.compile("</(?:think|thinking|reasoning)>")
# Some chat templates write the opening tag themselves. A tag in code, quotes or mid-sentence is only a mention.
_BARE_CLOSING = re.compile(r"(?<![ `'\"])</think>|</think>(?=[ \t]*(?:\r?\n|$))")


class VisibleText:
    """Filters a reply piece by piece, holding back only what might turn out to be a tag or a stop."""

    def __init__(self, stop: Sequence[str]) -> None:
        self._stop = stop
        self._held = ""
        self._state = "starting"  # or thinking, after thinking, speaking, stopped

    @property
    def stopped(self) -> bool:
        return self._state == "stopped"

    def add(self, piece: str) -> str:
        self._held += piece
        while self._state not in ("speaking", "stopped"):
            if self._state == "thinking":
                if not (closing := _CLOSING.search(self._held)):
                    self._held = self._held[-12:]
                    return ""
                self._held, self._state = self._held[closing.end() :], "after thinking"
            start = self._held.lstrip()
            if start.startswith(_OPENINGS):
                self._state = "thinking"
            elif any(tag.startswith(start) for tag in _OPENINGS):
                return ""
            else:
                self._held, self._state = self._held if self._state == "starting" else start, "speaking"
        return self._speak(hold=max(map(len, self._stop), default=1) - 1)

    def end(self) -> str:
        return "" if self._state == "thinking" else self._speak(hold=0)

    def _speak(self, hold: int) -> str:
        text = "" if self.stopped else self._held
        safe = max(len(text) - hold, 0)
        first = min((at for stop in self._stop if (at := text.find(stop)) >= 0), default=safe)
        if first < safe:
            self._state = "stopped"
        self._held = text[safe:]
        return text[: min(first, safe)]


def visible_text(text: str, stop: Sequence[str]) -> tuple[str, bool]:
    """The visible part of a whole reply, and whether a stop sequence ended it."""
    closing = _BARE_CLOSING.search(text)
    if closing and "<think>" not in (before := text[: closing.start()]) and before.count("`") % 2 == 0:
        text = text[closing.end() :].lstrip()
    visible = VisibleText(stop)
    return visible.add(text) + visible.end(), visible.stopped
