"""An index in Redis: a vector set, and a hash of passages for each term. It needs no search module."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict
from functools import partial
from importlib.resources import files
from itertools import chain
from typing import Any

import numpy as np

from nanochain._core.address import CONNECT_SECONDS
from nanochain._core.batches import batches_by_weight
from nanochain.errors import StoreError, needs_extra
from nanochain.models.embedder import Vectors
from nanochain.search.filters import Compared, Filter, Joined, Tagged, document_numbers, document_tags
from nanochain.search.keywords import DocumentTerms, Statistics
from nanochain.search.stores import database_server as server
from nanochain.search.stores.base import Candidate, Entry, PassageKey, PassageRange, Query, Record, StoredPassage
from nanochain.search.stores.database_server import REPLY_SECONDS, Hashes, Json, ServerStore, batches, short_key

with needs_extra("redis", "A Redis store"):
    from redis import Redis, ResponseError

EXACT_PASSAGES = 10_000  # Up to here, every vector is compared.
EF_SEARCH = 400
WRITTEN_AT_ONCE = 100  # Redis serves nobody else while a script runs.
MOST_FILTER_TESTS = 32
NO_LIMIT = -1

# A full server refuses a script without flags as a whole. The others free memory, or finish a write that was accepted.
_WRITING_FLAGS = {"write": "", "add_vectors": ""} | dict.fromkeys(
    ["delete", "index_vectors", "hold"], " flags=allow-oom"
)


class RedisStore(ServerStore):
    """A `Store` in Redis. One script writes or deletes each document, so no client sees half of it."""

    advice = "Check that Redis is running there with memory to spare, and the URL's user and password."

    def count(self) -> int:
        return int(self._redis.hlen(f"{self._prefix}ids"))

    def records(self, ids: Sequence[str]) -> dict[str, Record]:
        texts = [text for batch in batches(ids) for text in self._redis.hmget(f"{self._prefix}records", batch)]
        return {id: Record.from_json(text) for id, text in zip(ids, texts, strict=True) if text}

    def list_records(
        self, root: str | None = None, *, where: Filter | None = None, limit: int | None = None
    ) -> list[Record]:
        if root is not None:
            in_root = Tagged((_root_tag(root),))
            where = Joined("and", (in_root, where or in_root))
        ids = [id.decode() for id in self._filtered("list", where, limit)]
        return list(self.records(ids).values())

    def write(self, entries: Sequence[Entry]) -> None:
        self._claim(vector for entry in entries for vector in entry.vectors)
        for group in batches_by_weight(entries, lambda entry: len(entry.passages), WRITTEN_AT_ONCE):
            self._run("write", *chain.from_iterable(map(_arguments, group)))
            self._index_vectors()

    def delete(self, ids: Sequence[str]) -> list[str]:
        groups = batches_by_weight(self.records(ids).values(), lambda record: record.passages, WRITTEN_AT_ONCE)
        return [id.decode() for group in groups for id in self._run("delete", *(record.id for record in group))]

    def read(self, ranges: Sequence[PassageRange]) -> list[list[StoredPassage]]:
        return [[StoredPassage(*json.loads(text)) for text in texts] for texts in self._read("passage", ranges)]

    def statistics(self, terms: Sequence[int]) -> Statistics:
        documents, passages, length, *frequencies = self._run("statistics", *terms)
        return Statistics(documents, passages, length / max(passages, 1), frequencies)

    def candidates(self, query: Query) -> list[Candidate]:
        vector = self._usable(query.vector)
        for _ in range(server.SEARCH_ATTEMPTS):
            statistics = self.statistics(list(query.terms))
            numbers = set(server.best_matches(query, statistics, partial(self._shortlist, query)))
            if vector is not None and query.limit:
                numbers.update(self._nearest(query, vector, statistics.passages))
            rows = list(batches(self._run("describe", *numbers), 5))
            if len(rows) == len(numbers):
                break

        terms = [np.frombuffer(row[4], dtype="<u4") for row in rows]
        counts = server.count_terms(terms, list(query.terms)).tolist()
        candidates = []
        for (id, revision, number, stored, _), hashes, held in zip(rows, terms, counts, strict=True):
            similarity = None
            if stored and vector is not None:  # The vector set is quantised, so the cosine is taken here.
                similarity = float(np.frombuffer(stored, dtype="<f4") @ vector)
            candidates.append(Candidate(id.decode(), revision.decode(), number, similarity, len(hashes), held))
        return candidates

    def terms(self, revisions: Sequence[str]) -> dict[str, DocumentTerms]:
        found = zip(revisions, self._run("terms", *revisions), strict=True)
        return {revision: DocumentTerms.from_bytes(data) for revision, data in found if data}

    def vectors(self, keys: Sequence[PassageKey]) -> dict[PassageKey, Vectors]:
        found = self._read("vector", [PassageRange(revision, number, number) for revision, number in keys])
        pairs = zip(keys, found, strict=True)
        return {key: np.frombuffer(values[0], dtype="<f4") for key, values in pairs if any(values)}

    def pending(self, where: Filter | None = None, limit: int | None = None) -> list[PassageKey]:
        found = batches(self._filtered("pending", where, limit), 2)
        return [PassageKey(revision.decode(), number) for revision, number in found]

    def add_vectors(self, vectors: Mapping[PassageKey, Vectors]) -> None:
        self._claim(vectors.values())
        for keys in batches(list(vectors), WRITTEN_AT_ONCE):
            self._run("add_vectors", *chain.from_iterable((*key, _packed(vectors[key])) for key in keys))
            self._index_vectors()

    def folders(self) -> dict[str, Json]:
        return dict(json.loads(pair) for pair in self._redis.hvals(f"{self._prefix}folders"))

    def folder_state(self, root: str) -> Json | None:
        pair = self._redis.hget(f"{self._prefix}folders", short_key(root))
        return dict([json.loads(pair)]).get(root) if pair else None

    def folders_mentioning(self, text: str) -> dict[str, Json]:
        return dict(map(json.loads, self._run("folders", text)))

    def lock_folder(self, root: str) -> AbstractContextManager[Callable[[], bool]]:
        return server.leased(partial(self._hold, short_key(root)))

    def save_folder(self, root: str, state: Json | None) -> None:
        if state is None:
            self._redis.hdel(f"{self._prefix}folders", short_key(root))
        else:
            self._redis.hset(f"{self._prefix}folders", short_key(root), json.dumps([root, state]))

    def _connect(self) -> None:
        url = self._address.url
        self._root = f"nanochain:{{{self._name}}}:"  # The identity is here, and so was all of format 1.
        self._prefix = f"{self._root}2:"
        try:
            with Redis.from_url(url, socket_timeout=CONNECT_SECONDS) as impatient:
                impatient.execute_command("VCARD", f"{self._prefix}vectors")
        except ResponseError as error:
            if "unknown command" not in str(error):
                raise
            raise StoreError(f"The server at {self.place} has no vector sets. Use Redis 8.0 or later.") from None
        self._redis: Any = Redis.from_url(url, socket_connect_timeout=CONNECT_SECONDS, socket_timeout=REPLY_SECONDS)
        self._scripts: dict[str, Any] = {}
        self._on_close.callback(self._redis.close)
        if self._redis.exists(f"{self._prefix}unindexed"):  # Their writer may have died.
            with suppress(ResponseError):  # This user may only read.
                self._index_vectors()

    def _identity(self, values: Mapping[str, Any], overwrite: bool = False) -> Json:
        with self._redis.pipeline(transaction=bool(values)) as pipeline:
            store = pipeline.hset if overwrite else pipeline.hsetnx
            for name, value in values.items():
                store(f"{self._root}identity", name, json.dumps(value))
            stored = pipeline.hgetall(f"{self._root}identity").execute()[-1]
        return {name.decode(): json.loads(value) for name, value in stored.items()}

    @server.guarded
    def _hold(self, name: str, token: str, seconds: float) -> bool:
        return bool(self._run("hold", name, token, int(1000 * seconds)))

    def _run(self, script: str, *arguments: Any) -> Any:
        """Run one of the functions in redis.lua."""
        if script not in self._scripts:
            source = files(__package__).joinpath("redis.lua").read_text(encoding="utf-8")
            flags = _WRITING_FLAGS.get(script, " flags=no-writes")
            self._scripts[script] = self._redis.register_script(f"#!lua{flags}\n{source}\nreturn scripts.{script}()")
        return self._scripts[script]([self._prefix], arguments)

    def _filtered(self, script: str, where: Filter | None, limit: int | None, *arguments: Any) -> Any:
        tree = json.dumps(asdict(where)) if where is not None else "false"
        return self._run(script, tree, NO_LIMIT if limit is None else limit, *arguments)

    def _read(self, field: str, ranges: Sequence[PassageRange]) -> list[list[bytes]]:
        return [values for batch in batches(ranges) for values in self._run("read", field, *chain(*batch))]

    def _index_vectors(self) -> None:
        while self._run("index_vectors", WRITTEN_AT_ONCE):
            pass

    def _shortlist(self, query: Query, terms: list[int], size: int) -> dict[bytes, Hashes]:
        choosing = {term: query.terms[term] for term in terms}
        others = {term: weight for term, weight in query.terms.items() if term not in choosing}
        found = self._filtered("shortlist", query.where, size, json.dumps(choosing), json.dumps(others))
        return {number: np.frombuffer(hashes, dtype="<u4") for number, hashes in batches(found, 2)}

    def _nearest(self, query: Query, vector: Vectors, passages: int) -> list[bytes]:
        effort = 0 if passages <= EXACT_PASSAGES else EF_SEARCH
        expression = _loosely(query.where) if query.where is not None else ""
        if expression.count(" .") > MOST_FILTER_TESTS:
            expression = ""
        return list(self._filtered("nearest", query.where, query.limit, _packed(vector), effort, expression))


def _root_tag(root: str) -> str:
    return f"r{short_key(root)}"


def _packed(vector: Vectors | None) -> bytes:
    if vector is None:
        return b""
    return vector.astype("<f4").tobytes()


def _arguments(entry: Entry) -> list[object]:
    """One document, as the script `write` takes it."""
    record = entry.record
    fields = json.dumps({"tags": [*document_tags(record), _root_tag(record.root)], **document_numbers(record)})
    arguments = [record.id, record.revision, record.to_json(), fields, entry.terms.to_bytes(), len(entry.passages)]
    for passage, terms, vector in zip(entry.passages, server.passage_terms(entry.terms), entry.vectors, strict=True):
        arguments += [json.dumps(passage, ensure_ascii=False), terms.astype("<u4").tobytes(), _packed(vector)]
    return arguments


def _loosely(where: Filter, optional: bool = False) -> str:
    """A `FILTER` expression that lets through at least what the filter does. The script then applies the filter.

    `FILTER` drops a passage that lacks any field it names, even under `or`, and reads no exponents.
    """
    if isinstance(where, Tagged):
        either = " or ".join(f'"{tag}" in .tags' for tag in where.tags)
        if where.negated:
            return f"(not ({either}))"
        return f"({either})"
    if isinstance(where, Compared):
        number = repr(where.value)
        if optional or "e" in number:
            return "1"
        return f"( .{where.key} {where.operator} {number})"
    parts = [_loosely(part, optional or where.operator == "or") for part in where.parts]
    return f"({f' {where.operator} '.join(parts)})"
