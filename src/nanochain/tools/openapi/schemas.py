"""OpenAPI's schema dialects to plain JSON Schema with no `$ref`, at a chosen level of detail.

Leaving detail out only ever widens a schema, so whatever the API takes still passes validation.
"""

import json
import math
import re
from functools import reduce
from typing import Any, NamedTuple

from nanochain._core.json_schema import JSON_TYPES, is_portable_pattern, without_properties
from nanochain.tools.openapi.spec import Node, Spec

MAX_BYTES = 32_000
_MAX_NESTED_REFERENCES = 40
_MAX_OUTLINED_VARIANTS = 4
_MAX_EXAMPLE_CHARS = 100

_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
_COUNTS = {"minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"}
_CONSTRAINTS = {*_BOUNDS, *_COUNTS, "format", "pattern", "readOnly", "uniqueItems"}
_MAX_PATTERN_CHARS = 500


class Detail(NamedTuple):
    """How much of a schema is kept. Lengths are in characters.

    Attributes:
        argument_text: The longest description of one of the tool's own arguments.
        inner_text: The longest description of anything inside an argument.
        values: The longest enum or default.
        outline: How many levels below the chosen depth still show their required properties.
    """

    argument_text: int
    inner_text: int
    values: int
    outline: int


FULL = Detail(argument_text=2000, inner_text=1000, values=MAX_BYTES, outline=3)
BRIEF = Detail(argument_text=200, inner_text=0, values=2000, outline=3)
NAMES_ONLY = Detail(argument_text=0, inner_text=0, values=100, outline=0)


class TooLarge(Exception):
    """The schemas converted so far cannot fit in a tool."""


