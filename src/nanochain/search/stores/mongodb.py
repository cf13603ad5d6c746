"""An index in MongoDB: `$vectorSearch` where the server has it, and an exact scan in the server elsewhere."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from nanochain.errors import needs_extra
from nanochain.models.embedder import Vectors
from nanochain.search.entries import upgrade_entry
from nanochain.search.filters import Compared, Filter, Joined, Tagged, document_numbers, document_tags
from nanochain.search.stores.base import FORMAT_VERSION, Entry, StoredPassage
from nanochain.search.stores.change_log import Copy
from nanochain.search.stores.replica import Head, Snapshot
from nanochain.search.stores.server import CONNECT_SECONDS, REPLY_SECONDS, Json, batches
from nanochain.search.stores.staged import Row, StagedStore, number_of, visible

with needs_extra("mongodb", "A MongoDB store"):
    import pymongo

from bson.binary import VECTOR_SUBTYPE, Binary
from pymongo.collection import Collection as MongoCollection
from pymongo.database import Database
from pymongo.errors import BulkWriteError

from nanochain.search.stores.atlas import VectorSearchIndex

SIMILARITY_SINCE = [8, 3]  # Older servers have no `$similarityDotProduct`, and can compute only on arrays.
KEYS_AT_ONCE = 10_000
DUPLICATE_KEY = 11000
_FLOAT32 = b"\x27\x00"  # The header of a BSON vector.
_OPERATORS = {">": "$gt", ">=": "$gte", "<": "$lt", "<=": "$lte"}
_OURS = {"nanochain_key": {"$gt": ""}}  # The main collection may also hold other programs' documents.
_FORMAT_1_ONLY = {"revision": 1, "pieces": 1, "root": 1}
_FORMAT_1 = {field: {"$exists": True} for field in ("copy", "record", *_FORMAT_1_ONLY)}


class MongoStore(StagedStore):
    """A `Store` in MongoDB. Pass one as `store=` to choose what a URL cannot.

    Args:
        url: The server's URL.
        name: The index's name.
        embedder: The embedder's name.
        database: By default the URL's, or else "nanochain".
        collection: The first collection, and the prefix of the others. By default "nanochain:<name>".
        index_name: The name of the vector search index.
        num_candidates: `numCandidates` for `$vectorSearch`. It is raised to a search's limit if it is less.

    Attributes:
        client: PyMongo's client.
        database: Its database.
        collection: Has a document for each of the index's, with its id as `_id`.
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
        self._has_indexes = False
        super().__init__(url, collection or f"nanochain:{name.replace('.', '~')}", embedder)

    def _connect(self) -> None:
        options = self._address.unless_set(
            serverSelectionTimeoutMS=1000 * CONNECT_SECONDS,
            connectTimeoutMS=1000 * CONNECT_SECONDS,
            socketTimeoutMS=1000 * REPLY_SECONDS,
            journal=True,
        )
        self.client = pymongo.MongoClient(self._address.url, **options)
        database = self._database_name or self.client.get_default_database("nanochain").name
        # A lagging secondary could make a passage that is in use look abandoned.
        self.database = self.client.get_database(database, read_preference=pymongo.ReadPreference.PRIMARY)
        self.collection = self.database[self._name]
        self.passages = self.database[f"{self._name}:passages"]
        self._state = self.database[f"{self._name}:state"]
        self._use_values(_Values(self._state))
        self._has_similarity = self.client.server_info()["versionArray"] >= SIMILARITY_SINCE
        self._index = VectorSearchIndex(self.passages, *self._index_options)

    def _disconnect(self) -> None:
        if hasattr(self, "client"):
            self.client.close()

    def _identity(self, defaults: Mapping[str, Any]) -> Json:
        if defaults:
            unless_set = {name: {"$ifNull": [f"${name}", {"$literal": value}]} for name, value in defaults.items()}
            self._state.update_one({"_id": "identity"}, [{"$set": unless_set}], upsert=True)
        return self._state.find_one("identity") or {}

    def _count_heads(self) -> int:
        return self.collection.count_documents(_OURS)

    def _get_heads(self, documents: Sequence[str]) -> list[Head]:
        return list(map(_as_head, _find(self.collection, "nanochain_key", documents)))

    def _all_heads(self) -> Iterator[Head]:
        return map(_as_head, self.collection.find(_OURS))

    def _put_heads(self, heads: Sequence[Head], existing: Collection[str]) -> None:
        rows = [
            {"_id": id, "nanochain_key": copy.document, "copy": copy[1:], "record": record, "terms": terms}
            for id, copy, record, terms in heads
        ]
        # Inserting is quickest. A row that is there unforeseen, as in an upgrade, keeps any fields of others.
        taken = _insert(self.collection, [row for row in rows if row["nanochain_key"] not in existing])
        changes: list[Any] = [
            pymongo.UpdateOne({"_id": row["_id"]}, {"$set": row, "$unset": _FORMAT_1_ONLY}, upsert=True)
            for row in taken
        ]
        for row in rows:
            if row["nanochain_key"] in existing:
                changes.append(pymongo.ReplaceOne({"_id": row["_id"]}, row, upsert=True))
        if changes:
            self.collection.bulk_write(changes)

    def _drop_heads(self, documents: Sequence[str]) -> None:
        self.collection.delete_many({"nanochain_key": {"$in": list(documents)}})

    def _put_rows(self, rows: Sequence[Row]) -> None:
        if not self._has_indexes:
            self.collection.create_index("nanochain_key")
            self.passages.create_index("tags")
            self.passages.create_index("pending", sparse=True)
            self._has_indexes = True
        documents = []
        record, fields = None, {}
        for row in rows:
            if row.record is not record:
                record = row.record
                fields = {"tags": document_tags(record), "numbers": document_numbers(record)}
            vector: Json = {"pending": True}
            if row.vector is not None:
                vector = {"embedding": self._encoded(row.vector)}
            _, start, page, text = row.passage
            documents.append({"_id": row.key, **vector, **fields, "start": start, "page": page, "text": text})
        self.passages.insert_many(documents)
        self._wait_for_index({row.key: row.vector for row in rows if row.vector is not None})

    def _drop_rows(self, keys: Sequence[str]) -> None:
        for batch in batches(keys, KEYS_AT_ONCE):
            self.passages.delete_many({"_id": {"$in": list(batch)}})

    def _get_passages(self, keys: Sequence[str]) -> dict[str, StoredPassage]:
        return {row["_id"]: _as_passage(row) for row in _find(self.passages, "_id", keys, ["start", "page", "text"])}

    def _get_vectors(self, keys: Sequence[str]) -> dict[str, Vectors]:
        found = _find(self.passages, "_id", keys, ["embedding"])
        return {row["_id"]: _decoded(row["embedding"]) for row in found if "embedding" in row}

    def _put_vectors(self, vectors: Mapping[str, Vectors]) -> None:
        updates = [
            pymongo.UpdateOne(
                {"_id": key, "pending": True}, {"$set": {"embedding": self._encoded(vector)}, "$unset": {"pending": 1}}
            )
            for key, vector in vectors.items()
        ]
        if updates and self.passages.bulk_write(updates).matched_count == len(updates):
            self._wait_for_index(vectors)

    def _pending_keys(self) -> list[str]:
        return [row["_id"] for row in self.passages.find({"pending": True}, ["_id"])]

    def _nearest(self, snapshot: Snapshot, vector: Vectors, where: Filter | None, limit: int) -> dict[str, float]:
        wanted = limit
        while True:
            found = self._nearest_rows(vector, where, wanted)
            if len(found) < wanted or len(visible(snapshot, found, None)) >= limit:
                return found
            wanted *= 3  # Copies that no head names have taken places.

    def _nearest_rows(self, vector: Vectors, where: Filter | None, limit: int) -> dict[str, float]:
        test = _test(where)
        score = {"$project": {"similarity": self._similarity(vector)}}
        rows = []
        if not _compares(where):  # A search index filters only on fields that were declared in advance.
            stage = self._index.stage(self._encoded(vector), self._dimensions, limit, test)
            if stage:
                rows = list(self.passages.aggregate([stage, score], batchSize=limit + 1))
        if not rows:  # An index that was dropped finds nothing, with no error.
            embedded = {"$match": {**test, "embedding": {"$exists": True}}}
            stages: list[Json] = [embedded, score, {"$sort": {"similarity": -1}}, {"$limit": limit}]
            rows = list(self.passages.aggregate(stages, batchSize=limit + 1))
        return {row["_id"]: row["similarity"] for row in rows}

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

    def _set_upgrading(self, upgrading: bool) -> None:
        self._state.update_one({"_id": "identity"}, {"$set": {"format": FORMAT_VERSION, "upgrading": upgrading}})

    def _format_1_entries(self) -> Iterator[Entry]:
        """Each new head replaces the old one, so an upgrade that is cut short goes on from where it was."""
        for head in self.collection.find(_FORMAT_1, batch_size=100).sort("_id"):
            keys = [f"{head['copy']}.{number}" for number in range(head["pieces"])]
            found = {row["_id"]: row for row in _find(self.passages, "_id", keys)}
            passages = [_as_passage(found[key]) for key in keys]
            vectors = [_decoded(found[key]["embedding"]) for key in keys]
            yield upgrade_entry(json.loads(head["record"]), passages, vectors)

    def _drop_format_1(self) -> None:
        for name in self.passages.index_information().keys() & {"terms_1", "document_1"}:
            self.passages.drop_index(name)
        for name in self.collection.index_information().keys() & {"revision_1", "copy_1", "root_1"}:
            self.collection.drop_index(name)
        self.passages.delete_many({"terms": {"$exists": True}})
        self._state.delete_many({"busy_until": {"$exists": True}})


