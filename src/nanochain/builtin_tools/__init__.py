"""Ready-made tools. Each is a Tool: give it to an agent, or call it like a function."""

import os
from collections.abc import Iterable
from copy import copy

from nanochain.builtin_tools.arithmetic import calculator
from nanochain.builtin_tools.chunking import semantic_chunk, semantic_chunker, sentence_chunk
from nanochain.builtin_tools.file_access import file_tools
from nanochain.builtin_tools.web import brave_search, web_scrape, web_scraper
from nanochain.tools.tool import Tool

__all__ = [
    "brave_search",
    "builtin_tool",
    "calculator",
    "file_tools",
    "semantic_chunk",
    "semantic_chunker",
    "sentence_chunk",
    "web_scrape",
    "web_scraper",
]

Root = str | os.PathLike[str] | None


def builtin_tool(name: str, root: Root = None, *, allow_hosts: Iterable[str] = ()) -> Tool | None:
    """Return the built-in tool of this name, or None if there is none.

    Args:
        name: Such as "Semantic Chunk".
        root: The folder that the file tools stay in. By default, the working folder.
        allow_hosts: Private hosts that Web Scrape may read.
    """
    tools: list[Tool] = [brave_search, calculator, semantic_chunk, sentence_chunk, web_scraper(allow_hosts)]
    for tool in tools + file_tools(root or "."):
        if tool.name == name:
            return copy(tool)
    return None
