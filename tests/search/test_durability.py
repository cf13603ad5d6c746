"""Nothing acknowledged is lost."""

import os
import random
import shutil
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import nanochain as nc
from tests.search import durable_worker
from tests.search.durable_worker import Embedder, text_of

pytestmark = pytest.mark.filterwarnings("error::nanochain.errors.NanochainWarning")
both_engines = pytest.mark.parametrize("engine", ["exact", "chroma"])


def start(role, folder, engine, prefix="d", count=0, most_bytes=0):
    command = [sys.executable, durable_worker.__file__, role, folder, engine, prefix, str(count), str(most_bytes)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def opened(folder, engine="auto"):
    return nc.vectorIndex(store=folder, embedder=Embedder(), engine=engine)


def assert_whole(folder, engine, acknowledged):
    with opened(folder, engine) as index:
        found = index.query_documents("anything", len(index))
        stored = dict(zip(found["ids"], found["documents"], strict=True))
        assert len(stored) == len(index)
        assert set(acknowledged) <= set(stored)
        shared = stored.pop("shared")
        assert shared == text_of("shared", int(shared.split()[1].partition("v")[2]))
        assert stored == {id: text_of(id) for id in stored}
        assert [index.search(f"key{id}x", 1)[0].id for id in acknowledged[-3:]] == acknowledged[-3:]
    with closing(sqlite3.connect(folder / "documents.ledger.sqlite3")) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.mark.parametrize(("engine", "kills"), [("exact", 4), ("chroma", 2)])
def test_a_writer_killed_at_random_moments(tmp_path, engine, kills):
    chance, acknowledged = random.Random(7), []
    for kill in range(kills):
        with start("write", tmp_path, engine, f"k{kill}n") as writer:
            acknowledged.append(writer.stdout.readline().strip())
            time.sleep(chance.uniform(0, 0.1))
            writer.kill()
            acknowledged += writer.stdout.read().split()
        assert_whole(tmp_path, engine, acknowledged)


@both_engines
@pytest.mark.skipif(sys.platform == "win32", reason="fills the disk with a POSIX limit on file size")
def test_a_full_disk(tmp_path, engine):
    with start("write", tmp_path, engine, most_bytes=350_000) as writer:
        *acknowledged, error = writer.stdout.read().splitlines()
    assert acknowledged
    assert "disk is not full" in error
    assert_whole(tmp_path, engine, acknowledged)
    with opened(tmp_path, engine) as index:
        assert len(index) == len(acknowledged) + 1
        index.add_documents(["room again"])
        assert index.search("room")[0].text == "room again"


@both_engines
def test_two_writing_and_four_reading_processes(tmp_path, engine):
    count = 20 if engine == "exact" else 4
    writers = [start("write", tmp_path, engine, prefix, count) for prefix in "ab"]
    readers = [start("read", tmp_path, engine) for _ in range(4)]
    acknowledged = []
    for lines in zip(*(writer.stdout for writer in writers), strict=True):
        acknowledged += map(str.strip, lines)
        for reader in readers:
            reader.stdin.writelines(lines)
            reader.stdin.flush()
    for process in writers + readers:
        process.communicate()
    assert [process.returncode for process in writers + readers] == [0] * 6
    assert len(acknowledged) == 2 * count
    assert_whole(tmp_path, engine, acknowledged)


@pytest.mark.parametrize("engine", [None, "exact", "chroma"])
def test_eight_threads(tmp_path, engine):
    index = opened(engine and tmp_path, engine or "auto")

    def work(thread):
        for number in range(3 if engine == "chroma" else 10):
            id = f"t{thread}n{number}"
            index.add_documents([text_of(id), text_of("shared", thread)], ids=[id, "shared"])
            assert index.search(f"key{id}x", 1)[0].id == id
            if number:
                assert index.delete_documents([id]) == 1
                assert id not in index.query_documents(f"key{id}x")["ids"]

    with index, ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
        assert len(index) == 9


@both_engines
def test_a_notebook_cell_run_again(tmp_path, engine):
    folder = tmp_path / "database"
    first = opened(folder, engine)
    first.add_documents(["one"])
    second = opened(folder, engine)
    second.add_documents(["one", "two"])
    assert first.query_documents("two")["documents"] == ["two", "one"]
    if sys.platform != "win32":  # Windows does not delete open files.
        shutil.rmtree(folder)
        third = opened(folder, engine)
        third.add_documents(["three"])
        first.add_documents(["four"])
        second.close()
        assert third.query_documents("four")["documents"] == ["four", "three"]
        assert first.query_documents("three")["documents"] == ["three", "four"]
        third.close()
    first.close()


def test_a_damaged_ledger_gives_a_clear_error(tmp_path):
    (tmp_path / "documents.ledger.sqlite3").write_bytes(b"not a database" * 100)
    with pytest.raises(nc.StoreError, match=r"is damaged.*backup"):
        opened(tmp_path)


def test_a_read_only_folder_can_be_searched(tmp_path, monkeypatch):
    with opened(tmp_path) as index:
        index.add_documents(["kept"])
    monkeypatch.setattr(os, "access", lambda *_: False)  # Permissions do not bind root.
    with opened(tmp_path) as index:
        assert index.search("kept")[0].text == "kept"
        with pytest.raises(nc.StoreError, match="write to"):
            index.add_documents(["more"])
