import copy
import datetime
import json

import httpx2
import pytest
import yaml

from nanochain import InputError, NanochainWarning, load_openapi_tools
from tests.tools.openapi.specs import OK, STRING, body, load, obj, param, spec_of
from tests.tools.serving import Recorder

SUMMARY = "Le café est fermé, désolé. Revenez à l'été pour découvrir nos spécialités."


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("write", [json.dumps, lambda spec: yaml.safe_dump(spec, allow_unicode=True)])
def test_files_load_however_they_were_saved(tmp_path, encoding, write):
    path = tmp_path / "spec.txt"
    path.write_bytes(write(spec_of({"summary": SUMMARY})).replace("\n", "\r\n").encode(encoding))
    assert load(path)[0].description == load(str(path))[0].description == SUMMARY


def test_a_dict_is_left_unchanged_and_may_hold_dates():
    spec = spec_of({"parameters": [param("day", schema=STRING | {"default": datetime.date(2024, 1, 2)})]})
    before = copy.deepcopy(spec)
    assert load(spec)[0].parameters["properties"]["day"]["default"] == "2024-01-02"
    assert spec == before


def test_a_relative_server_is_resolved_against_the_url_of_the_spec():
    spec = spec_of(servers=[{"url": "/v2"}])
    tool, wire = load("http://shop.test/docs/spec.json", Recorder(lambda _: httpx2.Response(200, json=spec)))
    tool()
    assert str(wire.last.url) == "http://shop.test/v2/items"
    with pytest.raises(InputError, match="base_url="):
        load(spec)


VARIABLE = [{"url": "http://shop.test/{ver}", "variables": {"ver": {"default": "v1"}}}]


@pytest.mark.parametrize(
    ("spec", "client", "options", "url"),
    [
        (spec_of(servers=VARIABLE), {}, {}, "http://shop.test/v1/items"),
        (spec_of(servers=VARIABLE), {}, {"parameters": {"ver": "v3"}}, "http://shop.test/v3/items"),
        (spec_of({"servers": [{"url": "http://own.test/"}]}), {}, {}, "http://own.test/items"),
        (spec_of(), {}, {"base_url": "http://mock.test/x/?a=1"}, "http://mock.test/x/items?a=1"),
        (spec_of(), {"base_url": "http://mock.test"}, {}, "http://mock.test/v1/items"),
        (spec_of(), {"base_url": "http://mock.test/x"}, {}, "http://mock.test/x/items"),
        (spec_of(path="@other.test"), {}, {"base_url": "http://mock.test"}, "http://mock.test/@other.test"),
    ],
)
def test_servers(spec, client, options, url):
    tool, wire = load(spec, Recorder(**client), **options)
    tool()
    assert str(wire.last.url) == url


def test_headers_go_to_the_host_of_the_spec_only_if_it_is_the_api():
    wire = Recorder(lambda _: httpx2.Response(200, json=spec_of()))
    load("http://docs.test/spec", wire, headers={"X-Key": "k"})
    load("http://shop.test/spec", wire, headers={"X-Key": "k"}, base_url="http://shop.test/v1")
    assert [request.headers.get("x-key") for request in wire.sent] == [None, "k"]


@pytest.mark.parametrize(
    ("spec", "options", "message"),
    [
        ("nowhere.yaml", {}, "Cannot read nowhere.yaml"),
        ("http://shop.test/spec?key=FAKEKEY", {}, r"shop.test/spec: 404 Not Found"),
        ({"hello": 1}, {}, "not an OpenAPI"),
        (spec_of(), {"base_url": "shop.test"}, "must start with http"),
        (spec_of(), {"timeout": 0}, "above 0"),
        (spec_of(), {"include": ["itmes"]}, "nearest are: items"),
        (spec_of(servers=[{"url": "http://{tenant}.test"}]), {}, "no value for {tenant}"),
    ],
)
def test_bad_input_names_its_cause(spec, options, message):
    with pytest.raises(InputError, match=message):
        load(spec, Recorder(lambda _: httpx2.Response(404)), **options)


