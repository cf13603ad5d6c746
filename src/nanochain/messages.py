"""Requests and replies as plain data, the same for every provider."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Protocol, Self

from nanochain.errors import InputError

ROLES = ("system", "developer", "user", "assistant", "tool")


class ToolSpec(Protocol):
    """What a model is told about a tool."""

    name: str

    def definition(self) -> dict[str, Any]:
        """The tool's name, description and JSON Schema."""


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str
    name: str
    arguments: dict[str, Any] = field(default_factory=dict)
    problem: str | None = None  # why the model's arguments could not be read


@dataclass(frozen=True, slots=True)
class Message:
    role: str
    content: str = ""
    tool_calls: Sequence[ToolCall] = ()
    tool_call_id: str | None = None
    provider_data: dict[str, Any] = field(default_factory=dict, repr=False)  # opaque, such as reasoning

    def __post_init__(self) -> None:
        if self.role not in ROLES or not isinstance(self.content, str):
            raise InputError(f"A message needs text as its content, and one of the roles {', '.join(ROLES)}.")

    def to_dict(self) -> dict[str, Any]:
        data: dict[str, Any] = {"role": self.role, "content": self.content}
        optional = {
            "tool_calls": [asdict(call) for call in self.tool_calls],
            "tool_call_id": self.tool_call_id,
            "provider_data": self.provider_data,
        }
        return data | {key: value for key, value in optional.items() if value}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """Read what `to_dict` gave, or a message of text in OpenAI's chat format."""
        try:
            calls = tuple(map(_call_from, data.get("tool_calls") or ()))
            content = (data.get("content") if calls else data["content"]) or ""
            content = "\n".join(part["text"] for part in content) if isinstance(content, list) else content
            return cls(data["role"], content, calls, data.get("tool_call_id"), data.get("provider_data", {}))
        except (AttributeError, KeyError, TypeError, json.JSONDecodeError):
            raise InputError(
                'A message is a Message, a {"role": ..., "content": ...} dict, or what Message.to_dict() gave.'
            ) from None


def _call_from(data: Mapping[str, Any]) -> ToolCall:
    if function := data.get("function"):
        return ToolCall(data["id"], function["name"], json.loads(function["arguments"] or "{}"))
    return ToolCall(**data)


Prompt = str | Sequence[Message | Mapping[str, Any]]


def as_messages(prompt: Prompt) -> list[Message]:
    if isinstance(prompt, str):
        return [Message("user", prompt)]
    if not isinstance(prompt, Sequence) or len(prompt) == 0:
        raise InputError("The prompt must be a string, or a list of one or more messages.")
    messages: Sequence[Any] = prompt
    return [each if isinstance(each, Message) else Message.from_dict(each) for each in messages]


@dataclass(frozen=True, slots=True)
class Usage:
    input_tokens: int = 0
    output_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(self.input_tokens + other.input_tokens, self.output_tokens + other.output_tokens)


@dataclass(frozen=True, slots=True)
class Request:
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    output_schema: dict[str, Any] | None = None
    stop: Sequence[str] = ()
    stop_hint: Sequence[str] = ()  # saves tokens where the server applies it; the reply is not cut here


@dataclass(frozen=True, slots=True)
class Reply:
    message: Message
    usage: Usage = Usage()
    finish_reason: str = "stop"  # or tool_calls, length, content_filter
    parsed: Any = None

    @property
    def text(self) -> str:
        return self.message.content

    @property
    def tool_calls(self) -> list[ToolCall]:
        return list(self.message.tool_calls)

    @property
    def is_empty(self) -> bool:
        return not (self.text.strip() or self.message.tool_calls)

    @property
    def cut_off(self) -> bool:
        return self.finish_reason in ("length", "content_filter")

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True)
class Call:
    """One exchange with a model, as `on_call` sees it."""

    request: dict[str, Any]  # the body as sent
    response: dict[str, Any] | None  # the body as received, joined up if it was streamed
    reply: Reply | None
    duration: float
    cached: bool = False
    error: Exception | None = None

    @property
    def usage(self) -> Usage:
        return self.reply.usage if self.reply else Usage()
