"""`ReActAgent`: the loop's public face, in sync, async and streaming forms."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

from nanochain._core.effects import AsyncStream, Stream, run_async, run_sync
from nanochain._core.records import StoreLocation, open_records
from nanochain._core.tool_definition import ToolLike
from nanochain.agent.claims import load_paused
from nanochain.agent.dispatch import Dispatcher, Paused
from nanochain.agent.ending import build_run
from nanochain.agent.history import ActionHistory, LabelledStep
from nanochain.agent.labels import parse
from nanochain.agent.loop import LoopOptions
from nanochain.agent.nested import NestedTool, unwrapped
from nanochain.agent.prompts import with_overrides
from nanochain.agent.protocols import TextProtocol, call_for
from nanochain.agent.run import Event, Run
from nanochain.agent.runner import MemorySource, RunArguments, Runner
from nanochain.agent.scope import Approve, Scope
from nanochain.agent.state import Approved, RunState, load_state
from nanochain.agent.team import AgentTool
from nanochain.errors import InputError
from nanochain.memory.summary_buffer import SummaryBufferMemory
from nanochain.messages import AttachmentLike, Message
from nanochain.models.chat import ModelLike, as_model
from nanochain.models.output import Output, OutputType, T
from nanochain.models.replies import require_usable
from nanochain.models.visible_text import visible_text
from nanochain.toolbox.toolbox import Toolbox
from nanochain.tools.calls import MAX_RESULT_CHARS
from nanochain.tools.tool import Tool, as_tool, tools_by_name

_REPR_TOOLS = 5


class ReActAgent:
    """Answers a task by calling tools. One agent serves any number of runs and users at once.

    Args:
        verbose: Print each step and the answer.
        max_steps: The most replies in a run. One last request then asks for the best answer so far.
        tools: Functions, Tools or (name, description, function) tuples. Or a Toolbox, of whose tools only those
            that fit the task are offered.
        model: A ChatModel, a provider or a model's name.
        system_prompt: Replaces the system prompt.
        memory: The conversation that each run reads and adds to. For a memory for each user, give a function
            that takes the run's context and returns one.
        protocol: "native" tool calls, Thought and Action lines as "text", or "auto": native unless the server
            refuses them.
        approve: A sync or async function of a ToolCall that needs approval. Only True approves. Without it, such
            a call stops the run, and `resume` goes on from there.
        store: Where runs are claimed, so that an approval is spent once: a folder, or a postgresql:// or redis://
            URL. Paused runs are also kept there. By default, claims go in a file on this machine.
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
        system_prompt: str | None = None,
        memory: MemorySource | None = None,
        protocol: Literal["auto", "native", "text"] = "auto",
        approve: Approve | None = None,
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
        if store is not None:
            open_records(store)  # This checks the location, and does not connect.
        self.verbose = verbose
        self.max_steps = max_steps
        self.model = as_model(model)
        self.memory = memory
        self.protocol = protocol
        self.approve = approve
        self.token_budget = token_budget
        self.max_result_chars = max_result_chars
        self.prompts = with_overrides(prompts or {})
        if system_prompt is not None:
            self.prompts["system"] = system_prompt
        self.toolbox: Toolbox | None = None
        self._tools: dict[str, Tool] = {}
        if isinstance(tools, Toolbox):
            self.toolbox = tools
        else:
            self._tools = tools_by_name(tools)
        self._store = store
        self._outputs: dict[tuple[str, str], Output] = {}
        self._history = ActionHistory()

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
        **settings: Any,
    ) -> str:
        """Do a task and return the answer. If the run stops short of one, the text begins by saying why.

        Args:
            task_string: What to do.
            memory: Stands in for the agent's own memory in this run.
            context: The value for the tools' `Context` parameters. It is never shown to the model or saved.
            attachments: Images and PDFs that go with the task: paths, bytes, URLs or Attachments.
            **settings: Model settings for this run, such as `temperature`.
        """
        run: Run = self.solve(task_string, memory=memory, context=context, attachments=attachments, **settings)
        return run.text

    async def arun(
        self,
        task_string: str,
        *,
        memory: SummaryBufferMemory | None = None,
        context: Any = None,
        attachments: Iterable[AttachmentLike] = (),
        **settings: Any,
    ) -> str:
        """The async form of `run`, with the same arguments."""
        run: Run = await self.asolve(task_string, memory=memory, context=context, attachments=attachments, **settings)
        return run.text

    def solve(
        self,
        task: str,
        *,
        output: OutputType[T] = None,
        memory: SummaryBufferMemory | None = None,
        context: Any = None,
        attachments: Iterable[AttachmentLike] = (),
        **settings: Any,
    ) -> Run[T]:
        """Do a task and return the whole Run.

        Args:
            task: What to do.
            output: The type of `run.parsed`, such as a dataclass or a pydantic model, or a JSON Schema.
            memory: Stands in for the agent's own memory in this run.
            context: The value for the tools' `Context` parameters. It is never shown to the model or saved.
            attachments: Images and PDFs that go with the task: paths, bytes, URLs or Attachments.
            **settings: Model settings for this run, such as `temperature`.

        Raises:
            InputError: The task is blank, or a tool needs a context and there is none.
            ModelError: The model failed. The error's `run` is the run so far, whose state can be resumed.
        """
        arguments = RunArguments(output, memory, context, settings)
        return run_sync(self._runner().start(task, attachments, arguments, stream=False))

    async def asolve(
        self,
        task: str,
        *,
        output: OutputType[T] = None,
        memory: SummaryBufferMemory | None = None,
        context: Any = None,
        attachments: Iterable[AttachmentLike] = (),
        **settings: Any,
    ) -> Run[T]:
        """The async form of `solve`. The independent calls of one reply run at once."""
        arguments = RunArguments(output, memory, context, settings)
        return await run_async(self._runner().start(task, attachments, arguments, stream=False))

    def stream(
        self,
        task: str,
        *,
        output: OutputType[T] = None,
        memory: SummaryBufferMemory | None = None,
        context: Any = None,
        attachments: Iterable[AttachmentLike] = (),
        **settings: Any,
    ) -> Stream[Event, Run[T]]:
        """The streaming form of `solve`, with the same arguments.

        Returns:
            The run's Events, as they happen. The last one, and the stream's `result`, hold the Run.
        """
        arguments = RunArguments(output, memory, context, settings)
        return Stream(self._runner().start(task, attachments, arguments, stream=True))

    def astream(
        self,
        task: str,
        *,
        output: OutputType[T] = None,
        memory: SummaryBufferMemory | None = None,
        context: Any = None,
        attachments: Iterable[AttachmentLike] = (),
        **settings: Any,
    ) -> AsyncStream[Event, Run[T]]:
        """The async form of `stream`."""
        arguments = RunArguments(output, memory, context, settings)
        return AsyncStream(self._runner().start(task, attachments, arguments, stream=True))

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
            state: The run's `state` or, if the agent has a `store`, the `id` of a run that waits for approval.
            approved: True, False, or the ids of the pending calls that may run.
            output: The run's output type. Without it, `parsed` is plain JSON in another process.
            memory: The memory that the run was given, if it was given one.
            context: The run's context, which is not saved.
            **settings: Model settings for the rest of the run. These are not saved either.

        Raises:
            InputError: The run is being resumed elsewhere, or it needs its `memory` or `context`.
            StoreError: The run could not be claimed, so nothing was run.
        """
        return run_sync(self._runner().resume(state, approved, RunArguments(output, memory, context, settings)))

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
        return await run_async(self._runner().resume(state, approved, RunArguments(output, memory, context, settings)))

    def paused(self, run_id: str) -> Run | None:
        """Look up a run that waits for approval in the agent's `store`, to see its `pending` calls.

        Args:
            run_id: The run's `id`.

        Returns:
            The run, or None if there is no such run or it has been finished.
        """
        if self._store is None:
            raise InputError("Paused runs are kept only by an agent with store=. Without one, keep run.state yourself.")
        saved = load_paused(open_records(self._store), run_id, unfinished_only=True)
        if saved is None:
            return None
        return build_run(load_state(saved), "approval")

    def as_tool(self, name: str, description: str, *, needs_approval: bool = False) -> Tool:
        """Make this agent a tool that takes a `task`, for another agent to call.

        It then works with that agent's context. Its usage, citations, events and requests for approval belong to
        that agent's run.

        Args:
            name: What the other agent's model calls it.
            description: When to use it.
            needs_approval: Handing it a task waits for approval.
        """
        return AgentTool(name, description, self._runner, needs_approval)

    @property
    def available_tools(self) -> list[tuple[str, str, Callable[..., Any]]]:
        """Each tool as a (name, description, function) tuple, which `add_tool` takes."""
        available: list[tuple[str, str, Callable[..., Any]]] = []
        for tool in self._all_tools().values():
            if tool.needs_approval or isinstance(unwrapped(tool), NestedTool):  # Its bare function would do less.
                available.append((tool.name, tool.description, tool))
            else:
                available.append((tool.name, tool.description, tool.function))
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
        return self._history.entries

    @action_history.setter
    def action_history(self, entries: list[LabelledStep]) -> None:
        self._history.entries = entries

    def get_action(self, task_string: str, *, history: Sequence[Sequence[str]] | None = None) -> str:
        """Ask the model for its next Thought and Action, and return them as raw text.

        Args:
            task_string: What to do.
            history: The steps so far, each as its labelled lines. By default, those that this thread has appended
                to `action_history` for this task. The steps of a run are never shown.
        """
        if history is None:
            history = self._history.appended_for(task_string)
        tools = self._tools
        if self.toolbox is not None:
            tools = {tool.name: tool for tool in self.toolbox.search(task_string)}
        task = "\n".join([task_string, *(line for step in history for line in step)])
        request = TextProtocol(RunState(task, system=self.prompts["system"]), self.prompts).request(tools)
        reply = run_sync(self.model.exchange(replace(request, stop=["Observation:"])))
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
        parts = parse(visible_text(action_string, ())[0])
        if parts.action is None:
            return parts.thought, None, None, None
        tools = self._all_tools()
        state = RunState("", open_turn=Message("assistant", "", [call_for(parts, tools)]))
        scope = Scope(state, self.model, self.approve, context)
        try:
            [step] = run_sync(Dispatcher(scope, tools, self.prompts, self.max_result_chars).answer())
            observation = step.observation
        except Paused:
            observation = f"Error: {state.pending[0].name} needs approval. Give the agent an approve= function."
        return parts.thought, parts.action, parts.action_input, observation

    def _runner(self) -> Runner:
        options = LoopOptions(
            tools=dict(self._tools),
            toolbox=self.toolbox,
            protocol=self.protocol,
            prompts=self.prompts,
            max_steps=self.max_steps,
            max_result_chars=self.max_result_chars,
        )
        return Runner(
            model=self.model,
            options=options,
            memory=self.memory,
            approve=self.approve,
            token_budget=self.token_budget,
            store=self._store,
            verbose=self.verbose,
            outputs=self._outputs,
            history=self._history,
        )

    def _all_tools(self) -> dict[str, Tool]:
        if self.toolbox is None:
            return self._tools
        return {tool.name: tool for tool in self.toolbox}
