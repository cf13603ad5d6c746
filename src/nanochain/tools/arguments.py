"""Correcting the slips that models often make in a call's arguments, before those are validated."""

import json
from typing import Any
from urllib.parse import unquote

from nanochain._core.json_schema import COMBINATORS, Schema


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
        if not options or (not scalars and _is_plain(value)):
            return value
        if isinstance(value, str) and not _allows(options, "string"):
            try:
                value = json.loads(value)
            except (ValueError, RecursionError):
                return value
        elif type(value) in (int, float) and not _allows(options, "number") and not _allows(options, "integer"):
            return str(value)

        if isinstance(value, list):
            item_options = _alternatives(_item_schemas(options), schema)
            return [decode(item, item_options) for item in value]
        if isinstance(value, dict):
            decoded = {}
            for name, item in value.items():
                decoded[name] = decode(item, _alternatives(_property_schemas(options, name), schema))
            return decoded
        return value

    return dict(decode(arguments, _alternatives([schema], schema)))


def _is_plain(value: Any) -> bool:
    """Whether a value neither is, nor spells, a list or an object."""
    if isinstance(value, str):
        return not value.lstrip().startswith(("[", "{"))
    return not isinstance(value, list | dict)


def _allows(options: list[Schema], kind: str) -> bool:
    return any(kind in option.get("type", kind) for option in options)


def _item_schemas(options: list[Schema]) -> list[Any]:
    schemas = []
    for option in options:
        schemas += option.get("prefixItems", ())
        if "items" in option:
            schemas.append(option["items"])
    return schemas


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


def without_unset(value: Any, schema: Schema) -> Any:
    """Undo `strict_schema` on a value: there, null for an optional property means that it was left out."""
    for option in schema.get("anyOf", ()):
        value = without_unset(value, option)
    if isinstance(value, list):
        return [without_unset(item, schema.get("items", {})) for item in value]
    if not isinstance(value, dict) or "properties" not in schema:
        return value
    optional = schema["properties"].keys() - set(schema.get("required", ()))
    kept = {}
    for name, item in value.items():
        if item is not None or name not in optional:
            kept[name] = without_unset(item, schema["properties"].get(name, {}))
    return kept
