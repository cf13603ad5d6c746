"""The agent loop, written once: ask the model, answer its calls, and stop within the limits.

It is a generator without I/O. A sync or an async driver does the waiting (see `_core/effects.py`).
"""

import json
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from nanochain._core.effects import StreamSteps, wait
from nanochain.agent.citations import checker_for, ground
from nanochain.agent.context_window import AvailableTools, shorten
from nanochain.agent.dispatch import MAX_CALLS_PER_REPLY, Dispatcher, Paused, open_turn
from nanochain.agent.protocols import CallProtocol, NativeProtocol, Reading, TextProtocol, Tools, goes_past_its_action
from nanochain.agent.run import INTERRUPTED, Event, Run, RunOptions, RunState, Step, StopReason
from nanochain.agent.saving import dump_state
from nanochain.agent.scope import Scope, ShowText
from nanochain.errors import ContextOverflowError, InputError, ModelError, Stop
from nanochain.messages import Message, Reply, ToolCall
from nanochain.models.budget import OverBudget, fit_context
from nanochain.models.chat import forget_reply
from nanochain.models.output import OUTPUT_RETRIES, Output
from nanochain.search.passage import Passage

MAX_REPEATS = 3
MAX_EMPTY_REPLIES = 3

_REASONS = {
    "approval": "Stopped for approval of: {pending}.",
    "stopped": "Stopped: {message}",
    "error": "Stopped by an error: {message}",
    "max_steps": "Exceeded maximum step count.",
    "loop": "Stopped: the model kept repeating the same tool call.",
    "empty": "Stopped: the model gave only empty replies.",
    "token_budget": "Stopped: the token budget does not cover another request.",
    "length": "Stopped: the model's reply was cut off. Raise max_tokens, or ask for less.",
}
# Stands for an empty reply, which servers refuse. Without it, what the loop says next would share a turn with the
# tools' results, and a model that ended that turn in silence does so again.
_SILENCE = Message("assistant", "(No reply.)")
_MAX_HELD_PIECES = 2000  # Past this, a stream's search for the answer's start gives up, and the answer is sent whole.
_to_sorted_json = json.JSONEncoder(sort_keys=True, default=str).encode


def run_loop(state: RunState, options: RunOptions) -> StreamSteps[Event, Run]:
    """Take a run from its state to a `Run`. This uses no memory or store, and emits no "done" event."""
    state.id = state.id or secrets.token_hex(16)
    return AgentLoop(Scope(state, options)).run()


