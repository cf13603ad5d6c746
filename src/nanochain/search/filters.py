"""The `where` syntax, checked and reduced to a small tree that any store can evaluate.

Names and values never reach a store's query language. A document's fields become `tags` (one for each name and
value, and one for each name and type) and `numbers` (for comparisons). Their keys are a letter and 24 hex digits.
A filter is a tree of tests on those.
"""

import hashlib
import json
import math
import operator
import unicodedata
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal

from nanochain.errors import InputError

if TYPE_CHECKING:
    from nanochain.search.stores.base import Record, Store

MAX_DEPTH = 32
MAX_TESTS = 10_000
MAX_VALUES = 10_000  # in one list
MAX_TOTAL_VALUES = 200_000
MAX_TOTAL_CHARS = 20_000_000
EARLIEST_TIMESTAMP = 10**8  # In 1973. A smaller number is more likely a year, or a date such as 20240131.

Where = Mapping[str, Any]
Comparison = Literal[">", ">=", "<", "<="]

_COMPARISONS: dict[str, Comparison] = {"$gt": ">", "$gte": ">=", "$lt": "<", "$lte": "<="}
COMPARE = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
_LIST_OPERATORS = ("$contains", "$not_contains")
_NEGATIONS = ("$ne", "$nin", "$not_contains")
_OPERATORS = ("$eq", "$ne", "$in", "$nin", *_LIST_OPERATORS, *_COMPARISONS)

# "list" is an empty or mixed one. "nested" is a dict, or a list that holds lists or dicts.
_TYPES = ("string", "number", "boolean", "string list", "number list", "boolean list", "list", "nested", "date")

# The fields that a passage has without any metadata: the type that a filter can test, and how to test it.
_BUILT_IN = {
    "source": (
        "string",
        "It is a whole path: use $eq, $ne, $in or $nin with strings. "
        "To leave out a folder, use {'folders': {'$not_contains': 'hr'}}.",
    ),
    "folders": ("string list", "It is a list of paths: use $contains or $not_contains with a string such as 'hr/pay'."),
    "modified": ("date", "It is a time: use $gt, $gte, $lt or $lte with a date, a datetime or '2025-01-31'."),
    "id": ("", "Filters do not see ids. Store the id in the metadata too."),
    "page": ("", "Filters choose whole documents. Test each result's .page instead."),
    "text": ("", "Filters do not see the text. Put the words in the query."),
}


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


def document_tags(record: "Record") -> list[str]:
    """The tags that a `Tagged` filter tests. Metadata named `folders` or `modified` replaces the built-in field."""
    path = _composed(record.id.removeprefix(f"{record.root}//") if record.root else record.source)
    source = _composed(record.source)
    tags = [_key("t", "source", source)]
    # A filter may also name a document by its path in its folder, or by the zip file or mail that holds it.
    tags += [_key("p", name) for name in (path, _composed(record.file)) if name and name != source]

    if "folders" not in record.metadata:
        names = path.split("/")[:-1]
        for depth, name in enumerate(names):
            tags.append(_key("c", "folders", "/".join(names[: depth + 1])))
            if depth:
                tags.append(_key("s", name))
    if record.modified is not None and "modified" not in record.metadata:
        tags.append(_key("k", "modified", "date"))

    for name, value in record.metadata.items():
        if value is None:
            continue
        tags.append(_key("k", name, _type_of(value)))
        if _is_scalar(value):
            tags.append(_key("t", name, value))
        elif isinstance(value, list):
            tags += [_key("c", name, item) for item in value if _is_scalar(item)]
    return list(dict.fromkeys(tags))


def document_numbers(record: "Record") -> dict[str, float]:
    """The numbers that a `Compared` filter tests."""
    numbers = {_key("n", name): float(value) for name, value in record.metadata.items() if _is_number(value)}
    if record.modified is not None and "modified" not in record.metadata:
        numbers[_key("d", "modified")] = record.modified
    return numbers


def from_sources(sources: Iterable[str]) -> Filter:
    """A filter for the documents that are cited by exactly these names."""
    tags = tuple(dict.fromkeys(_key("t", "source", _composed(source)) for source in sources))
    return Tagged(tags or (_key("x"),))


def matches(where: Filter | None, record: "Record") -> bool:
    """Whether the document passes the filter."""
    return where is None or _holds(where, set(document_tags(record)), document_numbers(record))


def _holds(where: Filter, tags: set[str], numbers: dict[str, float]) -> bool:
    if isinstance(where, Tagged):
        return tags.isdisjoint(where.tags) == where.negated
    if isinstance(where, Compared):
        return where.key in numbers and bool(COMPARE[where.operator](numbers[where.key], where.value))
    results = (_holds(part, tags, numbers) for part in where.parts)
    return all(results) if where.operator == "and" else any(results)


