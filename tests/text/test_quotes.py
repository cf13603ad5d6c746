import pytest

from nanochain.text.quotes import QuoteFinder

TEXT = (
    "This  Agreement is gov-\nerned by the “Laws” of\r\nNew York. The oﬃce pays within 45 days.\n"
    "Net sales | $1,200.50 | −5%\n東京は日本の首都です。Die Straße ist **breit**."
)


@pytest.mark.parametrize(
    ("quote", "found"),
    [
        ("This Agreement is governed", ["This  Agreement is gov-\nerned"]),
        ('the "laws" of New York', ["the “Laws” of\r\nNew York"]),
        ("office pays", ["oﬃce pays"]),
        ("Net sales $ 1,200.50 -5%", ["Net sales | $1,200.50 | −5%"]),
        ("日本の 首都", ["日本の首都"]),
        ("STRASSE ist breit", ["Straße ist **breit"]),
        ("This Agreement ... New York", ["This  Agreement", "New York"]),
        ('"pays within 45 days."', ["pays within 45 days"]),
    ],
)
def test_a_faithful_copy_is_found(quote, found):
    assert [TEXT[start:end] for start, end in QuoteFinder(TEXT).find(quote)] == found


@pytest.mark.parametrize(
    "quote", ["", " ", "…", "5 days", "within 4", "200.50", "$1,200", "$1,20050", "New York ... Agreement", "of Ohio"]
)
def test_anything_else_is_not(quote):
    assert QuoteFinder(TEXT).find(quote) == []
