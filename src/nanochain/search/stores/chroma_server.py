"""An index on a Chroma server."""

import base64
import json
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from heapq import nlargest
from typing import Any
from urllib.parse import unquote_to_bytes

import chromadb
import httpx2
import numpy as np

from nanochain._core.address import Address
from nanochain.errors import InputError
from nanochain.models.embedder import Vectors
from nanochain.search.filters import Compared, Filter, Tagged
from nanochain.search.stores.base import Piece, Query, Record
from nanochain.search.stores.rescoring import packed, packed_scores
from nanochain.search.stores.server import (
    CONNECT_SECONDS,
    OPERATORS,
    REPLY_SECONDS,
    SAMPLE,
    Hit,
    Search,
    batches,
    safe_name,
    short_key,
)
from nanochain.search.stores.staged import Head, Note, Row, StagedStore, copy_of, number_of

EF_SEARCH = 400
MOST_HOLDERS = 20_000  # Chroma counts only by listing, so a commoner term is taken to be this common.
SHORTLIST = 3  # Passages scored by BM25 for each one kept.
REQUEST_CHARS = 8_000_000  # The server refuses a request over 40 MB.
MOST_JOINED = 32  # The server fails on a long flat list of tests.
_NO_VECTOR = {"max_neighbors": 2, "ef_construction": 2}  # Every row needs a vector, searched or not.

Json = dict[str, Any]


