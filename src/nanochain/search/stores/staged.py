"""Whole-document writes on servers that have no transaction to hold them.

Each write stores a new *copy* of a document's passages, then points the document's *head* at it in one step.
Readers see only the copy that a head names. A *note* lists the documents being changed, so that passages that
are replaced, or left by a writer that died, are always cleared away by someone.
"""

import json
import secrets
import time
from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from typing import Literal, NamedTuple

import numpy as np

from nanochain.errors import StoreError
from nanochain.models.embedder import Vectors
from nanochain.search.stores.base import Candidate, Entry, Piece, Record, Span
from nanochain.search.stores.server import Search, ServerStore, batches, guarded, short_key, term_counts

WRITE_SECONDS = 6 * 3600  # A writer gives up after this,
ABANDONED_SECONDS = 24 * 3600  # well before others, whose clocks may differ, take it for dead.
SEARCH_ATTEMPTS = 5


class Head(NamedTuple):
    id: str
    revision: str
    copy: str  # "<write>.<position in it>". A passage's key is "<copy>.<number>".
    pieces: int


class Row(NamedTuple):
    """A passage to store."""

    key: str
    document: str  # the short key of its id
    piece: Piece
    vector: Vectors
    terms: Counter[int]
    tags: list[str]
    numbers: dict[str, float]


class Note(NamedTuple):
    write: str
    documents: Sequence[str]  # short keys
    busy_until: float  # 0 once the heads are in place


