"""The one place where a model's call is validated, run, and turned into a result for the model."""

from collections.abc import ItemsView, Iterable, KeysView, Mapping, ValuesView
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, is_dataclass, replace
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json

from nanochain._core.secrets import MAX_SEARCHED_PER_CALL, Secrets, attributes_of, scalars_in, secrets_among
from nanochain.errors import InputError, Stop
from nanochain.messages import Attachment, ToolCall
from nanochain.tools.tool import Tool, describe_failure
from nanochain.tracing import record_tool_result, tool_span

MAX_RESULT_CHARS = 20_000
_ATTACHMENT_DEPTH = 4
_MAX_SEARCHED_ITEMS = 1000  # A longer list is data, and is not searched for attachments.
_MIN_CONTEXT_CHARS = 3  # Masking a user's id of 12 would spoil "12 in stock".


@dataclass(frozen=True, slots=True)
class ToolResult:
    """The outcome of a model's call.

    Attributes:
        text: What the model is told, with secrets masked.
        is_error: Whether the call failed.
        value: What the function returned.
        attachments: The images and PDFs in that value.
        rejected: The arguments were not valid, so nothing ran.
    """

    text: str
    is_error: bool = False
    value: Any = None
    attachments: tuple[Attachment, ...] = ()
    rejected: bool = False


def precheck_call(call: ToolCall, tools: Mapping[str, Tool]) -> str | None:
    """Return what to tell the model if its call cannot run. None of the user's code runs.

    `call_tool` validates the arguments. They are also checked here if a person would have to approve them first.
    """
    if call.name not in tools:
        return f"There is no tool named {call.name!r}. The tools are: {', '.join(tools) or 'none'}."
    if call.problem:
        return call.problem
    tool = tools[call.name]
    if tool.needs_approval:
        try:
            tool.check_arguments(call.arguments)
        except Exception as error:  # The schema itself may be broken.
            return describe_failure(error)
    return None


def call_tool(call: ToolCall, tool: Tool, *, context: Any = None, max_chars: int = MAX_RESULT_CHARS) -> ToolResult:
    """Validate a call once, and run it. A failure becomes a result, so that the model can try another way.

    Args:
        call: The model's call.
        tool: The tool that it names.
        context: The value for the tool's `Context` parameter.
        max_chars: Where the result's text is cut.
    """
    with tool_span(call.name, call.id, call.arguments) as span:
        values = None
        try:
            # A function that edits its arguments must not edit the history that the model is sent.
            values = tool.validate(deepcopy(call.arguments), context)
            result = _success(tool.run(values), tool, context, max_chars)
        except Stop:
            raise
        except (Exception, SystemExit) as error:
            result = replace(_failure(error, tool, context, max_chars), rejected=values is None)
        record_tool_result(span, result.text, result.is_error)
        return result


async def acall_tool(
    call: ToolCall, tool: Tool, *, context: Any = None, max_chars: int = MAX_RESULT_CHARS
) -> ToolResult:
    """The async form of `call_tool`."""
    with tool_span(call.name, call.id, call.arguments) as span:
        values = None
        try:
            values = tool.validate(deepcopy(call.arguments), context)
            result = _success(await tool.arun(values), tool, context, max_chars)
        except Stop:
            raise
        except (Exception, SystemExit) as error:
            result = replace(_failure(error, tool, context, max_chars), rejected=values is None)
        record_tool_result(span, result.text, result.is_error)
        return result


def _success(value: Any, tool: Tool, context: Any, max_chars: int) -> ToolResult:
    attachments: list[Attachment] = []
    text = render(_without_attachments(value, attachments))
    text = secrets_of(tool, context).redact(text)
    return ToolResult(capped(text, max_chars), value=value, attachments=tuple(attachments))


