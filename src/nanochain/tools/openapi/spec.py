"""Reading a spec from a path, a URL or a dict, and its operations in one shape for Swagger 2 and OpenAPI 3."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from nanochain._core.http import HttpRequest, fetch, is_url
from nanochain._core.safe_yaml import MAX_CHARACTERS, check_shape, parse_yaml
from nanochain._core.secrets import Secrets, secrets_in_text
from nanochain.errors import InputError, ToolError
from nanochain.loading.decoding import decode

Source = str | os.PathLike[str]
Node = dict[str, Any]

METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace")
FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_DEFAULT_STYLES = {"path": "simple", "header": "simple", "query": "form", "cookie": "form"}
_SWAGGER_STYLES = {"ssv": "spaceDelimited", "tsv": "tabDelimited", "pipes": "pipeDelimited"}
_SET_BY_HTTP = {"accept", "content-type", "content-length", "transfer-encoding", "host", "connection"}
_MAX_CHAINED_REFERENCES = 50


class NotFound(InputError):
    """There is no such file or URL."""


def name_of(source: Source) -> str:
    """What messages call a source. A URL's login and query may be secret, so they are left out."""
    if is_url(source):
        return re.sub(r"(?<=://)[^/]*@|[?#].*", "", str(source))
    return str(source)


def read_data(source: Source, client: Any = None, headers: Mapping[str, str] | None = None) -> Any:
    """The JSON or YAML at a path or URL."""
    name = name_of(source)
    if is_url(source):
        data = _download(str(source), client, headers or {})
    else:
        data = _read_file(Path(source))
    if len(data) > MAX_CHARACTERS:
        raise InputError(f"{name} is larger than the limit of {MAX_CHARACTERS:,} bytes. Split it.")
    return parse_yaml(decode(data, name), name)


def _read_file(path: Path) -> bytes:
    try:
        with path.expanduser().open("rb") as file:
            return file.read(MAX_CHARACTERS + 1)
    except OSError as error:
        kind = NotFound if isinstance(error, FileNotFoundError | NotADirectoryError) else InputError
        raise kind(f"Cannot read {str(path)[:200]}: {error.strerror}. Check the path.") from None


def _download(url: str, client: Any, headers: Mapping[str, str]) -> bytes:
    secrets = Secrets(secrets_in_text(url)) | Secrets.in_settings(headers)
    try:
        response = fetch(HttpRequest("GET", url, headers, secrets=secrets, max_bytes=MAX_CHARACTERS + 1), client)
    except ToolError as error:
        raise InputError(f"Cannot fetch {name_of(url)}. {error}") from None
    if response.status >= 300:
        kind = NotFound if response.status == 404 else InputError
        fix = "Check the URL, or pass an http_client= that can log in."
        raise kind(f"Cannot fetch {name_of(url)}: {response.status} {response.reason}. {fix}")
    return response.body


class Spec:
    """An OpenAPI 3 or Swagger 2 document.

    Attributes:
        name: What messages call it.
        url: Where it was fetched from, or None.
        data: Its content.
        is_swagger: Whether it is Swagger 2.
        converted: Where `Converter` keeps each schema, to reuse them from one operation to the next.
    """

    def __init__(
        self, source: Source | Mapping[str, Any], client: Any = None, headers: Mapping[str, str] | None = None
    ) -> None:
        self.url = None
        self._file = None
        if isinstance(source, Mapping):
            self.name = "The spec"
            # Another YAML loader may have left numbers as keys, and dates. Through JSON they become text.
            data = json.loads(json.dumps(check_shape(dict(source), self.name), default=str))
        else:
            self.name = name_of(source)
            data = read_data(source, client, headers)
            if is_url(source):
                self.url = str(source)
            else:
                self._file = Path(source).expanduser().resolve()
        if not (isinstance(data, dict) and isinstance(data.get("paths"), dict)):
            raise InputError(
                f"{self.name} is not an OpenAPI or Swagger document with `paths`. "
                "Give the JSON or YAML itself, such as /openapi.json, and not its documentation page."
            )
        self.data: Node = data
        self.is_swagger = "swagger" in data
        self.converted: dict[object, tuple[Node, int, set[str]]] = {}
        self._documents: dict[str, Any] = {"": data}

    def follow(self, node: Any) -> Node:
        """The mapping that `node` is or refers to. Keys beside a `$ref` win over those of its target."""
        for _ in range(_MAX_CHAINED_REFERENCES):
            if not isinstance(node, dict):
                raise InputError(f"it has {str(node)[:60]!r} where a mapping belongs")
            if "$ref" not in node:
                return node
            beside = {key: value for key, value in node.items() if key != "$ref"}
            node = self.target(node["$ref"])
            if beside and isinstance(node, dict):
                node = node | beside
        raise InputError("its $refs go round in a circle")

    def target(self, reference: str) -> Any:
        """What a `$ref` points at."""
        file, _, pointer = reference.partition("#")
        if file not in self._documents:
            self._documents[file] = self._read_neighbour(file)
        node = self._documents[file]
        if not pointer:
            return node
        try:
            for key in unquote(pointer).removeprefix("/").split("/"):
                if isinstance(node, list):
                    node = node[int(key)]
                else:
                    node = node[key.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, ValueError):
            raise InputError(f"$ref {reference} points at nothing") from None
        return node

    def _read_neighbour(self, file: str) -> Any:
        if self._file is None or urlsplit(file).scheme or file.startswith(("/", "\\")):
            raise InputError(f"$ref {name_of(file)} is refused, as remote. Bundle the spec into one file")
        folder = self._file.parent
        path = (folder / unquote(file)).resolve()
        if not path.is_relative_to(folder):
            raise InputError(f"$ref {file} is refused, as it leaves the spec's folder. Move the file inside")
        if path == self._file:
            return self.data
        key = path.relative_to(folder).as_posix()
        if key not in self._documents:
            self._documents[key] = _rebased(read_data(path), key)
        return self._documents[key]


