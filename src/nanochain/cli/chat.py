"""The conversation that `nanochain chat` holds."""

import re
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import nanochain as nc
from nanochain.cli import console
from nanochain.errors import InputError, ModelError
from nanochain.text.cleaning import one_line

HELP = """Type a question, and press Enter.
  /sources   Show the words that the last answer rests on
  /help      Show this
  /exit      End the chat, as Ctrl-D does
Ctrl-C stops a reply."""


def approver(tools: "list[nc.Tool]", allow: Collection[str], can_ask: bool) -> "Callable[[nc.ToolCall], bool]":
    """Approve the calls of the tools in `allow`. Ask the person about the others, or else decline them."""
    for name in set(allow) - {tool.name for tool in tools}:
        raise InputError(f"--allow names {name!r}, but there is no such tool.")

    def approve(call: nc.ToolCall) -> bool:
        if call.name in allow:
            return True
        if not can_ask:  # The next line of piped input is a message, written before this call was known.
            console.report(
                f"Not run, as nobody is there to approve it: {console.describe_call(call)}\nTo let it run, add --allow."
            )
            return False
        console.report(f"The model wants to run {console.describe_call(call)}\nAllow it? [y/N]")
        return (console.read_line("? ") or "").lower() in ("y", "yes")

    return approve


def converse(respond: Callable[..., Any], memory_file: Path | None, greeting: str) -> None:
    """Answer each line of input, until its end or /exit. `respond` takes a line and memory=, and gives events."""
    if console.is_interactive():
        with suppress(ImportError):  # Windows has none, and edits lines by itself.
            import readline  # noqa: F401 (importing it gives input() arrow keys and long lines)
        console.report(f"{greeting} Type /help for help, or /exit to end.")
    memory = nc.SummaryBufferMemory()
    if memory_file is not None:
        memory = nc.SummaryBufferMemory.load(memory_file, missing_ok=True)

    sources: list[nc.Passage] = []
    while (line := console.read_line("> ")) is not None and line.lower() not in ("/exit", "/quit"):
        if re.match(r"/[\w?]*(\s|$)", line):  # A question may begin with a path, such as /etc/hosts.
            _run_command(line.split()[0].lower(), sources)
        elif line:
            try:
                sources = _reply(respond, line, memory)
            except (ModelError, InputError, KeyboardInterrupt) as error:
                if not console.is_interactive():
                    raise
                console.report_problem(f"\n{str(error) or 'Stopped.'}")
            if memory_file is not None:
                memory.save(memory_file)


def _run_command(command: str, sources: "list[nc.Passage]") -> None:
    if command in ("/help", "/?"):
        console.write(f"{HELP}\n")
    elif command != "/sources":
        console.report(f"There is no command {command}. Type /help to list them.")
    elif not sources:
        console.write("There are no sources to show.\n")
    else:
        for number, passage in enumerate(sources, 1):
            quotes = passage.quotes or passage.text.splitlines()
            console.write(
                f"[{number}] {passage.place}\n" + "".join(f"    {one_line(quote)}\n" for quote in quotes if quote)
            )


def _reply(respond: Callable[..., Any], line: str, memory: "nc.SummaryBufferMemory") -> "list[nc.Passage]":
    """Write the reply as it comes, and return what it cites."""
    with respond(line, memory=memory) as events:
        for event in events:
            console.report_progress(event)
            if event.type == "text":
                console.write(event.text)
            elif event.run is not None and event.run.stop_reason not in ("answer", "length"):
                console.write(f"\n{event.run.text}")
    answer = events.result
    if isinstance(answer, nc.Run):
        answer = nc.Answer(answer.text, answer.citations, unverified=answer.unverified)
    console.write_sources(answer)
    return list(answer.citations)
