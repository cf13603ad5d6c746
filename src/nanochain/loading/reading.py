"""Reading many files at once: handing their parts to worker processes, and putting the results together."""

import os
import threading
from collections import deque
from collections.abc import Callable, Generator, Mapping
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from nanochain.errors import InputError
from nanochain.loading.folders import is_named
from nanochain.loading.formats import (
    CONTAINER_READERS,
    IN_PROCESS_READERS,
    MAX_FILE_BYTES,
    NoTextError,
    TemporaryError,
    custom_readers,
    file_status,
    file_type,
    is_in_maildir,
)
from nanochain.loading.keys import KeyFileError, holds_key, why_key_file
from nanochain.loading.ocr import Scans, finish_ocr, prune_ocr_cache, start_ocr, why_no_text, why_pages_unread
from nanochain.loading.options import Ocr, ReadOptions
from nanochain.loading.parsing import MAX_MEMBER_BYTES, ContainerLimitError, Parsed, ParseJob, check_limits, parse
from nanochain.loading.workers import Limits, TaskGroup, WorkerError, WorkerPool, core_count
from nanochain.text.cleaning import clean_text, one_line
from nanochain.text.document import Document

T = TypeVar("T")

MAX_ABRIDGED_TABLE_BYTES = 10_000_000_000  # of a CSV file, which is then never held whole

# A reader's limits grow with its file.
TIME_LIMIT_SECONDS = 60
SECONDS_PER_MEGABYTE = 3
MEMORY_LIMIT_BYTES = 1_000_000_000
MEMORY_PER_BYTE = 50

_MOST_TITLE_CHARS = 300
_PAGES_PER_TASK = 48
_MOST_TASKS_PER_CORE = 8  # for one PDF, since each task opens the file again
_FILES_AHEAD_PER_CORE = 32
_BYTES_AHEAD_PER_CORE = 50_000_000

reader_pool = WorkerPool(core_count())


@dataclass
class FileResult:
    """What reading one file gave.

    Attributes:
        source: The file's path from the folder.
        documents: The file's own text, then the files inside it, each with a source such as "a.zip/b/c.pdf".
        notes: Sentences for the user about what was left out.
        error: Why the file could not be read. If it is set, there are no documents.
        retry: The members that failed for a cause outside their bytes, so that the file should be read again.
    """

    source: str
    documents: list[Document] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    error: InputError | None = None
    retry: list[str] = field(default_factory=list)


def read_files(
    files: Mapping[str, Path], options: ReadOptions, *, abridge_tables: bool = False
) -> Generator[FileResult, None, None]:
    """Read files, and yield a result for each in the order given. A bad file neither raises nor warns.

    Worker processes read ahead while the caller handles a result. Close the generator if you stop early.

    Args:
        files: The path of each file, by its source.
        options: How to read them.
        abridge_tables: Whether a large table is given as its first rows, for an index.
    """
    prune_ocr_cache()
    waiting = deque(enumerate(files.items()))
    started: deque[_FileRead] = deque()
    try:
        while waiting or started:
            while waiting and _has_room(started):
                position, (source, path) = waiting.popleft()
                job = replace(new_job(path.absolute(), source, options), abridge_tables=abridge_tables)
                started.append(_FileRead(job, options.ocr, position))
            yield started.popleft().finish()
    finally:
        for file in started:
            file.close()


def read_data(data: bytes, source: str, kind: str, options: ReadOptions, charset: str = "") -> FileResult:
    """Read bytes that the caller chose, such as a download, with the reader for `kind`, such as ".pdf"."""
    prune_ocr_cache()
    job = replace(new_job(data, source, options), kind=kind, charset=charset)
    return _FileRead(job, options.ocr).finish()


def new_job(content: Path | bytes, source: str, options: ReadOptions) -> ParseJob:
    """The first job for a file."""
    kind = ".eml" if isinstance(content, Path) and is_in_maildir(content) else file_type(source)
    if not isinstance(options.ocr, bool):  # A model cannot be sent to a worker. True needs no extra here.
        options = copy(options)
        object.__setattr__(options, "ocr", True)
    return ParseJob(content, source, kind, options, tuple(custom_readers), pages=range(_PAGES_PER_TASK))


