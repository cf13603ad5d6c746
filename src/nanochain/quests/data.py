"""The plain data that moves through a quest."""

from collections.abc import Awaitable, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass, field
from inspect import isawaitable
from typing import Any, Literal, TypeAlias, TypeVar, cast

from nanochain.errors import InputError

T = TypeVar("T")
MaybeAsync: TypeAlias = T | Awaitable[T]
NextAction = Literal["player", "path"]


@dataclass
class Message:
    """Text for a player. `icon` and `name` say who speaks."""

    text: str
    interaction_id: str
    icon: str | None = None
    name: str | None = None


@dataclass
class PlayerAction:
    """Something that a player did."""

    name: str
    data: dict[str, Any]

    @classmethod
    def say(cls, text: str) -> "PlayerAction":
        return cls("say", {"message": text})


@dataclass
class PathResult:
    """What an action, or a whole tick of a path, came to."""

    next_action: NextAction = "player"
    new_path_id: str | None = None
    messages: list[Message] = field(default_factory=list)
    error: Exception | None = None
    remove_this_player: bool = False

    def __post_init__(self) -> None:
        checked_next_action(self.next_action)
        if not isinstance(self.messages, list | tuple) or not all(isinstance(m, Message) for m in self.messages):
            raise InputError("A PathResult's messages are a list, such as [Message(text, player.interaction_id)].")


@dataclass
class Player:
    """All that is saved of one player. The three dicts hold JSON values."""

    id: str
    current_path: str
    name: str
    interaction_id: str
    path_states: dict[str, Any] = field(default_factory=dict)
    messager_state: dict[str, Any] = field(default_factory=dict)
    plugin_state: dict[str, Any] = field(default_factory=dict)


def speech(player_actions: Sequence[PlayerAction]) -> list[str]:
    """What the player said, in order."""
    return [action.data["message"] for action in player_actions if action.name == "say"]


def checked_next_action(next_action: NextAction) -> NextAction:
    if next_action not in ("player", "path"):
        raise InputError(f"next_action is {next_action!r}. Use 'player' to wait or 'path' to go on.")
    return next_action


def copied(value: T) -> T:
    """`deepcopy`, but several times faster on a player's JSON values."""
    item: Any = value
    if type(item) is dict:
        item = {key: each if type(each) is str else copied(each) for key, each in item.items()}
    elif type(item) is list:
        item = [copied(each) for each in item]
    elif type(item) is Player:
        item = copy(item)
        vars(item).update(copied(vars(item)))
    else:
        item = deepcopy(item)
    return cast(T, item)


async def settled(value: MaybeAsync[T]) -> T:
    """The result of a user's callable, which may have been sync or async."""
    return await value if isawaitable(value) else value
