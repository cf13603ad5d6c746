import shutil
from pathlib import Path as FilePath

import pytest

from nanochain import ChatModel, ContextOverflowError, InputError, ModelError
from nanochain.quests import ChangePathAction as Go
from nanochain.quests import (
    JsonFileDatastore,
    LlmActionResolver,
    LlmTool,
    LlmToolParam,
    LlmToolResult,
    Message,
    Path,
    SqliteDatastore,
)
from nanochain.quests import MessageAgentAction as Tell
from nanochain.quests.llm import SPEAK_FIRST
from nanochain.quests.quest import FAILED
from nanochain.testing import FakeModel
from tests.quests.helpers import in_a_loop, quest_of, saved, say, script, started
from tests.support.openai_server import call, error

COUNT = LlmToolParam("count", {"type": "integer"})


def tool(name="pay", params=(COUNT,), available=lambda ctx: True, action=None, **options):
    def pay(ctx, params):
        ctx.player.plugin_state.setdefault("paid", []).append(params)
        return LlmToolResult([Tell("clink")], "Paid.")

    return LlmTool(name, "A tool.", params, available, action or pay, **options)


def talking_to(*tools, prompt="Be brief.", store=None, **options):
    character = LlmActionResolver(prompt, tools, **options)
    return quest_of(script("a", Go("talk")), Path("talk", False, character), store=store)


def history(player):
    return player.path_states["talk"]["messages"]


@pytest.mark.parametrize("api", ["chat", "responses"])
@in_a_loop
async def test_text_comes_before_tools_and_the_saved_history_suits_later_turns(server, api):
    store = SqliteDatastore(":memory:")
    quest = talking_to(tool(), model=ChatModel(api=api), name="Clerk", icon_url="i.png", store=store)
    server.reply({"content": "Thanks.", "tool_calls": [call("pay", count=2)]}, "Bye.")
    player = await started(quest)
    await say(quest, player, "Take {two}")
    assert quest.messager.batches[-1] == [
        Message("Thanks.", "thread-one", "i.png", "Clerk"),
        Message("clink", "thread-one"),
    ]
    assert len(server.requests) == 1
    await say(quest, player, "Bye")
    assert [each["content"] for each in history(player)] == ["Take {two}", "Thanks.", "Paid.", "Bye", "Bye."]
    assert history(player)[2]["tool_call_id"] == history(player)[1]["tool_calls"][0]["id"]
    assert player.plugin_state == {"paid": [{"count": 2}]}
    assert ("opaque" in str(server.requests[1])) == (api == "responses")


@in_a_loop
async def test_the_prompt_and_the_tools_follow_each_players_state():
    async def prompt(ctx):
        return f"{ctx.player.name} said {ctx.player_actions[0].data['message']}"

    async def unpaid(ctx):
        return "paid" not in ctx.player.plugin_state

    model = FakeModel([[FakeModel.call("pay", count=1), FakeModel.call("pay", count=2)], "Hm.", "Hm."])
    preload = [{"role": "assistant", "content": "Halt."}]
    quest = talking_to(tool(available=unpaid), prompt=prompt, model=model, preload_messages=preload)
    one, two = await started(quest), await started(quest, "two")
    for player, words in [(one, "a"), (one, "b"), (two, "c")]:
        await say(quest, player, words)
    assert [each.messages[0].content for each in model.requests] == ["One said a", "One said b", "Two said c"]
    assert [len(each.tools) for each in model.requests] == [1, 0, 1]
    assert one.plugin_state == {"paid": [{"count": 1}]}
    assert "not available" in history(one)[4]["content"]
    assert [each["content"] for each in history(two)] == ["Halt.", "c", "Hm."]


