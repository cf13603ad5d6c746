"""Whose file is it? No move, failure or overlap of syncs may leave access wider than the latest one says."""

import os
import shutil
import zipfile
from contextlib import suppress

import pytest

import nanochain as nc
from examples.dict_store import DictStore
from nanochain.loading import formats
from nanochain.search import folders
from nanochain.testing import FakeEmbedder
from tests.search.test_sync import make, make_zip, texts
from tests.support.databases import SERVERS
from tests.support.stores import failing, on, place  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore::nanochain.NanochainWarning")

HR, ALL = {"access": "hr"}, {"access": "all"}
UNREADABLE = bytes(range(256))


@pytest.fixture
def index():
    return nc.vectorIndex(embedder=FakeEmbedder())


class Interrupting(FakeEmbedder):
    """Runs a function once, when it is first asked for a vector."""

    def __init__(self, interruption):
        super().__init__()
        self.interruptions = [interruption]

    def embed(self, texts):
        while self.interruptions:
            self.interruptions.pop()()
        return super().embed(texts)


def labels(index):
    return {record.source: record.metadata.get("access") for record in index.list_documents()}


@pytest.mark.parametrize("metadata", [None, {"tenant": "a"}, {"tenant": "b"}])
@pytest.mark.parametrize("copy", [shutil.copy2, os.link, os.rename])
def test_equal_files_carry_no_document_and_no_metadata_to_another_folder(index, tmp_path, metadata, copy):
    first, second = make(tmp_path / "a", terms="Pay on time.", logo="ACME", pay="A's wages"), make(tmp_path / "b")
    for name in ("terms.txt", "logo.txt") * (copy is os.link):
        copy(first / name, second / name)
    index.sync(first, metadata={"tenant": "a"})
    for name in ("terms.txt", "logo.txt") * (copy is not os.link):
        copy(first / name, second / name)
    first.rename(tmp_path / "archive")
    (second / "pay.txt").write_bytes(UNREADABLE)
    index.embedder.embedded.clear()

    report = index.sync(second, metadata=metadata)
    assert (report.moved_from, report.failed, report.stale, index.embedder.embedded) == (None, ["pay.txt"], [], [])
    stored = index._store.list_records(str(second))
    assert [(record.file, record.metadata) for record in stored] == [
        ("logo.txt", metadata or {}),
        ("terms.txt", metadata or {}),
    ]
    assert len(index) == 5


def test_a_reused_inode_number_proves_nothing(index, tmp_path, monkeypatch):
    monkeypatch.setattr(folders, "directory_of", lambda root: "1:2:.")
    shared = make(tmp_path / "shared", terms="Pay on time.") / "terms.txt"
    for name, metadata in (("a", HR), ("b", None)):
        (make(tmp_path / name, logo="ACME") / "terms.txt").symlink_to(shared)
        assert index.sync(tmp_path / name, metadata=metadata, follow_links=True).moved_from is None
        shutil.rmtree(tmp_path / name)
    assert labels(index) == {"logo.txt": "hr", "terms.txt": "hr", "b/logo.txt": None, "b/terms.txt": None}


@on("folder", *SERVERS)
def test_a_renamed_directory_or_parent_is_known_by_its_entries(place, tmp_path):  # noqa: F811
    index, old = place.open(), tmp_path / "old é" / "docs"
    make(old / "sub", a="apples")
    index.sync(old, metadata=HR)
    index.sync(make(old.parent, b="bananas") / "b.txt", metadata=ALL)
    new = old.parent.rename(tmp_path / "new")
    assert (index.sync(new / "docs").moved_from, index.sync(new / "b.txt").moved_from) == (old, old.parent / "b.txt")
    assert (index.folders(), labels(index)) == ([new / "b.txt", new / "docs"], {"sub/a.txt": "hr", "b.txt": "all"})


def test_moved_from_names_a_synced_folder_and_may_be_repeated(index, tmp_path):
    old, new = make(tmp_path / "old", a="apples", b="bananas"), make(tmp_path / "new", a="apples")
    index.sync(old, metadata=HR)
    with pytest.raises(nc.InputError, match="typo is not a synced folder"):
        index.sync(new, moved_from=tmp_path / "typo")
    (new / "b.txt").write_bytes(UNREADABLE)
    for moved_from in (old, None):
        assert index.sync(new, moved_from=old).moved_from == moved_from
        assert (index.folders(), labels(index)) == ([new], {"a.txt": "hr", "b.txt": "hr"})


