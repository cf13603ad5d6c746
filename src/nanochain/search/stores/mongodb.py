"""An index in MongoDB: `$vectorSearch` where the server has it, and a scan of every vector elsewhere."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nanochain._core.address import CONNECT_SECONDS
from nanochain.errors import needs_extra, warn
from nanochain.models.embedder import Vectors
from nanochain.search.filters import Compared, Filter, Joined, Tagged
from nanochain.search.stores.base import StoredPassage
from nanochain.search.stores.database_server import REPLY_SECONDS, Json, batches
from nanochain.search.stores.replicated import ReplicatedStore, Row, number_of
from nanochain.search.stores.replicated.replica import Snapshot

with needs_extra("mongodb", "A MongoDB store"):
    import pymongo

from bson.binary import VECTOR_SUBTYPE, Binary
from pymongo.collection import Collection as MongoCollection
from pymongo.database import Database
from pymongo.errors import BulkWriteError, OperationFailure
from pymongo.operations import SearchIndexModel

SIMILARITY_SINCE = [8, 3]  # Older servers have no `$similarityDotProduct`, and can compute only on arrays.
KEYS_AT_ONCE = 10_000
FEW_VECTORS = 2000  # So many are quicker to read than the collection is to scan.
DUPLICATE_KEY = 11000
_FLOAT32 = b"\x27\x00"  # The header of a BSON vector.
_OPERATORS = {">": "$gt", ">=": "$gte", "<": "$lt", "<=": "$lte"}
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
        self._has_indexes = False
        self._has_scanned = False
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
        self._has_similarity = self.client.server_info()["versionArray"] >= SIMILARITY_SINCE
        self._index = VectorSearchIndex(self.passages, *self._index_options)

    def _identity(self, defaults: Mapping[str, Any]) -> Json:
        if defaults:
            unless_set = {name: {"$ifNull": [f"${name}", {"$literal": value}]} for name, value in defaults.items()}
            self._state.update_one({"_id": "identity"}, [{"$set": unless_set}], upsert=True)
        return self._state.find_one("identity") or {}

    def _put_rows(self, rows: Sequence[Row]) -> None:
        if not self._has_indexes:
            self.passages.create_index("pending", sparse=True)
            self._has_indexes = True
        documents = []
        for row in rows:
            fields = {"tags": row.tags, "numbers": row.numbers}
            vector: Json = {"pending": True}
            if row.vector is not None:
                vector = {"embedding": self._encoded(row.vector)}
            _, start, page, text = row.passage
            documents.append({"_id": row.key, **vector, **fields, "start": start, "page": page, "text": text})
        self.passages.insert_many(documents)
        if self._lists_ids:
            _insert(self.collection, [{"_id": row.id, **OURS} for row in rows if row.passage.number == 0])
        self._wait_for_index({row.key: row.vector for row in rows if row.vector is not None})

    def _drop_rows(self, keys: Sequence[str]) -> None:
        for batch in batches(keys, KEYS_AT_ONCE):
            self.passages.delete_many({"_id": {"$in": list(batch)}})

    def _get_passages(self, keys: Sequence[str]) -> dict[str, StoredPassage]:
        return {row["_id"]: passage_in(row) for row in find_rows(self.passages, keys, ["start", "page", "text"])}

    def _get_vectors(self, keys: Sequence[str]) -> dict[str, Vectors]:
        found = find_rows(self.passages, keys, ["embedding"])
        return {row["_id"]: decoded_vector(row["embedding"]) for row in found if "embedding" in row}

    def _put_vectors(self, vectors: Mapping[str, Vectors]) -> None:
        updates = [
            pymongo.UpdateOne(
                {"_id": key, "pending": True}, {"$set": {"embedding": self._encoded(vector)}, "$unset": {"pending": 1}}
            )
            for key, vector in vectors.items()
        ]
        if updates and self.passages.bulk_write(updates).matched_count == len(updates):
            self._wait_for_index(vectors)

    def _pending_keys(self) -> Iterator[str]:
        with self.passages.find({"pending": True}, ["_id"]) as rows:
            yield from (row["_id"] for row in rows)

    def _nearest(self, snapshot: Snapshot, vector: Vectors, where: Filter | None, limit: int) -> dict[str, float]:
        wanted = limit
        while True:
            found = (
                self._nearest_in_search_index(vector, where, wanted)  # One that was dropped finds nothing.
                or self._nearest_in_memory(snapshot, vector, where, wanted)
                or self._nearest_by_scan(vector, where, wanted)
            )
            if len(found) < wanted or len(snapshot.visible(found)) >= limit:
                return found
            wanted *= 3  # Copies that are not in use have taken places.

    def _nearest_in_search_index(self, vector: Vectors, where: Filter | None, limit: int) -> dict[str, float]:
        if _compares(where):  # It filters only on fields that were declared in advance.
            return {}
        stage = self._index.stage(self._encoded(vector), self._dimensions, limit, _test(where))
        if stage is None:
            return {}
        return self._scored(stage, vector, limit)

    def _nearest_by_scan(self, vector: Vectors, where: Filter | None, limit: int) -> dict[str, float]:
        self._has_scanned = True
        return self._scored({"$match": {**_test(where), "embedding": {"$exists": True}}}, vector, limit)

    def _scored(self, choice: Json, vector: Vectors, limit: int) -> dict[str, float]:
        """The keys and cosines of the nearest of the rows that a stage chooses."""
        score = {"$project": {"similarity": self._similarity(vector)}}
        stages: list[Json] = [choice, score, {"$sort": {"similarity": -1}}, {"$limit": limit}]
        return {row["_id"]: row["similarity"] for row in self.passages.aggregate(stages, batchSize=limit + 1)}

    def _nearest_in_memory(
        self, snapshot: Snapshot, vector: Vectors, where: Filter | None, limit: int
    ) -> dict[str, float]:
        """Scan the replica, after reading the vectors that it lacks. Empty if the server had better do the scan."""
        with snapshot.arrays() as arrays:
            allowed = arrays.passing(where)
            lacking = np.flatnonzero(allowed & ~arrays.embedded)
            if len(lacking) > FEW_VECTORS and not self._is_worth_reading_vectors():
                return {}
            for start in range(0, len(lacking), KEYS_AT_ONCE):
                rows = lacking[start : start + KEYS_AT_ONCE]
                by_key = dict(zip(arrays.keys_of(rows), rows.tolist(), strict=True))
                stored = list(find_rows(self.passages, list(by_key), ["embedding"]))
                if len(stored) < len(by_key):  # A document has just been replaced.
                    return {}
                vectors = {by_key[row["_id"]]: decoded_vector(row["embedding"]) for row in stored if "embedding" in row}
                if vectors:
                    arrays.set_vectors(np.array(list(vectors)), np.array(list(vectors.values())))
            keys = arrays.keys_of(arrays.nearest(vector, allowed, limit))
        exact = self._get_vectors(keys)
        if len(exact) < len(keys):
            return {}
        return {key: float(other @ vector) for key, other in exact.items()}

    def _is_worth_reading_vectors(self) -> bool:
        """It costs about two scans, so a process's first search does not. Each search asks for pending ones again."""
        if not self._has_scanned or self._index.is_ready(self._dimensions):
            return False
        return self.passages.find_one({"pending": True}, ["_id"], skip=FEW_VECTORS) is None

    def _similarity(self, vector: Vectors) -> Json:
        both = ["$embedding", {"$literal": vector.tolist()}]  # A packed query would be unpacked for each passage.
        if self._has_similarity:
            return {"$similarityDotProduct": both}
        product = {"$multiply": [{"$first": "$$this"}, {"$last": "$$this"}]}
        return {"$sum": {"$map": {"input": {"$zip": {"inputs": both}}, "in": product}}}

    def _encoded(self, vector: Vectors) -> object:
        if self._has_similarity:
            return Binary(_FLOAT32 + vector.astype("<f4", copy=False).tobytes(), VECTOR_SUBTYPE)
        return vector.tolist()

    def _wait_for_index(self, written: Mapping[str, Vectors]) -> None:
        if written:
            last = list(written)[-1]
            self._index.wait_for(last, self._encoded(written[last]), self._dimensions)


