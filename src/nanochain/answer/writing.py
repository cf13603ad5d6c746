"""An answer that a chat model writes: the agent's loop, started with the first search's passages."""

from dataclasses import replace
from functools import partial

from nanochain._core.effects import Steps, StreamSteps, wait
from nanochain.agent.loop import Loop, LoopOptions
from nanochain.agent.run import Event, Run, RunState
from nanochain.agent.scope import Scope
from nanochain.answer.evidence import Evidence, describe_likely_files
from nanochain.answer.inquiry import Inquiry
from nanochain.answer.quoting import closest_in_each_file
from nanochain.answer.unmarked import likely_sources
from nanochain.models.chat import ChatModel
from nanochain.search.index import vectorIndex
from nanochain.tools.tool import Tool, tools_by_name

SEARCH_RESULT_CHARS = 14_500  # The first request and three searches stay under 70,000.
SPARE_REPLIES = 2  # for a reply that is empty, or is a call written as text
MAY_SEARCH = (
    "If a fact that you need is missing from the passages, use the tools to look for it before you give up. "
    "Search in the likeliest file, with the words that its page would use."
)
# The tools' definitions come between the instructions and the passages, and a small model then writes bare marks.
REMINDER = "Answer in full sentences, then give the passage's number."
CUT_OFF = "(The answer was cut off at the model's length limit.)"


def write_answer(
    inquiry: Inquiry, model: ChatModel, index: vectorIndex | None, evidence: Evidence, stream: bool
) -> StreamSteps[Event, tuple[Run, bool]]:
    """Run the model to its answer. Returns the run, and whether the model marked its own sources."""
    tools: list[Tool] = []
    if index is not None:
        if inquiry.max_searches and not model.refuses_tools:
            tools = index.as_tools(where=inquiry.where)
        is_comparison = len(evidence.passages.files) > 1
        if tools or is_comparison:  # The files' titles also say which of them is about whom.
            evidence.likely_files = yield from wait(partial(describe_likely_files, index, evidence, inquiry.where))
        if is_comparison:
            evidence.closest = yield from wait(partial(closest_in_each_file, index, evidence.query, evidence.passages))

    state = yield from _opening(inquiry, evidence, bool(tools))
    options = LoopOptions(
        tools_by_name(tools),
        protocol="native_or_none",
        max_steps=inquiry.max_searches + SPARE_REPLIES,
        max_calls=inquiry.max_searches,
        max_result_chars=SEARCH_RESULT_CHARS,
        rewrite_task=evidence.write_message,
    )
    run = yield from Loop(Scope(state, model), options, inquiry.output, stream).run()

    if run.stop_reason == "length":
        yield Event("text", f"\n\n{CUT_OFF}")
        run = replace(run, text=f"{run.answer}\n\n{CUT_OFF}", notices=[*run.notices, CUT_OFF.strip("()")])
    elif run.stop_reason != "answer":  # The loop streams only an ordinary answer.
        yield Event("text", run.text)
    if run.citations:
        return run, True
    return replace(run, citations=likely_sources(run.answer, inquiry.question, run.passages)), False


def _opening(inquiry: Inquiry, evidence: Evidence, has_tools: bool) -> Steps[RunState]:
    state = RunState("", question=inquiry.question)
    system = [inquiry.prompt]
    if has_tools and inquiry.prompt == Inquiry.prompt:
        system.append(MAY_SEARCH)
        if inquiry.output is None:
            evidence.reminder = REMINDER
    if inquiry.memory is not None:
        summary, state.earlier = yield from wait(inquiry.memory.context)
        system.append(summary)
    if inquiry.output is not None:
        system.append(inquiry.output.instruction)
    state.task = evidence.write_message(state.shown, evidence.usual_chars())
    state.system = "\n\n".join(part for part in system if part)
    return state
