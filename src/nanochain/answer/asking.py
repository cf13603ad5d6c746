"""`ask` and its async and streaming forms."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from nanochain._core.effects import AsyncStream, Stream, StreamSteps, relay, run_async, run_sync, settle
from nanochain.agent.run import Event
from nanochain.answer.answering import answer_steps
from nanochain.answer.inquiry import INSTRUCTIONS, MAX_SEARCHES, PASSAGES, Inquiry
from nanochain.answer.result import Answer
from nanochain.answer.sources import Source
from nanochain.loading.options import Globs, Ocr, ReadOptions
from nanochain.models.chat import ModelLike, as_model, model_is_configured
from nanochain.models.output import Output, OutputType, T
from nanochain.search.filters import Where

if TYPE_CHECKING:
    from nanochain.memory.summary_buffer import SummaryBufferMemory

OnText = Callable[[str], object]


class AskOptions(TypedDict, total=False):
    """The options of `ask`, for its other forms."""

    model: ModelLike
    k: int
    where: Where | None
    memory: "SummaryBufferMemory | None"
    on_text: OnText | None
    prompt: str
    max_searches: int
    encoding: str | None
    include: Globs
    exclude: Globs
    ocr: Ocr
    hidden: bool
    follow_links: bool


def ask(
    question: str,
    source: Source,
    *,
    model: ModelLike = None,
    k: int = PASSAGES,
    where: Where | None = None,
    memory: "SummaryBufferMemory | None" = None,
    on_text: OnText | None = None,
    prompt: str = INSTRUCTIONS,
    output: OutputType[T] = None,
    max_searches: int = MAX_SEARCHES,
    encoding: str | None = None,
    include: Globs = None,
    exclude: Globs = None,
    ocr: Ocr = None,
    hidden: bool = False,
    follow_links: bool = False,
) -> Answer[T]:
    """Answer a question from documents, citing files and pages.

    The model is shown the best pages, and may search again or read other pages before it answers. With no model,
    the answer quotes the best sentences, or says that nothing was found.

    Args:
        question: The question, in any language.
        source: A folder, a file, a URL, a `vectorIndex`, or a list of `Passage`s to answer from as they are.
        model: A name, a `ChatModel` or a provider. By default, the configured model if there is one.
        k: How many pages the model is shown at first. A comparison shows at least one from each of its files.
        where: A filter that no search can widen.
        memory: The conversation, for follow-up questions. The exchange is added to it.
        on_text: Called with each piece of the answer as it is written.
        prompt: Replaces the instructions to the model.
        output: A type or JSON Schema. The answer is validated, and is in `parsed`.
        max_searches: How many searches and page reads the model may ask for. With 0, there is a single request.
        encoding: The encoding of text files. By default it is detected.
        include: Globs. Only files that match are read.
        exclude: Globs. Files that match are not read.
        ocr: How scans and images are read, as for `load_documents`.
        hidden: Whether to read hidden files, and hidden sheets, columns, slides and text.
        follow_links: Whether to follow links that lead out of the folder.

    Raises:
        InputError: An argument is not valid, or the source holds no document that can be read.
        ModelError: The model could not be reached, or gave no valid `output`.
    """
    options = AskOptions(
        model=model,
        k=k,
        where=where,
        memory=memory,
        on_text=on_text,
        prompt=prompt,
        max_searches=max_searches,
        encoding=encoding,
        include=include,
        exclude=exclude,
        ocr=ocr,
        hidden=hidden,
        follow_links=follow_links,
    )
    return run_sync(_steps(question, source, output, stream=False, **options))


async def aask(
    question: str, source: Source, *, output: OutputType[T] = None, **options: Unpack[AskOptions]
) -> Answer[T]:
    """The async form of `ask`, with the same arguments. Reading and searching do not block the event loop."""
    return await run_async(_steps(question, source, output, stream=False, **options))


def stream_ask(
    question: str, source: Source, *, output: OutputType[T] = None, **options: Unpack[AskOptions]
) -> Stream[Event, Answer[T]]:
    """Like `ask`, with the same arguments, but give `Event`s as they happen. Afterwards `.result` is the Answer."""
    return Stream(_steps(question, source, output, stream=True, **options))


def astream_ask(
    question: str, source: Source, *, output: OutputType[T] = None, **options: Unpack[AskOptions]
) -> AsyncStream[Event, Answer[T]]:
    """The async form of `stream_ask`."""
    return AsyncStream(_steps(question, source, output, stream=True, **options))


def _steps(
    question: str, source: Source, output: object, stream: bool, **options: Any
) -> StreamSteps[Event, Answer[Any]]:
    """Check the arguments at once, and return the steps that answer the question."""
    for name in options.keys() - AskOptions.__optional_keys__:
        raise TypeError(f"ask() got an unexpected keyword argument {name!r}")
    on_text = options.pop("on_text", None)
    reading = ReadOptions(**{name: options.pop(name) for name in vars(ReadOptions()) if name in options})
    if options.get("model") is not None or model_is_configured():
        options["model"] = as_model(options.get("model"))
    if output is not None:
        options["output"] = Output.of(output)
    inquiry = Inquiry(question, reading=reading, **options)

    if on_text is None:
        return answer_steps(inquiry, source, stream)
    return relay(answer_steps(inquiry, source, stream=True), partial(_pass_text, on_text))


def _pass_text(on_text: OnText, event: Event) -> StreamSteps[Event, None]:
    if event.type == "text":
        yield from settle(on_text(event.text))
    yield event