def _rebased(node: Any, file: str) -> Any:
    """A neighbouring file's data, with each `$ref` as the main file would write it."""
    if isinstance(node, list):
        return [_rebased(item, file) for item in node]
    if not isinstance(node, dict):
        return node
    node = {key: _rebased(value, file) for key, value in node.items()}
    reference = node.get("$ref")
    if isinstance(reference, str) and not urlsplit(reference).scheme:
        other_file, _, pointer = reference.partition("#")
        if other_file:
            file = Path(os.path.normpath(Path(file).parent / other_file)).as_posix()
        node["$ref"] = f"{file}#{pointer}"
    return node


@dataclass(slots=True)
class Parameter:
    """One value of a request, and how it is written."""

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
    """A request's body, in the media type that was chosen for it."""

    media_type: str
    schema: Any
    required: bool | None  # None if the spec does not say.
    description: str = ""
    encoding: Node = field(default_factory=dict)


@dataclass(slots=True)
class Operation:
    """One method on one path."""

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
    if name:
        endpoint += f" ({name})"
    try:
        yield
    except InputError as error:
        problems.append(f"{spec.name}: skipped {endpoint}: {str(error).rstrip('.')}.")
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        problems.append(f"{spec.name}: skipped {endpoint}: it is not valid OpenAPI ({error!r}).")


def read_operations(spec: Spec, problems: list[str]) -> list[Operation]:
    """The spec's operations. Each broken one is added to `problems` instead."""
    operations = []
    for path, item in spec.data["paths"].items():
        if path.startswith("x-") or item is None:
            continue
        with reported(spec, path, problems):
            shared = spec.follow(item)
            for method, node in shared.items():
                if method.lower() not in METHODS:
                    continue
                name = node.get("operationId", "") if isinstance(node, dict) else ""
                with reported(spec, f"{method.upper()} {path}", problems, name):
                    operations.append(_operation(spec, method.upper(), path, shared, spec.follow(node)))
    names: set[str] = set()
    for each in sorted(operations, key=lambda each: each.name != each.id):  # A valid id keeps its name.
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
    """Whether this is `application/json` or a type based on it."""
    return media_type.partition(";")[0].strip().lower().endswith(("/json", "+json"))


def is_true(flag: object) -> bool:
    """Whether a flag is set, however a spec spells it."""
    return flag is True or (isinstance(flag, str) and flag.lower() in ("true", "yes", "on"))


def _operation(spec: Spec, method: str, path: str, shared: Node, node: Node) -> Operation:
    by_place = {}  # An operation's own parameter replaces one of its path.
    for listed in [*(shared.get("parameters") or ()), *(node.get("parameters") or ())]:
        parameter = spec.follow(listed)
        by_place[parameter["in"], parameter["name"]] = parameter
    declared = list(by_place.values())
    body = _body(spec, node) if "requestBody" in node else _swagger_body(spec, node, declared)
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
        body=body,
        security=node.get("security", spec.data.get("security")) or [],
        accept=_accept(spec, node),
    )


