"""`Toolbox`: many tools, of which a model is shown only the few that fit a request."""

import difflib
import math
import time
import warnings
from collections.abc import Iterable, Iterator
from copy import copy, deepcopy
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

from nanochain._core.forks import ForkSafeLock
from nanochain._core.threads import in_thread
from nanochain._core.tool_names import tool_aliases
from nanochain.errors import InputError, NanochainWarning, checked_count
from nanochain.models.chat import ChatModel
from nanochain.search.memscore import MemScore, checked_memscore
from nanochain.toolbox.examples import EXAMPLES_PROMPT, ExampleWriter
from nanochain.tools.tool import Tool, ToolLike, as_tool

if TYPE_CHECKING:
    from nanochain.models.embedder import Embedder
    from nanochain.search.stores import Location

KEYWORD_WEIGHT = 0.3  # Descriptions are short, so requests share fewer words with them than with documents.

Added = TypeVar("Added", bound=ToolLike)


class Toolbox:
    """Finds tools by meaning and by keyword. Nothing is embedded until the first search.

    `store`, `name`, `embedder` and `keyword_weight` are as for `vectorIndex`. An agent is offered the `k` best
    tools and those in `always`. With a `memscore`, tools that were used lately or often rank higher.
    """

    def __init__(
        self,
        tools: Iterable[ToolLike] = (),
        *,
        store: "Location" = None,
        name: str = "tools",
        embedder: "Embedder | None" = None,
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
        self._tools: dict[str, Tool] = {}  # by id in the index
        self._pending: dict[str, Tool] = {}
        self._uses: dict[str, tuple[int, float]] = {}  # how often, and when last
        self._lock = ForkSafeLock()  # for those three; never held over slow work
        self._writing = ForkSafeLock(fork_wait=0)
        for each in tools:
            self.add(each)
        for wanted in [always] if isinstance(always, str) else always:
            self.always.append(wanted if isinstance(wanted, str) else self._register(as_tool(wanted)).name)
        if self._tools:  # An empty one is about to be filled by decorators.
            self._check_always()
        self._index = ToolIndex(store, name, embedder, keyword_weight)

    def add(self, tool: Added, *, replace: bool = False) -> Added:
        """Register a tool and give it back as it was, so that this can decorate a function."""
        self._register(as_tool(tool), replace)
        return tool

    def remove(self, name: str) -> bool:
        """Take a tool out of the toolbox and its store. Warns and gives False if neither has it."""
        if not isinstance(name, str):
            raise InputError(f"remove takes a tool's name, not {name!r:.80}.")
        id = self._id_of(name)
        with self._writing:
            stored = self._index.delete([name])
            with self._lock:
                registered = self._tools.pop(id, None)
                self._pending.pop(id, None)
                self._uses.pop(id, None)
                self.always = [each for each in self.always if each != name]
        if not (stored or registered):
            warnings.warn(self._unknown(name), NanochainWarning, stacklevel=2)
        return bool(stored or registered)

    def prune(self) -> list[str]:
        """Delete the stored tools that are not registered here, and give their names."""
        with self._writing:
            stale = [name for name in self._index.names() if name not in self]
            self._index.delete(stale)
        return stale

    def prepare(self) -> None:
        """Embed and store what is new now, rather than in the next search."""
        with self._writing:
            lost = self._index.lost(tool.name for tool in self._listed())
            with self._lock:
                ids = [*self._pending, *map(self._id_of, lost)]
                due = {id: self._tools[id] for id in ids}
            if due:
                self._index.write(list(due.values()))
                with self._lock:
                    self._pending = {id: tool for id, tool in self._pending.items() if due.get(id) is not tool}

    def search(self, query: str, k: int | None = None) -> list[Tool]:
        """The `k` registered tools that fit best, best first. A tool's exact name always finds it."""
        k = checked_count("k", self.k if k is None else k)
        self._check_always()
        if not (k and self._tools):
            return []
        self.prepare()
        scores = self._index.rank(query, k, self._tools)
        if memscore := self.memscore:
            scores = {id: memscore.score(score, *self._standing(id)) for id, score in scores.items()}
        scores[self._id_of(query.strip())] = math.inf
        found = map(self._tools.get, sorted(scores, key=lambda id: -scores[id]))
        return [tool for tool in found if tool][:k]

    async def asearch(self, query: str, k: int | None = None) -> list[Tool]:
        return await in_thread(partial(self.search, query, k))

    def populate_tools(self, query: str, num_tools: int = 2, *, stored: bool = False) -> list[dict[str, Any]]:
        """The best tools in OpenAI's function format. `stored` takes in those that other processes registered."""
        checked_count("num_tools", num_tools)
        if stored:
            self.prepare()
            definitions = self._index.definitions(query, num_tools)
        else:
            definitions = [deepcopy(tool.definition()) for tool in self.search(query, num_tools)]
        aliases = self._aliases([definition["name"] for definition in definitions])
        return [{"type": "function", "function": each | {"name": aliases[each["name"]]}} for each in definitions]

    def call(self, name: str, /, **arguments: Any) -> Any:
        """Validate the arguments, call the tool, and count the use."""
        result = self[name := self._real_name(name)](**arguments)
        self.record_use(name)
        return result

    async def acall(self, name: str, /, **arguments: Any) -> Any:
        result = await self[name := self._real_name(name)].acall(**arguments)
        self.record_use(name)
        return result

    def record_use(self, name: str) -> None:
        """Count a successful use, for MemScore. An unknown name is ignored."""
        with self._lock:
            if name in self:
                id = self._id_of(name)
                self._uses[id] = self._uses.get(id, (0, 0.0))[0] + 1, time.time()

    def write_examples(
        self,
        model: ChatModel | str | None = None,
        *,
        count: int = 5,
        prompt: str = EXAMPLES_PROMPT,
        concurrency: int = 8,
    ) -> int:
        """Have a chat model write requests by which each tool is then also found. Gives how many tools got new ones.

        They are stored, so a tool is paid for again only when its description, `count` or `prompt` changes.
        """
        writer = ExampleWriter(model, prompt, count, concurrency)
        self.prepare()  # A broken embedder should fail before the model is paid.
        stored = self._index.examples(tools := list(self))
        due = [tool for tool in tools if stored.get(tool.name, {}).get("prompt") != writer.instruction]
        writer.write(due, self._save_examples)
        return len(due)

    def close(self) -> None:
        self._index.close()

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self._id_of(name) in self._tools

    def __getitem__(self, name: str) -> Tool:
        if not isinstance(name, str) or not (tool := self._tools.get(self._id_of(name))):
            raise UnknownToolError(self._unknown(name))
        return tool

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
        with self._lock:
            new = given if replace else self._named_apart(given)
            id = self._id_of(new.name)
            if replace or (old := self._tools.get(id)) is None:
                self._tools[id] = self._pending[id] = new
            elif _identity(old) != _identity(new):
                raise InputError(f"Two tools are named {new.name!r}. Rename one, or use add(tool, replace=True).")
        if new is not given:
            message = f"Two OpenAPI operations are named {given.name!r}, so the later one is {new.name!r} here."
            warnings.warn(message, NanochainWarning, stacklevel=3)
        return new

    def _named_apart(self, tool: Tool) -> Tool:
        """Users do not choose the names in OpenAPI specs, so an operation whose name is taken gets a number."""
        named, number = tool, 1
        while (operation := _operation(tool)) and named.name in self and _operation(self[named.name]) != operation:
            named, number = copy(tool), number + 1
            named.name = f"{tool.name}_{number}"
        return named

    def _aliases(self, names: list[str]) -> dict[str, str]:
        """Names that function calling accepts. `call` takes them too."""
        aliases = tool_aliases(names)
        return aliases if list(aliases.values()) == names else tool_aliases([*names, *(tool.name for tool in self)])

    def _real_name(self, alias: str) -> str:
        known = {} if alias in self else tool_aliases(tool.name for tool in self)
        return next((name for name in known if known[name] == alias), alias)

    def _listed(self) -> Iterator[Tool]:
        """Like iterating, but the list is copied only if it is read."""
        yield from self

    def _save_examples(self, written: dict[Tool, dict[str, Any]]) -> None:
        with self._writing:
            current = [tool for tool in written if self._tools.get(self._id_of(tool.name)) is tool]
            self._index.write(current, {tool.name: written[tool] for tool in current})

    def _standing(self, id: str) -> tuple[float, float]:
        """The seconds since a tool was last used, and its importance, which nears 1 as uses add up."""
        uses, last = self._uses.get(id, (0, -math.inf))
        return time.time() - last, uses / (uses + 3)

    def _check_always(self) -> None:
        for name in self.always:
            if name not in self:
                raise InputError(f"always names a tool that was not added. {self._unknown(name)}")

    def _unknown(self, name: object) -> str:
        near = difflib.get_close_matches(str(name)[:200], [tool.name for tool in self], n=3)
        advice = f"Did you mean {' or '.join(map(repr, near))}?" if near else "list(toolbox) shows its tools."
        return f"The toolbox has no tool named {name!r:.200}. {advice}"


class UnknownToolError(InputError, KeyError):
    __str__ = InputError.__str__  # KeyError would put the message in quotes.


def _identity(tool: Tool) -> object:
    return tool.function, tool.definition(), tool.needs_approval, tool.timeout


def _operation(tool: Any) -> object:
    return hasattr(tool, "method") and (tool.origin, tool.method, tool.path, tool.description)
