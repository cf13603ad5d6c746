"""Where an index is kept: one module for each database, behind the `Store` protocol in `base`."""

import os
import re
from importlib import import_module
from pathlib import Path
from typing import Literal

from nanochain.errors import InputError
from nanochain.search.stores.base import Store

Location = str | os.PathLike[str] | Store | None
Engine = Literal["auto", "exact", "chroma"]

# Each of these modules has `connect(url: str, name: str, embedder: str) -> Store`.
_MODULES = {
    "http": "chroma_server",
    "https": "chroma_server",
    "mongodb": "mongodb",
    "mongodb+srv": "mongodb",
    "postgres": "postgres",
    "postgresql": "postgres",
    "redis": "redis",
    "rediss": "redis",
}


def open_store(store: Location, name: str, embedder: str, engine: Engine = "auto") -> Store:
    """Open the index called `name`, making it if need be. A store that is already open is given back."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,99}", name):
        raise InputError(f"An index's name is 1 to 100 letters, digits, '_', '-' and '.', not {name!r}.")
    if engine not in ("auto", "exact", "chroma"):
        raise InputError(f"engine must be 'auto', 'exact' or 'chroma', not {engine!r}.")
    if isinstance(store, str) and (url := re.match(r"([A-Za-z][\w+.-]+)://", store)):
        if (scheme := url[1].lower()) not in _MODULES:
            raise InputError(f"No store speaks {scheme}://. Use a folder or one of: {', '.join(_MODULES)}.")
        server: Store = import_module(f"{__name__}.{_MODULES[scheme]}").connect(store, name, embedder)
        return server
    if store is None or isinstance(store, str | os.PathLike):
        from nanochain.search.stores.embedded import EmbeddedStore

        folder = None if store is None else Path(store).expanduser().resolve()
        return EmbeddedStore(folder, name, embedder, engine)
    if not hasattr(store, "candidates"):
        raise InputError(f"store must be None, a folder or a URL, not a {type(store).__name__}.")
    return store
