"""Values to the text and bytes of a request, in each of OpenAPI's styles, and a reply back to a result."""

import base64
import json
import mimetypes
import re
from collections.abc import Container, Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import quote, unquote

import httpx2

from nanochain._core.http import Response
from nanochain.errors import InputError, ToolError
from nanochain.text.decoding import decode
from nanochain.tools.openapi.document import Node
from nanochain.tools.openapi.operations import FORM, MULTIPART, PLACEHOLDER, Body, Parameter, is_json
from nanochain.tools.openapi.schemas import shortened

Values = list[tuple[Parameter, Any]]
_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "tabDelimited": "\t"}
_RESERVED = ":/?@!$'()*,;="  # Without `&`, `#` and `+`, which would change what a query says.
_TEXT_TYPE = re.compile(r"^$|^text/|json|xml$|yaml|javascript|csv|graphql|urlencoded|sdp")
_MAX_ERROR_CHARACTERS = 2000


def url_of(server: str, path: str, values: Values) -> str:
    server, _, fixed = server.partition("?")
    # Some specs tell operations apart by a `#fragment` or a fixed `?query` in the path.
    path, _, marker = path.partition("#")[0].partition("?")
    texts = {each.name: _path_text(each, value) for each, value in values if each.location == "path"}
    path, marker = (PLACEHOLDER.sub(lambda name: texts[name[1]], part) for part in (path, marker))
    if {".", ".."} & set(path.split("/")):
        raise InputError("A path argument cannot be empty, '.' or '..'.")
    pairs = [pair for each, value in values if each.location == "query" for pair in _pairs(each, value)]
    query = "&".join(filter(None, (fixed, "" if marker in pairs else marker, *pairs)))
    return f"{server.rstrip('/')}/{path.removeprefix('/')}{'?' if query else ''}{query}"


def headers_of(values: Values, fixed: dict[str, str]) -> dict[str, str]:
    headers = dict(fixed)
    cookies = [fixed["cookie"]] if "cookie" in fixed else []
    for parameter, value in values:
        if parameter.location == "header":
            words = _words(parameter, value, str)
            headers[parameter.name.lower()] = _DELIMITERS.get(parameter.style, ",").join(words).strip()
        elif parameter.location == "cookie":
            cookies += _pairs(parameter, value, safe="!#$%&'()*+/:<=>?@[]^`{|}")
    if cookies:
        headers["cookie"] = "; ".join(cookies)
    for name, text in headers.items():
        if re.search(r"[\x00-\x08\x0a-\x1f\x7f]", text):
            raise InputError(f"The header {name} cannot hold a line break or a control character.")
    return headers


def body_of(body: Body, value: Any, files: Container[str]) -> tuple[str, bytes]:
    """The content type and the content."""
    if is_json(body.media_type):
        return body.media_type, _json(value).encode(errors="backslashreplace")
    if not body.media_type.startswith((FORM, MULTIPART)) or not isinstance(value, dict):
        return body.media_type, _file(value)[1]
    fields = {name: each for name, each in value.items() if each is not None}
    if body.media_type.startswith(FORM):
        layouts = [(_field(name, each, body.encoding.get(name) or {}), each) for name, each in fields.items()]
        return body.media_type, "&".join(pair for layout in layouts for pair in _pairs(*layout)).encode()
    parts: list[Any] = []
    for name, each in fields.items():
        encoding = body.encoding.get(name) or {}
        for keys, item in _leaves(each) if encoding.get("style") == "deepObject" else [("", each)]:
            parts += [(name + keys, part) for part in _parts(name, item, encoding, name in files)]
    if not parts:
        return f"{MULTIPART}; boundary=empty", b"--empty--\r\n"
    request = httpx2.Request("POST", "/", files=parts)
    return request.headers["content-type"], request.read()


def result_of(response: Response) -> Any:
    """Parsed JSON, else text, else a description. An error status raises ToolError."""
    status, text = f"{response.status} {response.reason}".strip(), _reply_text(response)
    if response.status >= 300 and response.status != 304:
        raise ToolError(f"The server answered {status}. {shortened(text, _MAX_ERROR_CHARACTERS)}".strip())
    if not response.body:
        return f"{status} (no content)"
    if text is None:
        size = f"{'over ' if response.cut else ''}{len(response.body):,}"
        return f"{status}: {size} bytes of {response.media_type or 'unknown'} data, which is not text."
    if response.cut:
        return f"[The reply was cut at {len(response.body):,} bytes. Ask for less.]\n{text}"
    if is_json(response.media_type) or text.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
        with suppress(ValueError, RecursionError):  # Masking a number spoils the JSON around it.
            return response.secrets.redact_data(json.loads(response.body))
    return text


