"""The built-in actions, and the resolver that runs a fixed list of them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from nanochain.errors import InputError
from nanochain.quests.data import MaybeAsync, Message, NextAction, PathResult, Player, PlayerAction, settled
from nanochain.quests.path import ActionResolver, AgentAction, Path, checked_actions


class MessageAgentAction(AgentAction):
    """Say something to the player.

    Args:
        message: The text.
        name: The speaker's name.
        icon_url: The URL of the speaker's picture.
        next_action: "player" ends the turn, and "path" ticks again.
    """

    def __init__(
        self,
        message: str,
        name: str | None = None,
        icon_url: str | None = None,
        next_action: NextAction = "player",
    ) -> None:
        super().__init__(next_action)
        if not isinstance(message, str):
            raise InputError(
                f"A message must be a string, not a {type(message).__name__}. "
                "To work out text during the turn, use ArbitraryAgentAction."
            )
        self.message = message
        self.name = name
        self.icon_url = icon_url

    async def run(self, path: Path, player: Player, player_actions: Sequence[PlayerAction]) -> PathResult:
        message = Message(self.message, player.interaction_id, self.icon_url, self.name)
        return PathResult(self.next_action, messages=[message])


class ChangePathAction(AgentAction):
    """Move the player to another path.

    Args:
        dest: That path's id.
        next_action: With "path", it runs in this same turn, unless it needs a player action.
    """

    def __init__(self, dest: str, next_action: NextAction = "player") -> None:
        super().__init__(next_action)
        if not isinstance(dest, str):
            raise InputError(f"A destination must be a path's id, not a {type(dest).__name__}.")
        self.dest = dest

    async def run(self, path: Path, player: Player, player_actions: Sequence[PlayerAction]) -> PathResult:
        return PathResult(self.next_action, self.dest)


class RemovePlayerAction(AgentAction):
    """End the player's game and delete their state."""

    async def run(self, path: Path, player: Player, player_actions: Sequence[PlayerAction]) -> PathResult:
        return PathResult(self.next_action, remove_this_player=True)


class ArbitraryAgentAction(AgentAction):
    """Run a function of your own.

    Args:
        run: A sync or async function of `(path, player, player_actions)` that returns a `PathResult`.
    """

    def __init__(self, run: Callable[[Path, Player, Sequence[PlayerAction]], MaybeAsync[PathResult]]) -> None:
        if not callable(run):
            raise InputError("ArbitraryAgentAction needs a function of (path, player, player_actions).")
        self.function = run

    async def run(self, path: Path, player: Player, player_actions: Sequence[PlayerAction]) -> PathResult:
        result: PathResult = await settled(self.function(path, player, player_actions))
        if self.next_action == "path":
            return replace(result, next_action="path")
        return result


class SequentialActionResolver(ActionResolver):
    """Gives all of its actions on every tick, with no pause between them.

    Args:
        *actions: The actions, in order.
    """

    def __init__(self, *actions: AgentAction) -> None:
        self.fixed_actions = checked_actions(actions, "SequentialActionResolver")

    async def tick(self, player: Player, player_actions: Sequence[PlayerAction]) -> Sequence[AgentAction]:
        return list(self.fixed_actions)
