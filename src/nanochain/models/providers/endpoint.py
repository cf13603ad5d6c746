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
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, aclosing, closing, nullcontext, suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from pydantic_core import from_json

from nanochain._core.effects import Steps, StreamSteps, call, silent, wait
from nanochain._core.forks import after_fork
from nanochain._core.secrets import Secrets, names_a_credential
from nanochain._core.threads import LoopLocal, run_coroutine
from nanochain.errors import ContextOverflowError, InputError, ModelError, ToolsRefusedError, needs_extra, printable
from nanochain.models.providers.base import Identity
from nanochain.models.providers.codec import Assembler, Json, encode_body
from nanochain.models.providers.refusals import explain, read_refusal, requested_wait
from nanochain.models.replies import UntaggedReasoners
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
_LONGEST_BACKOFF = 8.0
_STARTS_PER_TURN = 8
_DESCRIBING_HEADERS = ("Lang", "Package-Version", "OS", "Arch", "Runtime", "Runtime-Version", "Async")
_STANDARD_HEADERS = ("accept", "accept-encoding", "connection", "user-agent")
_VERSION_IN_PATH = re.compile(r"/v\d")
# What reading JSON raises if it has another shape than its API says
MALFORMED = (AttributeError, LookupError, TypeError, ValueError)


@dataclass(frozen=True, eq=False)
class Sdk:
    """One of the two client libraries, which share a design."""

    package: str
    client_class: str
    default_url: str
    key_variable: str

    def load(self) -> Any:
        """Import the library."""
        with needs_extra(self.package, f'api="{self.package}"'):
            return import_module(self.package)

    def ambient(self, variable: str, attribute: str | None = None) -> Any:
        """A module's setting, such as `openai.api_key`, or else the environment's. No library is imported to look."""
        from_module = None
        if attribute and self is OPENAI:
            from_module = getattr(sys.modules.get("openai"), attribute, None)
        return from_module or os.environ.get(f"{self.package.upper()}_{variable}", "").strip() or None

    def ambient_headers(self) -> dict[str, str]:
        """The headers that the library takes from the environment by itself."""
        pairs = [line.partition(":") for line in (self.ambient("CUSTOM_HEADERS") or "").splitlines()]
        return {name.strip(): value.strip() for name, _, value in pairs if name.strip()}


OPENAI = Sdk("openai", "OpenAI", "https://api.openai.com/v1", "OPENAI_API_KEY")
ANTHROPIC = Sdk("anthropic", "Anthropic", "https://api.anthropic.com", "ANTHROPIC_API_KEY")


