"""What the model sees of an operation: one flat set of arguments, in a schema of bounded size."""

import json
import math
import re
from bisect import bisect_left
from dataclasses import dataclass, field
from functools import cache, partial

from nanochain._core.json_schema import with_note, without_properties
from nanochain.errors import InputError
from nanochain.tools.openapi.document import Node
from nanochain.tools.openapi.operations import FORM, MULTIPART, Body, Parameter, is_json, unique
from nanochain.tools.openapi.schemas import BRIEF, FULL, MAX_BYTES, NAMES_ONLY, Converter, Detail, TooLarge, as_type

_FILE_NOTE = "The file's text, or a base64 data: URL. Not a path."
_DEPTHS = range(1, 16)


@dataclass
class Arguments:
    """The tool's schema, and where each of its arguments goes.

    Attributes:
        schema: The JSON Schema of all the arguments.
        parameters: For each argument that is a parameter, that parameter.
        fields: For each argument that is a field of the body, that field's name.
        whole_body: The argument that is the body, if the body does not split into fields.
        preset_fields: The fields of the body that the developer gives.
        files: The fields of the body that are uploads.
    """

    schema: Node = field(default_factory=lambda: {"type": "object", "properties": {}, "additionalProperties": False})
    parameters: dict[str, Parameter] = field(default_factory=dict)
    fields: dict[str, str] = field(default_factory=dict)
    whole_body: str | None = None
    preset_fields: list[str] = field(default_factory=list)
    files: set[str] = field(default_factory=set)
    _taken: set[str] = field(default_factory=set)

    def add(self, name: str, location: str, schema: Node, required: bool) -> str:
        """Add an argument. Return its name, which every provider accepts and no other argument has."""
        argument = re.sub(r"[^A-Za-z0-9_.-]+", "_", name)
        if argument != name:
            argument = argument.strip("_") or "value"
        if not name.isascii():
            schema = with_note(schema, f"({name})")
        if argument in self._taken:
            argument = f"{location}_{argument}"
        argument = unique(argument, self._taken)
        self.schema["properties"][argument] = schema
        if required:
            self.schema.setdefault("required", []).append(argument)
        return argument


def arguments_of(
    parameters: list[Parameter], body: Body | None, presets: set[str], converter: Converter, room: int
) -> Arguments:
    """An operation's arguments: in full if they fit, else briefly and as deep as fits, else by name alone.

    Args:
        parameters: Those that the model gives.
        body: The operation's body, if it has one.
        presets: The names of the fields to hide.
        converter: For the operation's spec.
        room: The most bytes that the schema may take.
    """
    build = partial(_build, parameters, body, presets, converter)

    def if_it_fits(detail: Detail, depth: float) -> tuple[Arguments, str] | None:
        converter.start(detail, depth)
        try:
            arguments = build()
        except (TooLarge, RecursionError):
            return None
        text = json.dumps(arguments.schema)
        if len(text) > room:
            return None
        return arguments, text

    found = if_it_fits(FULL, math.inf)
    if found is None:
        brief = cache(partial(if_it_fits, BRIEF))
        depths_that_fit = bisect_left(_DEPTHS, True, key=lambda depth: brief(depth) is None)
        found = brief(max(depths_that_fit, 1))
    if found is None:
        converter.start(NAMES_ONLY, depth=1, budget=100 * MAX_BYTES)
        try:
            arguments = _trimmed(build(), room)
        except TooLarge:
            raise InputError("its schemas are too large even in outline") from None
        found = arguments, json.dumps(arguments.schema)
    arguments, text = found
    arguments.schema = json.loads(text)  # The converter's own schemas are shared between tools.
    return arguments


