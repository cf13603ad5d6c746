import json
import os
import shutil
import subprocess
import sys

import pytest

import nanochain as nc
from nanochain.search.stores import sqlite
from nanochain.search.stores.arrays import MemoryIndex
from tests.search.durable_worker import Embedder
from tests.support.forking import in_children

pytestmark = pytest.mark.filterwarnings("error::nanochain.errors.NanochainWarning")
COUNT = 1100  # Enough for Chroma to write its graph to disk.


def opened(folder, engine="chroma"):
    return nc.vectorIndex(store=folder, embedder=Embedder(), engine=engine, keyword_weight=0)


def manifest(folder):
    return json.loads((folder / "documents.chroma" / "manifest.json").read_text())


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    with opened(folder) as index:
        texts = [f"w{n}" for n in range(COUNT)]
        index.add_documents(texts, ids=texts, metadata=[{"n": n} for n in range(COUNT)])
    return folder


@pytest.fixture
def folder(built, tmp_path):
    return shutil.copytree(built, tmp_path / "index")


def test_chroma_serves_the_search_and_is_not_rebuilt_on_opening(folder, monkeypatch):
    compared = []
    nearest = MemoryIndex.nearest
    monkeypatch.setattr(MemoryIndex, "nearest", lambda *a: compared.append(a[2].sum()) or nearest(*a))
    build = manifest(folder)["build"]
    for text in ("new", "newer"):
        with opened(folder) as index:
            assert index.search("w77")[0].id == "w77"
            index.add_documents([text])
            assert index.search(text)[0].text == text
    assert max(compared) < COUNT / 2
    assert manifest(folder)["build"] == build
    assert manifest(folder)["checksums"]


@pytest.mark.parametrize("where", [None, {"n": {"$gte": 500}}, {"n": {"$in": [3, 900]}}])
def test_both_engines_agree(folder, where):
    with opened(folder) as approximate, opened(folder, "exact") as exact:
        assert approximate.search("w900 w5", where=where) == exact.search("w900 w5", where=where)


@pytest.mark.parametrize("pattern", ["*/*/data_level0.bin", "*/*/*", "*/chroma.sqlite3", "manifest.json"])
@pytest.mark.parametrize("damage", ["deleted", "overwritten"])
def test_lost_or_damaged_files_are_rebuilt(folder, pattern, damage):
    build = manifest(folder)["build"]
    paths = list((folder / "documents.chroma").glob(pattern))
    assert paths
    for path in paths:
        path.unlink() if damage == "deleted" else path.write_bytes(b"\xff" * path.stat().st_size)
    with opened(folder) as index:
        assert index.search("w77")[0].id == "w77"
    assert (manifest(folder)["rows"], manifest(folder)["build"] != build) == (COUNT, True)


def test_it_is_rebuilt_once_most_rows_are_deleted(folder):
    with opened(folder) as index:
        index.delete_documents([f"w{n}" for n in range(600)])
        assert index.search("w700")[0].id == "w700"
        assert "w77" not in index.query_documents("w77")["ids"]
    assert manifest(folder)["rows"] == COUNT - 600


def test_it_is_rebuilt_when_the_sqlite_file_is_restored_from_a_backup(folder, built):
    with opened(folder) as index:
        index.add_documents(["lost1", "lost2"])
    shutil.copy(built / "documents.ledger.sqlite3", folder)
    with opened(folder) as index:
        index.add_documents(["later"])
        assert index.search("later")[0].text == "later"
    assert manifest(folder)["rows"] == COUNT + 1


def test_if_chroma_cannot_work_the_sqlite_file_answers(folder):
    shutil.rmtree(folder / "documents.chroma")
    (folder / "documents.chroma").write_text("a file in the way")
    with opened(folder) as index:
        with pytest.warns(nc.NanochainWarning, match="Nothing is lost"):
            assert index.search("w77")[0].id == "w77"
        assert index.search("w78")[0].id == "w78"


def test_a_growing_index_turns_to_chroma(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "MOST_SCANNED_NUMBERS", 25)
    with opened(tmp_path, "auto") as index:
        index.add_documents(["one"])
        assert index.search("one")
        assert not (tmp_path / "documents.chroma").exists()
        index.add_documents(["two"])
        assert index.search("two")[0].text == "two"
    assert manifest(tmp_path)["rows"] == 2


def test_a_small_index_never_imports_chroma(folder):
    script = (
        "import sys, nanochain as nc; from tests.search.durable_worker import Embedder;"
        "assert nc.vectorIndex.load(sys.argv[1], embedder=Embedder()).search('w1');"
        "assert 'chromadb' not in sys.modules"
    )
    root = __file__.removesuffix("test_chroma_index.py") + "../.."
    subprocess.run([sys.executable, "-c", script, folder], check=True, cwd=root)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="This system has no fork.")
def test_a_child_forked_after_chroma_has_started_can_search_and_write(folder):
    def use(_):
        index.add_documents(["new"])
        assert [index.search(text)[0].text for text in ("w77", "new")] == ["w77", "new"]

    with opened(folder) as index:
        assert index.search("w77")[0].id == "w77"
        in_children(use)
        assert index.search("new")[0].text == "new"
