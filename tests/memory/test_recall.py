import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nanochain import InputError, MemScore, SummaryBufferMemory
from nanochain.testing import FakeEmbedder


def said(*texts, role="user"):
    return [(role, text) for text in texts]


def filler(count):
    return said(*(f"chatter{number}x" for number in range(count)))


def memory_of(messages, times=None, **options):
    saved = {"version": 1, "summary": "", "messages": messages, "times": times or [], "buffered": len(messages)}
    return SummaryBufferMemory.from_dict(saved, word_limit=10**6, **{"embedder": FakeEmbedder(), **options})


def find(messages, query, k=1, **options):
    """The positions of the recalled messages."""
    return [messages.index(found) for found in memory_of(messages, **options).recall(query, k)]


def rewrite(memory, texts):
    while [text for _, text in memory.all_messages] != texts[: len(memory.all_messages)]:
        memory.delete_last_message()
    for text in texts[len(memory.all_messages) :]:
        memory.add_message("user", text)


def test_the_default_embedder_finds_by_meaning():
    messages = said("The invoice is overdue.", "My puppy is called Rex.", "It rained all day.")
    assert find(messages, "dog", embedder=None) == [1]


def test_only_new_messages_are_embedded():
    embedder = FakeEmbedder()
    memory = memory_of(said("apple", "pear"), embedder=embedder)
    memory.recall("plum")
    embedder.embedded.clear()
    memory.add_message("user", "plum")
    assert memory.recall("plum", 1) == said("plum")
    assert embedder.embedded == ["user: plum"]


@given(st.lists(st.lists(st.sampled_from(["apple", "pear?", "plum", "", "apple pie"]), max_size=5), max_size=4))
def test_after_any_edits_results_are_those_of_a_new_memory(versions):
    memory = memory_of([])
    for texts in versions:
        rewrite(memory, texts)
        assert memory.recall("apple pear", 9) == memory_of(said(*texts)).recall("apple pear", 9)


def test_a_failed_embedding_loses_nothing(monkeypatch):
    embedder = FakeEmbedder()
    memory = memory_of(said("apple", "pear"), embedder=embedder)
    memory.recall("apple")
    rewrite(memory, ["apple", "plum", "fig"])
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(embedder, "embed", lambda texts: 1 / 0)
        memory.recall("apple")
    rewrite(memory, ["apple"])
    assert memory.recall("pear") == said("apple")
    rewrite(memory, ["apple", "plum", "fig"])
    assert memory.recall("plum", 1) == said("plum")


def test_repeats_stay_distinct():
    assert memory_of(said("apple") + filler(6) + said("apple")).recall("apple", 2) == said("apple", "apple")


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
    assert find(messages, "live", 2, times=times) == [0, 6]
    assert find(messages, "live", 2, times=times, memscore=MemScore(recency=0.5)) == [6, 0]


def test_bad_arguments():
    with pytest.raises(InputError, match="k must be"):
        find(said("a"), "a", -1)
    with pytest.raises(InputError, match="query"):
        find(said("a"), None)
    with pytest.raises(InputError, match="memscore must be"):
        find(said("a"), "a", memscore=0.5)


def test_a_message_that_was_repeated_very_often_is_still_found():
    memory = SummaryBufferMemory(10**9, embedder=FakeEmbedder())
    for word in ["zebra", "zebra", "yak"] * 150:
        memory.add_message("user", word)
    assert memory.recall("yak", 1) == [("user", "yak")]
