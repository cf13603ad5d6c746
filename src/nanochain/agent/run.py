"""What a run gives its caller: events on the way, and a `Run` at the end."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from html import escape
from typing import Any, Generic, Literal

from pydantic_core import to_jsonable_python

from nanochain.errors import printable
from nanochain.messages import Attachment, Parsed, ToolCall, Usage
from nanochain.search.passage import Passage
from nanochain.text.cleaning import clean_text

StopReason = Literal["answer", "approval", "max_steps", "loop", "token_budget", "length", "error"]

_REPR_CHARS = 200


@dataclass(frozen=True)
class Step:
    """One tool call and its result.

    Attributes:
        thought: The text that the model wrote beside the call.
        call: The call.
        observation: The result, as the model was sent it.
        is_error: Whether the call failed, was invalid or was denied.
        attachments: The images and PDFs that the tool returned.
        steps: If the tool is an agent or an action, the steps that it took.
    """

    thought: str
    call: ToolCall
    observation: str
    is_error: bool = False
    attachments: tuple[Attachment, ...] = field(default=(), repr=False)
    steps: "tuple[Step, ...]" = field(default=(), repr=False)

    def labelled(self) -> tuple[str, str, str, str]:
        """The step as its Thought, Action, Action Input and Observation lines."""
        return (
            f"Thought: {self.thought}",
            f"Action: {self.call.name}",
            f"Action Input: {json.dumps(self.call.arguments, ensure_ascii=False)}",
            f"Observation: {self.observation}",
        )


@dataclass(frozen=True, repr=False)
class Run(Generic[Parsed]):
    """The result of an agent's run. `str(run)` is its text, without terminal control characters.

    Attributes:
        text: The answer. If the run stopped short of one, the text begins by saying why.
        stop_reason: "answer", "approval", "max_steps", "loop", "token_budget", "length" or "error".
        parsed: The validated answer if `output=` was given and the model gave one, or else None.
        steps: Every tool call and its result, in order.
        citations: The passages that the answer cites. Its mark [1] stands for the first.
        usage: The tokens and cost, including those of sub-agents, actions and the memory's summaries.
        notices: What was changed to get this answer, such as a shortened history or a fallback model.
        pending: The calls that wait for approval.
        state: JSON data for `resume`, after a stop for approval or an error. Keep it on the server.
        id: Names a run that waits for approval. An agent with `store=` can resume it by this id.
        answer: The model's own words, without the reason for stopping. It may be empty.
        model: The name of the model that gave the last reply.
        passages: Every passage that the model was shown, cited or not.
    """

    text: str
    stop_reason: StopReason = "answer"
    parsed: Parsed = None  # type: ignore[assignment]
    steps: list[Step] = field(default_factory=list)
    citations: list[Passage] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    notices: list[str] = field(default_factory=list)
    pending: list[ToolCall] = field(default_factory=list)
    state: dict[str, Any] | None = None
    id: str | None = None
    answer: str = ""
    model: str = ""
    passages: list[Passage] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """The run as plain JSON data, including its `state`."""
        values = {each.name: getattr(self, each.name) for each in fields(self) if each.name != "passages"}
        data: dict[str, Any] = to_jsonable_python(values, fallback=str, inf_nan_mode="null")
        return data

    def to_json(self) -> str:
        """The run as one line of JSON for a client. It leaves out `state`, which holds the prompts."""
        data = self.to_dict()
        del data["state"]
        return json.dumps(data)

    def __str__(self) -> str:
        return printable(self.text)

    def __repr__(self) -> str:
        text = self.text
        if len(text) > _REPR_CHARS:
            text = text[:_REPR_CHARS] + "…"
        parts = [repr(text), f"stop_reason={self.stop_reason!r}", f"steps={len(self.steps)}"]
        for name in ("citations", "pending", "notices"):
            if getattr(self, name):
                parts.append(f"{name}={len(getattr(self, name))}")
        return f"Run({', '.join(parts)}, tokens={self.usage.total_tokens})"

    def _repr_html_(self) -> str:
        parts = [_steps_html(self.steps)]
        for call in self.pending:
            parts.append(_text_html(f"Waiting for approval: {_describe(call)}"))
        parts.append(_text_html(self.text))
        for number, passage in enumerate(self.citations, 1):
            parts.append(_details_html(f"[{number}] {passage.place}", _text_html(passage.text)))
        for notice in self.notices:
            parts.append(_text_html(f"({notice})"))
        # The classes keep a notebook from reading dollar signs as mathematics.
        return clean_text(f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>')


@dataclass(frozen=True, slots=True)
class Event:
    """Something that happened in a streamed run.

    Attributes:
        type: "text", "tool_call", "tool_result", "notice" or, last of all, "done".
        text: A piece of the model's text, or a notice.
        call: The call, for "tool_call" and "tool_result".
        step: The call with its result, for "tool_result".
        run: The finished run, for "done".
        agent: The name of the sub-agent or action that the event comes from, or None for the agent itself.
    """

    type: Literal["text", "tool_call", "tool_result", "notice", "done"]
    text: str = ""
    call: ToolCall | None = None
    step: Step | None = None
    run: Run | None = None
    agent: str | None = field(default=None, repr=False)

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON data, without the fields that this type of event does not use."""
        values = {"type": self.type, "text": self.text, "call": self.call, "step": self.step, "agent": self.agent}
        data: dict[str, Any] = to_jsonable_python({name: value for name, value in values.items() if value})
        if self.run is not None:
            data["run"] = self.run.to_dict()
        return data

    def to_json(self) -> str:
        """The event as one line of JSON for a client. It leaves out the run's `state`, which holds the prompts."""
        data = self.to_dict()
        if self.run is not None:
            del data["run"]["state"]
        return json.dumps(data)


def _describe(call: ToolCall) -> str:
    return f"{call.name} {json.dumps(call.arguments, ensure_ascii=False)}"


def _steps_html(steps: Sequence[Step]) -> str:
    parts = []
    for number, step in enumerate(steps, 1):
        summary = f"{number}. {_describe(step.call)}"
        if step.is_error:
            summary += " (failed)"
        body = _text_html(step.thought) + _steps_html(step.steps) + _text_html(step.observation)
        parts.append(_details_html(summary, body))
    return "".join(parts)


def _details_html(summary: str, body_html: str) -> str:
    return f'<details><summary>{escape(summary)}</summary><div style="margin-left: 1.5em">{body_html}</div></details>'


def _text_html(text: str) -> str:
    if not text:
        return ""
    return f'<p style="white-space: pre-wrap">{escape(text)}</p>'