class ChromaStore(StagedStore):
    """What is read back is in each row's `document`, which Chroma fetches many times faster than its metadata."""

    advice = "Check that a Chroma server is running there, and the URL's credentials, tenant and database."
    _client: Any

    def _connect(self) -> None:
        options = dict(self._address.options)
        headers = _headers(self._address.login, options.pop("token", None))
        if unknown := options.keys() - {"tenant", "database"}:
            raise InputError(f"A Chroma URL's options are tenant, database and token, not {min(unknown)!r}.")
        url = self._address.shown.rstrip("/")
        # Chroma's client has no timeout, and makes requests before one can be set.
        httpx2.get(f"{url}/api/v2/heartbeat", headers=headers, timeout=CONNECT_SECONDS).raise_for_status()
        settings = chromadb.config.Settings(
            _env_file=None,  # type: ignore[call-arg]
            anonymized_telemetry=False,
            chroma_otel_granularity=None,
            chroma_server_host=None,
            chroma_server_http_port=None,
        )
        self._client = chromadb.HttpClient(url, headers=headers, settings=settings, **options)  # type: ignore[arg-type]
        self._session.timeout = (CONNECT_SECONDS, REPLY_SECONDS, REPLY_SECONDS, REPLY_SECONDS)
        self._most_rows = self._client.get_max_batch_size()
        self._state = self._collection("state", _NO_VECTOR)
        self._documents = self._collection("documents", _NO_VECTOR)
        self._passages = self._collection("passages", {"space": "ip", "ef_search": EF_SEARCH})
        self._search = threading.local()

    @property
    def _session(self) -> Any:
        return self._client._server._session

    def _collection(self, part: str, hnsw: Json) -> Any:
        name = f"{safe_name(self._name)}_{part}"
        return self._client.get_or_create_collection(name, configuration={"hnsw": hnsw}, embedding_function=None)

    def _disconnect(self) -> None:
        if hasattr(self, "_client"):
            self._session.close()
            self._client.close()

    def _identity(self, defaults: Mapping[str, Any]) -> Json:
        if defaults:  # `add` leaves an existing row as it is.
            rows = [{"value": value} for value in defaults.values()]
            self._state.add(list(defaults), _dummies(list(defaults)), rows)
        found = self._state.get(["format", "embedder", "dimensions"], include=["metadatas"])
        return {name: row["value"] for name, row in zip(found["ids"], found["metadatas"], strict=True)}

    def _count_heads(self) -> int:
        return int(self._documents.count())

    def _heads(self, field: str, values: Sequence[str]) -> list[Head]:
        if field == "id":
            found = self._documents.get(list({short_key(id) for id in values}), include=["documents"])
        else:
            found = self._documents.get(where={field: {"$in": list(values)}}, include=["documents"])
        return [Head(*json.loads(head)) for head in found["documents"]]

    def _records(self, ids: Sequence[str]) -> list[str]:
        return self._records_at(list({short_key(id) for id in ids}))

    def _records_at(self, keys: Sequence[str]) -> list[str]:
        return [row["record"] for row in self._documents.get(list(keys), include=["metadatas"])["metadatas"]]

    def _list_records(self, root: str | None) -> list[str]:
        keys = self._documents.get(where=None if root is None else {"root": short_key(root)}, include=[])["ids"]
        return [record for batch in batches(keys) for record in self._records_at(batch)]

    def _put_heads(self, heads: Sequence[tuple[Head, Record]]) -> None:
        rows = [
            {"revision": head.revision, "copy": head.copy, "root": short_key(r.root), "record": json.dumps(vars(r))}
            for head, r in heads
        ]
        keys, texts = [short_key(head.id) for head, _ in heads], [json.dumps(head) for head, _ in heads]
        for part in self._requests([len(row["record"]) + len(text) for row, text in zip(rows, texts, strict=True)]):
            self._documents.upsert(keys[part], _dummies(keys[part]), rows[part], documents=texts[part])

    def _drop_heads(self, ids: Sequence[str]) -> None:
        self._documents.delete([short_key(id) for id in ids])

    def _put_rows(self, rows: Sequence[Row]) -> None:
        sizes = [8 * len(r.vector) + 12 * len(r.piece.text) + 50 * (len(r.tags) + len(r.numbers)) for r in rows]
        for part in self._requests(sizes):
            batch = rows[part]
            self._passages.add(
                [row.key for row in batch],
                np.array([row.vector for row in batch]),
                [_metadata(row) for row in batch],
                [_document(row) for row in batch],
            )

    def _requests(self, sizes: list[int]) -> Iterator[slice]:
        start = total = 0
        for end, size in enumerate(sizes, 1):
            total += size
            if total >= REQUEST_CHARS or end - start == self._most_rows or end == len(sizes):
                yield slice(start, end)
                start, total = end, 0

    def _drop_rows(self, keys: Sequence[str]) -> None:
        self._passages.delete(list(keys))

    def _keys_of(self, documents: Sequence[str]) -> list[str]:
        return list(self._passages.get(where={"document": {"$in": list(documents)}}, include=[])["ids"])

    def _pieces(self, keys: Sequence[str]) -> dict[str, Piece]:
        found = self._passages.get(list(keys), include=["documents"])
        return {key: _piece(key, document) for key, document in zip(found["ids"], found["documents"], strict=True)}

    def _vectors(self, keys: Sequence[str]) -> dict[str, Vectors]:
        found = self._passages.get(list(keys), include=["embeddings"])
        return dict(zip(found["ids"], found["embeddings"], strict=True))

    def _notes(self) -> list[Note]:
        found = self._state.get(where={"note": True}, include=["documents"])
        return [Note(*json.loads(note)) for note in found["documents"]]

    def _put_note(self, note: Note) -> None:
        self._state.upsert([note.write], _dummies([note.write]), [{"note": True}], documents=[json.dumps(note)])

    def _drop_note(self, write: str) -> None:
        self._state.delete([write])

    def _plan(self, query: Query, passages: int) -> Search:
        self._search.holders = {}  # What this search lists in order to count, `_matching` need not list again.
        return super()._plan(query, passages)

    def _count_passages(self) -> int:
        return int(self._passages.count())

    def _average_length(self) -> float:
        found = self._passages.get(limit=SAMPLE, include=["documents"])["documents"]
        return float(np.frombuffer(b"".join(map(_terms, found)), dtype="<i4")[1::2].sum()) / max(len(found), 1)

    def _count_holders(self, terms: list[int]) -> list[int]:
        self._search.holders = {term: self._holders(term, None) for term in terms}
        return [len(keys) for keys in self._search.holders.values()]

    def _holders(self, term: int, where: Filter | None) -> list[str]:
        test = {"terms": {"$contains": term}}
        test = {"$and": [test, _test(where)]} if where else test  # type: ignore[dict-item]
        return list(self._passages.get(where=test, limit=MOST_HOLDERS, include=[])["ids"])

    def _nearest(self, search: Search) -> list[Hit]:
        where = _test(search.where) if search.where else None
        limit = min(search.limit, search.passages)
        found = self._passages.query(search.vector, n_results=limit, where=where, include=["distances", "documents"])
        similarity = {key: 1 - distance for key, distance in zip(found["ids"][0], found["distances"][0], strict=True)}
        documents = {key: text for key, text in zip(found["ids"][0], found["documents"][0], strict=True) if text}
        if len(similarity) < limit:  # Among many equal vectors, Chroma's graph can lose its way to the others.
            keys = self._passages.get(where=where, limit=limit, include=[])["ids"]
            for batch in batches([key for key in keys if key not in similarity]):
                lost = self._passages.get(list(batch), include=["embeddings", "documents"])
                similarity.update(zip(lost["ids"], (float(v @ search.vector) for v in lost["embeddings"]), strict=True))
                documents.update(zip(lost["ids"], lost["documents"], strict=True))
        scores = zip(documents, packed_scores(search, list(map(_terms, documents.values()))), strict=True)
        hits = [Hit(copy_of(key), number_of(key), similarity[key], score) for key, score in scores]
        return sorted(hits, key=lambda hit: -hit.similarity)

    def _matching(self, search: Search, terms: list[int]) -> list[Hit]:
        """Chroma cannot rank by keyword. Shortlist by which terms a passage holds, then score the shortlist."""
        held: defaultdict[str, float] = defaultdict(float)
        for term in terms:
            listed = None if search.where else self._search.holders.pop(term, None)
            for key in listed or self._holders(term, search.where):
                held[key] += search.weights[term]
        scores: dict[str, float] = {}
        for batch in batches(nlargest(SHORTLIST * search.limit, held, key=held.__getitem__)):
            found = self._passages.get(list(batch), include=["documents"])
            scores.update(zip(found["ids"], packed_scores(search, list(map(_terms, found["documents"]))), strict=True))
        best = nlargest(search.limit, scores, key=scores.__getitem__)
        vectors = {key: vector for batch in batches(best) for key, vector in self._vectors(batch).items()}
        kept = [key for key in best if key in vectors]
        return [Hit(copy_of(key), number_of(key), float(vectors[key] @ search.vector), scores[key]) for key in kept]


