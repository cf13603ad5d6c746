from itertools import pairwise

import pytest
import tiktoken
from hypothesis import given
from hypothesis import strategies as st

from nanochain import InputError, NanochainError, split_text, text_splitter
from nanochain.text.counting import count_words

PIECES = [
    *["the", "going", "abc", "x" * 30, "Dr.", "end.", "why?", '"', ")", "3.5", "1.", "<|endoftext|>"],
    *[" ", " ", " ", "  ", "\n", "\n\n", "\r\n", "\r\n\r\n", "\n \n", "\t", "\xa0", "\u3000", " " * 40],
    *["# ", "\n# ", "\n\n## ", "#", " | ", "|", "- ", "\x00", "\ud83d", "\n```\n", "\ndef f():\n"],
    *["日本語", "。", "」", "、", "ภาษาไทย", "ที่", "e\u0301", "👩\u200d👧", "।"],
]
texts = st.lists(st.sampled_from(PIECES), max_size=60).map("".join)


def pieces(*arguments, **options):
    return [chunk.text for chunk in split_text(*arguments, **options)]


def assert_sound(text, size, overlap, unit, measure):
    chunks = split_text(text, size, overlap, unit=unit)
    covered = 0
    for chunk in chunks:
        assert text[chunk.start : chunk.end] == chunk.text == chunk.text.strip() != ""
        assert measure(chunk.text) <= size
        assert not text[covered : chunk.start].strip()
        assert chunk.end > covered
        if unit != "tokens" or not overlap:
            assert measure(text[chunk.start : covered]) <= overlap
        covered = chunk.end
    assert not text[covered:].strip()
    assert all(first.start < second.start for first, second in pairwise(chunks))


@pytest.mark.parametrize("unit", ["chars", "words", "tokens"])
@given(text=texts, size=st.integers(1, 50), share=st.sampled_from([0, 0.1, 0.5, 0.99]))
def test_chunks_fit_advance_and_lose_nothing(encoding, unit, text, size, share):
    measure = {"chars": len, "words": count_words, "tokens": lambda part: len(encoding.encode_ordinary(part))}[unit]
    size += 3 * (unit == "tokens")  # A character has up to four bytes.
    assert_sound(text, size, int(size * share), unit, measure)


@pytest.mark.parametrize(
    ("text", "size", "expected"),
    [
        ("# A\n\nOne.\n\n# B\n\nTwo.\n\nThree three.", 28, ["# A\n\nOne.", "# B\n\nTwo.\n\nThree three."]),
        ("# A\n\n## B\n\nOne two. Three four five.", 24, ["# A\n\n## B\n\nOne two.", "Three four five."]),
        ("## 1. Why?\n\none two three", 20, ["## 1. Why?\n\none two", "three"]),
        ("# Title\none two three four", 16, ["# Title\none two", "three four"]),
        ("Short.\n\nThis one fits. It does.", 24, ["Short.", "This one fits. It does."]),
        ("Short.\n\nToo long. It must be cut anyway.", 24, ["Short.\n\nToo long.", "It must be cut anyway."]),
        ("One. Two\r\n \r\nThree. Four five", 22, ["One. Two", "Three. Four five"]),
        ("It is so. Ask Dr. Lee about it", 22, ["It is so.", "Ask Dr. Lee about it"]),
        ('He said "go." Then he went', 20, ['He said "go."', "Then he went"]),
        ("Is it so? Yes it is so", 15, ["Is it so?", "Yes it is so"]),
        ("A long one. Then a\nwrapped line here.", 26, ["A long one.", "Then a\nwrapped line here."]),
        ("a | Acme Inc | 1\nb | Big Co. Ltd | 2", 31, ["a | Acme Inc | 1", "b | Big Co. Ltd | 2"]),
        ("one two\nthree four five", 15, ["one two", "three four five"]),
        ("one two three", 7, ["one two", "three"]),
        ("abcdefgh", 3, ["abc", "def", "gh"]),
        ("今日は晴れです。明日は雨です。", 10, ["今日は晴れです。", "明日は雨です。"]),
        ("「はい。」と言った", 7, ["「はい。」", "と言った"]),
        ("abe\u0301cd", 3, ["ab", "e\u0301c", "d"]),
        ("pay 10\xa0000 now", 8, ["pay", "10\xa0000", "now"]),
        ("  fits whole. Yes \n\n", 15, ["fits whole. Yes"]),
        (" \n\t", 5, []),
    ],
)
def test_where_chunks_end(text, size, expected):
    assert pieces(text, size) == expected


