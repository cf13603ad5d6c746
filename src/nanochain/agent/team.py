"""Tools that run inside their caller's run: sub-agents, and AgentForge's actions."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from nanochain._core.effects import StreamSteps, run_async, run_sync
from nanochain._core.tool_definition import Context
from nanochain.agent.citations import CitedAnswer, without_marks
from nanochain.agent.run import Approve, Event, Run, RunOptions, RunState
from nanochain.agent.scope import Scope
from nanochain.errors import ContextOverflowError, ToolError
from nanochain.messages import ToolCall
from nanochain.models.chat import as_model
from nanochain.tools.calls import ToolResult
from nanochain.tools.tool import Tool

MAX_DEPTH = 5
_TASK = "The whole task, with all that is needed to do it. The agent sees nothing else of this conversation."


class NestedTool(Tool):
    """A tool that takes one text and works on it with a model and tools of its own.

    In an agent's run it has a child `Scope`, so it shares that run's context, hooks, usage, budget and events. It
    keeps its progress in the scope's state, so it can stop for approval or be killed, and go on in another process.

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
        return any(tool.needs_approval for tool in reachable_tools([self]))

    @property
    def needs_context(self) -> bool:
        """Whether any tool that it may call, or the memory of any agent among those, needs a context."""
        for tool in reachable_tools([self]):
            if isinstance(tool, AgentTool) and callable(tool.get_options().memory):
                return True
            if not isinstance(tool, NestedTool) and tool.needs_context:
                return True
        return False

    def _perform_alone(self, task: str, context: Any) -> StreamSteps[Event, str]:
        options = RunOptions(as_model(None), approve=self._approve, context=context)
        result = yield from self.perform(Scope(RunState(task), options, name=self.name))
        return result.text


class AgentTool(NestedTool):
    """What `ReActAgent.as_tool` returns.

    Args:
        name: What the model calls it.
        description: When to use it.
        get_options: Gives the agent's current options.
        run: Runs a sub-agent in its scope.
        needs_approval: A model's call waits for approval.
    """

    def __init__(
        self,
        name: str,
        description: str,
        get_options: Callable[[], RunOptions],
        run: Callable[[Scope], StreamSteps[Event, Run]],
        needs_approval: bool,
    ) -> None:
        super().__init__(name, description, "task", _TASK, needs_approval=needs_approval)
        self.get_options = get_options
        self._run_agent = run

    def inner_tools(self) -> Iterable[Tool]:
        """The agent's tools."""
        return all_tools(self.get_options())

    def perform(self, scope: Scope) -> StreamSteps[Event, ToolResult]:
        """Run the agent. If it stops short of an answer, that is a failed call for its caller to handle."""
        if not scope.state.task.strip():
            raise ToolError("The task is blank. Say what the agent should do.")
        own, inherited = self.get_options(), scope.options
        # The caller's hooks come last, so that they have the last word. One that both agents have runs once.
        hooks = [hook for hook in own.hooks if not any(hook is other for other in inherited.hooks)]
        scope.options = replace(
            own, context=inherited.context, approve=own.approve or inherited.approve, hooks=[*hooks, *inherited.hooks]
        )
        try:
            run = yield from self._run_agent(scope)
        except ContextOverflowError:
            raise ToolError(f"The task does not fit the context of {self.name}. Give it a shorter one.") from None
        if run.stop_reason != "answer":
            raise ToolError(run.text.removesuffix(run.answer) + without_marks(run.answer, run.citations))
        if run.passages:
            return ToolResult(run.text, value=CitedAnswer(scope.state))
        return ToolResult(run.text)


def all_tools(options: RunOptions) -> Iterable[Tool]:
    """Every tool that a run may call itself."""
    if options.toolbox is not None:
        return options.toolbox
    return options.tools.values()


def unwrapped(tool: Tool) -> Tool:
    """The NestedTool that a tool only renames or guards, as `nc.tool(inner, name=...)` does, or else the tool."""
    if isinstance(tool.function, Tool) and tool.timeout is None and tool.parameters == tool.function.parameters:
        inner = unwrapped(tool.function)
        if isinstance(inner, NestedTool):
            return inner
    return tool


def reachable_tools(tools: Iterable[Tool]) -> Iterator[Tool]:
    """The tools, and those that they may call at any depth. Agents may call each other in a cycle."""
    waiting = list(tools)
    seen: set[int] = set()
    while waiting:
        tool = waiting.pop()
        if id(tool) not in seen:
            seen.add(id(tool))
            yield tool
            if isinstance(tool, NestedTool):
                waiting.extend(tool.inner_tools())
            elif isinstance(tool.function, Tool):
                waiting.append(tool.function)


def _refuse(call: ToolCall) -> bool:
    raise ToolError(
        f"{call.name} needs approval. Give the action or agent an approve=, or pass it to another agent's tools= "
        "as it is, without a timeout or a function around it."
    )
