import os
import sys
from pathlib import Path

import pytest

from nanochain import InputError, ToolError
from nanochain.builtin_tools import builtin_tool, file_tools
from nanochain.builtin_tools.file_access import MAX_LISTED, MAX_READ_BYTES


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    (tmp_path / "root/.env").write_text("KEY=planted")
    (tmp_path / "outside.txt").write_text("private")
    return tmp_path / "root"


def test_write_list_and_read(root):
    read, tree, write = file_tools(root)
    assert [tool.needs_approval for tool in (read, tree, write)] == [False, False, True]
    assert [tool.read_only for tool in (read, tree, write)] == [True, True, False]
    assert tree() == "./\n  (empty)"
    assert write("a/b", "page.html", "<b>é") == "Added 4 characters to a/b/page.html."
    write("a/b", "page.html", "</b>")
    assert read("a/b/page.html") == "<b>é</b>"
    mode = (root / "a/b/page.html").stat().st_mode
    write(str(root / "a/b"), "page.html", "new", mode="w")
    assert (read("a/b/page.html"), (root / "a/b/page.html").stat().st_mode) == ("new", mode)
    assert tree(".") == "./\n  a/\n    b/\n      page.html"
    assert tree(["a", "a/b"], max_depth=1) == "a/\n  b/ ...\n\na/b/\n  page.html"


def test_a_pdf_is_read_as_text():
    read = builtin_tool("Read File", Path(__file__).parents[2] / "examples")
    assert "within 30 days" in read("documents/handbook.pdf")


@pytest.mark.parametrize("name", ["../outside.txt", "a/../../outside.txt", "{}/outside.txt", "../root2/x", ".env"])
def test_the_outside_and_hidden_files_are_closed(root, name):
    name = name.format(root.parent)
    read, tree, write = file_tools(root)
    for attempt in (
        lambda: read(name),
        lambda: tree(name),
        lambda: write(".", name, "x"),
        lambda: write(name, "f", ""),
    ):
        with pytest.raises(ToolError, match="Refused"):
            attempt()
    assert (root.parent / "outside.txt").read_text() == "private"


@pytest.mark.skipif(sys.platform == "win32", reason="needs links and pipes")
def test_links_and_pipes(root):
    read, tree, write = file_tools(root)
    (root / "up").symlink_to("..")
    (root / "dangling").symlink_to("../new.txt")
    os.mkfifo(root / "pipe")
    assert tree() == "./\n  dangling\n  pipe\n  up"
    for attempt in (lambda: read("up/outside.txt"), lambda: write(".", "dangling", "x")):
        with pytest.raises(ToolError, match="outside"):
            attempt()
    for attempt in (lambda: read("pipe"), lambda: write(".", "pipe", "x")):
        with pytest.raises((InputError, ToolError), match="not a regular file"):
            attempt()


def test_mistakes(root):
    read, tree, write = file_tools(root)
    write(".", "file", "kept")
    for attempt, problem in [
        (lambda: read("missing"), "Cannot read missing"),
        (lambda: read("a\x00b"), "a.*b"),
        (lambda: tree("missing"), "no folder"),
        (lambda: write("file", "under", "x"), "Cannot write"),
        (lambda: write(".", "file", "x", mode="r+"), "mode"),
    ]:
        with pytest.raises((InputError, ToolError), match=problem):
            attempt()
    assert sorted(path.name for path in root.iterdir()) == [".env", "file"]


def test_a_large_subfolder_does_not_hide_its_neighbours(root):
    (root / "big").mkdir()
    for name in ["zebra", *(f"big/{number}" for number in range(MAX_LISTED + 1))]:
        (root / name).touch()
    tree = builtin_tool("Read Directory", root)
    assert tree().startswith("./\n  big/ ...\n  zebra\n[Cut")
    assert len(tree("big").splitlines()) == MAX_LISTED + 2


@pytest.mark.limit
def test_a_huge_file_is_refused(root):
    (root / "huge").touch()
    os.truncate(root / "huge", MAX_READ_BYTES + 1)
    with pytest.raises(InputError, match="over the limit"):
        builtin_tool("Read File", root)("huge")


def test_files_that_hold_keys_are_closed(tmp_path):
    read, _, _ = file_tools(tmp_path)
    (tmp_path / "prod.env").write_text("PASSWORD=FAKE")
    (tmp_path / "deploy").write_text("-----BEGIN PRIVATE KEY-----\n" + "FAKE" * 20)
    for name in ("prod.env", "deploy"):
        with pytest.raises(ToolError, match="seems to hold a key"):
            read(name)


@pytest.mark.parametrize(("encoding", "text"), [("utf-16", "plain"), ("cp1252", "thé")])
def test_text_is_not_added_to_a_file_that_it_would_garble(tmp_path, encoding, text):
    _, _, write = file_tools(tmp_path)
    (tmp_path / "menu.csv").write_text("café,2", encoding=encoding)
    with pytest.raises(ToolError, match="not UTF-8"):
        write(".", "menu.csv", text)
    assert (tmp_path / "menu.csv").read_text(encoding=encoding) == "café,2"
