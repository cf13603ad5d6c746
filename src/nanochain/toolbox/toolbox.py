"""`Toolbox`: many tools, of which a model is shown only the few that fit a request."""

import difflib
import json
import math
import re
import time
from collections.abc import Iterable, Iterator
from copy import copy, deepcopy
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

from nanochain._core.forks import ForkSafeLock
from nanochain._core.progress import progress
from nanochain._core.threads import in_thread, in_threads
from nanochain._core.tool_definition import ToolLike, tool_aliases
from nanochain.errors import InputError, checked_count, warn
from nanochain.models.chat import ModelLike, as_model, get_API_Response
from nanochain.search.memscore import MemScore, checked_memscore
from nanochain.tools.tool import Tool, as_tool

if TYPE_CHECKING:
    from nanochain.models.embedder import MinimalEmbedder
    from nanochain.search.stores import Location

EXAMPLES_PROMPT = (
    "You are shown the definition of a tool. Write varied requests that a person might make of an assistant "
    "and that this tool would serve. Use everyday words and concrete details, and do not name the tool. "
    "Reply with the requests alone, one on each line."
)
MAX_EXAMPLES = 50
EXAMPLE_CHARS = 400
DEFINITION_CHARS = 6000  # shown to the model that writes examples
TOOLS_BETWEEN_SAVES = 64
KEYWORD_WEIGHT = 0.3  # Descriptions are short, so requests share fewer words with them than with documents.

_LIST_MARK = re.compile(r"^\s*(?:[-*•]|\d+[.)])\s+")

Added = TypeVar("Added", bound=ToolLike)


