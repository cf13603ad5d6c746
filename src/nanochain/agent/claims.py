"""Spending an approval once, whichever processes resume the run.

Each saved run has one record in a shared store. To resume the run, a process claims that record, and it writes
its progress there before and after each tool call. A later attempt goes on from that progress, or gets the
finished result. A process that has lost its claim fails at its next write, so it starts no more tools.
"""

import secrets
import threading
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

from nanochain._core.records import Records
from nanochain._core.threads import in_daemon_thread
from nanochain.agent.run import Step, StopReason
from nanochain.agent.state import INTERRUPTED, RunState, load_state
from nanochain.errors import InputError, StoreError

FORMAT_VERSION = 1
LEASE_SECONDS = 15  # A claim lapses this long after its process dies.
KEPT_RESULTS = 256
KEPT_SECONDS = 24 * 3600
_RECENT_KEY = "runs:finished"
_SPENT = "This run was already resumed, and its result is no longer kept. Use the result of that call."

Json = dict[str, Any]


def save_paused(records: Records, state: Json) -> None:
    """Keep a run that waits for approval, so that it can be resumed by its id."""
    records.put(_key(state["id"]), {"version": FORMAT_VERSION, "paused": state}, None)


def load_paused(records: Records, run_id: str, *, unfinished_only: bool = False) -> Json | None:
    """The state that `save_paused` kept, or None if there is none."""
    record = records.get(_key(run_id))
    if record is None:
        return None
    _check_format(record.value)
    if unfinished_only and record.value.get("stop_reason"):
        return None
    if record.value.get("forgotten"):
        raise InputError(_SPENT)
    paused: Json | None = record.value.get("paused")
    return paused


class Claim:
    """One attempt to resume a saved run.

    Attributes:
        state: Where the attempt starts, once `acquire` has run.
        key: The same for every attempt at this run with these approvals.
        stop_reason: Set if an earlier attempt finished the run. `state` is then its final state.
    """

    def __init__(self, records: Records, state: RunState) -> None:
        self.state = state
        self.key = ""
        self.stop_reason: StopReason | None = None
        self._records = records
        self._run_id = state.id
        self._owner = secrets.token_hex(8)
        self._writes = 0
        self._released = threading.Event()

    def acquire(self, verdicts: dict[str, bool]) -> None:
        """Take the run, with these verdicts on its pending calls. Raises InputError if another attempt has it."""
        change = partial(self._claimed, self.state.save(), verdicts)
        record = self._records.update(_key(self._run_id), change)
        self.state = load_state(record["state"])
        self.key = f"{self._run_id}:{len(record['approved'])}"
        self.stop_reason = record["stop_reason"]

    def keep_alive(self) -> None:
        """Renew the claim in the background, until `release`."""
        in_daemon_thread(self._renew_until_released)

    def checkpoint(self) -> Callable[[], None]:
        """Copy the run's progress now, and return the function that writes that copy."""
        return partial(self._update, self._progress())

    def release(self, stop_reason: StopReason | None) -> Future[None]:
        """Start to give up the claim. Without a `stop_reason`, the run is unfinished and another attempt may go on.

        The write starts at once, since a web framework that has cancelled the run also cancels each later wait.
        """
        self._released.set()
        changes = self._progress() | {"owner": None, "stop_reason": stop_reason}

        def write() -> None:
            self._update(changes)
            if stop_reason is not None:
                self._forget_old_results()

        return in_daemon_thread(write)

    def _claimed(self, given: Json, verdicts: dict[str, bool], record: Json | None) -> Json:
        record = record or {"version": FORMAT_VERSION}
        _check_format(record)
        if record.get("forgotten"):
            raise InputError(_SPENT)
        if record.get("owner") and record["lease_ends"] > time.time():
            raise InputError(
                "This run is already being resumed. Use the result of that call. "
                f"If its process has died, try again in {LEASE_SECONDS} s."
            )

        approved_before = record.get("approved", [])
        newly_approved = [id for id, verdict in verdicts.items() if verdict and id not in approved_before]
        if "state" not in record:  # This is the first attempt.
            state = _with_verdicts(given, verdicts)
        elif newly_approved:  # A call that was denied before is approved now.
            if record["stop_reason"] == "approval":
                raise InputError("This run was already resumed, and stopped for approval again. Resume that newer run.")
            state = _with_verdicts(given, verdicts)
            _keep_finished_calls(state, _steps_so_far(load_state(record["state"])), newly_approved)
        elif record["stop_reason"]:  # An earlier attempt finished.
            return record
        else:  # An earlier attempt failed or died.
            state = load_state(record["state"] | {"id": self._run_id, "pending": []})
            for id, verdict in verdicts.items():
                if id in state.verdicts and not verdict:  # An approval that is not yet spent can be taken back.
                    state.verdicts[id] = False

        return record | {
            "owner": self._owner,
            "lease_ends": time.time() + LEASE_SECONDS,
            "approved": approved_before + newly_approved,
            "state": state.save(),
            "writes": 0,
            "stop_reason": None,
        }

    def _progress(self) -> Json:
        self._writes += 1
        return {"state": self.state.save(), "writes": self._writes}

    def _update(self, changes: Json) -> None:
        def change(record: Json | None) -> Json:
            if record is None or record.get("owner") != self._owner:
                raise StoreError("Another process has taken over this run. Resume it again to get its result.")
            if changes.get("writes", record["writes"]) < record["writes"]:  # A parallel call wrote newer progress.
                return record
            return record | changes | {"lease_ends": time.time() + LEASE_SECONDS}

        self._records.update(_key(self._run_id), change)

    def _renew_until_released(self) -> None:
        while not self._released.wait(LEASE_SECONDS / 5):
            with suppress(StoreError):  # The next checkpoint reports it.
                self._update({})

    def _forget_old_results(self) -> None:
        """Erase the conversations of runs that finished long ago. A small record stays, to refuse them."""
        expired: list[str] = []

        def add_this_run(record: Json | None) -> Json:
            record = record or {"finished": {}}
            finished = record["finished"] | {self._run_id: time.time()}
            newest = list(finished.items())[-KEPT_RESULTS:]
            kept = {id: ended for id, ended in newest if ended > time.time() - KEPT_SECONDS}
            expired[:] = finished.keys() - kept.keys()
            return {"version": FORMAT_VERSION, "finished": kept}

        self._records.update(_RECENT_KEY, add_this_run)
        for run_id in expired:
            self._records.update(_key(run_id), _forgotten)


