"""HTTP for tools: timed, capped in size, kept on one host, with secrets kept out of errors and logs."""

import asyncio
import ssl
import time
from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field, replace
from functools import cache, partial
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any

import httpx2

from nanochain._core.effects import Steps, Wait, run_sync
from nanochain._core.forks import after_fork
from nanochain._core.secrets import Secrets
from nanochain._core.threads import run_coroutine
from nanochain.errors import ToolError

TIMEOUT = 30.0
MAX_BYTES = 5_000_000
MAX_REDIRECTS = 5
_CLIENT_DEFAULT_TIMEOUT = 5.0  # What a client has if its owner chose none.


@dataclass(frozen=True, repr=False)
class Request:
    """What to send, and the limits of the exchange. The URL holds the query."""

    method: str
    url: str
    headers: Mapping[str, str] = field(default_factory=dict)
    content: bytes | None = None
    secrets: Secrets = field(default_factory=Secrets)
    timeout: float = TIMEOUT  # For the whole exchange, redirects included.
    max_bytes: int = MAX_BYTES  # Counted after decompression.
    follow_redirects: bool = True  # On the same host only. If False, a redirect is returned as it came.
    extensions: Mapping[str, Any] = field(default_factory=dict)  # httpx's, such as sni_hostname.


@dataclass(frozen=True, repr=False)
class Response:
    url: str
    status: int
    reason: str
    media_type: str  # In lower case, without parameters; "" if the server names none.
    charset: str | None
    location: str | None  # The absolute URL that a redirect names.
    body: bytes
    cut: bool  # The body went on past `max_bytes`.
    secrets: Secrets

    @property
    def text(self) -> str:
        """The body in its declared charset or else UTF-8, with secrets masked."""
        text = httpx2.Response(200, content=self.body, default_encoding=self.charset or "utf-8").text
        return self.secrets.redact(text.removeprefix("\ufeff"), cut=self.cut)


def fetch(request: Request, client: Any = None) -> Response:
    return run_sync(exchange(request, client))


def exchange(request: Request, client: Any = None) -> Steps[Response]:
    """Send the request. Any status is returned; a failure to get one is a ToolError.

    `client` is an httpx2 or httpx client. A sync or an async one serves either driver.
    """
    if client and (patience := client.timeout.read) not in (None, _CLIENT_DEFAULT_TIMEOUT):
        request = replace(request, timeout=min(request.timeout, patience))
    deadline = time.monotonic() + request.timeout
    for _ in range(MAX_REDIRECTS + 1):
        response: Response = yield _hop(request, client)
        if not (response.location and request.follow_redirects):
            return response
        if not same_host(httpx2.URL(request.url), target := httpx2.URL(response.location)):
            problem = f"{_host(request)} redirects to another host, {target.netloc.decode()}. Not followed."
            raise ToolError(request.secrets.redact(problem))
        request = replace(request, url=response.location, timeout=max(deadline - time.monotonic(), 0.001))
        if response.status < 307 and request.method != "HEAD":
            headers = {k: v for k, v in request.headers.items() if k.lower() != "content-type"}
            request = replace(request, method="GET", content=None, headers=headers)
    raise ToolError(f"{_host(request)} redirected more than {MAX_REDIRECTS} times.")


def _hop(request: Request, client: Any) -> Wait:
    send, asend = partial(_send, request, client), partial(_asend, request, client)
    if hasattr(client, "aclose"):
        return Wait(lambda: run_coroutine(asend()), asend)
    return Wait(send, None if client else asend)


def same_host(old: httpx2.URL, new: httpx2.URL) -> bool:
    upgrade = new.scheme == "https" and new.port is None and old.port is None
    return new.host == old.host and (upgrade or (new.scheme, new.port) == (old.scheme, old.port))


def _send(request: Request, client: Any) -> Response:
    client = client or _shared_client()
    body = _Body(request)
    with request.secrets.kept_from_logs():
        try:
            reply = client.send(_build(request, client), stream=True, follow_redirects=False)
            try:
                for chunk in reply.iter_bytes():
                    if body.is_full_after(chunk):
                        break
            finally:
                reply.close()
            return body.response(reply)
        except Exception as error:
            problem = _explain(error, request)
    raise ToolError(problem)  # Raised out here, so that the client's error and its URL are not attached.


async def _asend(request: Request, client: Any) -> Response:
    body = _Body(request)
    with request.secrets.kept_from_logs():
        try:
            async with asyncio.timeout(request.timeout), AsyncExitStack() as stack:
                # An async client belongs to one event loop, so none is kept between calls.
                client = client or await stack.enter_async_context(httpx2.AsyncClient(verify=_tls()))
                reply = await client.send(_build(request, client), stream=True, follow_redirects=False)
                stack.push_async_callback(reply.aclose)
                async for chunk in reply.aiter_bytes():
                    if body.is_full_after(chunk):
                        break
            return body.response(reply)
        except Exception as error:
            problem = _explain(error, request)
    raise ToolError(problem)


def _build(request: Request, client: Any) -> Any:
    built = client.build_request(
        request.method,
        request.url,
        headers={name: value.encode() for name, value in request.headers.items()},
        content=request.content,
        timeout=request.timeout,
        extensions=dict(request.extensions),
    )
    if client.params:  # They would replace the query, not add to it.
        query = filter(None, (httpx2.URL(request.url).query, str(client.params).encode()))
        built.url = built.url.copy_with(query=b"&".join(query))
    return built


class _Body:
    """Collects a reply's bytes, up to the request's limits of size and time."""

    def __init__(self, request: Request) -> None:
        self.request = request
        self.deadline = time.monotonic() + request.timeout
        self.data = bytearray()

    def is_full_after(self, chunk: bytes) -> bool:
        if time.monotonic() > self.deadline:
            raise TimeoutError
        self.data += chunk
        return len(self.data) > self.request.max_bytes

    def response(self, reply: Any) -> Response:
        request = self.request
        secrets = request.secrets | Secrets(reply.request.headers.get_list("authorization"))
        return Response(
            url=request.url,
            status=reply.status_code,
            reason=secrets.redact(reply.reason_phrase),
            media_type=secrets.redact(reply.headers.get("content-type", "")).split(";")[0].strip().lower(),
            charset=reply.encoding if reply.charset_encoding else None,
            location=str(reply.url.join(reply.headers["location"])) if reply.has_redirect_location else None,
            body=bytes(self.data[: request.max_bytes]),
            cut=len(self.data) > request.max_bytes,
            secrets=secrets,
        )


def _explain(error: Exception, request: Request) -> str:
    if "Timeout" in type(error).__name__:
        return f"{_host(request)} did not answer within {request.timeout:.3g} seconds."
    return request.secrets.redact(f"The request to {_host(request)} failed: {type(error).__name__}: {error}")


def _host(request: Request) -> str:
    authority = request.url.partition("://")[2].partition("/")[0].partition("?")[0]
    return request.secrets.redact(authority.rpartition("@")[2] or "the server")


@cache
def _tls() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


@cache
def _shared_client() -> httpx2.Client:
    """One pool of connections. It keeps no cookies, since every tool shares it."""
    return httpx2.Client(verify=_tls(), cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])))


after_fork(_shared_client.cache_clear)
