"""What a datastore does, and the atomic update that a turn is built on."""

from abc import ABC, abstractmethod
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import replace

from nanochain.quests.concurrency import PlayerLocks
from nanochain.quests.data import Player, mark_as_loaded
from nanochain.quests.entry import Change, Entry, outbox_from_data, outbox_to_data

OUTBOX_KEY = "unsent_messages"

# The player or interaction id that this task last looked up in vain. If a player is there by the time the task
# starts an interaction, then another process has started it first.
looked_up_in_vain: ContextVar[str | None] = ContextVar("looked_up_in_vain", default=None)


class Datastore(ABC):
    """Where players are kept between turns. Subclass it for a database of your own."""

    @abstractmethod
    async def get_player_by_id(self, player_id: str) -> Player | None:
        """Return the player whose id is `player_id`, or None."""

    @abstractmethod
    async def get_player_by_interaction_id(self, interaction_id: str) -> Player | None:
        """Return the player who plays in `interaction_id`, or None."""

    @abstractmethod
    async def save_player(self, player: Player) -> None:
        """Add `player`, or replace the one with the same id."""

    @abstractmethod
    async def remove_player(self, player_id: str) -> None:
        """Delete the player whose id is `player_id`, if there is one."""


class Entries(ABC):
    """What a `Quest` needs of a datastore."""

    def __init__(self) -> None:
        self._locks = PlayerLocks()

    @abstractmethod
    async def _update(self, player_id: str, change: Change, *, durable: bool = True) -> Entry:
        """Read an entry, change it and write it in one atomic step. Return the new one.

        Pass `durable=False` for a change that leaves the player alone, and that a power cut may undo.
        """

    @abstractmethod
    async def _unsent(self) -> list[str]:
        """Return the ids whose entries have something in their outbox."""

    def _detached(self, player: Player) -> Player:
        """Return an entry's player in a form that may be changed without changing the datastore."""
        return player


class AtomicDatastore(Datastore, Entries):
    """The base of the built-in datastores, which any number of processes can share."""

    @abstractmethod
    async def _by_id(self, player_id: str) -> Player | None: ...

    @abstractmethod
    async def _by_interaction(self, interaction_id: str) -> Player | None: ...

    async def get_player_by_id(self, player_id: str) -> Player | None:
        return _found(await self._by_id(player_id), player_id)

    async def get_player_by_interaction_id(self, interaction_id: str) -> Player | None:
        return _found(await self._by_interaction(interaction_id), interaction_id)

    async def save_player(self, player: Player) -> None:
        await self._update(player.id, lambda entry: replace(entry, player=player))

    async def remove_player(self, player_id: str) -> None:
        await self._update(player_id, lambda entry: Entry(lease=entry.lease))


def _found(player: Player | None, key: str) -> Player | None:
    if player is None:
        looked_up_in_vain.set(key)
    else:
        looked_up_in_vain.set(None)
        mark_as_loaded(player)
    return player


def entries_of(datastore: Datastore) -> Entries:
    """Return the datastore itself if it is atomic and its four methods are the built-in ones, or else an adapter."""
    if isinstance(datastore, AtomicDatastore) and all(
        getattr(type(datastore), name) is getattr(AtomicDatastore, name) for name in Datastore.__abstractmethods__
    ):
        return datastore
    return _PlainEntries(datastore)


class _PlainEntries(Entries):
    """Entries on any datastore's four methods. Updates are atomic only within this process.

    The outbox is saved in the player's `messager_state`. Leases, and the outbox of a removed player, stay in memory.
    """

    def __init__(self, datastore: Datastore) -> None:
        super().__init__()
        self._datastore = datastore
        self._in_memory: dict[str, Entry] = {}

    async def _update(self, player_id: str, change: Change, *, durable: bool = True) -> Entry:
        stored = await self._datastore.get_player_by_id(player_id)
        old = self._in_memory.get(player_id, Entry())
        if stored is not None:
            state = dict(stored.messager_state)
            outbox = outbox_from_data(state.pop(OUTBOX_KEY, []))
            old = Entry(replace(stored, messager_state=state), outbox, old.lease)

        new = change(old)
        if new.player is None:
            if stored is not None:
                await self._datastore.remove_player(player_id)
        elif new.player is not old.player or new.outbox != old.outbox:
            state = {key: value for key, value in new.player.messager_state.items() if key != OUTBOX_KEY}
            if new.outbox:
                state[OUTBOX_KEY] = outbox_to_data(new.outbox)
            await self._datastore.save_player(replace(new.player, messager_state=state))

        if new.outbox or new.lease:
            self._in_memory[player_id] = replace(new, player=None)
        else:
            self._in_memory.pop(player_id, None)
        return new

    async def _unsent(self) -> list[str]:
        return [player_id for player_id, entry in list(self._in_memory.items()) if entry.outbox]

    def _detached(self, player: Player) -> Player:
        return deepcopy(player)  # The datastore may hand out, and keep, the very objects that it is given.
