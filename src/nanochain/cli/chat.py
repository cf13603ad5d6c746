"""The conversation that `nanochain chat` holds."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import nanochain as nc
from nanochain.agent.context_window import MAX_OFFERED
from nanochain.cli.console import (
    describe_call,
    is_interactive,
    read_line,
    report,
    report_problem,
    report_progress,
    write,
)
from nanochain.errors import InputError, ModelError


def make_agent(
    model: nc.ChatModel, tools: list[nc.Tool], always: list[nc.Tool], allow: Collection[str]
) -> nc.ReActAgent:
    """An agent that asks the person before each call that needs approval, unless its tool is in `allow`."""
    for name in set(allow) - {tool.name for tool in tools}:
        raise InputError(f"--allow names {name!r}, but there is no such tool.")

    def approve(call: nc.ToolCall) -> bool:
        return call.name in allow or _confirm(call)

    if len(tools) > MAX_OFFERED:
        return nc.ReActAgent(tools=nc.Toolbox(tools, always=always), model=model, approve=approve)
    return nc.ReActAgent(tools=[*always, *tools], model=model, approve=approve)


def converse(agent: nc.ReActAgent, memory_file: Path | None) -> None:
    """Answer each line of input, until its end or /exit."""
    if is_interactive():
        with suppress(ImportError):  # Windows has none, and edits lines by itself.
            import readline  # noqa: F401 (importing it gives input() arrow keys and long lines)
    memory = nc.SummaryBufferMemory()
    if memory_file is not None:
        memory = nc.SummaryBufferMemory.load(memory_file, missing_ok=True)

    while True:
        line = read_line("> ")
        if line is None or line in ("/exit", "/quit"):
            return
        if not line:
            continue
        try:
            _reply(agent, line, memory)
        except ModelError as error:
            if not is_interactive():
                raise
            report_problem(f"\n{error}")
        except KeyboardInterrupt:
            if not is_interactive():
                raise
            report("\nStopped.")
        if memory_file is not None:
            memory.save(memory_file)


def _reply(agent: nc.ReActAgent, line: str, memory: nc.SummaryBufferMemory) -> None:
    with agent.stream(line, memory=memory) as events:
        for event in events:
            report_progress(event)
            if event.type == "text":
                write(event.text)
            elif event.run is not None:
                _write_ending(event.run)


def _write_ending(run: nc.Run) -> None:
    if run.stop_reason != "answer":
        write(f"\n{run.text}")
    write("\n")
    if run.citations:
        write(nc.Answer(run.text, run.citations).sources() + "\n")
    elif run.passages:
        places = dict.fromkeys(passage.place for passage in run.passages)
        write(f"Searched: {'; '.join(places)}\n")


def _confirm(call: nc.ToolCall) -> bool:
    if not is_interactive():  # The next line of piped input is a message, written before this call was known.
        report(f"Not run, as nobody is there to approve it: {describe_call(call)}\nTo let it run, add --allow.")
        return False
    report(f"The model wants to run {describe_call(call)}\nAllow it? [y/N]")
    return (read_line("? ") or "").lower() in ("y", "yes")
