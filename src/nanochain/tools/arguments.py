"""Correcting the slips that models often make in a call's arguments, before those are validated."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from nanochain._core.json_schema import COMBINATORS, Schema
from nanochain.errors import InputError

_NUMBER = re.compile(r"[-+]?\d+(\.\d*)?")


def decode_json_strings(arguments: dict[str, Any], schema: Schema, *, scalars: bool = False) -> dict[str, Any]:
    """Decode each string that holds JSON where the schema allows no string, such as "[1, 2]" for an array.

    Args:
        arguments: What a model wrote. They are not changed.
        schema: Their schema.
        scalars: Also convert between strings and numbers or booleans, as pydantic does.
    """
    if not scalars and all(map(_is_plain, arguments.values())):
        return dict(arguments)

    def decode(value: Any, options: list[Schema]) -> Any:
        if not scalars and _is_plain(value):
            return value
        if isinstance(value, str) and not _allows(options, "string"):
            with suppress(ValueError, RecursionError):
                return json.loads(value)
        elif type(value) in (int, float) and not _allows(options, "number") and not _allows(options, "integer"):
            return str(value)
        return value

    return dict(_map_values(arguments, [schema], schema, decode))


def refuse_numbers_as_dates(arguments: dict[str, Any], schema: Schema) -> None:
    """Raise InputError for the likes of 2024 or "20240131" as a date. pydantic would read seconds since 1970."""

    def check(value: Any, options: list[Schema]) -> Any:
        formats = {option.get("format") for option in options if option.get("type") != "null"}
        is_date = bool(formats) and formats <= {"date", "date-time"}
        if is_date and isinstance(value, str | int | float) and _NUMBER.fullmatch(str(value)):
            raise InputError(f"{value!r} is not a date. Write one such as 2024-01-31 or 2024-01-31T09:30:00Z.")
        return value

    _map_values(arguments, [schema], schema, check)


def without_unset(arguments: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """Undo `strict_schema` on the arguments: there, null for an optional property means that it was left out."""

    def drop(value: Any, options: list[Schema]) -> Any:
        if not isinstance(value, dict):
            return value
        required = {name for option in options for name in option.get("required", ())}
        return {name: item for name, item in value.items() if item is not None or name in required}

    return dict(_map_values(arguments, [schema], schema, drop))


def _map_values(value: Any, schemas: list[Any], root: Schema, change: Callable[[Any, list[Schema]], Any]) -> Any:
    """Apply `change` to a value and then to all that it holds, each with the schemas that may describe it."""
    options = _alternatives(schemas, root)
    if not options:
        return value
    value = change(value, options)
    if isinstance(value, list):
        inner = [each for option in options for each in option.get("prefixItems", ())]
        inner += [option["items"] for option in options if "items" in option]
        return [_map_values(item, inner, root, change) for item in value]
    if isinstance(value, dict):
        return {key: _map_values(item, _property_schemas(options, key), root, change) for key, item in value.items()}
    return value


def _is_plain(value: Any) -> bool:
    """Whether a value neither is, nor spells, a list or an object."""
    if isinstance(value, str):
        return not value.lstrip().startswith(("[", "{"))
    return not isinstance(value, list | dict)


def _allows(options: list[Schema], kind: str) -> bool:
    return any(kind in option.get("type", kind) for option in options)


def _property_schemas(options: list[Schema], name: str) -> list[Any]:
    schemas = []
    for option in options:
        if name in option.get("properties", ()):
            schemas.append(option["properties"][name])
        elif option.get("additionalProperties"):
            schemas.append(option["additionalProperties"])
    return schemas


def _alternatives(schemas: list[Any], root: Schema) -> list[Schema]:
    """Every schema that may describe a value, with each `$ref`, `anyOf` and the like followed."""
    found: list[Schema] = []
    waiting = list(schemas)
    followed = set()
    while waiting:
        schema = waiting.pop()
        if not isinstance(schema, dict):
            schema = {}
        inner = [branch for keyword in COMBINATORS for branch in schema.get(keyword, ())]
        reference = schema.get("$ref")
        if reference and reference not in followed:
            followed.add(reference)
            waiting.append(_target_of(reference, root))
        waiting += inner
        only_points_elsewhere = (inner or reference) and not schema.keys() & {"type", "properties"}
        if not only_points_elsewhere:
            found.append(schema)
    return found


def _target_of(reference: str, root: Schema) -> Any:
    """What a `$ref` such as "#/$defs/Order" names, or None."""
    node: Any = root
    for key in unquote(reference).split("/")[1:]:
        if not isinstance(node, dict):
            return None
        node = node.get(key)
    return node
