"""The versions of an index, on a server that offers nothing atomic but the insertion of one row.

A *segment* holds the records and search terms of some hundreds of documents in one blob, which is quick to read. It
never changes: replacing or deleting a document rewrites its segment, so nothing of the document stays behind.

Each entry of the log names a *manifest*, which lists the index's segments. A write takes effect when it inserts the
next entry, which only one writer can do. Beforehand it records all that it stores or replaces as a *pending write*,
so that whatever ends up unused can be cleared away, even if the writer dies.
"""

import json
import secrets
import time
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import accumulate, pairwise, takewhile
from typing import NamedTuple, Protocol

from nanochain._core.batches import batches_by_weight
from nanochain.errors import StoreError
from nanochain.search.stores.base import Record
from nanochain.search.stores.database_server import batches

KEPT_ENTRIES = 1000  # A writer looks at older entries to learn whether its own got in.
TRIM_EVERY = 100
READ_AHEAD = 4
PART_BYTES = 90_000  # A blob is stored in parts that fit a row on Chroma Cloud,
REFS_AT_ONCE = 1500  # and so is a long pending write.
HELD_UP = "A write to the index was held up for too long, and may not have taken effect. Try again."

SEGMENT_BYTES = 300_000  # before compression. A longer document has a segment to itself.
MOST_SMALL_SEGMENTS = 16  # Past this many that are under half full, they are merged.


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


class PendingWrite(NamedTuple):
    """What a write stores or replaces, and when it said so."""

    time: float
    copies: list[Ref]
    blobs: list[Ref]


class ChangeLog:
    """The values of the kinds "log", "blob" and "note", which is a pending write."""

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

    def add_pending(self, copies: Sequence[Ref], blobs: Sequence[Ref]) -> dict[str, PendingWrite]:
        """Store pending writes for these copies and blobs, and return them by name."""
        pending = {}
        for start in range(0, max(len(copies), len(blobs)), REFS_AT_ONCE):
            part = slice(start, start + REFS_AT_ONCE)
            pending[new_name()] = PendingWrite(time.time(), list(copies[part]), list(blobs[part]))
        self._values.add("note", {name: json.dumps(write).encode() for name, write in pending.items()})
        return pending

    def pending_before(self, moment: float) -> dict[str, PendingWrite]:
        """The pending writes that are older than this Unix time, by name."""
        found = {}
        for name, value in self._values.all("note").items():
            announced, copies, blobs = json.loads(value)
            if announced < moment:
                found[name] = PendingWrite(announced, list(map(Ref._make, copies)), list(map(Ref._make, blobs)))
        return found

    def drop_pending(self, names: Iterable[str]) -> None:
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


class StoredDocument(NamedTuple):
    """All of a document but its text and vectors."""

    id: str
    revision: str
    root: str
    copy: str  # Its passages' keys begin with this.
    passages: int
    record_json: bytes
    fields_json: bytes  # What filters test: its numbers, and a 0 for each of its tags.
    terms: bytes

    def record(self) -> Record:
        return Record(**json.loads(self.record_json))

    def ref(self) -> Ref:
        return Ref(self.copy, self.passages)

    def size(self) -> int:
        return len(self.record_json) + len(self.fields_json) + len(self.terms)


class Segment(NamedTuple):
    """Documents by id, and their total size."""

    documents: dict[str, StoredDocument]
    size: int

    def copies(self) -> tuple[str, ...]:
        """Two segments with the same copies are the same."""
        return tuple(document.copy for document in self.documents.values())


def encode(segment: Segment) -> bytes:
    """The length of the compressed text in four bytes, that text, and then each document's terms.

    The text's first line is the JSON of the short columns. A line for each record and for each one's fields follow.
    """
    *columns, records, fields, terms = zip(*segment.documents.values(), strict=True)
    first_line = json.dumps([*columns, list(map(len, terms))]).encode()
    text = zlib.compress(b"\n".join([first_line, *records, *fields]), 1)
    return b"".join([len(text).to_bytes(4, "little"), text, *terms])


def decode(blob: bytes) -> Segment:
    """The inverse of `encode`."""
    text_end = 4 + int.from_bytes(blob[:4], "little")
    first_line, *lines = zlib.decompress(blob[4:text_end]).split(b"\n")
    *columns, sizes = json.loads(first_line)
    terms = [blob[start:end] for start, end in pairwise(accumulate(sizes, initial=text_end))]
    rows = zip(*columns, lines[: len(sizes)], lines[len(sizes) :], terms, strict=True)
    return Segment(dict(zip(columns[0], map(StoredDocument._make, rows), strict=True)), sum(map(len, lines + terms)))


def rearranged(
    segments: dict[Ref, Segment], removed: Collection[str], added: Sequence[StoredDocument]
) -> tuple[dict[Ref, Segment], list[Segment]]:
    """The segments that stay and those to be written, when these ids are removed and these documents are added."""
    kept, new = {}, []
    for ref, segment in segments.items():
        if segment.documents.keys().isdisjoint(removed):
            kept[ref] = segment
        else:
            new += _packed(document for id, document in segment.documents.items() if id not in removed)
    new += _packed(added)

    small = [segment for segment in [*kept.values(), *new] if _is_small(segment)]
    if len(small) > MOST_SMALL_SEGMENTS:
        kept = {ref: segment for ref, segment in kept.items() if not _is_small(segment)}
        new = [segment for segment in new if not _is_small(segment)]
        new += _packed(document for segment in small for document in segment.documents.values())
    return kept, new


def _is_small(segment: Segment) -> bool:
    return segment.size < SEGMENT_BYTES // 2


def _packed(documents: Iterable[StoredDocument]) -> list[Segment]:
    return [
        Segment({document.id: document for document in batch}, sum(map(StoredDocument.size, batch)))
        for batch in batches_by_weight(documents, StoredDocument.size, SEGMENT_BYTES)
    ]
