"""`ask`: a question and some documents in, an `Answer` with citations out.

It searches, and then runs the agent's loop on what was found. With no model, it quotes instead.
"""

import json
import os
import re
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Unpack, cast

from pydantic_core import to_jsonable_python

from nanochain._core.effects import AsyncStream, Steps, Stream, StreamSteps, relay, run_async, run_sync, settle, wait
from nanochain._core.tool_definition import ToolLike
from nanochain.agent.citations import ground, results_of, without_marks
from nanochain.agent.dispatch import decline
from nanochain.agent.loop import run_loop
from nanochain.agent.protocols import History, read_history
from nanochain.agent.run import Approve, Event, Run, RunOptions, RunState, Step
from nanochain.answer import report
from nanochain.answer.first_request import INSTRUCTIONS, LAST_INSTRUCTION, TOOL_INSTRUCTIONS, FirstRequest, first_search
from nanochain.answer.quoting import NOTHING_FOUND, quoted_answer
from nanochain.answer.sources import Source, open_source, refuse_read_options
from nanochain.errors import InputError, checked_count, printable, refuse_langchain
from nanochain.loading.options import ReadKeywords, ReadOptions, takes_read_options
from nanochain.messages import Parsed, Usage
from nanochain.models.chat import ChatModel, ModelLike, as_model, model_is_configured
from nanochain.models.output import Output, OutputType, T
from nanochain.search.filters import Where, parse_where
from nanochain.search.index import vectorIndex
from nanochain.search.keywords import language_of, terms_of
from nanochain.search.passage import Passage, Passages
from nanochain.text.cleaning import clean_text
from nanochain.tools.tool import Tool, tools_by_name
from nanochain.tracing import traced_run

if TYPE_CHECKING:
    from nanochain.memory.summary_buffer import SummaryBufferMemory

PASSAGES = 6
MAX_SEARCHES = 8
MAX_QUESTION_CHARS = 20_000
SPARE_REPLIES = 2  # for a reply that is empty, or is a call written as text
SUPPORTED_SHARE = 0.4  # of the new words of an answer that marks no source
DECLINING = "documents do not say"  # The instructions ask for this when the answer is not there.
DECLINING_WORDS = "documents passages"  # A model that declines in its own words uses one of these.

NOTHING_PASSED = "The search found no passage within the filter. Check its keys and values."
CUT_OFF = "The answer was cut off at the model's length limit."

_PLACEHOLDER = re.compile(r"(?<!\{)\{(?:context|question|input|query|summaries)\}")

OnText = Callable[[str], object]


