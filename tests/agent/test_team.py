import asyncio
import json

import pytest

import nanochain as nc
from nanochain.testing import FakeModel, call
from tests.support.forking import in_children


@pytest.fixture
def log():
    return []


@pytest.fixture
def team(log):
    """A manager who hands tasks to a clerk, each with its own script."""

    def look(order: str):
        log.append(f"look {order}")

    @nc.tool(needs_approval=True)
    def refund(order: str, user: nc.Context[str] = "nobody"):
        log.append(f"refund {order} for {user}")

    def team(manager_replies, clerk_replies, clerk_options=(), **options):
        clerk = nc.ReActAgent(tools=[look, refund], model=FakeModel(clerk_replies), **dict(clerk_options))
        tools = [clerk.as_tool("clerk", "Handles orders."), refund]
        return nc.ReActAgent(tools=tools, model=FakeModel(manager_replies), **options)

    return team


def priced(text, tokens, cost=None):
    return nc.Reply(nc.Message("assistant", text), nc.Usage(tokens, 1, cost=cost))


def delegating(tokens, cost=None):
    calls = [nc.ToolCall(id, "clerk", {"task": "Look."}) for id in "ab"]
    return nc.Reply(nc.Message("assistant", "", calls), nc.Usage(tokens, 1, cost=cost))


def test_usage_and_cost_belong_to_the_parent(solve, team):
    run = solve(team([delegating(1, 0.25), priced("Done.", 10, 0.25)], [priced("Seen.", 100, 0.5)] * 2), "?")
    assert [step.observation for step in run.steps] == ["Seen."] * 2
    assert (run.usage, run.usage.cost) == (nc.Usage(211, 4), 1.5)


def test_the_budget_of_the_parent_binds_its_sub_agents(solve, team):
    run = solve(team([delegating(100)], [priced("Seen.", 800)], token_budget=1000), "?")
    assert (run.stop_reason, run.usage.total_tokens) == ("token_budget", 902)
    assert [step.is_error for step in run.steps] == [False, True]


def test_events_and_notices_reach_the_parent_and_only_its_own_text_is_streamed(team):
    clerk_replies = [call("look", order="7"), nc.Reply(nc.Message("assistant", "Seen."), notices=["Slow."])]
    events = list(team([call("clerk", task="Look."), "Done."], clerk_replies).stream("?"))
    assert [(event.type, event.agent) for event in events] == [
        ("tool_call", None),
        ("tool_call", "clerk"),
        ("tool_result", "clerk"),
        ("notice", "clerk"),
        ("tool_result", None),
        ("text", None),
        ("done", None),
    ]
    run = events[-1].run
    assert events[0].call.id != events[1].call.id
    assert (run.notices, run.steps[0].steps[0].call.name) == (["clerk: Slow."], "look")


@pytest.mark.parametrize("approved", [True, False])
def test_its_request_for_approval_pauses_the_parent_and_resumes_at_the_same_call(solve, team, log, approved):
    run = solve(team([call("clerk", task="Refund.")], [call("look", order="7"), call("refund", order="7")]), "?")
    assert (run.stop_reason, [each.name for each in run.pending]) == ("approval", ["refund"])
    state = json.loads(json.dumps(run.state))
    for elsewhere in (team(["Done."], ["Handled."]), team([], [])):
        done = elsewhere.resume(state, approved=approved, context="ann")
        assert (done.text, done.steps[0].observation) == ("Done.", "Handled.")
    assert log == ["look 7"] + ["refund 7 for ann"] * approved


def test_processes_that_resume_a_team_at_once_refund_once_and_repeat_no_step(tmp_path):
    def note(line):
        with (tmp_path / "ledger").open("a") as file:
            file.write(f"{line}\n")

    def manager_with(*scripts):
        tools = [
            nc.Tool("look", "", lambda: note("look")),
            nc.Tool("pay", "", lambda: note("pay"), needs_approval=True),
        ]
        for script in scripts:
            agent = nc.ReActAgent(tools=tools, model=FakeModel(script), store=tmp_path)
            tools = [agent.as_tool("helper", "")]
        return agent

    hand_over = [call("helper", task="Pay.")]
    paused = manager_with([call("look"), call("pay")], hand_over, hand_over).solve("?")

    def resume(_):
        try:
            assert manager_with("Paid.", "It is paid.", "Done.").resume(paused.id, approved=True).text == "Done."
        except nc.InputError as error:
            assert "already being resumed" in str(error)

    in_children(resume, 3)
    [step] = manager_with([], [], []).resume(paused.id, approved=True).steps
    assert [inner.call.name for inner in step.steps[0].steps] == ["look", "pay"]
    assert (tmp_path / "ledger").read_text() == "look\npay\n"


@pytest.mark.parametrize("wrap", [lambda tool: ("desk", "", tool), lambda tool: nc.tool(tool, name="desk")])
def test_under_another_name_it_still_belongs_to_its_parent(team, log, wrap):
    clerk = team([], [call("refund", order="7"), priced("Handled.", 1000)]).available_tools[0][2]
    first = nc.ReActAgent(tools=[wrap(clerk)])
    agent = nc.ReActAgent(tools=first.available_tools, model=FakeModel([call("desk", task="Refund."), "Done."]))
    run = agent.resume(agent.solve("?").state, approved=True, context="ann")
    assert log == ["refund 7 for ann"]
    assert run.usage.input_tokens > 1000


