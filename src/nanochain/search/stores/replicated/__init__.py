"""The store on a server that has neither transactions nor keyword ranking: MongoDB or Chroma.

Each passage is a row, with its text and vector. Records and terms are packed in segments, which each client keeps in a
`Replica`. A write stores a new *copy* of its documents' rows, and then commits the segments that name those copies.
"""

import json
import zlib
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, partial
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np

from nanochain._core.forks import ForkSafeLock
from nanochain._core.lease import Lease, new_lease
from nanochain.models.embedder import Vectors
from nanochain.search.filters import COMPARE, Compared, Filter, Tagged, document_numbers, document_tags
from nanochain.search.keywords import DocumentTerms, Statistics
from nanochain.search.stores.arrays import DocumentFilter, Keys, Mask, MemoryIndex, Rows, union
from nanochain.search.stores.base import Candidate, Entry, PassageKey, PassageRange, Query, Record, StoredPassage
from nanochain.search.stores.database_server import Json, ServerStore, guarded, leased, short_key
from nanochain.search.stores.replicated.log import ChangeLog, StoredDocument, Values, Version, Write, new_name

T = TypeVar("T")


class Row(NamedTuple):
    """A passage to store, with its document's id and what filters test."""

    key: str
    passage: StoredPassage
    vector: Vectors | None
    id: str
    tags: list[str]
    numbers: dict[str, float]


class Replica:
    """One version of the index, in this process's memory. On the server, a passage's key is "<copy>.<number>"."""

    def __init__(self) -> None:
        self.version = Version(None, {})
        self.by_id: dict[str, StoredDocument] = {}
        self.by_revision: dict[str, StoredDocument] = {}
        self.index = MemoryIndex()
        self.first_rows: dict[str, int] = {}  # by copy. Each is the document's key in `index`.
        self._by_key: dict[int, StoredDocument] = {}
        self._fields: dict[str, dict[int, float]] = defaultdict(dict)  # for each tag or number, by key
        self._fields_read = 0  # the first key whose fields no filter has needed yet

    def move_to(self, version: Version) -> None:
        arriving, leaving = version.documents_not_in(self.version), self.version.documents_not_in(version)
        removed = [self.first_rows.pop(copy) for copy in leaving if copy not in arriving]
        for key in removed:
            del self.by_id[self._by_key[key].id], self.by_revision[self._by_key[key].revision]
        added, key = [], len(self.index.keys)
        for copy, document in arriving.items():
            if copy not in leaving:
                self.by_id[document.id] = self.by_revision[document.revision] = self._by_key[key] = document
                self.first_rows[copy] = key
                added.append((key, document.passages, document.terms))
                key += document.passages
        self.index.update(added, removed)
        self.version = version
        vars(self).pop("_filter", None)

    def documents(self, where: Filter | None) -> Iterable[StoredDocument]:
        """The documents that pass the filter."""
        if where is None:
            return self.by_id.values()
        return (self._by_key[key] for key in self._filter.passing(where).tolist() if self.index.live[key])

    def passing(self, where: Filter | None) -> Mask:
        """For each row, whether its document exists and passes the filter."""
        return self.index.live if where is None else self.index.rows_of(self._filter.passing(where))

    def located(self, rows: Rows) -> list[tuple[StoredDocument, int]]:
        return [(self._by_key[key], number) for key, number in self.index.located(rows)]

    def keys_of(self, rows: Rows) -> list[str]:
        return [f"{document.copy}.{number}" for document, number in self.located(rows)]

    def rows_of(self, keys: Iterable[str], allowed: Mask) -> Rows:
        """The rows of those passages that are in this version and are allowed, in the same order."""
        parts = (key.rpartition(".") for key in keys)
        found = [self.first_rows[copy] + int(number) for copy, _, number in parts if copy in self.first_rows]
        rows = np.array(found, dtype=np.int64)
        return rows[allowed[rows]]

    def range_keys(self, wanted: PassageRange) -> list[str]:
        """The keys of the passages in a range."""
        document = self.by_revision.get(wanted.revision)
        if document is None:
            return []
        numbers = range(max(wanted.first, 0), min(wanted.last + 1, document.passages))
        return [f"{document.copy}.{number}" for number in numbers]

    @cached_property
    def _filter(self) -> DocumentFilter:
        keys = np.fromiter(self._by_key, dtype=np.int64)
        for key in keys[keys >= self._fields_read].tolist():
            for name, number in json.loads(self._by_key[key].fields_json).items():
                self._fields[name][key] = number
        self._fields_read = len(self.index.keys)
        return DocumentFilter(keys, self._having)

    def _having(self, test: Tagged | Compared) -> Keys:
        if isinstance(test, Tagged):
            return np.array([key for tag in test.tags for key in self._fields.get(tag, ())], dtype=np.int64)
        numbers, holds = self._fields.get(test.key, {}), COMPARE[test.operator]
        return np.array([key for key, number in numbers.items() if holds(number, test.value)], dtype=np.int64)


