"""`ChatModel`: one chat model, called in any of four ways."""

import os
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

from nanochain._core.effects import AsyncStream, Steps, Stream, Wait, relay, run_async, run_sync, settle
from nanochain.errors import ContextOverflowError, InputError, ModelError, ToolsRefusedError
from nanochain.messages import Call, Message, Prompt, Reply, Request, Usage, as_messages
from nanochain.models.cache import ReplyCache, cache_key
from nanochain.models.output import OUTPUT_PROMPT, OUTPUT_RETRIES, Output
from nanochain.models.providers import chat_completions, responses
from nanochain.models.providers.endpoint import MAX_RETRIES, TIMEOUT, ambient, find_endpoint
from nanochain.models.providers.parameters import refused_parameters, substituted
from nanochain.models.providers.transport import Transport
from nanochain.models.providers.wire import Json, ToolCodec
from nanochain.models.visible_text import VisibleText, visible_text
from nanochain.tools.tool import ToolLike, tools_by_name

DEFAULT_MODEL = "gpt-6-luna"
_FORMATS = {"chat": chat_completions, "responses": responses}
# Callers change course after these, so a replay needs them too. A live run asks again.
_REFUSALS = {error.__name__: error for error in (ContextOverflowError, ToolsRefusedError)}
_LENGTH_SETTINGS = {"max_tokens", "max_completion_tokens", "max_output_tokens"}


class Options(TypedDict, total=False):
    tools: Iterable[ToolLike]
    output: Any  # a type for Reply.parsed, such as a pydantic model
    stop: str | Sequence[str] | None
    on_text: Callable[[str], object] | None  # streams the reply, and is given each piece