def connect(url: str, name: str, embedder: str) -> ChromaStore:
    return ChromaStore(Address(url), name, embedder)


def _headers(login: str, token: str | None) -> dict[str, str]:
    """Credentials go in headers, since HTTP clients log URLs."""
    headers = {"X-Chroma-Token": token} if token else {}
    if login:
        headers["Authorization"] = f"Basic {base64.b64encode(unquote_to_bytes(login)).decode()}"
    return headers


def _dummies(keys: Sequence[str]) -> Vectors:
    return np.random.default_rng().random((len(keys), 1), dtype=np.float32)


def _metadata(row: Row) -> Json:
    lists = {"tags": row.tags, "terms": list(row.terms)}
    return {"document": row.document, **row.numbers, **{name: items for name, items in lists.items() if items}}


def _document(row: Row) -> str:
    """The passage's packed terms, start and page on one line, then its text."""
    return f"{packed(row.terms).hex()} {row.piece.start} {row.piece.page or '-'}\n{row.piece.text}"


def _terms(document: str) -> bytes:
    return bytes.fromhex(document.partition(" ")[0])


def _piece(key: str, document: str) -> Piece:
    header, _, text = document.partition("\n")
    _, start, page = header.split(" ")
    return Piece(number_of(key), int(start), None if page == "-" else int(page), text)


def _test(where: Filter) -> Json:
    if isinstance(where, Compared):
        return {where.key: {OPERATORS[where.operator]: where.value}}
    if isinstance(where, Tagged):
        operator, join = ("$not_contains", "$and") if where.negated else ("$contains", "$or")
        return _joined(join, [{"tags": {operator: tag}} for tag in where.tags])
    return _joined(f"${where.operator}", [_test(part) for part in where.parts])


def _joined(operator: str, parts: list[Json]) -> Json:
    if len(parts) > MOST_JOINED:
        parts = [_joined(operator, list(group)) for group in batches(parts, len(parts) // MOST_JOINED + 1)]
    return parts[0] if len(parts) == 1 else {operator: parts}
