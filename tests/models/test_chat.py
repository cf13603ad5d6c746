import json
import socket

import openai
import pytest
from pydantic import BaseModel

import nanochain as nc
from tests.support.modes import MODES, complete
from tests.support.openai_server import OpenAIServer, Raw, call, delta, error, events

every_mode = pytest.mark.parametrize("mode", MODES)
both_apis = pytest.mark.parametrize("api", ["chat", "responses"])
two_modes = pytest.mark.parametrize("mode", ["sync", "astream"])


class City(BaseModel):
    name: str
    people: int


def stock(item: str = ""):
    return 5


def test_get_api_response_sends_two_messages_and_nothing_unset(server):
    server.reply("  Paris.\n")
    assert nc.get_API_Response("Capital of {country}?") == "Paris."
    system = {"role": "system", "content": "You are a helpful assistant"}
    assert server.requests == [
        {"model": "gpt-6-luna", "messages": [system, {"role": "user", "content": "Capital of {country}?"}]}
    ]


@every_mode
@both_apis
def test_text_usage_and_stop(server, mode, api):
    server.reply("<think>STOP hmm</think>\nOne\u2028two STOP three")
    reply = complete(mode, nc.ChatModel(api=api), "Count.", stop="STOP")
    assert (reply.text, reply.usage.total_tokens, reply.finish_reason) == ("One\u2028two ", 15, "stop")


@every_mode
@both_apis
def test_tool_names_are_aliased_and_reasoning_is_sent_back(server, mode, api):
    names = ["New tool", "a.b", "a_b", "x" * 70, "x" * 71, "天気"]
    tools, model = [(name, "", stock) for name in names], nc.ChatModel(api=api)
    server.reply(
        lambda body: {
            "reasoning_content": "opaque",
            "tool_calls": [call(tool.get("function", tool)["name"], item="é") for tool in body["tools"]],
        },
        "Done.",
    )
    reply = complete(mode, model, "Go.", tools=tools)
    assert [(each.name, each.arguments) for each in reply.tool_calls] == [(name, {"item": "é"}) for name in names]
    saved = json.loads(json.dumps(reply.message.to_dict()))
    results = [nc.Message("tool", "5", tool_call_id=each.id) for each in reply.tool_calls]
    assert complete(mode, model, [{"role": "user", "content": "Go."}, saved, *results]).text == "Done."
    assert "opaque" in json.dumps(server.requests[1])


def test_responses_stores_nothing_and_renames_settings(server):
    server.reply("Hi.")
    nc.ChatModel(api="responses", max_tokens=9, reasoning_effort="low", top_p=None).complete(
        "Hi.", tools=[stock], stop="x"
    )
    body = server.requests[0]
    assert server.paths == ["/v1/responses"]
    assert (body["store"], body["max_output_tokens"], body["reasoning"]) == (False, 9, {"effort": "low"})
    assert body["tools"][0]["strict"] is False
    assert not body.keys() & {"stop", "top_p", "max_tokens"}


def test_unsound_calls_are_repaired(server):
    server.reply([{**call("stock", text), "id": ""} for text in ("", "[7]", '{"n": ', '{"n": NaN}')])
    calls = nc.ChatModel().complete("Go.", tools=[stock]).tool_calls
    assert len({each.id for each in calls}) == 4
    assert [each.arguments for each in calls] == [{}] * 4
    assert [bool(each.problem) for each in calls] == [False, True, True, True]


@every_mode
def test_refused_parameters_are_dropped_once_and_remembered(server, mode):
    server.reply(
        error(400, "Unsupported parameter: 'stop'."),
        error(400, "'max_tokens' is not supported. Use 'max_completion_tokens'."),
        "a;b",
        "c;d",
    )
    model = nc.ChatModel(max_tokens=9)
    with pytest.warns(nc.NanochainWarning, match="refuses"):
        replies = [complete(mode, model, "Go.", stop=[";"]) for _ in range(2)]
    assert [reply.text for reply in replies] == ["a", "c"]
    assert "refuses stop" in " ".join(replies[1].notices)
    assert ["stop" in body for body in server.requests] == [True, False, False, False]
    assert server.requests[-1]["max_completion_tokens"] == 9


