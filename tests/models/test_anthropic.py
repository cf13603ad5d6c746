import json
import sys

import pytest
from pydantic import BaseModel, Field

import nanochain as nc
from nanochain.testing import FakeModel
from tests.support.modes import MODES, complete, solve
from tests.support.openai_server import OpenAIServer, Raw, call, events


def add(a: int, b: int):
    """Add two numbers."""
    return a + b


class Place(BaseModel):
    name: str = Field(min_length=2)
    position: tuple[float, float]


def refusal(status, kind, message):
    return Raw({"type": "error", "error": {"type": kind, "message": message}}, status, {"retry-after": "0"})


@pytest.mark.parametrize("mode", MODES)
def test_an_agent_sends_back_signed_thinking_and_all_results_in_one_turn(server, model_for, mode):
    calls = [call("add", a=2, b=3), call("add", a=4, b=5)]
    server.reply({"reasoning_content": "Two sums, then.", "tool_calls": calls}, "5 and 9.")
    model = model_for("anthropic", thinking={"type": "enabled", "budget_tokens": 20_000})
    assert solve(mode, nc.ReActAgent(tools=[add], model=model, system_prompt="Be exact."), "Sums?").text == "5 and 9."
    body = server.requests[1]
    assert server.paths == ["/v1/messages"] * 2
    assert "Anthropic/Python" in server.headers[0]["user-agent"]
    assert [turn["role"] for turn in body["messages"]] == ["user", "assistant", "user"]
    assert [block["content"][0]["text"] for block in body["messages"][2]["content"]] == ["5", "9"]
    assert body["tools"][0]["input_schema"]["required"] == ["a", "b"]
    assert body["max_tokens"] > 20_000
    assert body["cache_control"] == body["system"][0]["cache_control"] == {"type": "ephemeral"}


@pytest.mark.parametrize("mode", ["sync", "astream"])
def test_usage_counts_the_prompt_cache_and_prices_it(server, model_for, mode):
    usage = {"input_tokens": 100, "cache_read_input_tokens": 1000, "cache_creation_input_tokens": 200}
    server.reply({"content": "Hi.", "usage": {**usage, "output_tokens": 10}})
    used = complete(mode, model_for("anthropic"), "Hi.").usage
    assert (used.input_tokens, used.cached_tokens, used.output_tokens) == (1300, 1000, 10)
    assert used.cost == pytest.approx((100 * 3 + 1000 * 0.3 + 200 * 3.75 + 10 * 15) / 1e6)
    assert "cache_control" not in server.requests[0]  # A lone prompt is not worth the price of a cache write.


def test_prompt_caching_can_be_turned_off_and_openai_settings_are_translated(server, model_for):
    server.reply("Hi.")
    model = model_for("anthropic", cache_control=False, max_completion_tokens=9, reasoning_effort="low")
    messages = [nc.Message("system", "Be brief."), nc.Message("user", "Hi.")]
    model.complete(messages, tools=[add], tool_choice="required", parallel_tool_calls=False, stop=["\n", "END"])
    body = server.requests[0]
    assert "cache_control" not in json.dumps(body)
    assert (body["max_tokens"], body["output_config"], body["stop_sequences"]) == (9, {"effort": "low"}, ["END"])
    assert body["tool_choice"] == {"type": "any", "disable_parallel_tool_use": True}


def test_typed_output_is_enforced_only_where_the_server_can_express_the_type(server, model_for):
    server.reply('{"name": "Oslo", "position": [59.9, 10.7]}', '{"nails": 5}')
    model = model_for("anthropic")
    assert model.complete("Oslo?", output=Place).parsed == Place(name="Oslo", position=(59.9, 10.7))
    schema = server.requests[0]["output_config"]["format"]["schema"]
    assert schema["additionalProperties"] is False
    assert "minLength" not in schema["properties"]["name"]
    assert model.complete("Stock?", output=dict[str, int]).parsed == {"nails": 5}
    assert "output_config" not in server.requests[1]


def test_a_history_from_another_provider_goes_on_without_tools(server, model_for):
    server.reply("Five.")
    asked = nc.Message("assistant", " ", [nc.ToolCall("functions.add:0", "my.add", {"a": 2})], provider_data={"x": 1})
    result = nc.Message("tool", "", tool_call_id="functions.add:0")
    assert model_for("anthropic").complete([nc.Message("user", "?"), asked, result]).text == "Five."
    assert server.requests[0]["tool_choice"] == {"type": "none"}


@pytest.mark.parametrize(
    ("reply", "kind", "message"),
    [
        (refusal(400, "invalid_request_error", "prompt is too long: 9 tokens > 8"), nc.ContextOverflowError, "less"),
        (refusal(401, "authentication_error", "invalid x-api-key"), nc.ModelError, "ANTHROPIC_API_KEY"),
        ({"content": "No", "finish_reason": "refusal"}, nc.ModelError, "filter"),
        ({"content": "Half", "finish_reason": "pause_turn"}, nc.ModelError, "pause_turn"),
        ({"content": "Half", "finish_reason": "length"}, nc.ModelError, "max_tokens"),
        (events({"type": "message_start", "message": {}}, done=False), nc.ModelError, "cut off"),
        (events(refusal(200, "overloaded_error", "Overloaded").body, done=False), nc.ModelError, "Overloaded"),
    ],
)
def test_failures(server, model_for, reply, kind, message):
    server.reply(reply)
    with pytest.raises(kind, match=message):
        complete("stream", model_for("anthropic", max_retries=0), "Hi.")


def test_an_overloaded_service_is_retried_and_then_its_fallback_answers(server, model_for):
    server.default = refusal(529, "overloaded_error", "Overloaded")
    assert model_for("anthropic", fallback=FakeModel(["Here."])).complete("Hi.").text == "Here."
    assert len(server.requests) == 3


def test_each_ambient_key_goes_only_to_its_own_host(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "for-openai")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "for-anthropic")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url.removesuffix("/v1"))
    server.reply("Hi.")
    nc.ChatModel("claude", api="anthropic").complete("Hi.")
    assert "for-anthropic" in str(server.headers[0])
    assert "for-openai" not in str(server.headers[0])
    with OpenAIServer() as other:
        other.reply("Hi.")
        nc.ChatModel("claude", api="anthropic", base_url=other.url).complete("Hi.")
    assert "for-" not in str(other.headers[0])


def test_a_missing_name_or_extra_is_named(model_for, monkeypatch):
    with pytest.raises(nc.InputError, match="name of a model"):
        nc.ChatModel(api="anthropic")
    monkeypatch.setitem(sys.modules, "anthropic", None)
    with pytest.raises(nc.NanochainError, match="'anthropic' extra"):
        model_for("anthropic").complete("Hi.")
