"""What an agent does around the loop: its system prompt, memory, saved runs, sub-agents, tracing and printing."""

import hashlib
import json
import secrets
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from enum import Enum
from functools import partial
from operator import attrgetter
from pathlib import PurePath
from typing import Any
from uuid import UUID
from weakref import WeakKeyDictionary

from nanochain._core.effects import Steps, StreamSteps, relay, wait
from nanochain._core.effects import call as call_function
from nanochain.agent.citations import CitedAnswer, without_marks
from nanochain.agent.context_window import drop_earlier_messages
from nanochain.agent.loop import AgentLoop, build_run
from nanochain.agent.protocols import History, read_history
from nanochain.agent.run import LATER_APPROVAL, Event, Run, RunOptions, RunState, Step
from nanochain.agent.saving import SavedRun, check_owners, load_state
from nanochain.agent.scope import NestedTool, Scope, reachable_tools, unwrapped
from nanochain.errors import ContextOverflowError, InputError, StoreError, ToolError, printable
from nanochain.memory.summary_buffer import RecallTool, SummaryBufferMemory, summarize_through
from nanochain.messages import AttachmentLike, as_attachments
from nanochain.models.budget import message_tokens
from nanochain.models.output import Output
from nanochain.tools.calls import ToolResult
from nanochain.tracing import traced_run

Approved = bool | Collection[str] | Mapping[str, bool]
RunId = str | int | UUID

_LEFT_OUT = "Earlier messages were left out to fit the token budget. Raise it, or lower the memory's word_limit."
_DELETED = "The memory has changed since this search. Search again if you still need it."
_TASK = "The whole task, with all that is needed to do it. The agent sees nothing else of this conversation."
_PRINTED_LINE_CHARS = 1000
_memory_tokens: WeakKeyDictionary[SummaryBufferMemory, str] = WeakKeyDictionary()


def start_run(
    task: str,
    options: RunOptions,
    memory: SummaryBufferMemory | None = None,
    attachments: Iterable[AttachmentLike] = (),
    history: History | None = None,
    run_id: RunId | None = None,
) -> StreamSteps[Event, Run]:
    """Run a task. With a `run_id`, save each step, and go on from where an earlier attempt stopped."""
    if not isinstance(task, str) or not task.strip():
        raise InputError("The task must be a string that is not blank.")
    if not isinstance(run_id, RunId | None) or isinstance(run_id, bool) or not str(run_id).strip():
        raise InputError(f"id= takes a string that names the run, such as 'job-7', not {repr(run_id)[:80]}.")
    if LATER_APPROVAL in str(run_id):
        raise InputError(f"An id with {LATER_APPROVAL!r} names a stop for approval. Pass it to resume, not as id=.")
    _check_context(options)
    state = RunState(task, id=secrets.token_hex(16), uses_store=options.store is not None)
    state.history_instructions, state.history = read_history(history)
    if attachments:
        state.attachments = yield from wait(partial(as_attachments, attachments))
    if memory is not None:
        state.memory = "argument"
    elif options.memory is not None:
        state.memory = "agent"
        memory = yield from _memory_of(options, options.context)
    if run_id is not None:
        state.id, state.task_digest = str(run_id), _digest_of_task(state, options.output)
    state.owners = yield from _owners(state, options, memory)

    if run_id is None:
        run = yield from _run(Scope(state, options), memory)
        if run.stop_reason == "approval" and options.store is not None:
            yield from wait(partial(SavedRun(options.store, state.id).keep_paused, state))
    else:
        saved = SavedRun(options.store, state.id)
        run = yield from _run_saved(saved, partial(saved.start, state), options, memory)
    options.on_end(run)
    yield Event("done", run=run)
    return run


