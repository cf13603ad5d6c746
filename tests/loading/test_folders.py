"""Which files of a folder are read."""

import struct
import sys
import warnings
from base64 import b64encode
from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo
from zlib import crc32

import pytest

import nanochain as nc
from nanochain.loading import formats, parsing
from nanochain.loading.folders import DistinctPaths
from nanochain.loading.options import ReadOptions
from nanochain.loading.reading import read_files
from tests.readers.pdfs import make_pdf, saved

PRIVATE_KEY = "-----BEGIN " + "RSA PRIVATE KEY-----\n" + "MIIEpAIBAAKCAQEA7c" * 4


def load(path, **options):
    """The sources, and all the warnings as one text."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        sources = [document.source for document in nc.load_documents(path, **options)]
    return sources, "\n".join(str(warning.message) for warning in caught)


def zipped(files):
    with ZipFile(buffer := BytesIO(), "w", ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ({"include": "*.md"}, ["B.MD", "hr/old/d.md"]),
        ({"include": ["hr/", "a.txt"]}, ["a.txt", "hr/c.txt", "hr/old/d.md"]),
        ({"include": "hr/**/*.md"}, ["hr/old/d.md"]),
        ({"exclude": "hr"}, ["B.MD", "a.txt"]),
        ({"exclude": "hr/*"}, ["B.MD", "a.txt"]),
        ({"exclude": "**/old/**"}, ["B.MD", "a.txt", "hr/c.txt"]),
        ({"exclude": "hr\\old"}, ["B.MD", "a.txt", "hr/c.txt"]),
        ({"include": "*.txt", "exclude": "./HR/"}, ["a.txt"]),
    ],
)
def test_globs(write, tmp_path, options, wanted):
    for name in ("a.txt", "B.MD", "hr/c.txt", "hr/old/d.md"):
        write(name, "text")
    assert load(tmp_path, **options) == (wanted, "")


@pytest.mark.parametrize("options", [{"include": ""}, {"exclude": [3]}, {"ocr": "yes"}])
def test_a_bad_option_fails_at_the_call(tmp_path, options):
    with pytest.raises(nc.InputError, match=f"{next(iter(options))}="):
        nc.load_documents(tmp_path, **options)


def test_a_glob_that_starts_outside_the_folder_is_refused(write, tmp_path, monkeypatch):
    write("drive/hr/pay.txt", "private")
    monkeypatch.chdir(tmp_path)
    for glob in ("drive/hr/", str(tmp_path / "drive/hr")):
        with pytest.raises(nc.InputError, match="write 'hr'"):
            nc.load_documents("drive", exclude=glob)
    assert load("drive", exclude="/hr") == ([], "")


@pytest.mark.skipif(sys.platform != "linux", reason="needs links")
def test_links_that_lead_out_or_to_what_is_left_out_are_reported(write, tmp_path):
    write("outside/pay.txt", "salaries")
    root = write("root/a.txt", "a").parent
    write("root/.env.txt", "KEY=1")
    write("root/hr/b.txt", "b")
    links = {"f.txt": "../outside/pay.txt", "dir": "../outside", "e.txt": ".env.txt", "h.txt": "hr/b.txt"}
    for name, target in (links | {"same.txt": "a.txt"}).items():
        (root / name).symlink_to(target)
    sources, said = load(root, exclude="hr/")
    assert sources == ["a.txt", "same.txt"]
    assert all(f"{name} is a link" in said for name in links)
    assert {"f.txt", "dir/pay.txt"} < set(load(root, follow_links=True)[0])


def test_what_git_ignores(write, tmp_path):
    write(".git/info/exclude", "scratch.md")
    write(".gitignore", "\ufeffbuild/\r\n*.gen.py\r\n!keep.gen.py\r\ndata/\r\n")
    write("src/.gitignore", "/local.py")
    for name in "build/a.py src/a.gen.py src/keep.gen.py src/local.py src/lib/local.py scratch.md data/x.txt".split():  # noqa: SIM905
        write(name, "text")
    sources, said = load(tmp_path)
    assert sources == ["src/keep.gen.py", "src/lib/local.py"]
    assert "git ignores: build" in said
    assert load(tmp_path / "src")[0] == ["keep.gen.py", "lib/local.py"]
    assert load(tmp_path / "data")[0] == ["x.txt"]
    assert load(tmp_path, include="build/a.py")[0] == ["build/a.py"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("credentials.json", "{}"),
        ("config/secrets.prod.yaml", "a: b"),
        ("prod.env.txt", "A=b"),
        ("deploy.txt", PRIVATE_KEY),
        pytest.param("notes.txt", PRIVATE_KEY.encode("utf-16"), id="utf-16"),
        ("settings.py", 'API_TOKEN = "q8Zr2LmX7vB4nT9wK3sd"'),
        pytest.param("dump.sql", "-- a row\n" * 40_000 + "sk-" + "a1B2c3D4e5F6g7H8" * 3, id="far into the file"),
        ("one line.json", '{"user":"ann","api_token":"q8Zr2LmX7vB4nT9wK3sd","n":1}'),
        ("a.xml", "<c><apiToken>q8Zr2LmX7vB4nT9wK3sd</apiToken><n>1</n></c>"),
        ("web.xml", '<c><add key="ApiKey" value="q8Zr2LmX7vB4nT9wK3sd"/></c>'),
        ("a.ipynb", r'{"cells": [{"cell_type": "code", "source": ["api_token = \"q8Zr2LmX7vB4nT9wK3sd\"\n"]}]}'),
        ("a.py", 'api_token: str = "q8Zr2LmX7vB4nT9wK3sd"  # the live one'),
        ("c.py", "api_token\t=\t'kQzXwLmPvBnRtYsDfGhJcVbN'"),
        ("a.md", "**API key:** q8Zr2LmX7vB4nT9wK3sd"),
        ("b.py", 'os.environ["STRIPE_KEY"] = "q8Zr2LmX7vB4nT9wK3sd"'),
        ("a.txt", "Your API key: q8Zr2LmX7vB4nT9wK3sd. Keep it safe."),
        ("a.eml", b"Content-Transfer-Encoding: base64\n\n" + b64encode(b"Use sk-proj-" + b"a1B2c3D4e5F6g7H8" * 3)),
        pytest.param("a.pdf", saved(make_pdf("client_secret=q8Zr2LmX7vB4nT9wK3sd")), id="pdf"),
        ("notes.md", "Use ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"),
    ],
)
def test_files_that_hold_keys_are_left_out_unless_named(write, tmp_path, name, content):
    path = write(name, content)
    write("more.zip", zipped({name: content}))
    sources, said = load(tmp_path, hidden=True)
    assert sources == []
    assert f"more.zip/{name} seems to hold a key" in said
    assert load(tmp_path, include=name)[0] == [name]
    assert load(path)[0] == [path.name]


def test_files_that_only_speak_of_keys_are_read(write, tmp_path):
    write("client.py", 'api_key = os.environ["API_KEY"]\nchecksum = "q8Zr2LmX7vB4nT9wK3sd"')
    write("secrets.md", "Set OPENAI_API_KEY=sk-" + "x" * 40 + "\nnews/sk-hynix-reports-a-record-profit-in-2024")
    write("data.json", '{"key": "q8Zr2LmX7vB4nT9wK3sd", "nextPageToken": "q8Zr2LmX7vB4nT9wK3sd"}')
    write("hash.py", "token = base64_to_sha256_hex_digest(data)\napi_key = readApiKeyFromTheUserVault")
    write("news.eml", "Subject: News\n\nLeave: https://example.com/leave?id=4&token=q8Zr2LmX7vB4nT9wK3sd")
    assert load(tmp_path) == (["client.py", "data.json", "hash.py", "news.eml", "secrets.md"], "")


@pytest.mark.parametrize("in_zip", [False, True])
def test_many_files_with_one_problem_give_few_warnings(write, tmp_path, in_zip):
    files = {f"photo {number:02}.pdf": "?" for number in range(20)}
    if in_zip:
        write("all.zip", zipped(files))
    else:
        for name, content in files.items():
            write(name, content)
    with pytest.warns(nc.NanochainWarning, match="damaged") as caught:
        assert list(nc.load_documents(tmp_path)) == []
    assert len(caught) == 4
    said = " ".join(str(warning.message) for warning in caught)
    assert [said.count(name) for name in files] == [1] * 20


def test_members_are_cited_by_their_path_inside(write, tmp_path):
    inner = zipped({"deep/b.pdf": saved(make_pdf("one", "two"))})
    members = {"../a.txt": "a", "in.zip": inner, "bad.pdf": "?", "hr/c.txt": "c", "__MACOSX/._a.txt": "?"}
    write("all.zip", zipped(members))
    sources, said = load(tmp_path, exclude="hr/")
    assert sources == ["all.zip/a.txt", "all.zip/in.zip/deep/b.pdf"]
    assert "all.zip/bad.pdf" in said


def test_members_never_touch_the_disk(write, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "no such folder"))
    assert load(write("a.zip", zipped({"a.txt": "private"}))) == (["a.zip/a.txt"], "")


def test_members_of_one_path_stay_apart(write):
    members = {"in.zip": zipped({"x.txt": "inner"}), "in.zip/x.txt": "outer", "./a.txt": "one", "a.txt": "two"}
    assert {each.source: each.text for each in nc.load_documents(write("z.zip", zipped(members)))} == {
        "z.zip/a.txt": "one",
        "z.zip/a (2).txt": "two",
        "z.zip/in.zip/x.txt": "inner",
        "z.zip/in (2).zip/x.txt": "outer",
    }


def test_a_folder_keeps_one_spelling_where_case_is_ignored():
    paths = DistinctPaths(ignore_case=True)
    added = [paths.add(name.split("/")) for name in ["Docs/a.txt", "docs/b.txt", "docs/A.txt", "DOCS"]]
    assert added == ["Docs/a.txt", "Docs/b.txt", "Docs/A (2).txt", "DOCS (2)"]


@pytest.mark.skipif(sys.platform != "linux", reason="needs any character in a name")
def test_no_name_passes_a_control_character_to_the_terminal(write, tmp_path):
    names = ["\x1b[2J\n.bin", "\x1b]0;x\x07.pdf", "\u202e\x9b.txt"]
    write("a.zip", zipped(dict.fromkeys(names, "?")))
    for name in names[:2]:
        write(name, "?")
    sources, said = load(tmp_path)
    assert sources == ["a.zip/%202E%9B.txt"]
    assert len(said.splitlines()) == 4
    assert said.replace("\n", "").isprintable()


def windows_zip(name, extra=b""):
    """zipfile would write the name as UTF-8."""
    entry = ZipInfo("?" * len(name))
    entry.extra = extra
    return zipped({entry: "text"}).replace(b"?" * len(name), name)


@pytest.mark.parametrize(
    ("name", "codec"),
    [
        ("予定表.txt", "cp932"),
        ("Übersicht.txt", "cp850"),
        ("Отчёт.txt", "cp866"),
        ("合同/会议纪要.txt", "gbk"),
        ("表.txt", "cp932"),
    ],
)
def test_names_in_a_zip_from_windows(write, name, codec):
    path = write("a.zip", windows_zip(name.encode(codec)))
    sources, said = load(path)
    assert sources == [f"a.zip/{name}"]
    assert said.startswith("Guessed the encoding of the names in a.zip")
    assert load(path, encoding=codec) == (sources, "")
    assert load(path, encoding="cp1252")[0] == sources


def test_names_in_utf_8_need_no_guess(write):
    name = "表.txt"
    field = b"\x01" + struct.pack("<I", crc32(name.encode("cp932"))) + name.encode()
    from_winrar = windows_zip(name.encode("cp932"), b"up" + struct.pack("<H", len(field)) + field)
    for data in (from_winrar, windows_zip(name.encode())):
        assert load(write("a.zip", data)) == ([f"a.zip/{name}"], "")


@pytest.mark.limit
def test_nesting_has_a_limit(write):
    data = zipped({"deepest.txt": "text"})
    for _ in range(parsing.MAX_NESTING):
        data = zipped({"z.zip": data, "a.txt": "text"})
    sources, said = load(write("z.zip", data))
    assert len(sources) == parsing.MAX_NESTING
    assert "over the limit of 5 containers" in said


@pytest.mark.limit
def test_a_container_of_too_many_files_costs_only_itself(write, tmp_path):
    write("many.zip", zipped({f"{number}.bin": "" for number in range(parsing.MAX_MEMBERS + 1)}))
    write("ok.txt", "fine")
    sources, said = load(tmp_path)
    assert sources == ["ok.txt"]
    assert "many.zip holds over the limit of 10,000 files" in said


@pytest.fixture
def register():
    yield nc.register_reader
    formats.custom_readers.clear()


def test_a_registered_reader_serves_folders_and_containers(register, write, tmp_path):
    register("LOG.gz", lambda data, name: [name, data.decode()])
    write("a.zip", zipped({"b.log.gz": "inner"}))
    write("c.LOG.GZ", "outer")
    documents = list(nc.load_documents(tmp_path))
    assert [each.text for each in documents] == ["a.zip/b.log.gz\n\ninner", "c.LOG.GZ\n\nouter"]
    assert len(documents[0].page_starts) == 2


@pytest.mark.parametrize(("read", "fault"), [(lambda *_: 1 / 0, "ZeroDivisionError"), (lambda *_: b"", "must return")])
def test_a_registered_reader_is_blamed_for_its_faults(register, text_of, read, fault):
    register(".pdf", read)
    with pytest.raises(nc.InputError, match=rf"a\.pdf: the reader registered for \.pdf.*{fault}"):
        text_of("a.pdf", "")


def test_only_a_member_that_may_yet_be_read_is_to_be_tried_again(register, write):
    register(".flaky", lambda *_: 1 / 0)
    path = write("a.zip", zipped({"a.flaky": "", "bad.pdf": "?", "b.bin": "", "c.txt": "c"}))
    [result] = read_files({"a.zip": path}, ReadOptions())
    assert (len(result.notes), result.retry) == (3, ["a.zip/a.flaky"])
