"""What the wire formats share: encoding each message once, legal tool names, and sound calls from unsound replies."""

import json
from collections.abc import Callable, Collection, Iterable
from functools import lru_cache
from typing import Any, Protocol

from pydantic_core import from_json, to_json

from nanochain._core.tool_definition import tool_aliases
from nanochain.messages import Message, Reply, Request, ToolCall, new_call_id

Json = dict[str, Any]
Encode = Callable[[Message, "Codec"], list[Json]]

LENGTH_SETTINGS = {"max_tokens", "max_completion_tokens", "max_output_tokens"}  # three names for one limit


class Assembler(Protocol):
    """Joins a stream's events into the body that the same request would get unstreamed."""

    def add(self, event: Json, /) -> str:
        """Take one event, and return the text that it adds."""

    def response(self, saw_done: bool) -> Json | None:
        """The whole body, or None if the stream ended early. `saw_done` tells if it ended with [DONE]."""


class WireFormat(Protocol):
    """One API. Each is a module beside this one."""

    PATH: str

    def build(self, request: Request, codec: "Codec", stream: bool) -> Json:
        """The request's body. A value that is bytes is JSON already."""

    def parse(self, response: Json, codec: "Codec") -> Reply:
        """The reply that a response's body holds."""

    @property
    def StreamAssembler(self) -> Callable[[], Assembler]:
        """The class that reads one stream."""


def encode_json(value: object) -> bytes:
    """Compact UTF-8 JSON. Half of a surrogate pair, which no server takes, becomes "?"."""
    try:
        return to_json(value)
    except ValueError:
        return json.dumps(value, ensure_ascii=False).encode(errors="replace")


def encode_body(body: Json) -> bytes:
    """The body as JSON. A value that is bytes is JSON already, and goes in as it is."""
    members = []
    for name, value in body.items():
        if not isinstance(value, bytes):
            value = encode_json(value)
        members.append(b"%b:%b" % (encode_json(name), value))
    return b"{%b}" % b",".join(members)


def json_array(items: Iterable[bytes]) -> bytes:
    """Join encoded items, skipping empty ones."""
    return b"[%b]" % b",".join(filter(None, items))


def count(data: Any, *path: str) -> int:
    """The number at a path in a usage object, or 0 if any part of the path is missing."""
    for key in path:
        data = (data or {}).get(key)
    return int(data or 0)


@lru_cache(maxsize=256)
def _changed_names(names: tuple[str, ...]) -> dict[str, str]:
    """The alias of each tool name that servers do not take."""
    return {name: alias for name, alias in tool_aliases(names).items() if name != alias}


class Codec:
    """Translates one request's messages and tools for a server, and the reply's calls back.

    Args:
        request: The request.
        origin: The API and host. A message's `provider_data` is kept under this key, and goes nowhere else.
        refused: The names of the parameters and message fields that the server does not take.
    """

    def __init__(self, request: Request, origin: str, refused: Collection[str] = ()) -> None:
        self.origin = origin
        self.refused = refused
        self.request = request
        self._aliases = _changed_names(tuple([tool.name for tool in request.tools]))
        self._call_ids: set[str] | None = None
        self._dialect = f"{origin} {sorted(refused)} {self._aliases}"

    def encoded(self, messages: Iterable[Message], encode: Encode) -> list[bytes]:
        """For each message, the items that `encode` makes of it, joined by commas. They are kept for next time."""
        dialect = self._dialect
        return [message.encodings.get(dialect) or self._encode(message, encode) for message in messages]

    def _encode(self, message: Message, encode: Encode) -> bytes:
        encoded = encode_json(encode(message, self))[1:-1]
        message.encodings.clear()
        message.encodings[self._dialect] = encoded
        return encoded

    def definitions(self) -> list[Json]:
        """The tools' definitions, under their legal names."""
        return [{**tool.definition(), "name": self._aliases.get(tool.name, tool.name)} for tool in self.request.tools]

    def alias(self, name: str) -> str:
        """The legal name of a tool, which may no longer be on offer."""
        return self._aliases.get(name) or _changed_names((name,)).get(name, name) or "unnamed"

    def encode_call(self, call: ToolCall) -> Json:
        """A call's name and arguments, as both of OpenAI's APIs take them."""
        return {"name": self.alias(call.name), "arguments": json.dumps(call.arguments, ensure_ascii=False)}

    def unique_id(self, call_id: object) -> str:
        """The id of the reply's next call, or a new one if it is missing or already taken."""
        if self._call_ids is None:
            self._call_ids = {call.id for message in self.request.messages for call in message.tool_calls}
        if not isinstance(call_id, str) or not call_id or call_id in self._call_ids:
            call_id = new_call_id()
        self._call_ids.add(call_id)
        return call_id

    def decode_call(self, call_id: Any, name: Any, arguments: Any) -> ToolCall:
        """A call with an id of its own, the tool's real name, and its arguments or else a `problem`."""
        call_id = self.unique_id(call_id)
        real_names = {alias: real for real, alias in self._aliases.items()}
        name = real_names.get(name, str(name or ""))
        if isinstance(arguments, str):
            try:
                arguments = from_json(arguments.strip() or "{}", allow_inf_nan=False)
            except (ValueError, TypeError) as error:
                return ToolCall(call_id, name, {}, f"The arguments are not valid JSON ({error}). Call it again.")
        if not isinstance(arguments, dict | None):
            return ToolCall(call_id, name, {}, "The arguments must be a JSON object. Call it again.")
        return ToolCall(call_id, name, arguments or {})
