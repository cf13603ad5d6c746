"""The store on a server that has neither transactions nor keyword ranking: MongoDB or Chroma.

Each passage is a row, with its text and vector. Records and terms are packed in segments, which each client keeps in a
`Replica`. A write stores a new *copy* of its documents' rows, and then commits the segments that name those copies.
"""

import json
import time
import zlib
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np

from nanochain._core.batches import batches_by_weight
from nanochain._core.forks import ForkSafeLock
from nanochain.errors import StoreError
from nanochain.models.embedder import Vectors
from nanochain.search.filters import Filter, document_numbers, document_tags
from nanochain.search.keywords import DocumentTerms, Statistics
from nanochain.search.stores.base import Candidate, Entry, PassageKey, PassageRange, Query, Record, StoredPassage
from nanochain.search.stores.database_server import SEARCH_ATTEMPTS, Json, ServerStore, short_key
from nanochain.search.stores.replicated.log import (
    HELD_UP,
    ChangeLog,
    PendingWrite,
    Position,
    Ref,
    Segment,
    StoredDocument,
    Values,
    all_keys,
    blob_ref,
    encode,
    new_name,
    rearranged,
)
from nanochain.search.stores.replicated.replica import Replica, Snapshot

PENDING_AT_ONCE = 250

T = TypeVar("T")

WRITE_SECONDS = 6 * 3600  # A writer gives up after this,
ABANDONED_SECONDS = 24 * 3600  # well before others, whose clocks may differ, take it for dead.


class Row(NamedTuple):
    """A passage to store, with its document's id and what filters test."""

    key: str
    passage: StoredPassage
    vector: Vectors | None
    id: str
    tags: list[str]
    numbers: dict[str, float]


