"""Serving tools to any MCP client, over stdio or HTTP."""

import sys
from collections.abc import Iterable
from contextlib import redirect_stdout, suppress
from typing import Any, Literal
from urllib.parse import quote

from nanochain._core.json_schema import compatible_schema
from nanochain._core.threads import run_coroutine
from nanochain._core.tool_definition import ToolLike, tool_aliases
from nanochain.errors import InputError, needs_extra, warn
from nanochain.messages import Attachment, ToolCall
from nanochain.text.cleaning import clean_text
from nanochain.tools.calls import MAX_RESULT_CHARS, acall_tool
from nanochain.tools.choosing import Names, allowed_to_write
from nanochain.tools.tool import Tool, require_context, tools_by_name

with suppress(ModuleNotFoundError):  # `serve_mcp` names the missing extra when it is called.
    from mcp import MCPError, types
    from mcp.server.lowlevel import Server
    from mcp.server.stdio import stdio_server
    from mcp.server.transport_security import TransportSecuritySettings

    from nanochain._core.web_server import require_token, serve_http


def serve_mcp(
    tools: Iterable[ToolLike],
    *,
    name: str = "nanochain",
    instructions: str | None = None,
    transport: Literal["stdio", "http"] = "stdio",
    host: str = "127.0.0.1",
    port: int = 8000,
    allow_writes: bool | Names = False,
    context: Any = None,
    token: str | None = None,
    max_result_chars: int = MAX_RESULT_CHARS,
) -> None:
    """Serve tools over MCP until Ctrl-C or, on stdio, until the client disconnects.

    Args:
        tools: Functions or Tools, from any source.
        name: What clients call the server.
        instructions: Advice for the client's model on using the tools.
        transport: "stdio", for a client that starts this program, or "http", at the path /mcp.
        host: The address to listen on. Any but the loopback address needs a `token`.
        port: The port to listen on. With 0 a free one is chosen. The URL is printed to standard error.
        allow_writes: True, or the names of tools to serve although they need approval. The rest of those are
            left out, since a server cannot ask anyone.
        context: The value for the tools' `Context` parameters, the same for every client.
        token: A secret that HTTP clients must send as `Authorization: Bearer TOKEN`.
        max_result_chars: Where a result's text is cut.

    Raises:
        InputError: A tool needs a context and has none, or the address cannot be used.
    """
    with needs_extra("mcp", "Serving tools over MCP"):
        import mcp  # noqa: F401
    if transport not in ("stdio", "http"):
        raise InputError(f'transport must be "stdio" or "http", not {transport!r}.')
    by_name = tools_by_name(tools)
    allowed = allowed_to_write(allow_writes, {name: [name] for name in by_name})
    left_out = [name for name, tool in by_name.items() if tool.needs_approval and name not in allowed]
    if left_out:
        warn(f"Not served, as they need approval: {', '.join(left_out)}. To serve one, name it in allow_writes=.")
    served = [tool for tool in by_name.values() if tool.name not in left_out]
    for tool in served:
        require_context(tool, context)

    server = _build_server(served, name, instructions, context, max_result_chars)
    if transport == "http":
        require_token(host, token)
        checked_by_us = TransportSecuritySettings(enable_dns_rebinding_protection=False)
        app = server.streamable_http_app(stateless_http=True, json_response=True, transport_security=checked_by_us)
        serve_http(app, host, port, token, label="MCP", path="/mcp")
    else:
        with suppress(KeyboardInterrupt):
            run_coroutine(_serve_stdio(server))


def _build_server(tools: list[Tool], name: str, instructions: str | None, context: Any, max_chars: int) -> "Server":
    aliases = tool_aliases(tool.name for tool in tools)
    by_alias = {aliases[tool.name]: tool for tool in tools}
    listing = [
        types.Tool(
            name=alias,
            title=tool.name,
            description=tool.description,
            input_schema=compatible_schema(tool.parameters),  # Never the strict form, where nothing is optional
            annotations=types.ToolAnnotations(read_only_hint=tool.read_only),
        )
        for alias, tool in by_alias.items()
    ]

    async def list_tools(request: Any, params: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=listing)

    async def call_tool(request: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        if params.name not in by_alias:
            raise MCPError(types.INVALID_PARAMS, f"There is no tool named {params.name!r}.")
        tool = by_alias[params.name]
        call = ToolCall(str(request.request_id), tool.name, params.arguments or {})
        result = await acall_tool(call, tool, context=context, max_chars=max_chars)
        content: list[types.ContentBlock] = [types.TextContent(text=clean_text(result.text))]
        content += map(_as_block, result.attachments)
        return types.CallToolResult(content=content, is_error=result.is_error)

    return Server(
        name,
        instructions=instructions,
        on_list_tools=list_tools,
        on_call_tool=call_tool,
        get_tool_input_schema=lambda alias: None,  # No argument travels in a header, so no call need list the tools.
    )


def _as_block(attachment: Attachment) -> "types.ContentBlock":
    name = attachment.name or "attachment"
    if attachment.base64 is None:
        return types.ResourceLink(name=name, uri=attachment.url, mime_type=attachment.media_type)
    if attachment.is_image:
        return types.ImageContent(data=attachment.base64, mime_type=attachment.media_type)
    uri = f"attachment:///{quote(name)}"
    resource = types.BlobResourceContents(uri=uri, blob=attachment.base64, mime_type=attachment.media_type)
    return types.EmbeddedResource(resource=resource)


async def _serve_stdio(server: "Server") -> None:
    # The SDK points descriptor 1 at stderr while it serves. Text left in Python's buffer would outlast that.
    async with stdio_server() as (reader, writer):
        sys.stdout.flush()
        with redirect_stdout(sys.stderr):
            await server.run(reader, writer, server.create_initialization_options())
