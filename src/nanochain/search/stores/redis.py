"""An index in Redis: a vector set, and a hash of postings for each term. It needs no search module."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from nanochain._core.address import Address
from nanochain.errors import StoreError, needs_extra
from nanochain.models.embedder import Vectors
from nanochain.search.filters import Compared, Filter, Tagged
from nanochain.search.stores import redis_scripts
from nanochain.search.stores.base import Piece, Record
from nanochain.search.stores.rescoring import packed, packed_scores
from nanochain.search.stores.server import CONNECT_SECONDS, REPLY_SECONDS, Hit, Search, batches, short_key
from nanochain.search.stores.staged import Head, Note, Row, StagedStore, copy_of, number_of

with needs_extra("redis", "A Redis store"):
    from redis import Redis, ResponseError

EXACT_PASSAGES = 10_000  # Up to here, every vector is compared.
EF_SEARCH = 400
ROWS_AT_ONCE = 100  # Redis serves nobody else while a script runs.
MOST_FILTER_TESTS = 32


class RedisStore(StagedStore):
    advice = "Check that Redis is running there with memory to spare, and the URL's user and password."

    def _connect(self) -> None:
        url, self._prefix = self._address.url, f"nanochain:{{{self._name}}}:"
        try:
            with Redis.from_url(url, socket_timeout=CONNECT_SECONDS) as impatient:
                impatient.execute_command("VCARD", f"{self._prefix}vectors")
        except ResponseError as error:
            if "unknown command" not in str(error):
                raise
            raise StoreError(f"The server at {self.place} has no vector sets. Use Redis 8.0 or later.") from None
        self._redis: Any = Redis.from_url(url, socket_connect_timeout=CONNECT_SECONDS, socket_timeout=REPLY_SECONDS)
        self._scripts = {name: self._redis.register_script(text) for name, text in redis_scripts.SCRIPTS.items()}

    def _disconnect(self) -> None:
        if hasattr(self, "_redis"):
            self._redis.close()

    def _run(self, script: str, *arguments: Any) -> Any:
        return self._scripts[script]([self._prefix], arguments)

    def _identity(self, defaults: Mapping[str, Any]) -> dict[str, Any]:
        with self._redis.pipeline(transaction=bool(defaults)) as pipeline:
            for name, value in defaults.items():
                pipeline.hsetnx(f"{self._prefix}identity", name, json.dumps(value))
            stored = pipeline.hgetall(f"{self._prefix}identity").execute()[-1]
        return {name.decode(): json.loads(value) for name, value in stored.items()}

    def _count_heads(self) -> int:
        return int(self._redis.hlen(f"{self._prefix}records"))

    def _heads(self, field: str, values: Sequence[str]) -> list[Head]:
        found = self._redis.hmget(f"{self._prefix}heads:{field}", list(dict.fromkeys(values)))
        return [Head(*json.loads(head)) for head in found if head]

    def _records(self, ids: Sequence[str]) -> list[str]:
        return [record for record in self._redis.hmget(f"{self._prefix}records", ids) if record]

    def _list_records(self, root: str | None) -> list[str]:
        if root is None:
            return [record for _, record in self._redis.hscan_iter(f"{self._prefix}records", count=1000)]
        ids = list(self._redis.sscan_iter(f"{self._prefix}root:{short_key(root)}", count=1000))
        return [record for batch in batches(ids) for record in self._records(batch)]

    def _put_heads(self, heads: Sequence[tuple[Head, Record]]) -> None:
        rows = [(h.id, json.dumps(h), short_key(record.root), json.dumps(vars(record))) for h, record in heads]
        self._run("put_heads", *(value for row in rows for value in row))

    def _drop_heads(self, ids: Sequence[str]) -> None:
        self._run("drop_heads", *ids)

    def _put_rows(self, rows: Sequence[Row]) -> None:
        for batch in batches(rows, ROWS_AT_ONCE):
            self._run("put_rows", *(value for row in batch for value in _fields(row)))

    def _drop_rows(self, keys: Sequence[str]) -> None:
        for batch in batches(keys, ROWS_AT_ONCE):
            self._run("drop_rows", *batch)

    def _keys_of(self, documents: Sequence[str]) -> list[str]:
        return [key.decode() for key in self._redis.sunion([f"{self._prefix}document:{key}" for key in documents])]

    def _field(self, name: str, keys: Sequence[str]) -> dict[str, bytes]:
        return {key: value for key, value in zip(keys, self._run("field", name, *keys), strict=True) if value}

    def _pieces(self, keys: Sequence[str]) -> dict[str, Piece]:
        return {key: Piece(*json.loads(piece)) for key, piece in self._field("piece", keys).items()}

    def _vectors(self, keys: Sequence[str]) -> dict[str, Vectors]:
        return {key: np.frombuffer(vector, dtype="<f4") for key, vector in self._field("vector", keys).items()}

    def _notes(self) -> list[Note]:
        return [Note(*json.loads(note)) for note in self._redis.hvals(f"{self._prefix}notes")]

    def _put_note(self, note: Note) -> None:
        self._run("put_note", note.write, json.dumps(note))

    def _drop_note(self, write: str) -> None:
        self._redis.hdel(f"{self._prefix}notes", write)

    def _count_passages(self) -> int:
        return int(self._redis.hget(f"{self._prefix}totals", "passages") or 0)

    def _average_length(self) -> float:
        length, passages = self._redis.hmget(f"{self._prefix}totals", "length", "passages")
        return int(length or 0) / max(int(passages or 0), 1)

    def _count_holders(self, terms: list[int]) -> list[int]:
        with self._redis.pipeline(transaction=False) as pipeline:
            for term in terms:
                pipeline.hlen(f"{self._prefix}term:{term}")
            return list(pipeline.execute())

    def _nearest(self, search: Search) -> list[Hit]:
        effort = 0 if search.passages <= EXACT_PASSAGES else EF_SEARCH
        loose = _loosely(search.where) if search.where else ""
        loose = loose if loose.count(" .") <= MOST_FILTER_TESTS else ""
        vector = search.vector.astype("<f4").tobytes()
        hits = _hits(search, self._run("nearest", _tree(search.where), search.limit, vector, effort, loose))
        return sorted(hits, key=lambda hit: -hit.similarity)

    def _matching(self, search: Search, terms: list[int]) -> list[Hit]:
        weights = json.dumps([(str(term), weight, term in terms) for term, weight in search.weights.items()])
        found = self._run("matching", _tree(search.where), search.limit, weights, search.floor, search.slope)
        return _hits(search, found)


def connect(url: str, name: str, embedder: str) -> RedisStore:
    return RedisStore(Address(url), name, embedder)


def _fields(row: Row) -> tuple[object, ...]:
    attributes = json.dumps({"tags": row.tags, **row.numbers})
    vector = row.vector.astype("<f4").tobytes()
    piece = json.dumps(row.piece, ensure_ascii=False)
    return row.key, row.document, piece, vector, packed(row.terms), row.terms.total(), attributes


def _hits(search: Search, found: list[bytes]) -> list[Hit]:
    """The vector set is quantised, so the cosine is taken from the exact vector."""
    keys, terms = [key.decode() for key in found[0::3]], found[2::3]
    vectors = np.frombuffer(b"".join(found[1::3]), dtype="<f4").reshape(-1, len(search.vector))
    rows = zip(keys, np.vecdot(vectors, search.vector).tolist(), packed_scores(search, terms), strict=True)
    return [Hit(copy_of(key), number_of(key), similarity, score) for key, similarity, score in rows]


def _tree(where: Filter | None) -> str:
    return json.dumps(asdict(where) if where else False)


def _loosely(where: Filter, optional: bool = False) -> str:
    """A `FILTER` expression that lets through at least what the filter does. The script then applies the filter.

    `FILTER` drops a passage that lacks any field it names, even under `or`, and reads no exponents.
    """
    if isinstance(where, Tagged):
        either = " or ".join(f'"{tag}" in .tags' for tag in where.tags)
        return f"(not ({either}))" if where.negated else f"({either})"
    if isinstance(where, Compared):
        number = repr(where.value)
        return "1" if optional or "e" in number else f"( .{where.key} {where.operator} {number})"
    parts = [_loosely(part, optional or where.operator == "or") for part in where.parts]
    return f"({f' {where.operator} '.join(parts)})"
