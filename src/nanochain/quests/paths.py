"""A path is one scene: its resolver chooses actions, and the path runs them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from nanochain.errors import InputError, warn
from nanochain.quests.data import (
    MaybeAsync,
    Message,
    NextAction,
    PathResult,
    Player,
    PlayerAction,
    checked_next_action,
    settled,
)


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


def checked_paths(paths: Sequence[Path], start_path: str | None) -> dict[str, Path]:
    """The paths by id, after looking for the mistakes in a quest that show before anyone plays it."""
    if not paths:
        raise InputError("A quest needs at least one Path.")
    by_id: dict[str, Path] = {}
    for path in paths:
        if path.id in by_id:
            raise InputError(f"Two paths have the id {path.id!r}. Rename one.")
        by_id[path.id] = path
    if start_path is not None and start_path not in by_id:
        raise InputError(f"The messager's start_path is {no_such_path(start_path, by_id)}")
    for entry in (paths[0].id, start_path or paths[0].id):
        if not by_id[entry].starts_without_player_action:
            raise InputError(f"Path {entry!r} opens the quest, so give it starts_without_player_action=True.")
    for path in paths:
        for action in getattr(path.action_resolver, "fixed_actions", ()):
            if isinstance(action, ChangePathAction) and action.dest not in by_id:
                raise InputError(f"Path {path.id!r} leads to {no_such_path(action.dest, by_id)}")
    _warn_of_endless_cycles(by_id)
    return by_id


def no_such_path(path_id: str, paths: Mapping[str, Path]) -> str:
    return f"{path_id!r}, which is not a path. Use one of: {', '.join(paths)}."


def _warn_of_endless_cycles(paths: Mapping[str, Path]) -> None:
    reached_from: dict[str, str] = {}
    for start in paths:
        here: str | None = start
        while here is not None and here not in reached_from:
            reached_from[here] = start
            here = _certain_successor(paths[here], paths)
        if here is not None and reached_from[here] == start:
            warn(
                f"Path {here!r} comes back to itself without waiting for the player, so every turn that "
                "reaches it will fail. End one path of the cycle with next_action='player'."
            )


def _certain_successor(path: Path, paths: Mapping[str, Path]) -> str | None:
    """The path that always runs after this one in the same turn, if there is one."""
    if type(path.action_resolver) is not SequentialActionResolver:
        return None
    actions = path.action_resolver.fixed_actions
    if any(type(action) not in (MessageAgentAction, ChangePathAction) for action in actions):
        return None
    if not actions or actions[-1].next_action != "path":
        return None
    destinations = [action.dest for action in actions if isinstance(action, ChangePathAction)]
    if not destinations:
        return path.id
    if not paths[destinations[-1]].starts_without_player_action:
        return None
    return destinations[-1]
