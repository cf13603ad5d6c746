"""The spans of model calls and agent runs, whose attributes describe messages and usage."""

from collections.abc import Callable
from typing import Any, TypeVar

from nanochain._core.effects import StreamSteps, relay
from nanochain._core.tracing import Span, is_on, start_span
from nanochain.messages import Message, Reply, Request, Usage

T = TypeVar("T")
Item = TypeVar("Item")

_SETTING_ATTRIBUTES = {
    "temperature": "gen_ai.request.temperature",
    "top_p": "gen_ai.request.top_p",
    "seed": "gen_ai.request.seed",
    "frequency_penalty": "gen_ai.request.frequency_penalty",
    "presence_penalty": "gen_ai.request.presence_penalty",
    "max_tokens": "gen_ai.request.max_tokens",
    "max_completion_tokens": "gen_ai.request.max_tokens",
    "max_output_tokens": "gen_ai.request.max_tokens",
}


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


def traced_chat(steps: StreamSteps[Item, Reply], request: Request, provider: str) -> StreamSteps[Item, Reply]:
    """Put the steps of one model call in a `chat` span. While tracing is off, return them as they are."""
    if not is_on():
        return steps

    def start() -> Span:
        attributes = {"gen_ai.provider.name": provider, "gen_ai.request.model": request.model}
        for setting, attribute in _SETTING_ATTRIBUTES.items():
            if setting in request.settings:
                attributes[attribute] = request.settings[setting]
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
    if not is_on():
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
    span.set({"gen_ai.usage.input_tokens": usage.input_tokens, "gen_ai.usage.output_tokens": usage.output_tokens})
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
