import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nanochain.models.providers import chat_completions
from nanochain.models.replies import VisibleText, visible_text
from tests.support.openai_server import delta


def piece(arguments="", name=None, **fields):
    return delta(tool_calls=[{**fields, "function": {"name": name, "arguments": arguments}}])


def assembled(chunks):
    assembler = chat_completions.StreamAssembler()
    for chunk in chunks:
        assembler.add(chunk)
    return assembler.response(True)["choices"][0]["message"]


def calls_in(chunks):
    return [(each["function"]["name"], each["function"]["arguments"]) for each in assembled(chunks)["tool_calls"]]


@pytest.mark.parametrize(
    "chunks",
    [
        [piece("{", "a", id="1", index=0), piece("}", index=0), piece("{}", "b", id="2", index=0)],
        [piece("{", "a", id="1"), piece("}"), piece("{", "b", id="2"), piece("}", id="")],
        [piece("{", "a", id="1", index=0), piece("{", "b", id="2", index=1), piece("}", index=0), piece("}", index=1)],
        [piece("{", "a", id="1", index=0), piece("}", "a", id="1", index=0), piece("{}", "b", index=1)],
        [piece("{}", "a", id="", index=0), piece("{}", "b", id="", index=0)],
    ],
)
def test_servers_number_their_deltas_in_many_ways(chunks):
    assert calls_in(chunks) == [("a", "{}"), ("b", "{}")]


def test_provider_fields_are_joined_and_other_choices_ignored():
    other = {"choices": [{"index": 1, "delta": {"content": "no"}}]}
    parts = delta(content=[{"type": "text", "text": "Hi"}], details=[2], mark={"a": 1})
    message = assembled([delta(reasoning="a", details=[1]), other, delta(reasoning="b"), parts])
    assert message == {"content": "Hi", "reasoning": "ab", "details": [1, 2], "mark": {"a": 1}, "tool_calls": []}


@given(st.lists(st.dictionaries(st.text(), st.text(), max_size=2), min_size=1, max_size=4), st.randoms())
def test_interleaved_calls_come_out_whole(arguments, random):
    queues = {index: list(json.dumps(each)) for index, each in enumerate(arguments)}
    chunks = [piece("", f"t{index}", id=str(index), index=index) for index in queues]
    while waiting := [index for index, queue in queues.items() if queue]:
        index = random.choice(waiting)
        chunks.append(piece(queues[index].pop(0), index=index))
    assert [json.loads(text) for _, text in calls_in(chunks)] == arguments


@given(
    st.text("ab <>\n"), st.booleans(), st.lists(st.text("ab", min_size=1, max_size=4), max_size=3), st.integers(1, 9)
)
def test_streamed_text_equals_the_whole_however_it_is_cut(text, thinks, stop, size):
    text = "<think>ab</think>" * thinks + text
    visible = VisibleText(stop)
    pieces = [visible.add(text[at : at + size]) for at in range(0, len(text), size)]
    assert "".join(pieces) + visible.end() == visible_text(text, stop)[0]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("hmm</think>Yes", "Yes"),
        ("<think>never closed", ""),
        ("```\nsplit(r'.*</think>')\n```", "```\nsplit(r'.*</think>')\n```"),
        ("Close it with </think> there.", "Close it with </think> there."),
        ("Write <think>x</think> to think.", "Write <think>x</think> to think."),
        ("    indented()", "    indented()"),
    ],
)
def test_reasoning_is_removed_and_mentions_of_it_stay(text, shown):
    assert visible_text(text, ())[0] == shown
