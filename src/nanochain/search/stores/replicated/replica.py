"""The segments of an index on a server, kept in this process's memory and up to date."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nanochain._core.batches import batches_by_weight
from nanochain._core.forks import ForkSafeLock
from nanochain.errors import StoreError
from nanochain.search.filters import Filter
from nanochain.search.keywords import hashes_and_lengths
from nanochain.search.stores.arrays import GrowingArray, Mask, PassageArrays, Rows, passing_mask
from nanochain.search.stores.base import Candidate, PassageKey, PassageRange
from nanochain.search.stores.replicated.log import ChangeLog, Position, Ref, Segment, StoredDocument, decode

TERM_BYTES_AT_ONCE = 1 << 25

PARTS_AT_ONCE = 100


class ReplicaArrays(PassageArrays):
    """Each document has a position, and each of its passages a row. A passage's key is "<copy>.<number>"."""

    def __init__(self) -> None:
        super().__init__()
        self.documents: list[StoredDocument] = []
        self._positions: dict[str, int] = {}  # by copy, of the documents that exist
        self._exists = GrowingArray(bool)
        self._first_rows = GrowingArray(np.int64)
        self._owners = GrowingArray(np.int64)  # the position of each row's document
        # The fields are read when a filter first needs them. Each use of one is an item of these arrays.
        self._fields_read = 0
        self._field_codes: dict[str, int] = {}
        self._codes = GrowingArray(np.int32)
        self._holders = GrowingArray(np.int64)
        self._numbers = GrowingArray(np.float64)
        self._last_filter: tuple[Filter, Mask] | None = None  # A search applies its filter several times.

    def update(self, added: Iterable[StoredDocument], removed: Iterable[StoredDocument]) -> None:
        self._last_filter = None
        for batch in batches_by_weight(added, lambda document: len(document.terms), TERM_BYTES_AT_ONCE):
            self._add(batch)
        self._exists.values[[self._positions.pop(document.copy) for document in removed]] = False
        self.live = self._exists.values[self._owners.values]
        self.average_length = float(self.lengths.sum(where=self.live)) / max(int(self.live.sum()), 1)

    def is_mostly_deleted(self) -> bool:
        return len(self.live) > 2 * int(self.live.sum())

    def passing_documents(self, where: Filter | None) -> Mask:
        """For each position, whether the document exists and passes the filter."""
        if where is None:
            return self._exists.values
        if self._last_filter is None or self._last_filter[0] != where:
            self._read_fields()
            self._last_filter = where, passing_mask(where, len(self.documents), self._having) & self._exists.values
        return self._last_filter[1]

    def passing(self, where: Filter | None) -> Mask:
        """For each row, whether its document exists and passes the filter."""
        if where is None:
            return self.live
        return self.passing_documents(where)[self._owners.values]

    def keys_of(self, rows: Rows) -> list[str]:
        return [f"{document.copy}.{number}" for document, number in self._located(rows)]

    def rows_of(self, keys: Iterable[str]) -> dict[str, int]:
        """The rows of those passages that exist."""
        rows = {}
        for key in keys:
            copy, _, number = key.rpartition(".")
            if copy in self._positions:
                rows[key] = int(self._first_rows.values[self._positions[copy]]) + int(number)
        return rows

    def described(self, rows: Rows, terms: Sequence[int]) -> dict[str, Candidate]:
        """The candidates for these rows, by key, as yet without their similarities."""
        columns = zip(self._located(rows), self.lengths[rows].tolist(), self.counts(terms, rows).tolist(), strict=True)
        return {
            f"{document.copy}.{number}": Candidate(document.id, document.revision, number, None, length, counts)
            for (document, number), length, counts in columns
        }

    def _located(self, rows: Rows) -> list[tuple[StoredDocument, int]]:
        owners = self._owners.values[rows]
        numbers = rows - self._first_rows.values[owners]
        return list(zip(map(self.documents.__getitem__, owners.tolist()), numbers.tolist(), strict=True))

    def _add(self, documents: list[StoredDocument]) -> None:
        positions = np.arange(len(self.documents), len(self.documents) + len(documents))
        sizes = np.array([document.passages for document in documents])
        self.documents += documents
        self._positions.update(zip([document.copy for document in documents], positions.tolist(), strict=True))
        self._exists.extend(np.ones(len(documents), dtype=bool))
        self._first_rows.extend(len(self.lengths) + sizes.cumsum() - sizes)
        self._owners.extend(positions.repeat(sizes))
        self.add_rows(*hashes_and_lengths([document.terms for document in documents]))

    def _read_fields(self) -> None:
        codes, holders, numbers = [], [], []
        unread = b",".join(document.fields_json for document in self.documents[self._fields_read :])
        for position, fields in enumerate(json.loads(b"[%s]" % unread), self._fields_read):
            for name, number in fields.items():
                codes.append(self._field_codes.setdefault(name, len(self._field_codes)))
                holders.append(position)
                numbers.append(number)
        self._codes.extend(np.array(codes))
        self._holders.extend(np.array(holders))
        self._numbers.extend(np.array(numbers))
        self._fields_read = len(self.documents)

    def _having(self, names: tuple[str, ...]) -> tuple[Rows, NDArray[np.float64]]:
        codes = [self._field_codes[name] for name in names if name in self._field_codes]
        uses = np.flatnonzero(np.isin(self._codes.values, np.array(codes, dtype=np.int32)))
        return self._holders.values[uses], self._numbers.values[uses]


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
        for batch in batches_by_weight(refs, lambda ref: ref.size, PARTS_AT_ONCE):
            for ref, blob in self._log.blobs(batch).items():
                known[ref] = decode(blob)


def _documents_only_in(version: Version, other: Version) -> dict[str, StoredDocument]:
    """The documents, by copy, of the segments that the other version lacks."""
    segments = [segment for ref, segment in version.segments.items() if ref not in other.segments]
    return {document.copy: document for segment in segments for document in segment.documents.values()}
