"""The way from a question to an `Answer`, written once for `ask` and its async and streaming forms."""

from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from nanochain._core.effects import Steps, StreamSteps, wait
from nanochain.agent.citations import without_marks
from nanochain.agent.run import Event, Run
from nanochain.answer.evidence import Evidence, first_search
from nanochain.answer.follow_ups import without_earlier_answer
from nanochain.answer.inquiry import Inquiry
from nanochain.answer.quoting import best_quotes
from nanochain.answer.result import Answer
from nanochain.answer.sources import Source, open_source, refuse_read_options, refuse_swapped_arguments
from nanochain.answer.writing import write_answer
from nanochain.errors import InputError
from nanochain.models.spans import traced_run
from nanochain.search.index import vectorIndex
from nanochain.search.passage import Passage, Passages

NOTHING_FOUND = "Nothing in the documents matches the question."
NOTHING_PASSED = "The search found no passage within the filter. Check its keys and values."
HOW_TO_CONNECT = (
    "These are quotations, since no chat model is set. For a written answer, set OPENAI_API_KEY, or set "
    "OPENAI_BASE_URL to a local server."
)


def answer_steps(inquiry: Inquiry, source: Source, stream: bool) -> StreamSteps[Event, Answer[Any]]:
    """Search, then quote or ask the model, then remember the exchange. With `stream`, text comes as it is written."""
    model_name = "none"
    if inquiry.model is not None:
        model_name = inquiry.model.name
    return traced_run(
        _answer(inquiry, source, stream),
        name="ask",
        model=model_name,
        task=inquiry.question,
        outcome=lambda answer: (answer.text, "answer", answer.usage),
    )


def _answer(inquiry: Inquiry, source: Source, stream: bool) -> StreamSteps[Event, Answer[Any]]:
    with ExitStack() as closing:
        index = None
        notices: list[str] = []
        if isinstance(source, list | tuple):
            evidence = _given_evidence(inquiry, source)
        else:
            refuse_swapped_arguments(inquiry.question, source)
            index, notices = yield from wait(partial(open_source, source, inquiry.reading, closing))
            for notice in notices:
                yield Event("notice", notice)
            evidence = yield from wait(partial(first_search, index, inquiry))
            if inquiry.where and not evidence.passages:
                notices.append(NOTHING_PASSED)
                yield Event("notice", NOTHING_PASSED)

        if inquiry.model is not None and evidence.passages:
            run, marked = yield from write_answer(inquiry, inquiry.model, index, evidence, stream)
        else:
            run = yield from wait(partial(_quote, index, evidence))
            marked = True
            yield Event("text", run.text)

    run = yield from _remember(inquiry, replace(run, notices=notices + run.notices))
    yield Event("done", run=run)
    return Answer(run.text, run.citations, run.usage, marked, run.parsed, run.steps, run.notices, run.passages)


def _given_evidence(inquiry: Inquiry, passages: list[Passage] | tuple[Passage, ...]) -> Evidence:
    for passage in passages:
        if not isinstance(passage, Passage):
            kind = type(passage).__name__
            raise InputError(
                f"A list as the source must hold Passages, not a {kind}. For some files, give their folder with "
                "include=. For several folders or for texts, use a vectorIndex."
            )
    if inquiry.where is not None:
        raise InputError("where= filters a search, and a list of passages is not searched. Filter the list instead.")
    refuse_read_options(inquiry.reading)
    return Evidence(inquiry.question, inquiry.question, Passages(passages))


def _quote(index: vectorIndex | None, evidence: Evidence) -> Run:
    """The answer when there is no model, or nothing to show to one."""
    if not evidence.passages:
        return Run(NOTHING_FOUND)
    if index is None:  # Quoting needs to know which words are rare.
        with vectorIndex([passage.context or passage.text for passage in evidence.passages]) as index:
            return _quote(index, evidence)

    shown: list[Passage] = []
    evidence.write_message(shown, evidence.usual_chars())
    cited: dict[tuple[str, str, str], tuple[int, Passage]] = {}
    lines = []
    quotes = best_quotes(index, evidence.query, evidence.passages)
    if evidence.query != evidence.question:
        quotes = without_earlier_answer(quotes, evidence.question, evidence.earlier_answer)
    for quote in quotes:
        passage = quote.passage
        number, _ = cited.setdefault((passage.id, passage.place, passage.context), (len(cited) + 1, passage))
        lines.append(f'"{quote.text}" [{number}]')
    if not lines:
        return Run(NOTHING_FOUND, passages=shown)
    citations = [passage for _, passage in cited.values()]
    text = "\n\n".join([*lines, HOW_TO_CONNECT])
    return Run(text, citations=citations, answer="\n\n".join(lines), passages=shown)


def _remember(inquiry: Inquiry, run: Run) -> Steps[Run]:
    """Add the exchange to the memory, and the cost of any summary to the run."""
    if inquiry.memory is None:
        return run
    answer = run.answer or run.text
    if inquiry.output is None:
        answer = without_marks(answer, run.citations)
    usage = yield from wait(partial(inquiry.memory.add_exchange, inquiry.question, answer, inquiry.model))
    return replace(run, usage=run.usage + usage)
