"""The `nanochain` command: a thin face on the library. Imports wait until a command runs, so help is quick."""

import io
import os
import sys
import warnings
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Exit, Option, Typer

import nanochain as nc
from nanochain.cli.console import (
    is_interactive,
    report,
    report_other_warnings,
    report_problem,
    report_progress,
    write,
    write_json,
)
from nanochain.cli.options import (
    Allow,
    AsJson,
    FileOptions,
    IndexOptions,
    ModelOptions,
    ToolOptions,
    Where,
    parse_filter,
    with_option_groups,
)
from nanochain.errors import InputError, NanochainError

app = Typer(
    help="Ask questions of documents, search, summarise or serve them, or chat with tools.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
# Paths are taken as strings, because Path("") is the working folder.
Source = Annotated[str, Argument(metavar="PATH", help="A file, or a folder of them.")]
Pages = Annotated[int, Option("-k", help="How many pages the model is shown at first.")]
MaxSearches = Annotated[int, Option(help="How many more searches and page reads the model may ask for.")]
_OPTIONAL_PATH = "PATH is a file or a folder. With --store it may be left out."


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        write(f"nanochain {version('nanochain')}\n")
        raise Exit


@app.callback()
def options(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Show the version and exit.")] = False,
) -> None:
    """The options that come before a command."""


@app.command()
@with_option_groups
def ask(
    arguments: Annotated[list[str], Argument(metavar="[PATH] QUESTION", help=_OPTIONAL_PATH)],
    model_options: ModelOptions,
    index_options: IndexOptions,
    k: Pages = 6,
    max_searches: MaxSearches = 8,
    where: Where = None,
    as_json: AsJson = False,
) -> None:
    """Answer a question, citing files and pages. With no model, quote the best sentences."""
    path, question = _path_and_last(arguments, index_options, "QUESTION")
    model, only = model_options.open_if_named(), parse_filter(where)
    index, unread = index_options.open_with_notices(path)
    with index, nc.stream_ask(question, index, model=model, k=k, where=only, max_searches=max_searches) as events:
        for event in events:
            report_progress(event)
            if event.type == "text" and not as_json:
                write(event.text)
    answer = events.result
    assert answer is not None
    if as_json:
        answer.notices = unread + answer.notices
        write_json(answer.to_dict())
    elif answer.citations:
        write(f"\n\n{answer.sources()}\n")
    else:
        write("\n")


@app.command()
@with_option_groups
def search(
    arguments: Annotated[list[str], Argument(metavar="[PATH] QUERY", help=_OPTIONAL_PATH)],
    index_options: IndexOptions,
    k: Annotated[int, Option("-k", help="How many passages to show.")] = 5,
    where: Where = None,
    as_json: AsJson = False,
) -> None:
    """Show the passages that best fit a query. No chat model is used."""
    path, query = _path_and_last(arguments, index_options, "QUERY")
    only = parse_filter(where)
    with index_options.open_synced(path) as index:
        passages = index.search(query, k, where=only)
    if as_json:
        write_json([passage.to_dict() for passage in passages])
        return
    if not passages:
        report("No passage was found.")
    for number, passage in enumerate(passages, 1):
        lines = "".join(f"    {line}\n" for line in passage.text.splitlines() if line.strip())
        write(f"[{number}] {passage.place} ({passage.score:.2f})\n{lines}\n")


@app.command()
@with_option_groups
def index(path: Source, index_options: IndexOptions, as_json: AsJson = False) -> None:
    """Index a whole folder now. Files that were not read are listed."""
    from nanochain.loading.folders import checked_path

    root = checked_path(path)
    with index_options.open(path, create=True) as documents, warnings.catch_warnings(record=True) as caught:
        synced = documents.sync(root, **index_options.keywords())
        documents.embed_pending()
    report_other_warnings(caught, synced)
    if as_json:
        write_json(synced)
        return
    for line in [*dict.fromkeys(synced.reasons.values()), *synced.notes]:
        report_problem(line)
    write(f"{synced}\n")


@app.command("eval")
@with_option_groups
def evaluate(
    arguments: Annotated[list[str], Argument(metavar="[PATH] QUESTIONS", help=f"A JSONL file. {_OPTIONAL_PATH}")],
    model_options: ModelOptions,
    index_options: IndexOptions,
    k: Pages = 6,
    max_searches: MaxSearches = 8,
    where: Where = None,
    as_json: AsJson = False,
) -> None:
    """Measure how often the right page is found. A model is called only if one is named."""
    from nanochain.answer.evaluation import read_questions

    path, file = _path_and_last(arguments, index_options, "QUESTIONS")
    read_questions(file)  # A fault in it shows before the folder is read.
    model, only = model_options.open_if_named(), parse_filter(where)
    with index_options.open_synced(path) as documents:
        evaluation = nc.evaluate(documents, file, k=k, model=model, where=only, max_searches=max_searches)
    if as_json:
        write_json(evaluation.to_dict())
    else:
        write(f"{evaluation}\n")


@app.command()
@with_option_groups
def summarize(
    path: Source,
    model_options: ModelOptions,
    file_options: FileOptions,
    max_words: Annotated[int, Option(help="The summary's length.")] = 300,
    cache: Annotated[Path | None, Option(help="A file of replies, so that a rerun does not pay again.")] = None,
) -> None:
    """Summarise a document, or a folder of them, of any length."""
    model = model_options.open(cache)
    with warnings.catch_warnings(record=True) as caught:  # They would break into the progress bar.
        documents = list(nc.load_documents(path, **file_options.keywords()))
    for warning in caught:
        report_problem(warning.message)
    write(nc.get_recursive_summary(documents, model=model, max_words=max_words) + "\n")


@app.command()
@with_option_groups
def chat(
    model_options: ModelOptions,
    tool_options: ToolOptions,
    index_options: IndexOptions,
    documents: Annotated[str | None, Option(metavar="PATH", help="A file or folder that the model can search.")] = None,
    memory: Annotated[Path | None, Option(help="A JSON file that keeps the conversation.")] = None,
    allow: Allow = None,
) -> None:
    """Chat, with memory and optional documents and tools. End with Ctrl-D or /exit."""
    from nanochain.cli.chat import converse, make_agent

    with ExitStack() as closing:
        tools = tool_options.load(closing)
        document_tools = []
        if documents is not None or index_options.store is not None:
            document_tools = closing.enter_context(index_options.open_synced(documents)).as_tools()
        converse(make_agent(model_options.open(), tools, document_tools, allow or ()), memory)


@app.command()
@with_option_groups
def serve(
    tool_options: ToolOptions,
    index_options: IndexOptions,
    path: Annotated[str | None, Argument(metavar="[PATH]", help="A file, or a folder of them.")] = None,
    allow: Annotated[list[str] | None, Option(metavar="TOOL", help="Serve this tool though it needs approval.")] = None,
    http: Annotated[bool, Option("--http", help="Serve over HTTP, at /mcp, instead of standard input.")] = False,
    host: Annotated[str, Option(help="The address. Any but loopback needs $NANOCHAIN_MCP_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, Option(help="The port, with --http.")] = 8000,
) -> None:
    """Serve a folder or tools to MCP clients. They can search, read and list the folder's files."""
    from nanochain.cli.serving import FolderTools
    from nanochain.loading.folders import checked_path

    with ExitStack() as closing:
        with redirect_stdout(sys.stderr):  # What a tool's script prints must not reach the client.
            tools = tool_options.load(closing)
        if path is not None:
            root = checked_path(path)
            tools += FolderTools(index_options.open(path, create=True), root, index_options.keywords()).start()
        elif index_options.store is not None:
            tools += closing.enter_context(index_options.open_synced(None)).as_tools()
        if not tools:
            raise InputError("There is nothing to serve. Give a PATH, --store, --tools or --openapi.")
        options: dict[str, Any] = {}
        if http:
            options = {"transport": "http", "host": host, "port": port, "token": os.environ.get("NANOCHAIN_MCP_TOKEN")}
        elif is_interactive():
            report("Waiting for an MCP client on standard input. Put this command in its configuration, or add --http.")
        nc.serve_mcp(tools, allow_writes=allow or False, **options)


def _path_and_last(arguments: list[str], options: IndexOptions, last: str) -> tuple[str | None, str]:
    if len(arguments) == 2:
        path, text = arguments
        if not os.path.exists(path) and os.path.isdir(text):  # noqa: PTH110, PTH112 (Path raises for a long name)
            raise InputError(f"There is no file or folder at {path[:300]!r}. Put PATH first, and {last} after it.")
        return path, text
    if len(arguments) == 1 and options.store is not None:
        return None, arguments[0]
    raise BadParameter(f"Give PATH and {last}, or --store and {last}. Put quotes around one that has spaces.")


def main() -> None:
    """Run the command, showing each warning or error as a line of text."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # A legacy console shows "?" for what it cannot encode.
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: report_problem(message)
        try:
            app(prog_name="nanochain")
        except NanochainError as error:
            report_problem(f"Error: {error}")
            sys.exit(1)
