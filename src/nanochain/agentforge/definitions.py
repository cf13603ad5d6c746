"""AgentForge's YAML files, one tool or action to a file, and the `Args` in them."""

import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, TypeVar

from nanochain._core.json_schema import Schema
from nanochain._core.safe_yaml import parse_yaml
from nanochain.agent.protocols import literal
from nanochain.errors import InputError, NanochainError, warn
from nanochain.loading.decoding import decode
from nanochain.loading.folders import walk
from nanochain.loading.formats import read_bytes

T = TypeVar("T")
MAX_DEFINITION_BYTES = 1_000_000
_HOME = ".agentforge"
MAX_ARGS = 200
MAX_ARG_CHARS = 2_000
MAX_TYPE_DEPTH = 10

_TYPES = {
    **dict.fromkeys(["str", "string", "text", "path"], "string"),
    **dict.fromkeys(["int", "integer"], "integer"),
    **dict.fromkeys(["float", "number"], "number"),
    **dict.fromkeys(["bool", "boolean"], "boolean"),
    **dict.fromkeys(["dict", "dictionary", "object"], "object"),
    **dict.fromkeys(["list", "array", "tuple"], "array"),
    **dict.fromkeys(["none", "null"], "null"),
}
_VALUES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "object": (dict,),
    "array": (list,),
}
_WORDS = {"true": "true", "false": "false", "none": "null", "null": "null"}  # as JSON
_NUMBER = r"(-?[0-9]{1,30}(?:\.[0-9]+)?)"
_RANGE = re.compile(rf"{_NUMBER} *(?:-|–|\.\.|to) *{_NUMBER}")
_DEFAULT = re.compile(r"default(?:s to\b| is\b)?\s*[=:]?\s*(.+)", re.IGNORECASE | re.DOTALL)
_STARTS_LIKE_A_TYPE = re.compile(r"(\w+)(?:\s*[=,[|].*|(?<=list) of .*| or .*)?", re.DOTALL)
_CONTAINER = re.compile(r"(\w+)(?:\s*\[(.*)\]|\s+of\s+(.+))", re.DOTALL)  # list[str], or list of str
_QUOTED_OR_BRACKET = r"""(?<!\w)(?:'[^'\n]*'|"[^"\n]*")|[][(){}]"""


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
        if isinstance(value, list | dict):
            raise self.problem(key, f"{key} must be text. Put it in quotes.")
        text = "" if value is None else str(value).strip()
        if required and not text:
            raise self.problem(key, f"{key} is missing. Add a line that starts `{key}:`.")
        return text

    def description(self) -> str:
        """All that the file has to say to a model."""
        parts = [self.text("Description", required=True)]
        for key in ("Instruction", "Example"):
            if value := self.get(key):
                text = value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
                parts.append(f"{key}: {text}")
        return "\n\n".join(parts)

    def problem(self, key: str, message: str) -> InputError:
        """An error that names the file, and the line of this key."""
        found = re.search(rf"""^["']?{re.escape(key)}["']?\s*:""", self._yaml, re.IGNORECASE | re.MULTILINE)
        line = 1 + self._yaml.count("\n", 0, found.start() if found else 0)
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
    own_key, other_key = ("Script", "Tools") if kind == "tools" else ("Tools", "Script")
    found = walk(folder, {".yaml", ".yml"})
    built: list[T] = []
    sources: dict[str, str] = {}
    problems = list(found.unreadable.values())
    for source, path in found.supported.items():
        try:
            definition = Definition(path, source)
            if not definition or (other_key in definition and own_key not in definition):
                continue
            name = definition.text("Name", required=True)
            if name in sources:
                raise definition.problem("Name", f"{sources[name]} already has the name {name!r}. Rename one.")
            built.append(build(definition))
            sources[name] = source
        except NanochainError as error:
            problems.append(str(error) if source in str(error) else f"{source}: {error}")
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
    return (path.parent if path.is_file() else path).resolve()


# A tool's Args, such as `count (int, optional)`, as a JSON Schema


def args_schema(args: Any) -> Schema:
    """`args` is a list of entries, a mapping of names to types, or one text of entries."""
    properties: dict[str, Schema] = {}
    required = []
    for entry in _entries(args):
        name, schema, is_required = _argument(entry)
        if name in properties:
            raise InputError(f"Args names {name!r} twice. Remove one.")
        properties[name] = schema
        if is_required:
            required.append(name)
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _entries(args: Any) -> list[str]:
    if isinstance(args, str):
        if args.strip().lower() == "none":
            return []
        args = [part for part in _split(args, r"[,\n]") if part]
    elif not isinstance(args, list):
        args = [args]
    entries = []
    for item in args[: MAX_ARGS + 1]:
        if isinstance(item, str):
            entries.append(item.strip())
        elif isinstance(item, dict) and all(isinstance(value, str | None) for value in item.values()):
            entries += [f"{key}: {value or ''}".strip() for key, value in item.items()]  # YAML saw a colon.
        else:
            raise InputError("Each entry of Args must be a text such as `count (int, optional)`.")
    if len(entries) > MAX_ARGS or any(len(entry) > MAX_ARG_CHARS for entry in entries):
        raise InputError(f"Args is over the limit of {MAX_ARGS} entries of {MAX_ARG_CHARS:,} characters each.")
    return entries


