"""`ChatModel`, and the two functions behind every call of one.

`get_reply` turns a prompt into a request, and asks until the reply is usable. `send_request` sends one request,
through the cache, the provider and the fallback. Both are generators, for a sync or an async driver.
"""

import inspect
import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Union

from pydantic_core import from_json

from nanochain._core.effects import AsyncStream, Steps, Stream, StreamSteps, relay, run_async, run_sync, settle, wait
from nanochain._core.secrets import names_a_credential
from nanochain._core.tool_definition import ToolLike, define_tools
from nanochain.errors import (
    ContextOverflowError,
    InputError,
    ModelError,
    ToolsRefusedError,
    printable,
    refuse_langchain,
)
from nanochain.messages import AttachmentLike, Call, Message, Prompt, Reply, Request, Usage, as_attachments, as_messages
from nanochain.models.batch import Batch, run_batch
from nanochain.models.cache import CacheKey, ReplyCache
from nanochain.models.images import ask_with_attachments
from nanochain.models.output import OUTPUT_PROMPT, OUTPUT_RETRIES, Output, OutputType, T
from nanochain.models.providers import chat_completions
from nanochain.models.providers.base import BaseProvider, CustomProvider, Identity, Provider, held_models
from nanochain.models.providers.codec import LENGTH_SETTINGS, Codec, encode_json
from nanochain.models.providers.endpoint import MAX_RETRIES, TIMEOUT, ApiKey, Endpoint, ambient
from nanochain.models.providers.refusals import model_error
from nanochain.models.providers.remote import Api, RemoteProvider, choose_model
from nanochain.models.replies import SHOWED_REASONING, VisibleText, cleaned, require_usable
from nanochain.tracing import traced_chat

if TYPE_CHECKING:
    import httpx2

DEFAULT_MODEL = "gpt-6-luna"
_RETRY_WAIT_WITH_FALLBACK = 5.0
_LISTING_TIMEOUT = 10.0
_CALL_OPTIONS = ["attachments", "output", "on_text", "concurrency"]
_COMMON_SETTINGS = [*LENGTH_SETTINGS, "temperature", "reasoning_effort", "frequency_penalty", "presence_penalty"]
# What to use for other libraries' options, which a server would ignore or refuse
_INSTEAD = {
    "base_url=": ("api_base", "openai_api_base", "azure_endpoint"),
    'extra_query={"api-version": ...}': ("api_version",),
    "extra_headers=": ("headers",),
    "OPENAI_ORG_ID or OPENAI_PROJECT_ID": ("organization", "project"),
    "http_client=": ("proxy", "client"),
    "the first argument": ("model_name", "messages", "input"),
    "extra_body=": ("model_kwargs",),
    "timeout=": ("request_timeout",),
    "the stream method": ("stream", "streaming"),
    "attachments=": ("images",),
}

ModelLike: TypeAlias = Union["ChatModel", Provider, str, None]
Tools = Iterable[ToolLike]
StopText = str | Sequence[str] | None
OnText = Callable[[str], object] | None


