import numpy as np
import pytest

from nanochain.search.keywords import Statistics, keyword_scores, query_terms, terms_of
from nanochain.search.stores import open_store
from nanochain.search.stores.base import Entry, Piece, Query, Record


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("running", "She runs."),
        ("cafe", "CAFÉ"),
        ("E4417", "(e-4417)"),
        ("2015", "FY2015"),
        ("1234.5", "$1,234.5"),
        ("weather", "getWeather"),
        ("github", "GitHub"),
        ("CEO", "the Chief Executive Officer"),
        ("IT", "the IT desk"),
        ("東京", "私は東京に住む"),
        ("猫", "黒い猫です"),
        ("ABC", "ＡＢＣ"),
        ("भारत", "भारत में"),
    ],
)
def test_a_query_matches(query, text):
    assert terms_of(query)
    assert set(terms_of(query)) <= set(terms_of(text))


def test_terms_are_short_and_hold_no_operators():
    terms = terms_of('the "a* OR b:c" NEAR(' + "x" * 1000)
    assert all(term.isalnum() and len(term) <= 64 for term in terms)
    assert "the" not in terms


def test_the_embedded_store_scores_as_the_shared_formula_does():
    texts = ["otter otter river", "river bank and river mud", "desert", "otter deleted"]
    store = open_store(None, "documents", "none")
    vectors = np.ones((1, 1), np.float32)
    for text in texts:
        store.write([Entry(Record(text, text, text, {}), [Piece(0, 0, None, text)], vectors)])
        store.candidates(Query(vectors[0], {}, None, 10))
    store.delete([texts.pop()])
    query = query_terms("otter river unknown")
    found = {candidate.id: candidate.keywords for candidate in store.candidates(Query(vectors[0], query, None, 10))}
    statistics = Statistics(3, 8 / 3, {"otter": 1, "river": 2})
    expected = keyword_scores(query, statistics, [terms_of(text) for text in texts])
    assert [found[text] for text in texts] == pytest.approx(expected)
    assert expected[0] > expected[1] > expected[2] == 0