@dataclass
class Answer(Generic[Parsed]):
    """The answer to a question. Printing it gives the text and its sources.

    Attributes:
        text: The answer. The mark [1] in it stands for `citations[0]`.
        citations: The passages that the answer rests on, each with its `quotes`.
        usage: The tokens and cost of every call to the model.
        marked: False if the model marked no source, so that the citations are inferred.
        parsed: The answer as the type given in `output=`, or None.
        steps: The tool calls that the model made.
        notices: What the caller should know, such as a skipped file or a shortened prompt.
        shown: Every passage that the model was shown, in order. With no model, those that it would be shown.
        unverified: The figures in the answer that its cited passages and its tools' results do not hold.
        question: What was asked.
    """

    text: str
    citations: list[Passage] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    marked: bool = True
    parsed: Parsed = cast(Any, None)  # noqa: RUF009
    steps: list[Step] = field(default_factory=list, repr=False)
    notices: list[str] = field(default_factory=list)
    shown: list[Passage] = field(default_factory=list, repr=False)
    unverified: list[str] = field(default_factory=list)
    question: str = field(default="", repr=False)

    def sources(self) -> str:
        """A numbered line for each citation, with its file and page."""
        note = "" if self.marked else " (shown to the model, which marked no source)"
        return "\n".join(f"[{number}] {passage.place}{note}" for number, passage in enumerate(self.citations, 1))

    def caution(self) -> str:
        """A line that names the `unverified` figures, or "" if there are none."""
        viewed = ", or read it from a picture that it looked at" * any(step.attachments for step in self.steps)
        line = f"Not in the cited text: {'; '.join(self.unverified)}. The model may have worked this out{viewed}."
        return line if self.unverified else ""

    def to_dict(self) -> dict[str, Any]:
        """The answer as plain JSON data. Of the steps it has the calls, and not their results."""
        values = {
            "text": self.text,
            "citations": [passage.to_dict() for passage in self.citations],
            "marked": self.marked,
            "unverified": self.unverified,
            "parsed": self.parsed,
            "steps": [{"name": step.call.name, "arguments": step.call.arguments} for step in self.steps],
            "notices": self.notices,
            "usage": self.usage,
        }
        return dict(to_jsonable_python(values, fallback=str))

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the answer, its quotes and its highlighted pages as one HTML file that needs no network.

        Args:
            path: Where to write it.

        Returns:
            The file's path.
        """
        return report.save(path, self.question or "Answer", report.answer_html(self))

    def __str__(self) -> str:
        parts = [self.text, self.sources(), self.caution()]
        return printable("\n\n".join(part for part in parts if part)).rstrip()

    def _repr_html_(self) -> str:
        return report.answer_html(self, report.NOTEBOOK_PAGES)


class AskOptions(ReadKeywords, total=False):
    """The types of the options of `ask`, for its other forms."""

    model: ModelLike
    k: int
    where: Where | None
    memory: "SummaryBufferMemory | None"
    history: History | None
    tools: Iterable[ToolLike]
    approve: Approve | None
    context: Any
    on_text: OnText | None
    prompt: str
    max_searches: int


@takes_read_options
def ask(
    question: str,
    source: Source,
    *,
    model: ModelLike = None,
    k: int = PASSAGES,
    where: Where | None = None,
    memory: "SummaryBufferMemory | None" = None,
    history: History | None = None,
    tools: Iterable[ToolLike] = (),
    approve: Approve | None = None,
    context: Any = None,
    on_text: OnText | None = None,
    prompt: str = INSTRUCTIONS,
    output: OutputType[T] = None,
    max_searches: int = MAX_SEARCHES,
    **options: Unpack[ReadKeywords],
) -> Answer[T]:
    """Answer a question from documents, citing files and pages.

    The model is shown the best pages. Before it answers, it may search again, go through every file, look at a page
    or query the tables. With no model, the answer quotes the best sentences, or says that nothing was found.

    Args:
        question: The question, in any language.
        source: A folder, a file, a URL, a `vectorIndex`, or a list of `Passage`s to answer from as they are.
        model: A name, a `ChatModel` or a provider. By default, the configured model if there is one.
        k: How many pages the model is shown at first. A comparison shows at least one from each of its files.
        where: A filter that no tool can widen.
        memory: The conversation, for follow-up questions. The exchange is added to it.
        history: The conversation, if you keep it yourself: Messages, OpenAI-style dicts or (role, text) pairs.
        tools: Your own functions or Tools, which the model may call too.
        approve: Decides on each call that needs approval, as for an agent. By default such a call is declined.
        context: What those of your tools that take a `Context` are given. The model never sees it.
        on_text: Called with each piece of the answer as it is written.
        prompt: Replaces the instructions to the model. It is not a template.
        output: A type or JSON Schema. The answer is validated, and is in `parsed`.
        max_searches: How many tool calls the model may make. With 0, there is a single request.
        **options: The read options, as for `load_documents`.

    Raises:
        InputError: An argument is not valid, or the source holds no document that can be read.
        ModelError: The model could not be reached, or gave no valid `output`.
    """
    given = AskOptions(
        model=model,
        k=k,
        where=where,
        memory=memory,
        history=history,
        tools=tools,
        approve=approve,
        context=context,
        on_text=on_text,
        prompt=prompt,
        max_searches=max_searches,
    )
    return run_sync(answer_steps(question, source, cast(AskOptions, given | options), output))


async def aask(
    question: str, source: Source, *, output: OutputType[T] = None, **options: Unpack[AskOptions]
) -> Answer[T]:
    """The async form of `ask`, with the same arguments. Reading and searching do not block the event loop."""
    return await run_async(answer_steps(question, source, options, output))


def stream_ask(
    question: str, source: Source, *, output: OutputType[T] = None, **options: Unpack[AskOptions]
) -> Stream[Event, Answer[T]]:
    """Like `ask`, with the same arguments, but give `Event`s as they happen. Afterwards `.result` is the Answer."""
    return Stream(answer_steps(question, source, options, output, stream=True))


def astream_ask(
    question: str, source: Source, *, output: OutputType[T] = None, **options: Unpack[AskOptions]
) -> AsyncStream[Event, Answer[T]]:
    """The async form of `stream_ask`."""
    return AsyncStream(answer_steps(question, source, options, output, stream=True))


def answer_steps(
    question: str, source: Source, given: AskOptions, output: object = None, stream: bool = False, quote: bool = False
) -> StreamSteps[Event, Answer[Any]]:
    """Check the arguments at once, and return the steps that answer. With `quote`, no configured model is used."""
    for name in given.keys() - AskOptions.__optional_keys__:
        raise TypeError(f"ask() got an unexpected keyword argument {name!r}")
    options = cast(AskOptions, {**(ask.__kwdefaults__ or {}), **given})
    has_model = options["model"] is not None or (model_is_configured() and not quote)
    model = as_model(options["model"]) if has_model else None
    on_text, name = options["on_text"], model.name if model else "none"
    asking = _Asking(question, source, options, model, output, stream or on_text is not None)

    def outcome(answer: Answer[Any]) -> tuple[str, str, Usage]:
        return answer.text, "answer", answer.usage

    steps = traced_run(asking.steps(), name="ask", model=name, task=asking.question, outcome=outcome)
    return steps if on_text is None else relay(steps, partial(_pass_text, on_text))


def _pass_text(on_text: OnText, event: Event) -> StreamSteps[Event, None]:
    if event.type == "text":
        yield from settle(on_text(event.text))
    yield event


def refuse_template(prompt: object) -> None:
    """Other libraries fill in a prompt's placeholders. Here the model would be sent them as they are."""
    if not isinstance(prompt, str):
        refuse_langchain(prompt)
        raise InputError(f"prompt= takes a string of instructions, not a {type(prompt).__name__}.")
    placeholder = _PLACEHOLDER.search(prompt)
    if placeholder:
        raise InputError(
            f"prompt= is not a template, so {placeholder[0]} would be sent to the model as it is. Leave it out: "
            "the documents' text and the question are sent after your instructions."
        )


