"""A character played by a model, whose tools move the quest on."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from nanochain.agent.protocols import calls_written_as_json
from nanochain.errors import ContextOverflowError, InputError
from nanochain.messages import Message as ChatMessage
from nanochain.messages import ToolCall
from nanochain.models.chat import ChatModel, as_model
from nanochain.quests.actions import MessageAgentAction
from nanochain.quests.data import MaybeAsync, Player, PlayerAction, copied, settled, speech
from nanochain.quests.path import ActionResolver, AgentAction, checked_actions
from nanochain.tools.calls import MAX_RESULT_CHARS, capped, check_call, failed, render
from nanochain.tools.tool import Tool, tools_by_name

# Sent, and not stored, when the character speaks unasked: many servers need the last word to be a user's.
SPEAK_FIRST = "(The player is waiting. Go on with the scene.)"

logger = logging.getLogger("nanochain.quests")


@dataclass
class LlmContext:
    """What a prompt or a tool can see. Changes to `player` are saved with the turn."""

    player: Player
    player_actions: Sequence[PlayerAction]


@dataclass
class LlmToolParam:
    name: str
    schema: dict[str, Any]
    required: bool = True


@dataclass
class LlmToolResult:
    """What the quest does next, and what the model is told of its call."""

    agent_actions: Sequence[AgentAction] = ()
    model_feedback: str = "Done."


@dataclass
class LlmTool:
    """Something the character can do, while `available(ctx)` is true, by `action(ctx, params)`."""

    name: str
    description: str
    params: Sequence[LlmToolParam]
    available: Callable[[LlmContext], MaybeAsync[bool]]
    action: Callable[[LlmContext, dict[str, Any]], MaybeAsync[LlmToolResult | AgentAction]]
    strict: bool = False


class LlmActionResolver(ActionResolver):
    """Asks the model once a tick. Its text goes to the player, and then its tools' actions run."""

    def __init__(
        self,
        system_prompt: str | Callable[[LlmContext], MaybeAsync[str]],
        agent_actions: Iterable[LlmTool] = (),
        *,
        model: ChatModel | str | None = None,
        name: str | None = None,
        icon_url: str | None = None,
        preload_messages: Iterable[Mapping[str, Any]] | None = None,
        max_convo_length: int = 50,
    ) -> None:
        if not isinstance(system_prompt, str) and not callable(system_prompt):
            raise InputError("system_prompt must be a string, or a function of the context that gives one.")
        if not isinstance(max_convo_length, int) or max_convo_length < 1:
            raise InputError(f"max_convo_length is {max_convo_length!r}. Give a number of messages, 1 or more.")
        self.system_prompt, self.model = system_prompt, as_model(model)
        self.name, self.icon_url = name, icon_url
        self.agent_actions = list(agent_actions)
        self.max_convo_length = max_convo_length
        self._preloaded = [_restored(message) for message in preload_messages or ()]
        self._tools = tools_by_name(map(_as_tool, self.agent_actions))
        self._specs = {spec.name: spec for spec in self.agent_actions}

    async def tick(self, player: Player, player_actions: Sequence[PlayerAction]) -> Sequence[AgentAction]:
        context = LlmContext(player, player_actions)
        state = player.path_states.setdefault(player.current_path, {})
        history = list(map(_restored, state["messages"]) if "messages" in state else self._preloaded)
        history += [ChatMessage("user", text) for text in speech(player_actions)]
        offered = {name: tool for name, tool in self._tools.items() if await self._available(name, context)}
        history = await self._ask(context, _latest(history, self.max_convo_length), offered)

        reply = history[-1]
        actions: list[AgentAction] = []
        if reply.content.strip():
            actions.append(MessageAgentAction(reply.content.strip(), self.name, self.icon_url))
        for call in reply.tool_calls:
            result = await self._run(call, context, offered)
            actions += result.agent_actions
            feedback = capped(render(result.model_feedback), MAX_RESULT_CHARS)
            history.append(ChatMessage("tool", feedback, tool_call_id=call.id))
        state["messages"] = [message.to_dict() for message in _latest(history, self.max_convo_length)]
        return actions

    async def _available(self, name: str, context: LlmContext) -> bool:
        return bool(await settled(self._specs[name].available(context)))

    async def _ask(
        self, context: LlmContext, history: list[ChatMessage], offered: dict[str, Tool]
    ) -> list[ChatMessage]:
        """The history and the model's reply. One that overflows the model is halved until it fits."""
        prompt = self.system_prompt
        system = ChatMessage("system", prompt if isinstance(prompt, str) else await settled(prompt(context)))
        while True:
            unasked = not history or history[-1].role not in ("user", "tool")
            cue = [ChatMessage("user", SPEAK_FIRST)] if unasked else []
            try:
                reply = await self.model.acomplete([system, *history, *cue], tools=list(offered.values()))
            except ContextOverflowError:
                if len(history) <= 1:
                    raise
                logger.warning("The history of player %r overflows the model: halving it.", context.player.id)
                history = _latest(history, len(history) // 2)
            else:
                return [*history, _with_written_call(reply.message, self._tools)]

    async def _run(self, call: ToolCall, context: LlmContext, offered: dict[str, Tool]) -> LlmToolResult:
        if call.name in self._tools and not (call.name in offered and await self._available(call.name, context)):
            return LlmToolResult((), failed(f"{call.name} is not available now.").text)
        if problem := check_call(call, offered):
            return LlmToolResult((), failed(problem).text)
        _, params = offered[call.name].check(call.arguments)
        returned: Any = await settled(self._specs[call.name].action(context, copied(params)))
        result = returned if isinstance(returned, LlmToolResult) else LlmToolResult([returned])
        return replace(result, agent_actions=checked_actions(result.agent_actions, f"Tool {call.name!r}"))


def _as_tool(spec: LlmTool) -> Tool:
    """The `Tool` that describes `spec` to the model and validates its calls."""
    if not isinstance(spec, LlmTool):
        raise InputError(f"agent_actions takes LlmTool objects, not a {type(spec).__name__}.")
    if not callable(spec.available) or not callable(spec.action):
        raise InputError(f"Tool {spec.name!r} needs two functions: available(ctx) and action(ctx, params).")
    properties = {param.name: _checked_schema(param, spec.name) for param in spec.params}
    if len(properties) < len(spec.params):
        raise InputError(f"Tool {spec.name!r} has two parameters of the same name. Rename one.")
    required = [param.name for param in spec.params if param.required]
    schema = {"properties": properties, "required": required, "additionalProperties": False}
    return Tool(spec.name, spec.description, spec.action, schema, strict=spec.strict)


def _checked_schema(param: LlmToolParam, tool_name: str) -> dict[str, Any]:
    from jsonschema import Draft202012Validator, SchemaError

    try:
        Draft202012Validator.check_schema(param.schema)
    except SchemaError as error:
        raise InputError(
            f"Parameter {param.name!r} of tool {tool_name!r} is not a JSON Schema: {error.message}. "
            'Give one such as {"type": "string"}.'
        ) from None
    return param.schema


def _restored(saved: Mapping[str, Any]) -> ChatMessage:
    message = ChatMessage.from_dict(saved)
    if message.role == "tool" and not message.tool_call_id:
        # longchain saved results without their calls, and servers refuse those.
        return ChatMessage("user", f"(What happened: {message.content})")
    return message


def _latest(history: list[ChatMessage], count: int) -> list[ChatMessage]:
    """At most `count` messages from the end. Results go when their call goes."""
    start = max(0, len(history) - count)
    while start < len(history) and history[start].role == "tool":
        start += 1
    return history[start:]


def _with_written_call(reply: ChatMessage, tools: Mapping[str, Tool]) -> ChatMessage:
    """Some models write a call as their whole text. It is run, and not shown to the player."""
    calls = [] if reply.tool_calls else calls_written_as_json(reply.content.strip(), tools)
    return ChatMessage("assistant", "", tuple(calls)) if calls else reply
