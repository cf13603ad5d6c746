"""The provider for a model behind an HTTP API: Chat Completions, Responses or Anthropic's Messages."""

import codecs
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import Literal

from pydantic_core import from_json

from nanochain._core.effects import StreamSteps, relay
from nanochain.errors import ContextOverflowError, InputError, ModelError, ToolsRefusedError, warn
from nanochain.messages import Message, Reply, Request
from nanochain.models.prices import with_cost
from nanochain.models.providers import anthropic_messages, chat_completions, responses
from nanochain.models.providers.base import Attempt, BaseProvider
from nanochain.models.providers.clients import Connection, sdk_for
from nanochain.models.providers.endpoint import Endpoint, Post
from nanochain.models.providers.refusals import TOOL_SETTINGS, Refusal, RequestRefusedError
from nanochain.models.providers.truncation import NEVER_CUT_CHARACTERS, characters_in, require_whole_prompt
from nanochain.models.providers.wire import Codec, Json, WireFormat, encode_json
from nanochain.models.visible_text import UntaggedReasoners

Api = Literal["chat", "responses", "anthropic"]
FORMATS: dict[str, WireFormat] = {"chat": chat_completions, "responses": responses, "anthropic": anthropic_messages}

# If a server refuses one of these parameters, the request goes again with its substitute, or without it.
_SUBSTITUTES = {
    "stop": None,
    "include": None,
    "stream_options": None,
    "cache_control": None,
    "response_format": None,
    "max_tokens": "max_completion_tokens",
}
_NAMES_RESPONSES = re.compile("/responses|Responses API", re.IGNORECASE)
_USE_RESPONSES = "tools in Chat Completions"


class ServerProvider(BaseProvider):
    """Sends requests to a server, and does without the optional parts of them that it refuses.

    What a server refuses is remembered by this object alone, and only once a request has worked without it.

    Args:
        endpoint: The server.
        api: Its wire format. By default Responses for OpenAI, and Chat Completions for any other.
        detect_truncation: Whether to treat too low a count of input tokens as a context overflow.
    """

    def __init__(self, endpoint: Endpoint, api: Api | None, detect_truncation: bool) -> None:
        if api not in (None, *FORMATS):
            raise InputError(f'api must be "chat", "responses" or "anthropic", not {api!r}.')
        self.endpoint = endpoint
        self.name = sdk_for(api).package
        self._api = api
        self._detect_truncation = detect_truncation
        self._refused: dict[tuple[str, str], set[str]] = {}  # by server and model
        self._has_truncated = False
        self._longest_prompt_read = NEVER_CUT_CHARACTERS

    def identity(self) -> str:
        return self.endpoint.address()

    def untagged_reasoners(self) -> UntaggedReasoners:
        # This is the server's, since `ask` and others make a new ChatModel at each call.
        return self.endpoint.connection().untagged_reasoners

    def send(self, request: Request, stream: bool, attempts: list[Attempt]) -> StreamSteps[str, Reply]:
        connection = self.endpoint.connection()
        known = self._refused.get((connection.url, request.model), set())
        refused = known
        tools_refused = None
        while True:
            try:
                reply = yield from self._try(request, connection, refused, stream, attempts)
                break
            except ToolsRefusedError as error:
                # Some models take tools only in Responses, and their error says so.
                if self._api or _USE_RESPONSES in refused or not _NAMES_RESPONSES.search(str(error)):
                    raise
                tools_refused = error
                refused = refused | {_USE_RESPONSES}
            except ModelError as error:
                if tools_refused and error.status in (404, 405):  # This address has no Responses API.
                    raise tools_refused from None
                if not isinstance(error, RequestRefusedError):
                    raise
                blamed = _blamed(error.refusal, request, attempts[-1].body, f"chat {connection.host}") - refused
                if not blamed:
                    raise
                refused = refused | blamed
        if not refused:
            return reply

        self._refused[connection.url, request.model] = refused
        for name in sorted(refused - known):
            warn(_notice(name, request.model))
        in_force = [name for name in sorted(refused) if not name.startswith("{") or name == _schema_key(request)]
        return replace(reply, notices=tuple(_notice(name, request.model) for name in in_force))

    def _try(
        self, request: Request, connection: Connection, refused: set[str], stream: bool, attempts: list[Attempt]
    ) -> StreamSteps[str, Reply]:
        api = self._api or "chat"
        if not self._api and (connection.is_official or _USE_RESPONSES in refused):
            api = "responses"
        if api == "anthropic":
            connection.sdk.load()
        wire = FORMATS[api]
        codec = Codec(request, f"{api} {connection.host}", refused)
        post = Post(self.endpoint, connection, wire.PATH, _body(request, wire, codec, stream))
        attempt = Attempt(post.content)
        attempts.append(attempt)
        malformed = partial(_reading, post, f"{connection.url} sent a reply that does not follow the {api} API")
        try:
            if stream:
                read_stream = partial(self._stream, post, request, wire, malformed)
                attempt.response = yield from self.endpoint.with_retries(post, read_stream)
            else:
                attempt.response = yield from self.endpoint.with_retries(post, post.fetch)
            with malformed():
                reply = wire.parse(attempt.response, codec)
            reply = replace(reply, usage=with_cost(reply.usage, attempt.response, request.model, connection.url))
            if self._detect_truncation and not connection.is_official:
                self._check_prompt_was_read(request, reply, connection)
        except ModelError as error:
            attempt.error = error
            if isinstance(error, RequestRefusedError) and error.refusal.failed_generation is not None:
                return _rejected_reply(error.refusal, post.redact(error.refusal.message), request, codec)
            if _may_be_about_attachments(error, request):
                error.args = (f"{error} The request has attachments, so check that {request.model} takes their kind.",)
            raise
        return reply

    def _stream(
        self, post: Post, request: Request, wire: WireFormat, malformed: Callable[[], AbstractContextManager[None]]
    ) -> StreamSteps[str, Json]:
        assembler = wire.StreamAssembler()
        # Whether the prompt was cut shows only at the end. Where it may be, no text is given out before that.
        is_unproven = self._detect_truncation and characters_in(request) > self._longest_prompt_read
        # A server may send the two halves of a surrogate pair in two events.
        characters = codecs.getincrementaldecoder("utf-16-le")(errors="replace")

        def take(event: Json) -> StreamSteps[str, None]:
            with malformed():
                text = characters.decode(assembler.add(event).encode("utf-16-le", "surrogatepass"))
            may_truncate = self._has_truncated or event.get("system_fingerprint") == "fp_ollama"
            if text and not (is_unproven and may_truncate):
                post.has_given_text = True
                yield text

        ending = yield from relay(post.events(), take)
        if isinstance(ending, dict):
            return ending
        with malformed():
            body = assembler.response(ending)
        if body is None:
            raise ModelError(f"The stream from {self.endpoint} was cut off before the reply ended. Try again.")
        return post.whole_body(body)

    def _check_prompt_was_read(self, request: Request, reply: Reply, connection: Connection) -> None:
        characters = characters_in(request)
        try:
            require_whole_prompt(request, characters, reply.usage, connection.url)
        except ContextOverflowError:
            self._has_truncated = True
            raise
        self._longest_prompt_read = max(self._longest_prompt_read, characters)