def parse_where(where: Where | None, store: "Store | None" = None, known: set[Tagged] | None = None) -> Filter | None:
    """Check a filter and build its tree.

    A document never passes a test that does not fit the type of its field, even a negated test.

    Args:
        where: The filter, in Chroma's syntax.
        store: If given, a test is refused when it fits none of the stored documents that have its field.
        known: A set to keep between calls with the same store. It saves asking the store again.

    Returns:
        The tree, or None if the filter lets everything through.

    Raises:
        InputError: The filter is malformed, too large, or cannot mean what it says.
    """
    if where is None or where == {}:
        return None
    parser = _Parser()
    tree = parser.parse(where, 0)
    if store is None:
        return tree
    if known is None or len(known) > MAX_TESTS:
        known = set()
    for (expected, mistaken), problem in parser.checks.items():
        if expected in known:
            continue
        if store.list_records(where=expected, limit=1):
            known.add(expected)
        elif mistaken is None or store.list_records(where=mistaken, limit=1):
            raise InputError(problem)
    return tree


class _Parser:
    def __init__(self) -> None:
        # A test is a mistake if no document passes the first filter, while one passes the second (or that is None).
        self.checks: dict[tuple[Tagged, Tagged | None], str] = {}  # each with its error message
        self._tests = 0
        self._values = 0
        self._chars = 0

    def parse(self, where: object, depth: int) -> Filter:
        if depth > MAX_DEPTH:
            raise InputError(f"where is nested more than {MAX_DEPTH} levels deep. Flatten it.")
        if not isinstance(where, Mapping) or not where:
            raise InputError(f"where must be a dict such as {{'year': {{'$gte': 2020}}}}, not {where!r:.80}.")
        parts: list[Filter] = []
        for name, test in where.items():
            if name in ("$and", "$or"):
                if not isinstance(test, list | tuple) or not test:
                    raise InputError(f"{name} takes a list of one or more filters, not {test!r:.80}.")
                parts.append(_join(name[1:], [self.parse(part, depth + 1) for part in test]))
            elif not isinstance(name, str) or name.startswith("$"):
                raise InputError(f"The keys of where are metadata names, $and and $or, not {name!r}.")
            elif isinstance(test, Mapping) and test:
                parts += [self._test(name, operator, value) for operator, value in test.items()]
            else:
                parts.append(self._test(name, "$eq", test))
        return _join("and", parts)

    def _test(self, name: str, operator: str, value: Any) -> Filter:
        if operator not in _OPERATORS:
            raise InputError(f"where has the unknown operator {operator!r}. Use one of {', '.join(_OPERATORS)}.")
        values = [value]
        if operator in ("$in", "$nin"):
            if not isinstance(value, list | tuple | set | frozenset) or len(value) > MAX_VALUES:
                raise InputError(f"{operator} on {name!r} takes a list of at most {MAX_VALUES:,} values.")
            values = list(value)
        self._count(name, values)
        if operator in _COMPARISONS:
            return self._comparison(name, operator, value)
        if not all(map(_is_scalar, values)):
            advice = f" {_BUILT_IN[name][1]}" if name in _BUILT_IN else ""
            raise InputError(f"{operator} on {name!r} takes strings, numbers or booleans, not {value!r:.80}.{advice}")
        return self._equality(name, operator, values)

    def _count(self, name: str, values: list[Any]) -> None:
        self._tests += 1
        self._values += len(values)
        self._chars += len(name) * len(values) + sum(len(value) for value in values if isinstance(value, str))
        if self._tests > MAX_TESTS or self._values > MAX_TOTAL_VALUES or self._chars > MAX_TOTAL_CHARS:
            raise InputError(
                f"where is too large. In all it may have {MAX_TESTS:,} tests, {MAX_TOTAL_VALUES:,} values and "
                f"{MAX_TOTAL_CHARS:,} characters. Give the documents a field that names their group, and test that."
            )

    def _comparison(self, name: str, operator: str, value: Any) -> Filter:
        comparison = _COMPARISONS[operator]
        if name == "modified" and not _is_number(value):
            self._check_types(name, operator, ["date"])
            return _compare_time(comparison, value)
        if not _is_number(value):
            raise InputError(f"{operator} on {name!r} takes a number, not {value!r:.80}.")
        test = Compared(_key("n", name), comparison, float(value))
        if name == "modified" and not 0 < value < EARLIEST_TIMESTAMP:
            self._check_types(name, operator, ["date", "number"])
            return _join("or", [test, Compared(_key("d", name), comparison, float(value))])
        self._check_types(name, operator, ["number"])
        return test

    def _equality(self, name: str, operator: str, values: list[Any]) -> Filter:
        negated = operator in _NEGATIONS
        if not values:
            return Tagged((_key("x"),), negated)  # No document has this tag.
        types = sorted({_type_of(value) for value in values})
        letter = "t"
        if operator in _LIST_OPERATORS:
            types = [f"{types[0]} list", "list"]
            letter = "c"
        self._check_types(name, operator, types)

        spellings = list(values)
        if name in ("source", "folders"):
            tidy = _tidy_path if name == "source" else _tidy_folder
            spellings += [tidy(value) for value in values if isinstance(value, str)]
        tags = tuple(dict.fromkeys(_key(letter, name, value) for value in spellings))
        if name == "source" and letter == "t":
            tags += tuple(dict.fromkeys(_key("p", value) for value in spellings))
        if not negated:
            return Tagged(tags)

        if name in ("source", "folders") and not _misuses_built_in(name, types):
            self._check_paths(name, tags, values)
        if "." in name:
            nested = _has_type(name.partition(".")[0], ["nested"])
            problem = f"where cannot look inside a dict, as {name!r} does. Make it a top-level field of the metadata."
            self.checks[_has_type(name, _TYPES), nested] = problem
        test = Tagged(tags + _has_other_type(name, types).tags, negated=True)
        if _misuses_built_in(name, types):
            return _join("and", [_has_type(name, types), test])
        return test

    def _check_paths(self, name: str, tags: tuple[str, ...], values: list[Any]) -> None:
        """A path that was meant to leave out a folder, but names none, would leave out nothing."""
        folders = [_tidy_folder(value) for value in values if isinstance(value, str)]
        if not folders:
            return
        if name == "source":
            as_folders = Tagged(tuple(_key("c", "folders", folder) for folder in folders))
            self.checks[Tagged(tags), as_folders] = f"where names a folder as a source. {_BUILT_IN['source'][1]}"
            return
        [folder] = folders
        cannot_match = not folder or folder.startswith(("/", "~", "../")) or folder[1:3] == ":/" or "*" in folder
        problem = f"{values[0]!r:.80} is not a whole path from the synced folder, such as 'hr/pay'."
        self.checks[Tagged(tags), None if cannot_match else Tagged((_key("s", folder),))] = problem

    def _check_types(self, name: str, operator: str, types: list[str]) -> None:
        """Note that the stored field should have one of these types."""
        problem = f"where cannot test {name!r} with {operator} and that value."
        if _misuses_built_in(name, types):
            self.checks[_has_type(name, types), None] = f"{problem} {_BUILT_IN[name][1]}"
        elif name not in ("source", "folders"):
            self.checks[_has_type(name, types), _has_other_type(name, types)] = (
                f"{problem} It needs a {types[0]}, and the documents hold another type there. Give a value of the "
                "stored type. $contains and $not_contains test a list for a whole item, never a string for a part "
                "of it; the other operators test a single value."
            )


