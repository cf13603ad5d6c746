"""Chroma's `where` syntax, checked and reduced to a small tree that any store can translate.

Names and values never reach a store's query language. A document's metadata becomes `tags` (one for each
name and value) and `numbers` (for comparisons), whose keys are a letter and 24 hex digits; a filter is a tree
of tests on those.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from nanochain.errors import InputError

MAX_DEPTH = 32
MAX_VALUES = 10_000

Where = Mapping[str, Any]
Comparison = Literal[">", ">=", "<", "<="]
_COMPARISONS: dict[str, Comparison] = {"$gt": ">", "$gte": ">=", "$lt": "<", "$lte": "<="}
_OPERATORS = ("$eq", "$ne", "$in", "$nin", "$contains", "$not_contains", *_COMPARISONS)


@dataclass(frozen=True)
class Tagged:
    """The document has one of the tags or, if negated, none of them. There is at least one tag."""

    tags: tuple[str, ...]
    negated: bool = False


@dataclass(frozen=True)
class Compared:
    """The document has a number under this key, and `number <operator> value` holds."""

    key: str
    operator: Comparison
    value: float


@dataclass(frozen=True)
class Joined:
    """Two or more filters, of which all ("and") or any ("or") hold."""

    operator: Literal["and", "or"]
    parts: tuple["Filter", ...]


Filter = Tagged | Compared | Joined


def tags_of(fields: Mapping[str, Any]) -> list[str]:
    """A tag for each plain value and for each plain item of a list."""
    tags = [_key("t", name, value) for name, value in fields.items() if _is_plain(value)]
    for name, items in fields.items():
        if isinstance(items, list):
            tags += [_key("c", name, item) for item in items if _is_plain(item)]
    return list(dict.fromkeys(tags))


def numbers_of(fields: Mapping[str, Any]) -> dict[str, float]:
    return {_key("n", name): float(value) for name, value in fields.items() if _is_number(value)}


def parse_where(where: Where | None) -> Filter | None:
    """The filter's tree, or None if it lets everything through."""
    return None if where is None or where == {} else _parse(where, 0)


def _parse(where: object, depth: int) -> Filter:
    if depth > MAX_DEPTH:
        raise InputError(f"where is nested more than {MAX_DEPTH} levels deep. Flatten it.")
    if not isinstance(where, Mapping) or not where:
        raise InputError(f"where must be a dict such as {{'year': {{'$gte': 2020}}}}, not {where!r:.80}.")
    parts: list[Filter] = []
    for name, test in where.items():
        if name in ("$and", "$or"):
            if not isinstance(test, list | tuple) or not 0 < len(test) <= MAX_VALUES:
                raise InputError(f"{name} takes a list of 1 to {MAX_VALUES:,} filters, not {test!r:.80}.")
            parts.append(_join(name[1:], [_parse(part, depth + 1) for part in test]))
        elif not isinstance(name, str) or name.startswith("$"):
            raise InputError(f"The keys of where are metadata names, $and and $or, not {name!r}.")
        else:
            tests = test if isinstance(test, Mapping) and test else {"$eq": test}
            parts += [_test(name, operator, value) for operator, value in tests.items()]
    return _join("and", parts)


def _join(operator: Literal["and", "or"], parts: list[Filter]) -> Filter:
    return parts[0] if len(parts) == 1 else Joined(operator, tuple(parts))


def _test(name: str, operator: object, value: Any) -> Filter:
    if operator not in _OPERATORS:
        raise InputError(f"where has the unknown operator {operator!r}. Use one of {', '.join(_OPERATORS)}.")
    if operator in _COMPARISONS:
        if not _is_number(value):
            raise InputError(f"{operator} on {name!r} takes a number, not {value!r:.80}.")
        return Compared(_key("n", name), _COMPARISONS[operator], float(value))
    values = value if operator in ("$in", "$nin") else [value]
    if not isinstance(values, list | tuple | set | frozenset) or len(values) > MAX_VALUES:
        raise InputError(f"{operator} on {name!r} takes a list of at most {MAX_VALUES:,} values.")
    if not all(map(_is_plain, values)):
        raise InputError(f"{operator} on {name!r} takes strings, numbers or booleans, not {value!r:.80}.")
    kind = "c" if operator in ("$contains", "$not_contains") else "t"
    tags = tuple(_key(kind, name, item) for item in values) or (_key("x"),)  # No document has an x tag.
    return Tagged(tags, negated=operator in ("$ne", "$nin", "$not_contains"))


@lru_cache(maxsize=1024, typed=True)
def _key(kind: str, *parts: object) -> str:
    same_for_1_and_1_0 = [int(part) if isinstance(part, float) and part.is_integer() else part for part in parts]
    return kind + hashlib.blake2b(json.dumps(same_for_1_and_1_0).encode(), digest_size=12).hexdigest()


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e308


def _is_plain(value: object) -> bool:
    return isinstance(value, str | int | float)
