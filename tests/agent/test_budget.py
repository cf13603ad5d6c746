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
