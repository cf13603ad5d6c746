import json

import httpx2
import pytest

import nanochain as nc
from nanochain import InputError, ToolError, load_openapi_tools
from nanochain.testing import FakeModel
from tests.tools.openapi.specs import STRING, body, load, obj, param, spec_of
from tests.tools.serving import Recorder

SCHEMES = {
    "byQuery": {"type": "apiKey", "in": "query", "name": "appid"},
    "byHeader": {"type": "apiKey", "in": "header", "name": "X-Key"},
    "byCookie": {"type": "apiKey", "in": "cookie", "name": "sid"},
    "bearer": {"type": "http", "scheme": "bearer"},
    "basic": {"type": "http", "scheme": "basic"},
    "oauth": {"type": "oauth2", "flows": {}},
    "Misplaced": {"type": "array"},
}


def secured(*requirements, **operation):
    security = [{name: [] for name in each.split()} for each in requirements]
    return spec_of(operation, security=security, components={"securitySchemes": SCHEMES})


@pytest.mark.parametrize(
    ("scheme", "options", "client", "where", "sent"),
    [
        ("byQuery", {"parameters": {"appid": "k&1"}}, {}, "query", "appid=k%261"),
        ("byQuery", {"parameters": {"byQuery": "k"}}, {}, "query", "appid=k"),
        ("byQuery", {}, {"params": {"appid": "k"}}, "query", "appid=k"),
        ("byHeader", {"parameters": {"x-key": "k\n"}}, {}, "x-key", "k"),
        ("byHeader", {"headers": {"X-KEY": "k"}}, {}, "x-key", "k"),
        ("byHeader", {}, {"headers": {"X-Key": "k"}}, "x-key", "k"),
        ("byCookie", {"parameters": {"sid": "k="}, "headers": {"Cookie": "a=1"}}, {}, "cookie", "a=1; sid=k="),
        ("byCookie", {"headers": {"Cookie": "a=1; sid=k"}}, {}, "cookie", "a=1; sid=k"),
        ("bearer", {"parameters": {"bearer": "k"}}, {}, "authorization", "Bearer k"),
        ("oauth", {"parameters": {"oauth": "Bearer k"}}, {}, "authorization", "Bearer k"),
        ("oauth", {"parameters": {"Authorization": "Token k"}}, {}, "authorization", "Token k"),
        ("basic", {"parameters": {"basic": ("u", "p")}}, {}, "authorization", "Basic dTpw"),
        ("basic", {"parameters": {"basic": "u:p"}}, {}, "authorization", "Basic dTpw"),
        ("basic", {}, {"auth": ("u", "p")}, "authorization", "Basic dTpw"),
    ],
)
def test_credentials_reach_the_wire(scheme, options, client, where, sent):
    tool, wire = load(secured(scheme), Recorder(**client), **options)
    tool()
    assert (wire.last.url.query.decode() if where == "query" else wire.last.headers[where]) == sent
    assert tool.parameters["properties"] == {}


def test_a_missing_credential_is_named_before_any_request():
    tool, wire = load(secured("byQuery byHeader", "basic"), parameters={"appid": "k", "X-Key": None})
    with pytest.raises(ToolError, match=r"'X-Key'.*byHeader.* or .*'basic': \(user, password\)"):
        tool()
    assert not wire.sent


def test_only_the_credentials_of_one_requirement_are_sent():
    presets = {"appid": "a", "X-Key": "b"}
    for requirements, target in [(("", "bearer", "byQuery", "byHeader"), "/v1/items?appid=a"), ((), "/v1/items")]:
        tool, wire = load(secured(*requirements), parameters=presets)
        tool()
        assert (wire.target, wire.last.headers.get("x-key")) == (target, None)
    assert load(secured("bearer", ""))[0]() == load(secured("bearer", security=[]))[0]() == {"ok": True}


def test_a_credential_declared_as_a_parameter_is_never_an_argument():
    spec = secured(parameters=[param("appid", required=True), param("Authorization", "header", required=True)])
    tool, _ = load(spec)
    assert tool.parameters["properties"] == {}
    with pytest.raises(ToolError, match=r"parameters=\{'appid': ...\}\.$"):
        tool()