class Endpoint:
    """One model's way to its server. `ChatModel` documents the arguments.

    The server and key are looked up at every request. After a 429, all requests through this object wait together.

    Attributes:
        max_retry_wait: A server that asks for a longer wait than this, in seconds, is not tried again.
    """

    def __init__(
        self,
        *,
        base_url: str | None = None,
        api_key: ApiKey = None,
        timeout: float = TIMEOUT,
        max_retries: int = MAX_RETRIES,
        extra_headers: Mapping[str, str] | None = None,
        extra_query: Mapping[str, object] | None = None,
        http_client: "httpx2.Client | httpx2.AsyncClient | None" = None,
        sdk: Sdk = OPENAI,
    ) -> None:
        if not timeout or timeout < 0 or max_retries < 0:
            raise InputError("timeout must be a positive number of seconds, and max_retries 0 or more.")
        if not (api_key is None or isinstance(api_key, str) or callable(api_key)):
            raise InputError(f"api_key= takes a string or a function that returns one, not a {type(api_key).__name__}.")
        if http_client is not None and not hasattr(http_client, "build_request"):
            raise InputError(f"http_client= takes an httpx2 Client or AsyncClient, not a {type(http_client).__name__}.")
        self.base_url = base_url and str(base_url)
        self.api_key = api_key
        self.timeout = timeout
        self.max_retries = max_retries
        self.max_retry_wait = MAX_RETRY_WAIT
        self.headers = {
            name: _checked_header(f"The header {name}", text) for name, text in (extra_headers or {}).items()
        }
        self.query = dict(extra_query or {})
        self.http_client = http_client
        self._sdk = sdk
        self._paused_until = 0.0

    def __str__(self) -> str:
        return self.connection().url

    def connection(self) -> "Connection":
        """The server and key that a request would use now. Ambient credentials go only to their own host."""
        sdk = self._sdk
        key = None
        if isinstance(self.api_key, str):
            key = self.api_key
        ambient_url = str(sdk.ambient("BASE_URL", "base_url") or sdk.default_url)
        if self.base_url and _origin(self.base_url) != _origin(ambient_url):
            return shared_connection(sdk, self.base_url, key, self.http_client, None, None, True)
        key = key or sdk.ambient("API_KEY", "api_key")
        if sdk is ANTHROPIC:
            key = key or sdk.ambient("AUTH_TOKEN")
        organization = sdk.ambient("ORG_ID", "organization")
        project = sdk.ambient("PROJECT_ID", "project")
        return shared_connection(sdk, self.base_url or ambient_url, key, self.http_client, organization, project, False)

    def identity(self) -> Identity:
        """The server's address and the headers that it is sent. A gateway may route by either."""
        connection = self.connection()
        parameters = [*parse_qsl(connection.query), *self.query.items()]
        query = urlencode([(name, value) for name, value in parameters if not names_a_credential(name)])
        sent = dict(getattr(self.http_client, "headers", {}))
        sent = {name: value for name, value in sent.items() if name not in _STANDARD_HEADERS}
        if not connection.is_foreign:
            sent |= self._sdk.ambient_headers()
        headers = {name.lower(): value for name, value in (sent | self.headers).items() if value}
        return Identity(f"{connection.url}?{query}".removesuffix("?"), bool(self.base_url), headers=headers)

    def with_retries(self, api_call: "ApiCall") -> StreamSteps[str, Json]:
        """Return the response's body, after trying again as often and as late as a passing failure calls for.

        Raises:
            ModelError: The request failed. Its `status` is the HTTP status, if there was one.
        """
        retries = 0
        while True:
            while self._paused_until > time.monotonic():
                yield from _sleep(self._paused_until - time.monotonic())
            try:
                return (yield from api_call.attempt())
            except ModelError as error:
                if api_call.has_given_text or not api_call.may_retry:
                    raise
                delay = api_call.retry_after
                if delay is None:
                    delay = min(_FIRST_RETRY_WAIT * 2 ** min(retries, 10), _LONGEST_BACKOFF) * random.uniform(0.75, 1)
                if delay > self.max_retry_wait:
                    raise
                if error.status == 429:
                    self._paused_until = max(self._paused_until, time.monotonic() + delay)
                    delay = 0
                if retries >= self.max_retries:
                    raise
            retries += 1
            yield from _sleep(delay)

    def choose_model(self, default: str) -> Steps[str]:
        """The server's one chat model, or `default` if it has that or gives no list.

        Raises:
            ModelError: It has several others. The message lists them.
        """
        try:
            listing = yield from silent(ApiCall(self, self.connection(), "/models", None).attempt())
            names = sorted({str(model["id"]) for model in listing["data"]})
        except (ModelError, *MALFORMED):
            return default
        names = [name for name in names if "embed" not in name.lower()]
        if not names or default in names:
            return default
        if len(names) == 1:
            return names[0]
        error = ModelError(
            f"{self} has {len(names)} models: {printable(', '.join(names))[:1000]}. "
            "Choose one by setting NANOCHAIN_MODEL, or give its name as the model."
        )
        error.status = 404
        raise error


