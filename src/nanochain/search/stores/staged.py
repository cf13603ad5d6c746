"""The store on a server that has neither transactions nor keyword ranking, such as Chroma or MongoDB.

A write stores a new *copy* of a document's passages, then points the document's *head* at it in one step. Readers see
only the copy that a head names. The server searches the vectors, and a `Replica` searches the terms.
"""

import json
import time
import zlib
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, TypeVar

from nanochain.errors import StoreError
from nanochain.models.embedder import Vectors
from nanochain.search.filters import Filter, matches
from nanochain.search.keywords import DocumentTerms, Statistics
from nanochain.search.stores.base import Candidate, Entry, PassageKey, PassageRange, Query, Record, StoredPassage
from nanochain.search.stores.change_log import ChangeLog, Copy, Position, Values, new_write
from nanochain.search.stores.replica import Head, Replica, Snapshot
from nanochain.search.stores.server import (
    SEARCH_ATTEMPTS,
    UPGRADED_AT_ONCE,
    Json,
    ServerStore,
    batches,
    guarded,
    short_key,
    weighed_batches,
)
from nanochain.search.stores.shortlist import count_terms

WRITE_SECONDS = 6 * 3600  # A writer gives up after this,
ABANDONED_SECONDS = 24 * 3600  # well before others, whose clocks may differ, take it for dead.
UPGRADE_SILENCE_SECONDS = 60  # A client that is upgrading the index is taken for dead after this long without a sign.
DOCUMENTS_AT_ONCE = 1500
HEAD_TERM_BYTES = 8000  # Longer terms are stored apart from the head,
PART_BYTES = 90_000  # in parts of this size.

T = TypeVar("T")


class Row(NamedTuple):
    """A passage to store."""

    key: str
    record: Record
    passage: StoredPassage
    vector: Vectors | None


