"""Values to the text and bytes of a request, in each of OpenAPI's styles."""

import base64
import json
import mimetypes
import re
from collections.abc import Callable, Container, Iterator
from functools import partial
from typing import Any
from urllib.parse import quote, unquote

import httpx2

from nanochain.errors import InputError
from nanochain.tools.openapi.spec import FORM, MULTIPART, PLACEHOLDER, Body, Node, Parameter, is_json

Values = list[tuple[Parameter, Any]]
_Part = tuple[str | None, str | bytes, str | None]  # The file name, content and content type

_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}
_RESERVED = ":/?@!$'()*,;="  # Without `&`, `#` and `+`, which would change what a query says
_SAFE_IN_COOKIES = "!#$%&'()*+/:<=>?@[]^`{|}"


def url_of(server: str, path: str, values: Values) -> str:
    """The URL of a call, with its path and query parameters filled in."""
    server, _, server_query = server.partition("?")
    # Some specs tell operations apart by a `#fragment` or a fixed `?query` in the path.
    path, _, path_query = path.partition("#")[0].partition("?")
    segments = {}
    pairs = []
    for parameter, value in values:
        if parameter.location == "path":
            segments[parameter.name] = _path_segment(parameter, value)
        elif parameter.location == "query":
            pairs += _pairs(parameter, value)
    path = PLACEHOLDER.sub(lambda name: segments[name[1]], path)
    path_query = PLACEHOLDER.sub(lambda name: segments[name[1]], path_query)
    if {".", ".."} & set(path.split("/")):
        raise InputError("A path argument cannot be empty, '.' or '..'.")
    if path_query not in pairs:
        pairs.insert(0, path_query)
    url = f"{server.rstrip('/')}/{path.removeprefix('/')}"
    query = "&".join(filter(None, [server_query, *pairs]))
    if query:
        return f"{url}?{query}"
    return url


def headers_of(values: Values, fixed: dict[str, str]) -> dict[str, str]:
    """The `fixed` headers, with the header and cookie parameters added."""
    headers = dict(fixed)
    cookies = [fixed["cookie"]] if "cookie" in fixed else []
    for parameter, value in values:
        if parameter.location == "header":
            headers[parameter.name.lower()] = _delimiter(parameter).join(_pieces(parameter, value, str)).strip()
        elif parameter.location == "cookie":
            cookies += _pairs(parameter, value, safe=_SAFE_IN_COOKIES)
    if cookies:
        headers["cookie"] = "; ".join(cookies)
    for name, text in headers.items():
        if re.search(r"[\x00-\x08\x0a-\x1f\x7f]", text):
            raise InputError(f"The header {name} cannot hold a line break or a control character.")
    return headers


def body_of(body: Body, value: Any, files: Container[str]) -> tuple[str, bytes]:
    """The content type and the content. `files` names the fields that are uploads."""
    if is_json(body.media_type):
        return body.media_type, _json(value).encode(errors="backslashreplace")
    if not body.media_type.startswith((FORM, MULTIPART)) or not isinstance(value, dict):
        _, content = _upload(value)
        return body.media_type, content
    fields = {name: each for name, each in value.items() if each is not None}
    if body.media_type.startswith(MULTIPART):
        return _multipart(body, fields, files)
    pairs = []
    for name, each in fields.items():
        pairs += _pairs(_form_field(name, each, body.encoding.get(name) or {}), each)
    return body.media_type, "&".join(pairs).encode()


def _json(value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"An argument cannot be sent as JSON: {error}") from None


def _text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e21:
        return str(int(value))  # JSON Schema takes 3.0 for an integer, and servers do not.
    if isinstance(value, bool | dict | list):
        return _json(value)
    if value is None:
        return ""
    return str(value)


def _escaped(text: str, safe: str = "") -> str:
    return quote(text, safe=safe, errors="replace")


def _delimiter(parameter: Parameter) -> str:
    return _DELIMITERS.get(parameter.style, ",")


def _pieces(parameter: Parameter, value: Any, escape: Callable[[str], str]) -> list[str]:
    """The escaped pieces of a value, which a style then joins."""
    if parameter.style == "json":
        return [escape(_json(value))]
    if isinstance(value, list | tuple):
        return [escape(_text(item)) for item in value]
    if not isinstance(value, dict):
        return [escape(_text(value))]
    pieces = []
    for key, item in value.items():
        if item is None:
            continue
        if parameter.explode:
            pieces.append(f"{escape(key)}={escape(_text(item))}")
        else:
            pieces += [escape(key), escape(_text(item))]
    return pieces