def _trimmed(arguments: Arguments, room: int) -> Arguments:
    """If there are too many arguments even to name, accept the last optional ones without listing them."""
    schema = arguments.schema
    excess = len(json.dumps(schema)) - room
    if excess <= 0:
        return arguments
    schema["additionalProperties"] = True
    required = set(schema.get("required", ()))
    for name in reversed(sorted(schema["properties"], key=lambda name: name not in required)):  # noqa: C413
        excess -= len(json.dumps({name: schema["properties"].pop(name)}))
        if excess <= 0:
            return arguments
    schema.pop("required", None)
    return arguments


def _build(parameters: list[Parameter], body: Body | None, presets: set[str], converter: Converter) -> Arguments:
    arguments = Arguments()
    field_descriptions = {}
    for parameter in parameters:
        description = converter.description(parameter.description, level=1)
        if parameter.location == "body":
            field_descriptions[parameter.name] = description
            continue
        schema = dict(converter.convert(parameter.schema, level=1))
        if description:
            schema["description"] = description
        if parameter.fallback is not None:
            schema["default"] = as_type(parameter.fallback, schema.get("type"))
        required = parameter.required and parameter.fallback is None
        arguments.parameters[arguments.add(parameter.name, parameter.location, schema, required)] = parameter
    if body:
        _add_body(arguments, body, presets, converter)
    properties = arguments.schema["properties"]
    for argument, name in arguments.fields.items():
        if field_descriptions.get(name):
            properties[argument] = properties[argument] | {"description": field_descriptions[name]}
    return arguments


def _add_body(arguments: Arguments, body: Body, presets: set[str], converter: Converter) -> None:
    schema = converter.convert(body.schema, level=0)
    is_form = body.media_type.startswith((FORM, MULTIPART))
    if not (is_form or is_json(body.media_type)):
        schema = _raw_body(schema, body.media_type)
    schema = _prepare_fields(schema, arguments, presets, is_form)
    variants = schema.get("anyOf", [])
    if variants:
        schema["anyOf"] = [_prepare_fields(each, arguments, presets, is_form) for each in variants]

    has_variants = any(set(each) - {"required", "description"} for each in variants)
    has_fields = "properties" in schema and (schema["properties"] or arguments.preset_fields)
    if has_variants or not has_fields:
        description = converter.description(body.description, level=1)
        if description:
            schema["description"] = description
        arguments.whole_body = arguments.add("body", "request", schema, bool(body.required))
        return

    required = []
    if body.required is not False:  # Many specs forget it, so only a stated false makes the fields optional.
        required = [name for name in schema.get("required", ()) if name not in presets]
    fields: Node = {name: {} for name in required} | schema["properties"]
    for name, each in fields.items():
        arguments.fields[arguments.add(name, "body", each, name in required)] = name
    arguments.schema["additionalProperties"] = schema.get("additionalProperties", False)


def _prepare_fields(schema: Node, arguments: Arguments, presets: set[str], is_form: bool) -> Node:
    """A copy without the preset fields and with a note on each upload. Both are recorded in `arguments`."""
    if "properties" not in schema:
        return dict(schema)
    hidden = [name for name in schema["properties"] if name in presets]
    arguments.preset_fields += hidden
    schema = without_properties(schema, set(hidden))
    for name, each in schema["properties"].items():
        if is_form and _is_file(each):
            arguments.files.add(name)
            schema["properties"][name] = with_note(each, _FILE_NOTE)
    return schema


def _raw_body(schema: Node, media_type: str) -> Node:
    if schema.get("format") == "binary" or not re.search("text|xml|yaml|json|sdp", media_type):
        return {"type": "string", "format": "binary", "description": _FILE_NOTE}
    if schema.get("type") == "string":
        return schema
    description = f"The body, written out as {media_type}."
    if schema.get("properties"):
        description += f" Its fields: {', '.join(schema['properties'])}."
    return {"type": "string", "description": description}


def _is_file(schema: Node) -> bool:
    if schema.get("format") == "binary" or ("items" in schema and _is_file(schema["items"])):
        return True
    return any(map(_is_file, schema.get("anyOf", ())))
