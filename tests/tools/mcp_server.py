"""A real MCP server, which runs over stdio as a script."""

import asyncio
import os

from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Image
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, ResourceLink, ToolAnnotations


def make_server():
    server = MCPServer("shop")
    reading = server.tool(annotations=ToolAnnotations(read_only_hint=True))

    @reading
    def add(a: int, b: int = 1) -> int:
        """Add two numbers."""
        return a + b

    @reading
    def process() -> int:
        return os.getpid()

    @reading
    def photo() -> list:
        return [Image(data=b"12345", format="png"), ResourceLink(type="resource_link", name="a", uri="shop://a")]

    @reading
    def login(context: Context) -> CallToolResult:
        return CallToolResult(content=[], structured_content={"seen": [context.headers["authorization"], 1]})

    @reading
    async def wait(seconds: float) -> str:
        await asyncio.sleep(seconds)
        return "done"

    @server.tool()
    def order() -> str:
        raise ToolError(f"Bad key {os.environ.get('SHOP_KEY')} in {os.environ.get('MODE')}")

    @server.tool()
    def crash() -> None:
        os._exit(1)

    return server


if __name__ == "__main__":
    make_server().run()
