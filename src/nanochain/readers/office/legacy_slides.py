"""PowerPoint 97-2003 decks (.ppt), as Microsoft's [MS-PPT] describes them. Each slide is a page."""

import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator

from nanochain.loading.formats import InputFile
from nanochain.readers import compound, inline
from nanochain.readers.compound import GROUP, MISSING, SHAPE, CompoundFile, Cursor, Record, number_at, utf16
from nanochain.readers.flow import LOWERED, RAISED, HiddenContent, Paragraph, Style, join_blocks
from nanochain.readers.markup import needs_password
from nanochain.readers.office.drawing import SlideNumbering
from nanochain.readers.office.slides import Box, Shape, format_shapes, format_slide
from nanochain.readers.tables import format_cells
from nanochain.readers.tables.grid import Cell

# Kinds of record
_SLIDE_SETTINGS = 1007
_SLIDE_ENTRY = 1011
_SHOW_SETTINGS = 1017
_OBJECT_REFERENCE = 3009
_PLACEHOLDER = 3011
_OUTLINE_REFERENCE = 3998
_TEXT_HEADER = 3999
_WIDE_TEXT = 4000
_STYLES = 4001
_NARROW_TEXT = 4008
_NUMBERING = 4012
_NUMBERING_HEADER = 4015
_FONT_NAME = 4023
_STRING = 4026
_OBJECT_SETTINGS = 4035
_OBJECT = 4044
_OUTLINE = 4080
_EXTENSION = 5003
_COMMENT = 12000
_TEXT_BOX = 0xF00D
_ANCHOR_IN_GROUP = 0xF00F
_ANCHOR = 0xF010

DUAL_STORAGE = "PP97_DUALSTORAGE"  # A deck that is also saved for PowerPoint 95 has its newer form here.
_INCH = 576
_ENCRYPTED = 0xF3D1C4DF
_TABLE_PROPERTY = 0x39F
_WORD_ART_PROPERTY = 0xC0
_TITLE_TEXT = (0, 6)
_SLIDE_NUMBER = 8
_NOTES_TEXT = 2

# A mask says which fields follow it. These tables give the bits and the size of each field, in the stored order.
# A size of 0 stands for a list with four bytes to an item. A paragraph's fields are only skipped.
_PARAGRAPH_FIELDS = {0xF: 2, 0x20: 4} | {1 << bit: 2 for bit in (4, 6, 7, 8, 10, 11, 12, 13, 14, 15)}
_PARAGRAPH_FIELDS |= {0x100000: 0, 0x10000: 2, 0xE0000: 2, 0x200000: 2}
_DEPTH = 0  # It comes before the mask.
_FLAGS = 0xFFFF
_FONT = 0x10000
_SYMBOL_FONT = 0x800000
_OFFSET = 0x80000
_RUN_FIELDS = {_FLAGS: 2, _FONT: 2, 0x200000: 2, 0x400000: 2, _SYMBOL_FONT: 2, 0x20000: 2, 0x40000: 4, _OFFSET: 2}
_IS_NUMBERED = 0x2000000
_SCHEME = 0x1000000
_NUMBERING_FIELDS = {0x800000: 2, _IS_NUMBERED: 2, _SCHEME: 4}
_LANGUAGE_FIELDS = {1: 2, 2: 2, 4: 2, 0x40: 2, 0x20: 4}

_SCHEMES = """
alphaLcPeriod alphaUcPeriod arabicParenR arabicPeriod romanLcParenBoth romanLcParenR romanLcPeriod romanUcPeriod
alphaLcParenBoth alphaLcParenR alphaUcParenBoth alphaUcParenR arabicParenBoth arabicPlain romanUcParenBoth romanUcParenR
""".split()  # noqa: SIM905
_ARABIC_PERIOD_FROM_ONE = 0x10003

Fields = dict[int, int]


def read_legacy_slides(file: InputFile, streams: CompoundFile) -> list[str]:
    """The pages of a deck. A hidden slide leaves an empty page."""
    folder = DUAL_STORAGE + "/" if DUAL_STORAGE in streams else ""
    user = streams.read(folder + "Current User")
    if number_at(user, 12, 4) == _ENCRYPTED:
        raise needs_password(file)
    with HiddenContent(file) as hidden:
        return list(_Deck(streams.read(folder + "PowerPoint Document"), number_at(user, 16, 4), hidden).pages())


