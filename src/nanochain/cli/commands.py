"""The `nanochain` command: a thin face on the library. Imports wait until a command runs, so help is quick."""

import io
import os
import sys
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Exit, Option, Typer

import nanochain as nc
from nanochain.cli import console
from nanochain.cli.chat import approver, converse
from nanochain.cli.options import (
    Allow,
    AsJson,
    FileOptions,
    IndexOptions,
    ModelOptions,
    ToolOptions,
    Where,
    parse_filter,
    synced,
    with_option_groups,
)
from nanochain.errors import InputError, NanochainError, needs_extra

_MOST_TOOLS = 20  # Above this, a Toolbox offers the model only those that fit.
_IDLE_FACTOR = 10  # For an MCP client, looking for changes takes at most a tenth of the time.
_ABOUT_PATH = "PATH is a file, a folder, or a URL such as s3://bucket/reports. With --store it may be left out."
EXAMPLES = {
    "ask": ['ask reports "What was net income in 2019?"', 'ask sales.xlsx "Revenue by region?" --save answer.html'],
    "extract": ['extract contracts --field "law: the state whose law governs" --field parties --out table.csv'],
    "chat": ["chat reports", "chat reports --memory chat.json"],
    "search": ['search reports "net income"'],
    "index": ["index reports --store postgresql://localhost/search"],
    "eval": ["eval reports questions.jsonl"],
    "summarize": ["summarize report.pdf --max-words 100"],
    "serve": ["serve reports --openai", "serve reports --http"],
}


def _examples(lines: list[str]) -> str:
    examples = "\n".join(f"  nanochain {line}" for line in lines)
    return f"{_ABOUT_PATH}\n\n\b\nExamples:\n{examples}"  # \b keeps the lines apart.


def _command(name: str) -> Callable[[Callable[..., None]], object]:
    return lambda function: app.command(name, epilog=_examples(EXAMPLES[name]))(with_option_groups(function))