class ChatModel:
    """A model on OpenAI, Anthropic, any compatible server, or a provider of your own.

    Args:
        name: The model's name. By default `$NANOCHAIN_MODEL`, or else "gpt-6-luna". A server that lacks that model
            and has only one other gets that one.
        provider: An object with `complete(request)`, which answers in place of a server.
        base_url: The server. By default `openai.base_url`, `$OPENAI_BASE_URL`, or else OpenAI.
        api_key: The key, or a function, sync or async, that is asked for it before each request. By default
            `openai.api_key` or `$OPENAI_API_KEY`, which are never sent to another `base_url`.
        api: "chat", "responses" or "anthropic". By default Responses for OpenAI and Chat Completions elsewhere.
            With "anthropic", the defaults come from `$ANTHROPIC_BASE_URL` and `$ANTHROPIC_API_KEY`.
        fallback: The model that answers when this one is down. A name means another model on the same server.
        on_call: Called with a `Call` after each request.
        cache: A file that records replies, so that a repeated request is not sent again.
        replay: Give only replies from `cache`, and never ask the server.
        timeout: How many seconds the server may stay silent.
        max_retries: How often to try again after a 408, 409, 429, 5xx, timeout or lost connection.
        extra_headers: Headers for every request. `default_headers` means the same.
        extra_query: Query parameters for every request. `default_query` means the same.
        http_client: An `httpx2.Client` or `AsyncClient`, for a proxy or your own certificates. You close it.
        detect_truncation: Treat a reply as an overflow if the server counts far fewer tokens than it was sent.
        output_prompt: The words that introduce the schema of `output=`.
        **settings: Sent with every request, such as `temperature` or `max_tokens`.

    Raises:
        InputError: An option is not valid, or is unknown and cannot be sent.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        provider: Provider | None = None,
        base_url: str | None = None,
        api_key: ApiKey = None,
        api: Api | None = None,
        fallback: ModelLike = None,
        on_call: Callable[[Call], object] | None = None,
        cache: str | Path | None = None,
        replay: bool = False,
        timeout: float = TIMEOUT,
        max_retries: int = MAX_RETRIES,
        extra_headers: Mapping[str, str] | None = None,
        extra_query: Mapping[str, object] | None = None,
        http_client: "httpx2.Client | httpx2.AsyncClient | None" = None,
        detect_truncation: bool = True,
        output_prompt: str = OUTPUT_PROMPT,
        **settings: Any,
    ) -> None:
        self._name = name or settings.pop("model", None)
        if not isinstance(self._name, str | None):
            refuse_langchain(name)
            raise InputError(f"A model's name is a string, not a {type(name).__name__}. Pass a provider as provider=.")
        if replay and cache is None:
            raise InputError("replay=True needs cache=, the file that holds the recorded replies.")
        if api == "anthropic" and self.name == DEFAULT_MODEL:
            raise InputError('api="anthropic" needs the name of a model, such as "claude-sonnet-5-6".')
        if provider is not None and (base_url or api_key or api or http_client):
            raise InputError("provider= answers in place of a server, so drop base_url, api_key, api and http_client.")
        headers = {**(settings.pop("default_headers", None) or {}), **(extra_headers or {})}
        query = {**(settings.pop("default_query", None) or {}), **(extra_query or {})}
        self.on_call = on_call
        self.output_prompt = output_prompt
        self._stop = as_stops(settings.pop("stop", None))
        self.settings = merged_settings({}, checked_settings(settings))
        self._cache = None if cache is None else ReplyCache(cache, replay)

        sdk = "anthropic" if api == "anthropic" else "openai"
        endpoint = Endpoint(base_url, api_key, timeout, max_retries, headers, query, http_client, sdk)
        if isinstance(fallback, str):
            same_server = provider or RemoteProvider(replace(endpoint), api, detect_truncation, None)
            fallback = ChatModel(fallback, provider=same_server, on_call=on_call, extra_body=self.settings)
        self.fallback: ChatModel | None = None
        if fallback is not None:
            self.fallback = as_model(fallback)
            endpoint.max_retry_wait = _RETRY_WAIT_WITH_FALLBACK
        if provider is None:
            default_name = None if self._name or os.environ.get("NANOCHAIN_MODEL") else DEFAULT_MODEL
            provider = RemoteProvider(endpoint, api, detect_truncation, default_name)
        self.provider = provider
        self._provider = provider if isinstance(provider, BaseProvider) else CustomProvider(provider)
        self._tool_refusals: dict[str, str] = {}  # What the server said, by the model's name
        self._image_refusals: set[str] = set()

    @property
    def name(self) -> str:
        """The model's name."""
        return self._name or os.environ.get("NANOCHAIN_MODEL") or DEFAULT_MODEL

    @property
    def refuses_tools(self) -> bool:
        """Whether the server has refused native tool calls from this object."""
        return self.name in self._tool_refusals

    @property
    def refuses_images(self) -> bool:
        """Whether the server has said that this model reads no images."""
        return self.name in self._image_refusals

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def complete(
        self,
        prompt_or_messages: Prompt,
        *,
        attachments: Iterable[AttachmentLike] = (),
        tools: Tools = (),
        output: OutputType[T] = None,
        stop: StopText = None,
        on_text: OnText = None,
        **settings: Any,
    ) -> Reply[T]:
        """Return the model's reply.

        Args:
            prompt_or_messages: A string, or a list of `Message`s or of dicts in OpenAI's format.
            attachments: Images and PDFs for the last user message: paths, bytes, URLs or `Attachment`s.
            tools: Tools or functions to offer. Their calls go in `tool_calls`, and are not run.
            output: The type of `parsed`: anything that pydantic validates, or a JSON Schema. An invalid reply goes
                back to the model with the reason, twice at most.
            stop: The reply ends before this text, or the first of these.
            on_text: Called with each piece of the text as it arrives.
            **settings: For this call only, on top of the model's. None unsets one.

        Raises:
            ContextOverflowError: The prompt is too long for the model.
            ModelError: The request failed, or the reply is empty, invalid, or cut off by a limit that you did not set.
        """
        steps = get_reply(self, prompt_or_messages, False, attachments, tools, output, stop, on_text, **settings)
        return run_sync(steps)

    async def acomplete(
        self,
        prompt_or_messages: Prompt,
        *,
        attachments: Iterable[AttachmentLike] = (),
        tools: Tools = (),
        output: OutputType[T] = None,
        stop: StopText = None,
        on_text: OnText = None,
        **settings: Any,
    ) -> Reply[T]:
        """The async form of `complete`, with the same arguments."""
        steps = get_reply(self, prompt_or_messages, False, attachments, tools, output, stop, on_text, **settings)
        return await run_async(steps)

    def stream(
        self,
        prompt_or_messages: Prompt,
        *,
        attachments: Iterable[AttachmentLike] = (),
        tools: Tools = (),
        output: OutputType[T] = None,
        stop: StopText = None,
        on_text: OnText = None,
        **settings: Any,
    ) -> Stream[str, Reply[T]]:
        """Iterate over the reply's text, piece by piece. Afterwards the stream's `result` is the `Reply`.

        It takes the same arguments as `complete`. With `output=`, the text comes once it has been found valid.
        """
        steps = get_reply(self, prompt_or_messages, True, attachments, tools, output, stop, on_text, **settings)
        return Stream(steps)

    def astream(
        self,
        prompt_or_messages: Prompt,
        *,
        attachments: Iterable[AttachmentLike] = (),
        tools: Tools = (),
        output: OutputType[T] = None,
        stop: StopText = None,
        on_text: OnText = None,
        **settings: Any,
    ) -> AsyncStream[str, Reply[T]]:
        """The async form of `stream`, with the same arguments."""
        steps = get_reply(self, prompt_or_messages, True, attachments, tools, output, stop, on_text, **settings)
        return AsyncStream(steps)

    def map(
        self, prompts: Iterable[Prompt], *, output: OutputType[T] = None, concurrency: int = 16, **settings: Any
    ) -> Batch[T]:
        """Complete many prompts at once. With `cache=`, a rerun asks only for those that have no reply yet.

        Args:
            prompts: Each is a string or a list of messages.
            output: The type of each reply's `parsed`.
            concurrency: How many requests may be in flight.
            **settings: Any other arguments of `complete`, for every prompt.

        Returns:
            A list of a `Reply` or a `ModelError` for each prompt, in order, with `usage` and `failed`.
        """
        return run_sync(self._map(prompts, concurrency, {"output": output, **settings}))

    async def amap(
        self, prompts: Iterable[Prompt], *, output: OutputType[T] = None, concurrency: int = 16, **settings: Any
    ) -> Batch[T]:
        """The async form of `map`, with the same arguments."""
        return await run_async(self._map(prompts, concurrency, {"output": output, **settings}))

    def _map(self, prompts: Iterable[Prompt], concurrency: int, options: dict[str, Any]) -> Steps[Batch[Any]]:
        if isinstance(prompts, str):
            raise InputError("map takes a list of prompts. For one prompt, use complete.")
        # Every prompt shares these, so each file is read and each schema built only once.
        options["attachments"] = as_attachments(options.get("attachments") or ())
        options["tools"] = define_tools(options.get("tools", ()))
        jobs = [partial(get_reply, self, as_messages(prompt), False, **options) for prompt in prompts]
        return Batch((yield from run_batch(jobs, concurrency)))


