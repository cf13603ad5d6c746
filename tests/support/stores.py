"""Fixtures for tests of the stores."""

import uuid

import pytest

import nanochain as nc
from nanochain.search.stores import open_store
from nanochain.testing import FakeEmbedder
from tests.support.databases import SERVERS, running


def on(*kinds):
    """Run a test on each of these kinds of store, with all of one server's tests in one worker."""
    groups = [[pytest.mark.xdist_group(kind)] if kind in SERVERS else [] for kind in kinds]
    params = [pytest.param(kind, marks=marks) for kind, marks in zip(kinds, groups, strict=True)]
    return pytest.mark.parametrize("place", params, indirect=True)


class Place:
    """Where one test keeps its index."""

    def __init__(self, kind, folder):
        self.kind = kind
        self.server = running(kind) if kind in SERVERS else None
        self.location = self.server.url if self.server else folder if kind == "folder" else None
        self.name = f"Test-{uuid.uuid4().hex[:8]}"
        self.opened = []

    def open(self, embedder=None, **options):
        options = {"store": self.location, "name": self.name, **options}
        self.opened.append(nc.vectorIndex(embedder=embedder or FakeEmbedder(), **options))
        return self.opened[-1]

    def store(self):
        """A new client of the index, without a `vectorIndex` above it."""
        self.opened.append(open_store(self.location, self.name, "fake"))
        return self.opened[-1]


@pytest.fixture
def place(request, tmp_path):
    place = Place(request.param, tmp_path / "index")
    yield place
    for index in place.opened:
        index.close()


def found(index, query, k=10, where=None):
    return index.query_documents(query, k, where=where)["ids"]


def failing(error):
    def fail(*arguments):
        raise error

    return fail
