"""Ranking, mostly with the real default embedder."""

import nanochain as nc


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
