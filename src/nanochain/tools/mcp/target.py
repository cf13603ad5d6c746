"""Where an MCP server is: a command or a URL, with its settings and their secrets."""

import os
import shlex
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import httpx2
from mcp import Client, StdioServerParameters, stdio_client
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from nanochain._core.http import is_url, tls_context
from nanochain._core.secrets import Secrets, secrets_among
from nanochain.errors import InputError

Command = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


class Target:
    """The server that `load_mcp_tools` was given.

    Attributes:
        name: What errors call it, without any secret.
        secrets: The credentials in its URL, command, environment and headers.
        timeout: Seconds for it to start, and for each call.
    """

    def __init__(
        self,
        source: Command,
        env: Mapping[str, str],
        cwd: str | os.PathLike[str] | None,
        headers: Mapping[str, str],
        timeout: float,
    ) -> None:
        self.timeout = timeout
        self._headers = dict(headers)
        self._url = ""
        self._command = None
        if is_url(source):
            self._url = str(source)
            words = [self._url]
            label = urlsplit(self._url).netloc.rpartition("@")[2]
        else:
            words = _words_of(source)
            label = Path(words[0]).name
            folder = Path(cwd or ".").absolute()  # A forked child starts it again, perhaps from another folder.
            self._command = StdioServerParameters(command=words[0], args=words[1:], env=dict(env), cwd=folder)
        self.name = f"The MCP server {label!r}"
        self.secrets = _secrets_in_command(words) | Secrets.in_settings(env) | Secrets.in_settings(headers)

    @asynccontextmanager
    async def connect(self, stderr: Any) -> AsyncIterator[Client]:
        """Start or reach the server, and open a session. A command's standard error goes to the file `stderr`."""
        async with AsyncExitStack() as stack:
            if self._command is not None:
                transport = stdio_client(self._command, stderr)
            elif urlsplit(self._url).path.rstrip("/").endswith("/sse"):
                transport = sse_client(self._url, self._headers)
            else:
                timeout = httpx2.Timeout(self.timeout, read=None)
                http = httpx2.AsyncClient(headers=self._headers, timeout=timeout, verify=tls_context())
                await stack.enter_async_context(http)
                transport = streamable_http_client(self._url, http_client=http, keep_open_on_network_error=True)
            # Checking a result against its output schema could only report finished work as a failure.
            yield await stack.enter_async_context(Client(transport, validate_tool_results=False))


def _words_of(source: Command) -> list[str]:
    """A command as its program and arguments."""
    if isinstance(source, os.PathLike) or (isinstance(source, str) and os.path.isfile(source)):  # noqa: PTH113
        source = [source]
    if isinstance(source, str):
        if os.name == "nt":  # Backslashes are parts of paths there, not escapes.
            source = source.replace("\\", "\\\\")
        try:
            source = shlex.split(source)
        except ValueError as error:
            raise InputError(f"Cannot read the MCP server's command ({error}). Give it as a list of words.") from None
    words = [os.fspath(word) for word in source]
    if not words:
        raise InputError("Give the MCP server's command or URL.")
    if words[0].endswith(".py") and Path(words[0]).is_file():
        return [sys.executable, str(Path(words[0]).absolute()), *words[1:]]
    return words


def _secrets_in_command(words: list[str]) -> Secrets:
    """Those in a URL, in an option such as `--api-key KEY`, or in a header such as `X-Api-Key: KEY`."""
    found = []
    for word in words:
        name, _, value = word.partition(":")
        found += secrets_among({"argument": word})
        if "/" not in name and not value.startswith("//"):
            found += secrets_among({name: value.strip()})
    for option, value in pairwise(words):
        if option.startswith("-") and "=" not in option and not value.startswith("-"):
            found += secrets_among({option: value})
    return Secrets(found)
