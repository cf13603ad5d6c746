"""Finding the mistakes in a quest that show before anyone plays it."""

from collections.abc import Mapping, Sequence

from nanochain.errors import InputError, warn
from nanochain.quests.actions import ChangePathAction, MessageAgentAction, SequentialActionResolver
from nanochain.quests.path import Path


def checked_paths(paths: Sequence[Path], start_path: str | None) -> dict[str, Path]:
    """The paths by id, if they make a quest that can start at `start_path` or at the first of them."""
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
