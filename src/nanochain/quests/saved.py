"""All that a datastore keeps for one player id, and its JSON form."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from nanochain._core.lease import Lease
from nanochain.errors import InputError
from nanochain.quests.data import Message, Player

PLAYER_FIELDS = [field.name for field in fields(Player)]
_MAYBE_CONVERTED_KEY = re.compile(r'":(?:(?<=\d":)|(?<=true":)|(?<=false":)|(?<=null":))')


class Outgoing(NamedTuple):
    """The messages of a saved turn, which are not yet known to have been sent.

    Attributes:
        token: That of the turn's lease.
        messages: What to tell the player.
        can_reply: False if the turn ended the game.
        created: The Unix time of the turn.
        failures: How many times sending has failed.
    """

    token: str
    messages: list[Message]
    can_reply: bool
    created: float
    failures: int = 0


@dataclass(frozen=True, slots=True)
class Saved:
    """A player, if there is one, with their unsent messages and the lease of their running turn."""

    player: Player | None = None
    outbox: tuple[Outgoing, ...] = ()
    lease: Lease | None = None


Change = Callable[[Saved], Saved]
"""Returns what to save, with a new `player` object if that is to be saved. It may be called more than once."""


def outbox_to_data(outbox: tuple[Outgoing, ...]) -> list[dict[str, Any]]:
    """Return the outbox as JSON values."""
    data = []
    for outgoing in outbox:
        messages = [[each.text, each.interaction_id, each.icon, each.name] for each in outgoing.messages]
        data.append(outgoing._asdict() | {"messages": messages})
    return data


def outbox_from_data(data: list[dict[str, Any]]) -> tuple[Outgoing, ...]:
    """Read what `outbox_to_data` gave."""
    outbox = []
    for each in data:
        messages = [Message(*values) for values in each["messages"]]
        outbox.append(Outgoing(**each)._replace(messages=messages))
    return tuple(outbox)


def encode_turn_state(saved: Saved) -> str | None:
    """Return the outbox and lease as JSON, or None if it has neither."""
    if not saved.outbox and saved.lease is None:
        return None
    try:
        return json.dumps({"outbox": outbox_to_data(saved.outbox), "lease": saved.lease})
    except TypeError as error:
        raise InputError(f"The turn was not saved: {error}. Each field of a Message must be a string.") from error


def encode_player(player: Player | None) -> str | None:
    """Return the player as JSON, or None for no player."""
    if player is None:
        return None
    try:
        record = checked_record({name: getattr(player, name) for name in PLAYER_FIELDS})
        text = json.dumps(record)
        if _MAYBE_CONVERTED_KEY.search(text):  # Far quicker than looking through every player
            _check_keys(record)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"Player {player.id!r} was not saved: {error}. Keep only JSON values in a player's state."
        ) from error
    return text


def _check_keys(value: Any) -> None:
    """JSON would save the key 1 as "1", and the next turn would not find its value."""
    if isinstance(value, dict):
        for key, item in value.items():
            if not isinstance(key, str):
                raise TypeError(f"the key {key!r} is not a string")
            _check_keys(item)
    elif isinstance(value, list | tuple):
        for item in value:
            _check_keys(item)


def decode_player(record: str | None) -> Player | None:
    """Read what `encode_player` gave."""
    if record is None:
        return None
    return Player(**json.loads(record))


def decode_saved(record: str | None, turn_state: str | None) -> Saved:
    """Read what `encode_player` and `encode_turn_state` gave."""
    if turn_state is None:
        return Saved(decode_player(record))
    state = json.loads(turn_state)
    lease = None
    if state["lease"] is not None:
        lease = Lease(*state["lease"])
    return Saved(decode_player(record), outbox_from_data(state["outbox"]), lease)


def checked_record(record: Any) -> dict[str, Any]:
    """Return a saved player's fields. Raises ValueError, with the reason, if they do not make a `Player`."""
    if not isinstance(record, dict):
        raise ValueError("it is not an object")
    for name in record:
        if name not in PLAYER_FIELDS:
            raise ValueError(f"it has the unknown field {name!r}")
    for name in PLAYER_FIELDS:
        if name not in record:
            raise ValueError(f"it lacks {name!r}")
        if "_state" in name and not isinstance(record[name], dict):
            raise ValueError(f"its {name!r} is not an object")
        if name in ("id", "current_path", "interaction_id") and not isinstance(record[name], str | int):
            raise ValueError(f"its {name!r} is not a string")
    return record
