"""Reading a spec from a path, a URL or a dict, and following its `$ref`s."""

import json
import os
import re
from collections.abc import Mapping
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
        message = f"Cannot read {str(path)[:200]}: {error.strerror}. Check the path."
        if isinstance(error, FileNotFoundError | NotADirectoryError):
            raise NotFound(message) from None
        raise InputError(message) from None


def _download(url: str, client: Any, headers: Mapping[str, str]) -> bytes:
    secrets = Secrets(secrets_in_text(url)) | Secrets.in_settings(headers)
    try:
        response = fetch(HttpRequest("GET", url, headers, secrets=secrets, max_bytes=MAX_CHARACTERS + 1), client)
    except ToolError as error:
        raise InputError(f"Cannot fetch {name_of(url)}. {error}") from None
    problem = f"Cannot fetch {name_of(url)}: {response.status} {response.reason}."
    if response.status == 404:
        raise NotFound(f"{problem} Check the URL.")
    if response.status in (401, 403):
        raise InputError(f"{problem} Pass an http_client= that can log in.")
    if response.status >= 300:
        raise InputError(f"{problem} Check the URL.")
    return response.body


class Spec:
    """An OpenAPI 3 or Swagger 2 document.

    Attributes:
        name: What messages call it.
        url: Where it was fetched from, or None.
        data: Its content.
        is_swagger: Whether it is Swagger 2.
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
