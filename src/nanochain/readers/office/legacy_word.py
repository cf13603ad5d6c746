"""Word 97-2003 documents (.doc). Tracked changes read as accepted.

Microsoft's [MS-DOC] describes the structures. Its names for them are given in comments.
"""

import re
import struct
from bisect import bisect_right
from collections.abc import Iterator
from enum import IntEnum
from itertools import accumulate, islice, pairwise
from typing import NamedTuple

from nanochain.errors import InputError
from nanochain.loading.formats import InputFile
from nanochain.readers import compound, flow, inline
from nanochain.readers.compound import GROUP, MISSING, SHAPE, CompoundFile, Cursor, Record, number_at
from nanochain.readers.flow import LOWERED, RAISED, Block, HiddenContent, Notes, Paragraph, Style
from nanochain.readers.markup import needs_password
from nanochain.readers.numbering import FORMATS_BY_CODE, ListCounter, ListLevel
from nanochain.readers.office.word_common import TWIPS, BlockStream, CellLayout, Fields, form_value

# Properties of runs
_DELETED = 0x0800
_HAS_FORM_DATA = 0x0806
_BOLD = 0x0835
_STRUCK = 0x0837
_HIDDEN = 0x083C
_SCRIPT = 0x2A48
_DOUBLE_STRUCK = 0x2A53
_CHARACTER_STYLE = 0x4A30
_DATA_OFFSET = 0x6A03
_SYMBOL = 0x6A09
# Properties of paragraphs and rows
_IN_TABLE = 0x2416
_ENDS_ROW = 0x2417
_ENDS_INNER_CELL = 0x244B
_ENDS_INNER_ROW = 0x244C
_LIST_DEPTH = 0x260A
_OUTLINE_LEVEL = 0x2640
_HEADER_ROW = 0x3404
_LIST = 0x460B

_WORD_97 = 0xC0
_HEADING_STYLES = {62: 1} | {level: level for level in range(1, 10)}  # 62 is the title.
_PARAGRAPH_MARK = re.compile("[\r\x07\x0c]")
_TOKEN = re.compile("[\x00-\x1f]|[^\x00-\x1f]+")
_SIGNS = {"\t": "\t", "\x0b": "\n", "\x0c": "\n", "\x0e": "\n", "\x1e": "-"}

Properties = dict[int, bytes]  # the value of each property modifier (sprm)

_ROW_LAYOUT = 0xD608
_FONT = 0x4A4F
_MORE_PROPERTIES = (0x6646, 0x646B)  # They point to the rest of a long list, in the data stream.
_VALUE_SIZES = {0: 1, 1: 1, 2: 2, 3: 4, 4: 2, 5: 2, 7: 3}
_PAGE = 512
_SHAPE_HEADER = 0xF00A
_PLACEHOLDERS = {depth: f"%{depth + 1}" for depth in range(9)}  # for the numbers in a list's label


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


