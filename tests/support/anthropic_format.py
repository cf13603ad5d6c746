"""Anthropic's Messages API for the loopback server, with the checks that the real service documents."""

import base64
import hashlib
import io
import json
import re

from PIL import Image

_STOP_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}
_PARAMETERS = {"model", "messages", "max_tokens", "system", "tools", "tool_choice", "thinking", "stream"}
_PARAMETERS |= {"stop_sequences", "output_config", "cache_control", "temperature"}
_BOUND = "Invalid `signature` in `thinking` block. The block is bound to a different conversation"


def _is_older(body):
    """Claude 4 thinks only if asked, and signs its thinking alone. Later models sign what came before it too."""
    return "-4-" in body["model"]


def _signature(thinking, body, messages):
    signed = [thinking]
    if not _is_older(body):
        system = [block["text"] for block in body.get("system", ())]
        signed += [system, body.get("tools"), messages]
    return hashlib.sha256(json.dumps(signed, sort_keys=True).encode()).hexdigest()


def response(body, message, finish_reason, usage):
    blocks = []
    if "reasoning_content" in message or not _is_older(body):
        thinking = message.get("reasoning_content", "Let me think.")
        signature = _signature(thinking, body, body["messages"])
        blocks.append({"type": "thinking", "thinking": thinking, "signature": signature})
    if message.get("content"):
        blocks.append({"type": "text", "text": message["content"]})
    for call in message.get("tool_calls", ()):
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
        blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": body["model"],
        "content": blocks,
        "stop_reason": _STOP_REASONS.get(finish_reason, finish_reason),
        "usage": usage or {"input_tokens": 10, "output_tokens": 5},
    }


def stream(whole):
    start = {**whole, "content": [], "stop_reason": None, "usage": {**whole["usage"], "output_tokens": 1}}
    yield {"type": "message_start", "message": start}
    yield {"type": "ping"}
    for index, block in enumerate(whole["content"]):
        if block["type"] == "tool_use":
            empty, deltas = {**block, "input": {}}, [("input_json", "partial_json", json.dumps(block["input"]))]
        else:
            fields = [name for name in block if name != "type"]
            empty, deltas = {**block, **dict.fromkeys(fields, "")}, [(name, name, block[name]) for name in fields]
        yield {"type": "content_block_start", "index": index, "content_block": empty}
        for kind, field, text in deltas:
            for at in range(0, len(text), 5):
                delta = {"type": f"{kind}_delta", field: text[at : at + 5]}
                yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    usage = {"input_tokens": None, "output_tokens": whole["usage"]["output_tokens"]}
    yield {"type": "message_delta", "delta": {"stop_reason": whole["stop_reason"]}, "usage": usage}
    yield {"type": "message_stop"}


def fault_in(body):
    if "max_tokens" not in body or body.keys() - _PARAMETERS:
        return f"max_tokens is required, and these are not permitted: {body.keys() - _PARAMETERS}"
    if not body.get("stream") and body["max_tokens"] > 21_333:
        return "streaming is required for operations that may take longer than 10 minutes"
    if "temperature" in body and not _is_older(body):
        return "`temperature` is deprecated for this model"
    schemas = [tool["input_schema"] for tool in body.get("tools", ()) if tool.get("strict")]
    unions = json.dumps([*schemas, body.get("output_config")]).count('"null"')
    if unions > 16:
        return f"Schemas contains too many parameters with union types ({unions} parameters, limit: 16)"
    return _fault_in_turns(body) or _fault_in_images(body)


def _fault_in_turns(body):
    waiting = []
    for position, message in enumerate(body["messages"]):
        blocks = message["content"]
        if message["role"] not in ("user", "assistant") or not blocks:
            return "an unknown role, or an empty turn"
        if [block.get("tool_use_id") for block in blocks[: len(waiting)]] != waiting:
            return "each tool_use needs its tool_result at the start of the next message"
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        if waiting and not (body.get("tools") and all(re.fullmatch(r"[\w-]+", each) for each in waiting)):
            return "tool_use needs tools, and a legal id"
        if waiting and "budget_tokens" in body.get("thinking", ()) and blocks[0]["type"] != "thinking":
            return "a turn with tool_use must start with its thinking"
        for block in blocks:
            if block["type"] == "text" and not block["text"].strip():
                return "text blocks must not be blank"
            earlier = body["messages"][:position]
            if block["type"] == "thinking" and block["signature"] != _signature(block["thinking"], body, earlier):
                return _BOUND
    return None


def _fault_in_images(body):
    blocks = [block for message in body["messages"] for block in message["content"]]
    blocks += [part for block in blocks if block["type"] == "tool_result" for part in block["content"]]
    images = [block["source"].get("data", "") for block in blocks if block["type"] == "image"]
    limit = 2000 if len(images) > 20 else 8000
    for data in images:
        if len(data) > 5 * 1024 * 1024:
            return "image exceeds 5 MB maximum"
        try:
            size = Image.open(io.BytesIO(base64.b64decode(data))).size
        except OSError:  # Tests attach a few bytes in place of a picture.
            continue
        if max(size) > limit:
            return f"At least one of the image dimensions exceed max allowed size: {limit} pixels"
    return None
