"""`ReActAgent`: the loop's public face, in sync, async and streaming forms."""

import inspect
import json
import threading
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from difflib import get_close_matches
from typing import Any, Literal

from nanochain._core.effects import AsyncStream, Stream, run_async, run_sync
from nanochain._core.records import StoreLocation, open_records
from nanochain._core.tool_definition import ToolLike
from nanochain.agent.dispatch import Dispatcher, Paused, decline, open_turn
from nanochain.agent.loop import build_run
from nanochain.agent.protocols import PROMPTS, History, TextProtocol, call_for, parse_labels
from nanochain.agent.run import Approve, Event, MemorySource, Run, RunOptions, RunState
from nanochain.agent.runner import AgentTool, Approved, RunId, resume_run, start_run, system_prompt_of
from nanochain.agent.saving import SavedRun
from nanochain.agent.scope import HOOK_NAMES, NestedTool, Scope, unwrapped
from nanochain.errors import InputError
from nanochain.memory.summary_buffer import SummaryBufferMemory
from nanochain.messages import AttachmentLike, Message
from nanochain.models.chat import ModelLike, as_model, checked_settings
from nanochain.models.output import Output, OutputType, T
from nanochain.models.replies import require_usable, visible_text
from nanochain.toolbox.toolbox import Toolbox
from nanochain.tools.calls import MAX_RESULT_CHARS
from nanochain.tools.tool import Tool, as_tool, tools_by_name

LabelledStep = tuple[str, str, str, str]

_REPR_TOOLS = 5


