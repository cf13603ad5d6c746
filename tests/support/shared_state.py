"""Running a test on each place where processes can share state."""

import pytest

from tests.support.databases import running

SHARED_STORES = [
    "folder",
    pytest.param("postgres", marks=pytest.mark.xdist_group("postgres")),
    pytest.param("redis", marks=pytest.mark.xdist_group("redis")),
]


def location(kind, folder):
    """A value for `store=`. A server outlives the test, so use ids that no other test does."""
    if kind == "folder":
        return str(folder / "state")
    return running(kind).url
