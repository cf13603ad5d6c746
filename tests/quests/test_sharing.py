"""One player served by several processes or threads, and messages that outlive a failed send."""

import asyncio
import os
import signal
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from nanochain import InputError, StoreError
from nanochain._core import lease
from nanochain.quests import (
    ArbitraryAgentAction,
    JsonFileDatastore,
    Message,
    PathResult,
    PlayerAction,
    ServerDatastore,
    SqliteDatastore,
)
from nanochain.quests import quest as quest_module
from tests.quests.fake_slack import until
from tests.quests.helpers import (
    LiveStore,
    Outbox,
    doing,
    in_a_loop,
    new_player,
    note,
    quest_of,
    saved,
    say,
    script,
    started,
)
from tests.support.databases import running
from tests.support.forking import in_children, start_child

SERVERS = [pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in ("postgres", "redis")]


@pytest.fixture(params=["sqlite", "json", *SERVERS])
def open_store(request, tmp_path):
    """Opens the same datastore anew, as another process would."""
    if request.param == "sqlite":
        return lambda: SqliteDatastore(tmp_path / "players")
    if request.param == "json":
        return lambda: JsonFileDatastore(tmp_path / "players")
    url, name = running(request.param).url, f"test_{uuid.uuid4().hex}"
    return lambda: ServerDatastore(url, name=name)


class Flaky(Outbox):
    """Refuses the messages for which `refuses(text)` is true."""

    def __init__(self, refuses):
        super().__init__()
        self.refuses = refuses

    async def send_messages(self, messages, do_send_message_hint):
        if any(self.refuses(message.text) for message in messages):
            raise ConnectionError("offline")
        await super().send_messages(messages, do_send_message_hint)


def echoing(store, messager=None):
    def echo(path, player, actions):
        words = [action.data["message"] for action in actions]
        note(player, words)
        messages = [Message(word, player.interaction_id) for word in words]
        return PathResult(messages=messages, remove_this_player=words == ["bye"])

    quest = quest_of(script("a", ArbitraryAgentAction(echo)), store=store)
    quest.messager = messager or quest.messager
    return quest


def told(quest):
    return [message.text for batch in quest.messager.batches for message in batch]


async def play(quest, words):
    for word in words:
        await say(quest, await quest.datastore.get_player_by_interaction_id("thread-one"), word)


def test_forked_workers_keep_every_turn_and_run_each_once(open_store, tmp_path):
    async def slowly(player, words):
        with (tmp_path / "runs").open("a") as runs:
            runs.writelines(f"{word}\n" for word in words)
        await asyncio.sleep(0.001)
        note(player, words)

    quest = quest_of(script("a", doing(slowly)), store=open_store())
    asyncio.run(started(quest))  # Used before the fork, as under gunicorn's preload.
    scripts = [[f"{worker}.{turn}" for turn in range(25)] for worker in range(2)]
    in_children(lambda worker: asyncio.run(play(quest, scripts[worker])), 2)

    heard = asyncio.run(saved(quest)).plugin_state["heard"]
    assert heard == (tmp_path / "runs").read_text().split()
    assert [[word for word in heard if word in own] for own in scripts] == scripts


def test_threads_with_their_own_event_loops_share_a_quest(store):
    quest = quest_of(script("a", doing(lambda *_: asyncio.sleep(0.001)), doing(note)), store=store)
    asyncio.run(started(quest))
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(lambda word: asyncio.run(asyncio.wait_for(play(quest, word * 15), 60)), "ab"))
    assert sorted(asyncio.run(saved(quest)).plugin_state["heard"]) == ["a"] * 15 + ["b"] * 15


@in_a_loop
async def test_an_event_that_reaches_two_workers_is_played_once(open_store):
    quests = [echoing(open_store()), echoing(open_store())]

    async def greet(quest):
        player = await saved(quest)
        await both_have_looked.wait()
        assert player is None
        player = await started(quest)
        await quest.tick(player, [PlayerAction.say("hello", id="event-1")])

    both_have_looked = asyncio.Barrier(2)
    await asyncio.gather(*map(greet, quests))
    assert (await saved(quests[0])).plugin_state["heard"] == told(quests[0]) + told(quests[1]) == ["hello"]


def test_a_worker_killed_in_its_turn_locks_nobody_out(open_store):
    def die(player, words):
        note(player, words)
        if words == ["die"]:
            os.kill(os.getpid(), signal.SIGKILL)

    quest = quest_of(script("a", doing(die)), store=open_store())
    asyncio.run(started(quest))
    start_child(lambda: asyncio.run(play(quest, ["die"]))).join()
    asyncio.run(asyncio.wait_for(play(quest, ["next"]), lease.LEASE_SECONDS / 2))
    assert asyncio.run(saved(quest)).plugin_state["heard"] == ["next"]


@in_a_loop
async def test_a_turn_renews_its_lease_while_it_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0.9)
    begun = asyncio.Event()

    async def long_turn(player, words):
        begun.set()
        await asyncio.sleep(1.3)
        note(player, words)

    other = echoing(SqliteDatastore(tmp_path / "players"))
    await started(other)
    slow = quest_of(script("a", doing(long_turn)), store=SqliteDatastore(tmp_path / "players"))
    turn = asyncio.create_task(play(slow, ["slow"]))
    await begun.wait()
    await asyncio.gather(turn, play(other, ["next"]))
    assert (await saved(other)).plugin_state["heard"] == ["slow", "next"]


