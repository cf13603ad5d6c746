import pickle
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import httpx2
import pytest

import nanochain as nc
from nanochain.models.cache import todays_date
from nanochain.testing import FakeModel
from tests.support.modes import MODES, solve
from tests.support.openai_server import OpenAIServer, call, error

FORMATS = Path(__file__).parents[1] / "fixtures" / "formats"


def add(a: int, b: int):
    return a + b


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("first", [call("add", a=2, b=3), 'Action: add\nAction Input: {"a": 2, "b": 3}'])
def test_a_whole_run_replays_with_no_server_or_key(server, tmp_path, monkeypatch, mode, first):
    path = tmp_path / "new" / "replies"
    server.reply(first, "Five.")
    nc.ReActAgent(tools=[add], model=nc.ChatModel(cache=path, api_key="sk-SECRET")).run("2+3?")
    monkeypatch.delenv("OPENAI_BASE_URL")
    calls = []
    agent = nc.ReActAgent(tools=[add], model=nc.ChatModel(cache=path, replay=True, on_call=calls.append))
    assert solve(mode, agent, "2+3?").text == "Five."
    assert [each.cached for each in calls] == [True, True]
    with pytest.raises(nc.ModelError, match="no reply to this request"):
        solve(mode, agent, "2+4?")
    assert b"SECRET" not in path.read_bytes()


def test_settings_are_part_of_the_key_and_failures_are_not_recorded(server, tmp_path):
    server.reply("", "a", "b")
    with pytest.raises(nc.ModelError):
        nc.ChatModel(cache=tmp_path, seed=1).complete("Hi.")
    assert [nc.ChatModel(cache=tmp_path, seed=seed).complete("Hi.").text for seed in (1, 2, 1)] == ["a", "b", "a"]


def test_format_1_opens_and_a_newer_or_foreign_file_is_refused(tmp_path):
    path = shutil.copy(FORMATS / "reply-cache-1.sqlite", tmp_path)
    model = nc.ChatModel("recorded", cache=path, replay=True)
    assert model.complete("Capital of France?").text == "Paris."
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(nc.StoreError, match="newer"):
        nc.ChatModel(cache=path, replay=True).complete("Hi.")
    Path(path).write_text("These are someone's notes. " * 10)
    with pytest.raises(nc.StoreError, match="another path"):
        nc.ChatModel(cache=path, replay=True).complete("Hi.")


def test_a_run_that_fell_back_to_text_replays(server, tmp_path):
    server.reply(error(400, "tiny does not support tools"), "Final Answer: Five.")
    for replay in (False, True):
        assert nc.ReActAgent(tools=[add], model=nc.ChatModel(cache=tmp_path, replay=replay)).run("?") == "Five."


@pytest.mark.parametrize("through_agent", [False, True])
def test_a_rerun_after_invalid_output_asks_again(server, tmp_path, through_agent):
    server.reply("No.", "No.", "No.", "5")
    model = nc.ChatModel(cache=tmp_path)
    ask = nc.ReActAgent(model=model).solve if through_agent else model.complete
    with pytest.raises(nc.ModelError):
        ask("?", output=int)
    assert ask("?", output=int).parsed == 5


def test_servers_that_share_a_file_keep_their_own_replies(server, tmp_path):
    with OpenAIServer() as other:
        server.reply("Mine.", "Only mine.")
        other.reply("Theirs.")
        mine, theirs = (nc.ChatModel(base_url=each.url, cache=tmp_path) for each in (server, other))
        assert [model.complete("?").text for model in (mine, theirs, mine, theirs)] == ["Mine.", "Theirs."] * 2
        mine.complete("And?")
        with pytest.raises(nc.ModelError, match="no reply"):
            nc.ChatModel(base_url=other.url, cache=tmp_path, replay=True).complete("And?")


def test_a_provider_that_names_another_model_is_asked_once(tmp_path):
    reply = nc.Reply(nc.Message("assistant", "Hi."), model="tiny-2025")
    model = FakeModel([reply], name="tiny", cache=tmp_path)
    assert [model.complete("?").model for _ in range(2)] == ["tiny-2025"] * 2


def test_a_fallback_of_the_same_name_does_not_answer_for_the_model_once_it_is_back(tmp_path):
    model = FakeModel([nc.ModelError("Down."), "Mine."], cache=tmp_path, fallback=FakeModel(["The fallback's."]))
    assert [model.complete("?").text for _ in range(3)] == ["The fallback's.", "Mine.", "Mine."]


def test_a_model_that_has_used_its_cache_can_go_to_another_process(server, tmp_path):
    server.reply("Hi.")
    model = nc.ChatModel(cache=tmp_path)
    model.complete("?")
    assert pickle.loads(pickle.dumps(model)).complete("?").cached


def test_a_query_tells_servers_apart_unless_it_is_a_key(server, tmp_path):
    server.reply("East.", "West.")
    queries = [{"region": "east", "key": "old"}, {"region": "west", "key": "old"}, {"region": "east", "key": "new"}]
    replies = [nc.ChatModel(cache=tmp_path, extra_query=query).complete("?").text for query in queries]
    assert replies == ["East.", "West.", "East."]


def test_a_recording_from_1_0_replays_though_its_tool_is_now_offered_in_another_form(tmp_path):
    def move(to: tuple[float, float]):
        """Move."""

    path = shutil.copy(FORMATS / "reply-cache-1-tuple.sqlite", tmp_path)
    assert nc.ChatModel("recorded", cache=path, replay=True).complete("Stay.", tools=[move]).text == "Staying."


