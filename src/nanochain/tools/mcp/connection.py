"""Reaching an MCP server: its command or URL, and a connection that any thread, loop or forked process may use."""

import asyncio
import atexit
import os
import re
import shlex
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import anyio
import httpx2
from mcp import Client, SessionNotFoundError, StdioServerParameters, stdio_client, types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client
from pydantic_core import to_json

from nanochain._core.forks import after_fork
from nanochain._core.http import is_url, tls_context
from nanochain._core.secrets import Secrets, secrets_among
from nanochain._core.threads import background_loop, run_coroutine
from nanochain.errors import InputError, ToolError

StrPath = str | os.PathLike[str]
Command = StrPath | Sequence[StrPath]

T = TypeVar("T")
MAX_PAGES = 1000
_MAX_QUOTED_CHARS = 1000

# A forked child never frees its parent's event loops: that would unregister the parent's sockets and pipes.
_inherited: list[object] = []
_open_connections: set["Connection"] = set()


class Connection:
    """Runs the SDK's client on a background loop. A forked child starts a session of its own.

    Attributes:
        name: What errors call the server, without any secret.
        secrets: The credentials in its URL, command, environment and headers.
        timeout: Seconds for it to start, and for each call.
    """

    def __init__(
        self, source: Command, env: Mapping[str, str], cwd: StrPath | None, headers: Mapping[str, str], timeout: float
    ) -> None:
        self._closed = False
        self._sessions: list[_Session] = []  # The current one is last. Any others are still closing.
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

    def list_tools(self) -> list[types.Tool]:
        """Open the session, and return the tools that the server offers."""
        timed_out = (
            f"{self.name} did not answer within {self.timeout:g} seconds. "
            "Check that it speaks MCP, or pass a longer timeout=."
        )
        return run_coroutine(self._send(_list_tools, "list its tools", timed_out), "mcp")

    def call(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        """Call a tool. Raises ToolError if no result comes back."""
        return run_coroutine(self._call(name, arguments), "mcp")

    async def acall(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        """The async form of `call`."""
        return await asyncio.wrap_future(_submit(self._call(name, arguments)))

    def close(self, wait: bool = True) -> None:
        """End the session and, for a command, its process. The garbage collector must not `wait` for that."""
        self._closed = True
        if self in _open_connections:
            closing = _submit(self._close_sessions())
            if wait:
                closing.result()

    async def _call(self, name: str, arguments: dict[str, Any]) -> types.CallToolResult:
        try:
            to_json(arguments)  # In the SDK's own writer, this failure would end the session.
        except ValueError as error:
            raise InputError(f"The arguments of {name} cannot be sent as JSON. {error}") from None
        timed_out = f"{name} did not finish within {self.timeout:g} seconds, and may still do so."
        return await self._send(lambda client: client.call_tool(name, arguments), f"run {name}", timed_out)

    async def _send(self, request: Callable[[Client], Awaitable[T]], purpose: str, timed_out: str) -> T:
        with self.secrets.kept_from_logs():
            try:
                async with asyncio.timeout(self.timeout):
                    session = self._current_session()
                    with suppress(SessionNotFoundError):  # The server restarted or expired it, and so ran nothing.
                        return await request(await session.client())
                    session.close(delay=self.timeout)  # Other calls may still be waiting for the same answer.
                    return await request(await self._current_session().client())
            except TimeoutError:
                problem = timed_out
            except ToolError:
                raise
            except Exception as error:
                problem = f"{self.name} could not {purpose}: {_cause(error)}"
        if self._closed:
            problem = f"{self.name} was closed during the call."
        raise ToolError(self.secrets.redact_error(problem))  # Out here, as the SDK's error may hold a secret.

    def _current_session(self) -> "_Session":
        if self._closed:
            raise ToolError(f"{self.name} is closed. Call its tools in the `with` block, or load them again.")
        if not self._sessions or self._sessions[-1].is_over:
            _open_connections.add(self)
            self._sessions = [session for session in self._sessions if not session.task.done()]
            self._sessions.append(_Session(self))
        return self._sessions[-1]

    async def _close_sessions(self) -> None:
        for session in self._sessions:
            session.close()
        await asyncio.gather(*(session.task for session in self._sessions))
        _open_connections.discard(self)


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
    pairs = [("argument", word) for word in words]
    pairs += re.findall(r"^([\w-]+): *(?!//)(.+)", "\n".join(words), re.MULTILINE)
    for option, value in pairwise(words):
        if option.startswith("-") and "=" not in option and not value.startswith("-"):
            pairs.append((option, value))
    return Secrets(secret for name, value in pairs for secret in secrets_among({name: value}))


def _submit(coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    loop, _ = background_loop("mcp")
    return asyncio.run_coroutine_threadsafe(coroutine, loop)


@atexit.register
def _close_all() -> None:
    """End the servers that this process started, before its daemon threads are cut off."""
    for connection in _open_connections.copy():
        connection.close()


def _leave_sessions_to_the_parent() -> None:
    while _open_connections:
        connection = _open_connections.pop()
        _inherited.append(connection._sessions)
        connection._sessions = []


after_fork(_leave_sessions_to_the_parent)


class _Session:
    """One task that both opens and closes an SDK client, as its cancel scopes require."""

    def __init__(self, server: Connection) -> None:
        self.is_over = False
        self._server = server
        self._client: Client | None = None
        self._problem = f"{server.name} was closed during the call."
        self._ready = asyncio.Event()
        self._scope = anyio.CancelScope()
        self.task = asyncio.create_task(self._hold_open())

    async def client(self) -> Client:
        await self._ready.wait()
        if self._client is None:
            raise ToolError(self._problem)
        return self._client

    def close(self, delay: float = 0) -> None:
        self.is_over = True
        self._scope.deadline = anyio.current_time() + delay

    async def _hold_open(self) -> None:
        secrets = self._server.secrets
        # The server's stderr goes to a file: a notebook's has no descriptor, and the text may hold secrets.
        with tempfile.TemporaryFile("w+", errors="replace") as stderr:
            try:
                with self._scope:
                    async with self._server.connect(stderr) as client:
                        self._client = client
                        self._ready.set()
                        await anyio.sleep_forever()
            except Exception as error:
                stderr.seek(0)
                said = secrets.redact_error(stderr.read()).strip()[-_MAX_QUOTED_CHARS:]
                advice = f"It said:\n{said}" if said else "Check the command or URL, and its credentials."
                cause = secrets.redact_error(f"{self._server.name} could not be opened: {_cause(error)}.")
                self._problem = f"{cause} {advice}"
            finally:
                self.is_over = True
                self._ready.set()


async def _list_tools(client: Client) -> list[types.Tool]:
    tools: list[types.Tool] = []
    if client.server_capabilities.tools is None:
        return tools
    cursor = None
    for _ in range(MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        cursor = page.next_cursor
        if not cursor:
            return tools
    raise ToolError(f"The MCP server's list of tools runs past the limit of {MAX_PAGES:,} pages.")


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error).rstrip(".") or type(error).__name__
