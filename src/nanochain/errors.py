"""The error tree, and warnings. Every message names the cause and the fix."""

import inspect
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any

CONTROL_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class NanochainError(Exception):
    """Root of every error that nanochain raises."""


class InputError(NanochainError, ValueError):
    """A bad argument, file or definition, or input past a stated limit."""


class ModelError(NanochainError):
    """A chat or embedding model gave no usable reply."""

    run: Any = None  # If this ended an agent's run: the Run so far, whose `state` can be resumed.
    status: int | None = None  # The HTTP status, if a server refused the request.
    usage: Any = None  # The Usage of a chat model's failed tries.


class ContextOverflowError(ModelError):
    """The request is longer than the model's context."""


class ToolsRefusedError(ModelError):
    """The server does not take native tool calls."""


class ToolError(NanochainError):
    """A tool could not do its work. The message is fit to show to a model."""


class ToolNotFoundException(InputError):
    """The Tool Directory has no integration of that name."""


class StoreError(NanochainError):
    """Stored data cannot be reached, read or written."""


class Stop(Exception):
    """Raise this from a hook or a tool to end the run. Its message becomes the run's text."""


class NanochainWarning(UserWarning):
    """Something was skipped or guessed while the rest of the work went on."""


@contextmanager
def needs_extra(extra: str, purpose: str) -> Iterator[None]:
    """Wrap the imports of an optional dependency, so that a missing one names its extra."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise NanochainError(
            f"{purpose} needs {error.name}, which the '{extra}' extra installs. "
            f'In your nanochain checkout, run: pip install ".[{extra}]"'
        ) from error


def checked_count(name: str, count: object) -> int:
    if not isinstance(count, Integral) or int(count) < 0:
        raise InputError(f"{name} must be a whole number, 0 or more, not {count!r}.")
    return int(count)


def refuse_langchain(value: object) -> None:
    """Raise InputError for one of LangChain's objects, naming the way to convert it."""
    if any(kind.__module__.startswith("langchain") for kind in type(value).__mro__):
        raise InputError(
            f"This {type(value).__name__} is LangChain's. In nanochain.langchain, from_langchain converts tools, "
            "embeddings and documents, and to_langchain goes the other way. For a chat model, use ChatModel(name)."
        )


def printable(text: str) -> str:
    """The text without the control characters that could move the cursor, restyle or reorder a terminal."""
    return CONTROL_CHARACTERS.sub("", text)


def warn(message: str) -> None:
    """Give a NanochainWarning from the nearest caller outside nanochain, however deep this call is."""
    level = 1
    frame = inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "nanochain":
        frame = frame.f_back
        level += 1
    warnings.warn(printable(message), NanochainWarning, stacklevel=level)
