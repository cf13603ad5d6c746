"""A log of the writes to an index, on a server that offers nothing atomic but the insertion of one row.

A write is *announced* before it begins, and *appended* to the log once it has taken effect. Readers follow the log to
learn what has changed, and writers use it to clear away what is no longer needed, whoever wrote it.
"""

import json
import secrets
import time
import zlib
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple, Protocol

KEPT_CHANGES = 1000  # A reader that is further behind than this loads the index again.
TRIM_EVERY = 100
READ_AHEAD = 4


class Values(Protocol):
    """Small values on the server, each under a kind and a name."""

    def get(self, kind: str, names: Sequence[str]) -> dict[str, bytes]:
        """Return those of the values that exist."""

    def all(self, kind: str) -> dict[str, bytes]:
        """Return every value of a kind."""

    def add(self, kind: str, values: Mapping[str, bytes]) -> None:
        """Store values, leaving any that exists already as it is."""

    def put(self, kind: str, name: str, value: bytes) -> None:
        """Store a value, replacing any that exists."""

    def drop(self, kind: str, names: Sequence[str]) -> None:
        """Remove those of the values that exist."""


class Copy(NamedTuple):
    """One stored copy of a document. It never changes, except to gain vectors."""

    document: str  # the short key of the document's id
    name: str
    passages: int
    parts: int  # How many values hold its terms. 0 if they are in its head.

    def passage_key(self, number: int) -> str:
        return f"{self.name}.{number}"

    def part_names(self) -> list[str]:
        return [f"{self.name}.{number}" for number in range(self.parts)]


class Position(NamedTuple):
    """An entry of the log. Its write tells it from the same number in an index that was dropped and made again."""

    number: int
    write: str


class ChangeLog:
    """The values of the kinds "change" (a write's copies), "open" (when it began) and "log" (the writes in order)."""

    def __init__(self, values: Values) -> None:
        self._values = values
        self._last_seen: Position | None = None

    def end(self) -> Position | None:
        """The last entry, or None if nothing was ever written."""
        later = self.after(self._last_seen)
        if later is None:
            entries = [Position(int(number), write.decode()) for number, write in self._values.all("log").items()]
            self._last_seen = max(entries, default=None)
        elif later:
            self._last_seen = later[-1]
        return self._last_seen

    def start(self) -> Position:
        """The last entry, after beginning the log if need be."""
        end = self.end()
        while end is None:
            self._values.add("log", {"0": new_write().encode()})
            end = self.end()
        return end

    def after(self, position: Position | None) -> list[Position] | None:
        """The entries after this one, or None if it is not in the log any more."""
        if position is None:
            return None
        entries: list[Position] = []
        size = READ_AHEAD
        while True:
            numbers = [str(position.number + step) for step in range(size)]
            found = self._values.get("log", numbers)
            if found.get(numbers[0]) != position.write.encode():
                return None
            later = takewhile(found.__contains__, numbers[1:])
            entries += [Position(int(number), found[number].decode()) for number in later]
            if not found.keys() >= set(numbers):
                return entries
            position = entries[-1]
            size = min(8 * size, TRIM_EVERY)

    def announce(self, write: str, copies: Sequence[Copy]) -> None:
        """Record the copies that a write is about to store and to replace."""
        self._values.add("open", {write: str(time.time()).encode()})
        self._values.add("change", {write: zlib.compress(json.dumps(copies).encode(), 1)})

    def append(self, write: str) -> None:
        """Put a write at the end of the log."""
        end = self._last_seen or self.start()
        while True:
            self._values.add("log", {str(end.number + 1): write.encode()})
            later = self.after(end)
            if later and later[0].write == write:
                break
            end = self.start()  # Another write took that number.
        self._last_seen = later[-1]
        if later[0].number % TRIM_EVERY == 0:
            self._trim(later[0].number - KEPT_CHANGES)

    def close(self, write: str) -> None:
        """Record that nothing of a write is left to clear away."""
        self._values.drop("open", [write])

    def open_writes(self) -> dict[str, float]:
        """The writes that have not been closed, and when each began."""
        return {write: float(began) for write, began in self._values.all("open").items()}

    def copies(self, writes: Sequence[str]) -> list[Copy]:
        """The copies that these writes store or replace."""
        changes = self._values.get("change", writes).values()
        return [Copy(*copy) for change in changes for copy in json.loads(zlib.decompress(change))]

    def _trim(self, last: int) -> None:
        old = {number: write.decode() for number, write in self._values.all("log").items() if int(number) <= last}
        self._values.drop("log", sorted(old, key=int))
        self._values.drop("change", list(set(old.values()) - self.open_writes().keys()))


def new_write() -> str:
    """A name for a write."""
    return secrets.token_urlsafe(9)
