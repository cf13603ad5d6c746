"""A folder or an agent as an OpenAI-compatible model, for chat front ends and the openai client."""

import asyncio
import json
import logging
import re
import time
import uuid
from collections.abc import AsyncGenerator, Callable, Collection
from contextlib import ExitStack, aclosing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Unpack

from nanochain._core.effects import AsyncStream, call, run_async
from nanochain.agent.react import ReActAgent, stream_for_client
from nanochain.agent.run import Event, Run
from nanochain.answer import Answer, astream_ask
from nanochain.answer.sources import Searchable, as_folder, refuse_read_options
from nanochain.errors import ContextOverflowError, InputError, ModelError, needs_extra
from nanochain.loading.options import ReadKeywords, ReadOptions, takes_read_options
from nanochain.messages import Message, Usage
from nanochain.models.chat import ModelLike, as_model
from nanochain.search.filters import Where, parse_where
from nanochain.search.index import vectorIndex

with suppress(ModuleNotFoundError):  # `asgi` names the missing extra when it is called.
    from starlette.applications import Starlette
    from starlette.exceptions import HTTPException
    from starlette.requests import ClientDisconnect, Request
    from starlette.responses import JSONResponse, Response, StreamingResponse
    from starlette.routing import Route
    from starlette.types import Receive, Scope, Send

    from nanochain._core.web_server import error_body, error_response

MAX_BODY_BYTES = 20_000_000
_SERVER_FAILED = "The server failed. Its log has the cause."
_SOURCE_LINES = re.compile(r"\n\n\[1\] [^\n]+(\n\[\d+\] [^\n]+)*\s*\Z")

logger = logging.getLogger(__name__)


@takes_read_options
def asgi(
    source_or_agent: Searchable | ReActAgent,
    *,
    model: ModelLike = None,
    context: Callable[[Any], Any] | None = None,
    where: Where | Callable[[Any], Any] | None = None,
    name: str = "nanochain",
    origins: Collection[str] = (),
    **options: Unpack[ReadKeywords],
) -> "Starlette":
    """Make an ASGI app that serves `/v1/models` and `/v1/chat/completions`. It needs the `server` extra.

    Args:
        source_or_agent: A folder, a file, a URL or a `vectorIndex` to answer from, or an agent to run.
        model: The model that writes the answers. An agent has its own.
        context: Called with each Starlette request, sync or async. It returns the user, or None to refuse with 401.
            An agent's tools get the user as their context.
        where: A filter, or a function from the user to their filter.
        name: The model's name, as clients list it.
        origins: The web pages that may call it, such as "https://chat.example.com". By default, none.
        **options: The read options, for a folder or a file.

    Raises:
        InputError: The options do not fit the source.
    """
    with needs_extra("server", "Serving an OpenAI-compatible endpoint"):
        import nanochain._core.web_server  # noqa: F401

    if callable(where) and context is None:
        raise InputError("A function as where= is given the user, so pass context= to say who that is.")
    source = source_or_agent
    if isinstance(source, ReActAgent):
        if model is not None or where is not None or options:
            raise InputError("An agent has its own model and documents. Give where= to its index.as_tools().")
    elif isinstance(source, vectorIndex):
        refuse_read_options(ReadOptions(**options))
    else:
        source = as_folder(source, ReadOptions(**options), ExitStack())  # It stays open for as long as the app.
    if model is not None:
        model = as_model(model)
    if not callable(where):
        parse_where(where)

    endpoint = _Endpoint(source, model, context, where, name, list(origins))
    routes = [
        Route("/v1/models", endpoint.list_models),
        Route("/v1/chat/completions", endpoint.complete, methods=["POST"]),
    ]
    handlers = dict.fromkeys([HTTPException, ClientDisconnect, 500], _respond_to_error)
    return Starlette(routes=routes, exception_handlers=handlers)


