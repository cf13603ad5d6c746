"""Warnings about files, kept few when many files have the same problem."""

import re
from collections import defaultdict
from collections.abc import Sequence

from nanochain.errors import warn

_MOST_LISTED = 50
_MOST_REPEATS = 3


def listed(items: Sequence[object], most: int = _MOST_LISTED) -> str:
    """Names or numbers for a message, with only a count for those after the first `most`."""
    text = ", ".join(map(str, items[:most]))
    if len(items) > most:
        text += f" and {len(items) - most} more"
    return text


class FileWarnings:
    """Warns at once of the first few files with each problem, and of all the others together on `close`."""

    def __init__(self) -> None:
        self._files: dict[tuple[str, str], list[str]] = defaultdict(list)  # by the words around the file's name

    def warn(self, message: str, source: str) -> None:
        """Give a message that names this file, or a file inside it."""
        name = re.search(rf"(?<!\S){re.escape(source)}(?:/.+?\.\w+(?![\w/]))?", message)
        if name is None:
            warn(message)
            return
        files = self._files[message[: name.start()], message[name.end() :]]
        files.append(name[0])
        if len(files) <= _MOST_REPEATS:
            warn(message)

    def close(self) -> None:
        """Name the files that have not been named yet."""
        for (before, after), files in self._files.items():
            if len(files) > _MOST_REPEATS:
                first, *others = files[_MOST_REPEATS:]
                message = before + first + after
                if others:
                    message += f" The same is true of {listed(others)}."
                warn(message)
