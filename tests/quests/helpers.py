"""A messager and a datastore with nothing but the required methods, and short ways to build a quest."""

import asyncio
import functools

from nanochain.quests import (
    ArbitraryAgentAction,
    Datastore,
    Messager,
    Path,
    PathResult,
    Player,
    PlayerAction,
    Quest,
    SequentialActionResolver,
)


def in_a_loop(test):
    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), 60))

    return run


class Outbox(Messager):
    def __init__(self):
        self.batches, self.hints = [], []

    @property
    def last(self):
        return [message.text for message in self.batches[-1]]

    async def send_messages(self, messages, do_send_message_hint):
        self.batches.append(messages)
        self.hints.append(do_send_message_hint)

    async def start(self, tick, start_interaction):
        raise NotImplementedError


class LiveStore(Datastore):
    """Hands out the very objects that it holds."""

    def __init__(self):
        self.players = {}

    async def get_player_by_id(self, player_id):
        return self.players.get(player_id)

    async def get_player_by_interaction_id(self, interaction_id):
        return next((each for each in self.players.values() if each.interaction_id == interaction_id), None)

    async def save_player(self, player):
        self.players[player.id] = player

    async def remove_player(self, player_id):
        self.players.pop(player_id, None)


def new_player(player_id="one", path="", **state):
    return Player(player_id, path, player_id.title(), f"thread-{player_id}", **state)


def script(path_id, *actions, auto=True):
    return Path(path_id, auto, SequentialActionResolver(*actions))


def quest_of(*paths, store=None):
    return Quest("Test", paths, Outbox(), store or LiveStore())


def doing(function):
    """An action that calls `function(player, words)`, which may be async."""

    async def run(path, player, player_actions):
        outcome = function(player, [action.data["message"] for action in player_actions])
        if asyncio.iscoroutine(outcome):
            await outcome
        return PathResult()

    return ArbitraryAgentAction(run)


def note(player, words):
    player.plugin_state.setdefault("heard", []).extend(words)


async def started(quest, player_id="one"):
    player = new_player(player_id)
    await quest.start_interaction(player)
    return player


async def say(quest, player, text):
    await quest.tick(player, [PlayerAction.say(text)])


async def saved(quest, player_id="one"):
    return await quest.datastore.get_player_by_id(player_id)