def test_presets_are_hidden_and_beat_the_model():
    parameters = [param("shop", "path"), param("lang"), param("X-Team", "header"), param("more", schema={})]
    spec = spec_of({"parameters": parameters, **body(obj("owner", owner=STRING, note=STRING))}, "/{shop}", "post")
    presets = {"shop": "s1", "lang": "en", "owner": "me", "unknown": "x"}
    tool, wire = load(spec, parameters=presets, headers={"x-team": "t"})
    assert list(tool.parameters["properties"]) == ["more", "note"]
    tool(note="hi", lang="fr", owner="you", more={"lang": "de", "a": "b"})
    assert (wire.target, wire.last.headers["x-team"]) == ("/v1/s1?a=b&lang=en", "t")
    assert json.loads(wire.last.content) == {"note": "hi", "owner": "me"}


def test_presets_reach_a_body_with_variants():
    variants = {"oneOf": [obj("owner", "a", owner=STRING, a=STRING), obj("owner", "b", owner=STRING, b=STRING)]}
    tool, wire = load(spec_of(body(variants), method="post"), parameters={"owner": "me"})
    assert "owner" not in json.dumps(tool.parameters)
    tool(body={"b": "x", "owner": "you"})
    assert json.loads(wire.last.content) == {"b": "x", "owner": "me"}


TASK = obj("owner_id", owner_id=STRING, title=STRING)
TASKS = {"type": "array", "items": TASK}


@pytest.mark.parametrize("schema", [TASKS, {"oneOf": [TASK, TASKS]}])
def test_a_preset_fills_each_item_of_a_bulk_call(schema):
    tool, wire = load(spec_of(body(schema), method="post"), parameters={"owner_id": "me"})
    assert "owner_id" not in json.dumps(tool.parameters)
    tool(body=[{"title": "a"}, {"title": "b", "owner_id": "you"}])
    assert json.loads(wire.last.content) == [{"title": "a", "owner_id": "me"}, {"title": "b", "owner_id": "me"}]


def test_a_preset_fills_its_only_place_however_deep_and_says_so():
    with pytest.warns(nc.NanochainWarning, match="fills the nested field 'data.tasks.owner_id'"):
        tool, wire = load(spec_of(body(obj(data=obj(tasks=TASKS))), method="post"), parameters={"owner_id": "me"})
    tool(data={"tasks": [{"owner_id": "you"}]})
    assert json.loads(wire.last.content) == {"data": {"tasks": [{"owner_id": "me"}]}}
    with pytest.raises(InputError, match=r"data\.unlisted\.owner_id cannot be set"):
        tool(data={"unlisted": [{"owner_id": "you"}]})


@pytest.mark.parametrize(("style", "query"), [("deepObject", "filter%5Bowner_id%5D=me"), ("form", "owner_id=me")])
def test_a_preset_holds_in_a_filter_even_if_it_is_left_out(style, query):
    spec = spec_of({"parameters": [param("filter", schema=TASK, style=style)]})
    tool, wire = load(spec, parameters={"owner_id": "me", "filter.owner_id": "me"})
    for arguments in ({}, {"filter": {"owner_id": "you"}}):
        tool(**arguments)
        assert wire.target == f"/v1/items?{query}"


@pytest.mark.parametrize(("name", "path"), [("id", "/{id}"), ("key", "/items")])
def test_a_nested_field_that_may_mean_something_else_is_neither_overwritten_nor_open(name, path):
    spec = spec_of(body(obj(tag=obj(**{name: STRING}))), path, "post")
    with pytest.warns(nc.NanochainWarning, match=f"keeps the model from setting the nested field 'tag.{name}'"):
        tool, wire = load(spec, parameters={name: "7"})
    with pytest.raises(InputError, match="cannot be set"):
        tool(tag={name: "8"})
    tool(tag={})
    assert [json.loads(request.content) for request in wire.sent] == [{"tag": {}}]
    for choice, sent in [(None, "8"), ("9", "9")]:
        tool, wire = load(spec, parameters={name: "7", f"tag.{name}": choice})
        tool(tag={name: "8"})
        assert json.loads(wire.last.content) == {"tag": {name: sent}}


def test_a_security_scheme_has_no_hold_on_nested_fields():
    spec = secured("byQuery", **body(obj(app=obj(appid=STRING))))
    tool, wire = load(spec, parameters={"appid": "k"})
    tool(app={"appid": "other"})
    assert json.loads(wire.last.content) == {"app": {"appid": "other"}}


