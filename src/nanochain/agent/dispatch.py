"""Answering one reply's tool calls: checks, approval, order and overlap."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

from nanochain._core.effects import Steps, StreamSteps, driver_is_async, overlap, wait
from nanochain._core.effects import call as call_function
from nanochain.agent.citations import CitedAnswer, adopt_citations, show_passages
from nanochain.agent.protocols import Tools
from nanochain.agent.run import INTERRUPTED, Event, RunState, Step
from nanochain.agent.scope import NestedTool, Scope, reachable_tools, unwrapped
from nanochain.errors import InputError, Stop, ToolError
from nanochain.messages import Message, ToolCall
from nanochain.search.passage import TOOL_RESULT_CHARS, Passages
from nanochain.tools.calls import ToolResult, acall_tool, call_tool, capped, failed, precheck_call, secrets_of
from nanochain.tools.tool import Tool
from nanochain.tracing import record_tool_result, tool_span, traced

MAX_CALLS_PER_REPLY = 128
MAX_DEPTH = 5


class Paused(BaseException):
    """Calls wait for approval. They are in the top-level state's `pending`.

    Like a cancellation, this is not a failure, so it is not an `Exception` and marks no span as failed.
    """


def decline(call: ToolCall) -> str:
    """An `approve` function for a run that has nobody to ask."""
    return "Nobody can approve calls in this conversation."


def open_turn(scope: Scope, turn: Message) -> StreamSteps[Event, None]:
    """Make a reply the one whose calls are answered next.

    Hooks change a call here, and only here. So the checks, an approval and a later `resume` all see what will run.
    """
    changed_calls = {}
    if scope.options.hooks:
        for call in turn.tool_calls:
            changed_calls[call.id] = yield from scope.before_tool(call)
    scope.state.open_turn = turn
    scope.state.changed_calls = changed_calls
    for call in scope.state.open_calls:
        yield Event("tool_call", call=scope.state.qualified(call), agent=scope.name)


class Dispatcher:
    """Gives each call of a run's open turn exactly one result.

    Attributes:
        results: The results that this dispatcher gave, by call id.
    """

    def __init__(self, scope: Scope, tools: Tools) -> None:
        assert scope.state.open_turn is not None
        self.results: dict[str, ToolResult] = {}
        self._scope = scope
        self._state = scope.state
        self._options = scope.options
        self._top_state = scope.lineage()[-1].state
        self._thought = scope.state.open_turn.content
        self._calls = scope.state.open_calls
        self._tools = tools

    def answer(self, max_calls: int = MAX_CALLS_PER_REPLY) -> StreamSteps[Event, list[Step]]:
        """Run the calls that have no result yet, and return a step for each call. `close` then ends the turn.

        Raises:
            Paused: Some calls need approval, and there is no function to ask.
        """
        for number, call in enumerate(self._calls):
            if call.id in self._state.answered:
                continue
            if number >= max_calls:
                refusal: str | None = f"Too many calls. Only the first {max_calls} were run."
            else:
                refusal = precheck_call(call, self._tools) or (yield from self._denial_of(call))
            if refusal is not None:
                yield from self._finish(call, failed(refusal, self._options.max_result_chars))
        if self._top_state.pending:
            raise Paused

        waiting = [call for call in self._calls if call.id not in self._state.answered]
        for in_order, group in groupby(waiting, self._keeps_order):
            calls = list(group)
            if len(calls) > 1 and not in_order and (yield from driver_is_async()):
                yield from self._run_together(calls)
            else:
                for call in calls:
                    result = yield from self._run(call)
                    yield from self._finish(call, result)
        return [self._state.answered[call.id] for call in self._calls]

    def close(self, steps: Sequence[Step]) -> StreamSteps[Event, None]:
        """Add the turn's steps to the run's, and announce them."""
        state = self._state
        state.steps += steps
        state.open_turn = None
        state.changed_calls, state.answered, state.children = {}, {}, {}
        for call in self._calls:  # Some servers reuse ids, so no verdict may outlive its call.
            self._top_state.verdicts.pop(state.qualified(call).id, None)
        for step in steps:
            yield Event("tool_result", call=state.qualified(step.call), step=step, agent=self._scope.name)

    def _denial_of(self, call: ToolCall) -> Steps[str | None]:
        """What to tell the model if its call is denied. A call that nobody can decide now is listed as pending."""
        asked = self._state.qualified(call)
        verdicts = self._top_state.verdicts
        verdict: object = verdicts.get(asked.id)  # A denial stands even if the tool no longer needs approval.
        if verdict is None:
            if not self._tools[call.name].needs_approval:
                return None
            if self._options.approve is None:
                self._top_state.pending.append(asked)
                return None
            yield from self._scope.checkpoint()  # A person may take hours.
            verdict = yield from call_function(partial(self._options.approve, asked))
            verdicts[asked.id] = verdict is True
        if verdict is True:
            return None
        if isinstance(verdict, str) and verdict.strip():
            return f"{self._options.prompts['denied_because']} {verdict}"
        return self._options.prompts["denied"]

    def _keeps_order(self, call: ToolCall) -> bool:
        tool = unwrapped(self._tools[call.name])
        # Sub-agents that ran at once could each spend the whole of what a budget has left.
        if isinstance(tool, NestedTool) and (tool.keeps_order or self._scope.tokens_left() is not None):
            return True
        return any(each.needs_approval for each in reachable_tools([self._tools[call.name]]))

    def _run_together(self, calls: Sequence[ToolCall]) -> StreamSteps[Event, None]:
        with_passages: dict[str, ToolResult] = {}

        def run(call: ToolCall) -> StreamSteps[Event, None]:
            result = yield from self._run(call)
            if isinstance(result.value, Passages | CitedAnswer):
                with_passages[call.id] = result
            else:
                yield from self._finish(call, result)

        yield from overlap([run(call) for call in calls])
        for call in calls:  # Passages are numbered in the order of the calls, whichever finished first.
            if call.id in with_passages:
                yield from self._finish(call, with_passages[call.id])

    def _run(self, call: ToolCall) -> StreamSteps[Event, ToolResult]:
        tool = unwrapped(self._tools[call.name])
        try:
            if not isinstance(tool, NestedTool):
                return (yield from self._run_plain(call, tool))
            start = partial(tool_span, call.name, call.id, call.arguments)
            steps = self._run_nested(call, tool)
            return (yield from traced(steps, start, lambda span, end: record_tool_result(span, end.text, end.is_error)))
        except Stop as stop:
            self._record(call, failed(f"The run was stopped during this call. {stop}"))
            raise

    def _run_plain(self, call: ToolCall, tool: Tool) -> Steps[ToolResult]:
        if not tool.read_only:  # This result stands if the run is interrupted, so that the call is never repeated.
            self._record(call, ToolResult(INTERRUPTED, is_error=True))
        try:
            yield from self._scope.checkpoint(durable=not tool.read_only)
        except BaseException:
            self._state.answered.pop(call.id, None)  # The call has not started, so a later attempt may run it.
            raise
        given = {"context": self._options.context, "max_chars": self._options.max_result_chars}
        return (yield from wait(partial(call_tool, call, tool, **given), partial(acall_tool, call, tool, **given)))

    def _run_nested(self, call: ToolCall, tool: NestedTool) -> StreamSteps[Event, ToolResult]:
        if len(self._scope.lineage()) > MAX_DEPTH:
            return failed(f"Agents and actions can be nested at most {MAX_DEPTH} deep. Do this task yourself.")
        state = self._state
        if call.id not in state.children:
            try:
                task = tool.validate(call.arguments, self._options.context)[tool.parameter]
            except InputError as error:
                return replace(failed(str(error)), rejected=True)
            state.children[call.id] = RunState(task, call_prefix=f"{state.qualified(call).id}/")
            yield from self._scope.checkpoint()
        try:
            result = yield from tool.perform(self._scope.child(state.children[call.id], call.name))
        except ToolError as error:
            return failed(str(error), self._options.max_result_chars)
        return replace(result, text=capped(result.text, self._options.max_result_chars))

    def _finish(self, call: ToolCall, result: ToolResult) -> Steps[None]:
        """Number a result's passages, show it to the hooks, and save it."""
        if isinstance(result.value, Passages | CitedAnswer):
            result = replace(result, text=self._with_numbers(call, result.value))
        try:
            result = yield from self._scope.after_tool(call, result)
        except Stop as stop:
            self._record(call, ToolResult(f"The run was stopped at this call's result. {stop}", result.is_error))
            raise
        self._record(call, result)
        yield from self._scope.checkpoint()

    def _with_numbers(self, call: ToolCall, found: Passages | CitedAnswer) -> str:
        """The text of a result, with this run's numbers for its passages."""
        is_first = not self._state.shown
        max_chars = self._options.max_result_chars
        if isinstance(found, CitedAnswer):
            text = capped(adopt_citations(self._state, found), max_chars)
        else:
            text = show_passages(self._state, found, min(max_chars, TOOL_RESULT_CHARS))
            text = secrets_of(self._tools[call.name], self._options.context).redact(text)
        if is_first and self._state.shown and self._options.prompts["cite"]:
            text += f"\n\n{self._options.prompts['cite']}"
        return text

    def _record(self, call: ToolCall, result: ToolResult) -> None:
        inner_steps = []
        if child := self._state.children.pop(call.id, None):
            for step in [*child.steps, *child.answered.values()]:
                inner_steps.append(replace(step, observation=capped(step.observation, self._options.max_result_chars)))
        self.results[call.id] = result
        self._state.answered[call.id] = Step(
            self._thought, call, result.text, result.is_error, result.attachments, tuple(inner_steps)
        )
