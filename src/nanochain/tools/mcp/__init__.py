"""The tools of an MCP server, over stdio or HTTP, for sync and async code alike."""

import json
import os
import weakref
from collections.abc import Iterable, Mapping
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from nanochain._core.json_schema import COMBINATORS, JSON_TYPES, Schema, rewrite_schemas
from nanochain._core.secrets import Secrets
from nanochain._core.threads import in_thread
from nanochain.errors import InputError, ToolError, needs_extra
from nanochain.messages import PDF, Attachment
from nanochain.tools.choosing import Names, allowed_to_write, included
from nanochain.tools.tool import Tool

if TYPE_CHECKING:
    from mcp import types

    from nanochain.tools.mcp.connection import Command, Connection

TIMEOUT = 60.0
_MEDIA_THAT_MODELS_READ = ("image/png", "image/jpeg", "image/gif", "image/webp", PDF)

_KEYWORD_TYPES: dict[str, tuple[type, ...]] = {
    **dict.fromkeys(["properties", "patternProperties", "$defs", "definitions"], (dict,)),
    **dict.fromkeys(["required", "enum", "prefixItems", *COMBINATORS], (list,)),
    **dict.fromkeys(["items", "additionalProperties"], (dict, bool)),
    **dict.fromkeys(["$ref", "pattern", "format", "title", "description"], (str,)),
    **dict.fromkeys(["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"], (int, float)),
    **dict.fromkeys(["minLength", "maxLength", "minItems", "maxItems"], (int, float)),
}


class MCPTools(list[Tool], AbstractContextManager["MCPTools"], AbstractAsyncContextManager["MCPTools"]):
    """A server's tools. The connection ends on `close()`, or at the end of a `with` block or of the program."""

    def __init__(self, tools: Iterable[Tool], handle: "_Handle") -> None:
        super().__init__(tools)
        self._handle = handle

    def close(self) -> None:
        """End the connection and, for a command, its process."""
        self._handle.connection.close()

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aexit__(self, *_: object) -> None:
        await in_thread(self.close)


def load_mcp_tools(
    command_or_url: "Command",
    *,
    include: Names | None = None,
    allow_writes: bool | Names = False,
    env: Mapping[str, str] | None = None,
    cwd: str | os.PathLike[str] | None = None,
    headers: Mapping[str, str] | None = None,
    timeout: float = TIMEOUT,
) -> MCPTools:
    """Start or reach an MCP server, and return its tools.

    Args:
        command_or_url: A command line (a string or a list; no shell runs it), a `.py` file, or a URL.
        include: The names of the tools to take. `*` matches anything.
        allow_writes: True, or the tools that need no approval though they are not marked read-only.
        env: Variables for a command, which inherits only a few such as PATH.
        cwd: The working folder of a command.
        headers: Sent with every request to a URL.
        timeout: Seconds to wait for the server to start, and for each call.

    Returns:
        A list of tools that also has `close()` and works in a `with` block.

    Raises:
        ToolError: The server did not start, or did not answer.
    """
    with needs_extra("mcp", "Loading MCP tools"):
        from nanochain.tools.mcp.connection import Connection
    if timeout <= 0:
        raise InputError("timeout must be a positive number of seconds.")
    handle = _Handle(Connection(command_or_url, env or {}, cwd, headers or {}, timeout))
    try:
        listed = handle.connection.list_tools()
        labels = {each.name: [each.name] for each in listed}
        chosen = included(include, labels)
        may_write = allowed_to_write(allow_writes, labels)
        tools = [_as_tool(each, handle, each.name in may_write) for each in listed if each.name in chosen]
    except BaseException:
        handle.connection.close()
        raise
    return MCPTools(tools, handle)


class _Handle:
    """Closes the connection once no tool refers to it. The connection's own tasks do not count."""

    def __init__(self, connection: "Connection") -> None:
        self.connection = connection
        weakref.finalize(self, connection.close, wait=False)


