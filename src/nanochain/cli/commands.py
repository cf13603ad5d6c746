"""The `nanochain` command: a thin face on the library. Imports wait until a command runs, so help is quick."""

import json
import sys
import warnings
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated, Any

import typer

import nanochain as nc
from nanochain.errors import ModelError, NanochainError
from nanochain.text.terminal import printable

app = typer.Typer(
    help="Ask questions of documents, summarise them, or chat with tools.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
Source = Annotated[Path, typer.Argument(metavar="PATH", help="A file, or a folder of them.")]
Model = Annotated[str | None, typer.Option(help="The model's name. Default: $NANOCHAIN_MODEL, else gpt-6-luna.")]
BaseUrl = Annotated[str | None, typer.Option(help="An OpenAI-compatible server. Default: $OPENAI_BASE_URL.")]


@app.command()
def ask(path: Source, question: str, model: Model = None, base_url: BaseUrl = None) -> None:
    """Answer a question from documents, citing files and pages. With no model, quote the best sentences."""
    chat_model = nc.ChatModel(model, base_url=base_url) if model or base_url else None
    answer = nc.ask(question, path, model=chat_model, on_text=_show)
    _show(f"\n\n{answer.sources()}\n" if answer.citations else "\n")


@app.command()
def summarize(
    path: Source,
    max_words: Annotated[int, typer.Option(help="The summary's length.")] = 300,
    cache: Annotated[Path | None, typer.Option(help="A file of replies, so that a rerun does not pay again.")] = None,
    model: Model = None,
    base_url: BaseUrl = None,
) -> None:
    """Summarise a document, or a folder of them, of any length."""
    chat_model = nc.ChatModel(model, base_url=base_url, cache=cache)
    _show(nc.get_recursive_summary(path, model=chat_model, max_words=max_words) + "\n")


@app.command()
def chat(
    documents: Annotated[Path | None, typer.Option(help="A file or folder that the model can search.")] = None,
    tools: Annotated[
        list[Path] | None, typer.Option(help="A folder of YAML tools, or a project with .agentforge.")
    ] = None,
    actions: Annotated[list[Path] | None, typer.Option(help="A folder of YAML actions.")] = None,
    openapi: Annotated[list[str] | None, typer.Option(help="An OpenAPI document: a path or URL.")] = None,
    api_url: Annotated[str | None, typer.Option(help="Where the OpenAPI service or integration really is.")] = None,
    integration: Annotated[list[str] | None, typer.Option(help="A Tool Directory integration's name.")] = None,
    directory: Annotated[str | None, typer.Option(help="The Tool Directory: a folder or URL.")] = None,
    parameter: Annotated[
        list[str] | None, typer.Option(help="NAME=VALUE, such as an API's key; hidden from the model.")
    ] = None,
    mcp: Annotated[list[str] | None, typer.Option(help="An MCP server: a command or URL.")] = None,
    memory: Annotated[Path | None, typer.Option(help="A JSON file that keeps the conversation.")] = None,
    model: Model = None,
    base_url: BaseUrl = None,
) -> None:
    """Chat, with memory and optional documents and tools. End with Ctrl-D or /exit."""
    presets = dict(map(_name_and_value, parameter or ()))
    with ExitStack() as closing:
        found = [tool for folder in tools or () for tool in nc.load_yaml_tools(folder)]
        for spec in openapi or ():
            found += nc.load_openapi_tools(spec, base_url=api_url, parameters=presets)
        for name in integration or ():
            found += nc.ToolLoader(name, directory=directory).get_tools(presets, base_url=api_url)
        for server in mcp or ():
            found += closing.enter_context(nc.load_mcp_tools(server))
        found += [action for folder in actions or () for action in nc.load_yaml_actions(folder, found)]
        always = []
        if documents:
            from nanochain.answer import index_folder

            always.append(index_folder(documents).as_tool())
        from nanochain.agent.offer import MAX_OFFERED

        offered = nc.Toolbox(found, always=always) if len(found) > MAX_OFFERED else [*always, *found]
        _converse(nc.ReActAgent(tools=offered, model=nc.ChatModel(model, base_url=base_url), approve=_confirm), memory)


def _converse(agent: "nc.ReActAgent", saved: Path | None) -> None:
    if sys.stdin.isatty():
        with suppress(ImportError):  # Windows has none, and edits lines by itself.
            import readline  # noqa: F401 (importing it gives input() arrow keys and long lines)
    memory = nc.SummaryBufferMemory.load(saved) if saved and saved.exists() else nc.SummaryBufferMemory()
    while (line := _read("> ")) not in (None, "/exit", "/quit"):
        if not line:
            continue
        try:
            with agent.stream(line, memory=memory) as events:
                for event in events:
                    _show_event(event)
        except (ModelError, KeyboardInterrupt) as error:
            if not sys.stdin.isatty():
                raise
            _complain(f"\n{error}" if isinstance(error, ModelError) else "\nStopped.")
        if saved:
            memory.save(saved)


def _show_event(event: "nc.Event") -> None:
    if event.type == "text":
        _show(event.text)
    elif event.type == "tool_call" and event.call:
        _complain(f"[{_described(event.call)[:200]}]")
    elif event.type == "notice":
        _complain(f"[{event.text}]")
    elif event.run:
        _show("\n" if event.run.stop_reason == "answer" else f"\n{event.run.text}\n")
        if places := dict.fromkeys(passage.place for passage in event.run.citations):
            _show(f"Searched: {'; '.join(places)}\n")


def _confirm(call: "nc.ToolCall") -> bool:
    _complain(f"The model wants to run {_described(call)}\nAllow it? [y/N]")
    return (_read("? ") or "").lower() in ("y", "yes")


def _described(call: "nc.ToolCall") -> str:
    return f"{' '.join(call.name.split())} {json.dumps(call.arguments, ensure_ascii=False)}"


def _name_and_value(pair: str) -> tuple[str, str]:
    name, equals, value = pair.partition("=")
    if not equals:
        raise typer.BadParameter("Write --parameter NAME=VALUE.")
    return name, value


def _read(prompt: str) -> str | None:
    try:
        return input(prompt if sys.stdin.isatty() else "").strip()
    except EOFError:
        return None


def _show(text: str) -> None:
    print(printable(text), end="", flush=True)


def _complain(message: object, *_: Any, **__: Any) -> None:
    print(printable(str(message)), file=sys.stderr)


def main() -> None:
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="replace")  # A legacy console shows "?" for what it cannot encode.
    with warnings.catch_warnings():
        warnings.showwarning = _complain
        try:
            app(prog_name="nanochain")
        except NanochainError as error:
            _complain(f"Error: {error}")
            sys.exit(1)
