"""`Tool`: a named function with a JSON Schema, whatever its source."""

import asyncio
import inspect
import os
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Generator, Iterable, Mapping
from contextlib import suppress
from functools import cached_property, partial
from inspect import Parameter
from types import MethodType
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    Protocol,
    Self,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)

from pydantic import ValidationError

from nanochain._core.json_schema import Schema, SchemaValidator, describe_errors
from nanochain._core.secrets import MAX_SEARCHED_PER_CALL, Secrets, passwords_in_urls, secrets_among
from nanochain._core.threads import in_daemon_thread, in_thread, run_coroutine
from nanochain._core.tool_definition import (
    Function,
    ToolDefinition,
    ToolLike,
    by_name,
    name_and_description,
    parameters_of,
    presets_of,
    unpack_tuple,
    variables_of,
    wrapped_tool,
)
from nanochain.errors import InputError, NanochainError, ToolError, refuse_langchain
from nanochain.tools.arguments import decode_json_strings, refuse_numbers_as_dates, without_unset

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")


class Tool(ToolDefinition):
    """A function that a model may call.

    Args:
        name: What the model calls it. Any name works.
        description: When and how to use it.
        function: What runs. It may be async, or a generator, whose items are collected into a list.
        parameters: The JSON Schema of its arguments. By default it comes from the function's annotations
            and docstring.
        needs_approval: A model's call waits for approval. Your own calls do not.
        read_only: It changes nothing. `serve_mcp` tells its clients so.
        timeout: Seconds for one call. An async function is then cancelled; a sync one is left to end by itself.
        strict: Offer the schema in OpenAI's strict form.
        async_function: Runs in place of `function` in async calls.

    Raises:
        InputError: A parameter's type has no JSON form, or cannot be strict.
    """

    _bare_type: Any = str  # The function of a (name, description, function) tuple takes one string.

    def __init__(
        self,
        name: str,
        description: str,
        function: Function,
        parameters: Schema | None = None,
        *,
        needs_approval: bool = False,
        read_only: bool = False,
        timeout: float | None = None,
        strict: bool = False,
        async_function: Callable[..., Awaitable[Any]] | None = None,
    ) -> None:
        super().__init__(name, description, function, parameters, strict=strict, bare_type=self._bare_type)
        if timeout is not None and timeout <= 0:
            raise InputError(f"The timeout of tool {name!r} must be a positive number of seconds, or None.")
        self._given_parameters = parameters
        self.function = function
        self.async_function = async_function
        self.needs_approval = needs_approval
        self.read_only = read_only
        self.timeout = timeout
        wrapped = wrapped_tool(function)
        self._wrapped = wrapped if isinstance(wrapped, Tool) else None
        if isinstance(wrapped, Tool):
            self.needs_approval = needs_approval or wrapped.needs_approval
            self.read_only = read_only or wrapped.read_only

    def __repr__(self) -> str:
        return f"Tool({self.name!r})"

    def __get__(self, instance: object, owner: type | None = None) -> Self:
        """Bind a decorated method to its instance, as for a plain method."""
        if instance is None or not _takes_self(self.function):
            return self
        bound = self.with_function(MethodType(self.function, instance))
        bound.async_function = self.async_function
        if self.async_function is not None and _takes_self(self.async_function):
            bound.async_function = MethodType(self.async_function, instance)
        return bound

    def with_function(self, function: Function) -> Self:
        """Make a tool with the same name, description and options that runs another function.

        Args:
            function: Its annotations give the new tool's schema, unless this one was given `parameters`.
        """
        return type(self)(
            self.name,
            self.description,
            function,
            self._given_parameters,
            needs_approval=self.needs_approval,
            read_only=self.read_only,
            timeout=self.timeout,
            strict=self.strict,
        )

    @property
    def needs_context(self) -> bool:
        """Whether it has a `Context` parameter with no default."""
        return any(each.default is Parameter.empty for each in self._context_parameters)

    @property
    def takes_context(self) -> bool:
        """Whether it has a `Context` parameter."""
        return bool(self._context_parameters)

    def call(self, /, *values: Any, **arguments: Any) -> Any:
        """Validate the arguments and run the function. `tool(...)` does the same.

        Args:
            *values: Arguments by position.
            **arguments: Arguments by name. A `Context` parameter is given like any other.

        Returns:
            The function's result. An async function is awaited, even in a notebook.

        Raises:
            InputError: The arguments are not valid.
            ToolError: The call timed out.
        """
        return self.run(self._validate_direct_call(values, arguments))

    async def acall(self, /, *values: Any, **arguments: Any) -> Any:
        """The async form of `call`. A sync function runs in a thread.

        Args:
            *values: Arguments by position.
            **arguments: Arguments by name.
        """
        return await self.arun(self._validate_direct_call(values, arguments))

    def __call__(self, /, *values: Any, **arguments: Any) -> Any:
        return self.call(*values, **arguments)

    def check_arguments(self, arguments: dict[str, Any]) -> None:
        """Check arguments against the JSON Schema alone. None of your code runs, not even a validator.

        Args:
            arguments: As a model wrote them.

        Raises:
            InputError: They do not fit the schema.
        """
        arguments = self._normalize(arguments)
        if self._signature is not None:
            arguments = decode_json_strings(arguments, self.parameters, scalars=True)
        try:
            self._check_schema(arguments)
        except InputError as error:
            raise InputError(f"Wrong arguments for {self.name}: {error}") from None

    def validate(self, arguments: dict[str, Any], context: Any = None) -> dict[str, Any]:
        """Validate a model's arguments, and convert them to the types that the function declares.

        Args:
            arguments: As a model wrote them.
            context: The value for any `Context` parameter.

        Returns:
            The values for `run` or `arun`, by name.

        Raises:
            InputError: The arguments are not valid, or the tool needs a context and has none.
        """
        require_context(self, context)
        arguments = self._normalize(arguments)
        try:
            for name in self._hidden_names:
                if name in arguments:
                    raise InputError(f"it takes no {name}.")
            if self._takes_dates:
                refuse_numbers_as_dates(arguments, self.parameters)
            if self._signature is None:
                self._check_schema(arguments)
            else:
                arguments = self._signature.validate(arguments)
        except InputError as error:
            raise InputError(f"Wrong arguments for {self.name}: {error}") from None
        if context is not None:
            for parameter in self._context_parameters:
                arguments[parameter.name] = context
        return arguments

    def run(self, values: dict[str, Any]) -> Any:
        """Run the function, with no further validation.

        Args:
            values: What `validate` returned.
        """
        function = self._bind(self.function, values)
        try:
            with self.secrets.kept_from_logs():
                return run_function(function, self.timeout)
        except Exception as error:
            replacement = self._replacement_for(error)
            if replacement is None:
                raise
        raise replacement  # Raised out here, so that the original error is not attached.

    async def arun(self, values: dict[str, Any]) -> Any:
        """The async form of `run`.

        Args:
            values: What `validate` returned.
        """
        function = self._bind(self.async_function or self.function, values)
        try:
            with self.secrets.kept_from_logs():
                return await arun_function(function, self.timeout)
        except asyncio.CancelledError:
            task = asyncio.current_task()
            if task is None or task.cancelling():
                raise
            # Nobody cancelled this call, so the error must not end the run or the server around it.
            raise ToolError(f"{self.name} failed, because something that it waited for was cancelled.") from None
        except Exception as error:
            replacement = self._replacement_for(error)
            if replacement is None:
                raise
        raise replacement

    @property
    def secrets(self) -> Secrets:
        """The credentials among the function's presets and defaults. They are masked in all that a model is sent."""
        secrets = self._first_secrets
        if self._changeable_presets:  # A token inside one may have been renewed.
            secrets |= Secrets(secrets_among(self._changeable_presets, MAX_SEARCHED_PER_CALL))
        if self._wrapped is not None:
            secrets |= self._wrapped.secrets
        return secrets

    @cached_property
    def _first_secrets(self) -> Secrets:
        defaults = {each.name: each.default for each in parameters_of(self.function)}
        secrets = Secrets.among(defaults | presets_of(self.function))
        if self.async_function is not None:
            secrets |= Secrets.among(presets_of(self.async_function))
        # Of its variables, only a URL's password is masked in results: a tool may be meant to hand out a token.
        for value in variables_of(self.function).values():
            if isinstance(value, str):
                secrets |= Secrets(passwords_in_urls(value))
        return secrets

    @cached_property
    def _changeable_presets(self) -> dict[str, Any]:
        presets = presets_of(self.function)
        return {name: value for name, value in presets.items() if not isinstance(value, str | bytes | int | float)}

    def _replacement_for(self, error: Exception) -> Exception | None:
        """An error to raise in place of the function's own, if that one shows a secret. It is never changed."""
        if isinstance(error, TimeoutError) and self.timeout is not None and not error.args:
            return ToolError(f"{self.name} timed out after {self.timeout:g} s, and may still finish.")
        secrets = self.secrets | self._secrets_in_variables() | Secrets(secrets_among(os.environ))
        if not _shows_secret(error, secrets):
            return None
        return _masked_copy(error, secrets).with_traceback(error.__traceback__)

    def _secrets_in_variables(self) -> Secrets:
        if self._wrapped is not None:
            return self._wrapped._secrets_in_variables()
        return Secrets.among(variables_of(self.function), MAX_SEARCHED_PER_CALL, shortest=16)

    def _normalize(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """A copy of the arguments with the slips that models often make put right."""
        arguments = decode_json_strings(arguments, self.parameters)
        if self.strict:
            arguments = without_unset(arguments, self.parameters)
        return arguments

    def _check_schema(self, arguments: dict[str, Any]) -> None:
        self._validator.validate(arguments)

    @cached_property
    def _validator(self) -> SchemaValidator:
        return SchemaValidator(self.parameters)

    @cached_property
    def _takes_dates(self) -> bool:
        return self._signature is not None and "'format': 'date" in str(self.parameters)

    @cached_property
    def _hidden_names(self) -> list[str]:
        """The presets and contexts, which a model must not set even where the schema allows extra arguments."""
        presets = [name for name in presets_of(self.function) if name not in self.parameters["properties"]]
        return presets + [each.name for each in self._context_parameters]

    def _validate_direct_call(self, values: tuple[Any, ...], arguments: dict[str, Any]) -> dict[str, Any]:
        context_names = [each.name for each in self._context_parameters]
        names = [*self.parameters["properties"], *context_names]
        if self._function_parameters:
            names = [each.name for each in self._function_parameters if each.name in names]
        by_position = dict(zip(names, values, strict=False))
        if len(by_position) < len(values) or by_position.keys() & arguments.keys():
            raise InputError(f"{self.name} takes each of these once: {', '.join(names)}.")
        arguments = by_position | arguments
        contexts = {name: arguments.pop(name) for name in context_names if name in arguments}
        if self.needs_context and not contexts:
            raise InputError(f"{self.name} needs its context. Pass {context_names[0]}=.")
        return self.validate(arguments, contexts or None) | contexts

    def _bind(self, function: Function, values: Mapping[str, Any]) -> Callable[[], Any]:
        keywords = dict(values)
        positional = []
        for parameter in self._function_parameters:
            if parameter.kind is Parameter.POSITIONAL_ONLY:
                positional.append(keywords.pop(parameter.name, parameter.default))
        return partial(function, *positional, **keywords)


def require_context(tool: Tool, context: Any) -> None:
    """Raise InputError if the tool needs a context and there is none."""
    if context is None and tool.needs_context:
        raise InputError(f"{tool.name} has a Context parameter, but no context was given. Pass context=.")


def describe_failure(error: BaseException) -> str:
    """An error in words for a model. Only one that is not nanochain's own needs its type's name."""
    if isinstance(error, NanochainError):
        return str(error)
    if isinstance(error, BaseExceptionGroup):  # Its own text only counts its members.
        return "; ".join(map(describe_failure, error.exceptions))
    if isinstance(error, ValidationError):  # Its own text quotes values cut short, which no mask would match.
        return f"ValidationError: {describe_errors(error)}"
    return f"{type(error).__name__}: {error}"


def _shows_secret(error: BaseException, secrets: Secrets) -> bool:
    """Whether the error, its causes or the members of a group would print a secret."""
    text = "".join(traceback.format_exception(error, limit=0)) + describe_failure(error)
    return secrets.redact_error(text) != text


def _masked_copy(error: Exception, secrets: Secrets) -> Exception:
    """An error like this one with its secrets masked: of the same type if that can be, so that `except` still works."""
    if isinstance(error, ExceptionGroup):
        return error.derive([_masked_copy(each, secrets) for each in error.exceptions])
    arguments = [secrets.redact_error(each) if isinstance(each, str) else each for each in error.args]
    with suppress(TypeError):
        copy = type(error).__new__(type(error), *arguments)  # Its `__init__` may take anything.
        copy.args = tuple(arguments)
        vars(copy).update(vars(error))
        if str(copy) == secrets.redact_error(str(error)) and not _shows_secret(copy, secrets):
            return copy
    return ToolError(secrets.redact_error(describe_failure(error)))


def _takes_self(function: Function) -> bool:
    return [each.name for each in parameters_of(function)[:1]] == ["self"]


class FunctionTool(Tool, Generic[P, R]):
    """What `tool` returns: a Tool that keeps its function's parameters and result for a type checker."""

    _bare_type = Any

    if TYPE_CHECKING:

        def __call__(self, /, *values: P.args, **arguments: P.kwargs) -> R: ...
        def call(self, /, *values: P.args, **arguments: P.kwargs) -> R: ...
        async def acall(self, /, *values: P.args, **arguments: P.kwargs) -> R: ...

        @overload
        def __get__(self, instance: None, owner: type | None = None) -> Self: ...
        @overload
        def __get__(
            self: "FunctionTool[Concatenate[Any, Q], R]", instance: object, owner: type | None = None
        ) -> "FunctionTool[Q, R]": ...
        def __get__(self, instance: object, owner: type | None = None) -> Any: ...


class _Options(TypedDict, total=False):
    name: str | None
    description: str | None
    parameters: Schema | None
    needs_approval: bool
    read_only: bool
    timeout: float | None
    strict: bool
    async_function: Callable[..., Awaitable[Any]] | None


class _ToolDecorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Coroutine[Any, Any, R]], /) -> FunctionTool[P, R]: ...
    @overload
    def __call__(
        self, function: Callable[P, Generator[R, Any, Any] | AsyncIterator[R]], /
    ) -> FunctionTool[P, list[R]]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> FunctionTool[P, R]: ...


