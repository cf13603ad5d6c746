"""Worker processes that start when there is work, are shared by all callers, and exit when idle."""

import atexit
import heapq
import itertools
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass, field
from typing import Any, TypeVar

from nanochain._core.forks import after_fork
from nanochain.loading.worker import Limits, Worker

T = TypeVar("T")

_IDLE_SECONDS = 10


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


@dataclass(order=True)
class _Task:
    order: tuple[int, int]
    group: TaskGroup = field(compare=False)
    function: Callable[[], Any] = field(compare=False)
    future: Future[Any] = field(compare=False)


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
        task = _Task((group.priority, next(self._serial_numbers)), group, function, Future())
        with self._has_tasks:
            heapq.heappush(self._tasks, task)
            if len(self._tasks) > self._idle_count and len(self._threads) < self.size:
                thread = threading.Thread(target=self._run_tasks, name="nanochain-reader", daemon=True)
                thread.start()
                self._threads.add(thread)
            self._has_tasks.notify()
        return task.future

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
                was_killed = group.is_cancelled
            if was_killed:
                worker.close()

    def _reset(self) -> None:
        for worker in self._workers.values():
            worker.disown()
        self._workers = {}
        self._threads: set[threading.Thread] = set()
        self._tasks: list[_Task] = []
        self._has_tasks = threading.Condition()
        self._serial_numbers = itertools.count()
        self._idle_count = 0

    def _kill_workers(self) -> None:
        for worker in list(self._workers.values()):
            worker.kill()

    def _run_tasks(self) -> None:
        while self._run_next_task():
            pass
        worker = self._workers.pop(threading.get_ident(), None)
        if worker:
            worker.close()

    def _run_next_task(self) -> bool:
        with self._has_tasks:
            self._idle_count += 1
            self._has_tasks.wait_for(lambda: self._tasks, _IDLE_SECONDS)
            self._idle_count -= 1
            if not self._tasks:
                self._threads.remove(threading.current_thread())
                return False
            task = heapq.heappop(self._tasks)
        try:
            if task.group.is_cancelled:
                raise CancelledError
            task.future.set_result(task.function())
        except BaseException as error:
            task.future.set_exception(error)
        return True

    def _own_worker(self) -> Worker | None:
        if getattr(sys, "frozen", False):  # The executable of a bundled application would start the application.
            return None
        thread_id = threading.get_ident()
        worker = self._workers.get(thread_id)
        if worker and worker.is_alive:
            return worker
        if worker:
            worker.close()
        try:
            self._workers[thread_id] = Worker()
        except OSError as error:
            self.start_failure = error
            return None
        self.start_failure = None
        return self._workers[thread_id]
