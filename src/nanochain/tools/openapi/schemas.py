"""OpenAPI's schema dialects to plain JSON Schema with no `$ref`, at a chosen level of detail.

Leaving detail out only ever widens a schema, so whatever the API takes still passes validation.
"""

import json
import re
import warnings
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from nanochain.tools.openapi.document import Node, Spec

MAX_BYTES = 32_000
_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
_COUNTS = {"minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"}
_MAX_REFERENCES = 40  # Followed one inside another.


@dataclass(frozen=True, eq=False)
class Detail:
    levels: int  # How deep the structure is shown. A tool's own arguments are level 1.
    top_text: int  # The longest description at level 1,
    inner_text: int  # and below it.
    choices: int  # The longest enum, and the longest default, in characters.
    outline: int = 3  # How many more levels show their required properties only.


LADDER = [
    Detail(16, 2000, 1000, MAX_BYTES),
    Detail(16, 600, 120, 4000),
    Detail(12, 400, 0, 4000),
    *(Detail(levels, 200, 0, 2000) for levels in (8, 6, 5, 4, 3)),
    Detail(2, 120, 0, 1000),
    Detail(1, 120, 0, 1000),
    Detail(1, 0, 0, 100, outline=0),
]


class TooLarge(Exception):
    """The schemas converted since `start` cannot fit in a tool."""


