"""What the wire formats share: encoding each message once, legal tool names, and sound calls from unsound replies.

Each wire format is a module beside this one, with a `PATH`, `build(request, codec, stream)` for a request's body,
and `parse(response, codec)` for its reply. Its `StreamAssembler` takes each event in `add`, which returns the new
text. Its `response` is then the body that the request would get unstreamed, or None if the stream ended early.
"""

import json
from collections.abc import Callable, Collection, Iterable
from functools import lru_cache
from typing import Any

from pydantic_core import from_json, to_json

from nanochain._core.tool_definition import tool_aliases
from nanochain.messages import Message, Request, ToolCall, Usage, new_call_id
from nanochain.models.providers import vendors

Json = dict[str, Any]
Encode = Callable[[Message, "Codec"], list[Json]]

LENGTH_SETTINGS = {"max_tokens", "max_completion_tokens", "max_output_tokens"}  # three names for one limit
TOOL_SETTINGS = ("tool_choice", "parallel_tool_calls")


def encode_json(value: object) -> bytes:
    """Compact UTF-8 JSON. Half of a surrogate pair, which no server takes, becomes "?"."""
    try:
        return to_json(value)
    except ValueError:
        return json.dumps(value, ensure_ascii=False).encode(errors="replace")


def encode_call(call: ToolCall, alias: str) -> Json:
    """A call's legal name and its arguments, as both of OpenAI's APIs take them."""
    return {"name": alias, "arguments": json.dumps(call.arguments, ensure_ascii=False)}


def count(data: Any, *path: str) -> int:
    """The number at a path in a usage object, or 0 if any part of the path is missing."""
    for key in path:
        data = (data or {}).get(key)
    return int(data or 0)


def read_usage(response: Json, input_name: str, output_name: str) -> Usage:
    """The usage in a response of either of OpenAI's APIs, which differ only in their names for the two sides."""
    usage = response.get("usage")
    read, written = count(usage, f"{input_name}_tokens"), count(usage, f"{output_name}_tokens")
    # Some servers count reasoning only in the total, and still charge for it.
    unlisted = max(count(usage, "total_tokens") - read - written, 0) if read else 0
    return Usage(
        input_tokens=read,
        output_tokens=written + unlisted,
        cached_tokens=count(usage, f"{input_name}_tokens_details", "cached_tokens"),
        reasoning_tokens=count(usage, f"{output_name}_tokens_details", "reasoning_tokens") or unlisted,
        cache_write_tokens=count(usage, f"{input_name}_tokens_details", "cache_write_tokens"),
    )


def reached_limit(request: Request, usage: Usage) -> bool:
    """Whether a reply has as many tokens as its request allowed."""
    limits = [request.settings[name] for name in LENGTH_SETTINGS & request.settings.keys()]
    return any(isinstance(limit, int) and 0 < limit <= usage.output_tokens for limit in limits)


def mark_for_prompt_cache(body: Json, codec: "Codec") -> Json | None:
    """Have Claude cache a conversation, and return the mark for other parts, or None if caching is off.

    Writing to the prompt cache costs extra, so by default a lone prompt, which is seldom sent again, is not marked.
    """
    chosen = body.pop("cache_control", None)
    if chosen is False or "cache_control" in codec.refused:
        return None
    mark = chosen if isinstance(chosen, dict) else {"type": "ephemeral"}
    request = codec.request
    if chosen or request.tools or any(message.role == "assistant" for message in request.messages):
        body["cache_control"] = mark
    return mark


@lru_cache(maxsize=256)
def _changed_names(names: tuple[str, ...]) -> dict[str, str]:
    """The alias of each tool name that servers do not take."""
    return {name: alias for name, alias in tool_aliases(names).items() if name != alias}


class Codec:
    """Translates one request's messages and tools for a server, and the reply's calls back.

    Args:
        request: The request.
        origin: The API and host. A message's `provider_data` is kept under this key, and goes nowhere else.
        refused: The parameters, message fields and other parts that the server does not take.

    Attributes:
        prompt_digest: For a format that needs it, a hash of all that the model is sent.
    """

    def __init__(self, request: Request, origin: str, refused: Collection[str] = ()) -> None:
        self.origin = origin
        self.refused = refused
        self.request = request
        self.prompt_digest = ""
        self._tools = request.tools or request.withheld_tools
        self._aliases = _changed_names(tuple([tool.name for tool in self._tools]))
        self._call_ids: set[str] | None = None
        self._dialect = f"{origin} {sorted(refused)} {self._aliases}"

    def encoded(self, messages: Iterable[Message], encode: Encode) -> list[list[Json]]:
        """The items that `encode` makes of each message. They are kept for the next request, so do not change them."""
        encodings = []
        for message in messages:
            if self._dialect not in message.encodings:
                message.encodings[self._dialect] = encode(message, self)
            encodings.append(message.encodings[self._dialect])
        return encodings

    def provider_data(self, message: Message) -> Any:
        """What this server gave with the message and wants back, such as its reasoning, or None."""
        if vendors.EARLIER_REASONING in self.refused:
            return None
        return message.provider_data.get(self.origin)

    def definitions(self) -> list[Json]:
        """The definitions of the tools that are offered or withheld, under their legal names."""
        definitions = []
        for tool in self._tools:
            definition = {**tool.definition(), "name": self._aliases.get(tool.name, tool.name)}
            if vendors.STRICT_TOOLS in self.refused:
                definition.pop("strict", None)
            definitions.append(definition)
        return definitions

    def alias(self, name: str) -> str:
        """The legal name of a tool, which may no longer be on offer."""
        return self._aliases.get(name) or _changed_names((name,)).get(name, name) or "unnamed"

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
