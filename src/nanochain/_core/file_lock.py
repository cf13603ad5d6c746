"""Letting one process at a time read, change and replace a file."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from nanochain.errors import StoreError

WAIT_SECONDS = 60


@contextmanager
def file_lock(path: Path) -> Iterator[None]:
    """Hold the lock on `path`, which is an empty file beside it. It is released if the process dies."""
    from filelock import FileLock

    lock_file = Path(f"{path}.lock")
    lock = FileLock(lock_file, timeout=WAIT_SECONDS)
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
