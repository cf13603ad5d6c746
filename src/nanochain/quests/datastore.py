"""What a datastore does, and the atomic update that a turn is built on."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextvars import ContextVar
from copy import deepcopy
from dataclasses import replace
from typing import Any

from nanochain.quests.concurrency import PlayerLocks
from nanochain.quests.data import Player, mark_as_loaded
from nanochain.quests.entry import Change, Entry, Lease, Outgoing, outbox_from_data, outbox_to_data

OUTBOX_KEY = "unsent_messages"

# The player or interaction id that this task last looked up in vain. If a player is there by the time the task
# starts an interaction, then another process has started it first.
looked_up_in_vain: ContextVar[str | None] = ContextVar("looked_up_in_vain", default=None)

logger = logging.getLogger("nanochain.quests")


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
    """Return the datastore itself if it is atomic, or else an adapter."""
    return _if_atomic(datastore) or _PlainEntries(datastore)


def _if_atomic(datastore: Datastore) -> AtomicDatastore | None:
    """A subclass that overrides any of the four methods expects every change to go through them."""
    if isinstance(datastore, AtomicDatastore) and all(
        getattr(type(datastore), name) is getattr(AtomicDatastore, name) for name in Datastore.__abstractmethods__
    ):
        return datastore
    return None


class Backlog:
    """Unfinished work that must outlast the process. Any datastore can keep it, as a `Player` that stands for nobody.

    That record exists only while there is work. A failure is logged and not raised, so the work still goes on.
    """

    def __init__(self, datastore: Datastore, name: str) -> None:
        self._datastore = datastore
        self._id = f"nanochain:{name}"
        self._locks = PlayerLocks()

    async def read(self) -> dict[str, Any]:
        """Return each piece of work by its key."""
        try:
            return _work_in(await self._datastore.get_player_by_id(self._id))
        except Exception as error:
            logger.error("Could not read the record %r: %s", self._id, error)
            return {}

    async def write(self, key: str, work: Any) -> None:
        """Save a piece of work, or forget it if it is empty."""

        def changed(record: Player | None) -> Player | None:
            state = _work_in(record) | {key: work}
            if not work:
                del state[key]
            if not state:
                return None
            return Player(self._id, "", "", self._id, messager_state=state)

        try:
            async with self._locks.hold(self._id):
                await self._update(changed)
        except Exception as error:
            logger.error("Could not save the record %r: %s", self._id, error)

    async def _update(self, changed: Callable[[Player | None], Player | None]) -> None:
        atomic = _if_atomic(self._datastore)
        if atomic is not None:
            await atomic._update(self._id, lambda entry: Entry(changed(entry.player)))
            return
        old = await self._datastore.get_player_by_id(self._id)
        new = changed(old)
        if new is not None:
            await self._datastore.save_player(new)
        elif old is not None:
            await self._datastore.remove_player(self._id)


def _work_in(record: Player | None) -> dict[str, Any]:
    if record is None:
        return {}
    return record.messager_state


class _PlainEntries(Entries):
    """Entries on any datastore's four methods. Updates are atomic only within this process.

    The outbox is saved in the player's `messager_state`, and that of a removed player in a backlog.
    """

    def __init__(self, datastore: Datastore) -> None:
        super().__init__()
        self._datastore = datastore
        self._leases: dict[str, Lease] = {}
        self._backlog = Backlog(datastore, "unsent_messages")
        self._in_backlog: dict[str, tuple[Outgoing, ...]] = {}
        self._has_read_backlog = False

    async def _update(self, player_id: str, change: Change, *, durable: bool = True) -> Entry:
        await self._read_backlog()
        stored = await self._datastore.get_player_by_id(player_id)
        old = Entry(None, self._in_backlog.get(player_id, ()), self._leases.get(player_id))
        if stored is not None:
            state = dict(stored.messager_state)
            outbox = outbox_from_data(state.pop(OUTBOX_KEY, []))
            old = Entry(replace(stored, messager_state=state), outbox, old.lease)

        new = change(old)
        if new.player is None:
            await self._keep_in_backlog(player_id, new.outbox)
            if stored is not None:
                await self._datastore.remove_player(player_id)
        elif new.player is not old.player or new.outbox != old.outbox:
            state = {key: value for key, value in new.player.messager_state.items() if key != OUTBOX_KEY}
            if new.outbox:
                state[OUTBOX_KEY] = outbox_to_data(new.outbox)
            await self._datastore.save_player(replace(new.player, messager_state=state))
        if new.player is not None:
            await self._keep_in_backlog(player_id, ())

        self._leases.pop(player_id, None)
        if new.lease is not None:
            self._leases[player_id] = new.lease
        return new

    async def _keep_in_backlog(self, player_id: str, outbox: tuple[Outgoing, ...]) -> None:
        if outbox != self._in_backlog.pop(player_id, ()):
            await self._backlog.write(str(player_id), outbox_to_data(outbox))
        if outbox:
            self._in_backlog[player_id] = outbox

    async def _unsent(self) -> list[str]:
        await self._read_backlog()
        return list(self._in_backlog)

    async def _read_backlog(self) -> None:
        if self._has_read_backlog:
            return
        saved = await self._backlog.read()
        if not self._has_read_backlog:  # Another turn may have read it, and sent some, in the meantime.
            self._in_backlog = {player_id: outbox_from_data(data) for player_id, data in saved.items()}
            self._has_read_backlog = True

    def _detached(self, player: Player) -> Player:
        return deepcopy(player)  # The datastore may hand out, and keep, the very objects that it is given.