class _Values:
    """The `Values` of a change log, as documents whose `_id` is "<kind>:<name>"."""

    def __init__(self, collection: MongoCollection[Json]) -> None:
        self._collection = collection

    def get(self, kind: str, names: Sequence[str]) -> dict[str, bytes]:
        found = _find(self._collection, "_id", [f"{kind}:{name}" for name in names])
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


def _find(
    collection: MongoCollection[Json], field: str, values: Sequence[str], wanted: list[str] | None = None
) -> Iterator[Json]:
    for batch in batches(values, KEYS_AT_ONCE):
        yield from collection.find({field: {"$in": list(batch)}}, wanted, batch_size=len(batch) + 1)


def _insert(collection: MongoCollection[Json], rows: list[Json]) -> list[Json]:
    """Insert rows, and return those whose `_id` was taken."""
    try:
        if rows:
            collection.insert_many(rows, ordered=False)
    except BulkWriteError as error:
        problems = error.details["writeErrors"]
        if error.details["writeConcernErrors"] or any(problem["code"] != DUPLICATE_KEY for problem in problems):
            raise
        return [rows[problem["index"]] for problem in problems]
    return []


def _as_head(row: Json) -> Head:
    return Head(row["_id"], Copy(row["nanochain_key"], *row["copy"]), row["record"], row["terms"])


def _as_passage(row: Json) -> StoredPassage:
    return StoredPassage(number_of(row["_id"]), row["start"], row["page"], row["text"])


def _decoded(embedding: bytes | list[float]) -> Vectors:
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
