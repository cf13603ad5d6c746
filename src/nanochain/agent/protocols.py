"""What the agent says to a model and how it reads the reply: with native tool calls, or in labelled text.

A protocol keeps the messages that it builds, so that each is encoded only once in a long run. Make a new one
after any change to the run's history other than adding turns.
"""

import ast
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic_core import from_json, to_json

from nanochain._core.tool_definition import tool_aliases
from nanochain.errors import InputError
from nanochain.memory.conversation import as_message
from nanochain.messages import Message, Request, ToolCall, new_call_id
from nanochain.models.output import OUTPUT_PROMPT, bracketed_length, unfenced
from nanochain.tools.tool import Tool

if TYPE_CHECKING:
    from nanochain.agent.run import RunState

Tools = Mapping[str, Tool]
History = Iterable[Message | Mapping[str, Any] | Sequence[str]]

# Each is plain text, never a template.
PROMPTS = {
    "system": "You are a helpful assistant.",
    "text_tools": "You can use these tools:",
    "text_format": (
        "You know only what the tools tell you. To use one, reply with exactly these three lines, then stop:\n"
        "Thought: what you need to find out or do\n"
        "Action: the name of one tool\n"
        "Action Input: the tool's input\n\n"
        "The tool's result comes back as an Observation. Once you have all that you need, reply:\n"
        "Thought: why you can answer now\n"
        "Final Answer: your answer to the Question"
    ),
    "text_retry": (
        'That reply had no action and no answer. Write "Action:" and "Action Input:" lines, or a "Final Answer:" line.'
    ),
    "text_call": (
        "A tool call written as text is not run. If you meant to use the tool, make a real tool call now. "
        "If that text is your answer, give it again."
    ),
    "cite": "In your answer, put a passage's number in square brackets after each fact from it, like [1].",
    "empty": "Your reply was empty. Use a tool or give your answer.",
    "calls_left": "Tool calls left:",
    "repeated": "You have now made this call three times with the same result. Do something else, or answer.",
    "denied": "The user did not approve this call, so it was not run. Do not try it again.",
    "denied_because": "This call was not approved, so it was not run. The reason:",
    "last_step": "No more tools can be used. Give your best final answer from what you have, and say what is missing.",
    "output": OUTPUT_PROMPT,
    "search_tools": "Find more tools. Use this when none of your tools fits; what it finds can be called at once.",
}

_UNPAIRED = "In history=, each tool call must be followed by its result, and each result must follow its call."
_NAME_WITHIN = 200  # A call written as JSON names its tool within this many characters.
_CALL_TAGS = re.compile(r"</?tool_calls?>")
_OPENING_LABELS = ("thought:", "action:", "final answer:", "**thought:", "**action:", "**final answer:")
_JSON_OPENINGS = ("{", "[", "<", "`")

# A label may be in any case, emphasised, numbered, or set as a heading or a list item.
_NAME = r"(?P<bold>\*\*|__|\*)?(?P<name>thought|action[ _]input|action|observation|final[ _]answer)(?: ?\d{1,3})?"
_COLON = r"(?(bold)(?:(?P=bold) ?[:：]|[:：](?P=bold)?)| ?[:：])"
_LABEL_OR_FENCE = re.compile(
    rf"^[ \t]{{0,8}}(?:(?P<fence>```+(?=[^`\n]*$))|(?:(?:\#{{1,6}}|[-*]|\d\.) )?{_NAME}{_COLON})", re.I | re.M
)
_LABEL_AFTER_SENTENCE = re.compile(r"(?<=[.!?。]) (?=(?:\*\*)?(?:Final Answer|Action):)")
_INPUT_ON_SAME_LINE = re.compile(r"[ ,](?=(?:\*\*)?Action Input:)")
_ESCAPE = re.compile(r"""\\(?:(?P<known>[\n\\'"abfnrtv0-7xNuU])|.)""")
_LEADING_FENCE = re.compile(r"(```++)[\w-]*[ \t]*\r?\n(.*?)\n[ \t]{0,8}\1", re.S)


def read_history(history: History | None) -> tuple[str, list[Message]]:
    """The text of the system messages in what a caller gave as `history=`, and its other messages."""
    if isinstance(history, str | Mapping) or not isinstance(history, Iterable | None):
        raise InputError("history= takes a list of Messages, of dicts in OpenAI's format, or of (role, text) pairs.")
    instructions = []
    messages = []
    unanswered: set[str | None] = set()
    for given in history or ():
        match given:
            case Message():
                message = given
            case Mapping():
                message = Message.from_dict(given)
            case (str(role), str(text)):
                message = Message("system", text) if role in ("system", "developer") else as_message(role, text)
            case _:
                raise InputError(f"history= takes Messages, dicts and (role, text) pairs, not {repr(given)[:80]}.")
        if message.role == "tool" and message.tool_call_id in unanswered:
            unanswered.remove(message.tool_call_id)
        elif message.role == "tool" or unanswered:
            raise InputError(_UNPAIRED)
        unanswered.update(call.id for call in message.tool_calls)
        if message.role in ("system", "developer"):  # Many chat templates take only one, at the start.
            instructions.append(message.content)
        elif message.role == "tool" or message.tool_calls or message.parts():  # Servers refuse an empty turn.
            messages.append(message)
    if unanswered:
        raise InputError(_UNPAIRED)
    return "\n\n".join(instructions), messages


