"""Telling whether a file has changed since it was synced."""

import hashlib
import os
import stat
import time
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from nanochain.loading.formats import MAX_FILE_BYTES

# A file system's clock moves in ticks. A file can change twice within one tick, and keep the same times.
FINE_TICK_SECONDS = 0.02
COARSE_TICK_SECONDS = 2.0  # where times have no fraction of a second, as on FAT


class DiskFile:
    """A file as it is now.

    Attributes:
        stamp: Its size and times, which change whenever it does. Empty if it is too recent for that to hold.
    """

    def __init__(self, path: Path, status: os.stat_result, now: float) -> None:
        self.path = path
        self.size = status.st_size
        self.modified = status.st_mtime
        self.device = status.st_dev
        self._is_regular = stat.S_ISREG(status.st_mode)
        self.stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
        for seconds in (status.st_mtime, status.st_ctime):
            if seconds.is_integer() and abs(now - seconds) < COARSE_TICK_SECONDS:
                self.stamp = ""

    @cached_property
    def hash(self) -> str:
        """A hash of its bytes, or a value that equals no hash if they cannot be read. The reader then says why."""
        if self._is_regular and self.size <= MAX_FILE_BYTES:
            try:
                with self.path.open("rb") as file:
                    return hashlib.file_digest(file, "sha256").hexdigest()
            except OSError:
                pass
        return os.urandom(16).hex()


def stat_files(paths: Mapping[str, Path]) -> tuple[dict[str, DiskFile], dict[str, str]]:
    """Look at each file. Return those that exist, and a message for each of the others."""
    files = {}
    problems = {}
    just_written = False
    for name, path in paths.items():
        try:
            status = path.stat()
        except OSError as error:
            problems[name] = f"Cannot read {name}: {error.strerror}."
            continue
        now = time.time()
        files[name] = DiskFile(path, status, now)
        if abs(now - status.st_ctime) < FINE_TICK_SECONDS or abs(now - status.st_mtime) < FINE_TICK_SECONDS:
            just_written = True
    if just_written:
        time.sleep(FINE_TICK_SECONDS)  # Read only after this tick, so that any later change gives a new stamp.
    return files, problems
