"""What questions are asked of: a folder with an index that follows it, or an index that the caller keeps.

A folder's index is kept in the user's cache, so that a second question starts at once. Beside it, `source.json`
says what it was made from, so that it can be deleted once that is gone.
"""

import json
import os
import shutil
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Literal, Self, Unpack

from nanochain._core.files import cache_folder, write_atomically
from nanochain._core.forks import ForkSafeLock
from nanochain._core.sqlite import DamagedDatabaseError
from nanochain.errors import InputError, NanochainError, refuse_langchain, warn
from nanochain.loading.documents import load_documents
from nanochain.loading.file_warnings import group_by_problem
from nanochain.loading.folders import is_remote, is_url, local_path
from nanochain.loading.options import ReadKeywords, ReadOptions, VisionModel, takes_read_options
from nanochain.models.embedder import MinimalEmbedder
from nanochain.models.local_embedder import LocalEmbedder
from nanochain.search.filters import Where
from nanochain.search.folders import mount_points
from nanochain.search.index import vectorIndex
from nanochain.search.indexing import digest
from nanochain.search.passage import Passage
from nanochain.search.stores.sqlite import index_path
from nanochain.search.sync import SyncReport

SOURCE_FILE = "source.json"
SOURCE_VERSION = 1
UNMOUNTED_SECONDS = 30 * 24 * 3600
MOST_NOTICES = 10

Lazy = bool | Literal["auto"]


class Folder:
    """A folder, a file or a URL, with an index that `refresh` keeps in step with it. Threads may share one.

    Args:
        path: The folder, file, fsspec URL or web address.
        options: Which files are read, and how.
        embedder: The embedding model of the cached index.
        index: An index to use instead of the cached one. `close` closes it too.
        lazy: As for `sync`.

    Attributes:
        index: The index. `refresh` replaces a cached one that is damaged.
        report: What the last `refresh` did.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        options: ReadOptions | None = None,
        *,
        embedder: MinimalEmbedder | None = None,
        index: vectorIndex | None = None,
        lazy: Lazy = "auto",
    ) -> None:
        self._path, self._options, self._embedder, self._lazy = path, options or ReadOptions(), embedder, lazy
        self._is_cached = index is None
        self._lock = ForkSafeLock(fork_wait=0)
        self._syncs_begun = self._last_good_sync = 0
        self.report = SyncReport()
        self.index: vectorIndex = self._open_cached_index() if index is None else index

    def refresh(self, where: Where | None = None) -> None:
        """Bring the index up to date. Callers that wait together share one sync. A web page is read only once.

        Raises:
            InputError: There is no document to read. The error names only files that pass `where`.
        """
        begun_before = self._syncs_begun
        with self._lock:
            if self._last_good_sync <= begun_before:
                self._syncs_begun += 1
                self._sync()
                self._last_good_sync = self._syncs_begun
        if not len(self.index):
            advice = " ".join(self.notices(where)) or "Check the path, and any globs in include= and exclude=."
            raise InputError(f"Found no document to read in {self._path}. {advice}")

    def notices(self, where: Where | None = None) -> list[str]:
        """A few lines on the files that pass a filter and were not read, or were read only in part."""
        report = self.report.within(where)
        notes = [(file, note) for file, notes in report._notes.items() for note in notes]
        return _describe((name, report.reasons[name]) for name in report.failed + report.skipped) + _describe(notes)

    def close(self) -> None:
        """Close the index."""
        self.index.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _sync(self) -> None:
        options = vars(self._options)
        if is_url(self._path) and self._is_cached:
            if not self._last_good_sync:
                self.index.add_documents(load_documents(self._path, **options))
            return
        try:
            self.report = self.index.sync(self._path, lazy=self._lazy, **options)
        except DamagedDatabaseError:
            if not self._is_cached:
                raise
            self.index.close()
            self.index = self._open_cached_index(rebuild=True)
            self.report = self.index.sync(self._path, lazy=self._lazy, **options)

    def _open_cached_index(self, rebuild: bool = False) -> vectorIndex:
        """Open the cached index as it is. That of a web page is in memory, as is one that cannot be written."""
        if is_url(self._path):
            return vectorIndex(embedder=self._embedder)
        root = local_path(self._path)
        indexes = cache_folder() / "indexes"
        for store in indexes.glob("*/"):
            with suppress(OSError, ValueError, KeyError, NanochainError):  # Another process may be at work on it.
                if _is_orphan(store):
                    shutil.rmtree(store)
        if not is_remote(self._path) and not os.path.exists(root):  # noqa: PTH110 (Path raises for a long name)
            raise InputError(f"There is no file or folder at {str(root)[:300]!r}. Check the path.")
        embedder = self._embedder or LocalEmbedder()
        # Each choice of options has its own index, so that none sees another's files.
        chosen = [
            (name, value.name if isinstance(value, VisionModel) else value)
            for name, value in vars(self._options).items()
            if value != getattr(ReadOptions(), name)
        ]
        store = indexes / digest(str(root.resolve()), embedder.name, 1, *chosen)  # The 1 is part of released names.
        if rebuild:
            shutil.rmtree(store, ignore_errors=True)
        try:
            store.mkdir(mode=0o700, parents=True, exist_ok=True)  # It holds the documents' text.
            _record_source(store, root)
        except (OSError, NanochainError) as error:
            warn(f"Cannot keep the index in {store}: {error}. Set NANOCHAIN_CACHE to another folder.")
            return vectorIndex(embedder=embedder)
        try:
            return vectorIndex(store=store, embedder=embedder)
        except DamagedDatabaseError:
            if rebuild:
                raise
            return self._open_cached_index(rebuild=True)


Searchable = str | os.PathLike[str] | vectorIndex | Folder
Source = Searchable | Sequence[Passage]


@takes_read_options
def index_folder(path: str | os.PathLike[str], **options: Unpack[ReadKeywords]) -> vectorIndex:
    """Return the cached index that `ask` uses for a folder or a file, brought up to date.

    A large folder is not embedded whole. Each search embeds what it needs, and `embed_pending()` embeds the rest.

    Args:
        path: The folder, file or fsspec URL.
        **options: The read options, as for `load_documents`.

    Raises:
        InputError: The path does not exist, or holds no document that can be read.
    """
    with ExitStack() as closing:
        index, *_ = open_source(path, ReadOptions(**options), None, closing)
        closing.pop_all()
    return index


def open_source(
    source: object, options: ReadOptions, where: Where | None, closing: ExitStack
) -> tuple[vectorIndex, list[str], list[str]]:
    """A source's index, notices of what it lacks within `where`, and the unreadable files. `closing` closes it."""
    if isinstance(source, vectorIndex):
        refuse_read_options(options)
        return source, [], []
    folder = as_folder(source, options, closing)
    folder.refresh(where)
    report = folder.report.within(where)
    if folder is not source:  # Whoever keeps a Folder reports on it.
        warn_of_skipped(report)
    return folder.index, folder.notices(where), report.failed