class Reading(NamedTuple):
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

    def __init__(self, state: "RunState") -> None:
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
        parts = parse_labels(text)
        if parts.action is not None:
            return Reading(answer=text, resembles_call=parts.action in tools)
        return Reading(answer=parts.answer or text)

    def answer_start(self, beginning: str, tools: Tools) -> int | None:
        """Where the text to stream starts, or None until the beginning of the reply shows that."""
        text = beginning.lstrip()
        may_be_label = any(label.startswith(text[: len(label)].lower()) for label in _OPENING_LABELS)
        may_be_call = text.startswith(_JSON_OPENINGS) and (len(text) < _NAME_WITHIN or "name" in text[:_NAME_WITHIN])
        if not text or (tools and (may_be_label or may_be_call)):
            return None
        return len(beginning) - len(text)


class TextProtocol:
    """Lists the tools in the system prompt, and reads Thought, Action and Final Answer lines."""

    def __init__(self, state: "RunState", prompts: Mapping[str, str]) -> None:
        self._state = state
        self._prompts = prompts
        self._opening: list[Message] = []
        _append_as_text(self._opening, state.earlier)
        self._opening.append(Message("user", f"Question: {state.task}", attachments=state.attachments))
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
        listing = "\n".join([self._prompts["text_tools"], *map(_describe_tool, tools.values())]) if tools else ""
        system = "\n\n".join(part for part in (self._state.system, listing, self._prompts["text_format"]) if part)
        messages = [Message("system", system), *self._opening, *turns]

        # A server would also stop at this label inside an answer, so it is not sent where one may hold it.
        self._mentions_observation |= any("observation" in turn.content.lower() for turn in new_turns)
        stop_hint = [] if self._mentions_observation else ["\nObservation:"]
        from_tools = tuple(attachment for turn in self._state.turns for attachment in turn.attachments)
        return Request(messages, stop_hint=stop_hint, optional_attachments=from_tools)

    def read(self, reply: Message, tools: Tools) -> Reading:
        """Tell calls from an answer."""
        if reply.tool_calls:
            return Reading(turn=reply)
        text = reply.content.strip()
        if calls := calls_written_as_json(text, tools):
            return Reading(turn=Message("assistant", "", calls))
        parts = parse_labels(text)
        if parts.action is not None:
            return Reading(turn=Message("assistant", parts.thought or "", [call_for(parts, tools)]))
        if tools or parts.answer is not None or parts.thought is not None:
            return Reading(answer=parts.answer or "")
        return Reading(answer=text)

    def answer_start(self, beginning: str, tools: Tools) -> int | None:
        """Where the text to stream starts, or None until the beginning of the reply shows that."""
        for name, _, end in _labels(beginning):
            if name == "action":
                return None
            if name == "final answer":
                answer = beginning[end:].lstrip()
                if not answer.strip("*_"):  # The end of the label's own emphasis may be still to come.
                    return None
                return len(beginning) - len(answer)
        return None


CallProtocol = NativeProtocol | TextProtocol


def calls_written_as_json(text: str, tools: Tools) -> list[ToolCall]:
    """The calls that the whole text spells as JSON, as servers pass on a call format that they do not know."""
    if not (tools and text.startswith(_JSON_OPENINGS) and "name" in text[:_NAME_WITHIN]):
        return []
    names = {alias: name for name, alias in tool_aliases(tools).items()} | {name: name for name in tools}
    calls = []
    try:
        written = literal(unfenced(_CALL_TAGS.sub("", text)))
        for each in written if isinstance(written, list) else [written]:
            arguments = each.get("arguments", each.get("parameters"))
            if isinstance(arguments, str):
                arguments = literal(arguments or "{}")
            calls.append(ToolCall(new_call_id(), names[each["name"]], {**arguments}))
    except (ValueError, KeyError, TypeError):
        return []
    return calls


def _describe_tool(tool: Tool) -> str:
    properties = tool.parameters["properties"]
    if not properties:
        takes = "none"
    elif len(properties) == 1 and properties.get(_sole_parameter(tool)) == {"type": "string"}:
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


# Reading a Thought / Action / Final Answer reply, as models really write them


class LabelledReply(NamedTuple):
    """The labelled parts of a reply. It has an action or an answer, or neither."""

    thought: str | None = None
    action: str | None = None
    action_input: str | None = None
    answer: str | None = None


