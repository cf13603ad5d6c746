import asyncio
from copy import deepcopy

import pytest

from nanochain import InputError, NanochainError, NanochainWarning
from nanochain.quests import (
    ActionResolver,
    AgentAction,
    ArbitraryAgentAction,
    Message,
    Path,
    PathResult,
    Quest,
    RemovePlayerAction,
    SqliteDatastore,
    concurrency,
)
from nanochain.quests import ChangePathAction as Go
from nanochain.quests import MessageAgentAction as Tell
from nanochain.quests.quest import ENDED, FAILED, MAX_SPEECH_CHARACTERS, RESTARTED, TOO_LONG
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


def returning(*args, **kwargs):
    return ArbitraryAgentAction(lambda *_: PathResult(*args, **kwargs))


def fail_on_boom(player, words):
    if "boom" in words:
        raise RuntimeError("secret")


@in_a_loop
async def test_every_action_runs_and_the_last_destination_and_next_action_count():
    quest = quest_of(
        script("a", Go("b", "path"), Tell("one", "Guide", "icon.png"), Go("c", "path"), Tell("two")),
        script("b", Tell("b")),
        script("c", Tell("c")),
    )
    player = await started(quest)
    assert quest.messager.batches == [[Message("one", "thread-one", "icon.png", "Guide"), Message("two", "thread-one")]]
    assert player.current_path == "c"
    assert await saved(quest) == player


@in_a_loop
async def test_a_turn_chains_paths_until_one_needs_the_player():
    quest = quest_of(
        script("a", Tell("a"), Go("b", "path")),
        script("b", Tell("b"), Go("c", "path")),
        script("c", Tell("c"), auto=False),
    )
    player = await started(quest)
    await say(quest, player, "hi")
    assert [[each.text for each in batch] for batch in quest.messager.batches] == [["a", "b"], ["c"]]
    assert quest.messager.hints == [True, True]


@in_a_loop
async def test_own_actions_and_resolvers_need_only_their_one_method():
    class Count(AgentAction):
        def __init__(self):
            pass

        async def run(self, path, player, player_actions):
            player.path_states[path.id] = count = player.path_states.get(path.id, 0) + 1
            return PathResult("path" if count < 3 else self.next_action, None, [])

    class Counting(ActionResolver):
        async def tick(self, player, player_actions):
            return [] if player_actions else [Count()]

    quest = quest_of(Path("a", True, Counting()))
    player = await started(quest)
    await say(quest, player, "hi")
    assert player.path_states == {"a": 3}


@in_a_loop
async def test_next_action_can_be_written():
    move = returning("player", "b")
    move.next_action = "path"
    quest = quest_of(script("a", move), script("b", Tell("b")))
    await started(quest)
    assert quest.messager.last == ["b"]


@in_a_loop
async def test_only_the_first_path_of_a_turn_hears_the_player():
    quest = quest_of(script("a", Go("b")), script("b", doing(note), Go("c", "path")), script("c", doing(note)))
    player = await started(quest)
    await say(quest, player, "hi")
    assert player.plugin_state == {"heard": ["hi"]}


@in_a_loop
async def test_removal_sticks_and_a_queued_turn_does_not_bring_the_player_back(store):
    end = script("end", RemovePlayerAction(), Tell("bye"), Go("a", "path"))
    quest = quest_of(script("a", Go("end")), end, store=store)
    player = await started(quest)
    await asyncio.gather(say(quest, player, "one"), say(quest, deepcopy(player), "two"))
    assert [batch[0].text for batch in quest.messager.batches[1:]] == ["bye", ENDED]
    assert quest.messager.hints == [True, False, False]
    assert await saved(quest) is None
    assert (await started(quest)).current_path == "end"


@in_a_loop
async def test_a_failed_turn_changes_nothing_hides_the_cause_and_can_be_tried_again(store):
    quest = quest_of(
        script("a", Go("b")),
        script("b", doing(note), Tell("so far"), doing(fail_on_boom), Go("a")),
        store=store,
    )
    await started(quest)
    player = await saved(quest)
    before = deepcopy(player)
    with pytest.raises(RuntimeError, match="secret"):
        await say(quest, player, "boom")
    assert quest.messager.last == ["so far", FAILED]
    assert player == await saved(quest) == before
    await say(quest, player, "again")
    assert (await saved(quest)).plugin_state == {"heard": ["again"]}


