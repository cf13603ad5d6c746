"""Excel workbooks (.xlsx). Rows are parsed one at a time, and only what affects the text is looked at."""

import re
from collections.abc import Iterator
from functools import lru_cache
from io import BytesIO

from lxml import etree

from nanochain.loading.formats import InputFile
from nanochain.readers import inline, markup
from nanochain.readers.flow import PLAIN, SCRIPTS_BY_NAME, HiddenContent, Paragraph, Style, join_blocks
from nanochain.readers.markup import Element, Package, attribute, integer, is_true, parse_xml
from nanochain.readers.office import drawing
from nanochain.readers.office.number_formats import BUILT_IN_FORMATS, format_stored, format_text
from nanochain.readers.office.sheets import MAX_COLUMNS, Area, CellFormat, Cells, Sheet, cell_comment, make_row
from nanochain.readers.tables.grid import Row

_S = "{http://schemas.openxmlformats.org/spreadsheetml/2006/main}"
_VALUE = f"{_S}v"
_INLINE_STRING = f"{_S}is"
_ROWS_START = re.compile(rb"<(?:\w+:)?sheetData\s*>")
_ADDRESS = re.compile(r"\$?([A-Z]{1,3})\$?(\d+)")
_ESCAPE = re.compile(r"_x([0-9A-Fa-f]{4})_")
# Excel spells these out in its own currency. A script that writes only the number means the standard's dollars.
_DOLLAR_FORMATS = dict.fromkeys([5, 6, 7, 8, 42, 44], "$0")


def read_workbook(file: InputFile, package: Package, part: str) -> Iterator[Sheet]:
    """The sheets of the workbook whose main part is `part`."""
    with HiddenContent(file) as hidden:
        workbook = _Workbook(package, part, hidden)
        yield from workbook.sheets()
    if workbook.has_uncalculated_formulas:
        file.report(f"{file.name} has formulas with no saved result, which are left out. Open it and save it again.")


class _Workbook:
    def __init__(self, package: Package, part: str, hidden: HiddenContent) -> None:
        self.has_uncalculated_formulas = False
        self._package = package
        self._part = part
        self._hidden = hidden
        self._root = package.xml(part)
        self._is_1904 = is_true(attribute(self._root, f"{_S}workbookPr", "date1904"))
        self._formats = _cell_formats(package.linked_xml(part, "styles"))
        self._strings = [_rich_text(item) for item in package.linked_xml(part, "sharedStrings").iterfind(f"{_S}si")]

    def sheets(self) -> Iterator[Sheet]:
        links = self._package.links(self._part)
        for tab in self._root.iter(f"{_S}sheet"):
            name = tab.get("name", "")
            link = links.get(tab.get(f"{markup.RELATIONSHIP}id", ""))
            is_hidden = tab.get("state") in ("hidden", "veryHidden")
            if link and not (is_hidden and self._hidden.leaves_out(f"sheet {name!r}")):
                yield self._sheet(name, link.path)

    def _sheet(self, name: str, part: str) -> Sheet:
        data = self._package.markup(part)
        settings = parse_xml(_without_rows(data))
        sheet = Sheet(name, self._hidden, comments=self._comments(part), drawings=list(self._drawings(part)))
        sheet.merges = [_area(merge.get("ref", "")) for merge in settings.iter(f"{_S}mergeCell")]
        for columns in settings.iter(f"{_S}col"):
            if is_true(columns.get("hidden")) or columns.get("width") == "0":
                last = min(integer(columns.get("max")), MAX_COLUMNS)
                sheet.hidden_columns.update(range(integer(columns.get("min"), 1) - 1, last))

        tables = [self._package.xml(path) for path in self._package.linked(part, "table")]
        tables += settings.findall(f"{_S}autoFilter")
        sheet.header_rows = {_area(table.get("ref", "")).top for table in tables if table.get("headerRowCount") != "0"}
        sheet.has_filter = bool(tables) or is_true(attribute(settings, f"{_S}sheetPr", "filterMode"))
        sheet.rows = self._rows(data, sheet)
        return sheet

    def _rows(self, data: bytes, sheet: Sheet) -> Iterator[tuple[int, Row]]:
        number = -1
        for _, element in etree.iterparse(BytesIO(data), tag=f"{_S}row", resolve_entities=False):
            number = integer(element.get("r"), number + 2) - 1
            if is_true(element.get("hidden")) and not integer(element.get("outlineLevel")):
                sheet.hidden_rows.add(number)
            yield number, make_row(self._cells(element), self._hidden)
            element.clear()

    def _cells(self, row: Element) -> Cells:
        column = -1
        for cell in row:
            address = cell.get("r")
            column = _column_number(address.rstrip("0123456789")) if address else column + 1
            if len(cell):
                cell_format = self._formats.get(cell.get("s", "0")) or CellFormat()
                yield column, self._value(cell, cell_format.pattern), cell_format

    def _value(self, cell: Element, pattern: str) -> str:
        kind = cell.get("t", "n")
        value = None
        for child in cell:
            if child.tag == _VALUE:
                value = child.text
            elif child.tag == _INLINE_STRING:
                return format_text(_rich_text(child), pattern)
        if not value:
            # Scripts write formulas without results. A formula whose result is an empty text has the type "str".
            self.has_uncalculated_formulas |= kind != "str" and cell.find(f"{_S}f") is not None
            return ""
        if kind == "s":
            return format_text(self._strings[int(value)], pattern)
        if kind == "b":
            return str(is_true(value))
        if kind in ("n", "d"):
            return format_stored(value, pattern, is_1904=self._is_1904)
        return value

    def _comments(self, part: str) -> dict[tuple[int, int], str]:
        comments = {}
        notes = self._package.linked_xml(part, "comments")
        authors = [author.text or "" for author in notes.iter(f"{_S}author")]
        for note in notes.iter(f"{_S}comment"):
            author = dict(enumerate(authors)).get(integer(note.get("authorId")), "")
            text = "".join(map(_rich_text, note.iterfind(f"{_S}text")))
            comments[_area(note.get("ref", ""))[:2]] = cell_comment(author, text)

        # Excel also saves each thread as a note, for its older versions. The thread replaces that note.
        threads: dict[tuple[int, int], list[str]] = {}
        people = {person.get("id"): person for person in self._package.linked_xml(self._part, "person")}
        for reply in self._package.linked_xml(part, "threadedComment").iterfind("{*}threadedComment"):
            author = attribute(people.get(reply.get("personId")), ".", "displayName")
            thread = threads.setdefault(_area(reply.get("ref", ""))[:2], [])
            thread.append(inline.comment(author, reply.findtext("{*}text", "")))
        return comments | {place: "\n".join(thread) for place, thread in threads.items()}

    def _drawings(self, sheet_part: str) -> Iterator[str]:
        """Text boxes, charts, pictures and tick boxes."""
        for part in self._package.linked(sheet_part, "drawing"):
            for shape in self._package.xml(part).iter("{*}sp", "{*}pic", "{*}graphicFrame"):
                properties = shape.find("*/{*}cNvPr")
                # A form control has a hidden shape here, and is read from its older markup below.
                if list(shape.iterancestors(markup.FALLBACK)) or shape.find(".//{*}compatExt") is not None:
                    continue
                texts = [drawing.description(properties), drawing.graphic(shape, self._package, part)]
                texts += [join_blocks(drawing.paragraphs(shape), "\n")]
                is_hidden = is_true(attribute(properties, ".", "hidden"))
                if any(texts) and not (is_hidden and self._hidden.leaves_out("some shapes")):
                    yield from texts
        for part in self._package.linked(sheet_part, "vmlDrawing"):
            for shape in parse_xml(self._package.read(part), recover=True).iter("{*}shape"):
                if attribute(shape, "{*}ClientData", "ObjectType") in ("Checkbox", "Radio"):
                    box = inline.tick_box(shape.findtext("{*}ClientData/{*}Checked", "0").strip() != "0")
                    yield " ".join([box, *"".join(map(markup.all_text, shape.iterfind("{*}textbox"))).split()])


