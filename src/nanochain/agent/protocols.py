"""The two ways to put a run to a model and read its reply: native tool calls, and labelled text.

A protocol keeps the messages that it builds, so that each is encoded only once in a long run. Make a new one
after any change to the run's history other than adding turns.
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from nanochain._core.tool_definition import tool_aliases
from nanochain.agent.labels import Parts, arguments_for, labels, literal, parse, sole_parameter
from nanochain.agent.state import RunState
from nanochain.messages import Message, Request, ToolCall, new_call_id
from nanochain.models.output import unfenced
from nanochain.tools.tool import Tool

Tools = Mapping[str, Tool]

_NAME_WITHIN = 200  # A call written as JSON names its tool within this many characters.
_CALL_TAGS = re.compile(r"</?tool_calls?>")
_OPENING_LABELS = ("thought:", "action:", "final answer:", "**thought:", "**action:", "**final answer:")
_JSON_OPENINGS = ("{", "[", "<", "`")


@dataclass(frozen=True, slots=True)
class Reading:
    """What a reply amounts to. With neither a turn nor an answer, it is unusable.

    Attributes:
        turn: An assistant message with the calls to run.
        answer: The answer's text.
        resembles_call: The answer is a tool call written as text. It may be an example, so it is never run.
    """

    turn: Message | None = None
    answer: str = ""
    resembles_call: bool = False


class NativeProtocol:
    """Offers the tools in the request, and runs only the calls that the server reports as calls."""

    def __init__(self, state: RunState) -> None:
        self._state = state
        self._opening = [*state.earlier, Message("user", state.task, attachments=state.attachments)]
        if state.system:
            self._opening.insert(0, Message("system", state.system))

    def request(self, tools: Tools, extra: Sequence[Message] = ()) -> Request:
        """The request for the next reply, with any `extra` messages at its end."""
        return Request([*self._opening, *self._state.turns, *extra], list(tools.values()))

    def read(self, reply: Message, tools: Tools) -> Reading:
        """Tell calls from an answer."""
        if reply.tool_calls:
            return Reading(turn=reply)
        text = reply.content.strip()
        if calls_written_as_json(text, tools):
            return Reading(answer=text, resembles_call=True)
        if not tools or not text[:20].lower().startswith(_OPENING_LABELS):
            return Reading(answer=text)
        parts = parse(text)
        if parts.action is not None:
            return Reading(answer=text, resembles_call=parts.action in tools)
        return Reading(answer=parts.answer or "")

    def answer_start(self, beginning: str, tools: Tools) -> int | None:
        """Where the text to stream starts, or None until the beginning of the reply shows that."""
        text = beginning.lstrip()
        if not text:
            return None
        if tools:
            if any(label.startswith(text[: len(label)].lower()) for label in _OPENING_LABELS):
                return None
            if text.startswith(_JSON_OPENINGS) and (len(text) < _NAME_WITHIN or "name" in text[:_NAME_WITHIN]):
                return None
        return len(beginning) - len(text)


class TextProtocol:
    """Lists the tools in the system prompt, and reads Thought, Action and Final Answer lines."""

    def __init__(self, state: RunState, prompts: Mapping[str, str]) -> None:
        self._state = state
        self._prompts = prompts
        self._opening = [*state.earlier, Message("user", f"Question: {state.task}", attachments=state.attachments)]
        self._system_messages: dict[tuple[str, ...], Message] = {}  # by the names of the tools on offer
        self._turns: list[Message] = []
        self._turns_converted = 0
        self._mentions_observation = "observation" in f"{state.system} {state.task}".lower()

    def request(self, tools: Tools, extra: Sequence[Message] = ()) -> Request:
        """The request for the next reply, with any `extra` messages at its end."""
        new_turns = self._state.turns[self._turns_converted :]
        self._turns_converted += len(new_turns)
        _append_as_text(self._turns, new_turns)
        turns = list(self._turns)
        _append_as_text(turns, extra)
        messages = [self._system_message(tools), *self._opening, *turns]

        # A server would also stop at this label inside an answer, so it is not sent where one may hold it.
        self._mentions_observation |= any("observation" in turn.content.lower() for turn in new_turns)
        if self._mentions_observation:
            return Request(messages)
        return Request(messages, stop_hint=["\nObservation:"])

    def read(self, reply: Message, tools: Tools) -> Reading:
        """Tell calls from an answer."""
        if reply.tool_calls:
            return Reading(turn=reply)
        text = reply.content.strip()
        calls = calls_written_as_json(text, tools)
        if calls:
            return Reading(turn=Message("assistant", "", calls))
        parts = parse(text)
        if parts.action is not None:
            return Reading(turn=Message("assistant", parts.thought or "", [call_for(parts, tools)]))
        if tools or parts.answer is not None or parts.thought is not None:
            return Reading(answer=parts.answer or "")
        return Reading(answer=text)

    def answer_start(self, beginning: str, tools: Tools) -> int | None:
        """Where the text to stream starts, or None until the beginning of the reply shows that."""
        for name, _, end in labels(beginning):
            if name == "action":
                return None
            if name == "final answer":
                answer = beginning[end:].lstrip()
                if not answer.strip("*_"):  # The end of the label's own emphasis may be still to come.
                    return None
                return len(beginning) - len(answer)
        return None

    def _system_message(self, tools: Tools) -> Message:
        names = tuple(tools)
        if names not in self._system_messages:
            parts = [self._state.system]
            if tools:
                parts.append("\n".join([self._prompts["text_tools"], *map(_describe_tool, tools.values())]))
            parts.append(self._prompts["text_format"])
            self._system_messages[names] = Message("system", "\n\n".join(part for part in parts if part))
        return self._system_messages[names]


Protocol = NativeProtocol | TextProtocol


def call_for(parts: Parts, tools: Tools) -> ToolCall:
    """The call that a reply's Action and Action Input describe."""
    name = parts.action or ""
    if name not in tools:
        return ToolCall(new_call_id(), name)
    arguments = arguments_for(tools[name], parts.action_input)
    if arguments is None:
        return ToolCall(new_call_id(), name, {}, "The Action Input must be one JSON object that names each argument.")
    return ToolCall(new_call_id(), name, arguments)