def _failure(error: BaseException, tool: Tool, context: Any, max_chars: int) -> ToolResult:
    reason = describe_failure(error)
    secrets = secrets_of(tool, context)
    if tool.takes_context:
        texts = []  # An error may quote a context whole, or by any of the values inside it.
        for _, value in [("", context), *scalars_in({"context": context}, MAX_SEARCHED_PER_CALL)]:
            if not isinstance(value, bool | None):
                with suppress(Exception):  # Such as a database row whose session has closed
                    texts += [str(value), repr(value).strip("'\"")]
        secrets |= Secrets(text for text in texts if _MIN_CONTEXT_CHARS <= len(text) <= len(reason))
    return failed(secrets.redact_error(reason), max_chars)


def secrets_of(tool: Tool, context: Any) -> Secrets:
    """What to mask in a result of the tool: its own secrets, and those of the context that it is given."""
    if context is None or not tool.takes_context:
        return tool.secrets
    return tool.secrets | Secrets(secrets_among({"context": context}, MAX_SEARCHED_PER_CALL))


def _without_attachments(value: Any, found: list[Attachment], depth: int = _ATTACHMENT_DEPTH) -> Any:
    """The value with a label in place of each image or PDF, which is added to `found`."""
    if isinstance(value, bytes):
        with suppress(InputError):  # It is neither.
            value = Attachment(value)
    if isinstance(value, Attachment):
        found.append(value)
        return f"[Attachment {len(found)}: {value.name or value.media_type}]"
    if hasattr(value, "for_model"):  # Its text labels its own attachments.
        found += [each for each in getattr(value, "attachments", ()) if isinstance(each, Attachment)]
        return value
    if depth == 0 or isinstance(value, str | int | float):
        return value

    found_before = len(found)
    labelled: Any
    if isinstance(value, list | tuple):
        if len(value) > _MAX_SEARCHED_ITEMS:
            return value
        labelled = [_without_attachments(item, found, depth - 1) for item in value]
        if all(isinstance(item, str) for item in labelled):
            labelled = "\n".join(labelled)
    else:
        labelled = {name: _without_attachments(item, found, depth - 1) for name, item in _fields_of(value)}
    if len(found) == found_before:
        return value
    return labelled


def _fields_of(value: Any) -> Iterable[tuple[Any, Any]]:
    """The names and values that an object's JSON form holds."""
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, BaseModel):
        return [(name, getattr(value, name)) for name, field in type(value).model_fields.items() if not field.exclude]
    if is_dataclass(value):
        return attributes_of(value)
    return ()


def failed(reason: str, max_chars: int = MAX_RESULT_CHARS) -> ToolResult:
    """The result that tells a model why its call failed."""
    return ToolResult(capped(f"Error: {reason}", max_chars), is_error=True)


def render(value: Any) -> str:
    """A result as text: a string as it is, an object by its `for_model()`, and anything else as JSON."""
    if isinstance(value, str):
        return value or "(The tool gave an empty result.)"
    if value is None:
        return "(The tool finished, and returned None.)"
    if isinstance(value, bytes):
        return f"({len(value):,} bytes of binary data)"
    if hasattr(value, "for_model"):
        return str(value.for_model())
    try:
        return to_json(value, fallback=_as_json_data).decode()
    except ValueError:  # It is circular, or holds bytes that are not text.
        return str(value)


def _as_json_data(value: Any) -> Any:
    if hasattr(value, "keys"):  # A database row, a table or any other mapping
        with suppress(TypeError, LookupError):
            return dict(value)
    if hasattr(value, "tolist"):  # A NumPy array or number. Its `str` leaves out most of a long one.
        return value.tolist()
    if isinstance(value, KeysView | ValuesView | ItemsView):
        return list(value)
    return str(value)


def capped(text: str, max_chars: int) -> str:
    """The text, cut at `max_chars` with a note of how much is missing."""
    if len(text) <= max_chars:
        return text
    return f"{text[:max_chars]}\n[Result cut: {len(text) - max_chars:,} more characters were left out.]"
