"""A path is one scene: its resolver chooses actions, and the path runs them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from nanochain.errors import InputError
from nanochain.quests.data import NextAction, PathResult, Player, PlayerAction, checked_next_action


class AgentAction(ABC):
    """One thing that the quest does.

    Args:
        next_action: "player", the default, ends the turn, and "path" ticks again.
    """

    next_action: NextAction = "player"

    def __init__(self, next_action: NextAction | None = None) -> None:
        if next_action is not None:
            self.next_action = checked_next_action(next_action)

    @abstractmethod
    async def run(self, path: "Path", player: Player, player_actions: Sequence[PlayerAction]) -> PathResult:
        """Carry out the action.

        Args:
            path: The path that is being ticked.
            player: Whose turn it is. Changes to it are saved if the whole turn succeeds.
            player_actions: What the player did. It is empty after a turn's first tick.
        """


class ActionResolver(ABC):
    """Chooses what the quest does on a path."""

    # The actions that are known before any turn, so that `Quest` can check where they lead.
    fixed_actions: Sequence[AgentAction] = ()

    @abstractmethod
    async def tick(self, player: Player, player_actions: Sequence[PlayerAction]) -> Sequence[AgentAction]:
        """Return the actions to run, in order. With none, the path waits for the player.

        Args:
            player: Whose turn it is.
            player_actions: What the player did. It is empty after a turn's first tick.
        """


@dataclass
class Path:
    """One scene of a quest.

    Attributes:
        id: The name by which actions lead to it.
        starts_without_player_action: If false, it waits for the player before it runs.
        action_resolver: Chooses its actions.
    """

    id: str
    starts_without_player_action: bool
    action_resolver: ActionResolver

    def __post_init__(self) -> None:
        if not isinstance(self.id, str) or not self.id:
            raise InputError(f"A path's id is {self.id!r}. Give it a name, as a string.")
        if not hasattr(self.action_resolver, "tick"):
            raise InputError(
                f"Path {self.id!r} needs an ActionResolver, not a {type(self.action_resolver).__name__}. "
                "To run fixed actions, wrap them in SequentialActionResolver(...)."
            )

    async def tick(self, player: Player, player_actions: Sequence[PlayerAction]) -> PathResult:
        """Run every action that the resolver gives. An exception stops them and is returned as `error`.

        Args:
            player: Whose turn it is.
            player_actions: What the player did.
        """
        total = PathResult()
        try:
            for action in await self.action_resolver.tick(player, player_actions):
                result = await action.run(self, player, player_actions)
                if not isinstance(result, PathResult):
                    raise InputError(
                        f"{type(action).__name__} on path {self.id!r} returned a "
                        f"{type(result).__name__}. Return a PathResult."
                    )
                total.messages += result.messages
                if result.error is not None:
                    raise result.error
                total.next_action = result.next_action
                total.remove_this_player |= result.remove_this_player
                if result.new_path_id is not None:
                    total.new_path_id = result.new_path_id
        except Exception as error:
            return PathResult(messages=total.messages, error=error)
        return total


def checked_actions(actions: Iterable[AgentAction], owner: str) -> list[AgentAction]:
    actions = list(actions)
    for action in actions:
        if isinstance(action, type) or not hasattr(action, "run"):
            raise InputError(
                f"{owner} was given {action!r}, which is not an action. "
                "Give it AgentAction objects, such as MessageAgentAction('Hello')."
            )
    return actions
