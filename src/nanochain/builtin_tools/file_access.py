"""Reading, listing and writing files inside one folder."""

import codecs
import os
import stat
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from nanochain._core.files import replace_file
from nanochain.errors import ToolError
from nanochain.loading.decoding import decode
from nanochain.loading.documents import parse_document
from nanochain.loading.formats import READERS, custom_readers, file_type, read_bytes
from nanochain.loading.keys import holds_key, is_key_file
from nanochain.text.cleaning import clean_text
from nanochain.tools.choosing import as_names
from nanochain.tools.tool import Tool, tool

MAX_READ_BYTES = 50_000_000
MAX_LISTED = 500
_MAX_LISTED_DEPTH = 30
_SAMPLE_BYTES = 1_000_000
_TEXT_READERS = ("plain", "html", "tables.delimited", "json_data", "xml_data")  # Their files are shown as written.


def file_tools(root: str | os.PathLike[str]) -> list[Tool]:
    """Make the tools Read File, Read Directory and File Writer. Writing needs approval.

    Args:
        root: The folder that they stay in.
    """
    folder = _Folder(Path(root).expanduser().resolve())
    return [
        tool(folder.read_file, name="Read File", read_only=True),
        tool(folder.read_directory, name="Read Directory", read_only=True),
        tool(folder.write_file, name="File Writer", needs_approval=True),
    ]


class _Folder:
    def __init__(self, root: Path) -> None:
        self._root = root

    def read_file(self, file_path: str) -> str:
        """Read the text of a file. PDF, Office and other documents are converted to text.

        Args:
            file_path: The file's path from the working folder.
        """
        path = self._inside(file_path)
        data = read_bytes(path, file_path, MAX_READ_BYTES)
        if not is_key_file(path.name):
            text = _text_of(data, file_path)
            if not holds_key(text):
                return text
        raise ToolError(f"Refused: {file_path} seems to hold a key or a password, so it is closed to tools.")

    def read_directory(
        self, directory_paths: str | list[str] = ".", max_depth: Annotated[int, Field(ge=0)] | None = None
    ) -> str:
        """List the files and folders under a folder, as a tree.

        Args:
            directory_paths: One path or several, from the working folder, which is ".".
            max_depth: How many levels to show.
        """
        trees = []
        for name in as_names(directory_paths):
            path = self._inside(name)
            if not os.path.isdir(path):  # noqa: PTH112 (it never raises)
                raise ToolError(f'There is no folder {name}. List "." to see what there is.')
            trees.append("\n".join([f"{name.rstrip('/')}/", *_fitting_tree(path, max_depth)]))
        return "\n\n".join(trees)

    def write_file(self, folder: str, file: str, text: str, mode: Literal["a", "w"] = "a") -> str:
        """Write text to a file, making the file and its folder if need be.

        Args:
            folder: The folder's path from the working folder, which is ".".
            file: The file's name.
            text: What to write.
            mode: "a" adds to the end of the file; "w" replaces what it holds.
        """
        path = self._inside(str(Path(folder, file)))
        name = path.relative_to(self._root).as_posix()
        data = clean_text(text).encode()
        try:
            if path.exists() and not path.is_file():
                raise ToolError(f"{name} is not a regular file. Give another file name.")
            if mode == "a" and path.exists() and not _can_append(path, data):
                raise ToolError(f"{name} is not UTF-8 text, so adding this would garble it. Write another file.")
            path.parent.mkdir(parents=True, exist_ok=True)
            if mode == "w" and path.exists():
                path.open("ab").close()  # A read-only file is not to be replaced.
                replace_file(path, data, stat.S_IMODE(path.stat().st_mode))
            else:
                with path.open("ab") as output:
                    output.write(data)
        except OSError as error:
            raise ToolError(f"Cannot write {name}: {error.strerror}.") from None
        if mode == "a":
            return f"Added {len(text):,} characters to {name}."
        return f"Wrote {len(text):,} characters to {name}."

    def _inside(self, name: str) -> Path:
        """The real path, links followed. Hidden files are closed, as that is where keys and settings live."""
        try:
            path = (self._root / name).resolve()
        except (OSError, ValueError, RuntimeError):
            raise ToolError(f"{name[:200]!r} is not a usable path.") from None
        if not path.is_relative_to(self._root):
            raise ToolError(f'Refused: {name} is outside the working folder. Give a path from it, which is ".".')
        if any(part.startswith(".") for part in path.relative_to(self._root).parts):
            raise ToolError(f"Refused: {name} is hidden, and hidden files and folders are closed to tools.")
        return path


def _text_of(data: bytes, name: str) -> str:
    kind = file_type(Path(name).name)
    if kind not in custom_readers and READERS.get(kind, "plain") in _TEXT_READERS:
        return decode(data, name)
    return parse_document(data, kind, name).text


def _can_append(path: Path, data: bytes) -> bool:
    """Whether the file's start is UTF-8, or is in an older encoding that writes this data in the same way."""
    with path.open("rb") as file:
        start = file.read(_SAMPLE_BYTES)
    if b"\0" in start:  # UTF-16, or not text
        return False
    try:
        codecs.utf_8_decode(start)
    except UnicodeDecodeError:
        return data.isascii()
    return True


def _fitting_tree(path: Path, max_depth: int | None) -> list[str]:
    """The deepest tree that fits, so that one large subfolder cannot crowd out its neighbours."""
    deepest = _MAX_LISTED_DEPTH if max_depth is None else max(1, min(max_depth, _MAX_LISTED_DEPTH))
    shown: list[str] = []
    for depth in range(1, deepest + 1):
        lines = list(islice(_tree(path, depth, "  "), MAX_LISTED + 1))
        if len(lines) > MAX_LISTED:
            return [*(shown or lines[:-1]), f"[Cut to fit {MAX_LISTED} entries. List a subfolder to see more.]"]
        if lines == shown:
            break
        shown = lines
    return shown or ["  (empty)"]


def _tree(folder: Path, depth: int, indent: str) -> Iterator[str]:
    try:
        with os.scandir(folder) as listing:
            entries = sorted((each for each in listing if each.name[0] != "."), key=lambda each: each.name)
    except OSError as error:
        yield f"{indent}({error.strerror})"
        return
    for entry in entries:
        name = clean_text(entry.name)
        if not entry.is_dir(follow_symlinks=False):
            yield indent + name
        elif depth == 1:
            yield f"{indent}{name}/ ..."
        else:
            yield f"{indent}{name}/"
            yield from _tree(folder / entry.name, depth - 1, indent + "  ")