def _compare_time(comparison: Comparison, value: object) -> Compared:
    """A date stands for its whole day. A time without a zone is local."""
    with suppress(ValueError, OverflowError, OSError):
        if isinstance(value, str):
            value = (date if len(value) <= len("2025-01-31") else datetime).fromisoformat(value)
        if isinstance(value, datetime):
            return Compared(_key("d", "modified"), comparison, value.timestamp())
        if isinstance(value, date):
            midnight = datetime.combine(value, time())
            if comparison == ">":
                return _compare_time(">=", midnight + timedelta(days=1))
            if comparison == "<=":
                return _compare_time("<", midnight + timedelta(days=1))
            return _compare_time(comparison, midnight)
    raise InputError(f"where cannot compare 'modified' with {value!r:.80}. {_BUILT_IN['modified'][1]}")


def _misuses_built_in(name: str, types: Collection[str]) -> bool:
    return name in _BUILT_IN and _BUILT_IN[name][0] not in types


def _has_type(name: str, types: Collection[str]) -> Tagged:
    return Tagged(tuple(_key("k", name, each) for each in types))


def _has_other_type(name: str, types: Collection[str]) -> Tagged:
    return _has_type(name, [each for each in _TYPES if each not in types])


def _join(operator: Literal["and", "or"], parts: list[Filter]) -> Filter:
    if len(parts) == 1:
        return parts[0]
    return Joined(operator, tuple(parts))


def _type_of(value: object) -> str:
    if isinstance(value, str):
        return "string"
    if isinstance(value, bool):
        return "boolean"
    if isinstance(value, int | float):
        return "number"
    if not isinstance(value, list) or any(isinstance(item, list | dict) for item in value):
        return "nested"
    types = {_type_of(item) for item in value if item is not None}
    if len(types) == 1:
        return f"{types.pop()} list"
    return "list"


@lru_cache(maxsize=1024, typed=True)
def _key(letter: str, *parts: object) -> str:
    """A tag, or a number's key.

    The letters: t value, c list item, k type, p another path of the source, s nested folder, n number, d date.
    """
    plain = [int(part) if isinstance(part, float) and part.is_integer() else part for part in parts]  # 1.0 equals 1.
    return letter + hashlib.blake2b(json.dumps(plain).encode(), digest_size=12).hexdigest()


def _composed(path: str) -> str:
    """macOS stores the accents in a file's name apart from their letters. People type them composed."""
    return unicodedata.normalize("NFC", path)


def _tidy_path(path: str) -> str:
    return _composed(path).replace("\\", "/").removeprefix("./")


def _tidy_folder(path: str) -> str:
    return _tidy_path(path).rstrip("/*")


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e308


def _is_scalar(value: object) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    return isinstance(value, str | int)
