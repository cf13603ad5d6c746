"""Which of a Toolbox's tools a run offers: those that fit the task, and those that the model then looks for."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from nanochain.text.cleaning import one_line
from nanochain.tools.tool import Tool

if TYPE_CHECKING:
    from nanochain.toolbox.toolbox import Toolbox

MAX_OFFERED = 20  # Models choose badly among more.
_EARLIER_CHARS = 4000  # The total size of the definitions that stay on offer after another search.
_QUERY_CHARS = 2000
_DESCRIPTION_CHARS = 200
_SEARCH_PARAMETERS = {
    "properties": {"query": {"type": "string", "description": "What you need to do, in a few words"}},
    "required": ["query"],
}


class Offer:
    """The tools that one run has found in a Toolbox.

    Args:
        toolbox: Where the tools are.
        names: The run's own list of the names found, which is changed in place so that saved state has it.
        search_description: The description of the tool with which the model finds more.
    """

    def __init__(self, toolbox: "Toolbox", names: list[str], search_description: str) -> None:
        self._toolbox = toolbox
        self._names = names
        name = "search_tools"
        while name in toolbox:
            name += "_"
        self._search_tool = Tool(name, search_description, self.find, _SEARCH_PARAMETERS)

    def tools(self) -> dict[str, Tool]:
        """The tools on offer now, by name."""
        names = [*self._toolbox.always, *self._names]
        tools = {name: self._toolbox[name] for name in names if name in self._toolbox}
        if len(tools) < len(self._toolbox):
            tools[self._search_tool.name] = self._search_tool
        return tools

    def find(self, query: str) -> str:
        """Offer the tools that best fit the query, and list them for the model."""
        if len(query) > _QUERY_CHARS:  # A long task says what it wants at its start or its end.
            half = _QUERY_CHARS // 2
            query = f"{query[:half]} {query[-half:]}"
        found = self._toolbox.search(query)
        if not found:
            return "No tools were found."
        self.include(tool.name for tool in found)
        self._drop_largest(self._names[: -len(found)])
        lines = [f"{tool.name}: {one_line(tool.description)[:_DESCRIPTION_CHARS]}" for tool in found]
        return "\n".join(["You can now call these tools:", *lines])

    def include(self, names: Iterable[str]) -> None:
        """Offer these too. Past the limit, those found longest ago are dropped."""
        new = list(dict.fromkeys(name for name in names if name in self._toolbox))
        kept = [name for name in self._names if name not in new]
        self._names[:] = (kept + new)[-max(MAX_OFFERED, len(new)) :]

    def record_use(self, name: str) -> None:
        """Tell the Toolbox that one of its tools was used."""
        if name in self._toolbox:
            self._toolbox.record_use(name)

    def _drop_largest(self, earlier: list[str]) -> None:
        """Stop offering the largest tools from earlier searches. One comes back if the model calls it."""
        sizes = {name: len(str(self._toolbox[name].definition())) for name in earlier if name in self._toolbox}
        while sum(sizes.values()) > _EARLIER_CHARS:
            largest = max(sizes, key=lambda name: sizes[name])
            self._names.remove(largest)
            del sizes[largest]