class _Deck:
    def __init__(self, data: bytes, last_edit: int, hidden: HiddenContent) -> None:
        self._hidden = hidden
        self._data = data
        self._offsets = _current_offsets(data, last_edit)
        self._document = self._stored(number_at(data, last_edit + 24, 4))
        fonts = self._document.find_all(_FONT_NAME)
        self._fonts = {number: utf16(font.data[:64]).partition("\0")[0] for number, font in enumerate(fonts)}
        self._object_marks = {}  # by the object's id
        for embedded in self._document.find_all(_OBJECT):
            program = " ".join(utf16(name.data) for name in embedded.find_all(_STRING))
            self._object_marks[embedded.find(_OBJECT_SETTINGS).data[8:12]] = inline.object_mark(program)
        self._outline: list[list[Record]] = []  # the texts of the current slide's placeholders

    def pages(self) -> Iterator[str]:
        notes = {entry[12:16]: entry for entry, _ in self._entries(instance=2)}
        for number, (entry, outline) in enumerate(self._entries(instance=0), 1):
            slide = self._stored(number_at(entry, 0, 4))
            is_hidden = number_at(slide.find(_SHOW_SETTINGS).data, 10, 2) & 4
            if is_hidden and self._hidden.leaves_out(f"slide {number}"):
                yield ""
                continue
            self._outline = outline
            own_notes = self._notes(notes.get(slide.find(_SLIDE_SETTINGS).data[16:20]))
            yield format_slide(self._shapes(slide.find(GROUP)), own_notes, _comments(slide))

    def _stored(self, object_id: int) -> Record:
        return next(compound.records(self._data, self._offsets[object_id]))

    def _entries(self, instance: int) -> list[tuple[bytes, list[list[Record]]]]:
        """The entry of each slide (instance 0) or notes page (2), with the texts that the outline holds for it."""
        entries: list[tuple[bytes, list[list[Record]]]] = []
        for outline in self._document.find_all(_OUTLINE):
            if outline.instance != instance:
                continue
            for record in outline.children():
                if record.kind == _SLIDE_ENTRY:
                    entries.append((record.data, []))
                elif record.kind == _TEXT_HEADER and entries:
                    entries[-1][1].append([record])
                elif entries and entries[-1][1]:
                    entries[-1][1][-1].append(record)

        texts = {(entry[12:16], index): text for entry, outline in entries for index, text in enumerate(outline)}
        headers = _extensions(self._document, _NUMBERING_HEADER)
        for header, numbering in zip(headers, _extensions(self._document, _NUMBERING), strict=False):
            texts.get((header.data[:4], header.instance), []).append(numbering)
        return entries

    def _shapes(self, group: Record) -> Iterator[Shape]:
        for child in group.children()[1:]:  # The first describes the group itself.
            frame = child
            if child.kind == GROUP:
                frame = child.find(SHAPE)
                members = list(self._shapes(child))
                is_table = any(compound.shape_properties(frame).get(_TABLE_PROPERTY, b""))
                shape = Shape(_table(members) if is_table else format_shapes(members), _box(frame))
            elif child.kind == SHAPE and number_at(child.find(_PLACEHOLDER).data, 4, 1) != _SLIDE_NUMBER:
                shape = self._shape(child)
            else:
                continue
            if not (shape.text and compound.is_hidden_shape(frame) and self._hidden.leaves_out("some shapes")):
                yield shape

    def _shape(self, shape: Record) -> Shape:
        text_records = shape.find(_TEXT_BOX).children()
        if text_records and text_records[0].kind == _OUTLINE_REFERENCE:
            text_records = dict(enumerate(self._outline)).get(number_at(text_records[0].data, 0, 4), [])
        text = _format_text([*text_records, *_extensions(shape, _NUMBERING)], self._fonts)
        box = _box(shape)
        if text:
            return Shape(text, box, number_at(text_records[0].data, 0, 4) in _TITLE_TEXT)
        mark = self._object_marks.get(shape.find(_OBJECT_REFERENCE).data)
        word_art = utf16(compound.shape_properties(shape).get(_WORD_ART_PROPERTY, b""))
        return Shape(mark or word_art or compound.picture_of(shape, box.width / _INCH, box.height / _INCH), box)

    def _notes(self, entry: bytes | None) -> str:
        if entry is None:
            return ""
        boxes = self._stored(number_at(entry, 0, 4)).find_all(_TEXT_BOX)
        notes = [box for box in boxes if number_at(box.find(_TEXT_HEADER).data, 0, 4) == _NOTES_TEXT]
        return "\n".join(_format_text(box.children(), self._fonts) for box in notes)


def _current_offsets(data: bytes, edit: int) -> dict[int, int]:
    """Where the newest version of each object lies. Each save may append to the file, and leave the old text in it."""
    offsets: dict[int, int] = {}
    while edit:
        directory = Cursor(next(compound.records(data, number_at(data, edit + 20, 4)), MISSING).data)
        while directory.has_more():
            count, first_id = divmod(directory.number(4), 1 << 20)
            for object_id in range(first_id, first_id + count):
                offsets.setdefault(object_id, directory.number(4))
        earlier = number_at(data, edit + 16, 4)
        edit = earlier if earlier < edit else 0
    return offsets


def _extensions(parent: Record, kind: int) -> list[Record]:
    """The records of a kind that later versions of PowerPoint added."""
    return [record for extension in parent.find_all(_EXTENSION) for record in extension.find_all(kind)]


def _comments(slide: Record) -> Iterator[str]:
    for comment in _extensions(slide, _COMMENT):
        strings = {string.instance: utf16(string.data) for string in comment.find_all(_STRING)}
        yield inline.comment(strings.get(0, ""), strings.get(1, ""))


