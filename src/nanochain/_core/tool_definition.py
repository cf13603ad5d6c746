"""What a model is told about a tool, as read from a function's signature and docstring. `Tool` adds running it."""

import hashlib
import inspect
import re
import sys
import typing
from collections.abc import Callable, Iterable
from functools import cached_property, lru_cache, partial
from inspect import Parameter
from types import SimpleNamespace, UnionType
from typing import TYPE_CHECKING, Annotated, Any, ForwardRef, TypeAlias, TypeVar, Union, get_args, get_origin

import docstring_parser
from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo

from nanochain._core.json_schema import (
    Schema,
    WithoutTitles,
    compatible_schema,
    describe_errors,
    inline_definitions,
    strict_schema,
    without_properties,
)
from nanochain._core.secrets import names_a_credential, secrets_among
from nanochain.errors import InputError, refuse_langchain

_MAX_LENGTH = 64
_ILLEGAL = re.compile(r"[^A-Za-z0-9_-]")

T = TypeVar("T")
Function = Callable[..., Any]


if TYPE_CHECKING:
    Context: TypeAlias = Annotated[T, "context"]
else:

    class Context:
        """Annotates a tool's parameter that receives the run's `context=`, as in `user: Context[User]`.

        The model never sees the parameter and cannot set it. To a type checker, `Context[User]` is `User`.
        """

        def __class_getitem__(cls, kind: Any) -> Any:
            return Annotated[kind, cls]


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
        definition = {"name": self.name, "description": self.description, "parameters": self._offered_parameters}
        return {**definition, "strict": True} if self.strict else definition


ToolLike = ToolDefinition | Function | tuple[str, str, Function]
Defined = TypeVar("Defined", bound=ToolDefinition)


def define_tools(sources: Iterable[ToolLike]) -> list[ToolDefinition]:
    """The definition of each Tool, function or (name, description, function) tuple."""
    refuse_langchain(sources)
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
    refuse_langchain(source)
    if not (isinstance(source, tuple | list) and len(source) == 3):
        raise InputError(
            f"A tool is a Tool, a function or a (name, description, callable) tuple, not a {type(source).__name__}."
        )
    return source[0], source[1], source[2]


def name_and_description(function: Function) -> tuple[str, str]:
    """The name and description that a function has as a tool."""
    refuse_langchain(function)
    wrapped = wrapped_tool(function)
    if wrapped is not None:
        return wrapped.name, wrapped.description
    return name_of(function), description_of(function)


def wrapped_tool(function: Function) -> ToolDefinition | None:
    """The tool inside any decorators and `functools.partial`, if there is one."""
    inner = inspect.unwrap(function)
    while isinstance(inner, partial):
        inner = inspect.unwrap(inner.func)
    return inner if isinstance(inner, ToolDefinition) else None


def _without_presets(schema: Schema, function: Function) -> Schema:
    function = inspect.unwrap(function)
    if not isinstance(function, partial):
        return schema
    if function.args:
        raise InputError("Preset a tool's arguments by keyword, as in partial(tool, account=7).")
    return {"required": [], **without_properties(schema, function.keywords), "additionalProperties": False}


def tool_aliases(names: Iterable[str]) -> dict[str, str]:
    """A distinct alias of up to 64 legal characters for each name. A legal name is its own alias."""
    aliases = {name: _ILLEGAL.sub("_", name)[:_MAX_LENGTH] for name in names}
    taken = {name for name, alias in aliases.items() if name == alias}
    for name in sorted(aliases.keys() - taken):
        if aliases[name] in taken or not aliases[name].strip("_"):
            suffix = "_" + hashlib.sha256(ascii(name).encode()).hexdigest()[:8]
            aliases[name] = aliases[name][: _MAX_LENGTH - len(suffix)] + suffix
        taken.add(aliases[name])
    return aliases


def name_of(function: Function) -> str:
    """The function's name, or the class name of a callable object."""
    function = without_partial(function)
    return getattr(function, "__name__", type(function).__name__)


