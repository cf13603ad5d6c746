"""Saved runs: a run's state as JSON, and its record in a store, from which any process can go on with it.

A record has a lease and a log. The process that holds the lease appends what has changed in the state, before and
after each tool call, so the bytes written grow in line with the steps. Each write is a compare-and-set, so a process
that has lost its lease fails at its next write and starts no more tools. A later attempt replays the log.
"""

import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future
from copy import copy, deepcopy
from functools import cache, partial
from itertools import pairwise
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from nanochain._core.json_schema import describe_errors
from nanochain._core.lease import LEASE_SECONDS, Lease, keep_renewing, new_lease
from nanochain._core.records import StoreLocation, open_records
from nanochain._core.threads import in_daemon_thread
from nanochain.agent.run import INTERRUPTED, LATER_APPROVAL, RunState, Step, StopReason
from nanochain.errors import InputError, StoreError
from nanochain.loading.originals import Original
from nanochain.models.budget import LastRequest
from nanochain.search.passage import Passage

STATE_FORMAT = 3
RECORD_FORMAT = 2
KEPT_RESULTS = 256  # of the finished runs that were given no id
KEPT_SECONDS = 24 * 3600
_RECENT_KEY = "runs:finished"
_POLL_SECONDS = 0.05

Json = dict[str, Any]
Change = tuple[str, list[str], Any]
"""What to do ("set", "extend" or "delete"), the keys that lead to the place in the state, and the value."""
_adapter_for = cache(TypeAdapter)  # Building one is slow, so that waits for the first state to be read.


