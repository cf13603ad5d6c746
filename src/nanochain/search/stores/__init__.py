"""Where an index is kept: one module for each database, behind the `Store` protocol in `base`."""

import os
import re
from pathlib import Path
from typing import Literal

from nanochain._core.lazy import submodule_loader
from nanochain.errors import InputError
from nanochain.search.stores.base import Store

Location = str | os.PathLike[str] | Store | None
Engine = Literal["auto", "exact", "chroma"]

__getattr__ = submodule_loader(__name__)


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
    if store is None or isinstance(store, str | os.PathLike):
        from nanochain.search.stores.sqlite import SqliteStore

        if store is None:
            return SqliteStore(None, name, embedder)
        return SqliteStore(local_folder(store), name, embedder, engine)
    if not isinstance(store, Store):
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
    """Each client library is imported only when its URL is used."""
    scheme = url.partition("://")[0].lower()
    match scheme:
        case "postgres" | "postgresql":
            from nanochain.search.stores import postgres

            return postgres.PostgresStore(url, name, embedder)
        case "redis" | "rediss":
            from nanochain.search.stores import redis

            return redis.RedisStore(url, name, embedder)
        case "mongodb" | "mongodb+srv":
            from nanochain.search.stores import mongodb

            return mongodb.MongoStore(url, name, embedder)
        case "http" | "https":
            from nanochain.search.stores import chroma_server

            return chroma_server.ChromaStore(url, name, embedder)
    raise InputError(
        f"There is no store for {scheme}://. Use a folder, postgresql://, redis://, mongodb://, or http:// for Chroma."
    )
