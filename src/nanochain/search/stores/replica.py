"""The segments of an index on a server, kept in this process's memory and up to date."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from nanochain._core.forks import ForkSafeLock
from nanochain.errors import StoreError
from nanochain.search.filters import Filter
from nanochain.search.stores.base import PassageKey, PassageRange
from nanochain.search.stores.change_log import ChangeLog, Position, Ref
from nanochain.search.stores.replica_arrays import ReplicaArrays
from nanochain.search.stores.segments import Segment, StoredDocument, decode
from nanochain.search.stores.server import weighed_batches

PARTS_AT_ONCE = 100


class Version(NamedTuple):
    """The index as of one entry of the log. It never changes."""

    position: Position | None
    segments: dict[Ref, Segment]


class Snapshot:
    """The documents of a version, by id, by revision, and by the name of their copy.

    Another thread may move it on to a later version, so look a document up only once.
    """

    def __init__(self, lock: ForkSafeLock) -> None:
        self.version = Version(None, {})
        self.by_id: dict[str, StoredDocument] = {}
        self.by_revision: dict[str, StoredDocument] = {}
        self.by_copy: dict[str, StoredDocument] = {}
        self._lock = lock
        self._arrays: ReplicaArrays | None = None

    @contextmanager
    def arrays(self) -> Iterator[ReplicaArrays]:
        """The arrays, which are built when first needed. The snapshot stands still meanwhile."""
        with self._lock:
            # Set aside meanwhile, so that an interrupt cannot leave half an update in use.
            arrays, self._arrays = self._arrays, None
            if arrays is None:
                arrays = ReplicaArrays()
                arrays.update(self.by_copy.values(), [])
            yield arrays
            self._arrays = arrays

    def move_to(self, version: Version) -> None:
        arriving = _documents_only_in(version, self.version)
        leaving = _documents_only_in(self.version, version)
        added = [document for copy, document in arriving.items() if copy not in leaving]
        removed = [document for copy, document in leaving.items() if copy not in arriving]
        self.by_copy.update(arriving)
        self.by_id.update({document.id: document for document in arriving.values()})
        self.by_revision.update({document.revision: document for document in arriving.values()})
        for document in removed:
            del self.by_copy[document.copy]
            for table, key in ((self.by_id, document.id), (self.by_revision, document.revision)):
                if key in table and table[key].copy == document.copy:
                    del table[key]
        self.version = version

        arrays, self._arrays = self._arrays, None
        if arrays is not None:
            arrays.update(added, removed)
            if not arrays.is_mostly_deleted():
                self._arrays = arrays

    def row_keys(self, passages: Iterable[PassageKey]) -> dict[str, PassageKey]:
        """Those of the passages that exist, by their keys on the server."""
        found = {}
        for passage in passages:
            for key in self.range_keys(PassageRange(passage.revision, passage.number, passage.number)):
                found[key] = passage
        return found

    def range_keys(self, wanted: PassageRange) -> list[str]:
        """The keys on the server of the passages in a range."""
        document = self.by_revision.get(wanted.revision)
        if document is None:
            return []
        numbers = range(max(wanted.first, 0), min(wanted.last + 1, document.passages))
        return [f"{document.copy}.{number}" for number in numbers]

    def visible(self, keys: Iterable[str], where: Filter | None = None) -> dict[str, PassageKey]:
        """Those of the rows that are in the current copy of a document that passes the filter."""
        if where is not None:
            with self.arrays() as arrays:
                passing = arrays.passing(where)
                keys = [key for key, row in arrays.rows_of(keys).items() if passing[row]]
        found = {}
        for key in keys:
            copy, _, number = key.rpartition(".")
            document = self.by_copy.get(copy)
            if document is not None:
                found[key] = PassageKey(document.revision, int(number))
        return found


class Replica:
    """Loads a `Snapshot` when it is first needed, and from then on reads only the segments that are new.

    Args:
        log: The index's log.
        place: Where the index is, for an error.
    """

    def __init__(self, log: ChangeLog, place: str) -> None:
        self._log = log
        self._place = place
        self._lock = ForkSafeLock(fork_wait=0)
        self._snapshot: Snapshot | None = None

    def current(self, known: Mapping[Ref, Segment] | None = None) -> Snapshot:
        """The snapshot, with every write that has returned. The `known` segments need not be read."""
        with self._lock:
            if self._snapshot is None or self._lock.interrupted:
                self._snapshot, self._lock.interrupted = Snapshot(self._lock), False
            snapshot = self._snapshot
            position = self._log.end()
            if position != snapshot.version.position:
                version = self._read(position, {**snapshot.version.segments, **(known or {})})
                self._snapshot = None  # An interrupt must not leave half an update in use.
                snapshot.move_to(version)
                self._snapshot = snapshot
            return snapshot

    def holding(self, revisions: Iterable[str]) -> Snapshot:
        """The snapshot, without asking the server if it has these revisions already."""
        snapshot = self._snapshot
        if snapshot is None or self._lock.interrupted or not snapshot.by_revision.keys() >= set(revisions):
            return self.current()
        return snapshot

    def clear(self) -> None:
        self._snapshot = None

    def _read(self, position: Position | None, known: dict[Ref, Segment]) -> Version:
        """Read this version or, if writers clear away some of it meanwhile, a later one."""
        while position is not None:
            manifest = self._log.blobs([position.manifest]).get(position.manifest)
            if manifest is not None:
                refs = list(map(Ref._make, json.loads(manifest or b"[]")))
                self._read_segments([ref for ref in refs if ref not in known], known)
                if known.keys() >= set(refs):
                    return Version(position, {ref: known[ref] for ref in refs})
            earlier, position = position, self._log.end()
            if position == earlier:
                raise StoreError(
                    f"The server has lost part of the index at {self._place}. "
                    "Restore it from a backup, or drop its collections and add the documents again."
                )
        return Version(None, {})

    def _read_segments(self, refs: Sequence[Ref], known: dict[Ref, Segment]) -> None:
        for batch in weighed_batches(refs, lambda ref: ref.size, PARTS_AT_ONCE):
            for ref, blob in self._log.blobs(batch).items():
                known[ref] = decode(blob)


def _documents_only_in(version: Version, other: Version) -> dict[str, StoredDocument]:
    """The documents, by copy, of the segments that the other version lacks."""
    segments = [segment for ref, segment in version.segments.items() if ref not in other.segments]
    return {document.copy: document for segment in segments for document in segment.documents.values()}
