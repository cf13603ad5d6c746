"""The conversation that `nanochain chat` holds."""

from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import nanochain as nc
from nanochain.cli.console import (
    describe_call,
    is_interactive,
    read_line,
    report,
    report_problem,
    report_progress,
    write,
    write_sources,
)
from nanochain.errors import InputError, ModelError
from nanochain.text.cleaning import one_line

HELP = """Type a question, and press Enter.
  /sources   Show the words that the last answer rests on
  /help      Show this
  /exit      End the chat, as Ctrl-D does
Ctrl-C stops a reply."""

Respond = Callable[..., Any]  # Called with a line and memory=. It gives a stream of events.


def approver(tools: list[nc.Tool], allow: Collection[str], can_ask: bool) -> Callable[[nc.ToolCall], bool]:
    """Approve the calls of the tools in `allow`. Ask the person about the others, or else decline them."""
    for name in set(allow) - {tool.name for tool in tools}:
        raise InputError(f"--allow names {name!r}, but there is no such tool.")

    def approve(call: nc.ToolCall) -> bool:
        if call.name in allow:
            return True
        if not can_ask:  # The next line of piped input is a message, written before this call was known.
            report(f"Not run, as nobody is there to approve it: {describe_call(call)}\nTo let it run, add --allow.")
            return False
        report(f"The model wants to run {describe_call(call)}\nAllow it? [y/N]")
        return (read_line("? ") or "").lower() in ("y", "yes")

    return approve


def converse(respond: Respond, memory_file: Path | None, greeting: str) -> None:
    """Answer each line of input, until its end or /exit."""
    if is_interactive():
        with suppress(ImportError):  # Windows has none, and edits lines by itself.
            import readline  # noqa: F401 (importing it gives input() arrow keys and long lines)
        report(f"{greeting} Type /help for help, or /exit to end.")
    memory = nc.SummaryBufferMemory()
    if memory_file is not None:
        memory = nc.SummaryBufferMemory.load(memory_file, missing_ok=True)

    sources: list[nc.Passage] = []
    while (line := read_line("> ")) is not None and line.lower() not in ("/exit", "/quit"):
        if line.startswith("/") and line[1:].isalpha():
            _run_command(line.lower(), sources)
        elif line:
            try:
                sources = _reply(respond, line, memory)
            except (ModelError, InputError) as error:
                if not is_interactive():
                    raise
                report_problem(f"\n{error}")
            except KeyboardInterrupt:
                if not is_interactive():
                    raise
                report("\nStopped.")
            if memory_file is not None:
                memory.save(memory_file)


def _run_command(command: str, sources: list[nc.Passage]) -> None:
    if command == "/help":
        write(f"{HELP}\n")
    elif command != "/sources":
        report(f"There is no command {command}. Type /help to list them.")
    elif not sources:
        write("There are no sources to show.\n")
    else:
        for number, passage in enumerate(sources, 1):
            quotes = passage.quotes or passage.text.splitlines()
            write(f"[{number}] {passage.place}\n" + "".join(f"    {one_line(quote)}\n" for quote in quotes if quote))


def _reply(respond: Respond, line: str, memory: nc.SummaryBufferMemory) -> list[nc.Passage]:
    """Write the reply as it comes, and return what it cites."""
    with respond(line, memory=memory) as events:
        for event in events:
            report_progress(event)
            if event.type == "text":
                write(event.text)
            elif event.run is not None and event.run.stop_reason not in ("answer", "length"):
                write(f"\n{event.run.text}")
    answer = events.result
    if isinstance(answer, nc.Run):
        answer = nc.Answer(answer.text, answer.citations, unverified=answer.unverified)
    write_sources(answer)
    return list(answer.citations)
