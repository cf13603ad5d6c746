"""Word 97-2003 documents (.doc). Tracked changes read as accepted."""

import re
import struct
from collections.abc import Iterator
from itertools import pairwise

from nanochain.errors import InputError
from nanochain.loading.input_file import InputFile
from nanochain.readers import inline
from nanochain.readers.compound import (
    DESCRIPTION,
    MISSING,
    CompoundFile,
    Cursor,
    is_hidden_shape,
    number_at,
    records,
    shape_properties,
    utf16,
)
from nanochain.readers.flow import (
    LOWERED,
    RAISED,
    Block,
    Notes,
    Paragraph,
    Style,
    format_document,
    lineage,
    script_of_offset,
)
from nanochain.readers.hidden import HiddenContent
from nanochain.readers.markup import needs_password
from nanochain.readers.numbering import ListCounter
from nanochain.readers.office.embedded import EQUATION
from nanochain.readers.office.legacy_word_parts import (
    FONT,
    ROW_LAYOUT,
    Part,
    Properties,
    WordFile,
    parse_properties,
    parse_table,
    shape_id,
)
from nanochain.readers.office.word_fields import Fields, form_value
from nanochain.readers.office.word_stream import BlockStream, CellLayout
from nanochain.readers.symbols import from_symbol_font

