"""Running a function in forked children, as multiprocessing and gunicorn do."""

import multiprocessing
import threading
import time
from contextlib import contextmanager

CHILD_SECONDS = 60


def start_child(function, *arguments):
    child = multiprocessing.get_context("fork").Process(target=function, args=arguments, daemon=True)
    child.start()
    return child


def join_children(*children):
    """Fail if any child raised or hung. A child's traceback is in the captured stderr."""
    deadline = time.monotonic() + CHILD_SECONDS
    try:
        for child in children:
            child.join(max(deadline - time.monotonic(), 0))
        assert [child.exitcode for child in children] == [0] * len(children)
    finally:
        for child in children:
            child.kill()


def in_children(function, count=1):
    """Call `function(number)` in `count` children at once."""
    join_children(*[start_child(function, number) for number in range(count)])


@contextmanager
def busy_threads(*functions):
    """Call each function over and over on a thread of its own, until the block ends."""
    stop = threading.Event()

    def repeat(function):
        while not stop.is_set():
            function()

    threads = [threading.Thread(target=repeat, args=[function], daemon=True) for function in functions]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stop.set()
        for thread in threads:
            thread.join(CHILD_SECONDS / 2)
    assert not any(thread.is_alive() for thread in threads)
