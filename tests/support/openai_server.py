"""A loopback model server: Chat Completions, Responses, Anthropic's Messages and embeddings, whole or streamed.

Queue replies with `server.reply(...)`, or set `server.default`. A reply is a text, a `call(...)` or a list of
them, a dict for the chat message itself, a `Raw` response, or a function from the request body to any of those.
The dict may also set `finish_reason` and `usage`.
Like the real service, it answers 400 to a history whose tool calls and results do not pair up.
It also has each vendor's own rules, by the model's name: "gpt-6-", "gemini-" and, in `anthropic_format`, "claude-".
Set `server.models` to the only names that it serves, or `server.reads_images` to False.
"""

import json
import re
import threading
from collections import deque
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count

from nanochain.testing import FakeEmbedder
from tests.support import anthropic_format

_ids = count()


@dataclass
class Raw:
    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)
    stall: float = 0  # seconds before answering
    cut: bool = False  # promise more bytes than are sent


def call(name, arguments=None, /, **keywords):
    text = arguments if isinstance(arguments, str) else json.dumps(keywords)
    return {"id": f"call_{next(_ids)}", "type": "function", "function": {"name": name, "arguments": text}}


def error(status, message, fields=None, **headers):
    return Raw({"error": {"message": message, **(fields or {})}}, status, {"retry-after-ms": "1", **headers})


def gemini_error(status, message, retry_delay=None):
    details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": retry_delay}] if retry_delay else []
    return Raw([{"error": {"code": status, "message": message, "details": details}}], status)


def events(*chunks, done=True, cut=False):
    lines = [json.dumps(chunk, ensure_ascii=False) for chunk in chunks] + ["[DONE]"] * done
    body = "".join(f"data: {line}\n\n" for line in lines).encode()
    return Raw(body, headers={"content-type": "text/event-stream"}, cut=cut)


def delta(finish_reason=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish_reason}]}


def _pieces(text):
    return [text[start : start + 5] for start in range(0, len(text), 5)]


def _chat(message, finish_reason, usage, stream):
    usage = usage or {"prompt_tokens": 10, "completion_tokens": 5}
    if not stream:
        return Raw(
            {
                "choices": [{"message": {"role": "assistant", **message}, "finish_reason": finish_reason}],
                "usage": usage,
            }
        )
    chunks = [
        delta(**{key: piece}) for key, text in message.items() if isinstance(text, str) for piece in _pieces(text)
    ]
    for index, each in enumerate(message.get("tool_calls", ())):
        chunks.append(delta(tool_calls=[{**each, "index": index, "function": {"name": each["function"]["name"]}}]))
        for piece in _pieces(each["function"]["arguments"]):
            chunks.append(delta(tool_calls=[{"index": index, "function": {"arguments": piece}}]))
    return events(*chunks, delta(finish_reason), {"choices": [], "usage": usage})


def _responses(message, finish_reason, usage, stream):
    items = [{"type": "reasoning", "id": f"rs_{next(_ids)}", "summary": [], "encrypted_content": "opaque"}]
    if text := message.get("content") or "":
        items.append({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]})
    items += [{"type": "function_call", "call_id": c["id"], **c["function"]} for c in message.get("tool_calls", ())]
    status = "incomplete" if finish_reason == "length" else "completed"
    response = {
        "status": status,
        "error": None,
        "output": items,
        "usage": usage or {"input_tokens": 10, "output_tokens": 5},
    }
    if not stream:
        return Raw(response)
    deltas = [{"type": "response.output_text.delta", "delta": piece} for piece in _pieces(text)]
    done = [{"type": "response.output_item.done", "item": item} for item in items]
    return events(*deltas, *done, {"type": f"response.{status}", "response": response}, done=False)


def _fault_in(body):
    waiting = []
    for message in body.get("messages", ()):
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                return "a result answers no call"
            waiting.remove(message["tool_call_id"])
            continue
        if waiting or (message["role"] == "assistant" and not (message["content"] or message.get("tool_calls"))):
            return "an unanswered call, or an empty assistant turn"
        waiting = [each["id"] for each in message.get("tool_calls", ())]
    names = [tool.get("function", tool)["name"] for tool in body.get("tools", ())]
    if len(set(names)) < len(names) or not all(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in names):
        return "an illegal or repeated name"
    return "an unanswered call" if waiting else None


