"""What the developer supplies and the model never sees: the server, presets and credentials."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urljoin, urlsplit

from nanochain._core.http import is_url
from nanochain._core.secrets import Secrets, secrets_among, secrets_in_text
from nanochain.errors import InputError
from nanochain.tools.openapi.spec import PLACEHOLDER, Node, Operation, Parameter, Spec


@dataclass(repr=False)
class Supplied:
    """The developer's values for one operation.

    Attributes:
        server: The base URL.
        values: Each parameter that is preset, with its value.
        shown: The parameters that are left for the model.
        missing: For each value that a call still needs, how to give it.
    """

    server: str
    values: list[tuple[Parameter, Any]] = field(default_factory=list)
    shown: list[Parameter] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _SecurityScheme:
    name: str
    location: str
    key: str  # The header, query parameter or cookie that carries it
    prefix: str = ""  # Such as "Bearer"

    def example(self) -> str:
        """Its entry in `parameters=`."""
        if self.prefix == "Basic":
            return f"{self.name!r}: (user, password)"
        if self.prefix:
            return f"{self.name!r}: ..."
        return f"{self.key!r}: ..."


class Access:
    """The `base_url`, `parameters`, `headers` and `http_client` that a spec's tools were loaded with."""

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
        self.spec = spec
        self._base_url = base_url
        self._presets_in_lower_case = {name.lower(): value for name, value in self.presets.items()}
        self._schemes = _security_schemes(spec)
        credentials = {name for each in self._schemes.values() for name in (each.name, each.key)}
        self.field_presets = {name: value for name, value in self.presets.items() if name not in credentials}
        self.left_to_model = presets.keys() - self.presets.keys()
        self._on_client = _client_values(client)
        self._client_url = str(getattr(client, "base_url", ""))
        self._credential_slots = {_slot(each.location, each.key) for each in self._schemes.values()}
        self._credential_slots.add(("header", "authorization"))
        self.secrets = self._find_secrets()

    def supply(self, operation: Operation) -> Supplied:
        """Divide an operation's parameters between the developer and the model."""
        supplied = Supplied(self._server_url(operation.server))
        self._authorize(operation, supplied)
        filled = {_slot(parameter.location, parameter.name) for parameter, _ in supplied.values}
        for parameter in operation.parameters:
            slot = _slot(parameter.location, parameter.name)
            if slot in filled:
                continue
            preset = self._preset(*slot)
            if preset is not None:
                supplied.values.append((parameter, preset))
            elif self._sent_with_every_call(*slot) is not None:
                continue
            elif not (parameter.hidden or slot in self._credential_slots):
                supplied.shown.append(parameter)
            elif parameter.fallback is not None:
                supplied.values.append((parameter, parameter.fallback))
            elif parameter.required and not any(repr(parameter.name) in each for each in supplied.missing):
                supplied.missing.append(f"parameters={{{parameter.name!r}: ...}}")
        return supplied

    def is_reserved(self, name: str) -> bool:
        """Whether a query parameter or cookie of this name is the developer's to give."""
        for slot in [("query", name), ("cookie", name)]:
            if slot in self._credential_slots or self._sent_with_every_call(*slot) is not None:
                return True
        return name in self.presets

    def _find_secrets(self) -> Secrets:
        found = secrets_among(self._on_client["query"]) + secrets_among({"cookies": self._on_client["cookie"]})
        for scheme in self._schemes.values():  # What a spec calls a credential is one, whatever its name.
            value = self._credential(scheme) or self._sent_with_every_call(*_slot(scheme.location, scheme.key))
            if value and len(str(value)) > 3:  # A demo key such as "1" would spoil every result.
                found.append(str(value))
        for url in (self._base_url, self.spec.url, self._client_url):
            found += secrets_in_text(url or "")
        in_headers = Secrets.in_settings(self._on_client["header"]) | Secrets.in_settings(self.headers)
        return Secrets(found) | Secrets.among(self.presets) | in_headers

    def _preset(self, location: str, name: str) -> Any:
        if location == "header":
            return self._presets_in_lower_case.get(name.lower())
        return self.presets.get(name)

    def _sent_with_every_call(self, location: str, name: str) -> str | None:
        """The value that `headers=` or the client gives a parameter, if any."""
        if location == "header" and name in self.headers:
            return self.headers[name]
        if location == "cookie":
            for cookie in self.headers.get("cookie", "").split(";"):
                cookie_name, _, value = cookie.partition("=")
                if cookie_name.strip() == name:
                    return value
        return self._on_client.get(location, {}).get(name)

    def _authorize(self, operation: Operation, supplied: Supplied) -> None:
        """Fill in the first security requirement that can be met, preferring one that sends credentials."""
        ways = []
        takes_authorization = False
        for requirement in sorted(operation.security, key=lambda each: not each):
            values = []
            lacking = []
            for name in requirement or ():
                scheme = self._schemes.get(name)
                if scheme is None:
                    continue
                value = self._credential(scheme)
                if value is not None:
                    values.append((Parameter(scheme.key, scheme.location), value))
                elif self._sent_with_every_call(*_slot(scheme.location, scheme.key)) is None:
                    lacking.append(scheme)
            if not lacking or getattr(self.client, "auth", None):
                supplied.values += values
                return
            examples = ", ".join(scheme.example() for scheme in lacking)
            names = ", ".join(scheme.name for scheme in lacking)
            ways.append(f"parameters={{{examples}}} (security scheme {names})")
            takes_authorization |= any(scheme.prefix for scheme in lacking)
        if takes_authorization:
            ways.append("headers={'Authorization': ...}")
        if ways:
            supplied.missing.append(" or ".join(dict.fromkeys(ways)))

    def _credential(self, scheme: _SecurityScheme) -> Any:
        """The preset value for a scheme, as it is sent."""
        value = self.presets.get(scheme.name)
        if value is None:
            return self._preset(scheme.location, scheme.key)
        if not scheme.prefix or str(value).lower().startswith(f"{scheme.prefix.lower()} "):
            return value
        if scheme.prefix == "Basic":
            login = ":".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
            user, _, password = login.partition(":")
            value = base64.b64encode(f"{user}:{password}".encode()).decode()
        return f"{scheme.prefix} {value}"

    def _server_url(self, server: Node) -> str:
        if self._base_url:
            return self._base_url
        declared = server.get("variables") or {}
        variables = {name: each["default"] for name, each in declared.items() if "default" in each} | self.presets
        template = server.get("url") or "/"
        url = PLACEHOLDER.sub(lambda name: str(variables.get(name[1], name[0])), template)
        if is_url(self._client_url):
            if urlsplit(self._client_url).path.strip("/"):
                return self._client_url
            return urljoin(self._client_url, urlsplit(url).path)
        url = urljoin(self.spec.url or "", url)
        unset = PLACEHOLDER.search(url)
        if unset:
            raise InputError(f"its server has no value for {unset[0]}. Give it in parameters=, or pass base_url=")
        if not is_url(url):
            raise InputError(f"its server URL, {template}, names no host. Pass base_url=")
        return url


