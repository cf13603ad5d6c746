"""The Tool Directory: OpenAPI specs with curated, translated descriptions, in a folder or at a URL."""

import re
from difflib import get_close_matches
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from nanochain._core.http import is_url
from nanochain.errors import InputError, ToolNotFoundException, warn
from nanochain.tools.openapi import EditedSpec, load_openapi_tools
from nanochain.tools.openapi.spec import (
    METHODS,
    Node,
    NotFound,
    Operation,
    Parameter,
    Source,
    Spec,
    is_true,
    name_of,
    read_data,
    read_operations,
    reported,
)
from nanochain.tools.tool import Tool

TOOL_DIRECTORY_ENDPOINT = "https://tool-directory.dialogplay.jp"


class ToolLoader:
    """One integration of a Tool Directory.

    Args:
        name: The integration's id, such as "openweather".
        language: The language of the descriptions, such as "de" or "de-DE". English is the fallback.
        directory: A folder or URL. By default, `TOOL_DIRECTORY_ENDPOINT`.
        http_client: An httpx2 or httpx client, for the directory's files and for the tools' calls.

    Attributes:
        integration: The content of its integration.yaml.
        spec: The content of its OpenAPI document.

    Raises:
        ToolNotFoundException: The directory has no integration of that name.
    """

    def __init__(
        self, name: str, language: str = "en", *, directory: Source | None = None, http_client: Any = None
    ) -> None:
        if directory is None:
            directory = TOOL_DIRECTORY_ENDPOINT
        if not re.fullmatch(r"\w[\w .@+-]*", name):
            raise ToolNotFoundException(f"{name!r} is not an integration's name, such as 'openweather'.")
        self.name = name
        self.language = re.split("[-_]", language)[0].lower()
        self._client = http_client
        folder = _join(directory, f"integrations/{name}")
        file = _join(folder, "integration.yaml")
        try:
            self.integration: Node = read_data(file, http_client)
        except NotFound:
            fix = "ToolLoader.list_integrations() names them."
            nearest = get_close_matches(name, _folder_names(directory), n=1)
            if nearest:
                fix = f"Did you mean {nearest[0]!r}?"
            raise ToolNotFoundException(f"{name_of(directory)} has no integration {name!r}. {fix}") from None
        if not (isinstance(self.integration, dict) and isinstance(self.integration.get("openApi"), str)):
            raise InputError(f"{name_of(file)} must name its spec, as in `openApi: ./openapi.yaml`.")
        self._spec = Spec(_spec_source(folder, self.integration["openApi"], file), http_client)
        self.spec = self._spec.data

    @staticmethod
    def list_integrations(directory: Source | None = None, *, http_client: Any = None) -> dict[str, str]:
        """Return the title of each integration in a directory's index.yaml, by its id.

        Args:
            directory: A folder or URL. By default, `TOOL_DIRECTORY_ENDPOINT`.
            http_client: An httpx2 or httpx client.
        """
        if directory is None:
            directory = TOOL_DIRECTORY_ENDPOINT
        file = _join(directory, "index.yaml")
        index = read_data(file, http_client)
        try:
            titles = {str(each["id"]): str(each.get("name", each["id"])) for each in index["integrations"]}
        except (LookupError, TypeError):
            raise InputError(f"{name_of(file)} must list `integrations`, each with an `id`.") from None

        folders = _folder_names(directory)
        if not folders:
            return titles
        for name in [name for name in titles if name not in folders]:
            title = titles.pop(name)
            nearest = get_close_matches(name, [each for each in folders if each not in titles], n=1)
            outcome = "It is left out."
            if nearest:
                titles[nearest[0]] = title
                outcome = f"It is listed as {nearest[0]!r}."
            warn(f"{file} lists {name!r}, which has no folder. {outcome}")
        return titles

    def get_tools(self, parameters: dict[str, Any] | None = None, **openapi_options: Any) -> list[Tool]:
        """Make a tool for each operation that the integration lists, or for all if it lists none.

        Args:
            parameters: Values hidden from the model, such as the API key.
            **openapi_options: Any option of `load_openapi_tools`. `include=` selects other operations.
        """
        try:
            overrides = {
                f"{method.upper()} {path}": override
                for path, item in (self.integration.get("paths") or {}).items()
                for method, override in item.items()
                if method.lower() in METHODS
            }
        except AttributeError:
            raise InputError(f"In integration {self.name!r}, `paths` must map paths to methods.") from None
        problems: list[str] = []
        operations = {each.endpoint: each for each in read_operations(self._spec, problems)}
        listed = []
        for endpoint, override in overrides.items():
            with reported(self._spec, endpoint, problems):
                if endpoint not in operations:
                    raise InputError("integration.yaml lists it, but the spec has no such operation")
                self._apply(override or {}, operations[endpoint])
                listed.append(operations[endpoint].name)
        options = {"http_client": self._client, **openapi_options}
        if options.get("include") is None and self.integration.get("paths"):
            options["include"] = listed
        edited = EditedSpec(self._spec, list(operations.values()), problems)
        return load_openapi_tools(edited, parameters=parameters, **options)

    def _apply(self, override: Node, operation: Operation) -> None:
        operation.description = self._translated(override) or operation.description
        for node in override.get("parameters") or ():
            if not (isinstance(node, dict) and node.get("name")):
                raise InputError("each of its parameters in integration.yaml needs a `name`")
            parameter = _find_or_add_parameter(operation, str(node["name"]), node.get("in"))
            parameter.description = self._translated(node) or parameter.description
            parameter.fallback = node.get("default")
            parameter.hidden = not is_true(node.get("runtime", True))
            if parameter.hidden:
                parameter.required = True

    def _translated(self, node: Node) -> str:
        text = node.get("description")
        if isinstance(text, dict):
            text = text.get(self.language) or text.get("en")
        return str(text or "").strip()


def _find_or_add_parameter(operation: Operation, name: str, location: str | None) -> Parameter:
    """The operation's parameter of this name, preferably in the same case."""
    for parameter in sorted(operation.parameters, key=lambda each: each.name != name):
        if parameter.name.lower() == name.lower() and location in (None, parameter.location):
            return parameter
    if location == "formData" or (location is None and operation.body):
        location = "body"
    parameter = Parameter(name, location or "query")
    operation.parameters.append(parameter)
    return parameter


def _join(folder: Source, path: str) -> Source:
    if is_url(folder):
        parts = urlsplit(str(folder))
        return parts._replace(path=f"{parts.path.rstrip('/')}/{quote(path)}").geturl()
    return Path(folder).expanduser() / path


def _folder_names(directory: Source) -> list[str]:
    """The integrations that a folder really holds. A URL cannot be listed."""
    if is_url(directory):
        return []
    return [file.parent.name for file in Path(directory).expanduser().glob("integrations/*/integration.yaml")]


def _spec_source(folder: Source, reference: str, file: Source) -> Source:
    if is_url(reference):
        return reference
    path = unquote(reference).replace("\\", "/").removeprefix("./")
    source = _join(folder, path)
    links_out = isinstance(source, Path) and not source.resolve().is_relative_to(Path(folder).expanduser().resolve())
    if links_out or ".." in path.split("/") or path.startswith("/") or urlsplit(path).scheme:
        raise InputError(
            f"{name_of(file)}: `openApi: {reference}` is refused, as it leaves the integration's folder. "
            "Move the spec there, or give its full URL."
        )
    return source
