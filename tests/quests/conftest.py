import pytest

from nanochain.quests import JsonFileDatastore, SqliteDatastore
from tests.quests.helpers import LiveStore


@pytest.fixture(params=[JsonFileDatastore, SqliteDatastore])
def store_class(request):
    return request.param


@pytest.fixture(params=[JsonFileDatastore, SqliteDatastore, None])
def store(request, tmp_path):
    return request.param(tmp_path / "players") if request.param else LiveStore()
