"""Asking a model for a typed result, and validating what it gives."""

import json
import re
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError, create_model

from nanochain._core.json_schema import WithoutTitles, describe_errors, inline_definitions
from nanochain.errors import InputError
from nanochain.tools.tool import Tool

OUTPUT_RETRIES = 2
OUTPUT_PROMPT = "Give your final answer as one JSON object, with nothing around it, that fits this JSON Schema:"
_WRAPPER = re.compile(r'\{\s*"value"\s*:')
_FENCED = re.compile(r"```[\w-]*[ \t]*\r?\n(.*)```", re.DOTALL)


def unfenced(text: str) -> str:
    """The text inside a Markdown fence that wraps the whole of it."""
    fenced = _FENCED.fullmatch(text.strip())
    return (fenced[1] if fenced else text).strip()


class Output:
    """A JSON Schema, or any type that pydantic validates. Servers want an object, so others go as {"value": ...}."""

    def __init__(self, kind: Any, prompt: str = OUTPUT_PROMPT) -> None:
        self._checker: Tool | None = None
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(dict[str, Any] if isinstance(kind, dict) else kind)
            self.schema: dict[str, Any] = kind if isinstance(kind, dict) else self._schema()
            self._wrapped = self.schema.get("type", "object" if "properties" in self.schema else "") != "object"
            if isinstance(kind, dict):
                wrapper = {"type": "object", "properties": {"value": inline_definitions(kind)}, "required": ["value"]}
                self.schema = wrapper if self._wrapped else kind
                self._checker = Tool("the answer", "", dict, self.schema)
            elif self._wrapped:
                self._adapter = TypeAdapter(create_model("Result", value=kind))
                self.schema = self._schema()
        except (PydanticUserError, TypeError, NameError) as error:
            reason = str(error).splitlines()[0]
            raise InputError(f"output= takes a type with a JSON form, such as a dataclass. {reason}") from error
        self.instruction = f"{prompt}\n{json.dumps(self.schema, ensure_ascii=False)}"

    def parse(self, text: str) -> Any:
        """The validated value. Raises InputError with what to tell the model."""
        start, end = text.find("{"), text.rfind("}")
        found = text[start : end + 1] if 0 <= start < end else text
        if self._wrapped and (unfenced(text).startswith("[") or not _WRAPPER.match(found)):
            found = f'{{"value": {unfenced(text)}}}'
        try:
            value = self._adapter.validate_json(found)
        except ValidationError as error:
            raise InputError(f"That answer is not valid: {describe_errors(error)}.") from None
        if self._checker:
            self._checker.check(value)
        return dict(value)["value"] if self._wrapped else value

    def _schema(self) -> dict[str, Any]:
        return inline_definitions(self._adapter.json_schema(schema_generator=WithoutTitles))
