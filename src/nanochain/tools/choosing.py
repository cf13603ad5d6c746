"""The `include=` and `allow_writes=` options, which every source of tools reads the same way."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from fnmatch import fnmatchcase

from nanochain.errors import InputError, warn

Names = str | Iterable[str]
Labels = Mapping[str, list[str]]
"""For each tool's name, all that a user may call it by, such as its path or a tag."""


def as_names(names: Names) -> list[str]:
    """One name or several, as a list."""
    return [names] if isinstance(names, str) else list(names)


def included(include: Names | None, labels: Labels) -> set[str]:
    """The names of the tools that have a label which `include` lists. None means all."""
    if include is None:
        return set(labels)
    chosen, problem = _matching(include, labels, "include")
    if problem:
        raise InputError(problem)
    return chosen


def allowed_to_write(allow_writes: bool | Names, labels: Labels) -> set[str]:
    """The names of the tools that may write without approval."""
    if allow_writes is True:
        return set(labels)
    chosen, problem = _matching(allow_writes or (), labels, "allow_writes")
    if problem:
        warn(problem)
    return chosen


def _matching(patterns: Names, labels: Labels, option: str) -> tuple[set[str], str]:
    """The tools that the patterns match, and a message about any pattern that matches none."""
    chosen = set()
    problems = []
    for pattern in as_names(patterns):
        found = {name for name in labels if _matches(pattern, labels[name])}
        if not found:
            nearest = ", ".join(get_close_matches(pattern, labels, n=5, cutoff=0))
            problems.append(f"{option} names {pattern!r}, which matches no tool. The nearest are: {nearest}.")
        chosen |= found
    return chosen, " ".join(problems)


def _matches(pattern: str, labels: list[str]) -> bool:
    return pattern in labels or ("*" in pattern and any(fnmatchcase(label, pattern) for label in labels))
