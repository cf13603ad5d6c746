"""Listing the documents under a folder, and the rules that leave a file out, in a folder or in a container."""

import os
import re
import stat
from collections import deque
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path, PurePosixPath
from typing import Any

from nanochain.errors import InputError
from nanochain.loading.file_warnings import listed
from nanochain.loading.formats import extension, is_in_maildir, is_maildir, is_supported, read_bytes
from nanochain.loading.keys import is_key_file, why_key_file
from nanochain.loading.options import Globs, ReadOptions
from nanochain.text.cleaning import escaped

# Lock files of Microsoft Office, LibreOffice and Emacs, and the metadata that macOS keeps beside a file.
_CLUTTER_PREFIXES = ("~$", ".~lock.", ".#", "._")
_CLUTTER_NAMES = {"__macosx", "__pycache__", "node_modules", ".ds_store", "thumbs.db", "desktop.ini", "maildirfolder"}
_URL = re.compile(r"(?!file://)(\w+::)*[a-z][\w+.-]+://", re.IGNORECASE)  # fsspec chains file systems with "::".
_MAX_RULE_FILE_BYTES = 1_000_000
_ANY_NAME = "a name that only a wildcard matches"

# The ignore files that apply in one folder, innermost first: the folder that each speaks of, and its GitIgnoreSpec.
_IgnoreRules = list[tuple[Path, Any]]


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


def is_remote(path: object) -> bool:
    """Whether a user's path is an fsspec URL, such as s3://bucket/reports."""
    return isinstance(path, str) and _URL.match(path) is not None and not is_url(path)


def local_path(path_or_url: object) -> Path:
    """Where a user's file or folder is on this machine. For an fsspec URL that is its mirror, which may not exist."""
    if not is_remote(path_or_url):
        return checked_path(path_or_url)
    from nanochain.loading.remote import mirror_path

    return mirror_path(str(path_or_url))


def find_files(path_or_url: str | os.PathLike[str], options: ReadOptions | None = None) -> FoundFiles:
    """The files under a folder, or the one file. The mirror of an fsspec URL is first brought up to date."""
    if not is_remote(path_or_url):
        return walk(checked_path(path_or_url), options=options or ReadOptions())
    from nanochain.loading.remote import update_mirror

    return update_mirror(str(path_or_url), options or ReadOptions())


def describe_ignored(sources: list[str]) -> str:
    """One message for all the files and folders that git ignores."""
    return f"Left out what git ignores: {listed(sorted(sources))}. To read one, give its whole path in include=."


