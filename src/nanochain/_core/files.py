"""nanochain's own files: the cache folder, writes that a crash leaves whole, and a lock between processes."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nanochain.errors import StoreError

LOCK_WAIT_SECONDS = 60


def cache_folder() -> Path:
    """`$NANOCHAIN_CACHE` if that is set, or else nanochain's folder in the user's cache. It may not exist yet."""
    chosen = os.environ.get("NANOCHAIN_CACHE")
    if chosen:
        return Path(chosen).expanduser()
    from platformdirs import user_cache_path

    return user_cache_path("nanochain")


def replace_file(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Replace a file's content in one step, and give it these permissions. A failure raises OSError."""
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name[:50]}.")
    temporary = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        if mode != 0o600:  # As it was created. Some network drives refuse any change.
            temporary.chmod(mode)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_atomically(path: Path, text: str) -> None:
    """Save text that only its owner may read, making its folders if need be. A failure raises StoreError."""
    path = path.resolve()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        replace_file(path, text.encode())
    except OSError as error:
        raise StoreError(
            f"Cannot write {path}: {error.strerror}. Check the folder's permissions and free space."
        ) from error


@contextmanager
def file_lock(path: Path) -> Iterator[None]:
    """Hold the lock on `path`, which is an empty file beside it. It is released if the process dies."""
    from filelock import FileLock

    lock_file = Path(f"{path}.lock")
    lock = FileLock(lock_file, timeout=LOCK_WAIT_SECONDS)
    try:
        lock.acquire(poll_interval=0.005)
    except OSError as error:
        raise StoreError(
            f"Cannot write {path}: {error}. Check the folder's permissions, and that no other program holds it."
        ) from error
    try:
        yield
    finally:
        with suppress(OSError):  # Windows does not delete an open file.
            lock_file.unlink()  # A waiter that has opened it notices, and makes a new one.
        lock.release()