class _Asking:
    """One question on its way to an answer. With no `model`, the answer is quoted."""

    def __init__(
        self, question: str, source: Source, options: AskOptions, model: ChatModel | None, output: object, stream: bool
    ) -> None:
        if not isinstance(question, str) or not question.strip() or len(question) > MAX_QUESTION_CHARS:
            raise InputError(f"The question must be 1 to {MAX_QUESTION_CHARS:,} characters, not {question!r:.80}.")
        if not checked_count("k", options["k"]):
            raise InputError("k must be 1 or more.")
        checked_count("max_searches", options["max_searches"])
        parse_where(options["where"])
        refuse_template(options["prompt"])
        self.question = clean_text(question).strip()
        self._source, self._options, self._model, self._stream = source, options, model, stream
        self._where, self._memory = options["where"], options["memory"]
        self._reading = ReadOptions.take_from(options)
        self._output = None if output is None else Output.of(output)
        self._own_tools = list(tools_by_name(options["tools"]).values())
        self._instructions, self._history = read_history(options["history"])
        _check_source(self.question, source, self._where, self._reading)
        if model is None and (self._output or self._own_tools):
            option = "output=" if self._output else "tools="
            raise InputError(f"{option} needs a chat model. Pass model=, or set OPENAI_API_KEY or OPENAI_BASE_URL.")
        if self._own_tools and not options["max_searches"]:
            raise InputError("With max_searches=0 the model may make no call, so tools= would do nothing.")

    def steps(self) -> StreamSteps[Event, Answer[Any]]:
        """Search, then ask the model or quote, then remember the exchange."""
        with ExitStack() as closing:
            request, notices = yield from wait(partial(self._search, closing))
            yield from (Event("notice", notice) for notice in notices)

            if self._model is not None and (request.passages or self._own_tools):
                run = yield from self._ask_model(self._model, request)
            else:
                run = yield from wait(partial(self._quote, request))
                yield Event("text", run.text)
            marked = bool(run.citations) or not run.model
            if not marked:
                run = yield from wait(partial(_with_inferred_citations, run, self.question))

            has_tools = bool(request.calls and self._model and not self._model.refuses_tools)
            caveats = yield from wait(partial(request.caveats, run, has_tools))
            yield from (Event("notice", notice) for notice in caveats)

        run = yield from self._remember(replace(run, notices=notices + run.notices + caveats))
        yield Event("done", run=run)
        found = (run.parsed, run.steps, run.notices, run.passages, run.unverified)
        return Answer(run.text, run.citations, run.usage, marked, *found, self.question)

    def _search(self, closing: ExitStack) -> tuple[FirstRequest, list[str]]:
        """The passages that fit the question, and notices about the source."""
        if isinstance(self._source, list | tuple):
            return FirstRequest(self.question, Passages(self._source, query=self.question)), []
        index, notices, unread = open_source(self._source, self._reading, self._where, closing)
        earlier = self._earlier_texts(of_user=True)
        passages = first_search(index, self.question, earlier, self._options["k"], self._where, bool(self._model))
        if self._where and not passages:
            notices.append(NOTHING_PASSED)
        return FirstRequest(self.question, passages, index, self._where, unread), notices

    def _earlier_texts(self, of_user: bool) -> list[str]:
        """The user's earlier messages, or else the answers to them."""
        remembered = [] if self._memory is None else self._memory.all_messages
        messages = [*remembered, *((message.role, message.content) for message in self._history)]
        return [text for role, text in messages if text.strip() and (role.lower() in ("user", "human")) == of_user]

    def _quote(self, request: FirstRequest) -> Run:
        if not request.passages:
            return Run(NOTHING_FOUND)
        if request.index is None:  # Quoting needs to know which words are rare.
            with vectorIndex([passage.context or passage.text for passage in request.passages]) as index:
                return self._quote(replace(request, index=index))
        last_answer = "".join(self._earlier_texts(of_user=False)[-1:])
        run = quoted_answer(request.index, self.question, request.passages, last_answer)
        request.write(run.passages, request.usual_chars())  # This lists those that a model would be shown.
        return run

    def _ask_model(self, model: ChatModel, request: FirstRequest) -> StreamSteps[Event, Run]:
        state, tools = yield from wait(partial(self._opening, model, request))
        calls = self._options["max_searches"]
        options = RunOptions(
            model,
            tools=tools,
            protocol="native_or_none",
            max_steps=calls + SPARE_REPLIES,
            max_calls=calls,
            rewrite_task=request.write,
            output=self._output,
            stream=self._stream,
            approve=self._options["approve"] or decline,
            context=self._options["context"],
        )
        run = yield from run_loop(state, options)

        if run.stop_reason == "length":
            yield Event("text", f"\n\n({CUT_OFF})")
            return replace(run, text=f"{run.answer}\n\n({CUT_OFF})", notices=[*run.notices, CUT_OFF])
        if run.stop_reason != "answer":  # The loop streams only an ordinary answer.
            yield Event("text", run.text)
        return run

    def _opening(self, model: ChatModel, request: FirstRequest) -> tuple[RunState, dict[str, Tool]]:
        """The state that the loop starts from, and its tools."""
        tools: dict[str, Tool] = {}
        if self._options["max_searches"] and not model.refuses_tools:
            document_tools = [] if request.index is None else request.index.as_tools(where=self._where)
            tools = tools_by_name([*document_tools, *self._own_tools])
            if model.refuses_images:
                tools.pop("view_page", None)
        request.calls = self._options["max_searches"] if tools else 0
        request.describe_index(has_sql="query_tables" in tools)

        state = RunState("", question=self.question, cites=True)
        prompt, summary = self._options["prompt"], ""
        if self._memory is not None:
            summary, state.earlier = self._memory.context()
        on_tools = TOOL_INSTRUCTIONS if tools and prompt == INSTRUCTIONS else ""
        on_output = self._output.instruction if self._output else ""
        state.system = "\n\n".join(filter(None, [prompt, on_tools, self._instructions, summary, on_output]))
        state.earlier = state.earlier + [  # An earlier answer's [1] would be taken for the first of the new passages.
            replace(each, content=without_marks(each.content)) if each.role == "assistant" else each
            for each in self._history
        ]
        if prompt == INSTRUCTIONS and self._output is None and not self._instructions:
            request.ending = LAST_INSTRUCTION
        definitions = json.dumps([(tool.name, tool.description, tool.parameters) for tool in tools.values()])
        state.task = request.write(state.shown, request.usual_chars(len(definitions)))
        return state, tools

    def _remember(self, run: Run) -> Steps[Run]:
        """Add the exchange to the memory, and the cost of any summary to the run."""
        if self._memory is None:
            return run
        answer = run.answer or run.text
        if self._output is None:
            answer = without_marks(answer, run.citations)
        usage = yield from wait(partial(self._memory.add_exchange, self.question, answer, self._model))
        return replace(run, usage=run.usage + usage)


