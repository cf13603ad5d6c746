"""The built-in tools, by the names that YAML files know them by."""

import os
from collections.abc import Iterable
from copy import copy

from nanochain.builtin_tools.arithmetic import calculator
from nanochain.builtin_tools.brave import brave_search
from nanochain.builtin_tools.chunking import semantic_chunk, sentence_chunk
from nanochain.builtin_tools.file_access import file_tools
from nanochain.builtin_tools.scraping import web_scraper
from nanochain.errors import InputError
from nanochain.tools.tool import Tool

Root = str | os.PathLike[str] | None

_SCRIPTS = {  # module: the tool's name, and its Command
    "brave_search": ("Brave Search", "search"),
    "calculator": ("Calculator", "calculate"),
    "directory": ("Read Directory", "read_directory"),
    "intelligent_chunk": ("Intelligent Chunk", "intelligent_chunk"),
    "read_file": ("Read File", "read_file"),
    "semantic_chunk": ("Semantic Chunk", "semantic_chunk"),
    "web_scrape": ("Web Scrape", "get_plain_text"),
    "write_file": ("File Writer", "write_file"),
}


def builtin_tool(name: str, root: Root = None, *, allow_hosts: Iterable[str] = ()) -> Tool | None:
    """The built-in of this name, such as "Semantic Chunk". File tools stay in `root`, or the working folder."""
    tools = [brave_search, calculator, semantic_chunk, sentence_chunk, web_scraper(allow_hosts)]
    return next((copy(tool) for tool in (*tools, *file_tools(root or ".")) if tool.name == name), None)


def tool_for_script(module: str, command: str, root: Root, allow_hosts: Iterable[str]) -> Tool | None:
    """The built-in that `.agentforge.tools.<module>` names. Older files spell modules in CamelCase."""
    spelling = module.replace("_", "").lower()
    if spelling == "googlesearch":
        raise InputError(
            "Google's search API ended on 2027-01-01. Use Brave instead: `Script: .agentforge.tools.brave_search`, "
            "`Command: search`, the Args query and count, and a key in BRAVE_API_KEY."
        )
    for script, (name, expected) in _SCRIPTS.items():
        if script.replace("_", "") == spelling:
            if command not in ("", expected):
                raise InputError(f"The Command of the built-in {script} is {expected}, not {command!r}.")
            return builtin_tool(name, root, allow_hosts=allow_hosts)
    raise InputError(
        f"There is no built-in named {module!r}. There are: {', '.join(_SCRIPTS)}. "
        "Name a script of your own by its module, without `.agentforge`."
    )
