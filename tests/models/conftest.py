import pytest

import nanochain as nc


@pytest.fixture
def model_for(server):
    """Makes a model that speaks the given API to the loopback server."""

    def make(api, name="claude-sonnet-4-6", **options):
        return nc.ChatModel(name, api=api, base_url=server.url, **options)

    return make