class ReplicatedStore(ServerStore):
    """Implements `Store` on the few kinds of read and write that a subclass provides."""

    def count(self) -> int:
        with self._current() as replica:
            return len(replica.by_id)

    def records(self, ids: Sequence[str]) -> dict[str, Record]:
        with self._current() as replica:
            return {id: replica.by_id[id].record() for id in ids if id in replica.by_id}

    def list_records(
        self, root: str | None = None, *, where: Filter | None = None, limit: int | None = None
    ) -> list[Record]:
        with self._current() as replica:
            chosen = (document for document in replica.documents(where) if root in (None, document.root))
            return [document.record() for document in islice(chosen, limit)]

    def write(self, entries: Sequence[Entry]) -> None:
        self._claim(vector for entry in entries for vector in entry.vectors)
        if entries:
            documents, rows = _documents_and_rows(entries)
            write = Write(self._log, documents)
            self._put_rows(rows)
            self._commit(write, [entry.record.id for entry in entries])

    def delete(self, ids: Sequence[str]) -> list[str]:
        return self._commit(Write(self._log, []), ids)

    def read(self, ranges: Sequence[PassageRange]) -> list[list[StoredPassage]]:
        return self._fetch(ranges, self._get_passages)

    def statistics(self, terms: Sequence[int]) -> Statistics:
        with self._current() as replica:
            index = replica.index
            return Statistics(len(replica.by_id), int(index.live.sum()), index.average_length, index.frequencies(terms))

    def candidates(self, query: Query) -> list[Candidate]:
        vector = self._usable(query.vector)
        with self._current() as replica:
            found = self._candidates(replica, query, vector)
            if vector is None or self._log.end() == replica.version.position:
                return found
        with self._current() as replica:  # A document may have been replaced, and its vectors cleared away.
            return self._candidates(replica, query, vector)

    def terms(self, revisions: Sequence[str]) -> dict[str, DocumentTerms]:
        with self._current() as replica:
            documents = filter(None, map(replica.by_revision.get, revisions))
            return {document.revision: DocumentTerms.from_bytes(document.terms) for document in documents}

    def vectors(self, keys: Sequence[PassageKey]) -> dict[PassageKey, Vectors]:
        found = self._fetch([PassageRange(*key, key.number) for key in keys], self._get_vectors)
        return {key: vectors[0] for key, vectors in zip(keys, found, strict=True) if vectors}

    def pending(self, where: Filter | None = None, limit: int | None = None) -> list[PassageKey]:
        with self._current() as replica:
            allowed = replica.passing(where)
            rows = (row for key in self._pending_keys() for row in replica.rows_of([key], allowed))
            located = replica.located(np.fromiter(islice(rows, limit), dtype=np.int64))
        return [PassageKey(document.revision, number) for document, number in located]

    def add_vectors(self, vectors: Mapping[PassageKey, Vectors]) -> None:
        self._claim(vectors.values())
        with self._current() as replica:
            wanted = {at: vectors[key] for key in vectors for at in replica.range_keys(PassageRange(*key, key.number))}
        self._put_vectors(wanted)
        with self._current() as replica:  # Their documents may have been replaced and cleared away meanwhile.
            in_use = replica.keys_of(replica.rows_of(wanted, replica.index.live))
        self._drop_rows(list(wanted.keys() - in_use))

    def folders(self) -> dict[str, Json]:
        return dict(json.loads(zlib.decompress(pair)) for pair in self._values.all("folder").values())

    def folder_state(self, root: str) -> Json | None:
        found = self._values.get("folder", [short_key(root)])
        return dict(json.loads(zlib.decompress(pair)) for pair in found.values()).get(root)

    def lock_folder(self, root: str) -> AbstractContextManager[Callable[[], bool]]:
        return leased(partial(self._hold, short_key(root)))

    def save_folder(self, root: str, state: Json | None) -> None:
        if state is None:
            self._values.drop("folder", [short_key(root)])
        else:
            self._values.put("folder", short_key(root), zlib.compress(json.dumps([root, state]).encode()))

    def _use_values(self, values: Values) -> None:
        """For `_connect` to call."""
        self._values = values
        self._log = ChangeLog(values, self.place)
        self._replica: Replica | None = None
        self._lock = ForkSafeLock(fork_wait=0)
        self._on_close.callback(setattr, self, "_replica", None)

    @guarded
    def _hold(self, name: str, token: str, seconds: float) -> bool:
        ours = json.dumps(new_lease(token)).encode()
        self._values.add("lease", {name: ours})
        stored = self._values.get("lease", [name]).get(name)
        if stored is None:
            return False
        lease = Lease(*json.loads(stored))
        if not lease.is_live() or (lease.token == token and not seconds):
            self._values.drop("lease", [name])
            return False
        if lease.token == token and stored != ours:
            self._values.put("lease", name, ours)
        return lease.token == token

    @contextmanager
    def _current(self) -> Iterator[Replica]:
        """The replica, with every write that has returned. This process's other threads wait meanwhile."""
        with self._lock:
            replica = self._replica
            if replica is None or self._lock.interrupted:
                replica, self._lock.interrupted = Replica(), False
            version = self._log.latest(replica.version)
            if version is not replica.version:
                self._replica = None  # An interrupt must not leave half an update in use.
                if replica.index.is_mostly_deleted():
                    replica = Replica()
                replica.move_to(version)
            self._replica = replica
            yield replica

    def _fetch(self, ranges: Sequence[PassageRange], get: Callable[[Sequence[str]], dict[str, T]]) -> list[list[T]]:
        """For each range, what `get` has under the keys of its passages, or nothing if it lacks any."""
        found: dict[str, T] = {}
        asked: set[str] = set()
        while True:  # A revision that seems to be gone may have a new copy.
            with self._current() as replica:
                listed = [replica.range_keys(wanted) for wanted in ranges]
            new = {key for keys in listed for key in keys} - asked
            asked |= new
            found |= get(list(new))
            if found.keys() >= new:
                return [[found[key] for key in keys] if found.keys() >= set(keys) else [] for keys in listed]

    def _candidates(self, replica: Replica, query: Query, vector: Vectors | None) -> list[Candidate]:
        allowed = replica.passing(query.where)
        if not query.limit or not allowed.any():
            return []
        rows = replica.index.matching(dict(query.terms), allowed, query.limit)
        similarities: dict[str, float] = {}
        if vector is not None:
            nearest = self._nearest(replica, vector, query, allowed)
            vectors = self._get_vectors(replica.keys_of(union(rows, nearest)))
            similarities = {key: float(other @ vector) for key, other in vectors.items()}
            best = sorted(similarities, key=similarities.__getitem__, reverse=True)[: query.limit]
            rows = union(rows, replica.rows_of(best, allowed))
        columns = zip(replica.located(rows), replica.index.counts(list(query.terms), rows), strict=True)
        return [
            Candidate(document.id, document.revision, number, similarities.get(f"{document.copy}.{number}"), *held)
            for (document, number), held in columns
        ]

    def _commit(self, write: Write, ids: Sequence[str]) -> list[str]:
        """Apply the write in place of the documents with these ids, and return the ids of those that existed."""
        while True:
            with self._current() as replica:
                removed = [replica.by_id[id] for id in dict.fromkeys(ids) if id in replica.by_id]
                if write.apply(replica.version, removed):
                    break
        pending = write.finished()
        with self._current() as replica:
            unused = {ref for each in pending.values() for ref in each.copies if ref.name not in replica.first_rows}
            version = replica.version
        self._drop_rows([key for ref in unused for key in ref.rows()])
        self._log.clear_away(pending, version)
        return [document.id for document in removed]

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
    def _nearest(self, replica: Replica, vector: Vectors, query: Query, allowed: Mask) -> Rows:
        """Allowed rows among which are the nearest ones, as many as the query's limit."""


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