def get_API_Response(
    prompt: str, system_prompt: str = "You are a helpful assistant", stop: StopText = None, *, model: ModelLike = None
) -> str:
    """Return the model's whole answer to one prompt, stripped.

    Args:
        prompt: The user's message.
        system_prompt: The system message, or "" for none.
        stop: The answer ends before this text, or the first of these.
        model: A name, a `ChatModel` or a provider.

    Raises:
        ModelError: The request failed, or the answer is empty or cut off.
    """
    messages = [Message("user", prompt)]
    if system_prompt:
        messages.insert(0, Message("system", system_prompt))
    reply = run_sync(get_reply(as_model(model), messages, stop=stop))
    require_usable(reply, may_be_cut=False)
    return reply.text.strip()


def as_model(model: ModelLike) -> ChatModel:
    """Turn what a caller gave as `model=` into a ChatModel."""
    if isinstance(model, ChatModel):
        return model
    if isinstance(model, str | None):
        return ChatModel(model)
    if isinstance(model, Provider):
        return ChatModel(type(model).__name__, provider=model)
    refuse_langchain(model)
    raise InputError(f"model= takes a model's name, a ChatModel or a provider, not a {type(model).__name__}.")


def model_is_configured() -> bool:
    """Whether a call with `model=None` has somewhere to go."""
    return bool(ambient("openai", "API_KEY", "api_key") or ambient("openai", "BASE_URL", "base_url"))


