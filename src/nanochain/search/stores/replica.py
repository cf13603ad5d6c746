"""The records and search terms of an index on a server, kept in this process's memory and up to date.

It holds no text and no vectors. Keyword search and filters run on it exactly as they do on an index in memory.
"""

import json
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from nanochain._core.forks import ForkSafeLock
from nanochain.errors import StoreError
from nanochain.search.keywords import DocumentTerms
from nanochain.search.stores.base import Entry, Record, StoredPassage
from nanochain.search.stores.change_log import ChangeLog, Copy, Position, Values
from nanochain.search.stores.server import batches, weighed_batches
from nanochain.search.stores.sqlite import SqliteStore

OPEN_WRITES_SECONDS = 5  # How often to look for changes by writers that died before they reached the log.
LOADED_AT_ONCE = 10_000  # passages
_NO_TEXT = StoredPassage(0, 0, None, "")


class Head(NamedTuple):
    """The row that says which copy of a document is the current one."""

    id: str
    copy: Copy
    record: str  # as JSON
    terms: bytes  # Empty if they are in the copy's parts.


class Known(NamedTuple):
    """A document in the replica."""

    id: str
    revision: str
    copy: Copy


class Snapshot:
    """What the replica holds. The dicts are keyed by a document's short key, its revision, and its copy's name."""

    def __init__(self) -> None:
        self.store = SqliteStore(None, "replica", "")
        self.by_document: dict[str, Known] = {}
        self.by_revision: dict[str, Known] = {}
        self.by_copy: dict[str, Known] = {}
        self.position: Position | None = None

    def add(self, heads: Sequence[Head]) -> None:
        entries = []
        for head in heads:
            size = head.copy.passages
            terms = DocumentTerms.from_bytes(head.terms)
            entries.append(Entry(Record(**json.loads(head.record)), [_NO_TEXT] * size, [None] * size, terms))
        self.store.write(entries)
        for head, entry in zip(heads, entries, strict=True):
            self._forget(head.copy.document)
            known = Known(head.id, entry.record.revision, head.copy)
            self.by_revision[known.revision] = self.by_copy[known.copy.name] = known
            self.by_document[known.copy.document] = known

    def remove(self, documents: Iterable[str]) -> None:
        held = [document for document in documents if document in self.by_document]
        if held:
            self.store.delete([self.by_document[document].id for document in held])
        for document in held:
            self._forget(document)

    def _forget(self, document: str) -> None:
        known = self.by_document.pop(document, None)
        if known is not None:
            self.by_revision.pop(known.revision, None)
            self.by_copy.pop(known.copy.name, None)


class Replica:
    """Loads a `Snapshot` when it is first needed, and from then on reads only what the log says has changed.

    Args:
        values: The server's values.
        get_heads: Returns the heads of documents, given their short keys.
        all_heads: Yields every head.
    """

    def __init__(
        self, values: Values, get_heads: Callable[[Sequence[str]], list[Head]], all_heads: Callable[[], Iterable[Head]]
    ) -> None:
        self._values = values
        self._log = ChangeLog(values)
        self._get_heads = get_heads
        self._all_heads = all_heads
        self._lock = ForkSafeLock(fork_wait=0)
        self._snapshot: Snapshot | None = None
        self._open_writes_checked = 0.0

    def current(self) -> Snapshot:
        """The snapshot, with every write that has returned."""
        with self._lock:
            if self._lock.interrupted:
                self._snapshot, self._lock.interrupted = None, False
            snapshot = self._snapshot
            if snapshot is None or not self._catch_up(snapshot):
                snapshot = self._snapshot = self._load()
            return snapshot

    def holding(self, revisions: Iterable[str]) -> Snapshot:
        """The snapshot, without asking the server if it has these revisions already."""
        snapshot = self._snapshot
        if snapshot is None or self._lock.interrupted or not snapshot.by_revision.keys() >= set(revisions):
            return self.current()
        return snapshot

    def compare(self, documents: Sequence[str], heads: Sequence[Head]) -> None:
        """Take in any of these documents whose heads show a write that has not reached the log yet."""
        copies = {head.copy.document: head.copy for head in heads}
        with self._lock:
            snapshot = self._snapshot
            if snapshot is None or self._lock.interrupted:
                return
            held = {key: snapshot.by_document[key].copy for key in documents if key in snapshot.by_document}
            self._refresh(snapshot, [key for key in documents if held.get(key) != copies.get(key)])

    def clear(self) -> None:
        self._snapshot = None

    def _load(self) -> Snapshot:
        snapshot = Snapshot()
        snapshot.position = self._log.end()  # Taken first, so that what changes meanwhile is read again.
        self._open_writes_checked = time.monotonic()
        self._apply(snapshot, self._all_heads())
        return snapshot

    def _catch_up(self, snapshot: Snapshot) -> bool:
        entries = self._log.after(snapshot.position)
        if entries is None:
            return False
        writes = [entry.write for entry in entries]
        if time.monotonic() - self._open_writes_checked > OPEN_WRITES_SECONDS:
            self._open_writes_checked = time.monotonic()
            writes += self._log.open_writes()
        if writes:
            documents = {copy.document for copy in self._log.copies(list(set(writes)))}
            for batch in batches(list(documents), LOADED_AT_ONCE):
                self._refresh(snapshot, batch)
        if entries:
            snapshot.position = entries[-1]
        return True

    def _refresh(self, snapshot: Snapshot, documents: Sequence[str]) -> None:
        heads = self._get_heads(documents)
        snapshot.remove(set(documents) - {head.copy.document for head in heads})
        self._apply(snapshot, heads)

    def _apply(self, snapshot: Snapshot, heads: Iterable[Head]) -> None:
        new = (head for head in heads if head.copy.name not in snapshot.by_copy)
        for batch in weighed_batches(new, lambda head: head.copy.passages, LOADED_AT_ONCE):
            parts = self._values.get("terms", [name for head in batch for name in head.copy.part_names()])
            whole, replaced = {}, []
            for head in batch:
                names = head.copy.part_names()
                if parts.keys() >= set(names):
                    whole[head.id] = head._replace(terms=head.terms + b"".join(parts[name] for name in names))
                else:
                    replaced.append(head)
            snapshot.add(list(whole.values()))
            for head in replaced:
                if self._get_heads([head.copy.document]) == [head]:
                    raise StoreError(f"The server has lost part of {head.id!r}. Delete that document and add it again.")
                self._refresh(snapshot, [head.copy.document])
