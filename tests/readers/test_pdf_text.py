"""A PDF's words keep their meaning, however they are drawn."""

import random
import re
import unicodedata
from io import BytesIO

import pytest
from pypdf import PdfWriter, Transformation
from pypdf.generic import ArrayObject, NameObject, NumberObject, RectangleObject, TextStringObject
from pypdfium2 import PdfDocument
from reportlab.pdfbase.cidfonts import UnicodeCIDFont
from reportlab.pdfbase.pdfmetrics import registerFont

from nanochain import NanochainWarning, load_documents
from tests.readers.pdfs import dictionary, make_pdf, placed, saved, stream, typeset

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.mark.parametrize(
    ("markup", "text"),
    [
        ("Give 10<super>6</super> units", "Give 10^6 units"),
        ("2 x 10<super>-3</super> per m<super>2</super>.", "2 x 10^-3 per m^2."),
        ("H<sub>2</sub>O and 101<sub>2</sub>", "H₂O and 101₂"),
        ("Set V<sub>DD</sub> first", "Set VDD first"),
        ("It cost $40<super>1</super> on the 2<super>nd</super>", "It cost $40^1 on the 2nd"),
        ("Net sales<super>(a)</super> rose", "Net sales^(a) rose"),
        ("Pay in <strike>30</strike>60 days", "Pay in ~~30~~60 days"),
        ("Pay <u>within 30</u> days", "Pay within 30 days"),
        ("Take <super>1</super>/<sub>2</sub> tablet", "Take 1/2 tablet"),
        ('Keep <font face="Symbol">≤</font> 5 <font face="Symbol">µ</font>g', "Keep ≤ 5 μg"),
        ('<font face="ZapfDingbats">✓</font> Agreed', "✓ Agreed"),
    ],
)
def test_type_that_carries_meaning(text_of, markup, text):
    assert text_of("a.pdf", typeset(markup)).replace("µ", "μ") == text


@pytest.mark.parametrize(
    ("page", "text"),
    [
        pytest.param(
            placed([(60, 700, "Take"), (86, 706, "1"), (86, 694, "2"), (96, 700, "tablet")]) + b" 85 703 8 0.4 re f",
            "Take 1/2 tablet",
            id="stacked fraction",
        ),
        pytest.param(b"BT /F 10 Tf 60 700 Td [(M) -110 (\xa8) 445 (uller)] TJ ET", "Müller", id="detached accent"),
        pytest.param(
            placed([(60, 700, "Give 10"), (101, 700, "units"), (60, 686, "every day")])
            + b" BT /F 7 Tf 94.5 704 Td (6) Tj ET",
            "Give 10^6 units\nevery day",
            id="power drawn last",
        ),
        pytest.param(
            b"BT /F 10 Tf 60 700 Td [(Zo) -556 ( is in Hull today ) 7614 (\xeb)] TJ ET",
            "Zoë is in Hull today",
            id="letter drawn after its line",
        ),
        pytest.param(
            placed([(60, 700, "a different level")]) + b" 80 703 11 0.4 re f 20 703 400 0.4 re f",
            "a different level",
            id="drawings that cross a word",
        ),
    ],
)
def test_text_drawn_in_pieces(text_of, page, text):
    assert text_of("a.pdf", saved(make_pdf(page))) == text


@pytest.mark.parametrize(
    ("font", "text"), [("STSong-Light", "本公司于 2024 年在上海上市"), ("HeiseiMin-W3", "東京は日本の首都です")]
)
def test_a_font_that_is_not_embedded(text_of, font, text):
    registerFont(UnicodeCIDFont(font))
    assert text_of("a.pdf", typeset(f'<font face="{font}">{text}</font>')) == text


@pytest.mark.parametrize(
    ("seen", "written"),
    [
        ("םלוע םולש", "שלום עולם"),
        ("דבלב iPhone 15 רובע 45.50 ריחמה", "המחיר 45.50 עבור iPhone 15 בלבד"),
        ("The word םולש means peace", "The word שלום means peace"),
        ("اموي 30 دعب دادرتسﻻا نكمي ﻻ", "لا يمكن الاسترداد بعد 30 يوما"),
    ],
)
def test_right_to_left_text(text_of, seen, written):
    assert text_of("a.pdf", saved(make_pdf(seen))) == written


def test_radicals_are_read_as_the_ideographs_that_they_draw(text_of):
    assert text_of("a.pdf", saved(make_pdf("⻄⼈"))) == "西人"


@pytest.mark.parametrize("degrees", [90, 180, 270])
@pytest.mark.parametrize("by_content", [False, True])
def test_turned_pages(text_of, degrees, by_content):
    upright = typeset("First comes 10<super>6</super>,", "then the <strike>second</strike> third line.")
    writer = PdfWriter(clone_from=BytesIO(upright))
    if by_content:
        writer.pages[0].add_transformation(Transformation().rotate(degrees))
        writer.pages[0].mediabox = RectangleObject([-900, -900, 900, 900])
    else:
        writer.pages[0].rotate(degrees)
    assert text_of("a.pdf", saved(writer)) == "First comes 10^6,\nthen the ~~second~~ third line."