def test_a_stalled_turn_cannot_overwrite_the_one_that_took_over(open_store, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0.1)

    def stall(player, words):
        note(player, words)
        monkeypatch.setattr(lease, "LEASE_SECONDS", 15)
        with ThreadPoolExecutor() as threads:  # This blocks the event loop, so the lease is not renewed.
            threads.submit(asyncio.run, play(other, ["took over"])).result()

    other = echoing(open_store())
    asyncio.run(started(other))
    with pytest.raises(StoreError, match="stalled"):
        asyncio.run(play(quest_of(script("a", doing(stall)), store=open_store()), ["stalled"]))
    assert asyncio.run(saved(other)).plugin_state["heard"] == ["took over"]


@in_a_loop
async def test_unsent_messages_go_out_once_and_in_order_from_another_process(open_store):
    offline = echoing(open_store(), Flaky(lambda text: True))
    await started(offline)
    for word in ("one", "two"):
        with pytest.raises(ConnectionError):
            await play(offline, [word])
    restarted = echoing(open_store())
    await play(restarted, ["three"])
    with pytest.raises(ConnectionError):
        await play(offline, ["bye"])
    await restarted.send_pending()
    await restarted.send_pending()
    assert (told(restarted), restarted.messager.hints[-1]) == (["one", "two", "three", "bye"], False)
    assert await saved(restarted) is None


@in_a_loop
async def test_a_datastore_of_your_own_keeps_unsent_messages_too():
    store = LiveStore()
    offline = echoing(store, Flaky(lambda text: True))
    await started(offline)
    with pytest.raises(ConnectionError):
        await play(offline, ["one"])
    restarted = echoing(store)
    await play(restarted, ["two"])
    assert told(restarted) == ["one", "two"]
    assert (await saved(restarted)).messager_state == {}


@pytest.mark.parametrize("plays_again", [False, True])
@in_a_loop
async def test_a_datastore_of_your_own_keeps_the_last_words_of_an_ended_game(plays_again):
    store = LiveStore()
    offline = echoing(store, Flaky(lambda text: True))
    await started(offline)
    with pytest.raises(ConnectionError):
        await play(offline, ["bye"])
    assert await saved(offline) is None
    restarted = echoing(store)
    if plays_again:
        await started(restarted)
    for quest in (restarted, restarted, echoing(store, restarted.messager)):
        await quest.send_pending()
    assert told(restarted) == ["bye"]
    assert list(store.players) == ["one"] * plays_again


@in_a_loop
async def test_a_running_quest_retries_by_itself(store, monkeypatch):
    class Listening(Flaky):
        async def start(self, tick, start_interaction):
            await started(quest)
            with pytest.raises(ConnectionError):
                await play(quest, ["one"])
            self.refuses = lambda text: False
            await until(lambda: told(quest))

    monkeypatch.setattr(quest_module, "RESEND_SECONDS", 0.01)
    quest = echoing(store, Listening(lambda text: True))
    await quest.run()
    assert told(quest) == ["one"]


@in_a_loop
async def test_a_message_that_can_never_be_sent_holds_up_the_others_only_for_a_while(store, monkeypatch, caplog):
    quest = echoing(store, Flaky(lambda text: text == "refused"))
    await started(quest)
    for word in ("refused", "one", "two"):
        with pytest.raises(ConnectionError):
            await play(quest, [word])
    await play(quest, ["three"])
    assert told(quest) == ["one", "two", "three"]
    monkeypatch.setattr(quest_module, "KEPT_SECONDS", 0)
    await quest.send_pending()
    await quest.send_pending()
    assert caplog.text.count("Gave up") == 1


@in_a_loop
async def test_a_player_is_found_only_in_their_latest_interaction(open_store):
    store, player = open_store(), new_player(plugin_state={"text": "naïve\n\x00\ud83d"})
    await store.save_player(player)
    await open_store().save_player(replace(player, interaction_id="moved"))
    assert await store.get_player_by_interaction_id("thread-one") is None
    assert (await store.get_player_by_interaction_id("moved")).plugin_state == player.plugin_state
    await store.remove_player("one")
    assert await store.get_player_by_interaction_id("moved") is await store.get_player_by_id("one") is None


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda: ServerDatastore("players.db"), "use SqliteDatastore"),
        (lambda: SqliteDatastore("postgresql://127.0.0.1/db"), "use ServerDatastore"),
        (lambda: ServerDatastore("redis://127.0.0.1:1", name="a*"), "letters"),
    ],
)
def test_the_wrong_kind_of_place_is_explained(build, complaint):
    with pytest.raises(InputError, match=complaint):
        build()


def test_ctrl_c_ends_a_quest_without_a_traceback():
    program = """
import asyncio, signal
from nanochain import quests as q
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
store = q.SqliteDatastore(":memory:")
path = q.Path("a", True, q.SequentialActionResolver(q.MessageAgentAction("Hello")))
asyncio.run(q.Quest("Wait", [path], q.TerminalMessager(store), store).run())
"""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", program], text=True, **pipes) as game:
        assert game.stdout.readline() == "Hello\n"
        time.sleep(0.1)
        game.send_signal(signal.SIGINT)
        assert (game.wait(60), game.stderr.read()) == (0, "")
