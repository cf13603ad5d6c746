"""What every store must do."""

import random
import socket
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import reduce
from itertools import product

import numpy as np
import pytest

import nanochain as nc
from nanochain.errors import InputError, NanochainWarning, StoreError
from nanochain.search.stores import server
from nanochain.search.stores.base import PassageRange, PassageKey
from nanochain.testing import FakeEmbedder
from nanochain.text.document import Document
from tests.support.databases import SERVERS, free_port
from tests.support.stores import found, on

everywhere = on("memory", "folder", *SERVERS)
lasting = on("folder", *SERVERS)
servers = on(*SERVERS)

LONG = " ".join(f"Sentence {number} is about walrus{number % 7} habits." for number in range(120))


class Unrelated(FakeEmbedder):
    """Gives each text a random direction, so that only keywords can find it."""

    def embed(self, texts):
        return np.array([np.random.default_rng(list(text.encode())).normal(size=64) for text in texts])


class Synonyms(FakeEmbedder):
    def embed(self, texts):
        return super().embed([text.replace("automobile", "car") for text in texts])


@everywhere
def test_an_empty_index(place):
    index = place.open()
    assert (len(index), index.search("cat"), index.add_documents([])) == (0, [], [])
    assert index._store.read([]) == []


@everywhere
def test_documents_come_back_exactly_and_are_embedded_once(place):
    index = place.open()
    texts = ["  The cat sat.\r\n", "猫はマットに座った 🐈", LONG, "", "the of and"]
    ids = index.add_documents(texts)
    embedded = len(index.embedder.embedded)
    assert index.add_documents(texts) == ids
    assert (len(index), len(index.embedder.embedded)) == (5, embedded)
    result = index.query_documents("cat", 10)
    assert dict(zip(result["ids"], result["documents"], strict=True)) == dict(zip(ids, texts, strict=True))
    assert result["ids"][0] == ids[0]
    assert found(index, "マット", 1) == [ids[1]]


@everywhere
def test_a_passage_has_its_source_page_offsets_and_metadata(place):
    index = place.open()
    metadata = {"a": None, "t": ["x", 1], "d": {"k": 1.5}, "big": 2**70, "nul": "a\x00b", "": ""}
    document = Document("report.pdf", "About otters.\nAbout herons.", (0, 14))
    index.add_documents([document], metadata=metadata)
    passage = index.search("herons", 1)[0]
    assert (passage.source, passage.page, passage.metadata) == ("report.pdf", 2, metadata)
    assert document.text[passage.start : passage.end] == passage.text == "About herons."


@everywhere
def test_replacing_leaves_nothing_of_the_old_text(place):
    index = place.open()
    index.add_documents([LONG], ids=["k"], metadata={"v": 1})
    old = index._store.records(["k"])["k"].revision
    index.add_documents(["short"], ids=["k"], metadata={"v": 2})
    assert [passage.text for passage in index.search("walrus3 habits", 50)] == ["short"]
    assert (len(index), found(index, "short", where={"v": 1})) == (1, [])
    assert (index._store.read([PassageRange(old)]), len(index._store.vectors([PassageKey(old, 0)]))) == ([[]], 0)
    index.add_documents([LONG], ids=["k"], metadata={"v": 1})
    assert index.query_documents("walrus3")["documents"] == [LONG]


@everywhere
def test_a_change_of_metadata_reuses_the_vectors(place):
    index = place.open()
    index.add_documents([LONG], ids=["k"])
    before = [(passage.text, pytest.approx(passage.score, abs=1e-5)) for passage in index.search("Sentence 77", 1)]
    index.embedder.embedded.clear()
    index.add_documents([LONG], ids=["k"], metadata={"seen": True})
    assert index.embedder.embedded == []
    assert [(passage.text, passage.score) for passage in index.search("Sentence 77", 1)] == before


