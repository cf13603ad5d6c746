"""The turn: load the player, tick paths on a copy, save, and only then speak."""

import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from nanochain.errors import InputError, NanochainError
from nanochain.quests.concurrency import Locks, Recent
from nanochain.quests.data import Message, PathResult, Player, PlayerAction, copied, speech
from nanochain.quests.datastore import Datastore
from nanochain.quests.definition import checked_paths, no_such_path
from nanochain.quests.messagers import Messager
from nanochain.quests.path import Path

MAX_TICKS_PER_TURN = 100
MAX_SPEECH_CHARACTERS = 40_000

FAILED = "Something went wrong, so this turn was undone. Please try again."
TOO_LONG = f"That message is too long. Please keep to {MAX_SPEECH_CHARACTERS:,} characters."
ENDED = "This conversation has ended."
RESTARTED = "The place where you left off no longer exists, so you are back at the start."

logger = logging.getLogger("nanochain.quests")


class _UnknownDestination(InputError):
    """Logged and not raised: the player is told, and stays in place."""


class Quest:
    """Paths, a messager and a datastore. Play it with `asyncio.run(quest.run())`."""

    def __init__(self, name: str, paths: Sequence[Path], message_sender: Messager, datastore: Datastore):
        if not hasattr(message_sender, "send_messages") or not hasattr(datastore, "save_player"):
            raise InputError("Quest takes a name, a list of paths, a Messager and a Datastore, in that order.")
        start_path = getattr(message_sender, "start_path", None)
        self.name = name
        self.paths = checked_paths(paths, start_path)
        self.first_path: str = start_path or paths[0].id
        self.messager = message_sender
        self.datastore = datastore
        self._locks = Locks()
        self._once_saved = Recent()  # Tells an interaction that has ended from one that is new.

    async def run(self) -> None:
        """Hand control to the messager."""
        await self.messager.start(self.tick, self.start_interaction)

    async def start_interaction(self, player: Player) -> None:
        """Put the player on the first path and run the opening turn."""
        await self._turn(player, [], opening=True)

    async def tick(self, player: Player, player_actions: Sequence[PlayerAction]) -> None:
        """Run one turn, after this player's earlier ones, and bring `player` up to date.

        The turn starts from the saved state, if there is any: `player` may be from before an earlier turn.
        """
        await self._turn(player, list(player_actions), opening=False)

    @asynccontextmanager
    async def edit_player(self, player_id: str) -> AsyncIterator[Player]:
        """Change a saved player between their turns. Inside a turn, change the player you were given."""
        async with self._locks.hold(player_id):
            player = copied(await self.datastore.get_player_by_id(player_id))
            if player is None:
                raise InputError(f"No player has the id {player_id!r}. They must start the quest first.")
            yield player
            if await self.datastore.get_player_by_id(player_id) is not None:
                await self.datastore.save_player(player)

    async def _turn(self, player: Player, actions: list[PlayerAction], *, opening: bool) -> None:
        async with self._locks.hold(player.id):
            try:
                result = await self._play(player, actions, opening)
            except Exception as error:
                result = _notice(player, FAILED, error=error)
            await self.messager.send_messages(result.messages, not result.remove_this_player)
        if isinstance(result.error, _UnknownDestination):
            logger.error("%s", result.error)
        elif result.error is not None:
            raise result.error

    async def _play(self, player: Player, actions: list[PlayerAction], opening: bool) -> PathResult:
        """Work out the turn and save it, or change nothing. The result holds what to tell the player."""
        if any(len(text) > MAX_SPEECH_CHARACTERS for text in speech(actions)):
            return _notice(player, TOO_LONG, error=InputError(TOO_LONG))
        draft, was_saved_as = await self._load(player, opening)
        interaction = _interaction(player)
        if not opening and interaction != was_saved_as and interaction in self._once_saved:
            return _notice(player, ENDED, ended=True)

        result = await self._walk(draft, actions)
        if result.error is not None:
            result.messages.append(Message(FAILED, player.interaction_id))
            return result

        if was_saved_as and _interaction(await self.datastore.get_player_by_id(player.id)) != was_saved_as:
            return _notice(player, ENDED, ended=True)  # They were reset while the turn ran.
        if not result.remove_this_player:
            await self.datastore.save_player(draft)
        elif was_saved_as:
            await self.datastore.remove_player(player.id)
        self._once_saved.add(interaction)
        vars(player).update(vars(copied(draft)))  # A copy, as the datastore may keep what it was given.
        return result

    async def _load(self, given: Player, opening: bool) -> tuple[Player, tuple[str, str] | None]:
        """A private copy to play the turn on, and the interaction that is saved for this player."""
        saved = await self.datastore.get_player_by_id(given.id)
        if saved is not None:
            self._once_saved.add(_interaction(saved))
        draft = copied(given if opening or saved is None else saved)
        draft.interaction_id = given.interaction_id
        draft.messager_state.update(copied(given.messager_state))
        if opening:
            draft.current_path = self.first_path
        return draft, _interaction(saved)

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
            if (destination := result.new_path_id) is not None:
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


def _interaction(player: Player | None) -> tuple[str, str] | None:
    return None if player is None else (player.id, player.interaction_id)


def _notice(player: Player, text: str, *, error: Exception | None = None, ended: bool = False) -> PathResult:
    return PathResult(messages=[Message(text, player.interaction_id)], error=error, remove_this_player=ended)
