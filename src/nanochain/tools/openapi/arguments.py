"""What the model sees of an operation: one flat set of arguments, in a schema of bounded size."""

import json
import re
from collections.abc import Container
from contextlib import suppress
from dataclasses import dataclass, field

from nanochain.errors import InputError
from nanochain.tools.openapi.document import Node
from nanochain.tools.openapi.operations import FORM, MULTIPART, Body, Operation, Parameter, is_json, unique
from nanochain.tools.openapi.schemas import LADDER, MAX_BYTES, Converter, TooLarge, as_type, for_requests

_FILE_NOTE = "The file's text, or a base64 data: URL. Not a path."


@dataclass
class Arguments:
    """The tool's schema, and where each of its arguments goes."""

    schema: Node = field(default_factory=lambda: {"type": "object", "properties": {}, "additionalProperties": False})
    parameters: dict[str, Parameter] = field(default_factory=dict)
    fields: dict[str, str] = field(default_factory=dict)  # The body's field for each argument.
    whole_body: str | None = None  # The argument that is the body, if it does not split into fields.
    preset_fields: list[str] = field(default_factory=list)
    files: set[str] = field(default_factory=set)  # Fields that are uploads.
    _taken: set[str] = field(default_factory=set)

    def add(self, name: str, location: str, schema: Node, required: bool) -> str:
        """Add an argument, under a name that every provider takes and no other argument has."""
        plain = re.sub(r"[^A-Za-z0-9_.-]+", "_", name)
        if plain != name:
            plain = plain.strip("_") or "value"
            if not name.isascii():
                schema = _noted(schema, f"({name})")
        argument = unique(f"{location}_{plain}" if plain in self._taken else plain, self._taken)
        self.schema["properties"][argument] = schema
        if required:
            self.schema.setdefault("required", []).append(argument)
        return argument


def arguments_of(
    operation: Operation, shown: list[Parameter], presets: Container[str], converter: Converter, room: int
) -> Arguments:
    """The most detailed arguments whose schema takes at most `room` bytes."""
    for detail in LADDER:
        converter.start(detail)
        with suppress(TooLarge):
            arguments = _arguments(operation, shown, presets, converter)
            if len(json.dumps(arguments.schema)) <= room:
                return arguments
    # There are too many arguments even to name, so the last optional ones are taken without being listed.
    try:
        converter.start(LADDER[-1], budget=100 * MAX_BYTES)
        arguments = _arguments(operation, shown, presets, converter)
    except TooLarge:
        raise InputError("its schemas are too large even in outline") from None
    return _trimmed(arguments, room)


def _trimmed(arguments: Arguments, room: int) -> Arguments:
    schema = arguments.schema
    schema["additionalProperties"] = True
    required = set(schema.get("required", ()))
    excess = len(json.dumps(schema)) - room
    for name in sorted(schema["properties"], key=lambda name: name not in required)[::-1]:
        if excess > 0:
            excess -= len(json.dumps({name: schema["properties"].pop(name)}))
    if excess > 0:
        del schema["required"]
    return arguments


def _arguments(
    operation: Operation, shown: list[Parameter], presets: Container[str], converter: Converter
) -> Arguments:
    arguments = Arguments()
    for parameter in (each for each in shown if each.location != "body"):
        schema = for_requests(converter.convert(parameter.schema, 1))
        if description := converter.text(parameter.description, 1):
            schema["description"] = description
        if parameter.fallback is not None:
            schema["default"] = as_type(parameter.fallback, schema.get("type"))
        required = parameter.required and parameter.fallback is None
        arguments.parameters[arguments.add(parameter.name, parameter.location, schema, required)] = parameter
    if operation.body:
        _add_body(arguments, operation.body, presets, converter)
    notes = {each.name: converter.text(each.description, 1) for each in shown if each.location == "body"}
    for argument, name in arguments.fields.items():
        if notes.get(name):
            arguments.schema["properties"][argument]["description"] = notes[name]
    return arguments


def _add_body(arguments: Arguments, body: Body, presets: Container[str], converter: Converter) -> None:
    schema = for_requests(converter.convert(body.schema, 0))
    is_form = body.media_type.startswith((FORM, MULTIPART))
    if not (is_form or is_json(body.media_type)):
        schema = _raw_body(schema, body.media_type)
    variants = [each for each in schema.get("anyOf", ()) if set(each) - {"required", "description"}]
    for shape in (schema, *variants):
        properties = shape.get("properties", {})
        for name in [name for name in properties if name in presets]:
            arguments.preset_fields.append(name)
            del properties[name]
            shape["required"] = [each for each in shape.get("required", ()) if each != name]
        for name in [name for name in properties if is_form and _is_file(properties[name])]:
            arguments.files.add(name)
            properties[name] = _noted(properties[name], _FILE_NOTE)
    if "properties" not in schema or variants or not (schema["properties"] or arguments.preset_fields):
        if description := converter.text(body.description, 1):
            schema["description"] = description
        arguments.whole_body = arguments.add("body", "request", schema, bool(body.required))
        return
    # Many specs forget `required` on the body itself, so only a stated false makes its fields optional.
    required = [] if body.required is False else [n for n in schema.get("required", ()) if n not in presets]
    for name, each in ({name: {} for name in required} | schema["properties"]).items():
        arguments.fields[arguments.add(name, "body", each, name in required)] = name
    arguments.schema["additionalProperties"] = schema.get("additionalProperties", False)


def _raw_body(schema: Node, media_type: str) -> Node:
    if schema.get("format") == "binary" or not re.search("text|xml|yaml|json|sdp", media_type):
        return {"type": "string", "format": "binary", "description": _FILE_NOTE}
    if schema.get("type") == "string":
        return schema
    names = f" Its fields: {', '.join(schema['properties'])}." if schema.get("properties") else ""
    return {"type": "string", "description": f"The body, written out as {media_type}.{names}"}


def _is_file(schema: Node) -> bool:
    inner = [*schema.get("anyOf", ()), *([schema["items"]] if "items" in schema else [])]
    return schema.get("format") == "binary" or any(map(_is_file, inner))


def _noted(schema: Node, note: str) -> Node:
    return schema | {"description": f"{schema.get('description', '')} {note}".strip()}
