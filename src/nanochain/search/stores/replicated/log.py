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
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate, pairwise, takewhile
from typing import NamedTuple, Protocol

from nanochain._core.batches import batches_by_weight
from nanochain.errors import StoreError
from nanochain.search.stores.base import Record
from nanochain.search.stores.database_server import batches

KEPT_ENTRIES = 1000  # A writer looks at older entries to learn whether its own got in.
TRIM_EVERY = 100
READ_AHEAD = 16
SEGMENTS_AT_ONCE = 50
PART_BYTES = 90_000  # A blob is stored in parts that fit a row on Chroma Cloud,
REFS_AT_ONCE = 1500  # and so is a long pending write.
SEGMENT_BYTES = 300_000  # before compression. A longer document has a segment to itself.
MOST_SMALL_SEGMENTS = 16  # Past this many that are under half full, they are merged.
WRITE_SECONDS = 6 * 3600  # A writer gives up after this,
ABANDONED_SECONDS = 24 * 3600  # well before others, whose clocks may differ, take it for dead.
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


class PendingWrite(NamedTuple):
    """What a write stores or replaces, and when it said so."""

    time: float
    copies: list[Ref]
    blobs: list[Ref]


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
        return Record.from_json(self.record_json)

    def size(self) -> int:
        return len(self.record_json) + len(self.fields_json) + len(self.terms)


class Segment(NamedTuple):
    """Documents by the name of their copy, and their total size."""

    documents: dict[str, StoredDocument]
    size: int


class Version(NamedTuple):
    """The index as of one entry of the log. It never changes."""

    position: Position | None
    segments: dict[Ref, Segment]

    def documents_not_in(self, other: "Version") -> dict[str, StoredDocument]:
        """The documents, by copy, of the segments that the other version lacks."""
        segments = [segment for ref, segment in self.segments.items() if ref not in other.segments]
        return {copy: document for segment in segments for copy, document in segment.documents.items()}


class ChangeLog:
    """The values of the kinds "log", "blob" and "note", which is a pending write. `place` is for errors."""

    def __init__(self, values: Values, place: str) -> None:
        self.values = values
        self._place = place
        self._last_seen: Position | None = None

    def end(self) -> Position | None:
        """The last entry, or None if nothing was ever written."""
        end = self._last_seen
        while True:
            entries = self._entries_from(end) if end else []
            if entries:
                self._last_seen = entries[-1]
                return entries[-1]
            # A listing that is made while others write may stop short, so it is only a place to start from.
            end = max((_position(*entry) for entry in self.values.all("log").items()), default=None)
            if end is None:
                return None

    def latest(self, known: Version) -> Version:
        """The last version, for which only new segments are read. If a writer clears some away, it starts again."""
        position, segments = self.end(), dict(known.segments)
        while position != known.position:
            if position is None:
                return Version(None, {})
            for manifest in self._blobs([position.manifest]).values():
                refs = list(map(Ref._make, json.loads(manifest or b"[]")))
                for batch in batches([ref for ref in refs if ref not in segments], SEGMENTS_AT_ONCE):
                    segments |= {ref: decode(blob) for ref, blob in self._blobs(batch).items()}
                if segments.keys() >= set(refs):
                    return Version(position, {ref: segments[ref] for ref in refs})
            earlier, position = position, self.end()
            if position == earlier:
                raise StoreError(
                    f"The server has lost part of the index at {self._place}. "
                    "Restore it from a backup, or drop its collections and add the documents again."
                )
        return known

    def append(self, end: Position, manifest: Ref) -> bool:
        """Put an entry straight after this one. Return False if another write has got there first."""
        if self._entries_from(end) != [end]:
            return False
        number = end.number + 1
        self.values.add("log", {_entry_name(number): json.dumps(manifest).encode()})
        entries = self._entries_from(end)
        if len(entries) < 2:  # The log has been trimmed past here, or dropped.
            raise StoreError(HELD_UP)
        if number % TRIM_EVERY == 0:
            self.values.drop("log", sorted(n for n in self.values.all("log") if int(n) <= number - KEPT_ENTRIES))
        return entries[1].manifest == manifest

    def clear_away(self, pending: Mapping[str, PendingWrite], version: Version) -> None:
        """Remove these finished writes, and those of their blobs that the latest version does not use."""
        blobs = {ref for write in pending.values() for ref in write.blobs} - version.segments.keys()
        if version.position is not None:
            blobs.discard(version.position.manifest)
        self.values.drop("blob", [key for ref in blobs for key in ref.rows()])
        self.values.drop("note", list(pending))

    def _blobs(self, refs: Sequence[Ref]) -> dict[Ref, bytes]:
        """Those of the blobs that exist whole."""
        parts = self.values.get("blob", [key for ref in refs for key in ref.rows()])
        whole = [ref for ref in refs if parts.keys() >= set(ref.rows())]
        return {ref: b"".join(map(parts.__getitem__, ref.rows())) for ref in whole}

    def _entries_from(self, position: Position) -> list[Position]:
        """This entry and those after it, or none if it is not in the log any more."""
        entries = [position]
        while True:
            names = [_entry_name(entries[-1].number + step) for step in range(READ_AHEAD)]
            found = self.values.get("log", names)
            run = [_position(name, found[name]) for name in takewhile(found.__contains__, names)]
            if run[:1] != entries[-1:]:
                return []
            entries += run[1:]
            if len(run) < READ_AHEAD:
                return entries


