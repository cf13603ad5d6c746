import pytest
from hypothesis import given
from hypothesis import strategies as st

from nanochain.text.quotes import QuoteFinder, quotable_sentences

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
    "quote",
    ["", " ", "…", "gree", "5 days", "within 4", "200.50", "$1,200", "$1,20050", "New York ... Agreement", "of Ohio"],
)
def test_anything_else_is_not(quote):
    assert QuoteFinder(TEXT).find(quote) == []


@pytest.mark.parametrize(
    ("text", "sentences"),
    [
        ("Dr. Lee of Acme Inc. left. It cost $1.5 m.", ["Dr. Lee of Acme Inc. left.", "It cost $1.5 m."]),
        ("Can I park?\n\nYes, at the back. Fees:\nNone.", ["Can I park?\n\nYes, at the back.", "Fees:\nNone."]),
        ("# Title\nA line that was\nwrapped here.\n- item", ["# Title", "A line that was\nwrapped here.", "- item"]),
        ("猫がいる。犬もいる。", ["猫がいる。", "犬もいる。"]),
        ("Signed on July 31, 2015", ["Signed on July 31, 2015"]),
        ("", []),
    ],
)
def test_sentences(text, sentences):
    assert [sentence.text for sentence in quotable_sentences(text)] == sentences


@pytest.mark.parametrize(
    ("text", "header"),
    [
        ("(in millions)\n2024 2023\nSales $ 9 $ 8\nNet loss $ (3) $ (4)", ["(in millions)", "2024 2023"]),
        ("in Mio. EUR\nPosten | 2024 | 2023\nAktiva\nKasse | 91 | 80", ["in Mio. EUR", "Posten | 2024 | 2023"]),
        ("Name | Role\nAnn | Cook\nBob | Porter", ["Name | Role"]),
        ("| Quarter | Year\n| 2024 | 2024\nSales | 50 | 200", ["| Quarter | Year", "| 2024 | 2024"]),
        ("Q4 | Old | New\nSales | 50 | 60\nYear | Old | New\nSales | 200 | 240", ["Year | Old | New"]),
        ("Item | 2024\nTea | 50\nThat was the table.\nRent | 700 | 800", []),
        ("Item | Price\nItem: Tea | Price: £4", []),
    ],
)
def test_a_row_comes_with_its_own_header(text, header):
    assert [line.text for line in quotable_sentences(text)[-1].header] == header


@given(st.lists(st.sampled_from([*"ab A.?:|\n\r 1", "2024", " | ", "\n\n", "million"]), max_size=40).map("".join))
def test_every_sentence_is_word_for_word_and_can_be_found(text):
    for sentence in quotable_sentences(text):
        assert all(text[each.start : each.end] == each.text for each in (sentence, *sentence.header))
        assert QuoteFinder(text).find(sentence.text)
