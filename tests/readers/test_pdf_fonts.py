"""Fonts that give the wrong character for a glyph."""

from importlib.resources import files

import pytest
from pypdf.generic import ArrayObject, NameObject, NumberObject, TextStringObject

import nanochain as nc
from nanochain import NanochainWarning
from nanochain.loading.ocr import fill_unknown_letters
from tests.readers.pdfs import dictionary, make_pdf, placed, saved, stream, with_q_given_as

pytestmark = pytest.mark.usefixtures("in_process")
WRONG_LETTERS = r"A font on page 1 of a\.pdf gives wrong letters"


@pytest.mark.parametrize("char", [" ", "\x0c", "\ue001"])
def test_a_letter_that_is_given_as_no_letter_is_marked_and_reported(text_of, char):
    with pytest.warns(NanochainWarning, match=WRONG_LETTERS):
        text = text_of("a.pdf", with_q_given_as(char), ocr=False)
    assert text.startswith("We re\ufffduire a ")
    assert text.endswith("uote for the work\nby the end of May")


@pytest.mark.filterwarnings("error")
def test_a_model_reads_the_whole_page_again(text_of, server):
    server.reply("We require a quote")
    model = nc.ChatModel("sees", base_url=server.url, api_key="x")
    assert text_of("a.pdf", with_q_given_as(" "), ocr=model) == "[OCR]\nWe require a quote"


def test_a_heading_in_a_font_without_a_character_map(text_of):
    glyph_numbers = "".join(f"{ord(char) - 29:04x}" for char in "THE TERMS")
    writer = make_pdf(f"BT /G 14 Tf 60 730 Td <{glyph_numbers}> Tj ET ".encode() + placed([(60, 700, "Pay in May.")]))
    program = writer._add_object(stream((files("reportlab") / "fonts/Vera.ttf").read_bytes()))
    names = dictionary(Registry=TextStringObject("Adobe"), Ordering=TextStringObject("Identity"), Supplement=0)
    descriptor = dictionary(FontName="Vera", Flags=4, FontFile2=program)
    glyphs = dictionary(
        Subtype="CIDFontType2", BaseFont="Vera", CIDToGIDMap="Identity", CIDSystemInfo=names, FontDescriptor=descriptor
    )
    font = dictionary(Type="Font", Subtype="Type0", Encoding="Identity-H", DescendantFonts=ArrayObject([glyphs]))
    writer.pages[0]["/Resources"]["/Font"][NameObject("/G")] = font
    with pytest.warns(NanochainWarning, match=WRONG_LETTERS):
        assert text_of("a.pdf", saved(writer), ocr=False).replace("\ufffd", "?") == "??? ?????\nPay in May."


@pytest.mark.parametrize(
    ("page", "reading", "filled"),
    [
        ("the informa?on in 10^6 | ?les", "the information in 106 files", "the information in 10^6 | files"),
        ("??? ?????\nPay in May.", "THE TERMS\nPay in May.", "THE TERMS\nPay in May."),
        ("the informa?on here", "the inforrnation here", "the informa?on here"),
        ("a s?n and a s?n", "a sun and a son", "a sun and a son"),
    ],
)
def test_only_words_that_fit_are_taken_from_ocr(page, reading, filled):
    assert fill_unknown_letters(page.replace("?", "\ufffd"), reading) == filled.replace("?", "\ufffd")


def test_the_signs_of_tex(text_of):
    writer = make_pdf(b"BT /G 10 Tf 60 700 Td (x0 is hx) Tj ET")
    names = [NumberObject(48), NameObject("/prime"), NumberObject(104), NameObject("/angbracketleft")]
    writer.pages[0]["/Resources"]["/Font"][NameObject("/G")] = dictionary(
        Type="Font",
        Subtype="Type1",
        BaseFont="ABCDEF+CMSY10",
        Encoding=dictionary(Differences=ArrayObject(names)),
        FirstChar=32,
        LastChar=120,
        Widths=ArrayObject([NumberObject(400)] * 89),
    )
    assert text_of("a.pdf", saved(writer)) == "x′ is ⟨x"
