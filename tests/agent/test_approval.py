import asyncio
import json
import os
import signal
import time
from contextlib import suppress
from functools import partial

import anyio
import pytest

import nanochain as nc
from nanochain.testing import FakeModel, call
from tests.support.forking import in_children, start_child
from tests.support.shared_state import SHARED_STORES, location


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
    assert agent_for().resume(raised.value.run.state, approved=True).text == "Done."
    assert log == ["refund 1"]


def test_a_denial_stands_if_the_tool_no_longer_needs_approval(agent_for, log):
    state = agent_for(call("refund", order="1")).solve("?").state
    redeployed = nc.ReActAgent(tools=[("refund", "", lambda order: log.append(order))], model=FakeModel("Sorry."))
    assert "did not approve" in redeployed.resume(state, approved=False).steps[0].observation
    assert log == []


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


def test_a_changed_verdict_is_refused_once_the_run_has_paused_again(agent_for, log):
    agent = agent_for(call("refund", order="1"), call("refund", order="2"))
    state = agent.solve("?").state
    second = agent.resume(state, approved=False)
    assert agent.resume(state, approved=False).id == second.id
    with pytest.raises(nc.InputError, match="newer run"):
        agent.resume(state, approved=True)
    assert log == []


def test_an_approval_does_not_pass_to_a_later_call_with_the_same_id(agent_for, log):
    agent = agent_for(*(nc.ToolCall("call_0", "refund", {"order": order}) for order in "12"))
    assert agent.resume(agent.solve("?").state, approved=True).pending[0].arguments == {"order": "2"}
    assert log == ["refund 1"]


def test_two_calls_of_one_reply_that_share_an_id_get_a_verdict_each(agent_for, log):
    class Provider:
        def complete(self, request):
            calls = [nc.ToolCall("1", "refund", {"order": order}) for order in "12"]
            return nc.Reply(nc.Message("assistant", "", calls))

    tools = agent_for().available_tools
    agent = nc.ReActAgent(max_steps=1, tools=tools, model=Provider(), approve=lambda asked: "1" in str(asked.arguments))
    assert [step.is_error for step in agent.solve("?").steps] == [False, True]
    assert log == ["refund 1"]


def test_an_old_result_is_erased_and_its_run_is_still_refused(agent_for, log, monkeypatch):
    monkeypatch.setattr("nanochain.agent.saving.KEPT_RESULTS", 1)
    agent = agent_for(call("refund", order="1"), call("refund", order="2"), "One.", "Two.")
    old, new = agent.solve("?").state, agent.solve("?").state
    assert [agent.resume(state, approved=True).text for state in (old, new, new)] == ["One.", "Two.", "Two."]
    with pytest.raises(nc.InputError, match="already resumed"):
        agent.resume(old, approved=True)
    assert log == ["refund 1", "refund 2"]


def refunding_agent(ledger, *replies, then=lambda: None, **options):
    """An agent whose refunds every process can count."""

    @nc.tool(needs_approval=True)
    def refund():
        with ledger.open("a") as file:
            file.write("refund\n")
        then()

    return nc.ReActAgent(tools=[refund], model=FakeModel(replies), **options)


@pytest.mark.parametrize("kind", [None, *SHARED_STORES])
def test_processes_that_resume_one_run_at_once_refund_once(tmp_path, kind):
    agent_with = partial(refunding_agent, tmp_path / "ledger", store=kind and location(kind, tmp_path))
    state = agent_with(call("refund")).solve("?").state

    def resume(*_):
        try:
            assert agent_with("Done.").resume(state, approved=True).text == "Done."
        except nc.InputError as error:
            assert "already being resumed" in str(error)

    in_children(resume, 4)
    assert (tmp_path / "ledger").read_text() == "refund\n"
    assert agent_with().resume(state, approved=True).text == "Done."


def test_a_run_whose_process_was_killed_in_a_call_goes_on_without_repeating_it(tmp_path, monkeypatch):
    monkeypatch.setattr("nanochain._core.lease.LEASE_SECONDS", 0)
    ledger = tmp_path / "ledger"
    state = refunding_agent(ledger, call("refund")).solve("?").state
    dying = refunding_agent(ledger, then=lambda: os.kill(os.getpid(), signal.SIGKILL))
    start_child(lambda: dying.resume(state, approved=True)).join()
    run = refunding_agent(ledger, "Please check.").resume(state, approved=True)
    assert "may or may not have taken effect" in run.steps[0].observation
    assert ledger.read_text() == "refund\n"


def test_a_run_cannot_be_resumed_while_it_runs_and_a_lapsed_claim_starts_nothing_more(tmp_path, monkeypatch):
    ledger = tmp_path / "ledger"
    state = refunding_agent(ledger, [call("refund"), call("refund")]).solve("?").state

    def take_over():
        with pytest.raises(nc.InputError, match="already being resumed"):
            refunding_agent(ledger).resume(state, approved=True)
        later = time.time() + 3600
        monkeypatch.setattr(time, "time", lambda: later)
        refunding_agent(ledger, "Done.").resume(state, approved=True)

    with pytest.raises(nc.StoreError, match="taken over"):
        refunding_agent(ledger, then=take_over).resume(state, approved=True)
    assert ledger.read_text() == "refund\n" * 2