@overload
def tool(function: Callable[P, Coroutine[Any, Any, R]], /, **options: Unpack[_Options]) -> FunctionTool[P, R]: ...
@overload
def tool(
    function: Callable[P, Generator[R, Any, Any] | AsyncIterator[R]], /, **options: Unpack[_Options]
) -> FunctionTool[P, list[R]]: ...
@overload
def tool(function: Callable[P, R], /, **options: Unpack[_Options]) -> FunctionTool[P, R]: ...
@overload
def tool(**options: Unpack[_Options]) -> _ToolDecorator: ...
def tool(
    function: Function | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    parameters: Schema | None = None,
    needs_approval: bool = False,
    read_only: bool = False,
    timeout: float | None = None,
    strict: bool = False,
    async_function: Callable[..., Awaitable[Any]] | None = None,
) -> Any:
    """Make a function a Tool, as `@tool`, `@tool(...)` or `tool(function, ...)`.

    Args:
        function: Its annotations and docstring give the schema and the description.
        name: Replaces the function's name.
        description: Replaces the function's docstring.
        parameters: A JSON Schema that replaces the one from the annotations.
        needs_approval: A model's call waits for approval. Your own calls do not.
        read_only: It changes nothing. `serve_mcp` tells its clients so.
        timeout: Seconds for one call.
        strict: Offer the schema in OpenAI's strict form.
        async_function: Runs in place of `function` in async calls.

    Returns:
        The Tool or, without `function`, a decorator that makes one.
    """

    def decorate(function: Function) -> Tool:
        tool_name, tool_description = name_and_description(function)
        return FunctionTool(
            name or tool_name,
            tool_description if description is None else description,
            function,
            parameters,
            needs_approval=needs_approval,
            read_only=read_only,
            timeout=timeout,
            strict=strict,
            async_function=async_function,
        )

    if function is None:
        return decorate
    return decorate(function)