@dataclass
class _Endpoint:
    """The two routes: who is asking, and what they ask. The fields are the arguments of `asgi`."""

    source: Searchable | ReActAgent
    model: ModelLike
    context: Callable[[Any], Any] | None
    where: Any
    name: str
    origins: list[str]

    async def list_models(self, request: "Request") -> Any:
        await self._user_of(request)
        listed = {"id": self.name, "object": "model", "created": int(time.time()), "owned_by": "nanochain"}
        return JSONResponse({"object": "list", "data": [listed]})

    async def complete(self, request: "Request") -> Any:
        data = await _read_body(request)  # First, so that `context` cannot read a body past the limit.
        user = await self._user_of(request)
        where = await self._filter_for(user)
        events: AsyncStream[Event, Any]
        try:
            body = _parse_body(data)
            *history, question = _read_messages(body.get("messages"))
            if isinstance(self.source, ReActAgent):
                events = stream_for_client(
                    self.source,
                    question.content,
                    history=history,
                    context=user,
                    attachments=question.attachments,
                    pieces=bool(body.get("stream")),
                )
            elif question.attachments:
                raise InputError("This model answers from its own documents, and takes no images or files.")
            else:
                events = astream_ask(question.content, self.source, model=self.model, where=where, history=history)
        except InputError as error:
            raise HTTPException(400, str(error)) from None
        return _Completion(events, self.name, body)

    async def _user_of(self, request: "Request") -> Any:
        if request.headers.get("origin") not in (None, *self.origins):
            raise HTTPException(403, "Requests from web pages are refused.")
        if self.context is None:
            return None
        user = await run_async(call(partial(self.context, request)))
        if user is None or user is False:
            raise HTTPException(401, "The key is missing or wrong.")
        return user

    async def _filter_for(self, user: Any) -> Any:
        if not callable(self.where):
            return self.where
        where = await run_async(call(partial(self.where, user)))
        if where is None:  # A forgotten `return` must not open every document.
            raise InputError("The where= function returned None. Return a filter, or {} to allow every document.")
        parse_where(where)
        return where


async def _read_body(request: "Request") -> bytes:
    data = bytearray()
    async for chunk in request.stream():
        data += chunk
        if len(data) > MAX_BODY_BYTES:
            raise HTTPException(413, f"The request is over the limit of {MAX_BODY_BYTES:,} bytes. Start a new chat.")
    return bytes(data)


def _parse_body(data: bytes) -> dict[str, Any]:
    """The request's JSON. Settings such as `temperature` and `tools` are the server's to choose, and are ignored."""
    try:
        body = json.loads(data)
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise InputError("The body must be a JSON object.")
    if body.get("n") not in (None, 1) or body.get("response_format") not in (None, {"type": "text"}):
        raise InputError("This model gives one reply, as text. Leave out n and response_format.")
    return body


def _read_messages(items: object) -> list[Message]:
    """What was said, ending with the question. Calls and results are left out, since the client ran none of ours."""
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise InputError("messages must be a list of objects, each with a role and content.")
    items = sorted(items, key=lambda item: item.get("role") not in ("system", "developer"))  # Some send these last.
    if not items or items[-1].get("role") != "user" or not items[-1].get("content"):
        raise InputError("The last of the messages must be the user's question.")
    messages = []
    for item in items:
        if item.get("role") in ("tool", "function") or not item.get("content"):
            continue
        message = Message.from_dict({"role": item.get("role"), "content": item["content"]})
        if message.role == "assistant":
            message = Message("assistant", _SOURCE_LINES.sub("", message.content))
        messages.append(message)
    return messages


