import asyncio
import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nanochain as nc
from nanochain.search.stores.arrays import MemoryIndex
from nanochain.store_tests.contract import entry_of
from nanochain.testing import FakeEmbedder
from nanochain.text.counting import estimate_tokens

FORMATS = Path(__file__).parents[1] / "fixtures" / "formats"


def make(*documents, **options):
    return nc.vectorIndex(documents, **{"embedder": FakeEmbedder(), **options})


def prose(word, sentences=60):
    return " ".join(f"Sentence {n} is about the {word} and little else." for n in range(sentences))


def test_query_documents_gives_flat_lists_of_whole_documents():
    long = f"  {prose('weather')} The vault code is kept in the clock.\n"
    index = make(long, "a cat", "a dog")
    found = index.query_documents("vault clock", 10)
    assert list(found) == ["ids", "documents", "distances"]
    assert found["documents"][0] == long
    assert len(found["ids"]) == 3
    assert found["distances"] == sorted(found["distances"])
    assert index.query_documents("a cat", 1)["distances"] == [pytest.approx(0, abs=1e-3)]


def test_long_documents_do_not_crowd_out_the_rest():
    index = make(prose("otter", 4000), "a badger", "a stoat")
    assert len(index.rank_documents("otter", 3)) == 3


def test_an_empty_index_and_a_blank_query_find_nothing():
    assert make().add_documents([]) == []
    assert make().query_documents("cat") == {"ids": [], "documents": [], "distances": []}
    assert make("cat").search(" ") == make("cat").search("cat", 0) == []


def test_indexes_are_isolated(tmp_path):
    assert [p.text for p in (make("cat"), make("dog"))[1].search("cat")] == ["dog"]
    make("cat", store=tmp_path, name="a")
    assert len(make(store=tmp_path, name="b")) == 0


def test_nothing_is_added_or_embedded_twice_even_after_a_restart(tmp_path):
    with make(store=tmp_path) as index:
        ids = index.add_documents(["x", "x"])
        index.add_documents(["y"], ids=["k"])
        assert index.embedder.embedded == ["x", "y"]
    with make(store=tmp_path) as index:
        assert index.add_documents(["x", "x"]) == ids
        index.add_documents(["y"], ids=["k"])
        index.add_documents(["y"], ids=["k"], metadata={"new": 1})
        assert (len(index), index.embedder.embedded) == (2, [])
        assert index.search("y")[0].metadata == {"new": 1}


def test_a_replaced_document_leaves_nothing_behind():
    index = make()
    index.add_documents([prose("otter")], ids=["k"], metadata={"v": 1})
    assert index.search("otter", where={"v": 1})
    index.add_documents(["new"], ids=["k"], metadata={"v": 2})
    assert [(p.id, p.text) for p in index.search("otter")] == [("k", "new")]
    assert index.search("otter", where={"v": 1}) == []


def test_delete_removes_exactly_what_was_named():
    index = make()
    index.add_documents(["one", "ten", "other"], ids=["1", "10", "0"])
    with pytest.warns(nc.NanochainWarning, match="'%'"):
        assert index.delete_documents(["1", "1", "%"]) == 1
    assert index.delete_documents([]) == 0
    assert index.delete_documents("10") == 1
    assert index.query_documents("one")["ids"] == ["0"]


def test_blanks_are_never_embedded_and_ids_stay_aligned():
    index = make()
    ids = index.add_documents(["a", "", "b"])
    assert index.embedder.embedded == ["a", "b"]
    assert [p.id for p in index.search("b")] == [ids[2], ids[0]]
    assert make(" \n").query_documents("x")["documents"] == [" \n"]


def test_text_is_cleaned_before_it_is_hashed():
    index = make()
    assert index.add_documents(["a\x00b\ud83dc"]) == index.add_documents(["ab\ufffdc"])
    assert index.search("a\x00b\ud83d")[0].text == "ab\ufffdc"


