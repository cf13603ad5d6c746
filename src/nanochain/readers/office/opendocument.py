"""OpenDocument texts, spreadsheets and presentations (.odt, .ods and .odp)."""

import re
from collections.abc import Iterator

from nanochain.loading.input_file import InputFile
from nanochain.readers.flow import PLAIN, format_document
from nanochain.readers.hidden import HiddenContent
from nanochain.readers.markup import Element, Package, integer, is_true, local_name, needs_password
from nanochain.readers.office.opendocument_numbers import cell_value
from nanochain.readers.office.opendocument_styles import DRAW, OFFICE, PRESENTATION, SVG, TABLE, TEXT
from nanochain.readers.office.opendocument_text import TextReader, table_rows
from nanochain.readers.office.sheets import (
    MAX_COLUMNS,
    MAX_ROWS,
    Area,
    CellFormat,
    Sheet,
    format_workbook,
    make_row,
)
from nanochain.readers.office.slide_layout import Box, Shape, format_shapes, format_slide
from nanochain.readers.tables.grid import Row

_MANIFEST = "META-INF/manifest.xml"
_LENGTH = re.compile(r"(-?\d*\.?\d+)(\w*)")
_FIRST_CELL = re.compile(r"\$?'?(?P<sheet>.*?)'?\.\$?[A-Z]+\$?(?P<row>\d+):")  # as in "'My sheet'.A1:"
_MILLIMETRES = {"cm": 10, "in": 25.4, "pt": 25.4 / 72}


def read_opendocument(file: InputFile, package: Package) -> str | list[str]:
    """The text of a document or a spreadsheet, or the pages of a presentation."""
    if _MANIFEST in package and b"encryption-data" in package.read(_MANIFEST):
        raise needs_password(file)
    content = package.xml("content.xml")
    [body] = content.iterfind(f"{OFFICE}body/*")
    with HiddenContent(file) as hidden:
        reader = TextReader(package, content, hidden)
        if local_name(body) == "spreadsheet":
            return format_workbook(_sheets(body, reader, hidden), hidden)
        if local_name(body) in ("presentation", "drawing"):
            return list(_slides(body, reader, hidden))
        pages = reader.styles.roots[0].iterfind(f"{OFFICE}master-styles/{{*}}master-page")
        margins = (block for page in pages for block in reader.blocks(page))
        return format_document(reader.notes.placed_among(reader.blocks(body)), margins)


def _slides(body: Element, reader: TextReader, hidden: HiddenContent) -> Iterator[str]:
    for number, page in enumerate(body.iterfind(f"{DRAW}page"), 1):
        settings = reader.styles.settings(page.get(f"{DRAW}style-name", ""))
        if settings.get(f"{PRESENTATION}visibility") == "hidden" and hidden.leaves_out(f"slide {number}"):
            yield ""
            continue
        notes = page.iterfind(f"{PRESENTATION}notes/*[@{PRESENTATION}class='notes']")
        comments = map(reader.comment, page.iterfind("{*}annotation"))
        yield format_slide(_shapes(page, reader), "\n".join(map(reader.shape, notes)), comments)


def _shapes(parent: Element, reader: TextReader) -> Iterator[Shape]:
    for element in parent.iterchildren(f"{DRAW}*"):
        if reader.leaves_out(element):
            continue
        if element.tag != f"{DRAW}g":
            box = Box(*(_length(element.get(SVG + side, "")) for side in ("x", "y", "width", "height")))
            yield Shape(reader.shape(element), box, element.get(f"{PRESENTATION}class") == "title")
            continue
        members = list(_shapes(element, reader))
        if members:
            left = min(member.box.left for member in members)
            top = min(member.box.top for member in members)
            right = max(member.box.left + member.box.width for member in members)
            bottom = max(member.box.top + member.box.height for member in members)
            yield Shape(format_shapes(members), Box(left, top, right - left, bottom - top))


def _length(text: str) -> float:
    match = _LENGTH.match(text)
    if match is None:
        return 0
    return float(match[1]) * _MILLIMETRES.get(match[2], 1)


