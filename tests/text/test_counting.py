import json

import pytest

from nanochain.text.counting import count_words, estimate_tokens


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", 0),
        (" user:  it's\n5 o'clock ", 4),
        ("naïve привет 안녕하세요 세계", 4),
        ("東京は晴れ。", 5),
        ("GPT是model", 3),
        ("สามารถคืนจักรยานได้", 4),
    ],
)
def test_count_words(text, words):
    assert count_words(text) == words


@pytest.mark.parametrize(
    ("text", "bytes_per_token"),
    [
        ("The shop is closed on Sundays and public holidays. ", 4.5),
        (json.dumps({"a": [1, 2, 3], "b": 0.25}), 1.5),
        ("1 2 3 4 5 ", 1),
        ("自行车可以在三十天内退货。", 2),
        ("<|endoftext|>\ud83d", 2),
    ],
)
def test_the_estimate_is_high_but_within_reason(text, bytes_per_token):
    tokens = len(text.encode(errors="replace")) / bytes_per_token
    assert tokens <= estimate_tokens(text) <= 2 * tokens


def test_only_an_empty_text_has_no_tokens():
    assert (estimate_tokens(""), estimate_tokens("a")) == (0, 1)
