"""Worker processes: fresh interpreters that run one call at a time, within limits of time and memory.

They start when there is work, are shared by all callers, and exit when idle. They are started with `subprocess`, not
`multiprocessing`, so they never import the user's `__main__`, inherit no threads or locks, and can be started from a
notebook or a daemonic process. Calls and results travel over standard input and output, as pickles.
"""

import atexit
import faulthandler
import gc
import heapq
import itertools
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from dataclasses import dataclass, field
from io import BufferedReader, BufferedWriter
from typing import Any, NamedTuple, TypeVar, cast

from nanochain._core.forks import after_fork

T = TypeVar("T")

START_SECONDS = 60

_START = "import sys; sys.path[:] = sys.argv[1:]; from nanochain.loading.workers import serve; serve()"
# OpenBLAS reserves memory for a thread on every core, which would count against the limit.
_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1"}
_READY = b"\0nanochain worker ready\n"
_IDLE_SECONDS = 10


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
            env=os.environ | _ENVIRONMENT,
        )
        self._requests = cast(BufferedWriter, self._process.stdin)
        self._replies = cast(BufferedReader, self._process.stdout)
        # A sitecustomize module runs before the worker's own code. It may print anything, or wait for input.
        deadline = threading.Timer(START_SECONDS, self.kill)
        deadline.daemon = True
        deadline.start()
        is_ready = any(line.endswith(_READY) for line in self._replies)
        deadline.cancel()
        if not is_ready:
            self.close()
            raise OSError(f"{sys.executable} did not start as a Python that can import nanochain")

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
            result, error = pickle.load(self._replies)
        except (EOFError, OSError, pickle.UnpicklingError):
            self.close()
            if time.monotonic() - started >= limits.seconds:
                raise WorkerError(f"it took over the limit of {limits.seconds:.0f} seconds") from None
            raise WorkerError(f"it crashed its reader, or needs over {memory}") from None
        except BaseException:
            self.close()  # Half a message may be in the pipe.
            raise
        if isinstance(error, MemoryError):
            self.close()
            raise WorkerError(f"it needs over {memory}")
        if error is not None:
            raise error
        return result  # type: ignore[no-any-return]

    def kill(self) -> None:
        """End the process, and wait for it. Any thread may call this."""
        self._process.kill()
        self._process.wait()

    def close(self) -> None:
        """End the process, and free its pipes."""
        self.kill()
        self.disown()

    def disown(self) -> None:
        """Close this side of the pipes. A forked child must, or the worker would outlive its real parent."""
        self._requests.raw.close()  # not through the buffer, whose lock a fork may have left locked
        self._replies.raw.close()
        self._process.poll()  # In a forked child this marks the process as ended, so that it is never signalled.


def serve() -> None:
    """The worker's main loop. It ends when the parent closes the pipe."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what Ctrl-C stops.
    gc.set_threshold(50_000)  # Parsers make many objects and few cycles.
    with os.fdopen(os.dup(1), "wb") as replies, suppress(EOFError, BrokenPipeError):
        os.dup2(2, 1)  # What a library prints must not get into the replies.
        replies.write(_READY)
        replies.flush()
        while True:
            _send(replies, _run(*pickle.load(sys.stdin.buffer)))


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


def _send(pipe: BufferedWriter, message: object) -> None:
    pickle.dump(message, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def core_count() -> int:
    """How many cores this process may use."""
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@dataclass
class TaskGroup:
    """Tasks that share a priority, lowest first, and that are cancelled together."""

    priority: int
    is_cancelled: bool = False
    busy_workers: set[Worker] = field(default_factory=set)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def cancel(self) -> None:
        """Drop the waiting tasks, and kill the workers of the running ones."""
        with self.lock:
            self.is_cancelled = True
            for worker in self.busy_workers:
                worker.kill()


class WorkerPool:
    """Up to `size` threads, each with its own worker process.

    A task is a function that runs on one of the threads. It hands the risky part of its work to `call`,
    and may submit further tasks, but never waits for one.

    Attributes:
        start_failure: Why no worker could be started, if so. Calls then run in this process, without limits.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.start_failure: OSError | None = None
        self._workers: dict[int, Worker] = {}  # by the id of the thread that owns each
        self._reset()
        after_fork(self._reset)
        atexit.register(self._kill_workers)

    def submit(self, group: TaskGroup, function: Callable[[], T]) -> Future[T]:
        """Queue a task. It runs after those of groups with a lower priority."""
        future: Future[T] = Future()
        with self._has_tasks:
            heapq.heappush(self._tasks, (group.priority, next(self._serial_numbers), group, function, future))
            if len(self._tasks) > self._idle_count and self._thread_count < self.size:
                threading.Thread(target=self._run_tasks, name="nanochain-reader", daemon=True).start()
                self._thread_count += 1
            self._has_tasks.notify()
        return future

    def call(self, group: TaskGroup, function: Callable[[], T], limits: Limits) -> T:
        """From a task, run a function in its thread's worker process."""
        worker = self._own_worker()
        if worker is None:
            return function()
        with group.lock:
            if group.is_cancelled:
                raise CancelledError
            group.busy_workers.add(worker)
        try:
            return worker.call(function, limits)
        finally:
            with group.lock:
                group.busy_workers.remove(worker)

    def _reset(self) -> None:
        for worker in self._workers.values():
            worker.disown()
        self._workers = {}
        self._thread_count = 0
        self._tasks: list[tuple[int, int, TaskGroup, Callable[[], Any], Future[Any]]] = []
        self._has_tasks = threading.Condition()
        self._serial_numbers = itertools.count()
        self._idle_count = 0

    def _kill_workers(self) -> None:
        for worker in list(self._workers.values()):
            worker.kill()

    def _run_tasks(self) -> None:
        while self._run_next_task():
            pass
        if worker := self._workers.pop(threading.get_ident(), None):
            worker.close()

    def _run_next_task(self) -> bool:
        with self._has_tasks:
            self._idle_count += 1
            self._has_tasks.wait_for(lambda: self._tasks, _IDLE_SECONDS)
            self._idle_count -= 1
            if not self._tasks:
                self._thread_count -= 1
                return False
            *_, group, function, future = heapq.heappop(self._tasks)
        try:
            if group.is_cancelled:
                raise CancelledError
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)
        return True

    def _own_worker(self) -> Worker | None:
        if getattr(sys, "frozen", False):  # The executable of a bundled application would start the application.
            return None
        worker = self._workers.get(threading.get_ident())
        if worker and worker.is_alive:
            return worker
        if worker:
            worker.close()
        try:
            worker = self._workers[threading.get_ident()] = Worker()
        except OSError as error:
            self.start_failure = error
            return None
        self.start_failure = None
        return worker
