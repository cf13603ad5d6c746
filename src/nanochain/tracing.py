"""OpenTelemetry spans, named by the GenAI semantic conventions. Until `instrument()` is called they do nothing."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

from nanochain._core.effects import StreamSteps, relay
from nanochain.errors import NanochainError
from nanochain.messages import Message, Reply, Request, Usage

if TYPE_CHECKING:
    from opentelemetry.trace import Tracer, TracerProvider

T = TypeVar("T")
Item = TypeVar("Item")

_RECORDED_SETTINGS = ("temperature", "top_p", "seed", "frequency_penalty", "presence_penalty", "max_tokens")

_tracer: "Tracer | None" = None
_records_content = False


def instrument(content: bool = False, *, tracer_provider: "TracerProvider | None" = None) -> None:
    """Emit OpenTelemetry spans for runs, model calls, tools, searches, embedding and syncs.

    Nothing leaves the process unless you set up an exporter. A later call replaces the settings of an earlier one.

    Args:
        content: Also record text: prompts, replies, queries, tool arguments and results, and error messages.
        tracer_provider: Where the spans go. By default, OpenTelemetry's global provider.
    """
    from opentelemetry import trace

    global _tracer, _records_content
    _tracer = trace.get_tracer("nanochain", tracer_provider=tracer_provider)
    _records_content = content


def uninstrument() -> None:
    """Stop emitting spans."""
    global _tracer
    _tracer = None


class Span:
    """One traced operation, for a `with` block. In a generator that a driver runs, use `traced` instead.

    Args:
        span: OpenTelemetry's span, or None while tracing is off. Then nothing is recorded.

    Attributes:
        records_content: Whether `set_content` records anything, so that costly text need not be built.
    """

    def __init__(self, span: Any = None) -> None:
        self._span = span
        self.records_content = bool(span and _records_content and span.is_recording())

    def set(self, attributes: Mapping[str, Any]) -> None:
        """Record names and numbers, skipping any that are None. Never pass the user's text."""
        if self._span:
            self._span.set_attributes(_without_none(attributes))

    def set_content(self, name: str, value: object) -> None:
        """Record text, or JSON data, if `instrument(content=True)` asked for it."""
        if self.records_content:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
            # An exporter drops the whole batch if a lone surrogate cannot be encoded.
            self._span.set_attribute(name, text.encode(errors="replace").decode())

    def fail(self, error_type: str, message: str | None = None) -> None:
        """Mark the operation as failed."""
        if self._span:
            from opentelemetry.trace import StatusCode

            self._span.set_attribute("error.type", error_type)
            self._span.set_status(StatusCode.ERROR, message)

    def activate(self) -> None:
        """Make this the parent of the spans that the current thread or task starts."""
        if self._span:
            from opentelemetry import context, trace

            self._detach = partial(context.detach, context.attach(trace.set_span_in_context(self._span)))

    def deactivate(self) -> None:
        """Undo `activate`."""
        if self._span:
            self._detach()

    def __enter__(self) -> Self:
        self.activate()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.deactivate()
        if isinstance(error, Exception):  # Cancelling a task or closing a stream is not a failure.
            may_quote = self.records_content and isinstance(error, NanochainError)  # Only ours have secrets masked.
            self.fail(type(error).__name__, str(error) if may_quote else None)
        if self._span:
            self._span.end()


NO_SPAN = Span()