def test_a_team_runs_on_providers_with_only_complete_and_no_usage(solve, log):
    class Caller:
        def complete(self, request):
            if request.messages[-1].role == "tool":
                return nc.Reply(nc.Message("assistant", request.messages[-1].content))
            return nc.Reply(nc.Message("assistant", "", [nc.ToolCall("", request.tools[0].name, {"task": "Pay."})]))

    pay = nc.Tool("pay", "", lambda task: "Paid.", needs_approval=True)
    clerk = nc.ReActAgent(tools=[pay], model=Caller()).as_tool("clerk", "")
    agent = nc.ReActAgent(tools=[clerk], model=Caller())
    run = agent.resume(solve(agent, "?").state, approved=True)
    assert run.text == "Paid."
    agent.token_budget = run.usage.total_tokens // 2
    agent.approve = lambda asked: True
    stopped = solve(agent, "?")
    assert (stopped.stop_reason, stopped.usage.total_tokens <= agent.token_budget) == ("token_budget", True)


def test_a_resumed_run_keeps_each_exchange_of_a_sub_agent_whose_calls_share_an_id(team):
    memory = nc.SummaryBufferMemory()
    tasks = [nc.ToolCall("1", "clerk", {"task": task}) for task in "AB"]
    agent = team([call("refund", order="7"), *tasks, "Done."], ["a", "b"], {"memory": memory})
    agent.resume(agent.solve("?").state, approved=True)
    assert [text for _, text in memory.all_messages] == list("AaBb")


def test_approving_the_parents_call_does_not_approve_a_childs_with_the_same_id(team, log):
    calls = [nc.ToolCall("a", "clerk", {"task": "Refund."}), nc.ToolCall("b", "refund", {"order": "1"})]
    agent = team([calls], [nc.ToolCall("b", "refund", {"order": "2"})])
    run = agent.resume(agent.solve("?").state, approved=True)
    assert ([each.arguments for each in run.pending], log) == ([{"order": "2"}], [])


def test_a_changed_verdict_repeats_nothing_inside_a_sub_agent(team, log):
    calls = [call("look", order="1"), call("refund", order="1"), call("refund", order="2")]
    agent = team([call("clerk", task="Refund."), "One.", "Both."], [calls, "One.", "Both."])
    run = agent.solve("?")
    assert [agent.resume(run.state, approved=each).text for each in ([run.pending[0].id], True)] == ["One.", "Both."]
    assert log == ["look 1", "refund 1 for nobody", "refund 2 for nobody"]


@pytest.mark.parametrize(("clerk_options", "refunds"), [({}, 1), ({"approve": lambda asked: False}, 0)])
def test_its_own_approve_function_comes_before_its_parents(team, log, clerk_options, refunds):
    scripts = [call("clerk", task="Refund."), "Done."], [call("refund", order="7"), "Handled."]
    assert team(*scripts, clerk_options, approve=lambda asked: True).run("?") == "Done."
    assert len(log) == refunds


def test_a_run_goes_on_inside_a_sub_agent_whose_model_failed(team, log):
    agent = team([call("clerk", task="Look."), "Done."], [call("look", order="7"), nc.ModelError("Down."), "Seen."])
    with pytest.raises(nc.ModelError) as raised:
        agent.run("?")
    assert agent.resume(raised.value.run.state, approved=False).steps[0].observation == "Seen."
    assert log == ["look 7"]


@pytest.mark.parametrize(
    ("arguments", "replies", "message"),
    [
        ({}, [], "Wrong arguments"),
        ({"task": " "}, [], "blank"),
        ({"task": "Look."}, [nc.ContextOverflowError()], "shorter"),
        ({"task": "Look."}, [call("look", order="7"), "Half."], "Exceeded maximum step count. The best"),
    ],
)
def test_a_sub_agent_without_an_answer_is_a_failed_call(team, arguments, replies, message):
    [step] = team([call("clerk", **arguments), "Sorry."], replies, {"max_steps": 1}).solve("?").steps
    assert step.is_error and message in step.observation


def test_a_verbose_sub_agent_prints_under_its_name(team, capsys):
    team([call("clerk", task="Look."), "Done."], ["Seen."], {"verbose": True}, verbose=True).run("?")
    answers = [line for line in capsys.readouterr().out.splitlines() if "Final Answer" in line]
    assert answers == ["[clerk] Final Answer: Seen.", "Final Answer: Done."]


def test_nesting_has_a_limit():
    def reply(request):
        last = request.messages[-1]
        return last.content if last.role == "tool" else call("again", task="Again.")

    agent = nc.ReActAgent(model=FakeModel([reply] * 12))
    agent.add_tool(agent.as_tool("again", ""))
    assert "at most 5 deep" in agent.run("?")
    agent.model.assert_finished()


def test_sub_agents_overlap_and_are_cancelled_with_their_parent(log):
    async def scenario():
        together = asyncio.Barrier(3)

        async def wait():
            try:
                await together.wait()
                await asyncio.Event().wait()
            finally:
                log.append("stopped")

        helper = nc.ReActAgent(tools=[wait], model=FakeModel([call("wait")] * 2)).as_tool("helper", "")
        agent = nc.ReActAgent(tools=[helper], model=FakeModel([[call("helper", task="Wait.")] * 2]))
        task = asyncio.create_task(agent.arun("?"))
        await asyncio.wait_for(together.wait(), 60)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert log == ["stopped"] * 2

    asyncio.run(scenario())


def test_called_directly_it_answers_and_never_loses_a_request_for_approval(team, log):
    clerk = team([], ["Hello.", "Hi.", call("refund", order="7")]).available_tools[0][2]
    assert (clerk(task="Greet."), asyncio.run(clerk.acall("Greet."))) == ("Hello.", "Hi.")
    with pytest.raises(nc.ToolError, match="refund needs approval"):
        clerk(task="Refund.")
    assert log == []
