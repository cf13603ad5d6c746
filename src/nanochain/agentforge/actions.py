"""AgentForge's actions: tools run in a fixed order, with a model choosing the arguments of each."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from os import PathLike

from nanochain._core.effects import StreamSteps
from nanochain._core.tool_definition import ToolLike
from nanochain.agent.dispatch import Dispatcher, open_turn
from nanochain.agent.protocols import PROMPTS, calls_written_as_json, literal
from nanochain.agent.run import Approve, Event, Step
from nanochain.agent.scope import NestedTool, Scope
from nanochain.agentforge.definitions import Definition, project_root, read_definitions
from nanochain.builtin_tools import builtin_tool
from nanochain.errors import ContextOverflowError, ToolError
from nanochain.messages import Message, Reply, Request, ToolCall, new_call_id
from nanochain.models.budget import fit_context
from nanochain.models.chat import ModelLike, as_model
from nanochain.models.output import unfenced
from nanochain.search.passage import Passages
from nanochain.tools.calls import MAX_RESULT_CHARS, ToolResult, capped, precheck_call, render
from nanochain.tools.tool import Tool, tools_by_name

PROMPT = (
    "You carry out one step of a procedure. Call the step's tool with the arguments that best serve the objective, "
    "or, if you cannot call tools, reply with only a JSON object of those arguments. "
    'To pass an earlier result whole, give its label, such as "$RESULT_1", as the value.'
)
TRIES = 3
MAX_TOOLS = 100
_KEPT_RESULT_CHARS = 1_000_000  # A result may be passed on whole, so more is kept than a model is shown.
_FEWEST_SHOWN_CHARS = 200
_RESULT_LABEL = re.compile(r"\$RESULT_(\d{1,4})")
_PROMPTS = PROMPTS | {"cite": "", "denied": "The user did not approve the call, so it was not run."}


def load_yaml_actions(
    folder: str | PathLike[str],
    tools: Iterable[ToolLike],
    *,
    model: ModelLike = None,
    approve: Approve | None = None,
    prompt: str = PROMPT,
) -> list[Tool]:
    """Load AgentForge action files. A broken file is skipped with a warning that gives its name and line.

    Args:
        folder: A project with `.agentforge/actions`, or any folder of action files.
        tools: The tools and other actions that the files name. Built-in tools need not be given.
        model: Chooses each step's arguments. By default, the model of the agent that calls the action.
        approve: Decides on calls that need approval when an action is called directly. In an agent, the agent does.
        prompt: Replaces the system prompt.

    Returns:
        A Tool for each file. It takes an `objective`, and returns the result of its last step.
    """
    known = tools_by_name(tools)

    def build(definition: Definition) -> Tool:
        names = definition.get("Tools")
        if isinstance(names, str):
            names = [names]
        if not isinstance(names, list) or not 0 < len(names) <= MAX_TOOLS:
            raise definition.problem("Tools", f"Tools must list the names of 1 to {MAX_TOOLS} tools.")
        steps = []
        for name in map(str, names):
            tool = known.get(name) or builtin_tool(name, project_root(folder))
            if tool is None:
                raise definition.problem("Tools", f"there is no tool named {name!r}. Pass it in `tools`.")
            steps.append(tool)
        return Action(definition, steps, model, approve, prompt)

    return read_definitions(folder, "actions", build)


class Action(NestedTool):
    """One action file, as a tool. Its state has one step for each of its tools that has finished or failed.

    Attributes:
        tools: The tools that it runs, in order.
        instruction: What the file tells the model about the procedure.
    """

    keeps_order = True

    def __init__(
        self, definition: Definition, tools: Sequence[Tool], model: ModelLike, approve: Approve | None, prompt: str
    ) -> None:
        description = definition.text("Description", required=True)
        super().__init__(definition.text("Name"), description, "objective", "What to achieve", approve)
        self.tools = tools
        self.inner_tools = lambda: tools
        self.instruction = definition.description()
        self._prompt = prompt
        self._model = None if model is None else as_model(model)

    def perform(self, scope: Scope) -> StreamSteps[Event, ToolResult]:
        """Run the tools that have not finished, and give the last one's result. The first failure stops it."""
        model = self._model or scope.options.model
        scope.options = replace(scope.options, model=model, prompts=_PROMPTS, max_result_chars=_KEPT_RESULT_CHARS)
        steps = scope.state.steps
        value = None
        try:
            while len(steps) < len(self.tools) and not (steps and steps[-1].is_error):
                value = yield from self._run_step(scope, self.tools[len(steps)])
            if steps[-1].is_error:  # It stays in the state, so that a run which goes on does not repeat it.
                raise ToolError(steps[-1].observation.removeprefix("Error: "))
        except ToolError as error:
            finished = [step for step in steps if not step.is_error]
            problem = f"{self.name} stopped at {self.tools[len(finished)].name}. {error}"
            raise ToolError("\n\n".join([problem, *self._describe_results(finished, MAX_RESULT_CHARS // 4)])) from None
        passages = value if isinstance(value, Passages) else None  # Only these go up, for the calling run to number.
        return ToolResult(steps[-1].observation, value=passages, attachments=steps[-1].attachments)

    def _run_step(self, scope: Scope, tool: Tool) -> StreamSteps[Event, object]:
        """Run one tool, asking the model again while its arguments are not valid. Returns the tool's value."""
        state = scope.state
        problems: list[str] = []
        while len(problems) < TRIES:
            if state.open_turn is None:
                reply = yield from self._ask_for_arguments(scope, tool, problems)
                call = _with_results(_call_in(reply, tool), state.steps)
                problem = precheck_call(call, {tool.name: tool})
                if problem is not None:
                    problems.append(problem)
                    continue
                yield from open_turn(scope, Message("assistant", "", [call]))

            dispatcher = Dispatcher(scope, {tool.name: tool})
            [step] = yield from dispatcher.answer()
            result = dispatcher.results.get(step.call.id, ToolResult(""))
            yield from dispatcher.close([step])
            if not result.rejected:
                return result.value
            problems.append(state.steps.pop().observation.removeprefix("Error: "))
        raise ToolError(f"The model chose no valid arguments in {TRIES} tries. {problems[-1]}")

    def _ask_for_arguments(self, scope: Scope, tool: Tool, problems: Sequence[str]) -> StreamSteps[Event, Reply]:
        shown_chars = MAX_RESULT_CHARS
        offered = [] if scope.options.model.refuses_tools else [tool]

        def send() -> StreamSteps[Event, Reply]:
            parts = [
                f"Objective: {scope.state.task}",
                f"Procedure: {self.name}\n{self.instruction}",
                *self._describe_results(scope.state.steps, shown_chars),
                f"This step's tool: {json.dumps(tool.definition(), ensure_ascii=False)}",
                *(f"An earlier try failed: {problem}" for problem in problems),
            ]
            messages = [Message("system", self._prompt), Message("user", "\n\n".join(parts))]
            return scope.send(Request(messages, list(offered)))

        def show_less(error: ContextOverflowError) -> bool:
            nonlocal shown_chars
            shown_chars //= 4
            if not scope.state.steps or shown_chars < _FEWEST_SHOWN_CHARS:
                return False
            scope.add_notice("Earlier results were cut to fit the model's context.")
            return True

        def drop_tools() -> bool:
            was_offered = bool(offered)
            offered.clear()
            return was_offered

        return fit_context(send, show_less, drop_tools)

    def _describe_results(self, steps: Sequence[Step], total_chars: int) -> list[str]:
        descriptions = []
        for number, (tool, step) in enumerate(zip(self.tools, steps, strict=False), 1):
            text = capped(step.observation, total_chars // len(steps))
            descriptions.append(f"$RESULT_{number}, from {tool.name}:\n{text}")
        return descriptions


def _call_in(reply: Reply, tool: Tool) -> ToolCall:
    """The call in a reply. The prompt asks for one, so here it may also be written as text."""
    if reply.cut_off:
        return ToolCall("", tool.name, {}, "The reply was cut off. Keep the arguments short.")
    calls = reply.tool_calls or calls_written_as_json(reply.text.strip(), {tool.name: tool})
    if calls:
        return replace(calls[0], id=new_call_id())
    with suppress(ValueError):
        arguments = literal(unfenced(reply.text))
        if isinstance(arguments, dict):
            return ToolCall(new_call_id(), tool.name, arguments)
    return ToolCall("", tool.name, {}, "The reply was neither a call of the tool nor a JSON object of its arguments.")


def _with_results(call: ToolCall, steps: Sequence[Step]) -> ToolCall:
    """The call, with each label such as "$RESULT_1" replaced by that result."""
    arguments = dict(call.arguments)
    for name, value in arguments.items():
        label = _RESULT_LABEL.fullmatch(value) if isinstance(value, str) else None
        if label and 0 < int(label[1]) <= len(steps):
            result = steps[int(label[1]) - 1].observation
            if len(result) > _KEPT_RESULT_CHARS:
                raise ToolError(f"A result of over {_KEPT_RESULT_CHARS:,} characters cannot be passed on. Use a part.")
            arguments[name] = "" if result == render("") else result
    return replace(call, arguments=arguments)