@contextmanager
def _reading(post: Post, complaint: str) -> Iterator[None]:
    """Blame the server if reading its data fails."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        cause = post.redact(f"{type(error).__name__}: {error}")[:200]
        raise ModelError(f"{complaint} ({cause}). Check base_url and api.") from None


def _may_be_about_attachments(error: ModelError, request: Request) -> bool:
    """Servers refuse an image or a PDF in many words, and local ones even with a 500."""
    if isinstance(error, ContextOverflowError | ToolsRefusedError) or error.status not in (400, 404, 415, 422, 500):
        return False
    return any(message.attachments for message in request.messages)


def _body(request: Request, wire: WireFormat, codec: Codec, stream: bool) -> Json:
    if not (request.tools or "tools" in request.settings):  # Servers then refuse the settings about tools.
        settings = {name: value for name, value in request.settings.items() if name not in TOOL_SETTINGS}
        request = replace(request, settings=settings)
    if codec.refused and _schema_key(request) in codec.refused:
        request = replace(request, output_schema=None)
    body = wire.build(request, codec, stream)
    for name, substitute in _SUBSTITUTES.items():
        if name in body and name in codec.refused:
            value = body.pop(name)
            if substitute:
                body[substitute] = value
    return body


def _schema_key(request: Request) -> str:
    """Stands for the output schema among refused names. A server that refuses one schema may take another."""
    return encode_json(request.output_schema).decode()


def _blamed(refusal: Refusal, request: Request, content: bytes, chat_origin: str) -> set[str]:
    """The optional parts of a request that a refusal names."""
    if request.output_schema and refusal.blames_output_schema:
        return {_schema_key(request)}
    blamed = set(filter(refusal.names, chat_completions.echoed_fields(request.messages, chat_origin)))
    for name in from_json(content).keys() & _SUBSTITUTES.keys():
        substitute = _SUBSTITUTES[name]
        if refusal.names(name) and (substitute is None or substitute in refusal.message):
            blamed.add(name)
    return blamed


def _notice(name: str, model: str) -> str:
    if name == _USE_RESPONSES:
        return f"{model} takes tools only in the Responses API, so that is used."
    if name.startswith("{"):
        return f"{model} refuses this output schema (response_format), so only the prompt asks for it."
    if _SUBSTITUTES.get(name):
        return f"{model} refuses {name}, so {_SUBSTITUTES[name]} is sent."
    return f"{model} refuses {name}, so it is not sent."


def _rejected_reply(refusal: Refusal, problem: str, request: Request, codec: Codec) -> Reply:
    """What the model wrote, where the server checks that and answers 400. The model can then be told its mistake."""
    written = refusal.failed_generation or ""
    if refusal.code != "tool_use_failed":
        return Reply(Message("assistant", written))
    if not request.tools:
        return Reply(Message("assistant", ""))
    name = re.search(r'"name":\s*"([^"]+)"|<function=([\w.-]+)', written)
    call = codec.decode_call(None, name and (name[1] or name[2]), {})
    problem = f"The call was not valid: {problem} You wrote: {written[:1000]}"
    return Reply(Message("assistant", "", [replace(call, name=call.name or "unnamed", problem=problem)]))
