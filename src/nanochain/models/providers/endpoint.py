"""A model's server: where it is, the key and the official client that reach it, and JSON to and from it."""

import asyncio
import codecs
import inspect
import json
import os
import random
import re
import sys
import time
import weakref
from base64 import b64encode
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from pydantic_core import from_json

from nanochain._core.effects import Steps, StreamSteps, call, run_async, run_sync, wait
from nanochain._core.forks import after_fork
from nanochain._core.secrets import Secrets, names_a_credential
from nanochain._core.threads import LoopLocal, run_coroutine
from nanochain.errors import ContextOverflowError, InputError, ModelError, ToolsRefusedError, needs_extra, printable
from nanochain.models.providers.base import Identity
from nanochain.models.providers.codec import Json, encode_json
from nanochain.models.providers.refusals import Refusal, explain, model_error
from nanochain.text.cleaning import clean_text

if TYPE_CHECKING:
    import httpx2

T = TypeVar("T")
ApiKey = str | Callable[[], str | Awaitable[str]] | None

TIMEOUT = 300.0
MAX_RETRIES = 2
MAX_RETRY_WAIT = 120.0
MAX_REPLY_CHARACTERS = 100_000_000
MAX_STREAM_EVENTS = 500_000
MAX_ERROR_BYTES = 1_000_000
_CONNECT_TIMEOUT = 5.0
_FIRST_RETRY_WAIT = 0.5
_STARTS_PER_TURN = 8
_DESCRIBING_HEADERS = ("Lang", "Package-Version", "OS", "Arch", "Runtime", "Runtime-Version", "Async")
_STANDARD_HEADERS = ("accept", "accept-encoding", "connection", "user-agent")
# The two client libraries share a design. Each is known by the name of its package.
_OFFICIAL_URLS = {"openai": "https://api.openai.com/v1", "anthropic": "https://api.anthropic.com"}
_CLIENT_CLASSES = {"openai": "OpenAI", "anthropic": "Anthropic"}
# What reading JSON raises if it has another shape than its API says
MALFORMED = (AttributeError, LookupError, TypeError, ValueError)


def ambient(sdk: str, variable: str, attribute: str = "") -> Any:
    """A library's setting, such as `openai.api_key`, or else the environment's. No library is imported to look."""
    from_module = attribute and getattr(sys.modules.get(sdk), attribute, None)
    return from_module or os.environ.get(f"{sdk.upper()}_{variable}", "").strip() or None


def _ambient_headers(sdk: str) -> dict[str, str]:
    """The headers that the library takes from the environment by itself."""
    pairs = [line.partition(":") for line in (ambient(sdk, "CUSTOM_HEADERS") or "").splitlines()]
    return {name.strip(): value.strip() for name, _, value in pairs if name.strip()}


@dataclass(repr=False)
class Endpoint:
    """One model's way to its server. `ChatModel` documents most of the fields.

    Attributes:
        max_retry_wait: A server that asks for a longer wait than this, in seconds, is not tried again.
        paused_until: After a 429, all requests through this object wait until this monotonic time.
    """

    base_url: str | None = None
    api_key: ApiKey = None
    timeout: float = TIMEOUT
    max_retries: int = MAX_RETRIES
    headers: dict[str, str] = field(default_factory=dict)
    query: dict[str, object] = field(default_factory=dict)
    http_client: Any = None
    sdk: str = "openai"
    max_retry_wait: float = MAX_RETRY_WAIT
    paused_until: float = 0.0

    def __post_init__(self) -> None:
        if not self.timeout or self.timeout < 0 or self.max_retries < 0:
            raise InputError("timeout must be a positive number of seconds, and max_retries 0 or more.")
        if not (isinstance(self.api_key, str | None) or callable(self.api_key)):
            raise InputError("api_key= takes a string, or a function that returns one.")
        if self.http_client is not None and not hasattr(self.http_client, "build_request"):
            raise InputError("http_client= takes an httpx2 Client or AsyncClient.")
        self.base_url = self.base_url and str(self.base_url)
        self.headers = {name: _checked_header(f"The header {name}", text) for name, text in self.headers.items()}

    def connection(self) -> "Connection":
        """The server and key that a request would use now. Ambient credentials go only to their own host."""
        sdk = self.sdk
        key = self.api_key if isinstance(self.api_key, str) else None
        ambient_url = str(ambient(sdk, "BASE_URL", "base_url") or _OFFICIAL_URLS[sdk])
        if self.base_url and _origin(self.base_url) != _origin(ambient_url):
            return shared_connection(sdk, self.base_url, key, self.http_client, None)
        key = key or ambient(sdk, "API_KEY", "api_key")
        if sdk == "anthropic":
            key = key or ambient(sdk, "AUTH_TOKEN")
        account = ambient(sdk, "ORG_ID", "organization"), ambient(sdk, "PROJECT_ID", "project")
        return shared_connection(sdk, self.base_url or ambient_url, key, self.http_client, account)

    def identity(self) -> Identity:
        """The server's address and the headers that it is sent. A gateway may route by either."""
        connection = self.connection()
        parameters = [*parse_qsl(connection.query), *self.query.items()]
        query = urlencode([(name, value) for name, value in parameters if not names_a_credential(name)])
        sent = dict(getattr(self.http_client, "headers", {}))
        sent = {name: value for name, value in sent.items() if name not in _STANDARD_HEADERS}
        if connection.account:
            sent |= _ambient_headers(self.sdk)
        headers = {name.lower(): value for name, value in (sent | self.headers).items() if value}
        return Identity(f"{connection.url}?{query}".removesuffix("?"), bool(self.base_url), headers)


