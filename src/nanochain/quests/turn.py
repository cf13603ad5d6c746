"""Holding one player for a turn, against every other process.

A turn takes a lease before it runs, so that its model calls and tools run once rather than being retried. It saves
only if the lease is still its own, so that a process which stalled past its lease cannot overwrite a later turn.
"""

import asyncio
import logging
import os
import time
from dataclasses import replace

from nanochain._core import lease
from nanochain.errors import StoreError
from nanochain.quests.data import Message, Player
from nanochain.quests.datastore import Change, Outgoing, Saved, SavedGames
from nanochain.quests.messagers import Messager

BLOCKING_FAILURES = 3  # After this many, a turn's messages no longer hold up those of later turns.
KEPT_SECONDS = 24 * 3600
_FIRST_POLL_SECONDS = 0.002
_LONGEST_POLL_SECONDS = 0.05

logger = logging.getLogger("nanochain.quests")


class Turn:
    """One turn's hold on a player. Call `release` at the end, whatever happens.

    Attributes:
        saved: The player as they were when the lease was taken, or None.
        outbox: The messages that are still to be sent.
    """

    def __init__(self, games: SavedGames, player_id: str) -> None:
        self.saved: Player | None = None
        self.outbox: tuple[Outgoing, ...] = ()
        self._games = games
        self._player_id = player_id
        self._interaction_id: str | None = None  # The saved one, which the turn may change in `saved`.
        self._token = os.urandom(8).hex()
        self._released = False
        self._renewal: asyncio.Task[None] | None = None
        self._sent: set[str] = set()
        self._failed: set[str] = set()

    async def acquire(self) -> None:
        """Take the lease, waiting for as long as a live turn elsewhere holds it."""
        delay = _FIRST_POLL_SECONDS
        while not await self.try_acquire():
            await asyncio.sleep(delay)
            delay = min(delay * 2, _LONGEST_POLL_SECONDS)

    async def try_acquire(self) -> bool:
        """Take the lease if it is free, and return whether it was."""

        def take(saved: Saved) -> Saved:
            if saved.lease is not None and saved.lease.is_live():
                return saved
            return Saved(saved.player, saved.outbox, lease.new_lease(self._token))

        saved = await self._games._update(self._player_id, take, durable=False)
        if not self._holds(saved):
            return False
        self.saved = saved.player
        self.outbox = saved.outbox
        if saved.player is not None:
            self._interaction_id = saved.player.interaction_id
        self._renewal = asyncio.create_task(self._keep_renewing())
        return True

    async def save(self, player: Player | None, messages: list[Message]) -> bool:
        """Save the player, or remove them if `player` is None, together with the messages to send.

        Returns:
            False, with nothing saved, if the player was reset while the turn ran.

        Raises:
            StoreError: The lease ran out, and another process took it.
        """
        started_in = self._interaction_id
        was_reset = False

        def commit(saved: Saved) -> Saved:
            nonlocal was_reset
            if not self._holds(saved):
                raise StoreError(
                    f"The turn of player {self._player_id!r} stalled for over {lease.LEASE_SECONDS:g} s, so another "
                    "process took over and it was not saved. Make slow actions async, so that they do not block "
                    "the event loop."
                )
            was_reset = started_in is not None and (saved.player is None or saved.player.interaction_id != started_in)
            if was_reset:
                return saved
            outbox = saved.outbox
            if messages:
                outbox += (Outgoing(self._token, messages, player is not None, time.time()),)
            if not outbox:
                return Saved(player)  # Nothing is left to do, so release the lease in the same write.
            return Saved(player, outbox, saved.lease)

        saved = await self._games._update(self._player_id, commit)
        self.outbox = saved.outbox
        self._released = saved.lease is None
        return not was_reset

    async def deliver(self, messager: Messager) -> None:
        """Send the outbox in order. What fails stays in it, and a recent failure is raised."""
        for outgoing in self.outbox:
            try:
                await messager.send_messages(self._with_ids(outgoing), outgoing.can_reply)
            except Exception as error:
                self._failed.add(outgoing.token)
                if outgoing.failures < BLOCKING_FAILURES:
                    raise
                if time.time() - outgoing.created < KEPT_SECONDS:
                    logger.warning("Messages for player %r still cannot be sent: %s", self._player_id, error)
                    continue
                logger.error("Gave up after a day on messages for player %r: %s", self._player_id, error)
            self._sent.add(outgoing.token)
            self.outbox = tuple(each for each in self.outbox if each is not outgoing)

    async def release(self) -> None:
        """Record what was sent, and let the next turn begin."""
        if self._renewal is not None:
            self._renewal.cancel()
        if self._released:
            return
        self._released = True

        def finish(saved: Saved) -> Saved:
            outbox = []
            for outgoing in saved.outbox:
                if outgoing.token in self._failed:
                    outgoing = outgoing._replace(failures=outgoing.failures + 1)
                if outgoing.token not in self._sent:
                    outbox.append(outgoing)
            if self._holds(saved):
                return Saved(saved.player, tuple(outbox))
            return Saved(saved.player, tuple(outbox), saved.lease)

        await self._update_or_log(finish, "release")

    def _with_ids(self, outgoing: Outgoing) -> list[Message]:
        resent = outgoing.token != self._token
        messages = []
        for number, message in enumerate(outgoing.messages):
            messages.append(replace(message, id=f"{outgoing.token}-{number}", resent=resent))
        return messages

    async def _keep_renewing(self) -> None:
        """On the event loop, so that a turn which is stuck there loses its lease."""

        def renew(saved: Saved) -> Saved:
            return replace(saved, lease=lease.new_lease(self._token)) if self._holds(saved) else saved

        while True:
            await asyncio.sleep(lease.LEASE_SECONDS / 5)
            await self._update_or_log(renew, "renew")

    async def _update_or_log(self, change: Change, purpose: str) -> None:
        """Make a change whose failure must not fail the turn. The lease then runs out by itself."""
        try:
            await self._games._update(self._player_id, change, durable=False)
        except Exception as error:
            logger.error("Could not %s the turn of player %r: %s", purpose, self._player_id, error)

    def _holds(self, saved: Saved) -> bool:
        return saved.lease is not None and saved.lease.token == self._token
