"""All that a run knows, as data that round-trips through plain JSON."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError

from nanochain._core.json_schema import describe_errors
from nanochain.agent.run import Step
from nanochain.errors import InputError
from nanochain.messages import Attachment, Message, ToolCall, Usage
from nanochain.models.budget import LastRequest
from nanochain.search.passage import Passage

FORMAT_VERSION = 2
INTERRUPTED = "Error: The call was interrupted, and may or may not have taken effect."

Approved = bool | Collection[str] | Mapping[str, bool]


@dataclass
class RunState:
    """A run in progress. Each sub-agent or action that it calls has a RunState of its own, in `children`.

    The run's context and its per-call settings are not here, since they may hold secrets.
    """

    # The conversation
    task: str
    question: str = ""  # The user's own words, if `task` holds more than those.
    attachments: tuple[Attachment, ...] = ()
    system: str = ""
    earlier: list[Message] = field(default_factory=list)  # The messages before the task.
    turns: list[Message] = field(default_factory=list)  # The messages since the task. Every call has its result.
    answer: str = ""  # As the model wrote it, before its citation marks are checked.

    # The reply whose calls are being answered
    open_turn: Message | None = None
    answered: dict[str, Step] = field(default_factory=dict)  # by call id
    children: "dict[str, RunState]" = field(default_factory=dict)  # by call id
    call_prefix: str = ""  # Keeps the ids of a child's calls distinct from its parent's.

    # Approval. Only the top-level state has these, for the calls of its children too.
    pending: list[ToolCall] = field(default_factory=list)
    verdicts: dict[str, bool] = field(default_factory=dict)

    # Passages. The model knows `shown[0]` as [1].
    shown: list[Passage] = field(default_factory=list)
    out_of_view: list[int] = field(default_factory=list)  # The positions of those whose text the model lacks.
    inherited: list[int] = field(default_factory=list)  # The positions of those that sub-agents cited.

    # Progress
    steps: list[Step] = field(default_factory=list)
    offered: list[str] = field(default_factory=list)  # The tools found in a Toolbox so far.
    notices: list[str] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    last_request: LastRequest = field(default_factory=LastRequest)
    model: str = ""
    replies: int = 0
    invalid_outputs: int = 0

    # What `resume` needs
    output_schema: dict[str, Any] | None = None
    output_type: str = ""  # Tells apart two types that have one schema.
    output_is_wrapped: bool = False
    memory: Literal["none", "agent", "argument", "unknown"] = "none"  # Where the run's memory came from.
    memory_fingerprint: str | None = None
    uses_store: bool = False
    id: str = ""

    def save(self) -> dict[str, Any]:
        """The state as plain JSON data, which `load_state` reads."""
        return {"version": FORMAT_VERSION, **_adapter().dump_python(self, mode="json")}

    def qualified(self, call: ToolCall) -> ToolCall:
        """One of this run's calls, with an id that is distinct across the whole team."""
        if not self.call_prefix:
            return call
        return replace(call, id=self.call_prefix + call.id)

    def read_verdicts(self, approved: Approved) -> dict[str, bool]:
        """The verdict on each pending call, from one for all, the ids to approve, or a verdict for each id."""
        ids = [call.id for call in self.pending]
        if isinstance(approved, bool):
            return dict.fromkeys(ids, approved)
        if isinstance(approved, list | tuple | set | frozenset):
            approved = dict.fromkeys(approved, True)
        if isinstance(approved, Mapping):
            is_valid = all(id in ids and isinstance(verdict, bool) for id, verdict in approved.items())
            if is_valid:
                return {id: approved.get(id, False) for id in ids}
        raise InputError(f"approved must be True, False, or a list of the ids to approve, from {ids}.")


def load_state(data: object) -> RunState:
    """Read what `RunState.save` gave, in this or an earlier format."""
    if not isinstance(data, dict) or not isinstance(data.get("version"), int):
        raise InputError("resume takes the `state` dict of a run that stopped for approval or after an error.")
    if data["version"] > FORMAT_VERSION:
        raise InputError(f"This state is from a newer nanochain (format {data['version']}). Upgrade to resume it.")
    try:
        if data["version"] == 1:
            data = _from_format_1(data)
        state = _adapter().validate_python(data)
    except ValidationError as error:
        problem = describe_errors(error)
    except (AttributeError, KeyError, TypeError) as error:
        problem = f"{type(error).__name__}: {error}"
    else:
        if state.id:
            return state
        problem = "it has no id"
    raise InputError(f"This state is damaged ({problem}). Start the task again.")


def _from_format_1(data: dict[str, Any]) -> dict[str, Any]:
    children = {}
    for call in (data["open_turn"] or {}).get("tool_calls", ()):
        if call["id"] in data["actions"]:
            children[call["id"]] = _action_from_format_1(call, data["actions"][call["id"]])
    memory = "argument"
    if data["uses_agent_memory"]:
        memory = "unknown"
    # The model saw these passages without numbers, so it cannot cite them. They stay the run's citations.
    positions = list(range(len(data["citations"])))
    passages = {"shown": data["citations"], "out_of_view": positions, "inherited": positions}
    return data | passages | {"children": children, "memory": memory}


def _action_from_format_1(call: dict[str, Any], progress: dict[str, Any]) -> dict[str, Any]:
    unrecorded_call = {"id": "", "name": ""}
    state: dict[str, Any] = {
        "task": call["arguments"]["objective"],
        "steps": [{"thought": "", "call": unrecorded_call, "observation": text} for text in progress["results"]],
    }
    chosen = progress["call"]
    if chosen is not None:
        state["open_turn"] = {"role": "assistant", "tool_calls": [chosen]}
        if progress["inner"] is not None:
            state["children"] = {chosen["id"]: _action_from_format_1(chosen, progress["inner"])}
        elif progress["started"]:
            step = {"thought": "", "call": chosen, "observation": INTERRUPTED, "is_error": True}
            state["answered"] = {chosen["id"]: step}
    return state


@cache
def _adapter() -> TypeAdapter[RunState]:
    return TypeAdapter(RunState)