class ApiCall:
    """One request to an endpoint, which may be tried several times.

    Args:
        endpoint: The endpoint.
        connection: Its server and key.
        path: What follows the base URL.
        body: What to post. An empty one makes this a GET.

    Attributes:
        has_given_text: Whether a part of the reply has been yielded, which another try would repeat.
    """

    def __init__(self, endpoint: Endpoint, connection: "Connection", path: str, body: Json) -> None:
        self.has_given_text = False
        self._endpoint = endpoint
        self._connection = connection
        self._body = body
        self._token = ""
        self._may_retry = False
        self._requested_wait: float | None = None
        self._may_hold_surrogates = False
        self._query = "&".join(filter(None, [connection.query, urlencode(endpoint.query, doseq=True)]))
        self._url = f"{connection.url}{path}?{self._query}".removesuffix("?")  # The client is slow to join these.

    def send(self, assembler: Any = None, shows_text: Callable[[Json], bool] | None = None) -> StreamSteps[str, Json]:
        """Return the response's body, after trying again as often and as late as a passing failure calls for.

        Args:
            assembler: A wire format's `StreamAssembler` class, for a server that streams.
            shows_text: Says whether to yield an event's text. Without it, none is yielded.

        Raises:
            ModelError: The request failed. Its `status` is the HTTP status, if there was one.
        """
        endpoint = self._endpoint
        retries = 0
        while True:
            while endpoint.paused_until > time.monotonic():
                yield from _sleep(endpoint.paused_until - time.monotonic())
            try:
                return (yield from self._attempt(assembler, shows_text))
            except ModelError as error:
                delay = self._requested_wait
                if delay is None:
                    delay = _FIRST_RETRY_WAIT * 2 ** min(retries, 4) * random.uniform(0.75, 1)
                if self.has_given_text or not self._may_retry or delay > endpoint.max_retry_wait:
                    raise
                if error.status == 429:
                    endpoint.paused_until = max(endpoint.paused_until, time.monotonic() + delay)
                    delay = 0
                if retries >= endpoint.max_retries:
                    raise
            retries += 1
            yield from _sleep(delay)

    def malformed(self, error: Exception) -> ModelError:
        """The error that blames the server for one of the MALFORMED exceptions."""
        cause = self._quoted(f"{type(error).__name__}: {error}")
        return ModelError(f"{self._connection.url} sent a reply that does not follow its API ({cause}). Check api=.")

    def _attempt(self, assembler: Any, shows_text: Callable[[Json], bool] | None) -> StreamSteps[str, Json]:
        """Try once, and return the response's body, with U+FFFD for any half of a surrogate pair."""
        connection, endpoint = self._connection, self._endpoint
        self._may_retry, self._requested_wait = False, None
        headers = endpoint.headers
        if callable(endpoint.api_key):
            self._token = _checked_header("What the api_key function returns", (yield from call(endpoint.api_key)))
            headers = {"Authorization": f"Bearer {self._token}", **headers}
        elif connection.is_official and not connection.key:
            prefix = endpoint.sdk.upper()
            advice = f"Set {prefix}_API_KEY, pass api_key=, or set {prefix}_BASE_URL to a compatible server."
            raise model_error(f"No API key is set. {advice}", 401)

        is_live = False
        try:
            with self._secrets().kept_from_logs() if self._query else nullcontext():  # The HTTP library logs each URL.
                response = yield from connection.open(self._url, self._body, headers, endpoint.timeout)
            if assembler and "text/event-stream" in response.headers.get("content-type", ""):
                is_live = shows_text is not None
                data = yield from self._read_events(response, assembler(), shows_text)
            else:
                data = self._decode((yield from _read_up_to(response, MAX_REPLY_CHARACTERS, connection.wait)))
        except ModelError:
            raise
        except Exception as error:
            explanation = self._explain(error)
            self._may_retry &= not is_live  # One who reads a stream would rather hear at once that it broke.
            raise explanation from None
        if self._may_hold_surrogates:
            data = json.loads(clean_text(json.dumps(data, ensure_ascii=False)))
        return data

    def _read_events(
        self, response: "httpx2.Response", assembler: Any, shows_text: Callable[[Json], bool] | None
    ) -> StreamSteps[str, Json]:
        import httpx2

        # A server may send the two halves of a surrogate pair in two events.
        characters = codecs.getincrementaldecoder("utf-16-le")(errors="replace")
        source = httpx2.EventSource(response, max_event_size=MAX_REPLY_CHARACTERS)
        read, read_async = partial(next, iter(source), None), partial(anext, aiter(source), None)
        size = 0
        try:
            for _ in range(MAX_STREAM_EVENTS):
                event: Any = yield from self._connection.wait(read, read_async)
                if event is None or event.data.strip() == "[DONE]":
                    body = assembler.response(saw_done=event is not None)
                    if body is None:
                        raise httpx2.ReadError("The stream ended early.")
                    return self._without_error(body)
                size += len(event.data)
                if size > MAX_REPLY_CHARACTERS:
                    break
                data = self._decode(event.data.strip() or "{}")
                text = characters.decode(assembler.add(data).encode("utf-16-le", "surrogatepass"))
                if text and shows_text and shows_text(data):
                    self.has_given_text = True
                    yield text
            raise self._too_large()
        except MALFORMED as error:
            raise self.malformed(error) from None
        finally:
            yield from self._connection.wait(response.close, response.aclose)

    def _decode(self, content: bytes | str) -> Json:
        if len(content) > MAX_REPLY_CHARACTERS:
            raise self._too_large()
        data = None
        try:
            data = from_json(content)
        except ValueError:  # Some servers cut text inside a character, and the next event may hold the rest of it.
            self._may_hold_surrogates = True
            if isinstance(content, bytes):
                content = content.decode(errors="replace")
            with suppress(ValueError, RecursionError):
                data = json.loads(content)
        if not isinstance(data, dict):
            raise ModelError(
                f"{self._connection.url} sent something that is not a JSON object: "
                f"{self._quoted(repr(content[:2000]))[:100]}. Check that base_url is an API; most end in /v1."
            )
        return self._without_error(data)

    def _without_error(self, data: Json) -> Json:
        """Return the body, or raise the error that it holds despite its status of 200."""
        match data:
            case {"error": error} if error:
                raise self._refused(200, error, {})
            case {"choices": [{"error": error}, *_]} if error:
                raise self._refused(200, error, {})
        return data

    def _secrets(self) -> Secrets:
        connection, endpoint = self._connection, self._endpoint
        others = {
            "url": f"https://{connection.login}@host?{self._query}",
            "ambient_headers": _ambient_headers(endpoint.sdk),
            "client_headers": dict(getattr(endpoint.http_client, "headers", {})),
        }
        keys = Secrets([connection.key or "", self._token])
        return keys | Secrets.among(others) | Secrets.in_settings(endpoint.headers) | Secrets.among(endpoint.query)

    def _quoted(self, text: str) -> str:
        """The start of a server's or a client's words, without the request's credentials or control characters."""
        return printable(self._secrets().redact_error(text)[:500])

    def _explain(self, error: Exception) -> Exception:
        """Our error for one of the client's, which can quote the key and so is never chained. Others pass."""
        import httpx2

        url, library = self._connection.url, self._connection.library()
        if isinstance(error, library.APIStatusError):
            return self._refused(error.status_code, error.body or error.message, error.response.headers)
        if isinstance(error, httpx2.SSEError):
            return self._too_large()
        cause: BaseException = error
        if isinstance(error, library.APIConnectionError):
            cause = error.__cause__ or error
        elif not isinstance(error, sys.modules.get("httpx", httpx2).HTTPError | httpx2.HTTPError | OSError):
            return error
        self._may_retry = True
        kind = type(cause).__name__
        if kind in ("ReadTimeout", "WriteTimeout"):
            return ModelError(f"{url} timed out after {self._endpoint.timeout:g} s. Check it, or raise timeout.")
        if not isinstance(error, library.APIConnectionError):
            return ModelError(f"The reply from {url} was cut off ({kind}). Try again.")
        reason = self._quoted(str(cause)) or kind
        return ModelError(f"Cannot reach {url} ({reason}). Check that the server is running, and base_url.")

    def _refused(self, status: int, body: object, headers: Mapping[str, str]) -> ModelError:
        """The error for a refusal. This also decides whether to try again, and when."""
        url, sdk = self._connection.url, self._endpoint.sdk
        refusal = Refusal(status, body, headers)
        verb = "reported" if status == 200 else f"answered {status}"
        said = f"{url} {verb}: {self._quoted(str(refusal)).rstrip('.')}."
        is_lost = status in (404, 405) or "endpoint" in refusal.message
        if is_lost and sdk == "openai" and not re.search(r"/v\d", urlsplit(url).path):
            said += f" Most servers' addresses end in /v1: try {url}/v1."
        refusal.message = self._secrets().redact_error(refusal.message)
        error = explain(refusal, said, self._body, f"{sdk.upper()}_API_KEY")
        self._may_retry = refusal.is_transient and not isinstance(error, ContextOverflowError | ToolsRefusedError)
        self._requested_wait = refusal.requested_wait
        return error

    def _too_large(self) -> ModelError:
        limit = f"{MAX_REPLY_CHARACTERS:,} characters or {MAX_STREAM_EVENTS:,} events"
        return ModelError(f"The reply from {self._connection.url} passed the limit of {limit}. Set max_tokens.")


