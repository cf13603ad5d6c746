"""Reading a spec from a path, a URL or a dict, and following its `$ref`s."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from nanochain._core.http import Request, fetch
from nanochain._core.http import is_url as is_url
from nanochain._core.safe_yaml import MAX_CHARACTERS, check_shape, parse_yaml
from nanochain._core.secrets import Secrets, secrets_among, secrets_in_url
from nanochain.errors import InputError, ToolError
from nanochain.text.decoding import decode

Source = str | os.PathLike[str]
Node = dict[str, Any]


class Missing(InputError):
    """There is no such file or URL."""


def name_of(source: Source) -> str:
    """What messages call a source. A URL's login and query may be secret, so they are left out."""
    return re.sub(r"(?<=://)[^/]*@|[?#].*", "", str(source)) if is_url(source) else str(source)


def read_data(source: Source, client: Any = None, headers: Mapping[str, str] | None = None) -> Any:
    """The JSON or YAML at a path or URL."""
    name = name_of(source)
    data = _download(str(source), client, headers or {}) if is_url(source) else _read_file(Path(source))
    if len(data) > MAX_CHARACTERS:
        raise InputError(f"{name} is larger than the limit of {MAX_CHARACTERS:,} bytes. Split it.")
    return parse_yaml(decode(data, name), name)


def _read_file(path: Path) -> bytes:
    try:
        with path.expanduser().open("rb") as file:
            return file.read(MAX_CHARACTERS + 1)
    except OSError as error:
        kind = Missing if isinstance(error, FileNotFoundError | NotADirectoryError) else InputError
        raise kind(f"Cannot read {str(path)[:200]}: {error.strerror}. Check the path.") from None


def _download(url: str, client: Any, headers: Mapping[str, str]) -> bytes:
    secrets = Secrets(secrets_in_url(url) + secrets_among(headers))
    try:
        response = fetch(Request("GET", url, headers, secrets=secrets, max_bytes=MAX_CHARACTERS + 1), client)
    except ToolError as error:
        raise InputError(f"Cannot fetch {name_of(url)}. {error}") from None
    if response.status >= 300:
        fix = "Pass an http_client= that can log in." if response.status in (401, 403) else "Check the URL."
        kind = Missing if response.status == 404 else InputError
        raise kind(f"Cannot fetch {name_of(url)}: {response.status} {response.reason}. {fix}")
    return response.body


class Spec:
    """An OpenAPI 3 or Swagger 2 document."""

    def __init__(
        self, source: Source | Mapping[str, Any], client: Any = None, headers: Mapping[str, str] | None = None
    ) -> None:
        self.url = self._file = None
        if isinstance(source, Mapping):
            self.name = "The spec"
            data = json.loads(json.dumps(check_shape(dict(source), self.name), default=str))
        elif isinstance(source, str | os.PathLike):
            self.name, data = name_of(source), read_data(source, client, headers)
            if is_url(source):
                self.url = str(source)
            else:
                self._file = Path(source).expanduser().resolve()
        else:
            raise InputError(f"A spec is a path, a URL or a dict, not a {type(source).__name__}.")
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
        for _ in range(50):
            if not isinstance(node, dict):
                raise InputError(f"it has {str(node)[:60]!r} where a mapping belongs")
            if "$ref" not in node:
                return node
            beside = {key: value for key, value in node.items() if key != "$ref"}
            node = self.target(node["$ref"])
            node = node | beside if beside and isinstance(node, dict) else node
        raise InputError("its $refs go round in a circle")

    def target(self, reference: str) -> Any:
        file, _, pointer = reference.partition("#")
        if file not in self._documents:
            self._documents[file] = self._read_neighbour(file)
        node = self._documents[file]
        try:
            for key in unquote(pointer).split("/")[pointer.startswith("/") :] if pointer else ():
                key = key.replace("~1", "/").replace("~0", "~")
                node = node[int(key) if isinstance(node, list) else key]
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
        if (key := path.relative_to(folder).as_posix()) not in self._documents:
            self._documents[key] = _rebased(read_data(path), key)
        return self._documents[key]


def _rebased(node: Any, file: str) -> Any:
    """A neighbouring file's data, with each `$ref` as the main file would write it."""
    if isinstance(node, list):
        return [_rebased(item, file) for item in node]
    if not isinstance(node, dict):
        return node
    node = {key: _rebased(value, file) for key, value in node.items()}
    if isinstance(reference := node.get("$ref"), str) and not urlsplit(reference).scheme:
        other, _, pointer = reference.partition("#")
        path = Path(os.path.normpath(Path(file).parent / other)).as_posix() if other else file
        node["$ref"] = f"{path}#{pointer}"
    return node