class StagedStore(ServerStore):
    @guarded
    def count(self) -> int:
        return self._count_heads()

    @guarded
    def records(self, ids: Sequence[str]) -> dict[str, Record]:
        found = [Record(**json.loads(text)) for batch in batches(ids) for text in self._records(batch)]
        return {record.id: record for record in found}

    @guarded
    def list_records(self, root: str | None = None) -> list[Record]:
        return [Record(**json.loads(text)) for text in dict.fromkeys(self._list_records(root))]

    @guarded
    def write(self, entries: Sequence[Entry]) -> None:
        if not entries:
            return
        self._claim(entry.vectors for entry in entries)
        started = time.time()
        note = _note([entry.record.id for entry in entries], started + ABANDONED_SECONDS)
        heads = [
            Head(e.record.id, e.record.revision, f"{note.write}.{n}", len(e.pieces)) for n, e in enumerate(entries)
        ]
        rows = [row for head, entry in zip(heads, entries, strict=True) for row in _rows(head, entry)]
        self._put_note(note)
        try:
            self._put_rows(rows)
            if time.time() - started > WRITE_SECONDS:
                raise StoreError(f"A write to {self.place} was held up for hours, so it was dropped. Try again.")
        except BaseException:
            with suppress(Exception):
                self._finish(note)
            raise
        for batch in batches(list(zip(heads, (entry.record for entry in entries), strict=True))):
            self._put_heads(batch)
        self._finish(note)

    @guarded
    def delete(self, ids: Sequence[str]) -> list[str]:
        gone = []
        for batch in batches(ids):
            if found := [head.id for head in self._heads("id", batch)]:
                self._put_note(note := _note(found, time.time() + ABANDONED_SECONDS))
                self._drop_heads(found)
                self._finish(note)
                gone += found
        return gone

    @guarded
    def read(self, spans: Sequence[Span]) -> list[list[Piece]]:
        wanted = self._keys(spans)
        keys = list(dict.fromkeys(key for keys in wanted for key in keys))
        pieces = {key: piece for batch in batches(keys) for key, piece in self._pieces(batch).items()}
        return [_all_or_none([pieces.get(key) for key in keys]) for keys in wanted]

    @guarded
    def vectors(self, revision: str) -> Vectors:
        [keys] = self._keys([Span(revision)])
        found = {key: vector for batch in batches(keys) for key, vector in self._vectors(batch).items()}
        if not keys or len(found) < len(keys):
            return np.empty((0, 0), dtype=np.float32)
        return np.array([found[key] for key in keys], dtype=np.float32)

    def _keys(self, spans: Sequence[Span]) -> list[list[str]]:
        revisions = list({span.revision for span in spans})
        heads = {head.revision: head for batch in batches(revisions) for head in self._heads("revision", batch)}
        return [
            [f"{head.copy}.{number}" for number in range(max(first, 0), min(last + 1, head.pieces))]
            if (head := heads.get(revision))
            else []
            for revision, first, last in spans
        ]

    def _candidates(self, search: Search) -> list[Candidate]:
        """Search again while hidden copies take up places, or a copy was replaced under the search."""
        limit, hidden_before = search.limit, set[str]()
        for attempt in count(1):
            lists = self._hits(search, limit)
            copies = {hit.copy for hits in lists for hit in hits}
            heads = {head.copy: head for batch in batches(list(copies)) for head in self._heads("copy", batch)}
            shown = [[hit for hit in hits if hit.copy in heads] for hits in lists]
            crowded = any(len(h) >= limit and len(s) < search.limit for h, s in zip(lists, shown, strict=True))
            hidden = copies - heads.keys()
            if not crowded and (hidden <= hidden_before or attempt >= SEARCH_ATTEMPTS):
                break
            limit *= 3 if crowded else 1
            hidden_before |= hidden
        best = {(hit.copy, hit.number): hit for hits in shown for hit in hits[: search.limit]}
        return [Candidate(heads[hit.copy].id, heads[hit.copy].revision, *hit[1:]) for hit in best.values()]

    def _finish(self, own: Note) -> None:
        self._put_note(own._replace(busy_until=0))
        for note in self._notes():
            if note.write == own.write or note.busy_until < time.time():
                for documents in batches(note.documents):
                    self._clear_away(documents)
                self._drop_note(note.write)

    def _clear_away(self, documents: Sequence[str]) -> None:
        # In this order: a copy whose writer had finished, and which no head names after that, never will be named.
        keys = self._keys_of(documents)
        busy = {note.write for note in self._notes() if note.busy_until >= time.time()}
        copies = list({copy_of(key) for key in keys if key.partition(".")[0] not in busy})
        unused = set(copies) - {head.copy for batch in batches(copies) for head in self._heads("copy", batch)}
        for batch in batches([key for key in keys if copy_of(key) in unused]):
            self._drop_rows(batch)

    @abstractmethod
    def _count_heads(self) -> int: ...

    @abstractmethod
    def _heads(self, field: Literal["id", "revision", "copy"], values: Sequence[str]) -> list[Head]: ...

    @abstractmethod
    def _records(self, ids: Sequence[str]) -> list[str]:
        """As JSON."""

    @abstractmethod
    def _list_records(self, root: str | None) -> list[str]: ...

    @abstractmethod
    def _put_heads(self, heads: Sequence[tuple[Head, Record]]) -> None: ...

    @abstractmethod
    def _drop_heads(self, ids: Sequence[str]) -> None: ...

    @abstractmethod
    def _put_rows(self, rows: Sequence[Row]) -> None: ...

    @abstractmethod
    def _drop_rows(self, keys: Sequence[str]) -> None: ...

    @abstractmethod
    def _keys_of(self, documents: Sequence[str]) -> list[str]:
        """The keys of these documents' passages, in every copy."""

    @abstractmethod
    def _pieces(self, keys: Sequence[str]) -> dict[str, Piece]: ...

    @abstractmethod
    def _vectors(self, keys: Sequence[str]) -> dict[str, Vectors]: ...

    @abstractmethod
    def _notes(self) -> list[Note]: ...

    @abstractmethod
    def _put_note(self, note: Note) -> None: ...

    @abstractmethod
    def _drop_note(self, write: str) -> None: ...


def copy_of(key: str) -> str:
    return key.rpartition(".")[0]


def number_of(key: str) -> int:
    return int(key.rpartition(".")[2])


def _note(ids: Sequence[str], busy_until: float) -> Note:
    return Note(secrets.token_urlsafe(9), [short_key(id) for id in ids], busy_until)


def _rows(head: Head, entry: Entry) -> list[Row]:
    document, tags, numbers = short_key(head.id), entry.record.tags, entry.record.numbers
    return [
        Row(f"{head.copy}.{piece.number}", document, piece, vector, term_counts(entry.terms(piece)), tags, numbers)
        for piece, vector in zip(entry.pieces, entry.vectors, strict=True)
    ]


def _all_or_none(pieces: list[Piece | None]) -> list[Piece]:
    """A copy that is being cleared away counts as gone."""
    return [] if None in pieces else [piece for piece in pieces if piece]
