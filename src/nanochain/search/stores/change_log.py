"""The versions of an index, on a server that offers nothing atomic but the insertion of one row.

Each entry of the log names a *manifest*, which lists the index's segments. A write takes effect when it inserts the
next entry, which only one writer can do. Beforehand it leaves *notes* of all that it stores or replaces, so that
whatever ends up unused can be cleared away, even if the writer dies.
"""

import json
import secrets
import time
from collections.abc import Iterable, Mapping, Sequence
from itertools import takewhile
from typing import NamedTuple, Protocol

from nanochain.errors import StoreError
from nanochain.search.stores.server import batches

KEPT_ENTRIES = 1000  # A writer looks at older entries to learn whether its own got in.
TRIM_EVERY = 100
READ_AHEAD = 4
PART_BYTES = 90_000  # A blob is stored in parts that fit a row on Chroma Cloud,
NOTED_AT_ONCE = 1500  # and so is a long note.
HELD_UP = "A write to the index was held up for too long, and may not have taken effect. Try again."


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
        """Remove those of the values that exist, in order of name."""


class Ref(NamedTuple):
    """Names numbered rows on the server: the parts of a blob, or the passages of a copy of a document."""

    name: str
    size: int

    def rows(self) -> list[str]:
        return [f"{self.name}.{number}" for number in range(self.size)]


class Position(NamedTuple):
    """An entry of the log. Its manifest tells it from the same number in an index that was dropped and made again."""

    number: int
    manifest: Ref


class Note(NamedTuple):
    """What a write stores or replaces, and when it said so."""

    time: float
    copies: list[Ref]
    blobs: list[Ref]


class ChangeLog:
    """The values of the kinds "log", "note" and "blob"."""

    def __init__(self, values: Values) -> None:
        self._values = values
        self._last_seen: Position | None = None

    def end(self) -> Position | None:
        """The last entry, or None if nothing was ever written."""
        end = self._last_seen
        while True:
            later = self._after(end)
            if later is not None:
                end = self._last_seen = [end, *later][-1]
                return end
            # A listing that is made while others write may stop short, so it is only a place to start from.
            end = max((_position(*entry) for entry in self._values.all("log").items()), default=None)
            if end is None:
                return None

    def begin(self) -> None:
        """Give an empty log its first entry."""
        self._values.add("log", {_entry_name(0): json.dumps(blob_ref(b"")).encode()})

    def append(self, end: Position, manifest: Ref) -> bool:
        """Put an entry straight after this one. Return False if another write has got there first."""
        if self._after(end) != []:
            return False
        number = end.number + 1
        self._values.add("log", {_entry_name(number): json.dumps(manifest).encode()})
        later = self._after(end)
        if not later:  # The log has been trimmed past here, or dropped.
            raise StoreError(HELD_UP)
        if later[0].manifest != manifest:
            return False
        if number % TRIM_EVERY == 0:
            self._values.drop("log", sorted(n for n in self._values.all("log") if int(n) <= number - KEPT_ENTRIES))
        return True

    def add_notes(self, copies: Sequence[Ref], blobs: Sequence[Ref]) -> dict[str, Note]:
        """Store notes of these copies and blobs, and return them by name."""
        notes = {}
        for start in range(0, max(len(copies), len(blobs)), NOTED_AT_ONCE):
            part = slice(start, start + NOTED_AT_ONCE)
            notes[new_name()] = Note(time.time(), list(copies[part]), list(blobs[part]))
        self._values.add("note", {name: json.dumps(note).encode() for name, note in notes.items()})
        return notes

    def notes_before(self, moment: float) -> dict[str, Note]:
        """The notes that are older than this Unix time, by name."""
        found = {}
        for name, value in self._values.all("note").items():
            noted, copies, blobs = json.loads(value)
            if noted < moment:
                found[name] = Note(noted, list(map(Ref._make, copies)), list(map(Ref._make, blobs)))
        return found

    def drop_notes(self, names: Iterable[str]) -> None:
        self._values.drop("note", list(names))

    def add_blobs(self, blobs: Mapping[Ref, bytes]) -> None:
        parts: dict[str, bytes] = {}
        for ref, blob in blobs.items():
            parts.update(zip(ref.rows(), map(bytes, batches(blob, PART_BYTES)), strict=True))
        self._values.add("blob", parts)

    def blobs(self, refs: Sequence[Ref]) -> dict[Ref, bytes]:
        """Those of the blobs that exist whole."""
        parts = self._values.get("blob", all_keys(refs))
        whole = [ref for ref in refs if parts.keys() >= set(ref.rows())]
        return {ref: b"".join(map(parts.__getitem__, ref.rows())) for ref in whole}

    def drop_blobs(self, refs: Iterable[Ref]) -> None:
        self._values.drop("blob", all_keys(refs))

    def _after(self, position: Position | None) -> list[Position] | None:
        """The entries after this one, or None if it is not in the log any more."""
        if position is None:
            return None
        entries: list[Position] = []
        size = READ_AHEAD
        while True:
            names = [_entry_name(position.number + step) for step in range(size)]
            found = self._values.get("log", names)
            run = [_position(name, found[name]) for name in takewhile(found.__contains__, names)]
            if run[:1] != [position]:
                return None
            entries += run[1:]
            if len(run) < size:
                return entries
            position = run[-1]
            size = min(8 * size, TRIM_EVERY)


def new_name() -> str:
    """A name that no other writer will choose."""
    return secrets.token_urlsafe(9)


def blob_ref(blob: bytes) -> Ref:
    """A new name for a blob, and how many parts it takes."""
    return Ref(new_name(), len(range(0, len(blob), PART_BYTES)))


def all_keys(refs: Iterable[Ref]) -> list[str]:
    """The keys of all their rows."""
    return [key for ref in refs for key in ref.rows()]


def _entry_name(number: int) -> str:
    """Padded, so that trimming removes an entry before any later one."""
    return f"{number:012}"


def _position(name: str, value: bytes) -> Position:
    return Position(int(name), Ref(*json.loads(value)))
