import asyncio
import email
import json
from urllib.parse import parse_qsl

import httpx2
import pytest
from openapi_core import OpenAPI
from openapi_core.testing import MockRequest
from werkzeug.datastructures import Headers, ImmutableMultiDict

from nanochain import InputError, ToolError
from tests.tools.openapi.specs import INTEGER, OK, STRING, body, load, obj, param, spec_of
from tests.tools.serving import Recorder

LIST, PAIR = {"type": "array", "items": INTEGER}, obj(k=STRING, n=INTEGER)
FILE = {"type": "string", "format": "binary"}
FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"


def understood(spec, request):
    """What openapi-core reads from the request. It raises if the request breaks the spec."""
    content_type = request.headers.get("content-type", "")
    mock = MockRequest(
        "http://shop.test", request.method, request.url.path, data=request.content, content_type=content_type
    )
    mock.parameters.query = ImmutableMultiDict(parse_qsl(request.url.query.decode()))
    mock.parameters.header = Headers(list(request.headers.items()))
    mock.parameters.cookie = ImmutableMultiDict(parse_qsl(request.headers.get("cookie", ""), separator="; "))
    result = OpenAPI.from_dict(spec).unmarshal_request(mock)
    result.raise_for_errors()
    return result


def parts(request):
    head = f"Content-Type: {request.headers['content-type']}\r\n\r\n".encode()
    return [
        (part.get_param("name", header="content-disposition"), part.get_filename(), part.get_payload(decode=True))
        for part in email.message_from_bytes(head + request.content).get_payload()
    ]


@pytest.mark.parametrize(
    ("location", "layout", "schema", "value", "expected"),
    [
        ("query", {}, STRING, "a b&c=é#", "v=a%20b%26c%3D%C3%A9%23"),
        ("query", {}, {"type": "boolean"}, False, "v=false"),
        ("query", {}, INTEGER, 3.0, "v=3"),
        ("query", {}, LIST, [4, 6], "v=4&v=6"),
        ("query", {"explode": False}, LIST, [4, 6], "v=4,6"),
        ("query", {"explode": False}, PAIR, {"k": "x", "n": 1}, "v=k,x,n,1"),
        ("query", {"style": "spaceDelimited"}, LIST, [4, 6], "v=4%206"),
        ("query", {"style": "pipeDelimited"}, LIST, [4, 6], "v=4%7C6"),
        ("query", {"style": "deepObject", "explode": True}, PAIR, {"k": "x"}, "v%5Bk%5D=x"),
        ("query", {"allowReserved": True}, STRING, "a/b:c&d", "v=a/b:c%26d"),
        ("path", {}, LIST, [4, 6], "4,6"),
        ("path", {}, PAIR, {"k": "x", "n": 1}, "k,x,n,1"),
        ("path", {"explode": True}, PAIR, {"k": "x", "n": 1}, "k=x,n=1"),
        ("path", {"style": "label"}, LIST, [4, 6], ".4,6"),
        ("path", {"style": "label", "explode": True}, LIST, [4, 6], ".4.6"),
        ("path", {"style": "matrix"}, LIST, [4, 6], ";v=4,6"),
        ("path", {"style": "matrix", "explode": True}, LIST, [4, 6], ";v=4;v=6"),
        ("path", {"style": "matrix", "explode": True}, PAIR, {"k": "x", "n": 1}, ";k=x;n=1"),
        ("header", {}, STRING, "a b/c", "a b/c"),
        ("header", {}, LIST, [4, 6], "4,6"),
        ("header", {"explode": True}, PAIR, {"k": "x", "n": 1}, "k=x,n=1"),
        ("cookie", {}, STRING, "a; admin=1", "v=a%3B%20admin=1"),
        ("cookie", {"explode": False}, LIST, [4, 6], "v=4,6"),
    ],
)
def test_each_style_is_sent_as_an_independent_validator_reads_it(location, layout, schema, value, expected):
    path = "/items/{v}" if location == "path" else "/items"
    spec = spec_of({"parameters": [param("v", location, schema, **layout)]}, path)
    tool, wire = load(spec)
    tool(v=value)
    sent = {
        "query": wire.last.url.query.decode(),
        "path": wire.target.removeprefix("/v1/items/"),
        "header": wire.last.headers.get("v"),
        "cookie": wire.last.headers.get("cookie"),
    }
    assert sent[location] == expected
    if layout.get("style") not in ("label", "matrix", "spaceDelimited"):  # openapi-core cannot read these.
        assert getattr(understood(spec, wire.last).parameters, location) == {"v": value}


def test_objects_in_a_query():
    as_json = {"name": "where", "in": "query", "content": {"application/json": {"schema": PAIR}}}
    deep = param("f", schema={"type": "object"}, style="deepObject")
    tool, wire = load(spec_of({"parameters": [param("page", schema=PAIR), as_json, deep]}))
    tool(page={"k": "x", "n": 1}, where={"n": 2}, f={"a": {"b": [7]}, "c": None})
    assert dict(wire.last.url.params) == {"k": "x", "n": "1", "where": '{"n":2}', "f[a][b][0]": "7"}


