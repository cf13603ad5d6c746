"""Building a `Run` from a run's final state."""

from contextlib import suppress
from typing import Any

from nanochain.agent.citations import checker_for
from nanochain.agent.run import Run, StopReason
from nanochain.agent.state import RunState
from nanochain.errors import InputError
from nanochain.models.output import Output
from nanochain.search.passage import Passage

_REASONS = {
    "max_steps": "Exceeded maximum step count.",
    "loop": "Stopped: the model kept repeating the same tool call.",
    "token_budget": "Stopped: the token budget does not cover another request.",
    "length": "Stopped: the model's reply was cut off. Raise max_tokens, or ask for less.",
}


def checked_answer(state: RunState) -> tuple[str, list[Passage]]:
    """The answer with its citation marks checked and renumbered, and the passages that it cites."""
    checker = checker_for(state)
    if checker is None or not state.answer:
        return state.answer, []
    if state.output_schema is None:
        answer = checker.check(state.answer)
    else:
        answer = checker.check_json(state.answer)
    # A model often drops the marks when it passes on a sub-agent's findings, which still rest on those sources.
    return answer, checker.cited or [state.shown[position] for position in state.inherited]


def build_run(state: RunState, stop_reason: StopReason, *, parsed: Any = None, error: Exception | None = None) -> Run:
    """The result of a run that has stopped for this reason."""
    answer, citations = checked_answer(state)
    saved_state = None
    run_id = None
    if stop_reason == "answer":
        text = answer
    elif stop_reason == "approval":
        text = f"Stopped for approval of: {', '.join(call.name for call in state.pending)}."
        saved_state = state.save()
        run_id = state.id
    elif stop_reason == "error":
        text = f"Stopped by an error: {error}"
        saved_state = state.save()
    elif not answer:
        text = _REASONS[stop_reason]
    elif stop_reason in ("max_steps", "loop"):
        text = f"{_REASONS[stop_reason]} The best answer so far: {answer}"
    else:
        text = f"{_REASONS[stop_reason]} The answer so far: {answer}"
    return Run(
        text,
        stop_reason,
        parsed,
        steps=[*state.steps, *state.answered.values()],
        citations=citations,
        usage=state.usage,
        notices=list(state.notices),
        pending=list(state.pending),
        state=saved_state,
        id=run_id,
        answer=answer,
        model=state.model,
        passages=list(state.shown),
    )


def finished_run(state: RunState, stop_reason: StopReason, output: Output | None) -> Run:
    """Like `build_run`, and the answer is parsed if it happens to be valid."""
    parsed = None
    if output is not None and state.answer:
        with suppress(InputError):
            parsed = output.parse(checked_answer(state)[0])
    return build_run(state, stop_reason, parsed=parsed)
