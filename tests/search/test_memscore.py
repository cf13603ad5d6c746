import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nanochain import InputError, MemScore


def test_recency_halves_with_each_half_life():
    memscore = MemScore(recency=0.4, importance=0.2, half_life=10)
    assert [memscore.score(1, age) for age in (-5, 0, 10, 20, math.inf)] == pytest.approx([1.4, 1.4, 1.2, 1.1, 1])
    assert memscore.score(0.5, importance=1) == pytest.approx(0.6)


@given(st.floats(0, 1), st.floats(0.001, 1), st.floats(allow_nan=False), st.floats(allow_nan=False))
def test_relevance_is_dominant(recency, relevance, age, importance):
    memscore = MemScore(recency, 1 - recency)
    assert relevance <= memscore.score(relevance, age, importance) < memscore.score(2.01 * relevance)


@pytest.mark.parametrize(
    "options",
    [{"recency": -1}, {"recency": 0.6, "importance": 0.6}, {"half_life": 0}, {"recency": "1"}, {"recency": math.nan}],
)
def test_bad_weights_are_refused(options):
    with pytest.raises(InputError, match="MemScore"):
        MemScore(**options)
