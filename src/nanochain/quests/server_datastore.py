"""Players in the shared records, for a quest that runs on several machines."""

from contextlib import suppress
from typing import Any

from nanochain._core.records import open_records
from nanochain._core.threads import in_thread
from nanochain.errors import InputError, StoreError
from nanochain.quests.data import Player
from nanochain.quests.datastore import AtomicDatastore
from nanochain.quests.entry import Change, Entry, decode_entry, encode_player, encode_turn_state

FORMAT_VERSION = 1


class _Unchanged(Exception):
    """Ends an update without a write, so that a waiting turn does not disturb the running one."""


class ServerDatastore(AtomicDatastore):
    """One record for each player, on PostgreSQL or Redis. Any number of machines can share it.

    Args:
        url: A postgresql:// or redis:// URL.
        name: Keeps the players of different quests apart on one server: letters, digits and underscores.
    """

    def __init__(self, url: str, *, name: str = "players") -> None:
        if not isinstance(url, str) or "://" not in url:
            raise InputError("ServerDatastore takes a postgresql:// or redis:// URL. For a file, use SqliteDatastore.")
        if not (name.isascii() and name.isidentifier() and len(name) <= 60):
            raise InputError(f"name is {name!r}. Use up to 60 letters, digits and underscores, with no digit first.")
        super().__init__()
        self._records = open_records(url)
        self._player_prefix = f"quest:{name}:player:"
        self._interaction_prefix = f"quest:{name}:interaction:"

    async def _by_id(self, player_id: str) -> Player | None:
        return await in_thread(lambda: self._read(player_id))

    async def _by_interaction(self, interaction_id: str) -> Player | None:
        def find() -> Player | None:
            pointer = self._records.get(f"{self._interaction_prefix}{interaction_id}")
            if pointer is None:
                return None
            player = self._read(pointer.value)
            if player is None or str(player.interaction_id) != str(interaction_id):  # That save did not finish.
                return None
            return player

        return await in_thread(find)

    async def _update(self, player_id: str, change: Change, *, durable: bool = True) -> Entry:
        return await in_thread(lambda: self._update_now(str(player_id), change))

    async def _unsent(self) -> list[str]:
        def scan() -> list[str]:
            busy = [value for value in self._records.values(self._player_prefix) if value["turn"]]
            return [value["id"] for value in busy if self._decoded(value).outbox]

        return await in_thread(scan)

    def _read(self, player_id: str) -> Player | None:
        record = self._records.get(f"{self._player_prefix}{player_id}")
        if record is None:
            return None
        return self._decoded(record.value).player

    def _update_now(self, player_id: str, change: Change) -> Entry:
        old = new = Entry()

        def changed(value: dict[str, Any] | None) -> dict[str, Any] | None:
            nonlocal old, new
            old = self._decoded(value)
            new = change(old)
            if new is old:
                raise _Unchanged
            if new == Entry():
                return None
            encoded = {"player": encode_player(new.player), "turn": encode_turn_state(new)}
            # The pointer is written first, so that a saved player can always be found.
            if _interaction_of(new) not in (None, _interaction_of(old)):
                self._records.update(f"{self._interaction_prefix}{_interaction_of(new)}", lambda _: player_id)
            return {"version": FORMAT_VERSION, "id": player_id, **encoded}

        with suppress(_Unchanged):
            self._records.update(f"{self._player_prefix}{player_id}", changed)
        if _interaction_of(old) not in (None, _interaction_of(new)):
            key = f"{self._interaction_prefix}{_interaction_of(old)}"
            pointer = self._records.get(key)
            if pointer is not None and pointer.value == player_id:
                self._records.delete(key, pointer.version)
        return new

    def _decoded(self, value: dict[str, Any] | None) -> Entry:
        if value is None:
            return Entry()
        if value["version"] > FORMAT_VERSION:
            raise StoreError(f"{self._records.place} has the newer save format {value['version']}. Upgrade nanochain.")
        return decode_entry(value["player"], value["turn"])


def _interaction_of(entry: Entry) -> str | None:
    if entry.player is None:
        return None
    return str(entry.player.interaction_id)
