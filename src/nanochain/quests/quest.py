"""A quest, and its turn: hold the player, tick paths on a copy, save it with its messages, and only then send them."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from copy import deepcopy
from dataclasses import replace

from nanochain._core import lease
from nanochain.errors import InputError, NanochainError, StoreError
from nanochain.quests.concurrency import Recent, ended_by_ctrl_c
from nanochain.quests.data import Message, PathResult, Player, PlayerAction, as_loaded, mark_as_loaded, speech
from nanochain.quests.datastore import Change, Datastore, Outgoing, Saved, SavedGames, last_missing_id, saved_games
from nanochain.quests.messagers import LAST_MESSAGES_KEY, Messager
from nanochain.quests.paths import Path, checked_paths, no_such_path

MAX_TICKS_PER_TURN = 100
MAX_SPEECH_CHARACTERS = 40_000
KEPT_ACTION_IDS = 100  # As many as may be waiting in Slack, where two processes can take up the same replies.
RESEND_SECONDS = 10
BLOCKING_FAILURES = 3  # After this many, a turn's messages no longer hold up those of later turns.
KEPT_SECONDS = 24 * 3600
_FIRST_POLL_SECONDS = 0.002
_LONGEST_POLL_SECONDS = 0.05

FAILED = "Something went wrong, so this turn was undone. Please try again."
TOO_LONG = f"That message is too long. Please keep to {MAX_SPEECH_CHARACTERS:,} characters."
ENDED = "This conversation has ended."
RESTARTED = "The place where you left off no longer exists, so you are back at the start."

logger = logging.getLogger("nanochain.quests")


class _UnknownDestination(InputError):
    """Logged and not raised: the player is told, and stays in place."""


class Turn:
    """One turn's hold on a player, against every other process. Call `release` at the end, whatever happens.

    A turn takes a lease before it runs, so that its model calls and tools run once rather than being retried. It saves
    only if the lease is still its own, so that a process which stalled past its lease cannot overwrite a later turn.

    Attributes:
        saved: The player as they were when the lease was taken, or None.
        outbox: The messages that are still to be sent.
    """

    def __init__(self, games: SavedGames, player_id: str) -> None:
        self.saved: Player | None = None
        self.outbox: tuple[Outgoing, ...] = ()
        self._games = games
        self._player_id = player_id
        self._started_in: str | None = None  # The saved interaction id, which the turn may change in `saved`.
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
            self._started_in = saved.player.interaction_id
        self._renewal = asyncio.create_task(self._keep_renewing())
        return True

    async def save(self, player: Player | None, messages: list[Message]) -> bool:
        """Save the player, or remove them if `player` is None, together with the messages to send.

        Returns:
            False, with nothing saved, if the player was reset while the turn ran.

        Raises:
            StoreError: The lease ran out, and another process took it.
        """
        was_reset = False

        def commit(saved: Saved) -> Saved:
            nonlocal was_reset
            if not self._holds(saved):
                raise StoreError(
                    f"The turn of player {self._player_id!r} stalled for over {lease.LEASE_SECONDS:g} s, so another "
                    "process took over and it was not saved. Make slow actions async, so that they do not block "
                    "the event loop."
                )
            was_reset = self._started_in not in (None, saved.player and saved.player.interaction_id)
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
            return Saved(saved.player, tuple(outbox), None if self._holds(saved) else saved.lease)

        await self._update_or_log(finish, "release")

    def _with_ids(self, outgoing: Outgoing) -> list[Message]:
        resent = outgoing.token != self._token
        numbered = enumerate(outgoing.messages)
        return [replace(message, id=f"{outgoing.token}-{number}", resent=resent) for number, message in numbered]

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


class Quest:
    """A saved conversation with any number of players. Play it with `asyncio.run(quest.run())`.

    Args:
        name: The quest's title.
        paths: Its scenes. Players begin on the first, unless the messager has a `start_path`.
        message_sender: The messager, which carries the conversation.
        datastore: Where players are kept between turns.

    Raises:
        InputError: The paths do not make a quest.
    """

    def __init__(self, name: str, paths: Sequence[Path], message_sender: Messager, datastore: Datastore):
        if not hasattr(message_sender, "send_messages") or not hasattr(datastore, "save_player"):
            raise InputError("Quest takes a name, a list of paths, a Messager and a Datastore, in that order.")
        start_path = getattr(message_sender, "start_path", None)
        self.name = name
        self.paths = checked_paths(paths, start_path)
        self.first_path: str = start_path or paths[0].id
        self.messager = message_sender
        self.datastore = datastore
        self._games = saved_games(datastore)
        self._once_saved = Recent()  # Tells an interaction that has ended from one that is new.
        self._unsent: set[str] = set()  # The ids of players whose messages are waiting to be sent again.

    async def run(self) -> None:
        """Hand control to the messager, and keep retrying any unsent messages. Ctrl-C makes it return."""
        with ended_by_ctrl_c():
            await self.send_pending()
            resending = asyncio.create_task(self._keep_resending())
            try:
                await self.messager.start(self.tick, self.start_interaction)
            finally:
                resending.cancel()
                await asyncio.wait([resending])

    async def start_interaction(self, player: Player) -> None:
        """Put a player on the first path and run the opening turn.

        Args:
            player: The newcomer. It is brought up to date afterwards.
        """
        await self._take_turn(player, [], opening=True)

    async def tick(self, player: Player, player_actions: Sequence[PlayerAction]) -> None:
        """Run one turn, after this player's earlier ones in any process.

        Args:
            player: Whose turn it is. The turn starts from the saved player, and takes from this object only its
                `interaction_id` and its changes to `messager_state`. It is brought up to date afterwards.
            player_actions: What the player did.
        """
        await self._take_turn(player, list(player_actions), opening=False)

    @asynccontextmanager
    async def edit_player(self, player_id: str) -> AsyncIterator[Player]:
        """Change a saved player between their turns. Inside a turn, change the player that you were given.

        Args:
            player_id: The player's id. They are saved when the `async with` block ends.
        """
        async with self._new_turn(player_id) as turn:
            await turn.acquire()
            if turn.saved is None:
                raise InputError(f"No player has the id {player_id!r}. They must start the quest first.")
            yield turn.saved
            await turn.save(turn.saved, [])

    async def send_pending(self) -> None:
        """Send the messages of saved turns whose delivery failed or was cut short. A failure is logged.

        `run` does this by itself, and so does each player's next turn.
        """
        self._unsent.update(await self._games._unsent())
        await self._resend()

    async def _keep_resending(self) -> None:
        while True:
            await asyncio.sleep(RESEND_SECONDS)
            await self._resend()

    async def _resend(self) -> None:
        for player_id in list(self._unsent):
            try:
                async with self._new_turn(player_id) as turn:
                    if await turn.try_acquire():
                        await self._deliver(turn, player_id)
            except Exception as error:
                logger.warning("Messages for player %r are not yet sent: %s", player_id, error)

    @asynccontextmanager
    async def _new_turn(self, player_id: str) -> AsyncIterator[Turn]:
        """Wait for this process's earlier turns, then lend one that is yet to acquire its lease."""
        async with self._games._locks.hold(str(player_id)):
            turn = Turn(self._games, player_id)
            try:
                yield turn
            finally:
                await turn.release()

    async def _deliver(self, turn: Turn, player_id: str) -> None:
        self._unsent.add(player_id)
        await turn.deliver(self.messager)
        if not turn.outbox:
            self._unsent.discard(player_id)

    async def _take_turn(self, player: Player, actions: list[PlayerAction], *, opening: bool) -> None:
        async with self._new_turn(player.id) as turn:
            try:
                await turn.acquire()
                notice = await self._play(turn, player, actions, opening)
            except Exception as error:
                notice = _notice(player, FAILED, error=error)
            if turn.outbox:
                await self._deliver(turn, player.id)
            if notice is None:
                return
            await self.messager.send_messages(notice.messages, not notice.remove_this_player)
        if isinstance(notice.error, _UnknownDestination):
            logger.error("%s", notice.error)
        elif notice.error is not None:
            raise notice.error

    async def _play(self, turn: Turn, player: Player, actions: list[PlayerAction], opening: bool) -> PathResult | None:
        """Work out the turn and save it, or change nothing. Return what to send besides the outbox, if anything."""
        if any(len(text) > MAX_SPEECH_CHARACTERS for text in speech(actions)):
            return _notice(player, TOO_LONG, error=InputError(TOO_LONG))
        saved = turn.saved
        if opening and saved is not None and last_missing_id.get() in (player.id, player.interaction_id):
            last_missing_id.set(None)
            _bring_up_to_date(player, saved)  # Another process has just run the opening turn.
            return None
        if not opening and self._has_ended(player, saved):
            return _notice(player, ENDED, ended=True)

        draft = self._draft(player, saved, opening)
        new_actions = _not_yet_played(actions, draft)
        if actions and not new_actions:
            return None
        result = await self._walk(draft, new_actions)
        if result.error is not None:
            result.messages.append(Message(FAILED, player.interaction_id))
            return result

        if result.messages and getattr(self.messager, "keeps_last_messages", False):
            said = [{"text": message.text, "name": message.name} for message in result.messages]
            draft.messager_state[LAST_MESSAGES_KEY] = said
        if not await turn.save(None if result.remove_this_player else draft, result.messages):
            return _notice(player, ENDED, ended=True)
        self._once_saved.add((player.id, player.interaction_id))
        last_missing_id.set(None)
        _bring_up_to_date(player, draft)
        if result.messages:
            return None
        return result  # The messager still hears that the turn is over.

    def _has_ended(self, player: Player, saved: Player | None) -> bool:
        """Whether the player's interaction was saved once, and is no longer."""
        if saved is not None:
            self._once_saved.add((saved.id, saved.interaction_id))
            if saved.interaction_id == player.interaction_id:
                return False
        loaded = as_loaded(player)
        if loaded is not None and loaded.interaction_id == player.interaction_id:
            return True
        return (player.id, player.interaction_id) in self._once_saved

    def _draft(self, given: Player, saved: Player | None, opening: bool) -> Player:
        """Return a private copy of the player to play the turn on."""
        if opening or saved is None:
            draft = deepcopy(given)
        else:
            draft = saved
            draft.interaction_id = given.interaction_id
            loaded = as_loaded(given)
            for key, value in given.messager_state.items():
                # A value that the messager left as it was loaded may be older than the saved one.
                if loaded is None or key not in loaded.messager_state or loaded.messager_state[key] != value:
                    draft.messager_state[key] = deepcopy(value)
        if opening:
            draft.current_path = self.first_path
        return draft

    async def _walk(self, player: Player, actions: list[PlayerAction]) -> PathResult:
        """Tick paths until one waits for the player. Only the first is given the player's actions."""
        messages: list[Message] = []
        if player.current_path not in self.paths:
            logger.warning("Player %r was on the missing path %r: restarting.", player.id, player.current_path)
            player.current_path, actions = self.first_path, []
            messages.append(Message(RESTARTED, player.interaction_id))
        for _ in range(MAX_TICKS_PER_TURN):
            path = self.paths[player.current_path]
            result = await path.tick(player, actions)
            messages += result.messages
            goes_on = result.next_action == "path" and not result.remove_this_player
            if result.error is not None:
                return PathResult(messages=messages, error=result.error)
            destination = result.new_path_id
            if destination is not None:
                if destination not in self.paths:
                    problem = f"Path {path.id!r} led to {no_such_path(destination, self.paths)}"
                    return PathResult(messages=messages, error=_UnknownDestination(problem))
                player.current_path = destination
                goes_on = goes_on and self.paths[destination].starts_without_player_action
            if not goes_on:
                return PathResult(messages=messages, remove_this_player=result.remove_this_player)
            actions = []
        raise NanochainError(
            f"A turn ticked {MAX_TICKS_PER_TURN} paths without waiting for the player, and was going on to "
            f"{player.current_path!r}. End one path of that cycle with next_action='player'."
        )


def _bring_up_to_date(player: Player, latest: Player) -> None:
    vars(player).update(vars(latest))
    mark_as_loaded(player)


def _not_yet_played(actions: list[PlayerAction], player: Player) -> list[PlayerAction]:
    """Leave out the actions whose ids are in the player's state, and put the others' ids there."""
    played = player.messager_state.get("processed_messages", [])
    new_actions = [action for action in actions if action.id is None or action.id not in played]
    new_ids = [action.id for action in new_actions if action.id is not None]
    if new_ids:
        player.messager_state["processed_messages"] = [*played, *new_ids][-KEPT_ACTION_IDS:]
    return new_actions


def _notice(player: Player, text: str, *, error: Exception | None = None, ended: bool = False) -> PathResult:
    return PathResult(messages=[Message(text, player.interaction_id)], error=error, remove_this_player=ended)
