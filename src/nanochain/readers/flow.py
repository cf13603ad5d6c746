"""What documents of every format are made of: runs of styled text, paragraphs, notes and hidden content."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple, TypeVar

from nanochain.loading.file_warnings import listed
from nanochain.loading.formats import InputFile
from nanochain.readers import inline
from nanochain.readers.numbering import format_number
from nanochain.readers.tables.grid import Cell

_MOST_NAMED = 10

RAISED = "^"
LOWERED = "_"
SCRIPTS_BY_NAME = {"superscript": RAISED, "subscript": LOWERED}
BOLD_WEIGHTS = {"bold", "600", "700", "800", "900"}
_LONGEST_SCRIPT = 40
_RUN_TOGETHER = re.compile("[A-Za-z0-9]{2}")  # "x^2" and "y" must not read "x^2y".
_TYPED_FRACTION = re.compile(r"(\d?)\^(\d+)[/⁄]([₀-₉]+)")  # a raised number, a slash and a lowered one

_Key = TypeVar("_Key")
_Definition = TypeVar("_Definition")


class HiddenContent:
    """Decides whether a file's hidden content is read. As a context manager, it reports what was left out."""

    def __init__(self, file: InputFile) -> None:
        self.is_read = file.options.hidden
        self._file = file
        self._left_out: dict[str, None] = {}

    def leaves_out(self, what: str) -> bool:
        """Whether to leave out something hidden, which `what` describes, as in "slide 3"."""
        if not self.is_read:
            self._left_out[what] = None
        return not self.is_read

    def __enter__(self) -> "HiddenContent":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: object) -> None:
        if error is None:
            self.report()

    def report(self) -> None:
        """Tell the user what was left out."""
        if self._left_out:
            names = listed(list(self._left_out), _MOST_NAMED)
            self._file.report(f"Left out what is hidden in {self._file.name}: {names}. Pass hidden=True to read it.")


class Style(NamedTuple):
    """The properties of type that change what it says.

    Attributes:
        script: RAISED, LOWERED or "". A script within a script has one sign for each level.
        is_struck: A line runs through it.
        is_hidden: It is not shown.
        is_bold: It is bold, which may mark the header of a table.
        font: The font's name, which matters if it is a symbol font.
    """

    script: str = ""
    is_struck: bool = False
    is_hidden: bool = False
    is_bold: bool = False
    font: str = ""


PLAIN = Style()


def lineage(styles: Mapping[_Key, _Definition], key: _Key, base_of: Callable[[_Definition], _Key]) -> list[_Definition]:
    """A named style, then the one that it is based on, and so on. A loop among them ends the list."""
    found: dict[_Key, _Definition] = {}
    while key in styles and key not in found:
        found[key] = styles[key]
        key = base_of(styles[key])
    return list(found.values())


def script_of_position(position: str) -> str:
    """The script of text whose baseline is at a position such as "30000", "-25%", "0%" or "sub"."""
    if position == "sub" or position.startswith("-"):
        return LOWERED
    return RAISED if position.strip("0.%") else ""


class Block(NamedTuple):
    """A finished paragraph or table."""

    text: str
    is_bold: bool = False
    has_bullet: bool = False


class _Run(NamedTuple):
    text: str
    style: Style


