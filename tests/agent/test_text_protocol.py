import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import nanochain as nc
from nanochain.testing import FakeModel


def stock(item: str):
    """Count an item."""
    return f"<{item}>"


def find(q: dict | None = None, ids: list[str] | None = None, note: str = "-"):
    return q, ids, note


def agent_for(*replies, **options):
    tools = [stock, find, ("wipe", "", lambda: "wiped"), ("New tool", "", str.upper)]
    return nc.ReActAgent(tools=tools, model=FakeModel(replies), protocol="text", **options)


@pytest.mark.parametrize(
    ("reply", "observation"),
    [
        ("Action: stock\nAction Input: nails\nObservation: 5\nFinal Answer: 5", "<nails>"),
        ("Thought: like\n```\nAction: wipe\nAction Input: all\n```\nAction: stock\nAction Input: nails", "<nails>"),
        ("**Thought:** x\n**Action:** `stock`\n**Action Input**: nails", "<nails>"),
        ("```text\nThought: x\nAction: stock\nAction Input: nails\n```", "<nails>"),
        ("Thought: I should look. Action: stock Action Input: nails", "<nails>"),
        ('action: stock\r\naction input: "nails"\r\n', "<nails>"),
        ("<think>Action: wipe</think>Action: stock\nAction Input: nails\nObserv", "<nails>"),
        ("Action: stock\nAction Input: one\ntwo\nThought: more", "<one\ntwo>"),
        ('Action: stock\nAction Input: {"item": "nails"}\nI will wait.', "<nails>"),
        ('Action: stock\nAction Input: {"q": {"t": "a}b"}}', '<{"q": {"t": "a}b"}}>'),
        ('Action: stock\nAction Input: {"item": 1042}', "<1042>"),
        ('Action: stock\nAction Input: {"thing": "nails"}', "Error: Wrong arguments for stock: item"),
        ("Action: stock\nAction Input: 007", "<007>"),
        ("Action: stock\nAction Input: __import__('os').getcwd()", "<__import__('os').getcwd()>"),
        ('Action: find\nAction Input:\n```json\n{"q":\n {"t": "a}b"}}\n```', '[{"t":"a}b"},null,"-"]'),
        ('Action: find\nAction Input:\n```json\n{"note": "a"}\n```\nI will wait.', '[null,null,"a"]'),
        ("Action: find\nAction Input: {'ids': ['a'], 'note': ''}", '[null,["a"],""]'),
        ("Action: find\nAction Input: nails", "Error: The Action Input must be one JSON object"),
        ("Action: wipe\nAction Input: None", "wiped"),
        ("Action: wipe", "wiped"),
        ("Action: New tool\nAction Input: a", "A"),
        ("Action: stok\nAction Input: a", "Error: There is no tool named 'stok'. The tools are: stock, find"),
    ],
)
def test_actions_as_models_write_them(solve, reply, observation):
    agent = agent_for(reply, "Final Answer: Done.")
    run = solve(agent, "?")
    [step] = run.steps
    assert step.observation.startswith(observation)
    assert run.text == "Done."
    assert "Final Answer" not in agent.model.requests[1].messages[2].content


def test_an_answer_comes_back_whole_and_streams_without_its_labels(server):
    answer = "Write this:\nAction: wipe\nObservation: done\nFinal Answer: x"
    server.reply(f"Thought: easy\n**Final Answer:** {answer}")
    events = list(nc.ReActAgent(tools=[stock], protocol="text").stream("Show an observation."))
    assert "".join(event.text for event in events) == events[-1].run.text == answer
    assert len(events) > 5
    assert "stop" not in server.requests[0]


def test_thoughts_are_never_the_result_and_failed_parses_count_as_steps(solve):
    run = solve(agent_for("Thought: hmm", "I should check.", "Thought: still unsure", max_steps=2), "?")
    assert run.text == "Exceeded maximum step count."


_WORDS = st.sampled_from(["nails", "an action", "a}b", "{", "it's", '"q"', "é", "\\", "**", "Note:", "3."])
_LABELS = st.sampled_from(["Action: wipe", "Action Input: all", "Final Answer: no", "Observation: 9"])
_LINES = st.lists(_WORDS, min_size=1, max_size=4).map(" ".join)
_ANY_TEXT = st.lists(_LINES | _LABELS, min_size=1, max_size=4).map("\n".join)
_LABEL_STYLES = st.sampled_from(["{}:", "**{}:**", "**{}**:", "### {}:", "- {}:", "{} 1:"])


@given(style=_LABEL_STYLES, thought=_LINES, example=_ANY_TEXT, item=_ANY_TEXT, invented=_ANY_TEXT, answer=_ANY_TEXT)
def test_a_written_step_and_answer_are_read_back(style, thought, example, item, invented, answer):
    label = style.format
    opening = f"{label('Thought')} {thought}\n```\n{example}\n```\n"
    action = f"{label('Action')} stock\n{label('Action Input')} {json.dumps({'item': item})}\n{invented}"
    agent = agent_for(opening + action, f"{opening}{label('Final Answer')} So:\n{answer}")
    events = list(agent.stream("?"))
    run = events[-1].run
    assert [(step.call.name, step.call.arguments) for step in run.steps] == [("stock", {"item": item})]
    assert run.text == "".join(event.text for event in events) == f"So:\n{answer}"


@pytest.mark.limit
@pytest.mark.parametrize("piece", ["{", "[", '"', "```\n", "\n", " ", "Thought: ", "9", "-"])
def test_a_degenerate_reply_is_read_quickly(piece):
    assert agent_for().parse_and_execute("Action: find\nAction Input: " + piece * 200_000)[1] == "find"
