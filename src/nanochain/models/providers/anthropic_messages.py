"""Anthropic's Messages wire format.

A thinking block is signed for the system prompt, tools and messages before it. So each reply keeps a digest of
those, and its thinking is sent back, exactly as it came, only while they are the same.
"""

import hashlib
import re
from contextlib import suppress
from itertools import groupby
from typing import Any

from pydantic_core import from_json

from nanochain._core.json_schema import compatible_schema
from nanochain.messages import Attachment, Message, Reply, Request, Usage
from nanochain.models.providers import vendors
from nanochain.models.providers.codec import LENGTH_SETTINGS, Codec, Json, count, encode_json, mark_for_prompt_cache

PATH = "/v1/messages"
DEFAULT_MAX_TOKENS = 16_000  # The API requires a limit.
_SYSTEM_ROLES = ("system", "developer")
_THINKING = ("thinking", "redacted_thinking")
_TOOL_CHOICES = {"auto": "auto", "none": "none", "required": "any"}
_DELTA_FIELDS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}


def build(request: Request, codec: Codec, stream: bool) -> Json:
    """The request's body."""
    body = {"model": request.model, **request.settings}
    _translate_settings(body)
    system = [message.content for message in request.messages if message.role in _SYSTEM_ROLES]
    if any(text.strip() for text in system):
        body["system"] = [{"type": "text", "text": "\n\n".join(system)}]
    _add_tools(body, request, codec)
    _add_turns(body, request, codec)
    mark = mark_for_prompt_cache(body, codec)
    if mark and isinstance(body.get("system"), list):
        *earlier, last = body["system"]
        body["system"] = [*earlier, {"cache_control": mark, **last}]
    if request.output_schema:
        _add_output_format(body, request.output_schema)
    stop = [text for text in request.stop or request.stop_hint if text.strip()]  # Blank ones are refused.
    if stop:
        body["stop_sequences"] = stop
    body["stream"] = True  # Otherwise the server is silent until a long reply ends, and the request times out.
    return body


def _translate_settings(body: Json) -> None:
    """Accept OpenAI's names for the settings that both APIs have, so that one call suits a model and its fallback."""
    for name in LENGTH_SETTINGS & body.keys():
        body["max_tokens"] = body.pop(name)
    body.setdefault("max_tokens", DEFAULT_MAX_TOKENS + count(body, "thinking", "budget_tokens"))
    if "reasoning_effort" in body:
        body["output_config"] = {**body.get("output_config", {}), "effort": body.pop("reasoning_effort")}
    choice = body.get("tool_choice")
    if isinstance(choice, str):
        body["tool_choice"] = {"type": _TOOL_CHOICES.get(choice, choice)}
    elif choice and "function" in choice:
        body["tool_choice"] = {"type": "tool", "name": choice["function"]["name"]}
    if body.pop("parallel_tool_calls", True) is False:
        body["tool_choice"] = {"type": "auto", **body.get("tool_choice", {}), "disable_parallel_tool_use": True}


def _add_tools(body: Json, request: Request, codec: Codec) -> None:
    """A history that holds calls needs their tools declared, even if none may be called now."""
    called = {call.name for message in request.messages for call in message.tool_calls}
    tools = list(body.get("tools", ()))
    may_call = bool(tools or request.tools)
    if request.tools or (called and not may_call):
        for definition in codec.definitions():
            definition["input_schema"] = definition.pop("parameters")
            tools.append(definition)
    if not tools:
        tools = [{"name": alias, "input_schema": {"type": "object"}} for alias in sorted(set(map(codec.alias, called)))]
    if tools:
        body["tools"] = tools
    if tools and not may_call:
        body["tool_choice"] = {"type": "none"}


def _add_turns(body: Json, request: Request, codec: Codec) -> None:
    """Neighbouring messages from one side form one turn, as all the results of a turn's calls must."""
    # With a thinking budget, a turn that calls tools must start with its thinking, so all is sent until it is refused.
    has_budget = bool(count(body, "thinking", "budget_tokens"))
    if has_budget and vendors.EARLIER_REASONING in codec.refused:
        del body["thinking"]
    digest = hashlib.sha256(encode_json([body.get("system"), body.get("tools")]))
    body["messages"] = []
    conversation = [message for message in request.messages if message.role not in _SYSTEM_ROLES]
    encoded = zip(conversation, codec.encoded(conversation, _encode_blocks), strict=True)
    for is_reply, neighbours in groupby(encoded, key=lambda pair: pair[0].role == "assistant"):
        blocks = []
        for message, own_blocks in neighbours:
            signed_for = message.provider_data.get(f"{codec.origin} digest")
            is_stale = signed_for not in (None, digest.hexdigest()) and not has_budget
            blocks += [block for block in own_blocks if not (is_stale and block["type"] in _THINKING)]
        if any(block["type"] not in _THINKING for block in blocks):  # A turn with nothing else is refused.
            turn = {"role": "assistant" if is_reply else "user", "content": blocks}
            body["messages"].append(turn)
            digest.update(encode_json(turn))
    codec.prompt_digest = digest.hexdigest()