class SavedRun:
    """One run's record in a store, and this process's attempt at the run. Most methods wait for the store.

    Its id may be that of one of the run's stops for approval.

    Attributes:
        state: The run's latest state, or None if the store has none. After a claim, the one to go on with.
        stop_reason: Why the last attempt stopped. None if it failed, died or is still going.
    """

    def __init__(self, store: StoreLocation | None, run_id: str) -> None:
        self.state: RunState | None = None
        self.stop_reason: StopReason | None = None
        self._store = store
        self._records = open_records(store)
        own_id, _, number = run_id.rpartition(LATER_APPROVAL)
        is_later_pause = bool(own_id) and number.isdecimal() and len(number) < 10
        self._id, self._pause = (own_id, int(number) - 1) if is_later_pause else (run_id, 0)
        self._key = f"run:{self._id}"
        self._token = secrets.token_hex(8)
        self._released = threading.Event()
        self._write_lock = threading.Lock()
        self._lease: Lease | None = None  # as it was read
        self._version: str | None = None
        self._log: list[list[Change]] = []  # as it was read
        self._length = 0  # of the stored log
        self._unwritten: deque[list[Change]] = deque()
        self._outline: Json = {}  # of the state that the log and the unwritten entries add up to

    def waiting_state(self) -> RunState | None:
        """The stop for approval that the id names, unless the run has since finished or stopped again."""
        if self._stored()[0].get("forgotten") or (latest := self._read()) is None:
            return None
        if self.stop_reason is None and latest.pauses_answered == self._pause + 1:  # It may have to be tried again.
            return self._state_at_pause()
        is_named = (latest.id, latest.pauses_answered) == (self._id, self._pause)
        if self.stop_reason == "approval" and (is_named or (latest.task_digest and not self._pause)):
            return latest
        return None

    def named_state(self) -> RunState:
        """The state at the stop for approval that the id names or, if the run has had none, its latest."""
        latest = self._read()
        if latest and (paused := self._state_at_pause()):
            return paused
        if latest and not (self._pause or latest.pending):
            return latest
        raise InputError(f"There is no paused run with the id {self._id[:80]!r}. Check store=, or pass its state.")

    def start(self, new: RunState) -> RunState:
        """Claim a new run, or the stored one of the same task. If it has a `stop_reason`, it is only read."""
        return self._claim(new, lambda stored: None if self.stop_reason else stored, is_patient=True)

    def resume(self, given: RunState, verdicts: dict[str, bool]) -> RunState:
        """Claim the run as `start` does, with these verdicts on the calls pending in `given`."""
        answered = _with_verdicts(given, verdicts)
        return self._claim(answered, partial(self._state_to_resume, given, verdicts), is_patient=False)

    def keep_alive(self) -> None:
        """Renew the lease in the background, until `release`."""
        self._released = keep_renewing(lambda: self.write(durable=False))

    def note_changes(self) -> bool:
        """Copy what has changed in the state, for the next `write`, and return whether anything is unwritten."""
        outline = _outline(self.state)
        changes = list(_changes(self._outline, outline, []))
        self._outline = outline
        if changes:
            self._unwritten.append(changes)
        return bool(self._unwritten)

    def write(self, durable: bool) -> None:
        """Write the changes that were noted, and renew the lease. Raises StoreError if that has been lost."""
        with self._write_lock:
            if not self._released.is_set():
                self._put_as_holder(new_lease(self._token), durable)

    def release(self, stop_reason: StopReason | None) -> Future[None]:
        """Start to give up the lease. Without a `stop_reason`, the run is unfinished and another attempt may go on.

        The write starts at once, since a web framework that has cancelled the run also cancels each later wait.
        """
        self._released.set()
        self.note_changes()

        def write() -> None:
            with self._write_lock:
                self.stop_reason = stop_reason
                self._put_as_holder(None, durable=True)
            if stop_reason not in (None, "approval") and self.state and not self.state.task_digest:
                self._forget_old_results()

        return in_daemon_thread(write)

    def keep_paused(self, state: RunState) -> None:
        """Store a new run that has stopped for approval, so that it can be resumed by its id."""
        self.state, self.stop_reason = state, "approval"
        self.note_changes()
        self._put(None, durable=True)

    def forget(self, *, only_if_finished: bool = False) -> None:
        """Erase the run. A small record stays, so that a copy of its state cannot spend an approval again."""
        while found := self._records.get(self._key):
            record, version = found
            if only_if_finished and not record.get("stop_reason"):  # It is being resumed with another verdict.
                return
            if self._records.put(self._key, {"version": RECORD_FORMAT, "forgotten": True}, version, clear_log=True):
                return

    def _read(self) -> RunState | None:
        """Load the record, and return its latest state. Raises InputError if the run has been forgotten."""
        record, self._version = self._stored()
        if record["version"] > RECORD_FORMAT:
            raise StoreError(f"A newer nanochain stored this run (format {record['version']}). Upgrade to resume it.")
        if record.get("forgotten"):
            raise InputError("This run was already resumed or forgotten, and its result is no longer kept.")
        self._length = record.get("length", 0)
        self._log = self._records.log(self._key)[: self._length] if self._length else []
        if record["version"] == 1:
            record, self._log = _from_record_format_1(record, self._id)
        self._unwritten = deque(self._log[self._length :])
        self._lease = Lease(*record["lease"]) if record.get("lease") else None
        self.stop_reason = record.get("stop_reason")
        self.state = self._replay(until=lambda data: False) if self._log else None
        self._outline = _outline(self.state) if self.state else {}
        return self.state

    def _state_at_pause(self) -> RunState | None:
        state = self._replay(until=lambda data: bool(data["pending"]) and data["pauses_answered"] == self._pause)
        return state if state.pending and (state.id, state.pauses_answered) == (self._id, self._pause) else None

    def _claim(self, new: RunState, choose: Callable[[RunState], RunState | None], is_patient: bool) -> RunState:
        """Take the lease, to go on from what `choose` makes of the stored state, or from `new` if there is none.

        A patient claim waits until it knows whether the holder is alive: until the record changes or the lease lapses.
        """
        while True:
            state = new
            if stored := self._read():
                if stored.task_digest != new.task_digest:
                    raise InputError(f"The id {self._id[:80]!r} belongs to another task. Give this one its own.")
                check_owners(stored.owners, new.owners)
                if (chosen := choose(stored)) is None:
                    return stored
                state = chosen
            if self._lease is not None and self._lease.is_live():
                if not is_patient:
                    raise InputError(
                        "This run is already being resumed or run by another call. Use the result of that call. "
                        f"If its process has died, try again in {LEASE_SECONDS:g} s."
                    )
                is_patient = False
                while self._lease.is_live() and self._stored()[1] == self._version:
                    time.sleep(_POLL_SECONDS)
                continue
            state.pending = []
            self.state, self.stop_reason = state, None
            self.note_changes()
            if self._put(new_lease(self._token), durable=False):
                return state

    def _stored(self) -> tuple[Json, str | None]:
        return self._records.get(self._key) or ({"version": RECORD_FORMAT}, None)

    def _state_to_resume(self, given: RunState, verdicts: dict[str, bool], stored: RunState) -> RunState | None:
        """Where to go on so that no call runs twice, or None if the stored result stands."""
        pause = given.pauses_answered
        is_waiting_here = self.stop_reason == "approval" and stored.approval_id == given.approval_id
        if (verdicts and is_waiting_here) or stored.pauses_answered < pause:
            return _with_verdicts(given, verdicts)

        # These calls have had their verdicts before.
        is_latest_pause = stored.pauses_answered == pause + 1 and self.stop_reason != "approval"
        newly_approved = [id for id, verdict in verdicts.items() if verdict and f"{pause}:{id}" not in stored.approved]
        if newly_approved and not is_latest_pause:
            raise InputError("This run was already resumed, and stopped for approval again. Resume that newer run.")
        if newly_approved:
            state = _with_verdicts(given, verdicts)
            state.approved = list(dict.fromkeys(stored.approved + state.approved))
            _keep_finished_calls(state, _steps_so_far(stored), newly_approved)
            return state
        if self.stop_reason:
            return None
        for id, verdict in verdicts.items():
            if is_latest_pause and id in stored.verdicts and not verdict:  # An unspent approval can be taken back.
                stored.verdicts[id] = False
        return stored

    def _replay(self, until: Callable[[Json], bool]) -> RunState:
        data: Json = {"version": STATE_FORMAT}
        for changes in self._log:
            for action, (*keys, last), value in changes:
                place = data
                for key in keys:
                    place = place[key]
                if action == "set":
                    place[last] = deepcopy(value)
                elif action == "extend":
                    place[last] += value
                else:
                    del place[last]
            if until(data):
                break
        return load_state(data)

    def _put(self, lease: Lease | None, durable: bool) -> bool:
        entries = list(self._unwritten.copy())  # The run's own thread may be adding more.
        length = self._length + len(entries)
        record = {"version": RECORD_FORMAT, "lease": lease, "stop_reason": self.stop_reason, "length": length}
        version = self._records.put(self._key, record, self._version, append=entries, durable=durable)
        if version is not None:
            self._mark_written(version, length)
        return version is not None

    def _put_as_holder(self, lease: Lease | None, durable: bool) -> None:
        while not self._put(lease, durable):
            record, version = self._stored()
            if not record.get("lease") or Lease(*record["lease"]).token != self._token:
                raise StoreError("Another process has taken over this run. Resume it again to get its result.")
            self._mark_written(version, record["length"])  # An earlier write was made, but its reply was lost.

    def _mark_written(self, version: str | None, length: int) -> None:
        for _ in range(length - self._length):
            self._unwritten.popleft()
        self._version, self._length = version, length

    def _forget_old_results(self) -> None:
        expired: list[str] = []

        def add_this_run(record: Json | None) -> Json:
            finished = (record or {"finished": {}})["finished"] | {self._id: time.time()}
            newest = list(finished.items())[-KEPT_RESULTS:]
            kept = {id: ended for id, ended in newest if ended > time.time() - KEPT_SECONDS}
            expired[:] = finished.keys() - kept.keys()
            return {"version": 1, "finished": kept}

        self._records.update(_RECENT_KEY, add_this_run)
        for run_id in expired:
            SavedRun(self._store, run_id).forget(only_if_finished=True)


