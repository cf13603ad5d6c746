"""The XML spreadsheets of Excel 2003, which business programs still export under the name .xls."""

from nanochain.text.readers import InputFile
from nanochain.text.readers.flow import Style
from nanochain.text.readers.hidden import HiddenContent
from nanochain.text.readers.markup import Element, all_text, attribute, integer, is_true, parse_xml
from nanochain.text.readers.office.number_formats import format_stored
from nanochain.text.readers.office.sheets import MAX_COLUMNS, Area, CellFormat, Sheet, format_workbook, make_row

_S = "{urn:schemas-microsoft-com:office:spreadsheet}"


def read_xml_workbook(file: InputFile) -> str:
    """The text of a workbook."""
    root = parse_xml(file.data.lstrip())
    formats = {style.get(f"{_S}ID"): _cell_format(style) for style in root.iter(f"{_S}Style")}
    with HiddenContent(file) as hidden:
        sheets = []
        for element in root.iter(f"{_S}Worksheet"):
            name = element.get(f"{_S}Name", "")
            is_hidden = "Hidden" in element.findtext("{*}WorksheetOptions/{*}Visible", "")
            if not (is_hidden and hidden.leaves_out(f"sheet {name!r}")):
                sheets.append(_sheet(name, element, formats, hidden))
        return format_workbook(sheets, hidden)


def _cell_format(style: Element) -> CellFormat:
    pattern = attribute(style, f"{_S}NumberFormat", f"{_S}Format", "General")
    if pattern.replace(" ", "").isalpha():  # a name such as "Fixed"
        pattern = {"Percent": "0%", "Euro Currency": "€0"}.get(pattern, "General")
    is_struck = is_true(attribute(style, f"{_S}Font", f"{_S}StrikeThrough"))
    return CellFormat(pattern, Style(is_struck=is_struck, is_bold=is_true(attribute(style, f"{_S}Font", f"{_S}Bold"))))


def _sheet(name: str, element: Element, formats: dict[str | None, CellFormat], hidden: HiddenContent) -> Sheet:
    sheet = Sheet(name)
    for first, last, column in _positions(element, "Table/{*}Column", "Span"):
        if is_true(column.get(f"{_S}Hidden")):
            sheet.hidden_columns.update(range(first, min(last + 1, MAX_COLUMNS)))
    rows = []
    for number, _, row in _positions(element, "Table/{*}Row", "Span"):
        cells = []
        for left, right, cell in _positions(row, "Cell", "MergeAcross"):
            bottom = number + integer(cell.get(f"{_S}MergeDown"))
            if right > left or bottom > number:
                sheet.merges.append(Area(number, left, bottom, right))
            cell_format = formats.get(cell.get(f"{_S}StyleID"), CellFormat())
            for data in cell.iterfind(f"{_S}Data"):
                text = all_text(data)
                if data.get(f"{_S}Type") in ("Number", "DateTime"):
                    text = format_stored(text, cell_format.pattern)
                cells.append((left, text, cell_format))
        rows.append((number, make_row(cells, hidden)))
    sheet.rows = rows
    return sheet


def _positions(parent: Element, path: str, span: str) -> list[tuple[int, int, Element]]:
    """The first and last position of each element. It follows the one before, unless it has an index."""
    found = []
    last = -1
    for element in parent.iterfind(_S + path):
        first = integer(element.get(f"{_S}Index"), last + 2) - 1
        last = first + integer(element.get(_S + span))
        found.append((first, last, element))
    return found
