"""`Toolbox`: many tools, of which a model is shown only the few that fit a request."""

import threading
import time
from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

from nanochain.effects import in_thread
from nanochain.errors import InputError
from nanochain.search.memscore import MemScore, checked_memscore
from nanochain.tools.tool import Tool, ToolLike, as_tool

if TYPE_CHECKING:
    from nanochain.models.embedder import Embedder
    from nanochain.search.stores import Location
    from nanochain.search.tool_index import ToolIndex

Added = TypeVar("Added", bound=ToolLike)


class Toolbox:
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
    ) -> None:
        self.k = k
        self.memscore = checked_memscore(memscore)
        self._place = store, name, embedder
        self._index: ToolIndex | None = None
        self._tools: dict[str, Tool] = {}
        self._pending: dict[str, Tool] = {}
        self._uses: dict[str, tuple[int, float]] = {}
        self._lock = threading.RLock()
        for each in tools:
            self.add(each)
        self.always = [each if isinstance(each, str) else self.add(as_tool(each)).name for each in always]

    def add(self, tool: Added) -> Added:
        made = as_tool(tool)
        with self._lock:
            if self._tools.setdefault(made.name, made).function != made.function:
                raise InputError(f"Two tools are named {made.name!r}. Rename one, or remove the first.")
            self._pending[made.name] = made
        return tool

    def remove(self, name: str) -> None:
        with self._lock:
            self._tools.pop(name, None)
            self._pending.pop(name, None)

    def search(self, query: str, k: int | None = None) -> list[Tool]:
        from nanochain.search.tool_index import ToolIndex

        k = self.k if k is None else k
        with self._lock:
            self._index = self._index or ToolIndex(*self._place)
            self._index.write(list(self._pending.values()))
            self._pending.clear()
            return [self._tools[name] for name in self._index.rank(query, k, self._tools)][:k]

    async def asearch(self, query: str, k: int | None = None) -> list[Tool]:
        return await in_thread(partial(self.search, query, k))

    def populate_tools(self, query: str, num_tools: int = 2) -> list[dict[str, Any]]:
        return [{"type": "function", "function": tool.definition()} for tool in self.search(query, num_tools)]

    def call(self, name: str, /, **arguments: Any) -> Any:
        result = self[name](**arguments)
        self.record_use(name)
        return result

    def record_use(self, name: str) -> None:
        self._uses[name] = self._uses.get(name, (0, 0))[0] + 1, time.time()

    def close(self) -> None:
        if self._index:
            self._index.close()

    def __contains__(self, name: object) -> bool:
        return name in self._tools

    def __getitem__(self, name: str) -> Tool:
        return self._tools[name]

    def __iter__(self) -> Iterator[Tool]:
        return iter(list(self._tools.values()))

    def __len__(self) -> int:
        return len(self._tools)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
