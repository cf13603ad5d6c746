"""Tools that run inside their caller's run. Sub-agents and actions are both of this kind."""

from collections.abc import Iterable, Iterator
from typing import Any

from nanochain._core.effects import StreamSteps, run_async, run_sync
from nanochain._core.tool_definition import Context
from nanochain.agent.run import Event
from nanochain.agent.scope import Approve, Scope
from nanochain.agent.state import RunState
from nanochain.errors import ToolError
from nanochain.messages import ToolCall
from nanochain.models.chat import as_model
from nanochain.tools.calls import ToolResult
from nanochain.tools.tool import Tool

MAX_DEPTH = 5


class NestedTool(Tool):
    """A tool that takes one text and works on it with a model and tools of its own.

    In an agent's run it has a child `Scope`, so it shares that run's context, usage, budget and events. It keeps
    its progress in the scope's state, so it can stop for approval and go on in another process.

    Args:
        name: What the model calls it.
        description: When and how to use it.
        parameter: The name of its one parameter.
        parameter_description: What the model is told about that parameter.
        needs_approval: A model's call waits for approval.
        approve: Decides on its inner calls when it is called directly, outside an agent.
    """

    def __init__(
        self,
        name: str,
        description: str,
        parameter: str,
        parameter_description: str,
        *,
        needs_approval: bool = False,
        approve: Approve | None = None,
    ) -> None:
        def call_directly(context: Context[Any] = None, **arguments: str) -> str:
            return run_sync(self._perform_alone(arguments[parameter], context))

        async def acall_directly(context: Context[Any] = None, **arguments: str) -> str:
            return await run_async(self._perform_alone(arguments[parameter], context))

        schema = {
            "properties": {parameter: {"type": "string", "description": parameter_description}},
            "required": [parameter],
        }
        super().__init__(
            name, description, call_directly, schema, needs_approval=needs_approval, async_function=acall_directly
        )
        self.parameter = parameter
        self._approve = approve or _refuse

    def inner_tools(self) -> Iterable[Tool]:
        """The tools that it may call."""
        raise NotImplementedError

    def perform(self, scope: Scope) -> StreamSteps[Event, ToolResult]:
        """Start on `scope.state.task`, or go on from where that state stopped. Raises ToolError if it fails."""
        raise NotImplementedError

    @property
    def keeps_order(self) -> bool:
        """Whether it may change things, and so must not overlap with the calls around it."""
        return any(tool.needs_approval for tool in _reachable_tools(self))

    @property
    def needs_context(self) -> bool:
        """Whether it, or any tool that it may call, needs a context."""
        for tool in _reachable_tools(self):
            if isinstance(tool, NestedTool):
                if tool.needs_context_itself:
                    return True
            elif tool.needs_context:
                return True
        return False

    @property
    def needs_context_itself(self) -> bool:
        """Whether it needs a context for anything other than its tools."""
        return False

    def _perform_alone(self, task: str, context: Any) -> StreamSteps[Event, str]:
        scope = Scope(RunState(task), as_model(None), self._approve, context, name=self.name)
        result = yield from self.perform(scope)
        return result.text


def unwrapped(tool: Tool) -> Tool:
    """The NestedTool that a tool only renames or guards, as `nc.tool(inner, name=...)` does, or else the tool."""
    if isinstance(tool.function, Tool) and tool.timeout is None and tool.parameters == tool.function.parameters:
        inner = unwrapped(tool.function)
        if isinstance(inner, NestedTool):
            return inner
    return tool


def _reachable_tools(start: Tool) -> Iterator[Tool]:
    """The tool, and those that it may call at any depth. Agents may call each other in a cycle."""
    waiting = [start]
    seen: set[int] = set()
    while waiting:
        tool = waiting.pop()
        if id(tool) not in seen:
            seen.add(id(tool))
            yield tool
            waiting.append(unwrapped(tool))
            if isinstance(tool, NestedTool):
                waiting.extend(tool.inner_tools())


def _refuse(call: ToolCall) -> bool:
    raise ToolError(
        f"{call.name} needs approval. Give the action or agent an approve=, or pass it to another agent's tools= "
        "as it is, without a timeout or a function around it."
    )
