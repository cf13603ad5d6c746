"""A spec's operations in one shape, whether it is Swagger 2 or OpenAPI 3."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from nanochain.errors import InputError, NanochainWarning
from nanochain.tools.openapi.document import Node, Spec

METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace")
FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_DEFAULT_STYLES = {"path": "simple", "header": "simple", "query": "form", "cookie": "form"}
_SWAGGER_STYLES = {"ssv": "spaceDelimited", "tsv": "tabDelimited", "pipes": "pipeDelimited"}
_SET_BY_HTTP = {"accept", "content-type", "content-length", "transfer-encoding", "host", "connection"}


@dataclass(slots=True)
class Parameter:
    name: str
    location: str  # path, query, header, cookie, or body for what is known of one of its fields
    schema: Any = field(default_factory=lambda: {"type": "string"})
    description: str = ""
    required: bool = False
    style: str = "form"  # One of OpenAPI's, or "json".
    explode: bool = False
    allow_reserved: bool = False
    hidden: bool = False  # Only the developer may give its value.
    fallback: Any = None  # Sent if no value is given.


@dataclass(slots=True)
class Body:
    media_type: str
    schema: Any
    required: bool | None  # None if the spec does not say.
    description: str = ""
    encoding: Node = field(default_factory=dict)


@dataclass(slots=True)
class Operation:
    method: str
    path: str
    name: str  # The tool's: unique in its spec, and fit for function calling.
    id: str
    tags: list[str]
    description: str
    server: Node
    parameters: list[Parameter]
    body: Body | None
    security: list[Node]  # Any one of these will do.
    accept: str | None

    @property
    def endpoint(self) -> str:
        return f"{self.method} {self.path}"


@contextmanager
def reported(spec: Spec, endpoint: str, problems: list[str], name: str = "") -> Iterator[None]:
    """Note a broken operation and go on, so that it does not cost the user all the others."""
    endpoint += f" ({name})" if name else ""
    try:
        yield
    except InputError as error:
        problems.append(f"{spec.name}: skipped {endpoint}: {str(error).rstrip('.')}.")
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        problems.append(f"{spec.name}: skipped {endpoint}: it is not valid OpenAPI ({error!r}).")


def warn(message: str) -> None:
    warnings.warn(message, NanochainWarning, stacklevel=4)


def read_operations(spec: Spec, problems: list[str]) -> list[Operation]:
    operations = []
    for path, item in spec.data["paths"].items():
        if path.startswith("x-") or item is None:
            continue
        with reported(spec, path, problems):
            shared = spec.follow(item)
            for method in (key for key in shared if key.lower() in METHODS):
                name = shared[method].get("operationId", "") if isinstance(shared[method], dict) else ""
                with reported(spec, f"{method.upper()} {path}", problems, name):
                    node = spec.follow(shared[method])
                    operations.append(_operation(spec, method.upper(), path, shared, node))
    names: set[str] = set()
    for each in sorted(operations, key=lambda each: each.name != each.id):  # An id that is fit keeps its name.
        each.name = unique(each.name, names)
    return operations


def unique(name: str, taken: set[str]) -> str:
    """`name`, cut to 64 characters and numbered if need be. It is added to `taken`."""
    result, number = name[:64], 1
    while result in taken:
        number += 1
        result = f"{name[:56]}_{number}"
    taken.add(result)
    return result


def is_json(media_type: str) -> bool:
    return media_type.partition(";")[0].strip().lower().endswith(("/json", "+json"))


def is_true(flag: object) -> bool:
    return flag is True or (isinstance(flag, str) and flag.lower() in ("true", "yes", "on"))


def _operation(spec: Spec, method: str, path: str, shared: Node, node: Node) -> Operation:
    listed = map(spec.follow, [*(shared.get("parameters") or ()), *(node.get("parameters") or ())])
    declared = list({(each["in"], each["name"]): each for each in listed}.values())
    identifier = str(node.get("operationId") or "")
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", identifier.strip())
    if not name.strip("_-"):
        name = re.sub(r"[^A-Za-z0-9]+", "_", f"{method.lower()} {path}").strip("_")
    return Operation(
        method=method,
        path=path,
        name=name,
        id=identifier,
        tags=[str(tag) for tag in node.get("tags") or ()],
        description=_description(node, shared) or f"{method} {path}",
        server=_server(spec, shared, node),
        parameters=_parameters(spec, path, declared),
        body=_body(spec, node) if "requestBody" in node else _swagger_body(spec, node, declared),
        security=node.get("security", spec.data.get("security")) or [],
        accept=_accept(spec, node),
    )


def _description(node: Node, shared: Node) -> str:
    source = node if node.get("summary") or node.get("description") else shared
    summary, detail = (str(source.get(key) or "").strip() for key in ("summary", "description"))
    text = detail if detail.lower().startswith(summary.lower()) else f"{summary}\n{detail}".strip()
    return f"Deprecated. {text}" if is_true(node.get("deprecated")) else text


def _server(spec: Spec, shared: Node, node: Node) -> Node:
    if not spec.is_swagger:
        servers = node.get("servers") or shared.get("servers") or spec.data.get("servers") or [{}]
        return spec.follow(servers[0])
    schemes = node.get("schemes") or spec.data.get("schemes") or [urlsplit(spec.url or "https:").scheme]
    host, base_path = spec.data.get("host"), "/" + (spec.data.get("basePath") or "").lstrip("/")
    scheme = "http" if "http" in schemes and "https" not in schemes else "https"
    return {"url": f"{scheme}://{host}{base_path}" if host else base_path}


def _parameters(spec: Spec, path: str, declared: list[Node]) -> list[Parameter]:
    in_path = {name: Parameter(name, "path", required=True, style="simple") for name in PLACEHOLDER.findall(path)}
    others = []
    for node in declared:
        if node["in"] in ("body", "formData"):
            continue
        parameter = _parameter(spec, node)
        if parameter.location == "path":
            if parameter.name in in_path:
                in_path[parameter.name] = parameter
        elif not (parameter.location == "header" and parameter.name.lower() in _SET_BY_HTTP):
            # OpenAPI 3 leaves it to `security` alone to demand this header.
            parameter.required &= spec.is_swagger or parameter.name.lower() != "authorization"
            others.append(parameter)
    return [*in_path.values(), *others]


def _parameter(spec: Spec, node: Node) -> Parameter:
    location, schema = node["in"], node.get("schema", node)  # Swagger puts the type on the parameter itself.
    if location not in _DEFAULT_STYLES:
        raise InputError(f"its parameter {node['name']} is in {location!r}, which is not a known location")
    layout = _swagger_layout(node) if spec.is_swagger else node
    style = layout.get("style") or _DEFAULT_STYLES[location]
    for media_type, content in (node.get("content") or {}).items():
        schema, style = (content or {}).get("schema", {}), "json" if is_json(media_type) else style
    if "example" in node and isinstance(schema, dict):
        schema = {"example": node["example"], **schema}
    return Parameter(
        name=str(node["name"]),
        location=location,
        schema=schema,
        description=str(node.get("description") or ""),
        required=location == "path" or is_true(node.get("required")),
        style=style,
        explode=is_true(layout.get("explode", style == "form")),
        allow_reserved=is_true(node.get("allowReserved")),
    )


def _swagger_layout(node: Node) -> Node:
    collection = node.get("collectionFormat", "csv")
    return {"style": _SWAGGER_STYLES.get(collection), "explode": collection == "multi"}


def _body(spec: Spec, node: Node) -> Body | None:
    body = spec.follow(node["requestBody"] or {})
    if not (content := body.get("content")):
        return None
    media_type = min(content, key=_rank)
    chosen = content[media_type] or {}
    return Body(
        media_type=_concrete(media_type, chosen.get("schema")),
        schema=chosen.get("schema", {}),
        required=is_true(body["required"]) if "required" in body else None,
        description=str(body.get("description") or ""),
        encoding=chosen.get("encoding") or {},
    )


def _swagger_body(spec: Spec, node: Node, declared: list[Node]) -> Body | None:
    consumes = node.get("consumes") or spec.data.get("consumes") or ["application/json"]
    for body in (each for each in declared if each["in"] == "body"):
        required = is_true(body["required"]) if "required" in body else None
        media_type = _concrete(min(consumes, key=_rank), body.get("schema"))
        return Body(media_type, body.get("schema", {}), required, str(body.get("description") or ""))
    if not (fields := {each["name"]: each for each in declared if each["in"] == "formData"}):
        return None
    has_file = any(each.get("type") == "file" for each in fields.values())
    media_type = MULTIPART if has_file or (MULTIPART in consumes and FORM not in consumes) else FORM
    names = [name for name, each in fields.items() if is_true(each.get("required"))]
    encoding = {name: _swagger_layout(each) for name, each in fields.items() if each.get("type") == "array"}
    return Body(media_type, {"type": "object", "properties": fields, "required": names}, None, "", encoding)


def _rank(media_type: str) -> tuple[bool, ...]:
    """Sorts first the media type that a model's JSON arguments fill best."""
    wanted = ("application/json;", FORM, MULTIPART, "*/*", "text/")
    exact, *others = (not f"{media_type.lower()};".startswith(start) for start in wanted)
    return exact, not is_json(media_type), *others


def _concrete(media_type: str, schema: Any) -> str:
    if "*" not in media_type:
        return media_type
    is_data = media_type == "*/*" and (schema or {}).get("format") != "binary"
    return "application/json" if is_data or is_json(media_type) else "application/octet-stream"


def _accept(spec: Spec, node: Node) -> str | None:
    """The JSON type to ask for, since a server that has several may choose XML."""
    offered = list(node.get("produces") or spec.data.get("produces") or ())
    with suppress(InputError, AttributeError, TypeError):  # A call needs nothing else from `responses`.
        for status, response in node.get("responses", {}).items():
            if status.startswith("2"):
                offered += spec.follow(response).get("content", ())
    return next(filter(is_json, offered), None)
