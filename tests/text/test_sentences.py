import pytest

from nanochain.text.splitting import split_sentences


@pytest.mark.parametrize(
    "sentences",
    [
        ["Ask Dr. Lee.", "It costs 3.5 euros, e.g. for a bell!", "Why?"],
        ['He said "Go."', "Then he went."],
        ["Acme Inc. sells bells.", "It has approx. ten."],
        ["no capitals here.", "nor here."],
        ["Это дом.", "Он стоит на ул. старой.", "Да."],
        ["यह घर है।", "वह बड़ा है।"],
        ["هل هذا بيت؟", "نعم."],
        ["ይህ ቤት ነው።", "ትልቅ ነው።"],
        ["A line that is\nonly wrapped.", "Another."],
    ],
)
def test_sentences_between_spaces(sentences):
    assert [sentence.text for sentence in split_sentences(" ".join(sentences))] == sentences


@pytest.mark.parametrize(
    ("text", "sentences"),
    [
        ("今日は晴れです。「明日は？」雨です。", ["今日は晴れです。", "「明日は？」", "雨です。"]),
        ("# 1. Title\nText\n\nMore", ["# 1. Title", "Text", "More"]),
        ("Bring:\n- a lock\n12. A pump\n(a) Oil", ["Bring:", "- a lock", "12. A pump", "(a) Oil"]),
        ("Prices\nItem: Big Co. Ltd | Price: 4\n| 5\nEnd", ["Prices", "Item: Big Co. Ltd | Price: 4", "| 5", "End"]),
        (" \n", []),
    ],
)
def test_structure_ends_a_sentence(text, sentences):
    found = split_sentences(text)
    assert [sentence.text for sentence in found] == sentences
    assert [text[sentence.start : sentence.end] for sentence in found] == sentences
