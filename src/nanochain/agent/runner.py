"""What an agent does around the loop: memory, checks before the first request, tracing, pausing and resuming."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import partial
from typing import Any

from nanochain._core.effects import Steps, StreamSteps, wait
from nanochain._core.effects import call as call_function
from nanochain._core.records import StoreLocation, open_records
from nanochain.agent.citations import without_marks
from nanochain.agent.claims import Claim, load_paused, save_paused
from nanochain.agent.ending import finished_run
from nanochain.agent.history import ActionHistory
from nanochain.agent.loop import Loop, LoopOptions
from nanochain.agent.nested import unwrapped
from nanochain.agent.run import Event, Run
from nanochain.agent.scope import Approve, Scope
from nanochain.agent.shorten import drop_earlier_messages
from nanochain.agent.state import Approved, RunState, load_state
from nanochain.agent.verbose import printed
from nanochain.errors import InputError, StoreError
from nanochain.memory.summary_buffer import SummaryBufferMemory
from nanochain.messages import AttachmentLike, Usage, as_attachments
from nanochain.models.budget import message_tokens
from nanochain.models.chat import ChatModel
from nanochain.models.output import Output
from nanochain.models.settings import checked_settings
from nanochain.models.spans import traced_run
from nanochain.tools.tool import Tool

MemorySource = SummaryBufferMemory | Callable[[Any], SummaryBufferMemory]

_LEFT_OUT = "Earlier messages were left out to fit the token budget. Raise it, or lower the memory's word_limit."
_AGENT_OPTIONS = {
    "verbose",
    "max_steps",
    "tools",
    "system_prompt",
    "protocol",
    "approve",
    "token_budget",
    "max_result_chars",
    "prompts",
}


@dataclass
class RunArguments:
    """What a caller gives for one run, besides its task or state."""

    output: Any = None
    memory: SummaryBufferMemory | None = None
    context: Any = field(default=None, repr=False)
    settings: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in self.settings:
            if name in _AGENT_OPTIONS:
                raise InputError(f"{name}= is an option of the agent, not of one run. Pass it to ReActAgent.")
            for similar in get_close_matches(name, ["context", "memory"], n=1, cutoff=0.8):
                raise InputError(f"Unknown option {name}=. Use {similar}=.")  # It would be sent to the server.
        self.settings = checked_settings(self.settings)


@dataclass
class Runner:
    """An agent's configuration at the start of one run. A later change to the agent does not affect that run.

    Attributes:
        outputs: The output types that the agent has been given, by name and schema, so that `resume` can find them.
        history: Takes the steps of each run that ends.
    """

    model: ChatModel
    options: LoopOptions
    memory: MemorySource | None
    approve: Approve | None
    token_budget: int | None
    store: StoreLocation | None
    verbose: bool
    outputs: dict[tuple[str, str], Output]
    history: ActionHistory

    def tools(self) -> Iterable[Tool]:
        """Every tool that a run may call."""
        if self.options.toolbox is not None:
            return self.options.toolbox
        return self.options.tools.values()

    def start(
        self, task: str, attachments: Iterable[AttachmentLike], arguments: RunArguments, stream: bool
    ) -> StreamSteps[Event, Run]:
        """Run a new task."""
        if not isinstance(task, str) or not task.strip():
            raise InputError("The task must be a string that is not blank.")
        self._check_context(arguments.context)
        output = self._output_for(arguments.output)
        state = RunState(task, uses_store=self.store is not None)
        if attachments:
            state.attachments = yield from wait(partial(as_attachments, attachments))

        memory = arguments.memory
        if memory is not None:
            state.memory = "argument"
        elif self.memory is not None:
            state.memory = "agent"
            memory = yield from self._own_memory(arguments.context)
        state.memory_fingerprint = _fingerprint(memory)
        run = yield from self._run(self._scope(state, arguments), memory, output, stream)
        self.history.replace_with_run(run.steps)
        yield Event("done", run=run)
        return run

    def resume(
        self, saved: dict[str, Any] | str, approved: Approved, arguments: RunArguments
    ) -> StreamSteps[Event, Run]:
        """Go on with a saved run, or give its result if that has already been done."""
        if isinstance(saved, str) and self.store is not None:
            found = yield from wait(partial(load_paused, open_records(self.store), saved))
            if found is None:
                raise InputError(f"The agent's store has no paused run with the id {saved[:80]!r}.")
            saved = found
        state = load_state(saved)
        verdicts = state.read_verdicts(approved)
        if state.uses_store and self.store is None:
            raise InputError("This run was started by an agent with store=. Give this agent the same store.")
        self._check_context(arguments.context)
        memory = yield from self._memory_to_resume(state, arguments)
        if state.memory_fingerprint not in (None, _fingerprint(memory)):
            raise InputError("This run was started with a memory of another id. Resume it for the same user.")
        output = self._output_for(arguments.output) or self._saved_output(state)

        claim = Claim(open_records(self.store), state)
        try:
            yield from wait(partial(claim.acquire, verdicts))
        except StoreError as error:
            raise StoreError(f"Nothing was run. {error} The agent's store= says where runs are claimed.") from None
        if claim.stop_reason is not None:
            return finished_run(claim.state, claim.stop_reason, output)
        claim.keep_alive()
        try:
            run = yield from self._run(self._scope(claim.state, arguments, claim), memory, output, stream=False)
        except BaseException:
            with suppress(StoreError):  # The claim then lapses by itself.
                yield from wait(claim.release(None).result)
            raise
        yield from wait(claim.release(run.stop_reason).result)
        self.history.replace_with_run(run.steps)
        return run

    def run_nested(self, scope: Scope) -> StreamSteps[Event, Run]:
        """Start or go on with a run that another agent has called as a tool."""
        scope.model = self.model
        scope.approve = self.approve or scope.approve
        scope.token_budget = self.token_budget
        memory = yield from self._own_memory(scope.context)
        return (yield from self._run(scope, memory, None, stream=False))

    def _scope(self, state: RunState, arguments: RunArguments, claim: Claim | None = None) -> Scope:
        return Scope(state, self.model, self.approve, arguments.context, arguments.settings, self.token_budget, claim)

    def _run(
        self, scope: Scope, memory: SummaryBufferMemory | None, output: Output | None, stream: bool
    ) -> StreamSteps[Event, Run]:
        steps = self._loop_and_save(scope, memory, output, stream)
        return traced_run(steps, name=scope.name, model=self.model.name, task=scope.state.task, outcome=_outcome)

    def _loop_and_save(
        self, scope: Scope, memory: SummaryBufferMemory | None, output: Output | None, stream: bool
    ) -> StreamSteps[Event, Run]:
        if not scope.state.replies and not scope.state.id:  # It is neither a resumed run nor a paused sub-agent.
            yield from self._write_opening(scope, memory, output)
        steps = Loop(scope, self.options, output, stream).run()
        if self.verbose:
            steps = printed(steps, scope.name)
        run = yield from steps

        if run.stop_reason == "approval":
            if self.store is not None and run.state is not None:
                yield from wait(partial(save_paused, open_records(self.store), run.state))
        elif memory is not None:
            yield from self._remember(scope, memory, run)
            run = replace(run, usage=scope.state.usage)
        return run

    def _remember(self, scope: Scope, memory: SummaryBufferMemory, run: Run) -> Steps[None]:
        answer = run.text
        if scope.state.output_schema is None:
            answer = without_marks(answer, run.citations)
        key = None
        if scope.claim is not None:  # An attempt that died after this point has already added the exchange.
            steps_above = [len(caller.state.steps) for caller in scope.lineage()[1:]]  # A call's id may be reused.
            key = f"{scope.claim.key}:{scope.state.call_prefix}:{steps_above}"
        add = partial(memory.add_exchange, key=key, token_budget=scope.tokens_left())
        scope.spend((yield from wait(partial(add, scope.state.task, answer, self.model))))

    def _read_memory(self, scope: Scope, memory: SummaryBufferMemory) -> Steps[str]:
        """Give the state the conversation's recent messages, and return the note about the older ones."""
        budget = scope.tokens_left()
        if budget is not None:  # The last run may have had too little left for a summary.
            scope.spend((yield from wait(partial(memory.summarize_if_full, self.model, token_budget=budget))))
        note, scope.state.earlier = yield from wait(memory.context)
        budget = scope.tokens_left()
        if budget is not None and (yield from wait(lambda: memory.is_full)):
            # Otherwise a buffer that is too large to summarize would stop every later run.
            while scope.state.earlier and sum(map(message_tokens, scope.state.earlier)) > budget // 2:
                drop_earlier_messages(scope.state)
                scope.add_notice(_LEFT_OUT)
        return note

    def _write_opening(self, scope: Scope, memory: SummaryBufferMemory | None, output: Output | None) -> Steps[None]:
        """Give the state its system prompt and the conversation so far."""
        parts = [self.options.prompts["system"]]
        if memory is not None:
            parts.append((yield from self._read_memory(scope, memory)))
        if output is not None:
            parts.append(output.instruction)
        scope.state.system = "\n\n".join(part for part in parts if part)

    def _check_context(self, context: Any) -> None:
        if context is not None:
            return
        for tool in self.tools():
            if unwrapped(tool).needs_context:
                raise InputError(f"The tool {tool.name} needs the run's context. Pass context=.")

    def _own_memory(self, context: Any) -> Steps[SummaryBufferMemory | None]:
        if not callable(self.memory):
            return self.memory
        if context is None:
            raise InputError("The agent's memory is a function of the run's context. Pass context=.")
        return (yield from call_function(partial(self.memory, context)))

    def _memory_to_resume(self, state: RunState, arguments: RunArguments) -> Steps[SummaryBufferMemory | None]:
        if arguments.memory is not None:
            return arguments.memory
        if state.memory == "argument" or (state.memory == "agent" and self.memory is None):
            raise InputError(
                "This run was started with a memory, which would lose this exchange. Pass that memory= to resume too."
            )
        return (yield from self._own_memory(arguments.context))

    def _output_for(self, kind: Any) -> Output | None:
        if kind is None:
            return None
        output = Output.of(kind, self.options.prompts["output"])
        self.outputs[output.type_name, json.dumps(output.schema)] = output
        return output

    def _saved_output(self, state: RunState) -> Output | None:
        """The output type of a saved run. If another process had that type, the result stays plain JSON."""
        if state.output_schema is None:
            return None
        for output in list(self.outputs.values()):
            if output.schema == state.output_schema and state.output_type in ("", output.type_name):
                return output
        output = Output(state.output_schema)
        output.is_wrapped = state.output_is_wrapped
        return output


def _fingerprint(memory: SummaryBufferMemory | None) -> str | None:
    """Tells one stored memory from another, without putting a user's id in the saved state."""
    if memory is None or memory.id is None:
        return None
    return hashlib.sha256(repr(memory.id).encode()).hexdigest()[:16]


def _outcome(run: Run) -> tuple[str, str, Usage]:
    return run.text, run.stop_reason, run.usage
