"""Quests: the cost of a turn, alone and among many players, and what survives a killed process.

    python benchmarks/quests.py DATA [--peers PYTHON]

DATA is not used. PYTHON has the packages in peers/quests.txt. No model is called: each turn adds the player's
line and a fixed reply to a saved history, so all of the time is the library's. Times are wall times.
"""

import argparse
import asyncio
import contextlib
import io
import json
import operator
import os
import random
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Annotated, TypedDict

from report import Row, report

TURNS = 10
KILLS = 10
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


async def ours(file, ids, *, store="SqliteDatastore", character=False, stored=0):
    from nanochain import quests as q
    from nanochain.testing import FakeModel

    if character:
        tool = q.LlmTool("leave", "The player leaves.", [], lambda ctx: True, lambda ctx, _: q.LlmToolResult())
        model = FakeModel([REPLY] * len(ids) * TURNS)
        talk = q.LlmActionResolver("You are a chandler.", [tool], model=model)
    else:
        talk = q.SequentialActionResolver(q.ArbitraryAgentAction(remembering(q.PathResult)))
    datastore = getattr(q, store)(file)
    others = (q.Player(f"x{n}", "talk", "", f"x{n}", {"talk": exchange("Hello")}) for n in range(stored))
    await asyncio.gather(*map(datastore.save_player, others))
    if stored:  # Start from a file that is up to date.
        datastore.close()
        datastore = getattr(q, store)(file)
    quest = q.Quest("Benchmark", [q.Path("talk", True, talk)], Silent(), datastore)

    async def turn(player_id, line):
        player = await datastore.get_player_by_interaction_id(player_id)
        await quest.tick(player or q.Player(player_id, "talk", "", player_id), [q.PlayerAction.say(line)])

    seconds = await timed(turn, ids)
    reopened = getattr(q, store)(file)
    players = [await reopened.get_player_by_id(each) for each in ids]
    return seconds, [player.path_states["talk"]["messages"] for player in players]


async def longchain(file, ids):
    from longchain.core.dataclasses import PathResult, Player, PlayerAction
    from longchain.core.path import Path as QuestPath
    from longchain.core.quest import Quest
    from longchain.impl.actionresolver.sequential import SequentialActionResolver
    from longchain.impl.agentaction.arbitrary import ArbitraryAgentAction
    from longchain.impl.datastore.jsonfile import JsonFileDatastore

    datastore = JsonFileDatastore(file)
    talk = SequentialActionResolver(ArbitraryAgentAction(remembering(PathResult)))
    quest = Quest("Benchmark", [QuestPath("talk", True, talk)], Silent(), datastore)

    async def turn(player_id, line):
        player = await datastore.get_player_by_interaction_id(player_id)
        player = player or Player(player_id, "talk", "", player_id, {}, {}, {})
        await quest.tick(player, [PlayerAction("say", {"message": line})])

    seconds = await timed(turn, ids)
    return seconds, [(await datastore.get_player_by_id(each)).path_states["talk"]["messages"] for each in ids]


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


def run_side(side, players, options):
    ids = [str(number) for number in range(players)]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, contextlib.redirect_stdout(io.StringIO()):
        seconds, histories = asyncio.run(globals()[side](str(Path(folder, "players")), ids, **options))
    kept = sum(
        history[2 * turn : 2 * turn + 2] == exchange(line)
        for player_id, history in zip(ids, histories, strict=True)
        for turn, line in enumerate(lines_of(player_id))
    )
    print(json.dumps([1000 * seconds / (players * TURNS), players * TURNS - kept]))


def measure_once(side, players, python, options):
    """Milliseconds a turn, and turns lost or out of order, in a process of its own."""
    command = [python, __file__, "-", "--side", json.dumps([side, players, options])]
    quiet = os.environ | {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false"}
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, env=quiet).stdout)


def measure(side, players, python=sys.executable, **options):
    """A short run is noisy, so it is the median of three. Turns lost in any of them count."""
    runs = [measure_once(side, players, python, options) for _ in range(3 if players < 100 else 1)]
    return median(milliseconds for milliseconds, _ in runs), sum(lost for _, lost in runs)


def kill_rows():
    from nanochain.quests import JsonFileDatastore, SqliteDatastore

    game = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "quests" / "endless_game.py"))
    moments = random.Random(1)
    for store in (SqliteDatastore, JsonFileDatastore):
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            file = str(Path(folder, "players"))
            kills = [game["whole_after_a_kill"](store, file, 50, moments.uniform(0, 0.2)) for _ in range(KILLS)]
            whole = sum(asyncio.run(kill) == 50 for kill in kills)
        work = f"Quest: kills that left 50 players whole, {store.__name__}"
        yield Row(work, f"{whole} of {KILLS}")


def speed_rows(peers):
    def row(work, figures, peer=None, players=0):
        milliseconds, lost = figures
        result = Row(f"Quest: {work}", f"{milliseconds:.2f} ms a turn, {lost} lost")
        if peers and peer:
            theirs, _ = measure(peer.lower(), players, peers)
            result.peer, result.speedup = f"{peer}: {theirs:.2f} ms", theirs / milliseconds
        return result

    def growth_row(work, small, large):
        return Row(f"Quest: {work}", f"{small:.2f} ms, then {large:.2f} ms")

    def typical(players, **options):
        return median(measure("ours", players, **options)[0] for _ in range(3))

    yield row("1,000 players at once, 10 turns each, SQLite", measure("ours", 1000), "LangGraph", 1000)
    yield row("the same through LlmActionResolver, with a fake model", measure("ours", 1000, character=True))
    yield row("100 players at once, JSON file", measure("ours", 100, store="JsonFileDatastore"), "longchain", 100)
    yield row("one player alone, SQLite", measure("ours", 1), "LangGraph", 1)
    few = typical(100)
    yield growth_row("a turn with 100 players stored, then 20,000", few, typical(100, stored=20_000))
    yield growth_row("a turn with 100 players at once, then 1,000", few, typical(1000))
    small, large = (measure("ours", 1, store="JsonFileDatastore", stored=stored)[0] for stored in (1000, 10_000))
    yield growth_row("one player's turn in a JSON file of 1,000 players, then 10,000", small, large)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("data")
    parser.add_argument("--peers")
    parser.add_argument("--side", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.side:
        run_side(*arguments.side)
    else:
        report([*speed_rows(arguments.peers), *kill_rows()])
