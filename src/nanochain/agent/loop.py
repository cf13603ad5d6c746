"""The agent loop, written once: ask the model, answer its calls, and stop within the limits."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from nanochain._core.effects import Steps, Wait, relay
from nanochain.agent.actions import Approve
from nanochain.agent.dispatch import MAX_REPEATS, Dispatcher, Paused
from nanochain.agent.offer import Offer
from nanochain.agent.protocols import Protocol, Tools
from nanochain.agent.run import Event, Run, StopReason
from nanochain.agent.shorten import shorten
from nanochain.agent.state import RunState
from nanochain.errors import ContextOverflowError, InputError, ModelError, ToolsRefusedError
from nanochain.messages import Message, Reply, Request, Usage
from nanochain.models.chat import ChatModel
from nanochain.models.output import OUTPUT_RETRIES, Output
from nanochain.text.counting import estimate_tokens

if TYPE_CHECKING:
    from nanochain.toolbox.toolbox import Toolbox

_WHY = {
    "max_steps": "Exceeded maximum step count.",
    "loop": "Stopped: the model kept repeating the same tool call.",
    "token_budget": "Stopped: the token budget does not cover another request.",
    "length": "Stopped: the model's reply was cut off. Raise max_tokens, or ask for less.",
}


@dataclass
class Settings:
    """What all of an agent's runs share."""

    model: ChatModel
    tools: Tools
    toolbox: "Toolbox | None"
    protocol: str
    prompts: dict[str, str]
    approve: Approve | None
    max_steps: int
    token_budget: int | None
    max_result_chars: int
    tools_refused: bool = False