def _argument(entry: str) -> tuple[str, Schema, bool]:
    """An entry's name and schema, and whether it is required."""
    name, details, description = _parts(entry)
    options = _split(details, ",")
    declared = "" if options[0].lower() in ("optional", "required") else options.pop(0)
    type_text, _, after_equals = declared.partition("=")
    type_text = type_text.strip().lower()
    schema = _type(type_text, 0)
    required = not type_text.startswith("optional[")

    values = [after_equals.strip()]  # Each is a default or a range.
    for option in options:
        if default := _DEFAULT.fullmatch(option):
            values.append(default[1])
        elif option.lower() in ("optional", "required"):
            required = option.lower() == "required"
        else:
            description = f"{description} {option}".strip()
    for value in filter(None, values):
        limits = _RANGE.fullmatch(value)
        if limits and schema.get("type") in ("integer", "number"):
            schema["minimum"], schema["maximum"] = (float(end) if "." in end else int(end) for end in limits.groups())
            if schema["minimum"] > schema["maximum"]:
                raise InputError(f"The range of {name} is empty. Write the lower number first.")
            continue
        required = False
        default_value = _default(name, value, schema)
        if default_value is not None:
            schema["default"] = default_value
    if description:
        schema["description"] = description
    return name, schema, required


def _parts(entry: str) -> tuple[str, str, str]:
    """The name, what stands in brackets after it, and any description."""
    found = re.fullmatch(r"(\w+)\s*(?:([(:])\s*(.*))?", entry, re.DOTALL)
    if found and found[1].isidentifier():
        name, opening, rest = found.groups(default="")
        if opening != "(":  # `count: int`, or `city: where to look`
            as_type = _STARTS_LIKE_A_TYPE.fullmatch(rest)
            return (name, rest, "") if as_type and as_type[1].lower() in _TYPES else (name, "", rest)
        details, *after = _split(rest, r"\)")
        if after:
            description = rest.removeprefix(details).lstrip().removeprefix(")")
            return name, details, description.lstrip(" :-–")
    raise InputError(f"Cannot read the argument {entry[:80]!r}. Write it as `name (type)`.")


def _split(text: str, separator: str) -> list[str]:
    """Split at each separator that is outside quotes and brackets."""
    parts = []
    start = depth = 0
    for token in re.finditer(f"({separator})|{_QUOTED_OR_BRACKET}", text):
        if token[1] and depth == 0:
            parts.append(text[start : token.start()].strip())
            start = token.end()
        elif token[0] in ("(", "[", "{"):
            depth += 1
        elif token[0] in (")", "]", "}") and depth > 0:
            depth -= 1
    return [*parts, text[start:].strip()]


def _type(text: str, depth: int) -> Schema:
    if depth > MAX_TYPE_DEPTH:
        raise InputError(f"A type in Args is nested over the limit of {MAX_TYPE_DEPTH} levels. Use `list`.")
    choices = _split(text, r"\bor\b|\|")
    if len(choices) > 1:
        return {"anyOf": [_type(choice, depth + 1) for choice in choices]}
    if text in ("", "any"):
        return {}
    outer, inner = text, ""
    if container := _CONTAINER.fullmatch(text):
        outer = container[1]
        inner = (container[2] or container[3] or "").strip()
    if outer in ("optional", "union"):
        return _type(" | ".join(_split(inner, ",")), depth + 1)
    kind = _TYPES.get(outer) or _TYPES.get(outer.removesuffix("s"))
    if kind is None:
        raise InputError(f"Args has the unknown type {text[:80]!r}. Use str, int, float, bool, list or dict.")
    if kind == "array":
        return {"type": kind, "items": {} if outer == "tuple" else _type(inner, depth + 1)}
    return {"type": kind}


def _default(name: str, text: str, schema: Schema) -> Any:
    try:
        value = literal(_WORDS.get(text.lower(), text))
    except ValueError:
        value = text
    kinds = [choice.get("type") for choice in schema.get("anyOf", [schema])]
    if value is None or any(kind is None or type(value) in _VALUES.get(kind, ()) for kind in kinds):
        return value
    if "string" in kinds:
        return text
    raise InputError(f"The default of {name}, {text[:80]}, is not of its type. Change one of them.")
