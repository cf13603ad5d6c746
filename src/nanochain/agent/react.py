"""`ReActAgent`: the loop's public face, in sync, async and streaming forms."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Literal

from nanochain._core.effects import AsyncStream, Steps, Stream, Wait, relay, run_async, run_sync
from nanochain.agent.actions import Approve
from nanochain.agent.dispatch import Dispatcher, Paused
from nanochain.agent.labels import parse
from nanochain.agent.loop import Loop, Settings
from nanochain.agent.prompts import with_overrides
from nanochain.agent.protocols import Protocol, call_for
from nanochain.agent.resumes import Resumes
from nanochain.agent.run import Event, Run
from nanochain.agent.state import Approved, RunState, load_state
from nanochain.errors import InputError
from nanochain.memory.summary_buffer import SummaryBufferMemory
from nanochain.messages import Message
from nanochain.models.chat import ChatModel, as_model
from nanochain.models.output import Output
from nanochain.models.replies import require_usable
from nanochain.models.visible_text import visible_text
from nanochain.text.terminal import printable
from nanochain.toolbox.toolbox import Toolbox
from nanochain.tools.calls import MAX_RESULT_CHARS
from nanochain.tools.tool import Tool, ToolLike, tools_by_name

Memory = SummaryBufferMemory | None


class ReActAgent:
    """Answers a task by calling tools. One agent serves any number of runs at once."""

    def __init__(
        self,
        verbose: bool = False,
        max_steps: int = 10,
        *,
        tools: Iterable[ToolLike] | Toolbox = (),
        model: ChatModel | str | None = None,
        system_prompt: str | None = None,
        memory: Memory = None,
        protocol: Literal["auto", "native", "text"] = "auto",
        approve: Approve | None = None,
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
        if not (approve is None or callable(approve)):
            raise InputError("approve= takes a function of the call, such as lambda call: True.")
        self.verbose = verbose
        self.max_steps = max_steps
        self.memory = memory
        self.model = as_model(model)
        self.protocol = protocol
        self.approve = approve
        self.token_budget = token_budget
        self.max_result_chars = max_result_chars
        self.prompts = with_overrides(prompts) | ({} if system_prompt is None else {"system": system_prompt})
        self.action_history: list[tuple[str, str, str, str]] = []  # the steps of the run that ended last
        self.toolbox = tools if isinstance(tools, Toolbox) else None
        self._tools = {} if isinstance(tools, Toolbox) else tools_by_name(tools)
        self._tools_refused = False
        self._last_task: str | None = None
        self._outputs: dict[str, Output] = {}
        self._resumes = Resumes()

    @property
    def available_tools(self) -> list[tuple[str, str, Callable[..., Any]]]:
        tools = self._all_tools().values()
        return [(tool.name, tool.description, tool if tool.needs_approval else tool.function) for tool in tools]

    def add_tool(self, tool: ToolLike) -> None:
        if self.toolbox is not None:
            self.toolbox.add(tool)
        else:  # A new dict, so that runs under way keep the tools that they began with.
            self._tools = tools_by_name([*self._tools.values(), tool])

    def remove_tool(self, tool_name: str) -> None:
        if self.toolbox is not None and tool_name in self.toolbox:
            self.toolbox.remove(tool_name)
        self._tools = {name: tool for name, tool in self._tools.items() if name != tool_name}

    def run(self, task_string: str) -> str:
        """The answer. If the run stops short of one, the text begins by saying why."""
        return self.solve(task_string).text

    async def arun(self, task_string: str) -> str:
        return (await self.asolve(task_string)).text

    def solve(self, task: str, *, output: Any = None, memory: Memory = None) -> Run:
        """The whole Run. `output` is a type for `Run.parsed`; `memory` stands in for the agent's own."""
        return run_sync(self._start(task, output, memory, stream=False))

    async def asolve(self, task: str, *, output: Any = None, memory: Memory = None) -> Run:
        return await run_async(self._start(task, output, memory, stream=False))

    def stream(self, task: str, *, output: Any = None, memory: Memory = None) -> Stream[Event, Run]:
        """The run's events as they happen. The last one holds the Run."""
        return Stream(self._start(task, output, memory, stream=True))

    def astream(self, task: str, *, output: Any = None, memory: Memory = None) -> AsyncStream[Event, Run]:
        return AsyncStream(self._start(task, output, memory, stream=True))

    def resume(self, state: dict[str, Any], *, approved: Approved, output: Any = None, memory: Memory = None) -> Run:
        """Continue a stopped run. `approved` is True, False, or the ids of the pending calls that may run."""
        return run_sync(self._resume(state, approved, output, memory))

    async def aresume(
        self, state: dict[str, Any], *, approved: Approved, output: Any = None, memory: Memory = None
    ) -> Run:
        return await run_async(self._resume(state, approved, output, memory))

    def get_action(self, task_string: str) -> str:
        """The model's next Thought and Action, as raw text, given the steps in `action_history`."""
        tools = {tool.name: tool for tool in self.toolbox.search(task_string)} if self.toolbox else self._tools
        history = self.action_history if self._last_task in (None, task_string) else []
        task = "\n".join([task_string, *(line for step in history for line in step)])
        request = Protocol(True, self.prompts).request(self.prompts["system"], [], task, [], tools)
        reply = run_sync(self.model.exchange(replace(request, stop=["Observation:"])))
        require_usable(reply, may_be_cut=False)
        return reply.text.strip()

    def parse_and_execute(self, action_string: str) -> tuple[str | None, str | None, str | None, str | None]:
        """Run the action that a reply names: (thought, action, action input, observation), None where absent."""
        parts, tools = parse(visible_text(action_string, ())[0]), self._all_tools()
        if parts.action is None:
            return parts.thought, None, None, None
        state, turn = RunState(""), Message("assistant", "", [call_for(parts, tools)])
        try:
            run_sync(
                Dispatcher(self.model, self.approve, state, self.prompts, self.max_result_chars).answer(turn, tools)
            )
            observation = state.steps[0].observation
        except Paused:
            observation = f"Error: {state.pending[0].name} needs approval. Give the agent an approve= function."
        return parts.thought, parts.action, parts.action_input, observation

    def _start(self, task: str, output: Any, memory: Memory, stream: bool) -> Steps[Run]:
        if not isinstance(task, str) or not task.strip():
            raise InputError("The task must be a string that is not blank.")
        state = RunState(task, uses_agent_memory=memory is None)
        memory = self.memory if memory is None else memory
        summary, state.earlier = ("", []) if memory is None else memory.context()
        wanted = self._output(output)
        state.output_schema = wanted.schema if wanted else None
        state.system = "\n\n".join(
            filter(None, [self.prompts["system"], summary, wanted.instruction if wanted else ""])
        )
        return (yield from self._continue(state, wanted, memory, stream))

    def _resume(self, data: dict[str, Any], approved: Approved, output: Any, memory: Memory) -> Steps[Run]:
        state = load_state(data)
        wanted = self._output(output) or self._outputs.get(json.dumps(state.output_schema, sort_keys=True))
        if state.output_schema and not wanted:  # Another process had the type, so the result stays plain JSON.
            wanted = Output(state.output_schema)
        state.record(approved)
        with self._resumes.claim(state) as attempt:
            memory = self.memory if memory is None and state.uses_agent_memory else memory
            attempt.run = attempt.run or (yield from self._continue(attempt.state, wanted, memory, stream=False))
            return attempt.run

    def _continue(self, state: RunState, output: Output | None, memory: Memory, stream: bool) -> Steps[Run]:
        settings = Settings(
            self.model,
            self._tools,
            self.toolbox,
            self.protocol,
            self.prompts,
            self.approve,
            self.max_steps,
            self.token_budget,
            self.max_result_chars,
            self._tools_refused,
        )
        work = Loop(settings, state, output, stream).run()
        run = yield from relay(work, _trace) if self.verbose else work
        self._tools_refused |= settings.tools_refused
        self._last_task, self.action_history = state.task, [step.labelled() for step in run.steps]
        if self.verbose:
            print(printable(f"Final Answer: {run.text}" if run.stop_reason == "answer" else run.text))
        if memory is not None and run.stop_reason != "approval":
            yield Wait(partial(memory.add_exchange, state.task, run.text, self.model))
        yield Event("done", run=run)
        return run

    def _output(self, kind: Any) -> Output | None:
        if kind is None:
            return None
        output = Output(kind, self.prompts["output"])
        self._outputs[json.dumps(output.schema, sort_keys=True)] = output
        return output

    def _all_tools(self) -> dict[str, Tool]:
        return self._tools if self.toolbox is None else {tool.name: tool for tool in self.toolbox}


def _trace(event: Event) -> Steps[None]:
    if event.step:
        lines = (
            line if len(line) < 1000 else f"{line[:1000]} [...]"
            for line in event.step.labelled()[not event.step.thought :]
        )
        print(printable("\n".join(lines)), end="\n\n")
    elif event.type == "notice":
        print(f"({event.text})")
    yield event
