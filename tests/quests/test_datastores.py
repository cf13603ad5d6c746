import asyncio
import json
import shutil
import sqlite3
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from unittest.mock import Mock

import pytest

from nanochain import InputError, StoreError
from nanochain.quests import JsonFileDatastore, SqliteDatastore, json_datastore
from tests.quests.endless_game import whole_after_a_kill
from tests.quests.helpers import in_a_loop, new_player, quest_of, script

FORMATS = Path(__file__).parents[1] / "fixtures" / "formats"
RECORD = asdict(new_player(path="a"))


@in_a_loop
async def test_players_are_saved_found_replaced_and_removed(store_class, tmp_path):
    store = store_class(tmp_path / "new" / "folder" / "players")
    other = store_class(store.path)
    player = new_player(plugin_state={"text": "naïve\n\x00\ud83d"})
    await store.save_player(player)
    assert await other.get_player_by_id("one") == await other.get_player_by_interaction_id("thread-one") == player
    (await store.get_player_by_id("one")).plugin_state.clear()
    assert await store.get_player_by_id("one") == player
    player.interaction_id = "moved"
    await other.save_player(player)
    assert await store.get_player_by_interaction_id("thread-one") is None
    assert await store.get_player_by_interaction_id("moved") == player
    await store.remove_player("one")
    await store.remove_player("nobody")
    assert await other.get_player_by_id("one") is None


def test_a_bare_file_name_stays_put_and_serves_one_event_loop_after_another(store_class, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = store_class("players")
    monkeypatch.chdir(tmp_path.parent)
    asyncio.run(store.save_player(new_player()))
    assert asyncio.run(store_class(tmp_path / "players").get_player_by_id("one")) == new_player()


@in_a_loop
async def test_a_bad_value_harms_no_one_else(store_class, tmp_path):
    store = store_class(tmp_path / "players")
    await store.save_player(new_player("bad"))
    outcomes = await asyncio.gather(
        *(store.save_player(new_player(f"p{number}")) for number in range(20)),
        store.save_player(new_player("bad", plugin_state={"lock": object()})),
        return_exceptions=True,
    )
    assert [outcome is None for outcome in outcomes] == [True] * 20 + [False]
    assert isinstance(outcomes[20], InputError)
    for name in ("bad", "p0", "p19"):
        assert await store_class(store.path).get_player_by_id(name) == new_player(name)


@in_a_loop
async def test_two_stores_on_one_file_lose_nothing(store_class, tmp_path):
    stores = [store_class(tmp_path / "players") for _ in range(2)]

    async def fill(side):
        for number in range(15):
            await stores[side].save_player(new_player(f"{side}-{number}"))

    await asyncio.gather(fill(0), fill(1))
    assert all([await stores[0].get_player_by_id(f"{side}-{n}") for side in (0, 1) for n in range(15)])


def test_a_path_that_cannot_be_used_is_named(store_class, tmp_path):
    with pytest.raises(StoreError, match=tmp_path.name):
        store_class(tmp_path)


@in_a_loop
async def test_the_json_file_is_an_indented_array_of_the_seven_fields(tmp_path):
    store = JsonFileDatastore(tmp_path / "players.json")
    assert store.path.read_text() == "[]"
    players = [new_player("one", plugin_state={"a": ["b\nc"]}), new_player("two")]
    for player in players:
        await store.save_player(player)
    assert store.path.read_text() == json.dumps([asdict(player) for player in players], indent=4)


@in_a_loop
async def test_a_failure_to_replace_the_json_file_is_raised_and_changes_nothing(tmp_path, monkeypatch):
    store = JsonFileDatastore(tmp_path / "players.json")
    await store.save_player(new_player(path="old"))
    monkeypatch.setattr(json_datastore, "write_atomically", Mock(side_effect=StoreError("No space left")))
    with pytest.raises(StoreError, match="No space"):
        await store.save_player(new_player(path="new"))
    assert (await store.get_player_by_id("one")).current_path == "old"


@in_a_loop
async def test_the_json_file_may_be_edited_or_deleted_by_hand(tmp_path):
    store = JsonFileDatastore(tmp_path / "players.json")
    await store.save_player(new_player(path="old"))
    store.path.write_text(store.path.read_text().replace("old", "edited"))
    assert (await store.get_player_by_id("one")).current_path == "edited"
    store.path.unlink()
    assert await JsonFileDatastore(store.path).get_player_by_id("one") is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@in_a_loop
async def test_a_json_file_saved_by_an_editor_is_read(tmp_path, encoding):
    text = json.dumps([RECORD | {"name": "Zoë"}], indent=2, ensure_ascii=False)
    (tmp_path / "players.json").write_text(text, encoding, newline="\r\n")
    assert (await JsonFileDatastore(tmp_path / "players.json").get_player_by_id("one")).name == "Zoë"


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"", "empty"),
        (b"[{", "not valid JSON"),
        pytest.param(b"[" * 200_000, "not valid JSON", marks=pytest.mark.limit, id="deep"),
        (b'["caf\xe9"]', "encoding"),
        ({"one": RECORD}, "not an array"),
        ([RECORD, 7], "player 2, it is not an object"),
        ([{"id": "one"}], "lacks 'current_path'"),
        ([RECORD | {"score": 1}], "unknown field 'score'"),
        ([RECORD | {"path_states": []}], "'path_states' is not an object"),
        ([RECORD | {"id": None}], "'id' is not a string"),
        ([RECORD, RECORD], "earlier player"),
        ({"version": 2, "players": []}, "newer save format 2"),
    ],
)
def test_a_bad_json_file_is_explained_and_left_alone(tmp_path, content, complaint):
    content = content if isinstance(content, bytes) else json.dumps(content).encode()
    (tmp_path / "players.json").write_bytes(content)
    with pytest.raises((InputError, StoreError), match=rf"players\.json.*{complaint}"):
        JsonFileDatastore(tmp_path / "players.json")
    assert (tmp_path / "players.json").read_bytes() == content