class Paragraph:
    """Collects runs of text. Programs cut a word into runs anywhere, so marks are added only at the end."""

    def __init__(self, hidden: HiddenContent | None) -> None:
        self._hidden = hidden
        self._runs: list[_Run] = []

    def add(self, text: str, style: Style = PLAIN) -> None:
        """Add a run, unless it is hidden."""
        if text and self.shows(style, text):
            self._runs.append(_Run(inline.from_symbol_font(text, style.font), style))

    def add_apart(self, text: str, gap: str = " ") -> None:
        """Add something that is no part of the words around it, such as a picture or a text box."""
        if not text:
            return
        if self._runs and not self._runs[-1].text.endswith(gap):
            text = gap + text
        self.add(text + gap)

    def add_equation(self, text: str) -> None:
        """Add an equation. "1" before "1/2" must not read "11/2"."""
        if self._runs and self._runs[-1].text[-1].isdigit() and text[:1].isdigit():
            text = " " + text
        self.add(text)

    def shows(self, style: Style, text: str = "text") -> bool:
        """Whether content in this style is to be read."""
        if not style.is_hidden or self._hidden is None:
            return True
        return not text.isspace() and not self._hidden.leaves_out("some text")

    def text(self) -> str:
        """The text so far, with its marks."""
        if not any(run.style.script or run.style.is_struck for run in self._runs):
            return "".join([run.text for run in self._runs])
        pieces = []
        for is_struck, runs in groupby(self._runs, key=lambda run: run.style.is_struck):
            text = _TYPED_FRACTION.sub(_fraction, _mark_scripts(runs, 0))
            pieces.append(inline.struck(text) if is_struck else text)
        return "".join(pieces)

    def finish(self, prefix: str = "") -> list[Block]:
        """The paragraph after its number or heading mark, or no block if it is blank."""
        text = self.text().strip()
        is_bold = all(run.style.is_bold or run.text.isspace() for run in self._runs)
        return [Block(prefix + text, is_bold, has_bullet=prefix == "- ")] if text else []


def _fraction(match: re.Match[str]) -> str:
    whole, numerator, denominator = match.groups()
    return f"{whole} {numerator}/{unicodedata.normalize('NFKC', denominator)}".lstrip()


def _mark_scripts(runs: Iterable[_Run], depth: int) -> str:
    text = ""
    follows_script = False
    for sign, group in groupby(runs, key=lambda run: run.style.script[depth : depth + 1]):
        alike = list(group)
        piece = _mark_scripts(alike, depth + 1) if sign else "".join(run.text for run in alike)
        if not sign or len(piece) > _LONGEST_SCRIPT:  # Whole sentences are raised only to make them small.
            if follows_script and _RUN_TOGETHER.match(text[-1:] + piece[0]):
                text += " "
            text += piece
        elif sign == RAISED:
            text += inline.raised(piece, text)
        else:
            text += inline.lowered(piece)
        follows_script = bool(sign)
    return text


class Notes:
    """Footnotes, endnotes and comments. Each waits to be written after the paragraph or table that it belongs to."""

    def __init__(self) -> None:
        self.formats = {"footnote": "decimal", "endnote": "lowerRoman"}
        self.next_numbers = {"footnote": 1, "endnote": 1}
        self._waiting: list[Block] = []

    def add_note(self, kind: str, blocks: Iterable[Block], mark: str = "") -> str:
        """Keep a "footnote" or an "endnote", and return its mark for the text. By default it is numbered."""
        if not mark:
            mark = format_number(self.next_numbers[kind], self.formats[kind])
            self.next_numbers[kind] += 1
        self._waiting.append(Block(f"[^{mark}]: {join_blocks(blocks, ' ')}"))
        return f"[^{mark}]"

    def add_comment(self, author: str, blocks: Iterable[Block]) -> None:
        """Keep a comment."""
        self._waiting.append(Block(inline.comment(author, join_blocks(blocks))))

    def take(self) -> list[Block]:
        """The notes that were added since the last call."""
        waiting, self._waiting = self._waiting, []
        return waiting

    def placed_among(self, blocks: Iterable[Block]) -> Iterator[Block]:
        """Blocks that are still being read, each followed by the notes that reading it added."""
        for block in blocks:
            yield block
            yield from self.take()
        yield from self.take()


def format_document(body: Iterable[Block], margins: Iterable[Block]) -> str:
    """The text of a document's body, then of its headers and footers. Sections often repeat those."""
    return join_blocks([*body, *dict.fromkeys(margins)])


def join_blocks(blocks: Iterable[Block], gap: str = "\n\n") -> str:
    """The text of some blocks."""
    return gap.join([block.text for block in blocks if block.text])


def cell_of(blocks: Sequence[Block], columns: int = 1, rows: int = 1) -> Cell:
    """A table cell that holds these blocks."""
    text = join_blocks(blocks)
    if len(blocks) == 1 and blocks[0].has_bullet:
        text = text.removeprefix("- ")  # Before a figure, it would read as a minus.
    return Cell(text, columns, rows, is_bold=all(block.is_bold for block in blocks))
