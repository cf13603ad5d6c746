"""The rules of Claude, Gemini and OpenAI that the test server enforces, and the errors that they give."""

import json
import threading
import time

import pytest
from pydantic import create_model

import nanochain as nc
from nanochain.models.chat import find_default_model
from nanochain.quests import ChangePathAction, LlmActionResolver, LlmTool, LlmToolResult, Path
from nanochain.testing import FakeEmbedder, FakeModel
from tests.quests.helpers import in_a_loop, quest_of, say, script, started
from tests.support.modes import MODES, complete, solve
from tests.support.openai_server import Raw, call, delta, error, events, gemini_error

CLAUDE = "claude-sonnet-5-6"
GEMINI = "gemini-3.8-flash"
two_modes = pytest.mark.parametrize("mode", ["sync", "astream"])


def add(a: int, b: int):
    """Add two numbers."""
    return a + b


def thinking_in(body):
    return [block for turn in body["messages"] for block in turn["content"] if block["type"] == "thinking"]


@pytest.fixture
def waits(monkeypatch):
    """The seconds of each wait between tries, which pass at once."""
    seconds = []

    def sleep(duration):
        seconds.append(duration)
        yield from ()

    monkeypatch.setattr("nanochain.models.providers.endpoint._sleep", sleep)
    return seconds


def after_one_call(model, system="Be exact."):
    messages = [nc.Message("system", system), nc.Message("user", "2+3?")]
    reply = model.complete(messages, tools=[add])
    result = nc.Message("tool", "5", tool_call_id=reply.tool_calls[0].id)
    return [*messages, nc.Message.from_dict(json.loads(json.dumps(reply.message.to_dict()))), result]


@pytest.mark.parametrize("change", ["nothing", "system", "tools", "message"])
def test_thinking_is_sent_back_only_while_all_before_it_is_the_same(server, model_for, change):
    server.reply(call("add", a=2, b=3), call("add", a=5, b=1), "Six.")
    model, tools = model_for("anthropic", CLAUDE), [add]
    messages = after_one_call(model)
    if change == "system":
        messages[0] = nc.Message("system", "Be brief.")
    elif change == "message":
        messages[1] = nc.Message("user", "2+3+1?")
    elif change == "tools":
        tools = [add, nc.Tool("other", "", dict, {"type": "object"})]
    reply = model.complete(messages, tools=tools)
    messages += [reply.message, nc.Message("tool", "6", tool_call_id=reply.tool_calls[0].id)]
    assert model.complete(messages, tools=tools).text == "Six."
    assert [len(thinking_in(body)) for body in server.requests] == ([0, 1, 2] if change == "nothing" else [0, 0, 1])


def test_withheld_tools_keep_the_thinking_and_cannot_be_called(server, model_for):
    server.reply(call("add", a=2, b=3), "Five.", "Five.")
    model = model_for("anthropic", CLAUDE)
    request = nc.Request(after_one_call(model), withheld_tools=[nc.tool(add)])
    model.complete(request)
    first, last = server.requests
    assert (last["tools"], last["tool_choice"], len(thinking_in(last))) == (first["tools"], {"type": "none"}, 1)
    model_for("chat").complete(request)
    assert "tools" not in server.requests[-1]


@pytest.mark.parametrize("settings", [{}, {"thinking": {"type": "enabled", "budget_tokens": 2000}}])
def test_thinking_that_was_saved_without_a_digest_is_dropped_once_it_is_refused(server, model_for, settings):
    server.reply(call("add", a=2, b=3), "Five.", call("add", a=2, b=3), "Five.")
    model = model_for("anthropic", CLAUDE, **settings)
    _, *messages = after_one_call(model)
    del messages[1].provider_data["anthropic 127.0.0.1 digest"]
    assert model.complete(messages, tools=[add]).text == "Five."
    model.complete(after_one_call(model), tools=[add])
    assert [len(thinking_in(body)) for body in server.requests] == [0, 1, 0, 0, 1]


def test_an_older_claude_with_a_thinking_budget_keeps_its_thinking(server, model_for):
    server.reply({"reasoning_content": "A sum.", "tool_calls": [call("add", a=2, b=3)]}, "Five.")
    model = model_for("anthropic", thinking={"type": "enabled", "budget_tokens": 2000})
    model.complete(after_one_call(model))
    assert [len(thinking_in(body)) for body in server.requests] == [0, 1]


@pytest.mark.parametrize(
    ("api", "words"),
    [
        ("chat", "messages.1.content.0: Invalid `signature` in `thinking` block."),
        ("responses", "The encrypted content for item rs_1 could not be verified."),
    ],
)
def test_other_apis_go_on_without_reasoning_that_is_refused(server, model_for, api, words):
    server.reply({"reasoning_details": "opaque", "tool_calls": [call("add", a=2, b=3)]}, error(400, words), "Five.")
    model = model_for(api)
    assert model.complete(after_one_call(model), tools=[add]).text == "Five."
    assert ["opaque" in json.dumps(body) for body in server.requests] == [False, True, False]


