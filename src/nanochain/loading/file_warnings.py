"""Messages about files, kept few when many files have the same problem."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager

from nanochain.errors import warn
from nanochain.text.cleaning import escaped

_MOST_LISTED = 50
_MOST_REPEATS = 3
_GUESS = re.compile(r"Guessed the encoding of (?P<name>.+) \((?P<codec>[\w-]+)\)\. If .*", re.DOTALL)


def listed(items: Sequence[object], most: int = _MOST_LISTED) -> str:
    """Names or numbers for a message, with only a count for those after the first `most`."""
    text = ", ".join(map(str, items[:most]))
    if len(items) > most:
        text += f" and {len(items) - most:,} more"
    return text


def describe_guesses(guesses: Sequence[tuple[str, str]], most_names: int = _MOST_LISTED) -> str:
    """One message for the files that do not state their encoding, each given with the codec that it was read in."""
    files = listed([f"{name} ({codec})" for name, codec in guesses], most_names)
    return f"Guessed the encoding of {files}. If any letters are wrong, pass the right one as encoding=."


def group_by_problem(messages: Iterable[tuple[str, str]], most_names: int = 5) -> list[str]:
    """One line for each problem: the first message about it, and the other files that have it.

    Args:
        messages: The source of a file, and a message that names that file or one inside it.
        most_names: How many of the other files to name.
    """
    guesses = []
    problems: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for source, message in messages:
        if guess := _GUESS.fullmatch(message):
            guesses.append((guess["name"], guess["codec"]))
        else:
            name, problem = _name_and_problem(source, message)
            problems[problem].append((name, message))

    lines = []
    for (_, line), *others in problems.values():
        if others:
            line += f" The same is true of {listed([name for name, _ in others], most_names)}."
        lines.append(line)
    if guesses:
        lines.append(describe_guesses(guesses, most_names))
    return list(map(escaped, lines))


def _name_and_problem(source: str, message: str) -> tuple[str, str]:
    """The file that a message names, and the message without it."""
    name = re.search(rf"(?<!\S){re.escape(source)}(?:/.+?\.\w+(?![\w/]))?", message)
    if name is None:
        return source, message
    return name[0], message[: name.start()] + message[name.end() :]


class FileWarnings(AbstractContextManager["FileWarnings"]):
    """Warns at once of the first few files with each problem, and of all the others together on `close`."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = defaultdict(int)
        self._waiting: list[tuple[str, str]] = []

    def warn(self, message: str, source: str) -> None:
        """Give a message that names this file, or a file inside it."""
        _, problem = _name_and_problem(source, message)
        self._counts[problem] += 1
        if self._counts[problem] > _MOST_REPEATS or _GUESS.fullmatch(message):
            self._waiting.append((source, message))
        else:
            warn(escaped(message))

    def close(self) -> None:
        """Name the files that have not been named yet."""
        waiting, self._waiting = self._waiting, []
        for line in group_by_problem(waiting, _MOST_LISTED):
            warn(line)

    def __exit__(self, *exception: object) -> None:
        self.close()
