"""Listing the documents under a folder."""

import os
from collections import deque
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from nanochain.errors import InputError

# Lock files of Microsoft Office, LibreOffice and Emacs, and the metadata that macOS keeps beside a file.
_NOT_DOCUMENTS = ("~$", ".~lock.", ".#", "._")


@dataclass(frozen=True)
class FoundFiles:
    """Each key is a source: a path from the root, with forward slashes. Files are in order of source."""

    supported: dict[str, Path] = field(default_factory=dict)
    unsupported: dict[str, Path] = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)  # a subfolder that cannot be listed, and why


def extension(name: str) -> str:
    _, dot, ending = name.rpartition(".")
    return dot + ending.lower().rstrip() if dot else ""


def walk(root: Path, extensions: Container[str]) -> FoundFiles:
    """List a file, or a folder and all below it but hidden folders, sorting files by their extension."""
    found = FoundFiles()
    try:
        root.stat()
        files = dict(_files_under(root, found.unreadable)) if root.is_dir() else {_storable(root.name): root}
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise InputError(f"Cannot read {str(root)[:300]}: {reason}. Check the path.") from error
    for source in sorted(files):
        path = files[source]
        if extension(path.name) in extensions:
            found.supported[source] = path
        elif path == root or not path.name.startswith("."):
            found.unsupported[source] = path
    return found


def _files_under(root: Path, unreadable: dict[str, str]) -> Iterator[tuple[str, Path]]:
    """Visit each real folder once. Links wait until last, so that a folder is known by its own name."""
    waiting = deque([("", root)])
    seen = set(root.resolve().parents)  # A link to a folder above the root is a loop too.
    while waiting:
        prefix, folder = waiting.popleft()
        try:
            if (real := folder.resolve()) in seen:
                continue
            seen.add(real)
            with os.scandir(folder) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            if not prefix:
                raise
            unreadable[prefix[:-1]] = f"Cannot list the folder {prefix[:-1]}: {error.strerror}."
            continue
        for entry in entries:
            source, path = prefix + _storable(entry.name), folder / entry.name
            try:
                is_folder = entry.is_dir()
            except OSError:  # a link that leads to itself
                is_folder = False
            if is_folder:
                if not entry.name.startswith("."):
                    (waiting.append if entry.is_symlink() else waiting.appendleft)((source + "/", path))
            elif entry.name.startswith(_NOT_DOCUMENTS):
                continue
            elif entry.is_symlink() and not extension(entry.name) and not os.path.exists(path):  # noqa: PTH110
                # Perhaps a folder on a drive that is away, whose documents must not count as deleted.
                unreadable[source] = f"Cannot follow the link {source}: its target is missing."
            else:
                yield source, path


def _storable(name: str) -> str:
    """A file name that is not valid Unicode keeps its odd bytes as escapes."""
    return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")