def _box(shape: Record) -> Box:
    anchor = shape.find(_ANCHOR_IN_GROUP).data or shape.find(_ANCHOR).data
    if len(anchor) == 16:
        left, top, right, bottom = struct.unpack("<4i", anchor)
    elif len(anchor) == 8:
        top, left, right, bottom = struct.unpack("<4h", anchor)
    else:
        return Box()
    return Box(left, top, right - left, bottom - top)


def _table(shapes: list[Shape]) -> str:
    """A table is a group with a rectangle for each cell, and lines for its borders."""
    cells = [shape for shape in shapes if shape.box.width > 1 and shape.box.height > 1]
    tops = sorted({cell.box.top for cell in cells})
    lefts = sorted({cell.box.left for cell in cells})
    rows: list[list[Cell]] = [[] for _ in tops]
    for text, box, _ in sorted(cells, key=lambda cell: cell.box.left):
        row = tops.index(box.top)
        columns = bisect_left(lefts, box.left + box.width - 2) - lefts.index(box.left)
        rows[row].append(Cell(text, max(1, columns), bisect_left(tops, box.top + box.height - 2) - row))
    return format_cells(rows)


def _format_text(text_records: Iterable[Record], fonts: dict[int, str]) -> str:
    """The paragraphs that these records hold, one to a line."""
    stored = {record.kind: record.data for record in text_records}
    text = compound.code_units(stored.get(_WIDE_TEXT, b"")) or stored.get(_NARROW_TEXT, b"").decode("latin-1")
    styles = Cursor(stored.get(_STYLES, b""))
    paragraph_ends, paragraphs = _read_stretches(styles, len(text), _PARAGRAPH_FIELDS)
    run_ends, runs = _read_stretches(styles, len(text), _RUN_FIELDS)
    schemes = _read_schemes(Cursor(stored.get(_NUMBERING, b"")))

    numbering = SlideNumbering()
    blocks = []
    start = 0
    for line in text.replace("\v", "\n").split("\r"):
        end = start + len(line)
        paragraph = Paragraph(None)
        position = start
        while position < end:
            run = bisect_right(run_ends, position)
            piece = text[position : min(end, run_ends[run])].replace("\v", "\n")
            symbol_font = fonts.get(runs[run].get(_SYMBOL_FONT, -1), "")
            paragraph.add(inline.from_private_use(piece, symbol_font), _style(runs[run], fonts))
            position = run_ends[run]
        if line.strip():
            # Four bits of a run's flags choose its paragraph's numbering.
            scheme = schemes.get(runs[bisect_right(run_ends, start)].get(_FLAGS, 0) >> 10 & 15, ("", 1))
            depth = paragraphs[bisect_right(paragraph_ends, start)][_DEPTH]
            blocks += paragraph.finish(numbering.next_label(depth, *scheme))
        start = end + 1
    return join_blocks(blocks, "\n")


def _read_fields(cursor: Cursor, layout: dict[int, int]) -> Fields:
    mask = cursor.number(4)
    return {bits: cursor.number(size or 4 * cursor.number(2)) for bits, size in layout.items() if mask & bits}


def _read_stretches(cursor: Cursor, length: int, layout: dict[int, int]) -> tuple[list[int], list[Fields]]:
    """Where each run, or each stretch of paragraphs, ends, and its fields. The last covers any text that is left."""
    ends, stretches = [], []
    end = 0
    while end <= length and cursor.has_more():
        end += cursor.number(4)
        ends.append(end)
        depth = cursor.number(2) if layout is _PARAGRAPH_FIELDS else 0
        stretches.append({_DEPTH: depth} | _read_fields(cursor, layout))
    return [*ends, end + length + 1], [*stretches, {_DEPTH: 0}]


def _read_schemes(cursor: Cursor) -> dict[int, tuple[str, int]]:
    """The scheme and the first number of each kind of numbered paragraph."""
    schemes: dict[int, tuple[str, int]] = {}
    while cursor.has_more():
        fields = _read_fields(cursor, _NUMBERING_FIELDS)
        _read_fields(cursor, {0x100000: 4})
        _read_fields(cursor, _LANGUAGE_FIELDS)
        start, scheme = divmod(fields.get(_SCHEME, _ARABIC_PERIOD_FROM_ONE), 1 << 16)
        name = dict(enumerate(_SCHEMES)).get(scheme, "arabicPeriod") if fields.get(_IS_NUMBERED) else ""
        schemes[len(schemes)] = (name, start)
    return schemes


def _style(run: Fields, fonts: dict[int, str]) -> Style:
    offset = run.get(_OFFSET, 0)
    script = LOWERED if offset >= 0x8000 else RAISED * bool(offset)  # The top bit is its sign.
    return Style(script, is_struck=bool(run.get(_FLAGS, 0) & 0x100), font=fonts.get(run.get(_FONT, -1), ""))
