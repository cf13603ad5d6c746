"""The store on a server that has neither transactions nor keyword ranking, such as Chroma or MongoDB.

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

from nanochain._core.forks import ForkSafeLock
from nanochain.errors import StoreError
from nanochain.models.embedder import Vectors
from nanochain.search.filters import Filter, document_numbers, document_tags
from nanochain.search.keywords import DocumentTerms, Statistics
from nanochain.search.stores.base import (
    Candidate,
    Entry,
    PassageKey,
    PassageRange,
    Query,
    Record,
    StoredPassage,
    record_json,
)
from nanochain.search.stores.change_log import ChangeLog, Values, new_name
from nanochain.search.stores.commit import Commit
from nanochain.search.stores.replica import Replica, Snapshot
from nanochain.search.stores.segments import StoredDocument
from nanochain.search.stores.server import (
    SEARCH_ATTEMPTS,
    UPGRADED_AT_ONCE,
    Json,
    ServerStore,
    guarded,
    short_key,
    weighed_batches,
)

UPGRADE_SILENCE_SECONDS = 60  # A client that is upgrading the index is taken for dead after this long without a sign.
PENDING_AT_ONCE = 250

T = TypeVar("T")


class Row(NamedTuple):
    """A passage to store, with its document's id and what filters test."""

    key: str
    passage: StoredPassage
    vector: Vectors | None
    id: str
    tags: list[str]
    numbers: dict[str, float]


