"""JSON to and from a model's server, whole or streamed, with retries and errors that name their fix."""

import asyncio
import json
import random
import sys
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import aclosing, closing, contextmanager, nullcontext, suppress
from email.utils import parsedate_to_datetime
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar
from urllib.parse import parse_qsl, urlencode

from pydantic_core import from_json

from nanochain._core.effects import Steps, StreamSteps, call, run_sync, wait
from nanochain._core.secrets import Secrets, names_a_credential
from nanochain.errors import ContextOverflowError, InputError, ModelError, ToolsRefusedError, printable
from nanochain.models.providers.clients import OPENAI, Connection, Sdk, checked_header, find_connection
from nanochain.models.providers.refusals import explain, read_refusal
from nanochain.models.providers.wire import Json, encode_body
from nanochain.text.cleaning import clean_text

if TYPE_CHECKING:
    import httpx2

T = TypeVar("T")
Item = TypeVar("Item")
ApiKey = str | Callable[[], str | Awaitable[str]] | None

TIMEOUT = 300.0
MAX_RETRIES = 2
MAX_RETRY_WAIT = 120.0
MAX_REPLY_CHARACTERS = 100_000_000
MAX_STREAM_EVENTS = 500_000
_FIRST_RETRY_WAIT = 0.5
_LONGEST_BACKOFF = 8.0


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
            name: checked_header(f"The header {name}", text) for name, text in (extra_headers or {}).items()
        }
        self.query = dict(extra_query or {})
        self.http_client = http_client
        self._sdk = sdk
        self._paused_until = 0.0

    def __str__(self) -> str:
        return self.connection().url

    def connection(self) -> Connection:
        """The connection that a request would use now."""
        key = None
        if isinstance(self.api_key, str):
            key = self.api_key
        return find_connection(self._sdk, self.base_url, key, self.http_client)

    def address(self) -> str:
        """The server's URL, with its query but no credentials. A gateway may route by the query."""
        connection = self.connection()
        parameters = [*parse_qsl(connection.query), *self.query.items()]
        query = urlencode([(name, value) for name, value in parameters if not names_a_credential(name)])
        return f"{connection.url}?{query}".removesuffix("?")

    def fetch(self, path: str, body: Json) -> Json:
        """Post a request from sync code, and return the response's body.

        Raises:
            ModelError: The request failed, after any retries. Its `status` is the HTTP status, if there was one.
        """
        post = Post(self, self.connection(), path, body)
        return run_sync(self.with_retries(post, post.fetch))

    def with_retries(self, post: "Post", attempt: Callable[[], StreamSteps[Item, T]]) -> StreamSteps[Item, T]:
        """Repeat an attempt after a passing failure, as long after as the server asks."""
        retries = 0
        while True:
            while self._paused_until > time.monotonic():
                yield from _sleep(self._paused_until - time.monotonic())
            try:
                return (yield from attempt())
            except ModelError as error:
                if post.has_given_text or not post.may_retry:
                    raise
                delay = post.retry_after
                if delay is None:
                    delay = min(_FIRST_RETRY_WAIT * 2 ** min(retries, 10), _LONGEST_BACKOFF) * random.uniform(0.75, 1)
                if delay > self.max_retry_wait:
                    raise
                if error.status == 429:
                    self._paused_until = max(self._paused_until, time.monotonic() + delay)
                if retries >= self.max_retries:
                    raise
            retries += 1
            yield from _sleep(delay)