def test_overlap_in_each_unit(encoding):
    assert pieces("a b c d e f", 4, 2, unit="words") == ["a b c d", "c d e f"]
    assert pieces("a b c d e f", 7, 3) == ["a b c d", "c d e f"]
    assert pieces("abcdef", 4, 2) == ["abcd", "cdef"]
    assert pieces("一二三四五六", 4, 2, unit="words") == ["一二三四", "三四五六"]
    assert pieces("go on the go on the", 4, 2, unit="tokens") == ["go on the go", "the go on the"]


def test_overlap_crosses_paragraphs_but_never_cuts_a_word_that_fits():
    assert pieces("one two three\n\nfour five", 16, 5) == ["one two three", "three\n\nfour five"]
    assert pieces("aa bb cc elephants", 10, 5) == ["aa bb cc", "elephants"]


def test_repeated_text_gets_its_own_offsets():
    assert [chunk.start for chunk in split_text("go on " * 50, 11)] == list(range(0, 300, 12))


def test_special_tokens_are_ordinary_text(encoding):
    assert pieces("before <|endoftext|> after", 100, unit="tokens") == ["before <|endoftext|> after"]


def test_long_tokens_still_fill_a_chunk(monkeypatch):
    ranks = {bytes([byte]): byte for byte in range(256)} | {b"a" * 2**n: 255 + n for n in range(1, 6)}
    runs = tiktoken.Encoding("runs", pat_str=r"\S+|\s+", mergeable_ranks=ranks, special_tokens={})
    monkeypatch.setitem(tiktoken.registry.ENCODINGS, "runs", runs)
    assert pieces("a" * 128, 2, unit="tokens", tokenizer="runs") == ["a" * 64] * 2


def test_a_character_larger_than_the_size_is_an_error(encoding):
    with pytest.raises(InputError, match="larger size"):
        split_text("a 😀", 2, unit="tokens")


def test_tokenizer_problems_name_the_fix(monkeypatch):
    with pytest.raises(InputError, match="cl100k_base"):
        split_text("a", 5, unit="tokens", tokenizer="no-such")

    def offline(name):
        raise ConnectionError

    monkeypatch.setattr(tiktoken, "get_encoding", offline)
    with pytest.raises(NanochainError, match="TIKTOKEN_CACHE_DIR"):
        split_text("a", 5, unit="tokens")


@pytest.mark.parametrize("split", [split_text, text_splitter])
@pytest.mark.parametrize("arguments", [("a", 3, 3), ("a", 0), ("a", 3, -1), ("a", 2.5), (b"a", 3), (None, 3)])
def test_bad_arguments(split, arguments):
    with pytest.raises(InputError):
        split(*arguments)


def test_unknown_unit():
    with pytest.raises(InputError, match="'chars', 'words' or 'tokens'"):
        split_text("a", 3, unit="lines")


@pytest.mark.parametrize("unit", ["chars", "words", "tokens"])
def test_a_huge_size_gives_one_chunk(encoding, unit):
    assert pieces("one two", 10**30, unit=unit) == ["one two"]


@pytest.mark.limit
@pytest.mark.parametrize("piece", ["x", "# a\n\n", ".", "|", "\n", "。", "\u0301"])
def test_monotonous_text_takes_linear_time(piece):
    text = "a" + piece * 300_000 + "z"
    assert "".join("".join(pieces(text, 1000)).split()) == "".join(text.split())


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("a b c d e f g h i j", 4, 1), ["a b c d", "d e f g", "g h i j"]),
        (("a b c d e f g h i j k", 4, 1), ["a b c d", "d e f g", "g h i j", "j k"]),
        (("a b\n\nc  d e", 2, 0), ["a b", "c d", "e"]),
        ((" a \n b ", 2), [" a \n b "]),
        (("",), []),
        ((" \n",), []),
        (("東京は晴れ。 It is\nfine", 4, 1), ["東京は晴", "晴れ。 It is", "is fine"]),
    ],
)
def test_word_windows(arguments, expected):
    assert text_splitter(*arguments) == expected


@pytest.mark.parametrize(("n_words", "overlap"), [(500, 50), (800, 50), (20, 2), (5, 0)])
def test_default_overlap(n_words, overlap):
    windows = text_splitter(" ".join(map(str, range(2000))), n_words)
    assert windows[1].split()[0] == str(n_words - overlap)


@given(text=texts, size=st.integers(1, 20))
def test_word_windows_fit_and_lose_nothing(text, size):
    windows = text_splitter(text, size, 0)
    assert all(count_words(window) <= size for window in windows)
    assert "".join("".join(windows).split()) == "".join(text.split())
