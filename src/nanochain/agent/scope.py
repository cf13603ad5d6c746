"""A run within its team: the usage, budget, notices and hooks that it shares with the runs above it.

A sub-agent or an action is a `NestedTool`, and runs in a scope of its own below its caller's.
"""

from collections.abc import Callable, Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

from nanochain._core.effects import Steps, StreamSteps, relay, run_async, run_sync, wait
from nanochain._core.effects import call as call_function
from nanochain._core.tool_definition import Context
from nanochain.agent.run import Approve, Event, RunOptions, RunState
from nanochain.agent.saving import SavedRun
from nanochain.errors import InputError, ModelError, ToolError
from nanochain.messages import Message, Reply, Request, ToolCall, Usage, new_call_id
from nanochain.models.budget import TokenMeter
from nanochain.models.chat import ChatModel, as_model, as_stops, send_request
from nanochain.tools.calls import ToolResult, capped, render
from nanochain.tools.tool import Tool

ShowText = Callable[[str], StreamSteps[Event, None]]

HOOK_NAMES = ("before_model", "after_model", "before_tool", "after_tool")


@dataclass
class Scope:
    """One run in progress. Each of its requests goes through `send`.

    Attributes:
        state: The run's progress.
        options: What it was given.
        saved: Where the team's progress is written, if it is.
        parent: The scope of the run that called this one as a tool.
        name: The name of that tool.
        last_sent: The latest request.
        unsent: Events that wait for `events`, since what caused them could not yield.
        meter: Measures the requests, and limits their replies to the budget.
    """

    state: RunState
    options: RunOptions
    saved: SavedRun | None = None
    parent: "Scope | None" = None
    name: str | None = None
    last_sent: Request = field(default_factory=lambda: Request([]), init=False)
    meter: TokenMeter = field(init=False)
    unsent: list[Event] = field(default_factory=list, init=False)

    def __post_init__(self) -> None:
        self.meter = TokenMeter(self.state.last_request)

    def child(self, state: RunState, name: str) -> "Scope":
        """The scope of a sub-agent or action that this run calls."""
        own = self.options
        inherited = RunOptions(own.model, approve=own.approve, hooks=own.hooks, context=own.context)
        return Scope(state, inherited, self.saved, parent=self, name=name)

    def lineage(self) -> list["Scope"]:
        """This scope, its parent, and so on up to the top-level run."""
        return [self] if self.parent is None else [self, *self.parent.lineage()]

    def tokens_left(self) -> int | None:
        """What the tightest budget still allows, or None if there is no budget."""
        budgets = [(scope.options.token_budget, scope.state.usage) for scope in self.lineage()]
        return min((limit - used.total_tokens for limit, used in budgets if limit is not None), default=None)

    def add_notice(self, notice: str) -> None:
        """Record a notice, once, for this run and those above it. `events` gives its event."""
        if notice in self.state.notices:
            return
        self.unsent.append(Event("notice", notice, agent=self.name))
        for scope in self.lineage():
            if notice not in scope.state.notices:
                scope.state.notices.append(notice)
            notice = f"{scope.name}: {notice}"

    def events(self) -> Iterator[Event]:
        """Take the unsent events."""
        while self.unsent:
            yield self.unsent.pop(0)

    def checkpoint(self, *, durable: bool = False) -> Steps[None]:
        """Write the team's progress, if the run is a saved one. Only a `durable` write must outlive a power cut."""
        if self.saved is not None and self.saved.note_changes():
            yield from wait(partial(self.saved.write, durable=durable))

    def send(self, request: Request, show: ShowText | None = None) -> StreamSteps[Event, Reply]:
        """Send the run's next request, within its budget. With `show`, the reply's text is streamed to it.

        Raises:
            OverBudget: The budget does not cover the request, so it was not sent.
        """
        model = self.options.model
        if self.options.settings:
            settings = dict(self.options.settings)
            request = replace(request, stop=as_stops(settings.pop("stop", None)), settings=settings)
        tokens_left = self.tokens_left()
        if tokens_left is None:
            return self.exchange(model, request, show)
        return self.meter.send_within(tokens_left, request, model.settings, partial(self.exchange, model, show=show))

    def exchange(self, model: ChatModel, request: Request, show: ShowText | None = None) -> StreamSteps[Event, Reply]:
        """Pass one request and its reply through the hooks, and add up the usage. Summaries come here too."""
        yield from self.events()
        if self._hooks("before_model"):
            request = yield from self._before_model(replace(request, model=model.name))
        request = self.last_sent = replace(request, run_id=self.lineage()[-1].state.id or None)
        is_held_back = bool(self._hooks("after_model"))  # The reader gets no text that a hook has yet to see.
        try:
            if show is None or is_held_back:
                reply = yield from cast("Steps[Reply]", send_request(model, request))
            else:
                reply = yield from relay(send_request(model, request, stream=True), show)
        except ModelError as error:
            self._spend(error.usage)
            raise
        self._spend(self.meter.usage_of(request, reply))
        if is_held_back:
            reply = yield from self._after_model(reply)
            if show is not None:
                yield from show(reply.text)
        if model is self.options.model:
            self.state.model = reply.model or model.name
        for notice in reply.notices:
            self.add_notice(notice)
        yield from self.events()
        return reply

    def before_tool(self, call: ToolCall) -> Steps[ToolCall]:
        """The call that the hooks want in place of the model's. It keeps its id and any `problem`."""
        changed = call
        for hook in self._hooks("before_tool"):
            changed = yield from self._call_hook(hook, deepcopy(changed), ToolCall)
        return replace(changed, id=call.id, problem=call.problem or changed.problem)

    def after_tool(self, call: ToolCall, result: ToolResult) -> Steps[ToolResult]:
        """The result that the hooks want the model to see. One that they replace loses its images too."""
        for hook in self._hooks("after_tool"):
            value = yield from call_function(partial(hook, call, result.text, self.options.context))
            if value is not None and (text := render(value)) != result.text:
                text = capped(text, self.options.max_result_chars)
                result = ToolResult(text, result.is_error, rejected=result.rejected)
        return result

    def _before_model(self, request: Request) -> Steps[Request]:
        changed = request
        for hook in self._hooks("before_model"):
            # A hook may change the list and the settings in place, and later requests must not inherit that.
            changed = replace(changed, messages=list(changed.messages), settings=dict(changed.settings))
            changed = yield from self._call_hook(hook, changed, Request)
        if changed.model not in ("", request.model):
            changed = replace(changed, settings={**changed.settings, "model": changed.model})
        # A provider sends its own copy of a reply in place of the text, so a changed message must lose that copy.
        originals = {id(message.provider_data): message for message in request.messages if message.provider_data}
        messages = [_without_stale_copy(each, originals.get(id(each.provider_data))) for each in changed.messages]
        return replace(changed, messages=messages, budget_limit=request.budget_limit)

    def _after_model(self, reply: Reply) -> Steps[Reply]:
        changed = reply
        for hook in self._hooks("after_model"):
            value = yield from self._call_hook(hook, changed, Reply, str)
            if isinstance(value, str):
                value = replace(changed, message=replace(changed.message, content=value))
            changed = value
        calls: dict[str, ToolCall] = {}
        for call in changed.tool_calls:  # Each needs an id of its own, for its verdict and its result.
            call_id = call.id if call.id and call.id not in calls else new_call_id()
            calls[call_id] = replace(call, id=call_id)
        message = _without_stale_copy(replace(changed.message, tool_calls=tuple(calls.values())), reply.message)
        return replace(reply, message=message)  # What it cost, and whether it was cut off, are still true.

    def _hooks(self, name: str) -> list[Callable[..., Any]]:
        return [getattr(hook, name) for hook in self.options.hooks if hasattr(hook, name)]

    def _call_hook(self, hook: Callable[..., Any], given: object, *kinds: type) -> Steps[Any]:
        """What the hook returns in place of `given`, which must be of one of the `kinds`, or else `given`."""
        value = yield from call_function(partial(hook, given, self.options.context))
        if value is None:
            return given
        if not isinstance(value, kinds):
            raise InputError(
                f"The hook {getattr(hook, '__qualname__', 'that was given')} returned a {type(value).__name__}. Return "
                f"a {kinds[0].__name__}, or None to change nothing. To end the run, raise Stop."
            )
        return value

    def _spend(self, usage: Usage) -> None:
        for scope in self.lineage():
            scope.state.usage += usage


