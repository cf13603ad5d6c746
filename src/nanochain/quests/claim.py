"""Holding one player for a turn, against every other process.

A turn takes a lease before it runs, so that its model calls and tools run once rather than being retried. It saves
only if the lease is still its own, so that a process which stalled past its lease cannot overwrite a later turn.
"""

import asyncio
import logging
import os
import random
import socket
import time
from dataclasses import replace
from functools import cache
from pathlib import Path

from nanochain._core.forks import after_fork
from nanochain.errors import StoreError
from nanochain.quests.data import Message, Player
from nanochain.quests.datastore import Entries
from nanochain.quests.entry import Change, Entry, Lease, Outgoing
from nanochain.quests.messagers import Messager

LEASE_SECONDS = 15.0
BLOCKING_FAILURES = 3  # After this many, a turn's messages no longer hold up those of later turns.
KEPT_SECONDS = 24 * 3600
_FIRST_POLL_SECONDS = 0.002
_LONGEST_POLL_SECONDS = 0.05

logger = logging.getLogger("nanochain.quests")
_tokens = random.Random()  # os.urandom would hand the GIL to the datastore's thread on every turn.
after_fork(_tokens.seed)


class Claim:
    """One turn's hold on a player. Call `release` at the end, whatever happens.

    Attributes:
        saved: The player as they were when the lease was taken, or None.
        outbox: The messages that are still to be sent.
    """

    def __init__(self, entries: Entries, player_id: str) -> None:
        self.saved: Player | None = None
        self.outbox: tuple[Outgoing, ...] = ()
        self._entries = entries
        self._player_id = player_id
        self._interaction_id: str | None = None  # The saved one, which the turn may change in `saved`.
        self._token = _tokens.randbytes(8).hex()
        self._released = False
        self._renewal: asyncio.TimerHandle | asyncio.Task[None] | None = None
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

        def take(entry: Entry) -> Entry:
            if entry.lease is not None and _is_live(entry.lease):
                return entry
            return Entry(entry.player, entry.outbox, self._new_lease())

        entry = await self._entries._update(self._player_id, take, durable=False)
        if not self._holds(entry):
            return False
        self.saved = entry.player
        self.outbox = entry.outbox
        if entry.player is not None:
            self._interaction_id = entry.player.interaction_id
        self._schedule_renewal()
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

        def commit(entry: Entry) -> Entry:
            nonlocal was_reset
            if not self._holds(entry):
                raise StoreError(
                    f"The turn of player {self._player_id!r} stalled for over {LEASE_SECONDS:g} s, so another process "
                    "took over and it was not saved. Make slow actions async, so that they do not block the event loop."
                )
            was_reset = started_in is not None and (entry.player is None or entry.player.interaction_id != started_in)
            if was_reset:
                return entry
            outbox = entry.outbox
            if messages:
                outbox += (Outgoing(self._token, messages, player is not None, time.time()),)
            if not outbox:
                return Entry(player)  # Nothing is left to do, so release the lease in the same write.
            return Entry(player, outbox, entry.lease)

        entry = await self._entries._update(self._player_id, commit)
        self.outbox = entry.outbox
        self._released = entry.lease is None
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

        def finish(entry: Entry) -> Entry:
            outbox = []
            for outgoing in entry.outbox:
                if outgoing.token in self._failed:
                    outgoing = outgoing._replace(failures=outgoing.failures + 1)
                if outgoing.token not in self._sent:
                    outbox.append(outgoing)
            if self._holds(entry):
                return Entry(entry.player, tuple(outbox))
            return Entry(entry.player, tuple(outbox), entry.lease)

        await self._update_or_log(finish, "release")

    def _with_ids(self, outgoing: Outgoing) -> list[Message]:
        resent = outgoing.token != self._token
        messages = []
        for number, message in enumerate(outgoing.messages):
            messages.append(replace(message, id=f"{outgoing.token}-{number}", resent=resent))
        return messages

    def _schedule_renewal(self) -> None:
        def start() -> None:
            self._renewal = asyncio.create_task(self._renew())

        self._renewal = asyncio.get_running_loop().call_later(LEASE_SECONDS / 3, start)

    async def _renew(self) -> None:
        def extend(entry: Entry) -> Entry:
            if self._holds(entry):
                return replace(entry, lease=self._new_lease())
            return entry

        await self._update_or_log(extend, "renew")
        self._schedule_renewal()

    async def _update_or_log(self, change: Change, purpose: str) -> None:
        """Make a change whose failure must not fail the turn. The lease then runs out by itself."""
        try:
            await self._entries._update(self._player_id, change, durable=False)
        except Exception as error:
            logger.error("Could not %s the turn of player %r: %s", purpose, self._player_id, error)

    def _new_lease(self) -> Lease:
        return Lease(self._token, _host(), os.getpid(), time.time() + LEASE_SECONDS)

    def _holds(self, entry: Entry) -> bool:
        return entry.lease is not None and entry.lease.token == self._token


@cache
def _host() -> str:
    """Name the place where this process's id means something. Containers may share a host name, but not ids."""
    try:
        return f"{socket.gethostname()} {Path('/proc/self/ns/pid').readlink()}"
    except OSError:
        return socket.gethostname()


def _is_live(lease: Lease) -> bool:
    if lease.expires < time.time():
        return False
    if os.name == "posix" and lease.host == _host():
        try:
            os.kill(lease.pid, 0)  # Signal 0 only asks whether the process exists.
        except ProcessLookupError:
            return False
        except PermissionError:
            pass
    return True
