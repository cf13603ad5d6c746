"""Noticing that a model is going round in circles."""

import json
from collections import Counter
from collections.abc import Iterable

from nanochain.agent.run import Step
from nanochain.messages import ToolCall

MAX_REPEATS = 3
_to_sorted_json = json.JSONEncoder(sort_keys=True, default=str).encode

_CallKey = tuple[str, str]
_ResultKey = tuple[_CallKey, int]


class Repeats:
    """Counts the times that a call has had the same result while the run learned nothing new.

    `next_page()` may return "ok" for ever: as long as `read_page()` gives new text in between, that is progress.
    """

    def __init__(self, steps: Iterable[Step]) -> None:
        self._seen: set[_ResultKey] = set()
        self._latest: dict[_CallKey, _ResultKey] = {}
        self._since_progress: Counter[_ResultKey] = Counter()
        for step in steps:
            self.add(step)

    def add(self, step: Step) -> bool:
        """Record a step, and return whether it is one repeat too many."""
        call = _key(step.call)
        inner_results = tuple(inner.observation for inner in step.steps)
        result = (call, hash((step.observation, step.attachments, inner_results)))
        if result not in self._seen:
            self._seen.add(result)
            self._since_progress.clear()
        self._latest[call] = result
        self._since_progress[result] += 1
        return self._since_progress[result] >= MAX_REPEATS

    def is_stuck_on(self, call: ToolCall) -> bool:
        """Whether this call has already been repeated too often."""
        result = self._latest.get(_key(call))
        return result is not None and self._since_progress[result] >= MAX_REPEATS


def _key(call: ToolCall) -> _CallKey:
    return call.name, _to_sorted_json(call.arguments)
