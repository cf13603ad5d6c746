"""JSON Schema: validating values, and rewriting schemas into the forms that providers accept."""

import math
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from itertools import islice
from typing import Any

from pydantic import ValidationError
from pydantic.json_schema import GenerateJsonSchema

from nanochain.errors import InputError

Schema = dict[str, Any]

_MAX_PROBLEMS = 10
_MAX_INLINED_DEPTH = 5
JSON_TYPES = ("string", "integer", "number", "boolean", "array", "object", "null")
COMBINATORS = ("anyOf", "oneOf", "allOf")
_HOLDS_SCHEMAS = (*COMBINATORS, "items", "prefixItems", "additionalProperties", "propertyNames", "contains")
_HOLDS_NAMED_SCHEMAS = ("properties", "patternProperties", "$defs", "definitions")

_READ_DIFFERENTLY = re.compile(r"\[\[|\[:|--|&&|~~|\|\|")  # `re` misreads these in a class, or warns of them.


class WithoutTitles(GenerateJsonSchema):
    """Leaves out pydantic's field titles, which only repeat the names."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def describe_errors(error: ValidationError) -> str:
    """Summarise pydantic's errors in one line, without the values that caused them."""
    problems = []
    for problem in error.errors()[:_MAX_PROBLEMS]:
        path = ".".join(map(str, problem["loc"])) or "value"
        problems.append(f"{path}: {problem['msg']}")
    return "; ".join(problems)


class SchemaValidator:
    """Validates JSON values against one schema. A remote `$ref` is never fetched."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema

    def validate(self, value: Any) -> None:
        """Raise InputError, naming the path of each problem, unless `value` fits the schema."""
        problems = []
        with suppress(re.error):  # A few rare keywords still use `re`. What it cannot read is left to the tool.
            for error in islice(self._validator.iter_errors(value), _MAX_PROBLEMS):
                message, path = error.message, ".".join(map(str, error.absolute_path))
                if len(message) > 400:  # It quotes the value.
                    message = f"{message[:150]} ... {message[-250:]}"
                problems.append(f"{path}: {message}" if path else message)
        if problems:
            raise InputError("; ".join(problems))

    @cached_property
    def _validator(self) -> Any:
        from jsonschema import Draft202012Validator, validators
        from referencing import Registry

        draft = validators.validator_for(self._schema, default=Draft202012Validator)
        schema = {key: value for key, value in self._schema.items() if key != "$schema"}
        return _with_ecma_patterns(draft)(schema, registry=Registry())


@cache
def _with_ecma_patterns(draft: Any) -> Any:
    """A validator class like `draft` that reads patterns as ECMA-262, as the standard says, and not with `re`."""
    from jsonschema import ValidationError, validators

    def pattern(validator: Any, source: str, value: Any, schema: Schema) -> Iterator[Any]:
        if isinstance(value, str) and not _matches(source, value):
            yield ValidationError(f"{value!r} does not match {source!r}")

    def pattern_properties(validator: Any, patterns: Schema, value: Any, schema: Schema) -> Iterator[Any]:
        if isinstance(value, dict):
            for source, subschema in patterns.items():
                matching = {name: subschema for name in value if _matches(source, name)}
                yield from draft.VALIDATORS["properties"](validator, matching, value, schema)

    def additional_properties(validator: Any, allowed: Any, value: Any, schema: Schema) -> Iterator[Any]:
        if isinstance(value, dict):
            known = set(schema.get("properties", ()))
            for source in schema.get("patternProperties", ()):
                known.update(name for name in value if _matches(source, name))
            yield from draft.VALIDATORS["additionalProperties"](validator, allowed, value, {"properties": known})

    keywords = {
        "pattern": pattern,
        "patternProperties": pattern_properties,
        "additionalProperties": additional_properties,
    }
    return validators.extend(draft, keywords)  # type: ignore[no-untyped-call]


def inline_definitions(schema: Schema) -> Schema:
    """Replace each `$ref` by its definition, since some servers follow none. Recursive ones stay."""
    section = "$defs"
    if section not in schema and "definitions" in schema:  # Its name in drafts before 2019
        section = "definitions"
    definitions = schema.get(section, {})
    still_referenced = set()

    def expand(node: Any, enclosing: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [expand(item, enclosing) for item in node]
        if not isinstance(node, dict):
            return node
        expanded = {key: expand(value, enclosing) for key, value in node.items()}
        if not isinstance(node.get("$ref"), str):
            return expanded
        name = node["$ref"].removeprefix(f"#/{section}/")
        if not isinstance(definitions.get(name), dict):
            return expanded
        if name in enclosing or len(enclosing) >= _MAX_INLINED_DEPTH:
            still_referenced.add(name)
            return expanded
        del expanded["$ref"]
        return {**expand(definitions[name], (*enclosing, name)), **expanded}

    result: Schema = expand({key: value for key, value in schema.items() if key != section}, ())
    if still_referenced:
        result[section] = definitions
    return result


def rewrite_schemas(schema: Any, rewrite: Callable[[Schema], Schema]) -> Any:
    """A copy in which `rewrite` has been applied to the schema and to every schema inside it, innermost first."""
    if isinstance(schema, list):
        return [rewrite_schemas(each, rewrite) for each in schema]
    if not isinstance(schema, dict):
        return schema
    result = dict(schema)
    for keyword, value in schema.items():
        if keyword in _HOLDS_SCHEMAS:
            result[keyword] = rewrite_schemas(value, rewrite)
        elif keyword in _HOLDS_NAMED_SCHEMAS and isinstance(value, dict):
            result[keyword] = {name: rewrite_schemas(each, rewrite) for name, each in value.items()}
    return rewrite(result)


def with_note(schema: Schema, note: str) -> Schema:
    """A copy of the schema with a note at the end of its description."""
    return schema | {"description": f"{schema.get('description', '')} {note}".strip()}


def without_properties(schema: Schema, names: Collection[str]) -> Schema:
    """A copy of an object's schema that neither lists nor requires these properties."""
    result = dict(schema)
    result["properties"] = {name: each for name, each in schema["properties"].items() if name not in names}
    if "required" in schema:
        result["required"] = [name for name in schema["required"] if name not in names]
    return result