@every_mode
def test_rate_limits_and_server_errors_are_retried_a_bounded_number_of_times(server, mode):
    server.reply(error(429, "Slow down.", **{"retry-after": "0.001"}), error(500, "Oops."), "Hi.")
    assert complete(mode, nc.ChatModel(), "Hi.").text == "Hi."
    server.default = error(429, "Slow down.")
    with pytest.raises(nc.ModelError, match=r"429.*quota"):
        complete(mode, nc.ChatModel(), "Hi.")
    assert len(server.requests) == 6


@two_modes
@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (error(404, "No such model."), "model's name"),
        (error(401, "Bad key sk-SECRET."), "OPENAI_API_KEY"),
        (error(500, "Oops."), "try again"),
        (error(400, "The request exceeds the available context size."), "less text"),
        (error(400, "max_tokens is too large."), "settings"),
        (Raw(b"<html>sk-SECRET</html>"), "not a JSON object"),
        (Raw({"choices": []}), "no choices"),
        (Raw({"choices": [{"message": 5}]}), "does not follow"),
        (Raw({"error": "overloaded"}), "overloaded"),
        (Raw(stall=5), "timed out"),
        ({"content": None}, "empty reply"),
        ({"content": "<think>hmm</think>"}, "empty reply"),
        ({"content": None, "finish_reason": "length"}, "max_tokens"),
        ({"content": "Half", "finish_reason": "length"}, "max_tokens"),
        ({"content": "Half", "finish_reason": "content_filter"}, "filter"),
        (Raw({"choices": [{"message": {"content": "Half"}, "error": {"message": "Upstream died."}}]}), "Upstream"),
    ],
)
def test_each_failure_names_its_fix_and_no_key(server, mode, reply, message):
    server.reply(reply)
    timeout = 0.05 if message == "timed out" else 20
    with pytest.raises(nc.ModelError, match=message) as raised:
        complete(mode, nc.ChatModel(api_key="sk-SECRET", max_retries=0, timeout=timeout), "Hi.")
    assert "SECRET" not in str(raised.value)
    assert raised.value.__cause__ is None


@both_apis
def test_a_length_limit_that_the_caller_set_gives_the_partial_reply(server, api):
    server.default = {"content": "Half", "finish_reason": "length"}
    model = nc.ChatModel(max_tokens=1, api=api)
    assert model.complete("Hi.").finish_reason == "length"
    with pytest.raises(nc.ModelError, match="cut off"):
        nc.get_API_Response("Hi.", model=model)


@pytest.mark.parametrize("mode", ["stream", "astream"])
@pytest.mark.parametrize("cut", [False, True])
@both_apis
def test_a_stream_that_ends_early_is_an_error(server, mode, cut, api):
    server.reply(events(delta(content="Half"), done=False, cut=cut))
    with pytest.raises(nc.ModelError, match="cut off"):
        complete(mode, nc.ChatModel(api=api), "Hi.")


def test_an_error_event_in_a_responses_stream(server):
    server.reply(events({"type": "error", "message": "Overloaded."}, done=False))
    with pytest.raises(nc.ModelError, match="Overloaded"):
        complete("stream", nc.ChatModel(api="responses"), "Hi.")


@every_mode
def test_a_dead_server(mode):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://user:SECRET@127.0.0.1:{closed.getsockname()[1]}/v1"
        with pytest.raises(nc.ModelError, match="server is running") as raised:
            complete(mode, nc.ChatModel(base_url=url, max_retries=0), "Hi.")
    assert "SECRET" not in str(raised.value)


def test_a_base_url_may_have_a_query_and_a_login_and_the_machine_is_not_described(server):
    server.reply("Hi.")
    nc.ChatModel(base_url=server.url.replace("//", "//a:b@") + "/?version=1").complete("Hi.")
    assert server.paths == ["/v1/chat/completions?version=1"]
    assert (server.headers[0]["authorization"], server.headers[0]["x-stainless-os"]) == ("Basic YTpi", None)


def test_a_missing_key_is_named_before_any_request():
    with pytest.raises(nc.ModelError, match="OPENAI_API_KEY"):
        nc.get_API_Response("Hi.")


