"""Tools as documents of a `vectorIndex`, whose store other processes may share."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from nanochain.errors import StoreError
from nanochain.models.embedder import MinimalEmbedder, as_embedder
from nanochain.search.filters import MAX_VALUES, Where, parse_where
from nanochain.search.index import vectorIndex
from nanochain.search.indexing import digest
from nanochain.search.stores import Location, open_store
from nanochain.search.stores.base import Record
from nanochain.text.cleaning import clean_text
from nanochain.toolbox.ranking import SHORTLIST, Scores, ToolRanker
from nanochain.toolbox.search_text import document_of
from nanochain.tools.tool import Tool
from nanochain.tracing import retrieval_span

FORMAT_VERSION = 1
MAX_DEFINITION_CHARS = 400_000
MAX_ID_CHARS = 200

Json = dict[str, Any]


class ToolIndex:
    """A tool's metadata holds `toolbox` (the format), `id`, `name`, and any `definition` and `examples`.

    Searches may run beside anything. The caller makes sure that writes come one at a time.
    """

    def __init__(self, store: Location, name: str, embedder: MinimalEmbedder | None, keyword_weight: float) -> None:
        embedder = vectorIndex(embedder=embedder, keyword_weight=keyword_weight).embedder  # checked before opening
        self._name = name
        self._is_shared = store is not None
        self._store = open_store(store, name, embedder.name)
        self._index = vectorIndex(store=self._store, embedder=embedder)
        self._ranker = ToolRanker(self._store, as_embedder(embedder), keyword_weight)
        self._complete_at: int | None = 0  # The store's size when it was last seen to hold every registered tool.

    def write(self, tools: Sequence[Tool], new_examples: Mapping[str, Json] | None = None) -> None:
        """Store the tools with these examples, by name, or else with any that are stored and still fit."""
        examples = self.examples(tools)
        examples.update(new_examples or {})
        documents = []
        metadata = []
        for tool in tools:
            own = examples.get(tool.name, {})
            documents.append(document_of(tool, own.get("requests", ())))
            metadata.append(self._metadata(tool, own))
        self._index.add_documents(documents, ids=[id_of(tool.name) for tool in tools], metadata=metadata)

    def examples(self, tools: Sequence[Tool]) -> dict[str, Json]:
        """Return the stored examples, by name, of those tools whose descriptions have not changed."""
        stored = self._stored([id_of(tool.name) for tool in tools])
        found = {}
        for tool in tools:
            examples = stored.get(id_of(tool.name), {}).get("examples")
            if examples and examples["about"] == digest(tool.description):
                found[tool.name] = examples
        return found

    def delete(self, names: Iterable[str]) -> int:
        """Delete the tools with these names, and return how many there were."""
        ids = list(self._stored([id_of(name) for name in names]))
        if not ids:
            return 0
        return len(self._store.delete(ids))

    def names(self) -> list[str]:
        """Return the name of every stored tool."""
        return [record.metadata["name"] for record in self._store.list_records() if _is_tool(record)]

    def missing(self, ids: Collection[str]) -> list[str]:
        """Return those of the ids that another process has deleted. They are checked if the store's size changes."""
        if not self._is_shared:
            return []
        size = self._store.count()
        if size == self._complete_at:
            return []
        wanted = list(ids)
        stored = self._stored(wanted)
        missing = [id for id in wanted if id not in stored]
        self._complete_at = None
        if not missing:
            self._complete_at = size
        return missing

    def rank(self, query: str, k: int, among: Collection[str]) -> Scores:
        """Return the scores of the best `k` ids or more, of those in `among`."""
        scores = self._rank(query, k, None)
        if not scores:
            return {}
        if any(id not in among for id in scores):  # Other programs' tools have taken some of the places.
            ids = list(among)
            tests = [{"id": {"$in": ids[start : start + MAX_VALUES]}} for start in range(0, len(ids), MAX_VALUES)]
            if tests:
                scores = self._rank(query, k, {"$or": tests})
        if len(among) <= max(SHORTLIST, k):  # Include every tool, since a server's approximate search can miss some.
            return dict.fromkeys(list(among), 0.0) | scores
        return scores

    def definitions(self, query: str, k: int) -> list[Json]:
        """Return the `k` best stored definitions, whoever stored them."""
        scores = self._rank(query, k, {"defined": True})
        best = sorted(scores, key=scores.__getitem__, reverse=True)[:k]
        stored = self._stored(best)
        return [json.loads(stored[id]["definition"]) for id in best if stored.get(id, {}).get("defined")]

    def close(self) -> None:
        """Release the store."""
        self._index.close()

    def _rank(self, query: str, k: int, where: Where | None) -> Scores:
        if isinstance(query, str) and not clean_text(query).strip():
            return {}
        with retrieval_span(self._name, query, k):
            vector = self._index.embed_query(query)  # This also checks the query.
            return self._ranker.rank(clean_text(query), vector, k, parse_where(where))

    def _metadata(self, tool: Tool, examples: Json) -> Json:
        metadata: Json = {"toolbox": FORMAT_VERSION, "id": id_of(tool.name), "name": tool.name}
        if self._is_shared:
            definition = json.dumps(tool.definition(), default=str)
            if len(definition) <= MAX_DEFINITION_CHARS:
                metadata.update(defined=True, definition=definition)
        if examples:
            metadata["examples"] = examples | {"about": digest(tool.description)}
        return metadata

    def _stored(self, ids: Sequence[str]) -> dict[str, Json]:
        if not ids:
            return {}
        return {id: record.metadata for id, record in self._store.records(ids).items() if _is_tool(record)}


def id_of(name: str) -> str:
    """Return the id under which the tool with this name is stored."""
    if len(name) <= MAX_ID_CHARS and name.isprintable():
        return name
    return digest(name)


def _is_tool(record: Record) -> bool:
    version = record.metadata.get("toolbox")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise StoreError(
            f"The stored tool {record.id!r} has format {version}, but this nanochain reads up to {FORMAT_VERSION}. "
            "Upgrade nanochain."
        )
    return isinstance(version, int)
