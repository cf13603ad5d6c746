"""A lease: one process's right to work on a stored thing, which lapses soon after that process dies.

Keep it in the record that it guards, take and renew it by compare-and-set, and check the token at every write.
"""

import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from nanochain._core.threads import in_daemon_thread
from nanochain.errors import StoreError

LEASE_SECONDS = 15.0


class Lease(NamedTuple):
    """Who holds something, and until when. As JSON it is a list, which `Lease(*stored)` reads.

    Attributes:
        token: Names the holder.
        host: The holder's machine.
        pid: The holder's process.
        expires: The Unix time after which another may take over.
    """

    token: str
    host: str
    pid: int
    expires: float

    def is_live(self) -> bool:
        """Whether its holder may still be at work. On the holder's own machine, its death is known at once."""
        if self.expires < time.time():
            return False
        if os.name == "posix" and self.host == _host():
            try:
                os.kill(self.pid, 0)  # Signal 0 only asks whether the process exists.
            except OSError as error:
                return isinstance(error, PermissionError)  # It then exists, and is another user's.
        return True


def new_lease(token: str) -> Lease:
    """A lease that starts now. To renew one, store a new one with the same token."""
    return Lease(token, _host(), os.getpid(), time.time() + LEASE_SECONDS)


def keep_renewing(renew: Callable[[], object]) -> threading.Event:
    """Call `renew` from a thread, often enough to keep a lease live, until the returned event is set."""
    released = threading.Event()

    def renew_until_released() -> None:
        while not released.wait(LEASE_SECONDS / 5):
            with suppress(StoreError):  # The holder's next write reports it.
                renew()

    in_daemon_thread(renew_until_released)
    return released


@cache
def _host() -> str:
    """Name the place where this process's id means something. Containers may share a host name, but not ids."""
    try:
        return f"{socket.gethostname()} {Path('/proc/self/ns/pid').readlink()}"
    except OSError:
        return socket.gethostname()