def _as_tool(listed: "types.Tool", handle: _Handle, may_write: bool) -> Tool:
    secrets = handle.connection.secrets

    def call(**arguments: Any) -> Any:
        return _value_of(handle.connection.call(listed.name, arguments), secrets)

    async def acall(**arguments: Any) -> Any:
        return _value_of(await handle.connection.acall(listed.name, arguments), secrets)

    read_only = bool(listed.annotations and listed.annotations.read_only_hint)
    return Tool(
        listed.name,
        secrets.redact(listed.description or listed.title or listed.name),
        call,
        rewrite_schemas(secrets.redact_data(listed.input_schema), _repaired),
        needs_approval=not (read_only or may_write),
        read_only=read_only,
        async_function=acall,
    )


def _value_of(result: "types.CallToolResult", secrets: Secrets) -> Any:
    """The result's text, or its data if it has no text. With images or PDFs, a list of the text and those."""
    structured = result.structured_content
    if structured is not None and not result.content and not result.is_error:
        return secrets.redact_data(structured)

    parts = [_read_block(block) for block in result.content]
    texts = [part for part in parts if isinstance(part, str)]
    if structured is not None and not _repeats(structured, texts):
        parts.append(json.dumps(structured, ensure_ascii=False))
    parts = [secrets.redact(part) if isinstance(part, str) else part for part in parts]
    text = "\n".join(part for part in parts if isinstance(part, str))
    if result.is_error:
        raise ToolError(secrets.redact_error(text) or "The tool failed, and the server gave no reason.")
    return parts if any(isinstance(part, Attachment) for part in parts) else text


def _repeats(structured: Any, texts: list[str]) -> bool:
    """Whether the text already holds the structured content, as the specification advises servers."""
    parsed = [_parsed_if_json(text) for text in texts]
    if structured in parsed:
        return True
    if isinstance(structured, dict) and list(structured) == ["result"]:  # How SDKs wrap what is not an object
        structured = structured["result"]
    return structured in [*parsed, *texts, parsed, texts]


def _parsed_if_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _read_block(block: "types.ContentBlock") -> str | Attachment:
    if block.type == "text":
        return block.text
    if block.type == "resource_link":
        details = ", ".join(filter(None, [block.title, block.description, block.mime_type]))
        return f"[A link to {block.name} at {block.uri}] {details}".strip()
    if block.type != "resource":
        return _read_binary(block.data, block.mime_type)
    if hasattr(block.resource, "text"):
        return block.resource.text
    name = unquote(block.resource.uri.rpartition("/")[2])
    return _read_binary(block.resource.blob, block.resource.mime_type, name)


def _read_binary(encoded: str, media_type: str | None, name: str | None = None) -> str | Attachment:
    reason = "which is not text"
    if media_type in _MEDIA_THAT_MODELS_READ:
        try:
            return Attachment(f"data:{media_type};base64,{encoded}", name=name)
        except InputError:
            reason = "which is too large to attach"
    size = len(encoded.rstrip("=")) * 3 // 4
    return f"[{size:,} bytes of {media_type or 'unknown'} data, {reason}]"


def _repaired(schema: Schema) -> Schema:
    """The schema without any keyword that is not valid, such as the `"required": null` that Go's encoder writes.

    That only widens it. The server still checks each call by its own rules.
    """
    if isinstance(schema.get("items"), list):  # A tuple, as drafts before 2020 wrote it
        schema["prefixItems"] = schema.pop("items")
    for keyword, value in list(schema.items()):
        if keyword in _KEYWORD_TYPES and type(value) not in _KEYWORD_TYPES[keyword]:
            del schema[keyword]

    kinds = schema.get("type")
    if not isinstance(kinds, list):
        kinds = [kinds]
    if not all(kind in JSON_TYPES for kind in kinds):
        schema.pop("type", None)
    elif schema.get("nullable") is True and "null" not in kinds:  # As OpenAPI 3.0 writes it
        schema["type"] = [*kinds, "null"]
    return schema
