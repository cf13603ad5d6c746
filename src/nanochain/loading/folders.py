"""Listing the documents under a folder."""

import os
from collections import deque
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from nanochain.errors import InputError
from nanochain.loading.git_ignore import IgnoreRules
from nanochain.loading.key_files import is_key_file, why_key_file
from nanochain.loading.options import ReadOptions
from nanochain.loading.registry import extension, is_supported
from nanochain.loading.selection import GlobSet, is_clutter, is_hidden, is_named, leads_to_named


@dataclass(frozen=True)
class FoundFiles:
    """The files under a folder. Each key is a source: a path from the folder, with forward slashes.

    Attributes:
        supported: The files to read, in order of source.
        unsupported: Files of a type that has no reader.
        refused: Files and folders that are left out on purpose, such as links that lead outside, with the reason.
        ignored: Files and folders that git ignores.
        unreadable: Subfolders that cannot be listed just now, with the reason.
    """

    supported: dict[str, Path] = field(default_factory=dict)
    unsupported: dict[str, Path] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)
    unreadable: dict[str, str] = field(default_factory=dict)


def is_url(path: object) -> bool:
    """Whether a user's path is an http or https URL."""
    return isinstance(path, str) and path[:8].lower().startswith(("http://", "https://"))


def checked_path(path: object) -> Path:
    """A user's path, with ~ expanded. An empty one is refused, since Path would take it for the working folder."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path).strip():
        raise InputError(f'Give the path of a file or a folder, not {path!r:.80}. The working folder is ".".')
    return Path(path).expanduser()


def walk(root: Path, extensions: Container[str] | None = None, options: ReadOptions | None = None) -> FoundFiles:
    """List a file, or a folder and all below it.

    Args:
        root: The file or folder. It is listed even if it is hidden or a link.
        extensions: The extensions that count as supported. By default, those that have a reader.
        options: Which files to leave out.
    """
    options = options or ReadOptions(ocr=False)
    found = FoundFiles()
    try:
        root.stat()
        if root.is_dir():
            _check_globs(root, options)
            files = dict(_FolderWalk(root, options, found).files())
        else:
            files = {_storable(root.name): root}
    except OSError as error:
        raise InputError(f"Cannot read {str(root)[:300]}: {error.strerror}. Check the path.") from error
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"Cannot read {str(root)[:300]}: {error}. Check the path.") from error
    for source in sorted(files):
        if extensions is None:
            supported = is_supported(source, options)
        else:
            supported = extension(source) in extensions
        if supported:
            found.supported[source] = files[source]
        else:
            found.unsupported[source] = files[source]
    return found


def _check_globs(root: Path, options: ReadOptions) -> None:
    """Refuse a glob that starts with the folder's own path. It would match nothing, and so leave nothing out."""
    folder = root.absolute()
    for option, globs in (("include", options.include), ("exclude", options.exclude)):
        for glob in globs or ():
            path = Path(os.path.expanduser(glob))  # noqa: PTH111 - Path.expanduser can raise.
            if not path.absolute().is_relative_to(folder):
                continue
            inside = path.absolute().relative_to(folder)
            first_name = path.relative_to(path.anchor).parts[:1]
            if 0 < len(inside.parts) < len(path.parts) and not root.joinpath(*first_name).exists():
                raise InputError(f"{option}= takes paths from the folder: write {inside.as_posix()!r}, not {glob!r}.")