def parse_labels(text: str) -> LabelledReply:
    """The first Action or Final Answer outside a code fence decides. What follows an input is discarded."""
    if text.lstrip().startswith("```") and not any(_labels(text)):
        text = unfenced(text)
    for lines in (text, _LABEL_AFTER_SENTENCE.sub("\n", text)):  # Some models write every label on one line.
        for name, start, end in _labels(lines):
            if name == "final answer":
                return LabelledReply(_thought(lines[:start]), answer=lines[end:].strip())
            if name == "action":
                return LabelledReply(_thought(lines[:start]), *_action(lines[end:]))
    return LabelledReply(_thought(text))


def call_for(parts: LabelledReply, tools: Tools) -> ToolCall:
    """The call that a reply's Action and Action Input describe."""
    name = parts.action or ""
    if name not in tools:
        return ToolCall(new_call_id(), name)
    arguments = _arguments_for(tools[name], parts.action_input)
    if arguments is None:
        return ToolCall(new_call_id(), name, {}, "The Action Input must be one JSON object that names each argument.")
    return ToolCall(new_call_id(), name, arguments)


def goes_past_its_action(text: str) -> bool:
    """Whether a reply went on after its first action's input, so that a later cut cannot have shortened that."""
    names = [name for name, _, _ in _labels(text)]
    return "action" in names and "observation" in names[names.index("action") :]


def _labels(text: str) -> Iterator[tuple[str, int, int]]:
    """The name, start and end of each label outside code fences."""
    open_fence = ""
    for match in _LABEL_OR_FENCE.finditer(text):
        fence = match["fence"]
        if open_fence:
            if fence and len(fence) >= len(open_fence):
                open_fence = ""
        elif fence:
            open_fence = fence
        else:
            yield match["name"].lower().replace("_", " "), match.start(), match.end()


def _until_label(text: str) -> str:
    return next((text[:start] for _, start, _ in _labels(text)), text).strip()


def _thought(text: str) -> str | None:
    return next((_until_label(text[end:]) for name, _, end in _labels(text) if name == "thought"), None)


def _action(text: str) -> tuple[str, str | None]:
    """The tool's name and its input, from the text after an Action label."""
    first_line, _, rest = text.lstrip().partition("\n")
    first_line = _INPUT_ON_SAME_LINE.sub("\n", first_line, count=1)
    name, _, rest = f"{first_line}\n{rest}".partition("\n")
    name = name.strip(" \t\r`*\"'[],")
    label, _, end = next(_labels(rest), ("", 0, 0))
    return name, _action_input(rest[end:].strip()) if label == "action input" else None


def _action_input(text: str) -> str:
    """The input that the text begins with: a fenced block, an object that ends its line, or all up to a label."""
    if fenced := _LEADING_FENCE.match(text):
        return fenced[2].strip()
    length = bracketed_length(text)
    rest_of_line = text[length:].partition("\n")[0]
    if text.startswith("{") and length and not rest_of_line.strip():
        return text[:length]
    lines = _until_label(text).split("\n")
    if len(lines) > 1 and len(lines[-1]) > 2 and "Observation:".startswith(lines[-1].strip()):
        lines.pop()  # This is what is left of a stop sequence that the server applied late.
    return unfenced("\n".join(lines))


def literal(text: str) -> Any:
    """The value that JSON or a Python literal spells. Raises ValueError for anything else."""
    with suppress(ValueError, TypeError):
        return from_json(text, allow_inf_nan=False)
    # Python keeps the backslash of an unknown escape, as in 'C:\dir', but warns about it unless it is doubled.
    text = _ESCAPE.sub(lambda escape: escape[0] if escape["known"] else f"\\{escape[0]}", text)
    try:  # literal_eval reads constants, and runs nothing.
        return from_json(to_json(ast.literal_eval(text)), allow_inf_nan=False)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError, OverflowError):
        raise ValueError("not a literal") from None


def _sole_parameter(tool: Tool) -> str | None:
    """The parameter that a bare input is for, if there is only one that it could be."""
    names: list[str] = tool.parameters.get("required") or list(tool.parameters["properties"])
    return names[0] if len(names) == 1 else None


def _arguments_for(tool: Tool, given: str | None) -> dict[str, Any] | None:
    """An Action Input as the tool's arguments, or None if it cannot be."""
    properties = tool.parameters["properties"]
    sole = _sole_parameter(tool)
    if not given:
        return {}
    try:
        value = literal(given)
    except ValueError:
        value = given
    if sole is None:
        if isinstance(value, dict):
            return value
        return None if properties else {}

    wants_text = properties.get(sole, {}).get("type") == "string"
    if isinstance(value, dict):
        # One plain value is a try at naming the argument, rightly or wrongly. Anything else is the input itself.
        if wants_text:
            names_argument = len(value) == 1 and not isinstance(next(iter(value.values())), dict | list)
        else:
            names_argument = list(value) == [sole]
        if names_argument or len(properties) > 1:
            return value
    if wants_text and not isinstance(value, str):
        return {sole: given}
    return {sole: value}
