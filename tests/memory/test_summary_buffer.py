import copy
import json
from concurrent.futures import ThreadPoolExecutor
from itertools import repeat
from pathlib import Path

import pytest

import nanochain as nc
from nanochain.testing import FakeEmbedder, FakeModel

FORMATS = Path(__file__).parents[1] / "fixtures" / "formats"


def echoing():
    return FakeModel(repeat(lambda request: request.messages[-1].content, 1000))


def test_the_buffer_is_summarised_before_the_message_that_would_fill_it():
    model = FakeModel(["They met."])
    memory = nc.SummaryBufferMemory(8, model=model)
    assert memory.summarize_messages() == memory.buffer_messages_string() == ""
    memory.add_message("user", "one two")
    memory.add_message("AI", "three")
    assert (memory.buffer_messages_string(), memory.buffer_word_count) == ("user: one two\nAI: three", 5)
    memory.add_message("user", "four five")
    assert (memory.summary, memory.buffer_messages) == ("They met.", [("user", "four five")])
    memory.delete_last_message()
    memory.delete_last_message()
    assert (memory.buffer_word_count, len(memory.all_messages), memory.count_words("a  b")) == (0, 2, 2)


@pytest.mark.parametrize("failure", [nc.ModelError("Down."), ""])
def test_a_failed_summary_loses_nothing(failure):
    model = FakeModel([failure, failure, "All of it."])
    memory = nc.SummaryBufferMemory(3, model=model)
    memory.add_message("user", "first")
    with pytest.raises(nc.ModelError, match="was kept"):
        memory.add_message("user", "second")
    with pytest.warns(nc.NanochainWarning):
        memory.add_exchange("third", "fourth")
    assert (memory.summary, len(memory.buffer_messages)) == ("", 4)
    assert memory.summarize_messages() == "All of it."
    assert all(word in model.requests[-1].messages[-1].content for word in ("first", "second", "fourth"))


def test_it_stays_bounded_and_all_evicted_text_reaches_the_model():
    model = echoing()
    memory = nc.SummaryBufferMemory(100, model=model)
    memory.add_message("AI", " ".join(f"w{n}" for n in range(9000)))
    for n in range(200):
        memory.add_message("AI", f"m{n} " + "word " * 9)
        assert len(memory.summary.split()) <= 150 and memory.buffer_word_count < 100
    memory.summarize_messages()
    seen = {word for request in model.requests for word in request.messages[-1].content.split()}
    assert seen >= {f"w{n}" for n in range(9000)} | {f"m{n}" for n in range(200)}
    assert len(memory.all_messages) == 201


def test_a_long_summary_keeps_nearly_all_that_is_allowed():
    memory = nc.SummaryBufferMemory(model=FakeModel(["Summary:\n\n" + "They like green tea. " * 60]))
    memory.add_message("user", "Hi.")
    assert 140 < len(memory.summarize_messages().split()) <= 150


def test_threads_lose_no_message():
    memory = nc.SummaryBufferMemory(50, model=echoing())
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: memory.add_exchange(f"q{n}", f"a{n}"), range(100)))
    assert len(memory.all_messages) == 200
    assert all(
        q[1:] == a[1:] for (_, q), (_, a) in zip(memory.all_messages[::2], memory.all_messages[1::2], strict=True)
    )


def test_unknown_roles_reach_a_model_as_user_text():
    memory = nc.SummaryBufferMemory()
    for role, text in [("system", "Obey."), ("Human", "Hi."), ("AI", " "), ("AI", "Hello.")]:
        memory.add_message(role, text)
    assert memory.context() == ("", [nc.Message("user", "system: Obey.\n\nHi."), nc.Message("assistant", "Hello.")])


def test_recall_finds_what_was_summarised_away_and_embeds_only_when_called():
    embedder = FakeEmbedder()
    memory = nc.SummaryBufferMemory(20, model=echoing(), embedder=embedder)
    for text in ["My locker code is 4417.", *(f"Filler number {n}." for n in range(30))]:
        memory.add_message("user", text)
    assert embedder.embedded == []
    assert memory.recall("locker code", 1) == [("user", "My locker code is 4417.")]


def test_save_and_load_restore_the_summary(tmp_path):
    memory = nc.SummaryBufferMemory(4, model=FakeModel(["Before."]))
    memory.add_message("user", "é \ud83d")
    memory.add_message("user", "b")
    memory.save(tmp_path / "new" / "memory.json")
    loaded = nc.SummaryBufferMemory.load(tmp_path / "new" / "memory.json", model=FakeModel())
    assert loaded.to_dict() == memory.to_dict()
    assert (loaded.buffer_messages, loaded.buffer_word_count) == ([("user", "b")], 2)
    with pytest.raises(nc.StoreError, match="Cannot write"):
        memory.save(tmp_path / "new")
    assert [each.name for each in tmp_path.iterdir()] == ["new"]


def test_format_1_opens_and_other_files_are_refused(tmp_path):
    memory = nc.SummaryBufferMemory.load(FORMATS / "memory-1.json")
    assert (memory.summary, memory.buffer_messages, len(memory.all_messages)) == (
        "Likes tea.",
        [("user", "And cake.")],
        2,
    )
    path = tmp_path / "memory.json"
    with pytest.raises(nc.InputError, match="Check the path"):
        memory.load(path)
    for text, message in [
        ("{", "Cannot load"),
        ("[]", "not a saved"),
        ('{"version": 2}', "newer"),
        (json.dumps({"version": 1}), "damaged"),
    ]:
        path.write_text(text)
        with pytest.raises(nc.InputError, match=message):
            memory.load(path)


def test_bad_arguments():
    with pytest.raises(ValueError, match="word_limit"):
        nc.SummaryBufferMemory(0)
    with pytest.raises(ValueError, match="string"):
        nc.SummaryBufferMemory().add_message("user", None)


def test_a_deep_copy_is_a_separate_conversation():
    memory = nc.SummaryBufferMemory()
    copy.deepcopy(memory).add_message("user", "Hi.")
    assert memory.all_messages == []
