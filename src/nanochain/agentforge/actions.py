"""Actions from AgentForge's YAML files."""

from collections.abc import Iterable
from os import PathLike

from nanochain.agent.actions import MAX_TOOLS, PROMPT, Action, Approve, Supervisor
from nanochain.agentforge.files import Definition, project_root, read_definitions
from nanochain.builtin_tools import builtin_tool
from nanochain.models.chat import ChatModel, as_model
from nanochain.tools.tool import Tool, ToolLike, tools_by_name


def load_yaml_actions(
    folder: str | PathLike[str],
    tools: Iterable[ToolLike],
    *,
    model: ChatModel | str | None = None,
    approve: Approve | None = None,
    prompt: str = PROMPT,
) -> list[Tool]:
    """One Tool for each action file. With no `model`, an action that an agent calls uses the agent's."""
    known, owner = tools_by_name(tools), Supervisor(None if model is None else as_model(model), approve)

    def build(definition: Definition) -> Tool:
        names = definition.get("Tools")
        names = [names] if isinstance(names, str) else names
        if not isinstance(names, list) or not 0 < len(names) <= MAX_TOOLS:
            raise definition.problem("Tools", f"Tools must list the names of 1 to {MAX_TOOLS} tools.")
        chain = []
        for name in map(str, names):
            if (tool := known.get(name) or builtin_tool(name, project_root(folder))) is None:
                raise definition.problem("Tools", f"there is no tool named {name!r}. Pass it in `tools`.")
            chain.append(tool)
        name, description = definition.text("Name"), definition.text("Description", required=True)
        return Action(name, description, chain, instruction=definition.description(), owner=owner, prompt=prompt)

    return read_definitions(folder, "actions", build)