@pytest.mark.parametrize(
    ("producer", "drawn", "text"),
    [
        ("pdfTeX", "a well-\nknown inter-\nnational firm", "a well-known international firm"),
        ("Skia/PDF", "a cost-\neffective plan", "a cost-effective plan"),
        ("LibreOffice", "The garden is a gar-\nden", "The garden is a garden"),
        ("pdfTeX", "a chat-\noptimized model", "a chat-optimized model"),
        ("pdfTeX", "a tool is a tool-\nsupported gar-\nden garden", "a tool is a tool-supported garden garden"),
        ("pdfTeX", "back to background back-\ngrounds", "back to background backgrounds"),
        ("pdfTeX", "pages 10-\n15", "pages 10-\n15"),
    ],
)
def test_a_hyphen_at_the_end_of_a_line(text_of, producer, drawn, text):
    writer = make_pdf(drawn)
    writer.add_metadata({"/Producer": producer})
    assert text_of("a.pdf", saved(writer)) == text


def scribbled_page(chance):
    """Words at random places, sizes and angles, among lines."""
    words = [f"w{number}x" for number in range(chance.randint(1, 40))]
    # An upright heading keeps the page from being turned, after which PDFium finds other overprinted letters.
    parts = [f"BT /F 2 Tf 9 800 Td ({'heading ' * 40}) Tj ET"]
    for word in words:
        x, y = (
            30 * chance.randint(0, 9) + chance.choice([0, 3, 7]),
            700 - chance.choice([3, 6, 12]) * chance.randint(0, 9),
        )
        size = chance.choice([10, 10, 10, 7, 1, 24, -10])
        matrix = chance.choice(["1 0 0 1"] * 6 + ["0 1 -1 0", "1 0.3 0 1", "-1 0 0 1", "1 0 0.2 1"])
        before, after = chance.choices(["", "", " ", "  ", "$ ", " 1.5 ", "-", "\xa8", "\xa0", " / ", "\x1c"], k=2)
        parts.append(f"BT /F {size} Tf {matrix} {x} {y} Tm ({before}{word}{after}) Tj ET")
        parts.append(chance.choice(["", "", f"{x} {y + 3} {chance.randint(4, 90)} 0.5 re f", f"{x} 580 0.5 130 re f"]))
    return " ".join(parts).encode("latin-1")


def test_no_arrangement_of_text_is_refused_or_loses_a_word(write):
    chance = random.Random(1)
    path = write("a.pdf", saved(make_pdf(*[scribbled_page(chance) for _ in range(300)])))
    [document] = load_documents(path, ocr=False)
    with PdfDocument(path) as pdf:
        for number, page in enumerate(pdf, 1):
            drawn = re.findall(r"\d+x", page.get_textpage().get_text_range())
            read = document.text[slice(*document.page_span(number))]
            assert [word for word in drawn if word not in unicodedata.normalize("NFKD", read).replace("~", "")] == []


def with_annotations(page, *annotations):
    writer = make_pdf(page)
    writer.pages[0][NameObject("/Annots")] = ArrayObject(map(writer._add_object, annotations))
    return saved(writer)


def test_ticks_stand_beside_their_labels(text_of):
    def box(name, x, state):
        where = RectangleObject([x, 698, x + 10, 708])
        return dictionary(Subtype="Widget", FT="Btn", T=TextStringObject(name), AS=state, Rect=where)

    data = with_annotations(placed([(72, 700, "Cash"), (172, 700, "Card")]), box("a", 60, "Off"), box("b", 160, "Yes"))
    assert text_of("a.pdf", data).splitlines()[0] == "☐ Cash ☒ Card"


def test_text_that_a_reviewer_struck_out(text_of):
    strike = dictionary(Subtype="StrikeOut", Rect=RectangleObject([90, 698, 102, 708]))
    assert (
        text_of("a.pdf", with_annotations(placed([(60, 700, "Pay in 30 60 days")]), strike)) == "Pay in ~~30~~ 60 days"
    )


def test_a_hidden_note_is_reported_unless_it_is_asked_for(text_of):
    note = dictionary(Subtype="Text", Contents=TextStringObject("Offer less"), F=NumberObject(2))
    data = with_annotations("Terms", note)
    with pytest.warns(NanochainWarning, match="hidden=True"):
        assert text_of("a.pdf", data) == "Terms"
    assert text_of("a.pdf", data, hidden=True) == "Terms\n\nOffer less"


def test_the_non_joiner_stays_in_its_persian_word(text_of):
    writer = make_pdf("ی\u200cمخ")  # Its codes are C0 to C3, in the order of Unicode: خ, م, ی, the non-joiner.
    drawn = b"BT /F 10 Tf 60 700 Td [<c0c2> 667 <c3c1>] TJ ET"
    writer.pages[0].replace_contents(stream(drawn))
    assert text_of("a.pdf", saved(writer)) == "می\u200cخ"


def test_a_thai_tone_mark_stays_with_its_letter(text_of):
    assert text_of("a.pdf", saved(make_pdf("น \u0e49ำ"))) == "น้ำ"
