"""Searching an index whose passages are not all embedded yet."""

import pytest

import nanochain as nc
from nanochain.search import ranking
from nanochain.search.stores.sqlite import SqliteStore
from nanochain.testing import FakeEmbedder


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "files"
    folder.mkdir()
    (folder / "a-log.txt").write_text("\n\n".join(f"Pump {n} was checked and passed." for n in range(1000, 1300)))
    (folder / "care.txt").write_text("Physicians treat illness in hospitals.")
    (folder / "roof.txt").write_text("The roof was mended in May.")
    return folder


def lazy_index(folder, **options):
    index = nc.vectorIndex(chunk_size=40, **options)
    index.sync(folder, lazy=True)
    return index


def test_a_search_embeds_only_its_shortlist_and_keeps_the_vectors(folder, tmp_path):
    with lazy_index(folder, store=tmp_path, embedder=FakeEmbedder()) as index:
        before = index.search("When was the roof mended?", 1)
        assert before[0].source == "roof.txt"
    with nc.vectorIndex(store=tmp_path, embedder=FakeEmbedder()) as index:
        assert 290 <= index.embed_pending() < 302
        assert index.embed_pending() == 0
        assert index.search("When was the roof mended?", 1) == before


def test_where_keywords_find_too_little_short_files_are_embedded_first(folder, monkeypatch):
    monkeypatch.setattr(ranking, "EMBEDDED_WITHOUT_KEYWORDS", 1)
    assert lazy_index(folder).search("I feel sick and want a doctor")[0].source == "care.txt"


def test_a_filter_bounds_what_is_embedded_and_found(folder):
    index = lazy_index(folder, embedder=FakeEmbedder())
    assert [passage.source for passage in index.search("zebra", where={"source": "care.txt"})] == ["care.txt"]
    assert index.embed_pending() == 301


def test_an_index_that_cannot_keep_vectors_is_still_searched(folder, monkeypatch):
    def refuse(*_):
        raise nc.StoreError("It is read-only.")

    index = lazy_index(folder, embedder=FakeEmbedder())
    monkeypatch.setattr(SqliteStore, "add_vectors", refuse)
    with pytest.warns(nc.NanochainWarning, match="read-only"):
        assert index.search("When was the roof mended?")[0].source == "roof.txt"


def test_a_question_that_keywords_cannot_answer_does_not_embed_a_tables_rows(tmp_path):
    (tmp_path / "trips.csv").write_text("Trip,Fare\n" + "".join(f"T{n},{n}\n" for n in range(1000)))
    index = lazy_index(tmp_path, embedder=FakeEmbedder())
    assert index.search("What did people pay on average?")[0].source == "trips.csv"
    assert len(index.embedder.embedded) < 5