def _vendor_refusal(body):
    model = body["model"]
    if model.startswith("gpt-6") and "temperature" in body:
        message = "Unsupported parameter: 'temperature' is not supported with this model."
        return error(400, message, {"code": "unsupported_parameter", "param": "temperature"})
    if not model.startswith("gemini-"):
        return None
    for message in body.get("messages", ()):
        if isinstance(message["content"], list) and any(part["type"] == "file" for part in message["content"]):
            return gemini_error(400, "Invalid content part type: file")
        calls = message.get("tool_calls")
        if calls and not calls[0].get("extra_content", {}).get("google", {}).get("thought_signature"):
            return gemini_error(400, "Function call is missing a thought_signature in functionCall parts.")
    return None


class OpenAIServer(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.requests, self.headers, self.paths = [], [], []
        self.replies = deque()
        self.default = None
        self.models = None
        self.reads_images = True
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients hang up on purpose in these tests."""

    def reply(self, *replies):
        self.replies.extend(replies)

    def answer(self, path, body):
        if not re.search(r"/v\d", path):
            return Raw(b"404 page not found", 404)
        is_anthropic = path.endswith("/v1/messages")
        fault = anthropic_format.fault_in(body) if is_anthropic else _fault_in(body)
        if fault:
            return error(400, f"Invalid request: {fault}.")
        if self.models is not None and body["model"] not in self.models:
            return error(404, f"model '{body['model']}' not found")
        if not self.reads_images and re.search(r'"type": "(image|image_url|input_image)"', json.dumps(body)):
            return error(500, "image input is not supported - hint: you may need to provide the mmproj")
        if refusal := _vendor_refusal(body):
            return refusal
        embedding = path.endswith("/embeddings")
        reply = self.replies.popleft() if self.replies else self.default
        reply = reply(body) if callable(reply) else reply
        if isinstance(reply, Raw):
            return reply
        if embedding:
            vectors = FakeEmbedder(dimensions=body.get("dimensions", 64)).embed(body["input"]).tolist()
            return Raw({"data": [{"index": n, "embedding": vector} for n, vector in enumerate(vectors)][::-1]})
        if reply is None:
            return error(400, "The test queued no reply.")
        if isinstance(reply, str):
            reply = {"content": reply}
        elif isinstance(reply, list) or "function" in reply:
            reply = {"content": None, "tool_calls": reply if isinstance(reply, list) else [reply]}
        message = {key: value for key, value in reply.items() if key not in ("finish_reason", "usage")}
        finish_reason = reply.get("finish_reason", "tool_calls" if "tool_calls" in reply else "stop")
        if is_anthropic:
            whole = anthropic_format.response(body, message, finish_reason, reply.get("usage"))
            return events(*anthropic_format.stream(whole), done=False) if body.get("stream") else Raw(whole)
        if body["model"].startswith("gemini-") and message.get("tool_calls"):
            first, *others = message["tool_calls"]
            message["tool_calls"] = [{"extra_content": {"google": {"thought_signature": "signed"}}, **first}, *others]
        respond = _responses if path.endswith("/responses") else _chat
        return respond(message, finish_reason, reply.get("usage"), body.get("stream"))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        raw = error(404, "Not found.")
        if self.path == "/v1/models" and self.server.models is not None:
            raw = Raw({"data": [{"id": name} for name in self.server.models]})
        self.respond(raw)

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.requests.append(body)
        self.server.headers.append(self.headers)
        self.server.paths.append(self.path)
        self.respond(self.server.answer(self.path.partition("?")[0], body))

    def respond(self, raw):
        self.server.closing.wait(raw.stall)
        content = raw.body if isinstance(raw.body, bytes) else json.dumps(raw.body).encode()
        self.send_response(raw.status)
        for name, value in {
            "content-type": "application/json",
            "content-length": len(content) + raw.cut,
            **raw.headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)
        self.close_connection = raw.cut

    def log_message(self, *_):
        pass