def _path_segment(parameter: Parameter, value: Any) -> str:
    pieces = _pieces(parameter, value, _escaped)
    if unquote("".join(pieces)) in ("", ".", ".."):
        raise InputError(f"The path argument {parameter.name} cannot be empty, '.' or '..'.")
    if parameter.style == "matrix":
        return "".join(f";{pair}" for pair in _pairs(parameter, value))
    if parameter.style == "label":
        return "." + ("." if parameter.explode else ",").join(pieces)
    return _escaped(_delimiter(parameter), safe=",").join(pieces)


def _pairs(parameter: Parameter, value: Any, safe: str = "") -> list[str]:
    """The `name=value` pairs for a query, a form or a cookie."""
    if parameter.allow_reserved and parameter.location == "query":
        safe = _RESERVED
    name = _escaped(parameter.name, safe=":@$")
    if parameter.style == "deepObject":
        return [f"{name}{_escaped(keys)}={_escaped(_text(item), safe)}" for keys, item in _leaves(value)]
    pieces = _pieces(parameter, value, partial(_escaped, safe=safe))
    if not pieces:
        return []
    if not parameter.explode or parameter.style == "json":
        delimiter = _escaped(_delimiter(parameter), safe=",")
        return [f"{name}={delimiter.join(pieces)}"]
    if isinstance(value, dict):
        return pieces
    return [f"{name}={piece}" for piece in pieces]


def _leaves(value: Any, keys: str = "") -> Iterator[tuple[str, Any]]:
    """Each plain value inside, with the keys that lead to it, as in `[address][city]`."""
    if isinstance(value, list):
        value = dict(enumerate(value))
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _leaves(item, f"{keys}[{key}]")
    elif value is not None:
        yield keys, value


def _form_field(name: str, value: Any, encoding: Node) -> Parameter:
    """How a form lays out one field. With no style given, an object goes as JSON and a list is repeated."""
    style = encoding.get("style") or "form"
    is_json_list = isinstance(value, list) and is_json(encoding.get("contentType", ""))
    if (isinstance(value, dict) or is_json_list) and "style" not in encoding and "explode" not in encoding:
        style = "json"
    return Parameter(name, "body", style=style, explode=encoding.get("explode", style == "form"))


def _multipart(body: Body, fields: dict[str, Any], files: Container[str]) -> tuple[str, bytes]:
    parts: list[Any] = []
    for name, value in fields.items():
        encoding = body.encoding.get(name) or {}
        leaves = [("", value)]
        if encoding.get("style") == "deepObject":
            leaves = list(_leaves(value))
        for keys, leaf in leaves:
            parts += [(name + keys, part) for part in _parts(name, leaf, encoding, name in files)]
    if not parts:
        return f"{MULTIPART}; boundary=empty", b"--empty--\r\n"
    request = httpx2.Request("POST", "/", files=parts)
    return request.headers["content-type"], request.read()


def _parts(name: str, value: Any, encoding: Node, is_file: bool) -> Iterator[_Part]:
    """The parts of one field of a multipart body."""
    declared_type = encoding.get("contentType", "").partition(",")[0]
    field = _form_field(name, value, encoding)
    if not isinstance(value, list) or field.style == "json":
        items = [value]
    elif is_file or field.explode:
        items = value
    else:
        items = [_delimiter(field).join(map(_text, value))]

    for item in items:
        if isinstance(item, dict | list):
            yield None, _json(item), declared_type or "application/json"
        elif is_file or isinstance(item, bytes):
            media_type, content = _upload(item)
            if not media_type and "*" not in declared_type:
                media_type = declared_type
            media_type = media_type or "application/octet-stream"
            yield name.rstrip("[]") + (mimetypes.guess_extension(media_type) or ""), content, media_type
        else:
            yield None, _text(item), declared_type or None


def _upload(value: Any) -> tuple[str, bytes]:
    """The media type, if known, and the bytes of an upload. A path is never read: the model writes these."""
    if isinstance(value, bytes):
        return "", value
    text = _text(value)
    data_url = re.match(r"data:([\w.+/-]*)[^,\s]*;base64,", text)
    if data_url is None:
        return "", text.encode(errors="replace")
    try:
        return data_url[1], base64.b64decode(text[data_url.end() :])
    except ValueError as error:
        raise InputError(f"A data: URL does not hold valid base64: {error}") from None
