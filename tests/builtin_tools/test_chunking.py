import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nanochain import ToolError
from nanochain.builtin_tools import builtin_tool, semantic_chunk, semantic_chunker, sentence_chunk
from nanochain.testing import FakeEmbedder
from nanochain.tools.calls import render

BREAD = (
    "Bread needs flour, water, salt and yeast. Knead the dough until it is smooth. Let the loaf rise overnight. "
    "Bake it in a hot oven until the crust is brown."
)
PLANETS = (
    "Jupiter is the largest planet. Its moons were first seen through a telescope. Saturn orbits further from "
    "the Sun. Space probes have photographed both gas giants."
)


@pytest.mark.parametrize(("size", "sentences"), [(0, 5), (1, 13), (2, 34), (3, 55)])
def test_sentences_per_chunk(size, sentences):
    text = " ".join(["Dr. Lee paid 3.50 today!"] * 60)
    chunks = sentence_chunk(text, size)
    assert chunks[0].count("!") == sentences
    assert " ".join(chunks) == text


def test_sentences_in_japanese():
    assert sentence_chunk("晴れです。" * 6) == ["晴れです。" * 5, "晴れです。"]


def test_the_local_model_cuts_where_the_subject_changes():
    chunks = semantic_chunk(f"{BREAD} {PLANETS}", min_length=50)
    assert [chunk.content for chunk in chunks] == [BREAD, PLANETS]
    assert json.loads(render(chunks))[1]["content"] == PLANETS


def test_one_subject_stays_whole():
    assert len(semantic_chunker(FakeEmbedder())("The bell rings. " * 50)) == 1


@given(
    text=st.lists(st.sampled_from(["Cats purr. ", "Tax is due. ", "\n\n", "x" * 70, " "]), max_size=30).map("".join),
    shortest=st.integers(0, 60),
    longest=st.integers(1, 120),
)
def test_semantic_chunks_fit_and_lose_nothing(text, shortest, longest):
    chunks = semantic_chunker(FakeEmbedder())(text, shortest, longest)
    assert all(0 < len(chunk.content) <= longest for chunk in chunks)
    assert all(text[chunk.start : chunk.end] == chunk.content for chunk in chunks)
    assert "".join("".join(chunk.content for chunk in chunks).split()) == "".join(text.split())


@pytest.mark.limit
def test_a_huge_text_is_refused():
    with pytest.raises(ToolError, match="over the limit"):
        semantic_chunk("Word. " * 200_000)


def test_built_ins_by_name():
    assert builtin_tool("Semantic Chunk")("Short.")[0].content == "Short."
    assert builtin_tool("Google Search") is None
