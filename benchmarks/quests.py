"""Quests: the cost of a turn among many players, beside LangGraph with its SQLite checkpointer.

    python benchmarks/quests.py DATA [--peers PYTHON]

DATA is not used. PYTHON has the packages in peers/quests.txt. No model is called: each turn adds the player's
line and a fixed reply to a saved history, so all of the time is the library's. Times are wall times.
"""

import argparse
import asyncio
import operator
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Annotated, TypedDict

from report import Row, report

TURNS = 10
PLAYERS = 200
REPLY = "The chandler looks you up and down, and says that oil is a coin a can, as it was yesterday."


def lines_of(player_id):
    return [f"This is line {turn} of player {player_id}, who would like some oil." for turn in range(TURNS)]


def exchange(line):
    return [{"role": "user", "content": line}, {"role": "assistant", "content": REPLY}]


def remembering(result_class):
    def remember(path, player, actions):
        history = player.path_states.setdefault("talk", {"messages": []})["messages"]
        history += exchange(actions[0].data["message"])
        return result_class("player", None, [])

    return remember


class Silent:
    async def send_messages(self, messages, do_send_message_hint):
        pass


async def ours(file, ids):
    from nanochain import quests as q

    talk = q.SequentialActionResolver(q.ArbitraryAgentAction(remembering(q.PathResult)))
    datastore = q.SqliteDatastore(file)
    quest = q.Quest("Benchmark", [q.Path("talk", True, talk)], Silent(), datastore)

    async def turn(player_id, line):
        player = await datastore.get_player_by_interaction_id(player_id)
        await quest.tick(player or q.Player(player_id, "talk", "", player_id), [q.PlayerAction.say(line)])

    seconds = await timed(turn, ids)
    reopened = q.SqliteDatastore(file)
    players = [await reopened.get_player_by_id(each) for each in ids]
    return seconds, [player.path_states["talk"]["messages"] for player in players]


class State(TypedDict):
    line: str
    messages: Annotated[list, operator.add]


async def langgraph(file, ids):
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.graph import START, StateGraph

    async def talk(state):
        return {"messages": exchange(state["line"])}

    def config(player_id):
        return {"configurable": {"thread_id": player_id}}

    async with AsyncSqliteSaver.from_conn_string(file) as saver:
        await saver.setup()
        graph = StateGraph(State).add_node(talk).add_edge(START, "talk").compile(checkpointer=saver)
        # "exit" is its fastest setting, and like a quest it saves once a turn.
        seconds = await timed(lambda who, line: graph.ainvoke({"line": line}, config(who), durability="exit"), ids)
        return seconds, [(await graph.aget_state(config(each))).values["messages"] for each in ids]


async def timed(turn, ids):
    async def play(player_id):
        for line in lines_of(player_id):
            await turn(player_id, line)

    started = time.perf_counter()
    await asyncio.gather(*map(play, ids))
    return time.perf_counter() - started


def run_side(side):
    ids = [str(number) for number in range(PLAYERS)]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        seconds, histories = asyncio.run(SIDES[side](str(Path(folder, "players")), ids))
    for player_id, history in zip(ids, histories, strict=True):
        if history != [message for line in lines_of(player_id) for message in exchange(line)]:
            sys.exit(f"{side} lost turns of player {player_id}, or saved them out of order.")
    print(1000 * seconds / (PLAYERS * TURNS))


def measure(side, python):
    """Milliseconds a turn: the median of three runs, each in a process of its own."""
    quiet = os.environ | {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"}
    command = [python, __file__, "-", "--side", side]
    return median(float(subprocess.check_output(command, env=quiet)) for _ in range(3))


def turn_row(peers):
    milliseconds = measure("nanochain", sys.executable)
    row = Row(f"Quest: a turn among {PLAYERS} players at once, saved in SQLite", f"{milliseconds:.2f} ms")
    if peers:
        theirs = measure("langgraph", peers)
        row.peer, row.speedup = f"LangGraph: {theirs:.2f} ms", theirs / milliseconds
    return row


SIDES = {"nanochain": ours, "langgraph": langgraph}

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("data")
    parser.add_argument("--peers")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.side:
        run_side(arguments.side)
    else:
        report([turn_row(arguments.peers)])
