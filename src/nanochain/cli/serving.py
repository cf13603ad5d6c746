"""What `nanochain serve` offers: a folder's tools, which follow the folder as it changes, or an app."""

import threading
import time
from contextlib import suppress
from functools import partial
from typing import Any

import nanochain as nc
from nanochain.answer.sources import Folder
from nanochain.errors import InputError, NanochainError, ToolError, needs_extra
from nanochain.search.filters import Where

IDLE_FACTOR = 10  # Looking for changes takes at most a tenth of the time.


def require_token(host: str, token: str | None) -> None:
    """Refuse to listen away from loopback without a token."""
    with needs_extra("server", "Serving over HTTP"):
        from nanochain._core.web_server import LOOPBACK
    if host not in LOOPBACK and not token:
        raise InputError(f"Anyone who can reach {host} could use this server. Set NANOCHAIN_TOKEN to a secret token.")


def serve_app(app: Any, host: str, port: int, token: str | None) -> None:
    """Serve what `nc.asgi` made, until Ctrl-C."""
    from nanochain._core.web_server import serve_http

    with suppress(KeyboardInterrupt):
        serve_http(app, host, port, token, label="an OpenAI-compatible model", path="/v1")


def document_tools(source: Folder | nc.vectorIndex | None, where: Where | None) -> list[nc.Tool]:
    """The tools over a source. A folder's come at once, since a client gives up on a server that starts slowly."""
    if source is None:
        return []
    if isinstance(source, nc.vectorIndex):
        return source.as_tools(where=where)
    follower = _Follower(source, where)
    threading.Thread(target=follower.sync_quietly, daemon=True).start()
    return [
        nc.Tool(tool.name, tool.description, partial(follower.call, tool.name), tool.parameters, read_only=True)
        for tool in source.index.as_tools(where=where, every=True)
    ]


class _Follower:
    """Syncs a folder before a tool is called, so that a client never reads what has since been changed."""

    def __init__(self, folder: Folder, where: Where | None) -> None:
        self._folder = folder
        self._where = where
        self._next_sync = 0.0

    def call(self, name: str, /, **arguments: Any) -> object:
        try:
            self._sync()
        except NanochainError as error:
            raise ToolError(str(error)) from None
        [tool] = [tool for tool in self._folder.index.as_tools(where=self._where, every=True) if tool.name == name]
        result = tool.call(**arguments)
        if name == "list_documents" and (notices := self._folder.notices(self._where)):
            return "\n".join([str(result), "", "Not searchable:", *notices])  # A client does not show warnings.
        return result

    def sync_quietly(self) -> None:
        with suppress(NanochainError):  # The first call tries again, and gives the client the error.
            self._sync()

    def _sync(self) -> None:
        started = time.monotonic()
        if started >= self._next_sync:
            self._folder.refresh(self._where)
            if not self._folder.report.added and not self._folder.report.changed:
                self._next_sync = started + IDLE_FACTOR * (time.monotonic() - started)
