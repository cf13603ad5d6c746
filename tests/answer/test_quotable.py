import pytest

from nanochain import Passage
from nanochain.answer.quotable import sentences_of


@pytest.mark.parametrize(
    ("text", "sentences"),
    [
        ("Dr. Lee of Acme Inc. left. It cost $1.5 m.", ["Dr. Lee of Acme Inc. left.", "It cost $1.5 m."]),
        ("Can I park?\n\nYes, at the back. Fees:\nNone.", ["Can I park? Yes, at the back.", "Fees: None."]),
        ("# Title\nA line that was\nwrapped here.\n- item", ["# Title", "A line that was wrapped here.", "- item"]),
        ("猫がいる。犬もいる。", ["猫がいる。", "犬もいる。"]),
        ("Signed on July 31, 2015", ["Signed on July 31, 2015"]),
    ],
)
def test_sentences(text, sentences):
    assert [sentence.text for sentence in sentences_of(Passage(text, "f"))] == sentences


def test_a_sentence_that_a_cut_went_through_is_made_whole():
    passage = Passage("two ends. Three", "f", context="One. Number two ends. Three goes on. Four.")
    assert [sentence.text for sentence in sentences_of(passage)] == ["Number two ends.", "Three goes on."]


def test_a_row_comes_with_its_unit_and_years():
    context = "(in millions)\n2024 2023\nSales $ 9 $ 8\nNet loss $ (3) $ (4)"
    [row] = sentences_of(Passage("Net loss $ (3) $ (4)", "f", context=context))
    assert (row.text, row.label) == ("(in millions) 2024 2023 … Net loss $ (3) $ (4)", "Net loss")


def test_stacked_column_headings_are_joined():
    [row] = sentences_of(Passage("Net loss 3 4", "f", context="June 30,\n2024\nJuly 1,\n2023\nNet loss 3 4"))
    assert row.text == "June 30, 2024 July 1, 2023 … Net loss 3 4"
