import pytest

from nanochain import NanochainWarning

pytestmark = pytest.mark.usefixtures("in_process")

FONTS = r"{\fonttbl{\f0 Arial;}{\f1\fcharset204 Arial;}{\f2\fcharset128 MS Mincho;}}"


@pytest.mark.parametrize(
    ("body", "text"),
    [
        (r"\'a345 {\f1 \'f6\'e5\'ed\'e0} {\f2 \'93\'8c}", "£45 цена 東"),
        (r"\u8364?5 {\uc0\u-10179\u-8704} \{a\}", "€5 😀 {a}"),
        (r"a{\*\unknown b}{\pict\bin3 }}}}c", "ac"),
        (r'{\field{\*\fldinst HYPERLINK "x"}{\fldrslt Shop}}', "Shop"),
        (r"{\field{\*\fldinst FORMCHECKBOX {\*\formfield{\fftype1\ffres1}}}{\fldrslt}} Yes", "☒ Yes"),
        (r"Take {\field{\*\fldinst EQ \\f(1,2)}{\fldrslt}}", "Take  1/2"),
        (r"{\field{\*\fldinst EQ \\* jc2 \\* hps10 \\o\\ad(\\s\\up 9(guide),base)}{\fldrslt}}", "base"),
        (r"Text{\footer Draft {\field{\*\fldinst PAGE}{\fldrslt 2}}}", "Text\n\nDraft"),
    ],
)
def test_text(text_of, body, text):
    assert text_of("a.rtf", rf"{{\rtf1\ansi{FONTS}{body}}}") == text


def test_a_western_font_in_a_cyrillic_document(text_of):
    fonts = r"{\fonttbl{\f0\fcharset0 Arial;}{\f1 Arial;}}"
    assert text_of("a.rtf", rf"{{\rtf1\ansi\ansicpg1251{fonts}\f0 caf\'e9 \f1 \'c4\'e0}}") == "café Да"


def test_an_embedded_worksheet_is_reported(text_of):
    with pytest.warns(NanochainWarning, match=r"a\.rtf has embedded objects"):
        assert text_of("a.rtf", r"{\rtf1 See {\object{\*\objclass Excel.Sheet.8}}}") == "See [unread object]"


def test_an_equation_that_is_only_a_picture_is_reported(text_of):
    with pytest.warns(NanochainWarning, match=r"a\.rtf has equations"):
        assert text_of("a.rtf", r"{\rtf1 Take {\mmath {\*\shppict{\pict 89504e47}}}}") == "Take [unread equation]"


@pytest.mark.parametrize(
    "content",
    [
        r"{\rtf1{ \fonttbl{\f0 Arial;}}Rent}",
        r"{\rtf1{\deff0\fonttbl{\f0 Arial;}}Rent}",
        r"{\rtf1\fonttbl{\f0\fswiss Arial;}{\f1\froman\fcharset0 Times;}Rent}",
        "{\\rtf1 Rent}\r\n\0left on the disk}",
        r"{\rtf1 Re}{\b nt}}",
    ],
)
def test_font_tables_and_trailing_bytes_are_no_text(text_of, content):
    assert text_of("a.rtf", content) == "Rent"
