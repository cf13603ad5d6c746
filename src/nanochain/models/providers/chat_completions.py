"""The Chat Completions wire format, which every compatible server speaks."""

from collections.abc import Collection, Sequence
from typing import Any

from nanochain._core.json_schema import compatible_schema
from nanochain.errors import ModelError
from nanochain.messages import Attachment, Message, Reply, Request
from nanochain.models.output import is_json
from nanochain.models.providers import vendors
from nanochain.models.providers.codec import Codec, Json, encode_call, mark_for_prompt_cache, read_usage

PATH = "/chat/completions"
# Any other field, such as a model's reasoning, is the provider's own and goes back to it with the calls.
_MESSAGE_FIELDS = {"role", "content", "tool_calls", "refusal", "annotations", "audio", "function_call", "channel"}
_CALL_FIELDS = {"id", "type", "function", "index"}
_STREAMED_IN_PIECES = ("text", "summary", "data")


def build(request: Request, codec: Codec, stream: bool) -> Json:
    """The request's body."""
    messages = _with_tool_attachments(codec.encoded(request.messages, _encode), codec)
    body = {"model": request.model, **request.settings, "messages": messages}
    mark = request.model.startswith(vendors.CACHED_ON_REQUEST) and mark_for_prompt_cache(body, codec)
    if mark and messages[0]["role"] == "system":
        text = {"type": "text", "text": messages[0]["content"], "cache_control": mark}
        messages[0] = {"role": "system", "content": [text]}
    if request.tools:
        functions = [{"type": "function", "function": definition} for definition in codec.definitions()]
        body["tools"] = [*body.get("tools", ()), *functions]
    if request.output_schema:
        schema = {"name": "result", "schema": compatible_schema(request.output_schema)}
        body["response_format"] = {"type": "json_schema", "json_schema": schema}
    stop = request.stop or request.stop_hint
    if stop:
        body["stop"] = list(stop[:4])  # OpenAI takes four. The client applies them all.
    if stream:
        body.update(stream=True, stream_options={"include_usage": True})
    return body


def _with_tool_attachments(encodings: list[list[Json]], codec: Codec) -> list[Json]:
    """A tool's result can hold only text, so its attachments follow the turn's results in a user message."""
    items = []
    parts: list[Json] = []
    for message, encoded in zip(codec.request.messages, encodings, strict=True):
        if parts and message.role != "tool":
            items.append({"role": "user", "content": parts})
            parts = []
        items += encoded
        if message.attachments and message.role == "tool":
            parts.append(_encode_part(f"Attached to the result of tool call {message.tool_call_id}:", codec))
            parts += [_encode_part(attachment, codec) for attachment in message.attachments]
    if parts:
        items.append({"role": "user", "content": parts})
    return items


def _encode(message: Message, codec: Codec) -> list[Json]:
    if message.role == "tool":
        return [{"role": "tool", "tool_call_id": message.tool_call_id, "content": message.content}]
    if message.attachments:
        return [{"role": message.role, "content": [_encode_part(part, codec) for part in message.parts()]}]
    if not message.tool_calls:
        return [{"role": message.role, "content": message.content}]
    extras = codec.provider_data(message) or {"message": {}, "calls": {}}
    calls = []
    for call in message.tool_calls:
        encoded = {"id": call.id, "type": "function", "function": encode_call(call, codec.alias(call.name))}
        calls.append(_without(extras["calls"].get(call.id, {}), codec.refused) | encoded)
    if vendors.UNSIGNED_CALLS in codec.refused:  # Of several calls, only the first is signed.
        calls[0] = vendors.PLACEHOLDER_SIGNATURE | calls[0]
    turn = {"role": "assistant", "content": message.content or None, "tool_calls": calls}
    return [_without(extras["message"], codec.refused) | turn]


def _encode_part(part: str | Attachment, codec: Codec) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if not part.is_image and vendors.FILE_PARTS not in codec.refused:
        return {"type": "file", "file": {"filename": part.name or "document.pdf", "file_data": part.url}}
    image = {"url": part.url}
    if part.detail:
        image["detail"] = part.detail
    return {"type": "image_url", "image_url": image}


def echoed_fields(messages: Sequence[Message], origin: str) -> set[str]:
    """The names of the provider's own fields that these messages send back to it."""
    names: set[str] = set()
    for message in messages:
        extras = message.provider_data.get(origin, {})
        names.update(extras.get("message", ()), *extras.get("calls", {}).values())
    return names