class VectorSearchIndex:
    """The search index, on Atlas and wherever else `mongot` runs.

    Where it cannot serve, `stage` gives None and the store compares vectors exactly.
    """

    def __init__(self, passages: MongoCollection[Json], name: str, num_candidates: int | None) -> None:
        self._passages = passages
        self._name = name
        self._num_candidates = num_candidates
        self._queryable = False
        self._usable = True

    def stage(self, vector: object, dimensions: int, limit: int, filter: Json) -> Json | None:
        if limit > MOST_CANDIDATES or not self.is_ready(dimensions):
            return None
        candidates = min(max(self._num_candidates or CANDIDATES_PER_RESULT * limit, limit), MOST_CANDIDATES)
        return self._stage(vector, limit, filter, numCandidates=candidates)

    def wait_for(self, key: str, vector: object, dimensions: int) -> None:
        """The index follows writes in order, a moment late. Return once it has this passage, or that is gone."""
        if self.is_ready(dimensions):
            probe = [self._stage(vector, 1, {"_id": {"$eq": key}}, exact=True), {"$project": {"_id": 1}}]
            self._wait(lambda: any(self._passages.aggregate(probe)) or not self._passages.find_one(key, ["_id"]))

    def _stage(self, vector: object, limit: int, filter: Json, **how: object) -> Json:
        search = {"index": self._name, "path": "embedding", "queryVector": vector, "limit": limit, **how}
        if filter:
            search["filter"] = filter
        return {"$vectorSearch": search}

    def is_ready(self, dimensions: int) -> bool:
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
        found = find_rows(self._collection, [f"{kind}:{name}" for name in names])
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


