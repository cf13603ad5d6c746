"""JSON Schemas as models read them best, and validation errors in a few words."""

from typing import Any

from pydantic import ValidationError
from pydantic.json_schema import GenerateJsonSchema

from nanochain.errors import InputError

Schema = dict[str, Any]


class WithoutTitles(GenerateJsonSchema):
    """Leaves out pydantic's field titles, which only repeat the names."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def inline_definitions(schema: Schema) -> Schema:
    """Replace each `$ref` by its definition, since some servers follow none. Recursive ones stay."""
    definitions, kept = schema.get("$defs", {}), set()

    def expand(node: Any, within: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [expand(item, within) for item in node]
        if not isinstance(node, dict):
            return node
        expanded = {key: expand(value, within) for key, value in node.items() if key != "$defs"}
        name = node["$ref"].removeprefix("#/$defs/") if isinstance(node.get("$ref"), str) else None
        if name is None or name not in definitions:
            return expanded
        if name in within or len(within) > 4:
            kept.add(name)
            return expanded
        del expanded["$ref"]
        return {**expand(definitions[name], (*within, name)), **expanded}

    result: Schema = expand(schema, ())
    return {**result, "$defs": definitions} if kept else result


def strict_schema(schema: Schema, where: str) -> Schema:
    """The schema in OpenAI's strict form: closed objects, every property required, optional ones nullable."""
    strict = {key: value for key, value in schema.items() if key != "default"}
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
    is_open = is_object and ("properties" not in strict or strict.get("additionalProperties"))
    if is_open or not (is_object or strict.keys() & {"type", "anyOf", "enum", "const", "$ref"}):
        raise InputError(f"{where} cannot be strict, as it takes any keys or values. Type it, or drop strict.")
    if is_object:
        required, properties = strict.get("required", ()), {}
        for name, part in strict["properties"].items():
            part = strict_schema(part, f"{where}.{name}")
            properties[name] = part if name in required else {"anyOf": [part, {"type": "null"}]}
        strict.update(properties=properties, required=list(properties), additionalProperties=False)
    return strict


def without_unset(value: Any, schema: Schema) -> Any:
    """Undo `strict_schema` on a value: there, null for an optional property means that it was left out."""
    for option in schema.get("anyOf", ()):
        value = without_unset(value, option)
    if isinstance(value, list):
        return [without_unset(item, schema.get("items", {})) for item in value]
    if not isinstance(value, dict) or "properties" not in schema:
        return value
    return {
        name: without_unset(item, schema["properties"].get(name, {}))
        for name, item in value.items()
        if item is not None or name in schema.get("required", ()) or name not in schema["properties"]
    }


def describe_errors(error: ValidationError) -> str:
    return "; ".join(
        f"{'.'.join(map(str, problem['loc'])) or 'value'}: {problem['msg']}" for problem in error.errors()[:10]
    )
