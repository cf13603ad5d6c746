import asyncio
import html
import logging
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pytest
import yaml
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from nanochain import NanochainError
from nanochain.quests import (
    ArbitraryAgentAction,
    Message,
    MessageAgentAction,
    PathResult,
    Quest,
    SlackMessager,
    SqliteDatastore,
    slack_api,
)
from nanochain.quests.quest import ENDED, FAILED
from nanochain.quests.slack import HINT, MAX_WAITING_MESSAGES, as_typed, sections
from tests.quests.fake_slack import APP_TOKEN, BOT_TOKEN, CHANNEL, FakeSlack, until
from tests.quests.helpers import LiveStore, in_a_loop, new_player, script

SECONDS_PER_POST = slack_api.SECONDS_PER_POST


@pytest.fixture(autouse=True)
def unpaced(monkeypatch):
    monkeypatch.setattr(slack_api, "SECONDS_PER_POST", 0)
    monkeypatch.setattr(slack_api, "FIRST_RETRY_SECONDS", 0)


def messager_for(**changes):
    options = {
        "bot_token": BOT_TOKEN,
        "app_token": APP_TOKEN,
        "start_path": "echo",
        "datastore": LiveStore(),
        "active_channel": CHANNEL,
        "reset_user_command": "/reset",
        "admins": ["UADMIN"],
    }
    return SlackMessager(**options | changes)


@asynccontextmanager
async def playing(store=None, **changes):
    """A running quest that echoes each player. Its turns wait while `slack.gate` is closed."""

    async def echo(path, player, player_actions):
        await slack.gate.wait()
        text = player_actions[0].data["message"] if player_actions else f"Hello, {player.name}"
        if "boom" in text:
            raise RuntimeError("secret")
        message = Message(text, player.interaction_id, "https://icons.example/echo.png", "Echo")
        return PathResult(messages=[message], remove_this_player=text == "bye")

    slack, store = FakeSlack(), store or SqliteDatastore(":memory:")
    slack.gate = asyncio.Event()
    slack.gate.set()
    async with slack.server:
        messager = messager_for(datastore=store, base_url=slack.url, **changes)
        slack.store, slack.idle = store, lambda: until(lambda: not messager._tasks)
        paths = [script("unused", MessageAgentAction("wrong start")), script("echo", ArbitraryAgentAction(echo))]
        running = asyncio.create_task(Quest("Echo", paths, messager, store).run())
        try:
            await until(lambda: slack.sockets or running.done())
            yield slack
        finally:
            running.cancel()
            with suppress(asyncio.CancelledError):
                await running


def rate_limited(seconds):
    return web.json_response({"ok": False, "error": "ratelimited"}, status=429, headers={"Retry-After": seconds})


@in_a_loop
async def test_links_and_addresses_reach_the_quest_as_they_were_typed():
    typed = {
        "<mailto:ann@example.com|ann@example.com>": "ann@example.com",
        "<mailto:ann@example.com>": "ann@example.com",
        "see <http://example.com|example.com>.": "see example.com.",
        "<https://example.com/?a=1&amp;b=2> <https://example.org>": "https://example.com/?a=1&b=2 https://example.org",
        "<https://example.com/a|my page>": "my page (https://example.com/a)",
        "<tel:5550100|(555) 0100>": "(555) 0100",
        "<#C1|general> <!here> <!subteam^S1|@design> <@U2>": "#general @here @design <@U2>",
        "&lt;https://example.com|a&gt; &amp;lt; &copy;": "<https://example.com|a> &lt; &copy;",
    }
    async with playing() as slack:
        thread = await slack.write("U1", "<@UBOT> play")
        for markup in typed:
            await slack.write("U1", markup, thread)
        await slack.idle()
    assert [html.unescape(post["text"]) for post in slack.calls["chat.postMessage"][1:]] == list(typed.values())


@in_a_loop
async def test_a_game_runs_in_its_thread_from_mention_to_end(monkeypatch, caplog):
    monkeypatch.setenv("SLACK_BOT_TOKEN", BOT_TOKEN)
    async with playing() as slack:
        thread = await slack.write("U1", "<@UBOT> play")
        reply = await slack.write("U1", "<@UBOT> hello", thread)
        await slack.idle()
        player = await slack.store.get_player_by_id("U1")
        assert (player.name, player.interaction_id, player.current_path) == ("name of U1", thread, "echo")
        assert player.messager_state["last_processed_message"] == reply
        await slack.write("U1", "bye", thread, subtype="thread_broadcast")
        await slack.write("U1", "anyone?", thread)
        await slack.idle()
    assert slack.texts(thread) == ["Hello, name of U1", "hello", "bye"]
    assert [HINT in post["blocks"] for post in slack.posts] == [True, True, False]
    assert {(post["channel"], post["username"], post["icon_url"]) for post in slack.posts} == {
        (CHANNEL, "Echo", "https://icons.example/echo.png")
    }
    assert slack.reactions(thread) == slack.reactions(reply) == {"white_check_mark"}
    assert not slack.whispers and not caplog.records
    assert logging.getLogger("nanochain.quests").isEnabledFor(logging.WARNING)


