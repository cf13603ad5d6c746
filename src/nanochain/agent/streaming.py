"""Turning the pieces of one streamed reply into text events for the reader."""

from collections.abc import Generator

from nanochain.agent.citations import CitationChecker
from nanochain.agent.protocols import Protocol, Tools
from nanochain.agent.run import Event

_MAX_HELD_PIECES = 2000  # Past this, the search for the answer's start gives up, and the answer is sent whole.


class ReplyStream:
    """Holds back labels, thoughts, calls written as text and unchecked citation marks, and passes on the rest.

    Attributes:
        sent: The pieces that the reader has had.
    """

    def __init__(self, protocol: Protocol, tools: Tools, checker: CitationChecker | None) -> None:
        self.sent: list[str] = []
        self._protocol = protocol
        self._tools = tools
        self._checker = checker
        self._beginning: list[str] | None = []  # None once the answer has started.
        self._whitespace = ""  # An answer is stripped, so this waits until more text follows.

    def show(self, piece: str) -> Generator[Event, object, None]:
        """Take the reply's next piece."""
        if self._beginning is not None:
            self._beginning.append(piece)
            if len(self._beginning) > _MAX_HELD_PIECES:
                return
            beginning = "".join(self._beginning)
            start = self._protocol.answer_start(beginning, self._tools)
            if start is None:
                return
            piece = beginning[start:]
            self._beginning = None

        piece = self._whitespace + piece
        text = piece.rstrip()
        self._whitespace = piece[len(text) :]
        if self._checker is not None:
            text = self._checker.feed(text)
        if text:
            self.sent.append(text)
            yield Event("text", text)

    def end_paragraph(self) -> Generator[Event, object, None]:
        """End text that turned out not to be the answer, so that the answer does not run on from it."""
        rest = ""
        if self._checker is not None:
            rest = self._checker.finish()
        if self.sent or rest:
            yield Event("text", f"{rest}\n\n")
        self.sent = []
