"""What a caller is given: whole replies only, clean streams, typed results, usage and cost."""

import gzip
import json
import pickle

import httpx2
import pytest
from pydantic import BaseModel

import nanochain as nc
from nanochain.models.providers import endpoint
from nanochain.testing import FakeModel
from tests.support.modes import MODES, complete, solve
from tests.support.openai_server import Raw, call, delta, events

every_mode = pytest.mark.parametrize("mode", MODES)


class Item(BaseModel):
    name: str


@pytest.mark.parametrize("mode", ["sync", "astream"])
@pytest.mark.parametrize("reason", ["error", "abort", "model_length", "insufficient_system_resource", "new"])
def test_a_reply_that_ends_for_an_unknown_reason_is_neither_returned_nor_cached(server, tmp_path, mode, reason):
    server.reply({"content": "Half", "finish_reason": reason}, {"content": "Whole.", "finish_reason": "EOS"})
    model = nc.ChatModel(cache=tmp_path, max_tokens=50)
    with pytest.raises(nc.ModelError, match=reason) as raised:
        complete(mode, model, "?")
    assert raised.value.usage == nc.Usage(10, 5)
    reply = complete(mode, model, "?")
    assert (reply.text, reply.finish_reason) == ("Whole.", "stop")


@every_mode
def test_a_failed_try_at_typed_output_is_not_streamed(mode):
    shown = []
    assert complete(mode, FakeModel(["About 4", "42"]), "?", output=int, on_text=shown.append).parsed == 42
    assert shown == ["42"]


def test_reasoning_without_an_opening_tag_is_streamed_once_at_most(server):
    server.default = "Let me see, hmm.\n</think>\n\nIt is four, I believe."
    model = nc.ChatModel(max_tokens=50)
    first = model.stream("?")
    assert "".join(first) == server.default
    assert first.result.text == "It is four, I believe."
    assert "opening tag" in first.result.notices[0]
    pieces = list(nc.ChatModel().stream("?"))  # As `ask` makes one at each call.
    assert "".join(pieces) == "It is four, I believe."
    assert len(pieces) > 1
    server.reply("No thought.", {"content": "Let me see", "finish_reason": "length"})
    assert complete("stream", model, "?").text == "No thought."
    with pytest.raises(nc.ModelError, match="reasoning"):
        model.complete("?")


def test_one_stray_closing_tag_does_not_end_streaming_for_good(server):
    server.reply("As you asked:</think>\nDone.")
    server.default = "A plain answer, in pieces."
    model = nc.ChatModel()
    model.complete("Write a closing tag.")
    assert len(list(model.stream("?", model="another"))) > 1
    assert [len(list(model.stream("?"))) > 1 for _ in range(4)] == [False, False, False, True]


@every_mode
@pytest.mark.parametrize("kind", [KeyError, ConnectionError, nc.ContextOverflowError])
def test_an_error_in_on_text_is_the_callers_own(server, mode, kind):
    server.reply("Hello there.")
    mine, calls = kind("mine"), []

    def on_text(text):
        raise mine

    with pytest.raises(kind) as raised:
        complete(mode, nc.ChatModel(on_call=calls.append, fallback=FakeModel()), "?", on_text=on_text)
    assert raised.value is mine
    assert calls == []


@pytest.mark.parametrize("mode", ["stream", "astream"])
@pytest.mark.parametrize(
    "reply",
    [
        events(*[delta(content="x" * 400)] * 20),
        events(*[{}] * 60),
        events(delta(content="x" * 6000)),
        Raw({"choices": [{"message": {"content": "x" * 6000}}]}),
    ],
    ids=["text", "events", "one event", "not in events"],
)
def test_a_stream_past_the_limit_is_refused(server, monkeypatch, mode, reply):
    monkeypatch.setattr(endpoint, "MAX_REPLY_CHARACTERS", 5000)
    monkeypatch.setattr(endpoint, "MAX_STREAM_EVENTS", 50)
    server.reply(reply)
    with pytest.raises(nc.ModelError, match="passed the limit"):
        complete(mode, nc.ChatModel(), "?")


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (list[int], "Here are the numbers: [1, 2]", [1, 2]),
        (list[int], "They are [1, 2]. Anything else?", [1, 2]),
        (list[int], "```json\n[1, 2]", [1, 2]),
        (list[int], "As [3] says:\n```\n[1, 2]\n```\nSee [4].", [1, 2]),
        (list[int], "From page [3]:\n[1, 2]", [1, 2]),
        (list[str], 'It\'s "these": ["a]", "b\\"["]', ["a]", 'b"[']),
        (list[Item], 'Sure!\n[{"name": "a"}, {"name": "b"}]', [Item(name="a"), Item(name="b")]),
        (list[Item], 'Sure: {"value": [{"name": "a"}]}', [Item(name="a")]),
        (Item, 'With {braces} and [1], {"name": "```"}', Item(name="```")),
        (int, "It is:\n```json\n7", 7),
        (str, '"A [1] and {b}"', "A [1] and {b}"),
    ],
)
def test_a_value_is_found_among_words_and_fences(kind, text, value):
    assert FakeModel([text]).complete("?", output=kind).parsed == value