class _FolderWalk:
    def __init__(self, root: Path, options: ReadOptions, found: FoundFiles) -> None:
        self._root = root
        self._real_root = root.resolve()
        self._options = options
        self._found = found
        self._included = GlobSet(options.include)
        self._excluded = GlobSet(options.exclude)

    def files(self) -> Iterator[tuple[str, Path]]:
        """Visit each real folder once. Links wait until last, so that a folder is known by its own name."""
        waiting = deque([("", self._root, IgnoreRules.for_root(self._real_root))])
        seen = set(self._real_root.parents)  # A link to a folder above the root is a loop too.
        while waiting:
            prefix, folder, rules = waiting.popleft()
            real_folder = folder.resolve()
            if real_folder in seen:
                continue
            seen.add(real_folder)
            for entry in self._entries(prefix, folder):
                source = prefix + _storable(entry.name)
                path = folder / entry.name
                is_folder = _is_folder(entry)
                if not self._is_wanted(source, is_folder) or self._is_ignored(source, is_folder, rules):
                    continue
                # A junction on Windows is a folder that leads elsewhere, but no symbolic link.
                is_link = entry.is_symlink() or (is_folder and path.resolve().parent != real_folder)
                if is_link and not self._can_follow(source, path, is_folder):
                    continue
                if is_folder:
                    below = (source + "/", path, self._rules_inside(source, rules))
                    if is_link:
                        waiting.append(below)
                    else:
                        waiting.appendleft(below)
                elif is_key_file(source) and not is_named(source, self._options):
                    self._found.refused[source] = why_key_file(source)
                else:
                    yield source, path

    def _entries(self, prefix: str, folder: Path) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(folder) as listing:
                return sorted(listing, key=lambda entry: entry.name)
        except OSError as error:
            if not prefix:
                raise
            source = prefix.removesuffix("/")
            self._found.unreadable[source] = f"Cannot list the folder {source}: {error.strerror}."
            return []

    def _is_wanted(self, source: str, is_folder: bool) -> bool:
        name = source.rpartition("/")[2]
        if is_clutter(name) and not self._is_asked_for(source):
            return False
        if is_folder:
            return (not is_hidden(name) or self._is_asked_for(source)) and not self._excluded.match(source + "/")
        if is_hidden(name) and not self._options.hidden and not self._is_asked_for(source):
            return False
        if self._options.include and not self._included.match(source):
            return False
        return not self._excluded.match(source)

    def _is_asked_for(self, source: str) -> bool:
        return is_named(source, self._options) or leads_to_named(source, self._options)

    def _is_ignored(self, source: str, is_folder: bool, rules: IgnoreRules) -> bool:
        if not rules.files or not rules.ignores(self._real_root / source, is_folder) or self._is_asked_for(source):
            return False
        self._found.ignored.append(source)
        return True

    def _rules_inside(self, source: str, rules: IgnoreRules) -> IgnoreRules:
        folder = self._real_root / source
        if is_named(source, self._options) and rules.ignores(folder, is_folder=True):
            rules = IgnoreRules()
        return rules.within(folder)

    def _can_follow(self, source: str, link: Path, is_folder: bool) -> bool:
        target = Path(os.path.realpath(link))
        if not self._options.follow_links:
            problem = self._why_not_follow(target, is_folder)
            if problem:
                self._found.refused[source] = f"{source} is a link {problem}. Pass follow_links=True to read it."
                return False
        if not extension(source) and not os.path.exists(link):  # noqa: PTH110 - Path.exists can raise.
            # Perhaps a folder on a drive that is away, whose documents must not count as deleted.
            self._found.unreadable[source] = f"Cannot follow the link {source}: its target is missing."
            return False
        return True

    def _why_not_follow(self, target: Path, is_folder: bool) -> str | None:
        """A link must not bring in what would be left out under its own name."""
        if not target.is_relative_to(self._real_root):
            return "that leads out of the folder"
        inside = target.relative_to(self._real_root)
        if any(map(is_hidden, inside.parts)) and not self._options.hidden:
            return "to a hidden file"
        if self._excluded.match(inside.as_posix() + "/" * is_folder) or is_key_file(inside.name):
            return "to a file that is left out"
        return None


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link that leads to itself
        return False


def _storable(name: str) -> str:
    """A file name that is not valid Unicode keeps its odd bytes as escapes."""
    if name.isascii():
        return name
    return os.fsencode(name).decode(errors="backslashreplace")