class ApiCall:
    """One request to an endpoint, which may be tried several times.

    Args:
        endpoint: The endpoint.
        connection: Its server and key.
        path: What follows the base URL.
        body: What to post, or None for a GET.
        new_assembler: Makes what joins the events into a body, if the server streams.
        shows_text: Says whether to yield an event's text. Without it, none is yielded.

    Attributes:
        content: The encoded body.
        has_given_text: Whether a part of the reply has been yielded, which another try would repeat.
        may_retry: Whether the last failure may pass.
        retry_after: How many seconds the server then asked us to wait, if it said.
    """

    def __init__(
        self,
        endpoint: Endpoint,
        connection: "Connection",
        path: str,
        body: Json | None,
        new_assembler: Callable[[], Assembler] | None = None,
        shows_text: Callable[[Json], bool] | None = None,
    ) -> None:
        self.content = b""
        if body is not None:
            self.content = encode_body(body)
        self.has_given_text = False
        self.may_retry = False
        self.retry_after: float | None = None
        self._endpoint = endpoint
        self._connection = connection
        self._body = body or {}
        self._new_assembler = new_assembler
        self._shows_text = shows_text
        self._token: str | None = None
        self._may_hold_surrogates = False
        self._query = "&".join(filter(None, [connection.query, urlencode(endpoint.query, doseq=True)]))
        self._url = f"{connection.url}{path}?{self._query}".removesuffix("?")  # The client is slow to join these.

    def attempt(self) -> StreamSteps[str, Json]:
        """Try once, and return the response's body, with U+FFFD for any half of a surrogate pair."""
        self.may_retry = False
        self.retry_after = None
        headers = yield from self._headers()
        logs: Any = nullcontext()
        if self._query:  # The HTTP library logs each URL.
            logs = self._secrets().kept_from_logs()
        try:
            with logs:
                response = yield from self._connection.open(self._url, self.content, headers, self._endpoint.timeout)
        except Exception as error:
            raise self._explain(error) from None
        if self._new_assembler and "text/event-stream" in response.headers.get("content-type", ""):
            data = yield from self._read_events(response, self._new_assembler())
        else:
            data = yield from self._read_whole(response)
        if self._may_hold_surrogates:
            data = json.loads(clean_text(json.dumps(data, ensure_ascii=False)))
        self._raise_any_error(data)
        return data

    def redact(self, text: str) -> str:
        """Mask every credential that this request carries."""
        return self._secrets().redact_error(text)

    def malformed(self, error: Exception) -> ModelError:
        """The error that blames the server for one of the MALFORMED exceptions."""
        cause = printable(self.redact(f"{type(error).__name__}: {error}"))[:200]
        return ModelError(
            f"{self._connection.url} sent a reply that does not follow its API ({cause}). Check base_url and api."
        )

    def _headers(self) -> Steps[dict[str, str]]:
        """The headers that the client does not add, with a fresh token if a function gives the key."""
        connection, endpoint = self._connection, self._endpoint
        headers = endpoint.headers
        if callable(endpoint.api_key):
            token = yield from call(endpoint.api_key)
            self._token = _checked_header("What the api_key function returns", token)
            headers = {"Authorization": f"Bearer {self._token}", **headers}
        elif connection.is_official and not connection.key:
            error = ModelError(
                f"No API key is set. Set {connection.sdk.key_variable}, pass api_key=, "
                f"or set {connection.sdk.package.upper()}_BASE_URL to a compatible server."
            )
            error.status = 401
            raise error
        return headers

    def _read_whole(self, response: "httpx2.Response") -> Steps[Json]:
        limit = MAX_REPLY_CHARACTERS
        try:
            content = yield from self._connection.wait(
                partial(_read_up_to, response, limit), partial(_aread_up_to, response, limit)
            )
        except Exception as error:
            raise self._explain(error) from None
        if len(content) > limit:
            raise self._too_large()
        return self._decode(content)

    def _read_events(self, response: "httpx2.Response", assembler: Assembler) -> StreamSteps[str, Json]:
        import httpx2

        # A server may send the two halves of a surrogate pair in two events.
        characters = codecs.getincrementaldecoder("utf-16-le")(errors="replace")
        size = 0
        try:
            source = httpx2.EventSource(response, max_event_size=MAX_REPLY_CHARACTERS)
            read = partial(next, iter(source), None)
            read_async = partial(anext, aiter(source), None)
            for _ in range(MAX_STREAM_EVENTS):
                event: Any = yield from self._connection.wait(read, read_async)
                if event is None or event.data.strip() == "[DONE]":
                    body = assembler.response(event is not None)
                    if body is None:
                        raise httpx2.ReadError("The stream ended early.")
                    return body
                size += len(event.data)
                if size > MAX_REPLY_CHARACTERS:
                    break
                if not event.data.strip():
                    continue
                data = self._decode(event.data)
                self._raise_any_error(data)
                text = characters.decode(assembler.add(data).encode("utf-16-le", "surrogatepass"))
                if text and self._shows_text and self._shows_text(data):
                    self.has_given_text = True
                    yield text
            raise self._too_large()
        except MALFORMED as error:
            raise self.malformed(error) from None
        except ModelError:
            raise
        except Exception as error:
            explanation = self._explain(error)
            self.may_retry &= self._shows_text is None  # One who reads a stream would rather hear of it at once.
            raise explanation from None
        finally:
            yield from self._connection.wait(response.close, response.aclose)

    def _decode(self, content: bytes | str) -> Json:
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
            start = self.redact(repr(content[:2000]))[:100]
            raise ModelError(
                f"{self._connection.url} sent something that is not a JSON object: {start}. "
                "Check that base_url is an OpenAI-compatible API; most end in /v1."
            )
        return data

    def _raise_any_error(self, data: Json) -> None:
        """Raise the error that a body holds despite its status of 200."""
        if data.get("error"):
            raise self._refused(200, data, {})
        choices = data.get("choices")
        if choices and isinstance(choices, list) and isinstance(choices[0], dict) and choices[0].get("error"):
            raise self._refused(200, choices[0], {})

    def _secrets(self) -> Secrets:
        connection, endpoint = self._connection, self._endpoint
        others = {
            "url": f"https://{connection.login}@host?{self._query}",
            "ambient_headers": connection.sdk.ambient_headers(),
            "client_headers": dict(getattr(endpoint.http_client, "headers", {})),
        }
        keys = Secrets([connection.key or "", self._token or ""])
        return keys | Secrets.among(others) | Secrets.in_settings(endpoint.headers) | Secrets.among(endpoint.query)

    def _explain(self, error: Exception) -> Exception:
        """Our error for one of the client's, which can quote the key and so is never chained. Others pass."""
        import httpx2

        url = self._connection.url
        library = self._connection.sdk.load()
        if isinstance(error, library.APIStatusError):
            return self._refused(error.status_code, error.body or error.message, error.response.headers)
        if isinstance(error, httpx2.SSEError):
            return self._too_large()
        cause: BaseException = error
        if isinstance(error, library.APIConnectionError):
            cause = error.__cause__ or error
        elif not isinstance(error, sys.modules.get("httpx", httpx2).HTTPError | httpx2.HTTPError | OSError):
            return error
        self.may_retry = True
        kind = type(cause).__name__
        if kind in ("ReadTimeout", "WriteTimeout"):
            timeout = self._endpoint.timeout
            return ModelError(f"{url} timed out after {timeout:g} s. Check the server, or raise timeout.")
        if not isinstance(error, library.APIConnectionError):
            return ModelError(f"The reply from {url} was cut off ({kind}). Try again.")
        reason = self.redact(str(cause)) or kind
        return ModelError(f"Cannot reach {url} ({reason}). Check that the server is running, and base_url.")

    def _refused(self, status: int, body: object, headers: Mapping[str, str]) -> ModelError:
        """The error for a refusal. This also decides whether to try again, and when."""
        connection = self._connection
        refusal = read_refusal(status, body)
        verb = f"answered {status}"
        if status == 200:
            verb = "reported"
        said = f"{connection.url} {verb}: {printable(self.redact(str(refusal))[:500])}"
        if not said.endswith((".", "!", "?")):  # Our advice follows it.
            said += "."
        is_lost = status in (404, 405) or "endpoint" in refusal.message
        if is_lost and connection.sdk is OPENAI and not _VERSION_IN_PATH.search(urlsplit(connection.url).path):
            said += f" Most servers' addresses end in /v1: try {connection.url}/v1."
        error = explain(refusal, said, self._body, connection.sdk.key_variable)

        self.may_retry = refusal.is_transient
        if headers.get("x-should-retry") in ("true", "false"):
            self.may_retry = headers["x-should-retry"] == "true"
        if isinstance(error, ContextOverflowError | ToolsRefusedError):
            self.may_retry = False
        self.retry_after = requested_wait(headers)
        if self.retry_after is None:
            self.retry_after = refusal.retry_delay
        return error

    def _too_large(self) -> ModelError:
        return ModelError(
            f"The reply from {self._connection.url} passed the limit of {MAX_REPLY_CHARACTERS:,} characters "
            f"or {MAX_STREAM_EVENTS:,} events. Set max_tokens."
        )