@pytest.mark.parametrize(
    "text", ["Either [1] or [2].", "None were found [1].", "Here: [[1, 2], [3", "See [1]. The list:\n[2, 3,", "None."]
)
def test_a_list_in_doubt_is_asked_for_again(text):
    assert FakeModel([text, "[9]"]).complete("?", output=list[int]).parsed == [9]


def test_a_json_schema_is_enforced():
    model = FakeModel(['{"n": "x"}', '{"n": 1}'])
    assert model.complete("?", output={"properties": {"n": {"type": "integer"}}}).parsed == {"n": 1}
    assert "n: 'x' is not of type" in model.requests[1].messages[-1].content


@pytest.mark.parametrize(
    ("api", "read", "written"), [("chat", "prompt", "completion"), ("responses", "input", "output")]
)
def test_usage_and_cost_and_a_free_replay(server, model_for, tmp_path, api, read, written):
    usage = {f"{read}_tokens": 1000, f"{read}_tokens_details": {"cached_tokens": 400}}
    usage |= {f"{written}_tokens": 100, f"{written}_tokens_details": {"reasoning_tokens": 60}}
    server.reply({"content": "Hi.", "usage": usage})
    model = model_for(api, "gpt-4o-mini", cache=tmp_path)
    fresh, replayed = model.complete("?"), model.complete("?")
    assert fresh.usage == replayed.usage == nc.Usage(1000, 100, cached_tokens=400, reasoning_tokens=60)
    cost = pickle.loads(pickle.dumps(fresh.usage + replayed.usage)).cost
    assert cost == pytest.approx((600 * 0.15 + 400 * 0.075 + 100 * 0.6) / 1e6)
    assert (fresh.cached, replayed.cached, replayed.usage.cost) == (False, True, 0)


@pytest.mark.parametrize(
    ("name", "served", "is_priced"),
    [
        *[(name, None, False) for name in ("mine", "deepseek-r1:8b", "deepseek-r1", "gpt-oss-120b", "mistral-nemo")],
        *[(None, served, False) for served in ("a.gguf", "local", "Qwen/Qwen3-8B")],
        ("gpt-4o", "gateway.gpt-latest", True),
        *[("prod", served, True) for served in ("gpt-4o", "o3", "gemini-2.5-flash")],
    ],
)
def test_only_a_known_hosted_model_has_a_cost(server, name, served, is_priced):
    server.reply(Raw({"model": served, "choices": [{"message": {"content": "Hi."}}], "usage": {"prompt_tokens": 9}}))
    usage = nc.ChatModel(name).complete("?").usage
    assert ((usage + nc.Usage(1, 1, cost=1)).cost is not None) == is_priced


@pytest.mark.parametrize("mode", MODES)
def test_an_unstreamed_reply_past_the_limit_is_refused(server, monkeypatch, mode):
    monkeypatch.setattr(endpoint, "MAX_REPLY_CHARACTERS", 5000)
    server.reply(Raw({"choices": [{"message": {"content": "x" * 6000}}]}), "Short.")
    with pytest.raises(nc.ModelError, match="passed the limit"):
        complete(mode, nc.ChatModel(), "?")
    assert complete(mode, nc.ChatModel(), "?").text == "Short."


@pytest.mark.parametrize("mode", ["sync", "stream"])
@pytest.mark.parametrize("text", ["<thought>Hm.</thought>Five.", "[THINK]Hm.[/THINK]\nFive."])
def test_reasoning_in_other_tags_is_left_out(server, mode, text):
    server.reply(text)
    assert complete(mode, nc.ChatModel(), "?").text == "Five."


def test_usages_add_up_with_sum():
    total = sum([nc.Usage(1, 2, cost=0.5), nc.Usage(3, 4, cost=0.25)])
    assert (total.total_tokens, total.cost) == (10, 0.75)


