"""An index on a Chroma server, in requests that keep within Chroma Cloud's default quotas.

It speaks Chroma's HTTP API itself. Chroma's own client has no timeout, so a silent server hangs it for good. It also
reads a `.env` file, and importing it doubles the time of a process's first search.
"""

import base64
import json
import math
import os
import random
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import quote, unquote_to_bytes

import httpx2
import numpy as np
from pydantic_core import from_json, to_json

from nanochain._core.address import CONNECT_SECONDS, Address
from nanochain._core.batches import batches_by_weight
from nanochain.errors import InputError
from nanochain.models.embedder import Vectors
from nanochain.search.stores.arrays import Mask, Rows
from nanochain.search.stores.base import Query, StoredPassage
from nanochain.search.stores.database_server import REPLY_SECONDS, SEARCH_ATTEMPTS, Json, batches, safe_name
from nanochain.search.stores.replicated import Replica, ReplicatedStore, Row, number_of

MOST_ROWS = 300  # in one read or write
CLOUD_QUERY_IDS = 1000  # How many rows a query can be told to choose from, on Chroma Cloud
OWN_QUERY_IDS = 25_000  # and elsewhere.
MOST_FIELDS = 31  # for a row's text. One more is left for finding the row.
FIELD_BYTES = 4000
RATE_LIMIT_SECONDS = 60  # How long a request may wait in all, when the server says that there are too many.
FIRST_PAUSE_SECONDS = 0.1
REQUEST_BYTES = 8_000_000  # The server refuses a request over 40 MB.

EF_SEARCH = 400
_SEARCHED = {"space": "ip", "ef_search": EF_SEARCH}
# Chroma builds a graph for every collection. In a sparse one, deletions can cut part of it off, and an insertion
# that lands there then crashes the server or fails for good.
_NOT_SEARCHED = {"max_neighbors": 32, "ef_construction": 32}
# Each write makes the server read again all the rows since its last flush, and segments are large rows.
_STATE = {**_NOT_SEARCHED, "sync_threshold": 50}


class ChromaError(Exception):
    """The server has refused a request."""


class MissingRowError(ChromaError):
    """A query was told to choose from a row that does not exist, or a row was deleted while it was being read."""


