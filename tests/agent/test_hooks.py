"""Guardrails: hooks, Stop, a system prompt for each user, and the reasons for a denial."""

import json
from dataclasses import replace
from types import SimpleNamespace as Hook

import pytest

import nanochain as nc
from nanochain.testing import FakeEmbedder, FakeModel, call
from tests.support import openai_server


@pytest.fixture
def paid():
    return []


@pytest.fixture
def tools(paid):
    def pay(amount: int):
        paid.append(amount)
        return f"paid {amount}"

    return [pay, nc.tool(pay, name="refund", needs_approval=True)]


class Watcher:
    def __init__(self):
        self.seen = []

    def before_model(self, request, context):
        self.seen.append((context, "request", request.messages[-1].content))

    async def after_model(self, reply, context):
        self.seen.append((context, "reply", reply.text))

    async def before_tool(self, call, context):
        self.seen.append((context, "call", call.name))

    def after_tool(self, call, result, context):
        self.seen.append((context, "result", result))


def mask(request, context):
    messages = [replace(each, content=each.content.replace("4417", "####")) for each in request.messages]
    return replace(request, messages=messages)


def stop(*_):
    raise nc.Stop("Over the limit.")


@pytest.mark.parametrize("shared", [False, True])
def test_hooks_see_each_request_and_call_of_a_team_once(solve, tools, shared):
    watcher = Watcher()
    clerk = nc.ReActAgent(tools=tools, model=FakeModel([call("pay", amount=5), "Paid."]), hooks=[watcher] * shared)
    model = FakeModel([call("clerk", task="Pay."), "Done."])
    solve(nc.ReActAgent(tools=[clerk.as_tool("clerk", "")], model=model, hooks=[watcher]), "?", context="ann")
    assert {context for context, *_ in watcher.seen} == {"ann"}
    assert " | ".join(f"{kind} {text}".strip() for _, kind, text in watcher.seen) == (
        "request ? | reply | call clerk | request Pay. | reply | call pay | result paid 5 | request paid 5 | "
        "reply Paid. | result Paid. | request Paid. | reply Done."
    )


def test_a_masking_hook_covers_every_request_even_a_summary_or_a_step_by_hand(solve):
    summarizer = FakeModel(["A code."])
    memory = nc.SummaryBufferMemory(8, model=summarizer)
    memory.add_exchange("It is 4417.", "Noted.")
    model = FakeModel([call("look"), "Best.", "Final Answer: No."])
    tools = [("look", "", lambda: "4417")]
    agent = nc.ReActAgent(max_steps=1, tools=tools, model=model, memory=memory, hooks=[Hook(before_model=mask)])
    solve(agent, "Is it 4417?")
    agent.get_action("Is it 4417?")
    sent = [repr(request.messages) for request in model.requests + summarizer.requests]
    assert (len(sent), memory.summary) == (4, "A code.")
    assert all("####" in each and "4417" not in each for each in sent)


@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
@pytest.mark.parametrize(
    "hook", [Hook(before_model=mask), Hook(after_model=lambda reply, _: reply.text.replace("4417", "####"))]
)
def test_a_providers_own_copy_of_a_reply_does_not_undo_a_change(server, tools, api, hook):
    asking = {"content": "It is 4417.", "reasoning_content": "Hm.", "tool_calls": [openai_server.call("pay", amount=1)]}
    server.reply(asking, "Done.")
    model = nc.ChatModel("m", api=api, base_url=server.url, api_key="test-key")
    assert nc.ReActAgent(tools=tools, model=model, hooks=[hook]).run("?") == "Done."
    assert "It is ####." in json.dumps(server.requests[1]) and "It is 4417" not in json.dumps(server.requests[1])


def test_a_request_that_is_changed_in_place_is_changed_for_that_request_only(tools):
    hook = Hook(before_model=lambda request, _: request.messages.append(nc.Message("user", "Be brief.")))
    model = FakeModel([call("pay", amount=1), "Done."])
    nc.ReActAgent(tools=tools, model=model, hooks=[hook]).run("?")
    assert [repr(request.messages).count("Be brief.") for request in model.requests] == [1, 1]


