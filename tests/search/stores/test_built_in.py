"""The public contract on each built-in store, and what they all promise beyond it."""

import json
import multiprocessing
import socket
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

import nanochain as nc
from nanochain.errors import InputError, StoreError
from nanochain.search.stores import base, database_server
from nanochain.store_tests import StoreContract
from nanochain.store_tests.contract import entry_of
from nanochain.testing import FakeEmbedder
from tests.support.databases import SERVERS, free_port
from tests.support.stores import found, on

everywhere = on("memory", "folder", *SERVERS)
lasting = on("folder", *SERVERS)
servers = on(*SERVERS)

LONG = " ".join(f"Sentence {number} is about walrus{number % 7} habits." for number in range(120))


@everywhere
class TestContract(StoreContract):
    @pytest.fixture
    def store(self, place):
        return place.store()

    @pytest.fixture
    def other(self, place, store):
        if place.kind == "memory":
            return store
        return place.store()


@servers
def test_a_newer_format_is_refused(place, monkeypatch):
    with monkeypatch.context() as later:
        for module in (base, database_server):
            later.setattr(module, "FORMAT_VERSION", 99)
        place.open().close()
    with pytest.raises(StoreError, match=r"format 99.*Upgrade"):
        place.open()


@lasting
def test_later_fields_are_stored_under_the_names_that_format_2_has(place):
    entry = entry_of("k", ["cat"])
    record = replace(entry.record, reader="7", stale="It is\ndamaged.", mail={"sender": "ann"}, read_with={"hidden": 1})
    place.store().write([replace(entry, record=record)])
    assert place.store().list_records() == [record]
    names = "id revision source metadata name root file_hash file_stamp file modified reader title passages pages paged"
    assert list(json.loads(record.to_json())) == names.split()


@lasting
def test_one_client_at_a_time_holds_a_folder(place):
    events = []

    def hold(store):
        with store.lock_folder("/drive"):
            events.append("in")
            time.sleep(0.05)
            events.append("out")

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(hold, [place.store() for _ in range(3)]))
    assert events == ["in", "out"] * 3


@servers
@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_workers_share_an_open_index(place):
    index = place.open()
    index.add_documents(["a cat"], ids=["cat"])
    assert found(index, "cat") == ["cat"]

    def work(word):
        index.add_documents([f"a {word}"], ids=[word])
        assert found(index, word, 1) == [word]
        index.close()

    workers = [multiprocessing.get_context("fork").Process(target=work, args=[word]) for word in ("dog", "emu")]
    for worker in workers:
        worker.start()
    assert found(index, "cat", 1) == ["cat"]
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0]
    assert sorted(found(index, "cat")) == ["cat", "dog", "emu"]


@lasting
def test_names_keep_indexes_apart(place):
    names = [f"{place.name}{'x' * 80}{ending}" for ending in (".a", "_a", "..")]
    for name in names:
        place.open(name=name).add_documents(["cat"], ids=[name])
    assert [found(place.open(name=name), "cat") for name in names] == [[name] for name in names]


@everywhere
def test_persist_copies_without_embedding(place, tmp_path):
    index = place.open()
    index.add_documents([LONG, "cat"], ids=["long", "cat"])
    embedder = FakeEmbedder()
    with nc.vectorIndex.load(index.persist(tmp_path / "copy"), name=place.name, embedder=embedder) as copy:
        assert copy.query_documents("cat")["documents"] == ["cat", LONG]
    assert embedder.embedded == ["cat"]


@lasting
def test_another_embedder_is_refused(place):
    place.open(FakeEmbedder("first")).add_documents(["cat"])
    with pytest.raises(StoreError, match=r"'first'.*'second'"):
        place.open(FakeEmbedder("second"))
    resized = place.open(FakeEmbedder("first", dimensions=8))
    for use in (resized.search, resized.add_documents):
        with pytest.raises(StoreError, match=r"256 dimensions.*gives 8"):
            use("dog")
    assert len(resized) == 1


@everywhere
def test_a_closed_index_says_so(place):
    index = place.open()
    index.close()
    with pytest.raises(StoreError, match="closed"):
        len(index)


@servers
def test_a_server_that_is_killed_and_restarted(place):
    index, idle = place.open(), place.open()
    index.add_documents(["cat", LONG, "gone"], ids=["cat", "long", "gone"], metadata={"n": 1})
    index.delete_documents(["gone"])
    place.server.kill()
    try:
        with pytest.raises(StoreError, match=f"127.0.0.1:{place.server.port}.*Check that"):
            index.search("cat")
    finally:
        place.server.start()
    for client in (index, idle, place.open()):
        assert client.query_documents("cat", where={"n": {"$gt": 0}})["documents"] == ["cat", LONG]
    index.add_documents(["dog"], ids=["dog"])
    assert found(idle, "dog", 1) == ["dog"]


def everything_in(error):
    """All that a traceback, a debugger or an error tracker would show of the exception and those behind it."""
    text = "".join(traceback.format_exception_only(error)) + repr(error.args) + repr(vars(error))
    return text + "".join(everything_in(other) for other in (error.__cause__, error.__context__) if other)


SCHEMES = ["mongodb", "postgresql", "redis", "http"]


@pytest.mark.parametrize("listening", [False, True], ids=["closed", "silent"])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_an_unreachable_server_gives_a_clear_error_without_the_password(scheme, listening, monkeypatch, caplog):
    from nanochain._core import address, postgres
    from nanochain.search.stores import chroma_server, mongodb, redis

    assert address.CONNECT_SECONDS <= 5
    for module in (chroma_server, mongodb, postgres, redis):
        monkeypatch.setattr(module, "CONNECT_SECONDS", 1 if module is postgres else 0.3)
    caplog.set_level("DEBUG")
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        if listening:
            silent.listen()
        port, started = silent.getsockname()[1], time.monotonic()
        with pytest.raises(StoreError, match=f"{scheme}://127.0.0.1:{port}.*Check that") as caught:
            nc.vectorIndex(store=f"{scheme}://ann:hunter%402@127.0.0.1:{port}/0", embedder=FakeEmbedder())
    assert time.monotonic() - started < 20  # Not a measure of speed: the clients' own defaults are 30 s or none.
    assert "hunter" not in everything_in(caught.value) + caplog.text


@pytest.mark.parametrize("password", ["hunter@2", "hunter/2", "hunter?2", "hunter#2", "hunter%zz", "hunter[2"])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_an_unescaped_password_is_refused_unseen(scheme, password):
    with pytest.raises(InputError, match="Percent-encode") as caught:
        nc.vectorIndex(store=f"{scheme}://ann:{password}@127.0.0.1:{free_port()}", embedder=FakeEmbedder())
    assert "hunter" not in everything_in(caught.value)
