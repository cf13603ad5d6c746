"""The agent loop, written once: ask the model, answer its calls, and stop within the limits."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Literal

from nanochain._core.effects import StreamSteps, wait
from nanochain.agent.citations import checker_for
from nanochain.agent.dispatch import MAX_CALLS_PER_REPLY, Dispatcher, Paused, open_turn
from nanochain.agent.ending import build_run, checked_answer, finished_run
from nanochain.agent.offer import Offer
from nanochain.agent.prompts import PROMPTS
from nanochain.agent.protocols import NativeProtocol, Protocol, Reading, TextProtocol, Tools
from nanochain.agent.repeats import Repeats
from nanochain.agent.run import Event, Run, StopReason
from nanochain.agent.scope import Scope
from nanochain.agent.shorten import RewriteTask, shorten
from nanochain.agent.streaming import ReplyStream
from nanochain.errors import ContextOverflowError, InputError, ModelError, ToolsRefusedError
from nanochain.messages import Message, Reply
from nanochain.models.budget import OverBudget, fit_context
from nanochain.models.output import OUTPUT_RETRIES, Output
from nanochain.tools.calls import MAX_RESULT_CHARS

if TYPE_CHECKING:
    from nanochain.toolbox.toolbox import Toolbox


@dataclass
class LoopOptions:
    """How a run uses its tools.

    Attributes:
        tools: The tools, by name.
        toolbox: Where to find tools instead, if there are too many to offer at once.
        protocol: "native" or "text". If the server refuses native calls, "auto" goes on in the text protocol
            and "native_or_none" goes on without tools.
        prompts: What the loop says to the model, by name.
        max_steps: The most replies before the run stops, with one last request for the best answer so far.
        max_calls: The most tool calls. The model must then answer, and that counts as an ordinary answer.
        max_result_chars: Where a tool's result is cut.
        rewrite_task: Shortens the first message, if it holds passages and the request does not fit.
    """

    tools: Tools = field(default_factory=dict)
    toolbox: "Toolbox | None" = None
    protocol: Literal["auto", "native", "text", "native_or_none"] = "auto"
    prompts: Mapping[str, str] = field(default_factory=lambda: PROMPTS)
    max_steps: int = 10
    max_calls: int | None = None
    max_result_chars: int = MAX_RESULT_CHARS
    rewrite_task: RewriteTask | None = None


class Loop:
    """One run, from its state to a `Run`. It reads and writes no memory, and emits no "done" event.

    Args:
        scope: The run's state and model.
        options: Its tools and limits.
        output: The type of the answer. Its instruction must already be in the state's system prompt.
        stream: Whether to emit "text" events.
    """

    def __init__(self, scope: Scope, options: LoopOptions, output: Output | None = None, stream: bool = False) -> None:
        self._scope = scope
        self._state = scope.state
        self._options = options
        self._prompts = options.prompts
        self._output = output
        self._stream = stream
        self._repeats = Repeats(scope.state.steps)
        self._offer = None
        if options.toolbox is not None:
            self._offer = Offer(options.toolbox, scope.state.offered, options.prompts["search_tools"])
        if output is not None:
            self._state.output_schema = output.schema
            self._state.output_type = output.type_name
            self._state.output_is_wrapped = output.is_wrapped
        self._tools_refused = False
        self._protocol = self._new_protocol()
        self._reply_stream: ReplyStream | None = None

    def run(self) -> StreamSteps[Event, Run]:
        """Run to the end. A ModelError is raised with the run so far as its `run`."""
        is_nested = self._scope.parent is not None
        try:
            if self._offer is not None and not self._state.replies:
                yield from wait(partial(self._offer.find, self._state.task))
            if self._scope.model.refuses_tools and self._tools():
                self._give_up_native_tools()
            while True:
                run = yield from self._step()
                if run is not None:
                    return run
        except OverBudget:
            return build_run(self._state, "token_budget")
        except Paused:
            if is_nested:
                raise
            self._state.id = secrets.token_hex(16)
            return build_run(self._state, "approval")
        except ModelError as error:
            if not is_nested:
                # A resumed run keeps its id, so that its old and new states share one claim.
                self._state.id = self._state.id or secrets.token_hex(16)
                error.run = build_run(self._state, "error", error=error)
            raise

    def _step(self) -> StreamSteps[Event, Run | None]:
        """Answer any open calls, and handle one reply. Returns the Run if that ends it."""
        state = self._state
        if state.open_turn is not None:
            yield from self._use_tools(state.open_turn)
        is_fixing_output = state.invalid_outputs > 0  # Then no tools are offered, and no step limit applies.
        if not is_fixing_output:
            if self._calls_left() == 0:
                self._scope.add_notice(f"The model used all {self._options.max_calls} of its tool calls.")
                return (yield from self._ask_for_last_answer("max_steps"))
            if state.replies >= self._options.max_steps:
                return (yield from self._ask_for_last_answer("max_steps"))

        reply = yield from self._ask(with_tools=not is_fixing_output)
        state.replies += 1
        if is_fixing_output:
            reading = Reading(answer=self._protocol.read(reply.message, {}).answer or reply.text)
        else:
            reading = self._protocol.read(reply.message, self._tools())

        if reply.cut_off and (reading.turn is None or not _calls_are_whole(reply)):
            return (yield from self._cut_off(reading.answer))
        if reading.turn is not None:
            if all(self._repeats.is_stuck_on(call) for call in reading.turn.tool_calls):
                return (yield from self._ask_for_last_answer("loop"))
            yield from self._end_paragraph()
            yield from open_turn(self._scope, reading.turn)
        elif reading.resembles_call and not self._last_said(self._prompts["text_call"]):
            self._ask_again(reply.text, self._prompts["text_call"])
        elif reading.answer or is_fixing_output:
            if reading.resembles_call:
                self._scope.add_notice('A tool call written as text was not run. If that recurs, use protocol="text".')
            return (yield from self._answer(reading.answer))
        elif reply.text.strip():
            self._ask_again(reply.text, self._prompts["text_retry"])
        else:
            self._ask_again("", self._prompts["empty"])
        return None

    def _use_tools(self, turn: Message) -> StreamSteps[Event, None]:
        if self._offer is not None:
            self._offer.include(call.name for call in turn.tool_calls)
        dispatcher = Dispatcher(self._scope, self._tools(), self._prompts, self._options.max_result_chars)
        steps = yield from dispatcher.answer(self._calls_left())

        self._state.turns.append(turn)
        for step in steps:
            text = step.observation
            if self._repeats.add(step):
                text += f"\n\n{self._prompts['repeated']}"
            self._state.turns.append(Message("tool", text, tool_call_id=step.call.id, attachments=step.attachments))
            if self._offer is not None and not step.is_error:
                self._offer.record_use(step.call.name)
        yield from dispatcher.close(steps)

    def _answer(self, text: str) -> StreamSteps[Event, Run | None]:
        """Finish with this answer, unless it is not valid typed output."""
        state = self._state
        state.answer = text
        parsed = None
        if self._output is not None:
            try:
                parsed = self._output.parse(checked_answer(state)[0])
            except InputError as problem:
                state.answer = ""
                state.invalid_outputs += 1
                if state.invalid_outputs > OUTPUT_RETRIES:
                    yield from self._scope.model.forget(self._scope.last_sent)
                    message = f"The model gave no valid result. {problem} Try a simpler type or model."
                    raise ModelError(message) from None
                self._ask_again(text, str(problem))
                return None
        yield from self._scope.notice_events()
        run = build_run(state, "answer", parsed=parsed)
        yield from self._stream_the_rest(run.answer)
        return run

    def _cut_off(self, partial_answer: str) -> StreamSteps[Event, Run]:
        self._state.answer = partial_answer
        if self._scope.meter.reply_was_limited:
            run = build_run(self._state, "token_budget")
        else:
            run = build_run(self._state, "length")
        if self._reply_stream is not None:
            yield from self._stream_the_rest(run.answer)
        return run

    def _ask_for_last_answer(self, stop_reason: StopReason) -> StreamSteps[Event, Run | None]:
        """Make one more request, without tools, so that the work so far is not wasted."""
        yield from self._end_paragraph()
        is_expected = self._options.max_calls is not None  # Using up `max_calls` leads to an ordinary answer.
        self._stream = self._stream and is_expected
        try:
            reply = yield from self._ask(with_tools=False, extra=[Message("user", self._prompts["last_step"])])
        except OverBudget:
            return build_run(self._state, stop_reason)

        if isinstance(self._protocol, TextProtocol):
            reading = self._protocol.read(reply.message, {})
        else:
            reading = self._protocol.read(reply.message, self._tools())
        if reading.resembles_call or not reading.answer:
            return build_run(self._state, stop_reason)
        if is_expected and reply.cut_off:
            return (yield from self._cut_off(reading.answer))
        if is_expected:
            return (yield from self._answer(reading.answer))
        self._state.answer = reading.answer
        return finished_run(self._state, stop_reason, self._output)

    def _ask_again(self, reply_text: str, correction: str) -> None:
        if reply_text.strip():  # Servers refuse an empty assistant turn.
            self._state.turns.append(Message("assistant", reply_text))
        self._state.turns.append(Message("user", correction))

    def _last_said(self, text: str) -> bool:
        return bool(self._state.turns) and self._state.turns[-1].content == text

    def _ask(self, with_tools: bool, extra: Sequence[Message] = ()) -> StreamSteps[Event, Reply]:
        """Get the model's next reply, sending less or changing protocol if the server demands it."""
        send = partial(self._send, with_tools, extra)
        try:
            return (yield from fit_context(send, self._shorten))
        except ToolsRefusedError:
            if not self._give_up_native_tools():
                raise
        return (yield from fit_context(send, self._shorten))

    def _send(self, with_tools: bool, extra: Sequence[Message]) -> StreamSteps[Event, Reply]:
        yield from self._end_paragraph()
        tools: Tools = {}
        if with_tools:
            tools = self._tools()
        request = self._protocol.request(tools, extra)
        if self._output is not None and not tools and isinstance(self._protocol, NativeProtocol):
            request = replace(request, output_schema=self._output.schema)  # Beside tools, it would forbid calls.

        if not self._stream or self._output is not None:  # Typed output is shown once it is known to be valid.
            return (yield from self._scope.send(request))
        self._reply_stream = ReplyStream(self._protocol, self._tools(), checker_for(self._state))
        return (yield from self._scope.send(request, self._reply_stream.show))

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
        if self._tools_refused or self._options.protocol in ("native", "text"):
            return False
        self._tools_refused = True
        self._protocol = self._new_protocol()
        if self._options.protocol == "auto":
            self._scope.add_notice("The server refuses native tool calls, so the text protocol is used.")
        else:
            self._scope.add_notice("The server refuses tool calls, so the model answered without tools.")
        return True

    def _new_protocol(self) -> Protocol:
        if self._options.protocol == "text" or (self._options.protocol == "auto" and self._tools_refused):
            return TextProtocol(self._state, self._prompts)
        return NativeProtocol(self._state)

    def _tools(self) -> Tools:
        if self._tools_refused and self._options.protocol == "native_or_none":
            return {}
        if self._offer is not None:
            return self._offer.tools()
        return self._options.tools

    def _calls_left(self) -> int:
        """How many calls the next reply may make."""
        if self._options.max_calls is None or not self._tools():
            return MAX_CALLS_PER_REPLY
        unused = max(self._options.max_calls - len(self._state.steps), 0)
        return min(unused, MAX_CALLS_PER_REPLY)

    def _end_paragraph(self) -> StreamSteps[Event, None]:
        if self._reply_stream is not None:
            yield from self._reply_stream.end_paragraph()
            self._reply_stream = None

    def _stream_the_rest(self, answer: str) -> StreamSteps[Event, None]:
        if self._reply_stream is not None:
            sent_chars = sum(len(piece) for piece in self._reply_stream.sent)
            answer = answer[sent_chars:]
        if self._stream and answer:
            yield Event("text", answer)


def _calls_are_whole(reply: Reply) -> bool:
    """Whether a cut-off reply still holds its calls whole. In text, it must have gone on past the input."""
    if reply.tool_calls:
        return not any(call.problem for call in reply.tool_calls) and bool(reply.tool_calls[-1].arguments)
    return "\nObservation:" in reply.text
