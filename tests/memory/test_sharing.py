"""One conversation in several processes, through a store or through a file."""

import pickle
import sqlite3
import uuid
from contextlib import closing

import pytest

import nanochain as nc
from nanochain.testing import FakeEmbedder, FakeModel
from tests.support.forking import in_children
from tests.support.shared_state import SHARED_STORES, location


def brief():
    return FakeModel(["Short."] * 500)


def exchanges(memory):
    texts = [text for _, text in memory.all_messages]
    return list(zip(texts[::2], texts[1::2], strict=True))


@pytest.mark.parametrize("kind", SHARED_STORES)
def test_four_workers_keep_every_exchange(kind, tmp_path):
    where = {"store": location(kind, tmp_path), "id": uuid.uuid4()}
    memory = nc.SummaryBufferMemory(30, model=brief(), embedder=FakeEmbedder(), **where)
    memory.add_exchange("first", "zebra")  # Used before the fork, as under gunicorn's preload.

    def work(worker):
        for n in range(30):
            memory.add_exchange(f"q{worker}.{n}", f"a{worker}.{n}")

    in_children(work, 4)
    found = exchanges(nc.SummaryBufferMemory(**where))
    assert len(found) == 121
    for worker in range(4):
        own = [pair for pair in found if pair[0].startswith(f"q{worker}")]
        assert own == [(f"q{worker}.{n}", f"a{worker}.{n}") for n in range(30)]
    assert memory.summary == "Short." and memory.buffer_word_count < 30
    assert memory.recall("zebra", 1) == [("assistant", "zebra")]
    assert nc.SummaryBufferMemory(store=where["store"], id="someone else").all_messages == []


def test_a_summary_made_while_another_worker_writes_loses_nothing(tmp_path):
    other = nc.SummaryBufferMemory(store=tmp_path, id="ann")

    def slow_summary(request):
        other.add_message("user", "meanwhile")
        return "One."

    memory = nc.SummaryBufferMemory(model=FakeModel([slow_summary]), store=tmp_path, id="ann")
    memory.add_message("user", "one")
    memory.summarize_messages()
    assert (other.summary, other.buffer_messages) == ("One.", [("user", "meanwhile")])


def test_an_outdated_summary_does_not_replace_a_newer_one(tmp_path):
    other = nc.SummaryBufferMemory(model=FakeModel(["One and two."]), store=tmp_path, id="ann")

    def slow_summary(request):
        other.add_message("user", "two")
        other.summarize_messages()
        return "One."

    memory = nc.SummaryBufferMemory(model=FakeModel([slow_summary]), store=tmp_path, id="ann")
    memory.add_message("user", "one")
    assert memory.summarize_messages() == "One and two."


def test_a_long_conversation_keeps_small_records_and_clear_deletes_them_all(tmp_path):
    memory = nc.SummaryBufferMemory(200, model=brief(), store=tmp_path, id=7)
    for n in range(300):
        memory.add_exchange(f"q{n}", f"a{n}")
    reopened = pickle.loads(pickle.dumps(nc.SummaryBufferMemory(store=tmp_path, id="7")))
    assert exchanges(reopened) == [(f"q{n}", f"a{n}") for n in range(300)]
    with closing(sqlite3.connect(tmp_path / "records.sqlite3")) as database:
        assert database.execute("SELECT max(length(value)) FROM records").fetchone()[0] < 10_000
        memory.clear()
        assert database.execute("SELECT count(*) FROM records").fetchone() == (0,)
    assert (memory.all_messages, memory.summary, repr(memory)) == ([], "", "SummaryBufferMemory(id='7')")


def test_a_saved_memory_moves_to_a_store_but_replaces_nothing(tmp_path):
    memory = nc.SummaryBufferMemory()
    memory.add_exchange("q", "a")
    memory.save(tmp_path / "m.json")
    nc.SummaryBufferMemory.load(tmp_path / "m.json", store=tmp_path, id="ann")
    assert nc.SummaryBufferMemory(store=tmp_path, id="ann").to_dict() == memory.to_dict()
    with pytest.raises(nc.InputError, match="already has"):
        nc.SummaryBufferMemory.load(tmp_path / "m.json", store=tmp_path, id="ann")


@pytest.mark.parametrize("options", [{"store": "state"}, {"store": "state", "id": object()}, {"id": "ann"}])
def test_store_and_id_go_together(options):
    with pytest.raises(nc.InputError, match="needs"):
        nc.SummaryBufferMemory(**options)


def test_processes_that_save_to_one_file_lose_nothing(tmp_path):
    file = tmp_path / "m.json"

    def chat(worker):
        memory = nc.SummaryBufferMemory.load(file, missing_ok=True, word_limit=20, model=brief())
        for n in range(20):
            memory.add_exchange("again", f"a{worker}.{n}")
            memory.save(file)

    in_children(chat, 3)
    expected = [("again", f"a{worker}.{n}") for worker in range(3) for n in range(20)]
    assert sorted(exchanges(nc.SummaryBufferMemory.load(file))) == sorted(expected)
    assert list(tmp_path.iterdir()) == [file]


def test_two_chats_taking_turns_see_each_other_and_stay_summarized(tmp_path):
    file = tmp_path / "m.json"
    chats = [nc.SummaryBufferMemory.load(file, missing_ok=True, word_limit=20, model=brief()) for _ in range(2)]
    for n in range(30):
        chats[n % 2].add_exchange(f"q{n}", f"a{n}")
        chats[n % 2].save(file)
        assert exchanges(chats[n % 2]) == [(f"q{m}", f"a{m}") for m in range(n + 1)]
        assert chats[n % 2].buffer_word_count < 30


@pytest.mark.parametrize("summarized", [False, True])
def test_what_another_program_cleared_does_not_come_back(tmp_path, summarized):
    file = tmp_path / "m.json"
    first = nc.SummaryBufferMemory(model=brief())
    first.add_exchange("private", "noted")
    first.summary = "A private note."
    if summarized:
        first.summarize_messages()
    first.save(file)
    second = nc.SummaryBufferMemory.load(file)
    second.clear()
    second.save(file)
    first.add_exchange("q", "a")
    first.save(file)
    for memory in (first, nc.SummaryBufferMemory.load(file)):
        assert (memory.summary, exchanges(memory)) == ("", [("q", "a")])


def test_a_program_that_never_read_the_file_deletes_nothing_from_another(tmp_path):
    chats = [nc.SummaryBufferMemory(), nc.SummaryBufferMemory()]
    for n in range(4):
        chats[n % 2].add_exchange(f"q{n}", "a")
        chats[n % 2].save(tmp_path / "m.json")
    assert sorted(exchanges(nc.SummaryBufferMemory.load(tmp_path / "m.json"))) == [(f"q{n}", "a") for n in range(4)]


def test_a_deleted_message_stays_deleted_and_a_new_memory_replaces_the_file(tmp_path):
    file = tmp_path / "m.json"
    first = nc.SummaryBufferMemory()
    first.add_exchange("q", "oops")
    first.save(file)
    second = nc.SummaryBufferMemory.load(file)
    second.add_message("user", "more")
    second.save(file)
    first.delete_last_message()
    first.save(file)
    assert [text for _, text in nc.SummaryBufferMemory.load(file).all_messages] == ["q", "more"]
    nc.SummaryBufferMemory().save(file)
    assert nc.SummaryBufferMemory.load(file).all_messages == []