def find_default_model() -> str:
    """The name of the model that `model=None` will reach, asked of the server now if that is not OpenAI.

    Raises:
        ModelError: The server has several models, and none is the default. The message lists them.
    """
    endpoint = Endpoint(timeout=_LISTING_TIMEOUT)
    if os.environ.get("NANOCHAIN_MODEL") or endpoint.connection().is_official:
        return ChatModel().name
    return run_sync(choose_model(endpoint, DEFAULT_MODEL))


def get_reply(
    model: ChatModel,
    prompt: Prompt | Request,
    stream: bool = False,
    /,
    attachments: Iterable[AttachmentLike] = (),
    tools: Tools = (),
    output: Any = None,
    stop: StopText = None,
    on_text: OnText = None,
    **settings: Any,
) -> StreamSteps[str, Reply]:
    """Check the arguments of `ChatModel.complete` now, and return the steps that get a usable reply.

    With `stream`, they yield its text on the way.
    """
    kind = None if output is None else Output.of(output, model.output_prompt)
    if isinstance(prompt, Request):  # A model can serve as another's provider.
        request = prompt
    else:
        messages = as_messages(prompt)
        if attachments:
            messages = _with_attachments(messages, attachments)
        request = Request(messages, define_tools(tools), stop=as_stops(stop), settings=checked_settings(settings))
    stream = stream or on_text is not None
    steps = _valid_reply(model, request, stream, kind) if kind else _usable_reply(model, request, stream)
    return steps if on_text is None else _passing_text_to(on_text, steps)


