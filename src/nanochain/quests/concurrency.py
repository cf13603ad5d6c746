"""Coordination inside one process, across threads and event loops: a lock for each player, and Ctrl-C."""

import asyncio
import signal
import threading
from collections import OrderedDict, deque
from collections.abc import AsyncIterator, Hashable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from types import FrameType
from typing import NamedTuple

from nanochain._core.forks import ForkSafeLock
from nanochain.errors import InputError

MAX_REMEMBERED = 50_000


class _Waiter(NamedTuple):
    task: object
    loop: asyncio.AbstractEventLoop
    woken: asyncio.Event


class PlayerLocks(ForkSafeLock):
    """A first-come, first-served lock for each player, which lasts while someone holds or awaits it."""

    def __init__(self) -> None:
        self._queues: dict[str, deque[_Waiter]] = {}  # The first in each queue holds the lock.
        super().__init__()

    def after_fork(self) -> None:
        self._queues = {}

    @asynccontextmanager
    async def hold(self, player_id: str) -> AsyncIterator[None]:
        """Wait for the player's lock, and hold it until the block ends."""
        waiter = _Waiter(asyncio.current_task(), asyncio.get_running_loop(), asyncio.Event())
        queues = self._queues
        with self:
            queue = queues.setdefault(player_id, deque())
            if queue and queue[0].task is waiter.task:
                raise InputError(
                    f"The turn of player {player_id!r} would wait for itself. Inside a turn, change the player "
                    "that you were given, and call neither tick nor edit_player for them."
                )
            must_wait = bool(queue)
            queue.append(waiter)
        try:
            if must_wait:
                await waiter.woken.wait()
            yield
        finally:
            with self:
                was_first = queue[0] is waiter
                queue.remove(waiter)
                if not queue:
                    del queues[player_id]
                elif was_first:
                    with suppress(RuntimeError):  # Its loop has closed.
                        queue[0].loop.call_soon_threadsafe(queue[0].woken.set)


class Recent:
    """A set that forgets the keys that were added longest ago."""

    def __init__(self) -> None:
        self._keys: OrderedDict[Hashable, None] = OrderedDict()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._keys

    def add(self, key: Hashable) -> None:
        self._keys.pop(key, None)
        self._keys[key] = None
        if len(self._keys) > MAX_REMEMBERED:
            self._keys.popitem(last=False)


@contextmanager
def ended_by_ctrl_c() -> Iterator[None]:
    """End the block without an exception if Ctrl-C cancels it. Any other cancellation goes on as usual.

    `asyncio.run` handles Ctrl-C by cancelling its task, and raises KeyboardInterrupt only if that task ends cancelled.
    """
    previous = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(previous):
        yield
        return
    pressed = False

    def on_signal(number: int, frame: FrameType | None) -> None:
        nonlocal pressed
        pressed = True
        previous(number, frame)

    signal.signal(signal.SIGINT, on_signal)
    try:
        yield
    except asyncio.CancelledError:
        if not pressed:
            raise
    finally:
        if signal.getsignal(signal.SIGINT) is on_signal:
            signal.signal(signal.SIGINT, previous)