class ChatModel:
    """A model on OpenAI or any compatible server. `settings`, such as temperature, are sent as given."""

    def __init__(
        self,
        name: str | None = None,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        api: Literal["chat", "responses"] | None = None,
        on_call: Callable[[Call], object] | None = None,
        cache: str | Path | None = None,
        replay: bool = False,
        timeout: float = TIMEOUT,
        max_retries: int = MAX_RETRIES,
        extra_headers: dict[str, str] | None = None,
        output_prompt: str = OUTPUT_PROMPT,
        **settings: Any,
    ) -> None:
        if api not in (None, *_FORMATS):
            raise InputError(f'api must be "chat" or "responses", not {api!r}.')
        if replay and cache is None:
            raise InputError("replay=True needs cache=, the file that holds the recorded replies.")
        self._name = name or settings.pop("model", None)
        self._base_url, self._api_key, self._api = base_url and str(base_url), api_key, api
        self._cache = ReplyCache(cache) if cache is not None else None
        self._replay = replay
        self._transport = Transport(timeout, max_retries, extra_headers)
        self._stop = _as_stops(settings.pop("stop", None))
        settings |= settings.pop("extra_body", None) or {}
        self.settings = {key: value for key, value in settings.items() if value is not None}
        self.on_call = on_call
        self.output_prompt = output_prompt

    @property
    def name(self) -> str:
        return self._name or os.environ.get("NANOCHAIN_MODEL") or DEFAULT_MODEL

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def complete(self, prompt_or_messages: Prompt, **options: Unpack[Options]) -> Reply:
        """The model's reply. An empty one raises ModelError, as does one cut off by a limit you did not set."""
        return run_sync(self.steps(prompt_or_messages, **options))

    async def acomplete(self, prompt_or_messages: Prompt, **options: Unpack[Options]) -> Reply:
        return await run_async(self.steps(prompt_or_messages, **options))

    def stream(self, prompt_or_messages: Prompt, **options: Unpack[Options]) -> Stream[str, Reply]:
        """The reply's text, piece by piece. Afterwards the stream's `.result` is the Reply."""
        return Stream(self.steps(prompt_or_messages, stream=True, **options))

    def astream(self, prompt_or_messages: Prompt, **options: Unpack[Options]) -> AsyncStream[str, Reply]:
        return AsyncStream(self.steps(prompt_or_messages, stream=True, **options))

    def steps(
        self,
        prompt: Prompt,
        *,
        tools: Iterable[ToolLike] = (),
        output: Any = None,
        stop: str | Sequence[str] | None = None,
        on_text: Callable[[str], object] | None = None,
        stream: bool = False,
    ) -> Steps[Reply]:
        """A usable reply, for either driver."""
        messages, offered = as_messages(prompt), list(tools_by_name(tools).values())
        wanted = None if output is None else Output(output, self.output_prompt)
        if wanted:
            messages = _with_instruction(messages, wanted.instruction)
        usage = Usage()

        def hand_over(text: str) -> Steps[None]:
            yield from settle(on_text and on_text(text))
            yield text

        for _ in range(1 + OUTPUT_RETRIES):
            request = Request(messages, offered, wanted.schema if wanted else None, _as_stops(stop))
            work = self.exchange(request, stream or bool(on_text))
            reply = yield from relay(work, hand_over) if on_text else work
            require_usable(reply, may_be_cut=not wanted and bool(self.settings.keys() & _LENGTH_SETTINGS))
            usage += reply.usage
            try:
                parsed = wanted.parse(reply.text) if wanted and not reply.tool_calls else None
                return replace(reply, usage=usage, parsed=parsed)
            except InputError as error:
                problem = str(error)
                messages = [*messages, reply.message, Message("user", problem)]
        yield from self.forget(request)
        raise ModelError(
            f"No valid result after {1 + OUTPUT_RETRIES} tries. {problem} Try a simpler type or a stronger model."
        )

    def exchange(self, request: Request, stream: bool = False) -> Steps[Reply]:
        """One request and its reply, even an empty or cut one. With `stream`, yields the text on the way."""
        request = replace(request, stop=self._stop) if self._stop and not request.stop else request
        cache, settings, key = self._cache, self._settings(), self._key(request)
        reply: Reply | None = (yield Wait(lambda: cache.get(key))) if cache else None
        if reply and reply.finish_reason not in _REFUSALS:
            yield from self._report(Call(describe(request, settings), None, reply, 0.0, cached=True))
            if stream and reply.text:
                yield reply.text
            return reply
        if reply and self._replay:
            raise _REFUSALS[reply.finish_reason](reply.text)
        if cache and self._replay:
            raise ModelError(
                f"The cache {cache.path} has no reply to this request, which ends "
                f"{request.messages[-1].content[-80:]!r}. Run once without replay=True to record it."
            )
        visible, shown = VisibleText(request.stop), []

        def show(piece: str) -> Steps[None]:
            if text := visible.add(piece):
                shown.append(text)
                yield text

        try:
            fresh = yield from relay(self._send(request, settings, stream), show)
        except (ContextOverflowError, ToolsRefusedError) as error:
            if cache:
                yield Wait(
                    partial(cache.put, key, Reply(Message("assistant", str(error)), Usage(), type(error).__name__))
                )
            raise
        if stream and (rest := fresh.text[sum(map(len, shown)) :]):
            yield rest
        if cache and not (fresh.cut_off or fresh.is_empty):
            yield Wait(lambda: cache.put(key, fresh))
        return fresh

    def forget(self, request: Request) -> Steps[None]:
        """Drop a useless reply from the cache, so that a rerun asks again."""
        if self._cache and not self._replay:
            yield Wait(partial(self._cache.drop, self._key(request)))

    def _settings(self) -> Json:
        return {"model": self.name, **self.settings}

    def _key(self, request: Request) -> str:
        return cache_key(replace(request, stop=request.stop or self._stop), self._settings()) if self._cache else ""

    def _send(self, request: Request, settings: Json, stream: bool) -> Steps[Reply]:
        endpoint = find_endpoint(self._base_url, self._api_key)
        api = self._api or ("responses" if endpoint.is_openai else "chat")
        wire, codec, provider = _FORMATS[api], ToolCodec(request), f"{api} {endpoint.host}"
        body = wire.build(request, settings, codec, provider, stream)
        if not request.tools:
            body = {key: value for key, value in body.items() if key not in ("tool_choice", "parallel_tool_calls")}
        while True:
            body = substituted(body, endpoint.refused)
            started, response = time.perf_counter(), None
            try:
                if stream:
                    response = yield from self._transport.stream(endpoint, wire.PATH, body, wire.Assembler())
                else:
                    response = yield from self._transport.fetch(endpoint, wire.PATH, body)
                reply = tidied(wire.parse(response, codec, provider), request.stop)
            except (ModelError, AttributeError, LookupError, TypeError, ValueError) as cause:
                error = cause if isinstance(cause, ModelError) else _malformed(str(endpoint), api, cause)
                yield from self._report(Call(body, response, None, time.perf_counter() - started, error=error))
                if not (refused := refused_parameters(error, body)):
                    raise error from None
                endpoint.refused |= refused
            else:
                yield from self._report(Call(body, response, reply, time.perf_counter() - started))
                return reply

    def _report(self, call: Call) -> Steps[None]:
        if self.on_call:
            yield from settle(self.on_call(call))


