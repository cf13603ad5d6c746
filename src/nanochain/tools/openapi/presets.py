"""Presets inside an argument, such as the `owner_id` of each item in a bulk call.

A nested field that shares a preset's name may mean the same, or may be the `id` of something else. The model can
set neither. It is filled in if it is the operation's only place for that preset, or if a preset names its path.
"""

from collections.abc import Iterator
from typing import Any

from nanochain._core.json_schema import without_properties
from nanochain._core.secrets import names_a_credential
from nanochain.errors import InputError
from nanochain.tools.openapi.access import Access
from nanochain.tools.openapi.arguments import Arguments
from nanochain.tools.openapi.document import Node


class NestedPresets:
    """Takes the fields that presets fill out of `layout.schema`, and applies the presets to each call.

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
            if f"{parent}.{name}" in access.presets:
                self._filled.setdefault(parent, {})[name] = access.presets[f"{parent}.{name}"]
            elif self._is_guarded(parent, name):
                is_only_place = name not in taken and [each for _, each in paths].count(name) == 1
                self._decide(parent, name, fill=is_only_place and not names_a_credential(name))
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

    def _decide(self, parent: str, name: str, fill: bool) -> None:
        path = f"{parent}.{name}"
        effect = "keeps the model from setting"
        if fill:
            self._filled.setdefault(parent, {})[name] = self._access.presets[name]
            effect = "fills"
        if not (fill and parent == self._layout.whole_body):
            self.notices.append(
                f"The preset {name!r} {effect} the nested field {path!r}. In parameters=, give {path!r} its value, "
                "or None to leave it to the model."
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
