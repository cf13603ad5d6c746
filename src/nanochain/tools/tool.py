"""`Tool`: a named function with a JSON Schema, whatever its source."""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from functools import cached_property, partial
from itertools import islice
from types import MethodType
from typing import Any, overload

from nanochain._core.effects import Steps, Wait, call, run_async, run_sync
from nanochain._core.json_schema import Schema, strict_schema, without_unset
from nanochain._core.signatures import Signature, description_of, name_of
from nanochain.errors import InputError, ToolError


class Tool:
    """A function that a model may call. Without `parameters`, the schema comes from its signature."""

    _bare_type: Any = str  # of a lone parameter with no annotation

    def __init__(
        self,
        name: str,
        description: str,
        function: Callable[..., Any],
        parameters: Schema | None = None,
        *,
        needs_approval: bool = False,
        timeout: float | None = None,
        strict: bool = False,
        async_function: Callable[..., Awaitable[Any]] | None = None,
    ) -> None:
        if not (isinstance(name, str) and name.strip() and isinstance(description, str) and callable(function)):
            raise InputError("A tool needs a name and a description, both strings, and then a callable.")
        if parameters is not None and not isinstance(parameters, dict):
            raise InputError(f"The parameters of tool {name!r} must be a JSON Schema, as a dict.")
        if timeout is not None and timeout <= 0:
            raise InputError(f"The timeout of tool {name!r} must be a positive number of seconds, or None.")
        if inner := _tool_within(function):  # Wrapping a tool must not strip it of its checks.
            needs_approval = needs_approval or inner.needs_approval
            parameters = _without_presets(inner.parameters, function) if parameters is None else parameters
        self.name = name
        self.description = description
        self.function = function
        self.async_function = async_function
        self.needs_approval: bool = needs_approval
        self.timeout = timeout
        self.strict = strict
        self._signature = Signature(function, name, self._bare_type) if parameters is None else None
        schema = self._signature.schema if self._signature else parameters or {}
        self.parameters: Schema = {"type": "object", "properties": {}, **schema}
        self._offered = strict_schema(self.parameters, name) if strict else self.parameters

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"

    def __get__(self, instance: object, owner: type | None = None) -> "Tool":
        """A decorated method binds to its instance, as a plain one does."""
        if instance is None or not self._signature or next(iter(self.parameters["properties"]), "") != "self":
            return self
        options: dict[str, Any] = {name: getattr(self, name) for name in ("needs_approval", "timeout", "strict")}
        return type(self)(self.name, self.description, MethodType(self.function, instance), **options)

    def __call__(self, /, *values: Any, **arguments: Any) -> Any:
        return run_sync(self.steps(self._named(values, arguments)))

    async def acall(self, /, *values: Any, **arguments: Any) -> Any:
        return await run_async(self.steps(self._named(values, arguments)))

    def definition(self) -> dict[str, Any]:
        """The name, description and schema that a model is offered."""
        definition = {"name": self.name, "description": self.description, "parameters": self._offered}
        return {**definition, "strict": True} if self.strict else definition

    def check(self, arguments: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Validate the arguments, and give them as the function takes them: by position and by keyword."""
        if self.strict:
            arguments = without_unset(arguments, self.parameters)
        try:
            if self._signature:
                return self._signature.bind(arguments)
            self._check_against_schema(arguments)
        except InputError as error:
            raise InputError(f"Wrong arguments for {self.name}: {error}") from None
        return [], arguments

    def steps(self, arguments: dict[str, Any]) -> Steps[Any]:
        """One validated call, for either driver."""
        # A function that edits its arguments must not edit the history that the model is sent.
        values, keywords = self.check(_copied(arguments))
        work = call(partial(self.function, *values, **keywords), timeout=self.timeout)
        try:
            if self.async_function is None:
                return (yield from _drained((yield from work)))
            twin = call(partial(self.async_function, *values, **keywords), timeout=self.timeout)
            return (yield Wait(lambda: run_sync(work), lambda: run_async(twin)))
        except TimeoutError as error:
            if self.timeout is None or error.args:
                raise
            raise ToolError(f"{self.name} timed out after {self.timeout:g} s, and may still finish.") from None

    def _named(self, values: tuple[Any, ...], arguments: dict[str, Any]) -> dict[str, Any]:
        named = dict(zip(self.parameters["properties"], values, strict=False))
        if len(named) < len(values) or named.keys() & arguments.keys():
            raise InputError(f"{self.name} takes each of these once: {', '.join(self.parameters['properties'])}.")
        return named | arguments

    def _check_against_schema(self, arguments: dict[str, Any]) -> None:
        problems = [
            f"{'.'.join(map(str, error.absolute_path)) or 'arguments'}: {_shortened(error.message)}"
            for error in islice(self._validator.iter_errors(arguments), 10)
        ]
        if problems:
            raise InputError("; ".join(problems))

    @cached_property
    def _validator(self) -> Any:
        from jsonschema import Draft202012Validator, validators
        from referencing import Registry

        validator = validators.validator_for(self.parameters, default=Draft202012Validator)
        return validator(self.parameters, registry=Registry())  # An empty registry fetches no remote $ref.


class _FunctionTool(Tool):
    """A tuple's function takes one string. A function given alone promises no such thing."""

    _bare_type = Any


ToolLike = Tool | Callable[..., Any] | tuple[str, str, Callable[..., Any]]


def as_tool(source: ToolLike) -> Tool:
    if isinstance(source, Tool):
        return source
    if isinstance(source, tuple | list) and len(source) == 3:
        return Tool(*source)
    if callable(source):
        return tool(source)
    raise InputError(
        f"A tool is a Tool, a function or a (name, description, callable) tuple, not a {type(source).__name__}."
    )


def tools_by_name(sources: Iterable[ToolLike]) -> dict[str, Tool]:
    tools: dict[str, Tool] = {}
    for each in map(as_tool, sources):
        if tools.setdefault(each.name, each) is not each:
            raise InputError(f"Two tools are named {each.name!r}. Rename one, or remove the first.")
    return tools


@overload
def tool(function: Callable[..., Any], /, **options: Any) -> Tool: ...
@overload
def tool(**options: Any) -> Callable[[Callable[..., Any]], Tool]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Any) -> Any:
    """Make a function a Tool, with any of `name`, `description`, `needs_approval`, `timeout` and `strict`."""
    if function is None:
        return partial(tool, **options)
    inner = _tool_within(function)
    name, description = (inner.name, inner.description) if inner else (name_of(function), description_of(function))
    defaults: dict[str, Any] = {"name": name, "description": description}
    return _FunctionTool(function=function, **defaults | options)


def _tool_within(function: Any) -> Tool | None:
    while isinstance(function := inspect.unwrap(function), partial):
        function = function.func
    return function if isinstance(function, Tool) else None


def _without_presets(schema: Schema, function: Any) -> Schema:
    if not isinstance(function := inspect.unwrap(function), partial):
        return schema
    if function.args:
        raise InputError("Preset a tool's arguments by keyword, as in partial(tool, account=7).")
    return schema | {
        "properties": {name: part for name, part in schema["properties"].items() if name not in function.keywords},
        "required": [name for name in schema.get("required", ()) if name not in function.keywords],
        "additionalProperties": False,
    }


def _copied(value: Any) -> Any:
    if type(value) is dict:
        return {key: _copied(item) for key, item in value.items()}
    return [_copied(item) for item in value] if type(value) is list else value


def _drained(result: Any) -> Steps[Any]:
    """A generator has done nothing until it is read."""

    async def read() -> list[Any]:
        return [item async for item in result]

    if inspect.isgenerator(result):
        return (yield from call(partial(list, result)))
    return (yield from call(read)) if inspect.isasyncgen(result) else result


def _shortened(message: str) -> str:
    return message if len(message) <= 400 else f"{message[:150]} ... {message[-250:]}"