def description_of(function: Function) -> str:
    """The docstring without its parameter section, which goes into the schema."""
    text = _docstring_of(function)
    docstring = _parse_docstring(text)
    if not docstring.params:
        return text
    opening = (docstring.description or "").strip()
    names = "|".join(re.escape(entry.arg_name) for entry in docstring.params)
    about_a_parameter = re.compile(rf"\A\s|^\s*(:|({names})( \(.*\))? ?:)", re.MULTILINE)
    paragraphs = [opening]
    for paragraph in text.split("\n\n"):
        if paragraph not in opening and not about_a_parameter.search(paragraph):
            paragraphs.append(paragraph)
    return "\n\n".join(paragraphs).strip()


def without_partial(function: Function) -> Function:
    """The function inside any `functools.partial`."""
    while isinstance(function, partial):
        function = function.func
    return function


def presets_of(function: Function) -> dict[str, Any]:
    """The arguments that `functools.partial` has fixed, by the names of their parameters."""
    function = inspect.unwrap(function, stop=lambda each: isinstance(each, partial))
    if not isinstance(function, partial):
        return {}
    names = [parameter.name for parameter in _declared_parameters(function.func)]
    return presets_of(function.func) | dict(zip(names, function.args, strict=False)) | function.keywords


def variables_of(function: Function) -> dict[str, Any]:
    """What a function can read beside its arguments: its literals, closure, globals and `self`."""
    function = without_partial(function)
    if inspect.ismethod(function):
        return {"self": function.__self__, **variables_of(function.__func__)}
    function = inspect.unwrap(function)
    if not inspect.isfunction(function):
        return {"self": function}
    try:
        variables = inspect.getclosurevars(function)
    except ValueError:  # A variable of the closure has no value yet.
        return {}
    literals = {f"literal {number}": each for number, each in enumerate(function.__code__.co_consts)}
    texts = {name: each for name, each in function.__globals__.copy().items() if isinstance(each, str)}
    for_helpers = {name: each for name, each in texts.items() if names_a_credential(name)}
    return {**literals, **for_helpers, **variables.globals, **variables.nonlocals}


def parameters_of(function: Function) -> list[Parameter]:
    """The parameters that a caller may still give. A preset one is left out, since it may be a credential."""
    parameters = _declared_parameters(function)
    if parameters and parameters[0].kind is Parameter.VAR_POSITIONAL:
        return [Parameter("input", Parameter.POSITIONAL_ONLY), *parameters]
    presets = presets_of(function)
    if not presets:
        return parameters
    return [each for each in parameters if each.name not in presets and each.kind is not Parameter.VAR_KEYWORD]


def is_context(parameter: Parameter, function: Function) -> bool:
    """Whether a parameter is annotated `Context[T]` or `Context[T] | None`."""
    annotation = parameter.annotation
    if isinstance(annotation, ForwardRef):
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str):
        try:
            annotation = _resolve(annotation, function)
        except (AttributeError, NameError, SyntaxError, TypeError):  # `T` may exist only for the type checker.
            return re.search(r"\bContext\[", annotation) is not None
    return _is_context_type(annotation)


def _is_context_type(annotation: Any) -> bool:
    if annotation is Context:
        return True
    return get_origin(annotation) in (Annotated, Union, UnionType) and any(map(_is_context_type, get_args(annotation)))