def _without_none(attributes: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def start_span(operation: str, subject: str | None, attributes: dict[str, Any], *, is_client: bool = False) -> Span:
    """Start the span "{operation} {subject}" for one of the conventions' operations."""
    if _tracer is None:
        return NO_SPAN
    from opentelemetry.trace import SpanKind

    name = f"{operation} {subject or ''}".strip()
    kind = SpanKind.CLIENT if is_client else SpanKind.INTERNAL
    attributes = _without_none({"gen_ai.operation.name": operation, **attributes})
    return Span(_tracer.start_span(name, kind=kind, attributes=attributes))


def tool_span(name: str, call_id: str, arguments: Mapping[str, Any]) -> Span:
    """Start the span of a tool call. `arguments` are the model's, without presets or context."""
    attributes = {"gen_ai.tool.name": name, "gen_ai.tool.call.id": call_id, "gen_ai.tool.type": "function"}
    span = start_span("execute_tool", name, attributes)
    span.set_content("gen_ai.tool.call.arguments", arguments)
    return span


def record_tool_result(span: Span, text: str, is_error: bool) -> None:
    """Record what the model is shown, with its secrets already masked."""
    span.set_content("gen_ai.tool.call.result", text)
    if is_error:
        span.fail("ToolError")


def retrieval_span(index_name: str, query: str, k: int) -> Span:
    """Start the span of a search. Its filter is never recorded, since that may come from a run's context."""
    span = start_span("retrieval", None, {"gen_ai.data_source.id": index_name, "gen_ai.retrieval.top_k": k})
    span.set_content("gen_ai.retrieval.query.text", query)
    return span


def embeddings_span(model: str, texts: int) -> Span:
    """Start the span of one call to an embedder."""
    return start_span("embeddings", model, {"gen_ai.request.model": model, "nanochain.texts": texts}, is_client=True)


def sync_span(index_name: str) -> Span:
    """Start the span of a folder sync, for which the conventions have no operation."""
    return start_span("sync", index_name, {"gen_ai.operation.name": None, "gen_ai.data_source.id": index_name})


def traced(
    steps: StreamSteps[Item, T], start: Callable[[], Span], record_result: Callable[[Span, T], None]
) -> StreamSteps[Item, T]:
    """Run a generator's steps inside a span.

    The span is the current one during the steps and their waits, but not while the consumer of a stream
    has an item. The consumer's own spans are not its children, and it may resume the stream in another thread.
    """
    with start() as span:

        def pass_on(item: Item) -> StreamSteps[Item, None]:
            span.deactivate()
            try:
                yield item
            finally:
                span.activate()

        result = yield from relay(steps, pass_on)
        record_result(span, result)
        return result


def traced_chat(
    steps: StreamSteps[Item, Reply], request: Request, vendor: Callable[[], str]
) -> StreamSteps[Item, Reply]:
    """Put the steps of one model call in a `chat` span. While tracing is off, return them as they are."""
    if _tracer is None:
        return steps

    def start() -> Span:
        attributes = {"gen_ai.provider.name": vendor(), "gen_ai.request.model": request.model}
        for name, value in request.settings.items():
            name = "max_tokens" if name in ("max_completion_tokens", "max_output_tokens") else name
            if name in _RECORDED_SETTINGS:
                attributes[f"gen_ai.request.{name}"] = value
        span = start_span("chat", request.model, attributes, is_client=True)
        if span.records_content:
            span.set_content("gen_ai.input.messages", [_describe(message) for message in request.messages])
        return span

    def record_reply(span: Span, reply: Reply) -> None:
        span.set({"gen_ai.response.finish_reasons": [reply.finish_reason], "gen_ai.response.model": reply.model})
        _record_output(span, reply.message, reply.finish_reason, reply.usage)

    return traced(steps, start, record_reply)


def traced_run(
    steps: StreamSteps[Item, T],
    *,
    name: str | None,
    model: str,
    task: str,
    outcome: Callable[[T], tuple[str, str, Usage]],
) -> StreamSteps[Item, T]:
    """Put the steps of an agent's run in an `invoke_agent` span. While tracing is off, return them as they are.

    `outcome` takes the steps' result and returns its text, its stop reason and its usage.
    """
    if _tracer is None:
        return steps

    def start() -> Span:
        span = start_span("invoke_agent", name, {"gen_ai.agent.name": name, "gen_ai.request.model": model})
        span.set_content("gen_ai.input.messages", [_describe(Message("user", task))])
        return span

    def record_run(span: Span, result: T) -> None:
        text, stop_reason, usage = outcome(result)
        span.set({"nanochain.stop_reason": stop_reason})
        _record_output(span, Message("assistant", text), stop_reason, usage)

    return traced(steps, start, record_run)


def _record_output(span: Span, message: Message, finish_reason: str, usage: Usage) -> None:
    span.set(
        {
            "gen_ai.usage.input_tokens": usage.input_tokens,
            "gen_ai.usage.output_tokens": usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens or None,
            "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens or None,
            "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens or None,
        }
    )
    span.set_content("gen_ai.output.messages", [{**_describe(message), "finish_reason": finish_reason}])


def _describe(message: Message) -> dict[str, Any]:
    """Return a message in the conventions' JSON format."""
    parts: list[dict[str, Any]] = []
    if message.role == "tool":
        parts.append({"type": "tool_call_response", "id": message.tool_call_id, "response": message.content})
    elif message.content:
        parts.append({"type": "text", "content": message.content})
    for attachment in message.attachments:  # The bytes would swamp a trace.
        parts.append({"type": "file", "mime_type": attachment.media_type, "name": attachment.name})
    for call in message.tool_calls:
        parts.append({"type": "tool_call", "id": call.id, "name": call.name, "arguments": call.arguments})
    return {"role": message.role, "parts": parts}
