"""Asking a model for a typed result, and validating what it gives."""

import json
import re
from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError, create_model

from nanochain.errors import InputError
from nanochain.tools.schemas import WithoutTitles, describe_errors, inline_definitions

OUTPUT_RETRIES = 2
OUTPUT_PROMPT = "Give your final answer as one JSON object, with nothing around it, that fits this JSON Schema:"
_FENCED = re.compile(r"```[\w-]*[ \t]*\r?\n(.*)```", re.DOTALL)


def unfenced(text: str) -> str:
    """The text inside a Markdown fence that wraps the whole of it."""
    fenced = _FENCED.fullmatch(text.strip())
    return (fenced[1] if fenced else text).strip()


class Output:
    """Any type that pydantic can validate. Servers want an object, so other types travel as {"value": ...}."""

    def __init__(self, kind: Any, prompt: str = OUTPUT_PROMPT) -> None:
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(kind)
            self._wrapped = self._schema().get("type") != "object"
            if self._wrapped:
                self._adapter = TypeAdapter(create_model("Result", value=kind))
            self.schema = self._schema()
        except (PydanticUserError, TypeError, NameError) as error:
            raise InputError(
                f"output= takes a type with a JSON form, such as a pydantic model, not {kind!r}."
            ) from error
        self.instruction = f"{prompt}\n{json.dumps(self.schema, ensure_ascii=False)}"

    def parse(self, text: str) -> Any:
        """The validated value. Raises InputError with what to tell the model."""
        start, end = text.find("{"), text.rfind("}")
        try:
            value = self._adapter.validate_json(text[start : end + 1] if 0 <= start < end else text)
        except ValidationError as error:
            raise InputError(f"That answer is not valid: {describe_errors(error)}.") from None
        return value.value if self._wrapped else value

    def _schema(self) -> dict[str, Any]:
        return inline_definitions(self._adapter.json_schema(schema_generator=WithoutTitles))
