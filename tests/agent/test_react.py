import asyncio
import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from traceback import walk_stack

import pytest

import nanochain as nc
from nanochain.agent.react import stream_for_client
from nanochain.testing import FakeEmbedder, FakeModel
from tests.support import openai_server

SHOUT = ("New tool", "Shouts.", str.upper)


@pytest.mark.parametrize("in_toolbox", [False, True])
def test_adding_and_removing_tools(in_toolbox):
    agent = nc.ReActAgent(tools=nc.Toolbox(embedder=FakeEmbedder()) if in_toolbox else ())
    agent.add_tool(SHOUT)
    assert agent.available_tools == [SHOUT]
    with pytest.raises(ValueError, match="New tool"):
        agent.add_tool(("New tool", "Another.", len))
    agent.remove_tool("unknown")
    agent.remove_tool("New tool")
    assert agent.available_tools == []


def test_get_action_and_parse_and_execute(server):
    server.reply("Thought: shout\nAction: New tool\nAction Input: hi\nObservation: invented")
    agent = nc.ReActAgent(tools=[SHOUT, nc.tool(len, needs_approval=True)])
    action = agent.get_action("Shout hi.")
    assert action == "Thought: shout\nAction: New tool\nAction Input: hi"
    assert "New tool : Shouts." in server.requests[0]["messages"][0]["content"]
    assert agent.parse_and_execute(action) == ("shout", "New tool", "hi", "HI")
    assert agent.parse_and_execute("Nothing.") == (None, None, None, None)
    assert "needs approval" in agent.parse_and_execute("Action: len\nAction Input: a")[3]


def test_only_verbose_prints_and_control_codes_stay_off_the_terminal(capsys):
    script = [FakeModel.call("New tool", self="\x1b[2jhi"), "Done."]
    nc.ReActAgent(tools=[SHOUT], model=FakeModel(script)).run("?")
    assert capsys.readouterr().out == ""
    agent = nc.ReActAgent(True, tools=[SHOUT], model=FakeModel(script))
    agent.run("?")
    assert capsys.readouterr().out.endswith("Observation: [2JHI\n\nFinal Answer: Done.\n")
    assert agent.action_history[0][1] == "Action: New tool"


def test_any_prompt_can_be_replaced():
    model = FakeModel(["", "Hei."])
    nc.ReActAgent(model=model, prompts={"system": "Norsk.", "empty": "Svar!"}).run("?")
    assert model.requests[1].messages[0].content == "Norsk."
    assert model.requests[1].messages[-1].content.endswith("Svar!")


@pytest.mark.parametrize(
    "options", [{"protocol": "x"}, {"max_steps": 0}, {"tools": len}, {"approve": True}, {"prompts": {"x": ""}}]
)
def test_bad_options(options):
    with pytest.raises(nc.InputError):
        nc.ReActAgent(**options)


def test_a_blank_task():
    with pytest.raises(nc.InputError, match="blank"):
        nc.ReActAgent().run(" ")


@pytest.mark.parametrize("option", ["contxt", "max_steps", "temperture", "base_url"])
def test_an_option_that_is_no_setting_is_refused_before_any_request(option):
    with pytest.raises(nc.InputError, match=option):
        nc.ReActAgent(model=FakeModel()).run("?", **{option: "alice"})


def test_get_action_shows_only_the_steps_that_this_caller_took_for_this_task():
    model = FakeModel([FakeModel.call("balance"), "Done.", *["Final Answer: ?"] * 5])
    agent = nc.ReActAgent(tools=[("balance", "", lambda: "Alice has 70")], model=model)

    def prompt_for(task, **options):
        agent.get_action(task, **options)
        return model.requests[-1].messages[-1].content

    agent.run("My balance?")
    assert prompt_for("My balance?") == "Question: My balance?"
    agent.action_history.append(("Observation: Bob has 5",))
    assert prompt_for("My balance?") == "Question: My balance?\nObservation: Bob has 5"
    with ThreadPoolExecutor() as other_thread:
        assert other_thread.submit(prompt_for, "My balance?").result() == "Question: My balance?"
    assert prompt_for("My debts?") == "Question: My debts?"
    assert prompt_for("My debts?", history=[("Observation: none",)]) == "Question: My debts?\nObservation: none"


def test_a_run_under_way_keeps_its_tools():
    model = FakeModel([FakeModel.call("change"), FakeModel.call("New tool", self="a"), "Done."])
    agent = nc.ReActAgent(tools=[SHOUT, ("change", "", lambda: agent.remove_tool("New tool"))], model=model)
    assert agent.solve("?").steps[1].observation == "A"


def test_reprs_are_short_and_html_keeps_text_as_text():
    markup = "<img src=x>"
    model = FakeModel([FakeModel.call("New tool", self=markup * 500), markup * 500])
    agent = nc.ReActAgent(tools=[SHOUT, *((f"t{n}", "", len) for n in range(500))], model=model)
    run = agent.solve("?")
    assert repr(agent) == "ReActAgent(model='fake', tools=['New tool', 't0', 't1', 't2', 't3', and 496 more])"
    assert len(repr(run)) < 300
    html = run._repr_html_()
    assert "1. New tool" in html and "&lt;IMG SRC=X&gt;" in html
    assert "<img" not in html.lower()