def calls_written_as_json(text: str, tools: Tools) -> list[ToolCall]:
    """The calls that the whole text spells as JSON, as servers pass on a call format that they do not know."""
    if not (tools and text.startswith(_JSON_OPENINGS) and "name" in text[:_NAME_WITHIN]):
        return []
    names = {alias: name for name, alias in tool_aliases(tools).items()} | {name: name for name in tools}
    calls = []
    try:
        written = literal(unfenced(_CALL_TAGS.sub("", text)))
        if not isinstance(written, list):
            written = [written]
        for each in written:
            name = names[each["name"]]
            arguments = each.get("arguments", each.get("parameters"))
            if isinstance(arguments, str):
                arguments = literal(arguments or "{}")
            calls.append(ToolCall(new_call_id(), name, {**arguments}))
    except (ValueError, KeyError, TypeError):
        return []
    return calls


def _describe_tool(tool: Tool) -> str:
    properties = tool.parameters["properties"]
    if not properties:
        takes = "none"
    elif len(properties) == 1 and properties.get(sole_parameter(tool)) == {"type": "string"}:
        takes = "plain text"
    else:
        schema = {key: value for key, value in tool.parameters.items() if key != "additionalProperties"}
        takes = f"a JSON object that fits {json.dumps(schema, ensure_ascii=False)}"
    return f"{tool.name} : {tool.description}\n  Input: {takes}"


def _append_as_text(messages: list[Message], turns: Sequence[Message]) -> None:
    """Write each call and its result as an assistant and a user message, which many chat templates must alternate."""
    asking = Message("assistant")
    for turn in turns:
        if turn.tool_calls:
            asking = turn
        elif turn.role == "tool":
            call = next(call for call in asking.tool_calls if call.id == turn.tool_call_id)
            action = f"Action: {call.name}\nAction Input: {json.dumps(call.arguments, ensure_ascii=False)}"
            if asking.content:
                action = f"Thought: {asking.content}\n{action}"
            messages.append(Message("assistant", action))
            messages.append(Message("user", f"Observation: {turn.content}", attachments=turn.attachments))
        elif turn.role == "user" and messages and messages[-1].role == "user":
            messages[-1] = replace(messages[-1], content=f"{messages[-1].content}\n\n{turn.content}")
        else:
            messages.append(turn)