def test_a_resumed_run_that_its_web_request_cancelled_gives_up_its_claim(tmp_path, monkeypatch):
    monkeypatch.setattr("nanochain._core.lease.LEASE_SECONDS", 3600)

    async def cancel_in_the_call():
        with anyio.CancelScope() as request:

            async def refund():
                request.cancel()
                await asyncio.Event().wait()

            tools = [nc.tool(refund, needs_approval=True)]
            agent = nc.ReActAgent(tools=tools, model=FakeModel([call("refund"), "Please check."]), store=tmp_path)
            paused = await agent.asolve("?")
            await agent.aresume(paused.id, approved=True)
        return agent, paused.id

    agent, run_id = asyncio.run(cancel_in_the_call())
    for _ in range(500):  # The claim is given up in another thread.
        with suppress(nc.InputError):
            run = agent.resume(run_id, approved=True)
            break
        time.sleep(0.02)
    assert "may or may not have taken effect" in run.steps[0].observation


def test_nothing_runs_if_the_run_cannot_be_claimed(agent_for, log, tmp_path):
    state = agent_for(call("refund", order="1")).solve("?").state
    (tmp_path / "a file").touch()
    with pytest.raises(nc.StoreError, match=r"Nothing was run.*store="):
        agent_for(store=tmp_path / "a file").resume(state, approved=True)
    assert log == []


def test_with_a_store_a_run_is_resumed_by_its_id(agent_for, log, tmp_path):
    run = agent_for(call("refund", order="1"), store=tmp_path).solve("?")
    other = agent_for("Done.", store=tmp_path)
    assert other.paused(run.id).pending == run.pending
    with pytest.raises(nc.InputError, match="same store"):
        agent_for().resume(run.state, approved=True)
    with pytest.raises(nc.InputError, match="no paused run"):
        other.resume("unknown", approved=True)
    assert [other.resume(saved, approved=True).text for saved in (run.id, run.id, run.state)] == ["Done."] * 3
    assert (log, other.paused(run.id), other.paused("unknown")) == (["refund 1"], None, None)


def test_typed_output_across_a_stop(agent_for):
    agent = agent_for(*[call("refund", order="1")] * 3, '{"value": 5}')
    states = [agent.solve("?", output=int).state for _ in range(3)]
    assert [agent.resume(states[0], approved=True).parsed for _ in range(2)] == [5, 5]
    assert agent_for('{"value": 6}').resume(states[1], approved=True, output=int).parsed == 6
    assert agent_for('{"value": "x"}', '{"value": 7}').resume(states[2], approved=True).parsed == 7


def test_a_run_that_had_a_memory_is_not_resumed_without_it(agent_for, log):
    shared, own = nc.SummaryBufferMemory(), nc.SummaryBufferMemory()
    agent = agent_for(call("refund", order="1"), call("refund", order="2"), "Done.", memory=shared)
    with_own, with_shared = agent.solve("Mine?", memory=own).state, agent.solve("Ours?").state
    for resume in (partial(agent.resume, with_own), partial(agent_for().resume, with_shared)):
        with pytest.raises(nc.InputError, match="Pass that memory="):
            resume(approved=True)
    assert log == []
    for _ in range(2):
        agent.resume(with_own, approved=True, memory=own)
    assert (own.all_messages, shared.all_messages) == ([("user", "Mine?"), ("assistant", "Done.")], [])


@pytest.mark.parametrize(
    ("output", "reply", "parsed"),
    [
        (list[int], "Here: [1, 2]", [1, 2]),
        ({"type": "array"}, '{"value": [1]}', [1]),
        ({"type": "object", "properties": {"value": {}}, "required": ["value"]}, '{"value": [1]}', {"value": [1]}),
    ],
)
def test_another_process_parses_the_same_json_without_being_given_the_type(agent_for, output, reply, parsed):
    state = agent_for(call("refund", order="1")).solve("?", output=output).state
    for replies in ([reply], []):  # The second gets the stored result.
        assert agent_for(*replies).resume(state, approved=True).parsed == parsed


def test_cost_survives_a_stop(agent_for):
    def priced(message):
        return nc.Reply(message, nc.Usage(10, 5, cost=0.25))

    asking = priced(nc.Message("assistant", "", [nc.ToolCall("1", "refund", {"order": "1"})]))
    state = json.loads(json.dumps(agent_for(asking).solve("?").state))
    assert agent_for(priced(nc.Message("assistant", "Done."))).resume(state, approved=True).usage.cost == 0.5


def test_no_secret_is_saved():
    def weather(city: str, api_key: str):
        raise OSError(f"401 for https://weather.test/?q={city}&appid={api_key}")

    tools = [nc.tool(partial(weather, api_key="k3y-of-the-day")), nc.Tool("send", "", lambda: 1, needs_approval=True)]
    agent = nc.ReActAgent(tools=tools, model=FakeModel([call("weather", city="Oslo"), call("send")]))
    saved = json.dumps(agent.solve("?", extra_body={"key": "k3y-of-the-day"}).state)
    assert "401 for" in saved
    assert "k3y-of-the-day" not in saved