def check_owners(saved: dict[str, str], now: dict[str, str]) -> None:
    """Refuse to go on with one user's run for another. Of an owner's several digests, any one may match."""
    for name, digests in saved.items():
        if digests and set(digests.split()).isdisjoint(now.get(name, digests).split()):
            raise InputError(
                f"This run was started with another {name}. Resume it for the same user. "
                "If one user's context may vary, give it an `id` that does not."
            )


def _with_verdicts(paused: RunState, verdicts: dict[str, bool]) -> RunState:
    state = load_state(dump_state(paused))  # A copy
    if verdicts:
        state.verdicts |= verdicts
        state.approved += [f"{state.pauses_answered}:{id}" for id, verdict in verdicts.items() if verdict]
        state.pauses_answered += 1
    return state


def _steps_so_far(state: RunState) -> list[Step]:
    """The run's steps, including those of its open turn and of the sub-agents that have not finished."""
    steps = [*state.steps, *state.answered.values()]
    for call in state.open_calls:
        if call.id in state.children:
            inner_steps = tuple(_steps_so_far(state.children[call.id]))
            steps.append(Step("", call, INTERRUPTED, is_error=True, steps=inner_steps))
    return steps


def _keep_finished_calls(state: RunState, earlier_steps: Sequence[Step], newly_approved: Collection[str]) -> None:
    """Copy an earlier attempt's results into the open turn, so that only the newly approved calls run."""
    results: dict[str, Step] = {}
    for step in earlier_steps[len(state.steps) :]:
        results.setdefault(step.call.id, step)
    for call in state.open_calls:
        if call.id not in results or state.qualified(call).id in newly_approved:
            continue
        child = state.children.get(call.id)
        if child is not None and any(id.startswith(child.call_prefix) for id in newly_approved):
            _keep_finished_calls(child, results[call.id].steps, newly_approved)
        else:
            state.answered[call.id] = results[call.id]


