"""What the developer supplies and the model never sees: the server, presets and credentials."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urljoin, urlsplit

from nanochain._core.secrets import Secrets, secrets_among, secrets_in_url
from nanochain.errors import InputError
from nanochain.tools.openapi.document import Node, Spec, is_url
from nanochain.tools.openapi.operations import PLACEHOLDER, Operation, Parameter


@dataclass(repr=False)
class Supplied:
    """One operation's share of the developer's values."""

    server: str
    values: list[tuple[Parameter, Any]] = field(default_factory=list)
    shown: list[Parameter] = field(default_factory=list)  # What is left for the model.
    missing: list[str] = field(default_factory=list)  # How to give each value that a call still needs.


@dataclass(frozen=True)
class _Scheme:
    name: str
    location: str
    key: str  # The header, query parameter or cookie that carries it.
    prefix: str = ""  # Such as "Bearer".


class Access:
    def __init__(
        self,
        spec: Spec,
        base_url: str | None,
        presets: Mapping[str, Any],
        headers: Mapping[str, str],
        client: Any,
    ) -> None:
        if base_url is not None and not (is_url(base_url) and urlsplit(base_url).hostname):
            raise InputError("base_url must start with http:// or https:// and name a host.")
        self.client = client
        self.presets = {name: value for name, value in presets.items() if value not in (None, "")}
        self.headers = {name.lower(): str(value).strip() for name, value in headers.items() if value}
        self._spec, self._base_url = spec, base_url
        self._by_lower_name = {name.lower(): value for name, value in self.presets.items()}
        self._schemes = _schemes(spec)
        self._on_client = _client_values(client)
        self._credentials = {_slot(each.location, each.key) for each in self._schemes.values()}
        self._credentials.add(("header", "authorization"))
        values = secrets_among({"p": self.presets, "h": self.headers, **self._on_client})
        values += [str(value) for each in self._schemes.values() if (value := self._credential(each))]
        for url in (base_url, spec.url, str(getattr(client, "base_url", ""))):
            values += secrets_in_url(url or "")
        self.secrets = Secrets(values)

    def supply(self, operation: Operation) -> Supplied:
        supplied = Supplied(self._server(operation.server))
        self._authorize(operation, supplied)
        filled = {_slot(parameter.location, parameter.name) for parameter, _ in supplied.values}
        for parameter in operation.parameters:
            slot = _slot(parameter.location, parameter.name)
            if slot in filled:
                continue
            if (value := self._preset(*slot)) is not None:
                supplied.values.append((parameter, value))
            elif self._is_always_sent(*slot):
                continue
            elif not (parameter.hidden or slot in self._credentials):
                supplied.shown.append(parameter)
            elif parameter.fallback is not None:
                supplied.values.append((parameter, parameter.fallback))
            elif parameter.required and not any(repr(parameter.name) in each for each in supplied.missing):
                supplied.missing.append(f"parameters={{{parameter.name!r}: ...}}")
        return supplied

    def is_reserved(self, name: str) -> bool:
        slots = [("query", name), ("cookie", name)]
        return name in self.presets or any(slot in self._credentials or self._is_always_sent(*slot) for slot in slots)

    def _preset(self, location: str, name: str) -> Any:
        return self._by_lower_name.get(name.lower()) if location == "header" else self.presets.get(name)

    def _is_always_sent(self, location: str, name: str) -> bool:
        if location == "cookie" and f";{name}=" in f";{self.headers.get('cookie', '')}".replace(" ", ""):
            return True
        return name in self._on_client.get(location, ()) or (location == "header" and name in self.headers)

    def _authorize(self, operation: Operation, supplied: Supplied) -> None:
        """Fill in the first security requirement that can be met, preferring one that sends credentials."""
        ways, by_header = [], []
        for requirement in sorted(operation.security, key=lambda each: not each):
            schemes = [self._schemes[name] for name in requirement or () if name in self._schemes]
            values = {each: self._credential(each) for each in schemes}
            lacking = [
                each
                for each, value in values.items()
                if value is None and not self._is_always_sent(*_slot(each.location, each.key))
            ]
            if not lacking or getattr(self.client, "auth", None):
                supplied.values += [
                    (Parameter(each.key, each.location), value) for each, value in values.items() if value
                ]
                return
            names = ", ".join(each.name for each in lacking)
            if any(each.prefix for each in lacking):
                by_header = ["headers={'Authorization': ...}"]
            ways.append(f"parameters={{{', '.join(map(_how_to_give, lacking))}}} (security scheme {names})")
        if ways:
            supplied.missing.append(" or ".join(dict.fromkeys(ways + by_header)))

    def _credential(self, scheme: _Scheme) -> Any:
        value = self.presets.get(scheme.name)
        if value is None:
            return self._preset(scheme.location, scheme.key)
        if not scheme.prefix or str(value).lower().startswith(f"{scheme.prefix.lower()} "):
            return value
        if scheme.prefix == "Basic":
            login = ":".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
            value = base64.b64encode((login if ":" in login else f"{login}:").encode()).decode()
        return f"{scheme.prefix} {value}"

    def _server(self, server: Node) -> str:
        if self._base_url:
            return self._base_url
        declared = server.get("variables") or {}
        variables = {name: each["default"] for name, each in declared.items() if "default" in each} | self.presets
        url = PLACEHOLDER.sub(lambda name: str(variables.get(name[1], name[0])), server.get("url") or "/")
        if is_url(on_client := str(getattr(self.client, "base_url", ""))):
            return on_client if urlsplit(on_client).path.strip("/") else urljoin(on_client, urlsplit(url).path)
        url = urljoin(self._spec.url or "", url)
        if unset := PLACEHOLDER.search(url):
            raise InputError(f"its server has no value for {unset[0]}. Give it in parameters=, or pass base_url=")
        if not is_url(url):
            raise InputError(f"its server URL, {server.get('url') or '/'}, names no host. Pass base_url=")
        return url


def _slot(location: str, name: str) -> tuple[str, str]:
    return location, name.lower() if location == "header" else name


def _how_to_give(scheme: _Scheme) -> str:
    if scheme.prefix:
        return f"{scheme.name!r}: {'(user, password)' if scheme.prefix == 'Basic' else '...'}"
    return f"{scheme.key!r}: ..."


def _client_values(client: Any) -> dict[str, dict[str, str]]:
    if client is None:
        return {}
    if not hasattr(client, "build_request"):
        raise InputError(f"http_client must be an httpx2 or httpx client, not a {type(client).__name__}.")
    headers = dict(client.headers) | ({"authorization": ""} if client.auth else {})
    cookies = {cookie.name: cookie.value for cookie in client.cookies.jar}
    return {"header": headers, "query": dict(client.params), "cookie": cookies}


def _schemes(spec: Spec) -> dict[str, _Scheme]:
    components = spec.data.get("components")
    nodes = components.get("securitySchemes") if isinstance(components, dict) else None
    nodes = nodes or spec.data.get("securityDefinitions")
    schemes = {}
    for name, node in nodes.items() if isinstance(nodes, dict) else ():
        node = spec.follow(node) if isinstance(node, dict) else {}
        kind = node.get("type")
        if kind == "apiKey":
            schemes[name] = _Scheme(name, node.get("in", "header"), str(node.get("name", name)))
        elif kind in ("http", "basic", "oauth2", "openIdConnect"):
            prefix = "basic" if kind == "basic" else node.get("scheme", "bearer") if kind == "http" else "bearer"
            schemes[name] = _Scheme(name, "header", "Authorization", str(prefix).capitalize())
    return schemes
