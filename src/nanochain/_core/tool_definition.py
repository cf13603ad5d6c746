"""What a model is told about a tool. Models need only this; `Tool` adds running it."""

import inspect
from collections.abc import Iterable
from functools import cached_property, partial
from inspect import Parameter
from typing import Any, TypeVar

from nanochain._core.json_schema import Schema, compatible_schema, strict_schema, without_properties
from nanochain._core.signatures import (
    Function,
    Signature,
    description_of,
    is_context,
    name_of,
    parameters_of,
    presets_of,
)
from nanochain.errors import InputError


class ToolDefinition:
    """A tool's name, description and argument schema.

    Args:
        name: What the model calls it.
        description: When and how to use it.
        function: The function that it stands for.
        parameters: The JSON Schema of its arguments. By default it comes from the function.
        strict: Offer the schema in OpenAI's strict form.
        bare_type: The type of a lone required parameter that has no annotation.
    """

    def __init__(
        self,
        name: str,
        description: str,
        function: Function,
        parameters: Schema | None = None,
        *,
        strict: bool = False,
        bare_type: Any = str,
    ) -> None:
        if not (isinstance(name, str) and name.strip() and isinstance(description, str) and callable(function)):
            raise InputError("A tool needs a name and a description, both strings, and then a callable.")
        self.name = name
        self.description = description
        self.strict = strict

        self._signature: Signature | None = None
        self._function_parameters: list[Parameter] = []
        self._context_parameters: list[Parameter]
        wrapped = wrapped_tool(function)
        if wrapped is not None:
            presets = presets_of(function)
            self._context_parameters = [each for each in wrapped._context_parameters if each.name not in presets]
            if parameters is None:
                parameters = _without_presets(wrapped.parameters, function)
        else:
            declared = parameters_of(function)
            self._context_parameters = [each for each in declared if is_context(each, function)]
            if parameters is None:
                from_model = [each for each in declared if each not in self._context_parameters]
                self._function_parameters = declared
                self._signature = Signature(function, from_model, name, bare_type)
                parameters = self._signature.schema

        self.parameters: Schema = {"type": "object", "properties": {}, **parameters}
        if strict:  # Converted now, so that a schema which cannot be strict is refused at once.
            self._offered_parameters = strict_schema(compatible_schema(self.parameters), name)

    @cached_property
    def _offered_parameters(self) -> Schema:
        return compatible_schema(self.parameters)

    def definition(self) -> dict[str, Any]:
        """Return the `name`, `description` and `parameters` to offer a model, in a form that all providers take."""
        definition: dict[str, Any] = {
            "name": self.name,
            "description": self.description,
            "parameters": self._offered_parameters,
        }
        if self.strict:
            definition["strict"] = True
        return definition


ToolLike = ToolDefinition | Function | tuple[str, str, Function]
Defined = TypeVar("Defined", bound=ToolDefinition)


def define_tools(sources: Iterable[ToolLike]) -> list[ToolDefinition]:
    """The definition of each Tool, function or (name, description, function) tuple."""
    definitions = []
    for source in sources:
        if isinstance(source, ToolDefinition):
            definitions.append(source)
        elif callable(source):
            definitions.append(ToolDefinition(*name_and_description(source), source, bare_type=Any))
        else:
            definitions.append(ToolDefinition(*unpack_tuple(source)))
    return list(by_name(definitions).values())


def by_name(tools: Iterable[Defined]) -> dict[str, Defined]:
    """Index tools by their names, which must differ."""
    indexed: dict[str, Defined] = {}
    for tool in tools:
        if indexed.setdefault(tool.name, tool) is not tool:
            raise InputError(f"Two tools are named {tool.name!r}. Rename one, or remove the first.")
    return indexed


def unpack_tuple(source: object) -> tuple[str, str, Function]:
    """Check that a tool which is not callable is a (name, description, function) tuple."""
    if not (isinstance(source, tuple | list) and len(source) == 3):
        raise InputError(
            f"A tool is a Tool, a function or a (name, description, callable) tuple, not a {type(source).__name__}."
        )
    return source[0], source[1], source[2]


def name_and_description(function: Function) -> tuple[str, str]:
    """The name and description that a function has as a tool."""
    wrapped = wrapped_tool(function)
    if wrapped is not None:
        return wrapped.name, wrapped.description
    return name_of(function), description_of(function)


def wrapped_tool(function: Function) -> ToolDefinition | None:
    """The tool inside any decorators and `functools.partial`, if there is one."""
    inner = inspect.unwrap(function)
    while isinstance(inner, partial):
        inner = inspect.unwrap(inner.func)
    if isinstance(inner, ToolDefinition):
        return inner
    return None


def _without_presets(schema: Schema, function: Function) -> Schema:
    function = inspect.unwrap(function)
    if not isinstance(function, partial):
        return schema
    if function.args:
        raise InputError("Preset a tool's arguments by keyword, as in partial(tool, account=7).")
    return {"required": [], **without_properties(schema, function.keywords), "additionalProperties": False}
