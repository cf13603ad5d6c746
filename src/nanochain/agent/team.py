"""An agent as a tool of another agent."""

from collections.abc import Callable, Iterable

from nanochain._core.effects import StreamSteps
from nanochain.agent.citations import CitedAnswer, without_marks
from nanochain.agent.nested import NestedTool
from nanochain.agent.run import Event
from nanochain.agent.runner import Runner
from nanochain.agent.scope import Scope
from nanochain.errors import ContextOverflowError, ToolError
from nanochain.tools.calls import ToolResult
from nanochain.tools.tool import Tool

_TASK = "The whole task, with all that is needed to do it. The agent sees nothing else of this conversation."


class AgentTool(NestedTool):
    """What `ReActAgent.as_tool` returns.

    Args:
        name: What the model calls it.
        description: When to use it.
        get_runner: Gives the agent's current configuration.
        needs_approval: A model's call waits for approval.
    """

    def __init__(self, name: str, description: str, get_runner: Callable[[], Runner], needs_approval: bool) -> None:
        super().__init__(name, description, "task", _TASK, needs_approval=needs_approval)
        self._get_runner = get_runner

    def inner_tools(self) -> Iterable[Tool]:
        """The agent's tools."""
        return self._get_runner().tools()

    @property
    def needs_context_itself(self) -> bool:
        """Whether the agent's memory is a function of the context."""
        return callable(self._get_runner().memory)

    def perform(self, scope: Scope) -> StreamSteps[Event, ToolResult]:
        """Run the agent. If it stops short of an answer, that is a failed call for its caller to handle."""
        if not scope.state.task.strip():
            raise ToolError("The task is blank. Say what the agent should do.")
        try:
            run = yield from self._get_runner().run_nested(scope)
        except ContextOverflowError:
            raise ToolError(f"The task does not fit the context of {self.name}. Give it a shorter one.") from None
        if run.stop_reason != "answer":
            raise ToolError(run.text.removesuffix(run.answer) + without_marks(run.answer, run.citations))
        if run.passages:
            return ToolResult(run.text, value=CitedAnswer(scope.state))
        return ToolResult(run.text)