def resume_run(
    state_or_id: dict[str, Any] | RunId,
    approved: Approved,
    options: RunOptions,
    memory: SummaryBufferMemory | None,
    known_outputs: Iterable[Output],
) -> StreamSteps[Event, Run]:
    """Go on with a run that stopped, or give its result if that has already been done."""
    if isinstance(state_or_id, RunId):
        state = yield from wait(SavedRun(options.store, str(state_or_id)).named_state)
    else:
        state = load_state(state_or_id)
    verdicts = _verdicts(approved, [call.id for call in state.pending])
    if state.uses_store and options.store is None:
        raise InputError("This run was started by an agent with store=. Give this agent the same store.")
    _check_context(options)
    if memory is None:
        if state.memory == "argument" or (state.memory == "agent" and options.memory is None):
            raise InputError(
                "This run was started with a memory, which would lose this exchange. Pass that memory= to resume too."
            )
        memory = yield from _memory_of(options, options.context)
    check_owners(state.owners, (yield from _owners(state, options, memory)))

    options = replace(options, output=options.output or _saved_output(state, known_outputs))
    saved = SavedRun(options.store, state.id)
    run = yield from _run_saved(saved, partial(saved.resume, state, verdicts), options, memory)
    options.on_end(run)
    return run


class AgentTool(NestedTool):
    """What `ReActAgent.as_tool` returns. `get_options` gives that agent's current options."""

    def __init__(self, name: str, description: str, get_options: Callable[[], RunOptions]) -> None:
        super().__init__(name, description, "task", _TASK, approve=None)
        self.get_options = get_options
        self.inner_tools = lambda: get_options().all_tools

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
        memory = yield from _memory_of(own, inherited.context)
        try:
            run = yield from _run(scope, memory)
        except ContextOverflowError:
            raise ToolError(f"The task does not fit the context of {self.name}. Give it a shorter one.") from None
        if run.stop_reason != "answer":
            raise ToolError(run.text.removesuffix(run.answer) + without_marks(run.answer, run.citations))
        return ToolResult(run.text, value=CitedAnswer(scope.state) if run.passages else None)


def system_prompt_of(options: RunOptions) -> Steps[str]:
    """The agent's own system prompt, for the run's context."""
    if options.write_system_prompt is None:
        return options.prompts["system"]
    prompt = yield from call_function(partial(options.write_system_prompt, options.context))
    if not isinstance(prompt, str):
        raise InputError(f"The system_prompt function must return a string, not a {type(prompt).__name__}.")
    return prompt


def _run_saved(
    saved: SavedRun, claim: Callable[[], RunState], options: RunOptions, memory: SummaryBufferMemory | None
) -> StreamSteps[Event, Run]:
    """Claim a saved run and go on with it, or give the result that the store has."""
    try:
        state = yield from wait(claim)
    except StoreError as error:
        raise StoreError(f"Nothing was run. {error} The agent's store= says where runs are saved.") from None
    if saved.stop_reason is not None:
        run = build_run(state, saved.stop_reason, options.output)
        if options.stream and run.stop_reason == "answer":
            yield Event("text", run.answer)
        return run

    saved.keep_alive()
    try:
        run = yield from _run(Scope(state, options, saved), memory)
    except BaseException:
        with suppress(StoreError):  # The lease then lapses by itself.
            yield from wait(saved.release(None).result)
        raise
    yield from wait(saved.release(run.stop_reason).result)
    return run


def _run(scope: Scope, memory: SummaryBufferMemory | None) -> StreamSteps[Event, Run]:
    """Run the loop with its memory, inside any printing and tracing."""
    steps = _run_with_memory(scope, memory)
    if scope.options.verbose:
        steps = _printed(steps, scope.name)
    outcome = attrgetter("text", "stop_reason", "usage")
    return traced_run(steps, name=scope.name, model=scope.options.model.name, task=scope.state.task, outcome=outcome)


def _run_with_memory(scope: Scope, memory: SummaryBufferMemory | None) -> StreamSteps[Event, Run]:
    if scope.state.stop_reason is None:
        yield from _write_opening(scope, memory)
    run = yield from AgentLoop(scope).run()
    # What a guardrail has stopped must not reach later prompts through the memory.
    if memory is not None and not scope.state.is_in_memory and run.stop_reason not in ("approval", "stopped"):
        yield from _remember(scope, memory, run)
        run = replace(run, usage=scope.state.usage)
    return run


def _check_context(options: RunOptions) -> None:
    if options.context is None:
        for tool in options.all_tools:
            if unwrapped(tool).needs_context:
                raise InputError(f"The tool {tool.name} needs the run's context. Pass context=.")


