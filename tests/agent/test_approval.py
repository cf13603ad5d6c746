import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest

import nanochain as nc
from nanochain.testing import FakeModel, call
from tests.support import openai_server

FORMATS = Path(__file__).parents[1] / "fixtures" / "formats"


@pytest.fixture
def log():
    return []


@pytest.fixture
def agent_for(log):
    def look(order: str):
        log.append(f"look {order}")

    @nc.tool(needs_approval=True)
    def refund(order: str):
        log.append(f"refund {order}")

    return lambda *replies, **options: nc.ReActAgent(tools=[look, refund], model=FakeModel(replies), **options)


def test_a_callback_decides_each_call(solve, agent_for, log):
    async def approve(asked):
        return asked.arguments["order"] == "1"

    run = solve(
        agent_for(
            [call("refund", order="1"), call("refund", order="2"), call("look", order="1")], ".", approve=approve
        ),
        "?",
    )
    assert log == ["refund 1", "look 1"]
    assert "did not approve" in run.steps[1].observation


def test_only_true_approves(agent_for, log):
    agent_for(call("refund", order="1"), ".", approve=lambda asked: "no").run("?")
    assert log == []


@pytest.mark.parametrize("approved", [True, False])
def test_without_a_callback_the_run_stops_and_another_agent_resumes(solve, agent_for, log, approved):
    memory = nc.SummaryBufferMemory()
    run = solve(
        agent_for(call("look", order="1"), [call("look", order="2"), call("refund", order="1")], memory=memory), "?"
    )
    assert (run.stop_reason, [each.name for each in run.pending], memory.all_messages) == ("approval", ["refund"], [])
    assert run.text.startswith("Stopped for approval")
    done = asyncio.run(agent_for("Done.", memory=memory).aresume(json.loads(json.dumps(run.state)), approved=approved))
    assert log == ["look 1", "look 2"] + ["refund 1"] * approved
    assert (done.text, len(done.steps), len(memory.all_messages)) == ("Done.", 3, 2)


def test_calls_can_be_approved_one_by_one(agent_for, log):
    agent = agent_for([call("refund", order="1"), call("refund", order="2")], call("refund", order="3"))
    run = agent.solve("?")
    for wrong in ("no", ["unknown"], {run.pending[0].id: "no"}, None):
        with pytest.raises(ValueError, match="approved must be"):
            agent.resume(run.state, approved=wrong)
    assert agent.resume(run.state, approved=[run.pending[1].id]).stop_reason == "approval"
    assert log == ["refund 2"]


def test_resuming_again_after_a_failure_or_a_double_click_runs_nothing_twice(agent_for, log):
    agent = agent_for(call("refund", order="1"), nc.ModelError("Down."), "Done.")
    state = agent.solve("?").state
    with pytest.raises(nc.ModelError) as raised:
        agent.resume(state, approved=True)
    assert [agent.resume(state, approved=True).text for _ in range(2)] == ["Done."] * 2
    assert agent_for("Elsewhere.").resume(raised.value.run.state, approved=True).text == "Elsewhere."
    assert log == ["refund 1"]


def test_two_resumes_at_once(agent_for, log):
    agent = agent_for(call("refund", order="1"), "Done.")
    state = agent.solve("?").state

    async def both():
        return await asyncio.gather(*(agent.aresume(state, approved=True) for _ in range(2)), return_exceptions=True)

    assert [type(each) for each in asyncio.run(both())] == [nc.Run, nc.InputError]
    assert log == ["refund 1"]


def test_typed_output_and_private_memory_across_a_stop(agent_for):
    shared = nc.SummaryBufferMemory()
    agent = agent_for(call("refund", order="1"), '{"value": 5}', memory=shared)
    state = agent.solve("?", output=int, memory=nc.SummaryBufferMemory()).state
    assert agent.resume(state, approved=True).parsed == 5
    assert agent_for('{"value": 6}').resume(state, approved=True, output=int).parsed == 6
    assert agent_for('{"value": "x"}', '{"value": 7}').resume(state, approved=True).parsed == {"value": 7}
    assert shared.all_messages == []


def test_another_process_resumes(server):
    server.reply(openai_server.call("shout", text="hi"), lambda body: body["messages"][-1]["content"])
    setup = "import json, sys, nanochain as nc\n"
    setup += "agent = nc.ReActAgent(tools=[nc.Tool('shout', '', lambda text: text.upper(), needs_approval=True)])\n"
    state = nc.ReActAgent(tools=[nc.Tool("shout", "", lambda text: 1 / 0, needs_approval=True)]).solve("?").state
    script = setup + "print(agent.resume(json.load(sys.stdin), approved=True))"
    assert subprocess.check_output([sys.executable, "-c", script], input=json.dumps(state), text=True) == "HI\n"


def test_format_1_resumes_and_other_states_are_refused(agent_for, log):
    state = json.loads((FORMATS / "run-state-1.json").read_text())
    assert len(agent_for("Done.").resume(state, approved=True).steps) == 2
    assert log == ["refund 7"]
    for wrong, message in [(None, "state"), ({**state, "version": 2}, "newer"), ({**state, "turns": 5}, "damaged")]:
        with pytest.raises(nc.InputError, match=message):
            agent_for().resume(wrong, approved=True)


def test_a_changed_verdict_runs_only_what_has_not_run(agent_for, log):
    agent = agent_for([call("look", order="1"), call("refund", order="1"), call("refund", order="2")], *"...")
    run = agent.solve("?")
    for approved in ([run.pending[0].id], True, False):
        last = agent.resume(run.state, approved=approved)
    assert log == ["look 1", "refund 1", "refund 2"]
    assert not any(step.is_error for step in last.steps)


def test_changing_the_verdict_back_and_forth_still_runs_a_call_once(agent_for, log):
    agent = agent_for(call("refund", order="1"), *"...")
    state = agent.solve("?").state
    for approved in (True, False, True):
        agent.resume(state, approved=approved)
    assert log == ["refund 1"]


def test_a_state_resumed_long_ago_is_refused(agent_for, log, monkeypatch):
    monkeypatch.setattr("nanochain.agent.resumes.KEPT_ATTEMPTS", 0)
    agent = agent_for(call("refund", order="1"), ".")
    agent.resume(state := agent.solve("?").state, approved=True)
    with pytest.raises(nc.InputError, match="already was"):
        agent.resume(state, approved=True)
