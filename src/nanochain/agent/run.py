"""What a run gives its caller: events on the way, and a `Run` at the end."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic_core import to_jsonable_python

from nanochain.messages import ToolCall, Usage
from nanochain.search.passage import Passage

StopReason = Literal["answer", "approval", "max_steps", "loop", "token_budget", "length", "error"]


@dataclass(frozen=True)
class Step:
    """One tool call, and what the model was told of it."""

    thought: str
    call: ToolCall
    observation: str
    is_error: bool = False

    def labelled(self) -> tuple[str, str, str, str]:
        return (
            f"Thought: {self.thought}",
            f"Action: {self.call.name}",
            f"Action Input: {json.dumps(self.call.arguments, ensure_ascii=False)}",
            f"Observation: {self.observation}",
        )


@dataclass(frozen=True)
class Run:
    text: str
    stop_reason: StopReason = "answer"
    parsed: Any = None
    steps: list[Step] = field(default_factory=list)
    citations: list[Passage] = field(default_factory=list)  # what index tools showed the model
    usage: Usage = field(default_factory=Usage)
    notices: list[str] = field(default_factory=list)  # such as that the history had to be shortened
    pending: list[ToolCall] = field(default_factory=list)  # the calls that wait for approval
    state: dict[str, Any] | None = field(default=None, repr=False)  # for `resume`

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True)
class Event:
    type: Literal["text", "tool_call", "tool_result", "notice", "done"]
    text: str = ""  # a piece of the model's text, or a notice
    call: ToolCall | None = None
    step: Step | None = None
    run: Run | None = None

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data, without the fields that this type of event does not use."""
        fields = {"type": self.type, "text": self.text, "call": self.call, "step": self.step, "run": self.run}
        data: dict[str, Any] = to_jsonable_python({name: value for name, value in fields.items() if value})
        return data
