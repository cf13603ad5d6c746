"""Running the reader for one file. This is the part of reading that a worker process does."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path

from nanochain.errors import InputError, NanochainError
from nanochain.loading.folders import DistinctPaths, glob_matcher, is_named, is_wanted_member, safe_parts
from nanochain.loading.formats import (
    MAX_FILE_BYTES,
    READERS,
    Content,
    Details,
    InputFile,
    Member,
    TemporaryError,
    check_size,
    custom_readers,
    file_type,
    is_supported,
    why_unsupported,
)
from nanochain.loading.keys import is_key_file, why_key_file
from nanochain.loading.options import ReadOptions
from nanochain.text.cleaning import clean_text

MAX_NESTING = 5
MAX_MEMBERS = 10_000
MAX_MAILBOX_MEMBERS = 200_000
MAX_MEMBER_BYTES = 1_000_000_000  # all the members of one file together, at every depth
MAX_TEXT_CHARS = 1_000_000_000  # from one file, with all its pages and members


@dataclass(frozen=True)
class ParseJob:
    """One file to read. It can be pickled.

    Attributes:
        content: The file's absolute path, or its bytes.
        source: The file's name in citations and messages.
        kind: The key of its reader, such as ".pdf". A kind that has no reader is read as plain text.
        options: The caller's options, with True in place of a vision model.
        custom_kinds: The kinds that have a registered reader.
        charset: The encoding that a server or a mail declares for the file.
        abridge_tables: Whether a large table is given as its first rows.
        depth: How many containers the file is inside.
        only_member: The source of the one file inside that is wanted, at any depth. By default, all are.
        pages: The indexes of the pages to read, for a PDF.
    """

    content: Path | bytes
    source: str
    kind: str
    options: ReadOptions
    custom_kinds: tuple[str, ...] = ()
    charset: str = ""
    abridge_tables: bool = False
    depth: int = 0
    only_member: str = ""
    pages: range = range(0)

    @property
    def reader(self) -> str:
        """The name of the module in `readers` that reads the file, or "custom"."""
        return "custom" if self.kind in self.custom_kinds else READERS.get(self.kind, "plain")

    def read_data(self) -> bytes:
        """The file's bytes."""
        return InputFile(self.content, self.source, self.options).data


@dataclass
class Parsed:
    """What a reader found.

    Attributes:
        content: The text, a text for each page that was read, or None for a container with no text of its own.
        details: What the reader found besides text.
        notes: Sentences for the user about what was left out.
        page_count: How many pages a PDF has in all.
        scans: The indexes of the pages that need OCR.
        incomplete: The indexes of the other pages on which a font does not give every letter.
        members: A job for each file inside this one. They are unpacked in memory, so no crash leaves them on disk.
        member_count: How many members were met, skipped ones included.
        member_bytes: The size of those that were unpacked.
    """

    content: Content = None
    details: Details = field(default_factory=Details)
    notes: list[str] = field(default_factory=list)
    page_count: int = 0
    scans: list[int] = field(default_factory=list)
    incomplete: list[int] = field(default_factory=list)
    members: list[ParseJob] = field(default_factory=list)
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
            parsed.content, parsed.page_count = part.pages, part.page_count
            parsed.scans, parsed.incomplete = part.scans, part.incomplete
            parsed.details.title = part.title
        elif job.reader == "image":
            from nanochain.readers.image import count_pages

            parsed.scans = list(range(count_pages(job.read_data(), job.source)))
            parsed.content = [""] * len(parsed.scans)
        elif job.reader == "custom":
            parsed.content = _read_custom(job.read_data(), job.source, job.kind)
        else:
            add_member = _Unpacker(job, parsed).add_member
            file = InputFile(
                job.content, job.source, job.options, parsed.notes.append, add_member, job.charset, job.abridge_tables
            )
            parsed.content = import_module(f"nanochain.readers.{job.reader}").read(file)
            parsed.details = file.details
    if isinstance(parsed.content, str):
        parsed.content = clean_text(parsed.content)
    elif parsed.content is not None:
        parsed.content = [clean_text(page) for page in parsed.content]
    return parsed


def find_member(job: ParseJob, source: str) -> ParseJob:
    """The job for the one file inside a container, at any depth, that has this source."""
    while job.source != source:
        members = parse(replace(job, only_member=source)).members
        if not members:
            raise InputError(f"Cannot find {source} any more. Sync its folder again.")
        job = members[0]
    return job


