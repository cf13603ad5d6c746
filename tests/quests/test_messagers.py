import asyncio
import io
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from nanochain import ModelError
from nanochain.quests import MessageAgentAction, Quest, ScriptedMessager, SqliteDatastore, TerminalMessager
from nanochain.quests.quest import FAILED
from nanochain.testing import FakeModel
from tests.quests.helpers import LiveStore, script
from tests.support.openai_server import call

EXAMPLE = Path(__file__).parents[2] / "examples" / "quest.py"
example_paths = runpy.run_path(str(EXAMPLE))["paths"]


def play_example(scripts):
    """The model calls whichever tool the player names."""
    store = LiveStore()
    model = FakeModel([lambda request: FakeModel.call(request.messages[-1].content)] * 99)
    messager = ScriptedMessager(store, scripts)
    asyncio.run(Quest("The Dark Light", example_paths(model), messager, store).run())
    return messager


def play_in_terminal(monkeypatch, typed, paths, store):
    monkeypatch.setattr(sys, "stdin", io.StringIO(typed))
    asyncio.run(Quest("Test", paths, TerminalMessager(store), store).run())


def test_the_example_is_won_only_with_oil():
    direct = ["sell_oil", "go_to_ferry", "yes", "light_lamp"]
    without_oil = ["go_to_ferry", "no", "go_to_ferry", "yes", "light_lamp"]
    played = play_example({"direct": direct, "stuck": without_oil, "back": [*without_oil, "row_back", *direct]})
    assert played.transcript("direct").endswith("The end.")
    assert played.transcript("back").endswith("The end.")
    assert played.transcript("stuck").endswith(
        "Keeper: The lamp is dry and the boats are out. Tell me you have brought oil."
    )
    assert {each.id: each.current_path for each in played.datastore.players.values()} == {"stuck": "lamp_room"}


def test_a_script_that_is_wrong_or_too_long_raises():
    with pytest.raises(ValueError, match="list of lines"):
        play_example({"one": "sell_oil"})
    with pytest.raises(ValueError, match="ended before 'more'"):
        play_example({"one": ["sell_oil", "go_to_ferry", "yes", "light_lamp", "more"]})


def test_the_example_runs_as_a_program(server, tmp_path):
    server.reply(call("sell_oil"), call("go_to_ferry"), call("light_lamp"))
    game = subprocess.run(
        [sys.executable, EXAMPLE], input="oil\nbye\nyes\nhere\n", capture_output=True, text=True, cwd=tmp_path
    )
    assert (game.returncode, game.stderr) == (0, "")
    assert game.stdout.rstrip().endswith("The end.")


def test_a_program_can_end_while_the_terminal_waits_for_input():
    program = """
import asyncio, contextlib
from nanochain import quests as q
store = q.SqliteDatastore(":memory:")
quest = q.Quest("Wait", [q.Path("a", True, q.SequentialActionResolver())], q.TerminalMessager(store), store)
with contextlib.suppress(TimeoutError):
    asyncio.run(asyncio.wait_for(quest.run(), 0.3))
"""
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE) as game:
        assert game.wait(60) == 0


def test_the_terminal_survives_a_failure_skips_blank_lines_and_resumes(monkeypatch, capsys, caplog):
    store = LiveStore()
    with FakeModel([ModelError("secret"), "Hello.", "Still here."]) as model:
        play_in_terminal(monkeypatch, "hi\n\nhi\n", example_paths(model), store)
        first = capsys.readouterr().out
        play_in_terminal(monkeypatch, "hi\n", example_paths(model), store)
    assert first.index(FAILED) < first.index("Chandler: Hello.")
    assert "secret" in caplog.text and "secret" not in first
    second = capsys.readouterr().out
    assert "saved game" in second and "Dusk" not in second
    assert second.index("Chandler: Hello.") < second.index(">") < second.index("Still here.")


def test_a_resumed_game_shows_its_unsent_messages_once(monkeypatch, capsys, tmp_path):
    class Broken(TerminalMessager):
        async def send_messages(self, messages, do_send_message_hint):
            raise BrokenPipeError

    store, paths = SqliteDatastore(tmp_path / "players"), [script("a", MessageAgentAction("Your name?"))]
    monkeypatch.setattr(sys, "stdin", io.StringIO(""))
    asyncio.run(Quest("Test", paths, Broken(store), store).run())
    for _ in range(2):
        play_in_terminal(monkeypatch, "", paths, store)
        assert capsys.readouterr().out.count("Your name?") == 1


def test_the_terminal_prints_no_control_sequence(monkeypatch, capsys):
    play_in_terminal(monkeypatch, "", [script("a", MessageAgentAction("a\x1b[2Jb", "c\x07"))], LiveStore())
    assert capsys.readouterr().out.startswith("c: a[2Jb\n")


def test_importing_quests_loads_no_heavy_dependency():
    heavy = "{'slack_bolt', 'slack_sdk', 'aiohttp', 'openai', 'numpy', 'jsonschema'}"
    subprocess.run(
        [sys.executable, "-c", f"import sys, nanochain.quests; assert not {heavy} & set(sys.modules)"], check=True
    )