def test_it_takes_what_the_loaders_and_splitters_give():
    index = make(("a.txt", "pair"), *nc.split_text("chunk", 10), nc.Document("b.pdf", "paged", (0,)))
    index.add_documents("lone", metadata={"source": "wiki"})
    places = [index.search(word)[0].place for word in ("pair", "paged", "lone")]
    assert (places, len(index)) == (["a.txt", "b.pdf, page 1", "wiki"], 4)


@pytest.mark.parametrize("metadata", [{}, {"a": None}, {"t": ["x"], "d": {"k": 1}}, {"n": 2**70, 'é"': 1.5}])
def test_metadata_round_trips(metadata):
    index = make()
    index.add_documents(["text"], metadata=[metadata])
    [passage] = index.search("text")
    assert passage.metadata == metadata
    assert nc.Passage(**json.loads(json.dumps(asdict(passage)))) == passage


@pytest.mark.parametrize(
    ("documents", "options", "message"),
    [
        (["a", "b"], {"metadata": [{}, {"when": object()}]}, "cannot be stored"),
        (["a"], {"metadata": {"n": float("nan")}}, "cannot be stored"),
        (["a"], {"metadata": {1: "x"}}, "unchanged"),
        (["a"], {"metadata": "x"}, "must be a dict"),
        (["a", "b"], {"metadata": [{}]}, "2 documents but 1 metadata"),
        (["a", "b"], {"ids": ["k"]}, "2 documents but 1 ids"),
        (["a", "b"], {"ids": ["k", "k"]}, "Two different documents"),
        (["a"], {"ids": [1]}, "An id is a string"),
        (["a", None], {}, "A document is a string"),
        (Path("folder"), {}, "use sync"),
    ],
)
def test_bad_documents_fail_before_anything_is_embedded(documents, options, message):
    index = make()
    with pytest.raises(nc.InputError, match=message):
        index.add_documents(documents, **options)
    assert (len(index), index.embedder.embedded) == (0, [])


@pytest.mark.parametrize(
    "options",
    [{"name": "../x"}, {"store": "ftp://x"}, {"store": 3}, {"engine": "x"}, {"keyword_weight": 2}, {"embedder": "x"}],
)
def test_bad_options(options):
    with pytest.raises(nc.InputError):
        make(**options)


@pytest.mark.limit
@pytest.mark.parametrize(
    "call",
    [
        lambda index: index.search("x" * 100_001),
        lambda index: index.add_documents(["x"], ids=["i" * 1001]),
        lambda index: index.add_documents(["x"], metadata={"m": "x" * 1_000_000}),
        lambda index: index.as_tool(k=21),
        lambda index: index.search("x", -1),
    ],
)
def test_limits(call):
    with pytest.raises(nc.InputError):
        call(make())


def test_finished_batches_survive_a_failure():
    class Failing(FakeEmbedder):
        batch_size = 2

        def embed(self, texts):
            return super().embed(texts) * (np.nan if "bad" in texts else 1)

    index = make(embedder=Failing())
    with pytest.raises(nc.ModelError, match="finite"):
        index.add_documents(["a", "b", "c", "bad"])
    assert sorted(index.query_documents("a")["documents"]) == ["a", "b"]


@given(st.lists(st.text("ab .\n猫", max_size=300), min_size=1, max_size=4), st.integers(8, 100))
def test_passages_cover_the_text_fit_the_embedder_and_know_their_place(pages, max_tokens):
    document = nc.Document.from_pages("f.pdf", pages)
    index = make(document, embedder=FakeEmbedder(max_tokens=max_tokens))
    passages = sorted(index.search("ab", 1000), key=lambda passage: passage.start)
    assert "".join("".join(p.text for p in passages).split()) == "".join(document.text.split())
    for passage in passages:
        assert document.text[passage.start : passage.end] == passage.text
        assert passage.text in passage.context in pages[passage.page - 1]
        assert estimate_tokens(passage.text) <= max_tokens
        assert 0 <= passage.score <= 1
    assert index.query_documents("ab")["documents"] == [document.text]


