"""Listening for HTTP requests from programs: with a token away from loopback, and never from other sites' pages."""

import hmac
import socket
import sys
from contextlib import suppress
from urllib.parse import urlsplit

import uvicorn
from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from nanochain.errors import InputError

LOOPBACK = ("127.0.0.1", "localhost", "::1")


def require_token(host: str, token: str | None) -> None:
    """Refuse to listen away from loopback without a token."""
    if host not in LOOPBACK and not token:
        raise InputError(f"Anyone who can reach {host} could use this server. Pass token=, or use 127.0.0.1.")


def serve_http(app: ASGIApp, host: str, port: int, token: str | None, *, label: str, path: str) -> None:
    """Serve until Ctrl-C. The URL, which ends in `path`, is printed to standard error with the `label`."""

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None if scope["type"] == "lifespan" else _refusal(Headers(scope=scope), token)
        await (refusal or app)(scope, receive, send)

    family, shown_host = socket.AF_INET, host
    if ":" in host:
        family, shown_host = socket.AF_INET6, f"[{host}]"
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on {shown_host}:{port} ({error}). Choose another port.") from None
    with listener, suppress(KeyboardInterrupt):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        print(f"Serving {label} at http://{shown_host}:{listener.getsockname()[1]}{path}", file=sys.stderr, flush=True)
        config = uvicorn.Config(guarded, log_level="warning", ws="none", timeout_graceful_shutdown=5)
        uvicorn.Server(config).run([listener])


def error_response(status: int, message: str, code: str | None = None) -> JSONResponse:
    """An error in OpenAI's shape. The client is told not to retry, since a second run would repeat the tools' work."""
    headers = {"x-should-retry": "false"}
    if status == 401:
        headers["www-authenticate"] = "Bearer"
        code = "invalid_api_key"
    return JSONResponse(error_body(status, message, code), status, headers)


def error_body(status: int, message: str, code: str | None = None) -> dict[str, object]:
    """What `error_response` sends, and the last event of a stream that fails."""
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


def _refusal(headers: Headers, token: str | None) -> JSONResponse | None:
    if "origin" in headers and not _is_loopback(headers["origin"]):
        return error_response(403, "Requests from web pages are refused.")
    if token:  # It also admits a proxy, which passes on its own name as the host.
        scheme, _, given = headers.get("authorization", "").encode("latin-1").partition(b" ")
        if scheme.lower() != b"bearer" or not hmac.compare_digest(given, token.encode()):
            return error_response(401, "Send the server's token.")
    elif not _is_loopback("//" + headers.get("host", "")):  # A site can point its own name at this machine.
        return error_response(421, "This server answers only as localhost. To put it behind a proxy, give it a token.")
    return None


def _is_loopback(url: str) -> bool:
    try:
        return urlsplit(url).hostname in LOOPBACK
    except ValueError:
        return False
