import pytest
from hypothesis import given
from hypothesis import strategies as st

from nanochain import Passage
from nanochain.answer.citing import Citations, likely_sources

SHOWN = [
    Passage(text, name, context=text) for name, text in zip("abc", ["Rent 90", "Tea 4", "Otters swim"], strict=True)
]


def checked(pieces):
    marks = Citations(SHOWN)
    text = "".join(map(marks.feed, pieces)) + marks.finish()
    return text, "".join(passage.source for passage in marks.cited)


@pytest.mark.parametrize(
    ("written", "shown", "cited"),
    [
        ("A [3]. B [1][3].", "A [1]. B [2][1].", "ca"),
        ("A [7]. B [0].", "A. B.", ""),
        ("A [2, 9; 1]", "A [1][2]", "ba"),
        ("A[2-999]", "A[1][2]", "bc"),
        ("答え【2】", "答え[1]", "b"),
        ("A [Passage 2] B [source 9]", "A [1] B", "b"),
        ("In [2019], `rows[9]` [sic] [2", "In [2019], `rows[9]` [sic] [2", ""),
        ("```\nrows[2]\n``` [3]", "```\nrows[2]\n``` [1]", "c"),
        ("A stray ` tick.\nB [9] [2]", "A stray ` tick.\nB [1]", "b"),
    ],
)
def test_marks(written, shown, cited):
    assert checked([written]) == checked(written) == (shown, cited)


@given(st.lists(st.text("[]`1 3,9a\n", max_size=6), max_size=12))
def test_how_the_text_is_cut_makes_no_difference(pieces):
    assert checked(pieces) == checked(["".join(pieces)])


@pytest.mark.parametrize(
    ("text", "sources"),
    [("It is 4.", "b"), ("90 and 4.", "ab"), ("They swim.", "c"), ("Yes.", "abc"), ("The documents do not say.", "")],
)
def test_sources_are_inferred_for_an_answer_without_marks(text, sources):
    assert "".join(passage.source for passage in likely_sources(text, "What?", SHOWN)) == sources