def checked_path(path: object) -> Path:
    """A user's path, with ~ expanded. An empty one is refused, since Path would take it for the working folder."""
    if not isinstance(path, str | os.PathLike) or not os.fspath(path).strip():
        raise InputError(f'Give the path of a file or a folder, not {path!r:.80}. The working folder is ".".')
    return Path(os.fspath(path).removeprefix("file://")).expanduser()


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
        is_folder = stat.S_ISDIR(root.stat().st_mode)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(f"Cannot read {str(root)[:300]}: {cause}. Check the path.") from error
    files = _FolderWalk(root, options, found).files() if is_folder else [(_storable(root.name), root)]
    for source, path in sorted(files):
        if extensions is None:
            supported = is_supported(source, options) or is_in_maildir(path)
        else:
            supported = extension(source) in extensions
        (found.supported if supported else found.unsupported)[source] = path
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
    """Finds the files under a folder, and notes in `found` what it leaves out."""

    def __init__(self, root: Path, options: ReadOptions, found: FoundFiles) -> None:
        _check_globs(root, options)
        self._root = root
        self._real_root = root.resolve()
        self._options = options
        self._found = found
        self._is_included = glob_matcher(options.include)
        self._is_excluded = glob_matcher(options.exclude)

    def files(self) -> Iterator[tuple[str, Path]]:
        """Visit each real folder once. Links wait until last, so that a folder is known by its own name."""
        waiting = deque([("", self._root, _rules_for_root(self._real_root))])
        seen = set(self._real_root.parents)  # A link to a folder above the root is a loop too.
        while waiting:
            prefix, folder, rules = waiting.popleft()
            real_folder = folder.resolve()
            if real_folder in seen:
                continue
            seen.add(real_folder)
            for entry in self._entries(prefix.removesuffix("/"), folder):
                source = prefix + _storable(entry.name)
                path = folder / entry.name
                is_folder = os.path.isdir(path)  # noqa: PTH112 (it never raises)
                if not self._is_wanted(source, path, is_folder):
                    continue
                is_ignored = bool(rules) and _ignores(rules, self._real_root / source, is_folder)
                if is_ignored and not self._is_asked_for(source):
                    self._found.ignored.append(source)
                    continue
                # A junction on Windows is a folder that leads elsewhere, but no symbolic link.
                is_link = entry.is_symlink() or (is_folder and path.resolve().parent != real_folder)
                if is_link and not self._can_follow(source, path, is_folder):
                    continue
                if is_folder:
                    outer_rules = [] if is_ignored and is_named(source, self._options) else rules
                    below = (source + "/", path, _rules_in(self._real_root / source) + outer_rules)
                    waiting.insert(len(waiting) if is_link else 0, below)
                elif is_key_file(source) and not is_named(source, self._options):
                    self._found.refused[source] = why_key_file(source)
                else:
                    yield source, path

    def _entries(self, source: str, folder: Path) -> list[os.DirEntry[str]]:
        try:
            return sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            if not source:
                raise InputError(f"Cannot read {folder}: {error.strerror}. Check the path.") from error
            self._found.unreadable[source] = f"Cannot list the folder {source}: {error.strerror}."
            return []

    def _is_wanted(self, source: str, path: Path, is_folder: bool) -> bool:
        if is_folder:
            if path.name == "tmp" and is_maildir(path.parent):  # mail that is still arriving
                return False
            # A Maildir keeps its other mail folders under names such as ".Sent".
            is_passed_over = _is_passed_over(path.name) and not (is_maildir(path) and is_maildir(path.parent))
        elif self._options.include and not self._is_included(source):
            return False
        else:
            is_passed_over = _is_passed_over(path.name, self._options.hidden)
        return (not is_passed_over or self._is_asked_for(source)) and not self._is_excluded(source + "/" * is_folder)

    def _is_asked_for(self, source: str) -> bool:
        """Whether `include=` gives this path, or that of something inside it."""
        return any(f"{path}/".startswith(f"{source.lower()}/") for path in _included_paths(self._options))

    def _can_follow(self, source: str, link: Path, is_folder: bool) -> bool:
        if not self._options.follow_links and (problem := self._why_not_follow(link, is_folder)):
            self._found.refused[source] = f"{source} is a link {problem}. Pass follow_links=True to read it."
            return False
        if not extension(source) and not os.path.exists(link):  # noqa: PTH110 - Path.exists can raise.
            # Perhaps a folder on a drive that is away, whose documents must not count as deleted.
            self._found.unreadable[source] = f"Cannot follow the link {source}: its target is missing."
            return False
        return True

    def _why_not_follow(self, link: Path, is_folder: bool) -> str | None:
        """A link must not bring in what would be left out under its own name."""
        target = Path(os.path.realpath(link))
        if not target.is_relative_to(self._real_root):
            return "that leads out of the folder"
        inside = target.relative_to(self._real_root).as_posix()
        is_hidden = inside != "." and "/." in f"/{inside}" and not self._options.hidden
        if is_hidden or self._is_excluded(inside + "/" * is_folder) or is_key_file(inside):
            return "to a file that is hidden or left out"
        return None


def _storable(name: str) -> str:
    """A file name that is not valid Unicode keeps its odd bytes as escapes."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _is_passed_over(name: str, reads_hidden: bool = False) -> bool:
    """Whether a file or folder of this name is hidden, or was made by a program for its own use."""
    is_clutter = name.startswith(_CLUTTER_PREFIXES) or name.lower() in _CLUTTER_NAMES
    return is_clutter or (name.startswith(".") and not reads_hidden)


def is_wanted_member(path: list[str], options: ReadOptions) -> bool:
    """Whether to read a file inside a container, given the folders and the name in its path."""
    return not any(map(_is_passed_over, path[:-1])) and not _is_passed_over(path[-1], options.hidden)


def is_named(source: str, options: ReadOptions) -> bool:
    """Whether `include=` gives this very path, which overrules git's ignore rules and the search for keys."""
    return source.lower() in _included_paths(options)


