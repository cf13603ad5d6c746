import os
import shutil
from pathlib import Path

import fsspec
import pytest

import nanochain as nc
from nanochain.answer import index_folder
from nanochain.answer.sources import Folder
from nanochain.testing import FakeModel
from tests.readers.pdfs import make_pdf, saved


def test_the_cached_index_follows_the_folder_and_mends_itself(folder):
    index_folder(folder).close()
    [ledger] = Path(os.environ["NANOCHAIN_CACHE"]).rglob("*.sqlite3")
    (folder / "kestrel.txt").write_text("The frame weighs 9 kg.")
    assert "9 kg" in nc.ask("What does the frame weigh?", folder).text
    ledger.write_bytes(b"damaged" * 999)
    assert "9 kg" in nc.ask("What does the frame weigh?", folder).text
    assert sorted(path.name for path in folder.iterdir()) == ["kestrel.txt", "returns.txt"]


def test_it_answers_even_if_the_cache_cannot_be_written(folder, monkeypatch):
    monkeypatch.setenv("NANOCHAIN_CACHE", str(folder / "returns.txt"))
    with pytest.warns(nc.NanochainWarning, match="NANOCHAIN_CACHE"):
        assert "11 kg" in nc.ask("What does it weigh?", folder / "kestrel.txt").text


def test_skipped_files_are_named_in_a_warning_and_a_notice(folder):
    (folder / "song.mp3").write_bytes(b"ID3")
    with pytest.warns(nc.NanochainWarning, match=r"song\.mp3") as warned:
        answer = nc.ask("Returns?", folder)
    assert [warning.filename for warning in warned] == [__file__]
    assert "song.mp3" in answer.notices[0]
    with pytest.raises(nc.InputError, match=r"song\.mp3"):
        nc.ask("Returns?", folder / "song.mp3")


def cache_holds(text):
    files = [path for path in Path(os.environ["NANOCHAIN_CACHE"]).rglob("*") if path.is_file()]
    return any(text.encode() in path.read_bytes() for path in files)


@pytest.mark.parametrize("recorded", [True, False])
def test_the_text_of_a_deleted_folder_leaves_the_cache(folder, tmp_path, recorded):
    nc.ask("Returns?", folder)
    assert cache_holds("Keep the box")
    if not recorded:  # Earlier releases did not write down an index's folder.
        [record] = Path(os.environ["NANOCHAIN_CACHE"]).rglob("source.json")
        record.unlink()
    shutil.rmtree(folder)
    (tmp_path / "other.txt").write_text("Otters swim.")
    nc.ask("Who swims?", tmp_path / "other.txt")
    assert not cache_holds("Keep the box")


def test_the_text_of_a_deleted_file_leaves_the_cache(folder):
    nc.ask("Returns?", folder)
    (folder / "returns.txt").unlink()
    nc.ask("Returns?", folder)
    assert not cache_holds("Keep the box")


def test_an_excluded_file_is_not_shown_though_an_earlier_question_read_it(folder):
    model = FakeModel(["Yes.", "No."])
    nc.ask("Returns?", folder, model=model)
    nc.ask("Returns?", folder, model=model, exclude="returns.*")
    assert ["30 days" in request.messages[-1].content for request in model.requests] == [True, False]


def test_options_for_reading_are_refused_where_they_would_do_nothing(reports):
    with pytest.raises(nc.InputError, match="exclude="):
        nc.ask("Why?", reports, exclude="*.pdf")


@pytest.mark.filterwarnings("ignore::nanochain.NanochainWarning")
def test_notices_name_no_file_outside_the_filter(tmp_path):
    for name in ("public", "hr"):
        (tmp_path / name).mkdir()
        (tmp_path / name / f"{name}-broken.pdf").write_bytes(b"%PDF-1.4 broken")
        (tmp_path / name / f"{name}-song.mp3").write_bytes(b"ID3")
    where = {"folders": {"$contains": "public"}}
    with pytest.raises(nc.InputError, match="public-broken") as refusal:
        nc.ask("Who swims?", tmp_path, where=where)
    (tmp_path / "public" / "otters.txt").write_text("Otters swim.")
    answer = nc.ask("Who swims?", tmp_path, where=where)
    assert len(answer.notices) == 2
    assert "hr-" not in f"{refusal.value} {answer.to_dict()}"


@pytest.mark.filterwarnings("ignore::nanochain.NanochainWarning")
def test_text_from_an_earlier_version_of_a_file_comes_with_a_notice(folder):
    (folder / "rent.pdf").write_bytes(saved(make_pdf("The rent is 90 pounds.")))
    index = index_folder(folder)
    assert nc.ask("What is the rent?", index).notices == []
    (folder / "rent.pdf").write_bytes(b"%PDF-1.4 broken")
    for source in (folder, index):
        answer = nc.ask("What is the rent?", source)
        assert "90 pounds" in answer.text
        assert "rent.pdf is from an earlier version" in answer.notices[-1]


@pytest.mark.filterwarnings("ignore::nanochain.NanochainWarning")
def test_the_model_is_told_of_unreadable_files_within_the_filter(folder):
    (folder / "broken.pdf").write_bytes(b"%PDF-1.4 broken")
    model = FakeModel(["No.", "No."])
    for where in (None, {"source": "returns.txt"}):
        nc.ask("Returns?", folder, model=model, where=where)
    assert ["not be read: broken.pdf" in request.messages[-1].content for request in model.requests] == [True, False]


def test_a_kept_folder_follows_its_files(folder):
    with Folder(folder) as kept:
        assert "11 kg" in nc.ask("What does the frame weigh?", kept).text
        (folder / "kestrel.txt").write_text("The frame weighs 9 kg.")
        assert "9 kg" in nc.ask("What does the frame weigh?", kept).text


def test_an_fsspec_url_is_a_folder():
    files = fsspec.filesystem("memory")
    files.pipe("/asked/rent.txt", b"The rent is 90 pounds.")
    assert nc.ask("What is the rent?", "memory://asked").sources() == "[1] rent.txt"
    files.pipe("/asked/rent.txt", b"The rent is 125 pounds.")
    assert "125 pounds" in nc.ask("What is the rent?", "memory://asked").text