class Post:
    """One request to an endpoint, which may be tried several times.

    Attributes:
        content: The encoded body.
        has_given_text: Whether the caller has passed on a part of the reply, which another try would repeat.
        may_retry: Whether the last failure may pass.
        retry_after: How many seconds the server then asked us to wait, if it said.
    """

    def __init__(self, endpoint: Endpoint, connection: Connection, path: str, body: Json) -> None:
        self.content = encode_body(body)
        self.has_given_text = False
        self.may_retry = False
        self.retry_after: float | None = None
        self._endpoint = endpoint
        self._connection = connection
        self._body = body
        self._token: str | None = None
        self._may_hold_surrogates = False
        self._query = "&".join(filter(None, [connection.query, urlencode(endpoint.query, doseq=True)]))
        self._url = f"{connection.url}{path}?{self._query}".removesuffix("?")  # The client is slow to join these.

    def fetch(self) -> Steps[Json]:
        """Try once, and return the response's body."""
        response = yield from self._send()
        return (yield from self._read_whole(response))

    def events(self) -> StreamSteps[Json, Json | bool]:
        """Try once. Yield the stream's events, and return whether it ended with [DONE].

        If the server did not stream, return its whole body instead.
        """
        import httpx2

        connection = self._connection
        response = yield from self._send()
        if "text/event-stream" not in response.headers.get("content-type", ""):
            return (yield from self._read_whole(response))
        try:
            source = httpx2.EventSource(response, max_event_size=MAX_REPLY_CHARACTERS)
            read = partial(next, iter(source), None)
            read_async = partial(anext, aiter(source), None)
            size = 0
            for _ in range(MAX_STREAM_EVENTS):
                with self._explained(may_retry=False):
                    event: Any = yield from connection.wait(read, read_async)
                if event is None or event.data.strip() == "[DONE]":
                    return event is not None
                size += len(event.data)
                if size > MAX_REPLY_CHARACTERS:
                    break
                if event.data.strip():
                    data = self._decode(event.data)
                    self._raise_any_error(data)
                    yield data
            raise self._too_large()
        finally:
            yield from connection.wait(response.close, response.aclose)

    def _read_whole(self, response: "httpx2.Response") -> Steps[Json]:
        content = bytearray()

        def add(chunk: bytes) -> None:
            content.extend(chunk)
            if len(content) > MAX_REPLY_CHARACTERS:
                raise self._too_large()

        def read() -> None:
            with closing(response):
                for chunk in response.iter_bytes():
                    add(chunk)

        async def read_async() -> None:
            async with aclosing(response):
                async for chunk in response.aiter_bytes():
                    add(chunk)

        with self._explained():
            yield from self._connection.wait(read, read_async)
        return self.whole_body(self._decode(bytes(content)))

    def whole_body(self, data: Json) -> Json:
        """A reply's body, whole or joined from its events, with U+FFFD for any half of a surrogate pair."""
        if self._may_hold_surrogates:
            data = json.loads(clean_text(json.dumps(data, ensure_ascii=False)))
        self._raise_any_error(data)
        return data

    def _decode(self, content: bytes | str) -> Json:
        try:
            data = from_json(content)
        except ValueError:
            data = self._decode_leniently(content)
        if not isinstance(data, dict):
            start = self.redact(repr(content[:2000]))[:100]
            raise ModelError(
                f"{self._connection.url} sent something that is not a JSON object: {start}. "
                "Check that base_url is an OpenAI-compatible API; most end in /v1."
            )
        return data

    def _decode_leniently(self, content: bytes | str) -> object:
        """Some servers cut text inside a character, and the next event may hold the rest of it."""
        self._may_hold_surrogates = True
        if isinstance(content, bytes):
            content = content.decode(errors="replace")
        try:
            return json.loads(content)
        except (ValueError, RecursionError):
            return None

    def _raise_any_error(self, data: Json) -> None:
        """Raise the error that a body holds despite its status of 200."""
        choices = data.get("choices")
        if data.get("error"):
            error = self._refused(200, data)
            self.may_retry = _may_pass(error)
            raise error
        if choices and isinstance(choices, list) and isinstance(choices[0], dict) and choices[0].get("error"):
            raise self._refused(200, choices[0])

    def redact(self, text: str) -> str:
        """Mask every credential that this request carries."""
        return self._secrets().redact_error(text)

    def _secrets(self) -> Secrets:
        connection, endpoint = self._connection, self._endpoint
        ambient_lines = (connection.sdk.ambient("custom_headers", "CUSTOM_HEADERS") or "").splitlines()
        credentials = {
            "api_key": connection.key,
            "token": self._token,
            "url": f"https://{connection.login}@host?{self._query}",
            "ambient_headers": dict(line.partition(":")[::2] for line in ambient_lines),
            "client_headers": dict(getattr(endpoint.http_client, "headers", {})),
        }
        return Secrets.among(credentials) | Secrets.in_settings(endpoint.headers) | Secrets.among(endpoint.query)

    def _send(self) -> Steps["httpx2.Response"]:
        connection, endpoint = self._connection, self._endpoint
        self.may_retry = False
        self.retry_after = None
        headers = endpoint.headers
        if callable(endpoint.api_key):
            token = yield from call(endpoint.api_key)
            self._token = checked_header("What the api_key function returns", token)
            headers = {"Authorization": f"Bearer {self._token}", **headers}
        elif connection.is_official and not connection.key:
            error = ModelError(
                f"No API key is set. Set {connection.sdk.key_variable}, pass api_key=, "
                f"or set {connection.sdk.package.upper()}_BASE_URL to a compatible server."
            )
            error.status = 401
            raise error
        logs: Any = nullcontext()
        if self._query:  # The HTTP library logs each URL.
            logs = self._secrets().kept_from_logs()
        with logs, self._explained():
            return (yield from connection.post(self._url, self.content, headers, endpoint.timeout))

    @contextmanager
    def _explained(self, may_retry: bool = True) -> Iterator[None]:
        """Turn the client's errors into ours. They can quote the key, so none is chained."""
        try:
            yield
        except Exception as error:
            explanation = self._explain(error)
            self.may_retry &= may_retry
            if explanation is None:
                raise
            raise explanation from None

    def _explain(self, error: Exception) -> ModelError | None:
        import httpx2

        url = self._connection.url
        library = self._connection.sdk.load()
        if isinstance(error, library.APIStatusError):
            explanation = self._refused(error.status_code, error.body or error.message)
            self.may_retry = _may_pass(explanation)
            self.retry_after = _retry_after(error.response.headers)
            return explanation
        cause: BaseException = error
        if isinstance(error, library.APIConnectionError):
            cause = error.__cause__ or error
        elif not isinstance(error, sys.modules.get("httpx", httpx2).HTTPError | httpx2.HTTPError | OSError):
            return None
        self.may_retry = True
        kind = type(cause).__name__
        if kind in ("ReadTimeout", "WriteTimeout"):
            return ModelError(
                f"{url} timed out after {self._endpoint.timeout:g} s. Check the server, or raise timeout."
            )
        if isinstance(error, httpx2.SSEError):
            return self._too_large()
        if not isinstance(error, library.APIConnectionError):
            return ModelError(f"The reply from {url} was cut off ({kind}). Try again.")
        reason = self.redact(str(cause)) or kind
        return ModelError(f"Cannot reach {url} ({reason}). Check that the server is running, and base_url.")

    def _refused(self, status: int, body: object) -> ModelError:
        refusal = read_refusal(status, body)
        verb = f"answered {status}"
        if status == 200:
            verb = "reported"
        said = f"{self._connection.url} {verb}: {printable(self.redact(str(refusal))[:500])}"
        if not said.endswith((".", "!", "?")):  # Our advice follows it.
            said += "."
        return explain(refusal, said, self._body, self._connection.sdk.key_variable)

    def _too_large(self) -> ModelError:
        return ModelError(
            f"The reply from {self._connection.url} passed the limit of {MAX_REPLY_CHARACTERS:,} characters "
            f"or {MAX_STREAM_EVENTS:,} events. Set max_tokens."
        )


def _may_pass(error: ModelError) -> bool:
    if isinstance(error, ContextOverflowError | ToolsRefusedError) or "[insufficient_quota]" in str(error):
        return False
    return error.status in (408, 409, 429) or (error.status or 0) >= 500


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """The wait that a server asks for, in milliseconds, in seconds or as a date."""
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time())
    return None


def _sleep(seconds: float) -> Steps[None]:
    seconds = max(seconds, 0)
    return wait(partial(time.sleep, seconds), partial(asyncio.sleep, seconds))