def _reply_text(response: Response) -> str | None:
    if not (response.body and _TEXT_TYPE.search(response.media_type)):
        return None
    if response.charset or response.cut or is_json(response.media_type):
        return response.text
    with suppress(InputError):
        return response.secrets.redact(decode(response.body, "the server's reply"))
    return None


def _json(value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"), allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"An argument cannot be sent as JSON: {error}") from None


def _text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e21:
        return str(int(value))  # JSON Schema takes 3.0 for an integer, and servers do not.
    return _json(value) if isinstance(value, bool | dict | list) else "" if value is None else str(value)


def _escaped(text: str, safe: str = "") -> str:
    return quote(text, safe=safe, errors="replace")


def _words(parameter: Parameter, value: Any, escape: Any = _escaped) -> list[str]:
    """The pieces of a value, which a style then joins."""
    if parameter.style == "json":
        return [escape(_json(value))]
    if not isinstance(value, dict):
        return [escape(_text(item)) for item in (value if isinstance(value, list | tuple) else [value])]
    pairs = [(escape(key), escape(_text(item))) for key, item in value.items() if item is not None]
    return [f"{key}={item}" for key, item in pairs] if parameter.explode else [w for p in pairs for w in p]


def _path_text(parameter: Parameter, value: Any) -> str:
    words = _words(parameter, value)
    if not any(words) or unquote("".join(words)) in (".", ".."):
        raise InputError(f"The path argument {parameter.name} cannot be empty, '.' or '..'.")
    if parameter.style == "label":
        return "." + ("." if parameter.explode else ",").join(words)
    if parameter.style == "matrix":
        return "".join(f";{pair}" for pair in _pairs(parameter, value))
    return _escaped(_DELIMITERS.get(parameter.style, ","), ",").join(words)


def _pairs(parameter: Parameter, value: Any, safe: str = "") -> list[str]:
    """The `name=value` pairs for a query, a form or a cookie."""
    safe = _RESERVED if parameter.allow_reserved and parameter.location == "query" else safe
    name = _escaped(parameter.name, ":@$")
    if parameter.style == "deepObject":
        return [f"{name}{_escaped(keys)}={_escaped(_text(item), safe)}" for keys, item in _leaves(value)]
    words = _words(parameter, value, lambda text: _escaped(text, safe))
    if not parameter.explode or parameter.style == "json":
        delimiter = _escaped(_DELIMITERS.get(parameter.style, ","), ",")
        return [f"{name}={delimiter.join(words)}"] if words else []
    return words if isinstance(value, dict) else [f"{name}={word}" for word in words]


def _leaves(value: Any, keys: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, f"{keys}[{key}]")
    elif value is not None:
        yield keys, value


def _field(name: str, value: Any, encoding: Node) -> Parameter:
    """How a form lays out one field. With no style given, an object goes as JSON and a list is repeated."""
    styled = "style" in encoding or "explode" in encoding
    as_json = isinstance(value, dict) or (is_json(encoding.get("contentType", "")) and isinstance(value, list))
    style = encoding.get("style") or ("json" if as_json and not styled else "form")
    return Parameter(name, "body", style=style, explode=encoding.get("explode", style == "form"))


def _parts(name: str, value: Any, encoding: Node, is_file: bool) -> Iterator[tuple[Any, ...]]:
    """One field of a multipart body, as (file name, content, content type) for each part."""
    declared = encoding.get("contentType", "").partition(",")[0]
    field = _field(name, value, encoding)
    if isinstance(value, list) and not (is_file or field.explode or field.style == "json"):
        value = _DELIMITERS.get(field.style, ",").join(map(_text, value))
    for item in value if isinstance(value, list) and field.style != "json" else [value]:
        if isinstance(item, dict | list):
            yield None, _json(item), declared or "application/json"
        elif is_file or isinstance(item, bytes):
            media_type, content = _file(item)
            media_type = media_type or ("" if "*" in declared else declared) or "application/octet-stream"
            yield name.rstrip("[]") + (mimetypes.guess_extension(media_type) or ""), content, media_type
        else:
            yield None, _text(item), declared or None


def _file(value: Any) -> tuple[str, bytes]:
    """The media type, if known, and the bytes of an upload. A path is never read: the model writes these."""
    if isinstance(value, bytes):
        return "", value
    if start := re.match(r"data:([\w.+/-]*)[^,\s]*;base64,", text := _text(value)):
        try:
            return start[1], base64.b64decode(text[start.end() :])
        except ValueError as error:
            raise InputError(f"A data: URL does not hold valid base64: {error}") from None
    return "", text.encode(errors="replace")
