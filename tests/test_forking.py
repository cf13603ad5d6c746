"""Objects that were made and used before a fork, as under multiprocessing and gunicorn's preload."""

import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2
import pytest

import nanochain as nc
from nanochain.testing import FakeEmbedder
from tests.support.databases import free_port
from tests.support.forking import busy_threads, in_children, join_children, start_child
from tests.support.waiting import eventually

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="This system has no fork.")


def test_a_folder_index_keeps_what_a_worker_adds_after_the_parent_has_closed_it(tmp_path):
    index = nc.vectorIndex(["The first note."], store=tmp_path, embedder=FakeEmbedder())
    index.search("note")
    closed, added = multiprocessing.Event(), multiprocessing.Event()

    def add():
        closed.wait()
        index.add_documents([f"Note {number}." for number in range(20)])

    def search():
        added.wait()
        assert len(index.search("note", 50)) == 21

    writer, reader = start_child(add), start_child(search)
    index.close()
    closed.set()
    join_children(writer)
    added.set()
    join_children(reader)
    assert len(nc.vectorIndex(store=tmp_path, embedder=FakeEmbedder())) == 21


@pytest.mark.parametrize("stored", [False, True])
def test_children_forked_during_searches_and_writes_can_do_both(stored, tmp_path):
    options = {"embedder": FakeEmbedder(), "store": tmp_path if stored else None}
    index = nc.vectorIndex([f"Note {number}." for number in range(50)], **options)
    toolbox = nc.Toolbox(**options)
    memory = nc.SummaryBufferMemory(10**9, embedder=FakeEmbedder())

    def use(word):
        index.add_documents([f"{word} {os.urandom(4).hex()}"], ids=[word])
        assert index.search(word, 1)[0].id == word
        toolbox.add((word, f"Feed the {word}.", lambda: None), replace=True)
        assert toolbox.search(f"a hungry {word}", 1)[0].name == word
        memory.add_message("user", word)
        assert memory.recall(word, 1) == [("user", word)]

    use("first")
    with busy_threads(lambda: use("zebra"), lambda: use("yak")):
        in_children(lambda number: use(["ant", "bee", "cat", "dog", "eel", "fox"][number]), 6)


def test_gunicorn_with_preload(server, tmp_path):
    def reply(body):
        return f"Heard {body['messages'][-1]['content']}"

    def get(path):
        return client.get(path).raise_for_status().json()

    server.default = reply
    port = free_port()
    root = Path(__file__).parents[1]
    options = f"--preload --workers 2 --threads 2 --bind 127.0.0.1:{port} --log-level error --no-control-socket"
    command = [sys.executable, "-m", "gunicorn", *options.split(), "--pythonpath", root, "tests.support.preloaded:app"]
    with (
        subprocess.Popen(command, cwd=tmp_path, start_new_session=True) as master,
        httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, headers={"connection": "close"}) as client,
    ):
        try:
            eventually(lambda: get("/totals") and len(list(tmp_path.glob("worker-*"))) == 2)
            with ThreadPoolExecutor(6) as users:
                replies = list(users.map(get, [f"/word{number}" for number in range(30)]))
            totals = get("/totals")
        finally:
            os.killpg(master.pid, signal.SIGKILL)
    assert replies == [{"found": f"word{n}", "tool": "forecast", "answer": f"Heard word{n}"} for n in range(30)]
    assert totals == {"documents": 31, "messages": 62, "turns": 31}
