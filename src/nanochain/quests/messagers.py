"""What a messager does, with one for the terminal and one for tests."""

import asyncio
import logging
import sys
import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future

from nanochain.errors import InputError, NanochainError
from nanochain.quests.data import Message, Player, PlayerAction
from nanochain.quests.datastore import Datastore
from nanochain.text.terminal import printable

Tick = Callable[[Player, Sequence[PlayerAction]], Awaitable[None]]
StartInteraction = Callable[[Player], Awaitable[None]]

logger = logging.getLogger("nanochain.quests")


class Messager(ABC):
    """Carries a quest to its players. It creates them, with one interaction each."""

    start_path: str | None = None  # Where this messager's players begin, if not on the first path.

    @abstractmethod
    async def send_messages(self, messages: Sequence[Message], do_send_message_hint: bool) -> None:
        """Deliver one turn's messages. If this raises, they are kept and offered again later.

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

    def __init__(self, datastore: Datastore, *, player_id: str = "terminal", name: str = "Player") -> None:
        self.datastore = datastore
        self.player_id = player_id
        self.name = name
        self._ended = False

    async def send_messages(self, messages: Sequence[Message], do_send_message_hint: bool) -> None:
        for message in messages:
            print(printable(_line(message)), end="\n\n", flush=True)
        self._ended = not do_send_message_hint

    async def start(self, tick: Tick, start_interaction: StartInteraction) -> None:
        self._ended = False
        if await self.datastore.get_player_by_id(self.player_id) is None:
            await self._turn("", tick, start_interaction)
        else:
            print("Your saved game goes on from where you left it.\n")
        while not self._ended:
            text = await _read_line("> ")
            if text is None:
                return
            await self._turn(text.strip(), tick, start_interaction)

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
    line: Future[str | None] = Future()
    line.set_running_or_notify_cancel()

    def read(stdin: object) -> None:
        try:
            line.set_result(input(prompt))
        except EOFError:
            line.set_result(None)
        except BaseException as error:
            line.set_exception(error)

    # The thread holds on to stdin, or an exit during the read would try to close it, and abort.
    threading.Thread(target=read, args=[sys.stdin], daemon=True).start()
    return await asyncio.wrap_future(line)
