"""`vectorIndex`: documents in, ranked passages out, on any store."""

import os
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from copy import deepcopy
from functools import lru_cache, partial
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from nanochain._core.progress import progress
from nanochain.errors import InputError, NanochainWarning, StoreError, checked_count
from nanochain.models.embedder import Embedder, Vectors, unit_vectors
from nanochain.models.local_embedder import LocalEmbedder
from nanochain.search import ranking, writing
from nanochain.search.cutting import CONTEXT_PIECES, surroundings
from nanochain.search.filters import Filter, Where, parse_where
from nanochain.search.keywords import query_terms
from nanochain.search.passage import Passage, Passages, without_repeats
from nanochain.search.stores import Engine, Location, open_store
from nanochain.search.stores.base import Candidate, Piece, Query, Record, Span, Store
from nanochain.search.stores.embedded import EmbeddedStore, ledger_path
from nanochain.search.sync import SyncReport, sync_folder
from nanochain.search.writing import DocumentLike, Metadata
from nanochain.text.cleaning import clean_text

if TYPE_CHECKING:
    from nanochain.tools.tool import Tool

DEFAULT_FOLDER = "database"
CACHED_QUERIES = 512
MAX_QUERY_CHARS = 100_000
MAX_TOOL_PASSAGES = 20
READ_ATTEMPTS = 5


