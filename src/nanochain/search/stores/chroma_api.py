"""The part of Chroma's HTTP API that the store uses, in requests that keep within Chroma Cloud's default quotas.

Chroma's own client sets no timeout and reads a `.env` file, and importing it takes longer than a search.
"""

import base64
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote, unquote_to_bytes

import httpx2
import numpy as np
from pydantic_core import from_json, to_json

from nanochain._core.address import Address
from nanochain.errors import InputError
from nanochain.models.embedder import Vectors
from nanochain.search.stores.server import REPLY_SECONDS, SEARCH_ATTEMPTS, Json, batches, weighed_batches

MOST_ROWS = 300  # in one read or write
CLOUD_QUERY_IDS = 1000  # How many rows a query can be told to choose from, on Chroma Cloud
OWN_QUERY_IDS = 25_000  # and elsewhere.
MOST_FIELDS = 31  # for a row's text. One more is left for finding the row.
FIELD_BYTES = 4000
REQUEST_BYTES = 8_000_000  # The server refuses a request over 40 MB.


class ChromaError(Exception):
    """The server has refused a request."""


class MissingRowError(ChromaError):
    """A query was told to choose from a row that does not exist, or a row was deleted while it was being read."""


class ChromaRow(NamedTuple):
    """A row to write."""

    id: str
    metadata: Json
    vector: Vectors | None = None


class Server:
    """One database on a Chroma server."""

    def __init__(self, address: Address, connect_seconds: float) -> None:
        options = dict(address.options)
        token = options.pop("token", None)
        tenant = quote(options.pop("tenant", "default_tenant"), safe="")
        database = quote(options.pop("database", "default_database"), safe="")
        if options:
            raise InputError(f"A Chroma URL's options are tenant, database and token, not {min(options)!r}.")
        root = address.shown.rstrip("/").removesuffix("/api/v2")
        self._url = f"{root}/api/v2/tenants/{tenant}/databases/{database}/"
        self._heartbeat = f"{root}/api/v2/heartbeat"
        self._connect_seconds = connect_seconds
        self.most_query_ids = OWN_QUERY_IDS
        if httpx2.URL(root).host.endswith(".trychroma.com"):
            self.most_query_ids = CLOUD_QUERY_IDS
        # Credentials go in headers, since HTTP clients log URLs.
        self._headers = {"Content-Type": "application/json"}
        if token:
            self._headers["X-Chroma-Token"] = token
        if address.login:
            self._headers["Authorization"] = f"Basic {base64.b64encode(unquote_to_bytes(address.login)).decode()}"
        self._clients: dict[int, httpx2.Client] = {}  # A forked child leaves its parent's connections alone.

    def ping(self) -> None:
        self._client().get(self._heartbeat, timeout=self._connect_seconds).raise_for_status()

    def request(self, method: str, path: str, body: Json | None = None, missing_ok: bool = False) -> Any:
        content = None
        if body is not None:
            content = to_json(body)
        response = self._client().request(method, self._url + path, content=content)
        if missing_ok and response.status_code == 404:
            return None
        if response.status_code == 500 and "Error finding id" in response.text:
            raise MissingRowError(response.text)
        if not response.is_success:
            raise ChromaError(f"{response.status_code} {response.text}")
        return from_json(response.content)

    def collection(self, name: str, hnsw: Json | None = None) -> "Collection | None":
        """Return a collection. If it does not exist, make it with these settings or, without any, return None."""
        found = self.request("GET", f"collections/{name}", missing_ok=True)
        if found is None and hnsw is not None:
            body = {"name": name, "configuration": {"hnsw": hnsw}, "get_or_create": True}
            found = self.request("POST", "collections", body)
        if found is None:
            return None
        return Collection(self, found["id"])

    def close(self) -> None:
        if os.getpid() in self._clients:
            self._clients[os.getpid()].close()

    def _client(self) -> httpx2.Client:
        if os.getpid() not in self._clients:
            timeout = httpx2.Timeout(REPLY_SECONDS, connect=self._connect_seconds)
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
        """The ids and inner products of up to `MOST_ROWS` nearest rows, among `ids` if they are given."""
        search = {"query_embeddings": [vector.tolist()], "n_results": min(limit, MOST_ROWS), "include": ["distances"]}
        for _ in range(SEARCH_ATTEMPTS):
            try:
                reply = self._post("query", ids=ids, **search)
                break
            except MissingRowError:
                if ids is not None:
                    ids = list(self.get(ids, None))
                if ids == []:
                    return {}
        else:
            raise MissingRowError("the rows kept changing during a search")
        return {id: 1 - distance for id, distance in zip(reply["ids"][0], reply["distances"][0], strict=True)}

    def write(self, verb: str, rows: Sequence[ChromaRow]) -> None:
        """The verb "add" leaves an existing row as it is. "upsert" merges the new metadata into the old."""
        for batch in weighed_batches(rows, _weight, REQUEST_BYTES):
            vectors = [base64.b64encode(_vector_of(row).astype("<f4").tobytes()).decode() for row in batch]
            metadatas = [row.metadata for row in batch]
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
    size = FIELD_BYTES
    if not text.isascii():
        size //= 4
    last = size * (MOST_FIELDS - 1)
    pieces = [text[start : start + size] for start in range(0, min(len(text), last), size)] or [""]
    if len(text) > last:
        pieces.append(text[last:])
    pieces[0] = f"{len(pieces)} {pieces[0]}"
    fields: Json = {}
    if replacing:
        fields = dict.fromkeys(map(str, range(MOST_FIELDS)))
    return fields | {str(number): piece for number, piece in enumerate(pieces)}


def from_fields(fields: Json) -> str:
    """The inverse of `to_fields`."""
    count, _, first = fields["0"].partition(" ")
    return "".join([first, *(fields[str(number)] for number in range(1, int(count)))])


def _vector_of(row: ChromaRow) -> Vectors:
    """Every row needs a vector, searched or not."""
    if row.vector is None:
        return np.frombuffer(os.urandom(2), dtype=np.uint16).astype(np.float32)
    return row.vector


def _weight(row: ChromaRow) -> int:
    size = sum(len(value) for value in row.metadata.values() if isinstance(value, str))
    if row.vector is not None:
        size += 2 * len(row.vector)
    return max(3 * size, REQUEST_BYTES // MOST_ROWS)
