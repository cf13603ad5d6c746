"""A document, a deck and a workbook that hold every feature that can change a meaning.

Python cannot write the old formats. Run this file, with LibreOffice and its Math module installed,
to save the samples in those formats in office_samples.zip.
"""

import subprocess
import tempfile
from datetime import date, datetime
from functools import cache
from io import BytesIO
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import docx
import openpyxl
import pptx
from docx.opc.packuri import PackURI
from docx.opc.part import Part
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.comments import Comment
from openpyxl.styles import Font
from PIL import Image
from pptx.opc.package import Part as DeckPart
from pptx.opc.packuri import PackURI as DeckURI
from pptx.oxml.ns import qn
from pptx.util import Cm

CONVERTED = Path(__file__).with_suffix(".zip")
CONVERSIONS = {"docx": ["doc", "rtf", "odt"], "pptx": ["ppt", "odp"], "xlsx": ["xls", "ods"]}
RELATIONSHIPS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships/"
CONTENT_TYPES = "application/vnd.openxmlformats-officedocument."


def saved(file):
    buffer = BytesIO()
    file.save(buffer)
    return buffer.getvalue()


def zipped(parts):
    buffer = BytesIO()
    with ZipFile(buffer, "w", ZIP_DEFLATED) as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def unzipped(data):
    with ZipFile(BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def picture():
    buffer = BytesIO()
    Image.new("RGB", (8, 8)).save(buffer, "PNG")
    return buffer


def run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def add_paragraph(document, content):
    document.element.body[-1].addprevious(parse_xml(f"<w:p {nsdecls('w', 'm')}>{content}</w:p>"))


def form_field(code, settings):
    return (
        f'<w:r><w:fldChar w:fldCharType="begin"><w:ffData><w:name w:val="F"/>{settings}</w:ffData></w:fldChar></w:r>'
        f'<w:r><w:instrText> {code} </w:instrText></w:r><w:r><w:fldChar w:fldCharType="end"/></w:r>'
    )


def add_type(document):
    add_paragraph(document, run("Dose: 10") + run("6", '<w:vertAlign w:val="superscript"/>') + run(" cells"))
    add_paragraph(document, run("Drink H") + run("2", '<w:vertAlign w:val="subscript"/>') + run("O"))
    add_paragraph(document, run("Pay in ") + run("30", "<w:strike/>") + run("60 days"))
    add_paragraph(document, run("Give 5 ") + run("m", '<w:rFonts w:ascii="Symbol" w:hAnsi="Symbol"/>') + run("g"))
    add_paragraph(document, run("Age ") + '<w:r><w:sym w:font="Symbol" w:char="F0B3"/></w:r>' + run(" 18"))
    half = "<m:f><m:num><m:r><m:t>1</m:t></m:r></m:num><m:den><m:r><m:t>2</m:t></m:r></m:den></m:f>"
    add_paragraph(document, run("Take ") + f"<m:oMath>{half}</m:oMath>" + run(" tablet"))
    add_paragraph(document, run("Our offer is 90.") + run(" We would accept 70.", "<w:vanish/>"))
    deleted = '<w:del w:id="8" w:author="A"><w:r><w:delText>five</w:delText></w:r></w:del>'
    add_paragraph(
        document, run("Keep ") + deleted + f'<w:ins w:id="9" w:author="A">{run("six")}</w:ins>' + run(" keys")
    )
    add_paragraph(document, run("Größe, цена, 価格"))


def add_form(document):
    box = '<w:checkBox><w:sizeAuto/><w:default w:val="0"/><w:checked w:val="{}"/></w:checkBox>'
    yes, no = form_field("FORMCHECKBOX", box.format(0)), form_field("FORMCHECKBOX", box.format(1))
    add_paragraph(document, run("Smoker: ") + yes + run(" Yes ") + no + run(" No"))
    choices = '<w:ddList><w:result w:val="1"/><w:listEntry w:val="Basic"/><w:listEntry w:val="Gold"/></w:ddList>'
    add_paragraph(document, run("Plan: ") + form_field("FORMDROPDOWN", choices))


def add_clauses(document):
    level = '<w:lvl w:ilvl="{}"><w:start w:val="{}"/><w:numFmt w:val="{}"/><w:lvlText w:val="{}"/></w:lvl>'
    levels = [(0, 4, "decimal", "%1."), (1, 1, "decimal", "%1.%2"), (2, 1, "lowerLetter", "(%3)")]
    definition = "".join(level.format(*each) for each in levels)
    numbering = document.part.numbering_part.element
    numbering.insert(0, parse_xml(f'<w:abstractNum {nsdecls("w")} w:abstractNumId="90">{definition}</w:abstractNum>'))
    numbering.append(parse_xml(f'<w:num {nsdecls("w")} w:numId="90"><w:abstractNumId w:val="90"/></w:num>'))
    for depth, text in [(0, "Rent"), (1, "It is due monthly"), (2, "by transfer"), (None, "An aside"), (0, "Repairs")]:
        properties = ""
        if depth is not None:
            properties = f'<w:pPr><w:numPr><w:ilvl w:val="{depth}"/><w:numId w:val="90"/></w:numPr></w:pPr>'
        add_paragraph(document, properties + run(text))


def add_section_and_inner_table(document):
    add_paragraph(document, '<w:pPr><w:numPr><w:numId w:val="90"/></w:numPr><w:sectPr/></w:pPr>' + run("Notice"))
    document.add_heading("Annex", 2)
    table = document.add_table(3, 2)
    for cell, text in zip(table._cells, ["Goods", "Bells", "Sizes", "In mm", "Carrier", "Post"], strict=True):
        cell.text = text
    for cell, text in zip(table.cell(1, 1).add_table(2, 2)._cells, "1234", strict=True):
        cell.text = text


def add_text_box(document, text):
    shape = '<v:rect style="position:absolute;width:99pt;height:30pt"><v:textbox><w:txbxContent>'
    shape += f"<w:p>{run(text)}</w:p></w:txbxContent></v:textbox></v:rect>"
    drawing = f'<w:pict xmlns:v="urn:schemas-microsoft-com:vml">{shape}</w:pict>'
    add_paragraph(document, f"<w:r>{drawing}</w:r>")


def add_footnote(document):
    notes = f"<w:footnotes {nsdecls('w')}>"
    notes += '<w:footnote w:type="separator" w:id="-1"><w:p/></w:footnote>'
    notes += '<w:footnote w:type="continuationSeparator" w:id="0"><w:p/></w:footnote>'
    notes += f'<w:footnote w:id="1"><w:p>{run("Before tax.")}</w:p></w:footnote></w:footnotes>'
    kind = CONTENT_TYPES + "wordprocessingml.footnotes+xml"
    part = Part(PackURI("/word/footnotes.xml"), kind, notes.encode(), document.part.package)
    document.part.relate_to(part, RELATIONSHIPS + "footnotes")
    add_paragraph(document, run("The fee is 25") + '<w:r><w:footnoteReference w:id="1"/></w:r>')


PRICES = [["Item", "Price", ""], ["", "Net", "Gross"], ["Bell", "4", "5"], ["Pump", "", "12"]]


def fill_prices(table):
    table.cell(0, 0).merge(table.cell(1, 0))
    table.cell(0, 1).merge(table.cell(0, 2))
    for row, texts in enumerate(PRICES):
        for column, text in enumerate(texts):
            if text:
                table.cell(row, column).text = text


def word_sample():
    document = docx.Document()
    document.add_heading("Terms", 1)
    add_type(document)
    add_form(document)
    add_clauses(document)
    add_section_and_inner_table(document)
    add_footnote(document)
    fill_prices(document.add_table(4, 3))
    document.add_comment(document.add_paragraph("Signed in May").runs, "Check the date", author="Legal")
    document.add_picture(picture(), Cm(1))._inline.docPr.set("descr", "A site map")
    add_text_box(document, "Paid in full")
    add_text_box(document, "Call first")
    document.sections[0].footer.paragraphs[0].text = "Draft only"
    return saved(document)


def add_box(slide, text, left, top):
    box = slide.shapes.add_textbox(Cm(left), Cm(top), Cm(8), Cm(2))
    box.text_frame.word_wrap = True
    box.text = text
    return box.text_frame


def add_slide_comment(deck, slide):
    namespace = 'xmlns="http://schemas.openxmlformats.org/presentationml/2006/main"'
    authors = f'<cmAuthorLst {namespace}><cmAuthor id="0" name="Legal" initials="L" lastIdx="1" clrIdx="0"/>'
    comments = f'<cmLst {namespace}><cm authorId="0" dt="2024-05-01T09:00:00" idx="1"><pos x="9" y="9"/>'
    for owner, kind, markup in [
        (deck, "commentAuthors", authors + "</cmAuthorLst>"),
        (slide, "comments", comments + "<text>Check the date</text></cm></cmLst>"),
    ]:
        content_type = f"{CONTENT_TYPES}presentationml.{kind}+xml"
        part = DeckPart(DeckURI(f"/ppt/{kind}.xml"), content_type, deck.part.package, markup.encode())
        owner.part.relate_to(part, RELATIONSHIPS + kind)


def deck_sample():
    deck = pptx.Presentation()
    columns, secret, figures, table = [deck.slides.add_slide(deck.slide_layouts[5]) for _ in range(4)]
    for slide, title in zip(deck.slides, ["Options", "Layoffs", "Figures", "Prices"], strict=True):
        slide.shapes.title.text = title
    for text, left, top in [("Costs 900", 14, 8), ("Rent", 1, 6), ("Buy", 14, 6), ("Costs 40", 1, 8)]:
        add_box(columns, text, left, top)
    columns.notes_slide.notes_text_frame.text = "Speak slowly"
    add_slide_comment(deck, columns)
    add_box(columns, "Our limit is 500", 1, 12)
    columns.shapes[-1].element.nvSpPr.cNvPr.set("hidden", "1")
    secret.element.set("show", "0")

    paragraph = add_box(figures, "Dose: 10", 1, 5).paragraphs[0]
    for text, settings in [
        ("6", {"baseline": "30000"}),
        (" in ", {}),
        ("30", {"strike": "sngStrike"}),
        ("60 days", {}),
    ]:
        piece = paragraph.add_run()
        piece.text = text
        piece.font._element.attrib.update(settings)
    for step in add_box(figures, "Mix\nStir", 1, 8).paragraphs:
        properties = step._p.get_or_add_pPr()
        properties.append(properties.makeelement(qn("a:buAutoNum"), type="arabicPeriod"))
    image = figures.shapes.add_picture(picture(), Cm(1), Cm(12), Cm(2))
    image.element.find(f".//{qn('p:cNvPr')}").set("descr", "A site map")
    fill_prices(table.shapes.add_table(4, 3, Cm(1), Cm(6), Cm(18), Cm(6)).table)
    return saved(deck)


NUMBER_FORMATS = [  # a value, its format, and how it reads
    (1234.567, "#,##0", "1234.567"),
    (1 / 3, "General", "0.333333333333333"),
    (0.07549, "0%", "7.549%"),
    (7.5, '0"%"', "7.5%"),
    (-5.25, '"£"0;[Red]("£"0)', "-£5.25"),
    (-5, '0" CR";0" DR"', "5 DR"),
    (0, '_("$"* #,##0_);_("$"* (#,##0);_("$"* "-"??_);_(@_)', "$0"),
    (1234.5, "#,##0.00 [$€-407]", "1234.5 €"),
    (2_540_000, '0.0,," m"', "2.54 m"),
    (25, '[>=1000]0.0," t";0" kg"', "25 kg"),
    (1.5, "# ?/?", "1.5"),
    (123456, "0.0E+00", "123456"),
    (5551234, "000-0000", "555-1234"),
    (0, '"Yes";;"No"', "No"),
    ("12", '"INV-"@', "INV-12"),
    (True, "General", "True"),
    (45, '0" days"', "45 days"),
    (45, 'd" days"', "45 days"),
    (2.5, 'd" days "h:mm', "2 days 12:00:00"),
    (2, "dddd", "Monday"),
    (1.5, "[h]:mm", "36:00:00"),
    (0.5625, "h:mm AM/PM", "13:30:00"),
    (date(2024, 2, 1), "mmm-yy", "2024-02"),
    (date(2024, 2, 1), "d", "2024-02-01"),
    (date(2024, 2, 1), '"Due "dd/mm/yy', "Due 2024-02-01"),
    (datetime(2024, 2, 1, 9, 30), "dd/mm/yy hh:mm", "2024-02-01 09:30:00"),
]


def workbook_sample():
    book = openpyxl.Workbook()
    units = book.active
    units.title = "Units"
    units.append(["Real", "Franc", "Weight", "Share", "Day", "Postcode"])
    patterns = ["[$R$-416] 0", '"CHF" 0', '0.0" kg"', "0.0%", "dd/mm/yyyy", "00000"]
    for column, (value, pattern) in enumerate(
        zip([12, 7, 2.5, 0.075, date(2024, 2, 1), 501], patterns, strict=True), 1
    ):
        units.cell(2, column, value).number_format = pattern

    prices = book.create_sheet("Prices")
    for row in [["Spring list"], [], *PRICES]:
        prices.append([int(text) if text.isdigit() else text or None for text in row])
    prices.merge_cells("A3:A4")
    prices.merge_cells("B3:C3")
    prices["C5"].comment = Comment("Check the price", "Legal")

    staff = book.create_sheet("Marks and staff")
    for row in [["Role", "Salary", "Desk"], ["Clerk", 31000, 1], ["Buyer", 42000, 2]]:
        staff.append(row)
    staff.column_dimensions["B"].hidden = True
    staff.auto_filter.ref = "A1:C3"
    staff.auto_filter.add_filter_column(0, ["Clerk"])
    staff.row_dimensions[3].hidden = True

    marks = book.create_sheet("Marks")
    marks["A1"] = CellRichText("Dose: 10", TextBlock(InlineFont(vertAlign="superscript"), "6"))
    marks["A2"] = "Cancelled order"
    marks["A2"].font = Font(name="Calibri", strike=True)
    marks["A3"] = "Old offer"
    marks.row_dimensions[3].hidden = True
    marks["A4"] = 777
    marks["A4"].number_format = ";;;"
    marks["B2"] = "Old price"
    marks["B2"].font = marks.column_dimensions["B"].font = Font(name="Calibri", strike=True)
    book.create_sheet("Margins")["A1"] = "We would accept 70."
    book["Margins"].sheet_state = "hidden"
    formats = book.create_sheet("Formats")
    for row, (value, pattern, _) in enumerate(NUMBER_FORMATS, 1):
        formats.cell(row, 1, value).number_format = pattern
    return saved(book)


@cache
def sample(extension):
    """The bytes of the sample in one format."""
    makers = {"docx": word_sample, "pptx": deck_sample, "xlsx": workbook_sample}
    if extension in makers:
        return makers[extension]()
    return unzipped(CONVERTED.read_bytes())[f"sample.{extension}"]


def convert_samples():
    converted = {}
    with tempfile.TemporaryDirectory() as folder:
        for original, targets in CONVERSIONS.items():
            Path(folder, f"sample.{original}").write_bytes(sample(original))
            for target in targets:
                command = ["soffice", "--headless", "--convert-to", target, f"sample.{original}"]
                subprocess.run(command, cwd=folder, check=True)
                converted[f"sample.{target}"] = Path(folder, f"sample.{target}").read_bytes()
    CONVERTED.write_bytes(zipped(converted))


if __name__ == "__main__":
    convert_samples()
