"""An index in MongoDB: `$vectorSearch` where the server has it, and an exact scan in the server elsewhere."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nanochain._core.address import Address
from nanochain.errors import needs_extra
from nanochain.models.embedder import Vectors
from nanochain.search.filters import Compared, Filter, Joined, Tagged
from nanochain.search.stores.base import Piece, Record
from nanochain.search.stores.server import CONNECT_SECONDS, OPERATORS, REPLY_SECONDS, SAMPLE, Hit, Search, batches
from nanochain.search.stores.staged import Head, Note, Row, StagedStore, copy_of, number_of

with needs_extra("mongodb", "A MongoDB store"):
    from pymongo import IndexModel, MongoClient, ReadPreference, ReplaceOne, ReturnDocument
    from pymongo.collection import Collection
    from pymongo.database import Database

from bson.binary import VECTOR_SUBTYPE, Binary

from nanochain.search.stores.atlas import Json, VectorSearchIndex

SIMILARITY_SINCE = [8, 3]  # Older servers have no `$similarityDotProduct`, and can compute only on arrays.
TERMS_AT_ONCE = 16  # A pipeline may have only so many stages.
_FLOAT32 = b"\x27\x00"  # The header of a BSON vector.
_OURS = {"copy": {"$gt": ""}}  # The main collection may also hold other programs' documents.


class MongoStore(StagedStore):
    """Pass one as `store=` to choose what a URL cannot:

        store = MongoStore(url, "tools", embedder.name, database="app", index_name="tool_vectors", num_candidates=150)
        index = vectorIndex(store=store, embedder=embedder)

    `database` defaults to the URL's, else "nanochain", and `collection` to "nanochain:<name>". `index_name` and
    `num_candidates` are for `$vectorSearch`; the latter is raised to a search's limit if it is less. The attributes
    `client`, `database`, `collection` (one document for each of the index's, with its id as `_id`) and `passages`
    (their text and vectors) are pymongo's objects.
    """

    advice = "Check that MongoDB is running there, and the URL's user, password and options."
    client: MongoClient[Json]
    database: Database[Json]
    collection: Collection[Json]
    passages: Collection[Json]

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
        super().__init__(Address(url), collection or f"nanochain:{name.replace('.', '~')}", embedder)

    def _connect(self) -> None:
        options = self._address.unless_set(
            serverSelectionTimeoutMS=1000 * CONNECT_SECONDS,
            connectTimeoutMS=1000 * CONNECT_SECONDS,
            socketTimeoutMS=1000 * REPLY_SECONDS,
            journal=True,
        )
        self.client = MongoClient(self._address.url, **options)
        database, name = self._database_name, self._name
        # A lagging secondary could make a passage that is in use look abandoned.
        database = database or self.client.get_default_database("nanochain").name
        self.database = self.client.get_database(database, read_preference=ReadPreference.PRIMARY)
        self.collection, self.passages = self.database[name], self.database[f"{name}:passages"]
        self._state = self.database[f"{name}:state"]
        self._has_similarity = self.client.server_info()["versionArray"] >= SIMILARITY_SINCE
        self._index = VectorSearchIndex(self.passages, *self._index_options)

    def _disconnect(self) -> None:
        if hasattr(self, "client"):
            self.client.close()

    def _identity(self, defaults: Mapping[str, Any]) -> dict[str, Any]:
        if not defaults:
            return self._state.find_one("identity") or {}
        unless_set = {name: {"$ifNull": [f"${name}", {"$literal": value}]} for name, value in defaults.items()}
        update = [{"$set": unless_set}]
        found = self._state.find_one_and_update(
            {"_id": "identity"}, update, upsert=True, return_document=ReturnDocument.AFTER
        )
        return found or {}

    def _count_heads(self) -> int:
        return self.collection.count_documents(_OURS)

    def _heads(self, field: str, values: Sequence[str]) -> list[Head]:
        test = {"$and": [{"_id" if field == "id" else field: {"$in": list(values)}}, _OURS]}
        found = self.collection.find(test, ["revision", "copy", "pieces"], batch_size=len(values) + 1)
        return [Head(row["_id"], row["revision"], row["copy"], row["pieces"]) for row in found]

    def _records(self, ids: Sequence[str]) -> list[str]:
        return [row["record"] for row in self.collection.find({"_id": {"$in": list(ids)}, **_OURS}, ["record"])]

    def _list_records(self, root: str | None) -> list[str]:
        # Not in order of copy, in which a document that is replaced meanwhile could be missed.
        test = {"copy": {"$exists": True}} if root is None else {"root": root, "copy": {"$exists": True}}
        return [row["record"] for row in self.collection.find(test, ["record"]).sort("_id")]

    def _put_heads(self, heads: Sequence[tuple[Head, Record]]) -> None:
        rows = [
            {"_id": id, "revision": revision, "copy": copy, "pieces": pieces}
            | {"root": record.root, "record": json.dumps(vars(record))}
            for (id, revision, copy, pieces), record in heads
        ]
        self.collection.bulk_write([ReplaceOne({"_id": row["_id"]}, row, upsert=True) for row in rows])

    def _drop_heads(self, ids: Sequence[str]) -> None:
        self.collection.delete_many({"_id": {"$in": list(ids)}})

    def _put_rows(self, rows: Sequence[Row]) -> None:
        if not self._has_indexes:
            self.collection.create_indexes([IndexModel(field) for field in ("revision", "copy", "root")])
            self.passages.create_indexes([IndexModel(field) for field in ("document", "terms", "tags")])
            self._has_indexes = True
        self.passages.insert_many(map(self._passage, rows))
        self._index.wait_for(rows[-1].key, self._encoded(rows[-1].vector), self._dimensions)

    def _passage(self, row: Row) -> Json:
        return {
            "_id": row.key,
            "embedding": self._encoded(row.vector),
            "length": row.terms.total(),
            "terms": list(row.terms),
            "counts": list(row.terms.values()),
            "tags": row.tags,
            "numbers": row.numbers,
            "document": row.document,
            "start": row.piece.start,
            "page": row.piece.page,
            "text": row.piece.text,
        }

    def _encoded(self, vector: Vectors) -> object:
        if self._has_similarity:
            return Binary(_FLOAT32 + vector.astype("<f4").tobytes(), VECTOR_SUBTYPE)
        return vector.tolist()

    def _drop_rows(self, keys: Sequence[str]) -> None:
        self.passages.delete_many({"_id": {"$in": list(keys)}})

    def _keys_of(self, documents: Sequence[str]) -> list[str]:
        return [row["_id"] for row in self.passages.find({"document": {"$in": list(documents)}}, ["_id"])]

    def _pieces(self, keys: Sequence[str]) -> dict[str, Piece]:
        found = self.passages.find({"_id": {"$in": list(keys)}}, ["start", "page", "text"], batch_size=len(keys) + 1)
        return {row["_id"]: Piece(number_of(row["_id"]), row["start"], row["page"], row["text"]) for row in found}

    def _vectors(self, keys: Sequence[str]) -> dict[str, Vectors]:
        found = self.passages.find({"_id": {"$in": list(keys)}}, ["embedding"])
        return {row["_id"]: _decoded(row["embedding"]) for row in found}

    def _notes(self) -> list[Note]:
        found = self._state.find({"busy_until": {"$exists": True}})
        return [Note(row["_id"], row["documents"], row["busy_until"]) for row in found]

    def _put_note(self, note: Note) -> None:
        row = {"documents": note.documents, "busy_until": note.busy_until}
        self._state.replace_one({"_id": note.write}, row, upsert=True)

    def _drop_note(self, write: str) -> None:
        self._state.delete_one({"_id": write})

    def _count_passages(self) -> int:
        # The quick count can be stale after a crash, which must not make the index look empty.
        return self.passages.estimated_document_count() or self.passages.count_documents({})

    def _average_length(self) -> float:
        stages: list[Json] = [{"$limit": SAMPLE}, {"$group": {"_id": None, "length": {"$avg": "$length"}}}]
        return float(next(self.passages.aggregate(stages), {"length": 0})["length"])

    def _count_holders(self, terms: list[int]) -> list[int]:
        counts: Json = {}
        for batch in batches(terms, TERMS_AT_ONCE):
            first, *others = [[{"$match": {"terms": term}}, {"$count": f"{term}"}] for term in batch]
            unions = [{"$unionWith": {"coll": self.passages.name, "pipeline": other}} for other in others]
            for row in self.passages.aggregate([*first, *unions]):  # type: ignore[list-item]
                counts |= row
        return [counts.get(f"{term}", 0) for term in terms]

    def _nearest(self, search: Search) -> list[Hit]:
        test = _test(search.where)
        if not _compares(search.where):  # A search index filters only on fields that were declared in advance.
            stage = self._index.stage(self._encoded(search.vector), self._dimensions, search.limit, test)
            if stage and (hits := self._scored(search, [stage])):  # A dropped index finds nothing, with no error.
                return hits
        return self._scored(search, self._best(test, self._similarity(search.vector), search.limit))

    def _matching(self, search: Search, terms: list[int]) -> list[Hit]:
        test = {"terms": {"$in": terms}, **_test(search.where)}
        return self._scored(search, self._best(test, _keywords(search), search.limit))

    def _best(self, test: Json, score: Json, limit: int) -> list[Json]:
        """Stages that give the best passages. Only keys and scores are sorted."""
        return [
            {"$match": test},
            {"$project": {"score": score}},
            {"$sort": {"score": -1}},
            {"$limit": limit},
            {"$lookup": {"from": self.passages.name, "localField": "_id", "foreignField": "_id", "as": "passage"}},
            {"$unwind": "$passage"},
            {"$replaceWith": "$passage"},
        ]

    def _scored(self, search: Search, stages: list[Json]) -> list[Hit]:
        scores = {"$project": {"similarity": self._similarity(search.vector), "keywords": _keywords(search)}}
        found = self.passages.aggregate([*stages, scores], batchSize=search.limit + 1)
        return [Hit(copy_of(row["_id"]), number_of(row["_id"]), row["similarity"], row["keywords"]) for row in found]

    def _similarity(self, vector: Vectors) -> Json:
        both = ["$embedding", {"$literal": vector.tolist()}]  # A packed query would be unpacked for each passage.
        if self._has_similarity:
            return {"$similarityDotProduct": both}
        product = {"$multiply": [{"$first": "$$this"}, {"$last": "$$this"}]}
        return {"$sum": {"$map": {"input": {"$zip": {"inputs": both}}, "in": product}}}


def connect(url: str, name: str, embedder: str) -> MongoStore:
    return MongoStore(url, name, embedder)


def _decoded(embedding: bytes | list[float]) -> Vectors:
    if isinstance(embedding, bytes):
        return np.frombuffer(embedding, dtype="<f4", offset=len(_FLOAT32))
    return np.array(embedding, dtype=np.float32)


def _keywords(search: Search) -> Json:
    def credit(term: int, weight: float) -> Json:
        count = {"$arrayElemAt": ["$counts", "$$at"]}
        value = {"$divide": [{"$multiply": [weight, count]}, {"$add": [count, "$$damping"]}]}
        found = {"$cond": [{"$lt": ["$$at", 0]}, 0, value]}
        return {"$let": {"vars": {"at": {"$indexOfArray": ["$terms", term]}}, "in": found}}

    damping = {"$add": [search.floor, {"$multiply": [search.slope, "$length"]}]}
    total = {"$add": [0.0, *(credit(term, weight) for term, weight in search.weights.items())]}
    return {"$let": {"vars": {"damping": damping}, "in": total}}


def _test(where: Filter | None) -> Json:
    match where:
        case Tagged(tags, negated):
            return {"tags": {"$nin" if negated else "$in": list(tags)}}
        case Compared(key, operator, value):
            return {f"numbers.{key}": {OPERATORS[operator]: value}}
        case Joined(operator, parts):
            return {f"${operator}": [_test(part) for part in parts]}
    return {}


def _compares(where: Filter | None) -> bool:
    return any(map(_compares, where.parts)) if isinstance(where, Joined) else isinstance(where, Compared)
