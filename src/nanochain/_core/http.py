"""HTTP with limits on time, size and redirects, and with secrets kept out of errors and logs."""

import asyncio
import math
import ssl
import time
from collections.abc import Mapping
from contextlib import aclosing, closing
from dataclasses import dataclass, field, replace
from functools import cache, partial
from http.cookiejar import CookieJar, DefaultCookiePolicy
from typing import Any, cast

import httpx2
import webencodings

from nanochain._core.effects import Steps, call, run_async, run_sync, wait
from nanochain._core.forks import after_fork
from nanochain._core.secrets import Secrets
from nanochain._core.threads import LoopLocal
from nanochain.errors import ToolError

TIMEOUT = 30.0
MAX_BYTES = 5_000_000
MAX_REDIRECTS = 5
SAFE_METHODS = ("GET", "HEAD", "OPTIONS")
_CLIENT_DEFAULT_TIMEOUT = 5.0  # What a client has if its owner chose none
_HEADERS_FOR_ANY_HOST = ("accept", "accept-language", "user-agent")


@dataclass(frozen=True, repr=False)
class HttpRequest:
    """What to send, and the limits of the exchange.

    Attributes:
        method: In upper case.
        url: With its query.
        headers: Added to the client's own.
        content: The body.
        secrets: Masked in the response's text, in errors and in logs.
        timeout: Seconds for the whole exchange, redirects included.
        max_bytes: Where the response's body is cut, counted after decompression.
        same_host_only: Refuse a redirect to another host. If False, it is followed without any custom headers.
    """

    method: str
    url: str
    headers: Mapping[str, str] = field(default_factory=dict)
    content: bytes | None = None
    secrets: Secrets = field(default_factory=Secrets)
    timeout: float = TIMEOUT
    max_bytes: int = MAX_BYTES
    same_host_only: bool = True


@dataclass(frozen=True, repr=False)
class Response:
    """What a server answered.

    Attributes:
        url: Where it came from, after any redirects.
        status: The status code.
        reason: The status in words.
        media_type: In lower case and without parameters, or "" if the server names none.
        charset: The encoding that the server declares.
        location: The absolute URL that a redirect names.
        headers: As received, with nothing masked.
        body: The bytes as received, with nothing masked.
        cut: Whether the body went on past `max_bytes`.
        secrets: The request's, and any that the client added.
    """

    url: str
    status: int
    reason: str
    media_type: str
    charset: str | None
    location: str | None
    headers: Mapping[str, str]
    body: bytes
    cut: bool
    secrets: Secrets

    @property
    def text(self) -> str:
        """The body in its declared charset, as a browser reads that label, or else UTF-8, with secrets masked."""
        codec = self.charset or "utf-8"
        if as_in_browsers := webencodings.lookup(codec):
            codec = as_in_browsers.codec_info.name
        text = self.body.decode(codec, errors="replace")
        return self.secrets.redact(text.removeprefix("\ufeff"), cut=self.cut)


def is_url(source: object) -> bool:
    """Whether this is an HTTP or HTTPS URL, rather than a path."""
    return isinstance(source, str) and source.lower().startswith(("http://", "https://"))


def fetch(request: HttpRequest, client: Any = None) -> Response:
    """Send a request and follow its redirects. A response of any status is returned.

    Args:
        request: What to send.
        client: An httpx2 or httpx client, sync or async.

    Raises:
        ToolError: There was no response, or a redirect was refused.
    """
    return run_sync(_exchange(request, client))


async def afetch(request: HttpRequest, client: Any = None) -> Response:
    """The async form of `fetch`."""
    return await run_async(_exchange(request, client))


def _exchange(request: HttpRequest, client: Any) -> Steps[Response]:
    if client is not None and client.timeout.read not in (None, _CLIENT_DEFAULT_TIMEOUT):
        request = replace(request, timeout=min(request.timeout, client.timeout.read))
    deadline = time.monotonic() + request.timeout
    for _ in range(MAX_REDIRECTS + 1):
        send, asend = partial(_send, request, client, deadline), partial(_asend, request, client, deadline)
        if client is None:
            response = yield from wait(send, asend)
        elif hasattr(client, "aclose"):
            response = yield from call(cast(Any, asend))
        else:
            response = yield from wait(send)
        if response.location is None:
            return response
        request = _redirected(request, response.status, httpx2.URL(response.location))
    raise ToolError(f"{_host(request)} redirected more than {MAX_REDIRECTS} times.")


