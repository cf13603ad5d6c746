import json
from dataclasses import dataclass

import pytest

import nanochain as nc
from nanochain.search.passage import Passages
from nanochain.testing import FakeModel, call

PAGES = {"returns": "Returns take 30 days.", "ports": "Open [80, 443].", "long": "A long line of a report.\n" * 200}


def find(names: list[str]):
    return Passages(nc.Passage(PAGES[name], name, context=PAGES[name]) for name in names)


def agent_for(*replies, tools=(find,), **options):
    return nc.ReActAgent(tools=tools, model=FakeModel(replies), **options)


def sources(passages):
    return [passage.source for passage in passages]


def test_numbers_run_on_no_page_is_sent_twice_and_only_cited_passages_are_citations(solve):
    memory = nc.SummaryBufferMemory()
    searches = [call("find", names=["returns"]), call("find", names=["returns", "ports"])]
    run = solve(agent_for(searches, "The ports are [80, 443] [2]. So they say [7].", memory=memory), "?")
    second = run.steps[1].observation
    assert "Passage [2], from ports" in second and "30 days" not in second
    assert run.text == "The ports are [80, 443] [1]. So they say."
    assert (sources(run.citations), sources(run.passages)) == (["ports"], ["returns", "ports"])
    assert memory.all_messages[1] == ("assistant", "The ports are [80, 443]. So they say.")


def test_marks_are_left_alone_in_a_run_without_passages(solve):
    assert solve(agent_for("See [2] and [7]."), "?").text == "See [2] and [7]."


def test_marks_are_checked_in_the_strings_of_typed_output(solve):
    @dataclass
    class Fact:
        text: str
        numbers: list[int]

    agent = agent_for(call("find", names=["ports", "returns"]), '{"text": "30 days [2]", "numbers": [2]}')
    run = solve(agent, "?", output=Fact)
    assert (run.parsed, sources(run.citations)) == (Fact("30 days [1]", [2]), ["returns"])


def test_numbers_run_on_after_a_stop():
    tools = [find, nc.Tool("send", "", lambda: None, needs_approval=True)]
    state = agent_for(call("find", names=["returns"]), call("send"), tools=tools).solve("?").state
    agent = agent_for(call("find", names=["ports"]), "Yes [2][1].", tools=tools)
    run = agent.resume(json.loads(json.dumps(state)), approved=True)
    assert (run.text, sources(run.citations)) == ("Yes [1][2].", ["ports", "returns"])


def test_a_passage_that_was_cut_to_fit_can_be_found_again():
    script = [call("find", names=["long", "returns"]), nc.ContextOverflowError(), call("find", names=["returns"])]
    run = agent_for(*script, "30 days [3].").solve("?")
    assert "30 days" in run.steps[1].observation
    assert sources(run.citations) == ["returns"]


@pytest.mark.parametrize(
    ("answer", "text", "cited"),
    [
        ("It takes 30 days [2], on any port [1].", "It takes 30 days [1], on any port [2].", ["returns", "ports"]),
        ("It takes 30 days.", "It takes 30 days.", ["returns"]),
    ],
)
def test_the_citations_of_a_sub_agent_become_those_of_its_parent(solve, answer, text, cited):
    researcher = agent_for(call("find", names=["long", "ports", "returns"]), "30 days [3].")
    tools = [find, researcher.as_tool("research", "")]
    run = solve(agent_for([call("find", names=["ports"]), call("research", task="Returns?")], answer, tools=tools), "?")
    assert run.steps[1].observation == "30 days [2]."
    assert (run.text, sources(run.citations)) == (text, cited)
