"""Which reader reads which file, and what a reader is given and hands back.

Each format has a module in `readers`, imported when a file of that format is met. Its `read(file: InputFile)` returns
the text, or a list of texts if the format has pages. A container that has no text of its own returns None.
"""

import hashlib
import inspect
import os
import re
import stat
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from io import BufferedReader, BytesIO
from pathlib import Path
from typing import NamedTuple

from nanochain.errors import InputError
from nanochain.loading.decoding import find_encoding
from nanochain.loading.file_warnings import describe_guesses
from nanochain.loading.options import ReadOptions
from nanochain.text.document import Mail

MAX_FILE_BYTES = 500_000_000
_ENCODING_SAMPLE_BYTES = 1_000_000

_SOURCE_CODE = """
.py .pyi .js .jsx .mjs .cjs .ts .tsx .vue .svelte .java .kt .kts .scala .groovy .gradle .c .h .cc .cpp .cxx .hpp .m
.mm .cs .fs .vb .go .rs .zig .swift .dart .rb .php .pl .pm .lua .r .jl .ex .exs .erl .hs .ml .clj .sql .sh .bash .zsh
.ps1 .bat .css .scss .less .proto .graphql .tf .cmake .yaml .yml .toml .ini .cfg dockerfile makefile
""".split()  # noqa: SIM905
_WORKBOOKS = (".xlsx", ".xlsm", ".xltx", ".xls", ".ods", ".ots")