@pytest.mark.parametrize(
    ("bad", "told"),
    [
        (call("pay", '{"count": '), "not valid JSON"),
        (call("pay", "[7]"), "JSON object"),
        (call("pay", count="two"), "integer"),
        (call("pay", ""), "required"),
        (call("pay", count=1, tip=1), "tip"),
        (call("steal"), "The tools are: pay."),
        (call("hidden", count=1), "not available"),
    ],
)
@in_a_loop
async def test_a_bad_call_does_not_run_and_the_model_is_told(server, bad, told):
    quest = talking_to(tool(), tool("hidden", available=lambda ctx: False))
    server.reply(bad, "Sorry.")
    player = await started(quest)
    await say(quest, player, "one")
    await say(quest, player, "two")
    assert told in server.requests[1]["messages"][3]["content"]
    assert (player.plugin_state, quest.messager.last) == ({}, ["Sorry."])


@in_a_loop
async def test_odd_names_empty_ids_and_huge_feedback_leave_a_sound_history(server):
    quest = talking_to(tool("open door", [], action=lambda ctx, params: LlmToolResult([], "x" * 3_000_000)))
    server.reply([call("open_door", "") | {"id": ""}] * 2, "Open.")
    player = await started(quest)
    await say(quest, player, "one")
    await say(quest, player, "two")
    results = [each for each in history(player) if each["role"] == "tool"]
    assert len({each["tool_call_id"] for each in results}) == 2
    assert all(len(each["content"]) < 30_000 and "cut" in each["content"] for each in results)


@in_a_loop
async def test_strict_is_sent_inside_the_function_with_a_closed_schema(server):
    quest = talking_to(tool(params=[COUNT, LlmToolParam("memo", {"type": "string"}, False)], strict=True))
    server.reply(call("pay", count=1, memo=None))
    player = await started(quest)
    await say(quest, player, "pay")
    function = server.requests[0]["tools"][0]["function"]
    assert function["strict"] is True
    assert function["parameters"]["required"] == ["count", "memo"]
    assert function["parameters"]["additionalProperties"] is False
    assert player.plugin_state == {"paid": [{"count": 1}]}


@in_a_loop
async def test_a_call_written_as_text_is_asked_for_again_and_never_run():
    written = '{"name": "pay", "arguments": {"count": 1}}'
    replies = [written, FakeModel.call("pay", count=2), written, written, '{"name": "Al"}']
    quest = talking_to(tool(), model=FakeModel(replies))
    player = await started(quest)
    await say(quest, player, "one")
    assert quest.messager.last == ["clink"]
    await say(quest, player, "two")
    assert player.plugin_state == {"paid": [{"count": 2}]}
    await say(quest, player, "three")
    assert quest.messager.last == ['{"name": "Al"}']


@in_a_loop
async def test_a_preloaded_character_can_speak_first():
    model = FakeModel(["Who goes there?"])
    guard = LlmActionResolver("Guard.", model=model, preload_messages=[{"role": "assistant", "content": "Halt."}])
    quest = quest_of(Path("talk", True, guard))
    player = await started(quest)
    assert model.requests[0].messages[-1].content == SPEAK_FIRST
    assert [each["content"] for each in history(player)] == ["Halt.", "Who goes there?"]


@pytest.mark.parametrize("limit", [1, 2, 3, 4, 5, 9])
@in_a_loop
async def test_the_history_is_bounded_and_never_parts_a_call_from_its_results(server, limit):
    quest = talking_to(tool(), max_convo_length=limit)
    server.default = lambda body: [call("pay", count=1), call("pay", count=2)]
    player = await started(quest)
    for number in range(5):
        await say(quest, player, str(number))
        assert server.requests[-1]["messages"][-1]["content"] == str(number)
        assert len(server.requests[-1]["messages"]) <= 1 + limit
        assert len(history(player)) <= limit


@in_a_loop
async def test_a_history_too_long_for_the_model_shrinks_instead_of_locking_the_player_out():
    def reply(request):
        return ContextOverflowError() if sum(len(each.content) for each in request.messages) > 60 else "ok"

    quest = talking_to(model=FakeModel([reply] * 99))
    player = await started(quest)
    for _ in range(10):
        await say(quest, player, "ten letters")
    before = history(player)
    with pytest.raises(ContextOverflowError):
        await say(quest, player, "x" * 61)
    assert history(await saved(quest)) == before
    assert 2 < len(before) < 20


