"""Which of a Toolbox's tools a run offers: those that fit the task, and those that the model then looks for."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from nanochain.tools.tool import Tool

if TYPE_CHECKING:
    from nanochain.toolbox.toolbox import Toolbox

MAX_OFFERED = 20  # Models choose badly among more.
_EARLIER_CHARS = 4000  # for the definitions that stay on offer after another search
_QUERY_CHARS = 2000
_QUERY = {"type": "string", "description": "What you need to do, in a few words"}


class Offer:
    def __init__(self, toolbox: "Toolbox", names: list[str], description: str) -> None:
        self.toolbox = toolbox
        self.names = names  # the run's own list, so that saved state has it
        name = "search_tools"
        while name in toolbox:
            name += "_"
        self._search = Tool(name, description, self.find, {"properties": {"query": _QUERY}, "required": ["query"]})

    def find(self, query: str) -> str:
        half = _QUERY_CHARS // 2  # A long task says what it wants at its start or its end.
        found = self.toolbox.search(query if len(query) <= _QUERY_CHARS else f"{query[:half]} {query[-half:]}")
        self.include(tool.name for tool in found)
        self._drop_bulky(self.names[: len(self.names) - len(found)])
        lines = [f"{tool.name}: {' '.join(tool.description.split())[:200]}" for tool in found]
        return "\n".join(["You can now call these tools:", *lines]) if found else "No tools were found."

    def include(self, names: Iterable[str]) -> None:
        """Offer these too. Past the limit, those found longest ago make way."""
        new = list(dict.fromkeys(name for name in names if name in self.toolbox))
        kept = [name for name in self.names if name not in new]
        self.names[:] = (kept + new)[-max(MAX_OFFERED, len(new)) :]

    def _drop_bulky(self, earlier: list[str]) -> None:
        """The model searched because these did not fit. The largest go, and come back if it calls them."""
        sizes = {name: len(str(self.toolbox[name].definition())) for name in earlier if name in self.toolbox}
        while sum(sizes.values()) > _EARLIER_CHARS:
            self.names.remove(largest := max(sizes, key=sizes.__getitem__))
            del sizes[largest]

    def tools(self) -> dict[str, Tool]:
        names = [*self.toolbox.always, *self.names]
        tools = {name: self.toolbox[name] for name in names if name in self.toolbox}
        return tools | {self._search.name: self._search} if len(tools) < len(self.toolbox) else tools
