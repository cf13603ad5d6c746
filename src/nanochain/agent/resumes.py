"""Resuming one state again, after an error or a double click, without running any tool twice."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from nanochain.agent.run import Run
from nanochain.agent.state import RunState
from nanochain.errors import InputError

KEPT_ATTEMPTS = 256
KEPT_IDS = 100_000


@dataclass
class Attempt:
    state: RunState
    verdicts: dict[str, bool]
    run: Run | None = None
    busy: bool = False


class Resumes:
    """The latest attempt at each state. Of older ones only the id is kept, which is enough to refuse them."""

    def __init__(self) -> None:
        self._attempts: dict[str, Attempt] = {}
        self._ids: dict[str, None] = {}
        self._lock = threading.Lock()

    @contextmanager
    def claim(self, state: RunState) -> Iterator[Attempt]:
        with self._lock:
            attempt = self._attempts.get(state.id)
            if attempt.busy if attempt else state.id in self._ids:
                raise InputError("This state is being resumed, or already was. Use the result of that call.")
            if attempt is None or attempt.verdicts != state.verdicts:
                if attempt:
                    _carry_over(attempt, state)
                attempt = self._attempts[state.id] = Attempt(state, dict(state.verdicts))
            self._ids[state.id], attempt.busy = None, True
            for kept, most in ((self._attempts, KEPT_ATTEMPTS), (self._ids, KEPT_IDS)):
                if len(kept) > most:
                    del kept[next(iter(kept))]
        try:
            yield attempt
        finally:
            attempt.busy = False


def _carry_over(earlier: Attempt, state: RunState) -> None:
    """The verdict has changed, but what ran under the earlier one stands."""
    open_ids = {call.id for call in state.open_turn.tool_calls} if state.open_turn else set()
    for step in [*earlier.state.steps, *earlier.state.answered.values()]:
        if step.call.id in open_ids and earlier.verdicts.get(step.call.id, True):
            state.answered[step.call.id] = step
            state.verdicts[step.call.id] = True
    state.actions |= earlier.state.actions
