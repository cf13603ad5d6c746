"""The provider for a model behind an HTTP API: Chat Completions, Responses or Anthropic's Messages."""

import re
import time
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from nanochain._core.effects import Steps, StreamSteps, silent
from nanochain.errors import ContextOverflowError, InputError, ModelError, ToolsRefusedError, printable, warn
from nanochain.messages import Call, Charge, Message, Reply, Request, Usage
from nanochain.models.prices import list_price
from nanochain.models.providers import anthropic_messages, chat_completions, responses, vendors
from nanochain.models.providers.base import BaseProvider, Identity
from nanochain.models.providers.codec import TOOL_SETTINGS, Codec, Json, encode_json
from nanochain.models.providers.endpoint import MALFORMED, ApiCall, Endpoint
from nanochain.models.providers.refusals import Refusal, RequestRefusedError, model_error

Api = Literal["chat", "responses", "anthropic"]
FORMATS: dict[str, Any] = {"chat": chat_completions, "responses": responses, "anthropic": anthropic_messages}

SCHEMA_RETRIES = 2
_TOOLS_IN_CHAT = "tools in Chat Completions"
_NOTICES = {
    _TOOLS_IN_CHAT: "takes tools only in the Responses API, so that is used.",
    vendors.STRICT_TOOLS: "finds the strict tools too complex, so their arguments are checked only here.",
}
# Doing without these changes nothing that the user asked for, so there is no notice.
_HARMLESS = {vendors.FILE_PARTS, vendors.UNSIGNED_CALLS, vendors.EARLIER_REASONING}

# No context is smaller than this, so a lower count of input tokens is a placeholder or leaves out cached ones.
_MIN_CONTEXT_TOKENS = 500
_CHARACTERS_PER_TOKEN = 4.2  # in ordinary prose
_MARGIN = 0.8
_NEVER_CUT_CHARACTERS = int(_MIN_CONTEXT_TOKENS * _CHARACTERS_PER_TOKEN / _MARGIN)
# Tokenizers first split text into pieces like these, and no token spans two. Chinese and Japanese have no spaces,
# and take at least a token for every two characters. Other scripts but Latin take one for every six.
_PIECE = re.compile(r"[\u3040-\u9fff]{1,2}|[\u0370-\u1dff]{1,6}|[^\w\s]?[^\W\d\u3040-\u9fff]+|\d{1,3}|[^\w\s]+")