def _included_paths(options: ReadOptions) -> list[str]:
    return [glob.lower().removeprefix("./").strip("/") for glob in options.include or ()]


def glob_matcher(globs: Globs) -> Callable[[str], bool]:
    """Tells whether a glob matches a source, or a folder above it. A folder's source ends with a slash."""
    if not globs:
        return lambda source: False
    from pathspec import GitIgnoreSpec

    try:
        spec = GitIgnoreSpec.from_lines(glob.lower().removeprefix("./") for glob in globs)
    except ValueError as error:
        raise InputError(f"One of the globs {globs} is not valid: {error}") from None
    return lambda source: spec.match_file(source.lower())


def _rules_for_root(root: Path) -> _IgnoreRules:
    """The rules in the folder that the user chose, with those from the folders above it in its repository.

    A folder that is ignored as a whole, such as `data/`, was chosen in spite of git, so no rule applies.
    """
    folders = [root, *root.parents]
    repository = next((folder for folder in folders if os.path.exists(folder / ".git")), None)  # noqa: PTH110
    rules = []
    if repository:
        rules = _rules_in(repository, ".git/info/exclude")
        for depth in range(folders.index(repository), 0, -1):
            rules = _rules_in(folders[depth]) + rules
            if _ignores(rules, folders[depth - 1], is_folder=True):
                rules = []
                break
    rules = _rules_in(root) + rules
    return [] if root != repository and _ignores(rules, root / _ANY_NAME, is_folder=False) else rules


def _rules_in(folder: Path, name: str = ".gitignore") -> _IgnoreRules:
    try:
        text = read_bytes(folder / name, name, _MAX_RULE_FILE_BYTES).decode("utf-8-sig", "replace")
    except InputError:
        return []  # as git does
    from pathspec import GitIgnoreSpec

    spec = GitIgnoreSpec([])
    for line in text.splitlines():
        with suppress(ValueError):  # To git, a malformed pattern matches nothing.
            spec += GitIgnoreSpec.from_lines([line])
    return [(folder, spec)]


def _ignores(rules: _IgnoreRules, path: Path, is_folder: bool) -> bool:
    """Whether the innermost rule that matches the path ignores it."""
    for folder, spec in rules:
        verdict: bool | None = spec.check_file("/".join(path.parts[len(folder.parts) :]) + "/" * is_folder).include
        if verdict is not None:
            return verdict
    return False


def safe_parts(name: str) -> list[str]:
    """The folders and the file in a member's or an object's name, with no control character and no step upwards."""
    return [escaped(part) for part in name.replace("\\", "/").split("/") if part not in ("", ".", "..")]


class DistinctPaths:
    """Gives the files of a container or a bucket paths that a folder could hold, whatever they call themselves."""

    def __init__(self, ignore_case: bool = False) -> None:
        self._key: Callable[[str], str] = str.casefold if ignore_case else str
        self._files: set[str] = set()
        self._taken: dict[str, str] = {}  # each file and folder, as it was first spelt
        self._untried: dict[str, Iterator[str]] = {}  # so that many files of one name take linear time

    def add(self, parts: list[str]) -> str:
        """A path that no earlier file has or lies under. A second "a.pdf" becomes "a (2).pdf"."""
        prefix = ""
        for name in parts[:-1]:
            folder = next(path for path in _numbered(prefix + name) if self._key(path) not in self._files)
            prefix = self._taken.setdefault(self._key(folder), folder) + "/"
        paths = self._untried.setdefault(prefix + parts[-1], _numbered(prefix + parts[-1]))
        file = next(path for path in paths if self._key(path) not in self._taken)
        self._files.add(self._key(file))
        return self._taken.setdefault(self._key(file), file)


def _numbered(path: str) -> Iterator[str]:
    yield path
    suffix = PurePosixPath(path).suffix
    yield from (f"{path.removesuffix(suffix)} ({copy}){suffix}" for copy in count(2))
