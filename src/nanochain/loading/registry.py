"""Which reader reads which file."""

import hashlib
import inspect
import re
from collections.abc import Callable, Iterable, Sequence

from nanochain.errors import InputError
from nanochain.loading.formats import CONTAINER_READERS, READERS, SAVE_AS
from nanochain.loading.options import ReadOptions

# Raise this when a built-in reader gives different text, so that the next sync reads every file again.
READER_VERSION = 4

HOW_TO_READ_PICTURES = (
    "Reading pictures needs OCR, which is on by default with the 'ocr' extra. "
    'To install that, run in your nanochain checkout: pip install ".[ocr]"'
)

CustomReader = Callable[[bytes, str], str | Sequence[str]]

custom_readers: dict[str, CustomReader] = {}


def register_reader(extension: str, read: CustomReader) -> None:
    """Add a file format to `load_documents`, `sync` and `ask`, or replace a built-in one.

    Args:
        extension: The end of the files' names, such as ".srt" or ".log.gz", in any letter case.
        read: Called as `read(data, name)` with a file's bytes and its source. It returns the text, or a list with
            the text of each page. It runs on the calling thread, so it can be a lambda or a closure.

    Raises:
        InputError: If `extension` is not an extension, or `read` cannot be called.
    """
    if not isinstance(extension, str) or not re.fullmatch(r"\.?[^.\s/\\*]+(\.[^.\s/\\*]+)*", extension):
        raise InputError(f'register_reader takes a file extension such as ".srt", not {extension!r}.')
    if not callable(read):
        raise InputError(f"register_reader takes a function read(data, name), not {read!r:.80}.")
    custom_readers["." + extension.lower().removeprefix(".")] = read


def extension(name: str) -> str:
    """The last extension of a file's name or source, in lower case, or "" if it has none."""
    _, dot, ending = name.rpartition("/")[2].rpartition(".")
    if not dot:
        return ""
    return dot + ending.lower().rstrip()


def file_type(name: str, custom: Iterable[str] = custom_readers) -> str:
    """The key of a file's reader: the longest registered ending, or else its extension, or else its whole name."""
    lowered = name.lower().rstrip()
    endings = [ending for ending in custom if lowered.endswith(ending)]
    if endings:
        return max(endings, key=len)
    return extension(name) or lowered.rpartition("/")[2]


def is_supported(name: str, options: ReadOptions, custom: Iterable[str] = custom_readers) -> bool:
    """Whether a file of this name has a reader."""
    kind = file_type(name, custom)
    if kind in custom:
        return True
    if READERS.get(kind) == "image":
        return bool(options.ocr)
    return kind in READERS


def is_image(name: str) -> bool:
    """Whether a file of this name is a picture, which only OCR can read."""
    return READERS.get(extension(name)) == "image"


def why_unsupported(name: str, kind: str | None = None) -> str:
    """A message for a file that has no reader. Its kind is by default its extension."""
    kind = kind or extension(name)
    if READERS.get(kind) == "image":
        return f"Cannot read {name} as text. {HOW_TO_READ_PICTURES}"
    advice = "If it holds text, save it as .pdf or .txt"
    if kind in SAVE_AS:
        advice = f"Save it as {SAVE_AS[kind]}"
    return f"Cannot read {name}: its type is not supported. {advice}, or use register_reader."


def reader_version(name: str, options: ReadOptions) -> str:
    """A short string that changes whenever the same bytes might be read as different text."""
    kind = file_type(name)
    module = READERS.get(kind)
    settings: list[object]
    if kind in custom_readers:
        settings = [_identity(custom_readers[kind])]
    elif module in CONTAINER_READERS:
        readers = sorted((ending, _identity(read)) for ending, read in custom_readers.items())
        settings = [options.encoding, options.hidden, _ocr_name(options), options.exclude, readers]
    elif module in ("pdf", "image"):
        settings = [options.hidden, _ocr_name(options)]
    else:
        settings = [options.encoding, options.hidden]
    return f"{READER_VERSION}-{hashlib.sha256(ascii(settings).encode()).hexdigest()[:8]}"


def _ocr_name(options: ReadOptions) -> object:
    if options.ocr is None or isinstance(options.ocr, bool):
        return options.ocr
    return options.ocr.name


def _identity(read: CustomReader) -> str:
    """A reader's source code, so that editing it counts as a new version."""
    try:
        return inspect.getsource(read)
    except (OSError, TypeError):
        return type(read).__qualname__