class ChromaRow(NamedTuple):
    """A row to write."""

    id: str
    metadata: Json
    vector: Vectors | None = None

    def packed_vector(self) -> str:
        """Every row needs a vector, searched or not."""
        vector = np.frombuffer(os.urandom(2), dtype=np.uint16) if self.vector is None else self.vector
        return base64.b64encode(vector.astype("<f4").tobytes()).decode()

    def weight(self) -> int:
        """At least its bytes in a request, and enough that no request has over `MOST_ROWS`."""
        text = sum(len(value) for value in self.metadata.values() if isinstance(value, str))
        return max(3 * text + (0 if self.vector is None else 6 * len(self.vector)), REQUEST_BYTES // MOST_ROWS)


class Server:
    """One database on a Chroma server."""

    def __init__(self, address: Address) -> None:
        options = dict(address.options)
        token = options.pop("token", None)
        tenant = quote(options.pop("tenant", "default_tenant"), safe="")
        database = quote(options.pop("database", "default_database"), safe="")
        if options:
            raise InputError(f"A Chroma URL's options are tenant, database and token, not {min(options)!r}.")
        root = address.shown.rstrip("/").removesuffix("/api/v2")
        self._url = f"{root}/api/v2/tenants/{tenant}/databases/{database}/"
        self.most_query_ids = CLOUD_QUERY_IDS if httpx2.URL(root).host.endswith(".trychroma.com") else OWN_QUERY_IDS
        # Credentials go in headers, since HTTP clients log URLs.
        self._headers = {"Content-Type": "application/json"}
        if token:
            self._headers["X-Chroma-Token"] = token
        if address.login:
            self._headers["Authorization"] = f"Basic {base64.b64encode(unquote_to_bytes(address.login)).decode()}"
        self._clients: dict[int, httpx2.Client] = {}  # A forked child leaves its parent's connections alone.
        httpx2.get(f"{root}/api/v2/heartbeat", headers=self._headers, timeout=CONNECT_SECONDS)  # Fail soon, if at all.

    def request(self, method: str, path: str, body: Json | None = None, missing_ok: bool = False) -> Any:
        content = to_json(body) if body is not None else None
        response = self._send(method, self._url + path, content=content)
        if missing_ok and response.status_code == 404:
            return None
        if response.status_code == 500 and "Error finding id" in response.text:
            raise MissingRowError(response.text)
        if not response.is_success:
            raise ChromaError(f"{response.status_code} {response.text}")
        return from_json(response.content)

    def find_collection(self, name: str) -> "Collection | None":
        found = self.request("GET", f"collections/{name}", missing_ok=True)
        return Collection(self, found["id"]) if found else None

    def collection(self, name: str, hnsw: Json) -> "Collection":
        """Return a collection. If it does not exist, make it with these settings."""
        body = {"name": name, "configuration": {"hnsw": hnsw}, "get_or_create": True}
        return self.find_collection(name) or Collection(self, self.request("POST", "collections", body)["id"])

    def close(self) -> None:
        if os.getpid() in self._clients:
            self._clients[os.getpid()].close()

    def _send(self, method: str, url: str, **options: Any) -> httpx2.Response:
        """A request that is refused with 429 has had no effect, so it is sent again after a pause."""
        deadline, pause = time.monotonic() + RATE_LIMIT_SECONDS, FIRST_PAUSE_SECONDS
        while True:
            response = self._client().request(method, url, **options)
            if response.status_code != httpx2.codes.TOO_MANY_REQUESTS:
                return response
            asked = response.headers.get("Retry-After", "")
            wait = max(random.uniform(pause / 2, pause), int(asked) if asked.isdecimal() else 0)
            if time.monotonic() + wait > deadline:
                return response
            time.sleep(wait)
            pause *= 2

    def _client(self) -> httpx2.Client:
        if os.getpid() not in self._clients:
            timeout = httpx2.Timeout(REPLY_SECONDS, connect=CONNECT_SECONDS)
            self._clients[os.getpid()] = httpx2.Client(headers=self._headers, timeout=timeout)
        return self._clients[os.getpid()]


class Collection:
    """Reads give a dict by id of one column: "metadatas", "documents", "embeddings", or None for the id again."""

    def __init__(self, server: Server, id: str) -> None:
        self._server = server
        self._path = f"collections/{id}"

    def count(self) -> int:
        return int(self._server.request("GET", f"{self._path}/count"))

    def get(self, ids: Sequence[str], column: str | None = "metadatas") -> Json:
        found: Json = {}
        for batch in batches(ids, MOST_ROWS):
            found |= self._get(column, ids=batch)
        return found

    def scan(self, where: Json | None = None, column: str | None = "metadatas") -> Iterator[tuple[str, Any]]:
        """Yield every row once. Pages overlap, which shows when deletions have moved rows to an earlier page."""
        seen: set[str] = set()
        offset = 0
        while True:
            page = self._get(column, where=where, offset=offset)
            ids = list(page)
            if offset and seen.isdisjoint(ids[:1]):
                offset = max(offset - MOST_ROWS + 1, 0)
                continue
            yield from ((id, value) for id, value in page.items() if id not in seen)
            seen.update(ids)
            if len(ids) < MOST_ROWS:
                return
            offset += MOST_ROWS - 1

    def nearest(self, vector: Vectors, limit: int, ids: Sequence[str] | None = None) -> dict[str, float]:
        """The ids and distances of up to `MOST_ROWS` nearest rows, in order, among `ids` if they are given."""
        search = {"query_embeddings": [vector.tolist()], "n_results": min(limit, MOST_ROWS), "include": ["distances"]}
        for _ in range(SEARCH_ATTEMPTS):
            with suppress(MissingRowError):
                reply = self._post("query", ids=ids, **search)
                return dict(zip(reply["ids"][0], reply["distances"][0], strict=True))
            if ids is not None and not (ids := list(self.get(ids, None))):
                return {}
        raise MissingRowError("the rows kept changing during a search")

    def write(self, verb: str, rows: Sequence[ChromaRow]) -> None:
        """The verb "add" leaves an existing row as it is. "upsert" merges the new metadata into the old."""
        for batch in batches_by_weight(rows, ChromaRow.weight, REQUEST_BYTES):
            vectors, metadatas = [row.packed_vector() for row in batch], [row.metadata for row in batch]
            self._post(verb, ids=[row.id for row in batch], embeddings=vectors, metadatas=metadatas)

    def delete(self, ids: Sequence[str]) -> None:
        for batch in batches(ids, MOST_ROWS):
            self._post("delete", ids=batch)

    def _get(self, column: str | None, **choice: object) -> Json:
        request = {"include": [name for name in [column] if name], "limit": MOST_ROWS, **choice}
        try:
            reply = self._post("get", **request)
        except MissingRowError:
            reply = self._post("get", **request)
        return dict(zip(reply["ids"], reply[column or "ids"], strict=True))

    def _post(self, verb: str, **body: object) -> Any:
        return self._server.request("POST", f"{self._path}/{verb}", body)


def to_fields(text: str, replacing: bool = False) -> Json:
    """Text as metadata fields of limited size, which Chroma writes twice as quickly as it does a `document`.

    Args:
        text: The text. If it needs more than `MOST_FIELDS`, the last one is too long for Chroma Cloud.
        replacing: Whether to remove the further fields that a longer text has left in the row.
    """
    size = FIELD_BYTES if text.isascii() else FIELD_BYTES // 4
    last = size * (MOST_FIELDS - 1)
    pieces = [text[start : start + size] for start in range(0, min(len(text), last), size)] or [""]
    if len(text) > last:
        pieces.append(text[last:])
    pieces[0] = f"{len(pieces)} {pieces[0]}"
    fields: Json = dict.fromkeys(map(str, range(MOST_FIELDS))) if replacing else {}
    return fields | {str(number): piece for number, piece in enumerate(pieces)}


def from_fields(fields: Json) -> str:
    """The inverse of `to_fields`."""
    count, _, first = fields["0"].partition(" ")
    return "".join([first, *(fields[str(number)] for number in range(1, int(count)))])


class ChromaStore(ReplicatedStore):
    """A `Store` in three collections: the state, the passages with vectors, and those without."""

    advice = "Check that a Chroma server is running there, and the URL's credentials, tenant and database."

    def _connect(self) -> None:
        self._server = Server(self._address)
        self._on_close.callback(self._server.close)
        self._state = self._server.collection(f"{safe_name(self._name)}_state", _STATE)
        self._embedded = self._server.collection(f"{safe_name(self._name)}_embedded", _SEARCHED)
        self._pending = self._server.collection(f"{safe_name(self._name)}_pending", _NOT_SEARCHED)
        self._use_values(_Values(self._state))

    def _identity(self, values: Mapping[str, Any], overwrite: bool = False) -> Json:
        rows = [ChromaRow(name, {"value": value}) for name, value in values.items()]
        self._state.write("upsert" if overwrite else "add", rows)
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
        self._pending.delete(keys)
        self._embedded.delete(keys)

    def _get_passages(self, keys: Sequence[str]) -> dict[str, StoredPassage]:
        found: Json = {}
        for collection in (self._embedded, self._pending, self._embedded):  # A row may move while this looks.
            found |= collection.get([key for key in keys if key not in found])
        passages = {}
        for key, fields in found.items():
            header, _, text = from_fields(fields).partition("\n")
            start, page = json.loads(header)
            passages[key] = StoredPassage(number_of(key), start, page, text)
        return passages

    def _get_vectors(self, keys: Sequence[str]) -> dict[str, Vectors]:
        found = self._embedded.get(keys, "embeddings")
        return {key: np.array(vector, dtype=np.float32) for key, vector in found.items()}

    def _put_vectors(self, vectors: Mapping[str, Vectors]) -> None:
        found = self._pending.get(list(vectors))
        self._embedded.write("add", [ChromaRow(key, fields, vectors[key]) for key, fields in found.items()])
        self._pending.delete(list(found))

    def _pending_keys(self) -> Iterator[str]:
        return (key for key, _ in self._pending.scan(column=None))

    def _nearest(self, replica: Replica, vector: Vectors, query: Query, allowed: Mask) -> Rows:
        """Chroma is given no filter. If too few of the nearest rows pass it, Chroma is told which rows do."""
        found = self._embedded.nearest(vector, MOST_ROWS)
        rows = replica.rows_of(found, allowed)
        if len(rows) >= query.limit or len(found) >= self._embedded.count():
            return rows[: query.limit]

        keys, found = replica.keys_of(np.flatnonzero(allowed)), {}
        if len(keys) > MOST_ROWS:
            # Each request takes every nth key, so that none holds more of the nearest rows than it may return.
            requests = math.ceil(len(keys) / self._server.most_query_ids)
            if query.limit > MOST_ROWS:
                requests = max(requests, math.ceil(2 * min(query.limit, len(keys)) / MOST_ROWS))
            for first in range(requests):
                found |= self._embedded.nearest(vector, query.limit, keys[first::requests])
        best = sorted(found, key=found.__getitem__)[: query.limit]
        if len(best) < query.limit:  # They are few, or Chroma's graph has lost its way among many equal vectors.
            best += [key for key in keys if key not in found][: max(query.limit, MOST_ROWS)]
        return replica.rows_of(best, allowed)


class _Values:
    """The `Values` of a change log, as rows whose id is "<kind>:<name>"."""

    def __init__(self, collection: Collection) -> None:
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
