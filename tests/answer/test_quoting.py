import re

import pytest

import nanochain as nc
from nanochain.answer.quoting import best_quotes
from tests.answer.samples import COMPANIES

NOTHING = "Nothing in the documents matches the question."


def test_with_no_model_it_quotes_and_says_how_to_connect_one(folder):
    streamed = []
    answer = nc.ask("How long do I have to send a bike back?", folder, on_text=streamed.append)
    assert answer.text.startswith('"You may return any bicycle within 30 days." [1]')
    assert "OPENAI_API_KEY" in answer.text
    assert "".join(streamed) == answer.text
    assert str(answer).endswith("\n\n[1] returns.txt")
    assert answer.usage.total_tokens == 0


@pytest.mark.parametrize("number", ["1001", "1002", "1003"])
def test_with_no_model_the_row_that_the_question_names_is_quoted(tmp_path, number):
    (tmp_path / "orders.csv").write_text("order,status\n1001,shipped\n1002,cancelled\n1003,pending\n1004,returned")
    assert re.findall(r"100\d", nc.ask(f"What is the status of order {number}?", tmp_path).text) == [number]


def test_a_named_file_comes_first_but_is_not_the_only_one(folder):
    assert nc.ask("What does the Kestrel weigh?", folder).text.startswith('"It weighs 11 kg."')
    assert nc.ask("Can I return my Kestrel bicycle?", folder).citations[0].source == "returns.txt"


def test_an_unrelated_question_gets_no_quotation(folder):
    answer = nc.ask("Who composed the opera Carmen?", folder)
    assert (answer.text, answer.citations) == ("Nothing in the documents matches the question.", [])


@pytest.mark.parametrize(
    "question",
    [
        "Compare Acme's, Borealis's and Corvid's net income.",
        "net income of acme, borealis and corvid",
        "Compare net income",
    ],
)
def test_a_comparison_quotes_each_file_with_its_unit_and_years(reports, question):
    answer = nc.ask(question, reports)
    for unit, income, _ in COMPANIES.values():
        assert re.search(rf"\(in {unit}\)[ …]+2024 2023 … Net income \$ {income} ", answer.text)
    assert sorted(p.place for p in answer.citations) == [f"{name.upper()}_2024.pdf, page 11" for name in COMPANIES]


@pytest.mark.parametrize("question", ["Who audits Acme?", "What dividend did Corvid pay?", "Where is Zenith based?"])
def test_a_question_that_only_sounds_related_gets_no_quotation(reports, question):
    assert nc.ask(question, reports).text == NOTHING


def test_a_chinese_word_is_as_rare_as_itself_and_not_as_its_last_character():
    rarity = nc.vectorIndex(["美国很大。", "法国很美。", "中国很远。"]).term_rarity("中国")
    assert rarity["中国"] > rarity["国"]


def test_an_faq_is_quoted_with_its_answer():
    index = nc.vectorIndex(
        ["How do I reset my password?\nChoose Forgot on the first screen.\n\nWho are we?\nA bakery."]
    )
    assert "Choose Forgot" in nc.ask("How can I reset the password?", index).text.partition("\n")[0]


def test_passages_are_quoted_as_they_are_given():
    passages = [nc.Passage("Otters eat fish.", "a.txt"), nc.Passage("The rent is 90 pounds a week.", "b.pdf", 4)]
    answer = nc.ask("What is the rent?", passages)
    assert answer.text.startswith('"The rent is 90 pounds a week." [1]')
    assert answer.sources() == "[1] b.pdf, page 4"


def test_a_row_that_says_its_years_comes_before_one_that_does_not():
    pages = ["Net sales | 12 | 10 | 6", "Results\n| 2024 | 2023\nNet sales | 28 | 25"]
    answer = nc.ask("What were net sales?", nc.vectorIndex([nc.Document.from_pages("a.pdf", pages)]))
    assert answer.text.startswith('"| 2024 | 2023 … Net sales | 28 | 25"')


def test_another_files_like_sentence_is_not_quoted_beside_the_named_files():
    texts = {
        "Acme.txt": "There were 1,204 registered owners of our stock.",
        "Zenith.txt": "There were 993 holders of our stock.",
    }
    index = nc.vectorIndex(list(texts.items()))
    question = "How many holders of Acme's stock were there?"
    passages = index.search(question)
    passages.files = []
    assert {quote.text for quote in best_quotes(index, question, passages)} == set(texts.values())
    passages.files = ["Acme.txt"]
    assert [quote.text for quote in best_quotes(index, question, passages)] == [texts["Acme.txt"]]


def test_the_row_with_the_questions_number_is_quoted_in_any_language(tmp_path):
    rows = [f"{117340 + number};0{number + 1}.02.2026;Köln;bezahlt" for number in range(9)]
    (tmp_path / "liste.csv").write_text("\n".join(["Nr;Datum;Ort;Zustand", *rows]), encoding="utf-8")
    assert re.findall(r"11734\d", nc.ask("What happened to my order 117345?", tmp_path).text) == ["117345"]
