from datetime import date, datetime
from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile

import docx
import openpyxl
import pptx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE

from nanochain import InputError, NanochainWarning, load_documents


def saved(file):
    file.save(buffer := BytesIO())
    return buffer.getvalue()


def test_word_keeps_its_structure_and_order(text_of):
    document = docx.Document()
    document.add_heading("Guide", 0)
    document.add_heading("Prices", 2)
    table = document.add_table(3, 2)
    table.cell(0, 0).merge(table.cell(0, 1)).text = "Both"
    table.cell(1, 0).merge(table.cell(2, 0)).text = "Bell"
    table.cell(1, 1).text = "4\nbrass"
    table.cell(2, 1).add_table(1, 1).cell(0, 0).text = "nested"
    point = document.add_paragraph("A\tpoint", style="List Bullet")
    document.add_comment(point.runs, "Check this")
    document.sections[0].header.paragraphs[0].text = "Draft"
    assert text_of("a.docx", saved(document)) == (
        "# Guide\n\n## Prices\n\nBoth\nBell | 4 brass\nBell | nested\n\n- A\tpoint\n\nComment: Check this\n\nDraft"
    )


def test_word_revisions_controls_and_text_boxes(text_of):
    box = "<w:txbxContent><w:p><w:r><w:t>Boxed</w:t></w:r></w:p></w:txbxContent>"
    control = f"""<w:sdt {nsdecls("w")} xmlns:mc="http://schemas.openxmlformats.org/markup-compatibility/2006">
        <w:sdtContent><w:p><w:pPr><w:outlineLvl w:val="1"/></w:pPr>
        <w:del><w:r><w:delText>old</w:delText></w:r></w:del><w:ins><w:r><w:t>new</w:t></w:r></w:ins>
        <w:hyperlink><w:r><w:noBreakHyphen/><w:t>link</w:t></w:r></w:hyperlink>
        <w:r><mc:AlternateContent><mc:Choice>{box}</mc:Choice><mc:Fallback>{box}</mc:Fallback></mc:AlternateContent>
        </w:r></w:p></w:sdtContent></w:sdt>"""
    document = docx.Document()
    document.element.body.insert(0, parse_xml(control))
    assert text_of("a.docx", saved(document)) == "## new-link\nBoxed"


def test_each_slide_is_a_page(write):
    deck = pptx.Presentation()
    first, second = deck.slides.add_slide(deck.slide_layouts[1]), deck.slides.add_slide(deck.slide_layouts[6])
    first.shapes.title.text, first.placeholders[1].text = "Plan", "one\vtwo"
    first.notes_slide.notes_text_frame.text = "Smile"
    second.shapes.add_group_shape().shapes.add_textbox(0, 0, 9, 9).text = "Grouped"
    table = second.shapes.add_table(1, 2, 0, 0, 9, 9).table
    table.cell(0, 0).text, table.cell(0, 1).text = "a", "b"
    figures = CategoryChartData()
    figures.categories = ["May", "June"]
    figures.add_series("Sales", [5, 6])
    second.shapes.add_chart(XL_CHART_TYPE.LINE, 0, 0, 9, 9, figures)
    second.shapes.add_connector(1, 0, 0, 9, 9)
    [document] = load_documents(write("a.pptx", saved(deck)))
    assert document.text == "# Plan\n\none\ntwo\n\nNotes: Smile\n\nGrouped\n\na | b\n\nSales | May: 5 | June: 6"
    assert document.page_at(document.text.index("Grouped")) == 2


def test_sheets_have_headings_and_labelled_rows(text_of):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("Stock")
    for row in (["Spring count"], [], ["Item", "Left", "Sold"], ["Bell", 0, True], ["Pump", None, False]):
        sheet.append(row)
    assert text_of("a.xlsx", saved(book)) == (
        "# Stock\n\nSpring count\nItem | Left | Sold\nItem: Bell | Left: 0 | Sold: True\nItem: Pump | Sold: False"
    )


@pytest.mark.parametrize(
    ("value", "pattern", "shown"),
    [
        (0.075, "0%", "7.5%"),
        (5, '0"%"', "5%"),
        (0.1 + 0.2, "General", "0.3"),
        (1234.5, '"$"#,##0', "$1234.5"),
        (3, "[$€-407]0.00", "€3"),
        (3, "[$-407]0.00", "3"),
        (501, "00000", "00501"),
        (date(2024, 2, 1), "dd/mm/yy", "2024-02-01"),
        (datetime(2024, 2, 1, 9, 30), "dd/mm/yy hh:mm", "2024-02-01 09:30:00"),
    ],
)
def test_a_cell_keeps_its_meaning(text_of, value, pattern, shown):
    book = openpyxl.Workbook()
    book.active.cell(1, 1, value).number_format = pattern
    assert text_of("a.xlsx", saved(book)) == f"# Sheet\n\n{shown}"


def test_a_formula_without_a_result_is_reported(text_of):
    book = openpyxl.Workbook()
    book.active.append([2, "=A1*2"])
    with pytest.warns(NanochainWarning, match=r"a\.xlsx has formulas with no saved result"):
        assert text_of("a.xlsx", saved(book)) == "# Sheet\n\n2"


@pytest.mark.limit
@pytest.mark.parametrize(("part", "size"), [("word/document.xml", 3 * 10**8), ("media/a.png", 2 * 10**9)])
@pytest.mark.parametrize("name", ["a.docx", "a.pptx", "a.xlsx"])
def test_an_archive_that_unpacks_too_far_is_refused(text_of, name, part, size):
    with ZipFile(buffer := BytesIO(), "w", ZIP_DEFLATED) as archive:
        archive.writestr(part, "")
        archive.getinfo(part).file_size = size
    with pytest.raises(InputError, match=f"{name} unpacks to over the limit"):
        text_of(name, buffer.getvalue())