def _slot(location: str, name: str) -> tuple[str, str]:
    """What identifies a parameter. The names of headers ignore case."""
    if location == "header":
        return location, name.lower()
    return location, name


def _client_values(client: Any) -> dict[str, dict[str, str]]:
    """What a client adds to each request, by location."""
    if client is None:
        return {"header": {}, "query": {}, "cookie": {}}
    if not hasattr(client, "build_request"):  # Such as a session of `requests`
        raise InputError(f"http_client must be an httpx2 or httpx client, not a {type(client).__name__}.")
    headers = dict(client.headers)
    if client.auth:
        headers["authorization"] = ""
    cookies = {cookie.name: cookie.value for cookie in client.cookies.jar}
    return {"header": headers, "query": dict(client.params), "cookie": cookies}


def _security_schemes(spec: Spec) -> dict[str, _SecurityScheme]:
    nodes = spec.data.get("securityDefinitions")
    components = spec.data.get("components")
    if isinstance(components, dict):
        nodes = components.get("securitySchemes") or nodes
    if not isinstance(nodes, dict):
        return {}

    schemes = {}
    for name, node in nodes.items():
        if not isinstance(node, dict):
            continue
        node = spec.follow(node)
        kind = node.get("type")
        if kind == "apiKey":
            schemes[name] = _SecurityScheme(name, node.get("in", "header"), str(node.get("name", name)))
        elif kind in ("http", "basic"):  # Swagger 2 has `type: basic` for OpenAPI 3's `scheme: basic`.
            prefix = "basic" if kind == "basic" else str(node.get("scheme", "bearer"))
            schemes[name] = _SecurityScheme(name, "header", "Authorization", prefix.capitalize())
        elif kind in ("oauth2", "openIdConnect"):
            schemes[name] = _SecurityScheme(name, "header", "Authorization", "Bearer")
    return schemes
