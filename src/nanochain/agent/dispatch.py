"""Answering one reply's tool calls: checks, approval, order and overlap."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby

from nanochain._core.effects import Steps, StreamSteps, overlap, wait
from nanochain._core.effects import call as call_function
from nanochain._core.tracing import Span, record_tool_result, tool_span
from nanochain.agent.citations import CitedAnswer, adopt_citations, show_passages
from nanochain.agent.nested import MAX_DEPTH, NestedTool, unwrapped
from nanochain.agent.prompts import PROMPTS
from nanochain.agent.run import Event, Step
from nanochain.agent.scope import Scope
from nanochain.agent.state import INTERRUPTED, RunState
from nanochain.errors import InputError, ToolError
from nanochain.messages import Message, ToolCall
from nanochain.models.spans import traced
from nanochain.search.passage import TOOL_RESULT_CHARS, Passages
from nanochain.tools.calls import (
    MAX_RESULT_CHARS,
    ToolResult,
    acall_tool,
    call_tool,
    capped,
    failed,
    precheck_call,
    secrets_of,
)
from nanochain.tools.tool import Tool

MAX_CALLS_PER_REPLY = 128


class Paused(BaseException):
    """Calls wait for approval. They are in the top-level state's `pending`.

    Like a cancellation, this is not a failure, so it is not an `Exception` and marks no span as failed.
    """


def open_turn(scope: Scope, turn: Message) -> StreamSteps[Event, None]:
    """Make a reply the one whose calls are answered next."""
    scope.state.open_turn = turn
    for call in turn.tool_calls:
        yield Event("tool_call", call=scope.state.qualified(call), agent=scope.name)


class Dispatcher:
    """Gives each call of a run's open turn exactly one result.

    Attributes:
        results: What the tools that this dispatcher ran gave, by call id.
    """

    def __init__(
        self,
        scope: Scope,
        tools: Mapping[str, Tool],
        prompts: Mapping[str, str] = PROMPTS,
        max_chars: int = MAX_RESULT_CHARS,
    ) -> None:
        assert scope.state.open_turn is not None
        self.results: dict[str, ToolResult] = {}
        self._scope = scope
        self._state = scope.state
        self._top_state = scope.lineage()[-1].state
        self._turn = scope.state.open_turn
        self._tools = tools
        self._prompts = prompts
        self._max_chars = max_chars

    def answer(self, max_calls: int = MAX_CALLS_PER_REPLY) -> StreamSteps[Event, list[Step]]:
        """Run the calls that have no result yet, and return a step for each call. `close` then ends the turn.

        Raises:
            Paused: Some calls need approval, and the scope has no function to ask.
        """
        for number, call in enumerate(self._turn.tool_calls):
            if call.id in self._state.answered:
                continue
            if number >= max_calls:
                self._record(call, failed(f"Too many calls. Only the first {max_calls} were run."))
            else:
                yield from self._check(call)
        if self._top_state.pending:
            raise Paused

        waiting = [call for call in self._turn.tool_calls if call.id not in self._state.answered]
        for in_order, group in groupby(waiting, self._keeps_order):
            if in_order:
                for call in group:
                    yield from self._run_together([call])
            else:
                yield from self._run_together(list(group))
        return [self._state.answered[call.id] for call in self._turn.tool_calls]

    def close(self, steps: Sequence[Step]) -> StreamSteps[Event, None]:
        """Add the turn's steps to the run's, and announce them."""
        state = self._state
        state.steps += steps
        state.open_turn = None
        state.answered = {}
        state.children = {}
        for call in self._turn.tool_calls:  # Some servers reuse ids, so no verdict may outlive its call.
            self._top_state.verdicts.pop(state.qualified(call).id, None)
        for step in steps:
            yield Event("tool_result", call=state.qualified(step.call), step=step, agent=self._scope.name)

    def _check(self, call: ToolCall) -> Steps[None]:
        """Refuse a call that is invalid or denied, and list it as pending if nobody can be asked now."""
        problem = precheck_call(call, self._tools)
        if problem is not None:
            self._record(call, failed(problem))
            return

        asked = self._state.qualified(call)
        verdicts = self._top_state.verdicts
        if asked.id not in verdicts:  # A denial stands even if this agent's tool no longer needs approval.
            if not self._tools[call.name].needs_approval:
                return
            if self._scope.approve is None:
                self._top_state.pending.append(asked)
                return
            verdict = yield from call_function(partial(self._scope.approve, asked))
            verdicts[asked.id] = verdict is True
        if not verdicts[asked.id]:
            self._record(call, failed(self._prompts["denied"]))

    def _keeps_order(self, call: ToolCall) -> bool:
        if self._tools[call.name].needs_approval:
            return True
        tool = unwrapped(self._tools[call.name])
        if isinstance(tool, NestedTool):
            # Sub-agents that ran at once could each spend the whole of what a budget has left.
            return tool.keeps_order or self._scope.tokens_left() is not None
        return False

    def _run_together(self, calls: Sequence[ToolCall]) -> StreamSteps[Event, None]:
        try:
            yield from overlap([self._run(call) for call in calls])
        finally:
            for call in calls:  # Passages are numbered in the order of the calls, whichever finished first.
                if call.id in self.results and _has_passages(self.results[call.id]):
                    self._record(call, self._with_numbers(call, self.results[call.id]))
        yield from self._scope.checkpoint()

    def _run(self, call: ToolCall) -> StreamSteps[Event, None]:
        tool = unwrapped(self._tools[call.name])
        if isinstance(tool, NestedTool):
            start_span = partial(tool_span, call.name, call.id, call.arguments)
            result = yield from traced(self._run_nested(call, tool), start_span, _record_in_span)
        else:
            result = yield from self._run_plain(call, tool)
        self.results[call.id] = result
        if not _has_passages(result):
            self._record(call, result)

    def _run_plain(self, call: ToolCall, tool: Tool) -> Steps[ToolResult]:
        # This result stands if the run is interrupted, so that resuming it does not repeat the call.
        self._record(call, ToolResult(INTERRUPTED, is_error=True))
        try:
            yield from self._scope.checkpoint()
        except BaseException:
            del self._state.answered[call.id]  # The call has not started, so a later attempt may run it.
            raise
        blocking = partial(call_tool, call, tool, context=self._scope.context, max_chars=self._max_chars)
        awaitable = partial(acall_tool, call, tool, context=self._scope.context, max_chars=self._max_chars)
        return (yield from wait(blocking, awaitable))

    def _run_nested(self, call: ToolCall, tool: NestedTool) -> StreamSteps[Event, ToolResult]:
        if len(self._scope.lineage()) > MAX_DEPTH:
            return failed(f"Agents and actions can be nested at most {MAX_DEPTH} deep. Do this task yourself.")
        state = self._state
        if call.id not in state.children:
            try:
                task = tool.validate(call.arguments, self._scope.context)[tool.parameter]
            except InputError as error:
                return replace(failed(str(error)), rejected=True)
            state.children[call.id] = RunState(task, call_prefix=f"{state.qualified(call).id}/")
        try:
            result = yield from tool.perform(self._scope.child(state.children[call.id], call.name))
        except ToolError as error:
            return failed(str(error), self._max_chars)
        return replace(result, text=capped(result.text, self._max_chars))

    def _with_numbers(self, call: ToolCall, result: ToolResult) -> ToolResult:
        """The result, with this run's numbers for its passages."""
        is_first = not self._state.shown
        if isinstance(result.value, CitedAnswer):
            text = capped(adopt_citations(self._state, result.value), self._max_chars)
        else:
            text = show_passages(self._state, result.value, min(self._max_chars, TOOL_RESULT_CHARS))
            text = secrets_of(self._tools[call.name], self._scope.context).redact(text)
        if is_first and self._state.shown and self._prompts["cite"]:
            text += f"\n\n{self._prompts['cite']}"
        return replace(result, text=text)

    def _record(self, call: ToolCall, result: ToolResult) -> None:
        inner_steps = []
        if call.id in self._state.children:
            for step in self._state.children.pop(call.id).steps:
                inner_steps.append(replace(step, observation=capped(step.observation, self._max_chars)))
        self._state.answered[call.id] = Step(
            self._turn.content, call, result.text, result.is_error, result.attachments, tuple(inner_steps)
        )


def _has_passages(result: ToolResult) -> bool:
    return isinstance(result.value, Passages | CitedAnswer)


def _record_in_span(span: Span, result: ToolResult) -> None:
    record_tool_result(span, result.text, result.is_error)