class vectorIndex:
    """Search by meaning and by keyword.

    `store` is None (in memory, private), a folder, or a database URL. `keyword_weight` runs from 0 (vectors
    alone) to 1 (keywords alone). `engine` says how a folder's vectors are searched: "exact", "chroma", or
    "auto", which turns to Chroma once an exact scan would be slow.
    """

    def __init__(
        self,
        documents: DocumentLike | Iterable[DocumentLike] = (),
        *,
        store: Location = None,
        name: str = "documents",
        embedder: Embedder | None = None,
        keyword_weight: float = ranking.KEYWORD_WEIGHT,
        engine: Engine = "auto",
    ) -> None:
        if not isinstance(keyword_weight, Real) or not 0 <= float(keyword_weight) <= 1:
            raise InputError(f"keyword_weight must be a number from 0 to 1, not {keyword_weight!r}.")
        if embedder is not None and not all(hasattr(embedder, m) for m in ("embed", "name", "max_tokens")):
            raise InputError("An embedder needs .name, .max_tokens and .embed(texts), as LocalEmbedder has.")
        self.embedder: Embedder = LocalEmbedder() if embedder is None else embedder
        self.name: str = name
        self.keyword_weight: float = float(keyword_weight)
        self._engine: Engine = engine
        # Keeps writes from landing in a store that `persist` is leaving.
        self._writing: threading.RLock = threading.RLock()
        self._query_vector: Callable[[str], Vectors] = lru_cache(CACHED_QUERIES)(partial(_embed_query, self.embedder))
        drafts = writing.drafts_of(documents, None, None)
        self._store: Store = open_store(store, name, self.embedder.name, engine)
        self._add(drafts)

    @classmethod
    def load(cls, path: str | os.PathLike[str] = DEFAULT_FOLDER, *, name: str = "documents", **options: Any) -> Self:
        """Open an index that is already in a folder. The options are those of the constructor."""
        if "://" not in str(path) and not ledger_path(Path(path).expanduser(), name).is_file():
            raise InputError(
                f"There is no index named {name!r} in {Path(path).absolute()}. Check the path, or make one "
                "with persist(path) or vectorIndex(store=path)."
            )
        return cls(store=path, name=name, **options)

    def add_documents(
        self,
        documents: DocumentLike | Iterable[DocumentLike],
        *,
        ids: Iterable[str] | None = None,
        metadata: Metadata | Iterable[Metadata | None] | None = None,
    ) -> list[str]:
        """Add documents, replacing any with the same id, and give their ids. Nothing is embedded twice.

        Ids default to a hash of the text and metadata. `metadata` is one dict, or one for each document.
        """
        drafts = writing.drafts_of(documents, ids, metadata)
        self._add(drafts)
        return [draft.record.id for draft in drafts]

    def delete_documents(self, ids: Iterable[str]) -> int:
        """Remove the documents and say how many went. Unknown ids are named in a warning."""
        named = list(dict.fromkeys(writing.checked_ids(ids)))
        with self._writing:
            gone = set(self._store.delete(named)) if named else set()
        if unknown := [id for id in named if id not in gone]:
            listed = ", ".join(map(repr, unknown[:10])) + (", ..." if len(unknown) > 10 else "")
            message = f"The index has no document for {len(unknown)} of these ids: {listed}."
            warnings.warn(message, NanochainWarning, stacklevel=2)
        return len(gone)

    def sync(self, path: str | os.PathLike[str], *, metadata: Metadata | None = None) -> SyncReport:
        """Add, update and remove documents to match a folder or a file. Other documents are left alone."""
        with self._writing:
            checked = None if metadata is None else writing.checked_metadata(metadata)
            return sync_folder(self._store, self.embedder, path, checked)

    def persist(self, path: str | os.PathLike[str] | None = None) -> Path:
        """Merge the index into a folder, by default its own or else `database`, and keep it there from now.

        An index on a server is copied to the folder, and stays on the server.
        """
        if "://" in str(path):
            raise InputError("persist takes a folder. For a server, use vectorIndex(store=url).")
        with self._writing:
            origin = self._store
            home = origin.folder if isinstance(origin, EmbeddedStore) else None
            folder = Path(path or home or DEFAULT_FOLDER).expanduser().resolve()
            if folder != home:
                target = open_store(folder, self.name, self.embedder.name, self._engine)
                writing.copy(origin, target)
                if isinstance(origin, EmbeddedStore):
                    self._store = target  # The old store closes once no search is using it.
                else:
                    target.close()
            return folder

    def search(self, query: str, k: int = 5, *, where: Where | None = None) -> list[Passage]:
        """The `k` best passages. `where` filters by metadata and `source`, in Chroma's syntax."""
        limit = max(ranking.CANDIDATES, 2 * checked_count("k", k))
        test = parse_where(where)
        for _ in range(READ_ATTEMPTS):
            ranked = self._rank(query, limit, test)[: 2 * k]
            if (passages := self._passages(ranked, k)) is not None:
                return passages
        raise _keeps_changing()

    async def asearch(self, query: str, k: int = 5, *, where: Where | None = None) -> list[Passage]:
        import asyncio

        return await asyncio.to_thread(self.search, query, k, where=where)

    def query_documents(
        self, query_string: str, n_results: int = 3, *, where: Where | None = None
    ) -> dict[str, list[Any]]:
        """Whole documents, ranked by their best passage, as flat lists: ids, documents and distances."""
        for _ in range(READ_ATTEMPTS):
            ranked = self._rank_documents(query_string, checked_count("n_results", n_results), where)
            texts = self._store.read([Span(candidate.revision) for candidate, _ in ranked])
            if all(texts):
                return {
                    "ids": [candidate.id for candidate, _ in ranked],
                    "documents": ["".join(piece.text for piece in pieces) for pieces in texts],
                    "distances": [1 - score for _, score in ranked],
                }
        raise _keeps_changing()

    def rank_documents(self, query: str, k: int, *, where: Where | None = None) -> list[tuple[str, float]]:
        """The ids of the `k` best documents, each with a score from 0 to 1. No text is read."""
        ranked = self._rank_documents(query, checked_count("k", k), where)
        return [(candidate.id, score) for candidate, score in ranked]

    def mentions(self, word: str, *, where: Where | None = None) -> Counter[str]:
        """Among the passages that use a word most, how many come from each source."""
        # Only keyword hits count, so one cached vector serves for every word.
        query = Query(self._query_vector("any"), query_terms(word), parse_where(where), ranking.CANDIDATES // 2)
        ids = [candidate.id for candidate in self._store.candidates(query) if candidate.keywords]
        records = self._store.records(list(set(ids))) if ids else {}
        return Counter(records[id].source for id in ids if id in records)

    def as_tool(
        self,
        *,
        where: Where | None = None,
        k: int = 5,
        name: str = "search_documents",
        description: str = "Search the user's documents. Gives the best passages and their sources.",
    ) -> "Tool":
        """A tool that searches this index. The model chooses the query, and cannot change the filter."""
        from nanochain.tools.tool import Tool

        if checked_count("k", k) > MAX_TOOL_PASSAGES:
            raise InputError(f"A tool's result has room for {MAX_TOOL_PASSAGES} passages, not {k}.")
        parse_where(where := deepcopy(where))

        def search(query: str) -> Passages:
            return Passages(without_repeats(self.search(query, 3 * k, where=where))[:k])

        query = {"type": "string", "description": "A question, or the words to look for."}
        return Tool(
            name,
            description,
            search,
            {"type": "object", "properties": {"query": query}, "required": ["query"]},
        )

    def close(self) -> None:
        self._store.close()

    def __len__(self) -> int:
        return self._store.count()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"vectorIndex(name={self.name!r}, embedder={self.embedder.name!r})"

    def _add(self, drafts: list[writing.Draft]) -> None:
        by_id: dict[str, writing.Draft] = {}
        for draft in drafts:
            if by_id.setdefault(draft.record.id, draft).record != draft.record:
                raise InputError(f"Two different documents have the id {draft.record.id!r}. Give each its own.")
        with self._writing:
            stored = self._store.records(list(by_id)) if by_id else {}
            for id, draft in by_id.items():
                draft.earlier = stored.get(id)
            new = [d for d in by_id.values() if not d.earlier or d.earlier.revision != d.record.revision]
            with progress("Indexing", sum(draft.work for draft in new), "characters") as advance:
                writing.write(self._store, self.embedder, new, advance)

    def _rank(self, query: str, limit: int, where: Filter | None) -> ranking.Ranked:
        if not isinstance(query, str) or len(query) > MAX_QUERY_CHARS:
            raise InputError(f"A query is a string of at most {MAX_QUERY_CHARS:,} characters, not {query!r:.80}.")
        if not (query := clean_text(query).strip()):
            return []
        terms = query_terms(query)
        familiarity = getattr(self.embedder, "familiarity", lambda text: 1.0)(query)
        weight = 1 - (1 - self.keyword_weight) * max(familiarity, 0.1)
        return ranking.rank(self._store.candidates(Query(self._query_vector(query), terms, where, limit)), weight)

    def _rank_documents(self, query: str, k: int, where: Where | None) -> ranking.Ranked:
        limit, test = max(ranking.CANDIDATES, k), parse_where(where)
        while True:
            ranked = self._rank(query, limit, test)
            best = ranking.best_of_each_document(ranked)
            if len(best) >= k or len(ranked) < limit:
                return best[:k]
            limit *= 4  # A few long documents took all the places.

    def _passages(self, ranked: ranking.Ranked, k: int) -> Passages | None:
        """The first `k` that are not blank, or None if a writer has replaced one since it was ranked."""
        passages = Passages()
        while ranked and (wanted := k - len(passages)):
            batch, ranked = ranked[:wanted], ranked[wanted:]
            records = self._store.records(list({candidate.id for candidate, _ in batch}))
            spans = [Span(c.revision, c.number - CONTEXT_PIECES, c.number + CONTEXT_PIECES) for c, _ in batch]
            for (candidate, score), pieces in zip(batch, self._store.read(spans), strict=True):
                record = records.get(candidate.id)
                if not pieces or not record or record.revision != candidate.revision:
                    return None
                if (passage := _passage(record, candidate, score, pieces)).text:
                    passages.append(passage)
        return passages


def _passage(record: Record, candidate: Candidate, score: float, pieces: list[Piece]) -> Passage:
    piece = pieces[candidate.number - pieces[0].number]
    text = piece.text.strip()
    start = piece.start + piece.text.find(text)
    context = "".join(neighbour.text for neighbour in surroundings(pieces, piece)).strip()
    metadata = deepcopy(record.metadata)
    return Passage(text, record.source, piece.page, start, start + len(text), score, metadata, context, record.id)


def _embed_query(embedder: Embedder, query: str) -> Vectors:
    vector: Vectors = unit_vectors(embedder, [query])[0]
    return vector


def _keeps_changing() -> StoreError:
    return StoreError("The best documents were replaced during each of several searches. Search again.")