def worker_limits(size: int, *, is_container: bool = False) -> Limits:
    """What reading a file of this many bytes may take."""
    memory = MEMORY_LIMIT_BYTES + MEMORY_PER_BYTE * size
    if is_container:
        memory += 2 * MAX_MEMBER_BYTES  # the members, of which the last may pass their limit
    return Limits(TIME_LIMIT_SECONDS + SECONDS_PER_MEGABYTE * size / 10**6, memory)


def run_in_worker(function: Callable[[], T], limits: Limits) -> T:
    """Run a function that can be pickled in a reader's worker, ahead of any files that wait.

    Raises:
        WorkerError: If it crashes, or passes a limit.
    """
    group = TaskGroup(priority=-1)
    try:
        return reader_pool.submit(group, partial(reader_pool.call, group, function, limits)).result()
    finally:
        group.cancel()


def _has_room(started: "deque[_FileRead]") -> bool:
    cores = reader_pool.size
    if len(started) >= _FILES_AHEAD_PER_CORE * cores:
        return False
    return len(started) <= cores or sum(file.size for file in started) < _BYTES_AHEAD_PER_CORE * cores


@dataclass
class _Part:
    """A finished task, with the tasks that it started. Calling one of those waits for its result."""

    parsed: Parsed
    scans: Scans
    later_pages: list[Callable[[], "_Part"]]
    members: deque[tuple[ParseJob, Callable[[], "_Part"]]]


