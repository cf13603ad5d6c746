"""Writing a file so that a crash leaves the old content or the new, never a part."""

import os
import tempfile
from pathlib import Path

from nanochain.errors import StoreError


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