@contextmanager
def reader_errors(job: ParseJob, passes: type[Exception] = MemoryError) -> Iterator[None]:
    """Turn whatever a reader raises, except the kind that `passes`, into an InputError that names the file."""
    try:
        yield
    except (MemoryError, Warning, passes):  # A warning arrives here if the caller made warnings errors.
        raise
    except NanochainError as error:
        kind = type(error) if isinstance(error, InputError) else InputError
        raise kind(str(error) if job.source in str(error) else f"Cannot read {job.source}. {error}") from error
    except ImportError as error:
        problem = f"Cannot read {job.source}: its reader failed to load ({error})."
        raise TemporaryError(f"{problem} The file is not at fault: check the installation.") from error
    except Exception as error:  # Parsers raise all kinds of error on a damaged file.
        raise InputError(
            f"Cannot read {job.source}: it is damaged, or not a {job.kind} file "
            f"({type(error).__name__}: {str(error)[:200]}). Open it and save it again."
        ) from error


def _read_custom(data: bytes, name: str, kind: str) -> str | list[str]:
    problem = f"Cannot read {name}: the reader registered for {kind}"
    try:
        content = custom_readers[kind](data, name)
    except Exception as error:
        raise TemporaryError(f"{problem} raised {type(error).__name__}: {str(error)[:200]}") from error
    if isinstance(content, str):
        return content
    if isinstance(content, list | tuple) and all(isinstance(page, str) for page in content):
        return list(content)
    raise InputError(f"{problem} must return a str or a list of str, not {content!r:.80}.")


class _Unpacker:
    """Turns a container's members into jobs, so that each is read like any other file."""

    def __init__(self, job: ParseJob, parsed: Parsed) -> None:
        self._job = job
        self._parsed = parsed
        self._is_excluded = glob_matcher(job.options.exclude)
        self._paths = DistinctPaths()

    def add_member(self, member: Member) -> None:
        job = self._job
        self._parsed.member_count += 1
        check_limits(job, self._parsed.member_count, self._parsed.member_bytes)
        parts = safe_parts(member.path) or ["unnamed"]
        own_name = "/".join([job.source, *parts])
        source = f"{job.source}/{self._paths.add(parts)}"  # before any is left out, so that no option changes a name
        try:
            if job.only_member:
                if f"{job.only_member}/".startswith(f"{source}/"):
                    self._unpack(member, source)
            elif is_wanted_member(parts, job.options) and not any(map(self._is_excluded, [own_name, source])):
                self._check(own_name, source)
                self._unpack(member, source)
        except InputError as error:
            if not member.is_decoration:
                self._parsed.notes.append(f"Skipped a file. {error}")

    def _check(self, own_name: str, source: str) -> None:
        if is_key_file(own_name) and not is_named(source, self._job.options):
            raise InputError(why_key_file(source))
        if not is_supported(source, self._job.options, self._job.custom_kinds):
            raise InputError(why_unsupported(source))
        if self._job.depth >= MAX_NESTING:
            raise InputError(f"{source} is nested over the limit of {MAX_NESTING} containers deep. Unpack it.")

    def _unpack(self, member: Member, source: str) -> None:
        job = self._job
        check_size(source, member.size, MAX_FILE_BYTES)
        self._parsed.member_bytes += member.size
        try:
            data = member.load()
        except (InputError, MemoryError):
            raise
        except Exception as error:  # Each kind of container has its own errors.
            raise InputError(f"Cannot unpack {source}: {str(error)[:200]}") from error
        kind = file_type(source, job.custom_kinds)
        self._parsed.members.append(
            replace(job, content=data, source=source, kind=kind, charset=member.charset, depth=job.depth + 1)
        )


def check_limits(job: ParseJob, count: int, size: int, text_chars: int = 0) -> None:
    """Refuse a file that holds too many members, too many bytes in them, or too much text."""
    most = MAX_MAILBOX_MEMBERS if job.kind.endswith("mbox") else MAX_MEMBERS
    advice = "Split it, or unpack it and read the folder."
    if count > most:
        raise ContainerLimitError(f"{job.source} holds over the limit of {most:,} files. {advice}")
    if size > MAX_MEMBER_BYTES:
        raise ContainerLimitError(f"{job.source} unpacks to over the limit of {MAX_MEMBER_BYTES // 10**6} MB. {advice}")
    if text_chars > MAX_TEXT_CHARS:
        raise ContainerLimitError(f"{job.source} has over the limit of {MAX_TEXT_CHARS:,} characters. Split it.")
