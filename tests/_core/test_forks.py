import io
import os
import sys
import threading
import time
from importlib import import_module
from types import SimpleNamespace

import pytest

from nanochain._core.forks import ForkSafeLock
from nanochain._core.progress import progress, someone_is_watching
from nanochain._core.sqlite import Database, Schema
from tests.support.forking import busy_threads, in_children, join_children, start_child


@pytest.mark.parametrize("order", [1, -1])
def test_a_fork_waits_for_the_holder_so_the_child_gets_whole_data(order):
    outer, inner = list({ForkSafeLock(fork_wait=30), ForkSafeLock(fork_wait=30)})[::order]
    pair = [0, 0]

    def change():
        with outer:
            pair[0] += 1
            time.sleep(0.03)
            with inner:
                pair[1] += 1
        time.sleep(0.001)

    def check(_):
        with outer, inner:
            assert pair[0] == pair[1]
            assert not outer.interrupted

    with busy_threads(change):
        in_children(check, 3)


def test_a_lock_held_for_too_long_is_free_in_the_child_and_says_so():
    lock, held, done = ForkSafeLock(fork_wait=0.05), threading.Event(), threading.Event()

    def hold():
        with lock:
            held.set()
            done.wait()

    def check(_):
        with lock:
            assert lock.interrupted

    threading.Thread(target=hold, daemon=True).start()
    held.wait()
    in_children(check)
    done.set()
    assert not lock.interrupted


def test_a_fork_does_not_wait_for_another_threads_import(tmp_path, monkeypatch):
    started, may_finish = threading.Event(), threading.Event()
    monkeypatch.setitem(sys.modules, "gate", SimpleNamespace(started=started, may_finish=may_finish))
    (tmp_path / "slow_module.py").write_text("import gate\ngate.started.set()\nin_time = gate.may_finish.wait(8)\n")
    monkeypatch.syspath_prepend(tmp_path)
    importer = threading.Thread(target=import_module, args=["slow_module"])
    importer.start()
    started.wait()
    child = start_child(int)
    may_finish.set()
    importer.join()
    join_children(child)
    assert sys.modules.pop("slow_module").in_time


class Terminal(io.StringIO):
    """A stream whose writes stall, in this process, until they are let go."""

    def __init__(self):
        super().__init__()
        self.stalled, self.go_on = threading.Event(), threading.Event()
        self.parent = os.getpid()

    def isatty(self):
        return True

    def write(self, text):
        if os.getpid() == self.parent and text.strip():
            self.stalled.set()
            self.go_on.wait()
        return super().write(text)


def test_a_child_can_show_progress_though_another_thread_was_drawing_a_bar(monkeypatch):
    terminal = Terminal()
    monkeypatch.setattr(sys, "stderr", terminal)

    def draw(_=None):
        with progress("Indexing", 2, "files") as advance:
            advance.__self__.refresh()
        assert "Indexing" in terminal.getvalue()

    thread = threading.Thread(target=draw, daemon=True)
    thread.start()
    terminal.stalled.wait()
    try:
        in_children(draw)
    finally:
        terminal.go_on.set()
    thread.join()


def test_a_program_that_only_imports_the_notebook_kernel_shows_no_progress():
    import_module("ipykernel")
    assert not someone_is_watching()


def test_a_thread_can_drop_a_database_while_a_fork_holds_the_locks():
    databases = [Database(None, Schema("test", ["CREATE TABLE notes (text)"]))]
    databases[0].query("SELECT * FROM notes")
    dropper = threading.Thread(target=databases.clear, daemon=True)
    was_blocked = []

    class DropsDuringTheFork(ForkSafeLock):
        def before_fork(self):
            if not was_blocked:
                dropper.start()
                dropper.join(20)
                was_blocked.append(dropper.is_alive())

    lock = DropsDuringTheFork()
    in_children(lambda _: lock)
    assert was_blocked == [False]
