import inspect
import subprocess
import sys
import uuid
from dataclasses import astuple, replace
from pathlib import Path

import pytest

import nanochain as nc
from nanochain import InputError, MongoDBTools, MongoDBToolsConfig, NanochainWarning, StoreError
from tests.support.databases import free_port, running

pytestmark = pytest.mark.xdist_group("mongodb")


def get_weather(location: str, days: int = 1, tags: list[str] | None = None, *args, **kwargs):
    """Get the weather forecast.

    :param location: The city.
    """
    return f"Rain in {location}"


async def shout(*args):
    """Shout loudly."""


@pytest.fixture
def config(server):
    return MongoDBToolsConfig(running("mongodb").url, db_name=uuid.uuid4().hex)


@pytest.fixture
def tools(config):
    with MongoDBTools(config) as opened:
        yield opened


def found(tools, query, count=9):
    return [each["function"]["name"] for each in tools.populate_tools(query, num_tools=count)]


def test_the_defaults_are_usable_and_hide_the_password():
    defaults = (None, "function_calling_db", "tools", "text-embedding-3-small", 256, 150, "vector_index")
    assert astuple(MongoDBToolsConfig()) == defaults
    assert "hunter2" not in repr(MongoDBToolsConfig("mongodb://me:hunter2@127.0.0.1"))


def test_get_embedding(server):
    vector = nc.get_embedding("two\nlines")
    assert (len(vector), type(vector[0]), server.requests[0]["input"]) == (256, float, ["two lines"])
    with pytest.raises(InputError):
        nc.get_embedding(["a"])


def test_the_example_in_the_docs(server, monkeypatch):
    monkeypatch.setenv("MONGO_URI", running("mongodb").url)
    page = (Path(__file__).parents[1] / "docs/toolbox.md").read_text(encoding="utf-8")
    names = {}
    exec(page.split("```py\n")[1].split("```")[0], names)
    with names["tools"]:
        assert [each["function"]["name"] for each in names["definitions"]] == ["get_weather"]


def test_a_memorizz_program(tools, server, capsys):
    assert tools.db.list_collection_names(filter={"name": "tools"}) == ["tools"]
    assert tools.mongodb_toolbox()(get_weather) is get_weather
    assert inspect.iscoroutinefunction(tools.mongodb_toolbox()(shout))
    assert server.requests == []
    weather, other = (each["function"] for each in tools.populate_tools("the weather"))
    schema = weather["parameters"]
    assert weather["description"] == inspect.getdoc(get_weather)
    assert (schema["required"], schema["additionalProperties"]) == (["location"], False)
    assert list(schema["properties"]) == ["location", "days", "tags"]
    assert schema["properties"]["location"] == {"type": "string", "description": "The city."}
    assert schema["properties"]["days"] == {"type": "integer", "default": 1, "description": "Parameter days"}
    assert other["parameters"] == {"type": "object", "properties": {}, "required": [], "additionalProperties": False}
    assert [request["dimensions"] for request in server.requests] == [256, 256]
    assert tools.tools_collection.find_one({"name": "get_weather"})["parameters"] == schema
    assert tools.toolbox.call("get_weather", location="Oslo") == "Rain in Oslo"
    assert len(found(tools, "weather", 500)) == 2
    assert capsys.readouterr() == ("", "")


def test_a_script_that_only_registers_stores_its_tools_at_exit(tools, config, server, monkeypatch):
    script = f"""
from nanochain import MongoDBToolsConfig, get_mongodb_toolbox
mongodb_toolbox = get_mongodb_toolbox(MongoDBToolsConfig(db_name={config.db_name!r}))
@mongodb_toolbox()
def greet(name: str):
    "Say hello."
"""
    monkeypatch.setenv("MONGO_URI", config.mongo_uri)
    for _ in range(2):
        assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stderr == ""
    assert len(server.requests) == 1
    assert found(tools, "hello") == ["greet"]
    tools.mongodb_toolbox()(shout)
    assert found(tools, "hello") == ["shout"]


def test_a_second_instance_sees_tools_that_are_still_waiting(tools, config):
    tools.mongodb_toolbox()(nc.tool(shout))
    with MongoDBTools(config) as reader:
        assert found(reader, "shout") == ["shout"]


def test_many_tools_are_stored_in_batches(tools, server):
    for number in range(130):
        tools.mongodb_toolbox()(nc.Tool(f"tool{number}", "Work.", dict, {}))
    assert [len(request["input"]) for request in server.requests] == [64, 64]
    assert tools.tools_collection.count_documents({}) == 130


def test_other_collections(tools, config):
    tools.mongodb_toolbox(tools.db["more"])(shout)
    tools.mongodb_toolbox("tools")(get_weather)
    assert found(tools, "shout") == ["get_weather"]
    with pytest.raises(InputError, match="1536 dimensions"):
        tools.create_toolbox("more", {"fields": [{"numDimensions": 1536}]})
    assert tools.create_toolbox("more", {"mappings": {"fields": {"embedding": {"dimensions": 256}}}}) is True
    assert (found(tools, "weather"), tools.tools_collection.name) == (["shout"], "more")
    assert config.collection_name == "tools"


def test_documents_that_memorizz_wrote_are_kept(tools):
    tools.tools_collection.insert_one({"name": "old", "embedding": [0.1]})
    assert found(tools, "old") == []
    tools.mongodb_toolbox()(shout)
    assert found(tools, "old") == ["shout"]
    assert tools.tools_collection.count_documents({"name": "old"}) == 1


def test_a_repeated_name_warns(tools):
    tools.mongodb_toolbox()(shout)
    with pytest.warns(NanochainWarning, match="replaces"):
        tools.mongodb_toolbox()(nc.Tool("shout", "Whisper.", dict, {}))
    assert tools.populate_tools("shout")[0]["function"]["description"] == "Whisper."


def test_mistakes_are_errors(tools, config):
    with pytest.raises(ValueError, match="no docstring"):
        tools.mongodb_toolbox()(lambda: None)
    with pytest.raises(InputError, match=r"@mongodb_toolbox\(\)"):
        tools.mongodb_toolbox(shout)
    with pytest.raises(InputError, match="MONGO_URI"):
        nc.get_mongodb_toolbox()
    with pytest.raises(InputError, match="takes a config"):
        MongoDBTools(config.mongo_uri)
    with pytest.raises(StoreError, match="text-embedding-3-large"):
        MongoDBTools(replace(config, embedding_model="text-embedding-3-large"))


def test_an_unreachable_server_is_an_error_without_the_password():
    pytest.importorskip("pymongo")
    with pytest.raises(StoreError) as caught:
        MongoDBTools(MongoDBToolsConfig(f"mongodb://me:hunter2@127.0.0.1:{free_port()}/?serverSelectionTimeoutMS=50"))
    assert "hunter2" not in str(caught.value)