class AgentLoop:
    """One run of the loop. All that must outlive it is in the scope's state."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._state = state = scope.state
        self._options = options = scope.options
        self._prompts = options.prompts
        self._streams = options.stream
        self._repeats = _Repeats(state.steps)
        self._empty_replies = 0  # in a row
        self._parsed: Any = None
        self._calling: str = options.protocol  # It becomes "text" or "none" if the server refuses native calls.
        self._protocol = self._new_protocol()
        self._stream = _AnswerStream(state)
        self._available = None
        if options.toolbox is not None:
            self._available = AvailableTools(options.toolbox, state.offered, options.prompts["search_tools"])
        if options.output is not None:
            state.output_schema = options.output.schema
            state.output_type = options.output.type_name
            state.output_is_wrapped = options.output.is_wrapped

    def run(self) -> StreamSteps[Event, Run]:
        """Take steps until the run ends. A pause, a Stop or a model's failure ends the runs above this one too."""
        state = self._state
        try:
            if self._available is not None and not state.replies:
                yield from wait(partial(self._available.find, state.task))
            if self._options.model.refuses_tools and self._tools():
                self._give_up_native_tools()
            while state.stop_reason is None:
                if state.open_turn is not None:
                    yield from self._use_tools(state.open_turn)
                elif self._is_out_of_steps():
                    yield from self._ask_for_last_answer("max_steps")
                else:
                    reply = yield from self._ask(with_tools=not state.invalid_outputs)
                    yield from self._act_on(reply)
        except OverBudget:
            state.stop_reason = "token_budget"
        except (Paused, Stop, ModelError) as interruption:
            if self._scope.parent is not None:
                raise
            if isinstance(interruption, Paused):
                return build_run(state, "approval")
            state.stop_message = str(interruption)
            if isinstance(interruption, ModelError):
                interruption.run = build_run(state, "error")
                raise
            state.stop_reason, state.pending = "stopped", []

        yield from self._scope.events()
        run = build_run(state, state.stop_reason, self._options.output, self._parsed)
        unsent = run.answer[self._stream.sent_chars :]
        if unsent and self._streams and (state.stop_reason == "answer" or self._stream.is_open):
            yield Event("text", unsent)
        return run

    def _is_out_of_steps(self) -> bool:
        if self._state.invalid_outputs:  # While the model mends its typed output, only OUTPUT_RETRIES limits it.
            return False
        return self._calls_left() == 0 or self._state.replies >= self._options.max_steps

    def _act_on(self, reply: Reply) -> StreamSteps[Event, None]:
        """Open the reply's calls, take it as the answer, or tell the model what was wrong with it."""
        state = self._state
        state.replies += 1
        self._empty_replies = self._empty_replies + 1 if reply.is_empty else 0
        if state.invalid_outputs:
            reading = Reading(answer=self._protocol.read(reply.message, {}).answer or reply.text)
        else:
            reading = self._protocol.read(reply.message, self._tools())

        if reply.cut_off and (reply.tool_calls or reading.turn is None or not goes_past_its_action(reply.text)):
            self._stop_at_cut(reading.answer)  # A call in it may have lost arguments, so none runs.
        elif reading.turn is not None and all(map(self._repeats.is_stuck_on, reading.turn.tool_calls)):
            yield from self._ask_for_last_answer("loop")
        elif reading.turn is not None:
            yield from self._stream.end_paragraph()
            yield from open_turn(self._scope, reading.turn)
        elif reading.resembles_call and self._last_turn().content != self._prompts["text_call"]:
            self._ask_again(reply, self._prompts["text_call"])
        elif reading.answer or state.invalid_outputs:
            if reading.resembles_call:
                self._scope.add_notice('A tool call written as text was not run. If that recurs, use protocol="text".')
            yield from self._accept_answer(reply, reading.answer)
        elif not reply.is_empty:
            self._ask_again(reply, self._prompts["text_retry"])
        elif self._empty_replies < MAX_EMPTY_REPLIES:
            self._ask_again(reply, self._prompts["empty"])
        else:
            state.stop_reason = "empty"

    def _use_tools(self, turn: Message) -> StreamSteps[Event, None]:
        """Answer the calls of the open turn, and add it to the history together with their results."""
        state, toolbox = self._state, self._options.toolbox
        if self._available is not None:
            self._available.include(call.name for call in state.open_calls)
        calls_left = self._calls_left()
        dispatcher = Dispatcher(self._scope, self._tools())
        steps = yield from dispatcher.answer(calls_left)

        state.turns.append(turn)
        for number, step in enumerate(steps, len(state.steps) + 1):
            text = step.observation
            if text == INTERRUPTED:  # The model may not pass this on, and someone has to check.
                self._scope.add_notice(f"Step {number} ({step.call.name}) was interrupted. Check if it took effect.")
            if self._repeats.add(step):
                text += f"\n\n{self._prompts['repeated']}"
            if self._options.max_calls is not None and step is steps[-1]:
                text += f"\n\n{self._prompts['calls_left']} {max(calls_left - len(steps), 0)}."
            state.turns.append(Message("tool", text, tool_call_id=step.call.id, attachments=step.attachments))
            if toolbox is not None and step.call.name in toolbox and not step.is_error:
                toolbox.record_use(step.call.name)
        yield from dispatcher.close(steps)

    def _accept_answer(self, reply: Reply, answer: str) -> StreamSteps[Event, None]:
        """End the run with this answer, unless it is not valid typed output."""
        state = self._state
        if self._options.output is not None:
            try:
                self._parsed = self._options.output.parse(_checked_answer(state, answer)[0])
            except InputError as problem:
                state.invalid_outputs += 1
                if state.invalid_outputs > OUTPUT_RETRIES:
                    yield from forget_reply(self._options.model, self._scope.last_sent)
                    message = f"The model gave no valid result. {problem} Try a simpler type or model."
                    raise ModelError(message) from None
                self._ask_again(reply, str(problem))
                return
        state.answer, state.stop_reason = answer, "answer"

    def _stop_at_cut(self, answer_so_far: str) -> None:
        self._state.answer = answer_so_far
        self._state.stop_reason = "token_budget" if self._scope.meter.reply_was_limited else "length"

    def _ask_for_last_answer(self, stop_reason: StopReason) -> StreamSteps[Event, None]:
        """Ask once more, with no tool to call, so that the work so far is not wasted."""
        if self._calls_left() == 0:
            self._scope.add_notice(f"The model used all {self._options.max_calls} of its tool calls.")
        yield from self._stream.end_paragraph()
        is_expected = self._options.max_calls is not None  # Using up `max_calls` leads to an ordinary answer.
        self._streams = self._streams and is_expected
        last_step = Message("user", self._prompts["last_step"])
        try:
            reply = yield from self._ask(with_tools=False, extra=[last_step])
            if reply.is_empty and not reply.cut_off and self._last_turn().role == "tool":
                reply = yield from self._ask(with_tools=False, extra=[_SILENCE, last_step])
        except OverBudget:
            self._state.stop_reason = stop_reason
            return

        # In the text protocol, any text without labels is now an answer.
        tools = {} if isinstance(self._protocol, TextProtocol) else self._tools()
        reading = self._protocol.read(reply.message, tools)
        answer = "" if reading.resembles_call else reading.answer
        if not (answer and is_expected):
            self._state.answer, self._state.stop_reason = answer, stop_reason
        elif reply.cut_off:
            self._stop_at_cut(answer)
        else:
            yield from self._accept_answer(reply, answer)

    def _ask_again(self, reply: Reply, correction: str) -> None:
        if reply.text.strip():
            self._state.turns.append(Message("assistant", reply.text))
        elif self._last_turn().role == "tool" or self._empty_replies > 1:
            self._state.turns.append(_SILENCE)
        self._state.turns.append(Message("user", correction))

    def _last_turn(self) -> Message:
        return self._state.turns[-1] if self._state.turns else Message("user", self._state.task)

    # Getting a reply

    def _ask(self, with_tools: bool, extra: Sequence[Message] = ()) -> StreamSteps[Event, Reply]:
        """Get the model's next reply, sending less or changing protocol if the server demands it."""
        return fit_context(partial(self._send, with_tools, extra), self._shorten, self._give_up_native_tools)

    def _send(self, with_tools: bool, extra: Sequence[Message]) -> StreamSteps[Event, Reply]:
        self._scope.unsent += self._stream.end_paragraph()
        tools, output = self._tools(), self._options.output
        request = self._protocol.request(tools if with_tools else {}, extra)
        if isinstance(self._protocol, NativeProtocol) and not request.tools:
            schema = output.schema if output else None  # Beside tools, it would forbid calls.
            request = replace(request, output_schema=schema, withheld_tools=list(tools.values()))

        show = None
        if self._streams and output is None:  # Typed output is shown once it is known to be valid.
            show = self._stream.open(self._protocol, tools)
        return self._scope.send(request, show)

    def _shorten(self, error: ContextOverflowError) -> bool:
        notice = shorten(self._state, self._options.rewrite_task)
        if notice is None:
            return False
        self._scope.add_notice(notice)
        self._protocol = self._new_protocol()
        # If the server cut the prompt in silence, a smaller cut would go unnoticed, so get below what it read.
        tokens_read = error.usage.input_tokens
        estimate = self._scope.meter.request_tokens(self._protocol.request({}))
        if tokens_read < estimate < 2 * tokens_read:
            self._shorten(error)
        return True

    def _give_up_native_tools(self) -> bool:
        """Go on without native tool calls, and return whether the options allow that."""
        if self._calling == "auto":
            self._calling = "text"
            self._scope.add_notice("The server refuses native tool calls, so the text protocol is used.")
        elif self._calling == "native_or_none":
            self._calling = "none"
            self._scope.add_notice("The server refuses tool calls, so the model answered without tools.")
        else:
            return False
        self._protocol = self._new_protocol()
        return True

    def _new_protocol(self) -> CallProtocol:
        return TextProtocol(self._state, self._prompts) if self._calling == "text" else NativeProtocol(self._state)

    def _tools(self) -> Tools:
        if self._calling == "none":
            return {}
        return self._options.tools if self._available is None else self._available.tools()

    def _calls_left(self) -> int:
        """How many calls the next reply may make."""
        if self._options.max_calls is None or not self._tools():
            return MAX_CALLS_PER_REPLY
        unused = max(self._options.max_calls - len(self._state.steps), 0)
        return min(unused, MAX_CALLS_PER_REPLY)


