"""A real MCP server, which runs over stdio as a script."""

import asyncio
import os
from typing import Annotated

from mcp.server import MCPServer
from mcp.server.mcpserver import Audio, Context, Image
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult, ResourceLink, TextContent, ToolAnnotations
from pydantic import Field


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
        link = ResourceLink(name="Price list", uri="shop://a", description="For 2026")
        return [Image(data=b"12345", format="png"), link, Audio(data=b"123", format="wav")]

    @reading
    def stock(failing: bool = False) -> CallToolResult:
        content = [TextContent(text="See the data.")]
        return CallToolResult(content=content, structured_content={"left": 42}, is_error=failing)

    @reading
    def sizes(sizes: list[int]) -> list[int]:
        return sizes

    @reading
    def greet(name: Annotated[str, Field(pattern=r"^\p{L}+$")]) -> Annotated[str, Field(pattern=r"^\p{L}+$")]:
        return name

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
