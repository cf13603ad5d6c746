"""An index on a Chroma server."""

import base64
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nanochain._core.address import CONNECT_SECONDS
from nanochain.models.embedder import Vectors
from nanochain.search.filters import Filter
from nanochain.search.indexing import upgrade_entry
from nanochain.search.stores import chroma_api as api
from nanochain.search.stores.base import FORMAT_VERSION, Entry, StoredPassage
from nanochain.search.stores.chroma_api import MOST_ROWS, ChromaRow, from_fields, to_fields
from nanochain.search.stores.replica import Snapshot
from nanochain.search.stores.server import SEARCH_ATTEMPTS, Json, safe_name, weighed_batches
from nanochain.search.stores.staged import Row, StagedStore, number_of

EF_SEARCH = 400
FEW_PASSING = 1000
_SEARCHED = {"space": "ip", "ef_search": EF_SEARCH}
# Chroma builds a graph for every collection. In a sparse one, deletions can cut part of it off, and an insertion
# that lands there then crashes the server or fails for good.
_NOT_SEARCHED = {"max_neighbors": 32, "ef_construction": 32}
# Each write makes the server read again all the rows since its last flush, and segments are large rows.
_STATE = {**_NOT_SEARCHED, "sync_threshold": 50}


class ChromaStore(StagedStore):
    """A `Store` in three collections: the state, the passages with vectors, and those without."""

    advice = "Check that a Chroma server is running there, and the URL's credentials, tenant and database."

    def _connect(self) -> None:
        self._server = api.Server(self._address, CONNECT_SECONDS)
        self._server.ping()
        self._state = self._collection("state", _STATE)
        self._embedded = self._collection("embedded", _SEARCHED)
        self._pending = self._collection("pending", _NOT_SEARCHED)
        self._use_values(_Values(self._state))

    def _collection(self, part: str, hnsw: Json) -> api.Collection:
        collection = self._server.collection(f"{safe_name(self._name)}_{part}", hnsw)
        assert collection is not None
        return collection

    def _disconnect(self) -> None:
        if hasattr(self, "_server"):
            self._server.close()

    def _identity(self, defaults: Mapping[str, Any]) -> Json:
        self._state.write("add", [ChromaRow(name, {"value": value}) for name, value in defaults.items()])
        found = self._state.get(["format", "embedder", "dimensions", "upgrading"])
        return {name: row["value"] for name, row in found.items()}

    def _put_rows(self, rows: Sequence[Row]) -> None:
        written = []
        for row in rows:
            _, start, page, text = row.passage
            written.append(ChromaRow(row.key, to_fields(f"{json.dumps([start, page])}\n{text}"), row.vector))
        self._embedded.write("add", [row for row in written if row.vector is not None])
        self._pending.write("add", [row for row in written if row.vector is None])

    def _drop_rows(self, keys: Sequence[str]) -> None:
        if keys and self._pending.count():
            self._pending.delete(keys)
        self._embedded.delete(keys)

    def _get_passages(self, keys: Sequence[str]) -> dict[str, StoredPassage]:
        found: Json = {}
        for collection in (self._embedded, self._pending, self._embedded):  # A row may move while this looks.
            found |= collection.get([key for key in keys if key not in found])
        return {key: _as_passage(key, fields) for key, fields in found.items()}

    def _get_vectors(self, keys: Sequence[str]) -> dict[str, Vectors]:
        found = self._embedded.get(keys, "embeddings")
        return {key: np.array(vector, dtype=np.float32) for key, vector in found.items()}

    def _put_vectors(self, vectors: Mapping[str, Vectors]) -> None:
        found = self._pending.get(list(vectors))
        self._embedded.write("add", [ChromaRow(key, fields, vectors[key]) for key, fields in found.items()])
        self._pending.delete(list(found))

    def _pending_keys(self) -> Iterator[str]:
        return (key for key, _ in self._pending.scan(column=None))

    def _nearest(self, snapshot: Snapshot, vector: Vectors, where: Filter | None, limit: int) -> dict[str, float]:
        """Chroma is given no filter. If too few of the nearest rows pass it, Chroma is told which rows do."""
        found: dict[str, float] = {}
        with snapshot.arrays() as arrays:
            passing = int(arrays.passing(where).sum())
        if where is None or passing > FEW_PASSING:
            sizes = {min(limit, MOST_ROWS), MOST_ROWS}
            if where is not None:
                sizes = {MOST_ROWS}
            for size in sorted(sizes):
                found = self._embedded.nearest(vector, size)
                if len(snapshot.visible(found, where)) >= limit:
                    return found
            if len(found) < MOST_ROWS and len(found) >= self._embedded.count():
                return found

        for _ in range(SEARCH_ATTEMPTS):
            with snapshot.arrays() as arrays:
                version, keys = snapshot.version, arrays.keys_of(np.flatnonzero(arrays.passing(where)))
            if found.keys() >= set(keys):
                break
            found |= self._nearest_among(vector, keys, limit)
            snapshot = self._replica.current()  # A document that was replaced meanwhile has other keys now.
            if snapshot.version is version or len(snapshot.visible(keys)) == len(keys):
                break
        return found

    def _nearest_among(self, vector: Vectors, keys: list[str], limit: int) -> dict[str, float]:
        found: dict[str, float] = {}
        if len(keys) > MOST_ROWS:
            # Each request takes every nth key, so that none holds more of the nearest rows than it may return.
            requests = math.ceil(len(keys) / self._server.most_query_ids)
            if limit > MOST_ROWS:
                requests = max(requests, math.ceil(2 * min(limit, len(keys)) / MOST_ROWS))
            for first in range(requests):
                found |= self._embedded.nearest(vector, limit, keys[first::requests])
        if len(found) < min(limit, len(keys)):  # Among many equal vectors, Chroma's graph can lose its way.
            others = [key for key in keys if key not in found][: max(limit, MOST_ROWS)]
            found |= {key: float(other @ vector) for key, other in self._get_vectors(others).items()}
        return dict(sorted(found.items(), key=lambda item: -item[1])[:limit])

    def _set_upgrading(self, upgrading: bool) -> None:
        values = {"upgrading": upgrading, "format": FORMAT_VERSION}
        self._state.write("upsert", [ChromaRow(name, {"value": value}) for name, value in values.items()])

    def _format_1_entries(self, converted: set[str]) -> Iterator[Entry]:
        documents = self._server.collection(f"{safe_name(self._name)}_documents")
        passages = self._server.collection(f"{safe_name(self._name)}_passages")
        if documents is None or passages is None:
            return
        for batch in weighed_batches(documents.scan(), lambda _: 1, MOST_ROWS):
            rows = {document: row for document, row in batch if json.loads(row["record"])["id"] not in converted}
            sizes = {document: json.loads(head)[3] for document, head in documents.get(list(rows), "documents").items()}
            for group in weighed_batches(rows, sizes.__getitem__, MOST_ROWS):
                listed = [[f"{rows[each]['copy']}.{number}" for number in range(sizes[each])] for each in group]
                wanted = [key for keys in listed for key in keys]
                texts, vectors = passages.get(wanted, "documents"), passages.get(wanted, "embeddings")
                for document, keys in zip(group, listed, strict=True):
                    yield upgrade_entry(
                        json.loads(rows[document]["record"]),
                        [_format_1_passage(key, texts[key]) for key in keys],
                        [np.array(vectors[key], dtype=np.float32) for key in keys],
                    )

    def _drop_format_1(self) -> None:
        for part in ("documents", "passages"):
            self._server.request("DELETE", f"collections/{safe_name(self._name)}_{part}", missing_ok=True)
        self._state.delete([id for id, _ in self._state.scan({"note": True})])