def build_run(state: RunState, stop_reason: StopReason, output: Output | None = None, parsed: Any = None) -> Run:
    """The result of a run that has stopped for this reason. A whole answer is parsed, if it is valid and is not yet."""
    answer, citations = _checked_answer(state, state.answer)
    unverified: list[str] = []
    if answer and state.shown:
        citations, unverified = ground(answer, citations, state.question or state.task, state.shown, state.steps)
    if output is not None and parsed is None and answer and stop_reason in ("answer", "max_steps", "loop"):
        with suppress(InputError):
            parsed = output.parse(answer)
    text = answer
    if stop_reason != "answer":
        pending = ", ".join(call.name for call in state.pending)
        text = _REASONS[stop_reason].format(pending=pending, message=state.stop_message or "no reason was given.")
        if answer:
            so_far = "The best answer so far" if stop_reason in ("max_steps", "loop") else "The answer so far"
            text += f" {so_far}: {answer}"
    return Run(
        text,
        stop_reason,
        parsed,
        steps=[*state.steps, *state.answered.values()],
        citations=citations,
        usage=state.usage,
        notices=list(state.notices),
        pending=list(state.pending),
        state=dump_state(state) if stop_reason in ("approval", "error") else None,
        id=state.approval_id if stop_reason == "approval" else state.id,
        answer=answer,
        model=state.model,
        passages=list(state.shown),
        unverified=unverified,
    )


