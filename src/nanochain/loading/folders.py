"""Listing the documents under a folder, and the rules that leave a file out, in a folder or in a container."""

import os
import re
from collections import Counter, deque
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from nanochain.errors import InputError
from nanochain.loading.file_warnings import listed
from nanochain.loading.formats import extension, is_in_maildir, is_maildir, is_supported
from nanochain.loading.keys import is_key_file, why_key_file
from nanochain.loading.options import Globs, ReadOptions
from nanochain.text.cleaning import escaped

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

# Lock files of Microsoft Office, LibreOffice and Emacs, and the metadata that macOS keeps beside a file.
_CLUTTER_PREFIXES = ("~$", ".~lock.", ".#", "._")
_CLUTTER_NAMES = {"__macosx", "__pycache__", "node_modules", ".ds_store", "thumbs.db", "desktop.ini"}
_URL = re.compile(r"(\w+::)*[a-z][\w+.-]+://", re.IGNORECASE)  # fsspec chains file systems with "::".
_MAX_RULE_FILE_BYTES = 1_000_000
_ANY_NAME = "a name that only a wildcard matches"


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
    except InputError:
        raise
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InputError(f"Cannot read {str(root)[:300]}: {cause}. Check the path.") from error
    for source in sorted(files):
        if extensions is None:
            supported = is_supported(source, options) or is_in_maildir(files[source])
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
        waiting = deque([("", self._root, _IgnoreRules.for_root(self._real_root))])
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
                is_folder = os.path.isdir(path)  # noqa: PTH112 (it never raises)
                if not self._is_wanted(source, path, is_folder) or self._is_ignored(source, is_folder, rules):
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

    def _is_wanted(self, source: str, path: Path, is_folder: bool) -> bool:
        name = source.rpartition("/")[2]
        if _is_clutter(name) and not self._is_asked_for(source):
            return False
        if is_folder:
            if name == "tmp" and is_maildir(path.parent):  # mail that is still arriving
                return False
            # A Maildir keeps its other mail folders under names such as ".Sent".
            is_shown = not _is_hidden(name) or (is_maildir(path) and is_maildir(path.parent))
            return (is_shown or self._is_asked_for(source)) and not self._excluded.match(source + "/")
        if _is_hidden(name) and not self._options.hidden and not self._is_asked_for(source):
            return False
        if self._options.include and not self._included.match(source):
            return False
        return not self._excluded.match(source)

    def _is_asked_for(self, source: str) -> bool:
        """Whether `include=` gives this path, or that of something inside it."""
        return any(f"{path}/".startswith(f"{source.lower()}/") for path in _included_paths(self._options))

    def _is_ignored(self, source: str, is_folder: bool, rules: "_IgnoreRules") -> bool:
        if not rules.files or not rules.ignores(self._real_root / source, is_folder) or self._is_asked_for(source):
            return False
        self._found.ignored.append(source)
        return True

    def _rules_inside(self, source: str, rules: "_IgnoreRules") -> "_IgnoreRules":
        folder = self._real_root / source
        if is_named(source, self._options) and rules.ignores(folder, is_folder=True):
            rules = _IgnoreRules()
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
        if any(map(_is_hidden, inside.parts)) and not self._options.hidden:
            return "to a hidden file"
        if self._excluded.match(inside.as_posix() + "/" * is_folder) or is_key_file(inside.name):
            return "to a file that is left out"
        return None


def _storable(name: str) -> str:
    """A file name that is not valid Unicode keeps its odd bytes as escapes."""
    return os.fsencode(name).decode(errors="backslashreplace")


def _is_clutter(name: str) -> bool:
    """Whether a file or folder of this name was made by a program for its own use."""
    return name.startswith(_CLUTTER_PREFIXES) or name.lower() in _CLUTTER_NAMES


def _is_hidden(name: str) -> bool:
    return name.startswith(".")


def is_wanted_member(path: list[str], options: ReadOptions) -> bool:
    """Whether to read a file inside a container, given the folders and the name in its path."""
    *folders, name = path
    if any(map(_is_clutter, path)) or any(map(_is_hidden, folders)):
        return False
    return options.hidden or not _is_hidden(name)


def is_named(source: str, options: ReadOptions) -> bool:
    """Whether `include=` gives this very path, which overrules git's ignore rules and the search for keys."""
    return source.lower() in _included_paths(options)


def _included_paths(options: ReadOptions) -> list[str]:
    return [glob.lower().removeprefix("./").strip("/") for glob in options.include or ()]


