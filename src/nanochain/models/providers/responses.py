"""The Responses wire format, OpenAI's own. Nothing is stored there, so reasoning items are sent back."""

from itertools import chain

from nanochain._core.json_schema import compatible_schema
from nanochain.messages import Attachment, Message, Reply, Request, Usage
from nanochain.models.providers.codec import LENGTH_SETTINGS, Codec, Json, encode_call, reached_limit, read_usage

PATH = "/responses"
_BETWEEN_MESSAGES = "\n\n"


def build(request: Request, codec: Codec, stream: bool) -> Json:
    """The request's body."""
    body: Json = {"store": False, "include": ["reasoning.encrypted_content"], "model": request.model}
    body.update(request.settings)
    body["input"] = list(chain.from_iterable(codec.encoded(request.messages, _encode)))
    for name in LENGTH_SETTINGS & body.keys():
        body["max_output_tokens"] = body.pop(name)
    if "reasoning_effort" in body:
        body["reasoning"] = {**body.get("reasoning", {}), "effort": body.pop("reasoning_effort")}
    if request.tools:  # Unlike Chat Completions, this API makes a tool strict unless told otherwise.
        functions = [{"type": "function", "strict": False, **definition} for definition in codec.definitions()]
        body["tools"] = [*body.get("tools", ()), *functions]
    if request.output_schema:
        schema = compatible_schema(request.output_schema)
        text_format = {"type": "json_schema", "name": "result", "schema": schema, "strict": False}
        body["text"] = {**body.get("text", {}), "format": text_format}
    if stream:
        body["stream"] = True
    return body


def _encode(message: Message, codec: Codec) -> list[Json]:
    content: str | list[Json] = message.content
    if message.attachments:
        content = [_encode_part(part) for part in message.parts()]
    if message.role == "tool":
        return [{"type": "function_call_output", "call_id": message.tool_call_id, "output": content}]

    calls = []
    for call in message.tool_calls:
        calls.append({"type": "function_call", "call_id": call.id, **encode_call(call, codec.alias(call.name))})
    items = []
    own_items = codec.provider_data(message)
    if own_items:
        for item in own_items:
            if item["type"] == "function_call" and calls:  # Its id and arguments may have been repaired.
                item = item | calls.pop(0)
            items.append(item)
    elif content or not calls:
        items.append({"type": "message", "role": message.role, "content": content})
    return items + calls


def _encode_part(part: str | Attachment) -> Json:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    if part.is_image:
        return {"type": "input_image", "image_url": part.url, "detail": part.detail or "auto"}
    if part.url.startswith("data:"):
        return {"type": "input_file", "filename": part.name or "document.pdf", "file_data": part.url}
    return {"type": "input_file", "file_url": part.url}


def parse(response: Json, codec: Codec) -> Reply:
    """The reply that a response's body holds."""
    items = response["output"]
    texts = []
    calls = []
    for item in items:
        if item["type"] == "message" and not _is_commentary(item):
            texts.append("".join(part.get("text") or part.get("refusal") or "" for part in item["content"]))
        elif item["type"] == "function_call":
            calls.append(codec.decode_call(item.get("call_id"), item.get("name"), item.get("arguments")))
    text = _BETWEEN_MESSAGES.join(filter(None, texts))
    message = Message("assistant", text, tuple(calls), provider_data={codec.origin: items})
    usage = read_usage(response, "input", "output")
    return Reply(message, usage, _finish_reason(response, usage, codec.request))


def _is_commentary(item: Json) -> bool:
    """Whether a message is a remark on the way, such as "I'll check the figures", and no part of the answer."""
    return item.get("phase") == "commentary"


def _finish_reason(response: Json, usage: Usage, request: Request) -> str:
    status = response.get("status") or "completed"
    # A server that has no `incomplete_details`, such as llama.cpp, calls even a cut reply completed.
    is_cut = "incomplete_details" not in response and reached_limit(request, usage)
    if status == "completed" and (is_cut or any(item.get("status") == "incomplete" for item in response["output"])):
        return "length"
    if status == "incomplete":
        return (response.get("incomplete_details") or {}).get("reason") or "length"
    return status


class StreamAssembler:
    """Joins one stream's events into a response's body."""

    def __init__(self) -> None:
        self._items: list[Json] = []
        self._response: Json | None = None
        self._in_commentary = False
        self._has_text = False
        self._separator = ""

    def add(self, event: Json) -> str:
        match event.get("type"):
            case "response.output_item.added":
                self._in_commentary = _is_commentary(event["item"])
                if self._has_text:
                    self._separator = _BETWEEN_MESSAGES
            case "response.output_text.delta" | "response.refusal.delta":
                if event["delta"] and not self._in_commentary:
                    text: str = self._separator + event["delta"]
                    self._has_text = True
                    self._separator = ""
                    return text
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                response = {"status": event["type"].removeprefix("response."), **event["response"]}
                response["output"] = response.get("output") or self._items
                self._response = response
            case "error":
                self._response = {"error": event}
        return ""

    def response(self, saw_done: bool) -> Json | None:
        return self._response