class Connection:
    """One server and key, and the clients that reach it. Models with the same ones share their open sockets.

    Attributes:
        url: The base URL without its login and query, fit to show in an error.
        is_official: Whether this is the service that the SDK was made for.
        is_foreign: Whether the environment's credentials are for another host.
        untagged_reasoners: Its models that reason without an opening tag.
        only_model: Its one chat model, once it has refused the default name.
    """

    def __init__(
        self,
        sdk: Sdk,
        url: str,
        key: str | None,
        http_client: Any,
        organization: str | None,
        project: str | None,
        is_foreign: bool,
    ) -> None:
        self.sdk = sdk
        self.host = _origin(url)[1]
        self.is_official = f".{self.host}".endswith(f".{_origin(sdk.default_url)[1]}")
        self.is_foreign = is_foreign
        parts = urlsplit(url)
        self.login, _, address = parts.netloc.rpartition("@")
        self.query = parts.query
        self.url = f"{parts.scheme}://{address}{parts.path.rstrip('/')}"
        if sdk is ANTHROPIC:  # Its paths begin with the version.
            self.url = self.url.removesuffix("/v1")
        self.key = key and _checked_header("The API key", key)
        self.untagged_reasoners = UntaggedReasoners()
        self.only_model: str | None = None
        self._http_client = http_client
        self._account = {"organization": organization, "project": project}
        self._async_clients = LoopLocal(self._open_async_client)

    def open(self, url: str, body: bytes, headers: Mapping[str, str], timeout: float) -> Steps["httpx2.Response"]:
        """POST the body, or GET if it is empty. The response is left unread, so that the caller can limit its size.

        The client's `post` takes a third of the CPU of its typed methods. It reads an error's body itself.
        """
        import httpx2

        options = {
            "headers": headers,
            "timeout": httpx2.Timeout(timeout, connect=min(timeout, _CONNECT_TIMEOUT)),
            "max_retries": 0,  # Endpoint retries, so that its callers can back off together.
        }
        arguments = {"cast_to": httpx2.Response, "options": options, "stream": True}

        def send_with(client: Any) -> Any:
            if body:
                return client.post(url, content=body, **arguments)
            return client.get(url, **arguments)

        async def send_async() -> Any:
            client = await self._async_clients.get()
            await _wait_for_turn()
            return await send_with(client)

        return self.wait(lambda: send_with(self._sync_client), send_async)

    def wait(self, blocking: Callable[[], T], awaitable: Callable[[], Awaitable[T]]) -> Steps[T]:
        """Do an operation in its sync or async form. A caller's `http_client` allows only one of the two."""
        if self._http_client is None:
            return wait(blocking, awaitable)
        if not inspect.iscoroutinefunction(self._http_client.send):
            return wait(blocking)

        async def run() -> T:
            return await awaitable()

        return wait(lambda: run_coroutine(run()), awaitable)

    @cached_property
    def _sync_client(self) -> Any:
        http_client = self._http_client
        if http_client is None:
            http_client = self.sdk.load().DefaultHttpxClient(event_hooks={"response": [_cut_error_body]})
            weakref.finalize(self, http_client.close)
        return self._new_client(self.sdk.client_class, http_client)

    def _open_async_client(self) -> AbstractAsyncContextManager[Any]:
        class_name = f"Async{self.sdk.client_class}"
        if self._http_client is not None:  # Its owner closes it.
            return nullcontext(self._new_client(class_name, self._http_client))
        # The default transport scans its whole pool on each request, which is slow with hundreds in flight.
        http_client = self.sdk.load().DefaultAioHttpClient(event_hooks={"response": [_acut_error_body]})
        client: AbstractAsyncContextManager[Any] = self._new_client(class_name, http_client)
        return client

    def _new_client(self, class_name: str, http_client: Any) -> Any:
        library = self.sdk.load()
        options: dict[str, Any] = self._account
        if self.sdk is ANTHROPIC:
            options = {"open_telemetry": False}  # The call has its span already.
        return getattr(library, class_name)(
            base_url=self.url,
            api_key=self.key or "none",
            default_headers=self._headers(library.omit),
            http_client=http_client,
            **options,
        )

    def _headers(self, omit: object) -> dict[str, object]:
        # By default the client describes this machine in every request.
        headers = {f"X-Stainless-{name}": omit for name in _DESCRIBING_HEADERS}
        if self.is_foreign:  # The client reads these from the environment by itself, whatever the host.
            for name in ["OpenAI-Organization", "OpenAI-Project", *self.sdk.ambient_headers()]:
                if name.lower() != "authorization":
                    headers[name] = omit
            headers["Authorization"] = f"Bearer {self.key or 'none'}"
        if self.login:
            headers["Authorization"] = f"Basic {b64encode(unquote(self.login).encode()).decode()}"
        return headers


