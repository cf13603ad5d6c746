"""One operation as a Tool."""

import json
from typing import Any

from nanochain._core.http import Request, afetch, fetch
from nanochain.errors import InputError, ToolError
from nanochain.tools.openapi.access import Access
from nanochain.tools.openapi.arguments import arguments_of
from nanochain.tools.openapi.operations import Operation, Parameter
from nanochain.tools.openapi.schemas import MAX_BYTES, Converter, as_type, shortened
from nanochain.tools.openapi.wire import body_of, headers_of, result_of, url_of
from nanochain.tools.tool import Tool

MAX_DESCRIPTION = 1024  # Some providers refuse longer ones.
_ENVELOPE = 200  # Bytes that a provider's format puts around a definition, its name included.


class OperationTool(Tool):
    """A Tool whose `method` and `path` say which operation it calls."""

    def __init__(
        self,
        operation: Operation,
        access: Access,
        converter: Converter,
        *,
        needs_approval: bool,
        limits: dict[str, Any],
    ) -> None:
        self.method, self.path = operation.method, operation.path
        self._operation, self._access, self._limits = operation, access, limits
        self._supplied = access.supply(operation)
        self.origin = hash(self._supplied.server)  # Tells services apart. The URL itself may hold a key.
        description = shortened(operation.description, MAX_DESCRIPTION)
        room = MAX_BYTES - _ENVELOPE - len(json.dumps(description))
        fields = [each for each in operation.parameters if each.location == "body"]
        self._fallbacks = {each.name: each.fallback for each in fields if each.fallback is not None}
        hidden = {*access.presets, *(each.name for each in fields if each.hidden)}
        self._arguments = arguments_of(operation, self._supplied.shown, hidden, converter, room)
        super().__init__(
            operation.name,
            description,
            self._call,
            self._arguments.schema,
            needs_approval=needs_approval,
            async_function=self._acall,
        )

    def _normalize(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """Forgive what makes no difference on the wire, such as 5 for "5"."""
        spellings = {each.name: name for name, each in self._arguments.parameters.items()}
        spellings |= {field: name for name, field in self._arguments.fields.items()}
        known = {*spellings.values(), *self._arguments.parameters, self._arguments.whole_body}
        spellings |= {name.replace("-", "_").replace(".", "_"): name for name in spellings.values()}
        tidy = {}
        for given, value in arguments.items():
            name = given if given in known else spellings.get(given, given)
            schema = self.parameters["properties"].get(name, {})
            if name not in known and name in self._access.presets:
                continue  # The preset wins.
            if value is not None or (name not in self._arguments.parameters and _takes_null(schema)):
                tidy[name] = value if isinstance(value, bool) else as_type(value, schema.get("type"))
        if not self._operation.body and (unknown := tidy.keys() - known):
            raise InputError(f"Wrong arguments for {self.name}: it takes no {', '.join(sorted(unknown))}.")
        return super()._normalize(tidy)

    def _check_schema(self, arguments: dict[str, Any]) -> None:
        super()._check_schema({name: _without_bytes(value) for name, value in arguments.items()})

    def _call(self, /, **arguments: Any) -> Any:
        return result_of(fetch(self._request(arguments), self._access.client))

    async def _acall(self, /, **arguments: Any) -> Any:
        return result_of(await afetch(self._request(arguments), self._access.client))

    def _request(self, arguments: dict[str, Any]) -> Request:
        if self._supplied.missing:
            raise ToolError(
                f"{self.name} needs a credential that was not given, so nothing was sent. "
                f"Load the tools with {' and '.join(self._supplied.missing)}."
            )
        operation, access = self._operation, self._access
        given = [(each, arguments.get(name, each.fallback)) for name, each in self._arguments.parameters.items()]
        values = [(each, _unreserved(each, value, access)) for each, value in given if value is not None]
        values += self._supplied.values
        accepts_anything = access.client is None or access.client.headers.get("accept") == "*/*"
        accept = {"accept": operation.accept} if operation.accept and accepts_anything else {}
        headers, content = headers_of(values, accept | access.headers), None
        if operation.body and (body := self._body(arguments, bool(operation.body.required))) is not None:
            media_type, content = body_of(operation.body, body, self._arguments.files)
            if "boundary=" in media_type or "content-type" not in headers:
                headers["content-type"] = media_type
        url = url_of(self._supplied.server, operation.path, values)
        return Request(operation.method, url, headers, content, access.secrets, **self._limits)

    def _body(self, arguments: dict[str, Any], required: bool) -> Any:
        layout = self._arguments
        presets = {name: (self._fallbacks | self._access.presets).get(name) for name in layout.preset_fields}
        if layout.whole_body:
            body = arguments.get(layout.whole_body, presets or None)
            return body | presets if isinstance(body, dict) else body
        given = {name: value for name, value in arguments.items() if name not in layout.parameters}
        body = self._fallbacks | {layout.fields.get(name, name): value for name, value in given.items()} | presets
        return body if body or required else None


def _takes_null(schema: dict[str, Any]) -> bool:
    """Whether None is a value here, such as one that clears a field, and not a way to give none."""
    if "anyOf" in schema:
        return any(map(_takes_null, schema["anyOf"]))
    return "null" in schema.get("type", "null") and None in schema.get("enum", [None])


def _without_bytes(value: Any) -> Any:
    """Python callers may upload bytes, which JSON Schema knows only as strings."""
    if isinstance(value, list):
        return [_without_bytes(item) for item in value]
    return value.decode("latin-1") if isinstance(value, bytes) else value


def _unreserved(parameter: Parameter, value: Any, access: Access) -> Any:
    """An exploded object's keys become parameters of their own, which must not stand in for a preset."""
    if parameter.explode and parameter.style == "form" and isinstance(value, dict):
        return {key: item for key, item in value.items() if not access.is_reserved(key)}
    return value