def _without_stale_copy(message: Message, original: Message | None) -> Message:
    if original is None or (message.content, [*message.tool_calls]) == (original.content, [*original.tool_calls]):
        return message
    return replace(message, provider_data={})


class NestedTool(Tool):
    """A tool that takes one text and works on it with a model and tools of its own.

    It keeps its progress in its scope's state, so it can stop for approval or be killed, and go on in another process.

    Args:
        name: What the model calls it.
        description: When and how to use it.
        parameter: The name of its one parameter.
        meaning: What the model is told about that parameter.
        approve: Decides on its inner calls when it is called directly, outside an agent.

    Attributes:
        inner_tools: Gives the tools that it may call.
        keeps_order: Whether it must never overlap with the calls around it.
    """

    inner_tools: Callable[[], Iterable[Tool]]
    keeps_order = False

    def __init__(self, name: str, description: str, parameter: str, meaning: str, approve: Approve | None) -> None:
        def top_scope(task: str, context: Any) -> Scope:
            options = RunOptions(as_model(None), approve=approve or _refuse, context=context)
            return Scope(RunState(task), options, name=name)

        def call(context: Context[Any] = None, **arguments: str) -> str:
            return run_sync(self.perform(top_scope(arguments[parameter], context))).text

        async def acall(context: Context[Any] = None, **arguments: str) -> str:
            return (await run_async(self.perform(top_scope(arguments[parameter], context)))).text

        schema = {"properties": {parameter: {"type": "string", "description": meaning}}, "required": [parameter]}
        super().__init__(name, description, call, schema, async_function=acall)
        self.parameter = parameter

    def perform(self, scope: Scope) -> StreamSteps[Event, ToolResult]:
        """Start on `scope.state.task`, or go on from where that state stopped. Raises ToolError if it fails."""
        raise NotImplementedError

    @property
    def needs_context(self) -> bool:
        """Whether any tool that it may call needs a context."""
        return any(tool.needs_context for tool in reachable_tools([self]) if not isinstance(tool, NestedTool))


def unwrapped(tool: Tool) -> Tool:
    """The NestedTool that a tool only renames or guards, as `nc.tool(inner, name=...)` does, or else the tool."""
    if isinstance(tool.function, Tool) and tool.timeout is None and tool.parameters == tool.function.parameters:
        inner = unwrapped(tool.function)
        if isinstance(inner, NestedTool):
            return inner
    return tool


def reachable_tools(tools: Iterable[Tool]) -> Iterator[Tool]:
    """The tools, and those that they may call at any depth. Agents may call each other in a cycle."""
    waiting = list(tools)
    seen: set[int] = set()
    while waiting:
        tool = waiting.pop()
        if id(tool) not in seen:
            seen.add(id(tool))
            yield tool
            if isinstance(tool, NestedTool):
                waiting.extend(tool.inner_tools())
            elif isinstance(tool.function, Tool):
                waiting.append(tool.function)


def _refuse(call: ToolCall) -> bool:
    raise ToolError(
        f"{call.name} needs approval. Give the action or agent an approve=, or pass it to another agent's tools= "
        "as it is, without a timeout or a function around it."
    )
