"""The Tool Directory: OpenAPI specs with curated, translated descriptions, in a folder or at a URL."""

import re
from difflib import get_close_matches
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from nanochain.errors import InputError, ToolNotFoundException
from nanochain.tools.openapi import tools_for
from nanochain.tools.openapi.document import Missing, Node, Source, Spec, is_url, name_of, read_data
from nanochain.tools.openapi.operations import (
    METHODS,
    Operation,
    Parameter,
    is_true,
    read_operations,
    reported,
    warn,
)
from nanochain.tools.tool import Tool

TOOL_DIRECTORY_ENDPOINT = "https://tool-directory.dialogplay.jp"


class ToolLoader:
    """One integration of a Tool Directory. `integration` and `spec` hold its two files' data."""

    def __init__(
        self, name: str, language: str = "en", *, directory: Source | None = None, http_client: Any = None
    ) -> None:
        directory = TOOL_DIRECTORY_ENDPOINT if directory is None else directory
        if not (isinstance(name, str) and re.fullmatch(r"\w[\w .@+-]*", name)):
            raise ToolNotFoundException(f"{name!r} is not an integration's name, such as 'openweather'.")
        self.name = name
        self.language = re.split("[-_]", language)[0].lower()
        self._client = http_client
        folder = _within(directory, f"integrations/{name}")
        file = _within(folder, "integration.yaml")
        try:
            self.integration: Node = read_data(file, http_client)
        except Missing:
            nearest = get_close_matches(name, _folders(directory), 1)
            fix = f"Did you mean {nearest[0]!r}?" if nearest else "ToolLoader.list_integrations() names them."
            raise ToolNotFoundException(f"{name_of(directory)} has no integration {name!r}. {fix}") from None
        if not (isinstance(self.integration, dict) and isinstance(self.integration.get("openApi"), str)):
            raise InputError(f"{name_of(file)} must name its spec, as in `openApi: ./openapi.yaml`.")
        self._spec = Spec(_spec_source(folder, self.integration["openApi"], file), http_client)
        self.spec = self._spec.data

    @staticmethod
    def list_integrations(directory: Source | None = None, *, http_client: Any = None) -> dict[str, str]:
        """The id and title of each integration in the directory's `index.yaml`."""
        directory = TOOL_DIRECTORY_ENDPOINT if directory is None else directory
        file = _within(directory, "index.yaml")
        index = read_data(file, http_client)
        try:
            titles = {str(each["id"]): str(each.get("name", each["id"])) for each in index["integrations"]}
        except (LookupError, TypeError):
            raise InputError(f"{name_of(file)} must list `integrations`, each with an `id`.") from None
        if not (folders := _folders(directory)):
            return titles
        for name in [name for name in titles if name not in folders]:
            nearest = get_close_matches(name, [each for each in folders if each not in titles], 1)
            outcome = f"It is listed as {nearest[0]!r}." if nearest else "It is left out."
            warn(f"{file} lists {name!r}, which has no folder. {outcome}")
            titles |= dict.fromkeys(nearest, titles.pop(name))
        return titles

    def get_tools(self, parameters: dict[str, Any] | None = None, **openapi_options: Any) -> list[Tool]:
        """The operations that the integration lists, or those in `include=`, as `load_openapi_tools` gives."""
        problems: list[str] = []
        operations = {each.endpoint: each for each in read_operations(self._spec, problems)}
        listed = []
        for endpoint, override in self._overrides():
            with reported(self._spec, endpoint, problems):
                if endpoint not in operations:
                    raise InputError("integration.yaml lists it, but the spec has no such operation")
                self._apply(override or {}, operations[endpoint])
                listed.append(operations[endpoint].name)
        options = {"http_client": self._client, **openapi_options}
        if options.get("include") is None and self.integration.get("paths"):
            options["include"] = listed
        return tools_for(self._spec, list(operations.values()), problems, parameters=parameters, **options)

    def _overrides(self) -> list[tuple[str, Any]]:
        try:
            return [
                (f"{method.upper()} {path}", override)
                for path, item in (self.integration.get("paths") or {}).items()
                for method, override in item.items()
                if method.lower() in METHODS
            ]
        except AttributeError:
            raise InputError(f"In integration {self.name!r}, `paths` must map paths to methods.") from None

    def _apply(self, override: Node, operation: Operation) -> None:
        operation.description = self._translated(override) or operation.description
        for node in override.get("parameters") or ():
            if not (isinstance(node, dict) and node.get("name")):
                raise InputError("each of its parameters in integration.yaml needs a `name`")
            name, hidden = str(node["name"]), not is_true(node.get("runtime", True))
            named = [each for each in operation.parameters if each.name.lower() == name.lower()]
            named.sort(key=lambda each: each.name != name)
            parameter = next((each for each in named if node.get("in") in (None, each.location)), None)
            if parameter is None:
                location = node.get("in", "body" if operation.body else "query").replace("formData", "body")
                operation.parameters.append(parameter := Parameter(name, location))
            parameter.description = self._translated(node) or parameter.description
            parameter.fallback = node.get("default")
            parameter.hidden = hidden
            parameter.required |= hidden

    def _translated(self, node: Node) -> str:
        text = node.get("description")
        if isinstance(text, dict):
            text = text.get(self.language) or text.get("en")
        return str(text or "").strip()


def _within(folder: Source, path: str) -> Source:
    if is_url(folder):
        parts = urlsplit(str(folder))
        return parts._replace(path=f"{parts.path.rstrip('/')}/{quote(path)}").geturl()
    return Path(folder).expanduser() / path


def _folders(directory: Source) -> list[str]:
    files = () if is_url(directory) else Path(directory).expanduser().glob("integrations/*/integration.yaml")
    return [file.parent.name for file in files]


def _spec_source(folder: Source, reference: str, file: Source) -> Source:
    if is_url(reference):
        return reference
    path = unquote(reference).replace("\\", "/").removeprefix("./")
    source = _within(folder, path)
    leaves = isinstance(source, Path) and not source.resolve().is_relative_to(Path(folder).resolve())
    if leaves or ".." in path.split("/") or path.startswith("/") or urlsplit(path).scheme:
        raise InputError(
            f"{name_of(file)}: `openApi: {reference}` is refused, as it leaves the integration's folder. "
            "Move the spec there, or give its full URL."
        )
    return source
