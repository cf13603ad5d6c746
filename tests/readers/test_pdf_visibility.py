"""A PDF's text is what a person would see, and its pictures leave a mark."""

from io import BytesIO

import pypdfium2
import pytest
from pypdf import PdfWriter, Transformation
from pypdf.generic import ArrayObject, FloatObject, NameObject, NumberObject, RectangleObject
from reportlab.graphics.charts.barcharts import HorizontalBarChart, VerticalBarChart
from reportlab.graphics.charts.linecharts import HorizontalLineChart
from reportlab.graphics.charts.piecharts import Pie
from reportlab.graphics.shapes import Drawing
from reportlab.platypus import Table

from nanochain import NanochainWarning
from tests.readers.pdfs import PICTURE, dictionary, make_pdf, placed, saved, stream, typeset

pytestmark = [pytest.mark.usefixtures("in_process"), pytest.mark.filterwarnings("error")]

LEAD = placed([(60, 700, "Paid to")]) + b" "
SECRET = placed([(100, 700, "Jilly")]) + b" "
NAME = LEAD + SECRET
BAR = b"0 g 98 696 60 14 re f "
BLACK_PICTURE = b"q 60 0 0 14 98 696 cm BI /W 1 /H 1 /CS /G /BPC 8 ID \x00 EI Q "
OTHER_BARS = b"".join(b"%d %d 8 8 re f " % (20 + 10 * (n % 50), 20 + 10 * (n // 50)) for n in range(250))
BLACKED_OUT = "Paid to █████"


def with_resources(page):
    """A PDF that has a transparent state, a layer that is switched off, and a form on that layer."""
    writer = make_pdf(page)
    layer = writer._add_object(dictionary(Type="OCG"))
    layers = dictionary(OCGs=ArrayObject([layer]), D=dictionary(OFF=ArrayObject([layer])))
    writer.root_object[NameObject("/OCProperties")] = layers
    form = stream(SECRET)
    form.update(dictionary(Subtype="Form", BBox=RectangleObject([0, 0, 595, 842]), OC=layer))
    writer.pages[0]["/Resources"].update(
        dictionary(
            ExtGState=dictionary(Clear=dictionary(ca=0), Half=dictionary(ca=FloatObject(0.4))),
            Properties=dictionary(Off=layer),
            XObject=dictionary(X=writer._add_object(form)),
        )
    )
    return writer


HIDDEN = {
    "under a bar": (NAME + BAR, BLACKED_OUT),
    "marked in black": (BAR + NAME, BLACKED_OUT),
    "blue under a bar": (LEAD + b"0 0 1 rg " + SECRET + BAR, BLACKED_OUT),
    "red on red": (LEAD + b"0.7 0 0 rg 98 696 60 14 re f " + SECRET, BLACKED_OUT),
    "under a label": (NAME + BAR + b"1 g " + placed([(100, 700, "\\(b\\)\\(6\\)")]), BLACKED_OUT + " (b)(6)"),
    "under a stroke": (NAME + b"14 w 98 703 m 158 703 l S", BLACKED_OUT),
    "under a picture": (NAME + BLACK_PICTURE, BLACKED_OUT),
    "under a tall bar": (NAME + b"98 500 30 210 re f", BLACKED_OUT),
    "after many bars": (NAME + OTHER_BARS + BAR, BLACKED_OUT),
    "with bare tips": (NAME + b"98 699 60 7 re f", BLACKED_OUT),
    "part of a line": (placed([(60, 700, "Paid to Jilly in May")]) + b" 92 696 20 14 re f", BLACKED_OUT + " in May"),
    "sideways": (LEAD + b"BT /F 10 Tf 0 1 -1 0 300 300 Tm (Jilly) Tj ET 1 g 280 290 40 60 re f", "Paid to"),
    "whited out": (NAME + b"1 g 98 696 60 14 re f", "Paid to"),
    "written over": (NAME + b"1 g 98 696 60 14 re f 0 g " + placed([(100, 700, "Bob")]), "Paid to Bob"),
    "white": (LEAD + b"1 g " + SECRET, "Paid to"),
    "on a panel": (b"0 0 595 842 re f 1 g 50 650 300 99 re f 0 g " + LEAD + b"1 g " + SECRET, "Paid to"),
    "nearly white": (LEAD + b"0.97 g " + SECRET, "Paid to"),
    "not drawn": (LEAD + b"3 Tr " + SECRET, "Paid to"),
    "not drawn, over other text": (LEAD + b"3 Tr " + placed([(61, 700, "Jilly")]), "Paid to"),
    "transparent": (LEAD + b"/Clear gs " + SECRET, "Paid to"),
    "clipped": (LEAD + b"0 0 9 9 re W n " + SECRET, "Paid to"),
    "on a layer": (LEAD + b"/OC /Off BDC " + SECRET + b"EMC", "Paid to"),
    "in a form on a layer": (LEAD + b"/X Do", "Paid to"),
    "on a bar that is clipped away": (LEAD + b"q 0 0 9 9 re W n " + BAR + b"Q 1 g " + SECRET, "Paid to"),
    "minute": (LEAD + b"BT /F 0.2 Tf 100 700 Td (Jilly) Tj ET", "Paid to"),
    "off the page": (placed([(60, 700, "Paid to"), (60, -50, "Jilly")]), "Paid to"),
}


@pytest.mark.parametrize("way", HIDDEN)
def test_text_that_does_not_show_is_reported_unless_it_is_asked_for(text_of, way):
    page, seen = HIDDEN[way]
    data = saved(with_resources(page))
    with pytest.warns(NanochainWarning, match="hidden=True"):
        assert text_of("a.pdf", data).split() == seen.split()
    assert "Jilly" in text_of("a.pdf", data, hidden=True)


@pytest.mark.parametrize("degrees", [90, 180, 270])
@pytest.mark.parametrize("by_content", [False, True])
def test_text_is_hidden_on_a_turned_page_too(text_of, degrees, by_content):
    writer = make_pdf(NAME + BAR + b"1 g " + placed([(130, 700, "now")]))
    if by_content:
        writer.pages[0].add_transformation(Transformation().rotate(degrees))
        writer.pages[0].mediabox = RectangleObject([-800, -850, 900, 950])
    else:
        writer.pages[0].rotate(degrees)
    with pytest.warns(NanochainWarning, match="hidden=True"):
        assert text_of("a.pdf", saved(writer)) == BLACKED_OUT + " now"


def test_an_annotation_may_black_text_out(text_of):
    writer = make_pdf(NAME)
    black = ArrayObject([NumberObject(0)] * 3)
    writer.add_annotation(0, dictionary(Subtype="Square", Rect=RectangleObject([98, 696, 158, 710]), IC=black, C=black))
    with pytest.warns(NanochainWarning, match="hidden=True"):
        assert text_of("a.pdf", saved(writer)) == BLACKED_OUT


def test_a_white_sentence_is_found_among_letters_that_are_drawn_one_by_one(text_of):
    def letters(text, y):
        return placed([(60 + 5.56 * x, y, char) for x, char in enumerate(text)]) + b" "

    page = b"".join(letters("abdeghnopq" * 6, 700 - 14 * row) for row in range(9))
    with pytest.warns(NanochainWarning, match="hidden=True"):
        assert "7" not in text_of("a.pdf", saved(make_pdf(page + b"1 g " + letters("7" * 20, 500))))


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(BAR + LEAD + b"1 g " + SECRET, id="white on black"),
        pytest.param(BLACK_PICTURE + LEAD + b"1 g " + SECRET, id="white on a picture"),
        pytest.param(BAR + b"1 g 99 697 58 12 re f 0 g " + NAME, id="in a frame"),
        pytest.param(b"0.75 g " + NAME, id="light grey"),
        pytest.param(b"1 Tr 0.3 w " + NAME, id="outlined"),
        pytest.param(NAME + b"/Half gs 1 1 0 rg 98 696 60 14 re f", id="highlighted"),
        pytest.param(b"1 0 0 rg 50 690 200 30 re f 0 0.5 0 rg " + NAME, id="green on red"),
        pytest.param(placed([(575, 700, "Paid to Jilly")]), id="running over the edge"),
    ],
)
def test_text_that_shows_is_not_taken_for_hidden(text_of, page):
    assert text_of("a.pdf", saved(with_resources(page))) == "Paid to Jilly"


LINES = ["The tenant shall pay the rent on the first day of each month", "to the account of Jilly Brown in Hull."]
PRINT = placed([(60, 700, LINES[0]), (60, 686, LINES[1])]) + b" "


def scan(before=b"", after=b""):
    """A picture of the print that fills its page, between other things that are drawn."""
    with pypdfium2.PdfDocument(saved(make_pdf(PRINT))) as pdf:
        pdf[0].render().to_pil().save(file := BytesIO(), "pdf")
    writer = PdfWriter(clone_from=file)
    page = writer.pages[0]
    page["/Resources"][NameObject("/Font")] = make_pdf("").pages[0]["/Resources"]["/Font"]
    page.replace_contents(stream(before + page.get_contents().get_data() + after))
    return saved(writer)


@pytest.mark.parametrize("layers", [(b"", b"3 Tr " + PRINT), (PRINT, b"")], ids=["invisible", "under the picture"])
def test_a_scan_keeps_its_ocr_layer_but_for_what_is_blacked_out(text_of, layers):
    assert text_of("a.pdf", scan(*layers), ocr=False).splitlines() == ["[OCR]", *LINES]
    with pytest.warns(NanochainWarning, match="hidden=True"):
        text = text_of("a.pdf", scan(layers[0], layers[1] + b" 133 682 56 14 re f"), ocr=False)
    assert text.splitlines()[-1] == "to the account of █████ █████ in Hull."


def test_a_page_sized_picture_does_not_excuse_invisible_text_beside_real_text(text_of):
    ground = PICTURE.replace(b"200 0 0 200 50 500", b"595 0 0 842 0 0")
    with pytest.warns(NanochainWarning, match="hidden=True"):
        text = text_of("a.pdf", saved(make_pdf(ground + b" " + PRINT + b"3 Tr " + placed([(60, 600, "Hire me")]))))
    assert text.splitlines() == ["[Picture]", *LINES]


def test_a_picture_is_marked_where_it_stands_but_a_logo_is_not(text_of):
    logo = PICTURE.replace(b"200 0 0 200 50 500", b"40 0 0 40 500 780")
    page = PICTURE + b" " + logo + b" " + placed([(60, 720, "Sales rose."), (60, 480, "Figure 1: Sales")])
    assert text_of("a.pdf", saved(make_pdf(page))).splitlines() == ["Sales rose.", "[Picture]", "Figure 1: Sales"]


@pytest.mark.parametrize("kind", [VerticalBarChart, HorizontalBarChart, HorizontalLineChart, Pie])
def test_a_chart_that_is_drawn_is_marked(text_of, kind):
    chart = kind()
    chart.width, chart.height = 160, 140
    chart.data = [3, 5, 8, 4] if kind is Pie else [[3, 5, 8, 4]]
    lines = text_of("a.pdf", typeset("Sales rose.", Drawing(300, 180, chart), "Figure 1: Sales")).splitlines()
    assert (lines[0], lines.count("[Picture]"), lines[-1]) == ("Sales rose.", 1, "Figure 1: Sales")


def test_the_shading_and_borders_of_a_table_are_no_picture(text_of):
    style = [("GRID", (0, 0), (-1, -1), 1, "black"), ("ROWBACKGROUNDS", (0, 0), (-1, -1), ["silver", "white"])]
    assert "[Picture]" not in text_of("a.pdf", typeset(Table([["Rent", "40", "50"]] * 9, 120, style=style)))
