"""What the two wire formats share: legal tool names, and sound tool calls from unsound replies."""

import json
from collections.abc import Iterator
from typing import Any

from pydantic_core import from_json

from nanochain._core.tool_names import tool_aliases
from nanochain.messages import Request, ToolCall, new_call_id

Json = dict[str, Any]
__all__ = ["Json", "ToolCodec", "new_call_id", "wire_names"]
wire_names = tool_aliases


class ToolCodec:
    """Translates one request's tools and calls to their wire names, and the reply's calls back."""

    def __init__(self, request: Request) -> None:
        self._tools = request.tools
        past = [call for message in request.messages for call in message.tool_calls]
        self._ids = {call.id for call in past}
        self.aliases = wire_names(tool.name for tool in request.tools)
        self._names = {alias: name for name, alias in self.aliases.items()}
        self.aliases = wire_names({call.name for call in past} - self.aliases.keys()) | self.aliases

    def definitions(self) -> Iterator[Json]:
        return ({**tool.definition(), "name": self.aliases[tool.name]} for tool in self._tools)

    def encode(self, call: ToolCall) -> Json:
        return {"name": self.aliases[call.name], "arguments": json.dumps(call.arguments, ensure_ascii=False)}

    def decode(self, call_id: Any, name: Any, arguments: Any) -> ToolCall:
        if not isinstance(call_id, str) or not call_id or call_id in self._ids:
            call_id = new_call_id()
        self._ids.add(call_id)
        name = self._names.get(name, str(name or ""))
        try:
            parsed = (
                from_json(arguments.strip() or "{}", allow_inf_nan=False) if isinstance(arguments, str) else arguments
            )
        except (ValueError, TypeError) as error:
            return ToolCall(call_id, name, {}, f"The arguments are not valid JSON ({error}). Call it again.")
        if not isinstance(parsed, dict | None):
            return ToolCall(call_id, name, {}, "The arguments must be a JSON object. Call it again.")
        return ToolCall(call_id, name, parsed or {})
