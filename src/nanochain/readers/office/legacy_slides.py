"""PowerPoint 97-2003 decks (.ppt), as Microsoft's [MS-PPT] describes them. Each slide is a page."""

import struct
from bisect import bisect_left
from collections.abc import Iterator

from nanochain.loading.input_file import InputFile
from nanochain.readers import inline
from nanochain.readers.compound import (
    DESCRIPTION,
    GROUP,
    MISSING,
    SHAPE,
    CompoundFile,
    Cursor,
    Record,
    is_hidden_shape,
    number_at,
    records,
    shape_properties,
    utf16,
)
from nanochain.readers.hidden import HiddenContent
from nanochain.readers.markup import needs_password
from nanochain.readers.office.embedded import object_mark
from nanochain.readers.office.legacy_slide_text import NUMBERING, TEXT_HEADER, format_text
from nanochain.readers.office.slide_layout import Box, Shape, format_shapes, format_slide
from nanochain.readers.tables import format_cells
from nanochain.readers.tables.grid import Cell

# Kinds of record
_SLIDE_SETTINGS = 1007
_SLIDE_ENTRY = 1011
_SHOW_SETTINGS = 1017
_OBJECT_REFERENCE = 3009
_PLACEHOLDER = 3011
_OUTLINE_REFERENCE = 3998
_NUMBERING_HEADER = 4015
_FONT = 4023
_STRING = 4026
_OBJECT_SETTINGS = 4035
_OBJECT = 4044
_OUTLINE = 4080
_EXTENSION = 5003
_COMMENT = 12000
_TEXT_BOX = 0xF00D
_ANCHOR_IN_GROUP = 0xF00F
_ANCHOR = 0xF010

_ENCRYPTED = 0xF3D1C4DF
_TABLE_PROPERTY = 0x39F
_WORD_ART_PROPERTY = 0xC0
_TITLE_TEXT = (0, 6)
_SLIDE_NUMBER = 8
_NOTES_TEXT = 2


def read_legacy_slides(file: InputFile, streams: CompoundFile) -> list[str]:
    """The pages of a deck. A hidden slide leaves an empty page."""
    user = streams.read("Current User")
    if number_at(user, 12, 4) == _ENCRYPTED:
        raise needs_password(file)
    with HiddenContent(file) as hidden:
        return list(_Deck(streams.read("PowerPoint Document"), number_at(user, 16, 4), hidden).pages())


class _Deck:
    def __init__(self, data: bytes, last_edit: int, hidden: HiddenContent) -> None:
        self._hidden = hidden
        self._data = data
        self._offsets = _current_offsets(data, last_edit)
        self._document = self._stored(number_at(data, last_edit + 24, 4))
        self._fonts = [utf16(font.data[:64]).partition("\0")[0] for font in self._document.find_all(_FONT)]
        self._object_marks = {}  # by the object's id
        for embedded in self._document.find_all(_OBJECT):
            program = " ".join(utf16(name.data) for name in embedded.find_all(_STRING))
            self._object_marks[embedded.find(_OBJECT_SETTINGS).data[8:12]] = object_mark(program)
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
            shapes = list(self._shapes(slide.find(GROUP)))
            yield format_slide(
                shapes, self._notes(notes.get(slide.find(_SLIDE_SETTINGS).data[16:20])), _comments(slide)
            )

    def _stored(self, object_id: int) -> Record:
        return next(records(self._data, self._offsets[object_id]))

    def _entries(self, instance: int) -> list[tuple[bytes, list[list[Record]]]]:
        """The entry of each slide (instance 0) or notes page (2), with the texts that the outline holds for it."""
        entries: list[tuple[bytes, list[list[Record]]]] = []
        for outline in self._document.find_all(_OUTLINE):
            if outline.instance != instance:
                continue
            for record in outline.children():
                if record.kind == _SLIDE_ENTRY:
                    entries.append((record.data, []))
                elif record.kind == TEXT_HEADER and entries:
                    entries[-1][1].append([record])
                elif entries and entries[-1][1]:
                    entries[-1][1][-1].append(record)

        texts = {(entry[12:16], index): text for entry, outline in entries for index, text in enumerate(outline)}
        headers = _extensions(self._document, _NUMBERING_HEADER)
        for header, numbering in zip(headers, _extensions(self._document, NUMBERING), strict=False):
            texts.get((header.data[:4], header.instance), []).append(numbering)
        return entries

    def _shapes(self, group: Record) -> Iterator[Shape]:
        for child in group.children()[1:]:  # The first describes the group itself.
            frame = child
            if child.kind == GROUP:
                frame = child.find(SHAPE)
                members = list(self._shapes(child))
                if any(shape_properties(frame).get(_TABLE_PROPERTY, b"")):
                    shape = Shape(_table(members), _box(frame))
                else:
                    shape = Shape(format_shapes(members), _box(frame))
            elif child.kind == SHAPE and number_at(child.find(_PLACEHOLDER).data, 4, 1) != _SLIDE_NUMBER:
                shape = self._shape(child)
            else:
                continue
            if not (shape.text and is_hidden_shape(frame) and self._hidden.leaves_out("some shapes")):
                yield shape

    def _shape(self, shape: Record) -> Shape:
        text_records = shape.find(_TEXT_BOX).children()
        if text_records and text_records[0].kind == _OUTLINE_REFERENCE:
            text_records = dict(enumerate(self._outline)).get(number_at(text_records[0].data, 0, 4), [])
        text = format_text([*text_records, *_extensions(shape, NUMBERING)], self._fonts)
        if text:
            return Shape(text, _box(shape), number_at(text_records[0].data, 0, 4) in _TITLE_TEXT)
        mark = self._object_marks.get(shape.find(_OBJECT_REFERENCE).data)
        if mark:
            return Shape(mark, _box(shape))
        properties = shape_properties(shape)
        word_art = utf16(properties.get(_WORD_ART_PROPERTY, b""))
        return Shape(word_art or inline.picture(utf16(properties.get(DESCRIPTION, b""))), _box(shape))

    def _notes(self, entry: bytes | None) -> str:
        if entry is None:
            return ""
        boxes = self._stored(number_at(entry, 0, 4)).find_all(_TEXT_BOX)
        notes = [box for box in boxes if number_at(box.find(TEXT_HEADER).data, 0, 4) == _NOTES_TEXT]
        return "\n".join(format_text(box.children(), self._fonts) for box in notes)


def _current_offsets(data: bytes, edit: int) -> dict[int, int]:
    """Where the newest version of each object lies. Each save may append to the file, and leave the old text in it."""
    offsets: dict[int, int] = {}
    while edit:
        directory = Cursor(next(records(data, number_at(data, edit + 20, 4)), MISSING).data)
        while directory.has_more():
            count, first_id = divmod(directory.number(4), 1 << 20)
            for object_id in range(first_id, first_id + count):
                offsets.setdefault(object_id, directory.number(4))
        earlier = number_at(data, edit + 16, 4)
        if earlier >= edit:
            break
        edit = earlier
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
