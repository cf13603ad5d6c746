"""Anthropic's Messages API for the loopback server, with the checks that the real service documents."""

import json
import re

_STOP_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}
_PARAMETERS = {"model", "messages", "max_tokens", "system", "tools", "tool_choice", "thinking", "stream"}
_PARAMETERS |= {"stop_sequences", "output_config", "cache_control", "temperature"}


def signature_of(thinking):
    return f"signed:{thinking[::-1]}"


def response(message, finish_reason, usage):
    blocks = []
    if "reasoning_content" in message:
        thinking = message["reasoning_content"]
        blocks.append({"type": "thinking", "thinking": thinking, "signature": signature_of(thinking)})
    if message.get("content"):
        blocks.append({"type": "text", "text": message["content"]})
    for call in message.get("tool_calls", ()):
        name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
        blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
    return {
        "id": "msg_1",
        "type": "message",
        "role": "assistant",
        "model": "claude-sonnet-4-6",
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
    waiting = []
    for message in body["messages"]:
        blocks = message["content"]
        if message["role"] not in ("user", "assistant") or not blocks:
            return "an unknown role, or an empty turn"
        if [block.get("tool_use_id") for block in blocks[: len(waiting)]] != waiting:
            return "each tool_use needs its tool_result at the start of the next message"
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        if waiting and not (body.get("tools") and all(re.fullmatch(r"[\w-]+", each) for each in waiting)):
            return "tool_use needs tools, and a legal id"
        if waiting and "thinking" in body and blocks[0]["type"] != "thinking":
            return "a turn with tool_use must start with its thinking"
        for block in blocks:
            if block["type"] == "text" and not block["text"].strip():
                return "text blocks must not be blank"
            if block["type"] == "thinking" and block["signature"] != signature_of(block["thinking"]):
                return "an invalid signature"
    return None
