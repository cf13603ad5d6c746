"""A character played by a model, whose tools move the quest on."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from nanochain._core.effects import StreamSteps, run_async
from nanochain.agent.protocols import calls_written_as_json
from nanochain.errors import ContextOverflowError, InputError
from nanochain.messages import Message as ChatMessage
from nanochain.messages import Reply, ToolCall
from nanochain.models.budget import fit_context
from nanochain.models.chat import ModelLike, as_model, get_reply
from nanochain.quests.data import MaybeAsync, Player, PlayerAction, settled, speech
from nanochain.quests.paths import ActionResolver, AgentAction, MessageAgentAction, checked_actions
from nanochain.tools.calls import MAX_RESULT_CHARS, capped, failed, precheck_call, render
from nanochain.tools.tool import Tool, describe_failure, tools_by_name

# Sent, and not stored, when the character speaks unasked: many servers need the last word to be a user's.
SPEAK_FIRST = "(The player is waiting. Go on with the scene.)"
CALL_PROPERLY = "(You wrote a tool call as text, so nothing happened. Call the tool, or answer the player in words.)"

logger = logging.getLogger("nanochain.quests")


@dataclass
class LlmContext:
    """What a prompt or a tool can see.

    Attributes:
        player: Whose turn it is. Changes to it are saved with the turn.
        player_actions: What they did.
    """

    player: Player
    player_actions: Sequence[PlayerAction]


@dataclass
class LlmToolParam:
    """One argument of a tool.

    Attributes:
        name: Its key in `params`.
        schema: The JSON Schema of its value.
        required: Whether the model must give it.
    """

    name: str
    schema: dict[str, Any]
    required: bool = True


@dataclass
class LlmToolResult:
    """The outcome of a tool.

    Attributes:
        agent_actions: What the quest does next.
        model_feedback: What the model is told of its call.
    """

    agent_actions: Sequence[AgentAction] = ()
    model_feedback: str = "Done."


@dataclass
class LlmTool:
    """Something that a character can do.

    Attributes:
        name: What the model calls it.
        description: When to call it.
        params: Its arguments.
        available: Takes the `LlmContext`, and says whether the tool may be called now.
        action: Takes the `LlmContext` and the arguments, and returns an action or an `LlmToolResult`.
        strict: Whether the server should enforce the schema too.
    """

    name: str
    description: str
    params: Sequence[LlmToolParam]
    available: Callable[[LlmContext], MaybeAsync[bool]]
    action: Callable[[LlmContext, dict[str, Any]], MaybeAsync[LlmToolResult | AgentAction]]
    strict: bool = False


class LlmActionResolver(ActionResolver):
    """Asks the model once a tick. Its text goes to the player, and then its tools' actions run.

    Args:
        system_prompt: A string, or a function of the `LlmContext` that is called on every tick.
        agent_actions: The character's tools.
        model: The model, or its name.
        name: The character's name, shown with its messages.
        icon_url: The URL of its picture.
        preload_messages: The history to begin with, as {"role": ..., "content": ...} dicts.
        max_convo_length: How many of the latest messages the history keeps.
    """

    def __init__(
        self,
        system_prompt: str | Callable[[LlmContext], MaybeAsync[str]],
        agent_actions: Iterable[LlmTool] = (),
        *,
        model: ModelLike = None,
        name: str | None = None,
        icon_url: str | None = None,
        preload_messages: Iterable[Mapping[str, Any]] | None = None,
        max_convo_length: int = 50,
    ) -> None:
        if not isinstance(system_prompt, str) and not callable(system_prompt):
            raise InputError("system_prompt must be a string, or a function of the context that gives one.")
        if not isinstance(max_convo_length, int) or max_convo_length < 1:
            raise InputError(f"max_convo_length is {max_convo_length!r}. Give a number of messages, 1 or more.")
        self.system_prompt = system_prompt
        self.model = as_model(model)
        self.name = name
        self.icon_url = icon_url
        self.agent_actions = list(agent_actions)
        self.max_convo_length = max_convo_length
        self._preloaded = [_restored(message) for message in preload_messages or ()]
        self._tools = tools_by_name(map(_as_tool, self.agent_actions))
        self._specs = {spec.name: spec for spec in self.agent_actions}

    async def tick(self, player: Player, player_actions: Sequence[PlayerAction]) -> Sequence[AgentAction]:
        context = LlmContext(player, player_actions)
        state = player.path_states.setdefault(player.current_path, {})
        history = list(self._preloaded)
        if "messages" in state:
            history = [_restored(message) for message in state["messages"]]
        history += [ChatMessage("user", text) for text in speech(player_actions)]
        offered = {name: tool for name, tool in self._tools.items() if await self._available(name, context)}
        history = _latest(history, self.max_convo_length)
        reply = await self._ask(context, history, offered)
        history.append(reply)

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

    async def _ask(self, context: LlmContext, history: list[ChatMessage], offered: dict[str, Tool]) -> ChatMessage:
        """Return the model's reply. If `history` overflows the model, it is halved in place until it fits."""
        prompt = self.system_prompt
        if not isinstance(prompt, str):
            prompt = await settled(prompt(context))
        system = ChatMessage("system", prompt)
        correction: list[ChatMessage] = []

        def attempt() -> StreamSteps[str, Reply]:
            messages = [system, *history]
            if messages[-1].role not in ("user", "tool"):
                messages.append(ChatMessage("user", SPEAK_FIRST))
            return get_reply(self.model, messages + correction, tools=list(offered.values()))

        def halve(error: ContextOverflowError) -> bool:
            if len(history) <= 1:
                return False
            logger.warning("The history of player %r overflows the model: halving it.", context.player.id)
            history[:] = _latest(history, len(history) // 2)
            return True

        def drop_tools() -> bool:
            had_tools = bool(offered)
            logger.warning("The model %s refuses tools, so this character can only talk.", self.model.name)
            offered.clear()
            return had_tools

        reply = await run_async(fit_context(attempt, halve, drop_tools))
        if not reply.tool_calls and calls_written_as_json(reply.text.strip(), self._tools):
            # Text is never run, since a player can make a model repeat anything. Ask once for a real call.
            correction = [reply.message, ChatMessage("user", CALL_PROPERLY)]
            reply = await run_async(fit_context(attempt, halve, drop_tools))
        return reply.message

    async def _run(self, call: ToolCall, context: LlmContext, offered: dict[str, Tool]) -> LlmToolResult:
        if call.name in self._tools and not (call.name in offered and await self._available(call.name, context)):
            return _refused(f"{call.name} is not available now.")
        problem = precheck_call(call, offered)
        if problem is not None:
            return _refused(problem)
        try:
            params = offered[call.name].validate(deepcopy(call.arguments))
        except InputError as error:
            return _refused(describe_failure(error))

        result: Any = await settled(self._specs[call.name].action(context, params))
        if not isinstance(result, LlmToolResult):
            result = LlmToolResult([result])
        actions = checked_actions(result.agent_actions, f"Tool {call.name!r}")
        return LlmToolResult(actions, result.model_feedback)


def _refused(reason: str) -> LlmToolResult:
    return LlmToolResult((), failed(reason).text)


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
