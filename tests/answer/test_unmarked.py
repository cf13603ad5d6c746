import pytest

import nanochain as nc
from nanochain.testing import FakeModel

TEXTS = {"a": "Rent 90", "b": "Tea 4", "c": "Otters swim"}


@pytest.mark.parametrize(
    ("text", "sources"),
    [
        ("It is 4.", "b"),
        ("90 and 4.", "ab"),
        ("They swim.", "c"),
        ("Yes.", "abc"),
        ("Quite so, my friend.", "abc"),
        ("The documents do not say.", ""),
    ],
)
def test_sources_are_inferred_for_an_answer_without_marks(text, sources):
    passages = [nc.Passage(passage, name) for name, passage in TEXTS.items()]
    answer = nc.ask("What?", passages, model=FakeModel([text]))
    assert "".join(passage.source for passage in answer.citations) == sources
    assert not answer.marked