def shop():
    paths = {
        "/pets": {"get": {"operationId": "pets.list", "tags": ["pets"], **OK}, "post": {"tags": ["pets"], **OK}},
        "/pets/{id}": {"delete": {"operationId": "pets_list", **OK}},
        "x-note": "Not a path",
    }
    return spec_of(paths=paths)


@pytest.mark.parametrize(
    ("include", "names"),
    [
        (None, ["pets_list_2", "post_pets", "pets_list"]),
        ("pets.list", ["pets_list_2"]),
        (["pets"], ["pets_list_2", "post_pets"]),
        (["DELETE /pets/{id}", "post_*"], ["post_pets", "pets_list"]),
        ([], []),
    ],
)
def test_names_are_unique_and_include_selects(include, names):
    assert [tool.name for tool in load_openapi_tools(shop(), include=include)] == names


def test_writes_need_approval_unless_allowed():
    def guarded(allow_writes):
        return [t.name for t in load_openapi_tools(shop(), allow_writes=allow_writes) if t.needs_approval]

    assert guarded(False) == ["post_pets", "pets_list"]
    assert guarded(True) == []
    assert guarded(["post_pets"]) == ["pets_list"]
    with pytest.warns(NanochainWarning, match="matches no tool"):
        assert guarded("post") == ["post_pets", "pets_list"]


def test_allowing_one_write_does_not_allow_another_whose_id_is_its_name():
    spec = spec_of(paths={"/a": {"post": {"operationId": "a.b"}, "delete": {"operationId": "a_b"}}})
    assert sum(tool.needs_approval for tool in load_openapi_tools(spec, allow_writes=["a_b"])) == 1


@pytest.mark.parametrize(
    ("broken", "message"),
    [
        (body({"$ref": "#/nowhere"}), "points at nothing"),
        (body({"$ref": "http://other.test/a.json"}), "remote"),
        (body({"$ref": "../outside.json"}), "leaves the spec's folder"),
        ({"parameters": [{"$ref": "#/paths/~1bad/post/parameters/0"}]}, "circle"),
        ({"parameters": [{"name": "a"}]}, "not valid OpenAPI"),
        ({"parameters": [param("a", "pocket")]}, "pocket"),
        ("text", "where a mapping belongs"),
    ],
)
def test_a_bad_operation_is_reported_and_the_others_load(tmp_path, broken, message):
    spec = spec_of()
    spec["paths"]["/bad"] = {"post": broken}
    (tmp_path / "outside.json").write_text(json.dumps(STRING))
    (tmp_path / "api").mkdir()
    (path := tmp_path / "api" / "spec.json").write_text(json.dumps(spec))
    with pytest.warns(NanochainWarning, match=f"spec.json: skipped POST /bad: .*{message}"):
        tool, wire = load(path)
    assert (tool.name, wire.sent) == ("items", [])


def test_a_spec_may_be_split_across_files_in_its_folder(tmp_path):
    files = {
        "spec.json": spec_of(paths={"/items": {"$ref": "parts/items.json"}}, components={"Name": STRING}),
        "parts/items.json": {"post": body({"$ref": "./item.json#/Item"})},
        "parts/item.json": {
            "Item": obj(name={"$ref": "../spec.json#/components/Name"}, size={"$ref": "#/Size"}),
            "Size": {"enum": ["S", "M"]},
        },
    }
    (tmp_path / "parts").mkdir()
    for name, data in files.items():
        (tmp_path / name).write_text(json.dumps(data))
    assert load(tmp_path / "spec.json")[0].parameters["properties"] == {"name": STRING, "size": {"enum": ["S", "M"]}}


@pytest.mark.limit
def test_oversized_specs_are_refused(tmp_path):
    with (path := tmp_path / "huge.json").open("wb") as file:
        file.truncate(2_000_000_000)
    with pytest.raises(InputError, match="larger than the limit"):
        load(path)
    spec = spec_of()
    spec["self"] = spec
    with pytest.raises(InputError, match="nested more than"):
        load(spec)
