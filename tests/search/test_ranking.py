"""Ranking, mostly with the real default embedder."""

import nanochain as nc
from nanochain.search.ranking import rank
from nanochain.search.stores.base import Candidate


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


def test_a_passage_rises_towards_a_better_neighbour_but_never_passes_it():
    candidates = [Candidate("a", "a", 0, 0.9, 0.9), Candidate("a", "a", 1, 0.3, 0.3), Candidate("b", "b", 1, 0.4, 0.4)]
    assert [(c.id, c.number) for c, _ in rank(candidates, 0.5)] == [("a", 0), ("a", 1), ("b", 1)]


def test_an_embedder_whose_cosines_are_all_high_keeps_its_say():
    candidates = [Candidate("near", "n", 0, 0.92, 0), Candidate("far", "f", 0, 0.8, 0.2)]
    assert [rank(candidates, weight)[0][0].id for weight in (0, 0.5, 1)] == ["near", "near", "far"]