# The conversation before the task, and memory


def _write_opening(scope: Scope, memory: SummaryBufferMemory | None) -> Steps[None]:
    """Give the state its system prompt and the conversation so far. Each attempt at a run reads these afresh."""
    state, options = scope.state, scope.options
    parts = [(yield from system_prompt_of(options)), state.history_instructions]
    if memory is not None:
        parts.append((yield from _read_memory(scope, memory)))
    if options.output is not None:
        parts.append(options.output.instruction)
    state.system = "\n\n".join(part for part in parts if part)
    state.earlier += state.history  # It began empty, since it is never saved.
    if state.replies:
        yield from wait(partial(_drop_deleted_recalls, state, options))
    if state.earlier:  # The model may then repeat a mark from an earlier answer, without searching.
        state.cites = any(getattr(tool, "gives_passages", False) for tool in reachable_tools(options.all_tools))


def _drop_deleted_recalls(state: RunState, options: RunOptions) -> None:
    """Before a run goes on, take out what it had recalled of messages that have since been deleted."""
    memories = {tool.name: tool for tool in options.all_tools if isinstance(tool, RecallTool)}

    def checked(step: Step) -> Step:
        if step.is_error or step.call.name not in memories or memories[step.call.name].still_holds(step.observation):
            return step
        for position, turn in enumerate(state.turns):
            if turn.tool_call_id == step.call.id and turn.content.startswith(step.observation):
                state.turns[position] = replace(turn, content=_DELETED)
        return replace(step, observation=_DELETED)

    state.steps = [checked(step) for step in state.steps]
    state.answered = {id: checked(step) for id, step in state.answered.items()}


def _memory_of(options: RunOptions, context: Any) -> Steps[SummaryBufferMemory | None]:
    if not callable(options.memory):
        return options.memory
    if context is None:
        raise InputError("The agent's memory is a function of the run's context. Pass context=.")
    memory = yield from call_function(partial(options.memory, context))
    if not isinstance(memory, SummaryBufferMemory | None):
        raise InputError(f"The memory function must return a SummaryBufferMemory, not a {type(memory).__name__}.")
    return memory


def _read_memory(scope: Scope, memory: SummaryBufferMemory) -> Steps[str]:
    """Give the state the conversation's recent messages, and return the note about the older ones."""
    if scope.tokens_left() is not None:  # The last run may have had too little left for a summary.
        yield from summarize_through(memory, scope.exchange, scope.options.model, scope.tokens_left())
    note, scope.state.earlier = yield from wait(memory.context)
    budget = scope.tokens_left()
    if budget is not None and (yield from wait(lambda: memory.is_full)):
        # Otherwise a buffer that is too large to summarize would stop every later run.
        while scope.state.earlier and sum(map(message_tokens, scope.state.earlier)) > budget // 2:
            drop_earlier_messages(scope.state)
            scope.add_notice(_LEFT_OUT)
    return note


def _remember(scope: Scope, memory: SummaryBufferMemory, run: Run) -> Steps[None]:
    state = scope.state
    answer = without_marks(run.text, run.citations) if state.output_schema is None else run.text
    key = None
    if scope.saved is not None:  # If this attempt dies now, the next has the same answer, and adds it only once.
        yield from scope.checkpoint()
        *_, top = states = [each.state for each in scope.lineage()]
        steps_above = [len(caller.steps) for caller in states[1:]]  # A call's id may be reused.
        key = f"{top.id}{top.task_digest}:{len(top.approved)}:{state.call_prefix}:{steps_above}"
    # With no budget, the memory leaves any summary to the next line, where the run's hooks see its requests.
    yield from wait(partial(memory.add_exchange, state.task, answer, scope.options.model, key=key, token_budget=0))
    state.is_in_memory = True
    yield from summarize_through(memory, scope.exchange, scope.options.model, scope.tokens_left())


# Which run it is, and whose


