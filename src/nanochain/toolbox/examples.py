"""Example requests for tools, written by a chat model."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from nanochain._core.progress import progress
from nanochain._core.threads import in_threads
from nanochain.errors import InputError, checked_count
from nanochain.models.chat import ModelLike, as_model, get_API_Response
from nanochain.tools.tool import Tool

EXAMPLES_PROMPT = (
    "You are shown the definition of a tool. Write varied requests that a person might make of an assistant "
    "and that this tool would serve. Use everyday words and concrete details, and do not name the tool. "
    "Reply with the requests alone, one on each line."
)
MAX_EXAMPLES = 50
EXAMPLE_CHARS = 400
DEFINITION_CHARS = 6000  # shown to the model that writes examples
TOOLS_BETWEEN_SAVES = 64

_LIST_MARK = re.compile(r"^\s*(?:[-*•]|\d+[.)])\s+")

Written = dict[Tool, dict[str, Any]]


class ExampleWriter:
    """Asks a model for example requests. The arguments are those of `Toolbox.write_examples`."""

    def __init__(self, model: ModelLike, prompt: str, count: int, concurrency: int) -> None:
        if not 0 < checked_count("count", count) <= MAX_EXAMPLES or not checked_count("concurrency", concurrency):
            raise InputError(f"count must be 1 to {MAX_EXAMPLES}, and concurrency at least 1.")
        self.instruction = f"{prompt} Write {count}."
        self._model = as_model(model)
        self._count = count
        self._concurrency = concurrency

    def write(self, tools: Sequence[Tool], save: Callable[[Written], None]) -> None:
        """Ask once for each tool. What has been paid for is saved even if a later request fails."""
        written: Written = {}

        def ask(tool: Tool) -> None:
            definition = json.dumps(tool.definition(), ensure_ascii=False, default=str)
            reply = get_API_Response(definition[:DEFINITION_CHARS], self.instruction, model=self._model)
            written[tool] = {"prompt": self.instruction, "requests": _requests_in(reply)[: self._count]}
            advance(1)

        with progress("Writing examples", len(tools), "tools") as advance:
            for start in range(0, len(tools), TOOLS_BETWEEN_SAVES):
                batch = tools[start : start + TOOLS_BETWEEN_SAVES]
                try:
                    in_threads(ask, batch, self._concurrency)
                finally:
                    save({tool: written[tool] for tool in batch if tool in written})


def _requests_in(reply: str) -> list[str]:
    """Return the reply's distinct lines, without bullets, numbers, fences or a heading."""
    requests = []
    for line in reply.splitlines():
        text = _LIST_MARK.sub("", line).strip('"*, \t')
        if re.search(r"\w", text) and not text.endswith(":") and not text.startswith("```"):
            requests.append(text[:EXAMPLE_CHARS])
    return list(dict.fromkeys(requests))