@pytest.mark.parametrize(
    ("action", "error"),
    [(returning(error=KeyError("secret")), KeyError), (ArbitraryAgentAction(lambda *_: None), InputError)],
)
@in_a_loop
async def test_an_action_that_reports_an_error_or_returns_nothing_fails_the_turn(action, error):
    quest = quest_of(script("a", action, Tell("never")))
    with pytest.raises(error):
        await started(quest)
    assert quest.messager.last == [FAILED]
    assert await saved(quest) is None


@in_a_loop
async def test_messages_go_out_only_after_the_save(tmp_path):
    def keep(player, words):
        player.plugin_state["kept"] = {1} if words == ["set"] else words

    class Unplugged(Outbox):
        async def send_messages(self, messages, do_send_message_hint):
            raise ConnectionError

    quest = quest_of(script("a", doing(keep), Tell("kept")), store=SqliteDatastore(tmp_path / "players"))
    player = await started(quest)
    with pytest.raises(InputError, match="JSON"):
        await say(quest, player, "set")
    assert quest.messager.last == [FAILED]
    quest.messager = Unplugged()
    with pytest.raises(ConnectionError):
        await say(quest, player, "list")
    assert (await saved(quest)).plugin_state == {"kept": ["list"]}


@in_a_loop
async def test_an_unknown_destination_is_logged_and_leaves_the_player_in_place(caplog):
    quest = quest_of(script("a", Go("b")), script("b", returning("path", "nowhere")))
    await say(quest, await started(quest), "go")
    assert quest.messager.last == [FAILED]
    assert (await saved(quest)).current_path == "b"
    assert "'nowhere', which is not a path" in caplog.text


@in_a_loop
async def test_a_player_whose_path_is_gone_restarts_with_their_state():
    quest = quest_of(script("a", Tell("welcome")))
    player = new_player(path="deleted", plugin_state={"score": 4})
    await quest.datastore.save_player(player)
    await say(quest, player, "hi")
    assert quest.messager.last == [RESTARTED, "welcome"]
    assert await saved(quest) == new_player(path="a", plugin_state={"score": 4})


@pytest.mark.limit
@pytest.mark.parametrize(
    "paths",
    [
        [script("a", Tell("again", next_action="path"))],
        [script("a", Go("b", "path")), script("b", Go("c", "path")), script("c", Go("b", "path"))],
    ],
)
@in_a_loop
async def test_a_cycle_is_reported_when_built_and_cut_short_when_played(paths):
    with pytest.warns(NanochainWarning, match="comes back to itself") as warned:
        quest = quest_of(*paths)
    assert len(warned) == 1
    with pytest.raises(NanochainError, match="100 paths"):
        await started(quest)
    assert quest.messager.last == [FAILED]


@pytest.mark.limit
@in_a_loop
async def test_overlong_speech_is_refused():
    quest = quest_of(script("a", doing(note)))
    player = await started(quest)
    await say(quest, player, "x" * MAX_SPEECH_CHARACTERS)
    with pytest.raises(InputError):
        await say(quest, player, "x" * (MAX_SPEECH_CHARACTERS + 1))
    assert quest.messager.last == [TOO_LONG]
    assert len(player.plugin_state["heard"]) == 1


@in_a_loop
async def test_one_players_turns_run_in_order_even_from_stale_copies_and_during_the_opening(store):
    async def slowly(player, words):
        await asyncio.sleep(0.002 if words in ([], ["0"]) else 0)
        note(player, words)

    quest = quest_of(script("a", doing(slowly)), store=store)
    words = [str(number) for number in range(12)]
    await asyncio.gather(started(quest), *(say(quest, new_player(), word) for word in words))
    assert (await saved(quest)).plugin_state == {"heard": words}


