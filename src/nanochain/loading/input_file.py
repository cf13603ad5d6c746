"""One module for each format, imported when a file of that format is met.

Each has `read(file: InputFile)`, which returns the text, or a list of texts if the format has pages.
A container that has no text of its own returns None.
"""

from collections.abc import Callable
from dataclasses import dataclass

from nanochain.errors import InputError
from nanochain.loading.options import ReadOptions

Content = str | list[str] | None


@dataclass(frozen=True)
class InputFile:
    """What a built-in reader is given.

    Attributes:
        data: The file's bytes.
        name: The file's source, for messages.
        options: The caller's options. Readers use `encoding` and `hidden`.
        report: Tells the user what was left out. It takes a whole sentence that names the file.
        add_member: Reads a file that is inside this one, as a document of its own. It takes the member's path
            inside the container, its unpacked size in bytes, and a function that returns its bytes. That function
            is called at once, or never if the member is skipped. A bad member is reported and does not raise.
    """

    data: bytes
    name: str
    options: ReadOptions
    report: Callable[[str], None]
    add_member: Callable[[str, int, Callable[[], bytes]], None]


class NoTextError(InputError):
    """The file is sound, but holds only pictures."""
