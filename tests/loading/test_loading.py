import inspect
import io
import os
import sys
from pathlib import Path

import pytest

import nanochain as nc
from nanochain import InputError, NanochainWarning, load_documents, load_files_from_path
from nanochain.loading import formats
from nanochain.loading.folders import find_files

posix_only = pytest.mark.skipif(sys.platform != "linux", reason="needs links, pipes and any bytes in a name")


def sources(path, **options):
    return [document.source for document in load_documents(path, **options)]


def test_the_sample_folder():
    documents = {each.source: each for each in load_documents(Path(__file__).parents[2] / "examples/documents")}
    assert list(documents) == ["handbook.pdf", "opening-hours.txt", "prices.csv", "warranty.md"]
    handbook = documents["handbook.pdf"]
    assert handbook.page_at(handbook.text.index("returned within 30 days")) == 2


def test_any_name_loads_in_order_and_clutter_does_not(write, tmp_path, recwarn):
    wanted = ["A.TXT", "b [1].Md", "folder.txt/c.txt", "z.tar.txt"]
    for name in [*reversed(wanted), ".env.txt", ".git/x.txt", "~$a.docx", "._a.pdf", ".~lock.a.docx#", ".DS_Store"]:
        write(name, "text")
    assert sources(tmp_path) == wanted
    assert sources(tmp_path / ".git") == ["x.txt"]
    assert not recwarn


@pytest.mark.parametrize("name", ["bad.pdf", "bad.docx", "bad.pptx", "bad.xlsx", "bad.txt", "bad.doc"])
def test_a_bad_file_is_named_and_the_rest_load(write, tmp_path, name):
    bad = write(name, b"\x89PNG\r\n\x1a\n" + bytes(range(256)))
    write("good.txt", "fine")
    with pytest.warns(NanochainWarning, match=name):
        assert sources(tmp_path) == ["good.txt"]
    with pytest.raises(ValueError, match=name):
        sources(bad)


def test_many_unsupported_files_share_one_warning(write, tmp_path):
    for number in range(60):
        write(f"{number:02}.bin", "")
    with pytest.warns(NanochainWarning, match=r"60 files.*00\.bin.*and 10 more") as caught:
        assert sources(tmp_path) == []
    assert len(caught) == 1


@pytest.mark.parametrize("load", [load_documents, load_files_from_path])
@pytest.mark.parametrize("name", ["missing", "nul\x00", "x" * 5000])
def test_a_bad_path_fails_at_the_call(load, tmp_path, name):
    with pytest.raises(InputError, match="Check the path"):
        load(tmp_path / name)


def test_names_are_bare_unless_they_clash(write, tmp_path):
    for name in ("a/notes.txt", "b/notes.txt", "b/only.txt", "skip.md"):
        write(name, name)
    assert load_files_from_path(str(tmp_path)) == [
        ("a/notes.txt", "a/notes.txt"),
        ("b/notes.txt", "b/notes.txt"),
        ("only.txt", "b/only.txt"),
    ]


def test_extensions(write, tmp_path):
    script = write("tool.PY", "print(1)")
    assert load_files_from_path(tmp_path) == []
    assert load_files_from_path(tmp_path, extensions="py") == [("tool.PY", "print(1)")]
    with pytest.raises(ValueError, match="extensions="):
        load_files_from_path(script)


@posix_only
def test_links_pipes_and_odd_names(write, tmp_path):
    write("beside.txt", "not under the root")
    write("shared/s.txt", "linked in")
    root = write("root/real/a.txt", "a").parents[1]
    write(os.fsdecode(b"root/caf\xe9.txt"), "odd name")
    for name, target in [("alias", "real"), ("real/loop", ".."), ("up", ".."), ("in", "../shared")]:
        (root / name).symlink_to(target)
    (root / "self.txt").symlink_to("self.txt")
    (root / "away").symlink_to("unmounted")
    os.mkfifo(root / "pipe.txt")
    with pytest.warns(NanochainWarning) as caught:
        assert sources(root, follow_links=True) == ["caf\\xe9.txt", "in/s.txt", "real/a.txt"]
    assert all(name in str(each.message) for name, each in zip(["away", "pipe.txt", "self.txt"], caught, strict=True))


def test_an_unreadable_folder_is_reported(write, tmp_path, monkeypatch):
    write("open/a.txt", "a")
    write("shut/b.txt", "b")
    scandir = os.scandir

    def guarded(path):
        if Path(path).name == "shut":
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", guarded)
        found = find_files(tmp_path)
        with pytest.raises(InputError, match="Permission denied"):
            find_files(tmp_path / "shut")
    assert (list(found.supported), list(found.unreadable)) == (["open/a.txt"], ["shut"])


@pytest.mark.limit
def test_a_huge_file_is_refused_unread(write):
    path = write("huge.txt", "")
    os.truncate(path, formats.MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match=r"huge\.txt is over the limit of 500 MB"):
        sources(path)


def test_line_ends_and_nuls(text_of):
    assert text_of("a.md", "one\r\ntwo\rthree\x00 m²\n") == "one\ntwo\nthree m²\n"


@pytest.mark.parametrize("path", ["", None])
def test_no_path_is_not_the_working_folder(path):
    with pytest.raises(nc.InputError, match="Give the path"):
        nc.load_files_from_path(path)


def test_an_upload_is_read_like_a_file(write):
    path = Path(__file__).parents[2] / "examples/documents/handbook.pdf"
    expected = list(load_documents(path))
    assert list(load_documents(path.read_bytes(), name="handbook.pdf")) == expected
    with path.open("rb") as file:
        file.read(5)
        assert list(load_documents(file)) == expected
        assert not file.closed


@pytest.mark.parametrize(
    ("upload", "name", "fault"),
    [
        (b"text", None, 'name="report.pdf"'),
        (io.BytesIO(b"text"), None, 'name="report.pdf"'),
        (io.StringIO("text"), "a.txt", '"rb"'),
        (b"text", "a.exe", r"a\.exe: its type is not supported"),
        (b"text", "a.pdf", r"a\.pdf: it is damaged"),
        (".", "a.txt", "name= is for bytes"),
    ],
)
def test_a_bad_upload_fails_at_the_call(upload, name, fault):
    with pytest.raises(InputError, match=fault):
        load_documents(upload, name=name)


@pytest.mark.limit
def test_an_endless_upload_is_refused(monkeypatch):
    class Endless:
        def read(self, size):
            return bytes(size)

    monkeypatch.setattr("nanochain.loading.documents.MAX_FILE_BYTES", 5_000_000)
    with pytest.raises(InputError, match="over the limit of 5 MB"):
        load_documents(Endless(), name="a.txt")


def test_help_shows_each_read_option():
    for option in ["encoding", "include", "exclude", "ocr", "hidden", "follow_links"]:
        assert inspect.signature(load_documents).parameters[option].kind == inspect.Parameter.KEYWORD_ONLY
        assert f"\n    {option}: " in inspect.getdoc(load_documents)
    with pytest.raises(TypeError, match="exlude"):
        load_documents(".", exlude="hr/")
