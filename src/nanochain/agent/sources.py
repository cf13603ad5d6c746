"""Numbering the passages that a run's tools find, so that its answer can cite them."""

from dataclasses import dataclass

from nanochain.agent.citations import CitationChecker
from nanochain.agent.state import RunState
from nanochain.search.passage import Passage, Passages
from nanochain.text.cleaning import as_data

# Holds the number of a passage that the model can no longer read, so that a search may show it again.
_PLACEHOLDER = Passage("", "", page=-1)


@dataclass
class CitedAnswer:
    """A sub-agent's finished state, whose citation marks must be given its parent's numbers."""

    state: RunState


def checker_for(state: RunState) -> CitationChecker | None:
    """A checker for the marks in one reply, or None if the model has been shown no passage."""
    if not state.shown:
        return None
    return CitationChecker(state.shown, state.question or state.task)


def show_passages(state: RunState, passages: Passages, max_chars: int) -> str:
    """Write search results for the model, numbered on from those that it has seen, and without repeating them."""
    in_view = list(state.shown)
    for position in state.out_of_view:
        in_view[position] = _PLACEHOLDER
    text = passages.for_model(in_view, max_chars)
    state.shown += in_view[len(state.shown) :]
    return text


def adopt_citations(state: RunState, answer: CitedAnswer) -> str:
    """Add the passages that a sub-agent cited to this run's, and return its answer with their new numbers."""

    def number_for(passage: Passage) -> int:
        position = _position_of(passage, state.shown)
        if position is None:
            position = len(state.shown)
            state.shown.append(passage)
            state.out_of_view.append(position)
        if position not in state.inherited:
            state.inherited.append(position)
        return position + 1

    child = answer.state
    checker = CitationChecker(child.shown, child.task, number_for=number_for)
    text = checker.check(child.answer)
    if not checker.cited:
        for position in child.inherited:
            number_for(child.shown[position])
    return text


def _position_of(passage: Passage, shown: list[Passage]) -> int | None:
    for position, known in enumerate(shown):
        if (known.id, known.place, known.context) == (passage.id, passage.place, passage.context):
            return position
    return None


def note_passages_cut(state: RunState) -> None:
    """After the history was shortened, find the passages that are no longer in it."""
    texts = [state.task, *(turn.content for turn in state.turns)]
    state.out_of_view = []
    for position, passage in enumerate(state.shown):
        written = as_data(passage.context)
        if not any(written in text for text in texts):
            state.out_of_view.append(position)