@two_modes
def test_claude_answers_at_the_step_limit_and_repairs_its_output(server, model_for, mode):
    agent = nc.ReActAgent(tools=[add], model=model_for("anthropic", CLAUDE), max_steps=2)
    server.reply(call("add", a=2, b=3), call("add", a=5, b=1), "Six.", call("add", a=2, b=3), "Five.", "5")
    assert solve(mode, agent, "?").answer == "Six."
    assert agent.solve("?", output=int).parsed == 5
    assert len(server.requests) == 6


def test_claude_goes_on_after_an_overflow(server, model_for):
    def read(page: int):
        return "word " * 3000

    overflow = error(400, "prompt is too long: 9 tokens > 8")
    server.reply(call("read", page=1), call("read", page=2), overflow, "Done.")
    assert nc.ReActAgent(tools=[read], model=model_for("anthropic", CLAUDE)).run("?") == "Done."
    assert len(server.requests) == 4


def test_claude_goes_on_when_ask_has_used_its_searches(server, model_for):
    index = nc.vectorIndex([f"Bicycle {number} is red." for number in range(30)], embedder=FakeEmbedder())
    server.reply(call("search_documents", query="red"), "Red [1].")
    assert nc.ask("Which colour?", index, model=model_for("anthropic", CLAUDE), max_searches=1).text == "Red [1]."
    assert len(server.requests) == 2


def test_claude_goes_on_after_a_toolbox_search(server, model_for):
    tools = [nc.Tool(f"tool_{number}", f"Does job{number}.", dict, {"type": "object"}) for number in range(40)]
    toolbox = nc.Toolbox(tools, embedder=FakeEmbedder())
    server.reply(call("search_tools", query="job33"), call("tool_33"), "Done.")
    assert nc.ReActAgent(tools=toolbox, model=model_for("anthropic", CLAUDE)).run("job1") == "Done."
    assert len(server.requests) == 3
    assert server.requests[0]["tools"] != server.requests[1]["tools"]


@pytest.mark.parametrize(("api", "name"), [("chat", None), ("responses", None), ("anthropic", CLAUDE)])
def test_a_temperature_that_the_model_does_not_take_is_dropped_with_a_notice(server, model_for, api, name):
    server.default = "Hi."
    model = model_for(api, name, temperature=0)
    with pytest.warns(nc.NanochainWarning, match="refuses temperature"):
        assert "temperature" in model.complete("?").notices[0]
    model.complete("?")
    assert ["temperature" in body for body in server.requests] == [True, False, False]


@pytest.mark.parametrize("words", ["temperature is not allowed here", "invalid temperature: only 1 is allowed"])
def test_other_servers_refuse_a_temperature_in_other_words(server, words):
    server.reply(error(400, words), "Hi.")
    with pytest.warns(nc.NanochainWarning, match="refuses temperature"):
        assert nc.ChatModel("mine", temperature=0).complete("?").text == "Hi."


def test_a_turn_that_holds_only_thinking_is_not_sent_back(server, model_for):
    thought = {"anthropic 127.0.0.1": [{"type": "thinking", "thinking": "Hm.", "signature": "s"}]}
    server.reply("Hi.")
    empty = nc.Message("assistant", provider_data=thought)
    model_for("anthropic", CLAUDE).complete([nc.Message("user", "?"), empty, nc.Message("user", "Well?")])
    assert [turn["role"] for turn in server.requests[0]["messages"]] == ["user", "user"]


def test_a_temperature_out_of_range_is_the_callers_to_fix(server):
    server.reply(error(400, "Invalid 'temperature': decimal above maximum value.", {"param": "temperature"}))
    with pytest.raises(nc.ModelError, match="above maximum"):
        nc.ChatModel("mine", temperature=5).complete("?")


Wide = create_model("Wide", **{f"field_{number}": (str | None, None) for number in range(17)})


def test_a_schema_too_complex_for_claude_is_checked_here(server, model_for):
    server.reply('{"field_3": "x"}')
    with pytest.warns(nc.NanochainWarning, match="output schema"):
        assert model_for("anthropic", CLAUDE).complete("?", output=Wide).parsed.field_3 == "x"


def test_a_missed_schema_that_comes_as_an_error_is_asked_for_again(server, model_for, waits):
    server.reply(error(400, "No fit.", {"type": "schema_enforcement_failed"}), '{"value": 5}')
    assert model_for("anthropic", CLAUDE).complete("?", output=int).parsed == 5


