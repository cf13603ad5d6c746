"""A connection to an MCP server that any thread or event loop may use."""

import asyncio
import os
import shlex
import sys
import tempfile
import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError, Future
from contextlib import AsyncExitStack, suppress
from itertools import pairwise
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlsplit

from nanochain._core.effects import Steps, Wait
from nanochain._core.secrets import Secrets, names_a_credential, secrets_among, secrets_in_url
from nanochain.errors import InputError, ToolError

MAX_PAGES = 1000
Command = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


class Connection:
    """A thread whose one task opens and closes the SDK's client, as its cancel scopes demand."""

    def __init__(self, source: Command, env: dict[str, str], cwd: Any, headers: dict[str, str], timeout: float) -> None:
        target = _target(source)
        self._target, self._env, self._cwd, self._headers, self._timeout = target, env, cwd, headers, timeout
        self.secrets = _secrets(target, env, headers)
        where = urlsplit(target).netloc.rpartition("@")[2] if isinstance(target, str) else Path(target[0]).name
        self._name = f"The MCP server {where!r}"
        self._listed: Future[list[Any]] = Future()
        self._stop: Future[None] = Future()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._own()), name="nanochain-mcp", daemon=True)

    def open(self) -> list[Any]:
        self._thread.start()
        try:
            return self._listed.result(self._timeout)
        except TimeoutError:
            raise ToolError(
                f"{self._name} did not answer within {self._timeout:g} seconds. "
                "Check that it speaks MCP, or pass a longer timeout=."
            ) from None

    def close(self) -> None:
        self._stop.set_result(None)
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join()

    def call(self, name: str, arguments: dict[str, Any]) -> Steps[Any]:
        if self._stop.done() or not self._thread.is_alive():
            raise ToolError(f"{self._name} is closed. Call its tools inside the `with` block, or load them again.")
        future = asyncio.run_coroutine_threadsafe(self._call(name, arguments), self._loop)
        try:
            result, problem = yield Wait(future.result, lambda: _outcome(future))
        except CancelledError:
            result, problem = None, f"{self._name} was closed during the call."
        finally:
            future.cancel()
        if problem:
            raise ToolError(problem)
        return result

    async def _call(self, name: str, arguments: dict[str, Any]) -> tuple[Any, str]:
        """The result or else the problem. The SDK's own error may hold a secret, so it stays here."""
        with self.secrets.kept_from_logs():
            try:
                async with asyncio.timeout(self._timeout):
                    return await self._client.call_tool(name, arguments), ""
            except TimeoutError:
                return None, f"{name} did not finish within {self._timeout:g} seconds, and may still do so."
            except Exception as error:
                return None, self.secrets.redact(f"{self._name} could not run {name}: {_cause(error)}")

    async def _own(self) -> None:
        import anyio

        self._loop = asyncio.get_running_loop()
        # The server's stderr goes to a file: a notebook's has no descriptor, and the text may hold secrets.
        with self.secrets.kept_from_logs(), tempfile.TemporaryFile("w+", errors="replace") as stderr:
            try:
                with anyio.CancelScope() as scope:
                    self._stop.add_done_callback(lambda _: self._cancel(scope))
                    async with AsyncExitStack() as stack:
                        self._client = await self._connect(stack, stderr)
                        self._listed.set_result(await self._list())
                        await anyio.sleep_forever()
            except Exception as error:
                if not self._listed.done():
                    stderr.seek(0)
                    said = self.secrets.redact(stderr.read()).strip()[-1000:]
                    advice = f"It said:\n{said}" if said else "Check the command or URL, and its credentials."
                    problem = self.secrets.redact(f"{self._name} could not be opened: {_cause(error)}.")
                    self._listed.set_exception(ToolError(f"{problem} {advice}"))

    def _cancel(self, scope: Any) -> None:
        with suppress(RuntimeError):  # The loop has ended already.
            self._loop.call_soon_threadsafe(scope.cancel)

    async def _connect(self, stack: AsyncExitStack, stderr: IO[str]) -> Any:
        import httpx2
        from mcp import Client, StdioServerParameters, stdio_client
        from mcp.client.sse import sse_client
        from mcp.client.streamable_http import streamable_http_client

        target = self._target
        if isinstance(target, list):
            server = StdioServerParameters(command=target[0], args=target[1:], env=self._env, cwd=self._cwd)
            transport = stdio_client(server, stderr)  # type: ignore[arg-type]
        elif urlsplit(target).path.rstrip("/").endswith("/sse"):
            transport = sse_client(target, self._headers)
        else:
            http = httpx2.AsyncClient(headers=self._headers, timeout=httpx2.Timeout(self._timeout, read=None))
            await stack.enter_async_context(http)
            transport = streamable_http_client(target, http_client=http, keep_open_on_network_error=True)
        return await stack.enter_async_context(Client(transport))

    async def _list(self) -> list[Any]:
        tools, cursor = [], None
        for _ in range(MAX_PAGES if self._client.server_capabilities.tools else 0):
            page = await self._client.list_tools(cursor=cursor)
            tools += page.tools
            if not (cursor := page.next_cursor):
                break
        if cursor:
            raise ToolError(f"its list of tools runs past the limit of {MAX_PAGES:,} pages")
        return tools


async def _outcome(future: Future[Any]) -> Any:
    """Await another thread's future. If that was cancelled, this task is not."""
    await asyncio.wait([asyncio.wrap_future(future)])
    return future.result()


def _target(source: Command) -> str | list[str]:
    """A URL, or a command's words."""
    if isinstance(source, str) and source.lower().startswith(("http://", "https://")):
        return source
    if isinstance(source, os.PathLike) or (isinstance(source, str) and os.path.isfile(source)):  # noqa: PTH113
        source = [source]
    try:
        if isinstance(source, str):  # Backslashes are parts of paths on Windows, not escapes.
            source = shlex.split(source.replace("\\", "\\\\") if os.name == "nt" else source)
        words = [os.fspath(word) for word in source]
    except (TypeError, ValueError) as error:
        raise InputError(f"Cannot read the MCP server's command ({error}). Give it as a list of words.") from None
    if not words:
        raise InputError("Give the MCP server's command or URL.")
    return [sys.executable, *words] if words[0].endswith(".py") and os.path.isfile(words[0]) else words  # noqa: PTH113


def _secrets(target: str | list[str], env: dict[str, str], headers: dict[str, str]) -> Secrets:
    words = [target] if isinstance(target, str) else target
    words = [part for word in words for part in (word.split("=", 1) if word.startswith("-") else [word])]
    flags = {flag: value for flag, value in pairwise(words) if flag.startswith("-") and _is_for_a_key(flag)}
    variables = {name: value for name, value in env.items() if _is_for_a_key(name) or not _is_setting(value)}
    urls = [text for text in (*words, *env.values()) if "://" in text]
    in_urls = [secret for url in urls for secret in secrets_in_url(url)]
    return Secrets(secrets_among(flags | variables) + secrets_among(headers) + in_urls)


def _is_for_a_key(name: str) -> bool:
    return names_a_credential(name) or name.lower().endswith(("key", "pass"))


def _is_setting(value: str) -> bool:
    """A folder or a plain word, such as "production", which results may rightly contain."""
    return Path(value).is_absolute() or (value.isalpha() and len(value) <= 12)


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error).rstrip(".") or type(error).__name__
