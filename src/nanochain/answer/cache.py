"""The index of a folder, kept in the user's cache so that a second question starts at once.

Each index has a folder of its own. Beside it, `source.json` says what it was made from, so that it can be deleted
once that is gone.
"""

import json
import os
import shutil
import time
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

from nanochain._core.files import cache_folder, write_atomically
from nanochain._core.sqlite import DamagedDatabaseError
from nanochain.answer.unread import describe_unread, warn_of_skipped
from nanochain.errors import InputError, NanochainError, warn
from nanochain.loading.folders import checked_path
from nanochain.loading.options import Globs, Ocr, ReadOptions, VisionModel
from nanochain.models.embedder import MinimalEmbedder
from nanochain.models.local_embedder import LocalEmbedder
from nanochain.search.folders import mount_points
from nanochain.search.index import vectorIndex
from nanochain.search.indexing import digest
from nanochain.search.stores.sqlite import index_path
from nanochain.search.sync import SyncReport

SOURCE_FILE = "source.json"
SOURCE_VERSION = 1
UNMOUNTED_SECONDS = 30 * 24 * 3600


def index_folder(
    path: str | os.PathLike[str],
    *,
    encoding: str | None = None,
    include: Globs = None,
    exclude: Globs = None,
    ocr: Ocr = None,
    hidden: bool = False,
    follow_links: bool = False,
) -> vectorIndex:
    """Return the cached index that `ask` uses for a folder or a file, brought up to date.

    A large folder is not embedded whole. Each search embeds what it needs, and `embed_pending()` embeds the rest.

    Args:
        path: The folder or file.
        encoding: The encoding of text files. This and the options below are those of `load_documents`.
        include: Globs. Only files that match are read.
        exclude: Globs. Files that match are not read.
        ocr: How scans and images are read.
        hidden: Whether to read hidden files and hidden content.
        follow_links: Whether to follow links that lead out of the folder.

    Raises:
        InputError: The path does not exist, or holds no document that can be read.
    """
    index, report = sync_cached_index(path, ReadOptions(encoding, include, exclude, ocr, hidden, follow_links))
    warn_of_skipped(report)
    return index


def sync_cached_index(
    path: str | os.PathLike[str], options: ReadOptions, embedder: MinimalEmbedder | None = None
) -> tuple[vectorIndex, SyncReport]:
    """Open a path's cached index, and sync it."""
    root = checked_path(path)
    index = open_cached_index(root, options, embedder)
    try:
        try:
            report = sync_lazily(index, root, options)
        except DamagedDatabaseError:  # It is only a cache.
            index.close()
            index = open_cached_index(root, options, embedder, rebuild=True)
            report = sync_lazily(index, root, options)
    except BaseException:
        index.close()
        raise
    return index, report


def sync_lazily(index: vectorIndex, root: Path, options: ReadOptions) -> SyncReport:
    """Sync a path that questions are about to be asked of."""
    report = index.sync(root, lazy="auto", **vars(options))
    if not len(index):
        advice = "Check the path."
        if options.include or options.exclude:
            advice = "Check the path, and the globs in include= and exclude=."
        raise InputError(f"Found no document to read in {root}. {' '.join(describe_unread(report)) or advice}")
    return report


def open_cached_index(
    root: Path, options: ReadOptions, embedder: MinimalEmbedder | None = None, *, rebuild: bool = False
) -> vectorIndex:
    """Open a path's cached index as it is. If the cache cannot be written, the index is in memory."""
    indexes = cache_folder() / "indexes"
    _delete_orphans(indexes)
    if not os.path.exists(root):  # noqa: PTH110 (Path.exists raises for a name that is too long)
        raise InputError(f"There is no file or folder at {str(root)[:300]!r}. Check the path.")
    embedder = embedder or LocalEmbedder()
    # The 1 is part of the names that released versions gave their caches.
    store = indexes / digest(str(root.resolve()), embedder.name, 1, *_chosen_options(options))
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
        return open_cached_index(root, options, embedder, rebuild=True)


def _chosen_options(options: ReadOptions) -> list[tuple[str, object]]:
    """The options that are not the default. Each choice has its own index, so that none sees another's files."""
    default = ReadOptions()
    chosen: list[tuple[str, object]] = []
    for field in fields(options):
        value = getattr(options, field.name)
        if isinstance(value, VisionModel):
            chosen.append((field.name, value.name))
        elif value != getattr(default, field.name):
            chosen.append((field.name, value))
    return chosen


def _record_source(store: Path, root: Path) -> None:
    """Write down the path and its drive. The file's modification time is when the index was last used."""
    file = store / SOURCE_FILE
    text = json.dumps({"version": SOURCE_VERSION, "path": str(root.resolve()), "mounts": mount_points([root])})
    if file.is_file() and file.read_text(encoding="utf-8") == text:
        file.touch()
    else:
        write_atomically(file, text)


def _delete_orphans(indexes: Path) -> None:
    """Delete the indexes of folders that have been deleted, since they hold those folders' text."""
    for store in indexes.glob("*/"):
        with suppress(OSError, ValueError, KeyError, NanochainError):  # Another process may be at work on it.
            if _is_orphan(store):
                shutil.rmtree(store)


def _is_orphan(store: Path) -> bool:
    file = store / SOURCE_FILE
    if not file.exists():
        if not index_path(store, "documents").exists():
            return False
        with vectorIndex(store=store) as index:  # From a version that did not record the source.
            roots = index.folders()
        if not roots:
            return True
        _record_source(store, roots[0])

    source = json.loads(file.read_text(encoding="utf-8"))
    if all(os.path.ismount(mount) for mount in source["mounts"]):
        return not Path(source["path"]).exists()
    return not Path(source["path"]).exists() and time.time() - file.stat().st_mtime > UNMOUNTED_SECONDS