class Loop:
    """One run."""

    def __init__(self, settings: Settings, state: RunState, output: Output | None, stream: bool) -> None:
        self.settings, self.state, self.output, self.stream = settings, state, output, stream
        self.prompts = settings.prompts
        self.dispatcher = Dispatcher(settings.model, settings.approve, state, self.prompts, settings.max_result_chars)
        toolbox = settings.toolbox
        self.offer = None if toolbox is None else Offer(toolbox, state.offered, self.prompts["search_tools"])
        self.last_request = Request([])
        self.streamed = ""  # how much of the latest reply the caller has seen

    def run(self) -> Steps[Run]:
        try:
            if self.offer and not self.state.replies:
                yield Wait(partial(self.offer.find, self.state.task))
            while (run := (yield from self._step())) is None:
                pass
        except Paused:
            names = ", ".join(each.name for each in self.state.pending)
            return self._stopped("approval", f"Stopped for approval of: {names}.", state=self.state.save())
        except ModelError as error:
            error.run = self._stopped("error", f"Stopped by an error: {error}", state=self.state.save())
            raise
        return run

    def _step(self) -> Steps[Run | None]:
        state = self.state
        if state.open_turn:
            yield from self._use_tools(state.open_turn)
        if state.replies >= self.settings.max_steps and not state.invalid_outputs:
            return (yield from self._last_words("max_steps"))
        tools = {} if state.invalid_outputs else self._tools()
        if (reply := (yield from self._ask(tools))) is None:
            return self._stopped("token_budget", _WHY["token_budget"])
        state.replies += 1
        said = self._protocol.read(reply.message, tools)
        if reply.cut_off and not (isinstance(said, Message) and _whole_calls(reply)):
            partial_answer = f" The answer so far: {said}" if isinstance(said, str) else ""
            return self._stopped("length", _WHY["length"] + partial_answer)
        if isinstance(said, str) or state.invalid_outputs:
            return (yield from self._answer(said if isinstance(said, str) else reply.text))
        if said is None:
            state.turns += [Message("assistant", reply.text)] if reply.text.strip() else []
            state.turns.append(Message("user", self.prompts["text_retry" if reply.text.strip() else "empty"]))
        elif all(self.dispatcher.repeats(each) >= MAX_REPEATS for each in said.tool_calls):
            return (yield from self._last_words("loop"))
        else:
            state.open_turn = said
            yield from (Event("tool_call", call=each) for each in said.tool_calls)
        return None

    def _use_tools(self, turn: Message) -> Steps[None]:
        if self.offer:
            self.offer.include(each.name for each in turn.tool_calls)
        yield from self.dispatcher.answer(turn, self._tools())
        if self.offer:
            for step in self.state.steps[-len(turn.tool_calls) :]:
                if not step.is_error and step.call.name in self.offer.toolbox:
                    self.offer.toolbox.record_use(step.call.name)

    def _answer(self, text: str) -> Steps[Run | None]:
        try:
            parsed = self.output.parse(text) if self.output else None
        except InputError as problem:
            self.state.invalid_outputs += 1
            if self.state.invalid_outputs > OUTPUT_RETRIES:
                yield from self.settings.model.forget(self.last_request)
                raise ModelError(f"The model gave no valid result. {problem} Try a simpler type or model.") from None
            self.state.turns += [Message("assistant", text)] if text.strip() else []
            self.state.turns.append(Message("user", str(problem)))
            return None
        if self.stream and (rest := text[len(self.streamed) :]):
            yield Event("text", rest)
        return self._stopped("answer", text, parsed=parsed)

    def _last_words(self, reason: StopReason) -> Steps[Run]:
        """One more request, without tools, so that the work so far is not wasted."""
        self.stream = False
        reply = yield from self._ask({}, [Message("user", self.prompts["last_step"])])
        said = reply and self._protocol.read(reply.message, self._tools() if not self._protocol.is_text else {})
        if not isinstance(said, str):
            return self._stopped(reason, _WHY[reason])
        try:
            parsed = self.output.parse(said) if self.output else None
        except InputError:
            parsed = None
        return self._stopped(reason, f"{_WHY[reason]} The best answer so far: {said}", parsed=parsed)

    def _ask(self, tools: Tools, extra: list[Message] | None = None) -> Steps[Reply | None]:
        """The model's next reply, or None if the budget does not allow one."""
        state, settings = self.state, self.settings
        while True:
            protocol = self._protocol
            request = protocol.request(state.system, state.earlier, state.task, state.turns + (extra or []), tools)
            if self.output and not tools and not protocol.is_text:  # Beside tools, a schema would forbid calls.
                request = replace(request, output_schema=self.output.schema)
            if settings.token_budget is not None and self._cost_after(request) > settings.token_budget:
                return None
            try:
                self.last_request = request
                reply = yield from self._exchange(request, protocol)
            except ToolsRefusedError:
                if settings.protocol != "auto" or protocol.is_text:
                    raise
                settings.tools_refused = True
                notice: str | None = "The server refuses native tool calls, so the text protocol is used."
            except ContextOverflowError:
                if (notice := shorten(state)) is None:
                    raise
            else:
                state.usage += reply.usage if reply.usage.total_tokens else _estimated(request, reply.text)
                return reply
            if notice and notice not in state.notices:
                state.notices.append(notice)
                yield Event("notice", notice)

    def _exchange(self, request: Request, protocol: Protocol) -> Steps[Reply]:
        if not self.stream:
            return (yield from self.settings.model.exchange(request))
        held: list[str] = []
        shown: list[str] = []

        def show(piece: str) -> Steps[None]:
            if not shown:  # Labels, thoughts and calls written as text are not for the reader.
                held.append(piece)
                if len(held) > 2000 or (start := protocol.answer_start("".join(held), bool(request.tools))) is None:
                    return
                piece = "".join(held)[start:]
            shown.append(piece)
            yield Event("text", piece)

        reply = yield from relay(self.settings.model.exchange(request, stream=True), show)
        self.streamed = "".join(shown)
        return reply

    def _cost_after(self, request: Request) -> int:
        """The least that the run will have cost once this request is read. Estimates run high, hence the half."""
        average = self.state.usage.input_tokens // max(self.state.replies, 1)
        return self.state.usage.total_tokens + max(average, _estimated(request, "").input_tokens // 2)

    @property
    def _protocol(self) -> Protocol:
        return Protocol(self.settings.protocol == "text" or self.settings.tools_refused, self.prompts)

    def _tools(self) -> Tools:
        return self.offer.tools() if self.offer else self.settings.tools

    def _stopped(self, reason: StopReason, text: str, **more: Any) -> Run:
        state = self.state
        steps = [*state.steps, *state.answered.values()]
        return Run(
            text,
            reason,
            steps=steps,
            citations=state.citations,
            usage=state.usage,
            notices=state.notices,
            pending=state.pending,
            **more,
        )


def _whole_calls(reply: Reply) -> bool:
    """Whether a cut-off reply still holds its calls whole. In text, it must have gone on past the input."""
    if reply.tool_calls:
        return not any(each.problem for each in reply.tool_calls) and bool(reply.tool_calls[-1].arguments)
    return "\nObservation:" in reply.text


def _estimated(request: Request, answer: str) -> Usage:
    sent = [each.content for each in request.messages] + [str(tool.definition()) for tool in request.tools]
    return Usage(sum(map(estimate_tokens, sent)), estimate_tokens(answer))
