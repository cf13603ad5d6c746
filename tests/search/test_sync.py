import os
import shutil
import time
import zipfile
from datetime import date
from pathlib import Path

import fsspec
import pytest

import nanochain as nc
from nanochain.loading import formats
from nanochain.search.folders import original_of, stat_files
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


@pytest.fixture
def opened(folder, monkeypatch):
    """The names of the folder's files that are opened from now on."""
    names, real_open = [], Path.open

    def spy(path, *arguments, **options):
        if path.is_relative_to(folder) and path.suffix:
            names.append(path.name)
        return real_open(path, *arguments, **options)

    monkeypatch.setattr(Path, "open", spy)
    return names


@pytest.fixture
def mounted(monkeypatch):
    """The folders that count as mount points, since a test cannot mount a drive."""
    mounts = set()
    monkeypatch.setattr(os.path, "ismount", lambda path: Path(path) in mounts)
    return mounts


def texts(index, where=None):
    return sorted(index.query_documents("anything", 100, where=where)["documents"])


def sources(index, where=None):
    return sorted(passage.source for passage in index.search("anything", 100, where=where))


def make(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / f"{name}.txt").write_text(text)
    return folder


def make_zip(path, **files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, text in files.items():
            archive.writestr(f"{name}.txt", text)


def test_only_what_changed_is_embedded(index, folder):
    (folder / "a.txt").write_text("apricots")
    (folder / "sub" / "a.txt").rename(folder / "b.txt")
    (folder / "song.mp3").write_bytes(b"")
    report = index.sync(folder)
    assert (report.added, report.changed, report.removed) == (["b.txt"], ["a.txt"], ["sub/a.txt"])
    assert (report.skipped, list(report.reasons)) == (["song.mp3"], ["song.mp3"])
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


def test_a_touched_file_is_opened_once_and_then_never(index, folder, opened):
    index.sync(folder)
    assert opened == []
    os.utime(folder / "a.txt", (1_600_000_000, 1_600_000_000))
    for _ in range(3):
        assert index.sync(folder).unchanged == ["a.txt", "sub/a.txt"]
    assert (opened, index.embedder.embedded) == (["a.txt"], [])
    assert texts(index, {"modified": {"$lt": date(2021, 1, 1)}}) == ["apples"]


def test_where_times_are_whole_seconds_a_recent_file_is_not_trusted_by_its_stamp(tmp_path):
    path = tmp_path / "a.txt"
    path.write_text("apples")
    os.utime(path, (int(time.time()),) * 2)
    assert stat_files({"a.txt": path})[0]["a.txt"].stamp == ""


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


def test_an_unreadable_file_does_not_keep_wider_access(index, folder):
    index.sync(folder, metadata={"access": "public"})
    (folder / "a.txt").unlink()
    (folder / "a.txt").symlink_to(folder / "away")
    with pytest.warns(nc.NanochainWarning, match="earlier version"):
        index.sync(folder, metadata={"access": "private"})
    assert texts(index, {"access": "public"}) == []
    (folder / "a.txt").unlink()
    make(folder, a="apricots")
    index.sync(folder)
    assert texts(index, {"access": "private"}) == ["apricots", "bananas"]


def test_narrower_access_holds_though_the_sync_is_interrupted(index, folder, monkeypatch):
    index.sync(folder, metadata={"access": "public"})
    make(folder, a="apricots")
    monkeypatch.setattr(index.embedder, "embed", lambda texts: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        index.sync(folder, metadata={"access": "private"})
    assert [record.metadata for record in index._store.list_records()] == [{"access": "private"}] * 2


def test_an_emptied_folder_answers_nothing_and_keeps_its_metadata(index, folder):
    index.sync(folder, metadata={"access": "private"})
    for path in folder.rglob("*.txt"):
        path.unlink()
    assert (index.sync(folder).removed, texts(index)) == (["a.txt", "sub/a.txt"], [])
    index.sync(make(folder, new="cherries"))
    assert texts(index, {"access": "private"}) == ["cherries"]


def test_true_is_not_the_same_metadata_as_one(index, folder):
    index.sync(folder, metadata={"open": 1})
    index.sync(folder, metadata={"open": True})
    assert texts(index, {"open": True}) == ["apples", "bananas"]


def test_metadata_can_be_a_function_of_the_path(index, folder):
    def by_team(path):
        return {"team": path.parent.name or "all"}

    index.sync(folder, metadata=by_team)
    assert texts(index, {"team": "sub"}) == ["bananas"]
    make(folder / "sub", a="blueberries", new="secret")
    with pytest.warns(nc.NanochainWarning, match="Pass metadata= again"):
        assert index.sync(folder).failed == ["sub/new.txt"]
    assert (texts(index, {"team": "sub"}), texts(index, {"team": {"$ne": "sub"}})) == (["blueberries"], ["apples"])
    assert index.sync(folder, metadata=by_team).added == ["sub/new.txt"]


def test_a_bad_metadata_function_changes_nothing(index, folder):
    index.sync(folder, metadata={"team": "red"})
    with pytest.raises(nc.InputError, match="must be a dict"):
        index.sync(folder, metadata=str)
    index.sync(make(folder, b="cherries"))
    assert len(texts(index, {"team": "red"})) == 3


@pytest.mark.parametrize("copied", [False, True])
def test_a_moved_folder_is_recognised(tmp_path, copied):
    index = nc.vectorIndex(embedder=FakeEmbedder())
    old, new = make(tmp_path / "old", a="apples", b="bananas", c="cherries"), tmp_path / "new"
    index.sync(old, metadata={"team": "red"})
    index.embedder.embedded.clear()
    if copied:
        shutil.copytree(old, new)
        shutil.rmtree(old)
    else:
        old.rename(new)
    (make(new, a="apricots") / "b.txt").unlink()
    report = index.sync(new, moved_from=old) if copied else index.sync(new)
    assert (report.changed, report.removed, report.unchanged) == (["a.txt"], ["b.txt"], ["c.txt"])
    assert (report.moved_from, index.folders(), index.embedder.embedded) == (old, [new], ["apricots"])
    assert texts(index) == texts(index, {"team": "red"}) == ["apricots", "cherries"]
    assert sources(index) == ["a.txt", "c.txt"]


def test_a_move_that_was_interrupted_is_finished(index, folder, tmp_path, monkeypatch):
    new = folder.rename(tmp_path / "new")
    with monkeypatch.context() as patch:
        patch.setattr(index._store, "delete", lambda ids: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            index.sync(new)
    index.sync(new)
    assert (texts(index), index.folders()) == (["apples", "bananas"], [new])


def test_a_folder_that_is_away_is_not_taken_for_another_with_a_file_in_common(tmp_path):
    index = nc.vectorIndex(embedder=FakeEmbedder())
    index.sync(make(tmp_path / "away", licence="MIT", a="apples"), metadata={"access": "public"})
    shutil.rmtree(tmp_path / "away")
    index.sync(make(tmp_path / "other", licence="MIT", b="bananas"))
    assert (len(index), texts(index, {"access": "public"})) == (4, ["MIT", "apples"])


def test_another_customers_copy_of_the_same_files_removes_nothing(tmp_path):
    index = nc.vectorIndex(embedder=FakeEmbedder())
    index.sync(make(tmp_path / "upload1", terms="Pay on time."), metadata={"customer": 1})
    shutil.rmtree(tmp_path / "upload1")
    with pytest.warns(nc.NanochainWarning, match="remove_folder"):
        index.sync(make(tmp_path / "upload2", terms="Pay on time."), metadata={"customer": 2})
    assert texts(index, {"customer": 1}) == texts(index, {"customer": 2}) == ["Pay on time."]


@pytest.mark.parametrize("first_is_also_synced_by_name", [False, True])
def test_a_repointed_link_serves_only_its_new_folder(tmp_path, first_is_also_synced_by_name):
    index = nc.vectorIndex(embedder=FakeEmbedder())
    first, second = make(tmp_path / "v1", a="apples"), make(tmp_path / "v2", b="bananas")
    link = tmp_path / "current"
    link.symlink_to(first)
    index.sync(link, metadata={"team": "red"})
    if first_is_also_synced_by_name:
        index.sync(first)
    for target, text in [(second, "bananas"), (first, "apples"), (second, "bananas")]:
        link.unlink()
        link.symlink_to(target)
        index.sync(link)
        assert texts(index) == texts(index, {"team": "red"})
        assert set(texts(index)) == {text} | ({"apples"} if first_is_also_synced_by_name else set())


def test_an_unmounted_drive_loses_nothing(tmp_path, mounted):
    index = nc.vectorIndex(embedder=FakeEmbedder())
    drive = make(tmp_path / "drive", a="apples")
    mounted.add(drive)
    index.sync(drive)
    backup = drive.rename(tmp_path / "backup")
    mounted.clear()
    with pytest.warns(nc.NanochainWarning, match="not there now"):
        index.sync(backup)
    drive.mkdir()
    with pytest.raises(nc.InputError, match="not mounted"):
        index.sync(drive)
    assert texts(index) == ["apples", "apples"]


def test_a_drive_inside_the_folder_may_be_unmounted(tmp_path, mounted):
    index = nc.vectorIndex(embedder=FakeEmbedder())
    drive = make(tmp_path / "drive", a="apples")
    mounted.add(drive)
    index.sync(tmp_path)
    (drive / "a.txt").unlink()
    mounted.clear()
    for _ in range(2):
        with pytest.warns(nc.NanochainWarning, match="not mounted"):
            assert index.sync(tmp_path).failed == ["drive"]
    assert texts(index) == ["apples"]
    drive.rmdir()
    assert index.sync(tmp_path).removed == ["drive/a.txt"]


def test_a_folder_can_be_dropped(index, folder, tmp_path):
    index.sync(other := make(tmp_path / "other", c="cherries"))
    shutil.rmtree(folder)
    assert index.folders() == [folder, other]
    assert index.remove_folder(folder) == 2
    assert (index.folders(), texts(index)) == ([other], ["cherries"])
    with pytest.raises(nc.InputError, match="not a synced folder"):
        index.remove_folder(folder)


def test_files_of_one_name_have_distinct_citations(tmp_path):
    index = nc.vectorIndex(embedder=FakeEmbedder())
    folders = [make(tmp_path / name, policy=name) for name in ("hr/docs", "legal/docs", "sales/docs")]
    for folder in folders:
        make_zip(folder / "old.zip", memo="memo")
    for _ in range(2):
        for folder in folders:
            index.sync(make(folder, policy=str(time.time())))
        assert sources(index, {"source": "policy.txt"}) == ["docs/policy.txt", "policy.txt", "sales/docs/policy.txt"]
        assert len(set(sources(index))) == 6
    assert sources(index, {"source": "docs/policy.txt"}) == ["docs/policy.txt"]


def test_links_that_lead_out_and_hidden_files_are_left_out(index, folder, tmp_path):
    (folder / "out.txt").symlink_to(make(tmp_path / "private", pay="salaries") / "pay.txt")
    (folder / ".env.txt").write_text("settings")
    assert index.sync(folder, follow_links=True).added == ["out.txt"]
    report = index.sync(folder)
    assert (report.skipped, report.removed, texts(index)) == (["out.txt"], ["out.txt"], ["apples", "bananas"])
    assert "follow_links" in report.reasons["out.txt"]


def test_a_file_that_now_holds_a_key_is_removed(index, folder):
    (folder / "config.yaml").write_text("name: shop")
    index.sync(folder)
    (folder / "config.yaml").write_text("key: |\n  -----BEGIN " + "PRIVATE KEY-----\n  " + "MIIEvQIBADANBgkq" * 8)
    report = index.sync(folder)
    assert (report.skipped, report.removed) == (["config.yaml"], ["config.yaml"])


def test_the_read_options_apply(index, folder):
    assert index.sync(folder, exclude="sub/").removed == ["sub/a.txt"]
    (folder / "a.txt").write_bytes("Цена".encode("cp1251"))
    index.sync(folder, encoding="cp1252", include="/a.txt")
    index.sync(folder, encoding="cp1251", include="/a.txt")
    assert texts(index) == ["Цена"]


def test_a_newer_reader_reads_the_files_again_and_embeds_nothing_twice(index, folder, monkeypatch):
    monkeypatch.setattr(formats, "READER_VERSION", formats.READER_VERSION + 1)
    assert (index.sync(folder).changed, index.embedder.embedded) == (["a.txt", "sub/a.txt"], [])
    assert index.sync(folder).changed == []


def test_the_files_in_a_zip_follow_it(index, folder):
    make_zip(folder / "box.zip", x="xigua", y="yuzu")
    assert index.sync(folder).added == ["box.zip"]
    assert sources(index, {"folders": {"$contains": "box.zip"}}) == ["box.zip/x.txt", "box.zip/y.txt"]
    assert texts(index, {"source": {"$ne": "box.zip"}}) == ["apples", "bananas"]
    index.delete_documents([f"{folder}//box.zip/y.txt"])  # as if a sync had stopped before it
    assert (index.sync(folder).changed, len(index)) == (["box.zip"], 4)
    make_zip(folder / "box.zip", x="xigua", z="ziziphus")
    index.sync(folder)
    assert texts(index, {"source": "box.zip"}) == ["xigua", "ziziphus"]
    (folder / "box.zip").unlink()
    make(folder / "box.zip", x="unpacked")
    assert (index.sync(folder).removed, texts(index)) == (["box.zip"], ["apples", "bananas", "unpacked"])


@pytest.mark.filterwarnings("error")
def test_what_a_reader_left_out_is_reported_until_the_file_changes(index, folder, tmp_path):
    def make_box(folder):
        with zipfile.ZipFile(folder / "box.zip", "w") as box:
            box.writestr("x.txt", "xigua")
            box.writestr("broken.pdf", "not a PDF")
        with pytest.warns(nc.NanochainWarning, match="broken.pdf") as caught:
            [note] = index.sync(folder).notes
        assert caught[0].filename == __file__
        return note

    note = make_box(folder)
    assert index.sync(folder).notes == [note]
    moved = folder.rename(tmp_path / "moved")
    assert index.sync(moved).notes == [note]
    make_zip(moved / "box.zip", x="xigua")
    assert index.sync(moved).notes == []
    make_box(moved)
    (moved / "box.zip").unlink()
    assert index.sync(moved).notes == []


def test_a_file_with_no_text_is_reported_each_time_but_read_once(index, folder, opened):
    make_zip(folder / "box.zip")
    for _ in range(2):
        opened.clear()
        with pytest.warns(nc.NanochainWarning, match="box.zip"):
            assert index.sync(folder).failed == ["box.zip"]
    assert opened == []


def test_a_lazy_sync_embeds_nothing_and_a_plain_one_finishes_its_own_folder(folder, tmp_path):
    index = nc.vectorIndex(embedder=FakeEmbedder())
    index.sync(folder, lazy=True)
    index.sync(make(tmp_path / "other", c="cherries"), lazy=True)
    assert (len(index), index.embedder.embedded) == (3, [])
    index.sync(folder)
    assert (sorted(index.embedder.embedded), index.embed_pending()) == (["apples", "bananas"], 1)


def test_auto_embeds_a_small_folder_and_not_a_large_one(folder):
    index = nc.vectorIndex(embedder=FakeEmbedder(), chunk_size=50)
    index.sync(folder, lazy="auto")
    assert index.embed_pending() == 0
    index.sync(make(folder, long=" ".join(f"word{n}" for n in range(5000))), lazy="auto")
    assert index.embed_pending() > 600


def test_metadata_that_python_takes_as_equal_is_still_a_change(index, folder):
    index.sync(folder, metadata={"level": 1})
    index.sync(folder, metadata={"level": True})
    index.sync(folder)
    assert [record.metadata["level"] is True for record in index.list_documents()] == [True, True]


def test_a_slow_sync_does_not_undo_access_that_another_narrows_meanwhile(folder, tmp_path):
    other = nc.vectorIndex(store=tmp_path / "index", embedder=FakeEmbedder())
    other.sync(folder, metadata={"access": "public"})
    (folder / "new.txt").write_text("cherries")
    (folder / "blank.zip").write_bytes(b"PK\x05\x06" + bytes(18))  # It gives the slow sync something to save.

    class Slow(FakeEmbedder):
        def embed(self, texts):
            if "cherries" in texts:
                other.sync(folder, metadata={"access": "private"})
            return super().embed(texts)

    slow = nc.vectorIndex(store=tmp_path / "index", embedder=Slow())
    for index in (slow, other):
        with pytest.warns(nc.NanochainWarning, match="blank.zip"):
            index.sync(folder)
        assert [record.metadata["access"] for record in index.list_documents()] == ["private"] * 3


def test_many_files_with_one_problem_share_a_warning(index, folder):
    names = [f"bad{number}.docx" for number in range(8)]
    for name in names:
        (folder / name).write_bytes(b"\0\1\2")
    with pytest.warns(nc.NanochainWarning) as caught:
        assert index.sync(folder).failed == names
    assert len(caught) == 4
    assert all(name in " ".join(str(each.message) for each in caught) for name in names)


def test_files_whose_encoding_is_guessed_share_one_warning(index, folder):
    for number in range(5):
        (folder / f"old{number}.txt").write_bytes("Le café est fermé, désolé.".encode("cp1252"))
    with pytest.warns(nc.NanochainWarning) as caught:
        index.sync(folder)
    [message] = [str(warning.message) for warning in caught]
    assert "old0.txt" in message and "old4.txt" in message and "encoding=" in message


def test_each_message_of_a_mailbox_is_a_document_with_its_date_and_people(index, folder):
    def add(number):
        with (folder / "inbox.mbox").open("a") as mbox:
            mbox.write(
                f"From ann@example.com Mon Mar  2 09:00:00 2026\nFrom: Ann <ann@example.com>\nTo: bo@example.com\n"
                f"Date: Mon, 0{number} Mar 2026 09:00:00 +0100\nSubject: Order {number}\n\nText {number}.\n\n"
            )
        index.embedder.embedded.clear()
        index.sync(folder)

    for number in (1, 2, 3):
        add(number)
    assert len(index.embedder.embedded) == 1
    first, _, _ = sorted(index.list_documents(where={"source": "inbox.mbox"}), key=lambda record: record.title)
    people = {"sender": "Ann <ann@example.com>", "recipients": ["bo@example.com"]}
    assert (first.title, first.mail) == ("Order 1", {"date": "2026-03-01T09:00:00+01:00", **people})


def test_the_rows_of_a_large_table_are_neither_stored_nor_embedded(index, folder):
    (folder / "orders.csv").write_text("Order,Total\n" + "".join(f"A{number},{number}\n" for number in range(20_000)))
    index.sync(folder)
    assert len(index.embedder.embedded) == index.list_documents(where={"source": "orders.csv"})[0].passages <= 2


def test_a_record_leads_to_its_original_while_that_is_unchanged(index, folder):
    index.sync(folder / "sub" / "a.txt", encoding="cp1252")
    index.add_documents(["by hand"])
    *originals, by_hand = map(original_of, index.list_documents())
    assert ([each.read() for each in originals], by_hand) == ([b"apples", b"bananas", b"bananas"], None)
    assert [each.encoding for each in originals] == [None, None, "cp1252"]
    make(folder, a="apricots")
    with pytest.raises(nc.InputError, match="has changed"):
        originals[0].read()


def test_a_bucket_is_synced_like_a_folder(tmp_path, monkeypatch):
    index, bucket, url = (
        nc.vectorIndex(embedder=FakeEmbedder()),
        fsspec.filesystem("memory"),
        f"memory://{tmp_path.name}",
    )
    bucket.pipe({f"{url}/a.txt": b"apples", f"{url}/sub/b.txt": b"bananas"})
    assert index.sync(url, metadata={"team": "red"}).added == ["a.txt", "sub/b.txt"]
    bucket.rm(f"{url}/a.txt")
    with monkeypatch.context() as patch, pytest.raises(nc.InputError, match="Cannot list"):
        patch.setattr(type(bucket), "find", lambda *arguments, **options: 1 / 0)
        index.sync(url)
    assert len(index) == 2
    assert (index.sync(url).removed, texts(index, {"team": "red"})) == (["a.txt"], ["bananas"])

    monkeypatch.setenv("NANOCHAIN_CACHE", str(tmp_path / "another machine"))
    assert (index.sync(f"{url}/", metadata={"team": "blue"}).changed, index.folders()) == (["sub/b.txt"], [url])
    assert [original_of(record).read() for record in index.list_documents()] == [b"bananas"]
    assert (index.remove_folder(url), index.folders()) == (1, [])