@in_a_loop
async def test_different_players_run_at_once(store):
    everyone = asyncio.Barrier(20)
    quest = quest_of(script("a", doing(lambda *_: everyone.wait())), store=store)
    players = await asyncio.gather(*(started(quest, f"p{number}") for number in range(20)))
    assert [await saved(quest, player.id) for player in players] == players


@pytest.mark.parametrize("delay", range(6))
@in_a_loop
async def test_a_reset_during_a_turn_is_never_undone(store, delay):
    resets = []

    async def reset():
        for _ in range(delay):
            await asyncio.sleep(0)
        await store.remove_player("one")

    async def be_reset(player, words):
        if words:
            resets.append(asyncio.create_task(reset()))
            await asyncio.sleep(0)

    quest = quest_of(script("a", doing(be_reset)), store=store)
    player = await started(quest)
    await asyncio.gather(say(quest, player, "one"), say(quest, player, "two"))
    await asyncio.gather(*resets)
    assert await saved(quest) is None


@in_a_loop
async def test_a_cancelled_turn_changes_nothing_and_frees_the_player(store):
    async def hang(player, words):
        note(player, words)
        await asyncio.sleep(60 * (words == ["hang"]))

    quest = quest_of(script("a", doing(hang)), store=store)
    player = await started(quest)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(say(quest, player, "hang"), 0.02)
    await say(quest, player, "hi")
    assert player.plugin_state == {"heard": ["hi"]}


@in_a_loop
async def test_the_messagers_own_state_is_saved_with_the_turn(store):
    quest = quest_of(script("a"), store=store)
    player = await started(quest)
    player.messager_state["cursor"] = 7
    await say(quest, player, "hi")
    assert (await saved(quest)).messager_state == {"cursor": 7}


@in_a_loop
async def test_editing_a_player_waits_for_their_turn(store):
    async def edit():
        async with quest.edit_player("one") as editable:
            note(editable, ["edit"])

    quest = quest_of(script("a", doing(lambda *_: asyncio.sleep(0.001)), doing(note)), store=store)
    with pytest.raises(InputError, match="No player"):
        await edit()
    player = await started(quest)
    await asyncio.gather(say(quest, player, "before"), edit(), say(quest, player, "after"))
    assert player.plugin_state == {"heard": ["before", "edit", "after"]}
    async with quest.edit_player("one"):
        await store.remove_player("one")
    assert await saved(quest) is None


@in_a_loop
async def test_a_turn_that_would_wait_for_itself_fails():
    quest = quest_of(script("a", doing(lambda player, words: quest.tick(player, []))))
    with pytest.raises(InputError, match="wait for itself"):
        await started(quest)


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (quest_of, "at least one"),
        (lambda: quest_of(script("a", auto=False)), "starts_without_player_action=True"),
        (lambda: quest_of(script("a"), script("a")), "Two paths"),
        (lambda: quest_of(script("a", Go("bb")), script("b")), "'bb', which is not a path. Use one of: a, b"),
        (lambda: Quest("Test", [script("a")], LiveStore(), Outbox()), "in that order"),
        (lambda: script(""), "id"),
        (lambda: Path("a", True, Tell("hi")), "SequentialActionResolver"),
        (lambda: script("a", [Tell("hi")]), "not an action"),
        (lambda: script("a", RemovePlayerAction), "not an action"),
        (lambda: Tell("hi", next_action="agent"), "'player' to wait"),
        (lambda: PathResult("agent"), "'player' to wait"),
        (lambda: Tell(print), "string"),
        (lambda: Go(script("a")), "path's id"),
        (lambda: ArbitraryAgentAction("run"), "function"),
    ],
)
def test_a_mistake_is_reported_when_the_quest_is_built(build, complaint):
    with pytest.raises(ValueError, match=complaint):
        build()


def test_recent_forgets_the_least_recent(monkeypatch):
    monkeypatch.setattr(concurrency, "MAX_REMEMBERED", 2)
    recent = concurrency.Recent()
    for key in "abac":
        recent.add(key)
    assert [key for key in "abc" if key in recent] == ["a", "c"]


def test_a_result_with_text_for_messages_is_refused():
    with pytest.raises(ValueError, match="list"):
        PathResult("player", None, "hello")
