"""`StoreContract`: each method of the `Store` protocol by itself, and then all of them under a `vectorIndex`."""

import random
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import reduce
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from nanochain.errors import StoreError
from nanochain.models.embedder import Vectors
from nanochain.search.filters import Where, parse_where
from nanochain.search.folders import FolderState, load_state, lock_folder, save_state, states_mentioning
from nanochain.search.index import vectorIndex
from nanochain.search.indexing import digest, make_entry
from nanochain.search.keywords import term_hash
from nanochain.search.stores.base import Entry, PassageKey, PassageRange, Query, Record, Store, StoredPassage
from nanochain.testing import FakeEmbedder
from nanochain.text.document import Document

CAT, DOG, EMU = term_hash("cat"), term_hash("dog"), term_hash("emu")

METADATA: dict[str, dict[str, Any]] = {
    "a": {"year": 2020, "kind": "memo", "labels": ["red", "blue"], "at": 1_700_000_001, "draft": True},
    "b": {"year": 2021.5, "kind": "mail", "labels": ["red"], "at": 1_700_000_002, "tiny": -1e-9},
    "c": {"year": "2020", "kind": "memo", "size": 1e300, "draft": 1},
    "d": {},
}
_SOURCE_B: Where = {"source": "b"}
_DEEP = reduce(lambda inner, level: {("$and", "$or")[level % 2]: [inner, {"kind": "mail"}]}, range(32), _SOURCE_B)
_MANY = [*map(str, range(1500)), "mail"]
# Each filter, and the ids of the documents above that pass it.
FILTERS: list[tuple[Where, str]] = [
    (_DEEP, "b"),
    ({"kind": "memo"}, "ac"),
    ({"year": 2020.0}, "a"),
    ({"draft": True}, "a"),
    ({"kind": {"$ne": "memo"}}, "bd"),
    ({"kind": {"$in": []}}, ""),
    ({"kind": {"$in": _MANY}}, "b"),
    ({"kind": {"$nin": _MANY}}, "acd"),
    ({"labels": {"$contains": "red"}}, "ab"),
    ({"labels": {"$not_contains": "blue"}}, "bcd"),
    ({"year": {"$gt": 2020}}, "b"),
    ({"year": {"$gte": 2020, "$lt": 2021.5}}, "a"),
    ({"year": {"$lte": 2021.5}}, "ab"),
    ({"at": {"$gt": 1_700_000_001}}, "b"),
    ({"tiny": {"$gt": -2e-9, "$lt": 0}}, "b"),
    ({"size": {"$gte": 1e299}}, "c"),
    ({"absent": {"$lt": 5}}, ""),
    ({"$or": [{"year": {"$gt": 2021}}, {"size": {"$gt": 0}}]}, "bc"),
    ({"$or": [{"kind": {"$ne": "memo"}}, {"$and": [{"kind": "memo"}, {"year": {"$lt": 2021}}]}]}, "abd"),
]


def vector_of(text: str) -> Vectors:
    """A unit vector in a random direction, which is always the same for one text."""
    vector = np.random.default_rng(list(digest(text).encode())).normal(size=16)
    return np.asarray(vector / np.linalg.norm(vector), dtype=np.float32)


def entry_of(id: str, texts: Sequence[str], *, lazy: bool = False, root: str = "", **metadata: Any) -> Entry:
    """A document with a passage for each text, on pages from 1."""
    starts = list(accumulate(map(len, texts), initial=0))
    passages = [StoredPassage(number, starts[number], number + 1, text) for number, text in enumerate(texts)]
    vectors = [None if lazy else vector_of(text) for text in texts]
    return make_entry(Record(id, digest(id, texts, metadata), id, metadata, root=root), passages, vectors)


def key_of(entry: Entry, number: int = 0) -> PassageKey:
    return PassageKey(entry.record.revision, number)


def ids_found(store: Store, query: Query) -> list[str]:
    return sorted(candidate.id for candidate in store.candidates(query))


