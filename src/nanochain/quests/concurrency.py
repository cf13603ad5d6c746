"""Two small tables that keep many players apart without growing with their number."""

import asyncio
from collections import OrderedDict
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

from nanochain.errors import InputError

MAX_REMEMBERED = 50_000


class Locks:
    """A first-come, first-served lock for each player, which lasts while someone holds or awaits it."""

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._holders: dict[str, object] = {}

    @asynccontextmanager
    async def hold(self, player_id: str) -> AsyncIterator[None]:
        task = asyncio.current_task()
        if self._holders.get(player_id) is task:
            raise InputError(
                f"The turn of player {player_id!r} would wait for itself. Inside a turn, change the player "
                "that you were given, and call neither tick nor edit_player for them."
            )
        lock = self._locks.setdefault(player_id, asyncio.Lock())
        async with lock:
            self._holders[player_id] = task
            try:
                yield
            finally:
                del self._holders[player_id]


class Recent:
    """A set that forgets the keys that were added longest ago."""

    def __init__(self) -> None:
        self._keys: OrderedDict[Hashable, None] = OrderedDict()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._keys

    def add(self, key: Hashable) -> None:
        self._keys[key] = None
        self._keys.move_to_end(key)
        if len(self._keys) > MAX_REMEMBERED:
            self._keys.popitem(last=False)
