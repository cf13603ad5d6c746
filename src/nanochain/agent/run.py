"""A run as data: the options that it is given, the state that it keeps, and the events and `Run` that it gives."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from html import escape
from typing import Any, Generic, Literal

from pydantic_core import to_jsonable_python

from nanochain._core.records import StoreLocation
from nanochain.agent.protocols import PROMPTS, Tools
from nanochain.errors import printable
from nanochain.memory.summary_buffer import SummaryBufferMemory
from nanochain.messages import Attachment, Message, Parsed, ToolCall, Usage
from nanochain.models.budget import LastRequest
from nanochain.models.chat import ChatModel
from nanochain.models.output import Output
from nanochain.search.passage import Passage
from nanochain.text.cleaning import clean_text
from nanochain.toolbox.toolbox import Toolbox
from nanochain.tools.calls import MAX_RESULT_CHARS
from nanochain.tools.tool import Tool

StopReason = Literal["answer", "approval", "stopped", "max_steps", "loop", "empty", "token_budget", "length", "error"]
Approve = Callable[[ToolCall], object]
MemorySource = SummaryBufferMemory | Callable[[Any], SummaryBufferMemory]
RewriteTask = Callable[[list[Passage], int], str]
"""Writes a first message of about so many characters, appending the passages that it shows to the empty list."""

INTERRUPTED = "Error: The call was interrupted, and may or may not have taken effect."
LATER_APPROVAL = "~approval-"  # In the id of a run's second stop for approval, and of each later one.
_REPR_CHARS = 200


@dataclass(frozen=True)
class RunOptions:
    """All that a run is given besides its task. None of it is saved, since it holds code and may hold secrets.

    `ReActAgent` documents most of these. The loop does not use the last five, which are for `runner.py`.

    Attributes:
        toolbox: Where to find tools, if there are too many to offer at once.
        protocol: "native" or "text". If the server refuses native calls, "auto" goes on in the text protocol
            and "native_or_none" goes on without tools.
        max_calls: The most tool calls. The model must then answer, and that counts as an ordinary answer.
        rewrite_task: Shortens the first message, if it holds passages and the request does not fit.
        output: The type of the answer. Its instruction must be in the state's system prompt.
        settings: Model settings for this run only.
        stream: Whether to emit "text" events as the model writes.
    """

    model: ChatModel
    tools: Tools = field(default_factory=dict)
    toolbox: Toolbox | None = None
    protocol: Literal["auto", "native", "text", "native_or_none"] = "auto"
    prompts: Mapping[str, str] = field(default_factory=lambda: PROMPTS)
    max_steps: int = 10
    max_calls: int | None = None
    max_result_chars: int = MAX_RESULT_CHARS
    token_budget: int | None = None
    rewrite_task: RewriteTask | None = None
    approve: Approve | None = None
    hooks: Sequence[object] = ()
    output: Output | None = None
    context: Any = field(default=None, repr=False)
    settings: Mapping[str, Any] = field(default_factory=dict, repr=False)
    stream: bool = False

    write_system_prompt: Callable[[Any], object] | None = None
    memory: MemorySource | None = None
    store: StoreLocation | None = field(default=None, repr=False)
    verbose: bool = False
    on_end: "Callable[[Run], object]" = lambda run: None

    @property
    def all_tools(self) -> Iterable[Tool]:
        """Every tool that the run may call itself."""
        return self.tools.values() if self.toolbox is None else self.toolbox


@dataclass
class RunState:
    """A run in progress. Each sub-agent or action that it calls has a RunState of its own, in `children`."""

    # What the caller asked
    task: str
    question: str = ""  # The user's own words, if `task` holds more than those.
    attachments: tuple[Attachment, ...] = ()
    history: list[Message] = field(default_factory=list)
    history_instructions: str = ""  # The text of the history's system messages.

    # What comes before the task. These two are never saved, so a saved run holds no copy of a memory.
    system: str = ""
    earlier: list[Message] = field(default_factory=list)

    # What has happened since
    turns: list[Message] = field(default_factory=list)  # Every call here has its result.
    steps: "list[Step]" = field(default_factory=list)
    answer: str = ""  # As the model wrote it, before its citation marks are checked.
    stop_reason: StopReason | None = None  # Set once the loop has nothing more to do.
    stop_message: str = ""  # That of a `Stop`.

    # The reply whose calls are being answered. The dicts are by call id.
    open_turn: Message | None = None
    changed_calls: dict[str, ToolCall] = field(default_factory=dict)  # What hooks put in place of the model's.
    answered: "dict[str, Step]" = field(default_factory=dict)
    children: "dict[str, RunState]" = field(default_factory=dict)
    call_prefix: str = ""  # Keeps the ids of a child's calls distinct from its parent's.

    # Approval. Only the top-level state has these, for the calls of its children too.
    pending: list[ToolCall] = field(default_factory=list)
    verdicts: dict[str, bool] = field(default_factory=dict)
    pauses_answered: int = 0
    approved: list[str] = field(default_factory=list)  # Each approval that `resume` was given, as "pause:call id".

    # Passages. The model knows `shown[0]` as [1].
    shown: list[Passage] = field(default_factory=list)
    out_of_view: list[int] = field(default_factory=list)  # The positions of those whose text the model lacks.
    inherited: list[int] = field(default_factory=list)  # The positions of those that sub-agents cited.
    cites: bool = False  # Whether citation marks are checked even before a passage has been shown.

    # Bookkeeping
    offered: list[str] = field(default_factory=list)  # The tools found in a Toolbox so far.
    notices: list[str] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    last_request: LastRequest = field(default_factory=LastRequest)
    model: str = ""
    replies: int = 0
    invalid_outputs: int = 0
    is_in_memory: bool = False  # Whether the task and its answer have been added to the memory.

    # What another process needs to go on
    id: str = ""
    task_digest: str = ""  # Only a run whose caller chose its id has one.
    owners: dict[str, str] = field(default_factory=dict)  # Digests that tell whose run it is.
    memory: Literal["none", "agent", "argument", "unknown"] = "none"  # Where the run's memory came from.
    uses_store: bool = False
    output_schema: dict[str, Any] | None = None
    output_type: str = ""  # Tells apart two types that have one schema.
    output_is_wrapped: bool = False

    @property
    def open_calls(self) -> list[ToolCall]:
        """The calls of the open turn, as they are to run."""
        calls = self.open_turn.tool_calls if self.open_turn else ()
        return [self.changed_calls.get(call.id, call) for call in calls]

    @property
    def approval_id(self) -> str:
        """Names the run's next or current stop for approval."""
        if not self.pauses_answered:
            return self.id
        return f"{self.id}{LATER_APPROVAL}{self.pauses_answered + 1}"

    def qualified(self, call: ToolCall) -> ToolCall:
        """One of this run's calls, with an id that is distinct across the whole team."""
        return replace(call, id=self.call_prefix + call.id) if self.call_prefix else call