def _verdicts(approved: Approved, pending: list[str]) -> dict[str, bool]:
    """The verdict on each pending call, from one for all, the ids to approve, or a verdict for each id."""
    if isinstance(approved, bool):
        return dict.fromkeys(pending, approved)
    if isinstance(approved, list | tuple | set | frozenset):
        approved = dict.fromkeys(approved, True)
    if isinstance(approved, Mapping) and all(id in pending and isinstance(approved[id], bool) for id in approved):
        return {id: approved.get(id, False) for id in pending}
    raise InputError(f"approved must be True, False, or a list of the ids to approve, from {pending}.")


def _saved_output(state: RunState, known_outputs: Iterable[Output]) -> Output | None:
    """The output type of a saved run. If only another process had that type, the result stays plain JSON."""
    if state.output_schema is None:
        return None
    for output in list(known_outputs):  # Another thread may be adding one.
        if output.schema == state.output_schema and state.output_type in ("", output.type_name):
            return output
    output = Output(state.output_schema)
    output.is_wrapped = state.output_is_wrapped
    return output


def _digest_of_task(state: RunState, output: Output | None) -> str:
    history = [message.to_dict() for message in state.history]
    attachments = [attachment.url for attachment in state.attachments]
    asked = [state.task, attachments, state.history_instructions, history, output and output.schema]
    return _digest(json.dumps(asked, sort_keys=True, default=str))


def _owners(state: RunState, options: RunOptions, memory: SummaryBufferMemory | None) -> Steps[dict[str, str]]:
    """Digests of what tells this run's user from another: the context, and each memory that the team may use."""
    chosen = {"memory": memory} if callable(options.memory) else {}
    for tool in reachable_tools(options.all_tools):
        if isinstance(tool, AgentTool) and callable(tool.get_options().memory):
            chosen[f"memory for {tool.name}"] = yield from _memory_of(tool.get_options(), options.context)
    user = _identity(options.context, depth=2 if chosen or state.task_digest else 0)
    owners = {"memory": _digest(memory.id) if memory and memory.id else ""}
    for name, each in chosen.items():
        owners[name] = _digest(each.id if each and each.id else user)
        if each and not each.id:  # It is known as the very same object, or else by the context that chose it.
            token = _memory_tokens.setdefault(each, secrets.token_hex(8))
            owners[name] = f"{token} {owners[name]}" if user else token
    # A context may change for one user, so all its data counts only if the run's id was chosen, and so can be guessed.
    if isinstance(user, str) or (user and state.task_digest):
        owners["context"] = _digest(user)
    return owners


def _identity(value: Any, depth: int) -> str | list[str]:
    """A plain value as text, or an object's `id`, or else the same of each of its members, down to a depth."""
    own_id = value.get("id") if isinstance(value, Mapping) else getattr(value, "id", value)
    if isinstance(own_id, RunId | Enum | PurePath):
        return str(own_id)
    if not depth:
        return []
    if isinstance(value, tuple):
        value = dict(enumerate(value))
    elif not isinstance(value, Mapping):
        names = [*getattr(value, "__dict__", ()), *getattr(value, "__slots__", ())]
        # The private state of a member, such as a database's client, says nothing of the user.
        value = {name: getattr(value, name, None) for name in names if depth > 1 or not name.startswith("_")}
    return sorted(f"{name}={_identity(member, depth - 1)}" for name, member in value.items())


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


# verbose=True


def _printed(steps: StreamSteps[Event, Run], agent: str | None) -> StreamSteps[Event, Run]:
    """Print a run's own steps, its notices and its ending. A sub-agent's lines begin with its name, `agent`."""

    def show(line: str) -> None:
        print(printable(line if agent is None else f"[{agent}] {line}"))

    def show_event(event: Event) -> StreamSteps[Event, None]:
        if event.step is not None and event.agent == agent:
            thought, *lines = event.step.labelled()
            for line in [thought, *lines] if event.step.thought else lines:
                show(line if len(line) < _PRINTED_LINE_CHARS else f"{line[:_PRINTED_LINE_CHARS]} [...]")
            print()
        elif event.type == "notice":
            show(f"({event.text})")
        yield event

    run = yield from relay(steps, show_event)
    show(f"Final Answer: {run.text}" if run.stop_reason == "answer" else run.text)
    return run
