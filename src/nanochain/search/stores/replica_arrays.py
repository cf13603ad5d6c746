"""The documents of a replica, as arrays for keyword search and filters."""

import json
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from nanochain.search.filters import Filter
from nanochain.search.keywords import hashes_and_lengths
from nanochain.search.postings import Rows
from nanochain.search.stores.arrays import GrowingArray, Mask, PassageArrays, passing_mask
from nanochain.search.stores.base import Candidate
from nanochain.search.stores.segments import StoredDocument
from nanochain.search.stores.server import weighed_batches

TERM_BYTES_AT_ONCE = 1 << 25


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
        for batch in weighed_batches(added, lambda document: len(document.terms), TERM_BYTES_AT_ONCE):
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
