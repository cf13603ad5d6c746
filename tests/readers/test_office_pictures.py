from io import BytesIO

import docx
import openpyxl
import pptx
import pytest
from openpyxl.drawing.image import Image as SheetImage
from PIL import Image
from pptx.util import Inches

from nanochain import InputError
from nanochain.readers.office.pictures import pictures
from tests.readers.office_samples import sample, saved

pytestmark = pytest.mark.usefixtures("in_process")


def png(colour):
    buffer = BytesIO()
    Image.new("RGB", (8, 8), colour).save(buffer, "PNG")
    return buffer.getvalue()


RED, BLUE, GREEN = png("red"), png("blue"), png("green")


def deck_of(*slides):
    deck = pptx.Presentation()
    for images in slides:
        slide = deck.slides.add_slide(deck.slide_layouts[5])
        slide.shapes.title.text = "Sales"
        for image, inches in images:
            slide.shapes.add_picture(BytesIO(image), Inches(1), Inches(2), Inches(inches))
    return deck


def test_a_picture_with_no_description_leaves_a_mark_unless_it_is_an_icon(text_of):
    assert text_of("a.pptx", saved(deck_of([(RED, 3), (BLUE, 0.3)]))) == "# Sales\n\n[Picture]"
    document = docx.Document()
    document.add_paragraph("Sales")
    for inches in (3, 0.3):
        document.add_picture(BytesIO(RED), Inches(inches))
    assert text_of("a.docx", saved(document)) == "Sales\n\n[Picture]"
    rtf = r"{\rtf1 Sales\par{\pict\picwgoal4000\pichgoal3000 00}\par{\pict\picwgoal200\pichgoal200 00}}"
    assert text_of("a.rtf", rtf) == "Sales\n\n[Picture]"


def test_the_pictures_of_a_slide_are_those_that_show():
    deck = deck_of([(RED, 3), (BLUE, 3)], [(GREEN, 3)])
    deck.slides[0].shapes[2].element.nvPicPr.cNvPr.set("hidden", "1")
    deck.slides[1].element.set("show", "0")
    data = saved(deck)
    assert [pictures(data, "a.pptx", page, False) for page in (1, 2, 3, None)] == [[RED], [], [], [RED]]
    assert [pictures(data, "a.pptx", page, True) for page in (1, 2)] == [[RED, BLUE], [GREEN]]


def test_the_pictures_of_a_document_and_a_workbook_are_those_that_show():
    document = docx.Document()
    for image in (RED, BLUE):
        document.add_picture(BytesIO(image))
    document.paragraphs[1].runs[0].font.hidden = True
    book = openpyxl.Workbook()
    book.active.add_image(SheetImage(BytesIO(RED)))
    book.create_sheet("Secret").add_image(SheetImage(BytesIO(BLUE)))
    book["Secret"].sheet_state = "hidden"
    for data in (saved(document), saved(book)):
        assert pictures(data, "a", None, False) == [RED]
        assert pictures(data, "a", None, True) == [RED, BLUE]


def test_the_pictures_of_other_formats():
    assert [len(pictures(sample("odp"), "a.odp", page, False)) for page in (1, 3)] == [0, 1]
    with pytest.raises(InputError, match="older format"):
        pictures(sample("ppt"), "a.ppt", 1, False)