def test_context_is_the_page_or_the_text_nearby():
    page = f"In millions\n{prose('year')}\nProfit 12"
    assert make(nc.Document.from_pages("r.pdf", ["cover", page, "end"])).search("profit")[0].context == page
    [passage] = make(f"{prose('x', 300)} Needle. {prose('y', 300)}").search("needle", 1)
    assert len(passage.text) < 1200 < len(passage.context) <= 2000


def test_persist_merges_and_binds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert make("old").persist() == tmp_path / "database"
    index = make("new", "old", prose("otter"))
    embedded = len(index.embedder.embedded)
    assert index.persist() == index.persist(None) == tmp_path / "database"
    assert len(index.embedder.embedded) == embedded
    index.delete_documents(index.query_documents("otter", 1)["ids"])
    loaded = nc.vectorIndex.load(embedder=FakeEmbedder())
    assert loaded.query_documents("new")["documents"] == ["new", "old"]
    with pytest.raises(nc.InputError, match="takes a folder"):
        index.persist("redis://localhost")


def test_loading_a_missing_index_makes_nothing(tmp_path):
    with pytest.raises(nc.InputError, match="no index named 'documents'"):
        nc.vectorIndex.load(tmp_path / "typo")
    assert not list(tmp_path.iterdir())


def test_another_embedder_is_refused(tmp_path):
    make("cat", store=tmp_path, embedder=FakeEmbedder("first")).close()
    with pytest.raises(nc.StoreError, match=r"'first'.*'second'"):
        make(store=tmp_path, embedder=FakeEmbedder("second"))
    narrow = make(store=tmp_path, embedder=FakeEmbedder("first", dimensions=8))
    for call in (narrow.search, narrow.add_documents):
        with pytest.raises(nc.StoreError, match=r"256 dimensions.*8"):
            call("dog")


def test_format_1_opens_and_a_newer_one_is_refused(tmp_path):
    path = shutil.copy(FORMATS / "index-1.ledger.sqlite3", tmp_path)
    options = {"name": "index-1", "embedder": FakeEmbedder(dimensions=8), "keyword_weight": 1}
    with nc.vectorIndex.load(tmp_path, **options) as index:
        [passage] = index.search("swimming otter", 1, where={"year": {"$gt": 2000}, "kind": "guide"})
    assert (passage.text, passage.place, passage.score > 0.5) == ("Otters swim.", "zoo.pdf, page 2", True)
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 3")
    with pytest.raises(nc.StoreError, match="Upgrade nanochain"):
        nc.vectorIndex.load(tmp_path, **options)


def test_a_closed_index_says_so():
    with make("cat") as index:
        assert "fake" in repr(index)
    with pytest.raises(nc.StoreError, match="closed"):
        index.search("cat")


def test_asearch_and_the_query_cache():
    index = make("cat", "dog")
    assert asyncio.run(index.asearch("cat food")) == index.search("cat food")
    assert index.embedder.embedded.count("cat food") == 1


def test_the_tool_keeps_its_filter_and_fits_its_result():
    index = make()
    pages = [f"Heading {n}\n{prose('year', 120)}\nProfit {n}" for n in range(6)]
    index.add_documents([nc.Document.from_pages("a.pdf", pages), "profit secret"], metadata=[{"u": 1}, {"u": 2}])
    tool = index.as_tool(where={"u": 1})
    found = tool(query="profit")
    text = found.for_model()
    assert len({passage.page for passage in found}) == 5
    assert len(text) <= 16_000
    assert "secret" not in text
    for passage in found:
        assert f"a.pdf, page {passage.page}:\nHeading {passage.page - 1}\n" in text
        assert passage.text in text
    assert make().as_tool()(query="x").for_model() == "No passage was found."


def test_a_notebook_shows_text_as_text():
    html = make(("<i>.txt", "<script>alert(1)</script>")).search("alert")._repr_html_()
    assert "&lt;script&gt;" in html
    assert "<script>" not in html
    assert "<i>" not in html


