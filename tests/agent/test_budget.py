import json

import pytest

import nanochain as nc
from nanochain.testing import FakeModel
from tests.support.openai_server import Raw, call, error

PROSE = "The quarterly figures were better than expected. "
NUMBERS = "[1042, 7.5, 33], "


def metered(server, chars_per_token, wants_tokens):
    """Make the server count tokens and obey max_tokens. Returns the list of what it billed."""
    billed = []

    def reply(body):
        read = int(len(json.dumps([body["messages"], body.get("tools")])) / chars_per_token)
        written = min(wants_tokens, body.get("max_tokens", wants_tokens))
        choice = {"message": {"tool_calls": [call("read", page=str(len(billed)))]}, "finish_reason": "tool_calls"}
        if written < wants_tokens:
            choice = {"message": {"content": "It begins"}, "finish_reason": "length"}
        billed.append(read + written)
        return Raw({"choices": [choice], "usage": {"prompt_tokens": read, "completion_tokens": written}})

    server.default = reply
    return billed


@pytest.mark.parametrize("budget", [700, 2700, 9000])
@pytest.mark.parametrize(("text", "chars_per_token"), [(PROSE * 10, 4), (PROSE * 200, 4), (NUMBERS * 100, 2)])
@pytest.mark.parametrize("wants_tokens", [20, 1500])
def test_the_budget_holds(server, budget, text, chars_per_token, wants_tokens):
    billed = metered(server, chars_per_token, wants_tokens)
    run = nc.ReActAgent(max_steps=99, tools=[("read", "", lambda page: text)], token_budget=budget).solve("Read on.")
    assert run.stop_reason == "token_budget"
    assert 0 < run.usage.total_tokens == sum(billed) <= budget


def test_most_of_the_budget_can_be_used(server):
    metered(server, 4, 20)
    run = nc.ReActAgent(max_steps=99, tools=[("read", "", lambda page: PROSE)], token_budget=20_000).solve("Read on.")
    assert run.usage.total_tokens > 18_000


def test_a_task_that_the_budget_cannot_cover_is_not_sent(solve):
    run = solve(nc.ReActAgent(model=FakeModel(), token_budget=500), PROSE * 50)
    assert (run.stop_reason, run.usage.total_tokens) == ("token_budget", 0)


def test_a_lower_limit_of_the_model_stands(server):
    server.default = "Yes."
    nc.ReActAgent(model=nc.ChatModel(max_completion_tokens=50), token_budget=5000).run("?")
    assert (server.requests[0]["max_completion_tokens"], "max_tokens" in server.requests[0]) == (50, False)


@pytest.mark.parametrize("complaint", ["max_tokens is too large.", "This model's maximum context length is 4096."])
def test_a_server_that_refuses_so_high_a_limit_is_asked_without_one(server, complaint):
    server.reply(error(400, complaint), call("read", page="1"), "Done.")
    run = nc.ReActAgent(tools=[("read", "", lambda page: PROSE)], token_budget=50_000).solve("?")
    assert (run.text, run.notices) == ("Done.", [])
    assert ["max_tokens" in body for body in server.requests] == [True, False, False]


@pytest.mark.parametrize("text", ["ok", "some plain words " * 120, '{"id": "a"}\n' * 100])
@pytest.mark.parametrize("calls", [1, 8])
def test_a_reply_that_uses_all_that_is_left_after_a_call_stays_within_the_budget(server, text, calls):
    def reply(body):
        read = len(json.dumps([body["messages"], body["tools"]])) // 4
        choice = {"message": {"content": "It begins"}, "finish_reason": "length"}
        written = body["max_tokens"]
        if len(server.requests) == 1:
            tool_calls = [call("read", page=str(page)) for page in range(calls)]
            choice = {"message": {"tool_calls": tool_calls}, "finish_reason": "tool_calls"}
            written = 20
        return Raw({"choices": [choice], "usage": {"prompt_tokens": read, "completion_tokens": written}})

    server.default = reply
    run = nc.ReActAgent(tools=[("read", "", lambda page: text)], token_budget=20_000).solve("Read on.")
    assert (run.stop_reason, len(server.requests)) == ("token_budget", 2)
    assert 10_000 < run.usage.total_tokens <= 20_000


