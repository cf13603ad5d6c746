"""The read options, which every function that takes a folder shares."""

import inspect
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from importlib.util import find_spec
from textwrap import indent
from typing import Any, Protocol, TypedDict, TypeVar, runtime_checkable

from nanochain.errors import InputError, needs_extra

Function = TypeVar("Function", bound=Callable[..., Any])
Globs = str | Iterable[str] | None


@runtime_checkable
class VisionModel(Protocol):
    """What `ocr=` needs of a model. A ChatModel that sees images has it."""

    @property
    def name(self) -> str:
        """The model's name."""

    def complete(self, prompt: str, *, attachments: Any) -> Any:
        """Answer a prompt about the attached images, with a reply that has `text`."""


Ocr = bool | VisionModel | None


@dataclass(frozen=True)
class ReadOptions:
    """Which files are read, and how. An option that is not valid raises InputError.

    Attributes:
        encoding: The encoding of text files that do not state their own, such as "cp1252". By default it is guessed.
            Files that are plainly Unicode are read as such, so one name serves a mixed folder.
        include: A glob or a list of globs, such as "*.pdf" or "reports/". Only files that match are read.
        exclude: A glob or a list of globs. Files that match are not read, even inside a zip file or a mail.
        ocr: How scans and images are read. True reads them on this machine, with the `ocr` extra. A ChatModel that
            sees images reads them instead. False skips them. By default, True if the extra is installed.
        hidden: Whether to read hidden files, and hidden sheets, columns, slides and text.
        follow_links: Whether to follow links that lead out of the folder.
    """

    encoding: str | None = None
    include: Globs = None
    exclude: Globs = None
    ocr: Ocr = None
    hidden: bool = False
    follow_links: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "include", _checked_globs("include", self.include))
        object.__setattr__(self, "exclude", _checked_globs("exclude", self.exclude))
        object.__setattr__(self, "ocr", _checked_ocr(self.ocr))

    @classmethod
    def take_from(cls, keywords: Any) -> "ReadOptions":
        """Remove the read options from a function's keyword arguments, which hold others too."""
        return cls(**{option.name: keywords.pop(option.name) for option in fields(cls) if option.name in keywords})


class ReadKeywords(TypedDict, total=False):
    """The read options as a function takes them: `**options: Unpack[ReadKeywords]`."""

    encoding: str | None
    include: Globs
    exclude: Globs
    ocr: Ocr
    hidden: bool
    follow_links: bool


def takes_read_options(function: Function) -> Function:
    """Show each read option in `help` and in notebooks, in place of a function's `**options`. Nothing is wrapped."""
    signature = inspect.signature(function)
    *own, rest = signature.parameters.values()
    options = [
        option.replace(kind=option.KEYWORD_ONLY) for option in inspect.signature(ReadOptions).parameters.values()
    ]
    if "ReadKeywords" not in str(rest.annotation):  # It takes other keywords too.
        options.append(rest)
    vars(function)["__signature__"] = signature.replace(parameters=[*own, *options])

    descriptions = (inspect.getdoc(ReadOptions) or "").partition("Attributes:\n")[2]
    line = re.compile(rf"^( *)    \*\*{rest.name}: The read options.*", re.MULTILINE)
    function.__doc__ = line.sub(lambda found: indent(descriptions, found[1]), function.__doc__ or "")
    return function


def _checked_globs(option: str, globs: Globs) -> tuple[str, ...]:
    if globs is None:
        return ()
    patterns = tuple(globs) if isinstance(globs, Iterable) and not isinstance(globs, str) else (globs,)
    for pattern in patterns:
        if not isinstance(pattern, str) or not pattern.strip():
            raise InputError(f'{option}= takes globs such as "*.pdf" or "drafts/", not {pattern!r}.')
    # A backslash parts folders, as on Windows, unless it escapes a character that is special in a glob.
    return tuple(re.sub(r"\\(?![][?!# ])", "/", pattern) for pattern in patterns)


def _checked_ocr(ocr: Ocr) -> bool | VisionModel:
    """Turn the default into True or False, by whether the extra is installed."""
    if ocr is None:
        return find_spec("rapidocr") is not None
    if not isinstance(ocr, bool | VisionModel):
        raise InputError(f"ocr= takes True, False or a ChatModel that sees images, not {ocr!r:.80}.")
    if ocr is True and find_spec("rapidocr") is None:
        with needs_extra("ocr", "ocr=True"):
            raise ModuleNotFoundError(name="rapidocr")
    return ocr