def test_a_rerankers_order_is_final_everywhere():
    def shortest_first(query, texts):
        return [-len(text) for text in texts]

    index = make("Otters swim in rivers.", "Tax.", "Otters swim.", reranker=shortest_first)
    expected = ["Tax.", "Otters swim.", "Otters swim in rivers."]
    passages = index.search("otters in rivers")
    assert [passage.text for passage in passages] == expected
    assert 1 >= passages[0].score > passages[-1].score >= 0
    assert index.query_documents("otters in rivers")["documents"] == expected


@pytest.mark.parametrize("scores", [[1], None, [1, float("nan")], ["a", "b"]])
def test_a_rerankers_bad_result_is_named(scores):
    with pytest.raises(nc.ModelError, match="one number for each of the 2"):
        make("a cat", "a dog", reranker=lambda query, texts: scores).search("cat")


def test_documents_are_listed_and_read_by_page_within_a_filter():
    index = make(("notes.md", "# Otter notes\n" + prose("otter", 100)))
    index.add_documents(nc.Document.from_pages("pay.pdf", ["Salaries.", "", "Bonuses."]), metadata={"team": "hr"})
    assert [(r.source, r.pages, r.paged) for r in index.list_documents()] == [
        ("notes.md", 2, False),
        ("pay.pdf", 3, True),
    ]
    assert [record.title for record in index.list_documents("otter", 1)] == ["Otter notes"]
    assert [index.read_page("pay.pdf", page).text for page in (1, 2, 3)] == ["Salaries.", "", "Bonuses."]
    assert index.read_page("notes.md", 2).text.endswith("Sentence 99 is about the otter and little else.")
    with pytest.raises(nc.InputError, match="pages 1 to 3"):
        index.read_page("pay.pdf", 4)
    public = {"team": {"$ne": "hr"}}
    assert [record.source for record in index.list_documents("pay salaries", where=public)] == ["notes.md"]
    assert index.search("Pay salaries", where=public).files == []
    with pytest.raises(nc.InputError, match="no document"):
        index.read_page("pay.pdf", where=public)


def test_a_folder_gives_back_the_space_of_deleted_documents(tmp_path):
    def size():
        return sum(path.stat().st_size for path in tmp_path.iterdir())

    with make(store=tmp_path) as index:
        ids = index.add_documents([prose(f"word{n}", 10) for n in range(1000)])
        before = size()
        index.delete_documents(ids[:900])
        assert size() < before / 5
        assert "word950" in index.search("word950")[0].text


@pytest.mark.parametrize("path", [r"\\server\share\index", r"\\?\UNC\server\share\index"])
def test_a_windows_share_is_refused_with_advice(path):
    with pytest.raises(nc.InputError, match="database server"):
        make(store=path)


def test_a_folders_name_is_not_indexed_as_a_word(tmp_path):
    with pytest.raises(nc.InputError, match=r"sync\("):
        nc.vectorIndex(str(tmp_path))


def test_mentions_counts_a_words_passages_by_source():
    index = make(("otters.txt", prose("otter", 30)), ("zoo.txt", "An otter."), ("tax.txt", "Tax is due."))
    assert index.mentions("otter") == {"otters.txt": 3, "zoo.txt": 1}
    assert index.mentions("otter", where={"source": "zoo.txt"}) == {"zoo.txt": 1}


@pytest.mark.parametrize("share", [1.0, 0.5, 0.1])
def test_a_large_scan_finds_the_same_rows_as_sorting_them_all(share):
    random = np.random.default_rng(0)
    vectors = random.integers(-126, 127, (4000, 16)).astype(np.float32)
    vectors[:, 0] = 127  # So that the 8-bit form is exact.
    arrays = MemoryIndex()
    arrays.update([(0, len(vectors), entry_of("k", [""] * len(vectors), lazy=True).terms.to_bytes())], [])
    arrays.set_vectors(np.arange(len(vectors)), vectors)
    allowed = random.random(len(vectors)) < share
    products = vectors @ vectors[0]
    assert sorted(products[arrays.nearest(vectors[0], allowed, 10)]) == sorted(products[allowed])[-10:]
