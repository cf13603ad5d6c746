"""A function's description and argument schema, from its annotations and docstring."""

import functools
import inspect
import re
from collections.abc import Callable
from types import SimpleNamespace
from typing import Annotated, Any, get_type_hints

import docstring_parser
from pydantic import ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.fields import FieldInfo

from nanochain._core.json_schema import Schema, WithoutTitles, describe_errors, inline_definitions
from nanochain.errors import InputError

Parameter = inspect.Parameter


def name_of(function: Callable[..., Any]) -> str:
    function = _unwrapped(function)
    return getattr(function, "__name__", type(function).__name__)


def description_of(function: Callable[..., Any]) -> str:
    """The docstring without its parameter section, which goes into the schema."""
    names = "|".join(re.escape(entry.arg_name) for entry in _docstring(function).params)
    if not names:
        return _doc(function)
    opening = (_docstring(function).description or "").strip()
    about_a_parameter = re.compile(rf"\A\s|^\s*(:|({names})( \(.*\))? ?:)", re.MULTILINE).search
    later = [part for part in _doc(function).split("\n\n") if part not in opening and not about_a_parameter(part)]
    return "\n\n".join([opening, *later]).strip()


class Signature:
    """Turns a model's JSON arguments into the values that a function declares."""

    def __init__(self, function: Callable[..., Any], tool_name: str, bare_type: Any) -> None:
        self._bare_type = bare_type
        declared = _parameters(function)
        self._parameters = [p for p in declared if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        takes_any_keyword = any(p.kind is p.VAR_KEYWORD for p in declared)
        config = ConfigDict(extra="allow" if takes_any_keyword else "forbid", coerce_numbers_to_str=True)
        try:
            # Fields go by alias, because a parameter's name may be one that pydantic reserves.
            fields: dict[str, Any] = {
                f"field{number}": Annotated[self._type(p, function), self._field(p)]
                for number, p in enumerate(self._parameters)
            }
            self._model = create_model("Arguments", __config__=config, **fields)
            schema = self._model.model_json_schema(schema_generator=WithoutTitles)
        except (PydanticUserError, NameError) as error:
            raise InputError(
                f"Tool {tool_name!r} has a parameter whose type has no JSON form ({str(error).splitlines()[0]}). "
                "Use plain types, enums, dataclasses or pydantic models defined at the top of a module."
            ) from error
        del schema["title"]
        self.schema: Schema = inline_definitions(schema)
        for entry in _docstring(function).params:
            if entry.description and entry.arg_name in self.schema["properties"]:
                self.schema["properties"][entry.arg_name]["description"] = entry.description

    def bind(self, arguments: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """The validated positional and keyword arguments."""
        try:
            valid = self._model.model_validate(arguments, strict=False)  # JSON has no dates or tuples.
        except ValidationError as error:
            raise InputError(describe_errors(error)) from None
        positional, keywords = [], dict(valid.model_extra or {})
        for parameter, value in zip(self._parameters, vars(valid).values(), strict=True):
            if parameter.kind is parameter.POSITIONAL_ONLY:
                positional.append(value)
            elif parameter.name in arguments or isinstance(parameter.default, FieldInfo):
                keywords[parameter.name] = value
        return positional, keywords

    def _type(self, parameter: Parameter, function: Callable[..., Any]) -> Any:
        annotation = parameter.annotation
        if annotation is not parameter.empty:
            return annotation if isinstance(annotation, type) else _resolve(annotation, function)
        if type(parameter.default) in (bool, str):
            return type(parameter.default)
        required = [p for p in self._parameters if p.default is p.empty]
        return self._bare_type if required == [parameter] else Any

    @staticmethod
    def _field(parameter: Parameter) -> Any:
        default = parameter.default
        if isinstance(default, FieldInfo):
            details = default.asdict()["attributes"]
            field = Field(**{**details, "alias": parameter.name, "validation_alias": parameter.name})
            field.metadata = default.metadata
            return field
        return Field(... if default is parameter.empty else default, alias=parameter.name)


def _parameters(function: Callable[..., Any]) -> list[Parameter]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # Some built-ins publish no signature.
        parameters = [Parameter("args", Parameter.VAR_POSITIONAL)]
    if parameters and parameters[0].kind is Parameter.VAR_POSITIONAL:
        return [Parameter("input", Parameter.POSITIONAL_ONLY), *parameters]
    # What functools.partial has preset may be a credential: the model neither sees nor overrides it.
    preset = function.keywords if isinstance(function, functools.partial) else {}
    return [p for p in parameters if p.name not in preset and not (preset and p.kind is p.VAR_KEYWORD)]


def _resolve(annotation: Any, function: Callable[..., Any]) -> Any:
    """The annotation with any names in quotes looked up, as under `from __future__ import annotations`."""
    function = inspect.unwrap(_unwrapped(function))
    names = getattr(function, "__globals__", None) or getattr(inspect.getmodule(function), "__dict__", {})
    holder = SimpleNamespace(__annotations__={"value": annotation})
    return get_type_hints(holder, names, include_extras=True)["value"]


def _unwrapped(function: Callable[..., Any]) -> Callable[..., Any]:
    return function.func if isinstance(function, functools.partial) else function


def _doc(function: Callable[..., Any]) -> str:
    function = _unwrapped(function)
    if inspect.isclass(function):  # What it inherits describes its base class.
        return inspect.cleandoc(function.__doc__ or "")
    method = type(function).__call__
    return (inspect.isfunction(method) and method.__doc__ and inspect.getdoc(method)) or inspect.getdoc(function) or ""


def _docstring(function: Callable[..., Any]) -> docstring_parser.Docstring:
    return _parse_docstring(_doc(function))


_parse_docstring = functools.lru_cache(maxsize=256)(docstring_parser.parse)