class Write:
    """One write of these documents. Make it before storing their passages, and then `apply` it until that succeeds."""

    def __init__(self, log: ChangeLog, documents: Sequence[StoredDocument]) -> None:
        self._log = log
        self._documents = documents
        self._began = time.time()
        self._pending: dict[str, PendingWrite] = {}
        # The segments of earlier attempts serve again, or a large write would never get in among small ones.
        self._stored: dict[tuple[str, ...], Ref] = {}
        self._announce(documents, [])

    def apply(self, version: Version, removed: Sequence[StoredDocument]) -> bool:
        """Add the documents and remove others, in one step. Return False if this is no longer the latest version."""
        position, segments = version
        if not removed and not self._documents:
            return True
        if position is None:
            self._log.values.add("log", {_entry_name(0): json.dumps(_blob_ref(b"")).encode()})
            return False
        kept, new = _rearranged(segments, {document.copy for document in removed}, self._documents)
        blobs = {}
        for segment in new:
            if tuple(segment.documents) not in self._stored:
                blob = encode(segment)
                self._stored[tuple(segment.documents)] = ref = _blob_ref(blob)
                blobs[ref] = blob
        listing = json.dumps([*kept, *(self._stored[tuple(segment.documents)] for segment in new)]).encode()
        manifest = _blob_ref(listing)
        blobs[manifest] = listing

        self._announce(removed, [*blobs, position.manifest, *(segments.keys() - kept.keys())])
        parts: dict[str, bytes] = {}
        for ref, blob in blobs.items():
            parts.update(zip(ref.rows(), map(bytes, batches(blob, PART_BYTES)), strict=True))
        self._log.values.add("blob", parts)
        if time.time() - self._began > WRITE_SECONDS:
            raise StoreError(HELD_UP)
        return self._log.append(position, manifest)

    def finished(self) -> dict[str, PendingWrite]:
        """This write's notes and those of dead writers, by name. Whatever in them is unused now will stay so."""
        pending = dict(self._pending)
        for name, value in self._log.values.all("note").items():
            announced, copies, blobs = json.loads(value)
            if announced < time.time() - ABANDONED_SECONDS:
                pending[name] = PendingWrite(announced, list(map(Ref._make, copies)), list(map(Ref._make, blobs)))
        return pending

    def _announce(self, documents: Sequence[StoredDocument], blobs: Sequence[Ref]) -> None:
        """Record what this write is about to store or to replace."""
        copies = [Ref(document.copy, document.passages) for document in documents]
        notes = {}
        for start in range(0, max(len(copies), len(blobs)), REFS_AT_ONCE):
            part = slice(start, start + REFS_AT_ONCE)
            notes[new_name()] = PendingWrite(time.time(), copies[part], list(blobs[part]))
        self._pending |= notes
        self._log.values.add("note", {name: json.dumps(write).encode() for name, write in notes.items()})


def new_name() -> str:
    """A name that no other writer will choose."""
    return secrets.token_urlsafe(9)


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
    return _segment(list(map(StoredDocument._make, rows)))


def _rearranged(
    segments: dict[Ref, Segment], removed: set[str], added: Sequence[StoredDocument]
) -> tuple[dict[Ref, Segment], list[Segment]]:
    """The segments that stay and those to be written, when these copies are removed and these documents are added."""
    small = {ref for ref, segment in segments.items() if segment.size < SEGMENT_BYTES // 2}
    if len(small) < MOST_SMALL_SEGMENTS:
        small = set()
    kept, moving = {}, []
    for ref, segment in segments.items():
        if ref not in small and segment.documents.keys().isdisjoint(removed):
            kept[ref] = segment
        else:
            moving += [document for copy, document in segment.documents.items() if copy not in removed]
    return kept, _packed(moving) + _packed(added)


def _packed(documents: Iterable[StoredDocument]) -> list[Segment]:
    return list(map(_segment, batches_by_weight(documents, StoredDocument.size, SEGMENT_BYTES)))


def _segment(documents: list[StoredDocument]) -> Segment:
    return Segment({document.copy: document for document in documents}, sum(map(StoredDocument.size, documents)))


def _blob_ref(blob: bytes) -> Ref:
    """A new name for a blob, and how many parts it takes."""
    return Ref(new_name(), len(range(0, len(blob), PART_BYTES)))


def _entry_name(number: int) -> str:
    """Padded, so that trimming removes an entry before any later one."""
    return f"{number:012}"


def _position(name: str, value: bytes) -> Position:
    return Position(int(name), Ref(*json.loads(value)))