def _key(run_id: str) -> str:
    return f"run:{run_id}"


def _check_format(record: Json) -> None:
    if record["version"] > FORMAT_VERSION:
        raise StoreError(f"A newer nanochain stored this run (format {record['version']}). Upgrade to resume it.")


def _forgotten(record: Json | None) -> Json | None:
    if record is None or not record.get("stop_reason"):  # It is being resumed again, with another verdict.
        return record
    return {"version": FORMAT_VERSION, "stop_reason": record["stop_reason"], "forgotten": True}


def _with_verdicts(saved: Json, verdicts: dict[str, bool]) -> RunState:
    state = load_state(saved)
    state.verdicts |= verdicts
    state.pending = []
    return state


def _steps_so_far(state: RunState) -> list[Step]:
    """The run's steps, including those of its open turn and of the sub-agents that have not finished."""
    steps = [*state.steps, *state.answered.values()]
    if state.open_turn is not None:
        for call in state.open_turn.tool_calls:
            if call.id in state.children:
                inner_steps = tuple(_steps_so_far(state.children[call.id]))
                steps.append(Step("", call, INTERRUPTED, is_error=True, steps=inner_steps))
    return steps


def _keep_finished_calls(state: RunState, earlier_steps: Sequence[Step], newly_approved: Collection[str]) -> None:
    """Copy an earlier attempt's results into the open turn, so that only the newly approved calls run."""
    if state.open_turn is None:
        return
    results: dict[str, Step] = {}
    for step in earlier_steps[len(state.steps) :]:
        results.setdefault(step.call.id, step)
    for call in state.open_turn.tool_calls:
        if call.id not in results or state.qualified(call).id in newly_approved:
            continue
        child = state.children.get(call.id)
        if child is not None and _waits_for_any(child, newly_approved):
            _keep_finished_calls(child, results[call.id].steps, newly_approved)
        else:
            state.answered[call.id] = results[call.id]


def _waits_for_any(state: RunState, ids: Collection[str]) -> bool:
    if state.open_turn is not None and any(state.qualified(call).id in ids for call in state.open_turn.tool_calls):
        return True
    return any(_waits_for_any(child, ids) for child in state.children.values())