def _redirected(request: HttpRequest, status: int, target: httpx2.URL) -> HttpRequest:
    """The request that a redirect asks for."""
    is_write = request.method not in SAFE_METHODS
    leaves_host = not _same_host(httpx2.URL(request.url), target)
    # After a 301 or 302, a GET would hide that nothing was written, and a second write could hit the wrong resource.
    if is_write and (leaves_host or status in (301, 302)):
        place = f"{target.scheme}://{target.netloc.decode()}{target.path}"
        problem = (
            f"{_host(request)} answered the {request.method} with a {status} redirect to {place}, which was not "
            "followed. Check whether the change was made before trying again, and whether the base URL has moved."
        )
        raise ToolError(request.secrets.redact(problem))

    headers = request.headers
    if leaves_host:
        if request.same_host_only:
            problem = f"{_host(request)} redirects to another host, {target.netloc.decode()}. Not followed."
            raise ToolError(request.secrets.redact(problem))
        headers = {name: value for name, value in headers.items() if name.lower() in _HEADERS_FOR_ANY_HOST}
    if status == 303 and request.method != "HEAD":  # The server has acted, and names where the outcome is.
        headers = {name: value for name, value in headers.items() if name.lower() != "content-type"}
        request = replace(request, method="GET", content=None)
    return replace(request, url=str(target), headers=headers)


def _same_host(old: httpx2.URL, new: httpx2.URL) -> bool:
    upgrade = new.scheme == "https" and new.port is None and old.port is None
    return new.host == old.host and (upgrade or (new.scheme, new.port) == (old.scheme, old.port))


def _send(request: HttpRequest, client: Any, deadline: float) -> Response:
    client, body = client or _shared_client(), bytearray()
    with request.secrets.kept_from_logs():
        try:
            with closing(client.send(_build(request, client, deadline), stream=True, follow_redirects=False)) as reply:
                for chunk in reply.iter_bytes():
                    body += chunk
                    if time.monotonic() > deadline:
                        raise TimeoutError
                    if len(body) > request.max_bytes:
                        break
            return _response(request, reply, body)
        except Exception as error:
            problem = _explain(error, request)
    raise ToolError(problem)  # Raised out here, so that the client's error and its URL are not attached.


async def _asend(request: HttpRequest, client: Any, deadline: float) -> Response:
    client, body = client or await _shared_async_clients.get(), bytearray()
    with request.secrets.kept_from_logs():
        try:
            async with asyncio.timeout(deadline - time.monotonic()):
                reply = await client.send(_build(request, client, deadline), stream=True, follow_redirects=False)
                async with aclosing(reply):
                    async for chunk in reply.aiter_bytes():
                        body += chunk
                        if len(body) > request.max_bytes:
                            break
            return _response(request, reply, body)
        except Exception as error:
            problem = _explain(error, request)
    raise ToolError(problem)


def _build(request: HttpRequest, client: Any, deadline: float) -> Any:
    headers = {name: value.encode() for name, value in request.headers.items()}
    timeout = min(request.timeout, max(math.ceil(deadline - time.monotonic()), 0.001))
    built = client.build_request(request.method, request.url, headers=headers, content=request.content, timeout=timeout)
    if client.params:  # They would replace the query, not add to it.
        queries = [httpx2.URL(request.url).query, str(client.params).encode()]
        built.url = built.url.copy_with(query=b"&".join(filter(None, queries)))
    return built


def _response(request: HttpRequest, reply: Any, body: bytearray) -> Response:
    secrets = request.secrets | Secrets(reply.request.headers.get_list("authorization"))
    location = None
    if reply.has_redirect_location:
        location = str(reply.url.join(reply.headers["location"]))
    content_type = secrets.redact(reply.headers.get("content-type", ""))
    return Response(
        url=request.url,
        status=reply.status_code,
        reason=secrets.redact(reply.reason_phrase),
        media_type=content_type.partition(";")[0].strip().lower(),
        charset=reply.charset_encoding and reply.encoding,
        location=location,
        headers=reply.headers,
        body=bytes(body[: request.max_bytes]),
        cut=len(body) > request.max_bytes,
        secrets=secrets,
    )


def _explain(error: Exception, request: HttpRequest) -> str:
    if isinstance(error, ToolError):  # The client's transport refused the request.
        return str(error)
    kind = type(error).__name__
    if "Timeout" in kind:
        problem = f"{_host(request)} did not answer within {request.timeout:.3g} seconds."
    else:
        problem = f"The request to {_host(request)} failed: {kind}: {error}"
    if request.method not in SAFE_METHODS and not kind.startswith("Connect"):
        problem = f"{problem.rstrip('.')}. Check whether the change was made before trying again."
    return request.secrets.redact_error(problem)


def _host(request: HttpRequest) -> str:
    authority = request.url.partition("://")[2].partition("/")[0].partition("?")[0]
    return request.secrets.redact(authority.rpartition("@")[2] or "the server")


@cache
def tls_context() -> ssl.SSLContext:
    """The default TLS settings, which are slow to load."""
    return httpx2.create_ssl_context()


def _shared_options() -> dict[str, Any]:
    """For the clients that every tool shares. They keep no cookies, and slow calls never hold up the others."""
    return {
        "verify": tls_context(),
        "cookies": CookieJar(DefaultCookiePolicy(allowed_domains=[])),
        "limits": httpx2.Limits(max_connections=None, max_keepalive_connections=20),
    }


_shared_client = cache(lambda: httpx2.Client(**_shared_options()))
after_fork(_shared_client.cache_clear)
_shared_async_clients = LoopLocal(lambda: httpx2.AsyncClient(**_shared_options()))
