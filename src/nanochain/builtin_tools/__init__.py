"""Ready-made tools. Each is a Tool: give it to an agent, or call it like a function."""

from nanochain.builtin_tools.arithmetic import calculator
from nanochain.builtin_tools.brave import brave_search
from nanochain.builtin_tools.catalogue import builtin_tool
from nanochain.builtin_tools.chunking import semantic_chunk, semantic_chunker, sentence_chunk
from nanochain.builtin_tools.file_access import file_tools
from nanochain.builtin_tools.scraping import web_scrape, web_scraper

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
