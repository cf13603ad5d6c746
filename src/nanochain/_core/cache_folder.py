"""Where nanochain keeps what it can make again."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """`$NANOCHAIN_CACHE` if that is set, or else nanochain's folder in the user's cache. It may not exist yet."""
    chosen = os.environ.get("NANOCHAIN_CACHE")
    if chosen:
        return Path(chosen).expanduser()
    from platformdirs import user_cache_path

    return user_cache_path("nanochain")
