"""Excel 97-2003 workbooks (.xls), through xlrd."""

from collections.abc import Iterator
from contextlib import suppress
from io import StringIO
from itertools import pairwise
from typing import Any

import xlrd

from nanochain.loading.formats import InputFile
from nanochain.readers.flow import LOWERED, PLAIN, RAISED, HiddenContent, Paragraph, Style
from nanochain.readers.markup import needs_password
from nanochain.readers.office.number_formats import BUILT_IN_FORMATS, format_text, format_value
from nanochain.readers.office.sheets import Area, CellFormat, Cells, Sheet, cell_comment, make_row

_SCRIPTS = {1: RAISED, 2: LOWERED}
_BOLD_WEIGHT = 600
_EXCEL_5 = 50  # Earlier versions have no fixed numbers for formats.


def read_legacy_workbook(file: InputFile) -> Iterator[Sheet]:
    """The sheets of a workbook."""
    try:
        book = xlrd.open_workbook(
            file_contents=file.data,
            formatting_info=True,
            ragged_rows=True,
            encoding_override=file.options.encoding,
            ignore_workbook_corruption=True,  # a harmless fault in the container, which many exporters have
            logfile=StringIO(),
        )
    except xlrd.XLRDError as error:
        if "encrypted" in str(error):
            raise needs_password(file) from None
        raise
    with HiddenContent(file) as hidden:
        workbook = _Workbook(book, hidden)
        for source in book.sheets():
            if not (source.visibility and hidden.leaves_out(f"sheet {source.name!r}")):
                yield workbook.sheet(source)


class _Workbook:
    def __init__(self, book: Any, hidden: HiddenContent) -> None:
        self._book = book
        self._hidden = hidden
        self._fonts = dict(enumerate(map(_font_style, book.font_list)))
        self._formats = dict(enumerate(map(self._cell_format, book.xf_list)))

    def _cell_format(self, record: Any) -> CellFormat:
        pattern = BUILT_IN_FORMATS.get(record.format_key, "General")
        is_built_in = record.format_key in BUILT_IN_FORMATS and self._book.biff_version >= _EXCEL_5
        if not is_built_in and record.format_key in self._book.format_map:
            pattern = self._book.format_map[record.format_key].format_str or "General"
        return CellFormat(pattern, self._fonts.get(record.font_index, PLAIN))

    def sheet(self, source: Any) -> Sheet:
        sheet = Sheet(source.name, self._hidden)
        sheet.rows = ((row, make_row(self._cells(source, row), self._hidden)) for row in range(source.nrows))
        sheet.merges = [Area(top, left, bottom - 1, right - 1) for top, bottom, left, right in source.merged_cells]
        sheet.hidden_columns = {column for column, settings in source.colinfo_map.items() if settings.hidden}
        rows = source.rowinfo_map.items()
        sheet.hidden_rows = {row for row, settings in rows if settings.hidden and not settings.outline_level}
        filter_range = self._book.name_and_scope_map.get(("_filterdatabase", source.number))
        if filter_range:
            sheet.has_filter = True
            with suppress(xlrd.XLRDError):  # The range's cells may have been deleted.
                sheet.header_rows = {filter_range.area2d()[1]}
        for place, note in source.cell_note_map.items():
            sheet.comments[place] = cell_comment(note.author, note.text)
        return sheet

    def _cells(self, source: Any, row: int) -> Cells:
        for column, (kind, value) in enumerate(zip(source.row_types(row), source.row_values(row), strict=True)):
            if kind in (xlrd.XL_CELL_EMPTY, xlrd.XL_CELL_BLANK):
                continue
            cell_format = self._formats.get(source.cell_xf_index(row, column)) or CellFormat()
            if kind == xlrd.XL_CELL_TEXT:
                text = self._rich_text(value, source.rich_text_runlist_map.get((row, column), []))
                text = format_text(text, cell_format.pattern)
            elif kind == xlrd.XL_CELL_BOOLEAN:
                text = str(bool(value))
            elif kind == xlrd.XL_CELL_ERROR:
                text = xlrd.error_text_from_code.get(value, "#N/A")
            else:
                text = format_value(float(value), cell_format.pattern, is_1904=bool(self._book.datemode))
            yield column, text, cell_format

    def _rich_text(self, text: str, font_changes: list[tuple[int, int]]) -> str:
        if not font_changes:
            return text
        paragraph = Paragraph(None)
        for (start, font), (end, _) in pairwise([(0, -1), *font_changes, (len(text), -1)]):
            paragraph.add(text[start:end], self._fonts.get(font, PLAIN))
        return paragraph.text()


def _font_style(font: Any) -> Style:
    script = _SCRIPTS.get(font.escapement, "")
    return Style(script, bool(font.struck_out), is_bold=font.weight >= _BOLD_WEIGHT, font=font.name)