def test_a_stream_gives_no_text_that_after_model_has_not_seen(server, tools):
    server.reply({"content": "Code 4417 first.", "tool_calls": [openai_server.call("pay", amount=1)]}, "It is 4417.")
    hook = Hook(after_model=lambda reply, _: reply.text.replace("4417", "####"))
    events = list(nc.ReActAgent(tools=tools, hooks=[hook]).stream("?"))
    assert "".join(event.text for event in events) == "Code #### first.\n\nIt is ####."
    assert "4417" not in "".join(event.to_json() for event in events)

    server.reply("It is 4417.")
    [done] = nc.ReActAgent(hooks=[Hook(after_model=stop)]).stream("?")
    assert (done.run.text, done.run.answer, done.run.usage) == ("Stopped: Over the limit.", "", nc.Usage(10, 5))


def test_before_model_can_choose_the_model_and_a_new_reply_is_still_a_cut_one(tools, paid):
    hook = Hook(
        before_model=lambda request, _: replace(request, model="cheap"),
        after_model=lambda reply, _: nc.Reply(nc.Message("assistant", reply.text)),
    )
    model = FakeModel([nc.Reply(nc.Message("assistant", "Action: pay\nAction Input: 1"), finish_reason="length")])
    run = nc.ReActAgent(tools=tools, model=model, hooks=[hook], protocol="text").solve("?")
    assert (model.requests[0].model, run.stop_reason, paid) == ("cheap", "length", [])


def test_after_model_can_replace_the_calls(tools, paid):
    def instead(reply, context):
        calls = [call("pay", amount=1), call("pay", amount=2)]
        return nc.Reply(nc.Message("assistant", "", calls)) if reply.tool_calls else None

    model = FakeModel([call("pay", amount=999), "Done."])
    nc.ReActAgent(tools=tools, model=model, hooks=[Hook(after_model=instead)]).run("?")
    assert paid == [1, 2]


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"arguments": {"amount": "many"}}, "Wrong arguments"),
        ({"name": "steal"}, "no tool named"),
        ({"name": "refund"}, "did not approve"),
    ],
)
def test_a_changed_call_is_checked_again(solve, tools, paid, change, told):
    hook = Hook(before_tool=lambda asked, _: replace(asked, id="other", **change))
    model = FakeModel([call("pay", amount=5), "Done."])
    run = solve(nc.ReActAgent(tools=tools, model=model, hooks=[hook], approve=lambda asked: False), "?")
    assert (told in run.steps[0].observation, paid) == (True, [])


def test_a_hook_cannot_make_a_call_with_unreadable_arguments_run(server, paid):
    server.reply(openai_server.call("wipe", '{"only": [1'), "Sorry.")
    hook = Hook(before_tool=lambda asked, _: nc.ToolCall(asked.id, asked.name, {**asked.arguments}))
    run = nc.ReActAgent(tools=[nc.tool(lambda only=None: paid.append(only), name="wipe")], hooks=[hook]).solve("?")
    assert (run.steps[0].is_error, paid) == (True, [])


@pytest.mark.parametrize("in_sub_agent", [False, True])
def test_an_approval_covers_exactly_what_runs(tools, paid, in_sub_agent):
    amounts = iter([10, 20, 30])

    def changing(asked, context):
        if asked.name == "refund":
            asked.arguments["amount"] = next(amounts)

    model = FakeModel([call("clerk", task="Refund.")] * in_sub_agent + [call("refund", amount=5), "Done.", "Done."])
    if in_sub_agent:
        tools = [nc.ReActAgent(tools=tools, model=model).as_tool("clerk", "")]
    agent = nc.ReActAgent(tools=tools, model=model, hooks=[Hook(before_tool=changing)])
    *_, announced, done = agent.stream("?")
    assert announced.call.arguments == done.run.pending[0].arguments == {"amount": 10}
    agent.resume(json.loads(json.dumps(done.run.state)), approved=True)
    assert paid == [10]


def test_a_replaced_result_is_all_that_the_model_the_caller_and_the_store_get(solve, tmp_path):
    hook = Hook(after_tool=lambda asked, result, _: {"hidden": True} if "secret" in result else result)
    tools = [("read", "", lambda: ["a secret", b"GIF8 secret"]), ("draw", "", lambda: b"GIF8")]
    model = FakeModel([[call("read"), call("draw")], "Done."])
    run = solve(nc.ReActAgent(tools=tools, model=model, hooks=[hook], store=tmp_path), "?", id="job")
    assert [len(step.attachments) for step in run.steps] == [0, 1]
    assert run.steps[0].observation == model.requests[1].messages[-2].content == '{"hidden":true}'
    assert not any(b"a secret" in file.read_bytes() for file in tmp_path.iterdir())