def compatible_schema(schema: Schema) -> Schema:
    """Rewrite a tool's parameters so that every provider accepts them.

    OpenAI refuses an array without `items`, and a top level that is anything but a plain object. The result
    allows at least what `schema` does, and calls are still validated against `schema` itself.
    A schema that needs no change is returned as it is.
    """
    result: Schema = rewrite_schemas(_flattened(schema), _portable)
    if result == schema:
        return schema
    return result


def _flattened(schema: Schema) -> Schema:
    """One object that lists the properties of every top-level alternative."""
    refused = (*COMBINATORS, "enum", "const", "not")
    if not any(keyword in schema for keyword in (*refused, "$ref")):
        return schema
    if schema.get("properties") == {}:  # It would hide those of a `$ref` beside it.
        schema = {key: value for key, value in schema.items() if key != "properties"}
    schema = inline_definitions(schema)
    flat = {key: value for key, value in schema.items() if key not in refused}
    required = list(schema.get("required", ()))
    shapes: dict[str, list[Any]] = {}
    for keyword in COMBINATORS:
        branches = [_flattened(branch) for branch in schema.get(keyword, ()) if isinstance(branch, dict)]
        requirements = [branch.get("required", []) for branch in branches]
        for branch in branches:
            for name, shape in branch.get("properties", {}).items():
                if shape not in shapes.setdefault(name, []):
                    shapes[name].append(shape)
            for name in branch.get("required", ()):
                if keyword == "allOf" or all(name in each for each in requirements):
                    required.append(name)
        if keyword != "allOf" and all(requirements) and any(each != requirements[0] for each in requirements):
            choices = " or ".join(f"({', '.join(each)})" for each in requirements)
            flat = with_note(flat, f"Give {choices}.")

    properties = dict(schema.get("properties", {}))
    for name, options in shapes.items():
        properties.setdefault(name, options[0] if len(options) == 1 else {"anyOf": options})
    flat.update(type="object", properties=properties)
    if required:
        flat["required"] = list(dict.fromkeys(required))
    return flat