def _check_source(question: str, source: object, where: Where | None, reading: ReadOptions) -> None:
    if isinstance(source, str) and "://" not in source:
        # The command line takes the path first, so people try that order here too.
        if os.path.exists(question) and not os.path.exists(source):  # noqa: PTH110 (Path raises for a long name)
            raise InputError(f"There is no file or folder at {source[:300]!r}. Put the question first.")
    elif isinstance(source, list | tuple):
        for passage in source:
            if not isinstance(passage, Passage):
                refuse_langchain(passage)
                raise InputError(
                    f"A list as the source must hold Passages, not a {type(passage).__name__}. For some files, give "
                    "their folder with include=. For several folders or for texts, use a vectorIndex."
                )
        if where is not None:
            raise InputError("where= filters a search, and a list of passages is not searched. Filter the list.")
        refuse_read_options(reading)


def _with_inferred_citations(run: Run, question: str) -> Run:
    citations, unverified = ground(run.answer, _likely_sources(run, question), question, run.passages, run.steps)
    return replace(run, citations=citations, unverified=unverified)


def _likely_sources(run: Run, question: str) -> list[Passage]:
    """For an answer that marks no source, the fewest passages that hold its new figures, or else its new words.

    If no passage does, as for a bare "Yes", it may rest on any of them. An answer that declines rests on none,
    and nor does one that follows a result without passages, such as a list of files.
    """
    shown = run.passages[::-1] if run.steps else run.passages  # Of equals, what the model went to find comes first.
    if not shown or DECLINING in run.answer.lower():
        return []
    language = language_of(shown[0].context)
    added = set(terms_of(run.answer, language)) - set(terms_of(" ".join([question, *results_of(run.steps)]), language))
    held = [added & set(terms_of(passage.context, language)) for passage in shown]
    supported = set().union(*held)
    figures = {term for term in supported if term[0].isdigit()}
    if not figures and len(supported) <= SUPPORTED_SHARE * len(added):
        follows_result = bool(run.steps) and "Passage [" not in run.steps[-1].observation
        return [] if follows_result or added.intersection(terms_of(DECLINING_WORDS, language)) else list(run.passages)

    unexplained = figures or supported
    chosen: list[Passage] = []
    while unexplained:
        best = max(range(len(shown)), key=lambda position: len(held[position] & unexplained))
        if chosen and not figures and len(held[best] & unexplained) < 2:  # One more word in common is chance.
            break
        chosen.append(shown[best])
        unexplained = unexplained - held[best]
    return chosen