@everywhere
def test_deleting_removes_exactly_what_is_named(place):
    index = place.open()
    index.add_documents(["cat one", "cat two", "cat three"], ids=["a", "ab", "A"])
    with pytest.warns(NanochainWarning, match="nobody"):
        assert index.delete_documents(["a", "nobody"]) == 1
    assert sorted(found(index, "cat")) == ["A", "ab"]
    assert index.delete_documents(["A", "ab"]) == 2
    assert (len(index), index.search("cat")) == (0, [])
    index.add_documents(["cat again"], ids=["a"])
    assert found(index, "cat") == ["a"]


METADATA = {
    "a": {"year": 2020, "kind": "memo", "labels": ["red", "blue"], "at": 1_700_000_001, "draft": True},
    "b": {"year": 2021.5, "kind": "mail", "labels": ["red"], "at": 1_700_000_002, "tiny": -1e-9},
    "c": {"year": "2020", "kind": "memo", "size": 1e300, "draft": 1},
    "d": {},
}
DEEP = reduce(lambda inner, level: {("$and", "$or")[level % 2]: [inner, {"kind": "mail"}]}, range(32), {"source": "b"})
FILTERS = [
    (DEEP, "b"),
    ({"kind": "memo"}, "ac"),
    ({"year": 2020.0}, "a"),
    ({"draft": True}, "a"),
    ({"kind": {"$ne": "memo"}}, "bd"),
    ({"kind": {"$in": ["mail", "fax"]}}, "b"),
    ({"kind": {"$in": []}}, ""),
    ({"kind": {"$nin": ["mail", "memo"]}}, "d"),
    ({"kind": {"$in": [*range(1500), "mail"]}}, "b"),
    ({"kind": {"$nin": [*range(1500), "mail"]}}, "acd"),
    ({"labels": {"$contains": "red"}}, "ab"),
    ({"labels": {"$not_contains": "blue"}}, "bcd"),
    ({"year": {"$gt": 2020}}, "b"),
    ({"year": {"$gte": 2020, "$lt": 2021.5}}, "a"),
    ({"year": {"$gt": 2021}}, "b"),
    ({"year": {"$lte": 2021.5}}, "ab"),
    ({"at": {"$gt": 1_700_000_001}}, "b"),
    ({"tiny": {"$gt": -2e-9, "$lt": 0}}, "b"),
    ({"size": {"$gte": 1e299}}, "c"),
    ({"absent": {"$lt": 5}}, ""),
    ({"source": "d"}, "d"),
    ({"$or": [{"year": {"$gt": 2021}}, {"size": {"$gt": 0}}]}, "bc"),
    ({"$or": [{"kind": {"$ne": "memo"}}, {"$and": [{"kind": "memo"}, {"year": {"$lt": 2021}}]}]}, "abd"),
]


@everywhere
def test_filters(place):
    index = place.open()
    index.add_documents([f"cat {id}" for id in METADATA], ids=METADATA, metadata=METADATA.values())
    for query in ("cat", "zebra"):
        assert ["".join(sorted(found(index, query, where=where))) for where, _ in FILTERS] == [i for _, i in FILTERS]


@everywhere
def test_a_long_query(place):
    index = place.open()
    words = ["".join(letters) for letters in product("bcdfghjk", "aiou", "bcdfghjklmnp")]
    index.add_documents([" ".join(words), "cat"], ids=["words", "cat"])
    assert found(index, " ".join(words)) == ["words", "cat"]


@everywhere
def test_search_by_vector_alone(place):
    index = place.open(Synonyms())
    index.add_documents(["a boat", "a car", "a train"], ids=["boat", "car", "train"])
    assert found(index, "automobile", 1) == ["car"]


@everywhere
def test_keywords_and_filters_reach_past_the_nearest_vectors(place):
    index = place.open(Unrelated(), keyword_weight=0.8)
    texts = [f"The pump reports fault E{number:04} today." for number in range(350)]
    index.add_documents(texts, ids=map(str, range(350)), metadata=[{"n": number} for number in range(350)])
    assert [found(index, f"pumps with E{number:04}", 1) for number in (7, 200, 349)] == [["7"], ["200"], ["349"]]
    assert sorted(found(index, "pump E0007", where={"$or": [{"n": {"$gt": 348}}, {"n": 3}]})) == ["3", "349"]
    assert len(found(index, "pump", 1000)) == 350