class Signature:
    """Turns a model's JSON arguments into the values that a function declares.

    Args:
        function: The function, for its docstring and the names in its annotations.
        parameters: Those of its parameters that the model gives.
        tool_name: What errors call it.
        bare_type: The type of a lone required parameter that has no annotation.

    Attributes:
        schema: The JSON Schema of the arguments.
    """

    def __init__(self, function: Function, parameters: list[Parameter], tool_name: str, bare_type: Any) -> None:
        self._bare_type = bare_type
        variadic = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
        self._parameters = [each for each in parameters if each.kind not in variadic]
        config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
        if any(each.kind is Parameter.VAR_KEYWORD for each in parameters):
            config["extra"] = "allow"
        try:
            # Fields go by alias, because a parameter's name may be one that pydantic reserves.
            fields: dict[str, Any] = {}
            for number, parameter in enumerate(self._parameters):
                fields[f"field{number}"] = Annotated[self._type_of(parameter, function), _field_for(parameter)]
            self._model = create_model("Arguments", __config__=config, **fields)
            schema = self._model.model_json_schema(schema_generator=WithoutTitles)
        except (NameError, PydanticUserError) as error:
            raise InputError(
                f"Tool {tool_name!r} has a parameter whose type is unknown at run time or has no JSON form "
                f"({str(error).splitlines()[0]}). Use plain types, enums, dataclasses or pydantic models, "
                "defined or imported at the top of the module and not under TYPE_CHECKING."
            ) from error
        del schema["title"]
        self.schema: Schema = inline_definitions(schema)

        properties = self.schema["properties"]
        for entry in _parse_docstring(_docstring_of(function)).params:
            if entry.description and entry.arg_name in properties:
                properties[entry.arg_name]["description"] = entry.description
        for name, part in properties.items():
            if "default" in part and secrets_among({name: part["default"]}):
                del part["default"]

    def validate(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Validate and convert the arguments. This runs any validators that their types define.

        Raises:
            InputError: The arguments are not valid.
        """
        try:
            valid = self._model.model_validate(arguments, strict=False)  # JSON has no dates or tuples.
        except ValidationError as error:
            raise InputError(describe_errors(error)) from None
        values = dict(valid.model_extra or {})
        for parameter, value in zip(self._parameters, vars(valid).values(), strict=True):
            if parameter.name in arguments or isinstance(parameter.default, FieldInfo):
                values[parameter.name] = value
        return values

    def _type_of(self, parameter: Parameter, function: Function) -> Any:
        if parameter.annotation is not Parameter.empty:
            return _resolve(parameter.annotation, function)
        if type(parameter.default) in (bool, str):
            return type(parameter.default)
        required = [each for each in self._parameters if each.default is Parameter.empty]
        if required == [parameter]:
            return self._bare_type
        return Any


def _field_for(parameter: Parameter) -> Any:
    default = parameter.default
    if default is Parameter.empty:
        return Field(alias=parameter.name)
    if not isinstance(default, FieldInfo):
        return Field(default, alias=parameter.name)
    attributes = default.asdict()["attributes"]
    field = Field(**{**attributes, "alias": parameter.name, "validation_alias": parameter.name})
    field.metadata = default.metadata
    return field


def _declared_parameters(function: Function) -> list[Parameter]:
    options: dict[str, Any] = {}
    if sys.version_info >= (3, 14):  # A name in an annotation may exist only for the type checker.
        from annotationlib import Format

        options["annotation_format"] = Format.FORWARDREF
    try:
        return list(inspect.signature(function, **options).parameters.values())
    except ValueError:  # Some built-ins publish no signature.
        return [Parameter("args", Parameter.VAR_POSITIONAL)]


def _resolve(annotation: Any, function: Function) -> Any:
    """The annotation with any names in quotes looked up, as under `from __future__ import annotations`."""
    if isinstance(annotation, type):
        return annotation
    function = inspect.unwrap(without_partial(function))
    names = getattr(function, "__globals__", None) or getattr(inspect.getmodule(function), "__dict__", {})
    holder = SimpleNamespace(__annotations__={"value": annotation})
    return typing.get_type_hints(holder, names, include_extras=True)["value"]


def _docstring_of(function: Function) -> str:
    function = without_partial(function)
    if inspect.isclass(function):  # What it inherits describes its base class.
        return inspect.cleandoc(function.__doc__ or "")
    call_method = type(function).__call__
    if inspect.isfunction(call_method) and call_method.__doc__:
        return inspect.cleandoc(call_method.__doc__)
    return inspect.getdoc(function) or ""


_parse_docstring = lru_cache(maxsize=256)(docstring_parser.parse)
