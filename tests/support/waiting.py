"""Waiting for a web server that is starting, or has lost a worker."""

import time

import httpx2

WAIT_SECONDS = 60


def eventually(attempt):
    """Repeat a request until it gives a result."""
    deadline = time.monotonic() + WAIT_SECONDS
    while time.monotonic() < deadline:
        try:
            result = attempt()
        except httpx2.TransportError:
            result = None
        if result:
            return result
        time.sleep(0.1)
    raise TimeoutError
