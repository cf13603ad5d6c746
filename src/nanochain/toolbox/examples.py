"""Example requests for tools, written by a chat model."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from nanochain._core.progress import progress
from nanochain._core.threads import in_threads
from nanochain.errors import InputError, checked_count
from nanochain.models.chat import ChatModel, as_model, get_API_Response
from nanochain.tools.tool import Tool

EXAMPLES_PROMPT = (
    "You are shown the definition of a tool. Write varied requests that a person might make of an assistant "
    "and that this tool would serve. Use everyday words and concrete details, and do not name the tool. "
    "Reply with the requests alone, one on each line."
)
MAX_EXAMPLES = 50
EXAMPLE_CHARS = 400
DEFINITION_CHARS = 6000  # shown to the model that writes examples
EXAMPLES_BATCH = 64  # tools between saves

Written = dict[Tool, dict[str, Any]]


class ExampleWriter:
    def __init__(self, model: ChatModel | str | None, prompt: str, count: int, concurrency: int) -> None:
        if not 0 < checked_count("count", count) <= MAX_EXAMPLES or not checked_count("concurrency", concurrency):
            raise InputError(f"count must be 1 to {MAX_EXAMPLES}, and concurrency at least 1.")
        self.instruction = f"{prompt} Write {count}."
        self._model, self._count, self._concurrency = as_model(model), count, concurrency

    def write(self, tools: Sequence[Tool], save: Callable[[Written], None]) -> None:
        """Ask once for each tool. What has been paid for is saved even if a later request fails."""
        written: Written = {}

        def ask(tool: Tool) -> None:
            shown = json.dumps(tool.definition(), ensure_ascii=False, default=str)[:DEFINITION_CHARS]
            requests = _requests_in(get_API_Response(shown, self.instruction, model=self._model))
            written[tool] = {"prompt": self.instruction, "requests": requests[: self._count]}
            advance(1)

        with progress("Writing examples", len(tools), "tools") as advance:
            for start in range(0, len(tools), EXAMPLES_BATCH):
                batch = tools[start : start + EXAMPLES_BATCH]
                try:
                    in_threads(ask, batch, self._concurrency)
                finally:
                    save({tool: written[tool] for tool in batch if tool in written})


def _requests_in(reply: str) -> list[str]:
    """The reply's distinct lines, without bullets, numbers, fences or a heading."""
    lines = (re.sub(r"^\s*(?:[-*•]|\d+[.)])\s+", "", line).strip('"*, \t') for line in reply.splitlines())
    kept = (line for line in lines if re.search(r"\w", line) and not line.endswith(":") and not line.startswith("```"))
    return list(dict.fromkeys(line[:EXAMPLE_CHARS] for line in kept))