shared_connection = lru_cache(maxsize=256)(Connection)
after_fork(shared_connection.cache_clear)
_starts = LoopLocal(lambda: nullcontext(asyncio.Semaphore(_STARTS_PER_TURN)))


async def _wait_for_turn() -> None:
    """Let only a few requests start in one turn of the event loop.

    A request is written in a later turn. If hundreds were built in one, none would leave before the last was
    ready, and the loop would then sit idle while all of them waited for their replies.
    """
    starts = await _starts.get()
    await starts.acquire()
    asyncio.get_running_loop().call_soon(starts.release)


def _read_up_to(response: "httpx2.Response", limit: int) -> bytes:
    """Read a body until it ends or passes the limit, and close the response."""
    content = bytearray()
    with closing(response):
        for chunk in response.iter_bytes():
            content += chunk
            if len(content) > limit:
                break
    return bytes(content)


async def _aread_up_to(response: "httpx2.Response", limit: int) -> bytes:
    content = bytearray()
    async with aclosing(response):
        async for chunk in response.aiter_bytes():
            content += chunk
            if len(content) > limit:
                break
    return bytes(content)


def _cut_error_body(response: "httpx2.Response") -> None:
    """The SDKs read the whole body of an error or a redirect, however long. Our own clients give them its start."""
    if not response.is_success:
        _replace_body(response, _read_up_to(_copy_of(response), MAX_ERROR_BYTES))


async def _acut_error_body(response: "httpx2.Response") -> None:
    if not response.is_success:
        _replace_body(response, await _aread_up_to(_copy_of(response), MAX_ERROR_BYTES))


def _copy_of(response: "httpx2.Response") -> "httpx2.Response":
    """A response can be read only once, so a copy reads and decompresses its stream."""
    return type(response)(response.status_code, headers=response.headers, stream=response.stream)


def _replace_body(response: "httpx2.Response", body: bytes) -> None:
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