def find_rows(
    collection: MongoCollection[Json], keys: Sequence[str], fields: list[str] | None = None
) -> Iterator[Json]:
    for batch in batches(keys, KEYS_AT_ONCE):
        yield from collection.find({"_id": {"$in": list(batch)}}, fields, batch_size=len(batch) + 1)


def _insert(collection: MongoCollection[Json], rows: list[Json]) -> None:
    """Insert those of the rows whose `_id` is not taken."""
    try:
        if rows:
            collection.insert_many(rows, ordered=False)
    except BulkWriteError as error:
        problems = error.details["writeErrors"]
        if error.details["writeConcernErrors"] or any(problem["code"] != DUPLICATE_KEY for problem in problems):
            raise


def passage_in(row: Json) -> StoredPassage:
    return StoredPassage(number_of(row["_id"]), row["start"], row["page"], row["text"])


def decoded_vector(embedding: bytes | list[float]) -> Vectors:
    if isinstance(embedding, bytes):
        return np.frombuffer(embedding, dtype="<f4", offset=len(_FLOAT32))
    return np.array(embedding, dtype=np.float32)


def _test(where: Filter | None) -> Json:
    match where:
        case Tagged(tags, negated=True):
            return {"tags": {"$nin": list(tags)}}
        case Tagged(tags):
            return {"tags": {"$in": list(tags)}}
        case Compared(key, operator, value):
            return {f"numbers.{key}": {_OPERATORS[operator]: value}}
        case Joined(operator, parts):
            return {f"${operator}": [_test(part) for part in parts]}
    return {}


def _compares(where: Filter | None) -> bool:
    if isinstance(where, Joined):
        return any(map(_compares, where.parts))
    return isinstance(where, Compared)