@pytest.mark.parametrize(("workspace", "home"), [(None, "team.example"), ("club", "club.slack.com")])
@in_a_loop
async def test_people_in_the_wrong_place_are_told_privately_and_noise_is_ignored(workspace, home):
    async with playing(workspace_name=workspace) as slack:
        thread = await slack.write("U1", "<@UBOT>")
        await slack.idle()
        await slack.write("U1", "<@UBOT> again")
        await slack.write("U2", "me too", thread)
        await slack.write("U3", "<@UBOT>", channel="C2")
        await slack.write("U4", "<@UBOT>", "1600000000.000001")
        await slack.write("U1", "unknown thread", "1600000000.000001")
        await slack.write("U1", "same ts, other channel", thread, channel="C2")
        await slack.write("U1", "edited", thread, subtype="message_changed")
        await slack.write("U1", "", thread, subtype="file_share")
        await slack.write("UBOT", "own", thread, bot_id="B1")
        await slack.write("UOTHER", "another bot", thread, bot_id="B2")
        await slack.idle()
    told = {each["user"]: each["text"] for each in slack.whispers}
    assert (len(slack.whispers), len(slack.posts)) == (4, 1)
    assert f"https://{home}/archives/C1/p{thread.replace('.', '')}" in told["U1"]
    assert "someone else's" in told["U2"]
    assert "<#C1>" in told["U3"] and "<#C1>" in told["U4"]


@in_a_loop
async def test_events_are_acknowledged_at_once_and_played_once_in_order_even_after_a_restart():
    async with playing() as slack:
        slack.gate.clear()
        thread = await slack.write("U1", "<@UBOT>")
        replies = {word: await slack.write("U1", word, thread) for word in ("one", "two", "three")}
        await slack.write("U1", "<@UBOT>", ts=thread)
        await slack.write("U1", "two", thread, ts=replies["two"])
        await until(lambda: slack.reactions(thread) == {"eyes"})
        slack.gate.set()
        await slack.idle()
    assert slack.texts(thread)[1:] == ["one", "two", "three"]
    async with playing(slack.store, active_channel="C9") as restarted:
        await restarted.write("U1", "two", thread, ts=replies["two"])
        await restarted.write("U1", "four", thread, ts="1800000000.000001")
        await restarted.idle()
    assert [(post["channel"], post["text"]) for post in restarted.posts] == [(CHANNEL, "four")]


@pytest.mark.parametrize("open_store", [LiveStore, lambda: SqliteDatastore(":memory:")])
@in_a_loop
async def test_messages_that_were_waiting_at_a_stop_are_played_once_at_the_next_start(open_store):
    async with playing(open_store()) as slack:
        thread = await slack.write("U1", "<@UBOT>")
        await slack.idle()
        slack.gate.clear()
        running = [await slack.write("U1", word, thread) for word in ("one", "two", "three")][:1]
        running.append(await slack.write("U2", "<@UBOT>"))
        await until(lambda: all(map(slack.reactions, running)))
    for expected in [(["one", "two", "three"], ["Hello, name of U2"]), ([], [])]:
        async with playing(slack.store) as restarted:
            await restarted.write("U3", "Once this is acknowledged, the start is over.")
            await restarted.idle()
        assert (restarted.texts(thread), restarted.texts(running[1])) == expected
    assert await slack.store.get_player_by_id(f"nanochain:waiting_in_{CHANNEL}") is None


@in_a_loop
async def test_play_goes_on_over_a_new_socket_and_past_longchains_busy_mark():
    async with playing() as slack:
        busy = {"channel": CHANNEL, "last_unprocessed_message": "1.2", "last_processed_message": "1.1"}
        await slack.store.save_player(new_player("U1", "echo", messager_state=busy))
        await slack.sockets[0].send_json({"type": "disconnect", "reason": "refresh_requested"})
        await until(lambda: len(slack.sockets) == 2)
        await slack.write("U1", "hello", "thread-U1")
        await slack.idle()
    assert slack.texts("thread-U1") == ["hello"]


