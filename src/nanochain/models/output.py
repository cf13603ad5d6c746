"""Asking a model for a typed result, and validating what it gives."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from types import UnionType
from typing import Any, TypeAlias

from pydantic import PydanticUserError, TypeAdapter, ValidationError, create_model
from pydantic_core import from_json
from typing_extensions import TypeVar

from nanochain._core.json_schema import SchemaValidator, WithoutTitles, describe_errors, inline_definitions
from nanochain.errors import InputError

T = TypeVar("T", default=Any)
OutputType: TypeAlias = type[T] | UnionType | dict[str, Any] | None
"""What `output=` takes. A class or a generic such as `list[int]` also types `parsed`."""

OUTPUT_RETRIES = 2
OUTPUT_PROMPT = "Give your final answer as one JSON object, with nothing around it, that fits this JSON Schema:"
_WRAPPER = re.compile(r'\{\s*"value"\s*:')
_FENCED = re.compile(r"```[\w-]*[ \t]*\r?\n(.*)```", re.DOTALL)
_CODE_BLOCK = re.compile(r"```[\w-]*[ \t]*\r?\n(.*?)(?:```\s*$|\Z)", re.DOTALL | re.MULTILINE)
_LONGEST_INDENT = 100
_CITATION = re.compile(r"\[\d+\]")
_OPENING_BRACKET = re.compile(r"[\[{]")
# A single quote opens a string only where Python could start one, so that an apostrophe in prose does not.
_STRING_OR_BRACKET = re.compile(r""""(?:[^"\\]|\\.)*+"?|(?<!\w)'(?:[^'\\\n]|\\.)*+'|[\[\]{}]""", re.DOTALL)


def unfenced(text: str) -> str:
    """The text inside a Markdown fence that wraps the whole of it."""
    fenced = _FENCED.fullmatch(text.strip())
    return (fenced[1] if fenced else text).strip()


def bracketed_length(text: str, start: int = 0) -> int:
    """The length of the JSON or Python object or list at `start`, or 0 if there is none or it is never closed."""
    if not text.startswith(("[", "{"), start):
        return 0
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(text, start):
        if token[0] in ("[", "{"):
            depth += 1
        elif token[0] in ("]", "}"):
            depth -= 1
        if depth == 0:
            return token.end() - start
    return 0


class Output:
    """The type of a result. Servers want an object, so any other type is asked for as {"value": ...}.

    Args:
        kind: A JSON Schema, or any type that pydantic validates.
        prompt: The words before the schema in the instruction.

    Attributes:
        schema: The JSON Schema of the reply.
        is_wrapped: Whether the result is the reply's "value".
        type_name: The type, as Python writes it. Empty for a JSON Schema.
        instruction: What the model is told.
    """

    def __init__(self, kind: Any, prompt: str = OUTPUT_PROMPT) -> None:
        self._adapter: TypeAdapter[Any]
        self._validator = None
        if isinstance(kind, dict):
            self.type_name, self.schema = "", kind
            self.is_wrapped = not _is_object(kind)
            if self.is_wrapped:
                properties = {"value": inline_definitions(kind)}
                self.schema = {"type": "object", "properties": properties, "required": ["value"]}
            self._adapter, self._validator = TypeAdapter(dict[str, Any]), SchemaValidator(self.schema)
        else:
            self.type_name = repr(kind)
            self._adapter, self.schema = _adapter_and_schema(kind)
            self.is_wrapped = not _is_object(self.schema)
            if self.is_wrapped:
                self._adapter, self.schema = _adapter_and_schema(create_model("Result", value=kind))
        self.instruction = f"{prompt}\n{json.dumps(self.schema, ensure_ascii=False)}"

    @staticmethod
    def of(kind: Any, prompt: str = OUTPUT_PROMPT) -> "Output":
        """Like the constructor, but a type's schema and validator are built only once."""
        try:
            hash(kind)
        except TypeError:
            return Output(kind, prompt)
        return _cached_output(kind, prompt, repr(kind))

    def parse(self, text: str) -> Any:
        """Return the validated value.

        Raises:
            InputError: The text holds no valid value. The message is fit to send to the model.
        """
        found = _find_json(text, may_be_list=self.is_wrapped)
        if self.is_wrapped and not _WRAPPER.match(found):
            found = f'{{"value": {found}}}'
        try:
            value = self._adapter.validate_json(found)
            if self._validator:
                self._validator.validate(value)
        except ValidationError as error:
            raise InputError(f"That answer is not valid: {describe_errors(error)}.") from None
        except InputError as error:
            raise InputError(f"That answer is not valid: {error}.") from None
        return dict(value)["value"] if self.is_wrapped else value


@lru_cache(maxsize=256)
def _cached_output(kind: Any, prompt: str, spelling: str) -> Output:
    """`spelling` keeps apart types that are equal but ordered differently, such as `int | str` and `str | int`."""
    return Output(kind, prompt)


def _adapter_and_schema(kind: Any) -> tuple[TypeAdapter[Any], dict[str, Any]]:
    try:
        adapter = TypeAdapter(kind)
        return adapter, inline_definitions(adapter.json_schema(schema_generator=WithoutTitles))
    except (PydanticUserError, TypeError, NameError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"output= takes a type with a JSON form, such as a dataclass. {reason}") from error


def _is_object(schema: dict[str, Any]) -> bool:
    return bool(schema["type"] == "object") if "type" in schema else "properties" in schema


def _find_json(text: str, may_be_list: bool) -> str:
    """The JSON in a reply that may have words or a fence around it. If in doubt, text that will not parse."""
    if is_json(text):
        return text.strip()
    blocks = _CODE_BLOCK.findall(text)
    if len(blocks) == 1 and is_json(blocks[0]):
        return str(blocks[0]).strip()

    spans = [(start, value) for start, value in _bracketed(text) if may_be_list or value.startswith("{")]
    whole = [(start, value) for start, value in spans if is_json(value)]
    # Brackets inside a sentence, such as a citation, give way to those that start a line or follow a colon.
    set_apart = [(start, value) for start, value in spans if _is_set_apart(text, start)]
    if not set_apart and all(_CITATION.fullmatch(value) for _, value in spans):
        return unfenced(text)
    for candidates in (set_apart, whole, spans):
        values = {value for _, value in candidates}
        if len(values) == 1:
            return values.pop()
    return unfenced(text)


def _is_set_apart(text: str, start: int) -> bool:
    before = text[max(start - _LONGEST_INDENT, 0) : start].rstrip(" \t")
    return not before or before.endswith(("\n", ":"))


def _bracketed(text: str) -> Iterator[tuple[int, str]]:
    """The start and text of each outermost pair of brackets. One that is never closed runs to the end."""
    opening = _OPENING_BRACKET.search(text)
    while opening:
        length = bracketed_length(text, opening.start())
        end = opening.start() + (length or len(text))
        yield opening.start(), text[opening.start() : end]
        opening = _OPENING_BRACKET.search(text, end)


def is_json(text: str) -> bool:
    """Whether the text is one whole JSON value."""
    try:
        from_json(text)
    except (ValueError, TypeError):
        return False
    return True
