"""Segments: the records and search terms of some hundreds of documents in one blob, which is quick to read.

A segment never changes. Replacing or deleting a document rewrites its segment, so nothing of it stays behind.
"""

import json
import zlib
from collections.abc import Collection, Iterable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from nanochain.search.stores.base import Record
from nanochain.search.stores.change_log import Ref
from nanochain.search.stores.server import weighed_batches

SEGMENT_BYTES = 300_000  # before compression. A longer document has a segment to itself.
MOST_SMALL_SEGMENTS = 16  # Past this many that are under half full, they are merged.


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
        for batch in weighed_batches(documents, StoredDocument.size, SEGMENT_BYTES)
    ]