# A state as JSON


def dump_state(state: RunState) -> Json:
    """The state as plain JSON data, which `load_state` reads."""
    return {"version": STATE_FORMAT, **_as_json(_outline(state))}


def load_state(data: object) -> RunState:
    """Read what `dump_state` gave, in this or an earlier format."""
    if not isinstance(data, dict) or not isinstance(data.get("version"), int):
        raise InputError("resume takes the `state` dict of a run that stopped for approval or after an error.")
    if data["version"] > STATE_FORMAT:
        raise InputError(f"This state is from a newer nanochain (format {data['version']}). Upgrade to resume it.")
    try:
        if data["version"] == 1:
            data = _from_state_format_1(data)
        if data.get("memory_fingerprint"):  # Format 2 knew only this owner.
            data = data | {"owners": {"memory": data["memory_fingerprint"]}}
        state: RunState = _adapter_for(RunState).validate_python(data)
    except (ValidationError, AttributeError, KeyError, TypeError) as error:
        problem = describe_errors(error) if isinstance(error, ValidationError) else repr(error)
        raise InputError(f"This state is damaged ({problem}). Start the task again.") from None
    if not state.id:
        raise InputError("This state is damaged (it has no id). Start the task again.")
    _restore_originals(state)
    return state


def _outline(value: Any) -> Any:
    """A copy of the parts of a state that change in place. Its messages, steps and passages are shared."""
    if isinstance(value, RunState):
        value = {name: part for name, part in vars(value).items() if name not in ("system", "earlier")}
    if isinstance(value, dict):
        return {key: _outline(part) for key, part in value.items()}
    if isinstance(value, list | LastRequest):
        return copy(value)
    return value


def _changes(old: Json, new: Json, keys: list[str]) -> Iterator[Change]:
    """What turns one outline into another."""
    for key in old.keys() - new.keys():
        yield "delete", [*keys, key], None
    for key, value in new.items():
        before = old.get(key)
        if key in old and (before is value or before == value):
            continue
        if isinstance(before, dict) and isinstance(value, dict):
            yield from _changes(before, value, [*keys, key])
        elif isinstance(before, list) and isinstance(value, list) and value[: len(before)] == before:
            yield "extend", [*keys, key], _as_json(value[len(before) :])
        else:
            yield "set", [*keys, key], _as_json(value)


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_json(part) for key, part in value.items()}
    if isinstance(value, list):
        return [_as_json(part) for part in value]
    if isinstance(value, Passage):  # A state stays on the server, so it may hold the paths that a client's JSON lacks.
        value = value.to_dict() | {"id": value.id, "original": value.original}
    return to_jsonable_python(value, fallback=str)


def _restore_originals(state: RunState) -> None:
    for passage in state.shown:
        if isinstance(passage.original, dict):
            passage.original = Original(**passage.original)
    for child in state.children.values():
        _restore_originals(child)


# Earlier formats


def _from_record_format_1(record: Json, run_id: str) -> tuple[Json, list[list[Change]]]:
    """The record and its log. Format 1 held whole states: that of the pause, and that of the latest attempt."""
    states = []
    stop_reason = "approval"
    if "paused" in record:
        states.append(load_state(record["paused"]))
    if "state" in record:
        latest = load_state(record["state"])
        latest.approved = [f"0:{id}" for id in record["approved"]]
        stop_reason = record["stop_reason"]
        if stop_reason != "approval":  # Otherwise it went on under a new id, with a record of its own.
            latest.id, latest.pauses_answered, latest.pending = run_id, 1, []
        states.append(latest)
    outlines: list[Json] = [{}, *map(_outline, states)]
    log = [list(_changes(old, new, [])) for old, new in pairwise(outlines)]
    lease = Lease(record["owner"], "", 0, record["lease_ends"]) if record.get("owner") else None
    return {"lease": lease, "stop_reason": stop_reason}, log


def _from_state_format_1(data: Json) -> Json:
    children = {}
    for call in (data["open_turn"] or {}).get("tool_calls", ()):
        if call["id"] in data["actions"]:
            children[call["id"]] = _action_from_format_1(call, data["actions"][call["id"]])
    memory = "unknown" if data["uses_agent_memory"] else "argument"
    # The model saw these passages without numbers, so it cannot cite them. They stay the run's citations.
    positions = list(range(len(data["citations"])))
    passages = {"shown": data["citations"], "out_of_view": positions, "inherited": positions}
    return data | passages | {"children": children, "memory": memory}


def _action_from_format_1(call: Json, progress: Json) -> Json:
    unrecorded_call = {"id": "", "name": ""}
    state: Json = {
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