class RemoteProvider(BaseProvider):
    """Sends requests to a server, and does without the optional parts of them that it refuses.

    What a server refuses is remembered by this object alone, and only once a request has worked without it.

    Args:
        endpoint: The server.
        api: Its wire format. By default Responses for OpenAI, and Chat Completions for any other.
        detect_truncation: Whether to treat too low a count of input tokens as a context overflow.
        default_name: A model's name that the user did not choose. A server that lacks it is asked what it has.
    """

    def __init__(self, endpoint: Endpoint, api: Api | None, detect_truncation: bool, default_name: str | None) -> None:
        if api not in (None, *FORMATS):
            raise InputError(f'api must be "chat", "responses" or "anthropic", not {api!r}.')
        super().__init__(endpoint.sdk)
        self.endpoint = endpoint
        self._api = api
        self._detect_truncation = detect_truncation
        self._default_name = default_name
        self._refused: dict[tuple[str, str], set[str]] = {}  # by server and model
        self._has_truncated = False
        self._longest_prompt_read = _NEVER_CUT_CHARACTERS

    def vendor(self) -> str:
        host = self.endpoint.connection().host
        names = (name for ending, name in vendors.VENDOR_OF_HOST.items() if host.endswith(ending))
        return next(names, self.endpoint.sdk)

    def identity(self) -> Identity:
        return self.endpoint.identity()

    def untagged_reasoners(self) -> Counter[str]:
        # This is the server's, since `ask` and others make a new ChatModel at each call.
        return self.endpoint.connection().untagged_reasoners

    def send(self, request: Request, stream: bool, calls: list[Call]) -> StreamSteps[str, Reply]:
        """Ask until the server takes the request: without what it refused, in another API, or of its one model."""
        connection = self.endpoint.connection()
        default = self._default_name if request.model == self._default_name and not connection.is_official else None
        if default and connection.only_model:
            request = replace(request, model=connection.only_model)
        known = refused = self._refused.get((connection.url, request.model)) or _refused_by(request.model)
        if self._api == "anthropic":
            connection.library()  # The wire format imports it too.
        characters = 0
        if self._detect_truncation and not connection.is_official:
            characters = sum([len(message.content) for message in request.messages])
        shows_text = partial(self._may_show, characters) if stream else None
        tools_refused = None
        wasted: list[Usage] = []  # by the replies that missed an enforced schema
        while True:
            api = self._api or ("responses" if connection.is_official or _TOOLS_IN_CHAT in refused else "chat")
            wire = FORMATS[api]
            codec = Codec(_trimmed(request, refused), f"{api} {connection.host}", refused)
            body = _substituted(wire.build(codec.request, codec, stream), refused)
            api_call = ApiCall(self.endpoint, connection, wire.PATH, body)
            response, started = None, time.time()
            try:
                response = yield from api_call.send(wire.StreamAssembler, shows_text)
                try:
                    reply = _priced(wire.parse(response, codec), response, request.model, connection.url)
                except MALFORMED as error:
                    raise api_call.malformed(error) from None
                if characters > _NEVER_CUT_CHARACTERS:
                    self._require_whole_prompt(request, characters, reply.usage, connection.url)
            except ModelError as error:
                calls.append(Call(body, response, None, time.time() - started, error=error, time=started))
                if isinstance(error, RequestRefusedError) and error.refusal.failed_generation is not None:
                    reply = _rejected_reply(error.refusal, codec)
                    break
                if tools_refused and error.status in (404, 405):  # This address has no Responses API.
                    raise tools_refused from None
                blamed = _blamed(error, codec, body) - refused
                if isinstance(error, ToolsRefusedError) and not self._api and vendors.USE_RESPONSES.search(str(error)):
                    tools_refused, blamed = error, {_TOOLS_IN_CHAT} - refused
                if blamed:
                    refused = refused | blamed
                    continue
                if default and _may_lack_model(error):
                    name = yield from choose_model(self.endpoint, default)
                    if name != request.model:
                        request, default = replace(request, model=name), None
                        continue
                error.usage = sum(wasted, error.usage or Usage())
                raise
            calls.append(Call(body, response, None, time.time() - started, time=started))
            missed_schema = reply.finish_reason in vendors.MISSED_SCHEMA
            if not missed_schema or api_call.has_given_text or len(wasted) == SCHEMA_RETRIES:
                break
            wasted.append(reply.usage)

        # Reasoning goes stale in one conversation, and not on the whole server.
        self._refused[connection.url, request.model] = refused - {vendors.EARLIER_REASONING}
        notices = _notices(refused - _HARMLESS, known, request)
        return Reply(reply.message, sum(wasted, reply.usage), reply.finish_reason, model=request.model, notices=notices)

    def _may_show(self, characters: int, event: Json) -> bool:
        """Whether the prompt was cut shows only at the end. Where it may be, no text is given out before that."""
        may_truncate = self._has_truncated or event.get("system_fingerprint") == vendors.TRUNCATING_FINGERPRINT
        return not (may_truncate and characters > self._longest_prompt_read)

    def _require_whole_prompt(self, request: Request, characters: int, usage: Usage, server: str) -> None:
        """Raise ContextOverflowError if the server cut the prompt and answered anyway."""
        read = usage.input_tokens
        if usage.cached_tokens > read:  # Some gateways count the two apart.
            read += usage.cached_tokens
        if not _is_too_few(read, request, characters):
            self._longest_prompt_read = max(self._longest_prompt_read, characters)
            return
        self._has_truncated = True
        error = ContextOverflowError(
            f"{server} cut the prompt: it read only {read:,} tokens of {characters:,} characters. Send less text, or "
            "raise its context length (for Ollama, OLLAMA_CONTEXT_LENGTH). If it only miscounts, pass "
            "detect_truncation=False."
        )
        error.usage = usage
        raise error


def choose_model(endpoint: Endpoint, default: str) -> Steps[str]:
    """Find and remember the server's one chat model. If it has `default` or gives no list, that is `default`.

    Raises:
        ModelError: It has several others. The message lists them.
    """
    connection = endpoint.connection()
    try:
        listing = yield from silent(ApiCall(replace(endpoint, max_retries=0), connection, "/models", {}).send())
        names = sorted({model["id"] for model in listing["data"] if "embed" not in model["id"].lower()})
    except (ModelError, *MALFORMED):
        names = []
    if not names or default in names:
        names = [default]
    if len(names) > 1:
        listed = f"{connection.url} has {len(names)} models: {printable(', '.join(names))[:1000]}."
        raise model_error(f"{listed} Choose one by setting NANOCHAIN_MODEL, or give its name as the model.", 404)
    connection.only_model = name = str(names[0])
    return name


def _is_too_few(tokens: int, request: Request, characters: int) -> bool:
    """Whether a count of input tokens is far below the fewest that the prompt could have."""
    if tokens < _MIN_CONTEXT_TOKENS:
        return False
    # Gateways estimate tokens from characters, and so count too few in figures or Chinese. They seldom give a
    # round number, as a server that cuts does.
    is_a_context_size = abs(tokens - 1024 * round(tokens / 1024)) <= 4
    if tokens >= _MARGIN * characters / _CHARACTERS_PER_TOKEN and not is_a_context_size:
        return False
    return tokens < _MARGIN * sum(len(_PIECE.findall(message.content)) for message in request.messages)