class ReplicatedStore(ServerStore):
    """Implements `Store` on the few kinds of read and write that a subclass provides."""

    def count(self) -> int:
        return sum(len(segment.documents) for segment in self._replica.current().version.segments.values())

    def records(self, ids: Sequence[str]) -> dict[str, Record]:
        documents = map(self._replica.current().by_id.get, ids)
        return {document.id: document.record() for document in documents if document}

    def list_records(
        self, root: str | None = None, *, where: Filter | None = None, limit: int | None = None
    ) -> list[Record]:
        snapshot = self._replica.current()
        if where is None:
            segments = snapshot.version.segments.values()
            documents = [document for segment in segments for document in segment.documents.values()]
        else:
            with snapshot.arrays() as arrays:
                documents = [arrays.documents[each] for each in np.flatnonzero(arrays.passing_documents(where))]
        chosen = (document for document in documents if root in (None, document.root))
        return [document.record() for document in islice(chosen, limit)]

    def write(self, entries: Sequence[Entry]) -> None:
        self._claim(vector for entry in entries for vector in entry.vectors)
        if entries:
            self._commit({entry.record.id for entry in entries}, *_documents_and_rows(entries))

    def delete(self, ids: Sequence[str]) -> list[str]:
        return self._commit(set(ids), [], [])

    def read(self, ranges: Sequence[PassageRange]) -> list[list[StoredPassage]]:
        found = []
        for passages in self._fetch(ranges, self._get_passages):
            if None in passages:  # A copy that is being cleared away counts as gone.
                passages = []
            found.append([passage for passage in passages if passage])
        return found

    def statistics(self, terms: Sequence[int]) -> Statistics:
        snapshot = self._replica.current()
        with snapshot.arrays() as arrays:
            passages = int(arrays.live.sum())
            return Statistics(len(snapshot.by_id), passages, arrays.average_length, arrays.frequencies(terms))

    def candidates(self, query: Query) -> list[Candidate]:
        query = replace(query, vector=self._usable(query.vector))
        for _ in range(SEARCH_ATTEMPTS):
            snapshot = self._replica.current()
            position = snapshot.version.position
            found, saw_change = self._candidates(snapshot, query)
            if not saw_change or self._replica.current().version.position == position:
                break
        return found

    def terms(self, revisions: Sequence[str]) -> dict[str, DocumentTerms]:
        documents = map(self._replica.current().by_revision.get, revisions)
        return {document.revision: DocumentTerms.from_bytes(document.terms) for document in documents if document}

    def vectors(self, keys: Sequence[PassageKey]) -> dict[PassageKey, Vectors]:
        ranges = [PassageRange(*key, key.number) for key in keys]
        found = zip(keys, self._fetch(ranges, self._get_vectors), strict=True)
        return {key: vector for key, vectors in found for vector in vectors if vector is not None}

    def pending(self, where: Filter | None = None, limit: int | None = None) -> list[PassageKey]:
        snapshot = self._replica.current()
        found: list[PassageKey] = []
        for keys in batches_by_weight(self._pending_keys(), lambda _: 1, PENDING_AT_ONCE):
            found += snapshot.visible(keys, where).values()
            if limit is not None and len(found) >= limit:
                break
        return found[:limit]

    def add_vectors(self, vectors: Mapping[PassageKey, Vectors]) -> None:
        self._claim(vectors.values())
        snapshot = self._replica.current()
        wanted = {row: vectors[key] for key in vectors for row in snapshot.range_keys(PassageRange(*key, key.number))}
        self._put_vectors(wanted)
        # Their documents may have been replaced and cleared away meanwhile.
        self._drop_rows(list(wanted.keys() - self._replica.current().visible(wanted).keys()))

    def folders(self) -> dict[str, Json]:
        return dict(json.loads(zlib.decompress(pair)) for pair in self._values.all("folder").values())

    def folder_state(self, root: str) -> Json | None:
        found = self._values.get("folder", [short_key(root)])
        return dict(json.loads(zlib.decompress(pair)) for pair in found.values()).get(root)

    def save_folder(self, root: str, state: Json | None) -> None:
        if state is None:
            self._values.drop("folder", [short_key(root)])
        else:
            self._values.put("folder", short_key(root), zlib.compress(json.dumps([root, state]).encode()))

    def _use_values(self, values: Values) -> None:
        """For `_connect` to call."""
        self._values = values
        self._log = ChangeLog(values)
        self._replica = Replica(self._log, self.place)
        self._on_close.callback(self._replica.clear)
        self._committing = ForkSafeLock(fork_wait=0)  # Threads take turns, which saves failed attempts.

    def _fetch(
        self, ranges: Sequence[PassageRange], get: Callable[[Sequence[str]], dict[str, T]]
    ) -> list[list[T | None]]:
        """For each passage in each range, what `get` has under its key."""
        snapshot = self._replica.holding(wanted.revision for wanted in ranges)
        listed = [snapshot.range_keys(wanted) for wanted in ranges]
        unique = {key for keys in listed for key in keys}
        found = get(list(unique))
        if len(found) < len(unique):  # The same revision may have a new copy.
            snapshot = self._replica.current()
            listed = [snapshot.range_keys(wanted) for wanted in ranges]
            found |= get(list({key for keys in listed for key in keys} - unique))
        return [[found.get(key) for key in keys] for keys in listed]

    def _candidates(self, snapshot: Snapshot, query: Query) -> tuple[list[Candidate], bool]:
        """The candidates, and whether the server showed signs of a write that the snapshot lacks."""
        terms = list(query.terms)
        with snapshot.arrays() as arrays:
            allowed = arrays.passing(query.where)
            if not query.limit or not allowed.any():
                return [], False
            found = arrays.described(arrays.matching(dict(query.terms), allowed, query.limit), terms)
        if query.vector is None:
            return list(found.values()), False

        similarities = self._nearest(snapshot, query.vector, query.where, query.limit)
        nearest = sorted(snapshot.visible(similarities, query.where), key=similarities.__getitem__, reverse=True)
        saw_change = len(snapshot.visible(similarities)) < len(similarities)
        for key, vector in self._get_vectors(list(found.keys() - similarities.keys())).items():
            similarities[key] = float(vector @ query.vector)
        saw_change |= not similarities.keys() >= found.keys() or not similarities

        with snapshot.arrays() as arrays:
            rows = arrays.rows_of(key for key in nearest[: query.limit] if key not in found)
            found |= arrays.described(np.array(list(rows.values()), dtype=np.int64), terms)
        # Another thread may have moved the snapshot on since the search began.
        saw_change |= len(snapshot.visible([*found, *nearest])) < len({*found, *nearest})
        return [candidate._replace(similarity=similarities.get(key)) for key, candidate in found.items()], saw_change

    def _commit(self, ids: set[str], documents: list[StoredDocument], rows: list[Row]) -> list[str]:
        """Replace the documents that have these ids, and return the ids of those that existed."""
        commit = Commit(self._log, self._replica, self._drop_rows)
        try:
            if rows:
                commit.announce([document.ref() for document in documents])
                self._put_rows(rows)
            with self._committing:
                removed = commit.apply(ids, documents)
        except BaseException:
            with suppress(Exception):
                commit.abandon()
            raise
        commit.clear_away()
        return removed

    @abstractmethod
    def _put_rows(self, rows: Sequence[Row]) -> None: ...

    @abstractmethod
    def _drop_rows(self, keys: Sequence[str]) -> None: ...

    @abstractmethod
    def _get_passages(self, keys: Sequence[str]) -> dict[str, StoredPassage]: ...

    @abstractmethod
    def _get_vectors(self, keys: Sequence[str]) -> dict[str, Vectors]: ...

    @abstractmethod
    def _put_vectors(self, vectors: Mapping[str, Vectors]) -> None:
        """Give vectors to those of the rows that have none."""

    @abstractmethod
    def _pending_keys(self) -> Iterator[str]: ...

    @abstractmethod
    def _nearest(self, snapshot: Snapshot, vector: Vectors, where: Filter | None, limit: int) -> dict[str, float]:
        """The keys and cosines of the nearest rows, of which `limit` are `visible` if there are so many."""