@lasting
def test_scores_are_those_of_an_index_in_memory(place):
    draw = random.Random(0)
    words = [f"w{first}{second}" for first in "bcdfghjk" for second in "aeiou"]
    texts = [" ".join(draw.choices(words, range(40, 0, -1), k=draw.randint(3, 40))) for _ in range(80)]
    indexes = place.open(), nc.vectorIndex(embedder=FakeEmbedder())
    for index in indexes:
        index.delete_documents(index.add_documents(texts)[:10])
    for query in ("wba", "wku wko wbe", "wfa unknown", "the"):
        ours, expected = (dict(index.rank_documents(query, 70)) for index in indexes)
        assert ours == pytest.approx(expected, abs=1e-4)


@everywhere
def test_sync(place, tmp_path):
    folder, other = tmp_path / "it's 100% docs", tmp_path / "it's 100% docs 2"
    for path in (folder / "keep.txt", folder / "edit.txt", folder / "drop.txt", other / "other.txt"):
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"First words of {path.stem}.")
    index = place.open()
    index.add_documents(["Added by hand."])
    assert (len(index.sync(folder).added), len(index.sync(other).added)) == (3, 1)
    (folder / "edit.txt").write_text("Second thoughts.")
    (folder / "drop.txt").unlink()
    report = index.sync(folder)
    assert (report.changed, report.removed, report.unchanged) == (["edit.txt"], ["drop.txt"], ["keep.txt"])
    texts = {"Added by hand.", "First words of keep.", "First words of other.", "Second thoughts."}
    assert {passage.text for passage in index.search("words", 10)} == texts


@everywhere
def test_quotes_and_operators_stay_data(place):
    odd = ["it's", 'say "hi"', "a\\", "$where", "{'$ne': 1}", "%s %(vector)s", " #state", "*", "a.b", "') or 1=1 --"]
    odd += ['" or .x > 0', "null", "{tag}:1", "line\r\nbreak", "😀" * 1000]
    index = place.open()
    index.add_documents([f"note {id[:20]}" for id in odd], ids=odd, metadata=[{f"k{id}": id, "v": id} for id in odd])
    for id in odd:
        assert found(index, f"note {id}", where={f"k{id}": id, "v": {"$in": [id]}}) == [id]
    assert index.delete_documents(["*", "$where"]) == 2
    assert set(found(index, "note", 50)) == set(odd) - {"*", "$where"}


@lasting
def test_names_keep_indexes_apart(place):
    names = [f"{place.name}{'x' * 80}{ending}" for ending in (".a", "_a", "..")]
    for name in names:
        place.open(name=name).add_documents(["cat"], ids=[name])
    assert [found(place.open(name=name), "cat") for name in names] == [[name] for name in names]


@everywhere
def test_persist_copies_without_embedding(place, tmp_path):
    index = place.open()
    index.add_documents([LONG, "cat"], ids=["long", "cat"])
    embedder = FakeEmbedder()
    with nc.vectorIndex.load(index.persist(tmp_path / "copy"), name=place.name, embedder=embedder) as copy:
        assert copy.query_documents("cat")["documents"] == ["cat", LONG]
    assert embedder.embedded == ["cat"]


@lasting
def test_another_embedder_is_refused(place):
    place.open(FakeEmbedder("first")).add_documents(["cat"])
    with pytest.raises(StoreError, match=r"'first'.*'second'"):
        place.open(FakeEmbedder("second"))
    resized = place.open(FakeEmbedder("first", dimensions=8))
    for use in (resized.search, resized.add_documents):
        with pytest.raises(StoreError, match=r"256 dimensions.*gives 8"):
            use("dog")
    assert len(resized) == 1


