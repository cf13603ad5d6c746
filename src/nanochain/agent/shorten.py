"""Making room when a run's history outgrows the model's context. The task itself is never cut."""

from collections.abc import Callable
from dataclasses import replace

from nanochain.agent.citations import note_passages_cut
from nanochain.agent.state import RunState
from nanochain.search.passage import Passage

RewriteTask = Callable[[list[Passage], int], str]
"""Writes a first message of about so many characters, appending the passages that it shows to the empty list."""

_SHORTEST_RESULT = 300
_CUT = "\n[The rest of this result was cut, to fit the context.]"
_DROPPED = "\n[The attachments of this result were left out, to fit the context.]"


def shorten(state: RunState, rewrite_task: RewriteTask | None = None) -> str | None:
    """Give up the least useful text, and return a notice of what went. None means that nothing more can go."""
    result_sizes = [len(turn.content) for turn in state.turns if turn.role == "tool"]
    earlier_size = sum(len(message.content) for message in state.earlier)

    notice = _drop_attachments(state, keep_latest=True)
    if notice is None and len(state.task) > max(sum(result_sizes), earlier_size):
        notice = _shorten_task(state, rewrite_task)
    # One long result goes before the conversation does, unless it is small beside that.
    if notice is None and 4 * max(result_sizes, default=0) > earlier_size:
        notice = _cut_results(state)
    notice = (
        notice
        or drop_earlier_messages(state)
        or _shorten_task(state, rewrite_task)
        or _drop_first_steps(state)
        or _drop_attachments(state, keep_latest=False)
    )
    note_passages_cut(state)
    return notice


def _reply_positions(state: RunState) -> list[int]:
    return [position for position, turn in enumerate(state.turns) if turn.role == "assistant"]


def _drop_attachments(state: RunState, keep_latest: bool) -> str | None:
    positions = [position for position, turn in enumerate(state.turns) if turn.attachments]
    if keep_latest:
        positions = positions[:-1]
    if not positions:
        return None
    for position in positions:
        turn = state.turns[position]
        state.turns[position] = replace(turn, content=turn.content + _DROPPED, attachments=())
    return "Images or PDFs from tools were left out to fit the model's context."


def _shorten_task(state: RunState, rewrite_task: RewriteTask | None) -> str | None:
    if rewrite_task is None:
        return None
    shown: list[Passage] = []
    task = rewrite_task(shown, len(state.task) // 2)
    if len(task) >= len(state.task):
        return None
    state.task = task
    if state.steps:  # The passages that tools have found since keep their numbers.
        shown += state.shown[len(shown) :]
    state.shown = shown
    return "Fewer or shorter passages were sent, to fit the model's context."


def _cut_results(state: RunState) -> str | None:
    longest = max(len(turn.content) for turn in state.turns if turn.role == "tool")
    if longest <= _SHORTEST_RESULT + len(_CUT):
        return None
    last_reply = _reply_positions(state)[-1]
    for position, turn in enumerate(state.turns):
        keep = longest // 2
        if position < last_reply:  # The model has already acted on this result.
            keep = longest // 8
        keep = max(keep, _SHORTEST_RESULT)
        if turn.role == "tool" and len(turn.content) > keep + len(_CUT):
            state.turns[position] = replace(turn, content=turn.content[:keep] + _CUT)
    return "Long tool results were cut to fit the model's context."


def drop_earlier_messages(state: RunState) -> str | None:
    """Give up the older half of the messages before the task, and return a notice, or None if there are none."""
    if not state.earlier:
        return None
    kept = state.earlier[len(state.earlier) // 2 + 1 :]
    if kept and kept[0].role == "assistant":
        del kept[0]
    state.earlier = kept
    return "Earlier messages were left out to fit the model's context."


def _drop_first_steps(state: RunState) -> str | None:
    replies = _reply_positions(state)
    if len(replies) < 2:
        return None
    del state.turns[: replies[len(replies) // 2]]  # A reply goes together with its results.
    return "The first steps were left out to fit the model's context."