def _with_attachments(messages: list[Message], sources: Iterable[AttachmentLike]) -> list[Message]:
    attachments = as_attachments(sources)
    last = messages[-1]
    if last.role != "user":
        return [*messages, Message("user", attachments=attachments)]
    return [*messages[:-1], replace(last, attachments=(*last.attachments, *attachments))]


def _usable_reply(model: ChatModel, request: Request, stream: bool) -> StreamSteps[str, Reply]:
    reply = yield from send_request(model, request, stream)
    settings = merged_settings(model.settings, request.settings)
    require_usable(reply, may_be_cut=not LENGTH_SETTINGS.isdisjoint(settings))
    return reply


def _valid_reply(model: ChatModel, request: Request, stream: bool, output: Output) -> StreamSteps[str, Reply]:
    """Ask for a typed result, and send an invalid one back with the reason. A stream gets only valid text."""
    messages = [Message("system", output.instruction), *request.messages]
    if messages[1].role == "system":  # Many chat templates take only one system message.
        messages[:2] = [Message("system", f"{messages[1].content}\n\n{output.instruction}")]
    usage = Usage()
    for _ in range(1 + OUTPUT_RETRIES):
        request = replace(request, messages=messages, output_schema=output.schema)
        try:
            reply = yield from send_request(model, request)
            require_usable(reply, may_be_cut=False)
        except ModelError as error:
            error.usage = usage + error.usage
            raise
        usage += reply.usage
        try:
            parsed = None if reply.tool_calls else output.parse(reply.text)
        except InputError as error:
            messages = [*messages, reply.message, Message("user", str(error))]
            continue
        if stream and reply.text:
            yield reply.text
        return replace(reply, parsed=parsed, usage=usage)

    yield from forget_reply(model, request)
    failure = f"No valid result after {1 + OUTPUT_RETRIES} tries. {printable(messages[-1].content)}"
    raise model_error(f"{failure} Try a simpler type or a stronger model.", usage=usage)


class _CallbackFailed(BaseException):
    """Carries an error in `on_text` past the handlers that would take it for the model's."""


def _passing_text_to(on_text: Callable[[str], object], steps: StreamSteps[str, Reply]) -> StreamSteps[str, Reply]:
    def hand_over(text: str) -> StreamSteps[str, None]:
        try:
            yield from settle(on_text(text))
        except Exception as error:
            raise _CallbackFailed(error) from None
        yield text

    try:
        return (yield from relay(steps, hand_over))
    except _CallbackFailed as failure:
        [error] = failure.args
    raise error


def send_request(model: ChatModel, request: Request, stream: bool = False) -> StreamSteps[str, Reply]:
    """Send one request, and return its reply, even an empty or cut one. With `stream`, yield its text on the way.

    Raises:
        ModelError: The request failed. Its `usage` is what that cost.
    """
    given, request = request, _with_defaults(model, request)
    cache = model._cache
    recorded = None
    if cache:
        key = CacheKey(request, _identity(model))
        recorded, by_fallback = yield from wait(partial(cache.look_up, key, request))
        # A fallback's recorded reply stands in only while this model is still down.
        if recorded and (cache.replay or not by_fallback):
            return (yield from _play_back(model, recorded, request, stream))

    if request.budget_limit is not None:  # This differs from run to run, so it is no part of the cache's key.
        request = replace(request, settings=merged_settings(request.settings, {"max_tokens": request.budget_limit}))
    shown: list[str] = []
    ask = partial(_ask_provider, model, stream, shown)
    if [message for message in request.messages if message.attachments]:
        steps = ask_with_attachments(ask, request, model._image_refusals, shown)
    else:
        steps = ask(request)
    by_fallback = False
    try:
        reply = yield from traced_chat(steps, request, model._provider.vendor)
    except (ContextOverflowError, ToolsRefusedError) as error:
        if cache:
            yield from wait(partial(cache.record, key, error))
        raise
    except (ModelError, ConnectionError, TimeoutError) as error:
        if model.fallback is None or shown or not _is_outage(error):
            raise
        if recorded:
            return (yield from _play_back(model, recorded, request, stream))
        reply = yield from _ask_fallback(model.fallback, _for_fallback(model, given), stream, request.model, error)
        by_fallback = True
    if cache and not (reply.cut_off or reply.is_empty):
        yield from wait(partial(cache.record, key, reply, by_fallback))
    return reply