# Properties of runs
_DELETED = 0x0800
_HAS_FORM_DATA = 0x0806
_BOLD = 0x0835
_STRUCK = 0x0837
_HIDDEN = 0x083C
_SCRIPT = 0x2A48
_DOUBLE_STRUCK = 0x2A53
_OFFSET = 0x4845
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
_TITLE_STYLE = 62
_PARAGRAPH_MARK = re.compile("[\r\x07\x0c]")
_TOKEN = re.compile("[\x00-\x1f]|[^\x00-\x1f]+")
_SIGNS = {"\t": "\t", "\x0b": "\n", "\x0c": "\n", "\x0e": "\n", "\x1e": "-"}
_NOTE_PARTS = {"footnote": Part.FOOTNOTE_MARKS, "endnote": Part.ENDNOTE_MARKS, "comment": Part.COMMENT_MARKS}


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

    def read(self) -> str:
        """The body, with each note after its paragraph, then the text boxes, headers and footers."""
        blocks = self._blocks(self._stories["body"], self._notes)
        blocks += self._text_boxes("text box", Part.TEXT_BOXES, "body", Part.ANCHORS)
        margins = self._blocks(self._stories["header"])
        margins += self._text_boxes("header text box", Part.HEADER_TEXT_BOXES, "header", Part.HEADER_ANCHORS)
        return format_document(blocks, margins)

    def _text_boxes(self, story: str, boxes: Part, anchor_story: str, anchors: Part) -> list[Block]:
        """The blocks of the text boxes that are shown, in the order of their anchors."""
        if not self._stories[story]:
            return []
        shapes = self._source.shapes()
        positions, entries = parse_table(self._source.part(anchors), 26)
        anchor_of = {number_at(entry, 0, 4): position for position, entry in zip(positions, entries, strict=False)}
        bounds, entries = parse_table(self._source.part(boxes), 22)
        shown = []
        for (start, end), entry in zip(pairwise(bounds), entries[:-1], strict=False):  # The last is a spare.
            if number_at(entry, 8, 2):
                continue  # what is left of a deleted box (fReusable)
            chain = shapes.get(number_at(entry, 14, 4), [MISSING])
            anchor = anchor_of.get(shape_id(chain[0]))
            properties = {}
            if anchor is not None:
                properties = self._properties_at(self._stories[anchor_story].start + anchor)
            is_hidden = _value(properties, _HIDDEN) or any(map(is_hidden_shape, chain))
            if _value(properties, _DELETED) or (is_hidden and self._hidden.leaves_out("some shapes")):
                continue
            shown.append((anchor or 0, start, end))
        return [block for _, start, end in sorted(shown) for block in self._blocks(self._stories[story][start:end])]

    def _properties_at(self, position: int) -> Properties:
        """The properties of one character."""
        style_id, _ = self._source.paragraph_at(position)
        return self._run_properties(self._source.run_at(position)[1], self._inherited(style_id))

    def _find_references(self) -> dict[int, tuple[str, range, str]]:
        """The kind, the text and the author of the note that each position refers to."""
        names = Cursor(self._source.part(Part.AUTHORS))
        authors: dict[int, str] = {}
        while names.has_more():
            authors[len(authors)] = names.text()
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
            mark_properties = self._run_properties(self._source.run_at(mark.start())[1], inherited)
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
        for style in reversed(lineage(self._source.styles, style_id, lambda style: style.base)):
            properties = _overlay(properties, style.properties)
        return properties

    def _run_properties(self, stored: bytes, inherited: Properties) -> Properties:
        own = parse_properties(stored)
        if _CHARACTER_STYLE in own:
            inherited = inherited | self._inherited(_value(own, _CHARACTER_STYLE))
        return _overlay(inherited, own)

    def _prefix(self, style_id: int, properties: Properties) -> str:
        label = ""
        instance = self._source.lists.get(abs(_value(properties, _LIST, signed=True)))
        if instance:
            depth = _value(properties, _LIST_DEPTH)
            if depth in instance.restarts:
                self._counter.restart(instance.list_id, depth, instance.restarts.pop(depth))
            label = self._counter.next_label(instance.list_id, instance.levels, depth)
        style = self._source.styles.get(style_id)
        if style and style.built_in == _TITLE_STYLE:
            return inline.heading(1) + label
        if style and 1 <= style.built_in <= 9:
            return inline.heading(style.built_in) + label
        if _OUTLINE_LEVEL in properties and _value(properties, _OUTLINE_LEVEL) < 9:
            return inline.heading(_value(properties, _OUTLINE_LEVEL) + 1) + label
        return label

    def _add_runs(self, span: range, paragraph: Paragraph, inherited: Properties) -> None:
        position = span.start
        while position < span.stop:
            end, stored = self._source.run_at(position)
            properties = self._run_properties(stored, inherited)
            if not _value(properties, _DELETED):
                style = self._style(properties)
                for token in _TOKEN.finditer(self._source.text, position, min(end, span.stop)):
                    self._add_token(token, paragraph, style, properties)
            position = end

    def _style(self, properties: Properties) -> Style:
        script = {1: RAISED, 2: LOWERED}.get(_value(properties, _SCRIPT))
        return Style(
            script=script or script_of_offset(_value(properties, _OFFSET, signed=True)),
            is_struck=bool(_value(properties, _STRUCK) or _value(properties, _DOUBLE_STRUCK)),
            is_hidden=bool(_value(properties, _HIDDEN)),
            is_bold=bool(_value(properties, _BOLD)),
            font=self._source.fonts.get(_value(properties, FONT), ""),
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
            sign = from_symbol_font(chr(code), self._source.fonts.get(font, ""))
            paragraph.add(self._fields.shown(sign * len(text)), style._replace(font=""))
        elif text >= " " or text in _SIGNS:
            paragraph.add(self._fields.shown(_SIGNS.get(text, text)), style)
        elif text == "\x13":
            self._fields.begin()
        elif text == "\x14":
            if self._source.is_equation(_value(properties, _DATA_OFFSET)):
                self._fields.set_form_value(EQUATION)  # LibreOffice leaves the program's name out of the field.
            self._fields.separate()
        elif text == "\x15":
            paragraph.add(self._fields.end(), Style(is_hidden=style.is_hidden))
        elif text == "\x01" and _DATA_OFFSET in properties:
            start = _value(properties, _DATA_OFFSET) + 68  # after the header of a picture
            if _value(properties, _HAS_FORM_DATA):
                self._fields.set_form_value(_form_value(Cursor(self._source.data, start)))
            elif paragraph.shows(style):
                shape = next(records(self._source.data, start), MISSING)
                paragraph.add_apart(inline.picture(utf16(shape_properties(shape).get(DESCRIPTION, b""))))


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
    cursor = Cursor(properties.get(ROW_LAYOUT, b""))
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
    return form_value(flags & 3, flags >> 2 & 31, default, _choices(cursor))


def _choices(cursor: Cursor) -> Iterator[str]:
    for _ in range(5):  # the field's format, two texts for help and two macros
        cursor.take(2 * cursor.number(2) + 2)
    for _ in range(number_at(cursor.take(6), 2, 2)):
        yield cursor.text()
