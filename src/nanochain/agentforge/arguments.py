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
    spelling: kind
    for kind, spellings in {
        "string": "str string text path",
        "integer": "int integer",
        "number": "float number",
        "boolean": "bool boolean",
        "object": "dict dictionary object",
        "array": "list array tuple",
        "null": "none null",
    }.items()
    for spelling in spellings.split()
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
        args = [] if args.strip().lower() == "none" else [part for part in _split(args, r"[,\n]") if part]
    items = args if isinstance(args, list) else [args]
    entries = [entry for item in items[: MAX_ARGS + 1] for entry in _as_texts(item)]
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
    name, details, description = _parts(entry)
    kind, *options = _split(details, ",")
    if kind.lower() in ("optional", "required"):
        kind, options = "", [kind, *options]
    kind, _, value = kind.partition("=")
    schema = _type(kind.strip().lower(), 0)
    required = not kind.lower().startswith("optional[")
    values = [value.strip()]
    for option in options:
        if default := re.fullmatch(r"(?is)default(?:s to\b| is\b)?\s*[=:]?\s*(.+)", option):
            values.append(default[1])
        elif option.lower() in ("optional", "required"):
            required = option.lower() == "required"
        else:
            description = f"{description} {option}".strip()
    for value in filter(None, values):
        if (limits := _RANGE.fullmatch(value)) and schema.get("type") in ("integer", "number"):
            schema |= _range(name, *limits.groups())
        else:
            required = False
            if (default_value := _default(name, value, schema)) is not None:
                schema["default"] = default_value
    return name, schema | ({"description": description} if description else {}), required


def _range(name: str, *limits: str) -> Schema:
    low, high = (float(limit) if "." in limit else int(limit) for limit in limits)
    if low > high:
        raise InputError(f"The range of {name} is empty. Write the lower number first.")
    return {"minimum": low, "maximum": high}


def _parts(entry: str) -> tuple[str, str, str]:
    """The name, what stands in brackets after it, and any description."""
    found = re.fullmatch(r"(?s)(\w+)\s*([(:].*)?", entry)
    if found and found[1].isidentifier():
        name, rest = found[1], found[2] or ":"
        if rest.startswith(":"):  # `count: int`, or `city: where to look`
            rest = rest[1:].strip()
            is_type = re.fullmatch(r"(?s)(\w+)(?:\s*[=,[|].*|(?<=list) of .*| or .*)?", rest)
            return (name, rest, "") if is_type and is_type[1].lower() in _TYPES else (name, "", rest)
        details, *after = _split(rest[1:], r"\)")
        if after:
            return name, details, rest[rest.index(details, 1) + len(details) :].lstrip()[1:].lstrip(" :-–")
    raise InputError(f"Cannot read the argument {entry[:80]!r}. Write it as `name (type)`.")


def _split(text: str, separator: str) -> list[str]:
    """Split at each separator that is outside quotes and brackets."""
    parts, start, depth = [], 0, 0
    for token in re.finditer(f"({separator})|{_QUOTED_OR_BRACKET}", text):
        if token[1] and not depth:
            parts.append(text[start : token.start()].strip())
            start = token.end()
        depth = max(0, depth + (token[0] in ("(", "[", "{")) - (token[0] in (")", "]", "}")))
    return [*parts, text[start:].strip()]


def _type(text: str, depth: int) -> Schema:
    if depth > MAX_TYPE_DEPTH:
        raise InputError(f"A type in Args is nested over the limit of {MAX_TYPE_DEPTH} levels. Use `list`.")
    if len(choices := _split(text, r"\bor\b|\|")) > 1:
        return _any_of(choices, depth)
    if text in ("", "any"):
        return {}
    found = re.fullmatch(r"(?s)(\w+)(?:\s*\[(.*)\]|\s+of\s+(.+))?", text)
    outer, inner = (found[1], (found[2] or found[3] or "").strip()) if found else (text, "")
    if outer in ("optional", "union"):
        return _any_of(_split(inner, ","), depth)
    if not (kind := _TYPES.get(outer) or _TYPES.get(outer.removesuffix("s"))):
        raise InputError(f"Args has the unknown type {text[:80]!r}. Use str, int, float, bool, list or dict.")
    if kind == "array":
        return {"type": kind, "items": {} if outer == "tuple" else _type(inner, depth + 1)}
    return {"type": kind}


def _any_of(choices: list[str], depth: int) -> Schema:
    schemas = [_type(choice, depth + 1) for choice in choices]
    return {"anyOf": schemas} if len(schemas) > 1 else schemas[0]


def _default(name: str, text: str, schema: Schema) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            value = _WORDS[text.lower()] if text.lower() in _WORDS else ast.literal_eval(text)
        value = json.loads(json.dumps(value, allow_nan=False))
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError, OverflowError):
        value = text
    kinds = [choice.get("type") for choice in schema.get("anyOf", [schema])]
    if value is None or any(kind is None or type(value) in _VALUES.get(kind, ()) for kind in kinds):
        return value
    if "string" in kinds:
        return text
    raise InputError(f"The default of {name}, {text[:80]}, is not of its type. Change one of them.")
