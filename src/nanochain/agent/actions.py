"""Actions: tools run in a fixed order, with a model choosing the arguments of each."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from nanochain._core.effects import Steps, call, run_sync
from nanochain.agent.labels import literal
from nanochain.agent.protocols import calls_written_as_json
from nanochain.agent.state import ActionProgress
from nanochain.errors import ContextOverflowError, ToolError, ToolsRefusedError
from nanochain.messages import Message, Reply, Request, ToolCall, Usage, new_call_id
from nanochain.models.chat import ChatModel, as_model
from nanochain.models.output import unfenced
from nanochain.tools.calls import MAX_RESULT_CHARS, capped, check_call, run_call
from nanochain.tools.tool import Tool

Approve = Callable[[ToolCall], object]
PROMPT = (
    "You carry out one step of a procedure. Call the step's tool with the arguments that best serve the objective, "
    "or, if you cannot call tools, reply with only a JSON object of those arguments. "
    'To pass an earlier result whole, give its label, such as "$RESULT_1", as the value.'
)
TRIES = 3
MAX_TOOLS = 100
_KEPT_CHARS = 1_000_000
_LABEL = re.compile(r"\$RESULT_(\d{1,4})")
_OBJECTIVE = {
    "properties": {"objective": {"type": "string", "description": "What to achieve"}},
    "required": ["objective"],
}


@dataclass
class Supervisor:
    """Whoever runs an action: they lend it a model, approve its calls and count its tokens."""

    model: ChatModel | None
    approve: Approve | None

    def allows(self, inner: ToolCall) -> Steps[bool]:
        if self.approve is None:
            raise ToolError(f"{inner.name} needs approval. Pass approve= to load_yaml_actions, or run it in an agent.")
        return (yield from call(partial(self.approve, inner))) is True

    def spent(self, usage: Usage) -> None:
        """Nobody counts when an action is called directly."""


class Action(Tool):
    def __init__(
        self, name: str, description: str, tools: Sequence[Tool], *, instruction: str, owner: Supervisor, prompt: str
    ) -> None:
        super().__init__(
            name, description, lambda objective: run_sync(self.steps({"objective": objective})), _OBJECTIVE
        )
        self.tools = tools
        self.instruction = instruction
        self._owner = owner
        self._prompt = prompt

    def steps(self, arguments: dict[str, Any]) -> Steps[str]:
        self.check(arguments)
        return (yield from self.perform(arguments["objective"], ActionProgress(), self._owner))

    def perform(self, objective: str, progress: ActionProgress, supervisor: Supervisor) -> Steps[str]:
        """Run the tools that `progress` has not, and give the last one's result. The first failure stops it."""
        for tool in self.tools[len(progress.results) :]:
            try:
                progress.call = progress.call or (
                    yield from self._choose(tool, objective, progress.results, supervisor)
                )
                progress.results.append((yield from _run(tool, progress.call, progress, supervisor)))
            except ToolError as error:
                earlier = self._shown(progress.results, MAX_RESULT_CHARS // 4)
                raise ToolError("\n\n".join([f"{self.name} stopped at {tool.name}. {error}", *earlier])) from None
            progress.call, progress.inner, progress.started = None, None, False
        return progress.results[-1]

    def _choose(self, tool: Tool, objective: str, results: list[str], supervisor: Supervisor) -> Steps[ToolCall]:
        model = self._owner.model or as_model(supervisor.model)
        offered, room, corrections = [tool], MAX_RESULT_CHARS, list[str]()
        while len(corrections) < TRIES:
            brief = [
                f"Objective: {objective}",
                f"Procedure: {self.name}\n{self.instruction}",
                *self._shown(results, room),
                f"This step's tool: {json.dumps(tool.definition(), ensure_ascii=False)}",
                *corrections,
            ]
            messages = [Message("system", self._prompt), Message("user", "\n\n".join(brief))]
            try:
                reply = yield from model.exchange(Request(messages, offered))
            except ToolsRefusedError:
                offered = []
                continue
            except ContextOverflowError:
                if not results or (room := room // 4) < 200:
                    raise
                continue
            supervisor.spent(reply.usage)
            chosen = _with_results(_call_in(reply, tool), results)
            if not (problem := check_call(chosen, {tool.name: tool})):
                return chosen
            corrections.append(f"An earlier try failed: {problem}")
        raise ToolError(f"The model chose no valid arguments in {TRIES} tries. {problem}")

    def _shown(self, results: list[str], room: int) -> list[str]:
        return [
            f"$RESULT_{number}, from {tool.name}:\n{capped(result, room // len(results))}"
            for number, (tool, result) in enumerate(zip(self.tools, results, strict=False), 1)
        ]


def _run(tool: Tool, chosen: ToolCall, progress: ActionProgress, supervisor: Supervisor) -> Steps[str]:
    if tool.needs_approval and not (yield from supervisor.allows(chosen)):
        raise ToolError("The user did not approve the call, so it was not run.")
    if isinstance(tool, Action):
        progress.inner = progress.inner or ActionProgress()
        return (yield from tool.perform(chosen.arguments["objective"], progress.inner, supervisor))
    if progress.started:
        raise ToolError("The call was interrupted, and may or may not have taken effect.")
    progress.started = True
    result = yield from run_call(chosen, tool, _KEPT_CHARS)
    if result.is_error:
        raise ToolError(result.text)
    return result.text


def _call_in(reply: Reply, tool: Tool) -> ToolCall:
    if reply.cut_off:
        return ToolCall("", tool.name, {}, "The reply was cut off. Keep the arguments short.")
    if calls := reply.tool_calls or calls_written_as_json(reply.text.strip(), {tool.name: tool}):
        return replace(calls[0], id=new_call_id())
    with suppress(ValueError):
        if isinstance(arguments := literal(unfenced(reply.text)), dict):
            return ToolCall(new_call_id(), tool.name, arguments)
    return ToolCall("", tool.name, {}, "The reply was neither a call of the tool nor a JSON object of its arguments.")


def _with_results(chosen: ToolCall, results: list[str]) -> ToolCall:
    def filled(value: Any) -> Any:
        label = _LABEL.fullmatch(value) if isinstance(value, str) else None
        return results[int(label[1]) - 1] if label and 0 < int(label[1]) <= len(results) else value

    return replace(chosen, arguments={name: filled(value) for name, value in chosen.arguments.items()})