class StagedStore(ServerStore):
    """Implements `Store` on the few kinds of read and write that a subclass provides."""

    @guarded
    def count(self) -> int:
        return sum(len(segment.documents) for segment in self._replica.current().version.segments.values())

    @guarded
    def records(self, ids: Sequence[str]) -> dict[str, Record]:
        documents = map(self._replica.current().by_id.get, ids)
        return {document.id: document.record() for document in documents if document}

    @guarded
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

    @guarded
    def write(self, entries: Sequence[Entry]) -> None:
        self._claim(vector for entry in entries for vector in entry.vectors)
        if entries:
            self._commit({entry.record.id for entry in entries}, *_documents_and_rows(entries))

    @guarded
    def delete(self, ids: Sequence[str]) -> list[str]:
        return self._commit(set(ids), [], [])

    @guarded
    def read(self, ranges: Sequence[PassageRange]) -> list[list[StoredPassage]]:
        found = []
        for passages in self._fetch(ranges, self._get_passages):
            if None in passages:  # A copy that is being cleared away counts as gone.
                passages = []
            found.append([passage for passage in passages if passage])
        return found

    @guarded
    def statistics(self, terms: Sequence[int]) -> Statistics:
        snapshot = self._replica.current()
        with snapshot.arrays() as arrays:
            passages = int(arrays.live.sum())
            return Statistics(len(snapshot.by_id), passages, arrays.average_length, arrays.frequencies(terms))

    @guarded
    def candidates(self, query: Query) -> list[Candidate]:
        query = replace(query, vector=self._usable(query.vector))
        for _ in range(SEARCH_ATTEMPTS):
            snapshot = self._replica.current()
            position = snapshot.version.position
            found, saw_change = self._candidates(snapshot, query)
            if not saw_change or self._replica.current().version.position == position:
                break
        return found

    @guarded
    def terms(self, revisions: Sequence[str]) -> dict[str, DocumentTerms]:
        documents = map(self._replica.current().by_revision.get, revisions)
        return {document.revision: DocumentTerms.from_bytes(document.terms) for document in documents if document}

    @guarded
    def vectors(self, keys: Sequence[PassageKey]) -> dict[PassageKey, Vectors]:
        ranges = [PassageRange(revision, number, number) for revision, number in keys]
        found = zip(keys, self._fetch(ranges, self._get_vectors), strict=True)
        return {key: vector for key, vectors in found for vector in vectors if vector is not None}

    @guarded
    def pending(self, where: Filter | None = None, limit: int | None = None) -> list[PassageKey]:
        snapshot = self._replica.current()
        found: list[PassageKey] = []
        for keys in weighed_batches(self._pending_keys(), lambda _: 1, PENDING_AT_ONCE):
            found += snapshot.visible(keys, where).values()
            if limit is not None and len(found) >= limit:
                break
        return found[:limit]

    @guarded
    def add_vectors(self, vectors: Mapping[PassageKey, Vectors]) -> None:
        self._claim(vectors.values())
        wanted = {row: vectors[key] for row, key in self._replica.current().row_keys(vectors).items()}
        self._put_vectors(wanted)
        # Their documents may have been replaced and cleared away meanwhile.
        self._drop_rows(list(wanted.keys() - self._replica.current().visible(wanted).keys()))

    @guarded
    def folders(self) -> dict[str, Json]:
        return dict(json.loads(zlib.decompress(pair)) for pair in self._values.all("folder").values())

    @guarded
    def folder_state(self, root: str) -> Json | None:
        found = self._values.get("folder", [short_key(root)])
        return dict(json.loads(zlib.decompress(pair)) for pair in found.values()).get(root)

    @guarded
    def save_folder(self, root: str, state: Json | None) -> None:
        if state is None:
            self._values.drop("folder", [short_key(root)])
        else:
            self._values.put("folder", short_key(root), zlib.compress(json.dumps([root, state]).encode()))

    def close(self) -> None:
        super().close()
        if hasattr(self, "_replica"):
            self._replica.clear()

    def _use_values(self, values: Values) -> None:
        """For `_connect` to call."""
        self._values = values
        self._log = ChangeLog(values)
        self._replica = Replica(self._log, self.place)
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
                commit.note([document.ref() for document in documents])
                self._put_rows(rows)
            with self._committing:
                removed = commit.apply(ids, documents)
        except BaseException:
            with suppress(Exception):
                commit.abandon()
            raise
        commit.clear_away()
        return removed

    def _upgrade(self) -> None:
        """One client converts the documents, showing a sign of life for each batch. The others wait for it."""
        sign = self._wait_for_upgrade()
        if sign is None:
            return
        try:
            self._set_upgrading(True)
            remaining = self._format_1_entries(set(self._replica.current().by_id))
            for entries in weighed_batches(remaining, lambda entry: len(entry.passages), UPGRADED_AT_ONCE):
                if self._values.get("upgrade", ["sign"]) != {"sign": sign}:
                    sign = None
                    raise StoreError(f"Another client has taken over upgrading the index at {self.place}. Try again.")
                sign = new_name().encode()
                self._values.put("upgrade", "sign", sign)
                for root in {entry.record.root for entry in entries} - {""}:
                    self.save_folder(root, {})
                self.write(entries)
            self._drop_format_1()
            self._set_upgrading(False)
        finally:
            if sign is not None:
                self._values.drop("upgrade", ["sign"])

    def _wait_for_upgrade(self) -> bytes | None:
        """Return this client's sign once it is its turn to upgrade, or None once another has done so."""
        ours, seen, seen_at = new_name().encode(), None, time.monotonic()
        while True:
            self._values.add("upgrade", {"sign": ours})
            sign = self._values.get("upgrade", ["sign"]).get("sign")
            if sign == ours:
                break
            if sign != seen:
                seen, seen_at = sign, time.monotonic()
            elif time.monotonic() - seen_at > UPGRADE_SILENCE_SECONDS:
                self._values.drop("upgrade", ["sign"])
            time.sleep(0.2)
        if self._needs_upgrade():
            return ours
        self._values.drop("upgrade", ["sign"])
        return None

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

    @abstractmethod
    def _set_upgrading(self, upgrading: bool) -> None:
        """Store the current format in the identity, and whether documents are still to be converted."""

    @abstractmethod
    def _format_1_entries(self, converted: set[str]) -> Iterator[Entry]:
        """The documents in format 1, except those with these ids."""

    @abstractmethod
    def _drop_format_1(self) -> None: ...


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
                record_json=record_json(record).encode(),
                fields_json=json.dumps(dict.fromkeys(tags, 0) | numbers).encode(),
                terms=entry.terms.to_bytes(),
            )
        )
        for passage, vector in zip(entry.passages, entry.vectors, strict=True):
            rows.append(Row(f"{copy}.{passage.number}", passage, vector, record.id, tags, numbers))
    return documents, rows
