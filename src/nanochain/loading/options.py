"""The options that load_documents, sync and ask share."""

import re
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any, Protocol, runtime_checkable

from nanochain.errors import InputError, needs_extra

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
    """Which files are read, and how. `load_documents` describes each option.

    Raises:
        InputError: If an option is not valid.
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

    def without_model(self) -> "ReadOptions":
        """The same options with True in place of a vision model, which cannot be sent to a worker process."""
        if isinstance(self.ocr, bool):
            return self
        options = copy(self)
        object.__setattr__(options, "ocr", True)
        return options


def _checked_globs(option: str, globs: Globs) -> tuple[str, ...]:
    if globs is None:
        return ()
    if isinstance(globs, str) or not isinstance(globs, Iterable):
        globs = [globs]
    patterns = tuple(globs)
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