def test_a_file_that_is_upgraded_while_it_is_open_is_refused(tmp_path):
    model = FakeModel(["One.", "Two."], cache=tmp_path / "replies.sqlite")
    model.complete("First?")
    with closing(sqlite3.connect(tmp_path / "replies.sqlite")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(nc.StoreError, match="newer"):
        model.complete("Second?")


@pytest.mark.parametrize("header", ["X-Route", "X-Api-Key"])
def test_models_that_differ_only_in_their_headers_keep_their_own_replies(server, tmp_path, header):
    server.reply("East.", "West.", "None.")
    choices = [{header: "east-1234"}, {header: "west-1234"}, {}]
    for replay in (False, False, True):
        models = [nc.ChatModel(cache=tmp_path, extra_headers=each, replay=replay) for each in choices]
        assert [model.complete("?").text for model in models] == ["East.", "West.", "None."]
    for replay in (True, False):
        with pytest.raises(nc.ModelError, match=r"no reply"):
            nc.ChatModel(cache=tmp_path, extra_headers={header: "north-1234"}, replay=replay).complete("?")


def test_a_clients_headers_count_too(server, tmp_path):
    server.reply("East.", "West.")
    for region in ("East.", "West.", "East."):
        with httpx2.Client(headers={"X-Route": region}) as client:
            assert nc.ChatModel(cache=tmp_path, http_client=client).complete("?").text == region


def test_a_replay_needs_no_header_that_holds_a_key(server, tmp_path):
    server.reply("Hi.")
    nc.ChatModel(cache=tmp_path, extra_headers={"api-key": "SECRET-1234"}).complete("?")
    assert nc.ChatModel(cache=tmp_path, replay=True, extra_headers={"api-key": ""}).complete("?").text == "Hi."


class Logged:
    def __init__(self, inner):
        self.inner = inner

    def complete(self, request):
        return self.inner.complete(request)


class Pool:
    __slots__ = ["_members"]

    def __init__(self, inner):
        self._members = [inner]

    def complete(self, request):
        return self._members[0].complete(request)


class Named:
    def __init__(self, model):
        self._deployment = model

    def complete(self, request):
        return nc.Reply(nc.Message("assistant", self._deployment))


@pytest.mark.parametrize("wrap", [lambda model: model, Logged, Pool, lambda model: Logged(Logged(model))])
def test_models_that_differ_only_in_what_they_wrap_keep_their_own_replies(server, tmp_path, wrap):
    with OpenAIServer() as other:
        server.reply("0", "1", "2", "3")
        other.reply("4")
        options = [{}, {"name": "b"}, {"seed": 1}, {"extra_headers": {"X-Route": "b"}}, {"base_url": other.url}]
        inner = [*(nc.ChatModel(**each) for each in options), Named("5"), Named("6")]
        for replay in (False, True):
            models = [nc.ChatModel("outer", provider=wrap(each), cache=tmp_path, replay=replay) for each in inner]
            assert [model.complete("?").text for model in models] == list("0123456")


def test_replies_recorded_before_headers_and_wrapped_models_counted_replay_but_are_not_shared_live(tmp_path):
    def answer(request):
        return httpx2.Response(200, json={"choices": [{"message": {"content": request.headers["x-route"]}}]})

    def texts(route, **options):
        options["cache"] = tmp_path / "replies.sqlite"
        with httpx2.Client(transport=httpx2.MockTransport(answer)) as client:
            server = {"base_url": "http://127.0.0.1:9/v1", "http_client": client}
            routed = nc.ChatModel("recorded", extra_headers={"X-Route": route}, **server, **options)
            wrapping = nc.ChatModel("outer", provider=FakeModel([route], name=route), **options)
            return [model.complete("?").text for model in (routed, wrapping)]

    shutil.copy(FORMATS / "reply-cache-1-routed.sqlite", tmp_path / "replies.sqlite")
    assert texts("east", replay=True) == ["Routed.", "Wrapped."]
    assert [texts("west"), texts("east"), texts("west", replay=True)] == [["west"] * 2, ["east"] * 2, ["west"] * 2]


def test_a_prompt_with_the_date_replays_on_another_day_and_is_otherwise_asked_again(tmp_path):
    today, other_day = f"{todays_date()} Any mail?", "Today is Monday, 2001-01-01. Any mail?"
    model = FakeModel(["Today's.", "Another day's."], cache=tmp_path)
    replay = FakeModel(cache=tmp_path, replay=True)
    model.complete(today)
    assert replay.complete(other_day).text == "Today's."
    assert model.complete(other_day).text == "Another day's."
    assert [each.complete(today).text for each in (model, replay)] == ["Today's."] * 2


@pytest.mark.parametrize("fault", ["no folder", "full disk"])
def test_a_cache_that_cannot_be_written_costs_no_reply(tmp_path, fault):
    path = tmp_path / "folder" / "replies.sqlite"
    if fault == "no folder":
        path.parent.write_text("A file.")
    else:
        FakeModel(["First."], cache=path).complete("First?")
        with closing(sqlite3.connect(path)) as database:
            database.execute("CREATE TRIGGER full BEFORE INSERT ON replies BEGIN SELECT RAISE(FAIL, 'full'); END")
    with pytest.warns(nc.NanochainWarning, match="not being cached") as caught:
        results = FakeModel(list("abc"), cache=path).map(list("ABC"))
    assert ([reply.text for reply in results], len(caught)) == (list("abc"), 1)


def test_a_cache_that_is_damaged_during_a_map_costs_no_earlier_reply(tmp_path):
    def damage(request):
        (tmp_path / "replies.sqlite").write_text("Not a database. " * 100)
        return "b"

    with pytest.warns(nc.NanochainWarning):
        results = FakeModel(["a", damage], cache=tmp_path).map(list("ABC"))
    assert (results[0].text, results[1].text, results.failed) == ("a", "b", [2])
