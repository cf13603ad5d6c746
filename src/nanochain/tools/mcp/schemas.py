"""Repairing the input schemas that MCP servers list, since a provider refuses a request with one faulty tool."""

from nanochain._core.json_schema import COMBINATORS, JSON_TYPES, Schema, rewrite_schemas

_KEYWORD_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(["properties", "patternProperties", "$defs", "definitions"], (dict,)),
    **dict.fromkeys(["required", "enum", "prefixItems", *COMBINATORS], (list,)),
    **dict.fromkeys(["items", "additionalProperties"], (dict, bool)),
    **dict.fromkeys(["$ref", "pattern", "format", "title", "description"], (str,)),
    **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"], (int, float)),
    **dict.fromkeys(["minLength", "maxLength", "minItems", "maxItems"], (int, float)),
}


def repaired(schema: Schema) -> Schema:
    """The schema without any keyword that is not valid, such as the `"required": null` that Go's encoder writes.

    That only widens it. The server still checks each call by its own rules.
    """
    result: Schema = rewrite_schemas(schema, _repair_keywords)
    return result


def _repair_keywords(schema: Schema) -> Schema:
    if isinstance(schema.get("items"), list):  # A tuple, as drafts before 2020 wrote it
        schema["prefixItems"] = schema.pop("items")
    for keyword, value in list(schema.items()):
        if keyword in _KEYWORD_TYPES and type(value) not in _KEYWORD_TYPES[keyword]:
            del schema[keyword]

    kinds = schema.get("type")
    if not isinstance(kinds, list):
        kinds = [kinds]
    if not all(kind in JSON_TYPES for kind in kinds):
        schema.pop("type", None)
    elif schema.get("nullable") is True and "null" not in kinds:  # As OpenAPI 3.0 writes it
        schema["type"] = [*kinds, "null"]
    return schema
