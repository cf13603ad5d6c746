"""Writing a file so that a crash leaves the old content or the new, never a part."""

import os
import tempfile
from pathlib import Path

from nanochain.errors import StoreError


def write_atomically(path: Path, text: str) -> None:
    """Replace the file with `text`, making its folders if need be. Only the owner can read it."""
    path = path.resolve()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name[:50]}.")
        try:
            with os.fdopen(descriptor, "w", encoding="utf-8") as file:
                file.write(text)
                file.flush()
                os.fsync(descriptor)
            Path(draft).replace(path)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        raise StoreError(
            f"Cannot write {path}: {error.strerror}. Check the folder's permissions and free space."
        ) from error
