"""`action_history`, kept so that `get_action` never shows one user another's results."""

import threading
from collections.abc import Sequence

from nanochain.agent.run import Step

LabelledStep = tuple[str, str, str, str]


class ActionHistory(threading.local):
    """The steps of this thread's last run, and those that its caller has since appended by hand."""

    def __init__(self) -> None:
        self._run_steps: Sequence[Step] = ()  # Labelled only if someone reads them.
        self._entries: list[LabelledStep] = []
        self._private: list[LabelledStep] = []  # The entries of a run or of another task.
        self._task: str | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return ActionHistory, ()  # A copy of an agent starts with no history.

    @property
    def entries(self) -> list[LabelledStep]:
        """The list that callers read and append to."""
        if self._run_steps:
            self._private = [step.labelled() for step in self._run_steps]
            self._entries = list(self._private)
            self._run_steps = ()
        return self._entries

    @entries.setter
    def entries(self, entries: list[LabelledStep]) -> None:
        self._run_steps = ()
        self._entries = entries

    def replace_with_run(self, steps: Sequence[Step]) -> None:
        """Hold the steps of a run that has just ended."""
        self._run_steps = steps
        self._entries = []
        self._private = []
        self._task = None

    def appended_for(self, task: str) -> list[LabelledStep]:
        """The entries that the caller appended by hand while working on this task."""
        entries = self.entries
        if self._task not in (None, task):
            self._private = list(entries)
        self._task = task
        return [entry for entry in entries if not any(entry is other for other in self._private)]
