import pytest

import nanochain as nc
from nanochain.testing import FakeEmbedder, FakeModel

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
