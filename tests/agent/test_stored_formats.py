"""Runs that earlier releases saved, by the code of those releases."""

import copy
import json
from dataclasses import dataclass
from pathlib import Path

import pytest
from pydantic import create_model

import nanochain as nc
from nanochain._core.records import open_records
from nanochain.testing import FakeEmbedder, FakeModel

FORMATS = Path(__file__).parents[1] / "fixtures" / "formats"
STATES = json.loads((FORMATS / "run-states-1.json").read_text())


@dataclass
class Outcome:
    ok: bool


@pytest.fixture
def refunds():
    return []


@pytest.fixture
def refund(refunds):
    return nc.Tool("refund", "", lambda order: refunds.append(str(order)), needs_approval=True)


def test_its_approval_is_spent_once(refund, refunds):
    state = json.loads((FORMATS / "run-state-1.json").read_text())
    for replies in (["Done."], []):
        run = nc.ReActAgent(tools=[refund], model=FakeModel(replies)).resume(state, approved=True)
        assert (run.text, len(run.steps)) == ("Done.", 2)
    assert refunds == ["7"]


def test_it_keeps_its_steps_and_usage_in_the_text_protocol(refund):
    model = FakeModel("Final Answer: Done.")
    run = nc.ReActAgent(tools=[refund], model=model, protocol="text").resume(STATES["text"], approved=True)
    assert [step.thought for step in run.steps] == ["hm", "go"]
    assert model.requests[0].messages[3].content == "Observation: seen"
    assert run.usage.input_tokens > STATES["text"]["usage"]["input_tokens"]


@pytest.mark.parametrize("name", ["typed", "typed_error"])
def test_it_gives_typed_output(refund, name):
    agent = nc.ReActAgent(tools=[refund], model=FakeModel('{"ok": true}'))
    assert agent.resume(STATES[name], approved=True, output=Outcome).parsed == Outcome(True)


def test_it_keeps_its_citations(refund):
    run = nc.ReActAgent(tools=[refund], model=FakeModel("Done.")).resume(STATES["cited"], approved=True)
    assert [passage.text for passage in run.citations] == ["Refunds take five days."]


def test_its_exchange_reaches_its_memory(refund):
    shared, own = nc.SummaryBufferMemory(), nc.SummaryBufferMemory()
    agent = nc.ReActAgent(tools=[refund], model=FakeModel(["Ours.", "Mine."]), memory=shared)
    agent.resume(STATES["agent_memory"], approved=True)
    with pytest.raises(nc.InputError, match="Pass that memory="):
        agent.resume(STATES["run_memory"], approved=True)
    agent.resume(STATES["run_memory"], approved=True, memory=own)
    assert [memory.all_messages[-1][1] for memory in (shared, own)] == ["Ours.", "Mine."]


def test_it_still_offers_the_tools_that_it_had_found(refund):
    toolbox = nc.Toolbox([refund, *((f"t{number}", "", len) for number in range(30))], embedder=FakeEmbedder())
    model = FakeModel("Done.")
    nc.ReActAgent(tools=toolbox, model=model).resume(STATES["toolbox"], approved=True)
    assert {tool.name for tool in model.requests[0].tools} == {"t0", "t1", "t10", "refund", "search_tools"}


def test_it_goes_on_after_an_error():
    run = nc.ReActAgent(model=FakeModel("Done.")).resume(STATES["error"], approved=False)
    assert (run.text, run.steps[0].observation) == ("Done.", "seen")


@pytest.mark.parametrize(
    ("change", "message"), [({"version": None}, "state"), ({"version": 4}, "newer"), ({"turns": 5}, "damaged")]
)
def test_other_states_are_refused(change, message):
    with pytest.raises(nc.InputError, match=message):
        nc.ReActAgent().resume(STATES["text"] | change, approved=True)


