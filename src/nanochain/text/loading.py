"""Files and folders to Documents."""

import os
import stat
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path

from nanochain._core.progress import progress
from nanochain.errors import InputError, NanochainError, NanochainWarning
from nanochain.text.cleaning import clean_text
from nanochain.text.document import Document
from nanochain.text.folders import FoundFiles, extension, walk
from nanochain.text.readers import READERS, NoTextError, why_unsupported

MAX_FILE_BYTES = 500_000_000


def load_documents(path: str | os.PathLike[str], *, encoding: str | None = None) -> Iterator[Document]:
    """Read a file, or every supported file under a folder, one at a time and in order of path.

    In a folder, a file that cannot be read is named in a NanochainWarning and the rest load.
    """
    root = _as_path(path)
    found = find_files(root)
    if found.unsupported and not root.is_dir():
        raise InputError(why_unsupported(root.name))
    if found.unsupported:
        _warn(_describe_unsupported(list(found.unsupported)))
    return _read_all(root, found, encoding)


def load_files_from_path(
    path: str | os.PathLike[str], *, extensions: Iterable[str] = (".pdf", ".txt"), encoding: str | None = None
) -> list[tuple[str, str]]:
    """The (file name, text) of a file, or of each file under a folder that has one of the extensions.

    Files that share a name are told apart by their paths from the folder.
    """
    root = _as_path(path)
    listed = [extensions] if isinstance(extensions, str) else extensions
    wanted = {"." + ending.lower().lstrip("*.") for ending in listed}
    found = walk(root, wanted)
    if found.unsupported and not root.is_dir():
        raise InputError(
            f"{root.name} does not end in {' or '.join(sorted(wanted))}. "
            "Add its type to extensions=, or use load_documents."
        )
    names = {source: source.rpartition("/")[2] for source in found.supported}
    uses = Counter(names.values())
    return [
        (name if uses[name := names[document.source]] == 1 else document.source, document.text)
        for document in _read_all(root, found, encoding)
    ]


def find_files(root: str | os.PathLike[str]) -> FoundFiles:
    """The files under a folder, or the one file, sorted by whether nanochain can read their type."""
    return walk(_as_path(root), READERS)


def read_document(path: Path, source: str, encoding: str | None = None) -> Document:
    """Read one file, as plain text if its type has no reader. Any failure is an InputError that names it."""
    return parse_document(read_bytes(path, source, MAX_FILE_BYTES), extension(path.name), source, encoding)


def parse_document(data: bytes, kind: str, source: str, encoding: str | None = None) -> Document:
    """The Document in these bytes. `kind` is a file extension, such as ".pdf"."""
    reader = import_module(f"nanochain.text.readers.{READERS.get(kind, 'plain')}")
    try:
        content: str | list[str] = reader.read(data, source, encoding)
    except (InputError, Warning):  # A warning arrives here if the caller made warnings errors.
        raise
    except NanochainError as error:
        raise InputError(str(error)) from error
    except Exception as error:  # Parsers raise all kinds of error on a damaged file.
        raise InputError(
            f"Cannot read {source}: it is damaged, or not a {kind} file "
            f"({type(error).__name__}: {str(error)[:200]}). Open it and save it again."
        ) from error
    if isinstance(content, str):
        return Document(source, clean_text(content))
    return Document.from_pages(source, [clean_text(page) for page in content])


def read_bytes(path: Path, source: str, limit: int) -> bytes:
    """The content of a regular file of at most `limit` bytes. A pipe or a device might never end."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"Cannot read {source}: it is not a regular file.")
        if status.st_size > limit:
            raise InputError(f"{source} is over the limit of {limit // 10**6} MB. Split the file.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror}.") from error


def _as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike) or path == "":
        raise InputError(f'Give the path of a file or a folder, not {path!r:.80}. The working folder is ".".')
    return Path(path).expanduser()


def _read_all(root: Path, found: FoundFiles, encoding: str | None) -> Iterator[Document]:
    for problem in found.unreadable.values():
        _warn(problem)
    with progress("Reading", len(found.supported), "files") as advance:
        for source, path in found.supported.items():
            try:
                yield read_document(path, source, encoding)
            except InputError as error:
                if path != root:
                    _warn(f"Skipped a file. {error}")
                elif isinstance(error, NoTextError):
                    _warn(str(error))
                    yield Document(source, "")
                else:
                    raise
            advance(1)


def _describe_unsupported(sources: list[str]) -> str:
    if len(sources) == 1:
        return f"Skipped a file. {why_unsupported(sources[0])}"
    more = f" and {len(sources) - 50} more" if len(sources) > 50 else ""
    return f"Skipped {len(sources)} files of types that cannot be read: {', '.join(sources[:50])}{more}."


def _warn(message: str) -> None:
    warnings.warn(message, NanochainWarning, stacklevel=3)