def _add_output_format(body: Json, schema: Json) -> None:
    """Have the server enforce the schema if it can. The prompt asks for it in any case."""
    from anthropic import transform_schema

    if _allows_any_keys(schema):  # The server takes only closed objects, and would leave such a one empty.
        return
    with suppress(ValueError):  # A part of it has no type.
        output_format = {"type": "json_schema", "schema": transform_schema(compatible_schema(schema))}
        body["output_config"] = {**body.get("output_config", {}), "format": output_format}


def _allows_any_keys(node: Any) -> bool:
    if isinstance(node, list):
        return any(map(_allows_any_keys, node))
    if not isinstance(node, dict):
        return False
    if "object" in node.get("type", "") and (node.get("additionalProperties") or "properties" not in node):
        return True
    return any(map(_allows_any_keys, node.values()))


def _encode_blocks(message: Message, codec: Codec) -> list[Json]:
    blocks = list(map(_encode_part, message.parts()))
    if message.role == "tool":
        return [{"type": "tool_result", "tool_use_id": _legal_id(message.tool_call_id), "content": blocks}]
    calls = []
    for call in message.tool_calls:
        name = codec.alias(call.name)
        calls.append({"type": "tool_use", "id": _legal_id(call.id), "name": name, "input": call.arguments})
    own_blocks = codec.provider_data(message)
    if own_blocks:
        blocks = []
        for block in own_blocks:
            if block["type"] == "tool_use":  # Its id and arguments may have been repaired.
                blocks += calls[:1]
                calls = calls[1:]
            elif block["type"] != "text" or block["text"].strip():
                blocks.append(block)
    return blocks + calls


def _legal_id(call_id: str | None) -> str:
    """The history may come from another provider, whose ids hold other characters."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", call_id or "")


def _encode_part(part: str | Attachment) -> Json:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    source: Json = {"type": "url", "url": part.url}
    if part.url.startswith("data:"):
        source = {"type": "base64", "media_type": part.media_type, "data": part.base64}
    if part.is_image:
        return {"type": "image", "source": source}
    return {"type": "document", "source": source, "title": part.name or "document.pdf"}


def parse(response: Json, codec: Codec) -> Reply:
    """The reply that a response's body holds."""
    blocks = response["content"]
    text = "".join(block["text"] for block in blocks if block["type"] == "text")
    calls = []
    for block in blocks:
        if block["type"] == "tool_use":
            calls.append(codec.decode_call(block.get("id"), block.get("name"), block.get("input")))
    provider_data = {codec.origin: blocks}
    if any(block["type"] in _THINKING for block in blocks):
        provider_data[f"{codec.origin} digest"] = codec.prompt_digest
    message = Message("assistant", text, tuple(calls), provider_data=provider_data)
    return Reply(message, _usage(response.get("usage")), response.get("stop_reason") or "stop")


def _usage(usage: Json | None) -> Usage:
    read = count(usage, "cache_read_input_tokens")
    written = count(usage, "cache_creation_input_tokens")
    return Usage(
        input_tokens=count(usage, "input_tokens") + read + written,
        output_tokens=count(usage, "output_tokens"),
        cached_tokens=read,
        reasoning_tokens=count(usage, "output_tokens_details", "thinking_tokens"),
        cache_write_tokens=written,
    )


class StreamAssembler:
    """Joins one stream's events into a response's body."""

    def __init__(self) -> None:
        self._message: Json = {}
        self._usage: Json = {}
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}

    def add(self, event: Json) -> str:
        match event.get("type"):
            case "message_start":
                self._message = event["message"]
                self._usage = self._message.get("usage") or {}
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
                return event["content_block"].get("text") or ""
            case "content_block_delta":
                delta = event["delta"]
                field = _DELTA_FIELDS.get(delta["type"])
                if field:
                    self._pieces.setdefault((event["index"], field), []).append(delta[field])
                elif delta["type"] == "citations_delta":
                    block = self._blocks[event["index"]]
                    block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
                return delta.get("text") or ""
            case "message_delta":
                self._message.update(event["delta"])
                self._usage.update({name: value for name, value in (event.get("usage") or {}).items() if value})
        return ""

    def response(self, saw_done: bool) -> Json | None:
        if not self._message.get("stop_reason"):
            return None
        for (index, field), pieces in self._pieces.items():
            block = self._blocks[index]
            if field == "partial_json":
                block["input"] = "".join(pieces) or "{}"
                with suppress(ValueError):  # Arguments that were cut stay text, and the call gets a problem.
                    block["input"] = from_json(block["input"])
            else:
                block[field] = (block.get(field) or "") + "".join(pieces)
        return {**self._message, "content": list(self._blocks.values()), "usage": self._usage}