class StoreContract:
    """Subclass this under a name that starts with `Test`, and give it a fixture `store`.

    Example:
        class TestMyStore(StoreContract):
            @pytest.fixture
            def store(self):
                return MyStore()

    `store` is a new, empty store for each test. Vectors have 16 dimensions, and the embedder's name is "fake". If
    several clients can share your store, also override the fixture `other` with a second client of the same index.
    """

    @pytest.fixture
    def other(self, store: Store) -> Store:
        """A second client of `store`."""
        return store

    @pytest.fixture
    def index(self, store: Store) -> vectorIndex:
        """An index on `store`."""
        return vectorIndex(store=store, embedder=FakeEmbedder(dimensions=16))

    def test_an_empty_store_and_empty_arguments(self, store: Store) -> None:
        assert isinstance(store, Store)
        store.write([])
        store.add_vectors({})
        assert (store.count(), store.list_records(), store.pending(), store.folders()) == (0, [], [], {})
        assert (store.records([]), store.read([]), store.terms([]), store.vectors([])) == ({}, [], {}, {})
        assert (store.delete([]), store.delete(["k"]), store.records(["k"])) == ([], [], {})
        assert store.candidates(Query(vector_of("cat"), {CAT: 1}, None, 5)) == []
        statistics = store.statistics([CAT])
        assert (statistics.documents, statistics.passages, list(statistics.frequencies)) == (0, 0, [0])
        store.close()
        store.close()

    def test_everything_comes_back_exactly(self, store: Store, other: Store) -> None:
        texts = ["  The cat sat.\r\n", "猫はマットに座った 🐈", "", "the of and"]
        entry = entry_of("k", texts, none=None, items=["x", 1], nested={"k": 1.5}, big=2**70, nul="a\x00b")
        unpaged = entry_of("blank", [""])
        unpaged = replace(unpaged, passages=[StoredPassage(0, 0, None, "")])
        store.write([entry, unpaged])
        for each in (entry, unpaged):
            record = each.record
            assert other.records([record.id, "absent", record.id]) == {record.id: record}
            assert other.read([PassageRange(record.revision)]) == [list(each.passages)]
            assert other.terms([record.revision])[record.revision].to_bytes() == each.terms.to_bytes()
        keys = [key_of(entry, number) for number in range(len(texts))]
        vectors = other.vectors([*keys, key_of(entry, 4), key_of(entry, -1)])
        assert sorted(vectors) == keys
        assert np.allclose([vectors[key] for key in keys], [vector_of(text) for text in texts], atol=1e-3)

    def test_a_range_is_cut_to_its_document(self, store: Store) -> None:
        entries = [entry_of(id, [f"{id}0 ", f"{id}1 ", f"{id}2"]) for id in "abc"]
        store.write(entries)
        revision = entries[1].record.revision
        ends = [(-5, 0), (1, 1), (1, 9), (3, 9), (1, 1)]
        found = store.read([PassageRange("0" * 32), *(PassageRange(revision, *pair) for pair in ends)])
        assert ["".join(passage.text for passage in each) for each in found] == ["", "b0 ", "b1 ", "b1 b2", "", "b1 "]

    def test_a_long_document(self, store: Store, other: Store) -> None:
        texts = [" ".join(f"w{number}x{word}" for word in range(30)) + " " for number in range(350)]
        entry = entry_of("long", texts)
        store.write([replace(entry, vectors=[None] * 10 + list(entry.vectors[10:]))])
        assert other.read([PassageRange(entry.record.revision)]) == [list(entry.passages)]
        assert other.terms([entry.record.revision])[entry.record.revision].to_bytes() == entry.terms.to_bytes()
        assert len(other.candidates(Query(vector_of("cat"), {}, None, 1000))) == 340
        found = other.candidates(Query(vector_of(texts[77]), {}, parse_where({"source": "long"}), 5))
        assert 77 in [candidate.number for candidate in found]

    def test_replacing_leaves_nothing_of_the_old_document(self, store: Store, other: Store) -> None:
        old, new = entry_of("k", ["cat ", "cat"], version=1), entry_of("k", ["dog"], version=2)
        store.write([old])
        assert ids_found(other, Query(vector_of("cat"), {CAT: 1}, None, 5)) == ["k", "k"]
        store.write([new])
        assert (other.read([PassageRange(old.record.revision)]), other.vectors([key_of(old)])) == ([[]], {})
        assert (other.count(), other.list_records(), other.terms([old.record.revision])) == (1, [new.record], {})
        assert other.list_records(where=parse_where({"version": 1})) == []
        found = other.candidates(Query(vector_of("cat"), {CAT: 1}, None, 5))
        assert [candidate.revision for candidate in found] == [new.record.revision]
        assert list(other.statistics([CAT, DOG]).frequencies) == [0, 1]

    def test_the_same_revision_can_get_a_new_record(self, store: Store, other: Store) -> None:
        entry = entry_of("k", ["cat"])
        store.write([entry])
        assert other.list_records() == [entry.record]
        touched = replace(entry, record=replace(entry.record, file_stamp="new", modified=2e9))
        store.write([touched])
        assert other.read([PassageRange(entry.record.revision)]) == [list(entry.passages)]
        assert other.list_records(where=parse_where({"modified": {"$gt": "2030-01-01"}})) == [touched.record]
        assert other.statistics([]).passages == 1

    def test_deleting_removes_exactly_what_is_named(self, store: Store, other: Store) -> None:
        store.write([entry_of(id, ["cat"]) for id in ("a", "ab", "A")])
        query = Query(vector_of("cat"), {CAT: 1}, None, 5)
        assert ids_found(other, query) == ["A", "a", "ab"]
        assert store.delete(["a", "nobody"]) == ["a"]
        assert ids_found(other, query) == ["A", "ab"]
        assert sorted(other.delete(["A", "ab"])) == ["A", "ab"]
        assert (store.count(), ids_found(store, query), list(store.statistics([CAT]).frequencies)) == (0, [], [0])

    def test_listing_by_root(self, store: Store) -> None:
        roots = {"a": "/it's 100%", "b": "/it's 100%", "c": "/it's 100% 2", "d": ""}
        store.write([entry_of(id, ["cat"], root=root, name=id) for id, root in roots.items()])

        def listed(root: str | None, where: Where | None = None, limit: int | None = None) -> str:
            records = store.list_records(root, where=parse_where(where), limit=limit)
            return "".join(sorted(record.id for record in records))

        assert [listed(root) for root in (None, "", "/it's 100%", "/it's")] == ["abcd", "d", "ab", ""]
        assert listed("/it's 100%", {"name": {"$in": ["b", "c"]}}, limit=1) == "b"
        assert (len(listed(None, limit=3)), listed(None, limit=0)) == (3, "")

    def test_statistics_and_what_a_candidate_carries(self, store: Store) -> None:
        texts = ["cat cat dog ", "dog ", "fish bird"]
        entry = entry_of("k", texts)
        store.write([entry, entry_of("other", ["dog dog"], kind="other")])
        statistics = store.statistics([DOG, EMU, CAT])
        assert (statistics.documents, statistics.passages, list(statistics.frequencies)) == (2, 4, [3, 0, 1])
        assert statistics.average_length == pytest.approx(2)

        query = Query(vector_of("query"), {DOG: 0.2, EMU: 0.3, CAT: 0.5}, parse_where({"source": "k"}), 5)
        found = sorted(store.candidates(query))
        assert [candidate[:3] for candidate in found] == [("k", entry.record.revision, number) for number in range(3)]
        assert [(each.length, list(each.counts)) for each in found] == [(3, [1, 0, 2]), (1, [1, 0, 0]), (2, [0, 0, 0])]
        cosines = [float(vector_of(text) @ vector_of("query")) for text in texts]
        assert [candidate.similarity for candidate in found] == pytest.approx(cosines, abs=1e-3)
        by_keyword = store.candidates(replace(query, vector=None))
        assert sorted((each.number, each.similarity) for each in by_keyword) == [(0, None), (1, None)]

    def test_vectors_keywords_and_filters_each_reach_past_the_others(self, store: Store) -> None:
        texts = [f"dog number{number}" for number in range(120)]
        texts[77] += " cat"
        store.write([entry_of(str(number), [text], n=number) for number, text in enumerate(texts)])
        query = Query(vector_of(texts[5]), {CAT: 0.9, DOG: 0.1}, None, 3)
        found = {candidate.id: candidate for candidate in store.candidates(query)}
        assert found["77"].similarity == pytest.approx(vector_of(texts[77]) @ vector_of(texts[5]), abs=1e-3)
        assert list(found["5"].counts) == [0, 1]
        where = parse_where({"$or": [{"n": {"$gt": 118}}, {"n": 3}]})
        assert ids_found(store, replace(query, where=where, terms={})) == ["119", "3"]
        assert ids_found(store, replace(query, where=where, vector=None)) == ["119", "3"]

    def test_filters(self, store: Store) -> None:
        entries = [entry_of(id, ["cat ", "dog"], **metadata) for id, metadata in METADATA.items()]
        store.write([replace(entry, vectors=[vector_of("cat"), None]) for entry in entries])
        ids = {entry.record.revision: entry.record.id for entry in entries}
        for where, expected in FILTERS:
            test = parse_where(where)
            results = {
                "list_records": [record.id for record in store.list_records(where=test)],
                "by vector": ids_found(store, Query(vector_of("cat"), {}, test, 9)),
                "by keyword": ids_found(store, Query(None, {CAT: 1}, test, 9)),
                "pending": [ids[key.revision] for key in store.pending(test)],
            }
            joined = {method: "".join(sorted(found)) for method, found in results.items()}
            assert joined == dict.fromkeys(results, expected), f"{where!r:.200}"

    def test_vectors_can_come_later(self, store: Store, other: Store) -> None:
        entry, gone = entry_of("k", ["cat ", "dog"], lazy=True), entry_of("gone", ["emu"], lazy=True)
        store.write([entry, gone])
        store.delete(["gone"])
        first, second = key_of(entry, 0), key_of(entry, 1)
        assert (sorted(other.pending()), len(other.pending(limit=1))) == ([first, second], 1)
        assert (other.vectors([first]), other.read([PassageRange(first.revision)])) == ({}, [list(entry.passages)])
        [found] = other.candidates(Query(vector_of("cat"), {CAT: 1}, None, 5))
        assert (found.number, found.similarity) == (0, None)

        store.add_vectors({second: vector_of("dog"), key_of(gone): vector_of("emu"), key_of(entry, 2): vector_of("")})
        store.add_vectors({second: vector_of("too late")})
        assert (other.pending(), other.read([PassageRange(first.revision)])) == ([first], [list(entry.passages)])
        [found] = other.candidates(Query(vector_of("dog"), {}, None, 5))
        assert found.number == 1
        assert found.similarity == pytest.approx(1, abs=1e-3)

    def test_folders(self, store: Store, other: Store) -> None:
        root, state = "C:/it's/" + "深い/" * 500, {"metadata": {"$x.y": [None, 1.5, "\x00"]}}
        store.save_folder(root, {"long": [digest(number) for number in range(1000)]})
        store.save_folder(root, state)
        store.save_folder("/empty", {})
        assert other.folders() == {root: state, "/empty": {}}
        store.save_folder(root, None)
        store.save_folder("/unknown", None)
        assert other.folders() == {"/empty": {}}

    def test_one_folder_among_many(self, store: Store, other: Store) -> None:
        """Through the store's optional methods, if it has them."""
        for name in ("a", "é%_*'"):
            with lock_folder(store, f"/{name}"):
                save_state(store, f"/{name}", FolderState(paths=[f"/link/{name}"]))
        assert load_state(other, "/a") == FolderState(paths=["/link/a"])
        assert load_state(other, "/unknown") is None
        assert "/é%_*'" in states_mentioning(other, "/link/é%_*'")

    def test_quotes_and_operators_stay_data(self, store: Store) -> None:
        odd = ["it's", 'say "hi"', "a\\", "$where", "{'$ne': 1}", "%s %(vector)s", " #state", "*", "a.b"]
        odd += ["') or 1=1 --", '" or .x > 0', "null", "{tag}:1", "line\r\nbreak", "😀" * 1000]
        store.write([entry_of(id, [id], lazy=False, **{f"k{id}": id}) for id in odd])
        for id in odd:
            assert ids_found(store, Query(vector_of(id), {}, parse_where({f"k{id}": id}), 5)) == [id]
        assert sorted(store.delete(["*", "$where"])) == ["$where", "*"]
        assert store.records(odd).keys() == set(odd) - {"*", "$where"}

    def test_writers_and_readers_at_once(self, store: Store, other: Store) -> None:
        versions = [f"{word} story. " * 120 for word in ("Apple", "Berry")]

        def work(number: int) -> None:
            index = vectorIndex(store=(store, other)[number % 2], embedder=FakeEmbedder(dimensions=16))
            for turn in range(3):
                index.add_documents([versions[(number + turn) % 2], "note"], ids=["shared", f"{number}.{turn}"])
                try:
                    found = index.query_documents("story", 1, where={"source": "shared"})["documents"]
                except StoreError as error:
                    assert "were replaced" in str(error)
                else:
                    assert found in ([versions[0]], [versions[1]])

        with ThreadPoolExecutor(3) as pool:
            list(pool.map(work, range(3)))
        passages = sum(record.passages for record in store.list_records())
        for client in (store, other):
            assert (client.count(), client.statistics([]).passages) == (10, passages)
            assert len(client.candidates(Query(vector_of("cat"), {}, None, 100))) == passages

    def test_scores_are_those_of_an_index_in_memory(self, index: vectorIndex) -> None:
        draw = random.Random(0)
        words = [f"w{first}{second}" for first in "bcdfghjk" for second in "aeiou"]
        documents = []
        for word in words[:15]:
            pages = [" ".join(draw.choices(words, range(40, 0, -1), k=draw.randint(3, 40))) + "\n" for _ in range(4)]
            starts = tuple(sum(map(len, pages[:number])) for number in range(4))
            documents.append(Document(f"{word}.pdf", "".join(pages), starts))
        expected = vectorIndex(embedder=index.embedder)
        for each in (index, expected):
            each.delete_documents(each.add_documents(documents)[:2])
        for query in ("wce", "wku wko wbi", "wfa unknown", "the", " ".join(f"{a}{b}" for a in words for b in words)):
            scores = dict(expected.rank_documents(query, 15))
            assert dict(index.rank_documents(query, 15)) == pytest.approx(scores, abs=2e-3)

    def test_sync(self, index: vectorIndex, tmp_path: Path) -> None:
        folder = tmp_path / "synced"
        folder.mkdir()
        for name in ("keep", "edit", "drop"):
            (folder / f"{name}.txt").write_text(f"First words of {name}.")
        assert len(index.sync(folder, metadata={"team": "hr"}, lazy=True).added) == 3
        assert index.search("keep", 1)[0].source == "keep.txt"
        (folder / "edit.txt").write_text("Second thoughts.")
        (folder / "drop.txt").unlink()
        report = index.sync(folder.rename(tmp_path / "moved"))
        assert (report.changed, report.removed, report.unchanged) == (["edit.txt"], ["drop.txt"], ["keep.txt"])
        found = index.search("words", 10, where={"team": "hr"})
        assert {passage.text for passage in found} == {"First words of keep.", "Second thoughts."}
        assert (index.embed_pending(), index.remove_folder(tmp_path / "moved"), index.folders()) == (0, 2, [])
