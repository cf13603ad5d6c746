"""A user's own provider, and the fallback."""

import pytest

import nanochain as nc
from nanochain.testing import FakeModel
from tests.support.modes import MODES, complete, solve
from tests.support.openai_server import delta, error, events

every_mode = pytest.mark.parametrize("mode", MODES)


def add(a: int, b: int):
    return a + b


def said(text):
    return nc.Reply(nc.Message("assistant", text))


class Adder:
    def complete(self, request):
        if request.messages[-1].role == "tool":
            return said(f"<think>Easy.</think>It is {request.messages[-1].content}.")
        return nc.Reply(nc.Message("assistant", "", [nc.ToolCall("", request.tools[0].name, {"a": 2, "b": 3})]))


class Listener:
    def __init__(self, *texts):
        self.texts, self.requests = list(texts), []

    def complete(self, request):
        self.requests.append(request)
        return said(self.texts.pop(0))


@every_mode
def test_an_object_with_only_complete_runs_an_agent(mode):
    assert solve(mode, nc.ReActAgent(tools=[add], model=Adder()), "2+3?").text == "It is 5."


@every_mode
def test_typed_output_settings_and_the_cache_sit_above_a_provider(mode, tmp_path):
    provider, calls = Listener("Many.", "7"), []
    model = nc.ChatModel("mine", provider=provider, cache=tmp_path, on_call=calls.append, seed=1, top_p=1)
    replies = [complete(mode, model, "How many?", output=int, top_p=None, temperature=0) for _ in range(2)]
    assert [(reply.parsed, reply.model, reply.cached) for reply in replies] == [(7, "mine", False), (7, "mine", True)]
    first = provider.requests[0]
    assert (first.model, first.settings) == ("mine", {"seed": 1, "temperature": 0})
    assert first.output_schema["properties"]["value"] == {"type": "integer"}
    assert [each.cached for each in calls] == [False, False, True, True]


def test_the_optional_methods_are_used_where_they_fit():
    closed = []

    class Full:
        def complete(self, request):
            return said("complete")

        async def acomplete(self, request):
            return said("acomplete")

        def stream(self, request):
            try:
                yield from ("str", "eam")
            finally:
                closed.append(True)

        async def astream(self, request):
            yield "astream"
            yield nc.Reply(nc.Message("assistant", "astream"), nc.Usage(1, 2))

    model = nc.ChatModel("mine", provider=Full())
    replies = [complete(mode, model, "?") for mode in MODES]
    assert [reply.text for reply in replies] == ["complete", "stream", "acomplete", "astream"]
    assert replies[-1].usage == nc.Usage(1, 2)
    with model.stream("?") as stream:
        assert next(stream) == "str"
    assert closed == [True, True]


@every_mode
def test_a_model_can_be_the_provider_of_another(mode):
    inner = FakeModel([FakeModel.call("add", a=2, b=3), "Five."])
    assert solve(mode, nc.ReActAgent(tools=[add], model=nc.ChatModel("outer", provider=inner)), "?").text == "Five."


def test_a_provider_of_the_wrong_shape_is_named():
    class Wrong:
        def complete(self, request):
            return "text"

    with pytest.raises(nc.InputError, match="must return Reply"):
        nc.get_API_Response("?", model=Wrong())
    with pytest.raises(nc.InputError, match=r"complete\(request\)"):
        nc.ChatModel("mine", provider=Wrong)


@every_mode
@pytest.mark.parametrize("outage", [error(503, "Down."), error(429, "Later.", **{"retry-after-ms": "60000"})])
def test_a_fallback_answers_while_the_model_is_down_and_says_so(server, mode, outage):
    server.default = lambda body: outage if body["model"] == "main" else "Spare here."
    model = nc.ChatModel("main", fallback="spare", api_key="same")
    reply = complete(mode, model, "?", seed=3)
    assert (reply.text, reply.model) == ("Spare here.", "spare")
    assert "main failed" in reply.notices[0]
    assert (server.requests[-1]["seed"], server.headers[-1]["authorization"]) == (3, "Bearer same")
    server.default = "Back."
    assert model.complete("?").model == "main"


@pytest.mark.parametrize(
    "reply",
    [
        error(400, "Bad temperature."),
        error(401, "Bad key."),
        error(400, "Too long.", {"code": "context_length_exceeded"}),
        {"content": "No", "finish_reason": "content_filter"},
        events(delta(content="Half"), done=False),
    ],
)
def test_no_fallback_for_the_callers_fault_or_after_text_was_shown(server, reply):
    server.reply(reply)
    with pytest.raises(nc.ModelError):
        complete("stream", nc.ChatModel(fallback=FakeModel()), "?")


def test_when_both_are_down_the_error_gives_both_causes():
    model = FakeModel([ConnectionError("First.")], fallback=FakeModel([nc.ModelError("Second.")]))
    with pytest.raises(nc.ModelError, match=r"Second.*First"):
        model.complete("?")


def test_a_recorded_fallback_reply_is_used_only_in_replay_or_while_the_model_is_down(server, tmp_path):
    server.reply(error(503, "Down."), error(503, "Down."), "Back.")
    model = nc.ChatModel("main", cache=tmp_path, max_retries=0, fallback=FakeModel(["Spare."]))
    replay = nc.ChatModel("main", cache=tmp_path, replay=True)
    replies = [each.complete("?") for each in (model, replay, model, model)]
    assert [(reply.model, reply.cached) for reply in replies] == [
        ("fake", False),
        ("fake", True),
        ("fake", True),
        ("main", False),
    ]


def test_calls_with_missing_or_repeated_ids_get_their_own():
    calls = [nc.ToolCall(call_id, "add") for call_id in ("a", "a", "", "")]
    ids = [call.id for call in FakeModel([nc.Reply(nc.Message("assistant", "", calls))]).complete("?").tool_calls]
    assert ids[0] == "a"
    assert len(set(filter(None, ids))) == 4


def test_the_fallback_answers_when_anthropic_reports_no_credit_as_a_bad_request(server):
    server.reply(error(400, "Your credit balance is too low to access the Anthropic API."))
    assert nc.ChatModel(fallback=FakeModel(["Five."])).complete("?").text == "Five."


def test_a_model_named_for_one_call_does_not_replace_the_fallback(server):
    server.reply(error(503, "Down."), "Five.")
    nc.ChatModel("main", fallback="backup", max_retries=0).complete("?", model="other")
    assert [request["model"] for request in server.requests] == ["other", "backup"]
