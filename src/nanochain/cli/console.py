"""Reading from and writing to the terminal. Answers go to standard output, and all else to standard error."""

import json
import sys
import warnings
from typing import Any

import nanochain as nc
from nanochain.errors import printable
from nanochain.text.cleaning import one_line

CALL_CHARS = 200

# The library's advice names keywords. On the command line, it names the options that stand for them.
OPTION_FOR = {
    "hidden=True": "--hidden",
    "follow_links=True": "--follow-links",
    "ocr=False": "--no-ocr",
    "ocr=True": "--ocr",
    "model as ocr=": "model as ocr= in Python",
    "include=": "--include",
    "exclude=": "--exclude",
    "encoding=": "--encoding",
    "where=": "--where",
    "base_url=": "--base-url",
    "model=": "--model",
    ", or use register_reader": "",
    ", pass api_key=": "",
    "Pass token=": "Set NANOCHAIN_TOKEN to a secret token",
}


def write(text: str) -> None:
    """Write a piece of an answer, without its control characters."""
    print(printable(text), end="", flush=True)


def write_sources(answer: "nc.Answer[Any]") -> None:
    """End an answer whose text has been written: any figures to check, and then its sources."""
    write("".join(f"\n\n{part}" for part in (answer.caution(), answer.sources()) if part) + "\n")


def json_line(value: object) -> str:
    """A line of JSON whose escapes keep every character, and keep it from acting on a terminal."""
    from pydantic_core import to_jsonable_python

    return json.dumps(to_jsonable_python(value)) + "\n"


def report(message: object) -> None:
    """Write a line of progress, a warning or an error."""
    print(printable(str(message)), file=sys.stderr, flush=True)


def report_problem(message: object) -> None:
    """Write a warning or an error from the library."""
    text = str(message)
    for keyword, option in OPTION_FOR.items():
        text = text.replace(keyword, option)
    report(text)


def report_other_warnings(caught: list[warnings.WarningMessage], synced: "nc.SyncReport") -> None:
    """Write those of a sync's warnings that are not also in its report."""
    reported = [*(synced.reasons[name] for name in synced.failed), *synced.notes]
    for warning in caught:
        message = str(warning.message)
        if not any(text in message for text in reported):
            report_problem(message)


def report_progress(event: "nc.Event") -> None:
    """Write a line for a tool call or a notice."""
    if event.type == "tool_call" and event.call is not None:
        report(f"[{describe_call(event.call)[:CALL_CHARS]}]")
    elif event.type == "notice":
        report(f"[{event.text}]")


def describe_call(call: "nc.ToolCall") -> str:
    """A call on one line, with all of its arguments."""
    return f"{one_line(call.name)} {json.dumps(call.arguments, ensure_ascii=False)}"


def is_interactive() -> bool:
    """Whether a person is typing the input."""
    return sys.stdin is not None and not sys.stdin.closed and sys.stdin.isatty()


def read_line(prompt: str) -> str | None:
    """The next line of input, or None at its end."""
    if sys.stdin is None or sys.stdin.closed:
        return None
    try:
        return input(prompt if is_interactive() else "").strip()
    except (EOFError, OSError):
        return None
