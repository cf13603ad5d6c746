import pytest

from nanochain.search.keywords import terms_of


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
        ("IT", "the IT desk"),
        ("東京", "私は東京に住む"),
        ("猫", "黒い猫です"),
        ("ABC", "ＡＢＣ"),
        ("भारत", "भारत में"),
        ("kırtasiye", "KIRTASİYE"),
        ("كتاب عربي", "کتاب عربی"),
    ],
)
def test_a_query_matches(query, text):
    assert terms_of(query)
    assert set(terms_of(query)) <= set(terms_of(text))


def test_terms_are_short_and_hold_no_operators():
    terms = terms_of('the "a* OR b:c" NEAR(' + "x" * 1000)
    assert all(term.isalnum() and len(term) <= 64 for term in terms)
    assert "the" not in terms