def _priced(reply: Reply, response: Json, model: str, url: str) -> Reply:
    """The reply with the cost that the server reported, or else one that is looked up when it is first read."""
    reported = response.get("usage") or {}
    cost: Charge = None
    if isinstance(reported.get("cost"), int | float):
        cost = float(reported["cost"])
    elif reply.usage.total_tokens:
        # The server's name for the model comes first, since an Azure deployment can be called anything.
        names = [str(response.get("model") or model), model]
        cost = partial(list_price, reply.usage, names, url, {"service_tier": response.get("service_tier"), **reported})
    return Reply(reply.message, replace(reply.usage, cost=cost), reply.finish_reason)


def _may_lack_model(error: ModelError) -> bool:
    return error.status == 404 or (error.status == 400 and vendors.NO_SUCH_MODEL.search(str(error)) is not None)


def _refused_by(model: str) -> set[str]:
    """What a model is known to refuse before it has been asked."""
    name = model.removeprefix("models/")
    return {part for start, parts in vendors.REFUSED_BY_MODEL.items() if name.startswith(start) for part in parts}


def _trimmed(request: Request, refused: set[str]) -> Request:
    """The request without a refused schema, and without settings about tools if it has no tools."""
    if not (request.tools or "tools" in request.settings or request.settings.keys().isdisjoint(TOOL_SETTINGS)):
        settings = {name: value for name, value in request.settings.items() if name not in TOOL_SETTINGS}
        request = replace(request, settings=settings)
    if refused and _schema_key(request) in refused:
        request = replace(request, output_schema=None)
    return request


def _substituted(body: Json, refused: set[str]) -> Json:
    """The body with each refused parameter under its other name, or left out."""
    for name in refused & body.keys():
        value = body.pop(name)
        if substitute := vendors.SUBSTITUTES.get(name):
            body[substitute] = value
    return body


def _schema_key(request: Request) -> str:
    """Stands for the output schema among refused names. A server that refuses one schema may take another."""
    return encode_json(request.output_schema).decode()


def _blamed(error: ModelError, codec: Codec, body: Json) -> set[str]:
    """The optional parts of a request that an error names."""
    if not isinstance(error, RequestRefusedError):
        return set()
    refusal, request = error.refusal, codec.request
    if request.output_schema and refusal.blames_output_schema:
        return {_schema_key(request)}
    present = {
        vendors.FILE_PARTS: any(message.attachments for message in request.messages),
        vendors.UNSIGNED_CALLS: any(message.tool_calls for message in request.messages),
        vendors.EARLIER_REASONING: any(message.role == "assistant" for message in request.messages),
        vendors.STRICT_TOOLS: any(tool.definition().get("strict") for tool in request.tools),
    }
    blamed = {part for part, words in vendors.REFUSAL_WORDS.items() if present[part] and refusal.says(words)}
    if blamed:
        return blamed
    if codec.origin.startswith("chat"):
        blamed = set(filter(refusal.names, chat_completions.echoed_fields(request.messages, codec.origin)))
    named = set(filter(refusal.names, body))
    if refusal.says(vendors.UNSUPPORTED):
        blamed |= named & vendors.SAMPLING_PARAMETERS
    for name, substitute in vendors.SUBSTITUTES.items():
        if name in named and (substitute is None or substitute in refusal.message):
            blamed.add(name)
    return blamed


def _notices(refused: set[str], known: set[str], request: Request) -> tuple[str, ...]:
    """What the user is told of each refused part. One that was not yet known is a warning too."""
    notices = []
    for name in sorted(refused):
        words = _NOTICES.get(name, f"refuses {name}, so it is not sent.")
        if vendors.SUBSTITUTES.get(name):
            words = f"refuses {name}, so {vendors.SUBSTITUTES[name]} is sent."
        elif name == _schema_key(request):
            words = "refuses this output schema (response_format), so only the prompt asks for it."
        elif name.startswith("{"):  # Another request's schema
            continue
        notices.append(f"{request.model} {words}")
        if name not in known:
            warn(notices[-1])
    return tuple(notices)


def _rejected_reply(refusal: Refusal, codec: Codec) -> Reply:
    """What the model wrote, where the server checks that and answers 400. The model can then be told its mistake."""
    written = refusal.failed_generation or ""
    if refusal.code != "tool_use_failed":
        return Reply(Message("assistant", written))
    if not codec.request.tools:
        return Reply(Message("assistant", ""))
    name = re.search(r'"name":\s*"([^"]+)"|<function=([\w.-]+)', written)
    call = codec.decode_call(None, name and (name[1] or name[2]), {})
    problem = f"The call was not valid: {refusal.message} You wrote: {written[:1000]}"
    return Reply(Message("assistant", "", [replace(call, name=call.name or "unnamed", problem=problem)]))