@dataclass(frozen=True)
class Step:
    """One tool call and its result.

    Attributes:
        thought: The text that the model wrote beside the call.
        call: The call, as it ran.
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
        stop_reason: "answer", "approval", "stopped", "max_steps", "loop", "empty", "token_budget", "length" or
            "error".
        parsed: The validated answer if `output=` was given and the model gave one, or else None.
        steps: Every tool call and its result, in order.
        citations: The passages that the answer cites. Its mark [1] stands for the first.
        usage: The tokens and cost, including those of sub-agents, actions and the memory's summaries.
        notices: What was changed to get this answer, such as a shortened history or a fallback model.
        pending: The calls that wait for approval.
        state: JSON data for `resume`, after a stop for approval or an error. Keep it on the server.
        id: The `id=` that it was given, or a random one. An agent with `store=` can resume it by this id. After
            a second stop for approval it has a suffix, so that one approval cannot pass for the next.
        answer: The model's own words, without the reason for stopping. It may be empty.
        model: The name of the model that gave the last reply.
        passages: Every passage that the model was shown, cited or not.
        unverified: In an answer from documents, the figures that its cited passages and results do not hold.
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
    unverified: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """The run as plain JSON data, including its `state`."""
        values = {each.name: getattr(self, each.name) for each in fields(self) if each.name != "passages"}
        values["citations"] = [passage.to_dict() for passage in self.citations]
        data: dict[str, Any] = to_jsonable_python(values, fallback=str, inf_nan_mode="null")
        return data

    def to_json(self) -> str:
        """The run as one line of JSON for a client. It leaves out `state`, which is for the server."""
        data = self.to_dict()
        del data["state"]
        return json.dumps(data)

    def __str__(self) -> str:
        return printable(self.text)

    def __repr__(self) -> str:
        text = self.text if len(self.text) <= _REPR_CHARS else self.text[:_REPR_CHARS] + "…"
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
            parts.append(_details_html(f"[{number}] {passage.place}", passage._repr_html_()))
        if self.unverified:
            parts.append(_text_html(f"(Not found in the sources: {', '.join(self.unverified)})"))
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
        """The event as one line of JSON for a client. It leaves out the run's `state`, which is for the server."""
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
    return f'<p style="white-space: pre-wrap">{escape(text)}</p>' if text else ""
