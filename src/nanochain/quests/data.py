"""The plain data that moves through a quest."""

from collections.abc import Awaitable, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from inspect import isawaitable
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

from nanochain.errors import InputError

T = TypeVar("T")
MaybeAsync: TypeAlias = T | Awaitable[T]
NextAction = Literal["player", "path"]


@dataclass
class Message:
    """Text for a player.

    Attributes:
        text: What is said.
        interaction_id: The conversation to send it to, usually `player.interaction_id`.
        icon: The URL of the speaker's picture.
        name: The speaker's name.
        id: Set by the quest on the messages of a saved turn. It is the same on every try to send one.
        resent: Set by the quest if an earlier try failed or was cut short, so that it may have arrived already.
    """

    text: str
    interaction_id: str
    icon: str | None = None
    name: str | None = None
    id: str | None = field(default=None, compare=False, repr=False)
    resent: bool = field(default=False, compare=False, repr=False)


@dataclass
class PlayerAction:
    """Something that a player did.

    Attributes:
        name: The kind of action. Speech is "say".
        data: Its details. Speech is `{"message": text}`.
        id: The channel's own id for the event. If it is delivered again, to any process, it is ignored.
    """

    name: str
    data: dict[str, Any]
    id: str | None = field(default=None, compare=False, repr=False)

    @classmethod
    def say(cls, text: str, id: str | None = None) -> "PlayerAction":
        """Make the action of saying `text`, with the event's `id` if it has one."""
        return cls("say", {"message": text}, id)


@dataclass
class PathResult:
    """The outcome of an action, or of a whole tick of a path.

    Attributes:
        next_action: "player" ends the turn, and "path" ticks again.
        new_path_id: The path to move the player to.
        messages: What to tell the player.
        error: Fails the turn, as if it had been raised.
        remove_this_player: Ends the game, and deletes the player.
    """

    next_action: NextAction = "player"
    new_path_id: str | None = None
    messages: list[Message] = field(default_factory=list)
    error: Exception | None = None
    remove_this_player: bool = False

    def __post_init__(self) -> None:
        checked_next_action(self.next_action)
        if not isinstance(self.messages, list | tuple) or not all(isinstance(m, Message) for m in self.messages):
            raise InputError("A PathResult's messages are a list, such as [Message(text, player.interaction_id)].")


class Loaded(NamedTuple):
    """The fields of a player that a messager may change, as they were in the datastore."""

    interaction_id: str
    messager_state: dict[str, Any]


class _RemembersLoading:
    __slots__ = ("_loaded",)  # A slot stays out of `vars(player)`, which a datastore may save.
    _loaded: Loaded


@dataclass
class Player(_RemembersLoading):
    """All that is saved of one player. The three dicts hold JSON values.

    Attributes:
        id: Who the player is.
        current_path: The id of the path that they are on.
        name: Their display name.
        interaction_id: The conversation in which they play, such as a Slack thread.
        path_states: Each path's own state, by the path's id.
        messager_state: The messager's own state.
        plugin_state: Any other state, such as the inventory.
    """

    id: str
    current_path: str
    name: str
    interaction_id: str
    path_states: dict[str, Any] = field(default_factory=dict)
    messager_state: dict[str, Any] = field(default_factory=dict)
    plugin_state: dict[str, Any] = field(default_factory=dict)


def mark_as_loaded(player: Player) -> None:
    """Record that this object matches the datastore, so that a turn can tell what was changed in it later."""
    player._loaded = Loaded(player.interaction_id, deepcopy(player.messager_state))


def as_loaded(player: Player) -> Loaded | None:
    """Return what `mark_as_loaded` recorded, or None for an object that the caller made."""
    return getattr(player, "_loaded", None)


def speech(player_actions: Sequence[PlayerAction]) -> list[str]:
    """Return what the player said, in order."""
    return [action.data["message"] for action in player_actions if action.name == "say"]


def checked_next_action(next_action: NextAction) -> NextAction:
    if next_action not in ("player", "path"):
        raise InputError(f"next_action is {next_action!r}. Use 'player' to wait or 'path' to go on.")
    return next_action


async def settled(value: MaybeAsync[T]) -> T:
    """Return the result of a user's function, which may have been sync or async."""
    if isawaitable(value):
        return await value
    return value
