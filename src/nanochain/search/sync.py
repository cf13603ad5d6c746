"""Keeping an index in step with a folder."""

import hashlib
import os
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from nanochain._core.progress import progress
from nanochain.errors import InputError, NanochainWarning
from nanochain.models.embedder import Embedder
from nanochain.search.stores.base import Record, Store
from nanochain.search.writing import Draft, digest, title_of, write
from nanochain.text.loading import MAX_FILE_BYTES, find_files, read_document
from nanochain.text.readers import why_unsupported

# A file written this recently could change again without its time changing, so only its hash is trusted.
COARSEST_CLOCK_SECONDS = 2


@dataclass
class SyncReport:
    """What a sync did. Each list holds paths from the folder."""

    added: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)  # of a type that cannot be read
    failed: list[str] = field(default_factory=list)  # An earlier version, if any, stays in the index.
    unchanged: list[str] = field(default_factory=list, repr=False)
    reasons: dict[str, str] = field(default_factory=dict, repr=False)  # for each skipped or failed file

    def __str__(self) -> str:
        return ", ".join(f"{len(files)} {name}" for name, files in vars(self).items() if name != "reasons")


def sync_folder(
    store: Store, embedder: Embedder, path: str | os.PathLike[str], metadata: dict[str, Any] | None
) -> SyncReport:
    given = Path(path).expanduser()
    found = find_files(given)
    run = _Sync(store, given, metadata)
    run.report.skipped = list(found.unsupported)
    run.report.reasons = {source: why_unsupported(source) for source in found.unsupported}
    for source, problem in found.unreadable.items():
        run.fail(source, problem)
    files = run.with_new_stamps(found.supported)
    with progress("Indexing", sum(size for *_, size in files) // 1000, "kB") as advance:
        if files:
            _write_reading_ahead(store, embedder, run.drafts(files, advance), advance)
    gone = [
        record
        for source, record in run.stored.items()
        if source not in found.supported and not _is_under(source, found.unreadable)
    ]
    if gone:
        store.delete([record.id for record in gone])
    run.report.removed = sorted(record.source for record in gone)
    run.report.unchanged.sort()
    return run.report


def _write_reading_ahead(
    store: Store, embedder: Embedder, drafts: Iterator[Draft], advance: Callable[[int], object]
) -> None:
    """Read the next file while this one is embedded, and the first while a local model loads."""

    def read_next() -> Draft | None:
        return next(drafts, None)

    def ready(reader: ThreadPoolExecutor) -> Iterator[Draft]:
        coming = reader.submit(read_next)
        getattr(embedder, "count_tokens", len)("")
        while draft := coming.result():
            coming = reader.submit(read_next)
            yield draft

    with ThreadPoolExecutor(1) as reader:
        write(store, embedder, ready(reader), advance)


class _Sync:
    def __init__(self, store: Store, path: Path, metadata: dict[str, Any] | None) -> None:
        self.report = SyncReport()
        self._store = store
        self._root = path.resolve().as_posix().encode(errors="backslashreplace").decode()
        self.stored = {record.source: record for record in store.list_records(self._root)}
        earlier = next((record.metadata for record in self.stored.values()), {})
        self._metadata = earlier if metadata is None else metadata
        self._by_hash = {record.file_hash: record for record in self.stored.values()}

    def fail(self, source: str, problem: str) -> None:
        self.report.failed.append(source)
        self.report.reasons[source] = problem
        kept = " Its earlier version stays in the index." if source in self.stored else ""
        warnings.warn(f"Skipped a file. {problem}{kept}", NanochainWarning, stacklevel=2)

    def with_new_stamps(self, files: dict[str, Path]) -> list[tuple[str, Path, str, int]]:
        """The source, path, stamp and size of each file that may have changed."""
        suspects = []
        for source, path in files.items():
            try:
                status = path.stat()
            except OSError as error:
                self.fail(source, f"Cannot read {source}: {error.strerror}.")
                continue
            settled = time.time() - max(status.st_mtime, status.st_ctime) > COARSEST_CLOCK_SECONDS
            stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}" if settled else ""
            old = self.stored.get(source)
            if old and stamp and (old.file_stamp, old.metadata) == (stamp, self._metadata):
                self.report.unchanged.append(source)
            else:
                suspects.append((source, path, stamp, status.st_size))
        return suspects

    def drafts(self, files: list[tuple[str, Path, str, int]], advance: Callable[[int], object]) -> Iterator[Draft]:
        for source, path, stamp, size in files:
            try:
                draft = self._draft(source, path, stamp, size)
            except InputError as error:
                self.fail(source, str(error))
                draft = None
            if draft:
                yield draft
            else:
                advance(size // 1000)

    def _draft(self, source: str, path: Path, stamp: str, size: int) -> Draft | None:
        file_hash = _hash(path, source) if size <= MAX_FILE_BYTES and path.is_file() else ""
        old = self.stored.get(source)
        if old and (old.file_hash, old.metadata) == (file_hash, self._metadata):
            self.report.unchanged.append(source)
            return None
        document = read_document(path, source)
        (self.report.changed if old else self.report.added).append(source)
        id = f"{self._root}//{source}"  # Two slashes keep a folder's documents apart from its subfolder's.
        revision = digest(id, source, document.text, document.page_starts, self._metadata)
        record = Record(id, revision, source, self._metadata, title_of(source), self._root, file_hash, stamp)
        return Draft(record, document, earlier=self._by_hash.get(file_hash, old), work=size // 1000)


def _hash(path: Path, source: str) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror}.") from error


def _is_under(source: str, unreadable: dict[str, str]) -> bool:
    path = PurePosixPath(source)
    return any(str(part) in unreadable for part in (path, *path.parents))