@pytest.mark.parametrize(
    ("change", "complaint"), [("user_version = 99", "newer nanochain"), ("application_id = 0", "something else")]
)
def test_a_newer_or_foreign_database_is_refused(tmp_path, change, complaint):
    SqliteDatastore(tmp_path / "players.db").close()
    with closing(sqlite3.connect(tmp_path / "players.db")) as db:
        db.execute(f"PRAGMA {change}")
    with pytest.raises((InputError, StoreError), match=complaint):
        SqliteDatastore(tmp_path / "players.db")


@in_a_loop
async def test_a_database_in_memory_makes_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = SqliteDatastore(":memory:")
    await store.save_player(new_player())
    assert await store.get_player_by_id("one") == new_player()
    assert not list(tmp_path.iterdir())


@in_a_loop
async def test_format_1_still_opens(store_class, tmp_path):
    name = "quest-players-v1.json" if store_class is JsonFileDatastore else "quest-players-v1.db"
    player = await store_class(shutil.copy(FORMATS / name, tmp_path)).get_player_by_id("one")
    assert player.plugin_state == {"inventory": {"coin": 2, "oil": 1}}
    assert player.path_states["shop"]["messages"][2]["tool_calls"][0]["name"] == "sell_oil"


@in_a_loop
async def test_players_and_unsent_messages_in_tables_or_a_journal_are_taken_over(store_class, tmp_path):
    """Both fixtures have a removed player's last words unsent. The journal also has saves that its file lacks."""
    name = "quest-journalled.json" if store_class is JsonFileDatastore else "quest-players-v2.db"
    for file in FORMATS.glob(f"{name}*"):
        shutil.copy(file, tmp_path)
    quest = quest_of(script("a"), store=store_class(tmp_path / name))
    await quest.send_pending()
    assert sorted(message.text for batch in quest.messager.batches for message in batch) == ["bye", "hello"]
    store = store_class(tmp_path / name)
    assert (await store.get_player_by_interaction_id("thread-é")).plugin_state == {"heard": ["hello"]}
    assert await store.get_player_by_id("gone") is None
    assert not list(tmp_path.glob("*.journal*"))


@in_a_loop
async def test_a_killed_process_leaves_every_player_whole_and_nothing_told_is_lost(store_class, tmp_path):
    for delay in (0, 0.013, 0.047):
        assert await whole_after_a_kill(store_class, tmp_path / "players", 5, delay) == 5


@in_a_loop
async def test_a_key_that_json_would_turn_into_a_string_is_refused(store_class, tmp_path):
    store = store_class(tmp_path / "players")
    with pytest.raises(ValueError, match="the key 7 is not a string"):
        await store.save_player(new_player(plugin_state={"rooms": [{"visits": {7: 1}}]}))
    assert await store.get_player_by_id("one") is None