def get_API_Response(
    prompt: str,
    system_prompt: str = "You are a helpful assistant",
    stop: str | Sequence[str] | None = None,
    *,
    model: ChatModel | str | None = None,
) -> str:
    """The model's whole answer to one prompt, stripped."""
    system = [Message("system", system_prompt)] if system_prompt else []
    reply = run_sync(as_model(model).steps([*system, Message("user", prompt)], stop=stop))
    require_usable(reply, may_be_cut=False)
    return reply.text.strip()


def as_model(model: ChatModel | str | None) -> ChatModel:
    if isinstance(model, ChatModel):
        return model
    if not isinstance(model, str | None):
        raise InputError(f"model= takes a model's name or a ChatModel, not a {type(model).__name__}.")
    return ChatModel(model)


def model_is_configured() -> bool:
    """Whether a call with `model=None` has somewhere to go."""
    return bool(ambient("api_key", "OPENAI_API_KEY") or ambient("base_url", "OPENAI_BASE_URL"))


def require_usable(reply: Reply, *, may_be_cut: bool) -> None:
    if reply.finish_reason == "content_filter":
        raise ModelError("The provider's content filter cut off the reply. Reword the request.")
    if reply.cut_off and (reply.is_empty or not may_be_cut):
        raise ModelError(
            "The reply was cut off at the model's length limit, which counts its reasoning too. "
            "Raise max_tokens, or send less text."
        )
    if reply.is_empty:
        raise ModelError("The model gave an empty reply. Try again, reword the prompt, or use another model.")


def tidied(reply: Reply, stop: Sequence[str]) -> Reply:
    """The reply without reasoning, and cut at the first stop sequence, which not every server applies."""
    text, stopped = visible_text(reply.text, stop)
    if text == reply.text:
        return reply
    kept = reply.message.provider_data if reply.tool_calls else {}
    message = replace(reply.message, content=text, provider_data=kept)
    return replace(reply, message=message, finish_reason="stop" if stopped else reply.finish_reason)


def describe(request: Request, settings: Json) -> Json:
    """The body that would have been sent, for `on_call`, when no server is asked."""
    return chat_completions.build(request, settings, ToolCodec(request), "", False)


def _as_stops(stop: str | Sequence[str] | None) -> list[str]:
    return [each for each in ([stop] if isinstance(stop, str) else stop or ()) if each]


def _with_instruction(messages: list[Message], instruction: str) -> list[Message]:
    if messages[0].role == "system":  # Many chat templates take only one system message.
        return [Message("system", f"{messages[0].content}\n\n{instruction}"), *messages[1:]]
    return [Message("system", instruction), *messages]


def _malformed(endpoint: str, api: str, cause: Exception) -> ModelError:
    return ModelError(
        f"{endpoint} sent a reply that does not follow the {api} API ({type(cause).__name__}: {cause}). "
        "Check base_url and api."
    )
