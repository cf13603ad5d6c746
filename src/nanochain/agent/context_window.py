"""Keeping a run within the model's context: offering few of a Toolbox's tools, and shortening a long history."""

from collections.abc import Iterable
from dataclasses import replace

from nanochain.agent.citations import note_passages_cut
from nanochain.agent.run import RewriteTask, RunState
from nanochain.search.passage import Passage
from nanochain.text.cleaning import one_line
from nanochain.toolbox.toolbox import Toolbox
from nanochain.tools.tool import Tool

MAX_OFFERED = 20  # Models choose badly among more.
_EARLIER_CHARS = 4000  # The total size of the definitions that stay on offer after another search.
_QUERY_CHARS = 2000
_DESCRIPTION_CHARS = 200
_SEARCH_PARAMETERS = {
    "properties": {"query": {"type": "string", "description": "What you need to do, in a few words"}},
    "required": ["query"],
}

_SHORTEST_RESULT = 300
_CUT = "\n[The rest of this result was cut, to fit the context.]"
_DROPPED = "\n[The attachments of this result were left out, to fit the context.]"


class AvailableTools:
    """The tools of a Toolbox that one run offers: those that fit the task, and those that the model looks for.

    Args:
        toolbox: Where the tools are.
        names: The run's own list of the names found, which is changed in place so that saved state has it.
        search_description: The description of the tool with which the model finds more.
    """

    def __init__(self, toolbox: Toolbox, names: list[str], search_description: str) -> None:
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
            query = f"{query[: _QUERY_CHARS // 2]} {query[-_QUERY_CHARS // 2 :]}"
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

    def _drop_largest(self, earlier: list[str]) -> None:
        """Stop offering the largest tools from earlier searches. One comes back if the model calls it."""
        sizes = {name: len(str(self._toolbox[name].definition())) for name in earlier if name in self._toolbox}
        while sum(sizes.values()) > _EARLIER_CHARS:
            largest = max(sizes, key=lambda name: sizes[name])
            self._names.remove(largest)
            del sizes[largest]


def shorten(state: RunState, rewrite_task: RewriteTask | None = None) -> str | None:
    """Give up the least useful text, never the task, and return a notice of what went. None means that none can."""
    result_sizes = [len(turn.content) for turn in state.turns if turn.role == "tool"]
    earlier_size = sum(len(message.content) for message in state.earlier)

    notice = _drop_attachments(state, keep_latest=True)
    if notice is None and len(state.task) > max(sum(result_sizes), earlier_size):
        notice = _shorten_task(state, rewrite_task)
    # One long result goes before the conversation does, unless it is small beside that.
    if notice is None and 4 * max(result_sizes, default=0) > earlier_size:
        notice = _cut_results(state)
    notice = (
        notice
        or drop_earlier_messages(state)
        or _shorten_task(state, rewrite_task)
        or _drop_first_steps(state)
        or _drop_attachments(state, keep_latest=False)
    )
    note_passages_cut(state)
    return notice


def _drop_attachments(state: RunState, keep_latest: bool) -> str | None:
    positions = [position for position, turn in enumerate(state.turns) if turn.attachments]
    if keep_latest:
        positions = positions[:-1]
    if not positions:
        return None
    for position in positions:
        turn = state.turns[position]
        state.turns[position] = replace(turn, content=turn.content + _DROPPED, attachments=())
    return "Images or PDFs from tools were left out to fit the model's context."


def _shorten_task(state: RunState, rewrite_task: RewriteTask | None) -> str | None:
    if rewrite_task is None:
        return None
    shown: list[Passage] = []
    task = rewrite_task(shown, len(state.task) // 2)
    if len(task) >= len(state.task):
        return None
    state.task = task
    if state.steps:  # The passages that tools have found since keep their numbers.
        shown += state.shown[len(shown) :]
    state.shown = shown
    return "Fewer or shorter passages were sent, to fit the model's context."


def _cut_results(state: RunState) -> str | None:
    longest = max(len(turn.content) for turn in state.turns if turn.role == "tool")
    if longest <= _SHORTEST_RESULT + len(_CUT):
        return None
    last_reply = max(position for position, turn in enumerate(state.turns) if turn.role == "assistant")
    for position, turn in enumerate(state.turns):
        is_used = position < last_reply  # The model has already acted on this result.
        keep = max(longest // (8 if is_used else 2), _SHORTEST_RESULT)
        if turn.role == "tool" and len(turn.content) > keep + len(_CUT):
            state.turns[position] = replace(turn, content=turn.content[:keep] + _CUT)
    return "Long tool results were cut to fit the model's context."


def drop_earlier_messages(state: RunState) -> str | None:
    """Give up the older half of the messages before the task, and return a notice, or None if there are none."""
    if not state.earlier:
        return None
    kept = state.earlier[len(state.earlier) // 2 + 1 :]
    while kept and kept[0].role != "user":  # A call goes together with its results.
        del kept[0]
    state.earlier = kept
    return "Earlier messages were left out to fit the model's context."


def _drop_first_steps(state: RunState) -> str | None:
    replies = [position for position, turn in enumerate(state.turns) if turn.role == "assistant"]
    if len(replies) < 2:
        return None
    del state.turns[: replies[len(replies) // 2]]  # A reply goes together with its results.
    return "The first steps were left out to fit the model's context."