def _portable(schema: Schema) -> Schema:
    """The schema with finite numbers, a portable pattern and, if it is an array, one schema as its `items`."""
    result = {key: value for key, value in schema.items() if not isinstance(value, float) or math.isfinite(value)}
    if isinstance(result.get("pattern"), str) and not is_portable_pattern(result["pattern"]):
        pattern = result.pop("pattern")
        result = with_note(result, f"It must match {pattern}")
    if not all(map(is_portable_pattern, result.get("patternProperties", ()))):
        del result["patternProperties"]
        result["additionalProperties"] = True
    if "array" not in result.get("type", "") or isinstance(result.get("items"), dict):
        return result

    positions = result.get("prefixItems", [])
    if isinstance(result.get("items"), list):  # A tuple, as drafts before 2020 wrote it
        positions = result["items"]
    distinct = [each for index, each in enumerate(positions) if each not in positions[:index]]
    if len(distinct) == 1:
        result["items"] = distinct[0]
        result.pop("prefixItems", None)
    elif distinct:
        result.update(prefixItems=positions, items={"anyOf": distinct})
    else:
        result["items"] = {}
    return result


def strict_schema(schema: Schema, where: str) -> Schema:
    """Convert to OpenAI's strict form: closed objects, every property required, optional ones nullable.

    Raises:
        InputError: A part of the schema, which the message names starting from `where`, allows anything.
    """
    strict = {key: value for key, value in schema.items() if key not in ("default", "prefixItems")}
    if "oneOf" in strict:
        strict["anyOf"] = strict.pop("oneOf")
        strict.pop("discriminator", None)
    if "anyOf" in strict:
        strict["anyOf"] = [strict_schema(option, where) for option in strict["anyOf"]]
    if "items" in strict:
        strict["items"] = strict_schema(strict["items"], where)
    if "$defs" in strict:
        strict["$defs"] = {name: strict_schema(part, name) for name, part in strict["$defs"].items()}

    is_object = "properties" in strict or "object" in strict.get("type", "")
    if is_object:
        allows_anything = "properties" not in strict or bool(strict.get("additionalProperties"))
    else:
        allows_anything = not strict.keys() & {"type", "anyOf", "enum", "const", "$ref"}
    if allows_anything:
        raise InputError(f"{where} cannot be strict, as it takes any keys or values. Type it, or drop strict.")
    if not is_object:
        return strict

    properties = {}
    for name, part in strict["properties"].items():
        properties[name] = strict_schema(part, f"{where}.{name}")
        if name not in strict.get("required", ()):
            properties[name] = {"anyOf": [properties[name], {"type": "null"}]}
    strict.update(properties=properties, required=list(properties), additionalProperties=False)
    return strict


def _matches(pattern: str, text: str) -> bool:
    """Whether the text matches an ECMA-262 pattern. One that cannot be read is left for the tool itself to apply."""
    compiled = _compile_pattern(pattern)
    return compiled is None or compiled.find(text.encode(errors="replace").decode()) is not None


@lru_cache(maxsize=1024)
def _compile_pattern(pattern: str) -> Any:
    from regress import Regex, RegressError

    for flags in ("u", ""):  # Unicode mode has \p{L}, but refuses loose escapes such as \_.
        with suppress(RegressError, UnicodeError):
            return Regex(pattern, flags)
    return None


@lru_cache(maxsize=1024)
def is_portable_pattern(pattern: str) -> bool:
    r"""Whether Python's `re` reads the pattern. OpenAI refuses a tool with any other, such as `\p{L}`."""
    if _READ_DIFFERENTLY.search(pattern):
        return False
    try:
        re.compile(pattern)
    except (re.error, OverflowError):
        return False
    return True