def test_a_repointed_link_keeps_no_version_from_its_earlier_target(index, tmp_path):
    link = tmp_path / "current"
    link.symlink_to(make(tmp_path / "a", terms="Pay on time.", pay="A's wages"))
    index.sync(link)
    link.unlink()
    link.symlink_to(make(tmp_path / "b", terms="Pay on time."))
    (link / "pay.txt").write_bytes(UNREADABLE)
    assert (index.sync(link).failed, texts(index)) == (["pay.txt"], ["Pay on time."])


CHANGES = {
    "deleted": lambda folder: (folder / "pay.txt").unlink(),
    "edited": lambda folder: make(folder, pay="Removed."),
    "unreadable": lambda folder: (folder / "pay.txt").write_bytes(UNREADABLE),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("metadata", [ALL, lambda path: ALL], ids=["dict", "function"])
def test_wider_access_never_reaches_an_earlier_version_though_the_embedder_fails(index, tmp_path, change, metadata):
    make_zip(make(tmp_path, pay="Secret wages.", terms="Pay on time.") / "box.zip", memo="Memo.", bonus="Secret bonus.")
    index.sync(tmp_path, metadata=HR)
    CHANGES[change](tmp_path)
    make_zip(make(tmp_path, new="Cherries.") / "box.zip", memo="Memo.")
    index.embedder.embed = failing(ConnectionError())
    with pytest.raises(ConnectionError):
        index.sync(tmp_path, metadata=metadata)
    del index.embedder.embed
    assert "Secret" not in str(texts(index))
    assert set(labels(index).values()) == {"all"}
    index.embedder.embedded.clear()
    index.sync(tmp_path, metadata=metadata)
    assert "Memo." in texts(index) and "Memo." not in index.embedder.embedded


@pytest.mark.parametrize("error", [nc.StoreError("The server is down."), KeyboardInterrupt()])
def test_documents_that_could_not_be_given_their_metadata_are_removed(index, tmp_path, monkeypatch, error):
    index.sync(make(tmp_path, pay="wages"), metadata=ALL)
    with monkeypatch.context() as patch, pytest.raises(type(error)):
        patch.setattr(index._store, "write", failing(error))
        index.sync(tmp_path, metadata=lambda path: HR)
    assert len(index) == 0
    with pytest.raises(nc.InputError, match="pass metadata= again"):
        index.sync(tmp_path)
    assert index.sync(tmp_path, metadata=lambda path: HR).added == index.sync(tmp_path).unchanged == ["pay.txt"]


@on("folder", *SERVERS)
@pytest.mark.parametrize("during", ["function", "embedding"])
def test_of_two_overlapping_syncs_the_later_one_decides(place, tmp_path, during):  # noqa: F811
    later, folder = place.open(), make(tmp_path / "docs", a="apples", b="bananas")
    later.sync(folder, metadata=lambda path: HR)
    make(folder, c="cherries")
    slow = Interrupting(lambda: later.sync(folder, metadata=lambda path: HR))

    def wide(path):
        if during == "function":
            slow.embed(["now"])
        return ALL

    assert "stopped early" in place.open(slow).sync(folder, metadata=wide).notes[0]
    assert labels(later) == {"a.txt": "hr", "b.txt": "hr", "c.txt": "hr"}


def test_a_store_without_locks_takes_back_a_write_that_was_overtaken(tmp_path):
    class Slow(DictStore):
        def write(self, entries):
            if entries[0].record.metadata == ALL:
                nc.vectorIndex(store=self, embedder=FakeEmbedder()).sync(tmp_path, metadata=lambda path: HR)
            super().write(entries)

    index = nc.vectorIndex(store=Slow(), embedder=FakeEmbedder())
    index.sync(make(tmp_path, pay="wages"), metadata=lambda path: ALL)
    assert texts(index, ALL) == []


@pytest.mark.parametrize("change", ["excluded", "dropped", "deleted", "edited"])
def test_a_slow_sync_does_not_bring_back_what_a_later_one_left_out(tmp_path, change):
    later, folder = nc.vectorIndex(store=tmp_path / "index", embedder=FakeEmbedder()), tmp_path / "docs"

    def meanwhile():
        with suppress(KeyError):
            CHANGES[change](folder)
        later.sync(folder, exclude="pay.txt" if change == "excluded" else None)
        if change == "dropped":
            later.remove_folder(folder)

    nc.vectorIndex(store=tmp_path / "index", embedder=Interrupting(meanwhile)).sync(make(folder, pay="Secret wages."))
    assert texts(later) == ["Removed."] * (change == "edited")


def test_two_syncs_that_agree_both_finish(tmp_path):
    other, folder = (
        nc.vectorIndex(store=tmp_path / "index", embedder=FakeEmbedder()),
        make(tmp_path / "docs", a="apples"),
    )
    slow = Interrupting(lambda: other.sync(folder, metadata=lambda path: HR))
    report = nc.vectorIndex(store=tmp_path / "index", embedder=slow).sync(folder, metadata=lambda path: HR)
    assert (report.added, report.notes, labels(other)) == (["a.txt"], [], {"a.txt": "hr"})


@pytest.mark.parametrize("where", [ALL, {"access": {"$ne": "hr"}}, {"folders": {"$not_contains": "hr"}}])
def test_a_report_within_a_filter_names_only_what_passes_it(index, tmp_path, where):
    def by_folder(path):
        return HR if path.parts[0] == "hr" else ALL

    for folder in (make(tmp_path / "hr", good="Text."), make(tmp_path / "public", good="Text.")):
        (folder / "bad.txt").write_bytes(UNREADABLE)
        (folder / "song.mp3").write_bytes(b"")
        with zipfile.ZipFile(folder / "box.zip", "w") as box:
            box.writestr("x.txt", "xigua")
            box.writestr("broken.pdf", "not a PDF")
    (tmp_path / "hr" / "drive").symlink_to(tmp_path / "away")
    for _ in range(2):
        report = index.sync(tmp_path, metadata=by_folder)
        shown = report.within(where)
        assert (shown.failed, shown.skipped, len(shown.notes)) == (["public/bad.txt"], ["public/song.mp3"], 1)
        assert "hr/" not in f"{shown!r} {shown.unchanged} {shown.reasons} {shown.notes}"
    assert report.within(None) is report and len(report.failed) == 3


def test_an_earlier_version_is_marked_as_stale_until_the_file_can_be_read(index, tmp_path):
    index.sync(make(tmp_path, pay="wages"))
    CHANGES["unreadable"](tmp_path)
    report = index.sync(tmp_path)
    assert (report.stale, index.list_documents()[0].stale) == (["pay.txt"], report.reasons["pay.txt"])
    assert (index.sync(make(tmp_path, pay="wages")).stale, index.list_documents()[0].stale) == ([], "")


def test_a_member_that_could_not_be_read_just_then_is_read_by_the_next_sync(index, tmp_path, monkeypatch):
    def sync(version, reader):
        readers[:] = [reader]
        if version:
            with zipfile.ZipFile(tmp_path / "box.zip", "w") as box:
                box.writestr("a.txt", f"a{version}")
                box.writestr("b.odd", f"b{version}")
        index.sync(tmp_path)
        return texts(index), [record.source for record in index.list_documents() if record.stale]

    readers, broken = [], failing(OSError(28, "No space left on device"))
    monkeypatch.setitem(formats.custom_readers, ".odd", lambda data, name: readers[0](data))
    assert [sync(1, broken), sync(None, bytes.decode)] == [(["a1"], []), (["a1", "b1"], [])]
    assert [sync(2, broken), sync(None, bytes.decode)] == [(["a2", "b1"], ["box.zip/b.odd"]), (["a2", "b2"], [])]
    assert index.sync(tmp_path).unchanged == ["box.zip"]


def test_a_zip_may_hold_both_a_zip_and_a_folder_of_its_name(index, tmp_path):
    make_zip(tmp_path / "in.zip", x="inner")
    with zipfile.ZipFile(make(tmp_path / "docs") / "box.zip", "w") as box:
        box.write(tmp_path / "in.zip", "in.zip")
        box.writestr("in.zip/x.txt", "outer")
    assert index.sync(tmp_path / "docs").added == index.sync(tmp_path / "docs").unchanged == ["box.zip"]
    originals = [folders.original_of(record).read() for record in index.list_documents()]
    assert (texts(index), sorted(originals)) == (["inner", "outer"], [b"inner", b"outer"])


@on("memory", "postgres", "redis")
def test_a_tenants_sync_reads_nothing_of_the_other_tenants(place, tmp_path, monkeypatch):  # noqa: F811
    index, rows = place.open(), []

    def counting(method):
        return lambda *arguments, **options: rows.append(len(found := method(*arguments, **options))) or found

    for name in ("folders", "folders_mentioning", "list_records"):
        monkeypatch.setattr(index._store, name, counting(getattr(index._store, name)))
    totals = []
    for tenant in range(8):
        make_zip(make(tmp_path / str(tenant) / "docs", terms="Pay on time.") / "box.zip", memo="Memo.")
        rows.clear()
        for _ in range(2):
            index.sync(tmp_path / str(tenant) / "docs", metadata={"tenant": tenant})
        totals.append(sum(rows))
    assert totals[-1] == totals[2]
