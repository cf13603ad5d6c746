"""The structures of a Word 97-2003 file: its text, the properties of each stretch, styles, fonts and lists.

Microsoft's [MS-DOC] describes them. Its names are given in comments.
"""

import struct
from bisect import bisect_right
from collections.abc import Iterator
from enum import IntEnum
from itertools import pairwise
from typing import NamedTuple

from nanochain.readers.compound import (
    GROUP,
    MISSING,
    SHAPE,
    CompoundFile,
    Cursor,
    Record,
    code_units,
    number_at,
    records,
    utf16,
)
from nanochain.readers.numbering import ListLevel

Properties = dict[int, bytes]  # the value of each property modifier (sprm)

ROW_LAYOUT = 0xD608
FONT = 0x4A4F
_MORE_PROPERTIES = (0x6646, 0x646B)  # They point to the rest of a long list, in the data stream.
_VALUE_SIZES = {0: 1, 1: 1, 2: 2, 3: 4, 4: 2, 5: 2, 7: 3}
_PAGE = 512
_SHAPE_HEADER = 0xF00A
_NUMBER_FORMATS = {
    1: "upperRoman",
    2: "lowerRoman",
    3: "upperLetter",
    4: "lowerLetter",
    9: "chicago",
    11: "japaneseCounting",
    18: "decimalEnclosedCircle",
    22: "decimalZero",
    23: "bullet",
    24: "ganada",
    30: "ideographTraditional",
    37: "chineseCounting",
    39: "chineseCounting",
    58: "russianLower",
    59: "russianUpper",
    255: "none",
}


class Part(IntEnum):
    """The position of each structure in the file's directory (FibRgFcLcb97)."""

    STYLES = 1
    FOOTNOTE_MARKS = 2
    COMMENT_MARKS = 4
    RUNS = 12
    PARAGRAPHS = 13
    FONTS = 15
    PIECES = 33
    AUTHORS = 36
    ANCHORS = 40
    HEADER_ANCHORS = 41
    ENDNOTE_MARKS = 46
    DRAWINGS = 50
    TEXT_BOXES = 56
    HEADER_TEXT_BOXES = 58
    LISTS = 73
    LIST_INSTANCES = 74


class NamedStyle(NamedTuple):
    """A style: its built-in number (sti), the style that it is based on, and its properties."""

    built_in: int
    base: int
    properties: Properties


class ListInstance(NamedTuple):
    """A use of a list: the id of the count that it shares, its levels, and the depths at which it starts anew."""

    list_id: int
    levels: dict[int, ListLevel]
    restarts: dict[int, int]


