"""Content that a file holds but does not show."""

from types import TracebackType

from nanochain.loading.file_warnings import listed
from nanochain.loading.input_file import InputFile

_MOST_NAMED = 10


class HiddenContent:
    """Decides whether a file's hidden content is read. As a context manager, it reports what was left out."""

    def __init__(self, file: InputFile) -> None:
        self.is_read = file.options.hidden
        self._file = file
        self._left_out: dict[str, None] = {}

    def leaves_out(self, what: str) -> bool:
        """Whether to leave out something hidden, which `what` describes, as in "slide 3"."""
        if self.is_read:
            return False
        self._left_out[what] = None
        return True

    def __enter__(self) -> "HiddenContent":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error or not self._left_out:
            return
        names = listed(list(self._left_out), _MOST_NAMED)
        self._file.report(f"Left out what is hidden in {self._file.name}: {names}. Pass hidden=True to read it.")