class Converter:
    """Converts the schemas of one tool.

    Args:
        spec: Where each `$ref` is looked up.
        detail: How much text and how many values to keep.
        depth: The deepest level that is shown whole. The tool's own arguments are level 1.
        budget: A rough count of bytes, after which `convert` raises TooLarge.
    """

    def __init__(self, spec: Spec, detail: Detail, depth: float, budget: int = MAX_BYTES * 3 // 2) -> None:
        self._spec = spec
        self._detail = detail
        self._depth = depth
        self._budget = budget
        self._enclosing: list[str] = []
        self._cuts: list[str] = []  # The references at which a cycle was cut

    def convert(self, node: Any, level: int) -> Node:
        """The JSON Schema for `node` in a request. Its parts are shared, so copy one before changing it."""
        schema = self._convert_part(node, level)
        only_in_responses = {name for name, each in schema.get("properties", {}).items() if "readOnly" in each}
        if only_in_responses:
            return without_properties(schema, only_in_responses)
        return schema

    def description(self, text: object, level: int) -> str:
        """A description, cut to the length that its level allows."""
        return shortened(text, self._detail.argument_text if level <= 1 else self._detail.inner_text)

    def _convert_part(self, node: Any, level: int) -> Node:
        """Like `convert`, but read-only properties stay, as another part of an `allOf` may require them."""
        if not isinstance(node, dict):
            return {}
        schema = self._own_keywords(node, level)
        self._spend(10 + 14 * len(schema) + len(schema.get("description", "")))
        if level < self._depth:
            self._add_structure(node, schema, level + 1)
        elif level < self._depth + self._detail.outline:
            self._add_structure(_outline(node), schema, level + 1)

        parts = []
        if "$ref" in node:
            parts.append(self._referenced(node["$ref"], level))
        for part in node.get("allOf") or ():
            parts.append(self._convert_part(part, level))
        schema = reduce(merged, [*parts, schema])
        if node.get("nullable") is True or node.get("x-nullable") is True:
            return nullable(schema)
        return schema

    def _spend(self, size: int) -> None:
        self._budget -= size
        if self._budget < 0:
            raise TooLarge

    def _referenced(self, reference: str, level: int) -> Node:
        target = self._spec.target(reference)
        if reference in self._enclosing or len(self._enclosing) > _MAX_NESTED_REFERENCES:
            return self._end_of_cycle(reference, target, level)
        key = (reference, self._detail, min(level, 2), self._depth - level)
        schema, size, cut_at = self._spec.converted.get(key, ({}, 0, set()))
        if size and cut_at.issubset(self._enclosing):  # One that was cut at a cycle holds only inside that cycle.
            self._spend(size)
            self._cuts += cut_at
            return schema
        budget_before, cuts_before = self._budget, len(self._cuts)
        self._enclosing.append(reference)
        schema = self._convert_part(target, level)
        self._enclosing.pop()
        may_overlap = schema and "allOf" in target
        size = len(json.dumps(schema)) if may_overlap else budget_before - self._budget
        self._spec.converted[key] = schema, size, set(self._cuts[cuts_before:]).intersection(self._enclosing)
        return schema

    def _end_of_cycle(self, reference: str, target: Any, level: int) -> Node:
        self._cuts.append(reference)
        note = f"Another {reference.rpartition('/')[2]}, of the same shape as the one around it."
        self._spend(len(note))
        schema: Node = {}
        if isinstance(target, dict) and type_of(target):
            schema["type"] = type_of(target)
        if level > 0:
            schema["description"] = note
        return schema

    def _own_keywords(self, node: Node, level: int) -> Node:
        """All but the keywords that hold other schemas."""
        schema = constraints_of(node)
        if description := self.description(node.get("description"), level):
            schema["description"] = description
        for keyword in ("enum", "default", "const"):
            if keyword in node:
                self._add_value(schema, keyword, node[keyword])
        example = node.get("example")
        if example is not None and self._detail is FULL and level == 1 and len(str(example)) < _MAX_EXAMPLE_CHARS:
            schema["examples"] = [as_type(example, schema.get("type"))]
        if "array" in schema.get("type", ""):
            schema["items"] = {}
            # Specs often put the items' choices on the array.
            if schema["type"] == "array" and "enum" in schema and not isinstance(schema["enum"][0], list):
                schema["items"]["enum"] = schema.pop("enum")
        return schema

    def _add_value(self, schema: Node, keyword: str, value: Any) -> None:
        kind = schema.get("type")
        size = len(str(value))
        is_enum = keyword == "enum" and isinstance(value, list)
        if size > self._detail.values:
            if is_enum and size < 2 * _MAX_EXAMPLE_CHARS * len(value):
                schema["examples"] = [as_type(each, kind) for each in value[:3]]
            return
        self._spend(size)
        if is_enum and value:
            schema["enum"] = [as_type(each, kind) for each in value]
        elif keyword == "const" or (keyword == "default" and value is not None):
            schema[keyword] = as_type(value, kind)

    def _add_structure(self, node: Node, schema: Node, level: int) -> None:
        """Add the keywords that hold other schemas, which are at `level`."""
        properties = node.get("properties")
        if isinstance(properties, dict):
            self._spend(sum(map(len, properties)))
            schema["properties"] = {name: self.convert(each, level) for name, each in properties.items()}
        required = node.get("required")
        if required and isinstance(required, list):
            schema["required"] = list(dict.fromkeys(map(str, required)))

        extra = node.get("additionalProperties")
        if "patternProperties" in node:
            schema["additionalProperties"] = True
        elif isinstance(extra, bool):
            schema["additionalProperties"] = extra
        elif isinstance(extra, dict):
            schema["additionalProperties"] = self.convert(extra, level)

        items = node.get("items")
        positions = node.get("prefixItems")
        if isinstance(items, dict):
            schema["items"] = schema.get("items", {}) | self.convert(items, level)
        elif isinstance(items, list):
            positions = items
        if positions:
            schema["prefixItems"] = [self.convert(each, level) for each in positions]

        # `oneOf` becomes `anyOf`, since variants that were cut down may no longer exclude each other.
        variants = node.get("oneOf") or node.get("anyOf")
        if variants:
            shapes = [_with_discriminator(self.convert(each, level), each, node) for each in variants]
            if any(shapes):
                schema["anyOf"] = shapes


def _outline(node: Node) -> Node:
    """What a valid value cannot do without: its required properties, and its variants if they are few."""
    outline: Node = {"items": node.get("items")}
    variants = node.get("oneOf") or node.get("anyOf") or ()
    if len(variants) <= _MAX_OUTLINED_VARIANTS:
        outline["anyOf"] = variants
    required = node.get("required")
    if isinstance(required, list) and isinstance(node.get("properties"), dict):
        outline["properties"] = {name: each for name, each in node["properties"].items() if name in required}
        outline["required"] = list(outline["properties"])
    return outline


def _with_discriminator(schema: Node, variant: Any, union: Node) -> Node:
    """Show the value that picks this variant, which a spec may give only in its `discriminator`."""
    discriminator = union.get("discriminator")
    if not (isinstance(discriminator, dict) and isinstance(variant, dict)):
        return schema
    name = discriminator.get("propertyName")
    reference = variant.get("$ref")
    tag = schema.get("properties", {}).get(name)
    if tag is None or not reference or tag.keys() & {"enum", "const", "default"}:
        return schema
    title = reference.rpartition("/")[2]
    mapping = discriminator.get("mapping") or {}
    values = [value for value, target in mapping.items() if target in (reference, title)]
    tag = tag | {"examples": values or [title]}
    return schema | {"properties": schema["properties"] | {name: tag}}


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
        return float(value) if "." in value else int(value)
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


def merged(first: Node, second: Node) -> Node:
    """One schema that stands for `allOf` the two. Where they disagree, the second wins."""
    result = first | second
    if "required" in first and "required" in second:
        result["required"] = list(dict.fromkeys(first["required"] + second["required"]))
    if "items" in first and "items" in second:
        result["items"] = merged(first["items"], second["items"])
    if "properties" in first and "properties" in second:
        later = {name: merged(first["properties"].get(name, {}), each) for name, each in second["properties"].items()}
        result["properties"] = first["properties"] | later
    if "anyOf" in first and "anyOf" in second and first["anyOf"] != second["anyOf"]:
        result["allOf"] = [*first.get("allOf", ()), {"anyOf": first["anyOf"]}]
    return result
