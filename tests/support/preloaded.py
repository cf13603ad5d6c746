"""A WSGI app that uses an index, a toolbox, an agent and a quest at import, and then again in each worker."""

import asyncio
import json
import os
from pathlib import Path

import nanochain as nc
from nanochain import quests as q


def count_turn(path, player, actions):
    player.plugin_state["turns"] = player.plugin_state.get("turns", 0) + 1
    return q.PathResult()


index = nc.vectorIndex(store="index")
toolbox = nc.Toolbox([("forecast", "Get the weather.", print), ("mail", "Send an email.", print)])
memory = nc.SummaryBufferMemory(store="state", id="ann")
agent = nc.ReActAgent(memory=memory)
datastore = q.SqliteDatastore("players.db")
counting = q.Path("count", True, q.SequentialActionResolver(q.ArbitraryAgentAction(count_turn)))
quest = q.Quest("Count", [counting], q.ScriptedMessager(datastore, {}), datastore)


def use(word):
    index.add_documents([word], ids=[word])
    asyncio.run(quest.tick(q.Player("ann", "count", "Ann", "chat"), []))
    return {
        "found": index.search(word, 1)[0].id,
        "tool": toolbox.search(f"Will it rain on {word}?", 1)[0].name,
        "answer": agent.run(word),
    }


def totals():
    player = asyncio.run(datastore.get_player_by_id("ann"))
    return {"documents": len(index), "messages": len(memory.all_messages), "turns": player.plugin_state["turns"]}


def app(environ, start_response):
    Path(f"worker-{os.getpid()}").touch()
    word = environ["PATH_INFO"].removeprefix("/")
    result = totals() if word == "totals" else use(word)
    start_response("200 OK", [("content-type", "application/json")])
    return [json.dumps(result).encode()]


use("preload")