class Connection:
    """One server and key, and the clients that reach it. Models with the same ones share their open sockets.

    Attributes:
        url: The base URL without its login and query, fit to show in an error.
        is_official: Whether this is the service that the SDK was made for.
        account: The ambient organization and project, or None if the ambient credentials are for another host.
        untagged_reasoners: Its models that reason without an opening tag.
        only_model: Its one chat model, once it has refused the default name.
    """

    def __init__(self, sdk: str, url: str, key: str | None, http_client: Any, account: tuple[Any, Any] | None) -> None:
        self.host = _origin(url)[1]
        self.is_official = f".{self.host}".endswith(f".{_origin(_OFFICIAL_URLS[sdk])[1]}")
        parts = urlsplit(url)
        self.login, _, address = parts.netloc.rpartition("@")
        self.query = parts.query
        self.url = f"{parts.scheme}://{address}{parts.path.rstrip('/')}"
        if sdk == "anthropic":  # Its paths begin with the version.
            self.url = self.url.removesuffix("/v1")
        self.key = key and _checked_header("The API key", key)
        self.account = account
        self.untagged_reasoners: Counter[str] = Counter()
        self.only_model: str | None = None
        self._sdk = sdk
        self._http_client = http_client
        self._async_clients = LoopLocal(self._open_async_client)

    def library(self) -> Any:
        """Import the SDK."""
        with needs_extra(self._sdk, f'api="{self._sdk}"'):
            return import_module(self._sdk)

    def open(self, url: str, body: Json, headers: Mapping[str, str], timeout: float) -> Steps["httpx2.Response"]:
        """POST the body, or GET if it is empty. The response is left unread, so that the caller can limit its size.

        The client's `post` takes a third of the CPU of its typed methods. It reads an error's body itself.
        """
        import httpx2

        timeouts = httpx2.Timeout(timeout, connect=min(timeout, _CONNECT_TIMEOUT))
        options = {"headers": headers, "timeout": timeouts, "max_retries": 0}  # Our retries back off together.
        arguments = {"cast_to": httpx2.Response, "options": options, "stream": True}

        def send_with(client: Any) -> Any:
            if body:
                return client.post(url, content=encode_json(body), **arguments)
            return client.get(url, **arguments)

        async def send_async() -> Any:
            # A request is written in a later turn of the event loop. If hundreds were built in one turn, none
            # would leave before the last was ready. So only a few start in each.
            starts = await _starts.get()
            await starts.acquire()
            asyncio.get_running_loop().call_soon(starts.release)
            return await send_with(await self._async_clients.get())

        return self.wait(lambda: send_with(self._sync_client), send_async)

    def wait(self, blocking: Callable[[], T], awaitable: Callable[[], Awaitable[T]]) -> Steps[T]:
        """Do an operation in its sync or async form. A caller's `http_client` allows only one of the two."""
        if self._http_client is None:
            return wait(blocking, awaitable)
        if not inspect.iscoroutinefunction(self._http_client.send):
            return wait(blocking)
        return wait(lambda: run_coroutine(run_async(wait(blocking, awaitable))), awaitable)

    @cached_property
    def _sync_client(self) -> Any:
        http_client = self._http_client
        if http_client is None:
            hooks = {"response": [lambda response: run_sync(_cut_error_body(response))]}
            http_client = self.library().DefaultHttpxClient(event_hooks=hooks)
            weakref.finalize(self, http_client.close)
        return self._new_client("", http_client)

    def _open_async_client(self) -> AbstractAsyncContextManager[Any]:
        if self._http_client is not None:  # Its owner closes it.
            return nullcontext(self._new_client("Async", self._http_client))
        # The default transport scans its whole pool on each request, which is slow with hundreds in flight.
        hooks = {"response": [lambda response: run_async(_cut_error_body(response))]}
        http_client = self.library().DefaultAioHttpClient(event_hooks=hooks)
        client: AbstractAsyncContextManager[Any] = self._new_client("Async", http_client)
        return client

    def _new_client(self, prefix: str, http_client: Any) -> Any:
        library = self.library()
        # By default the client describes this machine in every request.
        headers = {f"X-Stainless-{name}": library.omit for name in _DESCRIBING_HEADERS}
        if not self.account:  # The client reads these from the environment by itself, whatever the host.
            for name in ["OpenAI-Organization", "OpenAI-Project", *_ambient_headers(self._sdk)]:
                if name.lower() != "authorization":
                    headers[name] = library.omit
            headers["Authorization"] = f"Bearer {self.key or 'none'}"
        if self.login:
            headers["Authorization"] = f"Basic {b64encode(unquote(self.login).encode()).decode()}"
        options: Json = {"base_url": self.url, "api_key": self.key or "none", "default_headers": headers}
        if self._sdk == "anthropic":
            options["open_telemetry"] = False  # The call has its span already.
        elif self.account:
            options["organization"], options["project"] = self.account
        return getattr(library, prefix + _CLIENT_CLASSES[self._sdk])(http_client=http_client, **options)