class Toolbox:
    """Finds the few tools that fit a request, by meaning and by keyword. Nothing is embedded until the first search.

    It also supports `toolbox[name]`, `in`, `len`, iteration and `with`. Threads may share it.

    Args:
        tools: Functions, Tools or (name, description, function) tuples.
        store: Where the tools' text and vectors are kept: None for memory, a folder, or a database URL.
        name: Keeps several toolboxes in one store apart.
        embedder: The embedding model. By default, `LocalEmbedder()`.
        k: How many tools a search gives, and an agent is offered at first.
        always: The tools, or their names, that an agent is offered whatever its task.
        memscore: Makes tools that were used lately or often rank higher.
        keyword_weight: From 0 (rank by meaning alone) to 1 (by keywords alone).

    Raises:
        InputError: An argument is not valid, or two different tools have one name.
    """

    def __init__(
        self,
        tools: Iterable[ToolLike] = (),
        *,
        store: "Location" = None,
        name: str = "tools",
        embedder: "MinimalEmbedder | None" = None,
        k: int = 5,
        always: Iterable[str | ToolLike] = (),
        memscore: MemScore | None = None,
        keyword_weight: float = KEYWORD_WEIGHT,
    ) -> None:
        from nanochain.toolbox.index import ToolIndex, id_of

        if isinstance(tools, str) or not isinstance(tools, Iterable) or not isinstance(always, Iterable):
            raise InputError("A Toolbox takes lists for tools and always. For one tool, pass [tool].")
        self.k: int = checked_count("k", k)
        self.memscore: MemScore | None = checked_memscore(memscore)
        self.always: list[str] = []
        self._id_of = id_of
        self._tools: dict[str, Tool] = {}  # By id in the index, as are the next two.
        self._unstored: dict[str, Tool] = {}
        self._uses: dict[str, tuple[int, float]] = {}  # How many, and the time of the last.
        self._lock = ForkSafeLock()  # Guards those three, and is never held during slow work.
        self._write_lock = ForkSafeLock(fork_wait=0)

        for tool in tools:
            self.add(tool)
        for wanted in [always] if isinstance(always, str) else always:
            self.always.append(wanted if isinstance(wanted, str) else self._register(as_tool(wanted)).name)
        if self._tools:  # An empty one is about to be filled by decorators.
            self._check_always()
        self._index = ToolIndex(store, name, embedder, keyword_weight)

    def add(self, tool: Added, *, replace: bool = False) -> Added:
        """Register a tool and return it unchanged, so that this can decorate a function.

        Args:
            tool: A function, a Tool or a (name, description, function) tuple.
            replace: Let it take the place of a tool with the same name.
        """
        self._register(as_tool(tool), replace)
        return tool

    def remove(self, name: str) -> bool:
        """Take a tool out of the toolbox and its store. If neither has it, warn and return False.

        Args:
            name: The tool's name.
        """
        if not isinstance(name, str):
            raise InputError(f"remove takes a tool's name, not {name!r:.80}.")
        id = self._id_of(name)
        with self._write_lock:
            was_stored = self._index.delete([name]) > 0
            with self._lock:
                was_registered = self._tools.pop(id, None) is not None
                self._unstored.pop(id, None)
                self._uses.pop(id, None)
                self.always = [each for each in self.always if each != name]
        if not was_stored and not was_registered:
            warn(self._describe_unknown(name))
        return was_stored or was_registered

    def prune(self) -> list[str]:
        """Delete the stored tools that are not registered here, and return their names."""
        with self._write_lock:
            stale = [name for name in self._index.names() if name not in self]
            self._index.delete(stale)
        return stale

    def prepare(self) -> None:
        """Embed and store what is new now, rather than in the next search."""
        with self._write_lock:
            missing = self._index.missing(self._tools)
            with self._lock:
                due = {id: self._tools[id] for id in [*self._unstored, *missing]}
            if not due:
                return
            self._index.write(list(due.values()))
            with self._lock:  # A tool that was replaced meanwhile is still to be stored.
                self._unstored = {id: tool for id, tool in self._unstored.items() if due.get(id) is not tool}

    def search(self, query: str, k: int | None = None) -> list[Tool]:
        """Return the registered tools that fit best, best first.

        Args:
            query: A request. A tool's exact name always finds it.
            k: How many tools to return. By default, the toolbox's own `k`.
        """
        k = checked_count("k", self.k if k is None else k)
        self._check_always()
        if k == 0 or not self._tools:
            return []
        self.prepare()
        scores = self._index.rank(query, k, self._tools)
        if self.memscore is not None:
            for id, relevance in scores.items():
                uses, last_time = self._uses.get(id, (0, -math.inf))
                scores[id] = self.memscore.score(relevance, time.time() - last_time, importance=uses / (uses + 3))
        scores[self._id_of(query.strip())] = math.inf
        found = [self._tools.get(id) for id in sorted(scores, key=scores.__getitem__, reverse=True)]
        return [tool for tool in found if tool is not None][:k]

    async def asearch(self, query: str, k: int | None = None) -> list[Tool]:
        """The async form of `search`."""
        return await in_thread(partial(self.search, query, k))

    def populate_tools(self, query: str, num_tools: int = 2, *, stored: bool = False) -> list[dict[str, Any]]:
        """Return the best tools in the function format of OpenAI's Chat Completions.

        Args:
            query: A request.
            num_tools: How many tools to return.
            stored: Also search the tools that other processes have put in the store.
        """
        checked_count("num_tools", num_tools)
        if stored:
            self.prepare()
            definitions = self._index.definitions(query, num_tools)
        else:
            definitions = [deepcopy(tool.definition()) for tool in self.search(query, num_tools)]
        names = [definition["name"] for definition in definitions]
        aliases = tool_aliases(names)
        if list(aliases.values()) != names:  # An alias must not be another tool's name.
            aliases = tool_aliases([*names, *(tool.name for tool in self)])
        return [{"type": "function", "function": each | {"name": aliases[each["name"]]}} for each in definitions]

    def call(self, name: str, /, **arguments: Any) -> Any:
        """Validate the arguments, call a tool, and count the use. This asks for no approval.

        Args:
            name: The tool's name, or the one that `populate_tools` gave it.
            **arguments: The tool's arguments.
        """
        tool = self[self._real_name(name)]
        result = tool(**arguments)
        self.record_use(tool.name)
        return result

    async def acall(self, name: str, /, **arguments: Any) -> Any:
        """The async form of `call`."""
        tool = self[self._real_name(name)]
        result = await tool.acall(**arguments)
        self.record_use(tool.name)
        return result

    def record_use(self, name: str) -> None:
        """Count a successful use, for `memscore`.

        Args:
            name: The tool's name. An unknown one is ignored.
        """
        with self._lock:
            if name in self:
                id = self._id_of(name)
                uses, _ = self._uses.get(id, (0, 0.0))
                self._uses[id] = uses + 1, time.time()

    def write_examples(
        self, model: ModelLike = None, *, count: int = 5, prompt: str = EXAMPLES_PROMPT, concurrency: int = 8
    ) -> int:
        """Have a chat model write example requests, by which each tool is then also found.

        They are stored, so a tool is paid for again only when its description, `count` or `prompt` changes.

        Args:
            model: The model, or its name.
            count: How many requests to write for each tool, up to 50.
            prompt: The instruction to the model.
            concurrency: How many model calls run at once.

        Returns:
            How many tools got new examples.
        """
        if not 0 < checked_count("count", count) <= MAX_EXAMPLES or not checked_count("concurrency", concurrency):
            raise InputError(f"count must be 1 to {MAX_EXAMPLES}, and concurrency at least 1.")
        instruction, chat_model = f"{prompt} Write {count}.", as_model(model)
        self.prepare()  # A broken embedder should fail before the model is paid.
        tools = list(self)
        stored = self._index.examples(tools)
        due = [tool for tool in tools if stored.get(tool.name, {}).get("prompt") != instruction]
        written: dict[str, dict[str, Any]] = {}

        def ask(tool: Tool) -> None:
            definition = json.dumps(tool.definition(), ensure_ascii=False, default=str)
            reply = get_API_Response(definition[:DEFINITION_CHARS], instruction, model=chat_model)
            written[tool.name] = {"prompt": instruction, "requests": _requests_in(reply)[:count]}
            advance(1)

        with progress("Writing examples", len(due), "tools") as advance:
            for start in range(0, len(due), TOOLS_BETWEEN_SAVES):
                batch = due[start : start + TOOLS_BETWEEN_SAVES]
                try:
                    in_threads(ask, batch, concurrency)
                finally:  # What has been paid for is saved even if a later request fails.
                    with self._write_lock:
                        current = [tool for tool in batch if self._tools.get(self._id_of(tool.name)) is tool]
                        self._index.write([tool for tool in current if tool.name in written], written)
        return len(due)

    def close(self) -> None:
        """Release the store. The toolbox cannot be searched afterwards."""
        self._index.close()

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._id_of(name) in self._tools

    def __getitem__(self, name: str) -> Tool:
        if name not in self:
            raise UnknownToolError(self._describe_unknown(name))
        return self._tools[self._id_of(name)]

    def __iter__(self) -> Iterator[Tool]:
        with self._lock:
            return iter(list(self._tools.values()))

    def __len__(self) -> int:
        return len(self._tools)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Toolbox of {len(self)} tools>"

    def _register(self, given: Tool, replace: bool = False) -> Tool:
        """Add a tool, and return it under the name that it got."""
        with self._lock:
            tool = given if replace else self._renamed_if_taken(given)
            id = self._id_of(tool.name)
            if replace or id not in self._tools:
                self._tools[id] = self._unstored[id] = tool
            elif _identity(self._tools[id]) != _identity(tool):
                raise InputError(f"Two tools are named {tool.name!r}. Rename one, or use add(tool, replace=True).")
        if tool is not given:
            warn(f"Two OpenAPI operations are named {given.name!r}, so the later one is {tool.name!r} here.")
        return tool

    def _renamed_if_taken(self, tool: Tool) -> Tool:
        """Users do not choose the names in OpenAPI specs, so an operation whose name is taken gets a number."""
        operation, renamed, number = _operation(tool), tool, 1
        while operation and renamed.name in self and _operation(self[renamed.name]) != operation:
            number += 1
            renamed = copy(tool)
            renamed.name = f"{tool.name}_{number}"
        return renamed

    def _real_name(self, name: str) -> str:
        if name in self:
            return name
        return next((real for real, alias in tool_aliases(tool.name for tool in self).items() if alias == name), name)

    def _check_always(self) -> None:
        for name in self.always:
            if name not in self:
                raise InputError(f"always names a tool that was not added. {self._describe_unknown(name)}")

    def _describe_unknown(self, name: object) -> str:
        similar = difflib.get_close_matches(str(name)[:200], [tool.name for tool in self], n=3)
        advice = f"Did you mean {' or '.join(map(repr, similar))}?" if similar else "list(toolbox) shows its tools."
        return f"The toolbox has no tool named {name!r:.200}. {advice}"


class UnknownToolError(InputError, KeyError):
    """The toolbox has no tool of that name."""

    __str__ = InputError.__str__  # KeyError would put the message in quotes.


def _identity(tool: Tool) -> object:
    return tool.function, tool.definition(), tool.needs_approval, tool.timeout


def _operation(tool: Any) -> object:
    """Return what tells one OpenAPI operation from another, or None for any other kind of tool."""
    return (tool.origin, tool.method, tool.path, tool.description) if hasattr(tool, "method") else None


def _requests_in(reply: str) -> list[str]:
    """Return the reply's distinct lines, without bullets, numbers, fences or a heading."""
    requests = []
    for line in reply.splitlines():
        text = _LIST_MARK.sub("", line).strip('"*, \t')
        if re.search(r"\w", text) and not text.endswith(":") and not text.startswith("```"):
            requests.append(text[:EXAMPLE_CHARS])
    return list(dict.fromkeys(requests))
