"""A YAML tool's `Args`, such as `count (int, optional)`, as a JSON Schema."""

import ast
import json
import re
import warnings
from typing import Any

from nanochain._core.json_schema import Schema
from nanochain.errors import InputError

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
_WORDS = {"true": True, "false": False, "none": None, "null": None}
_NUMBER = r"(-?[0-9]{1,30}(?:\.[0-9]+)?)"
_RANGE = re.compile(rf"{_NUMBER} *(?:-|–|\.\.|to) *{_NUMBER}")
_DEFAULT = re.compile(r"default(?:s to\b| is\b)?\s*[=:]?\s*(.+)", re.IGNORECASE | re.DOTALL)
_STARTS_LIKE_A_TYPE = re.compile(r"(\w+)(?:\s*[=,[|].*|(?<=list) of .*| or .*)?", re.DOTALL)
_CONTAINER = re.compile(r"(\w+)(?:\s*\[(.*)\]|\s+of\s+(.+))", re.DOTALL)  # list[str], or list of str
_QUOTED_OR_BRACKET = r"""(?<!\w)(?:'[^'\n]*'|"[^"\n]*")|[][(){}]"""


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
        entries += _as_texts(item)
    if len(entries) > MAX_ARGS or any(len(entry) > MAX_ARG_CHARS for entry in entries):
        raise InputError(f"Args is over the limit of {MAX_ARGS} entries of {MAX_ARG_CHARS:,} characters each.")
    return entries


def _as_texts(item: Any) -> list[str]:
    """YAML reads an entry that holds a colon as a mapping."""
    if isinstance(item, str):
        return [item.strip()]
    if isinstance(item, dict) and all(isinstance(value, str | None) for value in item.values()):
        return [f"{key}: {value or ''}".strip() for key, value in item.items()]
    raise InputError("Each entry of Args must be a text such as `count (int, optional)`.")


def _argument(entry: str) -> tuple[str, Schema, bool]:
    """An entry's name and schema, and whether it is required."""
    name, details, description = _parts(entry)
    options = _split(details, ",")
    declared = ""
    if options[0].lower() not in ("optional", "required"):
        declared = options.pop(0)
    type_text, _, after_equals = declared.partition("=")
    type_text = type_text.strip().lower()
    schema = _type(type_text, 0)
    required = not type_text.startswith("optional[")

    values = [after_equals.strip()]  # Each is a default or a range.
    for option in options:
        default = _DEFAULT.fullmatch(option)
        if default:
            values.append(default[1])
        elif option.lower() in ("optional", "required"):
            required = option.lower() == "required"
        else:
            description = f"{description} {option}".strip()
    for value in filter(None, values):
        limits = _RANGE.fullmatch(value)
        if limits and schema.get("type") in ("integer", "number"):
            schema |= _range(name, _number(limits[1]), _number(limits[2]))
            continue
        required = False
        default_value = _default(name, value, schema)
        if default_value is not None:
            schema["default"] = default_value
    if description:
        schema["description"] = description
    return name, schema, required


def _number(text: str) -> float:
    if "." in text:
        return float(text)
    return int(text)


def _range(name: str, low: float, high: float) -> Schema:
    if low > high:
        raise InputError(f"The range of {name} is empty. Write the lower number first.")
    return {"minimum": low, "maximum": high}


def _parts(entry: str) -> tuple[str, str, str]:
    """The name, what stands in brackets after it, and any description."""
    found = re.fullmatch(r"(\w+)\s*(?:([(:])\s*(.*))?", entry, re.DOTALL)
    if found and found[1].isidentifier():
        name, opening, rest = found.groups(default="")
        if opening != "(":  # `count: int`, or `city: where to look`
            as_type = _STARTS_LIKE_A_TYPE.fullmatch(rest)
            if as_type and as_type[1].lower() in _TYPES:
                return name, rest, ""
            return name, "", rest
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
        return _any_of(choices, depth)
    if text in ("", "any"):
        return {}
    outer, inner = text, ""
    container = _CONTAINER.fullmatch(text)
    if container:
        outer = container[1]
        inner = (container[2] or container[3] or "").strip()
    if outer in ("optional", "union"):
        return _any_of(_split(inner, ","), depth)
    kind = _TYPES.get(outer) or _TYPES.get(outer.removesuffix("s"))
    if kind is None:
        raise InputError(f"Args has the unknown type {text[:80]!r}. Use str, int, float, bool, list or dict.")
    if outer == "tuple":
        return {"type": kind, "items": {}}
    if kind == "array":
        return {"type": kind, "items": _type(inner, depth + 1)}
    return {"type": kind}


def _any_of(choices: list[str], depth: int) -> Schema:
    schemas = [_type(choice, depth + 1) for choice in choices]
    if len(schemas) == 1:
        return schemas[0]
    return {"anyOf": schemas}


def _default(name: str, text: str, schema: Schema) -> Any:
    value = _literal(text)
    kinds = [choice.get("type") for choice in schema.get("anyOf", [schema])]
    if value is None or any(kind is None or type(value) in _VALUES.get(kind, ()) for kind in kinds):
        return value
    if "string" in kinds:
        return text
    raise InputError(f"The default of {name}, {text[:80]}, is not of its type. Change one of them.")


def _literal(text: str) -> Any:
    """The JSON value that the text spells in Python, or else the text itself."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(text)
        return json.loads(json.dumps(value, allow_nan=False))
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError, OverflowError):
        return text
