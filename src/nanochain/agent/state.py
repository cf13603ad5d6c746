"""All that a run knows, as data that round-trips through plain JSON."""

import secrets
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from pydantic import TypeAdapter, ValidationError

from nanochain._core.json_schema import describe_errors
from nanochain.agent.run import Step
from nanochain.errors import InputError
from nanochain.messages import Message, ToolCall, Usage
from nanochain.search.passage import Passage

FORMAT_VERSION = 1
Approved = bool | Collection[str] | Mapping[str, bool]


@dataclass
class ActionProgress:
    results: list[str] = field(default_factory=list)
    call: ToolCall | None = None  # chosen, and not yet finished
    started: bool = False
    inner: "ActionProgress | None" = None  # of an action that is a step of this one


@dataclass
class RunState:
    task: str
    system: str = ""
    earlier: list[Message] = field(default_factory=list)  # the conversation before this task
    turns: list[Message] = field(default_factory=list)  # since the task; every call here has its result
    open_turn: Message | None = None  # a reply whose calls are being answered
    answered: dict[str, Step] = field(default_factory=dict)  # the open turn's finished calls, by id
    actions: dict[str, ActionProgress] = field(default_factory=dict)
    pending: list[ToolCall] = field(default_factory=list)
    verdicts: dict[str, bool] = field(default_factory=dict)
    offered: list[str] = field(default_factory=list)  # the tools found in a Toolbox so far
    steps: list[Step] = field(default_factory=list)
    citations: list[Passage] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    replies: int = 0
    invalid_outputs: int = 0
    output_schema: dict[str, Any] | None = None
    uses_agent_memory: bool = True
    id: str = ""  # new each time that the state is saved

    def save(self) -> dict[str, Any]:
        data = _adapter().dump_python(self, mode="json")
        return {"version": FORMAT_VERSION, **data, "id": secrets.token_hex(16)}

    def record(self, approved: Approved) -> None:
        """Take the verdict on the pending calls: one for all, the ids to approve, or a verdict for each id."""
        ids = [call.id for call in self.pending]
        if isinstance(approved, bool):
            approved = dict.fromkeys(ids, approved)
        elif isinstance(approved, list | tuple | set | frozenset):
            approved = dict.fromkeys(approved, True)
        if not isinstance(approved, Mapping) or approved.keys() - ids or {*map(type, approved.values())} - {bool}:
            raise InputError(f"approved must be True, False, or a list of the ids to approve, from {ids}.")
        self.verdicts |= {each: approved.get(each, False) for each in ids}
        self.pending = []


def load_state(data: object) -> RunState:
    if not isinstance(data, dict) or not isinstance(data.get("version"), int):
        raise InputError("resume takes the `state` dict of a run that stopped for approval or after an error.")
    if data["version"] > FORMAT_VERSION:
        raise InputError(f"This state is from a newer nanochain (format {data['version']}). Upgrade to resume it.")
    try:
        return _adapter().validate_python(data)
    except ValidationError as error:
        raise InputError(f"This state is damaged ({describe_errors(error)}). Start the task again.") from None


@cache
def _adapter() -> TypeAdapter[RunState]:
    return TypeAdapter(RunState)
