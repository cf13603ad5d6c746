"""The Responses wire format, OpenAI's own. Nothing is stored there, so reasoning items are sent back."""

from collections.abc import Iterator

from nanochain.messages import Message, Reply, Request, Usage
from nanochain.models.providers.wire import Json, ToolCodec

PATH = "/responses"


def build(request: Request, settings: Json, codec: ToolCodec, provider: str, stream: bool) -> Json:
    items = [item for message in request.messages for item in _encode(message, codec, provider)]
    body = {"store": False, "include": ["reasoning.encrypted_content"], **settings, "input": items}
    for name in body.keys() & {"max_tokens", "max_completion_tokens"}:
        body["max_output_tokens"] = body.pop(name)
    if effort := body.pop("reasoning_effort", None):
        body["reasoning"] = {**body.get("reasoning", {}), "effort": effort}
    if request.tools:  # Unlike Chat Completions, this API makes a tool strict unless told otherwise.
        body["tools"] = [{"type": "function", "strict": False, **each} for each in codec.definitions()]
    if request.output_schema:
        form = {"type": "json_schema", "name": "result", "schema": request.output_schema, "strict": False}
        body["text"] = {**body.get("text", {}), "format": form}
    if stream:
        body["stream"] = True
    return body


def _encode(message: Message, codec: ToolCodec, provider: str) -> Iterator[Json]:
    if message.role == "tool":
        yield {"type": "function_call_output", "call_id": message.tool_call_id, "output": message.content}
        return
    calls = ({"type": "function_call", "call_id": call.id, **codec.encode(call)} for call in message.tool_calls)
    if provider in message.provider_data:
        for item in message.provider_data[provider]:
            yield item | next(calls, {}) if item["type"] == "function_call" else item
    elif message.content or not message.tool_calls:
        yield {"type": "message", "role": message.role, "content": message.content}
    yield from calls


def parse(response: Json, codec: ToolCodec, provider: str) -> Reply:
    items = response["output"]
    parts = [part for item in items if item["type"] == "message" for part in item["content"]]
    text = "".join(part.get("text") or part.get("refusal") or "" for part in parts)
    calls = tuple(
        codec.decode(item.get("call_id"), item.get("name"), item.get("arguments"))
        for item in items
        if item["type"] == "function_call"
    )
    finish_reason = "tool_calls" if calls else "stop"
    if response.get("status") == "incomplete":
        filtered = (response.get("incomplete_details") or {}).get("reason") == "content_filter"
        finish_reason = "content_filter" if filtered else "length"
    usage = response.get("usage") or {}
    return Reply(
        Message("assistant", text, calls, provider_data={provider: items}),
        Usage(int(usage.get("input_tokens") or 0), int(usage.get("output_tokens") or 0)),
        finish_reason,
    )


class Assembler:
    """Follows a stream's events. The last one holds the whole body."""

    def __init__(self) -> None:
        self._items: list[Json] = []
        self._response: Json | None = None

    def add(self, event: Json) -> str:
        """Take one event, and return the text that it adds."""
        match event.get("type"):
            case "response.output_text.delta" | "response.refusal.delta":
                return str(event["delta"])
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self._response = {
                    **event["response"],
                    "output": event["response"].get("output") or self._items,
                }
            case "error":
                self._response = {"error": event}
        return ""

    def response(self, saw_done: bool) -> Json | None:
        """The whole body, or None if the stream ended early."""
        return self._response
