"""One file's bytes to Documents, with the files that are nested in it."""

import stat
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path

from nanochain.errors import InputError, NanochainError
from nanochain.text.cleaning import clean_text
from nanochain.text.document import Document
from nanochain.text.options import ReadOptions
from nanochain.text.readers import Content, InputFile
from nanochain.text.readers.builtin import READERS
from nanochain.text.registry import custom_readers, file_type, is_supported, why_unsupported
from nanochain.text.selection import GlobSet, is_clutter, is_hidden

MAX_FILE_BYTES = 500_000_000
MAX_NESTING = 5
MAX_MEMBERS = 10_000
MAX_MEMBER_BYTES = 1_000_000_000  # all the members of one file together, at every depth


@dataclass
class FileResult:
    """What reading one file gave.

    Attributes:
        source: The file's path from the folder.
        documents: The file's own text, then the files inside it, each with a source such as "a.zip/b/c.pdf".
        notes: Sentences for the user about what was left out.
        error: Why the file could not be read. If it is set, there are no documents.
    """

    source: str
    documents: list[Document] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    error: InputError | None = None


class _ContainerLimitError(InputError):
    """Ends the reading of the outermost file, where other errors only skip one member."""


class FileReader:
    """Reads one file, and counts its members against the limits."""

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._excluded = GlobSet(options.exclude)
        self._result = FileResult("")
        self._sources: set[str] = set()
        self._member_count = 0
        self._member_bytes = 0

    def read(self, data: bytes, source: str, kind: str) -> FileResult:
        """Read `data` with the reader for `kind`, such as ".pdf", or as plain text if there is none."""
        self._result.source = source
        try:
            self._read(data, source, kind, depth=0)
        except InputError as error:
            return FileResult(source, error=error)
        return self._result

    def _read(self, data: bytes, source: str, kind: str, depth: int) -> None:
        position = len(self._result.documents)  # A mail comes before its attachments.
        add_member = partial(self._add_member, source, depth + 1)
        file = InputFile(data, source, self._options, self._result.notes.append, add_member)
        content = _call_reader(file, kind)
        if isinstance(content, str):
            self._result.documents.insert(position, Document(source, clean_text(content)))
        elif content is not None:
            pages = [clean_text(page) for page in content]
            self._result.documents.insert(position, Document.from_pages(source, pages))

    def _add_member(self, container: str, depth: int, path: str, size: int, load: Callable[[], bytes]) -> None:
        self._member_count += 1
        if self._member_count > MAX_MEMBERS:
            raise _ContainerLimitError(
                f"{self._result.source} holds over the limit of {MAX_MEMBERS:,} files. Unpack it, and read the folder."
            )
        parts = [part for part in clean_text(path).replace("\\", "/").split("/") if part not in ("", ".", "..")]
        source = "/".join([container, *parts])
        if not parts or any(is_clutter(part) for part in parts) or self._excluded.match(source):
            return
        if any(is_hidden(folder) for folder in parts[:-1]) or (is_hidden(parts[-1]) and not self._options.hidden):
            return
        try:
            data = self._load_member(source, depth, size, load)
            self._read(data, self._unused_source(source), file_type(source), depth)
        except _ContainerLimitError:
            raise
        except InputError as error:
            self._result.notes.append(f"Skipped a file. {error}")

    def _load_member(self, source: str, depth: int, size: int, load: Callable[[], bytes]) -> bytes:
        if not is_supported(source, self._options):
            raise InputError(why_unsupported(source))
        if depth > MAX_NESTING:
            raise InputError(f"{source} is nested over the limit of {MAX_NESTING} containers deep. Unpack it.")
        _check_size(source, size, MAX_FILE_BYTES)
        self._member_bytes += size
        if self._member_bytes > MAX_MEMBER_BYTES:
            raise _ContainerLimitError(
                f"{self._result.source} unpacks to over the limit of {MAX_MEMBER_BYTES // 10**6} MB. "
                "Unpack it, and read the folder."
            )
        try:
            return load()
        except InputError:
            raise
        except Exception as error:  # Each kind of container has its own errors.
            raise InputError(f"Cannot unpack {source}: {str(error)[:200]}") from error

    def _unused_source(self, source: str) -> str:
        """Two attachments of one name become "a.pdf" and "a (2).pdf"."""
        suffix = Path(source).suffix
        unused = source
        copies = 1
        while unused in self._sources:
            copies += 1
            unused = f"{source.removesuffix(suffix)} ({copies}){suffix}"
        self._sources.add(unused)
        return unused


def _call_reader(file: InputFile, kind: str) -> Content:
    """Run the reader for `kind`. Any failure is an InputError that names the file."""
    if kind in custom_readers:
        return read_custom(file.data, file.name, kind)
    try:
        reader = import_module(f"nanochain.text.readers.{READERS.get(kind, 'plain')}")
        arguments = [file.data, file.name, file.options.encoding] if reader.read.__code__.co_argcount == 3 else [file]
        content: Content = reader.read(*arguments)
    except (InputError, Warning):  # A warning arrives here if the caller made warnings errors.
        raise
    except NanochainError as error:
        raise InputError(str(error)) from error
    except ImportError as error:
        raise InputError(
            f"Cannot read {file.name}: its reader failed to load ({error}). The file is not at fault: "
            "check the installation."
        ) from error
    except Exception as error:  # Parsers raise all kinds of error on a damaged file.
        raise InputError(
            f"Cannot read {file.name}: it is damaged, or not a {kind} file "
            f"({type(error).__name__}: {str(error)[:200]}). Open it and save it again."
        ) from error
    return content


def read_custom(data: bytes, name: str, kind: str) -> str | list[str]:
    """Run a registered reader, and check what it returns."""
    try:
        content = custom_readers[kind](data, name)
    except Exception as error:
        raise InputError(
            f"Cannot read {name}: the reader registered for {kind} raised {type(error).__name__}: {str(error)[:200]}"
        ) from error
    if isinstance(content, str):
        return content
    if isinstance(content, list | tuple) and all(isinstance(page, str) for page in content):
        return list(content)
    raise InputError(
        f"Cannot read {name}: the reader registered for {kind} must return a str or a list of str, not {content!r:.80}."
    )


def read_bytes(path: Path, source: str, limit: int) -> bytes:
    """The content of a regular file of at most `limit` bytes. A pipe or a device might never end."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise InputError(f"Cannot read {source}: it is not a regular file.")
        _check_size(source, status.st_size, limit)
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror}.") from error


def _check_size(source: str, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"{source} is over the limit of {limit // 10**6} MB. Split the file.")