class _FileRead:
    """The reading of one file and all that is inside it. It starts at once.

    Attributes:
        size: The memory to allow for it while it waits its turn.
    """

    def __init__(self, job: ParseJob, ocr: Ocr, position: int = 0) -> None:
        self._job = job
        self._ocr = ocr
        self._process_id = os.getpid()
        self._group = TaskGroup(position)
        self._lock = threading.Lock()
        self._member_count = self._member_bytes = self._text_chars = 0
        self._status = (0, 0)
        with suppress(InputError):  # Its first task raises this again.
            self._status = _status(job)
        # Even a small zip file may unpack to the limit.
        self.size = max(self._status[0], _BYTES_AHEAD_PER_CORE if job.reader == "archive" else 0)
        self._first_part = self._start(job)

    def finish(self) -> FileResult:
        """Wait for every part."""
        if self._process_id != os.getpid():  # The tasks stayed with the parent of a fork.
            return _FileRead(self._job, self._ocr).finish()
        result = FileResult(self._job.source)
        try:
            self._collect(self._job, self._first_part(), result)
            if self._job.reader == "pdf" and _status(self._job) != self._status:
                raise InputError(f"{self._job.source} changed while it was being read. Read it again.")
        except InputError as error:
            return FileResult(self._job.source, error=error)
        finally:
            self.close()
        if reader_pool.start_failure and not _runs_in_process(self._job):
            result.notes.append(
                f"Files are read without limits on time and memory: no worker process ({reader_pool.start_failure})."
            )
        return result

    def close(self) -> None:
        """Stop whatever still runs."""
        if self._process_id == os.getpid():
            self._group.cancel()

    def _start(self, job: ParseJob) -> Callable[[], _Part]:
        """Queue a job, and return a function that waits for it."""
        task = partial(self._run, job)
        if _runs_in_process(job):
            return task
        if job.reader == "archive" and job.depth:  # No room was allowed for it, so it waits its turn.
            return lambda: reader_pool.submit(self._group, task).result()
        return reader_pool.submit(self._group, task).result

    def _run(self, job: ParseJob) -> _Part:
        """Parse a file, and start the tasks that this reveals: further pages, scans and members."""
        check_limits(self._job, self._member_count, self._member_bytes, self._text_chars)
        limits = worker_limits(_status(job)[0], is_container=job.reader in CONTAINER_READERS)
        try:
            parsed = parse(job) if _runs_in_process(job) else reader_pool.call(self._group, partial(parse, job), limits)
        except WorkerError as error:
            raise TemporaryError(
                f"Cannot read {job.source}: {error}. Open it and save it again, or split it."
            ) from None
        pages = parsed.content if isinstance(parsed.content, list) else [parsed.content or ""]
        with self._lock:
            self._member_count += parsed.member_count
            self._member_bytes += parsed.member_bytes
            self._text_chars += sum(map(len, pages))
        check_limits(self._job, self._member_count, self._member_bytes, self._text_chars)
        scans = start_ocr(job, parsed, self._ocr, self._group)
        ranges = _later_page_ranges(parsed.page_count) if job.pages.start == 0 else []
        later_pages = [self._start(replace(job, pages=each)) for each in ranges]
        members = deque((member, self._start(member)) for member in parsed.members)
        parsed.members.clear()
        return _Part(parsed, scans, later_pages, members)

    def _collect(self, job: ParseJob, first: _Part, result: FileResult) -> None:
        """Add a file's document to the result, and then those of its members."""
        content, details, notes = first.parsed.content, first.parsed.details, first.parsed.notes
        if job.reader in ("pdf", "image"):
            content = self._collect_pages(job, first, notes)
        if content is not None:
            if isinstance(content, str):
                document = Document(job.source, content)
            else:
                document = Document.from_pages(job.source, content)
            title = one_line(clean_text(details.title))[:_MOST_TITLE_CHARS]
            # Bytes that the caller hands over are asked for by name, like a file that is given alone.
            is_asked_for = is_named(job.source, job.options) or (isinstance(job.content, bytes) and not job.depth)
            if not is_asked_for and (holds_key(document.text) or holds_key(title)):
                raise KeyFileError(why_key_file(job.source))
            result.documents.append(replace(document, title=title, mail=details.mail))
        result.notes += dict.fromkeys(notes)  # Many pages or parts may give the same note.
        while first.members:
            member, wait_for_member = first.members.popleft()  # Its bytes are freed once it is read.
            try:
                self._collect(member, wait_for_member(), result)
            except ContainerLimitError:
                raise
            except InputError as error:
                result.notes.append(f"Skipped a file. {error}")
                if isinstance(error, TemporaryError):
                    result.retry.append(member.source)

    def _collect_pages(self, job: ParseJob, first: _Part, notes: list[str]) -> str | list[str]:
        from nanochain.readers.pdf.spelling import join_broken_words

        parts = [first, *(wait_for_pages() for wait_for_pages in first.later_pages)]
        pages = [page for part in parts for page in part.parsed.content or []]
        scans = {page: scan for part in parts for page, scan in part.scans.items()}
        unread = [page for part in parts for page in part.parsed.scans]
        incomplete = [page for part in parts for page in part.parsed.incomplete]
        notes += [note for part in parts[1:] for note in part.parsed.notes]
        notes += finish_ocr(job.source, pages, scans, incomplete, self._ocr)
        pages = join_broken_words(pages)
        if not any(pages):
            raise NoTextError(why_no_text(job.source, self._ocr))
        if unread and not scans:
            notes.append(why_pages_unread(job.source, unread))
        return pages[0] if job.reader == "image" and len(pages) == 1 else pages


def _runs_in_process(job: ParseJob) -> bool:
    """A registered reader may be a closure, which cannot be sent. It runs on the caller's own thread."""
    return job.reader == "custom" or job.reader in IN_PROCESS_READERS


def _status(job: ParseJob) -> tuple[int, int]:
    if isinstance(job.content, bytes):
        return len(job.content), 0
    is_streamed = job.abridge_tables and job.reader == "tables.delimited"
    return file_status(job.content, job.source, MAX_ABRIDGED_TABLE_BYTES if is_streamed else MAX_FILE_BYTES)


def _later_page_ranges(page_count: int) -> list[range]:
    """The pages after a PDF's first task, in ranges that several workers can share."""
    step = max(_PAGES_PER_TASK, min(page_count // (_MOST_TASKS_PER_CORE * reader_pool.size), 10 * _PAGES_PER_TASK))
    return [range(start, min(start + step, page_count)) for start in range(_PAGES_PER_TASK, page_count, step)]