class ReActAgent:
    """Answers a task by calling tools. One agent serves any number of runs and users at once.

    Args:
        verbose: Print each step and the answer.
        max_steps: The most replies in a run. One last request then asks for the best answer so far.
        tools: Functions, Tools or (name, description, function) tuples. Or a Toolbox, of whose tools only those
            that fit the task are offered.
        model: A ChatModel, a provider or a model's name.
        system_prompt: Replaces the system prompt. It may be a sync or async function of the run's context.
        memory: The conversation that each run reads and adds to. For a memory for each user, give a function
            that takes the run's context and returns one.
        protocol: "native" tool calls, Thought and Action lines as "text", or "auto": native unless the server
            refuses them.
        approve: A sync or async function of a ToolCall that needs approval. Only True approves, and a string is
            the reason that the model is given. Without it, such a call stops the run, and `resume` goes on from there.
        hooks: Objects with any of the sync or async methods `before_model(request, context)`, `after_model(reply,
            context)`, `before_tool(call, context)` and `after_tool(call, result, context)`. What one returns, unless
            that is None, replaces the request, reply, call or result. To end the run, raise `Stop`.
        store: Where runs are saved: a folder, or a postgresql:// or redis:// URL. Paused runs are also kept there. By
            default, runs with an `id` and resumed runs go in a file on this machine.
        token_budget: The most tokens that one run may use, with its sub-agents and its memory's summaries.
        max_result_chars: Where a tool's result is cut.
        prompts: Replaces any of the texts in `agent.prompts`, by name.

    Raises:
        InputError: An option is not valid, or two tools have one name.
    """

    def __init__(
        self,
        verbose: bool = False,
        max_steps: int = 10,
        *,
        tools: Iterable[ToolLike] | Toolbox = (),
        model: ModelLike = None,
        system_prompt: str | Callable[[Any], str | Awaitable[str]] | None = None,
        memory: MemorySource | None = None,
        protocol: Literal["auto", "native", "text"] = "auto",
        approve: Approve | None = None,
        hooks: Iterable[object] = (),
        store: StoreLocation | None = None,
        token_budget: int | None = None,
        max_result_chars: int = MAX_RESULT_CHARS,
        prompts: Mapping[str, str] | None = None,
    ) -> None:
        if protocol not in ("auto", "native", "text"):
            raise InputError(f'protocol must be "auto", "native" or "text", not {protocol!r}.')
        if max_steps < 1 or max_result_chars < 1 or (token_budget is not None and token_budget < 1):
            raise InputError("max_steps, max_result_chars and token_budget must each be at least 1.")
        if callable(tools) or not isinstance(verbose, int | None):
            raise InputError("Give the tools by keyword and as a list: ReActAgent(tools=[add]).")
        if approve is not None and not callable(approve):
            raise InputError("approve= takes a function of the call, such as lambda call: True.")
        if not (isinstance(system_prompt, str | None) or callable(system_prompt)):
            raise InputError("system_prompt= takes a string, or a function of the run's context that returns one.")
        if store is not None:
            open_records(store)  # This checks the location, and does not connect.
        self.verbose = verbose
        self.max_steps = max_steps
        self.model = as_model(model)
        self.memory = memory
        self.protocol = protocol
        self.approve = approve
        self.hooks = _checked_hooks(hooks)
        self.token_budget = token_budget
        self.max_result_chars = max_result_chars
        self.prompts = {**PROMPTS, **(prompts or {})}
        for name in self.prompts.keys() - PROMPTS.keys():
            raise InputError(f"There is no prompt named {name!r}. The prompts are: {', '.join(PROMPTS)}.")
        self._write_system_prompt = system_prompt if callable(system_prompt) else None
        if isinstance(system_prompt, str):
            self.prompts["system"] = system_prompt
        self.toolbox = tools if isinstance(tools, Toolbox) else None
        self._tools = tools_by_name(tools) if self.toolbox is None else {}
        self._store = store
        self._outputs: dict[tuple[str, str], Output] = {}  # The types that runs were given, for `resume`.
        self._action_history = _ActionHistory()

    def __repr__(self) -> str:
        names = list(self._all_tools())
        listed = ", ".join(map(repr, names[:_REPR_TOOLS]))
        if len(names) > _REPR_TOOLS:
            listed += f", and {len(names) - _REPR_TOOLS:,} more"
        return f"ReActAgent(model={self.model.name!r}, tools=[{listed}])"

    def run(
        self,
        task_string: str,
        *,
        memory: SummaryBufferMemory | None = None,
        context: Any = None,
        attachments: Iterable[AttachmentLike] = (),
        history: History | None = None,
        id: RunId | None = None,
        **settings: Any,
    ) -> str:
        """Do a task as `solve` does, with the same arguments, and return only the Run's text."""
        options = self._options(None, context, settings)
        return run_sync(start_run(task_string, options, memory, attachments, history, id)).text

    async def arun(
        self,
        task_string: str,
        *,
        memory: SummaryBufferMemory | None = None,
        context: Any = None,
        attachments: Iterable[AttachmentLike] = (),
        history: History | None = None,
        id: RunId | None = None,
        **settings: Any,
    ) -> str:
        """The async form of `run`, with the same arguments."""
        options = self._options(None, context, settings)
        return (await run_async(start_run(task_string, options, memory, attachments, history, id))).text

    def solve(
        self,
        task: str,
        *,
        output: OutputType[T] = None,
        memory: SummaryBufferMemory | None = None,
        context: Any = None,
        attachments: Iterable[AttachmentLike] = (),
        history: History | None = None,
        id: RunId | None = None,
        **settings: Any,
    ) -> Run[T]:
        """Do a task and return the whole Run.

        Args:
            task: What to do.
            output: The type of `run.parsed`, such as a dataclass or a pydantic model, or a JSON Schema.
            memory: Stands in for the agent's own memory in this run.
            context: The value for the tools' `Context` parameters. It is never shown to the model or saved.
            attachments: Images and PDFs that go with the task: paths, bytes, URLs or Attachments.
            history: The conversation so far: Messages, dicts in OpenAI's format, or (role, text) pairs.
            id: Names the run, and has each step saved. The same call then goes on where the run stopped, or gives
                its result, and no finished tool call runs twice.
            **settings: Model settings for this run, such as `temperature`.

        Raises:
            InputError: The task is blank, a tool needs a context and there is none, or the `id` is that of another
                task or of a run that is going on elsewhere.
            ModelError: The model failed. The error's `run` is the run so far, whose state can be resumed.
        """
        options = self._options(output, context, settings)
        return run_sync(start_run(task, options, memory, attachments, history, id))

    async def asolve(
        self,
        task: str,
        *,
        output: OutputType[T] = None,
        memory: SummaryBufferMemory | None = None,
        context: Any = None,
        attachments: Iterable[AttachmentLike] = (),
        history: History | None = None,
        id: RunId | None = None,
        **settings: Any,
    ) -> Run[T]:
        """The async form of `solve`. The independent calls of one reply run at once."""
        options = self._options(output, context, settings)
        return await run_async(start_run(task, options, memory, attachments, history, id))

    def stream(
        self,
        task: str,
        *,
        output: OutputType[T] = None,
        memory: SummaryBufferMemory | None = None,
        context: Any = None,
        attachments: Iterable[AttachmentLike] = (),
        history: History | None = None,
        id: RunId | None = None,
        **settings: Any,
    ) -> Stream[Event, Run[T]]:
        """The streaming form of `solve`, with the same arguments.

        Returns:
            The run's Events, as they happen. The last one, and the stream's `result`, hold the Run.
        """
        options = self._options(output, context, settings, stream=True)
        return Stream(start_run(task, options, memory, attachments, history, id))

    def astream(
        self,
        task: str,
        *,
        output: OutputType[T] = None,
        memory: SummaryBufferMemory | None = None,
        context: Any = None,
        attachments: Iterable[AttachmentLike] = (),
        history: History | None = None,
        id: RunId | None = None,
        **settings: Any,
    ) -> AsyncStream[Event, Run[T]]:
        """The async form of `stream`."""
        options = self._options(output, context, settings, stream=True)
        return AsyncStream(start_run(task, options, memory, attachments, history, id))

    def resume(
        self,
        state: dict[str, Any] | str,
        *,
        approved: Approved,
        output: OutputType[T] = None,
        memory: SummaryBufferMemory | None = None,
        context: Any = None,
        **settings: Any,
    ) -> Run[T]:
        """Go on with a run that stopped for approval or after an error.

        No call runs twice, however many processes resume the run. Once it has finished, this returns its result.

        Args:
            state: The run's `state`, or its `id` if it was given one or the agent has a `store`.
            approved: True, False, or the ids of the pending calls that may run.
            output: The run's output type. Without it, `parsed` is plain JSON in another process.
            memory: The memory that the run was given, if it was given one.
            context: The run's context, which is not saved.
            **settings: Model settings for the rest of the run. These are not saved either.

        Raises:
            InputError: The run is being resumed elsewhere, is another user's, or needs its `memory` or `context`.
            StoreError: The run could not be claimed, so nothing was run.
        """
        options = self._options(output, context, settings)
        return run_sync(resume_run(state, approved, options, memory, self._outputs.values()))

    async def aresume(
        self,
        state: dict[str, Any] | str,
        *,
        approved: Approved,
        output: OutputType[T] = None,
        memory: SummaryBufferMemory | None = None,
        context: Any = None,
        **settings: Any,
    ) -> Run[T]:
        """The async form of `resume`."""
        options = self._options(output, context, settings)
        return await run_async(resume_run(state, approved, options, memory, self._outputs.values()))

    def paused(self, run_id: str) -> Run | None:
        """Look up a run that waits for approval in the agent's `store`, to see its `pending` calls.

        Args:
            run_id: The run's `id`.

        Returns:
            The run, or None if there is no such run or it has been finished.
        """
        state = SavedRun(self._store, str(run_id)).waiting_state()
        if state is None and self._store is None:
            raise InputError("Paused runs are kept only by an agent with store=. Without one, keep run.state yourself.")
        return build_run(state, "approval") if state else None

    def forget(self, run_id: str) -> None:
        """Erase a saved run: its task, its steps and its result. Its id cannot be used again.

        Args:
            run_id: The run's `id`. An unknown one is ignored.
        """
        SavedRun(self._store, str(run_id)).forget()

    def as_tool(self, name: str, description: str, *, needs_approval: bool = False) -> Tool:
        """Make this agent a tool that takes a `task`, for another agent to call.

        It then works with that agent's context and hooks. Its usage, citations, events and requests for approval
        belong to that agent's run.

        Args:
            name: What the other agent's model calls it.
            description: When to use it.
            needs_approval: Handing it a task waits for approval.
        """
        tool = AgentTool(name, description, self._options)
        tool.needs_approval = needs_approval
        return tool

    @property
    def available_tools(self) -> list[tuple[str, str, Callable[..., Any]]]:
        """Each tool as a (name, description, function) tuple, which `add_tool` takes."""
        available: list[tuple[str, str, Callable[..., Any]]] = []
        for tool in self._all_tools().values():
            is_more_than_its_function = tool.needs_approval or isinstance(unwrapped(tool), NestedTool)
            available.append((tool.name, tool.description, tool if is_more_than_its_function else tool.function))
        return available

    def add_tool(self, tool: ToolLike) -> None:
        """Add a tool for later runs.

        Args:
            tool: A function, a Tool or a (name, description, function) tuple, with a name that is not yet taken.
        """
        if self.toolbox is not None:
            self.toolbox.add(tool)
            return
        added = as_tool(tool)
        if self._tools.setdefault(added.name, added) is not added:
            raise InputError(f"The agent already has a tool named {added.name!r}. Rename one, or remove the first.")

    def remove_tool(self, tool_name: str) -> None:
        """Remove a tool from later runs.

        Args:
            tool_name: Its name. An unknown one is ignored.
        """
        if self.toolbox is not None and tool_name in self.toolbox:
            self.toolbox.remove(tool_name)
        self._tools.pop(tool_name, None)

    @property
    def action_history(self) -> list[LabelledStep]:
        """The labelled lines of each step of this thread's last run. Append to it to take steps by hand."""
        return self._action_history.entries

    @action_history.setter
    def action_history(self, entries: list[LabelledStep]) -> None:
        self._action_history.entries = entries

    def get_action(
        self, task_string: str, *, history: Sequence[Sequence[str]] | None = None, context: Any = None
    ) -> str:
        """Ask the model for its next Thought and Action, and return them as raw text.

        Args:
            task_string: What to do.
            history: The steps so far, each as its labelled lines. By default, those that this thread has appended
                to `action_history` for this task. The steps of a run are never shown.
            context: What the hooks and a `system_prompt` function are given.
        """
        if history is None:
            history = self._action_history.appended_for(task_string)
        tools = self._tools if self.toolbox is None else tools_by_name(self.toolbox.search(task_string))
        task = "\n".join([task_string, *(line for step in history for line in step)])
        options = self._options(context=context)
        state = RunState(task, system=run_sync(system_prompt_of(options)))
        request = replace(TextProtocol(state, self.prompts).request(tools), stop=["Observation:"])
        reply = run_sync(Scope(state, options).exchange(self.model, request))
        require_usable(reply, may_be_cut=False)
        return reply.text.strip()

    def parse_and_execute(
        self, action_string: str, *, context: Any = None
    ) -> tuple[str | None, str | None, str | None, str | None]:
        """Run the action that a reply names.

        Args:
            action_string: The model's reply, as from `get_action`.
            context: The value for the tool's `Context` parameter.

        Returns:
            The thought, action, action input and observation, each None if it is absent.
        """
        parts = parse_labels(visible_text(action_string, ())[0])
        if parts.action is None:
            return parts.thought, None, None, None
        tools = self._all_tools()
        state = RunState("")
        scope = Scope(state, self._options(context=context))
        try:
            run_sync(open_turn(scope, Message("assistant", "", [call_for(parts, tools)])))
            [step] = run_sync(Dispatcher(scope, tools).answer())
            observation = step.observation
        except Paused:
            observation = f"Error: {state.pending[0].name} needs approval. Give the agent an approve= function."
        return parts.thought, parts.action, parts.action_input, observation

    def _options(
        self, output: Any = None, context: Any = None, settings: Mapping[str, Any] | None = None, stream: bool = False
    ) -> RunOptions:
        """The options of one run. A later change to the agent does not affect that run."""
        typed_output = None
        if output is not None:
            typed_output = Output.of(output, self.prompts["output"])
            self._outputs[typed_output.type_name, json.dumps(typed_output.schema)] = typed_output
        return RunOptions(
            self.model,
            tools=dict(self._tools),
            toolbox=self.toolbox,
            protocol=self.protocol,
            prompts=self.prompts,
            max_steps=self.max_steps,
            max_result_chars=self.max_result_chars,
            token_budget=self.token_budget,
            approve=self.approve,
            hooks=tuple(self.hooks),
            output=typed_output,
            context=context,
            settings=_checked_settings(settings) if settings else {},
            stream=stream,
            write_system_prompt=self._write_system_prompt,
            memory=self.memory,
            store=self._store,
            verbose=self.verbose,
            on_end=self._action_history.replace_with_run,
        )

    def _all_tools(self) -> dict[str, Tool]:
        return self._tools if self.toolbox is None else {tool.name: tool for tool in self.toolbox}


