"""The Chat Completions wire format, which every compatible server speaks."""

from typing import Any

from pydantic_core import from_json

from nanochain.errors import ModelError
from nanochain.messages import Message, Reply, Request, Usage
from nanochain.models.providers.wire import Json, ToolCodec

PATH = "/chat/completions"
_MESSAGE_FIELDS = {"role", "content", "tool_calls", "refusal", "annotations", "audio", "function_call"}
_CALL_FIELDS = {"id", "type", "function", "index"}


def build(request: Request, settings: Json, codec: ToolCodec, provider: str, stream: bool) -> Json:
    body = {**settings, "messages": [_encode(message, codec, provider) for message in request.messages]}
    if request.tools:
        body["tools"] = [{"type": "function", "function": each} for each in codec.definitions()]
    if request.output_schema:
        schema = {"name": "result", "schema": request.output_schema}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    if stop := request.stop or request.stop_hint:
        body["stop"] = list(stop[:4])  # OpenAI takes four. The client applies them all.
    if stream:
        body.update(stream=True, stream_options={"include_usage": True})
    return body


def _encode(message: Message, codec: ToolCodec, provider: str) -> Json:
    if message.role == "tool":
        return {"role": "tool", "tool_call_id": message.tool_call_id, "content": message.content}
    if not message.tool_calls:
        return {"role": message.role, "content": message.content}
    extras = message.provider_data.get(provider, {})
    calls = [
        {
            **extras.get("calls", {}).get(call.id, {}),
            "id": call.id,
            "type": "function",
            "function": codec.encode(call),
        }
        for call in message.tool_calls
    ]
    return {
        **extras.get("message", {}),
        "role": "assistant",
        "content": message.content or None,
        "tool_calls": calls,
    }


def parse(response: Json, codec: ToolCodec, provider: str) -> Reply:
    if not response.get("choices"):
        raise ModelError("The server's reply has no choices. Check that base_url and the model's name are right.")
    choice = response["choices"][0]
    message = choice["message"]
    calls, call_extras = [], {}
    for raw in message.get("tool_calls") or ():
        calls.append(codec.decode(raw.get("id"), raw["function"].get("name"), raw["function"].get("arguments")))
        if extra := _unknown_fields(raw, _CALL_FIELDS):
            call_extras[calls[-1].id] = extra
    extras = _unknown_fields(message, _MESSAGE_FIELDS)
    data = {provider: {"message": extras, "calls": call_extras}} if calls and (extras or call_extras) else {}
    usage = response.get("usage") or {}
    return Reply(
        Message("assistant", _text(message), tuple(calls), provider_data=data),
        Usage(int(usage.get("prompt_tokens") or 0), int(usage.get("completion_tokens") or 0)),
        str(choice.get("finish_reason") or "stop"),
    )


def _unknown_fields(raw: Json, known: set[str]) -> Json:
    return {key: value for key, value in raw.items() if key not in known and value is not None}


def _text(message: Json) -> str:
    content = message.get("content") or message.get("refusal") or ""
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content if part["type"] == "text")


class Assembler:
    """Joins a stream's chunks into the body that the same request would get unstreamed."""

    def __init__(self) -> None:
        self._pieces: dict[str, list[Any]] = {"content": []}
        self._calls: list[Json] = []
        self._by_index: dict[int, Json] = {}
        self._usage: Json | None = None
        self._finish_reason: str | None = None

    def add(self, chunk: Json) -> str:
        """Take one chunk, and return the text that it adds."""
        self._usage = chunk.get("usage") or self._usage
        choice = (chunk.get("choices") or [{}])[0]
        if choice.get("index"):
            return ""
        self._finish_reason = choice.get("finish_reason") or self._finish_reason
        delta = choice.get("delta") or {}
        for key, value in _unknown_fields(delta, _MESSAGE_FIELDS).items():
            self._pieces.setdefault(key, []).append(value)
        for call in delta.get("tool_calls") or ():
            self._add_call(call)
        self._pieces["content"].append(text := _text(delta))
        return text

    def _add_call(self, delta: Json) -> None:
        index, call_id = delta.get("index"), delta.get("id")
        call = self._by_index.get(index) if index is not None else self._calls[-1] if self._calls else None
        function = delta.get("function") or {}
        if call is None or (call_id and call["id"] and call_id != call["id"]) or _follows(call, function):
            self._calls.append(call := {"id": "", "name": "", "arguments": [], "extras": {}})
        if index is not None:
            self._by_index[index] = call
        call["id"] = call_id or call["id"]
        if function.get("name") != call["name"]:  # Some servers repeat the name; others send it in pieces.
            call["name"] += function.get("name") or ""
        call["arguments"].append(function.get("arguments") or "")
        call["extras"].update(_unknown_fields(delta, _CALL_FIELDS))

    def response(self, saw_done: bool) -> Json | None:
        """The whole body, or None if the stream ended early."""
        if not (self._finish_reason or saw_done):
            return None
        message = {key: _joined(pieces) for key, pieces in self._pieces.items()}
        message["tool_calls"] = [
            {
                **call["extras"],
                "id": call["id"],
                "function": {"name": call["name"], "arguments": _joined(call["arguments"])},
            }
            for call in self._calls
        ]
        return {"choices": [{"message": message, "finish_reason": self._finish_reason}], "usage": self._usage}


def _follows(call: Json, function: Json) -> bool:
    """Whether this is the next call, from a server that gives neither new ids nor new indexes."""
    if not (function.get("name") and function.get("arguments") and str(call["arguments"][-1]).endswith("}")):
        return False
    try:
        from_json(str(_joined(call["arguments"])))
    except ValueError:
        return False
    return True


def _joined(pieces: list[Any]) -> Any:
    if all(isinstance(piece, str) for piece in pieces):
        return "".join(pieces)
    if all(isinstance(piece, list) for piece in pieces):
        return [item for piece in pieces for item in piece]
    return next(piece for piece in reversed(pieces) if not isinstance(piece, str))
