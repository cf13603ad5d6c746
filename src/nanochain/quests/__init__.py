"""Stateful, multi-player conversations with model-led characters, in a terminal and on Slack."""

from nanochain.quests.data import Message, PathResult, Player, PlayerAction
from nanochain.quests.datastore import Datastore, ServerDatastore, SqliteDatastore
from nanochain.quests.inventory import Inventory, LocalInventory, StakeActionResolver
from nanochain.quests.json_datastore import JsonFileDatastore
from nanochain.quests.llm import LlmActionResolver, LlmContext, LlmTool, LlmToolParam, LlmToolResult
from nanochain.quests.messagers import Messager, ScriptedMessager, TerminalMessager
from nanochain.quests.paths import (
    ActionResolver,
    AgentAction,
    ArbitraryAgentAction,
    ChangePathAction,
    MessageAgentAction,
    Path,
    RemovePlayerAction,
    SequentialActionResolver,
)
from nanochain.quests.quest import Quest
from nanochain.quests.slack import SlackMessager

__all__ = [
    "ActionResolver",
    "AgentAction",
    "ArbitraryAgentAction",
    "ChangePathAction",
    "Datastore",
    "Inventory",
    "JsonFileDatastore",
    "LlmActionResolver",
    "LlmContext",
    "LlmTool",
    "LlmToolParam",
    "LlmToolResult",
    "LocalInventory",
    "Message",
    "MessageAgentAction",
    "Messager",
    "Path",
    "PathResult",
    "Player",
    "PlayerAction",
    "Quest",
    "RemovePlayerAction",
    "ScriptedMessager",
    "SequentialActionResolver",
    "ServerDatastore",
    "SlackMessager",
    "SqliteDatastore",
    "StakeActionResolver",
    "TerminalMessager",
]
