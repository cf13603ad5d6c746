"""Ranking, mostly with the real default embedder."""

from types import SimpleNamespace

import numpy as np
import pytest

import nanochain as nc
from nanochain.search.ranking import Hit, with_feedback
from nanochain.testing import FakeEmbedder


def best(documents, query):
    return nc.vectorIndex(documents).query_documents(query, 1)["documents"][0]


def test_meaning_beats_a_chance_word():
    documents = ["Physicians treat illness in hospitals.", "I feel that bridges need paint.", "Tax is due."]
    assert best(documents, "I feel sick and want to see a doctor") == documents[0]


def test_a_fact_at_the_end_of_500_words_is_found():
    long = "The committee met and discussed the budget at length again. " * 50 + "The parrot is called Ziggy."
    assert best([long, "Dogs make loyal pets.", "Parrots eat seeds."], "What is the parrot called?") == long


def test_an_exact_code_beats_its_lookalikes():
    documents = [f"Error E{n} means that the pump has stopped." for n in range(4300, 4410)]
    documents.append("Spare gaskets for the north depot are stocked under part number E4417, on the top shelf.")
    assert best(documents, "What does error E4417 mean?") == documents[-1]


def test_keywords_take_over_in_a_script_that_the_embedder_does_not_know():
    documents = [
        "富士山は日本で一番高い山です。",
        "返品は購入から三十日以内に受け付けます。",
        "会議は毎週月曜日に行われます。",
    ]
    assert best(documents, "返品はいつまでできますか？") == documents[1]
    documents = ["Возврат товара возможен в течение месяца.", "Как работает наш офис?"]
    assert best(documents, "Возможен ли возврат?") == documents[0]


def report(company, year, source=None, income=1):
    """A report that names its company on every page but the one with the figures."""
    trades = ["rail", "ship", "farm", "mine", "port", "mill", "bank", "shop", "road", "wind"]
    talk = [f"{company} expects that the taxes on its {trade} business will vary." for trade in trades]
    rows = "".join(f"Cost line {n} $ {n}5 $ {n}6\n" for n in range(60))
    pages = [f"{company} annual report {year}", *talk, f"Statement of earnings\n{rows}Net income $ {income}"]
    return nc.Document.from_pages(source or f"{company.upper()}_{year}.pdf", pages)


@pytest.fixture(scope="module")
def reports():
    return nc.vectorIndex([report(name, year) for name in ("Acme", "Borealis", "Corvid") for year in (2023, 2024)])


def test_the_named_files_row_beats_its_other_pages_and_other_files(reports):
    passages = reports.search("What was Borealis's net income in 2023?")
    assert passages.files == ["BOREALIS_2023.pdf"]
    assert passages[0].place == "BOREALIS_2023.pdf, page 12"
    assert any("Net income" in passage.text for passage in passages[:2])


@pytest.mark.parametrize(
    ("query", "files"),
    [
        ("Compare Acme's and Corvid's net income in 2024", {"ACME_2024.pdf", "CORVID_2024.pdf"}),
        ("compare acme and corvid net income in 2023", {"ACME_2023.pdf", "CORVID_2023.pdf"}),
        ("How did Acme's net income change from 2023 to 2024?", {"ACME_2023.pdf", "ACME_2024.pdf"}),
    ],
)
def test_each_file_of_a_comparison_comes_early(reports, query, files):
    passages = reports.search(query)
    assert set(passages.files) == {passage.source for passage in passages[:2]} == files
    assert [passage.score for passage in passages] == sorted((passage.score for passage in passages), reverse=True)


def test_a_query_that_names_no_file_gets_the_best_page_of_each(reports):
    passages = reports.search("Compare net income", 7)
    assert passages.files == []
    assert len({passage.source for passage in passages}) == 6


def test_a_file_is_named_by_its_title_too():
    index = nc.vectorIndex(
        [report(name, 2024, f"scan{n}.pdf") for n, name in enumerate(["Acme", "Borealis", "Corvid"])]
    )
    assert index.search("What was Borealis's net income?").files == ["scan1.pdf"]


def test_names_do_not_hide_the_best_passage():
    filler = "\n\n".join(f"Section {n}. Book early, keep your receipts, and ask about route {n}." for n in range(40))
    handbook = "Holidays are 25 days a year.\n\nThe cap on travel expenses is 400 pounds a trip."
    index = nc.vectorIndex([("travel.md", filler), ("expenses.md", filler), ("handbook.md", handbook)])
    assert index.search("What is the cap on travel expenses?")[0].source == "handbook.md"