def _without_rows(data: bytes) -> bytes:
    """A sheet's settings. Merged cells and filters come after the rows, but are needed before them."""
    start = _ROWS_START.search(data)
    if start is None:
        return data
    return data[: start.end()] + data[data.rfind(b"</", 0, data.rfind(b"sheetData>")) :]


def _cell_formats(styles: Element) -> dict[str, CellFormat]:
    patterns = BUILT_IN_FORMATS | _DOLLAR_FORMATS
    for pattern in styles.iterfind(f"{_S}numFmts/{_S}numFmt"):
        patterns[integer(pattern.get("numFmtId"))] = pattern.get("formatCode") or "General"
    fonts = dict(enumerate(map(_font_style, styles.iterfind(f"{_S}fonts/{_S}font"))))
    formats = {}
    for number, cell_format in enumerate(styles.iterfind(f"{_S}cellXfs/{_S}xf")):
        pattern_code = patterns.get(integer(cell_format.get("numFmtId")), "General")
        formats[str(number)] = CellFormat(pattern_code, fonts.get(integer(cell_format.get("fontId")), PLAIN))
    return formats


def _font_style(font: Element) -> Style:
    settings = {str(setting.tag).removeprefix(_S): setting.get("val", "1") for setting in font}
    return Style(
        script=SCRIPTS_BY_NAME.get(settings.get("vertAlign", ""), ""),
        is_struck=is_true(settings.get("strike")),
        is_bold=is_true(settings.get("b")),
        font=settings.get("name") or settings.get("rFont", ""),
    )


def _rich_text(item: Element) -> str:
    """The text of a string, which is plain or in runs. Its pronunciation guide is left out."""
    if len(item) == 1 and item[0].tag == f"{_S}t":
        text = item[0].text or ""
    else:
        paragraph = Paragraph(None)
        paragraph.add(item.findtext(f"{_S}t") or "")
        for run in item.iterfind(f"{_S}r"):
            font = run.find(f"{_S}rPr")
            paragraph.add(run.findtext(f"{_S}t") or "", PLAIN if font is None else _font_style(font))
        text = paragraph.text()
    if "_x" in text:
        return _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), text)
    return text


@lru_cache(maxsize=MAX_COLUMNS)
def _column_number(letters: str) -> int:
    number = 0
    for letter in letters.strip("$").upper()[:3]:
        number = 26 * number + ord(letter) - ord("A") + 1
    return number - 1


def _area(reference: str) -> Area:
    """The cells of a reference such as "B2:D5" or "B2"."""
    corners = [(int(row) - 1, _column_number(letters)) for letters, row in _ADDRESS.findall(reference)] or [(0, 0)]
    return Area(*corners[0], *corners[-1])