@pytest.fixture
def format_2(tmp_path, refund):
    """States of format 2, and a maker of agents whose store has their records, of format 1."""
    saved = json.loads((FORMATS / "runs-2.json").read_text())
    for key, value in saved["records"].items():
        open_records(tmp_path).put(key, value, None)

    def agent_with(*replies, tools=(refund,), **options):
        return nc.ReActAgent(tools=tools, model=FakeModel(replies), store=tmp_path, **options)

    return saved["states"], agent_with


@pytest.mark.parametrize("by_id", [False, True])
@pytest.mark.parametrize(
    ("name", "replies", "refunded", "observation"),
    [
        ("paused", ["Done."], ["1"], "returned None"),
        ("finished", [], [], "refunded 1"),
        ("denied", ["Done."], ["1"], "returned None"),
        ("failed", ["Done."], [], "refunded 1"),
        ("killed", ["Done."], [], "may or may not have taken effect"),
    ],
)
def test_a_stored_claim_goes_on_and_is_spent_once(format_2, refunds, by_id, name, replies, refunded, observation):
    states, agent_with = format_2
    saved = states[name]["id"] if by_id else states[name]
    for script in (replies, []):
        run = agent_with(*script).resume(saved, approved=True)
        assert (run.text, run.steps[0].observation, refunds) == ("Done.", "seen", refunded)
        assert observation in run.steps[1].observation


def test_a_stored_claim_that_paused_again_leads_to_its_second_pause(format_2, refunds):
    states, agent_with = format_2
    first, second = states["paused_again"]["id"], states["second"]["id"]
    assert (agent_with().paused(first), agent_with().paused(second).pending[0].arguments) == (None, {"order": "2"})
    again = agent_with().resume(first, approved=True)
    assert (again.id, refunds) == (second, [])
    assert agent_with("Done.").resume(again.state, approved=True).text == "Done."
    assert (agent_with().resume(second, approved=True).text, refunds) == ("Done.", ["2"])


def test_a_format_2_run_keeps_its_user_and_shows_only_what_the_memory_still_holds(format_2, tmp_path):
    states, agent_with = format_2
    ann, bob = (nc.SummaryBufferMemory(store=tmp_path, id=user) for user in ("ann", "bob"))
    with pytest.raises(nc.InputError, match="same user"):
        agent_with(memory=bob).resume(states["with_memory"], approved=True)
    ann.clear()
    agent = agent_with("Done.", memory=ann)
    agent.resume(states["with_memory"]["id"], approved=True)
    assert "4417" not in repr(agent.model.requests) and "likes tea" not in repr(agent.model.requests)


def test_a_format_2_team_goes_on_inside_its_sub_agent_with_its_passages(format_2, refund, refunds):
    states, agent_with = format_2
    clerk = nc.ReActAgent(tools=[refund], model=FakeModel("Five days [1].")).as_tool("clerk", "")
    run = agent_with("Soon [1].", tools=[clerk]).resume(states["team"]["id"], approved=True)
    assert (run.text, run.citations[0].id, refunds) == ("Soon [1].", "policy", ["1"])


ERASE = nc.tool(lambda: "erased", name="erase", description="Erase it.", needs_approval=True)


def test_a_resumed_run_gets_its_own_type_although_another_has_the_same_schema():
    refund, charge = create_model("Refund", amount=int), create_model("Charge", amount=int)
    agent = nc.ReActAgent(tools=[ERASE], model=FakeModel([FakeModel.call("erase"), '{"amount": 1}', '{"amount": 2}']))
    paused = agent.solve("Refund it.", output=refund)
    agent.solve("Charge it.", output=charge)
    assert agent.resume(paused.state, approved=True).parsed == refund(amount=2)


def test_a_run_is_valid_json_and_html_whatever_it_holds():
    run = nc.ReActAgent(model=FakeModel(["NaN"])).solve("Divide.", output=float)
    assert json.loads(run.to_json())["parsed"] is None
    assert "caf\ufffd" in nc.Run("caf\udce9")._repr_html_()


def test_an_agent_can_be_copied(server):
    server.default = "Yes."
    assert copy.deepcopy(nc.ReActAgent()).run("Well?") == "Yes."