class StagedStore(ServerStore):
    """Implements `Store` on the few kinds of read and write that a subclass provides."""

    @guarded
    def count(self) -> int:
        return self._count_heads()

    @guarded
    def records(self, ids: Sequence[str]) -> dict[str, Record]:
        documents = list({short_key(id) for id in ids})
        heads = self._get_heads(documents)  # From the server, so that a client that only writes needs no replica.
        self._replica.compare(documents, heads)
        return {head.id: Record(**json.loads(head.record)) for head in heads}

    @guarded
    def list_records(
        self, root: str | None = None, *, where: Filter | None = None, limit: int | None = None
    ) -> list[Record]:
        return self._replica.current().store.list_records(root, where=where, limit=limit)

    @guarded
    def write(self, entries: Sequence[Entry]) -> None:
        self._claim(vector for entry in entries for vector in entry.vectors)
        for batch in batches(entries, DOCUMENTS_AT_ONCE):
            self._write(batch)

    @guarded
    def delete(self, ids: Sequence[str]) -> list[str]:
        deleted = []
        for batch in batches(ids, DOCUMENTS_AT_ONCE):
            write, since = new_write(), self._log.end()
            heads = self._heads_of(batch)
            if heads:
                copies = [head.copy for head in heads]
                self._log.announce(write, copies)
                self._drop_heads([copy.document for copy in copies])
                self._finish(write, since, copies, [])
                deleted += [head.id for head in heads]
        return deleted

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
        return self._replica.current().store.statistics(terms)

    @guarded
    def candidates(self, query: Query) -> list[Candidate]:
        query = replace(query, vector=self._usable(query.vector))
        for _ in range(SEARCH_ATTEMPTS):
            snapshot = self._replica.current()
            position = snapshot.position
            found, saw_change = self._candidates(snapshot, query)
            if not saw_change or self._replica.current().position == position:
                break
        return found

    @guarded
    def terms(self, revisions: Sequence[str]) -> dict[str, DocumentTerms]:
        return self._replica.current().store.terms(revisions)

    @guarded
    def vectors(self, keys: Sequence[PassageKey]) -> dict[PassageKey, Vectors]:
        ranges = [PassageRange(revision, number, number) for revision, number in keys]
        found = zip(keys, self._fetch(ranges, self._get_vectors), strict=True)
        return {key: vector for key, vectors in found for vector in vectors if vector is not None}

    @guarded
    def pending(self, where: Filter | None = None, limit: int | None = None) -> list[PassageKey]:
        keys = self._pending_keys()
        if not keys:
            return []
        return sorted(visible(self._replica.current(), keys, where).values())[:limit]

    @guarded
    def add_vectors(self, vectors: Mapping[PassageKey, Vectors]) -> None:
        self._claim(vectors.values())
        wanted = {row: vectors[key] for row, key in row_keys(self._replica.current(), vectors).items()}
        self._put_vectors(wanted)
        # Their documents may have been replaced and cleared away meanwhile.
        self._drop_rows(list(wanted.keys() - visible(self._replica.current(), wanted, None).keys()))

    @guarded
    def folders(self) -> dict[str, Json]:
        return dict(json.loads(zlib.decompress(pair)) for pair in self._values.all("folder").values())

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
        self._replica = Replica(values, self._get_heads, self._all_heads)

    def _heads_of(self, ids: Sequence[str]) -> list[Head]:
        return self._get_heads(list({short_key(id) for id in ids}))

    def _fetch(
        self, ranges: Sequence[PassageRange], get: Callable[[Sequence[str]], dict[str, T]]
    ) -> list[list[T | None]]:
        """For each passage in each range, what `get` has under its key."""
        snapshot = self._replica.holding(wanted.revision for wanted in ranges)
        listed = [_range_keys(snapshot, wanted) for wanted in ranges]
        unique = {key for keys in listed for key in keys}
        found = get(list(unique))
        if len(found) < len(unique):  # The same revision may have a new copy.
            snapshot = self._replica.current()
            listed = [_range_keys(snapshot, wanted) for wanted in ranges]
            found |= get(list({key for keys in listed for key in keys} - unique))
        return [[found.get(key) for key in keys] for keys in listed]

    def _candidates(self, snapshot: Snapshot, query: Query) -> tuple[list[Candidate], bool]:
        """The candidates, and whether the server showed signs of a write that the snapshot lacks."""
        matching = snapshot.store.candidates(replace(query, vector=None))
        if query.vector is None or not query.limit:
            return matching, False
        similarities = self._nearest(snapshot, query.vector, query.where, query.limit)
        nearest = visible(snapshot, similarities, query.where)
        saw_change = any(copy_of(key) not in snapshot.by_copy for key in similarities)

        by_key = {PassageKey(candidate.revision, candidate.number): candidate for candidate in matching}
        found = {row: by_key[key] for row, key in row_keys(snapshot, by_key).items()}
        for key, vector in self._get_vectors(list(found.keys() - similarities.keys())).items():
            similarities[key] = float(vector @ query.vector)
        saw_change |= not similarities.keys() >= found.keys() or not similarities

        best = sorted(nearest, key=similarities.__getitem__, reverse=True)[: query.limit]
        found |= _described(snapshot, [key for key in best if key not in found], list(query.terms))
        return [candidate._replace(similarity=similarities.get(key)) for key, candidate in found.items()], saw_change

    def _write(self, entries: Sequence[Entry]) -> None:
        write, began, since = new_write(), time.time(), self._log.start()
        old = [head.copy for head in self._heads_of([entry.record.id for entry in entries])]
        heads, rows, parts = [], [], {}
        for position, entry in enumerate(entries):
            head, own_parts = _head(entry, f"{write}.{position}")
            heads.append(head)
            parts.update(own_parts)
            for passage, vector in zip(entry.passages, entry.vectors, strict=True):
                rows.append(Row(head.copy.passage_key(passage.number), entry.record, passage, vector))
        new = [head.copy for head in heads]

        self._log.announce(write, old + new)
        try:
            self._values.add("terms", parts)
            self._put_rows(rows)
            if time.time() - began > WRITE_SECONDS:
                raise StoreError(f"A write to {self.place} was held up for hours, so it was dropped. Try again.")
        except BaseException:
            with suppress(Exception):
                self._finish(write, since, new, [])
            raise
        self._put_heads(heads, {copy.document for copy in old})
        self._finish(write, since, old, new)

    def _finish(self, write: str, since: Position | None, replaced: list[Copy], stored: list[Copy]) -> None:
        """Log a write and clear away after it, and then after any writer that has died."""
        self._log.append(write)
        # When two writes to one document overlap, the one that is logged later clears away the loser's copy.
        meanwhile = self._log.after(since)
        if meanwhile is None:
            self._clear_away(replaced + stored)
        else:
            ours = {copy.document for copy in replaced + stored}
            others = self._log.copies([entry.write for entry in meanwhile if entry.write != write])
            theirs = [copy for copy in others if copy.document in ours]
            contested = {copy.document for copy in theirs}
            self._clear_away(replaced + theirs + [copy for copy in stored if copy.document in contested])
        self._log.close(write)

        for other, began in self._log.open_writes().items():
            if time.time() - began > ABANDONED_SECONDS:
                self._log.append(other)
                self._clear_away(self._log.copies([other]))
                self._log.close(other)

    def _clear_away(self, copies: list[Copy]) -> None:
        """Remove those copies that no head names. Their writers have finished, so none will be named later."""
        in_use = {head.copy for head in self._get_heads(list({copy.document for copy in copies}))}
        unused = set(copies) - in_use
        self._drop_rows([copy.passage_key(number) for copy in unused for number in range(copy.passages)])
        self._values.drop("terms", [name for copy in unused for name in copy.part_names()])

    def _upgrade(self) -> None:
        """One client converts the documents, showing a sign of life for each batch. The others wait for it."""
        sign = self._wait_for_upgrade()
        if sign is None:
            return
        try:
            self._set_upgrading(True)
            for entries in weighed_batches(self._format_1_entries(), lambda e: len(e.passages), UPGRADED_AT_ONCE):
                if self._values.get("upgrade", ["sign"]) != {"sign": sign}:
                    sign = None
                    raise StoreError(f"Another client has taken over upgrading the index at {self.place}. Try again.")
                sign = new_write().encode()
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
        ours, seen, seen_at = new_write().encode(), None, time.monotonic()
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
    def _count_heads(self) -> int: ...

    @abstractmethod
    def _get_heads(self, documents: Sequence[str]) -> list[Head]:
        """The heads of those documents, given by their short keys, that exist."""

    @abstractmethod
    def _all_heads(self) -> Iterator[Head]:
        """At least every head that does not change meanwhile."""

    @abstractmethod
    def _put_heads(self, heads: Sequence[Head], existing: Collection[str]) -> None:
        """Store or replace heads. `existing` has the documents that had one a moment ago."""

    @abstractmethod
    def _drop_heads(self, documents: Sequence[str]) -> None: ...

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
    def _pending_keys(self) -> list[str]: ...

    @abstractmethod
    def _nearest(self, snapshot: Snapshot, vector: Vectors, where: Filter | None, limit: int) -> dict[str, float]:
        """The keys and cosines of the nearest rows, of which `limit` are `visible` if there are so many."""

    @abstractmethod
    def _set_upgrading(self, upgrading: bool) -> None:
        """Store the current format in the identity, and whether documents are still to be converted."""

    @abstractmethod
    def _format_1_entries(self) -> Iterator[Entry]:
        """At least the documents that have not been converted."""

    @abstractmethod
    def _drop_format_1(self) -> None: ...