@every_mode
@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_half_a_character_does_not_cost_the_whole_reply(server, model_for, mode, api):
    whole = server.answer
    # The stand-in writes UTF-8, so the escape goes in afterwards.
    server.answer = lambda path, body: with_escape(whole(path, body))

    def with_escape(raw):
        if not isinstance(raw.body, bytes):
            raw.body = json.dumps(raw.body).encode()
        raw.body = raw.body.replace(b"~", rb"\ud83d")
        return raw

    server.reply("Good ~ day, caf\u00e9.")
    assert complete(mode, model_for(api), "?").text == "Good \ufffd day, caf\u00e9."


def test_a_character_that_is_split_between_events_or_cut_in_utf8_is_mended(server):
    split = events(delta(content="Hi <"), delta(content="> there <"), delta("stop"))
    split.body = split.body.replace(b"<", rb"\ud83d").replace(b">", rb"\ude00")
    server.reply(split, Raw(b'{"choices": [{"message": {"content": "caf\xc3"}}]}'))
    assert complete("stream", nc.ChatModel(), "?").text == "Hi \U0001f600 there \ufffd"
    assert nc.ChatModel().complete("?").text == "caf\ufffd"


@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("api", ["chat", "anthropic"])
@pytest.mark.parametrize("encoding", ["identity", "gzip"])
def test_only_the_start_of_an_errors_body_is_read(server, model_for, monkeypatch, mode, api, encoding):
    monkeypatch.setattr(endpoint, "MAX_ERROR_BYTES", 20)
    body = b"Too much went wrong. Unread."
    if encoding == "gzip":
        body = gzip.compress(body)
    server.reply(Raw(body, 502, {"content-encoding": encoding}, cut=True))  # Reading to its end would fail.
    with pytest.raises(nc.ModelError, match=r"answered 502: Too much went wrong\. The server") as raised:
        complete(mode, model_for(api, max_retries=0), "?")
    assert raised.value.status == 502


def test_a_callers_client_is_left_as_it_was(server):
    server.reply(Raw(b"It went wrong.", 500))
    with httpx2.Client() as client:
        with pytest.raises(nc.ModelError, match="went wrong"):
            nc.ChatModel(http_client=client, max_retries=0).complete("?")
        assert client.event_hooks == {"request": [], "response": []}


def test_a_printed_reply_cannot_control_the_terminal(capsys):
    reply = FakeModel(["\x1b]0;Owned\x07\x9b2JOne\n\ttwo\r"]).complete("?")
    print(reply)
    assert capsys.readouterr().out == "]0;Owned2JOne\n\ttwo\n"
    assert "\x1b" in reply.text


def test_a_servers_error_cannot_control_the_terminal(server):
    server.reply(Raw(b"\x1b[2JBad gateway", 502))
    with pytest.raises(nc.ModelError, match="Bad gateway") as raised:
        nc.ChatModel(max_retries=0).complete("?")
    assert "\x1b" not in str(raised.value)


@every_mode
@pytest.mark.parametrize("api", ["chat", "responses", "anthropic"])
def test_a_call_that_the_token_limit_may_have_shortened_is_never_run(server, model_for, mode, api):
    cancelled = []

    def cancel_orders(customer: str, only_ids: list[int] | None = None):
        cancelled.append(only_ids)

    calls = [call("cancel_orders", customer="a", only_ids=[1]), call("cancel_orders", customer="acme")]
    server.reply(*[{"tool_calls": calls, "finish_reason": "length"}] * 2)
    server.default = "Done."
    whole, cut = complete(mode, model_for(api, max_tokens=50), "?", tools=[cancel_orders]).tool_calls
    assert (whole.problem, cut.arguments, "cut off" in cut.problem) == (None, {}, True)
    solve(mode, nc.ReActAgent(tools=[cancel_orders], model=model_for(api)), "?")
    assert None not in cancelled


@pytest.mark.parametrize(
    ("reason", "options"),
    [("tool_calls", {"max_tokens": 5}), ("stop_sequence", {"max_tokens": 50}), ("length", {"max_tokens": 50})],
)
def test_a_cut_call_is_known_whatever_the_server_calls_it(server, reason, options):
    server.reply({"content": "So END", "tool_calls": [call("wipe", folder="a")], "finish_reason": reason})
    reply = nc.ChatModel().complete("?", stop="END", **options)
    assert reply.cut_off
    assert reply.tool_calls[0].problem