def stream_for_client(
    agent: ReActAgent,
    task: str,
    *,
    history: History | None = None,
    context: Any = None,
    attachments: Iterable[AttachmentLike] = (),
    pieces: bool = True,
    **settings: Any,
) -> AsyncStream[Event, Run]:
    """`agent.astream` for a chat client, which keeps the conversation itself and cannot approve a call.

    So the agent's memory is neither read nor written, and a call that no `approve=` decides on is declined.
    Without `pieces`, the model's replies are not streamed, and there are no text events.
    """
    options = agent._options(None, context, settings, stream=pieces)
    options = replace(options, memory=None, approve=options.approve or decline)
    return AsyncStream(start_run(task, options, attachments=attachments, history=history))


def _checked_hooks(hooks: Iterable[object]) -> list[object]:
    if not isinstance(hooks, Iterable):
        raise InputError("hooks= takes a list. For one object, pass [hook].")
    hooks = list(hooks)
    for hook in hooks:
        if not any(callable(getattr(hook, name, None)) for name in HOOK_NAMES):
            raise InputError(f"A hook needs one of the methods {', '.join(HOOK_NAMES)}, and {hook!r} has none.")
        # A guardrail with a misspelt name would guard nothing.
        for name in dir(hook):
            for similar in get_close_matches(name, HOOK_NAMES, n=1, cutoff=0.9):
                if not hasattr(hook, similar) and callable(getattr(hook, name)):
                    raise InputError(f"The hook's method {name} would never be called. Name it {similar}.")
    return hooks


