import json

import pytest

from nanochain import InputError, NanochainWarning, ToolError, ToolLoader, ToolNotFoundException
from nanochain.tools import directory as directory_module
from tests.tools.openapi.specs import OK, STRING, body, obj, param, spec_of
from tests.tools.serving import Recorder, serve

INTEGRATION = """
openApi: ./openapi.yaml
description: A note for developers
paths:
  /tides:
    get:
      description: {en: Tide times, ja: 潮汐を調べる}
      parameters:
        - {in: query, name: pass, runtime: false}
        - {in: query, name: Port, description: {en: The port, ja: 港}, runtime: true}
        - {in: query, name: days, description: How far ahead, default: 1}
"""


@pytest.fixture
def folder(tmp_path):
    days = param("days", schema=STRING | {"enum": [1, 7]}, required=True)
    tides = {"summary": "Untranslated", "parameters": [param("port"), days], **OK}
    paths = {"/tides": {"get": tides}, "/alerts": {"post": body(obj("pass", "text", text=STRING, **{"pass": STRING}))}}
    (tmp_path / "integrations/tides").mkdir(parents=True)
    (tmp_path / "integrations/tides/openapi.yaml").write_text(json.dumps(spec_of(paths=paths)))
    (tmp_path / "index.yaml").write_text("integrations:\n  - {id: tides, name: Tides}")
    rewrite(tmp_path, INTEGRATION)
    return tmp_path


def rewrite(folder, text):
    (folder / "integrations/tides/integration.yaml").write_text(text, "utf-8")


@pytest.mark.parametrize(
    ("language", "description", "port"),
    [("en", "Tide times", "The port"), ("ja_JP", "潮汐を調べる", "港"), ("fr-CA", "Tide times", "The port")],
)
def test_descriptions_come_in_the_chosen_language(folder, language, description, port):
    (tool,) = ToolLoader("tides", language, directory=folder).get_tools()
    assert tool.description == description
    assert tool.parameters["properties"] == {
        "port": STRING | {"description": port},
        "days": STRING | {"enum": ["1", "7"], "description": "How far ahead", "default": "1"},
    }


def test_hidden_values_are_required_of_the_developer_and_defaults_are_sent(folder):
    wire = Recorder()
    loader = ToolLoader("tides", directory=str(folder), http_client=wire.client)
    with pytest.raises(ToolError, match="'pass'"):
        loader.get_tools()[0](port="Oban")
    (tool,) = loader.get_tools({"pass": "k"})
    tool(port="Oban")
    tool(days=7)
    assert [request.url.query for request in wire.sent] == [b"port=Oban&days=1&pass=k", b"days=7&pass=k"]


def test_unlisted_operations_are_offered_only_on_request(folder):
    loader = ToolLoader("tides", directory=folder)
    assert [(t.name, t.needs_approval) for t in loader.get_tools(include="POST *")] == [("post_alerts", True)]
    rewrite(folder, "openApi: openapi.yaml")
    assert [t.description for t in ToolLoader("tides", directory=folder).get_tools()] == [
        "Untranslated",
        "POST /alerts",
    ]


def test_an_override_may_describe_or_hide_a_field_of_the_body(folder):
    fields = "[{in: body, name: text, description: What to say}, {name: pass, runtime: false}]"
    rewrite(folder, f"openApi: openapi.yaml\npaths: {{/alerts: {{post: {{parameters: {fields}}}}}}}")
    wire = Recorder()
    loader = ToolLoader("tides", directory=folder, http_client=wire.client)
    (tool,) = loader.get_tools()
    assert tool.parameters["properties"] == {"text": STRING | {"description": "What to say"}}
    with pytest.raises(ToolError, match="'pass'"):
        tool(text="hi")
    loader.get_tools({"pass": "k"})[0](text="hi")
    assert (wire.target, json.loads(wire.last.content)) == ("/v1/alerts", {"text": "hi", "pass": "k"})


def test_an_override_that_matches_nothing_is_reported(folder):
    rewrite(folder, INTEGRATION + "  /gone:\n    get:\n")
    with pytest.warns(NanochainWarning, match="GET /gone"):
        assert len(ToolLoader("tides", directory=folder).get_tools()) == 1


def test_a_directory_at_a_url_which_the_module_setting_may_name(folder, monkeypatch):
    def handle(it):
        file = folder / it.path.removeprefix("/tools/")
        it.reply(200, file.read_bytes()) if file.is_file() else it.reply(404)

    with serve(handle) as url:
        monkeypatch.setattr(directory_module, "TOOL_DIRECTORY_ENDPOINT", f"{url}/tools/")
        assert ToolLoader.list_integrations() == {"tides": "Tides"}
        assert ToolLoader("tides").get_tools()[0].description == "Tide times"
        with pytest.raises(ToolNotFoundException, match="list_integrations"):
            ToolLoader("winds")
        rewrite(folder, f"openApi: {url}/tools/integrations/tides/openapi.yaml")
        assert ToolLoader("tides", directory=folder).spec["info"]["title"] == "Shop"
        rewrite(folder, "openApi: '%2e%2e/other.yaml'")
        with pytest.raises(InputError, match="refused"):
            ToolLoader("tides")


def test_a_misspelt_index_still_lists_what_loads(folder):
    (folder / "index.yaml").write_text("integrations:\n  - {id: tdies, name: Tides}\n  - id: gone")
    with pytest.warns(NanochainWarning, match="no folder"):
        assert ToolLoader.list_integrations(folder) == {"tides": "Tides"}
    (folder / "index.yaml").write_text("- tides")
    with pytest.raises(InputError, match="must list"):
        ToolLoader.list_integrations(folder)


@pytest.mark.parametrize(("name", "message"), [("tdies", "Did you mean 'tides'"), ("../tides", "not an integration")])
def test_unknown_names(folder, name, message):
    with pytest.raises(ToolNotFoundException, match=message):
        ToolLoader(name, directory=folder)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("openApi: ../other.yaml", "refused"),
        ("openApi: /other.yaml", "refused"),
        ("openApi: file:///other.yaml", "refused"),
        ("openApi: openapi.yaml\npaths: {/tides: {get: {parameters: [{in: query}]}}}", "needs a `name`"),
        ("description: No spec", "must name its spec"),
        ("openApi: openapi.yaml\npaths: [a]", "must map paths"),
    ],
)
def test_bad_integrations(folder, text, message):
    rewrite(folder, text)
    with pytest.raises(InputError, match=message):
        ToolLoader("tides", directory=folder).get_tools()
