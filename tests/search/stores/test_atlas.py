"""`$vectorSearch`, against a stand-in for Atlas's search process in front of a real mongod.

The stand-in holds each command to the rules in MongoDB's manual. It is not Atlas.
"""

import pytest
from pymongo.collection import Collection
from pymongo.errors import OperationFailure

from nanochain.errors import NanochainWarning
from nanochain.search.stores import mongodb
from nanochain.search.stores.mongodb import MongoStore
from nanochain.store_tests.contract import entry_of, key_of, vector_of
from tests.support.stores import found, on

pytestmark = on("mongodb")
FILTER_OPERATORS = {"$eq", "$ne", "$gt", "$gte", "$lt", "$lte", "$in", "$nin"}


class SearchProcess:
    """Its index takes some polls to build, and sees a passage only some searches after it was written."""

    def __init__(self, monkeypatch):
        self.model = self.refusal = None
        self.states = ["PENDING", "BUILDING", "READY"]
        self.searches, self.seen = [], [[], [], []]
        aggregate = Collection.aggregate

        def intercepted(collection, stages, **options):
            assert not any("$vectorSearch" in stage for stage in stages[1:])
            first = self.search(collection, stages[0]["$vectorSearch"]) if "$vectorSearch" in stages[0] else stages[:1]
            return aggregate(collection, [*first, *stages[1:]], **options)

        monkeypatch.setattr(Collection, "aggregate", intercepted)
        monkeypatch.setattr(Collection, "list_search_indexes", lambda _, name: iter(self.listed(name)))
        monkeypatch.setattr(Collection, "create_search_index", lambda *arguments: self.create(*arguments))
        monkeypatch.setattr(mongodb, "POLL_SECONDS", 0)

    def create(self, collection, model):
        assert collection.name in collection.database.list_collection_names()
        if self.refusal:
            raise OperationFailure(self.refusal, 20, {"errmsg": self.refusal})
        assert not self.model
        self.model = model.document

    def listed(self, name):
        if not self.model or self.model["name"] != name:
            return []
        state = self.states.pop(0) if self.states[1:] else self.states[0]
        return [{"name": name, "status": state, "queryable": state == "READY"}]

    def search(self, collection, stage):
        self.searches.append(stage)
        assert stage.keys() <= {"index", "path", "queryVector", "limit", "numCandidates", "exact", "filter"}
        assert (self.states, stage["index"]) == (["READY"], self.model["name"])
        assert (
            "numCandidates" not in stage if stage.get("exact") else stage["limit"] <= stage["numCandidates"] <= 10_000
        )
        self.check(stage.get("filter", {}))
        self.seen = [*self.seen[1:], collection.distinct("_id")]
        return [
            {"$match": {"$and": [stage.get("filter", {}), {"_id": {"$in": self.seen[0]}}]}},
            {"$set": {"near": {"$similarityCosine": [f"${stage['path']}", stage["queryVector"]]}}},
            {"$sort": {"near": -1}},
            {"$limit": stage["limit"]},
        ]

    def check(self, filter):
        for name, test in filter.items():
            if name in ("$and", "$or"):
                for part in test:
                    self.check(part)
            else:
                assert {"type": "filter", "path": name} in self.model["definition"]["fields"]
                assert test.keys() <= FILTER_OPERATORS


@pytest.fixture
def process(place, monkeypatch):
    return SearchProcess(monkeypatch)


def test_the_index_is_made_awaited_and_searched(place, process):
    index = place.open()
    index.add_documents(["a cat"], ids=["cat"])
    assert process.model == {
        "name": "vector_index",
        "type": "vectorSearch",
        "definition": {
            "fields": [
                {"type": "vector", "path": "embedding", "numDimensions": 256, "similarity": "cosine"},
                {"type": "filter", "path": "tags"},
                {"type": "filter", "path": "_id"},
            ]
        },
    }
    index.add_documents(["a dog"], ids=["dog"])
    for client in (index, place.open()):
        assert sorted(found(client, "zebra")) == ["cat", "dog"]  # No keyword matches.
    last = process.searches[-1]
    assert (last["limit"], last["numCandidates"], len(last["queryVector"].as_vector().data)) == (100, 2000, 256)


def test_options_and_the_limits_on_candidates(place, process):
    index = place.open(store=MongoStore(place.location, place.name, "fake", index_name="mine", num_candidates=150))
    index.add_documents(["a cat"], ids=["cat"])
    process.searches.clear()
    assert [found(index, "zebra", k) for k in (1, 400, 10_001)] == [["cat"]] * 3
    assert [(s["index"], s["numCandidates"]) for s in process.searches] == [("mine", 150), ("mine", 400)]


def test_tags_are_filtered_in_the_index_and_numbers_by_a_scan(place, process):
    index = place.open()
    index.add_documents(["one", "two", "three"], ids=list("123"), metadata=[{"n": 1}, {"n": 2}, {"n": 3}])
    process.searches.clear()
    assert found(index, "zebra", where={"$and": [{"n": {"$in": [1, 2]}}, {"n": {"$ne": 1}}]}) == ["2"]
    assert found(index, "zebra", where={"$and": [{"n": {"$gt": 1}}, {"n": {"$ne": 2}}]}) == ["3"]
    assert ["filter" in stage for stage in process.searches] == [True]


def test_an_index_that_was_dropped_does_not_empty_the_results(place, process, monkeypatch):
    index = place.open()
    index.add_documents(["a cat"], ids=["cat"])
    monkeypatch.setattr(process, "search", lambda *_: [{"$match": {"_id": None}}])
    assert found(index, "zebra") == ["cat"]


def test_a_passage_that_is_deleted_meanwhile_is_not_waited_for(place, process, monkeypatch):
    monkeypatch.setattr(mongodb, "WAIT_SECONDS", 5)
    store, entry = place.store(), entry_of("k", ["cat"], lazy=True)
    store.write([entry])

    def deleting(*_):
        place.store().delete(["k"])
        return [{"$match": {"_id": None}}]

    monkeypatch.setattr(process, "search", deleting)
    store.add_vectors({key_of(entry): vector_of("cat")})
    assert store._index._is_ready(16)


@pytest.mark.parametrize(
    ("trouble", "message"),
    [
        ({"refusal": "The maximum number of indexes has been reached"}, "maximum number"),
        ({"states": ["PENDING", "FAILED"]}, "failed to build"),
        ({"states": ["BUILDING"]}, "not up to date"),
    ],
)
def test_without_a_working_index_search_is_exact(place, process, monkeypatch, trouble, message):
    vars(process).update(trouble)
    monkeypatch.setattr(mongodb, "WAIT_SECONDS", 0.2)
    index = place.open()
    with pytest.warns(NanochainWarning, match=message):
        index.add_documents(["a cat"], ids=["cat"])
    assert (found(index, "zebra"), process.searches) == (["cat"], [])
