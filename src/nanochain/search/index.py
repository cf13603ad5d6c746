"""`vectorIndex`: documents in, ranked passages out, on any store."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, Unpack

from nanochain._core.forks import ForkSafeLock
from nanochain._core.progress import progress
from nanochain._core.threads import in_thread
from nanochain.errors import InputError, StoreError, checked_count, warn
from nanochain.loading.file_warnings import listed
from nanochain.loading.options import ReadKeywords, ReadOptions, takes_read_options
from nanochain.models.embedder import Embedder, MinimalEmbedder, Vectors, as_embedder, unit_vectors
from nanochain.models.local_embedder import LocalEmbedder
from nanochain.search import indexing
from nanochain.search.filters import Filter, Tagged, Where, parse_where
from nanochain.search.folders import list_folders, remove_folder
from nanochain.search.indexing import PASSAGE_CHARS, DocumentLike, Draft, Metadata, Writer
from nanochain.search.keywords import ABRIDGED_TERM, ParsedQuery, language_of, parse_query, terms_of
from nanochain.search.passage import Passage, Passages
from nanochain.search.ranking import CANDIDATES, KEYWORD_WEIGHT, Hit, Ranker, Ranking, with_feedback
from nanochain.search.results import CONTEXT_PASSAGES, Layouts, Reranker, read_hits, read_page, rerank, texts_of
from nanochain.search.stores import Engine, Location, local_folder, open_store, retried
from nanochain.search.stores.base import Query, Record, Store
from nanochain.search.stores.sqlite import SqliteStore, index_path
from nanochain.search.sync import SyncReport, sync_folder
from nanochain.text.cleaning import clean_text
from nanochain.tracing import retrieval_span, sync_span

if TYPE_CHECKING:
    from nanochain.search.tools import ToolFilter
    from nanochain.tools.tool import Tool

DEFAULT_FOLDER = "database"
MAX_QUERY_CHARS = 100_000
RERANKED = 50
CANDIDATES_IN_ONE_FILE = 12
MOST_ABRIDGED_TABLES = 100
_TRACED_COUNTS = ("added", "changed", "removed", "skipped", "failed")

T = TypeVar("T")


class vectorIndex:
    """Search documents by meaning and by keyword.

    Args:
        documents: Documents to add at once, as for `add_documents`. For files, use `sync`.
        store: Where the index is kept: None for memory, a folder, a database URL, or your own `Store`.
        name: Keeps several indexes in one store apart.
        embedder: The embedding model. By default, `LocalEmbedder()`.
        keyword_weight: From 0 (rank by meaning alone) to 1 (by keywords alone).
        engine: How a folder's vectors are searched: "exact" scans them, "chroma" uses an approximate index, and
            "auto" turns to Chroma once a scan would be slow.
        reranker: A function `(query, texts) -> scores` that puts the best passages in their final order.
        chunk_size: The most characters in a passage, for documents that are added from now on.

    Raises:
        InputError: An argument is not valid.
        StoreError: The store cannot be opened, or was built with another embedder.
    """

    def __init__(
        self,
        documents: DocumentLike | Iterable[DocumentLike] = (),
        *,
        store: Location = None,
        name: str = "documents",
        embedder: MinimalEmbedder | None = None,
        keyword_weight: float = KEYWORD_WEIGHT,
        engine: Engine = "auto",
        reranker: Reranker | None = None,
        chunk_size: int = PASSAGE_CHARS,
    ) -> None:
        if not isinstance(keyword_weight, Real) or not 0 <= float(keyword_weight) <= 1:
            raise InputError(f"keyword_weight must be a number from 0 to 1, not {keyword_weight!r}.")
        if reranker is not None and not callable(reranker):
            raise InputError(f"reranker must be a function (query, texts) -> scores, not {reranker!r:.80}.")
        if not checked_count("chunk_size", chunk_size):
            raise InputError("chunk_size must be at least 1.")
        _refuse_path(documents)
        self.embedder: MinimalEmbedder = LocalEmbedder() if embedder is None else embedder
        self.name: str = name
        self.keyword_weight: float = float(keyword_weight)
        self.reranker: Reranker | None = reranker
        self.chunk_size: int = int(chunk_size)
        self._embedder: Embedder = as_embedder(self.embedder)
        self._engine: Engine = engine
        self._ranker: Ranker = Ranker(self._embedder)
        self._layouts: Layouts = {}
        self._checked_filters: set[Tagged] = set()
        # Keeps writes out of a store that `persist` is leaving.
        self._write_lock: ForkSafeLock = ForkSafeLock(fork_wait=0)
        drafts = indexing.drafts_of(documents, None, None)
        self._store: Store = open_store(store, name, self.embedder.name, engine)
        self._add(drafts)

    @classmethod
    def load(cls, path: str | os.PathLike[str] = DEFAULT_FOLDER, *, name: str = "documents", **options: Any) -> Self:
        """Open an index that already exists.

        Args:
            path: Its folder.
            name: Its name.
            **options: The other options of the constructor.

        Raises:
            InputError: The folder has no index of that name.
        """
        if "://" not in str(path) and not index_path(local_folder(path), name).is_file():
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
        """Add documents, replacing any with the same id. Nothing is embedded twice.

        Args:
            documents: Strings, `Document`s or `(name, text)` pairs.
            ids: One for each document. By default, a hash of its text and metadata.
            metadata: One dict for all the documents, or one for each.

        Returns:
            The documents' ids.
        """
        drafts = indexing.drafts_of(documents, ids, metadata)
        self._add(drafts)
        return [draft.record.id for draft in drafts]

    def delete_documents(self, ids: Iterable[str]) -> int:
        """Remove documents, and return how many there were.

        Args:
            ids: Their ids. Unknown ones are named in a warning.
        """
        named = list(dict.fromkeys(indexing.checked_ids(ids)))
        with self._write_lock:
            deleted = set(self._store.delete(named) if named else ())
        unknown = [repr(id) for id in named if id not in deleted]
        if unknown:
            warn(f"The index has no document for {len(unknown)} of these ids: {listed(unknown, 10)}.")
        return len(deleted)

    @takes_read_options
    def sync(
        self,
        path: str | os.PathLike[str],
        *,
        metadata: Metadata | Callable[[Path], Metadata | None] | None = None,
        lazy: bool | Literal["auto"] = False,
        moved_from: str | os.PathLike[str] | None = None,
        **options: Unpack[ReadKeywords],
    ) -> SyncReport:
        """Add, update and remove documents to match a folder or a file. Other documents are left alone.

        Args:
            path: The folder or file, or an fsspec URL such as `s3://bucket/reports`.
            metadata: A dict for every file, or a function of a file's path from the folder. By default the
                folder keeps the metadata that it had.
            lazy: Store the text now, and let each search embed the passages that it needs. "auto" does so only
                for a large folder. `embed_pending` embeds the rest.
            moved_from: The path that this folder was synced from before it was copied or moved here. Its documents
                and metadata are taken over.
            **options: The read options, as for `load_documents`.
        """
        reading = ReadOptions(**options)
        with self._write_lock, sync_span(self.name) as span:
            report = sync_folder(self._writer(), path, metadata, reading, lazy, moved_from)
            span.set({f"nanochain.sync.{kind}": len(vars(report)[kind]) for kind in _TRACED_COUNTS})
        return report

    def embed_pending(self) -> int:
        """Embed every passage that a lazy `sync` left without a vector, and return how many there were."""
        with self._write_lock:
            return self._writer().embed_pending()

    def folders(self) -> list[Path | str]:
        """The folders and files that have been synced into this index. URLs are strings."""
        return list_folders(self._store)

    def remove_folder(self, path: str | os.PathLike[str]) -> int:
        """Remove the documents of a synced folder, and return how many there were. Its files are not touched.

        Args:
            path: The path that was synced. It need not exist any more.
        """
        with self._write_lock:
            return remove_folder(self._store, path)

    def persist(self, path: str | os.PathLike[str] | None = None) -> Path:
        """Merge the index into a folder, and keep it there from now on. An index on a server is only copied.

        Args:
            path: The folder. By default the index's own, or else `database`.

        Returns:
            The folder's absolute path.
        """
        if "://" in str(path):
            raise InputError("persist takes a folder. For a server, use vectorIndex(store=url).")
        with self._write_lock:
            origin = self._store
            home = origin.folder if isinstance(origin, SqliteStore) else None
            folder = local_folder(path or home or DEFAULT_FOLDER)
            if folder == home:
                return folder
            target = open_store(folder, self.name, self.embedder.name, self._engine)
            indexing.copy(origin, target)
            if isinstance(origin, SqliteStore):
                self._store = target  # The old store closes once no search is using it.
            else:
                target.close()
            return folder

    def search(self, query: str, k: int = 5, *, where: Where | None = None) -> Passages:
        """Return the best passages, best first.

        Args:
            query: A question, or words to look for.
            k: How many passages to return.
            where: A filter on metadata, `source`, `folders` and `modified`, in Chroma's syntax.
        """
        k, test = checked_count("k", k), self._filter(where)
        reach = CONTEXT_PASSAGES * max(PASSAGE_CHARS // self.chunk_size, 1)

        def attempt(left_out: set[str]) -> Passages:
            hits, named = self._rank(parsed, test, max(CANDIDATES, 2 * k), left_out)
            hits = self._reranked(query, hits, hits[: max(RERANKED, 2 * k)])
            passages = read_hits(self._store, self._layouts, hits[: 2 * k], k, reach)
            sources = {passage.id: passage.source for passage in passages}
            return Passages(passages, files=dict.fromkeys(sources[id] for id in named if id in sources), query=query)

        with retrieval_span(self.name, query, k):
            parsed = self._parse(query)
            if not parsed.has_abridged_tables or not self.keyword_weight:
                return self._retried(attempt)
            with ThreadPoolExecutor(1) as pool:  # A worker scans the tables while the embedder loads.
                rows = pool.submit(self._find_rows, parsed, test)
                passages = self._retried(attempt)
            # A row comes first if it holds as much of the query as the best passage does.
            least = max((parsed.coverage(passage.text) for passage in passages[:1]), default=0.0)
            passages[:0] = [replace(row, score=1.0) for row in rows.result() if parsed.coverage(row.text) >= least]
            del passages[k:]
            return passages

    async def asearch(self, query: str, k: int = 5, *, where: Where | None = None) -> Passages:
        """The async form of `search`, with the same arguments."""
        return await in_thread(lambda: self.search(query, k, where=where))

    def query_documents(
        self, query_string: str, n_results: int = 3, *, where: Where | None = None
    ) -> dict[str, list[Any]]:
        """Return whole documents, ranked by their best passage.

        Args:
            query_string: A question, or words to look for.
            n_results: How many documents to return.
            where: A filter, as for `search`.

        Returns:
            Flat lists under "ids", "documents" and "distances". A distance is 1 minus the score.
        """
        k, test = checked_count("n_results", n_results), self._filter(where)

        def attempt(left_out: set[str]) -> dict[str, list[Any]]:
            hits = self._rank_documents(query_string, k, test, left_out)
            texts = texts_of(self._store, hits, whole=True)
            return {"ids": [hit.id for hit in hits], "documents": texts, "distances": [1 - hit.score for hit in hits]}

        with retrieval_span(self.name, query_string, k):
            return self._retried(attempt)

    def rank_documents(self, query: str, k: int, *, where: Where | None = None) -> list[tuple[str, float]]:
        """Return the id and score of the best documents, without their text.

        Args:
            query: A question, or words to look for.
            k: How many documents to return.
            where: A filter, as for `search`.
        """
        k, test = checked_count("k", k), self._filter(where)
        with retrieval_span(self.name, query, k):
            hits = self._retried(lambda left_out: self._rank_documents(query, k, test, left_out))
        return [(hit.id, hit.score) for hit in hits]

    def list_documents(self, query: str = "", k: int = 20, *, where: Where | None = None) -> list[Record]:
        """Return documents' records, which have `id`, `source`, `title`, `pages`, `paged` and `metadata`.

        Args:
            query: If it is not blank, the likeliest documents come first.
            k: The most documents to return.
            where: A filter, as for `search`.
        """
        k, test = checked_count("k", k), self._filter(where)
        if not _checked_query(query):
            return self._store.list_records(where=test, limit=k)
        ids = [id for id, _ in self.rank_documents(query, k, where=where)]
        records = self._store.records(ids)
        return [records[id] for id in ids if id in records]

    def read_page(self, source: str, page: int = 1, *, where: Where | None = None) -> Passage:
        """Return one whole page. A document without pages is divided into parts of about 3,000 characters.

        Args:
            source: The document's source, as in `Passage.source`.
            page: The page or part, from 1.
            where: A filter that the document must pass.

        Raises:
            InputError: There is no such document or page.
        """
        page, test = checked_count("page", page), self._filter(within([source], where))

        def attempt(left_out: set[str]) -> Passage:
            if left_out:
                raise StoreError(f"{source!r:.200} is being replaced faster than it can be read. Try again.")
            records = self._store.list_records(where=test, limit=1)
            if not records:
                raise InputError(f"The index has no document {source!r:.200}. list_documents() gives those it has.")
            if not 1 <= page <= records[0].pages:
                raise InputError(f"{source!r:.200} has pages 1 to {records[0].pages}, so there is no page {page}.")
            return read_page(self._store, records[0], page, self._layouts)

        return self._retried(attempt)

    def mentions(self, word: str, *, where: Where | None = None) -> Counter[str]:
        """Among the passages that use a word most, count how many come from each source.

        Args:
            word: The word.
            where: A filter, as for `search`.
        """
        parsed = self._parse(word)
        query = Query(None, parsed.terms | parsed.name_terms, self._filter(where), CANDIDATES // 2)
        ids = [candidate.id for candidate in self._store.candidates(query)]
        records = self._store.records(list(set(ids)))
        return Counter(records[id].source for id in ids if id in records)

    def term_rarity(self, text: str, language: str | None = None) -> dict[str, float]:
        """Return the inverse document frequency of each of a text's terms in this index.

        Args:
            text: A question or other short text.
            language: The language in which the terms are spelt, as for `search.keywords.terms_of`.
        """
        return self._parse(text).term_rarity(language or language_of(text))

    def embed_query(self, text: str) -> Vectors:
        """Return the unit vector of a query.

        Args:
            text: The query.
        """
        return self._ranker.query_vector(_checked_query(text)).copy()

    def embed_passages(self, texts: Sequence[str]) -> Vectors:
        """Return a unit vector for each text, without storing anything.

        Args:
            texts: One or more texts.
        """
        return unit_vectors(self._embedder, texts)

    def as_tool(
        self,
        *,
        where: "ToolFilter" = None,
        k: int = 5,
        name: str = "search_documents",
        description: str = "Search the user's documents. Gives the best passages and their sources.",
    ) -> "Tool":
        """Return a tool with which an agent searches this index.

        Args:
            where: A filter that the model cannot change, or a function that makes one from the run's context.
            k: How many passages each search gives.
            name: The tool's name.
            description: What the model is told about the tool.
        """
        from nanochain.search.tools import search_tool

        return search_tool(self, where, k, name, description)

    def as_tools(self, *, where: "ToolFilter" = None, k: int = 4, every: bool = False) -> list["Tool"]:
        """Return the tools that `ask` gives its model.

        They are search_documents, read_document, list_documents, find_text and outline_document, with view_page if
        there are pages or pictures to look at, and query_tables if there are tables or mail.

        Args:
            where: A filter that none of them can widen, or a function that makes one from the run's context.
            k: How many pages each search shows in full.
            every: Give all seven, for an index whose files will change.
        """
        from nanochain.search.tools import document_tools

        return document_tools(self, where, k, every)

    def close(self) -> None:
        """Release the store. The index cannot be used afterwards."""
        self._store.close()

    def __len__(self) -> int:
        return self._store.count()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"vectorIndex(name={self.name!r}, embedder={self.embedder.name!r})"

    def _writer(self) -> Writer:
        return Writer(self._store, self._embedder, self.chunk_size)

    def _filter(self, where: Where | None) -> Filter | None:
        return parse_where(where, self._store, self._checked_filters)

    def _add(self, drafts: list[Draft]) -> None:
        with self._write_lock:
            new = indexing.changed_drafts(self._store, drafts)
            with progress("Indexing", sum(draft.work for draft in new), "characters") as advance:
                self._writer().write(new, advance)

    def _retried(self, attempt: Callable[[set[str]], T]) -> T:
        return retried(self._store, attempt, self._ranker.forget)

    def _parse(self, query: str) -> ParsedQuery:
        return parse_query(_checked_query(query), self._store)

    def _search_each(self, query: str, filters: Sequence[Where]) -> Passages:
        """The best passage within each of these filters, each for one file. It embeds a few passages of each."""
        parsed, tests = self._parse(query), list(map(self._filter, filters))

        def attempt(left_out: set[str]) -> Passages:
            limit = CANDIDATES_IN_ONE_FILE
            rankings = [self._rank(parsed, test, limit, left_out)[0][:limit] for test in tests]
            if self.keyword_weight < 1:
                rankings = with_feedback(self._store, rankings)
            best = [hit for hits in rankings for hit in self._reranked(query, hits, hits)[:1]]
            return read_hits(self._store, self._layouts, best, len(best), CONTEXT_PASSAGES, finish_sentences=True)

        with retrieval_span(self.name, query, len(filters)):
            return self._retried(attempt)

    def _find_rows(self, query: ParsedQuery, where: Filter | None) -> list[Passage]:
        """The rows that the query singles out in large tables, which the index does not hold."""
        from nanochain.search.tables import find_rows

        tables = self._store.candidates(Query(None, {ABRIDGED_TERM: 1.0}, where, MOST_ABRIDGED_TABLES))
        records = self._store.records([table.id for table in tables if table.counts[0]])
        return find_rows(list(records.values()), [word for word in query.text.split() if terms_of(word)])

    def _rank(self, query: ParsedQuery, where: Filter | None, limit: int, left_out: set[str]) -> Ranking:
        return self._ranker.rank(self._store, query, where, limit, self.keyword_weight, left_out)

    def _reranked(self, query: str, hits: list[Hit], shortlist: list[Hit]) -> list[Hit]:
        if self.reranker is None:
            return hits
        return rerank(self._store, self.reranker, query, shortlist)

    def _rank_documents(self, query: str, k: int, where: Filter | None, left_out: set[str]) -> list[Hit]:
        """The best passage of each of the best documents."""
        limit, parsed = max(CANDIDATES, k), self._parse(query)
        while True:
            hits, _ = self._rank(parsed, where, limit, left_out)
            best = _best_of_each_document(hits)
            if len(hits) < limit or len(best) >= k or len(best) >= len(self):
                break
            limit *= 4  # A few long documents took all the places.
        shortlist = list(dict.fromkeys(hits[:RERANKED] + best[: max(RERANKED, k)]))
        return _best_of_each_document(self._reranked(query, hits, shortlist))[:k]


def within(sources: list[str], where: Where | None, operator: str = "$in") -> Where:
    """A filter for these files, or with "$nin" for the others, among those that `where` allows."""
    named: Where = {"source": {operator: sources}}
    return {"$and": [where, named]} if where else named


def _best_of_each_document(hits: list[Hit]) -> list[Hit]:
    best: dict[str, Hit] = {}
    for hit in hits:
        best.setdefault(hit.id, hit)
    return list(best.values())


def _checked_query(query: object) -> str:
    if not isinstance(query, str) or len(query) > MAX_QUERY_CHARS:
        raise InputError(f"A query is a string of at most {MAX_QUERY_CHARS:,} characters, not {query!r:.80}.")
    return clean_text(query).strip()


def _refuse_path(documents: object) -> None:
    """A lone string that names a folder or a file is a mistake: nobody means to index the path itself."""
    if isinstance(documents, str) and documents and os.path.exists(os.path.expanduser(documents)):  # noqa: PTH110, PTH111
        raise InputError(
            f"{documents!r} is a folder or a file, but vectorIndex takes the text of documents. To index its files, "
            f"use vectorIndex().sync({documents!r}). To open an index that is stored there, pass store=. "
            "To index the word itself, put it in a list."
        )