class GlobSet:
    """Globs in the syntax of .gitignore, matched against sources in any letter case."""

    def __init__(self, globs: Globs) -> None:
        self._spec = None
        if globs:
            from pathspec import GitIgnoreSpec

            try:
                self._spec = GitIgnoreSpec.from_lines(glob.lower().removeprefix("./") for glob in globs)
            except ValueError as error:
                raise InputError(f"One of the globs {globs} is not valid: {error}") from None

    def match(self, source: str) -> bool:
        """Whether a glob matches the source, or a folder above it. A folder's source ends with a slash."""
        return self._spec is not None and self._spec.match_file(source.lower())


class DistinctPaths:
    """Gives the files of a container or a bucket paths that a folder could hold, whatever they call themselves."""

    def __init__(self, ignore_case: bool = False) -> None:
        self._key: Callable[[str], str] = str.casefold if ignore_case else str
        self._files: set[str] = set()
        self._folders: set[str] = set()
        self._copies: Counter[str] = Counter()

    @staticmethod
    def parts(name: str) -> list[str]:
        """The folders and the file in a name, with no control character and no step that leads upwards."""
        return [escaped(part) for part in name.replace("\\", "/").split("/") if part not in ("", ".", "..")]

    def add(self, parts: list[str]) -> str:
        """A path that no earlier file has or lies under. A second "a.pdf" becomes "a (2).pdf"."""
        prefix = ""
        for folder in parts[:-1]:
            copy = 1
            while self._key(prefix + _numbered(folder, copy)) in self._files:
                copy += 1
            prefix += _numbered(folder, copy)
            self._folders.add(self._key(prefix))
            prefix += "/"
        while True:
            self._copies[prefix + parts[-1]] += 1
            path = prefix + _numbered(parts[-1], self._copies[prefix + parts[-1]])
            if self._key(path) not in self._files and self._key(path) not in self._folders:
                self._files.add(self._key(path))
                return path


def _numbered(name: str, copy: int) -> str:
    if copy == 1:
        return name
    suffix = PurePosixPath(name).suffix
    return f"{name.removesuffix(suffix)} ({copy}){suffix}"


@dataclass(frozen=True)
class _IgnoreRules:
    """The ignore files that apply in one folder, innermost first, each with the folder that it speaks of."""

    files: tuple[tuple[Path, "GitIgnoreSpec"], ...] = ()

    @classmethod
    def for_root(cls, root: Path) -> "_IgnoreRules":
        """The rules in the folder that the user chose, with those from the folders above it in its repository.

        A folder that is ignored as a whole, such as `data/`, was chosen in spite of git, so no rule applies.
        """
        folders = [root, *root.parents]
        depth = next((depth for depth, folder in enumerate(folders) if os.path.exists(folder / ".git")), None)  # noqa: PTH110
        rules = cls()
        if depth is not None:
            repository = folders[depth]
            rules = rules._with_file(repository, repository / ".git/info/exclude")
            for level in range(depth, 0, -1):
                rules = rules.within(folders[level])
                if rules.ignores(folders[level - 1], is_folder=True):
                    rules = cls()
                    break
        rules = rules.within(root)
        if depth != 0 and rules.ignores(root / _ANY_NAME, is_folder=False):
            return cls()
        return rules

    def within(self, folder: Path) -> "_IgnoreRules":
        """These rules, and those of the folder's own .gitignore."""
        return self._with_file(folder, folder / ".gitignore")

    def ignores(self, path: Path, is_folder: bool) -> bool:
        """Whether the innermost rule that matches the path ignores it."""
        for folder, spec in self.files:
            relative = "/".join(path.parts[len(folder.parts) :]) + ("/" if is_folder else "")
            verdict = spec.check_file(relative).include
            if verdict is not None:
                return verdict
        return False

    def _with_file(self, folder: Path, file: Path) -> "_IgnoreRules":
        try:
            if not file.is_file():
                return self
            with file.open(encoding="utf-8-sig", errors="replace") as rule_file:
                lines = rule_file.read(_MAX_RULE_FILE_BYTES).splitlines()
        except OSError:
            return self  # as git does
        from pathspec import GitIgnoreSpec

        spec = GitIgnoreSpec([])
        for line in lines:
            with suppress(ValueError):  # To git, a malformed pattern matches nothing.
                spec += GitIgnoreSpec.from_lines([line])
        return _IgnoreRules(((folder, spec), *self.files))
