"""The one place where a model's call is checked, run, and turned into text for the model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic_core import to_json

from nanochain._core.effects import Steps
from nanochain.errors import NanochainError
from nanochain.messages import ToolCall
from nanochain.tools.tool import Tool

MAX_RESULT_CHARS = 20_000


@dataclass(frozen=True, slots=True)
class ToolResult:
    text: str  # what the model is told
    is_error: bool = False
    value: Any = None


def check_call(call: ToolCall, tools: Mapping[str, Tool]) -> str | None:
    """What to tell the model if its call cannot run."""
    if call.name not in tools:
        return f"There is no tool named {call.name!r}. The tools are: {', '.join(tools) or 'none'}."
    if call.problem:
        return call.problem
    try:
        tools[call.name].check(call.arguments)
    except Exception as error:  # A user's validator may raise anything.
        return describe_failure(error)
    return None


def run_call(call: ToolCall, tool: Tool, max_chars: int = MAX_RESULT_CHARS) -> Steps[ToolResult]:
    """Run a checked call. A tool's exception becomes a result, so that the model can try another way."""
    try:
        value = yield from tool.steps(call.arguments)
        return ToolResult(capped(render(value), max_chars), value=value)
    except (Exception, SystemExit) as error:
        return failed(describe_failure(error), max_chars)


def failed(reason: str, max_chars: int = MAX_RESULT_CHARS) -> ToolResult:
    return ToolResult(capped(f"Error: {reason}", max_chars), is_error=True)


def describe_failure(error: BaseException) -> str:
    return str(error) if isinstance(error, NanochainError) else f"{type(error).__name__}: {error}"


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
        return to_json(value, fallback=str).decode()
    except ValueError:  # It is circular, or holds bytes that are not text.
        return str(value)


def capped(text: str, max_chars: int) -> str:
    if len(text) <= max_chars:
        return text
    return f"{text[:max_chars]}\n[Result cut: {len(text) - max_chars:,} more characters were left out.]"
