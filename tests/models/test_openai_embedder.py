import threading

import numpy as np
import pytest

import nanochain as nc
from nanochain.testing import FakeEmbedder
from tests.support.openai_server import Raw, error


def test_blanks_and_repeats_are_not_sent_and_rows_stay_aligned(server):
    texts = ["a", "", "b", "a"]
    vectors = nc.OpenAIEmbedder(dimensions=32).embed(texts)
    assert np.allclose(vectors, FakeEmbedder(dimensions=32).embed(texts))
    assert server.requests == [
        {"model": "text-embedding-3-small", "encoding_format": "float", "dimensions": 32, "input": ["a", "b"]}
    ]
    assert nc.OpenAIEmbedder().embed([" "]).shape == (1, 64)
    assert len(nc.OpenAIEmbedder().embed([])) == 0


def test_batches_keep_to_the_item_and_token_limits(server):
    embedder = nc.OpenAIEmbedder(batch_size=2048, dimensions=2)
    embedder.embed([str(n) for n in range(2049)])
    assert sorted(len(body["input"]) for body in server.requests) == [1, 2048]
    embedder.embed([f"{n} " + "word " * 500 for n in range(900)])
    assert max(sum(len(text.split()) for text in body["input"]) for body in server.requests) < 300_000


def test_batches_overlap(server):
    together = threading.Barrier(3, timeout=10)
    server.default = lambda body: together.wait() and None
    assert len(nc.OpenAIEmbedder(batch_size=1, concurrency=3, max_retries=0).embed(["a", "b", "c"])) == 3


def test_finished_batches_survive_a_failure(server):
    server.reply(None, error(400, "No."))
    embedder = nc.OpenAIEmbedder(batch_size=1, concurrency=1)
    with pytest.raises(nc.ModelError):
        embedder.embed(["a", "b", "c"])
    assert np.allclose(embedder.embed(["a", "b", "c"]), FakeEmbedder(dimensions=64).embed(["a", "b", "c"]))
    assert [body["input"] for body in server.requests] == [["a"], ["b"], ["b"], ["c"]]


@pytest.mark.parametrize(("rows", "message"), [([], "one vector for each"), ([{"embedding": [1, 2]}], "not 3")])
def test_a_wrong_reply(server, rows, message):
    server.reply(Raw({"data": rows}))
    with pytest.raises(nc.ModelError, match=message):
        nc.OpenAIEmbedder(dimensions=3).embed(["a"])


@pytest.mark.limit
def test_bad_input_is_refused_before_anything_is_paid_for(server):
    for texts in ("one text", ["a", "word " * 100_000]):
        with pytest.raises(nc.InputError):
            nc.OpenAIEmbedder().embed(texts)
    with pytest.raises(nc.InputError):
        nc.OpenAIEmbedder(batch_size=5000)
    assert not server.requests