def as_tool(source: ToolLike) -> Tool:
    """The Tool for a Tool, a function or a (name, description, function) tuple."""
    if isinstance(source, Tool):
        return source
    if callable(source):
        return tool(source)
    return Tool(*unpack_tuple(source))


def tools_by_name(sources: Iterable[ToolLike]) -> dict[str, Tool]:
    """The Tool for each source, by name. Two of one name are refused."""
    refuse_langchain(sources)
    return by_name(as_tool(source) for source in sources)


def run_function(function: Callable[[], Any], timeout: float | None) -> Any:
    """Return the function's result, or the list of what it yields. Raises TimeoutError after `timeout` seconds."""
    if timeout is None:
        result = _call(function)
    else:
        result = in_daemon_thread(partial(_call, function)).result(timeout)
    if inspect.isawaitable(result) or inspect.isasyncgen(result):
        return run_coroutine(_finish(result, timeout))
    return result


async def arun_function(function: Callable[[], Any], timeout: float | None) -> Any:
    """The async form of `run_function`. A sync function runs in a thread."""
    async with asyncio.timeout(timeout):
        if inspect.iscoroutinefunction(function):
            return await function()
        return await _finish(await in_thread(partial(_call, function)))


def _call(function: Callable[[], Any]) -> Any:
    result = function()
    if inspect.isgenerator(result):  # It has done nothing until it is read.
        return list(result)
    return result


async def _finish(result: Any, timeout: float | None = None) -> Any:
    async with asyncio.timeout(timeout):
        if inspect.isasyncgen(result):
            return [item async for item in result]
        if inspect.isawaitable(result):
            return await result
        return result