def as_folder(source: object, options: ReadOptions, closing: ExitStack, lazy: Lazy = "auto") -> Folder:
    """The Folder of a path or a URL, which `closing` closes, or the source itself if it is one."""
    if isinstance(source, Folder):
        refuse_read_options(options)
        return source
    if not isinstance(source, str | os.PathLike):
        refuse_langchain(source)
        raise InputError(f"source must be a folder, a file, a URL or a vectorIndex, not a {type(source).__name__}.")
    return closing.enter_context(Folder(source, options, lazy=lazy))


def refuse_read_options(options: ReadOptions) -> None:
    """An `exclude=` that did nothing would show the model the files that it was meant to hide."""
    if options != ReadOptions():
        raise InputError(
            "include=, exclude= and the other options for reading files apply to a folder or a file. "
            "Give them to sync, or search part of an index with where=."
        )


def warn_of_skipped(report: SyncReport) -> None:
    """Name the skipped files in one warning. The sync itself has warned of those that failed."""
    if report.skipped:
        warn("\n".join(_describe((name, report.reasons[name]) for name in report.skipped)))


def _describe(problems: Iterable[tuple[str, str]]) -> list[str]:
    lines = group_by_problem(problems)
    if len(lines) > MOST_NOTICES:
        lines[MOST_NOTICES:] = [f"There are {len(lines) - MOST_NOTICES:,} more. `nanochain index` lists them all."]
    return lines


def _record_source(store: Path, root: Path) -> None:
    """Write down the path and its drive. The file's modification time is when the index was last used."""
    file = store / SOURCE_FILE
    text = json.dumps({"version": SOURCE_VERSION, "path": str(root.resolve()), "mounts": mount_points([root])})
    if file.is_file() and file.read_text(encoding="utf-8") == text:
        file.touch()
    else:
        write_atomically(file, text)


def _is_orphan(store: Path) -> bool:
    """Whether a cached index holds the text of a folder that has been deleted."""
    file = store / SOURCE_FILE
    if not file.exists():
        if not index_path(store, "documents").exists():
            return False
        with vectorIndex(store=store) as index:  # From a version that did not record the source.
            roots = index.folders()
        if not roots:
            return True
        _record_source(store, Path(roots[0]))

    source = json.loads(file.read_text(encoding="utf-8"))
    is_mounted = all(os.path.ismount(mount) for mount in source["mounts"])
    return not Path(source["path"]).exists() and (is_mounted or time.time() - file.stat().st_mtime > UNMOUNTED_SECONDS)
