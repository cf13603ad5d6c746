"""Tools as documents in a store that other processes may share: the text by which each is found, and its ranking.

Documents are ranked file first, to find one answer. A request to tools is often several wishes and their arguments,
so here every matching word adds to a tool's score, however long the request is.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import regex

from nanochain.errors import StoreError
from nanochain.models.embedder import MinimalEmbedder, Vectors, as_embedder
from nanochain.models.local_embedder import LocalEmbedder
from nanochain.search.filters import MAX_VALUES, Filter, Where, parse_where
from nanochain.search.index import vectorIndex
from nanochain.search.indexing import PASSAGE_CHARS, digest
from nanochain.search.keywords import ParsedQuery, bm25, idf, parse_query
from nanochain.search.ranking import keyword_share
from nanochain.search.stores import Location, open_store
from nanochain.search.stores.base import Candidate, PassageKey, Query, Record
from nanochain.text.cleaning import clean_text
from nanochain.text.document import Document
from nanochain.tools.tool import Tool
from nanochain.tracing import retrieval_span

FORMAT_VERSION = 1
MAX_DEFINITION_CHARS = 400_000
MAX_DESCRIPTION_CHARS = 20_000
MAX_ID_CHARS = 200
MAX_CHOICES = 100
HEADING_CHARS = 250
SHORTLIST = 20
FULL_MATCH_WORDS = 5  # A tool that alone has this many of the request's words gets a keyword score of about 1.
WORD_WEIGHT = 0.3

Json = dict[str, Any]
Scores = dict[str, float]

_WORD_BREAK = regex.compile(r"[\W_]+|(?<=[\p{Ll}\d])(?=\p{Lu})|(?<=\p{Lu})(?=\p{Lu}\p{Ll}\p{Ll})")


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
        self._embedder = as_embedder(embedder)
        self._keyword_weight = keyword_weight
        self._complete_at: int | None = 0  # The store's size when it was last seen to hold every registered tool.

    def write(self, tools: Sequence[Tool], new_examples: Mapping[str, Json] | None = None) -> None:
        """Store the tools with these examples, by name, or else with any that are stored and still fit."""
        examples = defaultdict[str, Json](dict, self.examples(tools) | dict(new_examples or {}))
        documents = [document_of(tool, examples[tool.name].get("requests", ())) for tool in tools]
        metadata = [self._metadata(tool, examples[tool.name]) for tool in tools]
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
        return len(self._store.delete(ids)) if ids else 0

    def names(self) -> list[str]:
        """Return the name of every stored tool."""
        return [record.metadata["name"] for record in self._store.list_records() if _is_tool(record)]

    def missing(self, ids: Collection[str]) -> list[str]:
        """Return those of the ids that another process has deleted. They are checked if the store's size changes."""
        if not self._is_shared or (size := self._store.count()) == self._complete_at:
            return []
        wanted = list(ids)
        stored = self._stored(wanted)
        self._complete_at = size if len(stored) == len(wanted) else None
        return [id for id in wanted if id not in stored]

    def rank(self, query: str, k: int, among: Collection[str]) -> Scores:
        """Return the scores of the best `k` ids or more, of those in `among`."""
        scores = self._rank(query, k, None)
        if any(id not in among for id in scores) and (ids := list(among)):  # Other programs' tools took some places.
            tests = [{"id": {"$in": ids[start : start + MAX_VALUES]}} for start in range(0, len(ids), MAX_VALUES)]
            scores = self._rank(query, k, {"$or": tests})
        if scores and len(among) <= max(SHORTLIST, k):  # Include every tool: an approximate search can miss some.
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
        """Return the scores, by id, of the best `k` tools or more, if so many pass the filter."""
        if isinstance(query, str) and not clean_text(query).strip():
            return {}
        with retrieval_span(self._name, query, k):
            vector = self._index.embed_query(query)  # This also checks the query.
            keywords, wanted = parse_query(clean_text(query), self._store), max(SHORTLIST, k)
            candidates = self._candidates(vector, keywords, parse_where(where), wanted)
            scores: Scores = {}
            for candidate, score in zip(candidates, self._passage_scores(keywords, candidates), strict=True):
                scores[candidate.id] = max(score, scores.get(candidate.id, score))
            shortlist = sorted(scores, key=lambda id: (-scores[id], id))[:wanted]

            revisions = {candidate.id: candidate.revision for candidate in candidates}
            credit = self._word_credit(keywords.text, [revisions[id] for id in shortlist])
            return {id: max(scores[id] + credit.get(revisions[id], 0.0), 0.0) for id in shortlist}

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
        records = self._store.records(ids) if ids else {}
        return {id: record.metadata for id, record in records.items() if _is_tool(record)}

    def _candidates(self, vector: Vectors, keywords: ParsedQuery, where: Filter | None, tools: int) -> list[Candidate]:
        limit = 2 * tools
        terms = keywords.terms | keywords.name_terms
        while True:
            candidates = self._store.candidates(Query(vector, terms, where, limit))
            if len(candidates) < limit or len({candidate.id for candidate in candidates}) >= tools:
                return candidates
            limit *= 4  # A few tools with many passages took all the places.

    def _passage_scores(self, keywords: ParsedQuery, candidates: list[Candidate]) -> list[float]:
        # A word in the tool's name counts once more. That is also how "youtube" finds `YouTube`, which is split.
        text_columns = len(keywords.terms)
        counts = keywords.counts([candidate.counts[:text_columns] for candidate in candidates])
        counts += keywords.name_counts([candidate.counts[text_columns:] for candidate in candidates])
        lengths = np.array([candidate.length for candidate in candidates])
        statistics = keywords.statistics
        full_match = FULL_MATCH_WORDS * idf(1, max(statistics.passages, 1))
        by_keyword = bm25(counts, lengths, keywords.rarity / full_match, statistics.average_length)
        by_meaning = np.array([candidate.similarity or 0.0 for candidate in candidates])

        share = keyword_share(self._keyword_weight, self._embedder.familiarity(keywords.text), by_meaning.tolist())
        return list((share * by_keyword + (1 - share) * by_meaning).tolist())

    def _word_credit(self, query: str, revisions: list[str]) -> dict[str, float]:
        """Lift each tool by the word of the request that singles it out most.

        A sentence's vector blurs its details and its second wish, while keywords miss "pizza" in "restaurants".
        """
        if not isinstance(self._embedder, LocalEmbedder):  # A hosted model gives no vectors for single tokens.
            return {}
        tokens = self._embedder.token_vectors(query)
        found = defaultdict(list)  # A tool's first two passages are usually its description and its parameters.
        for key, vector in self._store.vectors([PassageKey(each, n) for each in revisions for n in (0, 1)]).items():
            found[key.revision].append(vector)
        tools = np.array([np.mean(vectors, axis=0) for vectors in found.values()])
        if tokens is None or tools.shape[1:] != tokens.shape[1:]:  # The model may join several poolings.
            return {}
        similarities = tokens @ tools.T
        above_average = similarities - similarities.mean(axis=1, keepdims=True)
        credit = WORD_WEIGHT * self._embedder.familiarity(query) * above_average.max(axis=0)
        return dict(zip(found, credit.tolist(), strict=True))