def test_key_and_model_are_resolved_at_call_time(server, monkeypatch):
    server.default, model = "Hi.", nc.ChatModel()
    monkeypatch.setenv("OPENAI_API_KEY", "from-environment\n")
    model.complete("Hi.")
    monkeypatch.setattr(openai, "api_key", "from-module")
    monkeypatch.setenv("NANOCHAIN_MODEL", "other")
    model.complete("Hi.")
    assert [each["authorization"] for each in server.headers] == ["Bearer from-environment", "Bearer from-module"]
    assert server.requests[1]["model"] == "other"


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_ambient_credentials_do_not_go_to_another_host(server, monkeypatch, mode):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "AMBIENT")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Token: AMBIENT\nauthorization: Bearer AMBIENT")
    with OpenAIServer() as other:
        other.default = "Hi."
        complete(mode, nc.ChatModel(base_url=other.url), "Hi.")
        complete(mode, nc.ChatModel(base_url=other.url, api_key="own"), "Hi.")
    assert "AMBIENT" not in str([each.items() for each in other.headers])
    assert other.headers[1]["authorization"] == "Bearer own"


@every_mode
@both_apis
def test_typed_output_is_validated_and_retried(server, mode, api):
    server.reply('{"name": "Oslo"}', '```json\n{"name": "Oslo", "people": 7}\n```')
    reply = complete(mode, nc.ChatModel(api=api), "Oslo?", output=City)
    assert (reply.parsed, reply.usage.total_tokens) == (City(name="Oslo", people=7), 30)
    assert "people: Field required" in json.dumps(server.requests[1])


def test_typed_output_of_any_type_and_its_bound(server):
    server.reply("[1, 2]")
    server.default = "No."
    assert nc.ChatModel().complete(
        [nc.Message("system", "Be brief."), nc.Message("user", "?")], output=list[int]
    ).parsed == [1, 2]
    with pytest.raises(nc.ModelError, match="3 tries"):
        nc.ChatModel().complete("?", output=City)
    assert len(server.requests) == 4


@every_mode
def test_on_call_sees_what_was_sent_and_received(server, mode):
    calls, pieces = [], []
    server.reply("Hello there.")
    complete(mode, nc.ChatModel(on_call=calls.append), "Hi \ud83d.", on_text=pieces.append)
    [seen] = calls
    assert seen.request.keys() == server.requests[0].keys()
    assert seen.response["choices"][0]["message"]["content"] == seen.reply.text == "".join(pieces) == "Hello there."
    assert seen.usage == nc.Usage(10, 5)


@pytest.mark.parametrize(
    "attempt",
    [
        lambda: nc.ChatModel(api="soap"),
        lambda: nc.ChatModel(replay=True),
        lambda: nc.ChatModel(timeout=0),
        lambda: nc.ChatModel(base_url="localhost:80").complete("Hi."),
        lambda: nc.ChatModel(api_key="a\nb").complete("Hi."),
        lambda: nc.ChatModel().complete([]),
        lambda: nc.ChatModel().complete(["Hi."]),
        lambda: nc.ChatModel().complete([{"role": "robot", "content": "Hi."}]),
        lambda: nc.ChatModel().complete("Hi.", output=socket.socket),
        lambda: nc.get_API_Response("Hi.", model=5),
    ],
)
def test_bad_arguments(server, attempt):
    with pytest.raises(nc.InputError):
        attempt()


@pytest.mark.parametrize("kind", [list[dict[str, int]], {"type": "array", "items": {"type": "object"}}])
@pytest.mark.parametrize("text", ['[{"value": 1}]', '{"value": [{"value": 1}]}'])
def test_a_list_is_read_with_or_without_its_wrapper(server, kind, text):
    server.reply(text)
    assert nc.ChatModel().complete("?", output=kind).parsed == [{"value": 1}]


def test_messages_in_openai_format_are_taken_and_a_misnamed_key_is_not(server):
    server.reply("Five.")
    asked = call("stock", item="a")
    history = [
        {"role": "assistant", "tool_calls": [asked]},
        {"role": "tool", "tool_call_id": asked["id"], "content": "5"},
    ]
    nc.ChatModel().complete([{"role": "user", "content": [{"type": "text", "text": "Go."}]}, *history])
    assert server.requests[0]["messages"][:2] == [{"role": "user", "content": "Go."}, {**history[0], "content": None}]
    with pytest.raises(nc.InputError):
        nc.ChatModel().complete([{"role": "user", "text": "Go."}])