class WordFile:
    """The parsed structures. Positions count characters of `text`, in which the notes follow the body."""

    def __init__(self, streams: CompoundFile) -> None:
        self._streams = streams
        self._main = streams.read("WordDocument")
        self._table = streams.read(f"{number_at(self._main, 10, 2) >> 9 & 1}Table")
        self.data = streams.read("Data")
        self._piece_starts: list[int] = []
        self._pieces: list[tuple[int, int]] = []  # the offset in the main stream, and the bytes to a character
        self.text = "".join(self._read_pieces())
        self._run_ends, self._runs = self._read_pages(Part.RUNS)
        self._paragraph_ends, self._paragraphs = self._read_pages(Part.PARAGRAPHS)
        self.fonts = dict(enumerate(self._read_fonts()))
        self.styles = dict(self._read_styles())
        self.lists = dict(enumerate(self._read_lists(), 1))

    def stories(self) -> dict[str, range]:
        """Where the body and each kind of side text lie."""
        names = ["body", "footnote", "header", "macro", "comment", "endnote", "text box", "header text box"]
        stories = {}
        start = 0
        for name, length in zip(names, struct.unpack_from("<8I", self._main, 0x4C), strict=True):
            stories[name] = range(start, start + length)
            start += length
        return stories

    def part(self, part: int) -> bytes:
        """The bytes of a structure."""
        offset, size = struct.unpack_from("<II", self._main, 0x9A + 8 * part)
        return self._table[offset : offset + size]

    def shapes(self) -> dict[int, list[Record]]:
        """Each shape by its id: the groups that it is in, the outermost first, and then the shape itself."""
        data = self.part(Part.DRAWINGS)
        shapes: dict[int, list[Record]] = {}
        position = 8 + number_at(data, 4, 4)  # after the settings of all drawings
        while position < len(data):
            drawing = next(records(data, position + 1), MISSING)  # One byte says whose drawing it is.
            for chain in _members(drawing.find(GROUP), []):
                shapes[shape_id(chain[-1])] = chain
            position += 9 + len(drawing.data)
        return shapes

    def is_equation(self, object_id: int) -> bool:
        """Whether an embedded object is an equation."""
        return f"ObjectPool/_{object_id}/Equation Native" in self._streams

    def run_at(self, position: int) -> tuple[int, bytes]:
        """The end of the run at a position, and its properties."""
        offset, width, piece_end = self._locate(position)
        run = bisect_right(self._run_ends, offset)
        if run == len(self._runs):
            return piece_end, b""
        return min(piece_end, position + max(1, (self._run_ends[run] - offset) // width)), self._runs[run]

    def paragraph_at(self, position: int) -> tuple[int, Properties]:
        """The style and the properties of the paragraph whose mark is at a position."""
        paragraph = bisect_right(self._paragraph_ends, self._locate(position)[0])
        stored = b"".join(self._paragraphs[paragraph : paragraph + 1])
        properties = parse_properties(stored[2:])
        for key in _MORE_PROPERTIES:
            if key in properties:
                rest = Cursor(self.data, number_at(properties[key], 0, 4))
                properties = parse_properties(rest.take(rest.number(2))) | properties
        return number_at(stored, 0, 2), properties

    def ends_paragraph(self, position: int) -> bool:
        """Whether the character at a position is the last of its paragraph."""
        offset, width, _ = self._locate(position)
        paragraph = bisect_right(self._paragraph_ends, offset)
        return self._paragraph_ends[paragraph : paragraph + 1] == [offset + width]

    def _locate(self, position: int) -> tuple[int, int, int]:
        piece = bisect_right(self._piece_starts, position) - 1
        offset, width = self._pieces[piece]
        return offset + width * (position - self._piece_starts[piece]), width, self._piece_starts[piece + 1]

    def _read_pieces(self) -> Iterator[str]:
        cursor = Cursor(self.part(Part.PIECES))
        while cursor.number(1) == 1:
            cursor.take(cursor.number(2))
        self._piece_starts, descriptors = parse_table(cursor.take(cursor.number(4)), 8)
        for (start, end), descriptor in zip(pairwise(self._piece_starts), descriptors, strict=True):
            offset = number_at(descriptor, 2, 4)
            if offset & 1 << 30:
                offset = (offset - (1 << 30)) // 2
                self._pieces.append((offset, 1))
                yield self._main[offset : offset + end - start].decode("cp1252", "replace")
            else:
                self._pieces.append((offset, 2))
                yield code_units(self._main[offset : offset + 2 * (end - start)])

    def _read_pages(self, part: Part) -> tuple[list[int], list[bytes]]:
        """The offset at which each run or paragraph ends, and its properties (ChpxFkp and PapxFkp)."""
        ends: list[int] = []
        stored = []
        entry_size = {Part.RUNS: 1, Part.PARAGRAPHS: 13}[part]
        for page_number in parse_table(self.part(part), 4)[1]:
            page = Cursor(self._main, _PAGE * (number_at(page_number, 0, 4) & 0x3FFFFF)).take(_PAGE)
            count = page[-1]
            ends += struct.unpack_from(f"<{count}I", page, 4)
            for entry in range(count):
                cursor = Cursor(page, 2 * page[4 * (count + 1) + entry_size * entry])
                if cursor.position == 0:
                    stored.append(b"")
                    continue
                size = cursor.number(1)
                if part == Part.PARAGRAPHS and size:
                    size = 2 * size - 1
                elif part == Part.PARAGRAPHS:
                    size = 2 * cursor.number(1)
                stored.append(cursor.take(size))
        return ends, stored

    def _read_fonts(self) -> Iterator[str]:
        cursor = Cursor(self.part(Part.FONTS), 4)
        while cursor.has_more():
            yield utf16(cursor.take(cursor.number(1))[39:]).partition("\0")[0]

    def _read_styles(self) -> Iterator[tuple[int, NamedStyle]]:
        cursor = Cursor(self.part(Part.STYLES))
        header = cursor.take(cursor.number(2))
        for number in range(number_at(header, 0, 2)):
            style = Cursor(cursor.take(cursor.number(2)))
            fixed = style.take(number_at(header, 2, 2))
            base, kind = divmod(number_at(fixed, 2, 2), 16)
            style.take(2 * style.number(2) + 2)  # its name
            properties = {}
            if kind == 1:  # a paragraph style
                properties = parse_properties(style.take(style.number(2))[2:])
                style.take(style.position % 2)
            if kind in (1, 2):
                properties |= parse_properties(style.take(style.number(2)))
                yield number, NamedStyle(number_at(fixed, 0, 2) & 0xFFF, base, properties)

    def _read_lists(self) -> Iterator[ListInstance]:
        if not self.part(Part.LISTS):
            return
        cursor = Cursor(self._table, number_at(self._main, 0x9A + 8 * Part.LISTS, 4))  # The levels follow the part.
        definitions = {}
        for header in [cursor.take(28) for _ in range(cursor.number(2))]:
            depths = 9
            if header[26] & 1:
                depths = 1
            definitions[number_at(header, 0, 4)] = {depth: self._read_level(cursor) for depth in range(depths)}

        cursor = Cursor(self.part(Part.LIST_INSTANCES))
        for header in [cursor.take(16) for _ in range(min(cursor.number(4), len(cursor.data) // 16))]:
            list_id = number_at(header, 0, 4)
            instance = ListInstance(list_id, dict(definitions.get(list_id, {})), {})
            cursor.take(4)
            for _ in range(header[12]):
                start = cursor.number(4)
                flags = cursor.number(4)
                if flags & 0x20:
                    instance.levels[flags & 0xF] = self._read_level(cursor)
                    start = instance.levels[flags & 0xF].start
                if flags & 0x10:
                    instance.restarts[flags & 0xF] = start
            yield instance

    def _read_level(self, cursor: Cursor) -> ListLevel:
        header = cursor.take(28).ljust(28, b"\0")
        cursor.take(header[25])
        font = parse_properties(cursor.take(header[24])).get(FONT, b"")
        template = "".join(_placeholder(chr(cursor.number(2))) for _ in range(cursor.number(2)))
        return ListLevel(
            number_format=_NUMBER_FORMATS.get(header[4], "decimal"),
            template=template,
            start=number_at(header, 0, 4),
            is_legal=bool(header[5] & 4),
            restarts=not (header[5] & 8 and header[26] == 0),
            font=self.fonts.get(number_at(font, 0, 2), ""),
        )


def shape_id(shape: Record) -> int:
    """The number by which anchors and text boxes refer to a shape."""
    return number_at(shape.find(_SHAPE_HEADER).data, 0, 4)


def _members(group: Record, outer: list[Record]) -> Iterator[list[Record]]:
    for child in group.children()[1:]:  # The first describes the group itself.
        if child.kind == GROUP:
            yield from _members(child, [*outer, child.find(SHAPE)])
        else:
            yield [*outer, child]


def _placeholder(character: str) -> str:
    if ord(character) < 9:
        return f"%{ord(character) + 1}"
    return character


def parse_table(data: bytes, entry_size: int) -> tuple[list[int], list[bytes]]:
    """A list of positions, and an entry for the stretch between each two of them (a Plc)."""
    if not data:
        return [], []
    count = (len(data) - 4) // (4 + entry_size)
    entries = Cursor(data, 4 * (count + 1))
    return list(struct.unpack_from(f"<{count + 1}I", data)), [entries.take(entry_size) for _ in range(count)]


def parse_properties(data: bytes) -> Properties:
    """A list of property modifiers (a grpprl). The top bits of each key give the size of its value."""
    properties = {}
    cursor = Cursor(data)
    while cursor.has_more():
        key = cursor.number(2)
        if key >> 13 in _VALUE_SIZES:
            size = _VALUE_SIZES[key >> 13]
        elif key == ROW_LAYOUT:
            size = max(0, cursor.number(2) - 1)
        else:
            size = cursor.number(1)
        properties[key] = cursor.take(size)
    return properties
