"""The XML spreadsheets of Excel 2003, which business programs still export under the name .xls."""

from collections.abc import Iterator

from nanochain.loading.formats import InputFile
from nanochain.readers.flow import HiddenContent, Style
from nanochain.readers.markup import Element, all_text, attribute, integer, is_true, parse_xml
from nanochain.readers.office.number_formats import format_stored, format_text
from nanochain.readers.office.sheets import MAX_COLUMNS, Area, CellFormat, Sheet, cell_comment, make_row
from nanochain.readers.xml_data import prose

_S = "{urn:schemas-microsoft-com:office:spreadsheet}"


def read_xml_workbook(file: InputFile) -> Iterator[Sheet]:
    """The sheets of a workbook."""
    root = parse_xml(file.data.lstrip())
    formats = {style.get(f"{_S}ID"): _cell_format(style) for style in root.iter(f"{_S}Style")}
    with HiddenContent(file) as hidden:
        for element in root.iter(f"{_S}Worksheet"):
            name = element.get(f"{_S}Name", "")
            is_hidden = "Hidden" in element.findtext("{*}WorksheetOptions/{*}Visible", "")
            if not (is_hidden and hidden.leaves_out(f"sheet {name!r}")):
                yield _sheet(name, element, formats, hidden)


def _cell_format(style: Element) -> CellFormat:
    pattern = attribute(style, f"{_S}NumberFormat", f"{_S}Format", "General")
    if pattern.replace(" ", "").isalpha():  # a name such as "Fixed"
        pattern = {"Percent": "0%", "Euro Currency": "€0"}.get(pattern, "General")
    is_struck = is_true(attribute(style, f"{_S}Font", f"{_S}StrikeThrough"))
    return CellFormat(pattern, Style(is_struck=is_struck, is_bold=is_true(attribute(style, f"{_S}Font", f"{_S}Bold"))))


def _sheet(name: str, element: Element, formats: dict[str | None, CellFormat], hidden: HiddenContent) -> Sheet:
    sheet = Sheet(name, hidden)
    for first, last, column in _positions(element, "Table/{*}Column", "Span"):
        if is_true(column.get(f"{_S}Hidden")):
            sheet.hidden_columns.update(range(first, min(last + 1, MAX_COLUMNS)))
    for area in element.iterfind("{*}AutoFilter"):
        sheet.has_filter = True
        first_row = area.get("{urn:schemas-microsoft-com:office:excel}Range", "").partition("C")[0]  # as in "R1C1:R9C3"
        sheet.header_rows.add(integer(first_row.removeprefix("R")) - 1)
    rows = []
    for number, _, row in _positions(element, "Table/{*}Row", "Span"):
        if is_true(row.get(f"{_S}Hidden")):
            sheet.hidden_rows.add(number)
        cells = []
        for left, right, cell in _positions(row, "Cell", "MergeAcross"):
            bottom = number + integer(cell.get(f"{_S}MergeDown"))
            if right > left or bottom > number:
                sheet.merges.append(Area(number, left, bottom, right))
            cell_format = formats.get(cell.get(f"{_S}StyleID"), CellFormat())
            for data in cell.iterfind(f"{_S}Data"):
                cells.append((left, _value(data, cell_format.pattern), cell_format))
            for comment in cell.iterfind(f"{_S}Comment"):
                sheet.comments[number, left] = cell_comment(comment.get(f"{_S}Author", ""), all_text(comment).strip())
        rows.append((number, make_row(cells, hidden)))
    sheet.rows = rows
    return sheet


def _value(data: Element, pattern: str) -> str:
    kind = data.get(f"{_S}Type")
    if kind == "Boolean":
        return str(is_true(data.text))
    if kind in ("Number", "DateTime"):
        return format_stored(all_text(data), pattern).removeprefix("1899-12-31 ")  # the day of a time without a date
    return format_text(prose(data, gap=""), pattern)


def _positions(parent: Element, path: str, span: str) -> Iterator[tuple[int, int, Element]]:
    """The first and last position of each element. It follows the one before, unless it has an index."""
    last = -1
    for element in parent.iterfind(_S + path):
        first = integer(element.get(f"{_S}Index"), last + 2) - 1
        last = first + integer(element.get(_S + span))
        yield first, last, element
