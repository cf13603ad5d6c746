"""One operation as a Tool: its arguments to a request, and the response to a result."""

import json
import re
from contextlib import suppress
from functools import cached_property
from typing import Any

from nanochain._core.http import SAFE_METHODS, HttpRequest, Response, afetch, fetch
from nanochain._core.secrets import Secrets
from nanochain.errors import InputError, ToolError
from nanochain.loading.decoding import decode
from nanochain.tools.calls import render
from nanochain.tools.openapi.access import Access
from nanochain.tools.openapi.arguments import NestedPresets, arguments_of
from nanochain.tools.openapi.schemas import MAX_BYTES, as_type, shortened
from nanochain.tools.openapi.serialization import body_of, headers_of, url_of
from nanochain.tools.openapi.spec import Operation, is_json
from nanochain.tools.tool import Tool

MAX_DESCRIPTION = 1024  # Some providers refuse longer ones.
_ENVELOPE = 200  # Bytes that a provider's format puts around a definition, its name included

_TEXT_TYPE = re.compile(r"^$|^text/|json|xml$|yaml|javascript|csv|graphql|urlencoded|sdp")
_PAGING_HEADER = re.compile(
    r"\bnext(\b|page|token|link)|cursor|continuation|pagination|total-?(count|pages|results)|^x-total$|^content-range$"
)
_NEXT_LINK = re.compile(r"""rel\s*=\s*['"]?[\w ]*\bnext\b""", re.IGNORECASE)
_MAX_ERROR_CHARACTERS = 2000