def forget_reply(model: ChatModel, request: Request) -> Steps[None]:
    """Drop a useless reply from the cache, so that a rerun asks again."""
    if model._cache:
        yield from wait(partial(model._cache.forget, CacheKey(_with_defaults(model, request), _identity(model))))
    if model.fallback:
        yield from forget_reply(model.fallback, _for_fallback(model, request))


def _ask_provider(model: ChatModel, stream: bool, shown: list[str], request: Request) -> StreamSteps[str, Reply]:
    """Ask the provider, and report to `on_call`. Each piece of text that is yielded is also added to `shown`."""
    if request.tools and request.model in model._tool_refusals:
        refusal = ToolsRefusedError(model._tool_refusals[request.model])
        refusal.usage = Usage()
        raise refusal
    calls: list[Call] = []
    started = time.time()
    reasoners = model._provider.untagged_reasoners()
    visible = VisibleText(request.stop, starts_in_reasoning=reasoners[request.model] > 0)

    def show(piece: str) -> StreamSteps[str, None]:
        text = visible.add(piece)
        if text:
            shown.append(text)
            yield text

    steps = model._provider.send(request, stream, calls)
    try:
        reply = cleaned((yield from relay(steps, show) if stream else steps), request, reasoners)
    except ModelError as error:
        error.usage = error.usage or Usage()
        if isinstance(error, ToolsRefusedError):
            model._tool_refusals[request.model] = str(error)
        yield from _report(model, request, calls, started, error=error)
        raise
    yield from _report(model, request, calls, started, reply=reply, cached=reply.cached)
    if not stream:
        return reply

    streamed = "".join(shown)
    rest = reply.text[len(streamed) :]
    if not reply.text.startswith(streamed):
        rest = visible.end()
        if reasoners[request.model]:
            reply = replace(reply, notices=(*reply.notices, f"{request.model} {SHOWED_REASONING}"))
    if rest:
        yield rest
    return reply


def _is_outage(error: Exception) -> bool:
    """Whether another model might succeed. A fault in the request or the key is the caller's to fix."""
    if not isinstance(error, ModelError) or error.status is None:
        return True
    return error.status in (402, 408, 409, 429) or not 400 <= error.status < 500


def _ask_fallback(
    fallback: ChatModel, request: Request, stream: bool, failed_model: str, outage: Exception
) -> StreamSteps[str, Reply]:
    try:
        reply = yield from send_request(fallback, request, stream)
    except ModelError as error:
        error.args = (f"{error} This was the fallback for {failed_model}, which failed first: {outage}",)
        raise
    usage = reply.usage + outage.usage if isinstance(outage, ModelError) else reply.usage
    notice = f"{reply.model} answered because {failed_model} failed: {outage}"
    return replace(reply, usage=usage, notices=(notice, *reply.notices))


def _play_back(model: ChatModel, reply: Reply, request: Request, stream: bool) -> StreamSteps[str, Reply]:
    yield from _report(model, request, [], time.time(), reply=reply, cached=True)
    if stream and reply.text:
        yield reply.text
    return reply


def _report(model: ChatModel, request: Request, calls: list[Call], started: float, **outcome: Any) -> Steps[None]:
    """Give `on_call` a copy of each request that was sent. The last one had this outcome."""
    if model.on_call is None:
        return
    if not calls:  # No server was asked, so show the body that one would have been sent.
        body = chat_completions.build(request, Codec(request, ""), stream=False)
        calls = [Call(body, None, None, time.time() - started, time=started)]
    for call in [*calls[:-1], replace(calls[-1], **outcome)]:
        body = from_json(encode_json(call.request))
        yield from settle(model.on_call(replace(call, request=body, run_id=request.run_id)))


