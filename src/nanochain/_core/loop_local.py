"""One async client for each event loop, since a socket belongs to the loop that opened it."""

import asyncio
from collections.abc import AsyncGenerator, Callable
from contextlib import AbstractAsyncContextManager
from typing import Generic, TypeVar

T = TypeVar("T")


class LoopLocal(Generic[T]):
    """Opens a resource on its first use in each event loop, and closes it when that loop shuts down.

    Args:
        open_resource: Gives an async context manager that does not wait for anything as it is entered.
    """

    def __init__(self, open_resource: Callable[[], AbstractAsyncContextManager[T]]) -> None:
        self._open_resource = open_resource
        self._by_loop: dict[asyncio.AbstractEventLoop, tuple[T, object]] = {}

    async def get(self) -> T:
        """The running loop's resource."""
        loop = asyncio.get_running_loop()
        if loop not in self._by_loop:
            for other in list(self._by_loop):
                if other.is_closed():  # It was closed by hand, without being shut down.
                    self._by_loop.pop(other, None)
            lifetime = self._lifetime(loop)
            self._by_loop[loop] = await anext(lifetime), lifetime
        return self._by_loop[loop][0]

    async def _lifetime(self, loop: asyncio.AbstractEventLoop) -> AsyncGenerator[T, None]:
        # A loop has no shutdown hook, but it closes every async generator that is still open.
        try:
            async with self._open_resource() as resource:
                yield resource
        finally:
            self._by_loop.pop(loop, None)