@in_a_loop
async def test_text_cannot_mention_anyone_and_long_text_is_split():
    async with playing() as slack:
        thread = await slack.write("U1", "<@UBOT>")
        await slack.write("U1", "<!channel> &lt;!here&gt; <@U2> @everyone &amp;lt;", thread)
        await slack.write("U1", "tea &amp; cake " * 700, thread)
        await slack.idle()
    mention, *long = slack.posts[1:]
    safe = "@channel &lt;!here&gt; &lt;@U2&gt; @everyone &amp;lt;"
    assert mention["blocks"][0]["text"] == {"type": "mrkdwn", "text": safe, "verbatim": True}
    assert (mention["text"], mention["link_names"], mention["unfurl_links"]) == (safe, False, False)
    assert "".join(post["text"] for post in long) == ("tea &amp; cake " * 700).strip()
    assert [HINT in post["blocks"] for post in long] == [False, False, False, True]


@given(
    st.lists(
        st.tuples(st.sampled_from(["&", "<a>", "word ", "x", "😀", "\n", "&lt;"]), st.integers(1, 3100)), max_size=6
    )
)
def test_sections_fit_and_lose_nothing(runs):
    text = "".join(piece * times for piece, times in runs)
    pieces = list(sections(text))
    assert all(piece.strip() and len(piece.encode("utf-16-le")) <= 6000 and "<" not in piece for piece in pieces)
    assert "".join("".join(map(as_typed, pieces)).split()) == "".join(text.split())


@in_a_loop
async def test_a_failed_turn_shows_no_cause_and_failed_extras_stop_nothing():
    async with playing() as slack:
        slack.refusals["users.info"].append("missing_scope")
        slack.refusals["reactions.add"].extend(["invalid_name"] * 2)
        thread = await slack.write("U1", "<@UBOT>")
        await slack.idle()
        failure = await slack.write("U1", "boom", thread)
        await slack.write("U1", "again", thread)
        unlucky = await slack.write("Uboom", "<@UBOT>")
        await slack.idle()
    assert slack.texts(thread) == ["Hello, U1", FAILED, "again"]
    assert slack.reactions(failure) == slack.reactions(unlucky) == {"x"}
    assert "did not start" in slack.whispers[0]["text"]
    assert "secret" not in str(slack.calls)


@in_a_loop
async def test_only_an_admin_resets_and_a_running_turn_does_not_undo_it():
    async with playing() as slack:
        thread = await slack.write("U1", "<@UBOT>")
        await slack.idle()
        assert "admins" in await slack.command("U1", "/reset", "<@U1|one>")
        assert "@someone" in await slack.command("UADMIN", "/reset", "one")
        assert await slack.store.get_player_by_id("U1")
        slack.gate.clear()
        running = [await slack.write("U1", "slow", thread), await slack.write("U2", "<@UBOT>")]
        await until(lambda: all(map(slack.reactions, running)))
        for user in ("U1", "U2"):
            assert "has been reset" in await slack.command("UADMIN", "/reset", f"<@{user}|name>")
        slack.gate.set()
        await slack.idle()
        assert [await slack.store.get_player_by_id(user) for user in ("U1", "U2")] == [None, None]
    assert slack.texts(thread)[1:] == [ENDED]


@pytest.mark.limit
@in_a_loop
async def test_a_flood_from_one_player_is_refused_with_a_notice():
    async with playing() as slack:
        slack.gate.clear()
        thread = await slack.write("U1", "<@UBOT>")
        sent = [await slack.write("U1", "hi", thread) for _ in range(MAX_WAITING_MESSAGES)]
        await until(lambda: slack.whispers and slack.reactions(sent[-1]))
    assert slack.reactions(sent[-1]) == {"no_entry_sign"}
    assert ["too many" in each["text"] for each in slack.whispers] == [True]


@pytest.fixture
def clock(monkeypatch):
    """Time for `slack_api` alone, which passes only in its own sleeps."""

    class Clock:
        now = 0.0

        async def sleep(self, seconds):
            self.now += seconds

    clock = Clock()
    monkeypatch.setattr(slack_api, "asyncio", clock)
    monkeypatch.setattr(slack_api, "monotonic", lambda: clock.now)
    return clock


