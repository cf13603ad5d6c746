import re
from datetime import date, datetime
from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile

import docx
import openpyxl
import pptx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from openpyxl.chart import BarChart
from openpyxl.styles import Font
from pptx.chart.data import CategoryChartData
from pptx.enum.chart import XL_CHART_TYPE
from pptx.enum.shapes import PROG_ID

from nanochain import InputError, NanochainWarning, load_documents
from tests.readers.compound_files import compound_file
from tests.readers.office_samples import add_box, add_paragraph, picture, run, sample, saved, unzipped, zipped

pytestmark = pytest.mark.usefixtures("in_process")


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
        (12, "[$R$-416] #,##0.00", "R$ 12"),
        (7, "[$CHF-807] 0", "CHF 7"),
        (2.5, r"0.0\ \k\g", "2.5 kg"),
        (-5, '"£"0;[Red]("£"0)', "-£5"),
        (-5, '0" CR";0" DR"', "5 DR"),
        (2_500_000, '0.0,," m"', "2.5 m"),
        (1.5, "[h]:mm", "36:00:00"),
        (5551234, "000-0000", "555-1234"),
        (0, '_("$"* #,##0_);_("$"* (#,##0);_("$"* "-"??_);_(@_)', "$0"),
        (5, '"$"#,##0_);("$"#,##0)', "$5"),
        ("12", '"INV-"@', "INV-12"),
        (0, '"Yes";;"No"', "No"),
        (2500, '[>=1000]0.0," t";0" kg"', "2.5 t"),
        (25, '[>=1000]0.0," t";0" kg"', "25 kg"),
        (date(2024, 2, 1), "mmm-yy", "2024-02"),
        (501, "00000", "00501"),
        (date(2024, 2, 1), "dd/mm/yy", "2024-02-01"),
        (date(2024, 2, 1), "aaa", "2024-02-01"),
        (date(2024, 2, 5), "[$-411]ggge", "2024-02-05"),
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


def edited(data, part, old, new):
    parts = unzipped(data)
    assert old in parts[part]
    parts[part] = parts[part].replace(old, new)
    return zipped(parts)


@pytest.mark.parametrize("extension", ["docx", "pptx", "xlsx"])
def test_strict_open_xml_reads_as_the_ordinary_kind(text_of, extension):
    ordinary = re.compile(rb"http://schemas.openxmlformats.org/(\w+ml|officeDocument)/2006/")
    parts = unzipped(sample(extension))
    strict = zipped({name: ordinary.sub(rb"http://purl.oclc.org/ooxml/\1/", part) for name, part in parts.items()})
    name = f"a.{extension}"
    assert text_of(name, strict, hidden=True) == text_of(name, sample(extension), hidden=True)


@pytest.mark.parametrize(
    ("extension", "part", "old", "new"),
    [
        ("docx", "word/_rels/document.xml.rels", b"media/image1.png", b"../NULL"),
        ("docx", "word/_rels/document.xml.rels", b"media/image1.png", b"#top"),
        ("docx", "word/_rels/document.xml.rels", b"media/image1.png", b"http://[a b]/?c&amp;d"),
        ("pptx", "ppt/slides/_rels/slide3.xml.rels", b"image1.png", b"gone.png"),
        ("xlsx", "xl/workbook.xml", b"<workbookView ", b'<workbookView madeUp="1" '),
        ("xlsx", "xl/worksheets/sheet1.xml", b'<c r="A1"', b'<c r="A1" s="999"'),
        ("xlsx", "xl/styles.xml", b"<patternFill/>", b'<madeUp colour="none"/>'),
        ("xlsx", "xl/styles.xml", b'<family val="2"/>', b'<family val="99"/>'),
    ],
)
def test_a_harmless_fault_changes_nothing(text_of, extension, part, old, new):
    name = f"a.{extension}"
    faulty = edited(sample(extension), part, old, new)
    assert text_of(name, faulty, hidden=True) == text_of(name, sample(extension), hidden=True)


def test_a_fraction_typed_with_raised_and_lowered_digits(text_of):
    document = docx.Document()
    up, down = '<w:vertAlign w:val="superscript"/>', '<w:vertAlign w:val="subscript"/>'
    add_paragraph(document, run("Take 1") + run("1", up) + run("/") + run("2", down) + run(" on the 1") + run("st", up))
    assert text_of("a.docx", saved(document)) == "Take 1 1/2 on the 1st"


def test_a_form_with_bold_captions_has_no_header(text_of):
    book = openpyxl.Workbook()
    for row in [["Name", "Ann"], ["Age", 34], ["Height", 170]]:
        book.active.append(row)
        book.active.cell(book.active.max_row, 1).font = Font(bold=True)
    assert text_of("a.xlsx", saved(book)) == "# Sheet\n\nName | Ann\nAge | 34\nHeight | 170"


def test_a_bullet_in_a_cell_is_no_minus(text_of):
    document = docx.Document()
    name, value = document.add_table(1, 2).rows[0].cells
    name.text, value.text = "Change", "5"
    value.paragraphs[0].style = "List Bullet"
    assert text_of("a.docx", saved(document)) == "Change | 5"


def test_an_embedded_worksheet_is_reported(text_of):
    deck = pptx.Presentation()
    shapes = deck.slides.add_slide(deck.slide_layouts[6]).shapes
    shapes.add_ole_object(BytesIO(sample("xlsx")), PROG_ID.XLSX, 0, 0)
    with pytest.warns(NanochainWarning, match=r"a\.pptx has embedded objects"):
        assert text_of("a.pptx", saved(deck)) == "[unread object]"


