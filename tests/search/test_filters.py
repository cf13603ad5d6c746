import os
from datetime import date, datetime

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
    wide = {"$or": [{"a": {"$in": list(range(10_000))}}] * 21}
    for where in (wide, {"$or": [{"a": 1}] * 10_001}, {"a": {"$in": ["x" * 10**6] * 21}}):
        with pytest.raises(nc.InputError, match="too large"):
            index.search("note", where=where)


def test_a_filter_reaches_past_the_best_candidates():
    index = nc.vectorIndex([f"cat {n}" for n in range(500)], embedder=FakeEmbedder())
    for year in range(100):
        assert index.search("cat", where={"year": year}) == []
    index.add_documents(["dog"], metadata={"year": 99})
    assert [passage.text for passage in index.search("cat", where={"year": 99})] == ["dog"]


@pytest.fixture(scope="module")
def drive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drive")
    for day, name in enumerate(["menu.md", "hr/salaries.md", "hr/pay/bands.md", "hr-news/cafe\u0301.md"], 1):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("note")
        os.utime(folder / name, (datetime(2025, 3, day, 12).timestamp(),) * 2)
    index = nc.vectorIndex(embedder=FakeEmbedder())
    index.sync(folder, metadata={"access": "private", "groups": ["hr"], "year": 2025, "owner": {"name": "Ada"}})
    return index


@pytest.mark.parametrize(
    ("where", "initials"),
    [
        ({"folders": {"$contains": "hr"}}, "bs"),
        ({"folders": {"$contains": "hr/pay"}}, "b"),
        ({"folders": {"$not_contains": "hr"}}, "cm"),
        ({"folders": {"$not_contains": "./hr/"}}, "cm"),
        ({"folders": {"$not_contains": "hr\\pay"}}, "cms"),
        ({"source": {"$ne": "hr-news/caf\u00e9.md"}}, "bms"),
        ({"modified": {"$gte": "2025-03-03"}}, "bc"),
        ({"modified": {"$gt": date(2025, 3, 3)}}, "c"),
        ({"modified": {"$lte": date(2025, 3, 2)}}, "ms"),
        ({"modified": {"$lt": datetime(2025, 3, 2, 11)}}, "m"),
        ({"modified": {"$gt": datetime(2025, 3, 3, 13).timestamp()}}, "c"),
    ],
)
def test_built_in_fields(drive, where, initials):
    names = [passage.source.rpartition("/")[2] for passage in drive.search("note", where=where)]
    assert "".join(sorted(name[0] for name in names)) == initials


@pytest.mark.parametrize(
    "where",
    [
        {"source": {"$not_contains": "hr/"}},
        {"source": {"$ne": "hr"}},
        {"source": {"$nin": ["hr/*"]}},
        {"folders": {"$ne": "hr"}},
        {"folders": {"$nin": ["hr"]}},
        {"folders": {"$not_contains": "pay"}},
        {"folders": {"$not_contains": "/drive/hr"}},
        {"access": {"$not_contains": "priv"}},
        {"groups": {"$ne": "hr"}},
        {"year": {"$ne": "2025"}},
        {"owner.name": {"$ne": "Ada"}},
        {"page": {"$ne": 1}},
        {"modified": {"$ne": "2025-03-01"}},
        {"modified": {"$gte": 2025}},
        {"modified": {"$gte": "last week"}},
    ],
)
def test_a_filter_that_cannot_mean_what_it_says_is_refused(drive, where):
    with pytest.raises(nc.InputError):
        drive.search("note", where=where)
