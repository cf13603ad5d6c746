"""What a messager does, with one for the terminal and one for tests."""

import asyncio
import logging
import sys
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial

from nanochain._core.threads import in_thread
from nanochain.errors import InputError, NanochainError, printable
from nanochain.quests.data import Message, Player, PlayerAction
from nanochain.quests.datastore import Datastore

LAST_MESSAGES_KEY = "last_messages"

Tick = Callable[[Player, Sequence[PlayerAction]], Awaitable[None]]
StartInteraction = Callable[[Player], Awaitable[None]]

logger = logging.getLogger("nanochain.quests")


class Messager(ABC):
    """Carries a quest to its players. It creates them, with one interaction each."""

    start_path: str | None = None  # Where this messager's players begin, if not on the first path.
    keeps_last_messages = False  # Whether each turn saves what it said in `messager_state["last_messages"]`.

    @abstractmethod
    async def send_messages(self, messages: Sequence[Message], do_send_message_hint: bool) -> None:
        """Deliver one turn's messages. If this raises, they are kept and offered again later, with the same ids.

        Args:
            messages: What to tell the player, in order.
            do_send_message_hint: True if the player can reply, and false once their game has ended.
        """

    @abstractmethod
    async def start(self, tick: Tick, start_interaction: StartInteraction) -> None:
        """Listen for players, calling `start_interaction` for a new one and `tick` for each turn."""


class TerminalMessager(Messager):
    """One player at the keyboard. It returns when the quest or the input ends; a saved game resumes.

    Args:
        datastore: The same datastore as the quest's.
        player_id: The id under which the game is saved.
        name: The player's name.
    """

    keeps_last_messages = True

    def __init__(self, datastore: Datastore, *, player_id: str = "terminal", name: str = "Player") -> None:
        self.datastore = datastore
        self.player_id = player_id
        self.name = name
        self._ended = False
        self._has_just_spoken = False

    async def send_messages(self, messages: Sequence[Message], do_send_message_hint: bool) -> None:
        for message in messages:
            print(printable(_line(message)), end="\n\n", flush=True)
        self._has_just_spoken = bool(messages)
        self._ended = not do_send_message_hint

    async def start(self, tick: Tick, start_interaction: StartInteraction) -> None:
        self._ended = False
        player = await self.datastore.get_player_by_id(self.player_id)
        if player is None:
            await self._turn("", tick, start_interaction)
        elif not self._has_just_spoken:  # Otherwise the last turn's messages were unsent, and have now been shown.
            print("Your saved game goes on from where you left it.\n")
            last_messages = player.messager_state.get(LAST_MESSAGES_KEY, ())
            await self.send_messages([Message(interaction_id=self.player_id, **each) for each in last_messages], True)
        try:
            while not self._ended:
                text = await _read_line("> ")
                if text is None:
                    return
                await self._turn(text.strip(), tick, start_interaction)
        finally:
            self._has_just_spoken = False

    async def _turn(self, text: str, tick: Tick, start_interaction: StartInteraction) -> None:
        player = await self.datastore.get_player_by_id(self.player_id)
        if player is None:
            await survived(start_interaction(Player(self.player_id, "", self.name, self.player_id)))
        elif text:
            await survived(tick(player, [PlayerAction.say(text)]))


class ScriptedMessager(Messager):
    """For tests: plays each player's lines, all players at once, and then returns.

    A failed turn raises, as does a line that is left over when its player's game has ended.

    Args:
        datastore: The same datastore as the quest's.
        scripts: The lines to say, by player id.

    Attributes:
        messages: What each player was told, by player id.
    """

    def __init__(self, datastore: Datastore, scripts: Mapping[str, Sequence[str]]) -> None:
        if not isinstance(scripts, Mapping) or any(isinstance(lines, str) for lines in scripts.values()):
            raise InputError("Give a list of lines for each player id, such as {'one': ['Hello', 'Bye']}.")
        self.datastore = datastore
        self.scripts = scripts
        self.messages: defaultdict[str, list[Message]] = defaultdict(list)

    def transcript(self, player_id: str) -> str:
        """Return all that the player with the id `player_id` was told, a message to a line."""
        return "\n".join(map(_line, self.messages[player_id]))

    async def send_messages(self, messages: Sequence[Message], do_send_message_hint: bool) -> None:
        for message in messages:
            self.messages[message.interaction_id].append(message)

    async def start(self, tick: Tick, start_interaction: StartInteraction) -> None:
        async def play(player_id: str) -> None:
            if await self.datastore.get_player_by_id(player_id) is None:
                await start_interaction(Player(player_id, "", player_id, player_id))
            for line in self.scripts[player_id]:
                player = await self.datastore.get_player_by_id(player_id)
                if player is None:
                    raise InputError(f"The game of {player_id!r} ended before {line!r}. Shorten the script.")
                await tick(player, [PlayerAction.say(line)])

        for outcome in await asyncio.gather(*map(play, self.scripts), return_exceptions=True):
            if outcome is not None:
                raise outcome


async def survived(turn: Awaitable[None]) -> bool:
    """Await a turn. If it fails, log the cause for whoever runs the quest: the player has had a notice."""
    try:
        await turn
    except Exception as error:
        unexplained = not isinstance(error, NanochainError)
        logger.error("A turn failed: %s", printable(str(error)), exc_info=unexplained)
        return False
    return True


def _line(message: Message) -> str:
    if message.name:
        return f"{message.name}: {message.text}"
    return message.text


async def _read_line(prompt: str) -> str | None:
    """One line of input, or None at its end. A daemon thread reads it, so Ctrl-C need not wait for Enter."""
    stdin = sys.stdin  # The thread holds on to it, or an exit during the read would try to close it, and abort.
    return await in_thread(partial(_input, prompt, stdin))


def _input(prompt: str, stdin: object) -> str | None:
    try:
        return input(prompt)
    except EOFError:
        return None