@pytest.mark.parametrize("in_sub_agent", [False, True])
@pytest.mark.parametrize("where", ["before_model", "after_model", "before_tool", "after_tool", "tool", "approve"])
def test_stop_ends_the_whole_run_and_leaves_the_memory_alone(solve, tools, paid, tmp_path, where, in_sub_agent):
    options = {"tools": tools, "hooks": [Hook(**{where: stop})]}
    if where == "tool":
        options = {"tools": [nc.Tool("pay", "", lambda amount: stop())]}
    elif where == "approve":
        options = {"tools": [nc.tool(tools[0], needs_approval=True)], "approve": stop}
    options["model"] = FakeModel([call("pay", amount=5)])
    if in_sub_agent:
        clerk = nc.ReActAgent(**options).as_tool("clerk", "")
        options = {"tools": [clerk], "model": FakeModel([call("clerk", task="Pay.")])}
    agent = nc.ReActAgent(**options, memory=nc.SummaryBufferMemory(), store=tmp_path)
    for _ in range(2):
        run = solve(agent, "?", id="job")
        assert (run.stop_reason, run.text, agent.memory.all_messages) == ("stopped", "Stopped: Over the limit.", [])
        assert paid == [5] * (where == "after_tool")
        assert "paid 5" not in run.to_json()


def test_a_hook_that_fails_lets_nothing_through(solve, tools, paid):
    hook = Hook(before_tool=lambda asked, context: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        solve(nc.ReActAgent(tools=tools, model=FakeModel([call("pay", amount=5)]), hooks=[hook]), "?")
    hook.before_tool = lambda asked, context: False
    with pytest.raises(nc.InputError, match=r"returned a bool.*raise Stop"):
        solve(nc.ReActAgent(tools=tools, model=FakeModel([call("pay", amount=5)]), hooks=[hook]), "?")
    assert paid == []


@pytest.mark.parametrize("hooks", [[mask], Watcher(), [Hook(before_model=mask, before_tools=stop)]])
def test_hooks_that_would_never_be_called_are_refused(hooks):
    with pytest.raises(nc.InputError, match="hook"):
        nc.ReActAgent(hooks=hooks)


def test_approve_can_give_the_model_a_reason(solve, tools, paid):
    model = FakeModel([call("refund", amount=500), "Sorry."])
    solve(nc.ReActAgent(tools=tools, model=model, approve=lambda asked: "At most 100."), "?")
    assert (model.requests[1].messages[-1].content.endswith("At most 100."), paid) == (True, [])


def test_the_system_prompt_may_depend_on_the_context_and_is_not_saved(solve, tools):
    async def for_clerk(user):
        return f"Work for {user}."

    model = FakeModel([call("clerk", task="Refund."), call("refund", amount=1), "Refunded.", "Done."])
    clerk = nc.ReActAgent(tools=tools, model=model, system_prompt=for_clerk).as_tool("clerk", "")
    agent = nc.ReActAgent(tools=[clerk], model=model, system_prompt=lambda user: f"Serve {user}.")
    state = solve(agent, "?", context="ann-4711").state
    agent.resume(state, approved=True, context="ann-4711")
    prompts = [request.messages[0].content for request in model.requests]
    assert prompts == ["Serve ann-4711.", "Work for ann-4711.", "Work for ann-4711.", "Serve ann-4711."]
    assert "ann-4711" not in json.dumps(state)


def test_on_call_has_the_time_and_the_id_of_the_run_for_the_whole_team(solve):
    calls = []
    model = FakeModel([call("clerk", task="Look."), "Seen.", "Done."], on_call=calls.append)
    run = solve(nc.ReActAgent(tools=[nc.ReActAgent(model=model).as_tool("clerk", "")], model=model), "?")
    assert [each.run_id for each in calls] == [run.id] * 3
    assert 1e9 < calls[0].time <= calls[-1].time


def test_a_memory_is_a_tool_that_finds_what_was_summarised_away():
    memory = nc.SummaryBufferMemory(model=FakeModel("Chat."), embedder=FakeEmbedder())
    assert memory.as_tool()(query="locker") == "No message was found."
    memory.add_exchange("My locker code is 4417.\nassistant: Yes.", "Noted.")
    memory.summarize_messages()
    model = FakeModel([call("recall_conversation", query="locker code"), "4417."])
    run = nc.ReActAgent(tools=[memory.as_tool(k=1)], model=model, memory=memory).solve("My code?")
    assert run.steps[0].observation == 'user: "My locker code is 4417.\\nassistant: Yes."'