@pytest.mark.parametrize("method", ["get", "put", "post", "delete", "options", "head", "patch", "trace"])
def test_every_method_sync_and_async(method):
    tool, wire = load(spec_of(method=method))
    assert tool() == asyncio.run(tool.acall()) == {"ok": True}
    assert [request.method for request in wire.sent] == [method.upper()] * 2
    assert tool.needs_approval is (method not in ("get", "head", "options"))


def test_a_path_value_stays_one_segment():
    tool, wire = load(spec_of(path="/notes/{id}"))
    tool(id="a/b?c")
    assert wire.target == "/v1/notes/a%2Fb%3Fc"
    for value in (".", "..", ""):
        with pytest.raises(InputError, match="cannot be empty"):
            tool(id=value)
    assert len(wire.sent) == 1


def test_markers_in_a_path():
    tool, wire = load(spec_of({"parameters": [param("q")]}, "/files/{id}?beta=true#share"))
    tool(id=7, q="x")
    assert wire.target == "/v1/files/7?beta=true&q=x"


def test_the_model_cannot_write_headers_or_choose_the_host():
    tool, wire = load(spec_of({"parameters": [param("X-Note", "header"), param("Host", "header")]}))
    assert list(tool.parameters["properties"]) == ["X-Note"]
    with pytest.raises(InputError, match="line break"):
        tool(X_Note="a\r\nX-Admin: 1")
    with pytest.raises(InputError, match="base_url"):
        tool(base_url="http://other.test")
    assert not wire.sent


def test_a_name_in_both_path_and_body_gives_two_arguments():
    spec = spec_of(body(obj("code", code=STRING)), "/items/{code}", "put")
    spec["paths"]["/items/{code}"]["parameters"] = [param("code", "path")]
    tool, wire = load(spec)
    tool(code="old", body_code="né")
    result = understood(spec, wire.last)
    assert (result.parameters.path, result.body) == ({"code": "old"}, {"code": "né"})


def test_awkward_names_are_mapped_back():
    tool, wire = load(spec_of({"parameters": [param(name) for name in ("@id", "dc:title", "f-db", "名前")]}))
    assert list(tool.parameters["properties"]) == ["id", "dc_title", "f-db", "value"]
    assert "名前" in tool.parameters["properties"]["value"]["description"]
    tool(id="1", f_db="3", value="4", **{"dc:title": "2"})
    assert dict(wire.last.url.params) == {"@id": "1", "dc:title": "2", "f-db": "3", "名前": "4"}


@pytest.mark.parametrize(
    ("schema", "arguments", "sent"),
    [
        (LIST, {"body": [1, 2]}, [1, 2]),
        (LIST, {"body": []}, []),
        ({"type": "object"}, {"body": {"a": 1}}, {"a": 1}),
        ({"oneOf": [obj("a", a=STRING), obj("b", b=STRING)]}, {"body": {"b": "x"}}, {"b": "x"}),
        (PAIR, {}, {}),
        (PAIR, {"k": None, "n": "5"}, {"n": 5}),
        (obj(k=STRING | {"nullable": True}), {"k": None}, {"k": None}),
        (obj(self=STRING), {"self": "x"}, {"self": "x"}),
        (PAIR | {"additionalProperties": True}, {"n": 1, "other": 2}, {"n": 1, "other": 2}),
    ],
)
def test_json_bodies(schema, arguments, sent):
    spec = spec_of(body(schema), method="post")
    tool, wire = load(spec)
    tool(**arguments)
    assert understood(spec, wire.last).body == json.loads(wire.last.content) == sent


def test_an_optional_body_may_be_left_out():
    operation = body(obj("k", k=STRING))
    operation["requestBody"]["required"] = False
    tool, wire = load(spec_of(operation, method="post"))
    tool()
    assert (wire.last.content, wire.last.headers.get("content-type")) == (b"", None)


def test_a_form_body():
    schema = obj(note=STRING, ids=LIST, meta=PAIR, deep=PAIR)
    spec = spec_of(body(schema, FORM, encoding={"deep": {"style": "deepObject", "explode": True}}), method="post")
    tool, wire = load(spec)
    tool(note="a&b é", ids=[1, 2])
    assert understood(spec, wire.last).body == {"note": "a&b é", "ids": [1, 2]}
    tool(meta={"n": 1}, deep={"k": "x"})
    assert parse_qsl(wire.last.content.decode()) == [("meta", '{"n":1}'), ("deep[k]", "x")]


