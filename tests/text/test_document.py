import pytest

from nanochain import Document, InputError
from nanochain.text.cleaning import clean_text


def test_pages():
    document = Document.from_pages("a.pdf", ["one", "", "three"])
    assert [document.text[slice(*document.page_span(page))].strip() for page in (1, 2, 3)] == ["one", "", "three"]
    assert [document.page_at(offset) for offset in (0, 4, 7, 11)] == [1, 1, 3, 3]
    with pytest.raises(InputError, match="no page 0"):
        document.page_span(0)
    assert Document("a.txt", "text").page_at(2) is None


def test_repr_is_short():
    assert len(repr(Document("a.pdf", "x" * 10_000, (0,)))) < 130


@pytest.mark.parametrize(
    ("text", "clean"),
    [("a\x00b\ud83dc", "ab\ufffdc"), ("\ud83d\ude00", "😀"), ("m² oﬃce\r\n\t", "m² oﬃce\r\n\t")],
)
def test_clean_text(text, clean):
    assert clean_text(text) == clean