def _description(node: Node, shared: Node) -> str:
    if not (node.get("summary") or node.get("description")):
        node = node | {"summary": shared.get("summary"), "description": shared.get("description")}
    summary = str(node.get("summary") or "").strip()
    text = str(node.get("description") or "").strip()
    if not text.lower().startswith(summary.lower()):
        text = f"{summary}\n{text}".strip()
    if is_true(node.get("deprecated")):
        return f"Deprecated. {text}"
    return text


def _server(spec: Spec, shared: Node, node: Node) -> Node:
    if not spec.is_swagger:
        servers = node.get("servers") or shared.get("servers") or spec.data.get("servers") or [{}]
        return spec.follow(servers[0])
    base_path = "/" + (spec.data.get("basePath") or "").lstrip("/")
    host = spec.data.get("host")
    if not host:
        return {"url": base_path}
    schemes = node.get("schemes") or spec.data.get("schemes") or [urlsplit(spec.url or "https:").scheme]
    if "http" in schemes and "https" not in schemes:
        return {"url": f"http://{host}{base_path}"}
    return {"url": f"https://{host}{base_path}"}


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
            if parameter.name.lower() == "authorization" and not spec.is_swagger:
                parameter.required = False  # OpenAPI 3 leaves it to `security` alone to demand this header.
            others.append(parameter)
    return [*in_path.values(), *others]


def _parameter(spec: Spec, node: Node) -> Parameter:
    location = node["in"]
    schema = node.get("schema", node)  # Swagger puts the type on the parameter itself.
    if location not in _DEFAULT_STYLES:
        raise InputError(f"its parameter {node['name']} is in {location!r}, which is not a known location")
    layout = _swagger_layout(node) if spec.is_swagger else node
    style = layout.get("style") or _DEFAULT_STYLES[location]
    for media_type, content in (node.get("content") or {}).items():
        schema = (content or {}).get("schema", {})
        if is_json(media_type):
            style = "json"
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
    content = body.get("content")
    if not content:
        return None
    media_type = min(content, key=_rank)
    chosen = content[media_type] or {}
    return Body(
        media_type=_concrete(media_type, chosen.get("schema")),
        schema=chosen.get("schema", {}),
        required=_stated_requirement(body),
        description=str(body.get("description") or ""),
        encoding=chosen.get("encoding") or {},
    )


def _swagger_body(spec: Spec, node: Node, declared: list[Node]) -> Body | None:
    consumes = node.get("consumes") or spec.data.get("consumes") or ["application/json"]
    for body in declared:
        if body["in"] == "body":
            media_type = _concrete(min(consumes, key=_rank), body.get("schema"))
            description = str(body.get("description") or "")
            return Body(media_type, body.get("schema", {}), _stated_requirement(body), description)
    fields = {each["name"]: each for each in declared if each["in"] == "formData"}
    if not fields:
        return None
    media_type = FORM
    has_file = any(each.get("type") == "file" for each in fields.values())
    if has_file or (MULTIPART in consumes and FORM not in consumes):
        media_type = MULTIPART
    required = [name for name, each in fields.items() if is_true(each.get("required"))]
    encoding = {name: _swagger_layout(each) for name, each in fields.items() if each.get("type") == "array"}
    return Body(media_type, {"type": "object", "properties": fields, "required": required}, None, "", encoding)


def _stated_requirement(body: Node) -> bool | None:
    return is_true(body["required"]) if "required" in body else None


def _rank(media_type: str) -> int:
    """Sorts first the media type that a model's JSON arguments fill best."""
    media_type = media_type.lower().partition(";")[0].strip()
    preferred = [media_type == "application/json", is_json(media_type)]
    preferred += [media_type.startswith(start) for start in (FORM, MULTIPART, "*/*", "text/")]
    return [*preferred, True].index(True)


def _concrete(media_type: str, schema: Any) -> str:
    """The type to send where a spec gives a wildcard."""
    if "*" not in media_type:
        return media_type
    is_binary = (schema or {}).get("format") == "binary"
    if is_json(media_type) or (media_type == "*/*" and not is_binary):
        return "application/json"
    return "application/octet-stream"


def _accept(spec: Spec, node: Node) -> str | None:
    """The JSON type to ask for, since a server that has several may choose XML."""
    offered = list(node.get("produces") or spec.data.get("produces") or ())
    with suppress(InputError, AttributeError, TypeError):  # A call needs nothing else from `responses`.
        for status, response in node.get("responses", {}).items():
            if status.startswith("2"):
                offered += spec.follow(response).get("content", ())
    return next(filter(is_json, offered), None)
