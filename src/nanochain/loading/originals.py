"""The file that an indexed document was read from."""

import hashlib
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import TypeVar

from nanochain.errors import InputError
from nanochain.loading.formats import InputFile, file_status
from nanochain.loading.options import ReadOptions
from nanochain.loading.parsing import find_member, reader_errors
from nanochain.loading.reading import new_job, run_in_worker, worker_limits
from nanochain.loading.workers import Limits, WorkerError

T = TypeVar("T")


@dataclass(frozen=True)
class Original:
    """Where a document came from. It gives the file only while that is unchanged, and no error shows its path.

    Attributes:
        path: The file on disk, which may be a container.
        source: The document's name in messages.
        digest: The SHA-256 of the file on disk when it was read, in hex. Anything after a slash is ignored.
        member: The document's path inside the container, if it has one.
        encoding: The option that it was read with.
        hidden: Likewise.
    """

    path: str = field(repr=False)
    source: str
    digest: str
    member: str = ""
    encoding: str | None = None
    hidden: bool = False

    @property
    def name(self) -> str:
        """The name of the innermost file, which tells its format."""
        return (self.member or Path(self.path).name).rpartition("/")[2]

    def read(self) -> bytes:
        """The file's bytes, or the member's. Raises InputError if it has changed, or is not on this machine."""
        data_of: Callable[[InputFile], bytes] = attrgetter("data")
        return self.run(data_of) if self.member else self._use(data_of)

    def run(self, function: Callable[[InputFile], T], limits: Limits | None = None) -> T:
        """Call a function that can be pickled on the file or the member, in a worker. Any failure is an InputError."""
        limits = limits or worker_limits(self._stamp()[0], is_container=bool(self.member))
        try:
            return run_in_worker(partial(self._use, function), limits)
        except WorkerError as error:
            raise InputError(f"Cannot read the original of {self.source}: {error}.") from None

    def _use(self, function: Callable[[InputFile], T]) -> T:
        path, stamp = Path(self.path), self._stamp()
        job = new_job(path, path.name, ReadOptions(encoding=self.encoding, hidden=self.hidden, ocr=False))
        with InputFile(path, self.source).open() as file:
            is_unchanged = hashlib.file_digest(file, "sha256").hexdigest() == self.digest.partition("/")[0]
        if is_unchanged:
            if self.member:
                job = find_member(job, f"{job.source}/{self.member}")
            with reader_errors(replace(job, source=self.source), passes=InputError):
                result = function(InputFile(job.content, self.source, job.options, charset=job.charset))
            if self._stamp() == stamp:  # It was not saved again meanwhile.
                return result
        raise InputError(f"The original of {self.source} has changed since it was indexed. Sync its folder again.")

    def _stamp(self) -> tuple[int, int]:
        try:
            return file_status(Path(self.path), self.source, sys.maxsize)
        except (InputError, ValueError):
            raise InputError(
                f"The original of {self.source} is not on this machine, or has been moved or deleted. "
                "Only its indexed text is at hand."
            ) from None