@in_a_loop
async def test_posts_are_paced_and_wait_as_long_as_slack_asks(clock, monkeypatch):
    monkeypatch.setattr(slack_api, "SECONDS_PER_POST", SECONDS_PER_POST)
    slack = FakeSlack()
    async with slack.server:
        messager = messager_for(base_url=slack.url)
        await messager.send_messages([Message(str(number), "1.1") for number in range(15)], True)
        assert clock.now == 5
        slack.refusals["chat.postMessage"].extend([rate_limited("30"), web.Response(status=503)])
        await messager.send_messages([Message("15", "1.1")], True)
        assert clock.now == 36
        assert slack.texts("1.1") == [str(number) for number in range(16)]
        slack.refusals["chat.postMessage"].extend(rate_limited("1") for _ in range(10))
        with pytest.raises(NanochainError, match="ratelimited"):
            await messager.send_messages([Message("lost", "1.1")], True)


@pytest.mark.parametrize("kind", ["text/html", "application/json"])
@in_a_loop
async def test_a_post_whose_reply_was_lost_is_not_repeated(kind):
    slack = FakeSlack()
    async with slack.server:
        slack.lost_replies.extend([None, None, web.Response(status=502, text="{}", content_type=kind)])
        slack.refusals["conversations.replies"].append(web.Response(status=503))
        await messager_for(base_url=slack.url).send_messages([Message(text, "1.1") for text in "aaab"], True)
    assert slack.texts("1.1") == list("aaab")


@pytest.mark.parametrize("restarted", [False, True])
@in_a_loop
async def test_a_turn_that_was_half_sent_goes_on_where_it_stopped(restarted, caplog):
    def quest():
        messager = messager_for(datastore=store, base_url=slack.url)
        return Quest("Test", [script("echo", *map(MessageAgentAction, ["a", "a", "b" * 3001]))], messager, store)

    slack, store = FakeSlack(), SqliteDatastore(":memory:")
    async with slack.server:
        slack.refusals["chat.postMessage"].extend([None, None, None, "not_in_channel"])
        sender = quest()
        with pytest.raises(NanochainError, match="not_in_channel"):
            await sender.start_interaction(new_player())
        if restarted:
            sender = quest()
        else:  # A process remembers its own posts, even if it may not read the thread.
            slack.refusals["conversations.replies"].append("missing_scope")
        await sender.send_pending()
    assert slack.texts("thread-one") == ["a", "a", "b" * 3000, "b"]
    assert ("missing_scope" in caplog.text) is not restarted


@in_a_loop
async def test_reactions_are_skipped_while_slack_limits_them():
    async with playing() as slack:
        slack.refusals["reactions.add"].append(rate_limited("600"))
        thread = await slack.write("U1", "<@UBOT>")
        await slack.write("U1", "hello", thread)
        await slack.idle()
    assert (slack.texts(thread)[1:], slack.calls["reactions.add"]) == (["hello"], [])


@pytest.mark.parametrize("token", ["bot_token", "app_token"])
@in_a_loop
async def test_a_bad_token_stops_the_start(token):
    with pytest.raises(NanochainError, match=r"invalid_auth\. Check bot_token") as raised:
        async with playing(**{token: "wrong-token"}):
            pass
    assert "wrong-token" not in str(raised.value)


@in_a_loop
async def test_an_unreachable_slack_is_named():
    slack = FakeSlack()
    async with slack.server:
        messager = messager_for(base_url=slack.url)
    with pytest.raises(NanochainError, match="Cannot reach Slack"):
        await messager.send_messages([Message("hello", "1.1")], True)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"app_token": ""}, "app_token"),
        ({"active_channel": "#games"}, "channel's id"),
        ({"admins": "U1,U2"}, "list"),
        ({"start_path": "missing"}, "start_path is 'missing'"),
        ({"start_path": "waits"}, "opens the quest"),
    ],
)
def test_a_mistake_is_reported_when_the_quest_is_built(changes, complaint):
    with pytest.raises(ValueError, match=complaint):
        Quest("Test", [script("echo"), script("waits", auto=False)], messager_for(**changes), LiveStore())


def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.delitem(sys.modules, "nanochain.quests.slack_api")
    monkeypatch.setitem(sys.modules, "slack_bolt.async_app", None)
    with pytest.raises(NanochainError, match="'slack' extra"):
        messager_for()


def test_the_manifest_asks_for_what_the_messager_needs():
    manifest = yaml.safe_load((Path(__file__).parents[2] / "examples" / "slack-manifest.yaml").read_text())
    assert manifest["settings"]["socket_mode_enabled"]
    assert manifest["settings"]["event_subscriptions"]["bot_events"] == ["app_mention", "message.channels"]
    assert manifest["features"]["slash_commands"][0]["should_escape"]
    assert {"chat:write.customize", "reactions:write", "users:read"} < set(manifest["oauth_config"]["scopes"]["bot"])
