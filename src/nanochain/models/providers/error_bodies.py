"""A limit on the body of an error or a redirect, which the client libraries would otherwise read whole."""

import inspect
from collections.abc import Iterator
from contextlib import aclosing, closing, contextmanager
from contextvars import ContextVar
from typing import Any

MAX_ERROR_BYTES = 1_000_000

_is_our_request = ContextVar("is_our_request", default=False)


def add_limit(http_client: Any) -> None:
    """Give an HTTP client the limit. It holds only inside `limited()`, since a caller's client has other uses."""
    hook: object = _cut_body
    if inspect.iscoroutinefunction(http_client.send):
        hook = _acut_body
    hooks = http_client.event_hooks["response"]
    if hook not in hooks:
        hooks.insert(0, hook)  # A later hook may read the body.


@contextmanager
def limited() -> Iterator[None]:
    """Apply the limit to the requests that this thread or task sends."""
    token = _is_our_request.set(True)
    try:
        yield
    finally:
        _is_our_request.reset(token)


def _cut_body(response: Any) -> None:
    if not _needs_limit(response):
        return
    start = bytearray()
    with closing(_copy_of(response)) as whole:
        for chunk in whole.iter_bytes():
            start += chunk
            if len(start) >= MAX_ERROR_BYTES:
                break
    _replace_body(response, start)


async def _acut_body(response: Any) -> None:
    if not _needs_limit(response):
        return
    start = bytearray()
    async with aclosing(_copy_of(response)) as whole:
        async for chunk in whole.aiter_bytes():
            start += chunk
            if len(start) >= MAX_ERROR_BYTES:
                break
    _replace_body(response, start)


def _needs_limit(response: Any) -> bool:
    return not response.is_success and not response.is_closed and _is_our_request.get()


def _copy_of(response: Any) -> Any:
    """A response can be read only once, so a copy reads and decompresses its stream."""
    return type(response)(response.status_code, headers=response.headers, stream=response.stream)


def _replace_body(response: Any, body: bytearray) -> None:
    response.stream = type(response)(response.status_code, content=bytes(body[:MAX_ERROR_BYTES])).stream
    response.headers.pop("content-encoding", None)