def copy_of(key: str) -> str:
    """The name of the copy that a passage's key belongs to."""
    return key.rpartition(".")[0]


def number_of(key: str) -> int:
    """The passage's number in its document."""
    return int(key.rpartition(".")[2])


def row_keys(snapshot: Snapshot, keys: Iterable[PassageKey]) -> dict[str, PassageKey]:
    """Those of the passages that exist, by their keys on the server."""
    found = {}
    for key in keys:
        known = snapshot.by_revision.get(key.revision)
        if known is not None and 0 <= key.number < known.copy.passages:
            found[known.copy.passage_key(key.number)] = key
    return found


def _range_keys(snapshot: Snapshot, wanted: PassageRange) -> list[str]:
    """The keys on the server of the passages in a range."""
    known = snapshot.by_revision.get(wanted.revision)
    if known is None:
        return []
    numbers = range(max(wanted.first, 0), min(wanted.last + 1, known.copy.passages))
    return [known.copy.passage_key(number) for number in numbers]


def visible(snapshot: Snapshot, keys: Iterable[str], where: Filter | None) -> dict[str, PassageKey]:
    """Those of the rows that are in the current copy of a document that passes the filter."""
    owners = {key: snapshot.by_copy.get(copy_of(key)) for key in keys}
    known = {key: owner for key, owner in owners.items() if owner is not None}
    if where is not None:
        records = snapshot.store.records(list({owner.id for owner in known.values()}))
        passing = {record.revision for record in records.values() if matches(where, record)}
        known = {key: owner for key, owner in known.items() if owner.revision in passing}
    return {key: PassageKey(owner.revision, number_of(key)) for key, owner in known.items()}


def _described(snapshot: Snapshot, keys: list[str], terms: list[int]) -> dict[str, Candidate]:
    """The candidates for passages that the server has found, as yet without their similarities."""
    owners = {key: snapshot.by_copy.get(copy_of(key)) for key in keys}
    documents = snapshot.store.terms(list({owner.revision for owner in owners.values() if owner}))
    found = []
    for key, owner in owners.items():
        if owner and owner.revision in documents:
            document, number = documents[owner.revision], number_of(key)
            if number < len(document.lengths):
                start = int(document.lengths[:number].sum())
                found.append((key, owner, number, document.hashes[start : start + document.lengths[number]]))
    counts = count_terms([hashes for *_, hashes in found], terms).tolist()
    return {
        key: Candidate(owner.id, owner.revision, number, None, len(hashes), held)
        for (key, owner, number, hashes), held in zip(found, counts, strict=True)
    }


def _head(entry: Entry, name: str) -> tuple[Head, dict[str, bytes]]:
    """The head of a new copy, and the parts of its terms if they are too long for the head."""
    terms, parts = entry.terms.to_bytes(), []
    if len(terms) > HEAD_TERM_BYTES:
        terms, parts = b"", [bytes(part) for part in batches(terms, PART_BYTES)]
    copy = Copy(short_key(entry.record.id), name, len(entry.passages), len(parts))
    head = Head(entry.record.id, copy, json.dumps(vars(entry.record)), terms)
    return head, dict(zip(copy.part_names(), parts, strict=True))
