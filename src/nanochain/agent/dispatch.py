"""Answering one reply's tool calls: checks, approval, order and overlap."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import groupby

from nanochain._core.effects import Steps, call, overlap
from nanochain.agent.actions import Action, Supervisor
from nanochain.agent.run import Event, Step
from nanochain.agent.state import ActionProgress, RunState
from nanochain.errors import ToolError
from nanochain.messages import Message, ToolCall, Usage
from nanochain.search.passage import Passage
from nanochain.tools.calls import ToolResult, capped, check_call, failed, run_call
from nanochain.tools.tool import Tool

MAX_REPEATS = 3
MAX_CALLS_PER_REPLY = 128


class Paused(Exception):
    """Calls in `state.pending` wait for approval."""


@dataclass
class Dispatcher(Supervisor):
    state: RunState
    prompts: Mapping[str, str]
    max_result_chars: int

    def answer(self, turn: Message, tools: Mapping[str, Tool]) -> Steps[None]:
        """Give each call of the open turn exactly one result, then move the turn into the history."""
        state = self.state
        for number, each in enumerate(turn.tool_calls):
            if each.id in state.answered:
                continue
            too_many = f"Make at most {MAX_CALLS_PER_REPLY} calls at once." if number >= MAX_CALLS_PER_REPLY else None
            if problem := too_many or check_call(each, tools):
                self._record(turn, each, failed(problem))
            elif tools[each.name].needs_approval and (yield from self._verdict(each)) is False:
                self._record(turn, each, failed(self.prompts["denied"]))
        if state.pending:
            raise Paused
        waiting = [each for each in turn.tool_calls if each.id not in state.answered]
        for in_order, group in groupby(waiting, lambda each: _keeps_order(tools[each.name])):
            jobs = [self._run(turn, each, tools[each.name]) for each in group]
            if in_order:
                for job in jobs:
                    yield from job
            else:
                yield from overlap(jobs)
        yield from self._close(turn)

    def allows(self, inner: ToolCall) -> Steps[bool]:
        if (verdict := (yield from self._verdict(inner))) is None:
            raise Paused
        return verdict

    def spent(self, usage: Usage) -> None:
        self.state.usage += usage

    def repeats(self, again: ToolCall) -> int:
        """How many times in a row this call has had the same result."""
        same = (step for step in reversed(self.state.steps) if step.call.name == again.name)
        results = (step.observation for step in same if step.call.arguments == again.arguments)
        return next((len(list(run)) for _, run in groupby(results)), 0)

    def _verdict(self, asked: ToolCall) -> Steps[bool | None]:
        verdicts = self.state.verdicts
        if asked.id not in verdicts and self.approve:
            verdicts[asked.id] = (yield from call(partial(self.approve, asked))) is True
        if asked.id not in verdicts:
            self.state.pending.append(asked)
        return verdicts.get(asked.id)

    def _run(self, turn: Message, asked: ToolCall, tool: Tool) -> Steps[None]:
        if isinstance(tool, Action):
            progress = self.state.actions.setdefault(asked.id, ActionProgress())
            try:
                text = yield from tool.perform(str(asked.arguments["objective"]), progress, self)
                result = ToolResult(capped(text, self.max_result_chars))
            except ToolError as error:
                result = failed(str(error))
        else:  # This first record stands if the run is interrupted, so that resuming does not repeat the call.
            self._record(turn, asked, failed("The call was interrupted, and may or may not have taken effect."))
            result = yield from run_call(asked, tool, self.max_result_chars)
        self._record(turn, asked, result)

    def _record(self, turn: Message, asked: ToolCall, result: ToolResult) -> None:
        self.state.answered[asked.id] = Step(turn.content, asked, result.text, result.is_error)
        if isinstance(result.value, list) and result.value and isinstance(result.value[0], Passage):
            seen = {(each.id, each.start) for each in self.state.citations}
            self.state.citations += [each for each in result.value if (each.id, each.start) not in seen]

    def _close(self, turn: Message) -> Steps[None]:
        state = self.state
        steps = [state.answered[each.id] for each in turn.tool_calls]
        state.steps += steps
        state.turns.append(turn)
        for step in steps:
            note = f"\n\n{self.prompts['repeated']}" if self.repeats(step.call) >= MAX_REPEATS else ""
            state.turns.append(Message("tool", step.observation + note, tool_call_id=step.call.id))
        state.open_turn, state.answered, state.actions, state.verdicts = None, {}, {}, {}
        yield from (Event("tool_result", call=step.call, step=step) for step in steps)


def _keeps_order(tool: Tool) -> bool:
    """A tool that changes things is not independent of the calls around it."""
    return tool.needs_approval or isinstance(tool, Action)