_NOTE_PARTS = {"footnote": Part.FOOTNOTE_MARKS, "endnote": Part.ENDNOTE_MARKS, "comment": Part.COMMENT_MARKS}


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
        self.streams = streams
        self._main = streams.read("WordDocument")
        self._table = streams.read(f"{number_at(self._main, 10, 2) >> 9 & 1}Table")
        self.data = streams.read("Data")
        self._piece_starts: list[int] = []
        self._pieces: list[tuple[int, int]] = []  # the offset in the main stream, and the bytes to a character
        self.text = "".join(self._read_pieces())
        self._run_ends, self._runs = self._read_pages(Part.RUNS)
        self._paragraph_ends, self._paragraphs = self._read_pages(Part.PARAGRAPHS)
        fonts = Cursor(self.part(Part.FONTS), 4).items(1)
        self.fonts = {number: compound.utf16(font[39:]).partition("\0")[0] for number, font in enumerate(fonts)}
        self.styles = dict(self._read_styles())
        self.lists = dict(enumerate(self._read_lists(), 1))

    def stories(self) -> dict[str, range]:
        """Where the body and each kind of side text lie."""
        names = ["body", "footnote", "header", "macro", "comment", "endnote", "text box", "header text box"]
        bounds = accumulate(struct.unpack_from("<8I", self._main, 0x4C), initial=0)
        return {name: range(start, end) for name, (start, end) in zip(names, pairwise(bounds), strict=True)}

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
            drawing = next(compound.records(data, position + 1), MISSING)  # One byte says whose drawing it is.
            for chain in _members(drawing.find(GROUP), []):
                shapes[shape_id(chain[-1])] = chain
            position += 9 + len(drawing.data)
        return shapes

    def run_at(self, position: int) -> tuple[int, Properties]:
        """The end of the run at a position, and its properties."""
        offset, width, piece_end = self._locate(position)
        run = bisect_right(self._run_ends, offset)
        if run == len(self._runs):
            return piece_end, {}
        length = max(1, (self._run_ends[run] - offset) // width)
        return min(piece_end, position + length), parse_properties(self._runs[run])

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
                yield compound.code_units(self._main[offset : offset + 2 * (end - start)])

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
                size = cursor.number(1) if cursor.position else 0
                if part == Part.PARAGRAPHS and cursor.position:
                    size = 2 * size - 1 if size else 2 * cursor.number(1)
                stored.append(cursor.take(size))
        return ends, stored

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
            depths = 1 if header[26] & 1 else 9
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
        font = parse_properties(cursor.take(header[24])).get(_FONT, b"")
        template = compound.code_units(cursor.take(2 * cursor.number(2))).translate(_PLACEHOLDERS)
        return ListLevel(
            number_format=FORMATS_BY_CODE.get(header[4], "decimal"),
            template=template,
            start=number_at(header, 0, 4),
            is_legal=bool(header[5] & 4),
            restarted_by=header[26] if header[5] & 8 else ListLevel().restarted_by,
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
        if key == _ROW_LAYOUT:
            size = max(0, cursor.number(2) - 1)
        else:
            size = _VALUE_SIZES.get(key >> 13) or cursor.number(1)
        properties[key] = cursor.take(size)
    return properties


def read_legacy_word(file: InputFile, streams: CompoundFile) -> str:
    """The text of a document."""
    header = streams.read("WordDocument")[:12]
    if number_at(header, 10, 2) & 0x100:
        raise needs_password(file)
    if number_at(header, 2, 2) < _WORD_97:
        raise InputError(f"Cannot read {file.name}: it is from Word 95 or earlier. Save it as .docx.")
    with HiddenContent(file) as hidden:
        return _Document(WordFile(streams), hidden).read()


class _Document:
    def __init__(self, source: WordFile, hidden: HiddenContent) -> None:
        self._source = source
        self._hidden = hidden
        self._stories = source.stories()
        self._fields = Fields()
        self._notes = Notes()
        self._counter = ListCounter()
        self._references = self._find_references()
        self._shapes = source.shapes()
        self._anchors = dict(zip(*parse_table(source.part(Part.ANCHORS), 26), strict=False))  # of floating shapes

    def read(self) -> str:
        """The body, with each note after its paragraph, then the text boxes, headers and footers."""
        blocks = self._blocks(self._stories["body"], self._notes)
        blocks += self._text_boxes("text box", Part.TEXT_BOXES, "body", Part.ANCHORS)
        margins = self._blocks(self._stories["header"])
        margins += self._text_boxes("header text box", Part.HEADER_TEXT_BOXES, "header", Part.HEADER_ANCHORS)
        return flow.format_document(blocks, margins)

    def _text_boxes(self, story: str, boxes: Part, anchor_story: str, anchors: Part) -> list[Block]:
        """The blocks of the text boxes that are shown, in the order of their anchors."""
        if not self._stories[story]:
            return []
        positions, entries = parse_table(self._source.part(anchors), 26)
        anchor_of = {number_at(entry, 0, 4): position for position, entry in zip(positions, entries, strict=False)}
        bounds, entries = parse_table(self._source.part(boxes), 22)
        shown = []
        for (start, end), entry in zip(pairwise(bounds), entries[:-1], strict=False):  # The last is a spare.
            if number_at(entry, 8, 2):
                continue  # what is left of a deleted box (fReusable)
            chain = self._shapes.get(number_at(entry, 14, 4), [MISSING])
            anchor = anchor_of.get(shape_id(chain[0]))
            properties = {}
            if anchor is not None:
                position = self._stories[anchor_story].start + anchor
                properties = self._run_at(position, self._inherited(self._source.paragraph_at(position)[0]))[1]
            is_hidden = _value(properties, _HIDDEN) or any(map(compound.is_hidden_shape, chain))
            if _value(properties, _DELETED) or (is_hidden and self._hidden.leaves_out("some shapes")):
                continue
            shown.append((anchor or 0, start, end))
        return [block for _, start, end in sorted(shown) for block in self._blocks(self._stories[story][start:end])]

    def _find_references(self) -> dict[int, tuple[str, range, str]]:
        """The kind, the text and the author of the note that each position refers to."""
        authors = dict(enumerate(map(compound.utf16, Cursor(self._source.part(Part.AUTHORS)).items(2, unit=2))))
        references = {}
        for kind, part in _NOTE_PARTS.items():
            positions, details = parse_table(self._source.part(part), {"comment": 30}.get(kind, 2))
            bounds, _ = parse_table(self._source.part(part + 1), 0)
            for position, detail, (start, end) in zip(positions, details, pairwise(bounds), strict=False):
                references[position] = (kind, self._stories[kind][start:end], authors.get(number_at(detail, 20, 2), ""))
        return references

    def _blocks(self, story: range, notes: Notes | None = None) -> list[Block]:
        stream = BlockStream(self._hidden, notes)
        start = story.start
        for mark in _PARAGRAPH_MARK.finditer(self._source.text, story.start, story.stop):
            if mark[0] == "\x0c" and not self._source.ends_paragraph(mark.start()):
                continue  # a page break. The same character ends the last paragraph of a section.
            style_id, own_properties = self._source.paragraph_at(mark.start())
            inherited = self._inherited(style_id)
            properties = inherited | own_properties
            self._add_runs(range(start, mark.start()), stream.paragraph, inherited)
            start = mark.end()
            mark_properties = self._run_at(mark.start(), inherited)[1]
            is_gone = _value(mark_properties, _HIDDEN) and not stream.paragraph.text().strip()
            if _value(properties, _ENDS_ROW):
                stream.end_row(_row_layout(properties), is_header=bool(_value(properties, _HEADER_ROW)))
            elif mark[0] == "\x07":
                stream.end_cell(self._prefix(style_id, properties))
            elif _value(properties, _ENDS_INNER_CELL) or _value(properties, _ENDS_INNER_ROW):
                stream.end_inner_cell(ends_row=bool(_value(properties, _ENDS_INNER_ROW)))
            elif not is_gone and not _value(mark_properties, _DELETED):
                stream.end_paragraph(self._prefix(style_id, properties), in_table=bool(_value(properties, _IN_TABLE)))
        return stream.finish()

    def _inherited(self, style_id: int) -> Properties:
        """The properties of a style, and of those that it is based on."""
        properties: Properties = {}
        for style in reversed(flow.lineage(self._source.styles, style_id, lambda style: style.base)):
            properties = _overlay(properties, style.properties)
        return properties

    def _run_at(self, position: int, inherited: Properties) -> tuple[int, Properties]:
        end, own = self._source.run_at(position)
        if _CHARACTER_STYLE in own:
            inherited = inherited | self._inherited(_value(own, _CHARACTER_STYLE))
        return end, _overlay(inherited, own)

    def _prefix(self, style_id: int, properties: Properties) -> str:
        label = ""
        instance = self._source.lists.get(abs(_value(properties, _LIST, signed=True)))
        if instance:
            depth = _value(properties, _LIST_DEPTH)
            if depth in instance.restarts:
                self._counter.restart(instance.list_id, depth, instance.restarts.pop(depth))
            label = self._counter.next_label(instance.list_id, instance.levels, depth)
        style = self._source.styles.get(style_id)
        outline = _value(properties, _OUTLINE_LEVEL) + 1 if _OUTLINE_LEVEL in properties else 0
        level = _HEADING_STYLES.get(style.built_in if style else 0) or outline % 10  # The tenth level is body text.
        return inline.heading(level) + label

    def _add_runs(self, span: range, paragraph: Paragraph, inherited: Properties) -> None:
        position = span.start
        while position < span.stop:
            end, properties = self._run_at(position, inherited)
            if not _value(properties, _DELETED):
                style = self._style(properties)
                for token in _TOKEN.finditer(self._source.text, position, min(end, span.stop)):
                    self._add_token(token, paragraph, style, properties)
            position = end

    def _style(self, properties: Properties) -> Style:
        return Style(
            script={1: RAISED, 2: LOWERED}.get(_value(properties, _SCRIPT), ""),
            is_struck=bool(_value(properties, _STRUCK) or _value(properties, _DOUBLE_STRUCK)),
            is_hidden=bool(_value(properties, _HIDDEN)),
            is_bold=bool(_value(properties, _BOLD)),
            font=self._source.fonts.get(_value(properties, _FONT), ""),
        )

    def _add_token(self, token: re.Match[str], paragraph: Paragraph, style: Style, properties: Properties) -> None:
        """Add ordinary text, or what one control character stands for."""
        text = token[0]
        if token.start() in self._references:
            kind, span, author = self._references.pop(token.start())
            if kind == "comment":
                self._notes.add_comment(author, self._blocks(span))
            elif paragraph.shows(style):
                paragraph.add(self._notes.add_note(kind, self._blocks(span), text.strip("\x02")))
        elif _SYMBOL in properties:
            font, code = struct.unpack("<HH", properties[_SYMBOL])
            sign = inline.from_symbol_font(chr(code), self._source.fonts.get(font, ""))
            paragraph.add(self._fields.shown(sign * len(text)), style._replace(font=""))
        elif text >= " " or text in _SIGNS:
            paragraph.add(self._fields.shown(_SIGNS.get(text, text)), style)
        elif text == "\x13":
            self._fields.begin()
        elif text == "\x14":
            if f"ObjectPool/_{_value(properties, _DATA_OFFSET)}/Equation Native" in self._source.streams:
                self._fields.set_form_value(inline.EQUATION)  # LibreOffice leaves the program's name out of the field.
            self._fields.separate()
        elif text == "\x15":
            paragraph.add(self._fields.end(), Style(is_hidden=style.is_hidden))
        elif text == "\x01" and _DATA_OFFSET in properties:
            start = _value(properties, _DATA_OFFSET) + 68  # after the header of a picture
            if _value(properties, _HAS_FORM_DATA):
                self._fields.set_form_value(_form_value(Cursor(self._source.data, start)))
            elif paragraph.shows(style):
                shape = next(compound.records(self._source.data, start), MISSING)
                sizes = [number_at(self._source.data, start - 40 + 2 * field, 2) for field in range(4)]
                width, height = sizes[0] * sizes[2] / 1000, sizes[1] * sizes[3] / 1000  # each with its scale
                paragraph.add_apart(compound.picture_of(shape, width / TWIPS, height / TWIPS))
        elif text == "\x08" and token.start() in self._anchors and paragraph.shows(style):
            number, left, top, right, bottom = struct.unpack_from("<I4i", self._anchors[token.start()])
            chain = self._shapes.get(number, [MISSING])
            if not any(map(compound.is_hidden_shape, chain)):
                paragraph.add_apart(compound.picture_of(chain[-1], (right - left) / TWIPS, (bottom - top) / TWIPS))


def _value(properties: Properties, key: int, *, signed: bool = False) -> int:
    return int.from_bytes(properties.get(key, b""), "little", signed=signed)


def _overlay(inherited: Properties, own: Properties) -> Properties:
    """A switch may say "as in the style" (0x80) or "the opposite" (0x81)."""
    properties = inherited | own
    for key in (_BOLD, _STRUCK, _HIDDEN, _DELETED):
        if _value(own, key) >= 0x80:
            properties[key] = bytes([(_value(inherited, key) ^ _value(own, key)) & 1])
    return properties


def _row_layout(properties: Properties) -> list[CellLayout]:
    cursor = Cursor(properties.get(_ROW_LAYOUT, b""))
    edges = [int.from_bytes(cursor.take(2), "little", signed=True) for _ in range(cursor.number(1) + 1)]
    layouts = []
    for left, right in pairwise(edges):
        flags = number_at(cursor.take(20), 0, 2)
        layouts.append(CellLayout(left, right, continues_left=bool(flags & 2), continues_above=flags >> 5 & 3 == 1))
    return layouts


def _form_value(cursor: Cursor) -> str:
    """The tick box or the choice of a form field (FFData). A hyperlink has other data in the same place."""
    if cursor.number(4) != 0xFFFFFFFF:
        return ""
    flags = number_at(cursor.take(6), 0, 2)
    cursor.take(2 * cursor.number(2) + 2)  # its name
    default = cursor.number(2)
    for _ in range(5):  # the field's format, two texts for help and two macros
        cursor.take(2 * cursor.number(2) + 2)
    count = number_at(cursor.take(6), 2, 2)
    choices = map(compound.utf16, islice(cursor.items(2, unit=2), count))
    return form_value(flags & 3, flags >> 2 & 31, default, choices)