def test_a_name_that_hundreds_of_files_share_favours_none_of_them():
    documents = [(f"minutes/{n}.txt", f"Item {n} was deferred.") for n in range(1000, 1300)]
    documents.append(("minutes/last.txt", "The roof is leaking."))
    index = nc.vectorIndex(documents, embedder=FakeEmbedder())
    assert index.search("minutes about the roof")[0].source == "minutes/last.txt"


def test_a_document_that_is_cut_anew_is_not_ranked_by_its_old_terms():
    index = nc.vectorIndex(embedder=FakeEmbedder())
    text = "Nothing happened. " * 60 + "The parrot is Ziggy."
    for index.chunk_size in (600, 50, 400):
        [id] = index.add_documents([text])
        assert "Ziggy" in index.search("parrot")[0].text
        index.delete_documents([id])


@pytest.mark.parametrize(
    ("documents", "query"),
    [
        (["Die Häuser und die Gärten der Stadt sind alt.", "Das Auto ist nicht in der Garage."], "Haus"),
        (["Гарантия на велосипеды — два года.", "Какой сегодня день?"], "Какой велосипед?"),
        (["رقم الطلب ٤٤١٧", "رقم الطلب ٤٤١٨"], "4417"),
    ],
)
def test_other_languages_need_no_setting(documents, query):
    assert best(documents, query) == documents[0]


def test_a_comparison_does_not_look_for_one_name_in_the_others_file():
    def company(name, rival, staff):
        history = [f"In {year} {name} opened store {year % 97}." for year in range(1960, 2020)]
        pages = [*history, f"{rival} is a competitor.", f"We have {staff} employees."]
        return nc.Document.from_pages(f"{name}.pdf", pages)

    index = nc.vectorIndex([company("Acme", "Corvid", 40), company("Corvid", "Acme", 900)], embedder=FakeEmbedder())
    passages = index.search("Which has more employees, Acme or Corvid?", 2)
    assert {passage.text for passage in passages} == {"We have 40 employees.", "We have 900 employees."}


def test_a_name_is_found_with_its_words_run_together():
    index = nc.vectorIndex([report("It", 2024, f"{name}.pdf") for name in ("northwaterworks", "bluebird", "other")])
    assert index.search("Net income of North Water Works").files == ["northwaterworks.pdf"]
    assert index.search("Net income of Blue Bird").files == ["bluebird.pdf"]


@pytest.mark.parametrize(
    ("query", "word"),
    [("kırtasiye", "KIRTASİYE"), ("KIRTASİYE", "kırtasiye"), ("KAPI", "kapı"), ("کتابی", "كتابي"), ("كتابي", "کتابی")],
)
@pytest.mark.parametrize("around", ["{}", "Bu bir {} ve daha çok gibi ama için"])
def test_turkish_cases_and_persian_letters_match(query, word, around):
    index = nc.vectorIndex([("a.txt", around.format(word)), ("b.txt", "masraf")], embedder=FakeEmbedder())
    assert index.mentions(query) == {"a.txt": 1}


@pytest.mark.parametrize("caption", ["Figure 5: Growth", "Fig. 5. Growth"])
def test_a_numbered_caption_is_found(caption):
    pages = [f"Sales rose in most of our 5 regions last year, as figure {n} shows." for n in range(10, 30)]
    pages.insert(7, f"{'Other words stand here. ' * 20}\n{caption}")
    index = nc.vectorIndex([nc.Document.from_pages("a.pdf", pages)], embedder=FakeEmbedder())
    assert 8 in [passage.page for passage in index.search("what does figure 5 show?", 3)]


def test_feedback_moves_a_weak_match_towards_what_other_files_found_but_not_a_strong_one():
    clause, other = np.eye(2)
    store = SimpleNamespace(vectors=lambda keys: {key: (clause, other)[key.number] for key in keys})
    agreeing = [[Hit(name, name, 0, 0.8), Hit(name, name, 1, 0.4)] for name in "abcdef"]
    weak, strong = ([Hit(name, name, 1, score), Hit(name, name, 0, 0.4)] for name, score in [("y", 0.5), ("z", 1.0)])
    assert [hits[0].number for hits in with_feedback(store, [*agreeing, weak, strong])] == [0] * 7 + [1]
