"""The part of a reply that is meant for the reader: after any reasoning, and before any stop sequence."""

import re
from collections.abc import Sequence

_OPENINGS = ("<think>", "<thinking>", "<reasoning>", "<thought>", "[THINK]")
_CLOSING = re.compile(r"</(?:think|thinking|reasoning|thought)>|\[/THINK\]")
_PLAIN_REPLIES_TO_FORGET = 3  # Any model can be led to write a closing tag once.
_LONGEST_TAG = len("</reasoning>")
# Some chat templates write the opening tag themselves. A tag in code, quotes or mid-sentence is only a mention.
_BARE_CLOSING = re.compile(r"(?<![ `'\"])</think>|</think>(?=[ \t]*(?:\r?\n|$))")


class UntaggedReasoners:
    """The models whose replies have lately begun with reasoning that has no opening tag.

    A stream cannot tell such reasoning from an answer until it ends, so it goes by the model's earlier replies.
    """

    def __init__(self) -> None:
        self._plain_replies_left: dict[str, int] = {}

    def __contains__(self, model: str) -> bool:
        return self._plain_replies_left.get(model, 0) > 0

    def observe(self, model: str, text: str) -> None:
        """Learn from a reply that the model finished."""
        if untagged_reasoning_end(text):
            self._plain_replies_left[model] = _PLAIN_REPLIES_TO_FORGET
        elif model in self and text.strip():
            self._plain_replies_left[model] -= 1


class VisibleText:
    """Filters a reply piece by piece, holding back only what might turn out to be a tag or a stop sequence.

    Args:
        stop: The stop sequences.
        starts_in_reasoning: Whether the model is known to reason without an opening tag.
    """

    def __init__(self, stop: Sequence[str], starts_in_reasoning: bool = False) -> None:
        self._stop = stop
        self._held = ""
        self._state = "starting"  # then any of: reasoning, after reasoning, answering, stopped
        self._untagged: list[str] | None = None
        if starts_in_reasoning:
            self._untagged = []

    @property
    def stopped(self) -> bool:
        """Whether a stop sequence has been seen."""
        return self._state == "stopped"

    def add(self, piece: str) -> str:
        """Take the next piece, and return the text that can now be shown."""
        if self._untagged is not None:
            return self._add_untagged(piece, self._untagged)
        self._held += piece
        while self._state not in ("answering", "stopped"):
            if self._state == "reasoning":
                closing = _CLOSING.search(self._held)
                if closing is None:
                    self._held = self._held[-_LONGEST_TAG:]
                    return ""
                self._held = self._held[closing.end() :]
                self._state = "after reasoning"
            start = self._held.lstrip()
            if start.startswith(_OPENINGS):
                self._state = "reasoning"
            elif any(tag.startswith(start) for tag in _OPENINGS):
                return ""
            else:
                if self._state == "after reasoning":
                    self._held = start
                self._state = "answering"
        return self._release(hold=max(map(len, self._stop), default=1) - 1)

    def end(self) -> str:
        """Return the text that was still held back."""
        if self._state == "reasoning":
            return ""
        return self._release(hold=0)

    def _add_untagged(self, piece: str, pieces: list[str]) -> str:
        pieces.append(piece)
        if "</think>" not in "".join(pieces[-_LONGEST_TAG:]):
            return ""
        text = "".join(pieces)
        if text.lstrip().startswith(_OPENINGS):
            self._untagged = None
            return self.add(text)
        end = untagged_reasoning_end(f"{text}.")  # The stream's end is not yet a line's end.
        if not end:
            return ""
        self._untagged = None
        self._state = "after reasoning"
        return self.add(text[end:])

    def _release(self, hold: int) -> str:
        if self.stopped:
            self._held = ""
        text = self._held
        end = max(len(text) - hold, 0)
        self._held = text[end:]
        for stop in self._stop:
            position = text.find(stop)
            if 0 <= position < end:
                end = position
                self._state = "stopped"
        return text[:end]


def untagged_reasoning_end(text: str) -> int:
    """Where reasoning that has no opening tag ends, or 0 if the text has none."""
    if "</think>" not in text:
        return 0
    closing = _BARE_CLOSING.search(text)
    if closing is None:
        return 0
    before = text[: closing.start()]
    if "<think>" in before or before.count("`") % 2 == 1:
        return 0
    return closing.end()


def visible_text(text: str, stop: Sequence[str]) -> tuple[str, bool]:
    """The visible part of a whole reply, and whether a stop sequence ended it."""
    end = untagged_reasoning_end(text)
    if end:
        text = text[end:].lstrip()
    visible = VisibleText(stop)
    return visible.add(text) + visible.end(), visible.stopped