def _checked_settings(settings: Mapping[str, Any]) -> Mapping[str, Any]:
    """The model settings of one run. Anything else among them would be sent to the server."""
    for name in settings:
        if name != "model" and name in inspect.signature(ReActAgent).parameters:
            raise InputError(f"{name}= is an option of the agent, not of one run. Pass it to ReActAgent.")
        if name in ("history", "id", "attachments"):
            raise InputError(f"A saved run keeps its own {name}, so leave out {name}=.")
        for similar in get_close_matches(name, ["context", "memory", "history"], n=1, cutoff=0.8):
            raise InputError(f"Unknown option {name}=. Use {similar}=.")
    return checked_settings(settings)


class _ActionHistory(threading.local):
    """The steps of this thread's last run, and those that its caller has since appended by hand.

    They are kept apart so that `get_action` never shows one user another's results.
    """

    def __init__(self) -> None:
        self.entries: list[LabelledStep] = []
        self._private: list[LabelledStep] = []  # The entries of a run or of another task.
        self._task: str | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _ActionHistory, ()  # A copy of an agent starts with no history.

    def replace_with_run(self, run: Run) -> None:
        """Hold the steps of a run that has just ended."""
        self.entries = [step.labelled() for step in run.steps]
        self._private = list(self.entries)
        self._task = None

    def appended_for(self, task: str) -> list[LabelledStep]:
        """The entries that the caller appended by hand while working on this task."""
        if self._task not in (None, task):
            self._private = list(self.entries)
        self._task = task
        return [entry for entry in self.entries if not any(entry is other for other in self._private)]