class OperationTool(Tool):
    """A Tool that calls one operation of an API.

    Attributes:
        method: The operation's HTTP method.
        path: The operation's path, as the spec writes it.
        origin: Tells services apart. It is a hash, since the server's URL may hold a key.
    """

    def __init__(
        self, operation: Operation, access: Access, *, may_write: bool, timeout: float, max_bytes: int
    ) -> None:
        self.method = operation.method
        self.path = operation.path
        self._operation = operation
        self._access = access
        self._http_timeout = timeout
        self._max_bytes = max_bytes
        self._supplied = access.supply(operation)
        self.origin = hash(self._supplied.server)

        description = shortened(operation.description, MAX_DESCRIPTION)
        room = MAX_BYTES - _ENVELOPE - len(json.dumps(description))
        fields = [each for each in operation.parameters if each.location == "body"]
        self._fallbacks = {each.name: each.fallback for each in fields if each.fallback is not None}
        hidden = {*access.presets, *(each.name for each in fields if each.hidden)}
        self._arguments = arguments_of(self._supplied.shown, operation.body, hidden, access.spec, room)
        taken = {*self._arguments.preset_fields, *(each.name for each, _ in self._supplied.values)}
        self._nested = NestedPresets(access, self._arguments, taken)
        read_only = operation.method in SAFE_METHODS
        super().__init__(
            operation.name,
            description,
            self._call,
            self._arguments.schema,
            needs_approval=not (read_only or may_write),
            read_only=read_only,
            async_function=self._acall,
        )
        self._offered_parameters = self.parameters  # The converter writes only what every provider takes.

    @property
    def secrets(self) -> Secrets:
        """The credentials that the tools were loaded with."""
        return self._access.secrets

    def _secrets_in_variables(self) -> Secrets:
        return Secrets()  # `secrets` has them all, and the spec's own words are not secret.

    def _call(self, /, **arguments: Any) -> Any:
        return result_of(fetch(self._request(arguments), self._access.client))

    async def _acall(self, /, **arguments: Any) -> Any:
        return result_of(await afetch(self._request(arguments), self._access.client))

    @cached_property
    def _argument_names(self) -> dict[str, str]:
        """The argument that each accepted spelling stands for: the API's own name, or one with underscores."""
        layout = self._arguments
        arguments = [*layout.parameters, *layout.fields]
        names = {parameter.name: argument for argument, parameter in layout.parameters.items()}
        names |= {field: argument for argument, field in layout.fields.items()}
        names |= {argument.replace("-", "_").replace(".", "_"): argument for argument in arguments}
        names |= {argument: argument for argument in arguments}
        if layout.whole_body:
            names[layout.whole_body] = layout.whole_body
        return names

    def _normalize(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Accept what makes no difference on the wire, such as 5 for "5"."""
        normalized = {}
        for given, value in arguments.items():
            name = self._argument_names.get(given, given)
            is_known = given in self._argument_names
            schema = self.parameters["properties"].get(name, {})
            if not is_known and name in self._access.presets:
                continue  # The preset wins.
            if value is None and (name in self._arguments.parameters or not _takes_null(schema)):
                continue
            if not is_known and not self._operation.body:
                raise InputError(f"Wrong arguments for {self.name}: it takes no {name}.")
            if not isinstance(value, bool):
                value = as_type(value, schema.get("type"))
            normalized[name] = value
        return super()._normalize(normalized)

    def _check_schema(self, arguments: dict[str, Any]) -> None:
        super()._check_schema({name: _without_bytes(value) for name, value in arguments.items()})

    def _request(self, arguments: dict[str, Any]) -> HttpRequest:
        if self._supplied.missing:
            raise ToolError(
                f"{self.name} needs a credential that was not given, so nothing was sent. "
                f"Load the tools with {' and '.join(self._supplied.missing)}."
            )
        operation, access = self._operation, self._access
        arguments = self._nested.applied(self._without_reserved(arguments))
        values = [(each, arguments.get(name, each.fallback)) for name, each in self._arguments.parameters.items()]
        values = [(each, value) for each, value in values if value is not None] + self._supplied.values
        headers = {}
        if operation.accept and (access.client is None or access.client.headers.get("accept") == "*/*"):
            headers["accept"] = operation.accept
        headers = headers_of(values, headers | access.headers)

        content = None
        if operation.body:
            body = self._body(arguments, bool(operation.body.required))
            if body is not None:
                media_type, content = body_of(operation.body, body, self._arguments.files)
                if "boundary=" in media_type or "content-type" not in headers:
                    headers["content-type"] = media_type
        url = url_of(self._supplied.server, operation.path, values)
        return HttpRequest(operation.method, url, headers, content, access.secrets, self._http_timeout, self._max_bytes)

    def _without_reserved(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """An exploded object's keys become parameters of their own, which must not stand in for a preset."""
        arguments = dict(arguments)
        for name, parameter in self._arguments.parameters.items():
            value = arguments.get(name)
            if parameter.explode and parameter.style == "form" and isinstance(value, dict):
                arguments[name] = {key: item for key, item in value.items() if not self._access.is_reserved(key)}
        return arguments

    def _body(self, arguments: dict[str, Any], required: bool) -> Any:
        layout = self._arguments
        given_by_developer = self._fallbacks | self._access.presets
        presets = {name: given_by_developer.get(name) for name in layout.preset_fields}
        if layout.whole_body:
            whole = arguments.get(layout.whole_body, presets or None)
            if isinstance(whole, dict):
                return whole | presets
            return whole
        body = dict(self._fallbacks)
        for name, value in arguments.items():
            if name not in layout.parameters:
                body[layout.fields.get(name, name)] = value
        body |= presets
        if body or required:
            return body
        return None


def _takes_null(schema: dict[str, Any]) -> bool:
    """Whether None is a value here, such as one that clears a field, and not a way to give none."""
    if "anyOf" in schema:
        return any(map(_takes_null, schema["anyOf"]))
    return "null" in schema.get("type", "null") and None in schema.get("enum", [None])


def _without_bytes(value: Any) -> Any:
    """Python callers may upload bytes, which JSON Schema knows only as strings."""
    if isinstance(value, list):
        return [_without_bytes(item) for item in value]
    if isinstance(value, bytes):
        return value.decode("latin-1")
    return value


class _ListPage(list[Any]):
    """Plain data to a program, while a model also reads that there is more."""

    note = ""

    def for_model(self) -> str:
        return self.note + render(list(self))


class _DictPage(dict[str, Any]):
    note = ""

    def for_model(self) -> str:
        return self.note + render(dict(self))


def result_of(response: Response) -> Any:
    """Parsed JSON, else text, else a description. An error status raises ToolError."""
    content = _content_of(response)
    paging = []
    for name, value in response.headers.items():
        if (value and _PAGING_HEADER.search(name)) or (name == "link" and _NEXT_LINK.search(value)):
            paging.append(response.secrets.redact(f"{name}: {value}"))
    if not (paging and isinstance(content, str | list | dict)):
        return content
    # The note comes first, where cutting a long result spares it.
    note = f"[This may be one page of several. {'; '.join(paging)}]\n"
    if isinstance(content, str):
        return note + content
    page = _ListPage(content) if isinstance(content, list) else _DictPage(content)
    page.note = note
    return page


def _content_of(response: Response) -> Any:
    status = f"{response.status} {response.reason}".strip()
    text = _text_of(response)
    if response.status >= 300 and response.status != 304:
        # It is masked before it is cut, so that no half of a secret is left.
        detail = shortened(response.secrets.redact_error(text or ""), _MAX_ERROR_CHARACTERS)
        raise ToolError(f"The server answered {status}. {detail}".strip())
    if not response.body and response.status in (201, 202) and "location" in response.headers:
        return f"{status}: {response.secrets.redact(response.headers['location'])}"
    if not response.body:
        return f"{status} (no content)"
    if text is None:
        size = f"{'over ' * response.cut}{len(response.body):,}"
        return f"{status}: {size} bytes of {response.media_type or 'unknown'} data, which is not text."
    if response.cut:
        return f"[The reply was cut at {len(response.body):,} bytes. Ask for less.]\n{text}"
    if is_json(response.media_type) or text.startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
        with suppress(ValueError, RecursionError):  # Masking a number spoils the JSON around it.
            return response.secrets.redact_data(json.loads(response.body))
    return text


def _text_of(response: Response) -> str | None:
    if not (response.body and _TEXT_TYPE.search(response.media_type)):
        return None
    if response.charset or response.cut or is_json(response.media_type):
        return response.text
    try:
        return response.secrets.redact(decode(response.body, "the server's reply"))
    except InputError:
        return None
