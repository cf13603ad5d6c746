from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nanochain import Passage, ToolCall
from nanochain.agent.citations import CitationChecker, ground, without_marks
from nanochain.agent.run import Step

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


PAGE = """Results for the year
(in thousands)
| 2024 | 2023
Sales | $1,469,502 | $1,200,100
Stock | 2,500 | 3,100
Net income | 210,000 | 190,000
The board met in Leeds. It approved a new
warehouse near the port. Nothing else was decided."""


def grounded(answer, *texts, question="What happened?", steps=()):
    passages = [Passage(text, f"{name}.txt", context=text) for name, text in zip("ab", texts, strict=False)]
    citations, unverified = ground(answer, passages, question, passages, steps)
    return [passage.quotes for passage in citations], unverified


def test_a_row_is_quoted_with_its_header_and_a_derived_figure_is_listed():
    quotes, unverified = grounded("In 2024 sales were $1,469.5 million [1], up 22.4%, or by £999,999.", PAGE)
    assert quotes == [["(in thousands)", "| 2024 | 2023", "Sales | $1,469,502 | $1,200,100"]]
    assert unverified == ["22.4%", "£999,999"]


@pytest.mark.parametrize(
    ("answer", "text", "quote"),
    [
        ("A warehouse was approved [1].", PAGE, "It approved a new\nwarehouse near the port."),
        ("According to [1], they met in Leeds.", PAGE, "The board met in Leeds."),
        ("仓库建在港口附近。[1]", "董事会开了会。新仓库将建在港口附近。没有别的决定。", "新仓库将建在港口附近。"),
        ("Лодку арендуют на пристани [1].", "Кафе закрыто. Аренда лодок на пристани.", "Аренда лодок на пристани."),
        ("It costs 1,200.50 euros [1].", "Guten Tag. Der Preis ist 1.200,50 €. Danke.", "Der Preis ist 1.200,50 €."),
    ],
)
def test_the_sentence_that_supports_a_claim_is_quoted_in_any_language(answer, text, quote):
    assert grounded(answer, text) == ([[quote]], [])


def test_each_passage_is_quoted_for_its_own_claim():
    text = "Rent is due monthly. Pets are banned."
    assert grounded("No pets [1]. Rent is monthly [2].", text, text)[0] == [
        ["Pets are banned."],
        ["Rent is due monthly."],
    ]


def test_a_bare_yes_is_supported_by_what_answers_the_question():
    assert grounded("Yes [1].", PAGE, question="Did the board meet in Leeds?")[0] == [["The board met in Leeds."]]


def test_list_numbers_names_and_the_questions_year_are_no_figures_but_its_amount_is():
    answer = "1. In Q3 of 2019, COVID-19 cost £77 [1].\n2. So it did."
    assert grounded(answer, PAGE, question="Did it cost £77 in 2019?")[1] == ["£77"]


def test_a_short_figure_is_not_borne_out_by_an_unrelated_row():
    assert grounded("Debt fell by $2.5 million [1].", PAGE) == ([[]], ["$2.5 million"])


def test_a_short_figure_in_another_script_needs_no_word_in_common():
    assert grounded("库存为250万美元[1]，而不是260万美元。", PAGE)[1] == ["260万"]


def test_the_date_that_the_model_was_told_is_not_unverified():
    assert grounded(f"As of {date.today()}, they met in Leeds [1].", PAGE)[1] == []


def test_the_sentence_that_find_text_found_is_quoted():
    steps = [Step("", ToolCall("1", "find_text", {"text": "port"}), "1 match.")]
    assert grounded("It occurs in the board's results [1].", PAGE, steps=steps)[0][0][-1].endswith("near the port.")


def test_the_row_of_an_sql_result_is_quoted_under_its_columns_and_without_our_notes():
    text = "SQL: SELECT sum(Amount) AS total FROM t\nResult: 1 row.\ntotal\n4650.5\nNote: Left out the total row."
    result = Passage(text, "t.csv", context=text, sql="SELECT sum(Amount) AS total FROM t")
    [cited], unverified = ground("The total is £4,650.50 [1].", [result], "How much?", [result], [])
    assert (cited.quotes, unverified) == (["total", "4650.5"], [])


def test_what_a_tool_counted_is_verified_but_not_a_passage_that_was_not_cited():
    steps = [Step("", ToolCall("1", "find_text", {}), "83 matches.\n\nPassage [2], from b.txt:\nIt was 41.")]
    assert grounded("It occurs 83 times, or 41 [1].", PAGE, steps=steps)[1] == ["41"]