def test_a_strict_tool_too_complex_for_claude_is_checked_here(server, model_for):
    @nc.tool(strict=True)
    def fill(form: Wide): ...

    server.reply("Hi.")
    with pytest.warns(nc.NanochainWarning, match="strict"):
        assert model_for("anthropic", CLAUDE).complete("?", tools=[fill]).text == "Hi."


@pytest.mark.parametrize("mode", MODES)
def test_a_reply_that_missed_its_schema_is_discarded_and_asked_for_again(server, model_for, mode):
    missed = {"content": '{"value": 4}', "finish_reason": "schema_enforcement_failed"}
    server.reply(missed, '{"value": 5}')
    reply = complete(mode, model_for("anthropic", CLAUDE), "?", output=int)
    assert (reply.parsed, reply.usage.total_tokens) == (5, 30)
    assert server.requests[0] == server.requests[1]
    server.default = missed
    with pytest.raises(nc.ModelError, match="simpler type") as raised:
        complete(mode, model_for("anthropic", CLAUDE), "?", output=int)
    assert raised.value.usage.total_tokens == 45


@pytest.mark.parametrize(
    "refusal",
    [
        error(400, "You have reached your specified API usage limits. You will regain access on 2027-02-01."),
        error(400, "You have reached your specified workspace API usage limits."),
        error(400, "Your organization has reached its monthly spend limit."),
        error(429, "No more.", {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}),
        error(429, "No more.", {"code": "credit_balance_exhausted"}),
        error(429, "No more.", {"code": "project_spend_limit_exceeded"}),
        error(429, "No more.", {"code": "insufficient_quota"}),
    ],
)
@pytest.mark.parametrize("api", ["chat", "anthropic"])
def test_an_account_out_of_credit_is_not_retried_and_its_fallback_answers(server, model_for, api, refusal):
    server.default = refusal
    reply = model_for(api, fallback=FakeModel(["Here."])).complete("?")
    assert (reply.text, len(server.requests)) == ("Here.", 1)
    assert "Add credit" in reply.notices[0]


def test_claude_is_always_asked_to_stream_so_that_a_long_reply_does_not_time_out(server, model_for, waits):
    server.reply(events({"type": "message_start", "message": {}}, done=False), "A book.")
    assert model_for("anthropic", CLAUDE, max_tokens=100_000).complete("?").text == "A book."


@pytest.mark.parametrize(
    ("api", "event"),
    [
        ("anthropic", {"type": "error", "error": {"type": "api_error", "message": "Oops."}}),
        ("chat", {"error": {"type": "server_error", "message": "Oops."}}),
        ("responses", {"type": "error", "code": "server_error", "message": "Oops."}),
        ("responses", {"type": "response.failed", "response": {"error": {"code": "server_error", "message": "Oops."}}}),
    ],
)
@two_modes
def test_a_servers_fault_in_a_stream_that_gave_no_text_is_retried(server, model_for, waits, mode, api, event):
    server.reply(events(event, done=False), "Hi.")
    assert complete(mode, model_for(api), "?").text == "Hi."


@pytest.mark.parametrize(("status", "advice", "requests"), [(500, "false", 1), (400, "true", 3)])
def test_a_server_may_say_whether_to_retry(server, status, advice, requests):
    server.default = error(status, "No.", **{"x-should-retry": advice})
    with pytest.raises(nc.ModelError):
        nc.ChatModel().complete("?")
    assert len(server.requests) == requests


def test_geminis_wait_is_read_from_the_body(server, waits):
    server.reply(gemini_error(503, "Busy.", "13.5s"), "Hi.", gemini_error(429, "Quota exceeded.", "40s"))
    assert nc.ChatModel(GEMINI).complete("?").text == "Hi."
    assert waits == [13.5]
    assert nc.ChatModel(GEMINI, fallback=FakeModel(["Here."])).complete("?").text == "Here."


@pytest.mark.parametrize("name", [GEMINI, "an-alias"])
def test_gemini_gets_a_pdf_as_it_takes_one(server, name):
    if name != GEMINI:
        server.reply(gemini_error(400, "Invalid content part type: file"))
    server.reply("Read.")
    assert nc.ChatModel(name).complete("?", attachments=[b"%PDF-1.7"]).text == "Read."
    assert server.requests[-1]["messages"][0]["content"][1]["image_url"]["url"].startswith("data:application/pdf")


@two_modes
def test_gemini_takes_over_in_the_middle_of_a_run(server, mode):
    main = FakeModel([FakeModel.call("add", a=2, b=3), *[nc.ModelError("Down.")] * 2], fallback=nc.ChatModel(GEMINI))
    server.reply(call("add", a=5, b=1), "Six.")
    assert solve(mode, nc.ReActAgent(tools=[add], model=main), "?").text == "Six."
    turns = [message for message in server.requests[1]["messages"] if message.get("tool_calls")]
    signatures = [turn["tool_calls"][0]["extra_content"]["google"]["thought_signature"] for turn in turns]
    assert signatures == ["skip_thought_signature_validator", "signed"]