@pytest.mark.parametrize("page", [[1, 2], {"items": [1, 2]}])
@pytest.mark.parametrize(
    ("header", "value", "shown"),
    [
        ("link", '</a?page=2&appid=FAKE-key>; rel="next"', '</a?page=2&appid=[redacted]>; rel="next"'),
        ("x-next-cursor", "abc", "abc"),
        ("x-total-count", "57", "57"),
        ("link", '</a?page=1>; rel="prev"', None),
        ("x-next-page", "", None),
        ("x-nextjs-cache", "HIT", None),
    ],
)
def test_a_model_is_told_of_more_pages_and_a_program_gets_plain_data(page, header, value, shown):
    wire = Recorder(lambda _: httpx2.Response(200, json=page, headers={header: value}))
    tool, _ = load(spec_of(), wire, parameters={"appid": "FAKE-key"})
    assert tool() == page
    run = nc.ReActAgent(tools=[tool], model=FakeModel([FakeModel.call("items"), "Done."])).solve("List them")
    *notes, data = run.steps[0].observation.splitlines()
    assert json.loads(data) == page
    assert notes == [f"[This may be one page of several. {header}: {shown}]"] * bool(shown)


def test_a_client_of_another_library_is_refused():
    with pytest.raises(InputError, match="httpx2 or httpx"):
        load_openapi_tools(spec_of(), http_client=object())


@pytest.mark.parametrize(
    ("options", "client"),
    [
        ({"parameters": {"Shop": "FAKEKEY"}}, {}),
        ({"headers": {"Shop": "FAKEKEY"}}, {}),
        ({}, {"headers": {"Shop": "FAKEKEY"}}),
    ],
)
def test_what_the_spec_calls_a_credential_is_masked_whatever_its_name(options, client):
    schemes = {"odd": {"type": "apiKey", "in": "header", "name": "Shop"}}
    spec = spec_of(security=[{"odd": []}], components={"securitySchemes": schemes})
    wire = Recorder(lambda request: httpx2.Response(200, json=[request.headers["shop"]]), **client)
    assert load(spec, wire, **options)[0]() == ["[redacted]"]


def test_a_header_that_may_be_a_key_is_masked_in_errors():
    wire = Recorder(lambda _: httpx2.Response(403, text="FAKE-shop for billing in New York, 2026-01-01"))
    headers = {"X-Shop": "FAKE-shop", "X-Team": "billing", "X-Version": "2026-01-01"}
    tool, _ = load(spec_of(), wire, headers=headers, parameters={"city": "New York"})
    with pytest.raises(ToolError, match=r"\[redacted\] for billing in New York, 2026-01-01"):
        tool()


def test_a_redirected_delete_does_not_report_success():
    moved = httpx2.Response(301, headers={"location": "/v2/items"})
    wire = Recorder(lambda request: moved if request.url.path == "/v1/items" else httpx2.Response(200))
    tool, _ = load(spec_of(method="delete"), wire)
    with pytest.raises(ToolError, match=r"redirect to http://shop\.test/v2/items"):
        tool()
    assert ([request.method for request in wire.sent], tool.read_only) == (["DELETE"], False)


def test_masking_spares_plain_settings_and_keeps_json_whole():
    reply = {"name": "Imperial College", "account": 12345678, "balance": 5}
    client = httpx2.Client(transport=httpx2.MockTransport(lambda request: httpx2.Response(200, json=reply)))
    parameters = [{"name": name, "in": "query"} for name in ("units", "account")]
    spec = {"openapi": "3.0.0", "paths": {"/a": {"get": {"parameters": parameters}}}}
    presets = {"units": "imperial", "account": 12345678}
    [tool] = nc.load_openapi_tools(spec, base_url="http://127.0.0.1", parameters=presets, http_client=client)
    assert tool() == reply


@pytest.mark.parametrize(("preset", "name"), [("ownerId", "owner_id"), ("dc_owner", "dc:owner")])
def test_a_preset_that_narrowly_misses_its_parameter_is_reported(preset, name):
    with pytest.warns(nc.NanochainWarning, match=f"has '{preset}', but the model can still set") as caught:
        load(spec_of({"parameters": [param(name)]}), parameters={preset: 7, "unused": 1})
    assert [warning.filename.endswith("specs.py") for warning in caught] == [True]


def test_a_preset_that_narrowly_misses_a_nested_field_is_reported():
    with pytest.warns(nc.NanochainWarning, match="has 'ownerId', but the model can still set 'owner_id'"):
        load(spec_of(body(TASKS), method="post"), parameters={"ownerId": "me"})


def test_an_empty_reply_says_where_the_new_thing_is():
    wire = Recorder(lambda _: httpx2.Response(201, headers={"Location": "/items/7?appid=FAKE-key"}))
    tool, _ = load(spec_of(method="post"), wire, parameters={"appid": "FAKE-key"})
    assert tool() == "201 Created: /items/7?appid=[redacted]"