class _Values:
    """The `Values` of a change log, as rows whose id is "<kind>:<name>"."""

    def __init__(self, collection: api.Collection) -> None:
        self._collection = collection

    def get(self, kind: str, names: Sequence[str]) -> dict[str, bytes]:
        return _as_values(self._collection.get([f"{kind}:{name}" for name in names]))

    def all(self, kind: str) -> dict[str, bytes]:
        return _as_values(dict(self._collection.scan({"kind": kind})))

    def add(self, kind: str, values: Mapping[str, bytes]) -> None:
        self._collection.write("add", [_value_row(kind, name, value, False) for name, value in values.items()])

    def put(self, kind: str, name: str, value: bytes) -> None:
        self._collection.write("upsert", [_value_row(kind, name, value, True)])

    def drop(self, kind: str, names: Sequence[str]) -> None:
        self._collection.delete([f"{kind}:{name}" for name in names])


def _value_row(kind: str, name: str, value: bytes, replacing: bool) -> ChromaRow:
    return ChromaRow(f"{kind}:{name}", {"kind": kind, **to_fields(base64.b64encode(value).decode(), replacing)})


def _as_values(rows: Json) -> dict[str, bytes]:
    return {id.partition(":")[2]: base64.b64decode(from_fields(fields)) for id, fields in rows.items()}


def _as_passage(key: str, fields: Json) -> StoredPassage:
    header, _, text = from_fields(fields).partition("\n")
    start, page = json.loads(header)
    return StoredPassage(number_of(key), start, page, text)


def _format_1_passage(key: str, document: str) -> StoredPassage:
    """The first line held the passage's terms, its start, and its page or a dash."""
    header, _, text = document.partition("\n")
    _, start, page = header.split(" ")
    if page == "-":
        return StoredPassage(number_of(key), int(start), None, text)
    return StoredPassage(number_of(key), int(start), int(page), text)
