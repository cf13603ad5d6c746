"""The built-in tools, by the script names that AgentForge files use."""

from collections.abc import Iterable
from typing import cast

from nanochain.builtin_tools import Root, builtin_tool
from nanochain.errors import InputError
from nanochain.tools.tool import Tool

_SCRIPTS = {  # By module: the tool's name, and its Command
    "brave_search": ("Brave Search", "search"),
    "calculator": ("Calculator", "calculate"),
    "directory": ("Read Directory", "read_directory"),
    "intelligent_chunk": ("Intelligent Chunk", "intelligent_chunk"),
    "read_file": ("Read File", "read_file"),
    "semantic_chunk": ("Semantic Chunk", "semantic_chunk"),
    "web_scrape": ("Web Scrape", "get_plain_text"),
    "write_file": ("File Writer", "write_file"),
}


def tool_for_script(module: str, command: str, root: Root, allow_hosts: Iterable[str]) -> Tool:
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
            return cast(Tool, builtin_tool(name, root, allow_hosts=allow_hosts))
    raise InputError(
        f"There is no built-in named {module!r}. There are: {', '.join(_SCRIPTS)}. "
        "Name a script of your own by its module, without `.agentforge`."
    )
