"""Reading a folder of YAML definitions, one tool or action to a file."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, TypeVar

from nanochain._core.safe_yaml import parse_yaml
from nanochain.errors import InputError, NanochainError, warn
from nanochain.loading.decoding import decode
from nanochain.loading.folders import walk
from nanochain.loading.formats import read_bytes

T = TypeVar("T")
MAX_DEFINITION_BYTES = 1_000_000
_HOME = ".agentforge"


class Definition(dict[str, Any]):
    """One file's keys, each spelt like `Name` whatever its case in the file."""

    def __init__(self, path: Path, source: str) -> None:
        self.path = path
        self.source = source
        self._yaml = decode(read_bytes(path, source, MAX_DEFINITION_BYTES), source)
        content = parse_yaml(self._yaml, source)
        if not isinstance(content, dict | None):
            raise self.problem("Name", "it must hold keys such as `Name:` and `Description:`.")
        super().__init__({key.capitalize(): value for key, value in (content or {}).items()})

    def text(self, key: str, *, required: bool = False) -> str:
        """The value of a key that holds text, or "" if the file lacks it."""
        value = self.get(key)
        if value is None:
            value = ""
        if isinstance(value, list | dict):
            raise self.problem(key, f"{key} must be text. Put it in quotes.")
        text = str(value).strip()
        if required and not text:
            raise self.problem(key, f"{key} is missing. Add a line that starts `{key}:`.")
        return text

    def description(self) -> str:
        """All that the file has to say to a model."""
        parts = [self.text("Description", required=True)]
        for key in ("Instruction", "Example"):
            value = self.get(key)
            if not value:
                continue
            if not isinstance(value, str):
                value = json.dumps(value, ensure_ascii=False)
            parts.append(f"{key}: {value.strip()}")
        return "\n\n".join(parts)

    def problem(self, key: str, message: str) -> InputError:
        """An error that names the file, and the line of this key."""
        found = re.search(rf"""^["']?{re.escape(key)}["']?\s*:""", self._yaml, re.IGNORECASE | re.MULTILINE)
        line = 1
        if found:
            line += self._yaml.count("\n", 0, found.start())
        return InputError(f"{self.source}, line {line}: {message}")

    @contextmanager
    def errors_at(self, key: str) -> Iterator[None]:
        """Add the file and the line of this key to any InputError."""
        try:
            yield
        except InputError as error:
            raise self.problem(key, str(error)) from error


def read_definitions(
    folder: str | os.PathLike[str], kind: Literal["tools", "actions"], build: Callable[[Definition], T]
) -> list[T]:
    """Build each definition in a project's `.agentforge/<kind>`, or else under the folder, in order of path.

    A file that is broken or repeats a Name is reported in a NanochainWarning, and the rest are kept.
    """
    folder = Path(folder).expanduser()
    if (folder / _HOME).is_dir():
        folder /= _HOME
    if folder.name == _HOME and folder.is_dir():
        folder /= kind
        if not folder.is_dir():
            return []
    found = walk(folder, {".yaml", ".yml"})
    built: list[T] = []
    sources: dict[str, str] = {}
    problems = list(found.unreadable.values())
    for source, path in found.supported.items():
        try:
            definition = Definition(path, source)
            if not definition or _is_of_other_kind(definition, kind):
                continue
            name = definition.text("Name", required=True)
            if name in sources:
                raise definition.problem("Name", f"{sources[name]} already has the name {name!r}. Rename one.")
            built.append(build(definition))
            sources[name] = source
        except NanochainError as error:
            problem = str(error)
            if source not in problem:
                problem = f"{source}: {problem}"
            problems.append(problem)
    if not found.supported:
        warn(f"Found no .yaml or .yml file in {folder}.")
    for problem in problems:
        warn(f"Not loaded: {problem}")
    return built


def project_root(folder: str | os.PathLike[str]) -> Path:
    """The folder that holds `.agentforge`, or else the folder of the definitions."""
    path = Path(os.path.abspath(Path(folder).expanduser()))  # noqa: PTH100 (`.agentforge` may be a link)
    for each in (path, *path.parents):
        if each.name == _HOME:
            return each.parent.resolve()
    if path.is_file():
        path = path.parent
    return path.resolve()


def _is_of_other_kind(definition: Definition, kind: str) -> bool:
    if kind == "tools":
        return "Tools" in definition and "Script" not in definition
    return "Script" in definition and "Tools" not in definition