def number_of(key: str) -> int:
    """The passage's number in its document."""
    return int(key.rpartition(".")[2])


def _documents_and_rows(entries: Sequence[Entry]) -> tuple[list[StoredDocument], list[Row]]:
    """A new copy of each entry."""
    name = new_name()
    documents, rows = [], []
    for position, entry in enumerate(entries):
        record, copy = entry.record, f"{name}.{position}"
        tags, numbers = document_tags(record), document_numbers(record)
        documents.append(
            StoredDocument(
                id=record.id,
                revision=record.revision,
                root=record.root,
                copy=copy,
                passages=len(entry.passages),
                record_json=record.to_json().encode(),
                fields_json=json.dumps(dict.fromkeys(tags, 0) | numbers).encode(),
                terms=entry.terms.to_bytes(),
            )
        )
        for passage, vector in zip(entry.passages, entry.vectors, strict=True):
            rows.append(Row(f"{copy}.{passage.number}", passage, vector, record.id, tags, numbers))
    return documents, rows


class Commit:
    """One write. Call `announce` before storing passages, then `apply`, and last `clear_away` or else `abandon`.

    Args:
        log: The index's log.
        replica: Its replica.
        drop_rows: Removes passages from the server, given their keys.
    """

    def __init__(self, log: ChangeLog, replica: Replica, drop_rows: Callable[[Sequence[str]], None]) -> None:
        self._log = log
        self._replica = replica
        self._drop_rows = drop_rows
        self._began = time.time()
        self._pending: dict[str, PendingWrite] = {}
        self._written: dict[Ref, Segment] = {}
        self._in_doubt = False

    def announce(self, copies: Sequence[Ref], blobs: Sequence[Ref] = ()) -> None:
        """Record copies and blobs that this write is about to store or to replace."""
        self._pending |= self._log.add_pending(copies, blobs)

    def apply(self, ids: set[str], added: Sequence[StoredDocument]) -> list[str]:
        """Remove the documents with these ids and add others, in one step. Return the ids of those that existed."""
        while True:
            position, segments = self._replica.current().version
            removed = [each.documents[id] for each in segments.values() for id in each.documents.keys() & ids]
            if not removed and not added:
                return []
            if position is None:
                self._log.begin()
                continue
            kept, new = rearranged(segments, ids, added)
            refs, blobs = self._named(new)
            listing = json.dumps([*kept, *refs]).encode()
            manifest = blob_ref(listing)
            blobs[manifest] = listing

            replaced = [position.manifest, *(ref for ref in segments if ref not in kept)]
            self.announce([document.ref() for document in removed], [*blobs, *replaced])
            self._log.add_blobs(blobs)
            self._written.update(zip(refs, new, strict=True))
            if self._append(position, manifest):
                return [document.id for document in removed]

    def clear_away(self) -> None:
        """Remove what this write, and any writer that has died, has announced and the index does not use."""
        pending = self._pending | self._log.pending_before(time.time() - ABANDONED_SECONDS)
        self._drop_unused(pending)
        self._log.drop_pending(pending)

    def abandon(self) -> None:
        """Remove what this write has left unused. It stays pending, as the server may yet act on its last request."""
        if not self._in_doubt:  # If that request was the log's entry, nothing is safe to remove yet.
            self._drop_unused(self._pending)

    def _named(self, segments: list[Segment]) -> tuple[list[Ref], dict[Ref, bytes]]:
        """A name for each segment, and the blobs to store.

        Those of an earlier attempt serve again, or a large write would never get in among small ones.
        """
        written = {segment.copies(): ref for ref, segment in self._written.items()}
        blobs = {}
        for segment in segments:
            if segment.copies() not in written:
                blob = encode(segment)
                written[segment.copies()] = ref = blob_ref(blob)
                blobs[ref] = blob
        return [written[segment.copies()] for segment in segments], blobs

    def _append(self, end: Position, manifest: Ref) -> bool:
        if time.time() - self._began > WRITE_SECONDS:
            raise StoreError(HELD_UP)
        self._in_doubt = True
        is_appended = self._log.append(end, manifest)
        self._in_doubt = False
        return is_appended

    def _drop_unused(self, pending: dict[str, PendingWrite]) -> None:
        """Their writers have finished, so what is not in use now never will be."""
        if not pending:
            return
        snapshot = self._replica.current(self._written)
        position, segments = snapshot.version
        copies = {ref for write in pending.values() for ref in write.copies if ref.name not in snapshot.by_copy}
        blobs = {ref for write in pending.values() for ref in write.blobs if ref not in segments}
        if position is not None:
            blobs.discard(position.manifest)
        self._drop_rows(all_keys(copies))
        self._log.drop_blobs(blobs)