# The module that reads each extension. A key without a dot is a whole file name, in lower case.
READERS = {
    ".pdf": "pdf",
    **dict.fromkeys([".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".gif"], "image"),
    **dict.fromkeys([".txt", ".text", ".md", ".markdown", ".mdx", ".rst", ".adoc", ".tex", ".qmd", ".rmd"], "plain"),
    **dict.fromkeys([".vtt", "readme", "license", "licence", "changelog", *_SOURCE_CODE], "plain"),
    **dict.fromkeys([".html", ".htm", ".xhtml"], "html"),
    **dict.fromkeys([".csv", ".tsv"], "tables.delimited"),
    **dict.fromkeys([".docx", ".docm", ".dotx", ".doc", ".rtf", ".odt", ".ott"], "office"),
    **dict.fromkeys(_WORKBOOKS, "office"),
    **dict.fromkeys([".pptx", ".pptm", ".ppsx", ".potx", ".ppt", ".pps", ".odp", ".otp"], "office"),
    **dict.fromkeys([".mht", ".mhtml"], "office"),
    **dict.fromkeys([".json", ".jsonl", ".ndjson"], "json_data"),
    ".xml": "xml_data",
    **dict.fromkeys([".vcf", ".ics"], "cards"),
    ".ipynb": "notebook",
    ".epub": "epub",
    ".msg": "mail.outlook",
    **dict.fromkeys([".eml", ".mbox", "mbox"], "mail"),
    ".zip": "archive",
}

# Modules whose files hold other files.
CONTAINER_READERS = {"mail", "mail.outlook", "archive"}

# Modules that take time and memory in proportion to the file, so that they need no worker process.
IN_PROCESS_READERS = {"plain", "tables.delimited"}

_MAILDIR_MESSAGE = re.compile(r"(?:^|/)(?:cur|new)/\d{9,}[._][^/]+$")  # Its name opens with the time of delivery.

# Raise this when a built-in reader gives different text, so that the next sync reads every file again.
READER_VERSION = 5

HOW_TO_READ_PICTURES = (
    "Reading pictures needs OCR, which is on by default with the 'ocr' extra. "
    'To install that, run in your nanochain checkout: pip install ".[ocr]"'
)

CustomReader = Callable[[bytes, str], str | Sequence[str]]

custom_readers: dict[str, CustomReader] = {}

Content = str | list[str] | None


class NoTextError(InputError):
    """The file is sound, but holds only pictures."""


class TemporaryError(InputError):
    """The cause lies outside the file's bytes, as when a worker is killed, so another try may succeed."""


@dataclass
class Details:
    """What a reader found besides text. `Document` describes each field."""

    title: str = ""
    mail: Mail | None = None


class Member(NamedTuple):
    """A file inside a container.

    Attributes:
        path: Its path inside the container, as the container gives it.
        size: Its unpacked size in bytes.
        load: Returns its bytes. It is called at once, or never if the member is skipped.
        charset: The encoding that the container declares for it.
        is_decoration: It is probably a logo, so nobody need be told if it cannot be read.
    """

    path: str
    size: int
    load: Callable[[], bytes]
    charset: str = ""
    is_decoration: bool = False


@dataclass(frozen=True)
class InputFile:
    """What a built-in reader is given.

    Attributes:
        content: The file's bytes, or its path. Readers use `data`, `open` or `text`.
        name: The file's source, for messages.
        options: The caller's options. Readers use `encoding` and `hidden`.
        report: Tells the user what was left out. It takes a whole sentence that names the file.
        add_member: Has a file that is inside this one read as a document of its own. A bad member does not raise.
        charset: The encoding that a server or a mail declares for the file.
        abridge_tables: Whether a large table is given as its first rows, for an index.
        details: Where the reader puts what it finds besides text.
    """

    content: bytes | Path
    name: str
    options: ReadOptions = field(default_factory=lambda: ReadOptions(ocr=False))
    report: Callable[[str], None] = lambda note: None
    add_member: Callable[[Member], None] = lambda member: None
    charset: str = ""
    abridge_tables: bool = False
    details: Details = field(default_factory=Details)

    @cached_property
    def data(self) -> bytes:
        """All the file's bytes."""
        if isinstance(self.content, bytes):
            return self.content
        return read_bytes(self.content, self.name, MAX_FILE_BYTES)

    def open(self) -> BytesIO | BufferedReader:
        """The file as a stream, for a reader that need not hold it whole."""
        if isinstance(self.content, bytes):
            return BytesIO(self.content)
        try:
            return self.content.open("rb")
        except OSError as error:
            raise InputError(f"Cannot read {self.name}: {error.strerror}.") from None

    def text(self, charset: str = "") -> str:
        """The file as text, with plain line ends. `charset` is what the file declares of itself."""
        return self.decode(self.data, self.charset or charset).replace("\r\n", "\n").replace("\r", "\n")

    def decode(self, data: bytes, charset: str = "") -> str:
        """Some bytes of the file as text, given the encoding that is declared for them."""
        return data.decode(self.codec_for(data, charset), "replace").removeprefix("\ufeff")

    def encoding(self) -> str:
        """The codec for the file, for a reader that decodes it as a stream, with errors="replace"."""
        with self.open() as stream:
            sample = block = stream.read(_ENCODING_SAMPLE_BYTES)
            while block and block.isascii() and b"\0" not in block:  # ASCII tells no encodings apart.
                block = stream.read(_ENCODING_SAMPLE_BYTES)
            sample = block or sample
            if b"\0" not in sample:  # Up to a line's end, so that no character is cut. UTF-16 is whole already.
                sample += stream.readline(_ENCODING_SAMPLE_BYTES)
        return self.codec_for(sample, self.charset)

    def codec_for(self, data: bytes, charset: str = "") -> str:
        """The codec for some bytes of the file. If it is a guess, that is reported."""
        codec, is_guess = find_encoding(data, self.name, self.options.encoding, charset)
        if is_guess:
            self.report(describe_guesses([(self.name, codec)]))
        return codec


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
    return dot + ending.lower().rstrip() if dot else ""


def file_type(name: str, custom: Iterable[str] = custom_readers) -> str:
    """The key of a file's reader: the longest registered ending, or else its extension, or else its whole name."""
    lowered = name.lower().rstrip()
    endings = [ending for ending in custom if lowered.endswith(ending)]
    if endings:
        return max(endings, key=len)
    if extension(name) not in READERS and _MAILDIR_MESSAGE.search(name):
        return ".eml"
    return extension(name) or lowered.rpartition("/")[2]


def is_supported(name: str, options: ReadOptions, custom: Iterable[str] = custom_readers) -> bool:
    """Whether a file of this name has a reader."""
    kind = file_type(name, custom)
    if READERS.get(kind) == "image" and not options.ocr:
        return kind in custom
    return kind in READERS or kind in custom


def is_source_code(name: str) -> bool:
    """Whether a file of this name is source code or configuration, which is cut at definitions."""
    return file_type(name, custom=()) in _SOURCE_CODE


def is_workbook(name: str) -> bool:
    """Whether a file of this name is read as sheets."""
    return file_type(name) in _WORKBOOKS and file_type(name) not in custom_readers


def is_table(name: str) -> bool:
    """Whether a file of this name is read as tables: a workbook, or a CSV or TSV file."""
    return is_workbook(name) or (file_type(name) in (".csv", ".tsv") and file_type(name) not in custom_readers)


def is_maildir(folder: Path) -> bool:
    """Whether a folder is a Maildir, which keeps each mail in a file of its own."""
    return all(os.path.isdir(folder / name) for name in ("cur", "new", "tmp"))  # noqa: PTH112 (it never raises)


def is_in_maildir(path: Path) -> bool:
    """Whether a file is a mail, whatever its name, because of where it lies."""
    return path.parent.name in ("cur", "new") and is_maildir(path.parent.parent)


def why_unsupported(name: str, kind: str | None = None) -> str:
    """A message for a file that has no reader. Its kind is by default its extension."""
    if READERS.get(kind or extension(name)) == "image":
        return f"Cannot read {name} as text. {HOW_TO_READ_PICTURES}"
    advice = "Save it as .pdf, .docx, .xlsx, .txt or .zip, or use register_reader."
    return f"Cannot read {name}: its type is not supported. {advice}"


def reader_version(name: str, options: ReadOptions) -> str:
    """A short string that changes whenever the same bytes might be read as different text."""
    kind = file_type(name)
    module = READERS.get(kind)
    ocr = getattr(options.ocr, "name", options.ocr)
    settings: list[object] = [options.encoding, options.hidden]
    if kind in custom_readers:
        settings = [_identity(custom_readers[kind])]
    elif module in CONTAINER_READERS or module is None:  # A message in a Maildir may have any name.
        readers = sorted((ending, _identity(read)) for ending, read in custom_readers.items())
        settings += [ocr, options.exclude, readers]
    elif module in ("pdf", "image"):
        settings = [options.hidden, ocr]
    return f"{READER_VERSION}-{hashlib.sha256(ascii(settings).encode()).hexdigest()[:8]}"


def _identity(read: CustomReader) -> str:
    """A reader's source code, so that editing it counts as a new version."""
    try:
        return inspect.getsource(read)
    except (OSError, TypeError):
        return type(read).__qualname__


def file_status(path: Path, source: str, limit: int) -> tuple[int, int]:
    """The size and modification time of a regular file of at most `limit` bytes. A pipe might never end."""
    try:
        status = path.stat()
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror}.") from error
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"Cannot read {source}: it is not a regular file.")
    check_size(source, status.st_size, limit)
    return status.st_size, status.st_mtime_ns


def read_bytes(path: Path, source: str, limit: int) -> bytes:
    """The content of a regular file of at most `limit` bytes."""
    file_status(path, source, limit)
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror}.") from error


def check_size(source: str, size: int, limit: int) -> None:
    """Refuse a file of over `limit` bytes."""
    if size > limit:
        raise InputError(f"{source} is over the limit of {limit // 10**6} MB. Split the file.")
