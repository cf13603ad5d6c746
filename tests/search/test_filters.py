import pytest

import nanochain as nc
from nanochain.testing import FakeEmbedder

METADATA = {
    "a": {"year": 2019, "team": "red", "draft": True, "tags": ["x", "y"]},
    "b": {"year": 2021.0, "team": "blue", "draft": False, "tags": ["y"]},
    "c": {"year": "2021", 'it\'s "$odd".': "' OR 1=1 --", "draft": 1},
    "d": {},
}


@pytest.fixture(scope="module")
def index():
    index = nc.vectorIndex(embedder=FakeEmbedder())
    index.add_documents(["note"] * 4, ids=METADATA, metadata=METADATA.values())
    return index


@pytest.mark.parametrize(
    ("where", "ids"),
    [
        ({}, "abcd"),
        ({"year": 2021}, "b"),
        ({"year": {"$eq": "2021"}}, "c"),
        ({"draft": True}, "a"),
        ({"draft": 1}, "c"),
        ({"team": {"$ne": "red"}}, "bcd"),
        ({"year": {"$gt": 2019}}, "b"),
        ({"year": {"$gte": 2019, "$lt": 2021}}, "a"),
        ({"year": {"$lte": 2021}}, "ab"),
        ({"team": {"$in": ["red", "blue"]}}, "ab"),
        ({"team": {"$in": []}}, ""),
        ({"team": {"$nin": ["red", "blue"]}}, "cd"),
        ({"tags": {"$contains": "y"}}, "ab"),
        ({"tags": {"$not_contains": "x"}}, "bcd"),
        ({"team": "red", "draft": False}, ""),
        ({"$or": [{"team": "red"}, {"$and": [{"draft": False}, {"year": 2021}]}]}, "ab"),
        ({'it\'s "$odd".': "' OR 1=1 --"}, "c"),
        ({"source": "d"}, "d"),
    ],
)
def test_where(index, where, ids):
    assert "".join(sorted(passage.id for passage in index.search("note", where=where))) == ids


@pytest.mark.parametrize(
    "where",
    ["year", [], {"$not": {}}, {"$and": []}, {"$or": [{}]}, {"a": {"$like": 1}}, {"a": {"$gt": "1"}}]
    + [{"a": value} for value in ({"$in": "x"}, None, ["x"], {})],
)
def test_a_bad_filter_is_refused(index, where):
    with pytest.raises(nc.InputError):
        index.search("note", where=where)


@pytest.mark.limit
def test_limits(index):
    deep = {"a": 1}
    for _ in range(10_000):
        deep = {"$and": [deep]}
    with pytest.raises(nc.InputError, match="nested"):
        index.search("note", where=deep)
    with pytest.raises(nc.InputError, match="10,000"):
        index.search("note", where={"a": {"$in": list(range(10_001))}})


def test_a_filter_reaches_past_the_best_candidates():
    index = nc.vectorIndex([f"cat {n}" for n in range(500)], embedder=FakeEmbedder())
    for year in range(100):
        assert index.search("cat", where={"year": year}) == []
    index.add_documents(["dog"], metadata={"year": 99})
    assert [passage.text for passage in index.search("cat", where={"year": 99})] == ["dog"]
