import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nanochain import InputError, MemScore
from nanochain.memory.recall import Recall
from nanochain.testing import FakeEmbedder


def said(*texts, role="user"):
    return [(role, text) for text in texts]


def filler(count):
    return said(*(f"chatter{number}x" for number in range(count)))


def find(messages, query, k=1, recall=None):
    return (recall or Recall(FakeEmbedder())).search(messages, query, k, times=[0] * len(messages))


def test_the_default_embedder_finds_by_meaning():
    messages = said("The invoice is overdue.", "My puppy is called Rex.", "It rained all day.")
    assert find(messages, "dog", recall=Recall()) == [1]


def test_only_new_messages_are_embedded():
    recall, messages = Recall(embedder := FakeEmbedder()), said("apple", "pear")
    find(messages, "plum", recall=recall)
    embedder.embedded.clear()
    assert find(messages + said("plum"), "plum", recall=recall) == [2]
    assert embedder.embedded == ["user: plum"]


@given(st.lists(st.lists(st.sampled_from(["apple", "pear?", "plum", "", "apple pie"]), max_size=5), max_size=4))
def test_after_any_edits_results_are_those_of_a_new_index(versions):
    recall = Recall(FakeEmbedder())
    for texts in versions:
        assert find(said(*texts), "apple pear", 9, recall) == find(said(*texts), "apple pear", 9)


def test_a_failed_embedding_loses_nothing(monkeypatch):
    recall = Recall(embedder := FakeEmbedder())
    find(said("apple", "pear"), "apple", recall=recall)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(embedder, "embed", lambda texts: 1 / 0)
        find(said("apple", "plum", "fig"), "apple", recall=recall)
    assert find(said("apple"), "pear", 5, recall) == [0]
    assert find(said("apple", "plum", "fig"), "plum", recall=recall) == [1]


def test_repeats_stay_distinct_and_the_later_comes_first():
    assert find(said("apple") + filler(6) + said("apple"), "apple", 2) == [7, 0]


def test_the_end_of_a_long_message_is_found_once():
    messages = said("Nothing much happened here. " * 500 + "The code is zebra.") + filler(3)
    found = find(messages, "zebra", 9)
    assert (found[0], sorted(found)) == (0, [0, 1, 2, 3])


def test_blanks_and_empty_cases():
    assert find(said("", "apple", " \n"), "apple", 5) == [1]
    assert find(said(""), "apple") == find([], "apple") == find(said("apple"), " ") == find(said("a"), "a", 0) == []


def test_the_answer_comes_with_its_question():
    messages = filler(150) + said("Where is the spare key?", "Under the mat.") + filler(5)
    assert find(messages, "spare key", 2) == [150, 151]


def test_what_a_named_speaker_said_beats_what_was_said_of_them():
    messages = [
        ("Al", "roses Bo and tulips"),
        *filler(5),
        ("Bo", "roses Al and tulips"),
        *filler(5),
        ("Cy", "Al Bo roses"),
    ]
    assert find(messages, "Al roses", 3) == [12, 0, 6]
    assert find(messages, "Bo roses", 3) == [12, 6, 0]


def test_memscore_favours_the_recent_but_not_the_irrelevant():
    messages = said("I live in Rome") + filler(5) + said("I live in Oslo now") + filler(5)
    times = [0] + [time.time()] * 11
    assert Recall(FakeEmbedder()).search(messages, "live", 2, times=times) == [0, 6]
    assert Recall(FakeEmbedder(), MemScore(recency=0.5)).search(messages, "live", 2, times=times) == [6, 0]


def test_bad_arguments():
    with pytest.raises(InputError, match="k must be"):
        find(said("a"), "a", -1)
    with pytest.raises(InputError, match="query"):
        find(said("a"), None)
    with pytest.raises(InputError, match="memscore must be"):
        Recall(memscore=0.5)