def _identity(model: ChatModel, outer: tuple[object, ...] = ()) -> Identity:
    """The provider's identity, with the names, models and other providers that it holds in its attributes."""
    provider: object = model.provider
    identity = model._provider.identity()
    if isinstance(provider, BaseProvider) or any(provider is each for each in outer):
        return identity
    for held in [provider] if isinstance(provider, ChatModel) else held_models(provider):
        if isinstance(held, str):
            identity.wrapped.append(held)
            continue
        inner = as_model(held)
        other = _identity(inner, (*outer, provider))
        identity.server += f" {other.server}"
        identity.is_chosen |= other.is_chosen
        identity.wrapped += [inner.name, inner.settings, inner._stop, *other.wrapped]
        identity.headers |= other.headers
    return identity


def _with_defaults(model: ChatModel, request: Request) -> Request:
    settings = merged_settings(model.settings, request.settings)
    name = settings.pop("model", None) or model.name
    return replace(request, model=name, settings=settings, stop=request.stop or model._stop)


def _for_fallback(model: ChatModel, request: Request) -> Request:
    settings = {name: value for name, value in request.settings.items() if name != "model"}
    return replace(request, settings=settings, stop=request.stop or model._stop)


def checked_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings to send, with those in `extra_body`, whose names are not checked.

    Raises:
        InputError: A name is a slip for another, or a value has no JSON form.
    """
    settings = dict(given)
    extra_body = settings.pop("extra_body", None) or {}
    for name in settings:
        _check_name(name)
    settings.update(extra_body)
    for name, value in settings.items():
        try:
            encode_json(value)
        except TypeError:
            raise InputError(f"{name}= is not an option of ChatModel, and its value cannot be sent as JSON.") from None
    return settings


@lru_cache(maxsize=256)
def _check_name(name: str) -> None:
    if name in _COMMON_SETTINGS:
        return
    model_options = inspect.getfullargspec(ChatModel).kwonlyargs
    if name in model_options:
        raise InputError(f"{name}= is an option of the model, not of one call. Pass it to ChatModel.")
    if name in _CALL_OPTIONS:
        raise InputError(f"{name}= cannot be given here. Pass it to the method that takes it, such as complete.")
    instead = next((ours for ours, theirs in _INSTEAD.items() if name in theirs), None)
    if name.endswith(("api_key", "token", "token_provider")) and names_a_credential(name):
        instead = "api_key="
    for similar in get_close_matches(name, model_options + _CALL_OPTIONS + _COMMON_SETTINGS, n=1, cutoff=0.9):
        instead = f"{similar}="
    if instead:
        raise InputError(f"Unknown option {name}=. Use {instead}. If the server does take it, put it in extra_body=.")


def merged_settings(of_model: Mapping[str, Any], of_call: Mapping[str, Any]) -> dict[str, Any]:
    """A call's settings on top of its model's. None unsets one, and a token limit replaces any other."""
    settings = {**of_model, **of_call}
    if not LENGTH_SETTINGS.isdisjoint(of_call):
        limits = {name: settings.pop(name) for name in LENGTH_SETTINGS & settings.keys()}
        spelling = min(LENGTH_SETTINGS & of_model.keys() or limits)  # The model's own is known to suit its server.
        settings[spelling] = limits[min(LENGTH_SETTINGS & of_call.keys())]
    return {name: value for name, value in settings.items() if value is not None}


def as_stops(stop: str | Sequence[str] | None) -> list[str]:
    """The stop sequences as a list, without empty ones."""
    if isinstance(stop, str):
        stop = [stop]
    return [text for text in stop or () if text]
