"""`ChatModel`: one chat model, called in any of several ways."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Union

from nanochain._core.effects import AsyncStream, Steps, Stream, StreamSteps, run_async, run_sync
from nanochain._core.tool_definition import define_tools
from nanochain.errors import InputError
from nanochain.messages import AttachmentLike, Message, Prompt, Reply, Request, as_attachments
from nanochain.models.batch import Batch, run_batch
from nanochain.models.cache import ReplyCache
from nanochain.models.completion import Completion, OnText, Stop, Tools
from nanochain.models.exchange import Exchanger, OnCall
from nanochain.models.output import OUTPUT_PROMPT, OutputType, T
from nanochain.models.overrides import call_override, overrides
from nanochain.models.providers.base import BaseProvider, CustomProvider, Provider
from nanochain.models.providers.clients import OPENAI, sdk_for
from nanochain.models.providers.endpoint import MAX_RETRIES, TIMEOUT, ApiKey, Endpoint
from nanochain.models.providers.server import Api, ServerProvider
from nanochain.models.replies import require_usable
from nanochain.models.settings import as_stops, checked_settings, merged_settings

if TYPE_CHECKING:
    import httpx2

DEFAULT_MODEL = "gpt-6-luna"
_RETRY_WAIT_WITH_FALLBACK = 5.0

ModelLike: TypeAlias = Union["ChatModel", Provider, str, None]


class ChatModel:
    """A model on OpenAI, Anthropic, any compatible server, or a provider of your own.

    Args:
        name: The model's name. By default `$NANOCHAIN_MODEL`, or else "gpt-6-luna".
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
        on_call: OnCall | None = None,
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
            raise InputError(f"A model's name is a string, not a {type(name).__name__}. Pass a provider as provider=.")
        if replay and cache is None:
            raise InputError("replay=True needs cache=, the file that holds the recorded replies.")
        if api == "anthropic" and self.name == DEFAULT_MODEL:
            raise InputError('api="anthropic" needs the name of a model, such as "claude-sonnet-5-6".')
        if provider is not None and (base_url or api_key or api or http_client):
            raise InputError("provider= answers in place of a server, so drop base_url, api_key, api and http_client.")
        server_options: dict[str, Any] = {
            "base_url": base_url,
            "api_key": api_key,
            "timeout": timeout,
            "max_retries": max_retries,
            "extra_headers": {**(settings.pop("default_headers", None) or {}), **(extra_headers or {})},
            "extra_query": {**(settings.pop("default_query", None) or {}), **(extra_query or {})},
            "http_client": http_client,
        }
        if isinstance(fallback, str):
            options = {"provider": provider, "api": api, "on_call": on_call, "detect_truncation": detect_truncation}
            fallback = ChatModel(fallback, **{**settings, **server_options, **options})
        self.fallback: ChatModel | None = None
        if fallback is not None:
            self.fallback = as_model(fallback)
        self.on_call = on_call
        self.output_prompt = output_prompt
        self._stop = as_stops(settings.pop("stop", None))
        self.settings = merged_settings({}, checked_settings(settings))

        if provider is None:
            endpoint = Endpoint(**server_options, sdk=sdk_for(api))
            if fallback is not None:
                endpoint.max_retry_wait = _RETRY_WAIT_WITH_FALLBACK
            provider = ServerProvider(endpoint, api, detect_truncation)
        self.provider = provider
        if not isinstance(provider, BaseProvider):
            provider = CustomProvider(provider)
        reply_cache = None
        if cache is not None:
            reply_cache = ReplyCache(cache)
        self._exchanger = Exchanger(provider, reply_cache, replay, names_server=bool(base_url))

    @property
    def name(self) -> str:
        """The model's name."""
        return self._name or os.environ.get("NANOCHAIN_MODEL") or DEFAULT_MODEL

    @property
    def refuses_tools(self) -> bool:
        """Whether the server has refused native tool calls from this object."""
        return self.name in self._exchanger.tool_refusals

    refuses_images = False

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def complete(
        self,
        prompt_or_messages: Prompt,
        *,
        attachments: Iterable[AttachmentLike] = (),
        tools: Tools = (),
        output: OutputType[T] = None,
        stop: Stop = None,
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
        completion = Completion(self, prompt_or_messages, attachments, tools, output, stop, on_text, **settings)
        return run_sync(completion.run(self._exchange))

    async def acomplete(
        self,
        prompt_or_messages: Prompt,
        *,
        attachments: Iterable[AttachmentLike] = (),
        tools: Tools = (),
        output: OutputType[T] = None,
        stop: Stop = None,
        on_text: OnText = None,
        **settings: Any,
    ) -> Reply[T]:
        """The async form of `complete`, with the same arguments."""
        completion = Completion(self, prompt_or_messages, attachments, tools, output, stop, on_text, **settings)
        if overrides(self, ChatModel, "acomplete"):  # The override has run, and has called this.
            return await run_async(completion.run(self._exchange))
        return await run_async(completion.run(self.exchange))

    def stream(
        self,
        prompt_or_messages: Prompt,
        *,
        attachments: Iterable[AttachmentLike] = (),
        tools: Tools = (),
        output: OutputType[T] = None,
        stop: Stop = None,
        on_text: OnText = None,
        **settings: Any,
    ) -> Stream[str, Reply[T]]:
        """Iterate over the reply's text, piece by piece. Afterwards the stream's `result` is the `Reply`.

        It takes the same arguments as `complete`. With `output=`, the text comes once it has been found valid.
        """
        completion = Completion(self, prompt_or_messages, attachments, tools, output, stop, on_text, **settings)
        return Stream(completion.run(self.exchange, stream=True))

    def astream(
        self,
        prompt_or_messages: Prompt,
        *,
        attachments: Iterable[AttachmentLike] = (),
        tools: Tools = (),
        output: OutputType[T] = None,
        stop: Stop = None,
        on_text: OnText = None,
        **settings: Any,
    ) -> AsyncStream[str, Reply[T]]:
        """The async form of `stream`, with the same arguments."""
        completion = Completion(self, prompt_or_messages, attachments, tools, output, stop, on_text, **settings)
        return AsyncStream(completion.run(self.exchange, stream=True))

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

    # The library's own features call the next three, which are generators for a sync or an async driver.
    # They have no docstrings, which keeps them out of the API reference.

    def steps(self, prompt: Prompt, *, stream: bool = False, **options: Any) -> StreamSteps[str, Reply]:
        # What `complete` does, with the same options. With `stream`, yields the text on the way.
        return Completion(self, prompt, **options).run(self.exchange, stream)

    def exchange(self, request: Request, stream: bool = False) -> StreamSteps[str, Reply]:
        # One request and its reply, even an empty or cut one. With `stream`, yields the text on the way.
        if overrides(self, ChatModel, "complete") or overrides(self, ChatModel, "acomplete"):
            return call_override(self, ChatModel, request, stream, self._exchange)
        return self._exchange(request, stream)

    def forget(self, request: Request) -> Steps[None]:
        # Drops a useless reply from the cache, so that a rerun asks again.
        yield from self._exchanger.forget(self._with_defaults(request))
        if self.fallback:
            yield from self.fallback.forget(self._for_fallback(request))

    def _exchange(self, request: Request, stream: bool) -> StreamSteps[str, Reply]:
        fallback = None
        if self.fallback:
            fallback = partial(self.fallback.exchange, self._for_fallback(request), stream)
        return self._exchanger.exchange(self._with_defaults(request), stream, self.on_call, fallback)

    def _for_fallback(self, request: Request) -> Request:
        settings = {name: value for name, value in request.settings.items() if name != "model"}
        return replace(request, settings=settings, stop=request.stop or self._stop)

    def _with_defaults(self, request: Request) -> Request:
        settings = merged_settings(self.settings, request.settings)
        name = settings.pop("model", None) or self.name
        return replace(request, model=name, settings=settings, stop=request.stop or self._stop)

    def _map(self, prompts: Iterable[Prompt], concurrency: int, options: dict[str, Any]) -> Steps[Batch[Any]]:
        if isinstance(prompts, str):
            raise InputError("map takes a list of prompts. For one prompt, use complete.")
        # Every prompt shares these, so each file is read and each schema built only once.
        options["attachments"] = as_attachments(options.get("attachments") or ())
        options["tools"] = define_tools(options.get("tools", ()))
        completions = [Completion(self, prompt, **options) for prompt in prompts]
        return Batch((yield from run_batch([partial(each.run, self.exchange) for each in completions], concurrency)))


def send_request(model: ChatModel, request: Request, stream: bool = False) -> StreamSteps[str, Reply]:
    """Send one request, and return its reply, even an empty or cut one. With `stream`, yield its text on the way."""
    return model.exchange(request, stream)


def get_reply(model: ChatModel, prompt: Prompt, *, stream: bool = False, **options: Any) -> StreamSteps[str, Reply]:
    """What `model.complete` does, with the same options. With `stream`, yield the text on the way."""
    return model.steps(prompt, stream=stream, **options)


def forget_reply(model: ChatModel, request: Request) -> Steps[None]:
    """Drop a useless reply from the cache, so that a rerun asks again."""
    return model.forget(request)


def get_API_Response(
    prompt: str, system_prompt: str = "You are a helpful assistant", stop: Stop = None, *, model: ModelLike = None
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
    reply = run_sync(as_model(model).steps(messages, stop=stop))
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
    raise InputError(f"model= takes a model's name, a ChatModel or a provider, not a {type(model).__name__}.")


def model_is_configured() -> bool:
    """Whether a call with `model=None` has somewhere to go."""
    return bool(OPENAI.ambient("api_key", "API_KEY") or OPENAI.ambient("base_url", "BASE_URL"))
