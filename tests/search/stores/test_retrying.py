"""Searches that meet a document as it is replaced."""

from itertools import count

import pytest

import nanochain as nc
from nanochain.errors import NanochainWarning
from nanochain.testing import FakeEmbedder
from tests.support.stores import on


def replacing(writer, times):
    """A reranker during which another connection replaces the status page."""
    numbers = count(1)

    def rerank(query, texts):
        number = next(numbers)
        if number <= times:
            writer.add_documents([f"The lift status is {number}."], ids=["status"])
        return [float("status" in text) for text in texts]

    return rerank


@pytest.mark.filterwarnings("error::nanochain.errors.NanochainWarning")
def test_a_folder_gives_a_document_that_is_replaced_during_every_attempt(tmp_path):
    writer = nc.vectorIndex(store=tmp_path, embedder=FakeEmbedder())
    writer.add_documents(["The lift status is 0.", "The lift is blue."], ids=["status", "colour"])
    reader = nc.vectorIndex(store=tmp_path, embedder=FakeEmbedder(), reranker=replacing(writer, 1000))
    assert [passage.text for passage in reader.search("lift")] == ["The lift status is 1.", "The lift is blue."]
    assert reader.query_documents("lift")["documents"] == ["The lift status is 3.", "The lift is blue."]


@on("postgres")
def test_a_server_tries_again_and_in_the_end_gives_the_other_documents(place):
    index = place.open()
    index.add_documents(["The lift status is 0.", "The lift is blue."], ids=["status", "colour"])
    index.reranker = replacing(index, 3)
    assert [passage.text for passage in index.search("lift")] == ["The lift status is 3.", "The lift is blue."]

    index.reranker = replacing(index, 1000)
    with pytest.warns(NanochainWarning, match="'status' was replaced again and again"):
        assert [passage.id for passage in index.search("lift")] == ["colour"]