class _Completion:
    """The response to one request, whole or streamed. The run stops if the client hangs up."""

    def __init__(self, events: AsyncStream[Event, Any], name: str, body: dict[str, Any]) -> None:
        self._events = events
        self._body = body
        self._heading = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": name}
        self._run = Run("")

    async def __call__(self, scope: "Scope", receive: "Receive", send: "Send") -> None:
        async def wait_for_hangup() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            responding.cancel()

        async with asyncio.TaskGroup() as tasks:
            responding = tasks.create_task(self._respond(scope, receive, send))
            watching = tasks.create_task(wait_for_hangup())
            responding.add_done_callback(lambda _: watching.cancel())

    async def _respond(self, scope: "Scope", receive: "Receive", send: "Send") -> None:
        async with aclosing(self._pieces()) as pieces:
            try:
                if self._body.get("stream"):
                    first = await anext(pieces)  # Until then, a failure can still have its own status.
                    headers = {"cache-control": "no-cache", "x-accel-buffering": "no"}
                    stream = StreamingResponse(self._chunks(first, pieces), 200, headers, "text/event-stream")
                    await stream.stream_response(send)
                    return
                async for _ in pieces:
                    pass
                response = Response(json.dumps(self._whole()), media_type="application/json")
            except Exception as error:
                response = error_response(*_explain(error))
        await response(scope, receive, send)

    async def _pieces(self) -> AsyncGenerator[str, None]:
        """The text as it is written, and then its sources."""
        written = ""
        async with self._events:
            async for event in self._events:
                if event.agent is not None:
                    continue
                if event.type == "text":
                    written += event.text
                    yield event.text
                elif event.type == "tool_call" and written:
                    yield "" if written.endswith("\n") else "\n\n"
                    written = ""
                elif event.type == "notice":
                    logger.warning("%s", event.text)
                elif event.run is not None:
                    self._run = event.run
        if self._run.stop_reason not in ("answer", "length") and written.strip() != self._run.text.strip():
            yield "\n\n" * bool(written) + self._run.text
        yield self._ending()

    def _ending(self) -> str:
        """What an answer's reader should know, and last its sources. A file's name must not act as Markdown."""
        result = self._events.result
        if not isinstance(result, Answer):  # An agent's notices are for whoever runs the server.
            result = Answer(self._run.text, self._run.citations, unverified=self._run.unverified)
        paragraphs = [_as_plain_markdown(note) for note in [*result.notices, result.caution()] if note]
        sources = [line.split(" ", 1) for line in result.sources().splitlines()]
        paragraphs.append("\n".join(f"{mark} {_as_plain_markdown(place)}" for mark, place in sources))
        return "".join(f"\n\n{paragraph}" for paragraph in paragraphs if paragraph)

    def _whole(self) -> dict[str, Any]:
        message = {"role": "assistant", "content": self._run.text + self._ending()}
        choice = {"index": 0, "message": message, "finish_reason": self._finish_reason()}
        return {**self._heading, "object": "chat.completion", "choices": [choice], "usage": _usage(self._run.usage)}

    async def _chunks(self, first: str, pieces: AsyncGenerator[str, None]) -> AsyncGenerator[str, None]:
        def event(**fields: object) -> str:
            return f"data: {json.dumps({**self._heading, 'object': 'chat.completion.chunk', **fields})}\n\n"

        def delta(finish_reason: str | None = None, **fields: str) -> str:
            return event(choices=[{"index": 0, "delta": fields, "finish_reason": finish_reason}])

        yield delta(role="assistant", content=first)
        try:
            async for piece in pieces:
                yield delta(content=piece)
        except Exception as error:
            yield f"data: {json.dumps(error_body(*_explain(error)))}\n\n"
            return
        yield delta(self._finish_reason())
        options = self._body.get("stream_options")
        if isinstance(options, dict) and options.get("include_usage"):
            yield event(choices=[], usage=_usage(self._run.usage))
        yield "data: [DONE]\n\n"

    def _finish_reason(self) -> str:
        return "length" if self._run.stop_reason == "length" else "stop"


def _as_plain_markdown(text: str) -> str:
    return re.sub(r"[\\`*\[\]<]", r"\\\g<0>", text)


def _usage(usage: Usage) -> dict[str, Any]:
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


def _explain(error: Exception) -> tuple[int, str, str | None]:
    """Log a run's failure, and give the client's status, message and code. The details may name the server's files."""
    logger.error("A request failed.", exc_info=error)
    if isinstance(error, ContextOverflowError):
        return 400, "The conversation is longer than the model's context. Start a new chat.", "context_length_exceeded"
    if isinstance(error, ModelError) and error.status == 429:
        return 429, "The model behind this server is busy. Try again later.", "rate_limit_exceeded"
    if isinstance(error, ModelError):
        return 502, "The model behind this server failed. The server's log has the cause.", None
    return 500, _SERVER_FAILED, None


async def _respond_to_error(request: "Request", error: Exception) -> Any:
    if isinstance(error, HTTPException):
        return error_response(error.status_code, str(error.detail))
    return error_response(500, _SERVER_FAILED)
