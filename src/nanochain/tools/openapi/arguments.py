"""What the model sees of an operation: one flat set of arguments, in a schema of bounded size."""

import json
import math
import re
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from nanochain._core.json_schema import with_note, without_properties
from nanochain._core.secrets import names_a_credential
from nanochain.errors import InputError
from nanochain.tools.openapi.access import Access
from nanochain.tools.openapi.schemas import BRIEF, FULL, MAX_BYTES, NAMES_ONLY, Converter, Detail, TooLarge, as_type
from nanochain.tools.openapi.spec import FORM, MULTIPART, Body, Node, Parameter, Spec, is_json, unique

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


def arguments_of(parameters: list[Parameter], body: Body | None, presets: set[str], spec: Spec, room: int) -> Arguments:
    """An operation's arguments: in full if they fit, else briefly and as deep as fits, else by name alone.

    Args:
        parameters: Those that the model gives.
        body: The operation's body, if it has one.
        presets: The names of the fields to hide.
        spec: The operation's spec.
        room: The most bytes that the schema may take.
    """

    @cache
    def if_it_fits(detail: Detail, depth: float) -> Arguments | None:
        with suppress(TooLarge, RecursionError):
            arguments = _build(parameters, body, presets, Converter(spec, detail, depth))
            text = json.dumps(arguments.schema)
            if len(text) <= room:
                return replace(arguments, schema=json.loads(text))  # A copy, as the converter's schemas are shared.
        return None

    found = if_it_fits(FULL, math.inf)
    if found is None:
        depths_that_fit = bisect_left(_DEPTHS, True, key=lambda depth: if_it_fits(BRIEF, depth) is None)
        found = if_it_fits(BRIEF, max(depths_that_fit, 1))
    try:
        names_only = Converter(spec, NAMES_ONLY, depth=1, budget=100 * MAX_BYTES)
        return found or _trimmed(deepcopy(_build(parameters, body, presets, names_only)), room)
    except TooLarge:
        raise InputError("its schemas are too large even in outline") from None


def _trimmed(arguments: Arguments, room: int) -> Arguments:
    """If there are too many arguments even to name, accept the last optional ones without listing them."""
    schema = arguments.schema
    excess = len(json.dumps(schema)) - room
    required = set(schema.get("required", ()))
    optional = [name for name in schema["properties"] if name not in required]
    while excess > 0 and optional:
        name = optional.pop()
        excess -= len(json.dumps({name: schema["properties"].pop(name)}))
        schema["additionalProperties"] = True
    return arguments


def _build(parameters: list[Parameter], body: Body | None, presets: set[str], converter: Converter) -> Arguments:
    arguments = Arguments()
    field_descriptions = {}
    for parameter in parameters:
        description = converter.description(parameter.description, level=1)
        if parameter.location == "body":
            field_descriptions[parameter.name] = description
            continue
        schema = converter.convert(parameter.schema, level=1)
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
        if description := converter.description(body.description, level=1):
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


class NestedPresets:
    """Takes the fields that presets fill out of `layout.schema`, and applies the presets to each call.

    A nested field that shares a preset's name may mean the same, or may be the `id` of something else. The model can
    set neither. It is filled in if it is the operation's only place for that preset, or if a preset names its path.

    Args:
        access: Holds the presets.
        layout: One operation's arguments.
        taken: The names of its parameters and top-level fields that are preset.

    Attributes:
        notices: A warning for each field whose meaning the developer should confirm.
    """

    def __init__(self, access: Access, layout: Arguments, taken: set[str]) -> None:
        self.notices: list[str] = []
        self._access = access
        self._layout = layout
        self._filled: dict[str, dict[str, Any]] = {}  # The values for each object, by its path
        if not access.presets:
            return
        objects = [found for name, each in layout.schema["properties"].items() for found in _objects(each, name)]
        paths = {(parent, name) for parent, schema in objects for name in schema["properties"]}
        top_level = [each.name for each in layout.parameters.values()] + list(layout.fields.values())
        self._note_near_misses({*top_level, *(name for _, name in paths)})
        for name in access.field_presets.keys() & layout.preset_fields:  # A body may be one object or a list of them.
            self._filled.setdefault(layout.whole_body or "", {})[name] = access.presets[name]
        for parent, name in sorted(paths):
            path = f"{parent}.{name}"
            if path in access.presets:
                self._filled.setdefault(parent, {})[name] = access.presets[path]
            elif self._is_guarded(parent, name):
                is_only_place = name not in taken and [each for _, each in paths].count(name) == 1
                fills = is_only_place and not names_a_credential(name)
                if fills:
                    self._filled.setdefault(parent, {})[name] = access.presets[name]
                if not (fills and parent == layout.whole_body):
                    effect = "fills" if fills else "keeps the model from setting"
                    self.notices.append(
                        f"The preset {name!r} {effect} the nested field {path!r}. "
                        f"In parameters=, give {path!r} its value, or None to leave it to the model."
                    )
        for parent, schema in objects:
            schema.update(without_properties(schema, self._filled.get(parent, {})))

    def applied(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments with the presets filled in. Raises InputError if they set a field that a preset guards."""
        if not self._access.field_presets:
            return arguments
        # Leaving out a `filter` must not lift its preset.
        filters: dict[str, Any] = {name: {} for name in self._layout.parameters if name in self._filled}
        return {name: self._applied(value, name) for name, value in (filters | arguments).items()}

    def _applied(self, value: Any, path: str) -> Any:
        if isinstance(value, list | tuple):
            return [self._applied(item, path) for item in value]
        if not isinstance(value, dict):
            return value
        for name, item in value.items():
            if self._is_guarded(path, name) and str(item) != str(self._access.presets[name]):
                raise InputError(
                    f"{path}.{name} cannot be set, because {name} is preset, so nothing was sent. Leave it out, "
                    f"or load the tools with parameters={{'{path}.{name}': None}} if it means something else."
                )
        fields = {name: self._applied(item, f"{path}.{name}") for name, item in value.items()}
        return fields | self._filled.get(path, {})

    def _is_guarded(self, parent: str, name: str) -> bool:
        if name not in self._access.field_presets or name in self._filled.get(parent, {}):
            return False
        return f"{parent}.{name}" not in self._access.left_to_model

    def _note_near_misses(self, names: set[str]) -> None:
        """A preset that misses its field by case or punctuation leaves the model to choose that value."""
        by_letters = {_letters(preset): preset for preset in self._access.presets}
        for name in sorted(names - self._access.presets.keys()):
            if _letters(name) in by_letters:
                self.notices.append(
                    f"parameters= has {by_letters[_letters(name)]!r}, but the model can still set {name!r}. "
                    "Spell the preset as the spec does."
                )


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def _objects(schema: Node, path: str) -> Iterator[tuple[str, Node]]:
    """Each schema that has properties, with the dotted names that lead to it. A list adds nothing to the path."""
    if "properties" in schema:
        yield path, schema
        for name, each in schema["properties"].items():
            yield from _objects(each, f"{path}.{name}")
    for each in [*schema.get("anyOf", ()), *schema.get("prefixItems", ()), schema.get("items")]:
        if each:
            yield from _objects(each, path)