def test_printing_a_run_passes_no_terminal_escapes():
    run = nc.ReActAgent(model=FakeModel(["One\x1b[2J\x9b\n\ttwo"])).solve("?")
    assert (str(run), run.text) == ("One[2J\n\ttwo", "One\x1b[2J\x9b\n\ttwo")


def test_json_for_a_client_has_the_pending_calls_and_not_the_prompts():
    tools = [nc.Tool("wipe", "", lambda: None, needs_approval=True)]
    agent = nc.ReActAgent(tools=tools, model=FakeModel([FakeModel.call("wipe")]), system_prompt="Private rules.")
    done = list(agent.stream("?"))[-1]
    assert json.loads(done.to_json())["run"] == json.loads(done.run.to_json())
    assert json.loads(done.run.to_json())["pending"][0]["name"] == "wipe"
    assert "Private rules." not in done.to_json()
    assert done.to_dict()["run"]["state"] == done.run.state


LOOKED_UP = [
    {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "look", "arguments": "{}"}}]},
    {"role": "tool", "tool_call_id": "a", "content": "Seen."},
]


@pytest.mark.parametrize("protocol", ["native", "text"])
def test_history_takes_messages_dicts_and_pairs(solve, protocol):
    history = [{"role": "system", "content": "Be kind."}, ["human", "Hi."], *LOOKED_UP, nc.Message("assistant", "Yes.")]
    model = FakeModel(["Final Answer: Fine."])
    solve(nc.ReActAgent(tools=[SHOUT], model=model, protocol=protocol), "Well?", history=[*history, ("ai", " ")])
    system, *rest = model.requests[0].messages
    assert "assistant.\n\nBe kind." in system.content
    result_role = "tool" if protocol == "native" else "user"
    assert [each.role for each in rest] == ["user", "assistant", result_role, "assistant", "user"]


@pytest.mark.parametrize(
    "history", ["Hi.", ["Hi"], [("user", None)], LOOKED_UP[:1], LOOKED_UP[1:], {"role": "user"}, 5]
)
def test_a_bad_history_is_refused_before_any_request(history):
    with pytest.raises(nc.InputError, match="history="):
        nc.ReActAgent(model=FakeModel()).run("?", history=history)


def test_a_history_that_overflows_loses_calls_together_with_their_results():
    history = [("user", "Hi."), ("assistant", "Yes."), ("user", "Look."), *LOOKED_UP, ("user", "And?"), ("ai", "No.")]
    model = FakeModel([nc.ContextOverflowError(), "Fine."])
    nc.ReActAgent(model=model).run("Well?", history=history)
    assert [each.content for each in model.requests[1].messages[1:]] == ["And?", "No.", "Well?"]


def test_a_follow_up_that_made_no_search_keeps_no_mark():
    tools = nc.vectorIndex(["Five days."], embedder=FakeEmbedder()).as_tools()
    agent = nc.ReActAgent(tools=tools, model=FakeModel("Five days [1]."))
    assert agent.run("Again?", history=[("user", "How long?"), ("assistant", "Five days [1].")]) == "Five days."


def test_a_chat_clients_run_declines_approvals_and_leaves_the_memory_alone():
    wipe = nc.Tool("wipe", "", lambda: 1 / 0, needs_approval=True)
    model = FakeModel([FakeModel.call("clerk", task="Wipe."), FakeModel.call("wipe"), "No.", "I cannot."])
    memory = nc.SummaryBufferMemory()
    memory.add_exchange("Private.", "Yes.")
    clerk = nc.ReActAgent(tools=[wipe], model=model).as_tool("clerk", "")

    async def ask():
        agent = nc.ReActAgent(tools=[clerk], model=model, memory=memory)
        async with stream_for_client(agent, "Wipe it.", history=[("user", "Hi."), ("ai", "Hello.")]) as events:
            return "".join([event.text async for event in events])

    assert (asyncio.run(ask()), len(memory.all_messages)) == ("I cannot.", 2)
    assert [each.content for each in model.requests[0].messages[1:]] == ["Hi.", "Hello.", "Wipe it."]
    assert "Nobody can approve" in model.requests[2].messages[-1].content


@pytest.mark.parametrize("api", [None, "chat", "responses"])
def test_a_warm_step_runs_few_modules_and_few_frames(server, solve, api):
    """A reader can follow a whole step, through the real client or a fake, in a few files."""
    if api is None:
        model = FakeModel([FakeModel.call("New tool", self="hi"), "Done."] * 2)
    else:
        server.reply(*[openai_server.call("New_tool", self="hi"), "Done."] * 2)
        model = nc.ChatModel(api=api)
    agent = nc.ReActAgent(tools=[SHOUT], model=model)
    assert solve(agent, "?").steps[0].observation == "HI"
    package = str(Path(nc.__file__).parent)
    modules, deepest = set(), []

    def watch(frame, event, argument):
        if event == "call" and frame.f_code.co_filename.startswith(package):
            modules.add(frame.f_globals["__name__"])
            ours = [each.f_code.co_name for each, _ in walk_stack(frame) if each.f_code.co_filename.startswith(package)]
            deepest[:] = max(deepest, ours, key=len)

    sys.setprofile(watch)
    try:
        solve(agent, "?")
    finally:
        sys.setprofile(None)
    assert len(modules) <= 25, " ".join(sorted(modules))
    assert len(deepest) <= 20, " ".join(deepest)
