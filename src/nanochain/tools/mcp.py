"""The tools of an MCP server, over stdio or HTTP, for sync and async code alike."""

import asyncio
import os
import weakref
from collections.abc import Iterable, Mapping
from typing import Any, Self

from nanochain._core.effects import run_async, run_sync
from nanochain._core.secrets import Secrets
from nanochain.errors import InputError, ToolError, needs_extra
from nanochain.tools.choosing import Names, allowed_to_write, included
from nanochain.tools.mcp_connection import Command, Connection
from nanochain.tools.tool import Tool

TIMEOUT = 60.0


class MCPTools(list[Tool]):
    """A server's tools. `close()`, the end of a `with` block or of the program stops the connection."""

    def __init__(self, tools: Iterable[Tool], lease: "_Lease") -> None:
        super().__init__(tools)
        self._lease = lease

    def close(self) -> None:
        self._lease.end()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await asyncio.to_thread(self.close)


def load_mcp_tools(
    command_or_url: Command,
    *,
    include: Names | None = None,
    allow_writes: bool | Names = False,
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    headers: Mapping[str, str] | None = None,
    timeout: float = TIMEOUT,
) -> MCPTools:
    """Start or reach an MCP server and give its tools.

    Args:
        command_or_url: A command line (a string or a list; no shell runs it), a `.py` file, or a URL.
        allow_writes: True, or the tools that need no approval though they are not marked read-only.
        env: Variables for a command, which inherits only a few such as PATH.
        headers: Sent with every request to a URL.
        timeout: Seconds to wait for the server to start, and for each call.
    """
    with needs_extra("mcp", "Loading MCP tools"):
        import mcp  # noqa: F401
    if not timeout > 0:
        raise InputError("timeout must be a positive number of seconds.")
    lease = _Lease(Connection(command_or_url, dict(env or {}), cwd, dict(headers or {}), timeout))
    try:
        listed = lease.connection.open()
        labels = {each.name: [each.name] for each in listed}
        chosen, may_write = included(include, labels), allowed_to_write(allow_writes, labels)
        return MCPTools([_tool(each, lease, each.name in may_write) for each in listed if each.name in chosen], lease)
    except BaseException:
        lease.end()
        raise


class _Lease:
    """Held by each tool and not by the connection's thread, so the server stops when no tool is left."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.end = weakref.finalize(self, connection.close)


def _tool(listed: Any, lease: _Lease, may_write: bool) -> Tool:
    secrets = lease.connection.secrets

    def call(**arguments: Any) -> Any:
        return _value(run_sync(lease.connection.call(listed.name, arguments)), secrets)

    async def acall(**arguments: Any) -> Any:
        return _value(await run_async(lease.connection.call(listed.name, arguments)), secrets)

    read_only = bool(listed.annotations and listed.annotations.read_only_hint)
    return Tool(
        listed.name,
        secrets.redact(listed.description or listed.title or listed.name),
        call,
        secrets.redact_data(listed.input_schema),
        needs_approval=not (read_only or may_write),
        async_function=acall,
    )


def _value(result: Any, secrets: Secrets) -> Any:
    text = secrets.redact("\n".join(map(_block_text, result.content)))
    if result.is_error:
        raise ToolError(text or "The tool failed, and the server gave no reason.")
    return text if text or result.structured_content is None else secrets.redact_data(result.structured_content)


def _block_text(block: Any) -> str:
    part = getattr(block, "resource", block)
    if hasattr(part, "text"):
        return str(part.text)
    if (data := getattr(part, "data", None) or getattr(part, "blob", None)) is None:
        return f"[A link to {getattr(part, 'uri', 'nothing')}]"
    return f"[{len(data.rstrip('=')) * 3 // 4:,} bytes of {part.mime_type or 'unknown'} data, which is not text]"
