"""The two ways to put one history to a model and read its reply: native tool calls, and labelled text."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from nanochain._core.tool_names import tool_aliases
from nanochain.agent.labels import Parts, arguments_for, labels, literal, parse, sole_parameter
from nanochain.messages import Message, Request, ToolCall, new_call_id
from nanochain.models.output import unfenced
from nanochain.tools.tool import Tool

Tools = Mapping[str, Tool]
_NAME_WITHIN = 200  # A call written as text names its tool this early.
_CALL_TAGS = re.compile(r"</?tool_calls?>")
_OPENING_LABELS = tuple(f"{bold}{label}" for label in ("thought:", "action:", "final answer:") for bold in ("", "**"))
_JSON_OPENINGS = ("{", "[", "<", "`")


@dataclass(frozen=True)
class Protocol:
    is_text: bool
    prompts: Mapping[str, str]

    def request(self, system: str, earlier: list[Message], task: str, turns: list[Message], tools: Tools) -> Request:
        if not self.is_text:
            opening = [Message("system", system)] if system else []
            return Request([*opening, *earlier, Message("user", task), *turns], list(tools.values()))
        listing = "\n".join([self.prompts["text_tools"], *map(_listed, tools.values())]) if tools else ""
        rules = "\n\n".join(filter(None, [system, listing, self.prompts["text_format"]]))
        messages = [Message("system", rules), *earlier, Message("user", f"Question: {task}"), *_as_text(turns)]
        # A server would also stop at this label inside an answer, so it is not sent where one may hold it.
        mentioned = any("observation" in text.lower() for text in [system, task, *(turn.content for turn in turns)])
        return Request(messages, stop_hint=() if mentioned else ["\nObservation:"])

    def read(self, reply: Message, tools: Tools) -> Message | str | None:
        """A message with tool calls, or the answer, or None if the reply is neither."""
        text = reply.content.strip()
        if reply.tool_calls:
            return reply
        if calls := calls_written_as_json(text, tools):
            return Message("assistant", "", calls)
        if not self.is_text and not (tools and text[:20].lower().startswith(_OPENING_LABELS)):
            return text or None
        parts = parse(text)
        if parts.action is not None and (self.is_text or parts.action in tools):
            return Message("assistant", parts.thought or "", [call_for(parts, tools)])
        if parts.answer is not None or parts.thought is not None:
            return parts.answer or None
        return None if self.is_text and tools else text or None

    def answer_start(self, beginning: str, has_tools: bool) -> int | None:
        """Where the text to stream starts, once the beginning of a reply shows it."""
        if self.is_text:
            deciding = (label for label in labels(beginning) if label[0] in ("action", "final answer"))
            name, _, end = next(deciding, ("", 0, 0))
            answer = beginning[end:].lstrip()
            return len(beginning) - len(answer) if name == "final answer" and answer.strip("*_") else None
        start = beginning.lstrip()
        labelled = any(each.startswith(start[: len(each)].lower()) for each in _OPENING_LABELS)
        a_call = start.startswith(_JSON_OPENINGS) and (len(start) < _NAME_WITHIN or "name" in start[:_NAME_WITHIN])
        return None if not start or (has_tools and (labelled or a_call)) else len(beginning) - len(start)


def call_for(parts: Parts, tools: Tools) -> ToolCall:
    name = parts.action or ""
    arguments = arguments_for(tools[name], parts.action_input) if name in tools else {}
    problem = "The Action Input must be one JSON object that names each argument." if arguments is None else None
    return ToolCall(new_call_id(), name, arguments or {}, problem)


def _listed(tool: Tool) -> str:
    properties = tool.parameters["properties"]
    if len(properties) == 1 and properties.get(sole_parameter(tool)) == {"type": "string"}:
        takes = "plain text"
    else:
        schema = {key: value for key, value in tool.parameters.items() if key != "additionalProperties"}
        takes = f"a JSON object that fits {json.dumps(schema, ensure_ascii=False)}" if properties else "none"
    return f"{tool.name} : {tool.description}\n  Input: {takes}"


def _as_text(turns: list[Message]) -> list[Message]:
    """Each call and its result as an assistant and a user message. Many chat templates need those to alternate."""
    calls = {call.id: (turn.content, call) for turn in turns for call in turn.tool_calls}
    messages: list[Message] = []
    for turn in turns:
        if turn.tool_call_id in calls:
            thought, call = calls[turn.tool_call_id]
            action = f"Action: {call.name}\nAction Input: {json.dumps(call.arguments, ensure_ascii=False)}"
            messages.append(Message("assistant", f"Thought: {thought}\n{action}" if thought else action))
            messages.append(Message("user", f"Observation: {turn.content}"))
        elif turn.role == "user" and messages and messages[-1].role == "user":
            messages[-1] = replace(turn, content=f"{messages[-1].content}\n\n{turn.content}")
        elif not turn.tool_calls:
            messages.append(turn)
    return messages


def calls_written_as_json(text: str, tools: Tools) -> list[ToolCall]:
    """Servers that do not know a model's call format pass its calls on as text."""
    if not (tools and text.startswith(_JSON_OPENINGS) and "name" in text[:_NAME_WITHIN]):
        return []
    names = {alias: name for name, alias in tool_aliases(tools).items()} | {name: name for name in tools}
    with suppress(ValueError, KeyError, TypeError):
        written = literal(unfenced(_CALL_TAGS.sub("", text)))
        calls = []
        for each in written if isinstance(written, list) else [written]:
            name = names[each["name"]]
            arguments = each["arguments"] if "arguments" in each else each["parameters"]
            arguments = literal(arguments or "{}") if isinstance(arguments, str) else arguments
            calls.append(ToolCall(new_call_id(), name, {**arguments}))
        return calls
    return []
