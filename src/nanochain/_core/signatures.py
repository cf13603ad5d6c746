"""What a function declares: its description, its parameters and their JSON Schema, and its presets."""

import functools
import inspect
import re
from collections.abc import Callable
from inspect import Parameter
from types import SimpleNamespace, UnionType
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, TypeVar, Union, get_args, get_origin, get_type_hints

import docstring_parser
from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo

from nanochain._core.json_schema import Schema, WithoutTitles, describe_errors, inline_definitions
from nanochain._core.secrets import secrets_among
from nanochain.errors import InputError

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
    while isinstance(function, functools.partial):
        function = function.func
    return function


def presets_of(function: Function) -> dict[str, Any]:
    """The arguments that `functools.partial` has fixed, by the names of their parameters."""
    function = inspect.unwrap(function, stop=lambda each: isinstance(each, functools.partial))
    if not isinstance(function, functools.partial):
        return {}
    names = [parameter.name for parameter in _declared_parameters(function.func)]
    return presets_of(function.func) | dict(zip(names, function.args, strict=False)) | function.keywords


def variables_of(function: Function) -> dict[str, Any]:
    """What a function can read beside its arguments: its closure, the globals that it names, and `self`."""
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
    return {**variables.globals, **variables.nonlocals}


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
        except (PydanticUserError, NameError) as error:
            raise InputError(
                f"Tool {tool_name!r} has a parameter whose type has no JSON form ({str(error).splitlines()[0]}). "
                "Use plain types, enums, dataclasses or pydantic models defined at the top of a module."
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
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # Some built-ins publish no signature.
        return [Parameter("args", Parameter.VAR_POSITIONAL)]


def _resolve(annotation: Any, function: Function) -> Any:
    """The annotation with any names in quotes looked up, as under `from __future__ import annotations`."""
    if isinstance(annotation, type):
        return annotation
    function = inspect.unwrap(without_partial(function))
    names = getattr(function, "__globals__", None) or getattr(inspect.getmodule(function), "__dict__", {})
    holder = SimpleNamespace(__annotations__={"value": annotation})
    return get_type_hints(holder, names, include_extras=True)["value"]


def _docstring_of(function: Function) -> str:
    function = without_partial(function)
    if inspect.isclass(function):  # What it inherits describes its base class.
        return inspect.cleandoc(function.__doc__ or "")
    call_method = type(function).__call__
    if inspect.isfunction(call_method) and call_method.__doc__:
        return inspect.cleandoc(call_method.__doc__)
    return inspect.getdoc(function) or ""


_parse_docstring = functools.lru_cache(maxsize=256)(docstring_parser.parse)