def parse(response: Json, codec: Codec) -> Reply:
    """The reply that a response's body holds."""
    if not response.get("choices"):
        raise ModelError("The server's reply has no choices. Check that base_url and the model's name are right.")
    choice = response["choices"][0]
    message = choice["message"]
    calls = []
    call_extras = {}
    for raw in message.get("tool_calls") or ():
        function = raw["function"]
        call = codec.decode_call(raw.get("id"), function.get("name"), function.get("arguments"))
        calls.append(call)
        extras = _without(raw, _CALL_FIELDS)
        if extras:
            call_extras[call.id] = extras
    provider_data = {}
    message_extras = _without(message, _MESSAGE_FIELDS)
    if calls and (message_extras or call_extras):
        provider_data[codec.origin] = {"message": message_extras, "calls": call_extras}
    turn = Message("assistant", _text(message), tuple(calls), provider_data=provider_data)
    return Reply(turn, read_usage(response, "prompt", "completion"), str(choice.get("finish_reason") or "stop"))


def _without(fields: Json, names: Collection[str]) -> Json:
    return {name: value for name, value in fields.items() if name not in names and value is not None}


def _text(message: Json) -> str:
    content = message.get("content") or message.get("refusal") or ""
    if isinstance(content, str):
        return content
    return "".join(part["text"] for part in content if part["type"] == "text")


class StreamAssembler:
    """Joins one stream's events into a response's body."""

    def __init__(self) -> None:
        self._pieces: dict[str, list[Any]] = {"content": []}
        self._calls: list[Json] = []
        self._calls_by_index: dict[int | None, Json] = {}
        self._details: Json = {}
        self._finish_reason: str | None = None

    def add(self, chunk: Json) -> str:
        for name in ("model", "usage", "service_tier"):
            self._details[name] = chunk.get(name) or self._details.get(name)
        choice = (chunk.get("choices") or [{}])[0]
        if choice.get("index"):
            return ""
        if self._finish_reason != "length":  # A later event must not hide that the reply was cut.
            self._finish_reason = choice.get("finish_reason") or self._finish_reason
        delta = choice.get("delta") or {}
        for name, value in _without(delta, _MESSAGE_FIELDS).items():
            self._pieces.setdefault(name, []).append(value)
        for call in delta.get("tool_calls") or ():
            self._add_call(call)
        text = _text(delta)
        self._pieces["content"].append(text)
        return text

    def _add_call(self, delta: Json) -> None:
        index = delta.get("index")
        function = delta.get("function") or {}
        call = self._calls_by_index.get(index)
        if call is None or _starts_another_call(call, delta.get("id"), function):
            call = {"id": "", "name": "", "arguments": [], "extras": {}}
            self._calls.append(call)
        self._calls_by_index[index] = self._calls_by_index[None] = call  # No index means the latest call.
        call["id"] = delta.get("id") or call["id"]
        if function.get("name") != call["name"]:  # Some servers repeat the name; others send it in pieces.
            call["name"] += function.get("name") or ""
        call["arguments"].append(function.get("arguments") or "")
        call["extras"].update(_without(delta, _CALL_FIELDS))

    def response(self, saw_done: bool) -> Json | None:
        if not (self._finish_reason or saw_done):
            return None
        message = {name: _joined(pieces) for name, pieces in self._pieces.items()}
        message["tool_calls"] = []
        for call in self._calls:
            function = {"name": call["name"], "arguments": _joined(call["arguments"])}
            message["tool_calls"].append({**call["extras"], "id": call["id"], "function": function})
        choice = {"message": message, "finish_reason": self._finish_reason}
        return {**self._details, "choices": [choice]}


def _starts_another_call(call: Json, call_id: str | None, function: Json) -> bool:
    if call_id and call["id"] and call_id != call["id"]:
        return True
    # Some servers give neither new ids nor new indexes. There, a name after whole arguments starts the next call.
    is_named = function.get("name") and function.get("arguments")
    return bool(is_named) and str(call["arguments"][-1]).endswith("}") and is_json(str(_joined(call["arguments"])))


def _joined(pieces: list[Any]) -> Any:
    """The value of a field that was streamed in pieces."""
    if all(isinstance(piece, str) for piece in pieces):
        return "".join(pieces)
    if all(isinstance(piece, list) for piece in pieces):
        return _merge_by_index([item for piece in pieces for item in piece])
    return next(piece for piece in reversed(pieces) if not isinstance(piece, str))


def _merge_by_index(fragments: list[Any]) -> list[Any]:
    """Join the fragments of each block, such as one of reasoning, whose signature covers its whole text."""
    blocks = []
    open_blocks: dict[str, Json] = {}
    for fragment in fragments:
        if not isinstance(fragment, dict) or fragment.get("index") is None:
            blocks.append(fragment)
            continue
        key = f"{fragment.get('type')} {fragment['index']}"
        block = open_blocks.get(key)
        if block is None or (fragment.get("id") and block.get("id") and fragment["id"] != block["id"]):
            open_blocks[key] = dict(fragment)
            blocks.append(open_blocks[key])
            continue
        for name, value in fragment.items():
            if name in _STREAMED_IN_PIECES and isinstance(value, str):
                block[name] = (block.get(name) or "") + value
            elif value:
                block[name] = value
    return blocks