def id_of(name: str) -> str:
    """Return the id under which the tool with this name is stored."""
    return name if len(name) <= MAX_ID_CHARS and name.isprintable() else digest(name)


def _is_tool(record: Record) -> bool:
    version = record.metadata.get("toolbox")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise StoreError(f"The stored tool {record.id!r} has format {version}, which is too new. Upgrade nanochain.")
    return isinstance(version, int)


def document_of(tool: Tool, examples: Sequence[str]) -> Document:
    """Return a page each for the description, the parameters and every example, since a long text blurs a vector."""
    description = " ".join(tool.description[:MAX_DESCRIPTION_CHARS].split())
    summary = f"{_split_name(tool.name)}: {description}"
    pages = [summary]
    properties = tool.parameters["properties"]
    if properties and isinstance(properties, dict):
        pages.append(_parameters_page(summary, properties))
    pages = [clean_text(page) + "\n" for page in (*pages, *examples)]
    page_starts = (0, *accumulate(map(len, pages[:-1])))
    name = regex.sub(r"[\W_]+", " ", tool.name[:HEADING_CHARS])
    return Document(name, "".join(pages), page_starts)


def _split_name(name: str) -> str:
    """Return `getUserById` or `chat.postMessage` as separate words."""
    return " ".join(_WORD_BREAK.sub(" ", name).split())


def _parameters_page(summary: str, properties: Json) -> str:
    """Fill one passage with the start of the summary, and an equal share of each parameter's words and choices."""
    parts = [_clipped(summary, HEADING_CHARS)]
    share = (PASSAGE_CHARS - len(parts[0])) // len(properties) - 1
    for key, schema in properties.items():
        words = []
        if isinstance(schema, dict):
            words.append(schema.get("description"))
            if isinstance(schema.get("enum"), list):
                words += schema["enum"][:MAX_CHOICES]
        name, text = _split_name(str(key)), " ".join(word for word in words if isinstance(word, str))
        parts.append(max(name, _clipped(f"{name}: {' '.join(text.split())}", share), key=len))
    return _clipped(" ".join(parts), PASSAGE_CHARS)


def _clipped(text: str, chars: int) -> str:
    """Cut a text to this length, at a space if it has one."""
    if len(text) <= chars:
        return text
    start = text[: max(chars, 0)]
    return start.rpartition(" ")[0] or start
