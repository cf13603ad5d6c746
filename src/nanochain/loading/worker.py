"""A worker process: a fresh interpreter that runs one call at a time, within limits of time and memory.

It is started with `subprocess`, not `multiprocessing`, so it never imports the user's `__main__`, inherits no
threads or locks, and can be started from a notebook or a daemonic process. Calls and results travel over its
standard input and output, as pickles.
"""

import faulthandler
import gc
import os
import pickle
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from io import FileIO
from typing import IO, Any, NamedTuple, TypeVar

T = TypeVar("T")

_START = "import sys; sys.path[:] = sys.argv[1:]; from nanochain.loading.worker import serve; serve()"
# OpenBLAS reserves memory for a thread on every core, which would count against the limit.
_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}
_LENGTH_BYTES = 8


class Limits(NamedTuple):
    """What one call may use. The limit on memory holds on Linux only."""

    seconds: float
    memory_bytes: int


class WorkerError(Exception):
    """A call crashed its worker, or passed a limit. The message completes "Cannot read a.pdf: ..."."""


class Worker:
    """The parent's handle on one worker process.

    Raises:
        OSError: If the process cannot be started.
    """

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,  # A buffer has a lock, which a fork could leave locked.
            env=os.environ | _ENVIRONMENT,
        )
        assert self._process.stdin and self._process.stdout
        self._requests = self._process.stdin
        self._replies = self._process.stdout
        try:
            _receive(self._replies)
        except EOFError:
            self.close()
            raise OSError(f"{sys.executable} did not start as a Python that can import nanochain") from None

    @property
    def is_alive(self) -> bool:
        """Whether the process can take another call."""
        return self._process.poll() is None

    def call(self, function: Callable[[], T], limits: Limits) -> T:
        """Run a function that can be pickled, and return its result or raise its error."""
        started = time.monotonic()
        memory = f"the limit of {limits.memory_bytes // 10**6:,} MB of memory"
        try:
            _send(self._requests, (function, limits))
            result, error = _receive(self._replies)
        except (EOFError, OSError):
            self.close()
            if time.monotonic() - started >= limits.seconds:
                raise WorkerError(f"it took over the limit of {limits.seconds:.0f} seconds") from None
            raise WorkerError(f"it crashed its reader, or needs over {memory}") from None
        if isinstance(error, MemoryError):
            self.close()
            raise WorkerError(f"it needs over {memory}")
        if error is not None:
            raise error
        return result  # type: ignore[no-any-return]

    def kill(self) -> None:
        """End the process at once. Any thread may call this."""
        self._process.kill()

    def close(self) -> None:
        """Let an idle process exit, and wait for it."""
        self.disown()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(timeout=2)
        self._process.kill()
        self._process.wait()

    def disown(self) -> None:
        """Close this side of the pipes. A forked child must, or the worker would outlive its real parent."""
        self._requests.close()
        self._replies.close()
        self._process.poll()  # In a forked child this marks the process as ended, so that it is never signalled.


def serve() -> None:
    """The worker's main loop. It ends when the parent closes the pipe."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what Ctrl-C stops.
    gc.set_threshold(50_000)  # Parsers make many objects and few cycles.
    with FileIO(0) as requests, FileIO(os.dup(1), "w") as replies:
        os.dup2(2, 1)  # What a library prints must not get into the replies.
        _send(replies, "ready")
        with suppress(EOFError, BrokenPipeError):
            while True:
                _send(replies, _run(*_receive(requests)))


def _run(function: Callable[[], object], limits: Limits) -> tuple[object, Exception | None]:
    # faulthandler's timer runs outside the interpreter, so it also ends a call that is stuck in C code.
    faulthandler.dump_traceback_later(limits.seconds, exit=True)
    _limit_memory(limits.memory_bytes)
    try:
        return function(), None
    except Exception as error:
        return None, error
    finally:
        faulthandler.cancel_dump_traceback_later()


def _limit_memory(memory_bytes: int) -> None:
    if sys.platform == "linux":
        import resource

        _, ceiling = resource.getrlimit(resource.RLIMIT_DATA)
        if ceiling != resource.RLIM_INFINITY:
            memory_bytes = min(memory_bytes, ceiling)
        resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, ceiling))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # A crash leaves no dump of the document on disk.


def _send(pipe: IO[bytes], message: object) -> None:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    unsent = memoryview(len(data).to_bytes(_LENGTH_BYTES) + data)
    while unsent:
        unsent = unsent[pipe.write(unsent) :]


def _receive(pipe: IO[bytes]) -> Any:
    length = int.from_bytes(_read_exactly(pipe, _LENGTH_BYTES))
    return pickle.loads(_read_exactly(pipe, length))


def _read_exactly(pipe: IO[bytes], length: int) -> bytearray:
    data = bytearray()
    while len(data) < length:
        chunk = pipe.read(min(length - len(data), 1 << 16))
        if not chunk:
            raise EOFError
        data += chunk
    return data
