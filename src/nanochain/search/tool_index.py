"""Tools as documents of a `vectorIndex`."""

from collections.abc import Collection, Sequence

from nanochain.models.embedder import Embedder
from nanochain.search.index import vectorIndex
from nanochain.search.stores import Location
from nanochain.tools.tool import Tool


class ToolIndex:
    def __init__(self, store: Location, name: str, embedder: Embedder | None) -> None:
        self._index = vectorIndex(store=store, name=name, embedder=embedder, keyword_weight=0.2)

    def write(self, tools: Sequence[Tool]) -> None:
        self._index.add_documents([f"{t.name}: {t.description}" for t in tools], ids=[t.name for t in tools])

    def delete(self, names: Sequence[str]) -> None:
        self._index.delete_documents(names)

    def rank(self, query: str, k: int, among: Collection[str]) -> dict[str, float]:
        return {name: score for name, score in self._index.rank_documents(query, 100 + k) if name in among}

    def close(self) -> None:
        self._index.close()
