"""Running the reader for one file. This is the part of reading that a worker process does."""

import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path

from nanochain.errors import InputError, NanochainError
from nanochain.loading.formats import CONTAINER_READERS, READERS
from nanochain.loading.input_file import Content, InputFile
from nanochain.loading.key_files import check_for_keys, is_key_file, why_key_file
from nanochain.loading.options import ReadOptions
from nanochain.loading.registry import custom_readers, is_supported, why_unsupported
from nanochain.loading.selection import GlobSet, is_named, is_wanted_member
from nanochain.text.cleaning import clean_text

MAX_FILE_BYTES = 500_000_000
MAX_NESTING = 5
MAX_MEMBERS = 10_000
MAX_MEMBER_BYTES = 1_000_000_000  # all the members of one file together, at every depth


@dataclass(frozen=True)
class ParseJob:
    """One file to read. It can be pickled.

    Attributes:
        content: The file's absolute path, or its bytes.
        source: The file's name in citations and messages.
        kind: The key of its reader, such as ".pdf". A kind that has no reader is read as plain text.
        options: The caller's options, with True in place of a vision model.
        custom_kinds: The kinds that have a registered reader.
        may_hold_keys: Whether the file is read even if it holds keys.
        depth: How many containers the file is inside.
        unpack_folder: Where a container puts its members. It is an empty folder.
        pages: The indexes of the pages to read, for a PDF.
    """

    content: Path | bytes
    source: str
    kind: str
    options: ReadOptions
    custom_kinds: tuple[str, ...] = ()
    may_hold_keys: bool = False
    depth: int = 0
    unpack_folder: Path | None = None
    pages: range = range(0)

    @property
    def reader(self) -> str:
        """The name of the module in `readers` that reads the file, or "custom"."""
        if self.kind in self.custom_kinds:
            return "custom"
        return READERS.get(self.kind, "plain")

    def read_data(self) -> bytes:
        """The file's bytes."""
        if isinstance(self.content, bytes):
            return self.content
        return read_bytes(self.content, self.source, MAX_FILE_BYTES)


@dataclass
class Parsed:
    """What a reader found.

    Attributes:
        content: The text, a text for each page that was read, or None for a container with no text of its own.
        notes: Sentences for the user about what was left out.
        page_count: How many pages a PDF has in all.
        scans: The indexes of the pages that need OCR.
        incomplete: The indexes of the other pages on which a font does not give every letter.
        members: The source of each file inside this one, and where it was unpacked.
        member_count: How many members were met, skipped ones included.
        member_bytes: The size of those that were unpacked.
    """

    content: Content = None
    notes: list[str] = field(default_factory=list)
    page_count: int = 0
    scans: list[int] = field(default_factory=list)
    incomplete: list[int] = field(default_factory=list)
    members: dict[str, Path] = field(default_factory=dict)
    member_count: int = 0
    member_bytes: int = 0


class ContainerLimitError(InputError):
    """Ends the reading of the outermost file, where other errors only skip one member."""


def parse(job: ParseJob) -> Parsed:
    """Run the file's reader. Any failure but a lack of memory is an InputError that names the file."""
    parsed = Parsed()
    with reader_errors(job):
        if job.reader == "pdf":
            from nanochain.readers.pdf import read_pages

            part = read_pages(job.content, job.source, job.pages, job.options.hidden, parsed.notes.append)
            parsed.content, parsed.scans, parsed.incomplete, parsed.page_count = part
            parsed.notes = list(dict.fromkeys(parsed.notes))  # Many pages may give the same note.
        elif job.reader == "image":
            from nanochain.readers.image import count_pages

            parsed.scans = list(range(count_pages(job.read_data(), job.source)))
            parsed.content = [""] * len(parsed.scans)
        else:
            parsed.content = _read_whole_file(job, parsed)
    if isinstance(parsed.content, str):
        parsed.content = clean_text(parsed.content)
    elif parsed.content is not None:
        parsed.content = [clean_text(page) for page in parsed.content]
    return parsed


@contextmanager
def reader_errors(job: ParseJob) -> Iterator[None]:
    """Turn whatever a reader raises into an InputError that names the file."""
    try:
        yield
    except (MemoryError, Warning):  # A warning arrives here if the caller made warnings errors.
        raise
    except NanochainError as error:
        if job.source not in str(error):
            raise InputError(f"Cannot read {job.source}. {error}") from error
        if not isinstance(error, InputError):
            raise InputError(str(error)) from error
        raise
    except ImportError as error:
        raise InputError(
            f"Cannot read {job.source}: its reader failed to load ({error}). The file is not at fault: "
            "check the installation."
        ) from error
    except Exception as error:  # Parsers raise all kinds of error on a damaged file.
        raise InputError(
            f"Cannot read {job.source}: it is damaged, or not a {job.kind} file "
            f"({type(error).__name__}: {str(error)[:200]}). Open it and save it again."
        ) from error


