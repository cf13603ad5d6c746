"""The rules that leave a file out, in a folder or in a container."""

from nanochain.errors import InputError
from nanochain.loading.options import Globs, ReadOptions

# Lock files of Microsoft Office, LibreOffice and Emacs, and the metadata that macOS keeps beside a file.
_CLUTTER_PREFIXES = ("~$", ".~lock.", ".#", "._")
_CLUTTER_NAMES = {"__macosx", "__pycache__", "node_modules", ".ds_store", "thumbs.db", "desktop.ini"}


def is_clutter(name: str) -> bool:
    """Whether a file or folder of this name was made by a program for its own use."""
    return name.startswith(_CLUTTER_PREFIXES) or name.lower() in _CLUTTER_NAMES


def is_hidden(name: str) -> bool:
    """Whether a file or folder of this name is hidden."""
    return name.startswith(".")


def is_wanted_member(path: list[str], options: ReadOptions) -> bool:
    """Whether to read a file inside a container, given the folders and the name in its path."""
    *folders, name = path
    if any(map(is_clutter, path)) or any(map(is_hidden, folders)):
        return False
    return options.hidden or not is_hidden(name)


def is_named(source: str, options: ReadOptions) -> bool:
    """Whether `include=` gives this very path, which overrules git's ignore rules and the search for keys."""
    return source.lower() in _included_paths(options)


def leads_to_named(source: str, options: ReadOptions) -> bool:
    """Whether `include=` gives the path of something inside this folder."""
    return any(path.startswith(source.lower() + "/") for path in _included_paths(options))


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