def _checked_answer(state: RunState, answer: str) -> tuple[str, list[Passage]]:
    """The answer with its citation marks checked and renumbered, and the passages that it cites."""
    checker = checker_for(state) if answer and (state.shown or state.cites) else None
    if checker is None:
        return answer, []
    answer = checker.check(answer) if state.output_schema is None else checker.check_json(answer)
    # A model often drops the marks when it passes on a sub-agent's findings, which still rest on those sources.
    return answer, checker.cited or [state.shown[position] for position in state.inherited]


class _Repeats:
    """Counts the times that a call has had the same result while the run learned nothing new.

    `next_page()` may return "ok" for ever: as long as `read_page()` gives new text in between, that is progress.
    """

    def __init__(self, steps: Iterable[Step]) -> None:
        self._seen: set[tuple[str, int]] = set()  # Each is a call with the hash of a result.
        self._since_progress: dict[str, list[int]] = {}  # Each call's results
        for step in steps:
            self.add(step)

    def add(self, step: Step) -> bool:
        """Record a step, and return whether it is one repeat too many."""
        call = _to_sorted_json([step.call.name, step.call.arguments])
        result = hash((step.observation, step.attachments, *(inner.observation for inner in step.steps)))
        if (call, result) not in self._seen:
            self._seen.add((call, result))
            self._since_progress.clear()
        self._since_progress.setdefault(call, []).append(result)
        return self._since_progress[call].count(result) >= MAX_REPEATS

    def is_stuck_on(self, call: ToolCall) -> bool:
        """Whether this call has already been repeated too often."""
        results = self._since_progress.get(_to_sorted_json([call.name, call.arguments]))
        return results is not None and results.count(results[-1]) >= MAX_REPEATS


class _AnswerStream:
    """Turns the pieces of replies into text events. Labels, calls written as text and unchecked marks are held back."""

    def __init__(self, state: RunState) -> None:
        self.is_open = False  # Whether a reply that may be the answer has been streamed.
        self.sent_chars = 0  # of that reply
        self._state = state

    def open(self, protocol: CallProtocol, tools: Tools) -> ShowText:
        """Start on a reply, and return the function that takes its pieces."""
        self.is_open = True
        self._checker = checker_for(self._state) if self._state.shown or self._state.cites else None
        self._answer_start = partial(protocol.answer_start, tools=tools)
        self._beginning: list[str] | None = []  # None once the answer has started.
        self._whitespace = ""  # An answer is stripped, so this waits until more text follows.
        return self._show

    def end_paragraph(self) -> Iterator[Event]:
        """End text that turned out not to be the answer, so that the answer does not run on from it."""
        rest = self._checker.finish() if self.is_open and self._checker else ""
        if self.sent_chars or rest:
            yield Event("text", f"{rest}\n\n")
        self.is_open, self.sent_chars = False, 0

    def _show(self, piece: str) -> StreamSteps[Event, None]:
        if self._beginning is not None:
            self._beginning.append(piece)
            if len(self._beginning) > _MAX_HELD_PIECES:
                return
            beginning = "".join(self._beginning)
            start = self._answer_start(beginning)
            if start is None:
                return
            piece, self._beginning = beginning[start:], None

        piece = self._whitespace + piece
        text = piece.rstrip()
        self._whitespace = piece[len(text) :]
        if self._checker is not None:
            text = self._checker.feed(text)
        if text:
            self.sent_chars += len(text)
            yield Event("text", text)