@lasting
def test_a_newer_format_is_refused(place, monkeypatch):
    with monkeypatch.context() as later:
        for module in (server,):
            later.setattr(module, "FORMAT_VERSION", 99)
        place.open().close()
    with pytest.raises(StoreError, match=r"format 99.*Upgrade"):
        place.open()


@everywhere
def test_a_closed_index_says_so(place):
    index = place.open()
    index.close()
    with pytest.raises(StoreError, match="closed"):
        len(index)


@lasting
def test_two_clients_at_once(place):
    versions = [f"{word} story. " * 120 for word in ("Apple", "Berry")]

    def work(number):
        index = place.open()
        for turn in range(5):
            texts, ids = [versions[(number + turn) % 2], f"note {number} {turn}"], ["shared", f"{number}.{turn}"]
            index.add_documents(texts, ids=ids)
            assert index.query_documents("story", 1)["documents"][0] in versions
        return index

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(work, range(2))
    assert len(first) == len(second) == len(found(first, "note", 50)) == 11
    second.delete_documents(["shared"])
    assert "shared" not in found(first, "story", 50)


@everywhere
def test_threads_share_one_index(place):
    index = place.open()

    def work(number):
        index.add_documents([f"topic{number}x"], ids=[str(number)])
        return found(index, f"topic{number}x", 1)

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(6))) == [[str(number)] for number in range(6)]


@servers
def test_a_server_that_is_killed_and_restarted(place):
    index, idle = place.open(), place.open()
    index.add_documents(["cat", LONG, "gone"], ids=["cat", "long", "gone"], metadata={"n": 1})
    index.delete_documents(["gone"])
    place.server.kill()
    try:
        with pytest.raises(StoreError, match=f"127.0.0.1:{place.server.port}.*Check that"):
            index.search("cat")
    finally:
        place.server.start()
    for client in (index, idle, place.open()):
        assert client.query_documents("cat", where={"n": {"$gt": 0}})["documents"] == ["cat", LONG]
    index.add_documents(["dog"], ids=["dog"])
    assert found(idle, "dog", 1) == ["dog"]


def everything_in(error):
    """All that a traceback, a debugger or an error tracker would show of the exception and those behind it."""
    text = "".join(traceback.format_exception_only(error)) + repr(error.args) + repr(vars(error))
    return text + "".join(everything_in(other) for other in (error.__cause__, error.__context__) if other)


SCHEMES = ["mongodb", "postgresql", "redis", "http"]


@pytest.mark.parametrize("listening", [False, True], ids=["closed", "silent"])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_an_unreachable_server_gives_a_clear_error_without_the_password(scheme, listening, monkeypatch, caplog):
    from nanochain.search.stores import chroma_server, mongodb, postgres, redis

    assert server.CONNECT_SECONDS <= 5
    for module in (chroma_server, mongodb, postgres, redis):
        monkeypatch.setattr(module, "CONNECT_SECONDS", 1 if module is postgres else 0.3)
    caplog.set_level("DEBUG")
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listening:
            silent.listen()
        port, started = silent.getsockname()[1], time.monotonic()
        with pytest.raises(StoreError, match=f"{scheme}://127.0.0.1:{port}.*Check that") as caught:
            nc.vectorIndex(store=f"{scheme}://ann:hunter%402@127.0.0.1:{port}/0", embedder=FakeEmbedder())
    assert time.monotonic() - started < 20  # Not a measure of speed: the clients' own defaults are 30 s or none.
    assert "hunter" not in everything_in(caught.value) + caplog.text


@pytest.mark.parametrize("password", ["hunter@2", "hunter/2", "hunter?2", "hunter#2", "hunter%zz", "hunter[2"])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_an_unescaped_password_is_refused_unseen(scheme, password):
    with pytest.raises(InputError, match="Percent-encode") as caught:
        nc.vectorIndex(store=f"{scheme}://ann:{password}@127.0.0.1:{free_port()}", embedder=FakeEmbedder())
    assert "hunter" not in everything_in(caught.value)
