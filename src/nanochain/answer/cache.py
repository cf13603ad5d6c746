"""The index of a folder, kept in the user's cache so that a second question starts at once."""

import os
import warnings
from pathlib import Path

from nanochain.errors import InputError, NanochainWarning
from nanochain.models.local_embedder import DEFAULT_NAME
from nanochain.search.index import vectorIndex
from nanochain.search.stores.base import FORMAT_VERSION
from nanochain._core.sqlite import DamagedDatabaseError
from nanochain.search.writing import digest

MOST_FILES_NAMED = 10


def index_folder(path: str | os.PathLike[str]) -> vectorIndex:
    """The index that `ask` uses for a folder or a file, brought up to date."""
    if not os.fspath(path) or not os.path.exists(root := Path(path).expanduser()):  # noqa: PTH110
        raise InputError(f"There is no file or folder at {os.fspath(path)[:300]!r}. Check the path.")
    store = _cache() / "indexes" / digest(str(root.resolve()), DEFAULT_NAME, FORMAT_VERSION)
    try:
        store.mkdir(mode=0o700, parents=True, exist_ok=True)  # It holds the documents' text.
    except OSError as error:
        message = f"Cannot keep the index in {store}: {error.strerror}. Set NANOCHAIN_CACHE to another folder."
        warnings.warn(message, NanochainWarning, stacklevel=2)
        return _synced(root, None)
    try:
        return _synced(root, store)
    except DamagedDatabaseError:  # It is only a cache.
        for file in store.glob("*.sqlite3*"):
            file.unlink(missing_ok=True)
        return _synced(root, store)


def _synced(root: Path, store: Path | None) -> vectorIndex:
    index = vectorIndex(store=store)
    try:
        report = index.sync(root)
        if not len(index):
            reasons = list(report.reasons.values())[:MOST_FILES_NAMED] or ["Check the path."]
            raise InputError(f"Found no document to read in {root}. {' '.join(reasons)}")
        if skipped := report.skipped:
            names = ", ".join(skipped[:MOST_FILES_NAMED]) + (", ..." if skipped[MOST_FILES_NAMED:] else "")
            message = f"Skipped {len(skipped)} file(s) of a type that cannot be read: {names}"
            warnings.warn(message, NanochainWarning, stacklevel=3)
    except BaseException:
        index.close()
        raise
    return index


def _cache() -> Path:
    if chosen := os.environ.get("NANOCHAIN_CACHE"):
        return Path(chosen).expanduser()
    from platformdirs import user_cache_path

    return user_cache_path("nanochain")
