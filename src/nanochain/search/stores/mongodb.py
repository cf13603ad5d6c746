"""An index in MongoDB. Vectors are searched with `$vectorSearch` where the server has it, and in memory elsewhere."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from nanochain._core.address import CONNECT_SECONDS
from nanochain.errors import needs_extra, warn
from nanochain.models.embedder import Vectors
from nanochain.search.filters import Filter, Joined, Tagged
from nanochain.search.stores.arrays import Mask, Rows
from nanochain.search.stores.base import Query, StoredPassage
from nanochain.search.stores.database_server import REPLY_SECONDS, Json, batches
from nanochain.search.stores.replicated import Replica, ReplicatedStore, Row, number_of

with needs_extra("mongodb", "A MongoDB store"):
    import pymongo

from bson.binary import VECTOR_SUBTYPE, Binary
from pymongo.collection import Collection as MongoCollection
from pymongo.database import Database
from pymongo.errors import BulkWriteError, OperationFailure
from pymongo.operations import SearchIndexModel

KEYS_AT_ONCE = 10_000
DUPLICATE_KEY = 11000
_FLOAT32 = b"\x27\x00"  # The header of a BSON vector.
OURS = {"nanochain": True}  # The main collection may also hold other programs' documents.

# For the search index:
WAIT_SECONDS = 300
POLL_SECONDS = 0.25
MOST_CANDIDATES = 10_000  # Atlas refuses more.
CANDIDATES_PER_RESULT = 20  # as MongoDB advises
_NO_SEARCH_PROCESS = {59, 115, 31082, 40324, 6047401}  # How servers of various versions say so.


class MongoStore(ReplicatedStore):
    """A `Store` in MongoDB. Pass one as `store=` to choose what a URL cannot.

    Args:
        url: The server's URL.
        name: The index's name.
        embedder: The embedder's name.
        database: By default the URL's, or else "nanochain".
        collection: A collection for the documents' ids, and the prefix of the others. By default there is only
            the prefix, "nanochain:<name>".
        index_name: The name of the vector search index.
        num_candidates: `numCandidates` for `$vectorSearch`. It is raised to a search's limit if it is less.

    Attributes:
        client: PyMongo's client.
        database: Its database.
        collection: If it was named, has a document for each of the index's, with its id as `_id`. Other programs
            may add fields to these.
        passages: Has their text and vectors.
    """

    advice = "Check that MongoDB is running there, and the URL's user, password and options."
    client: pymongo.MongoClient[Json]
    database: Database[Json]
    collection: MongoCollection[Json]
    passages: MongoCollection[Json]

    def __init__(
        self,
        url: str,
        name: str,
        embedder: str,
        *,
        database: str | None = None,
        collection: str | None = None,
        index_name: str = "vector_index",
        num_candidates: int | None = None,
    ) -> None:
        self._database_name = database
        self._index_options = index_name, num_candidates
        self._lists_ids = collection is not None
        super().__init__(url, collection or f"nanochain:{name.replace('.', '~')}", embedder)

    def delete(self, ids: Sequence[str]) -> list[str]:
        deleted = super().delete(ids)
        for batch in batches(ids, KEYS_AT_ONCE):
            self.collection.delete_many({"_id": {"$in": list(batch)}, **OURS})
        return deleted

    def _connect(self) -> None:
        options = self._address.unless_set(
            serverSelectionTimeoutMS=1000 * CONNECT_SECONDS,
            connectTimeoutMS=1000 * CONNECT_SECONDS,
            socketTimeoutMS=1000 * REPLY_SECONDS,
            journal=True,
        )
        self.client = pymongo.MongoClient(self._address.url, **options)
        self._on_close.callback(self.client.close)
        database = self._database_name or self.client.get_default_database("nanochain").name
        # A lagging secondary could make a passage that is in use look abandoned.
        self.database = self.client.get_database(database, read_preference=pymongo.ReadPreference.PRIMARY)
        self.collection = self.database[self._name]
        self.passages = self.database[f"{self._name}:passages"]
        self._state = self.database[f"{self._name}:state"]
        self._use_values(_Values(self._state))
        self._index = VectorSearchIndex(self.passages, *self._index_options)

    def _identity(self, values: Mapping[str, Any], overwrite: bool = False) -> Json:
        changes: Json = {name: {"$literal": value} for name, value in values.items()}
        if not overwrite:
            changes = {name: {"$ifNull": [f"${name}", value]} for name, value in changes.items()}
        if changes:
            self._state.update_one({"_id": "identity"}, [{"$set": changes}], upsert=True)
        return self._state.find_one("identity") or {}

    def _put_rows(self, rows: Sequence[Row]) -> None:
        self.passages.create_index("pending", sparse=True)
        documents = []
        for key, (_, start, page, text), vector, _, tags, numbers in rows:
            document = {"_id": key, "tags": tags, "numbers": numbers, "start": start, "page": page, "text": text}
            documents.append(document | ({"pending": True} if vector is None else {"embedding": _encoded(vector)}))
        self.passages.insert_many(documents)
        if self._lists_ids:
            _insert(self.collection, [{"_id": row.id, **OURS} for row in rows if row.passage.number == 0])
        self._index.wait_for({row.key: row.vector for row in rows if row.vector is not None})

    def _drop_rows(self, keys: Sequence[str]) -> None:
        for batch in batches(keys, KEYS_AT_ONCE):
            self.passages.delete_many({"_id": {"$in": list(batch)}})

    def _get_passages(self, keys: Sequence[str]) -> dict[str, StoredPassage]:
        rows = _find(self.passages, keys, "start", "page", "text")
        return {
            row["_id"]: StoredPassage(number_of(row["_id"]), row["start"], row["page"], row["text"]) for row in rows
        }

    def _get_vectors(self, keys: Sequence[str]) -> dict[str, Vectors]:
        return {row["_id"]: _decoded(row["embedding"]) for row in _find(self.passages, keys, "embedding")}

    def _put_vectors(self, vectors: Mapping[str, Vectors]) -> None:
        updates = []
        for key, vector in vectors.items():
            change = {"$set": {"embedding": _encoded(vector)}, "$unset": {"pending": 1}}
            updates.append(pymongo.UpdateOne({"_id": key, "pending": True}, change))
        if updates and self.passages.bulk_write(updates).matched_count == len(updates):
            self._index.wait_for(vectors)

    def _pending_keys(self) -> Iterator[str]:
        with self.passages.find({"pending": True}, ["_id"]) as rows:
            yield from (row["_id"] for row in rows)

    def _nearest(self, replica: Replica, vector: Vectors, query: Query, allowed: Mask) -> Rows:
        wanted = query.limit
        while keys := self._index.nearest(vector, query.where, wanted):  # One that was dropped finds nothing.
            rows = replica.rows_of(keys, allowed)
            if len(keys) < wanted or len(rows) >= query.limit:
                return rows
            wanted *= 3  # Copies that are not in use have taken places.
        for batch in batches(replica.keys_of(np.flatnonzero(allowed & ~replica.index.embedded)), KEYS_AT_ONCE):
            if vectors := self._get_vectors(batch):
                replica.index.set_vectors(replica.rows_of(vectors, allowed), np.array(list(vectors.values())))
        return replica.index.nearest(vector, allowed, query.limit)


class VectorSearchIndex:
    """The search index, on Atlas and wherever else `mongot` runs. Where it cannot serve, it finds nothing."""

    def __init__(self, passages: MongoCollection[Json], name: str, num_candidates: int | None) -> None:
        self._passages = passages
        self._name = name
        self._num_candidates = num_candidates
        self._queryable = False
        self._usable = True

    def nearest(self, vector: Vectors, where: Filter | None, limit: int) -> list[str]:
        """The keys of the nearest passages."""
        options = {"filter": _test(where)} if where else {}
        if None in options.values() or limit > MOST_CANDIDATES or not self._is_ready(len(vector)):
            return []
        candidates = min(max(self._num_candidates or CANDIDATES_PER_RESULT * limit, limit), MOST_CANDIDATES)
        return self._search(vector, limit=limit, numCandidates=candidates, **options)

    def wait_for(self, written: Mapping[str, Vectors]) -> None:
        """The index follows writes in order, a moment late. Return once it has the last of these, or that is gone."""
        for key, vector in list(written.items())[-1:]:
            if self._is_ready(len(vector)):
                self._wait(partial(self._has_caught_up, key, vector))

    def _has_caught_up(self, key: str, vector: Vectors) -> bool:
        found = self._search(vector, limit=1, exact=True, filter={"_id": {"$eq": key}})
        return bool(found) or not self._passages.find_one(key, ["_id"])

    def _search(self, vector: Vectors, **options: object) -> list[str]:
        search = {"index": self._name, "path": "embedding", "queryVector": _encoded(vector), **options}
        return [row["_id"] for row in self._passages.aggregate([{"$vectorSearch": search}, {"$project": {"_id": 1}}])]

    def _is_ready(self, dimensions: int) -> bool:
        if self._usable and not self._queryable:
            try:
                if not self._status():
                    self._create(dimensions)
                self._wait(self._has_settled)
            except OperationFailure as error:
                self._usable = False
                if error.code not in _NO_SEARCH_PROCESS:
                    self._give_up(f"is not available ({(error.details or {}).get('errmsg', error.code)})")
        return self._usable

    def _create(self, dimensions: int) -> None:
        fields = [
            {"type": "vector", "path": "embedding", "numDimensions": dimensions, "similarity": "cosine"},
            {"type": "filter", "path": "tags"},
            {"type": "filter", "path": "_id"},
        ]
        try:
            self._passages.create_search_index(SearchIndexModel({"fields": fields}, self._name, "vectorSearch"))
        except OperationFailure:
            if not self._status():  # Otherwise another client has just made it.
                raise

    def _has_settled(self) -> bool:
        status = self._status()
        if status.get("status") == "FAILED":
            self._give_up("has failed to build")
        self._queryable = bool(status.get("queryable"))
        return self._queryable or not self._usable

    def _status(self) -> Json:
        return dict(next(self._passages.list_search_indexes(self._name), {}))

    def _wait(self, is_done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + WAIT_SECONDS
        while not is_done():
            if time.monotonic() > deadline:
                self._give_up(f"is not up to date after {WAIT_SECONDS} seconds")
                return
            time.sleep(POLL_SECONDS)

    def _give_up(self, problem: str) -> None:
        self._usable = False
        warn(
            f"The vector search index {self._name!r} on {self._passages.full_name} {problem}. Nothing is lost, "
            "but search is slower. Check the index in Atlas, then open the store again."
        )


class _Values:
    """The `Values` of a change log, as documents whose `_id` is "<kind>:<name>"."""

    def __init__(self, collection: MongoCollection[Json]) -> None:
        self._collection = collection

    def get(self, kind: str, names: Sequence[str]) -> dict[str, bytes]:
        found = _find(self._collection, [f"{kind}:{name}" for name in names], "value")
        return {row["_id"].partition(":")[2]: row["value"] for row in found}

    def all(self, kind: str) -> dict[str, bytes]:
        found = self._collection.find({"_id": {"$regex": f"^{kind}:"}})
        return {row["_id"].partition(":")[2]: row["value"] for row in found}

    def add(self, kind: str, values: Mapping[str, bytes]) -> None:
        _insert(self._collection, [{"_id": f"{kind}:{name}", "value": value} for name, value in values.items()])

    def put(self, kind: str, name: str, value: bytes) -> None:
        self._collection.replace_one({"_id": f"{kind}:{name}"}, {"value": value}, upsert=True)

    def drop(self, kind: str, names: Sequence[str]) -> None:
        if names:
            self._collection.delete_many({"_id": {"$in": [f"{kind}:{name}" for name in names]}})


def _find(collection: MongoCollection[Json], keys: Sequence[str], *fields: str) -> Iterator[Json]:
    """These fields of those rows that have the first of them."""
    for batch in batches(keys, KEYS_AT_ONCE):
        wanted = {"_id": {"$in": list(batch)}, fields[0]: {"$exists": True}}
        yield from collection.find(wanted, fields, batch_size=len(batch) + 1)


def _insert(collection: MongoCollection[Json], rows: list[Json]) -> None:
    """Insert those of the rows whose `_id` is not taken."""
    try:
        if rows:
            collection.insert_many(rows, ordered=False)
    except BulkWriteError as error:
        problems = error.details["writeErrors"]
        if error.details["writeConcernErrors"] or any(problem["code"] != DUPLICATE_KEY for problem in problems):
            raise


def _encoded(vector: Vectors) -> Binary:
    return Binary(_FLOAT32 + vector.astype("<f4", copy=False).tobytes(), VECTOR_SUBTYPE)


def _decoded(embedding: bytes | list[float]) -> Vectors:
    if isinstance(embedding, bytes):
        return np.frombuffer(embedding, dtype="<f4", offset=len(_FLOAT32))
    return np.array(embedding, dtype=np.float32)


def _test(where: Filter) -> Json | None:
    """The filter for `$vectorSearch`. None if it compares numbers, as that takes only fields declared in advance."""
    if isinstance(where, Tagged):
        return {"tags": {"$nin" if where.negated else "$in": list(where.tags)}}
    if isinstance(where, Joined) and all(parts := [_test(part) for part in where.parts]):
        return {f"${where.operator}": parts}
    return None