shared_connection = lru_cache(maxsize=256)(Connection)
after_fork(shared_connection.cache_clear)
_starts = LoopLocal(lambda: nullcontext(asyncio.Semaphore(_STARTS_PER_TURN)))


def _read_up_to(response: "httpx2.Response", limit: int, wait: Callable[..., Steps[Any]]) -> Steps[bytes]:
    """Read a body until it ends or passes the limit, and close the response."""
    read, read_async = partial(next, response.iter_bytes(), b""), partial(anext, response.aiter_bytes(), b"")
    content = bytearray()
    try:
        while len(content) <= limit and (chunk := (yield from wait(read, read_async))):
            content += chunk
    finally:
        if not response.is_closed:
            yield from wait(response.close, response.aclose)
    return bytes(content)


def _cut_error_body(response: "httpx2.Response") -> Steps[None]:
    """The SDKs read the whole body of an error or a redirect, however long. Our own clients give them its start."""
    if not response.is_success:
        # A response can be read only once, so a copy reads and decompresses its stream.
        copy = type(response)(response.status_code, headers=response.headers, stream=response.stream)
        body = yield from _read_up_to(copy, MAX_ERROR_BYTES, wait)
        response.stream = type(response)(response.status_code, content=body[:MAX_ERROR_BYTES]).stream
        response.headers.pop("content-encoding", None)


@lru_cache(maxsize=256)
def _origin(url: str) -> tuple[str, str, int]:
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname:
            return parts.scheme, parts.hostname, parts.port or {"http": 80, "https": 443}[parts.scheme]
    raise InputError("The model's base URL must be an http(s) address, such as http://localhost:11434/v1.")


def _checked_header(what: str, value: object) -> str:
    """The value without the space around it. The error does not quote it, since it may be a key."""
    if not (isinstance(value, str) and value.strip().isascii() and value.strip().isprintable()):
        raise InputError(f"{what} must be text without a line break or another stray character. Copy it again.")
    return value.strip()


def _sleep(seconds: float) -> Steps[None]:
    seconds = max(seconds, 0)
    return wait(partial(time.sleep, seconds), partial(asyncio.sleep, seconds))
