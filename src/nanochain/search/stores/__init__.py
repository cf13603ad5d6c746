"""Where an index is kept: opening a store, and reading from one while others write to it.

Each database has its own module or folder, behind the `Store` protocol in `base`.
"""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import Literal, TypeVar

from nanochain._core.batches import batches_by_weight
from nanochain._core.lazy import submodule_loader
from nanochain.errors import InputError, refuse_langchain, warn
from nanochain.search.stores.base import PassageRange, Record, Store, StoredPassage
from nanochain.search.stores.sqlite import SqliteStore

Location = str | os.PathLike[str] | Store | None
Engine = Literal["auto", "exact", "chroma"]

__getattr__ = submodule_loader(__name__)

ATTEMPTS = 8
PASSAGES_AT_ONCE = 8192
T = TypeVar("T")

# Each module, and so each client library, is imported only when its URL is used.
_SERVERS = {
    ("postgres", "postgresql"): ("postgres", "PostgresStore"),
    ("redis", "rediss"): ("redis", "RedisStore"),
    ("mongodb", "mongodb+srv"): ("mongodb", "MongoStore"),
    ("http", "https"): ("chroma_server", "ChromaStore"),
}


def open_store(store: Location, name: str, embedder: str, engine: Engine = "auto") -> Store:
    """Open an index, making it if need be.

    Args:
        store: None for memory, a folder, a database URL, or an open `Store`, which is returned as it is.
        name: The index's name.
        embedder: The embedder's name, which a new index records and an existing one must match.
        engine: How a folder's vectors are searched.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}", name):
        raise InputError(f"An index's name is 1 to 100 letters, digits, '_', '-' and '.', not {name!r}.")
    if engine not in ("auto", "exact", "chroma"):
        raise InputError(f"engine must be 'auto', 'exact' or 'chroma', not {engine!r}.")
    if isinstance(store, str) and re.match(r"[A-Za-z][\w+.-]+://", store):
        return _connect(store, name, embedder)
    if store is None:
        return SqliteStore(None, name, embedder)
    if isinstance(store, str | os.PathLike):
        return SqliteStore(local_folder(store), name, embedder, engine)
    if not isinstance(store, Store):
        refuse_langchain(store)
        raise InputError(
            "store must be None, a folder, a URL, or an object with all the methods of nanochain.Store, "
            f"not this {type(store).__name__}."
        )
    return store


def local_folder(path: str | os.PathLike[str]) -> Path:
    """The absolute path of an index's folder, which must not be on a Windows share."""
    folder = Path(path).expanduser().resolve()
    for spelling in (os.fspath(path), str(folder)):  # A mapped drive resolves to its share.
        if re.match(r"\\\\(?:\?\\UNC\\|(?![?.]\\))", spelling, re.IGNORECASE):
            raise InputError(
                f"{spelling} is on a network share, where SQLite cannot keep an index safely. Use a folder on a "
                "local disk, or a database server such as store='postgresql://...'. Files to sync may be on a share."
            )
    return folder


def _connect(url: str, name: str, embedder: str) -> Store:
    scheme = url.partition("://")[0].lower()
    for schemes, (module, store_class) in _SERVERS.items():
        if scheme in schemes:
            store: Store = getattr(import_module(f"{__name__}.{module}"), store_class)(url, name, embedder)
            return store
    raise InputError(
        f"There is no store for {scheme}://. Use a folder, postgresql://, redis://, mongodb://, or http:// for Chroma."
    )


class ReplacedError(Exception):
    """A writer has replaced or deleted the document with this id since the search came upon it."""

    def __init__(self, id: str) -> None:
        super().__init__(id)
        self.id = id


def retried(store: Store, attempt: Callable[[set[str]], T], forget: Callable[[], None]) -> T:
    """Repeat a read until no document that it needs is replaced meanwhile.

    Args:
        store: What is being read.
        attempt: The read. It gets the ids of documents to leave out, because they change faster than they can be read.
        forget: Drops what the reader has cached.
    """
    left_out: set[str] = set()
    failures = 0
    while True:
        isolation: AbstractContextManager[object] = nullcontext()
        if failures and isinstance(store, SqliteStore):  # Not at first, as it keeps this process's threads waiting.
            isolation = store.snapshot()
        try:
            with isolation:
                return attempt(left_out)
        except ReplacedError as error:
            forget()
            failures += 1
            if failures >= ATTEMPTS:
                left_out.add(error.id)
                warn(f"The document {error.id!r:.200} was replaced again and again during a search, which left it out.")


def read_documents(store: Store, records: Iterable[Record]) -> Iterator[tuple[Record, list[StoredPassage]]]:
    """Yield each record with all its passages, holding only a few megabytes at a time.

    A document that is replaced meanwhile comes in its new version, unless its metadata has changed too.
    """
    for batch in batches_by_weight(records, lambda record: record.passages, PASSAGES_AT_ONCE):
        found = store.read([PassageRange(record.revision) for record in batch])
        for record, passages in zip(batch, found, strict=True):
            if not passages:
                newer = store.records([record.id]).get(record.id)
                if newer is None or newer.metadata != record.metadata:
                    continue
                record, [passages] = newer, store.read([PassageRange(newer.revision)])
            if passages:
                yield record, passages
