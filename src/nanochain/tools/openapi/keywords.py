"""Reading and combining the keywords of single schemas, as real specs write them."""

import json
import math
import re
from typing import Any

from nanochain._core.json_schema import JSON_TYPES
from nanochain._core.patterns import is_portable_pattern
from nanochain.tools.openapi.document import Node

_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
_COUNTS = {"minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"}
_CONSTRAINTS = {*_BOUNDS, *_COUNTS, "format", "pattern", "readOnly", "uniqueItems"}
_MAX_PATTERN_CHARS = 500


def type_of(node: Node) -> str | list[str] | None:
    """The JSON Schema type, or None if the node has none that is valid."""
    kind = node.get("type")
    if isinstance(kind, list):
        return [each for each in JSON_TYPES if each in kind] or None
    if kind in JSON_TYPES:
        return str(kind)
    if kind == "file":
        return "string"
    if kind is None and "properties" in node:
        return "object"
    return None


def constraints_of(node: Node) -> Node:
    """The node's type, format, bounds and pattern. Any that is not valid is left out."""
    schema: Node = {}
    kind = type_of(node)
    if kind:
        schema["type"] = kind
    for keyword in node:
        if keyword in _CONSTRAINTS and _is_valid(keyword, node[keyword]):
            schema[keyword] = node[keyword]
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if bound in schema and node.get(flag) is True:  # As OpenAPI 3.0 writes it
            schema[flag] = schema.pop(bound)
    is_raw = "contentMediaType" in node and "contentEncoding" not in node
    if node.get("type") == "file" or (is_raw and "json" not in str(node["contentMediaType"])):
        schema["format"] = "binary"
    return schema


def _is_valid(keyword: str, value: Any) -> bool:
    if keyword in _COUNTS:
        return type(value) is int and value >= 0
    if keyword in _BOUNDS:
        return type(value) is int or (type(value) is float and math.isfinite(value))
    if keyword == "format":
        return isinstance(value, str)
    if keyword == "pattern":
        if not isinstance(value, str) or len(value) >= _MAX_PATTERN_CHARS:
            return False
        is_javascript_literal = value.startswith("/") and value.endswith("$/")
        return not is_javascript_literal and is_portable_pattern(value)
    return value is True


def as_type(value: Any, kind: Any) -> Any:
    """A value in its schema's type, as specs often write `type: string` beside `enum: [1, 2]`."""
    if kind == "string" and isinstance(value, int | float):
        return json.dumps(value)
    if kind == "boolean" and value in ("true", "false", "yes", "no"):
        return value in ("true", "yes")
    if kind in ("integer", "number") and isinstance(value, str) and re.fullmatch(r"-?\d{1,30}(\.\d+)?", value):
        if "." in value:
            return float(value)
        return int(value)
    return value


def shortened(text: object, limit: int) -> str:
    """The text in at most `limit` characters, ending in "..." if it was cut."""
    if not text or not limit:
        return ""
    text = str(text).strip()
    if len(text) <= limit:
        return text
    return f"{text[: limit - 3].rstrip()}..."


def nullable(schema: Node) -> Node:
    """A copy of the schema that also allows null."""
    schema = dict(schema)
    kind = schema.get("type")
    if isinstance(kind, str) and kind != "null":
        schema["type"] = [kind, "null"]
    if "enum" in schema and None not in schema["enum"]:
        schema["enum"] = [*schema["enum"], None]
    if "anyOf" in schema:
        schema["anyOf"] = [*schema["anyOf"], {"type": "null"}]
    return schema


def merged(parts: list[Node]) -> Node:
    """One schema that stands for `allOf` the parts. Where they disagree, the later wins."""
    result: Node = {}
    for part in parts:
        if not result:
            result = part
        elif part:
            result = _merged_pair(result, part)
    return result


def _merged_pair(first: Node, second: Node) -> Node:
    result = first | second
    if "required" in first and "required" in second:
        result["required"] = list(dict.fromkeys(first["required"] + second["required"]))
    if "items" in first and "items" in second:
        result["items"] = merged([first["items"], second["items"]])
    if "properties" in first and "properties" in second:
        properties = dict(first["properties"])
        for name, each in second["properties"].items():
            properties[name] = merged([properties.get(name, {}), each])
        result["properties"] = properties
    if "anyOf" in first and "anyOf" in second and first["anyOf"] != second["anyOf"]:
        result["allOf"] = [*first.get("allOf", ()), {"anyOf": first["anyOf"]}]
    return result