def chatting(server):
    """Make the server count tokens, and tell summaries from answers. Returns the list of what it billed."""
    billed = []

    def reply(body):
        text = "Noted."
        if "Summarise the whole conversation" in body["messages"][-1]["content"]:
            text = "They discussed the figures."
        usage = {"prompt_tokens": len(json.dumps(body["messages"])) // 4, "completion_tokens": 10}
        billed.append(sum(usage.values()))
        return {"content": text, "usage": usage}

    server.default = reply
    return billed


def test_a_summary_that_the_budget_cannot_cover_is_made_by_the_next_run(server, solve):
    billed = chatting(server)
    memory = nc.SummaryBufferMemory(500)
    memory.add_exchange(PROSE * 68, "Noted.")
    agent = nc.ReActAgent(memory=memory, token_budget=1900)

    first = solve(agent, PROSE * 5)
    assert (first.text, memory.summary, len(memory.buffer_messages)) == ("Noted.", "", 4)
    second = solve(agent, "And now?")
    assert (second.text, second.notices, memory.summary) == ("Noted.", [], "They discussed the figures.")
    assert memory.summary in server.requests[-1]["messages"][0]["content"]
    assert [first.usage.total_tokens, second.usage.total_tokens] == [billed[0], billed[1] + billed[2]]
    assert second.usage.total_tokens <= 1900 < first.usage.total_tokens + second.usage.total_tokens


def test_a_message_too_long_for_any_summary_neither_blocks_later_runs_nor_is_lost(server):
    billed = chatting(server)
    memory = nc.SummaryBufferMemory()
    agent = nc.ReActAgent(memory=memory, token_budget=4000)
    assert agent.solve(PROSE * 700).stop_reason == "token_budget"
    runs = [agent.solve(f"Question {number}") for number in range(3)]
    assert [run.text for run in runs] == ["Noted."] * 3
    assert "token budget" in runs[-1].notices[0]
    assert "Question 1" in json.dumps(server.requests[-1])
    assert len(billed) == 3
    assert memory.buffer_messages[0] == ("user", PROSE * 700)


@pytest.mark.parametrize(
    ("failure", "tokens"),
    [
        (ConnectionError("down"), 0),
        (KeyError("choices"), 0),
        (nc.Stop("No."), 0),
        (nc.Reply(nc.Message("assistant", "Half"), nc.Usage(500, 50), "length"), 550),
    ],
)
def test_a_failed_summary_is_counted_and_does_not_cost_the_answer(failure, tokens):
    memory = nc.SummaryBufferMemory(5, model=FakeModel([failure]))
    memory.add_exchange("a", "b")
    answer = nc.Reply(nc.Message("assistant", "Yes."), nc.Usage(10, 1))
    with pytest.warns(nc.NanochainWarning, match="kept every message"):
        run = nc.ReActAgent(memory=memory, model=FakeModel([answer])).solve("Well?")
    assert (run.text, run.usage.total_tokens) == ("Yes.", 11 + tokens)


@pytest.mark.parametrize("settings", [{}, {"max_tokens": 5000}])
def test_a_recording_replays_under_any_budget_that_covers_it(server, tmp_path, settings):
    server.reply("Yes.")
    nc.ReActAgent(model=nc.ChatModel(cache=tmp_path, **settings)).run("Well?")
    replaying = nc.ChatModel(cache=tmp_path, replay=True, **settings)
    assert nc.ReActAgent(model=replaying, token_budget=1000).run("Well?") == "Yes."


def test_the_limit_reaches_a_fallback_and_a_subclass():
    class Logged(FakeModel):
        def complete(self, prompt, **options):
            return super().complete(prompt, **options)

    backup = Logged(["Yes."])
    nc.ReActAgent(model=FakeModel([nc.ModelError("Down.")], fallback=backup), token_budget=1000).run("Well?")
    assert 500 < backup.requests[0].settings["max_tokens"] < 1000
