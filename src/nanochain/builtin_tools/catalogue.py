"""The built-in tools, by the names that YAML files know them by."""

import os
from collections.abc import Iterable
from copy import copy

from nanochain.builtin_tools.arithmetic import calculator
from nanochain.builtin_tools.brave import brave_search
from nanochain.builtin_tools.chunking import semantic_chunk, sentence_chunk
from nanochain.builtin_tools.file_access import file_tools
from nanochain.builtin_tools.scraping import web_scraper
from nanochain.tools.tool import Tool

Root = str | os.PathLike[str] | None


def builtin_tool(name: str, root: Root = None, *, allow_hosts: Iterable[str] = ()) -> Tool | None:
    """The built-in of this name, such as "Semantic Chunk". File tools stay in `root`, or the working folder."""
    tools: list[Tool] = [brave_search, calculator, semantic_chunk, sentence_chunk, web_scraper(allow_hosts)]
    return next((copy(tool) for tool in (*tools, *file_tools(root or ".")) if tool.name == name), None)