EXCEL_2003 = """<?xml version="1.0"?>
<Workbook xmlns="urn:schemas-microsoft-com:office:spreadsheet" xmlns:ss="urn:schemas-microsoft-com:office:spreadsheet">
<Styles><Style ss:ID="a"><NumberFormat ss:Format="Percent"/></Style></Styles>
<Worksheet ss:Name="Rates"><Table>
<Row><Cell><Data>Item</Data></Cell><Cell><Data>Note</Data></Cell><Cell><Data>Tax</Data></Cell></Row>
<Row><Cell><Data>Bell</Data></Cell><Cell ss:Index="3" ss:StyleID="a"><Data ss:Type="Number">0.2</Data></Cell></Row>
</Table></Worksheet></Workbook>"""


@pytest.mark.parametrize(
    "content",
    [EXCEL_2003, "Item\tNote\tTax\nBell\t\t20%", "<table><tr><th>Item<th>Note<th>Tax<tr><td>Bell<td><td>20%</table>"],
    ids=["XML", "text", "HTML"],
)
def test_what_programs_export_under_the_name_xls(text_of, content):
    assert text_of("a.xls", content).endswith("\nItem: Bell | Tax: 20%")


def test_an_xml_spreadsheet_keeps_its_meaning(text_of):
    html = 'xmlns="http://www.w3.org/TR/REC-html40"'
    rows = f"""<Row ss:Hidden="1"><Cell><Data>Old offer</Data></Cell></Row>
    <Row><Cell><ss:Data {html}><B>1</B><I>0</I><Sup>6</Sup> <S>30</S>60</ss:Data>
    <Comment ss:Author="Ann"><ss:Data>Ann: Check</ss:Data></Comment></Cell>
    <Cell><Data ss:Type="Boolean">1</Data></Cell><Cell><Data ss:Type="DateTime">1899-12-31T08:30:00.000</Data></Cell>
    </Row></Table>"""
    with pytest.warns(NanochainWarning, match="some rows of sheet 'Rates'"):
        text = text_of("a.xls", EXCEL_2003.replace("</Table>", rows))
    assert "Old offer" not in text
    assert "10^6 ~~30~~60 | Note: True | Tax: 08:30:00" in text
    assert text.endswith("Comment by Ann: Check")


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.docx", compound_file({"EncryptedPackage": b"x"}), "needs a password"),
        ("a.doc", compound_file({"WordDocument": bytes(11) + b"\x01"}), "needs a password"),
        ("a.doc", compound_file({"WordDocument": b"\xdc\xa5\x65" + bytes(9)}), "Word 95 or earlier"),
        ("a.odt", zipped({"content.xml": "", "META-INF/manifest.xml": "<encryption-data/>"}), "needs a password"),
        ("a.xlsx", zipped({"a.txt": "words"}), "not an office file"),
        ("a.pptx", b"PK\x03\x04 cut short", "damaged"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_a_file_that_cannot_be_read_names_the_cause(text_of, name, data, cause):
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        text_of(name, data)


def test_a_document_of_only_pictures_is_reported(text_of):
    document = docx.Document()
    document.add_picture(picture())
    with pytest.warns(NanochainWarning, match="only pictures"):
        assert text_of("a.docx", saved(document)) == ""


def test_a_row_hidden_by_hand_is_left_out_and_a_collapsed_group_is_not(text_of):
    book = openpyxl.Workbook()
    for name in ["Shown", "Hidden", "Grouped"]:
        book.active.append([name])
    book.active.row_dimensions[2].hidden = True
    book.active.row_dimensions.group(3, hidden=True)
    with pytest.warns(NanochainWarning, match="some rows"):
        assert text_of("a.xlsx", saved(book)) == "# Sheet\n\nShown\nGrouped"


def test_a_chart_on_a_sheet_gives_its_title(text_of):
    book = openpyxl.Workbook()
    chart = BarChart()
    chart.title = "Sales by month"
    book.active.add_chart(chart)
    assert text_of("a.xlsx", saved(book)) == "# Sheet\n\nSales by month"


def test_boxes_laid_out_as_a_table_are_read_by_rows(text_of):
    deck = pptx.Presentation()
    slide = deck.slides.add_slide(deck.slide_layouts[6])
    for left, texts in [(15, ["4", "12", "3"]), (1, ["Bell", "Pump", "Oil"])]:
        for number, text in enumerate(texts):
            add_box(slide, text, left, 2 * number)
    assert text_of("a.pptx", saved(deck)).split() == ["Bell", "4", "Pump", "12", "Oil", "3"]


def test_a_hidden_chart_on_a_sheet_is_reported(text_of):
    book = openpyxl.Workbook()
    book.active.append(["Sales"])
    chart = BarChart()
    chart.title = "Margins"
    book.active.add_chart(chart)
    parts = unzipped(saved(book))
    drawing = "xl/drawings/drawing1.xml"
    parts[drawing] = parts[drawing].replace(b"<cNvPr ", b'<cNvPr hidden="1" ')
    with pytest.warns(NanochainWarning, match="some shapes"):
        assert "Margins" not in text_of("a.xlsx", zipped(parts))
    assert "Margins" in text_of("a.xlsx", zipped(parts), hidden=True)
