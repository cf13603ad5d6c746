"""The `include=` and `allow_writes=` options, which every source of tools reads the same way."""

import warnings
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from fnmatch import fnmatchcase

from nanochain.errors import InputError, NanochainWarning

Names = str | Iterable[str]


def included(include: Names | None, labels: Mapping[str, list[str]]) -> set[str]:
    """The names of the tools that have a label which `include` lists. None means all."""
    if include is None:
        return set(labels)
    chosen, problem = _matching(include, labels, "include")
    if problem:
        raise InputError(problem)
    return chosen


def allowed_to_write(allow_writes: bool | Names, labels: Mapping[str, list[str]]) -> set[str]:
    """The names of the tools that may write without approval."""
    if isinstance(allow_writes, bool) or allow_writes is None:
        return set(labels) if allow_writes else set()
    chosen, problem = _matching(allow_writes, labels, "allow_writes")
    if problem:
        warnings.warn(problem, NanochainWarning, stacklevel=3)
    return chosen


def _matching(patterns: Names, labels: Mapping[str, list[str]], option: str) -> tuple[set[str], str]:
    chosen, problems = set(), []
    for pattern in [patterns] if isinstance(patterns, str) or not isinstance(patterns, Iterable) else patterns:
        if not isinstance(pattern, str):
            raise InputError(f"{option} takes names, not a {type(pattern).__name__}.")
        found = {
            name
            for name, own in labels.items()
            if pattern in own or ("*" in pattern and any(fnmatchcase(label, pattern) for label in own))
        }
        if not found:
            nearest = ", ".join(get_close_matches(pattern, labels, 5, 0))
            problems.append(f"{option} names {pattern!r}, which matches no tool. The nearest are: {nearest}.")
        chosen |= found
    return chosen, " ".join(problems)