def _read_whole_file(job: ParseJob, parsed: Parsed) -> Content:
    data = job.read_data()
    if not job.may_hold_keys and job.reader not in CONTAINER_READERS:  # A container's members are checked alone.
        check_for_keys(data, job.source)
    if job.reader == "custom":
        return _read_custom(data, job.source, job.kind)
    reader = import_module(f"nanochain.readers.{job.reader}")
    file = InputFile(data, job.source, job.options, parsed.notes.append, _Unpacker(job, parsed).add_member)
    content: Content = reader.read(file)
    return content


def _read_custom(data: bytes, name: str, kind: str) -> str | list[str]:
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


class _Unpacker:
    """Saves a container's members as files, so that each can be read like any other file."""

    def __init__(self, job: ParseJob, parsed: Parsed) -> None:
        self._job = job
        self._parsed = parsed
        self._excluded = GlobSet(job.options.exclude)

    def add_member(self, path: str, size: int, load: Callable[[], bytes]) -> None:
        self._parsed.member_count += 1
        check_member_limits(self._job.source, self._parsed.member_count, self._parsed.member_bytes)
        parts = [part for part in clean_text(path).replace("\\", "/").split("/") if part not in ("", ".", "..")]
        source = "/".join([self._job.source, *parts])
        if not parts or not is_wanted_member(parts, self._job.options) or self._excluded.match(source):
            return
        try:
            self._check_member(source, size)
            self._save(source, load)
        except ContainerLimitError:
            raise
        except InputError as error:
            self._parsed.notes.append(f"Skipped a file. {error}")

    def _check_member(self, source: str, size: int) -> None:
        if is_key_file(source) and not is_named(source, self._job.options):
            raise InputError(why_key_file(source))
        if not is_supported(source, self._job.options, self._job.custom_kinds):
            raise InputError(why_unsupported(source))
        if self._job.depth >= MAX_NESTING:
            raise InputError(f"{source} is nested over the limit of {MAX_NESTING} containers deep. Unpack it.")
        _check_size(source, size, MAX_FILE_BYTES)
        self._parsed.member_bytes += size
        check_member_limits(self._job.source, self._parsed.member_count, self._parsed.member_bytes)

    def _save(self, source: str, load: Callable[[], bytes]) -> None:
        if self._job.unpack_folder is None:
            raise InputError(f"{source} is inside a file that is not read as a container.")
        path = self._job.unpack_folder / str(self._parsed.member_count)  # A member's own name is never trusted.
        try:
            path.write_bytes(load())
        except (InputError, MemoryError):
            raise
        except Exception as error:  # Each kind of container has its own errors.
            raise InputError(f"Cannot unpack {source}: {str(error)[:200]}") from error
        self._parsed.members[self._unused_source(source)] = path

    def _unused_source(self, source: str) -> str:
        """Two attachments of one name become "a.pdf" and "a (2).pdf"."""
        suffix = Path(source).suffix
        unused = source
        copies = 1
        while unused in self._parsed.members:
            copies += 1
            unused = f"{source.removesuffix(suffix)} ({copies}){suffix}"
        return unused


def check_member_limits(source: str, count: int, size: int) -> None:
    """Refuse a container that holds too many files, or too many bytes."""
    advice = "Unpack it, and read the folder."
    if count > MAX_MEMBERS:
        raise ContainerLimitError(f"{source} holds over the limit of {MAX_MEMBERS:,} files. {advice}")
    if size > MAX_MEMBER_BYTES:
        raise ContainerLimitError(f"{source} unpacks to over the limit of {MAX_MEMBER_BYTES // 10**6} MB. {advice}")


def file_status(path: Path, source: str, limit: int) -> tuple[int, int]:
    """The size and modification time of a regular file of at most `limit` bytes. A pipe might never end."""
    try:
        status = path.stat()
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror}.") from error
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"Cannot read {source}: it is not a regular file.")
    _check_size(source, status.st_size, limit)
    return status.st_size, status.st_mtime_ns


def read_bytes(path: Path, source: str, limit: int) -> bytes:
    """The content of a regular file of at most `limit` bytes."""
    file_status(path, source, limit)
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror}.") from error


def _check_size(source: str, size: int, limit: int) -> None:
    if size > limit:
        raise InputError(f"{source} is over the limit of {limit // 10**6} MB. Split the file.")
