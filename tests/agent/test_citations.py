import pytest
from hypothesis import given
from hypothesis import strategies as st

from nanochain import Passage
from nanochain.agent.citations import CitationChecker, without_marks

TEXTS = {"a": "Rent 90, port 80", "b": "Levels: [1,2,3]. Read row[2] and clause [7].", "c": "Otters swim, says Lee [2]"}
SHOWN = [Passage(text, name, context=text) for name, text in TEXTS.items()]


def checked(pieces):
    checker = CitationChecker(SHOWN, ["Is [3, 1] sorted?"])
    text = "".join(map(checker.feed, pieces)) + checker.finish()
    return text, "".join(passage.source for passage in checker.cited)


@pytest.mark.parametrize(
    ("written", "shown", "cited"),
    [
        ("A [3]. B [1][3].", "A [1]. B [2][1].", "ca"),
        ("A [9]. B [2][8]. C [99]. D [6] [2]", "A. B [1]. C. D [1]", "b"),
        ("A [2; 1]", "A [1][2]", "ba"),
        ("A [3, 17]. B [2, 80].", "A [1]. B [2, 80].", "c"),
        ("In [0, 1) it holds [2]", "In [0, 1) it holds [1]", "b"),
        ("A[2-3]", "A[1][2]", "bc"),
        ("A [2, 1] [3].", "A [1][2] [3].", "bac"),
        ("A [1, 2][3]. B [3] [1-2]", "A [1][2][3]. B [3] [1][2]", "abc"),
        ("A【2†L1-L3】 B ［3］ C 〔1〕", "A[1] B [2] C [3]", "bca"),
        ("甲[2，1]。乙[3、1]。丙[２]。دال [٣،٢]", "甲[1][2]。乙[3][2]。丙[1]。دال [3][1]", "bac"),
        ("A [[2]] B [[3]][[9]].", "A [1] B [2].", "bc"),
        ("A [2, p. 1]. B [3, pp. 1-2; 2: page 3]. C [3，第1页]", "A [1]. B [2][1]. C [2]", "bc"),
        ("A [Passages 2 and 3] B [Source: 1, Doc 2] C [^3]", "A [1][2] B [3][1] C [2]", "bca"),
        ("So says Lee [2] of otters [3].", "So says Lee ⟦2⟧ of otters [1].", "c"),
        ("答え【2】", "答え[1]", "b"),
        ("A [Passage 2] B [source 9]", "A [1] B", "b"),
        ("```\nrows[2]\n``` [3]", "```\nrows[2]\n``` [1]", "c"),
        ("A stray ` tick [x.\nB [2]", "A stray ` tick [x.\nB [1]", "b"),
    ],
)
def test_marks_are_renumbered_and_invented_ones_dropped(written, shown, cited):
    assert checked([written]) == checked(written) == (shown, cited)


@pytest.mark.parametrize(
    "text",
    [
        "The default ports are [80, 443]",
        "The port is [80]",
        "The other port is [443]",
        "It lies in [0, 1]",
        "It lies in [1, n-1] or [2, x]",
        "Sizes [2, 4, 8] fit",
        "From [1-100] on",
        "The levels are [1, 2, 3].",
        "No, [3, 1] is not",
        "The steps are [2, 3]",
        "The matrix [[1, 2], [2, 3]] is square",
        "The series [1, 1, 2] grows",
        "Set x = [2] there",
        "Set x[2] = 1 there",
        "Read row[2], argv[0] and grid[9]",
        "See clause [7].",
        "See [2](https://example.com)",
        "In [2019], `rows[2]` [sic]",
    ],
)
def test_other_bracketed_numbers_are_left_alone(text):
    assert checked([f"{text} [3]."]) == checked(f"{text} [3].") == (f"{text} [1].", "c")
    assert without_marks(f"{text} [1].", SHOWN[1:2]) == f"{text}."


def test_only_the_strings_of_json_are_checked():
    checker = CitationChecker(SHOWN)
    assert checker.check_json('{"sizes": [3, 2], "why": "Otters [3]"}') == '{"sizes": [3, 2], "why": "Otters [1]"}'


@given(st.lists(st.sampled_from([*"[]`1 3,9a\n(=【】†p.", "[2]", " [3, 2]", " [9]"]), max_size=30).map("".join))
def test_how_the_text_is_cut_makes_no_difference(text):
    assert checked(text) == checked([text])