class Converter:
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._done: dict[tuple[str, int, Detail], tuple[Node, int, set[str]]] = {}
        self.start(LADDER[0])

    def start(self, detail: Detail, budget: int = MAX_BYTES * 3 // 2) -> None:
        """Begin a tool. The budget is a rough count of bytes that stops hopeless work early."""
        self._detail, self._budget = detail, budget
        self._enclosing: list[str] = []
        self._circles: set[str] = set()

    def convert(self, node: Any, level: int) -> Node:
        """The JSON Schema for `node`. Results are shared, so copy one before changing it."""
        if not isinstance(node, dict):
            return {}
        schema = self._own_keywords(node, level)
        self._spend(10 + 14 * len(schema) + len(schema.get("description", "")))
        if level < self._detail.levels:
            self._add_structure(node, schema, level + 1)
        elif level < self._detail.levels + self._detail.outline:
            self._add_structure(_outline(node), schema, level + 1)
        parts = [self._referred(node["$ref"], level)] if "$ref" in node else []
        parts += [self.convert(part, level) for part in node.get("allOf") or ()]
        if parts:
            schema = merged([*parts, schema])
        if node.get("nullable") is True or node.get("x-nullable") is True:
            schema = _nullable(schema)
        return schema

    def _spend(self, size: int) -> None:
        self._budget -= size
        if self._budget < 0:
            raise TooLarge

    def _referred(self, reference: str, level: int) -> Node:
        target = self._spec.target(reference)
        if not isinstance(target, dict):
            return {}
        if reference in self._enclosing or len(self._enclosing) > _MAX_REFERENCES:
            self._circles.add(reference)
            note = f"Another {reference.rpartition('/')[2]}, of the same shape as the one around it."
            kind = _kind(target)
            self._spend(len(note))
            return ({"type": kind} if kind else {}) | ({"description": note} if level else {})
        key = (reference, level, self._detail)
        # A result that was cut at some enclosing schemas serves again only inside them.
        if (done := self._done.get(key)) and done[2].issubset(self._enclosing):
            self._spend(done[1])
        else:
            budget, circles, self._circles = self._budget, self._circles, set()
            self._enclosing.append(reference)
            schema = self.convert(target, level)
            self._enclosing.pop()
            size = len(json.dumps(schema)) if "allOf" in target else budget - self._budget  # Parts may overlap.
            done = self._done[key] = schema, size, self._circles & set(self._enclosing)
            self._circles = circles
        self._circles |= done[2]
        return done[0]

    def _own_keywords(self, node: Node, level: int) -> Node:
        kind = _kind(node)
        schema: Node = {"type": kind} if kind else {}
        for key, value in node.items():
            if key == "description":
                if text := self.text(value, level):
                    schema[key] = text
            elif key in ("enum", "default", "const", "example"):
                self._add_values(schema, key, value, level)
            elif (
                (key == "format" and isinstance(value, str))
                or (key in _COUNTS and type(value) is int and value >= 0)
                or (key in _BOUNDS and type(value) in (int, float))
                or (key in ("readOnly", "uniqueItems") and value is True)
                or (key == "pattern" and isinstance(value, str) and len(value) < 500 and _compiles(value))
            ):
                schema[key] = value
        for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
            if node.get(flag) is True and bound in schema:
                schema[flag] = schema.pop(bound)
        if node.get("type") == "file" or ("contentMediaType" in node and _is_raw_file(node)):
            schema["format"] = "binary"
        if kind == "array":
            choices = schema.get("enum", [[]])  # Specs often put the items' choices on the array.
            schema["items"] = {} if isinstance(choices[0], list) else {"enum": schema.pop("enum")}
        return schema

    def text(self, description: object, level: int) -> str:
        return shortened(description, self._detail.top_text if level <= 1 else self._detail.inner_text)

    def _add_values(self, schema: Node, key: str, value: Any, level: int) -> None:
        kind = schema.get("type")
        if (size := len(str(value))) > self._detail.choices:
            if key == "enum" and isinstance(value, list) and size < 200 * len(value):
                schema["examples"] = [as_type(each, kind) for each in value[:3]]
            return
        if key == "enum":
            if isinstance(value, list) and value:
                schema[key] = [as_type(each, kind) for each in value]
        elif key != "example":
            if value is not None or key == "const":
                schema[key] = as_type(value, kind)
        elif self._detail is LADDER[0] and level == 1 and size < 100 and value is not None:
            schema["examples"] = [as_type(value, kind)]
        self._spend(size if key != "example" else 0)

    def _add_structure(self, node: Node, schema: Node, level: int) -> None:
        if isinstance(properties := node.get("properties"), dict):
            self._spend(sum(map(len, properties)))
            schema["properties"] = {name: self.convert(each, level) for name, each in properties.items()}
        if isinstance(required := node.get("required"), list) and required:
            schema["required"] = list(dict.fromkeys(map(str, required)))
        if "patternProperties" in node:
            schema["additionalProperties"] = True
        elif isinstance(extra := node.get("additionalProperties"), bool | dict):
            schema["additionalProperties"] = extra if isinstance(extra, bool) else self.convert(extra, level)
        if isinstance(items := node.get("items"), dict):
            schema["items"] = schema.get("items", {}) | self.convert(items, level)
        if first := items if isinstance(items, list) else node.get("prefixItems"):
            schema["prefixItems"] = [self.convert(each, level) for each in first]
        # `oneOf` becomes `anyOf`, since variants that were cut down may no longer exclude each other.
        if variants := node.get("oneOf") or node.get("anyOf"):
            shapes = [_tagged(self.convert(each, level), each, node) for each in variants]
            if any(shapes):
                schema["anyOf"] = shapes


def _outline(node: Node) -> Node:
    """What a valid value cannot do without: its required properties, and its variants if they are few."""
    outline: Node = {"items": node.get("items")}
    if len(variants := node.get("oneOf") or node.get("anyOf") or ()) <= 4:
        outline["anyOf"] = variants
    if isinstance(required := node.get("required"), list) and isinstance(node.get("properties"), dict):
        outline["properties"] = {name: each for name, each in node["properties"].items() if name in required}
        outline["required"] = list(outline["properties"])
    return outline


def _tagged(schema: Node, variant: Any, union: Node) -> Node:
    """Show the value that picks this variant, which a spec may give only in its `discriminator`."""
    if not (isinstance(discriminator := union.get("discriminator"), dict) and isinstance(variant, dict)):
        return schema
    name, reference = discriminator.get("propertyName"), variant.get("$ref")
    tag = schema.get("properties", {}).get(name)
    if tag is None or not reference or tag.keys() & {"enum", "const", "default"}:
        return schema
    title = reference.rpartition("/")[2]
    values = [key for key, each in (discriminator.get("mapping") or {}).items() if each in (reference, title)]
    return schema | {"properties": schema["properties"] | {name: tag | {"examples": values or [title]}}}


def merged(parts: list[Node]) -> Node:
    """One schema that stands for `allOf` the parts. Where they disagree, the later wins."""
    parts = [part for part in parts if part]
    if len(parts) == 1:
        return parts[0]
    result: Node = {}
    for part in parts:
        before, result = result, result | part
        if "required" in before and "required" in part:
            result["required"] = list(dict.fromkeys(before["required"] + part["required"]))
        if before.get("items") and "items" in part:
            result["items"] = merged([before["items"], part["items"]])
        if "properties" in before and "properties" in part:
            old, new = before["properties"], part["properties"]
            result["properties"] = old | {
                name: merged([old[name], each]) if name in old else each for name, each in new.items()
            }
        if "anyOf" in before and "anyOf" in part and before["anyOf"] != part["anyOf"]:
            result["allOf"] = [*before.get("allOf", ()), {"anyOf": before["anyOf"]}]
    return result


def for_requests(schema: Any) -> Any:
    """A private copy of a converted schema, without the read-only properties that only responses hold."""
    text = json.dumps(schema)
    return json.loads(text, object_hook=_without_read_only if '"readOnly"' in text else None)


def _without_read_only(schema: Node) -> Node:
    if isinstance(properties := schema.get("properties"), dict):
        gone = [name for name, each in properties.items() if isinstance(each, dict) and each.get("readOnly") is True]
        for name in gone:
            del properties[name]
        if gone and "required" in schema:
            schema["required"] = [name for name in schema["required"] if name not in gone]
    return schema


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
    text = str(text or "").strip()
    return text if len(text) <= limit else f"{text[: limit - 3].rstrip()}..." if limit else ""


def _kind(node: Node) -> str | list[str] | None:
    kind = node.get("type")
    if isinstance(kind, list):
        return [each for each in _TYPES if each in kind] or None
    if kind is None:
        return "object" if "properties" in node else None
    return "string" if kind == "file" else kind if kind in _TYPES else None


def _is_raw_file(node: Node) -> bool:
    return "contentEncoding" not in node and "json" not in str(node["contentMediaType"])


def _nullable(schema: Node) -> Node:
    schema = dict(schema)
    if isinstance(kind := schema.get("type"), str) and kind != "null":
        schema["type"] = [kind, "null"]
    if None not in schema.get("enum", [None]):
        schema["enum"] = [*schema["enum"], None]
    if "anyOf" in schema:
        schema["anyOf"] = [*schema["anyOf"], {"type": "null"}]
    return schema


@lru_cache(maxsize=1024)
def _compiles(pattern: str) -> bool:
    """Whether Python reads the pattern. Those it does not, such as `\\p{L}`, are left to the server."""
    if "[:" in pattern or (pattern.startswith("/") and pattern.endswith("$/")):
        return False
    with warnings.catch_warnings(action="error"):
        try:
            re.compile(pattern)
        except (re.error, OverflowError, Warning):
            return False
    return True