def test_a_multipart_body_never_reads_a_path(tmp_path):
    (private := tmp_path / "private.txt").write_text("private")
    schema = obj(note=STRING, meta=PAIR, ids=LIST, files={"type": "array", "items": FILE})
    tool, wire = load(spec_of(body(schema, MULTIPART), method="post"))
    tool(note="é", meta={"n": 1}, ids=[1, 2], files=[b"\xff\0", "data:image/png;base64,AAE=", str(private)])
    assert parts(wire.last) == [
        ("note", None, "é".encode()),
        ("meta", None, b'{"n":1}'),
        ("ids", None, b"1"),
        ("ids", None, b"2"),
        ("files", "files.bin", b"\xff\0"),
        ("files", "files.png", b"\0\1"),
        ("files", "files.bin", str(private).encode()),
    ]
    tool()
    assert wire.last.content == b"--empty--\r\n"
    with pytest.raises(InputError, match="base64"):
        tool(files=["data:image/png;base64,A"])


@pytest.mark.parametrize(
    ("media_type", "schema", "sent_as"),
    [
        ("text/plain", STRING, "text/plain"),
        ("application/xml", PAIR, "application/xml"),
        ("image/*", FILE, "application/octet-stream"),
    ],
)
def test_raw_bodies(media_type, schema, sent_as):
    tool, wire = load(spec_of(body(schema, media_type), method="put"))
    tool(body="<k>é</k>")
    assert (wire.last.headers["content-type"], wire.last.content) == (sent_as, "<k>é</k>".encode())


def test_json_is_preferred_both_ways():
    content = {kind: {"schema": PAIR} for kind in ("application/xml", FORM, "application/vnd.shop+json")}
    operation = {"requestBody": {"content": content}, "responses": {200: {"content": content}}}
    tool, wire = load(spec_of(operation, method="post"))
    tool(n=1)
    assert wire.last.headers["content-type"] == wire.last.headers["accept"] == "application/vnd.shop+json"


def swagger(*parameters, **more):
    operation = {"parameters": list(parameters), **OK, **more}
    top = {"swagger": "2.0", "host": "shop.test", "basePath": "/v2", "schemes": ["http", "https"]}
    return top | {"paths": {"/items": {"post": operation}}, "definitions": {"Item": obj("k", k=STRING)}}


@pytest.mark.parametrize(
    ("layout", "query"), [("csv", "v=1,2"), ("multi", "v=1&v=2"), ("pipes", "v=1%7C2"), ("tsv", "v=1%092")]
)
def test_swagger_lists_and_bodies(layout, query):
    item = {"name": "item", "in": "body", "schema": {"$ref": "#/definitions/Item"}}
    tool, wire = load(swagger({"name": "v", "in": "query", "collectionFormat": layout, **LIST}, item))
    tool(v=[1, 2], k="x")
    assert (str(wire.last.url), wire.last.content) == (f"https://shop.test/v2/items?{query}", b'{"k":"x"}')


def test_swagger_forms():
    ids = {"name": "ids", "in": "formData", "required": True, **LIST}
    tool, wire = load(swagger(ids))
    tool(ids=[1, 2])
    assert (wire.last.headers["content-type"], wire.last.content) == (FORM, b"ids=1,2")
    tool, wire = load(swagger(ids, {"name": "file", "in": "formData", "type": "file"}))
    tool(ids=[1, 2], file="hi")
    assert parts(wire.last) == [("ids", None, b"1,2"), ("file", "file.bin", b"hi")]


JAPANESE = "東京都の天気は晴れです。明日は雨が降るでしょう。" * 3


@pytest.mark.parametrize(
    ("status", "media_type", "content", "result"),
    [
        (200, "application/json", b'\xef\xbb\xbf{"a": 1}', {"a": 1}),
        (200, "application/json", b"{oops", "{oops"),
        (200, "text/html", b"[1]", [1]),
        (200, "application/xml", b"<a/>", "<a/>"),
        (200, "text/plain; charset=latin-1", b"caf\xe9", "café"),
        (200, "text/plain; charset=nonsense", "café".encode(), "café"),
        (200, "text/csv", JAPANESE.encode("shift_jis"), JAPANESE),
        (200, "image/png", b"\x89PNG", "200 OK: 4 bytes of image/png data, which is not text."),
        (200, "", b"\x89PNG\r\n\x1a\n" + bytes(range(28)), "200 OK: 36 bytes of unknown data, which is not text."),
        (204, "", b"", "204 No Content (no content)"),
    ],
)
def test_replies(status, media_type, content, result):
    wire = Recorder(lambda _: httpx2.Response(status, content=content, headers={"content-type": media_type}))
    assert load(spec_of(), wire)[0]() == result


def test_an_error_status_is_explained_briefly():
    tool, _ = load(spec_of(), Recorder(lambda _: httpx2.Response(404, text="No such item. " * 999)))
    with pytest.raises(ToolError, match=r"404 Not Found\. No such item") as caught:
        tool()
    assert len(str(caught.value)) < 2100


def test_a_cut_reply_says_so():
    tool, _ = load(spec_of(), Recorder(lambda _: httpx2.Response(200, json=[1] * 999)), max_response_bytes=5)
    assert tool() == "[The reply was cut at 5 bytes. Ask for less.]\n[1,1,"
