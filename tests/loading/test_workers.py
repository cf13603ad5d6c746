"""A bad file costs only itself, wherever the library is called from."""

import os
import signal
import subprocess
import sys

import pytest

import nanochain as nc
from nanochain.loading import reading, workers
from tests.readers.pdfs import make_pdf, nested_forms, saved
from tests.support.forking import in_children

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs fork, signals or a limit on memory")


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [
        pytest.param("MEMORY_LIMIT_BYTES", 150_000_000, "150 MB of memory", marks=linux_only),
        ("TIME_LIMIT_SECONDS", 0.2, "over the limit of 0 seconds"),
    ],
)
def test_a_file_that_never_ends_is_skipped(write, text_of, monkeypatch, limit, value, message):
    with monkeypatch.context() as patch:
        patch.setattr(reading, limit, value)
        with pytest.raises(nc.InputError, match=rf"bomb\.pdf.*{message}"):
            text_of("bomb.pdf", nested_forms(9))
    assert text_of("good.pdf", saved(make_pdf("fine"))) == "fine"


def test_the_pages_of_a_long_file_come_back_in_order(text_of):
    pages = [f"page{number}" for number in range(150)]
    assert text_of("a.pdf", saved(make_pdf(*pages))).split() == pages


def test_a_folder_of_plain_text_starts_no_process(write, tmp_path, monkeypatch):
    monkeypatch.setattr(reading.reader_pool, "submit", lambda *_: pytest.fail("A worker was asked."))
    write("a.md", "a")
    write("b.csv", "b,c")
    assert len(list(nc.load_documents(tmp_path))) == 2


def test_a_script_needs_no_main_guard(write):
    pdf = write("a.pdf", saved(make_pdf("fine")))
    script = write(
        "script.py", "import sys, nanochain as nc\nprint('once')\nprint(nc.load_files_from_path(sys.argv[1]))"
    )
    done = subprocess.run([sys.executable, "-W", "error", script, pdf], capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("once\n[('a.pdf', 'fine')]\n", "")


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_sitecustomize_may_print(write, tmp_path, unbuffered):
    write("site/sitecustomize.py", "print('Welcome ' * 10_000)")
    paths = os.pathsep.join([str(tmp_path / "site"), *sys.path])
    program = "import sys, nanochain as nc; print(nc.load_files_from_path(sys.argv[1]))"
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", program, write("a.pdf", saved(make_pdf("fine")))],
        env=os.environ | {"PYTHONPATH": paths, "PYTHONUNBUFFERED": unbuffered},
        capture_output=True,
        text=True,
        check=True,
        timeout=25,
    )
    assert done.stdout.splitlines()[1:] == ["[('a.pdf', 'fine')]"]


def test_a_worker_that_waits_for_input_is_given_up(write, tmp_path, monkeypatch):
    write("sitecustomize.py", "input()")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(workers, "START_SECONDS", 0.2)
    with pytest.raises(OSError, match="did not start"):
        workers.Worker()


@linux_only
def test_ctrl_c_stops_a_parse_and_its_worker(write):
    program = """
import os, signal, sys, threading, time, nanochain as nc
from nanochain.loading.reading import reader_pool

workers = []

def interrupt():
    while not reader_pool._workers:
        time.sleep(0.01)
    time.sleep(0.2)  # for the parse to start
    workers.extend(reader_pool._workers.values())
    os.kill(os.getpid(), signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=interrupt).start()
try:
    list(nc.load_documents(sys.argv[1]))
finally:
    print(workers[0]._process.wait(timeout=20))
"""
    bomb = write("a.pdf", nested_forms(9))
    done = subprocess.run([sys.executable, "-c", program, bomb], capture_output=True, check=False, timeout=50)
    assert done.returncode == -signal.SIGINT
    assert int(done.stdout) == -signal.SIGKILL


@linux_only
def test_forked_children_read_with_workers_of_their_own(write, tmp_path):
    for name in "abc":
        write(f"{name}.pdf", saved(make_pdf(name)))
    documents = nc.load_documents(tmp_path)
    assert next(documents).text == "a"

    def read_the_rest(_):
        assert [document.text for document in documents] == ["b", "c"]

    in_children(read_the_rest, 2)
    read_the_rest(None)
