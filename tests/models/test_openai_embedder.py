import threading

import httpx2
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


def test_the_default_batch_suits_a_server_that_takes_100_texts(server):
    server.default = lambda body: len(body["input"]) > 100 and error(400, "at most 100 requests can be in one batch")
    assert len(nc.vectorIndex([f"text {n}" for n in range(250)], embedder=nc.OpenAIEmbedder())) == 250
    assert sorted(len(body["input"]) for body in server.requests) == [50, 100, 100]


def test_connection_options_reach_every_request(server):
    tokens = iter(["first-token", "second-token"])
    sent = []
    with httpx2.Client(event_hooks={"request": [sent.append]}) as client:
        embedder = nc.OpenAIEmbedder(
            api_key=lambda: next(tokens),
            extra_headers={"x-team": "search"},
            extra_query={"api-version": "1"},
            http_client=client,
        )
        embedder.embed(["a"])
        embedder.embed(["b"])
    assert [request.headers["authorization"] for request in sent] == ["Bearer first-token", "Bearer second-token"]
    assert {(request.headers["x-team"], request.url.query) for request in sent} == {("search", b"api-version=1")}