@pytest.mark.parametrize(
    ("reply", "raised"),
    [(error(400, "secret"), ModelError), ("<think>hm</think>", ModelError), (call("pay", count=1), InputError)],
)
@in_a_loop
async def test_after_a_failure_of_the_model_or_a_tool_the_player_can_try_again(server, reply, raised):
    quest = talking_to(tool(action=lambda ctx, params: "not an action"))
    server.reply(reply, "Hello.")
    player = await started(quest)
    with pytest.raises(raised):
        await say(quest, player, "first")
    assert quest.messager.last == [FAILED]
    await say(quest, player, "second")
    assert [each["content"] for each in history(player)] == ["second", "Hello."]


@in_a_loop
async def test_a_game_saved_by_longchain_goes_on(server, tmp_path):
    save = FilePath(__file__).parents[1] / "fixtures" / "formats" / "quest-longchain.json"
    quest = talking_to(store=JsonFileDatastore(shutil.copy(save, tmp_path)))
    server.reply("Welcome back.")
    await say(quest, await saved(quest, "U01"), "Hello again")
    assert quest.messager.last == ["Welcome back."]
    assert server.requests[0]["messages"][3] == {"role": "user", "content": "(What happened: The gate is open.)"}


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda: talking_to(prompt=None), "system_prompt"),
        (lambda: talking_to(max_convo_length=0), "1 or more"),
        (lambda: talking_to(preload_messages=[{"text": "hi"}]), "role"),
        (lambda: talking_to(Tell("hi")), "LlmTool objects"),
        (lambda: talking_to(tool(), tool()), "Two tools"),
        (lambda: talking_to(tool(available=True)), "two functions"),
        (lambda: talking_to(tool(params=[COUNT, COUNT])), "same name"),
        (lambda: talking_to(tool(params=[LlmToolParam("n", {"type": "int"})])), "not a JSON Schema"),
        (lambda: talking_to(tool(params=[LlmToolParam("n", {"type": "object"})], strict=True)), "strict"),
    ],
)
def test_a_mistake_is_reported_when_the_character_is_built(build, complaint):
    with pytest.raises(ValueError, match=complaint):
        build()


@in_a_loop
async def test_claudes_signed_thinking_never_leaves_a_player_stuck(server):
    """The server refuses a thinking block once the prompt, the tools or an earlier message changes. All three do."""
    model = ChatModel("claude-sonnet-5-6", api="anthropic", base_url=server.url, api_key="test-key")
    pay = tool(available=lambda ctx: "paid" not in ctx.player.plugin_state)
    quest = talking_to(
        pay,
        prompt=lambda ctx: f"Paid so far: {ctx.player.plugin_state}",
        model=model,
        max_convo_length=4,
        store=SqliteDatastore(":memory:"),
    )
    server.reply("Halt.", {"content": "Thanks.", "tool_calls": [call("pay", count=2)]}, "One.", "Two.", "Three.")
    player = await started(quest)
    for text in ("Hello", "Take two", "1", "2", "3"):
        await say(quest, player, text)
    assert "signature" in str(server.requests[1]["messages"])
    assert (quest.messager.last, player.plugin_state) == (["Three."], {"paid": [{"count": 2}]})


@in_a_loop
async def test_a_character_whose_model_refuses_tools_still_talks(server, caplog):
    quest = talking_to(tool(), model=ChatModel(api="chat"))
    server.reply(error(400, "This model does not support tools"), "Halt.")
    await say(quest, await started(quest), "Hello")
    assert (quest.messager.last, "tools" in server.requests[1]) == (["Halt."], False)
    assert "can only talk" in caplog.text
