"""Small specs, and tools loaded from them that send to a Recorder."""

from nanochain import load_openapi_tools
from tests.tools.serving import Recorder

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
OK = {"responses": {"200": {"description": "Done"}}}


def spec_of(operation=None, path="/items", method="get", **top):
    return {
        "openapi": "3.0.3",
        "info": {"title": "Shop", "version": "1"},
        "servers": [{"url": "http://shop.test/v1"}],
        "paths": {path: {method: {"operationId": "items", **OK, **(operation or {})}}},
        **top,
    }


def param(name, location="query", schema=STRING, **more):
    return {"name": name, "in": location, "schema": schema, "required": location == "path", **more}


def body(schema, media_type="application/json", **more):
    return {"requestBody": {"required": True, "content": {media_type: {"schema": schema, **more}}}}


def obj(*required, **properties):
    return {"type": "object", "properties": properties} | ({"required": list(required)} if required else {})


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def load(spec, wire=None, **options):
    """The spec's one tool, and its Recorder."""
    wire = wire or Recorder()
    (tool,) = load_openapi_tools(spec, http_client=wire.client, **options)
    return tool, wire
