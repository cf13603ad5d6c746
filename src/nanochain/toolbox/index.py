"""Tools as documents of a `vectorIndex`, whose store other processes may share."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from nanochain.errors import StoreError
from nanochain.models.embedder import Embedder, Vectors, unit_vectors
from nanochain.models.local_embedder import LocalEmbedder
from nanochain.search.filters import MAX_VALUES
from nanochain.search.index import vectorIndex
from nanochain.search.keywords import terms_of
from nanochain.search.stores import Location, open_store
from nanochain.search.stores.base import PassageKey, Record
from nanochain.search.writing import digest
from nanochain.toolbox.search_text import document_of
from nanochain.tools.tool import Tool

FORMAT_VERSION = 1
SHORTLIST = 30
WORD_WEIGHT = 0.25
MAX_WORDS = 16
CACHED_WORDS = 4096
MAX_DEFINITION_CHARS = 400_000

Json = dict[str, Any]


class ToolIndex:
    """A tool's metadata holds `toolbox` (the format), `name`, `definition` and any `examples`.

    Searches may overlap anything. The caller keeps writes apart.
    """

    def __init__(self, store: Location, name: str, embedder: Embedder | None, keyword_weight: float) -> None:
        embedder = vectorIndex(embedder=embedder, keyword_weight=keyword_weight).embedder  # checked before opening
        self._private = store is None
        self._store = open_store(store, name, embedder.name)
        self._index = vectorIndex(store=self._store, embedder=embedder, keyword_weight=keyword_weight)
        self._count = 0
        self._vectors: dict[str, Vectors] = {}
        self._word_vector = lru_cache(CACHED_WORDS)(partial(_embed_word, embedder))

    def write(self, tools: Sequence[Tool], examples: Mapping[str, Json] = {}) -> None:
        """Store the tools with these new examples, or else with any that are stored and still fit."""
        chosen = {**self.examples(tools), **examples}
        metadata = [self._metadata(tool, chosen.get(tool.name)) for tool in tools]
        documents = [document_of(tool, chosen.get(tool.name, {}).get("requests", ())) for tool in tools]
        self._index.add_documents(documents, ids=[id_of(tool.name) for tool in tools], metadata=metadata)
        self._vectors = {}

    def examples(self, tools: Sequence[Tool]) -> dict[str, Json]:
        """The stored examples of those tools whose descriptions have not changed."""
        stored = self._stored([id_of(tool.name) for tool in tools])
        found = {tool: stored.get(id_of(tool.name), {}).get("examples") for tool in tools}
        return {t.name: kept for t, kept in found.items() if kept and kept["about"] == digest(t.description)}

    def delete(self, names: Iterable[str]) -> int:
        ids = list(self._stored([id_of(name) for name in names]))
        return len(self._store.delete(ids)) if ids else 0

    def names(self) -> list[str]:
        return [record.metadata["name"] for record in self._store.list_records() if _is_tool(record)]

    def lost(self, names: Iterable[str]) -> list[str]:
        """Those of the tools that another process has deleted, as far as the store's size shows."""
        if self._private or (count := self._store.count()) == self._count:
            return []
        by_id = {id_of(name): name for name in names}
        stored = self._stored(list(by_id))
        lost = [name for id, name in by_id.items() if id not in stored]
        self._count = -1 if lost else count
        return lost

    def rank(self, query: str, k: int, among: Mapping[str, object]) -> dict[str, float]:
        """The scores of the best ids, `k` or more, of those that are keys of `among`."""
        wanted = max(SHORTLIST, k)
        ranked = self._index.rank_documents(query, 3 * wanted)
        ours = [item for item in ranked if item[0] in among]
        if len(ours) < min(wanted, len(among)) and len(ours) < len(ranked):  # Others' tools took the places.
            ids = list(among)
            tests = [{"id": {"$in": ids[at : at + MAX_VALUES]}} for at in range(0, len(ids), MAX_VALUES)]
            ours = self._index.rank_documents(query, wanted, where={"$or": tests})
        scores = dict(ours[:wanted])
        if ranked and len(among) <= wanted:  # A server's approximate search can miss some. So few all have a place.
            scores |= {id: 0.0 for id in list(among) if id not in scores}
        return self._with_word_credit(query, scores)

    def definitions(self, query: str, k: int) -> list[Json]:
        """The best stored definitions, whoever stored them."""
        ranked = self._index.rank_documents(query, max(SHORTLIST, k), where={"defined": True})
        scores = self._with_word_credit(query, dict(ranked))
        stored = self._stored(best := sorted(scores, key=lambda id: -scores[id])[:k])
        return [json.loads(stored[id]["definition"]) for id in best if stored.get(id, {}).get("defined")]

    def close(self) -> None:
        self._index.close()

    def _metadata(self, tool: Tool, examples: Json | None) -> Json:
        metadata: Json = {"toolbox": FORMAT_VERSION, "id": id_of(tool.name), "name": tool.name}
        if not self._private and len(text := json.dumps(tool.definition(), default=str)) <= MAX_DEFINITION_CHARS:
            metadata |= {"defined": True, "definition": text}
        return metadata | ({"examples": examples | {"about": digest(tool.description)}} if examples else {})

    def _stored(self, ids: Sequence[str]) -> dict[str, Json]:
        records = self._store.records(ids) if ids else {}
        return {id: record.metadata for id, record in records.items() if _is_tool(record)}

    def _with_word_credit(self, query: str, scores: dict[str, float]) -> dict[str, float]:
        """Lift each tool by the word of the query that singles it out most.

        A sentence's vector blurs its details and its second wish, while keywords miss "pizza" in "restaurants".
        """
        embedder = self._index.embedder
        if not isinstance(embedder, LocalEmbedder):  # A hosted model would charge a request for each word.
            return scores
        if not (words := _words(query)) or not (vectors := self._summary_vectors(list(scores))):
            return scores
        fit = np.stack([self._word_vector(word) for word in words]) @ np.stack(list(vectors.values())).T
        credit = dict(zip(vectors, (fit - fit.mean(axis=1, keepdims=True)).max(axis=0).tolist(), strict=True))
        weight = WORD_WEIGHT * embedder.familiarity(query)
        return {id: max(score + weight * credit.get(id, 0.0), 0.0) for id, score in scores.items()}

    def _summary_vectors(self, ids: list[str]) -> dict[str, Vectors]:
        known = self._vectors
        if missing := [id for id in ids if id not in known]:
            keys = {PassageKey(record.revision, 0): id for id, record in self._store.records(missing).items()}
            for key, vector in self._store.vectors(list(keys)).items():
                known[keys[key]] = vector
        return {id: known[id] for id in ids if id in known}


def id_of(name: str) -> str:
    return name if len(name) <= 200 and name.isprintable() else digest(name)


def _is_tool(record: Record) -> bool:
    version = record.metadata.get("toolbox")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise StoreError(
            f"The stored tool {record.id!r} has format {version}, but this nanochain reads up to {FORMAT_VERSION}. "
            "Upgrade nanochain."
        )
    return isinstance(version, int)


def _words(query: str) -> list[str]:
    """Distinct words but for stop words. Of too many, the first and last, where a request says what it wants."""
    words = [word for word in dict.fromkeys(re.findall(r"[^\W\d_]{2,30}", query.lower())) if terms_of(word)]
    return words if len(words) <= MAX_WORDS else words[: MAX_WORDS // 2] + words[-MAX_WORDS // 2 :]


def _embed_word(embedder: Embedder, word: str) -> Vectors:
    vector: Vectors = unit_vectors(embedder, [word])[0]
    return vector
