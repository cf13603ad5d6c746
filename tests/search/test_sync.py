import os
import shutil

import pytest

import nanochain as nc
from nanochain.search import sync
from nanochain.testing import FakeEmbedder


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "notes"
    (folder / "sub").mkdir(parents=True)
    (folder / "a.txt").write_text("apples")
    (folder / "sub" / "a.txt").write_text("bananas")
    return folder


@pytest.fixture
def index(folder):
    index = nc.vectorIndex(embedder=FakeEmbedder())
    assert index.sync(folder).added == ["a.txt", "sub/a.txt"]
    index.embedder.embedded.clear()
    return index


def texts(index):
    return sorted(index.query_documents("anything", 100)["documents"])


def test_only_what_changed_is_embedded(index, folder):
    (folder / "a.txt").write_text("apricots")
    (folder / "sub" / "a.txt").rename(folder / "b.txt")
    (folder / "photo.jpg").write_bytes(b"")
    report = index.sync(folder)
    assert (report.added, report.changed, report.removed) == (["b.txt"], ["a.txt"], ["sub/a.txt"])
    assert (report.skipped, list(report.reasons)) == (["photo.jpg"], ["photo.jpg"])
    assert index.embedder.embedded == ["apricots"]
    assert texts(index) == ["apricots", "bananas"]
    assert str(index.sync(folder)) == "0 added, 0 changed, 0 removed, 1 skipped, 0 failed, 2 unchanged"


def test_a_longer_file_embeds_only_its_new_passages(index, folder):
    paragraphs = [f"Paragraph {n}. " + "word " * 100 for n in range(4)]
    (folder / "a.txt").write_text("\n\n".join(paragraphs[:3]))
    index.sync(folder)
    index.embedder.embedded.clear()
    (folder / "a.txt").write_text("\n\n".join(paragraphs))
    index.sync(folder)
    assert index.embedder.embedded == [paragraphs[3].strip()]


def test_an_edit_that_keeps_the_size_and_time_is_noticed(index, folder):
    before = (folder / "a.txt").stat()
    (folder / "a.txt").write_text("grapes")
    os.utime(folder / "a.txt", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert index.sync(folder).changed == ["a.txt"]


def test_settled_files_are_not_read_again(folder, monkeypatch):
    monkeypatch.setattr(sync, "COARSEST_CLOCK_SECONDS", -1)
    index = nc.vectorIndex(embedder=FakeEmbedder())
    index.sync(folder)
    monkeypatch.delattr(sync, "_hash")
    assert index.sync(folder).unchanged == ["a.txt", "sub/a.txt"]


def test_new_metadata_applies_without_embedding(index, folder):
    assert index.sync(folder, metadata={"team": "red"}).changed == ["a.txt", "sub/a.txt"]
    assert index.embedder.embedded == []
    [passage] = index.search("fruit", where={"team": "red", "source": "sub/a.txt"})
    assert (passage.text, passage.id) == ("bananas", f"{folder.resolve().as_posix()}//sub/a.txt")


def test_it_removes_only_under_its_own_root(index, folder, tmp_path):
    other = shutil.copytree(folder, tmp_path / "notes2")
    index.sync(other)
    index.add_documents(["by hand"])
    shutil.rmtree(folder / "sub")
    assert index.sync(folder).removed == ["sub/a.txt"]
    assert texts(index) == ["apples", "apples", "bananas", "by hand"]


def test_a_subfolder_or_a_file_is_a_root_of_its_own(index, folder):
    index.sync(folder / "sub", metadata={"team": "red"})
    assert index.sync(folder / "a.txt").added == ["a.txt"]
    assert index.sync(folder).unchanged == ["a.txt", "sub/a.txt"]
    assert [p.text for p in index.search("fruit", where={"team": "red"})] == ["bananas"]


def test_a_missing_folder_removes_nothing(index, folder):
    shutil.rmtree(folder)
    with pytest.raises(nc.InputError, match="notes"):
        index.sync(folder)
    assert len(index) == 2


def test_a_failed_read_is_named_and_removes_nothing(index, folder):
    (folder / "bad.pdf").write_text("not a PDF")
    (folder / "a.txt").unlink()
    (folder / "a.txt").symlink_to(folder / "away")
    shutil.rmtree(folder / "sub")
    (folder / "sub").symlink_to(folder / "unmounted")
    (folder / "good.md").write_text("cherries")
    with pytest.warns(nc.NanochainWarning) as warned:
        report = index.sync(folder)
    assert (sorted(report.failed), report.removed) == (["a.txt", "bad.pdf", "sub"], [])
    assert any("bad.pdf" in str(warning.message) for warning in warned)
    assert texts(index) == ["apples", "bananas", "cherries"]


def test_a_file_is_found_by_its_name(index, folder):
    for name in ("acme_2020", "zenith_2020"):
        (folder / f"{name}.txt").write_text("Profit rose.")
    index.sync(folder)
    assert index.search("Zenith's profit")[0].source == "zenith_2020.txt"


def test_a_plain_sync_keeps_the_folders_metadata(tmp_path):
    index = nc.vectorIndex(embedder=FakeEmbedder())
    (tmp_path / "a.txt").write_text("Leave.")
    index.sync(tmp_path, metadata={"team": "hr"})
    (tmp_path / "b.txt").write_text("More leave.")
    assert index.sync(tmp_path).changed == []
    assert len(index.search("leave", where={"team": "hr"})) == 2
    assert index.sync(tmp_path, metadata={}).changed == ["a.txt", "b.txt"]