def _sheets(body: Element, reader: TextReader, hidden: HiddenContent) -> Iterator[Sheet]:
    for table in body.iterfind(f"{TABLE}table"):
        name = table.get(f"{TABLE}name", "")
        settings = reader.styles.settings(table.get(f"{TABLE}style-name", ""))
        if settings.get(f"{TABLE}display") == "false" and hidden.leaves_out(f"sheet {name!r}"):
            continue
        sheet = Sheet(name)
        column_styles: list[str] = []
        for column in table.iter(f"{TABLE}table-column"):
            columns = range(len(column_styles), min(len(column_styles) + _repeats(column, "columns"), MAX_COLUMNS))
            column_styles += [column.get(f"{TABLE}default-cell-style-name", "")] * len(columns)
            if column.get(f"{TABLE}visibility") == "collapse":
                sheet.hidden_columns.update(columns)
        sheet.header_rows = set(_filter_rows(body, name))
        sheet.has_filter = bool(sheet.header_rows)
        sheet.rows = list(_rows(table, sheet, reader, hidden, column_styles))
        shapes = [*table.iterfind(f"{TABLE}shapes/*"), *table.iterfind(f".//{TABLE}table-cell/{DRAW}*")]
        sheet.drawings = [reader.shape(shape) for shape in shapes]
        yield sheet


def _filter_rows(body: Element, sheet_name: str) -> Iterator[int]:
    """The first row of each of a sheet's filters. A range that was only sorted has none."""
    for area in body.iterfind(f"{TABLE}database-ranges/*"):
        start = _FIRST_CELL.match(area.get(f"{TABLE}target-range-address", ""))
        is_filter = is_true(area.get(f"{TABLE}display-filter-buttons")) or area.find(f"{TABLE}filter") is not None
        if is_filter and start and start["sheet"].replace("''", "'") == sheet_name:
            yield int(start["row"]) - 1


def _rows(
    table: Element, sheet: Sheet, reader: TextReader, hidden: HiddenContent, column_styles: list[str]
) -> Iterator[tuple[int, Row]]:
    first = 0
    for element in table_rows(table):
        numbers = range(first, min(first + _repeats(element, "rows"), MAX_ROWS))
        first = numbers.stop
        cells = list(_cells(element, numbers.start, sheet, reader, column_styles))
        if not cells:
            continue
        is_grouped = local_name(next(element.iterancestors())) == "table-row-group"
        if element.get(f"{TABLE}visibility") == "collapse" and not is_grouped:
            sheet.hidden_rows.update(numbers)
        for number in numbers:
            yield number, make_row(cells, hidden)


def _cells(
    row: Element, number: int, sheet: Sheet, reader: TextReader, column_styles: list[str]
) -> Iterator[tuple[int, str, CellFormat]]:
    """A row's cells. Each also stores the text that it shows, but there a number is rounded."""
    first = 0
    for cell in row:
        columns = range(first, min(first + _repeats(cell, "columns"), MAX_COLUMNS))
        first = columns.stop
        if not len(cell) and cell.get(f"{OFFICE}value-type") is None:
            continue
        width = integer(cell.get(f"{TABLE}number-columns-spanned"), 1)
        height = integer(cell.get(f"{TABLE}number-rows-spanned"), 1)
        if width > 1 or height > 1:
            sheet.merges.append(Area(number, columns.start, number + height - 1, columns.start + width - 1))
        for annotation in cell.iterfind(f"{OFFICE}annotation"):
            sheet.comments[number, columns.start] = reader.comment(annotation)
        shown = reader.paragraphs(cell)
        stored = cell.get(f"{OFFICE}value") or cell.get(f"{OFFICE}string-value", "")
        pattern = "General"
        if not shown and stored != "0" and cell.find(f"{TEXT}p") is not None:
            pattern = ";;;"  # It has a value, but its format shows nothing.
        own_style = cell.get(f"{TABLE}style-name") or row.get(f"{TABLE}default-cell-style-name")
        for column in columns:
            style_name = own_style or "".join(column_styles[column : column + 1])
            text = cell_value(cell, reader.styles.number_format(style_name)) or shown or stored
            yield column, text, CellFormat(pattern, reader.styles.text_style(style_name, PLAIN))


def _repeats(element: Element, what: str) -> int:
    return integer(element.get(f"{TABLE}number-{what}-repeated"), 1)