app = Typer(
    help="Ask questions of your documents, make a table from them, or serve them to other programs.",
    epilog=_examples([EXAMPLES[name][0] for name in ("ask", "extract", "chat")]),
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
# Paths are taken as strings, because Path("") is the working folder.
Source = Annotated[str, Argument(metavar="PATH", hidden=True)]
OptionalSource = Annotated[str | None, Argument(metavar="PATH", hidden=True)]
Pages = Annotated[int, Option("-k", metavar="N", help="How many pages the model is shown at first.")]
MaxSearches = Annotated[int, Option(metavar="N", help="How many tool calls the model may make.")]
Cache = Annotated[Path | None, Option(metavar="FILE", help="A file of replies, so that a rerun does not pay again.")]


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        console.write(f"nanochain {version('nanochain')}\n")
        raise Exit


@app.callback()
def options(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version and exit.")] = False,
) -> None:
    """The options that come before a command."""


@_command("ask")
def ask(
    model_options: ModelOptions,
    index_options: IndexOptions,
    path: Source,
    question: Annotated[str | None, Argument(metavar="QUESTION", hidden=True)] = None,
    save: Annotated[Path | None, Option(metavar="FILE", help="Also write the answer and its pages as HTML.")] = None,
    k: Pages = 6,
    max_searches: MaxSearches = 8,
    where: Where = None,
    as_json: AsJson = False,
) -> None:
    """Answer a question, citing files and pages. With no model, quote the best sentences."""
    place, question = _path_and_last(path, question, index_options, "QUESTION")
    model, only = model_options.open_if_set(), parse_filter(where)
    _check_writable(save)
    with index_options.open(place) as source:
        index, unread = synced(source, only)
        with nc.stream_ask(question, index, model=model, k=k, where=only, max_searches=max_searches) as events:
            for event in events:
                console.report_progress(event)
                if event.type == "text" and not as_json:
                    console.write(event.text)
    answer = events.result
    assert answer is not None
    answer.notices = unread + answer.notices
    if as_json:
        console.write(console.json_line(answer.to_dict()))
    else:
        console.write_sources(answer)
    if save is not None:
        answer.save(save)
        console.report(f"Saved {save}")


@_command("extract")
def extract(
    model_options: ModelOptions,
    index_options: IndexOptions,
    field: Annotated[list[str], Option(metavar='"NAME: WHAT"', help="A column. Repeat it for each.")],
    path: OptionalSource = None,
    out: Annotated[list[Path] | None, Option(metavar="FILE", help="A .csv, .html or .json file to write.")] = None,
    where: Where = None,
    cache: Cache = None,
    concurrency: Annotated[int, Option(metavar="N", help="How many files are asked about at once.")] = 8,
    as_json: AsJson = False,
) -> None:
    """Make a table with a cited row for each file."""
    from nanochain._core.files import cache_folder, write_atomically
    from nanochain.answer.extraction import type_from_fields

    kind, only = type_from_fields(field), parse_filter(where)
    for file in out or ():
        if file.suffix.lower() not in (".csv", ".html", ".json"):
            raise BadParameter(f"--out takes a .csv, .html or .json file, not {file.name}. Excel opens .csv files.")
        _check_writable(file)
    model = model_options.open_if_set(cache or cache_folder() / "extract-replies.sqlite3")
    if model is None:
        raise InputError("extract needs a chat model. Set OPENAI_API_KEY, or set OPENAI_BASE_URL to a local server.")
    with index_options.open(path) as source, warnings.catch_warnings(record=True) as caught:
        table = nc.extract(source, kind, model=model, where=only, concurrency=concurrency)
    for file in out or ():
        if file.suffix.lower() == ".csv":
            table.to_csv(file)
        elif file.suffix.lower() == ".html":
            table.save(file)
        else:
            write_atomically(file, console.json_line(table.to_dicts()))
        console.report(f"Saved {file}")
    if as_json:
        console.write(console.json_line(table.to_dicts()))
    elif not out:
        console.write(table.to_csv())
    others = dict.fromkeys([*(str(warning.message) for warning in caught), *table.notices])
    lines = [line for line in others if not any(str(row.error) in line for row in table.failed)]
    lines += [f"{row.source}: {row.error}" for row in table.failed]
    console.report_problem("\n".join([*lines, table.summary()]))
    if len(table.failed) == len(table):
        raise Exit(1)


@_command("chat")
def chat(
    model_options: ModelOptions,
    tool_options: ToolOptions,
    index_options: IndexOptions,
    path: OptionalSource = None,
    documents: Annotated[str | None, Option(hidden=True)] = None,
    memory: Annotated[Path | None, Option(metavar="FILE", help="A JSON file that keeps the conversation.")] = None,
    where: Where = None,
    allow: Allow = None,
) -> None:
    """Ask one question after another, of documents or with tools."""
    if path is None:
        path = documents
    with ExitStack() as closing:
        tools, only = tool_options.load(closing), parse_filter(where)
        approve = approver(tools, allow or (), console.is_interactive())
        if path is None and index_options.store is None:
            return converse(_agent(model_options, tools, [], approve).stream, memory, "Hello.")
        source = index_options.open(path)
        closing.callback(source.close)
        index, said = synced(source, only)
        greeting = f"Ask about {path or index_options.name}."
        if len(tools) > _MOST_TOOLS:
            return converse(_agent(model_options, tools, index.as_tools(where=only), approve).stream, memory, greeting)
        model = model_options.open_if_set()

        def respond(question: str, memory: nc.SummaryBufferMemory) -> Any:
            index, notices = synced(source, only, said)
            said.extend(notices)
            return nc.stream_ask(question, index, model=model, where=only, memory=memory, tools=tools, approve=approve)

        return converse(respond, memory, greeting)


@_command("search")
def search(
    index_options: IndexOptions,
    path: Source,
    query: Annotated[str | None, Argument(metavar="QUERY", hidden=True)] = None,
    k: Annotated[int, Option("-k", metavar="N", help="How many passages to show.")] = 5,
    where: Where = None,
    as_json: AsJson = False,
) -> None:
    """Show the passages that best fit a query. No chat model is used."""
    place, query = _path_and_last(path, query, index_options, "QUERY")
    only = parse_filter(where)
    with index_options.open(place) as source:
        index, _ = synced(source, only)
        passages = index.search(query, k, where=only)
    if as_json:
        console.write(console.json_line([passage.to_dict() for passage in passages]))
        return
    if not passages:
        console.report("No passage was found.")
    for number, passage in enumerate(passages, 1):
        lines = "".join(f"    {line}\n" for line in passage.text.splitlines() if line.strip())
        console.write(f"[{number}] {passage.place} ({passage.score:.2f})\n{lines}\n")


@_command("index")
def index(path: Source, index_options: IndexOptions, as_json: AsJson = False) -> None:
    """Index a whole folder now. Files that were not read are listed."""
    with index_options.open(path) as folder, warnings.catch_warnings(record=True) as caught:
        assert not isinstance(folder, nc.vectorIndex)
        result = folder.index.sync(path, **index_options.keywords())
        folder.index.embed_pending()
    console.report_other_warnings(caught, result)
    if as_json:
        console.write(console.json_line(result))
        return
    for line in [*dict.fromkeys(result.reasons.values()), *result.notes]:
        console.report_problem(line)
    console.write(f"{result}\n")


@_command("eval")
def evaluate(
    model_options: ModelOptions,
    index_options: IndexOptions,
    path: Source,
    questions: Annotated[str | None, Argument(metavar="QUESTIONS", hidden=True)] = None,
    k: Pages = 6,
    max_searches: MaxSearches = 8,
    where: Where = None,
    as_json: AsJson = False,
) -> None:
    """Measure how often the right page is found. QUESTIONS is a JSONL file. A model is called only if one is named."""
    from nanochain.answer.evaluation import read_questions

    place, file = _path_and_last(path, questions, index_options, "QUESTIONS")
    read_questions(file)  # A fault in it shows before the folder is read.
    model, only = None, parse_filter(where)
    if model_options.model or model_options.base_url:
        model = model_options.open()
    with index_options.open(place) as source:
        index, _ = synced(source, only)
        evaluation = nc.evaluate(index, file, k=k, model=model, where=only, max_searches=max_searches)
    if as_json:
        console.write(console.json_line(evaluation.to_dict()))
    else:
        console.write(f"{evaluation}\n")


@_command("summarize")
def summarize(
    path: Source,
    model_options: ModelOptions,
    file_options: FileOptions,
    max_words: Annotated[int, Option(metavar="N", help="The summary's length.")] = 300,
    cache: Cache = None,
) -> None:
    """Summarise a document, or a folder of them, of any length."""
    model = model_options.open(cache)
    with warnings.catch_warnings(record=True) as caught:  # They would break into the progress bar.
        documents = list(nc.load_documents(path, **file_options.keywords()))
    for warning in caught:
        console.report_problem(warning.message)
    console.write(nc.get_recursive_summary(documents, model=model, max_words=max_words) + "\n")


@_command("serve")
def serve(
    model_options: ModelOptions,
    tool_options: ToolOptions,
    index_options: IndexOptions,
    path: OptionalSource = None,
    openai: Annotated[bool, Option("--openai", help="Serve answers to chat front ends, as OpenAI does.")] = False,
    http: Annotated[bool, Option("--http", help="Serve MCP over HTTP, at /mcp, instead of standard input.")] = False,
    host: Annotated[str, Option(metavar="ADDRESS", help="Any but loopback needs $NANOCHAIN_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", help="The port, with --openai or --http.")] = 8000,
    where: Where = None,
    allow: Allow = None,
) -> None:
    """Serve a folder or tools to chat front ends or MCP clients."""
    token = os.environ.get("NANOCHAIN_TOKEN") or os.environ.get("NANOCHAIN_MCP_TOKEN")
    only = parse_filter(where)
    if openai and http:
        raise BadParameter("Choose one of --openai and --http.")
    if openai or http:
        with needs_extra("server", "Serving over HTTP"):
            from nanochain._core.web_server import require_token, serve_http
        require_token(host, token)
    with ExitStack() as closing:
        with redirect_stdout(sys.stderr):  # What a tool's script prints must not reach the client.
            tools = tool_options.load(closing)
        source = None
        if path is not None or index_options.store is not None:
            source = index_options.open(path)
        elif not tools:
            raise InputError("There is nothing to serve. Give a PATH, --store, --tools or --openapi.")

        if not openai:
            if not http and console.is_interactive():
                console.report("Waiting for an MCP client on standard input. For a server, add --openai or --http.")
            address: Any = {"transport": "http" if http else "stdio", "host": host, "port": port, "token": token}
            return nc.serve_mcp(tools + _document_tools(source, only), allow_writes=allow or False, **address)
        if source is not None and not tools:
            application = nc.asgi(source, model=model_options.open_if_set(), where=only)
            synced(source, only)
        else:
            approve = approver(tools, allow or (), can_ask=False)
            application = nc.asgi(_agent(model_options, tools, _document_tools(source, only), approve))
        return serve_http(application, host, port, token, label="an OpenAI-compatible model", path="/v1")


def _document_tools(source: Any, where: dict[str, Any] | None) -> "list[nc.Tool]":
    """The tools over a source. A folder's come at once, since a client gives up on a server that starts slowly."""
    from nanochain._core.threads import in_daemon_thread

    if source is None:
        return []
    if isinstance(source, nc.vectorIndex):
        return source.as_tools(where=where)
    next_sync = 0.0

    def sync() -> None:
        nonlocal next_sync
        started = time.monotonic()
        if started >= next_sync:
            source.refresh(where)
            if not source.report.added and not source.report.changed:
                next_sync = started + _IDLE_FACTOR * (time.monotonic() - started)

    def call(name: str, /, **arguments: Any) -> object:
        sync()  # A client must never read what has since been changed.
        [tool] = [tool for tool in source.index.as_tools(where=where, every=True) if tool.name == name]
        result = tool.call(**arguments)
        if name == "list_documents" and (notices := source.notices(where)):
            return "\n".join([str(result), "", "Not searchable:", *notices])  # A client does not show warnings.
        return result

    in_daemon_thread(sync)  # If this fails, the first call tries again, and gives the client the error.
    return [
        nc.Tool(tool.name, tool.description, partial(call, tool.name), tool.parameters, read_only=True)
        for tool in source.index.as_tools(where=where, every=True)
    ]


def _agent(options: ModelOptions, tools: "list[nc.Tool]", always: "list[nc.Tool]", approve: Any) -> "nc.ReActAgent":
    if len(tools) > _MOST_TOOLS:
        return nc.ReActAgent(tools=nc.Toolbox(tools, always=always), model=options.open(), approve=approve)
    return nc.ReActAgent(tools=[*always, *tools], model=options.open(), approve=approve)


def _check_writable(file: Path | None) -> None:
    """Fail before any work is paid for."""
    if file is not None and (file.is_dir() or not os.access(file.parent, os.W_OK)):
        raise InputError(f"Cannot write {file}. Give a file's name, in a folder that exists.")


def _path_and_last(first: str, second: str | None, options: IndexOptions, last: str) -> tuple[str | None, str]:
    """A command's PATH, which `--store` makes optional, and the argument after it."""
    if second is None:
        if options.store is None:
            raise BadParameter(f"Give PATH and {last}, or --store and {last}. Put quotes around one that has spaces.")
        return None, first
    if not os.path.exists(first) and os.path.isdir(second):  # noqa: PTH110, PTH112 (Path raises for a long name)
        raise InputError(f"There is no file or folder at {first[:300]!r}. Put PATH first, and {last} after it.")
    return first, second


def main() -> None:
    """Run the command, showing each warning or error as a line of text."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A legacy console shows "?" for what it cannot encode.
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: console.report_problem(message)
        try:
            app(prog_name="nanochain")
        except NanochainError as error:
            console.report_problem(f"Error: {error}")
            sys.exit(1)