def test_claude_through_a_router_is_asked_to_cache_a_conversation(server):
    server.default = "Hi."
    routed = nc.ChatModel("anthropic/claude-sonnet-5.6")
    routed.complete("?", tools=[add])
    routed.complete("?")
    routed.complete("?", tools=[add], cache_control=False)
    nc.ChatModel("openai/gpt-6-luna").complete("?", tools=[add])
    assert [body.get("cache_control") for body in server.requests] == [{"type": "ephemeral"}, None, None, None]
    routed.complete([nc.Message("system", "Be brief."), nc.Message("user", "?")])
    assert server.requests[-1]["messages"][0]["content"][0]["cache_control"] == {"type": "ephemeral"}


def test_a_write_to_the_one_hour_cache_costs_twice_the_input_price(server, model_for):
    written = {"ephemeral_1h_input_tokens": 1000, "ephemeral_5m_input_tokens": 200}
    usage = {"input_tokens": 0, "output_tokens": 1, "cache_creation_input_tokens": 1200, "cache_creation": written}
    server.reply({"content": "Hi.", "usage": usage})
    assert model_for("anthropic").complete("?").usage.cost == pytest.approx((1000 * 6 + 200 * 3.75 + 15) / 1e6)


@pytest.mark.parametrize("mode", ["sync", "stream"])
def test_the_cost_follows_the_service_tier_that_answered(server, mode):
    for tier in ("default", "flex"):
        details = {"service_tier": tier, "usage": {"prompt_tokens": 100, "completion_tokens": 10}}
        whole = Raw({"choices": [{"message": {"content": "Hi."}}], **details})
        server.reply(whole if mode == "sync" else events({**delta("stop", content="Hi."), **details}))
    standard, flex = (complete(mode, nc.ChatModel("gpt-5"), "?").usage.cost for _ in range(2))
    assert flex == pytest.approx(standard / 2)


def test_a_server_without_the_default_model_is_asked_for_its_only_one(server):
    server.default, server.models = "Hi.", ["nomic-embed-text", "qwen3:8b"]
    assert [nc.ChatModel().complete("?").model for _ in range(2)] == ["qwen3:8b"] * 2
    assert [body["model"] for body in server.requests] == ["gpt-6-luna", "qwen3:8b", "qwen3:8b"]
    server.models = ["gemma3"]
    assert nc.ChatModel().complete("?").model == find_default_model() == "gemma3"
    with pytest.raises(nc.ModelError, match="model's name"):
        nc.ChatModel("gpt-6-luna").complete("?")


@pytest.mark.parametrize("attempt", [lambda: nc.get_API_Response("?"), find_default_model])
def test_a_server_with_several_other_models_lists_them(server, attempt):
    server.models = ["qwen3:8b", "gemma3\x1b"]
    with pytest.raises(nc.ModelError, match=r"gemma3, qwen3:8b\. .*NANOCHAIN_MODEL"):
        attempt()


def test_a_server_that_lists_no_models_is_asked_for_the_default(server):
    assert find_default_model() == "gpt-6-luna"


def test_an_address_without_its_version_gets_a_hint(server):
    with pytest.raises(nc.ModelError, match=f"try {server.url}"):
        nc.ChatModel(base_url=server.url.removesuffix("/v1")).complete("?")


def test_a_map_loses_no_prompt_to_geminis_rate_limit(server):
    window = {"ends": 0.0, "used": 0}
    lock = threading.Lock()

    def five_at_a_time(body):
        with lock:
            if time.monotonic() >= window["ends"]:
                window.update(ends=time.monotonic() + 0.1, used=0)
            window["used"] += 1
            return "Hi." if window["used"] <= 5 else gemini_error(429, "Quota exceeded.", "0.1s")

    server.default = five_at_a_time
    assert nc.ChatModel(GEMINI).map(["?"] * 20).failed == []


@in_a_loop
async def test_claude_goes_on_when_a_quests_prompt_changes(server, model_for):
    def prompt(ctx):
        return f"You have been paid {len(server.requests)} times."

    pay = LlmTool("pay", "Take a coin.", [], lambda ctx: True, lambda ctx, params: LlmToolResult([], "Paid."))
    character = LlmActionResolver(prompt, [pay], model=model_for("anthropic", CLAUDE))
    quest = quest_of(script("start", ChangePathAction("talk")), Path("talk", False, character))
    server.reply({"content": "Thanks.", "tool_calls": [call("pay")]}, "Bye.")
    player = await started(quest)
    for words in ("Here.", "Bye."):
        await say(quest, player, words)
    assert (quest.messager.batches[-1][0].text, len(server.requests)) == ("Bye.", 2)
