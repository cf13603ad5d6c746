"""Embedding during a search, for an index whose lazy sync left passages without vectors."""

import math
from collections.abc import Sequence
from heapq import nlargest

from nanochain._core.progress import progress
from nanochain.errors import StoreError, warn
from nanochain.models.embedder import Embedder, Vectors
from nanochain.search.file_choice import FileMatch
from nanochain.search.indexing import Writer
from nanochain.search.query import ParsedQuery
from nanochain.search.stores.base import Candidate, PassageKey, Query, Store

SHORTLIST = 70
EMBEDDED_FROM_A_FILE = 2
MOST_EMBEDDED = 1024  # for one search that keywords cannot answer
MOST_CONSIDERED = 100_000  # pending passages, among which those are chosen
ENOUGH_COVERAGE = 0.6  # of the query's words, by their rarity


def shortlist(files: list[FileMatch]) -> list[PassageKey]:
    """The passages worth embedding: the best by keyword, and the best few of each file that was weighed whole."""
    scores = {}
    leaders = []
    for file in files:
        own = {PassageKey(file.revision, number): file.score + score for number, score in file.keywords.items()}
        scores.update(own)
        if file.evidence is not None:
            leaders += nlargest(EMBEDDED_FROM_A_FILE, own, key=own.__getitem__)
    best = nlargest(SHORTLIST, scores, key=scores.__getitem__)
    return list(dict.fromkeys(best + leaders))


def embed(store: Store, embedder: Embedder, pending: Sequence[PassageKey]) -> dict[PassageKey, Vectors]:
    """Make, store and return the vectors of those of the passages that still exist."""
    if not pending:
        return {}
    new: dict[PassageKey, Vectors] = {}
    writer = Writer(store, embedder)
    with progress("Embedding", len(pending), "passages") as advance:
        for start in range(0, len(pending), embedder.batch_size):
            batch = pending[start : start + embedder.batch_size]
            new |= writer.embed_stored(batch)
            advance(len(batch))
    try:
        store.add_vectors(new)
    except StoreError as error:  # A read-only index can still be searched.
        warn(f"New vectors were not kept, so searches stay slow. {error}")
    return new


def keywords_find_too_little(keywords: ParsedQuery, candidates: list[Candidate]) -> bool:
    """Whether no passage holds most of the query, or more of it than some passage would by chance."""
    if not candidates:
        return True
    held = keywords.counts([candidate.counts for candidate in candidates]) > 0
    best = float((held @ keywords.rarity).max())
    by_chance = math.log(keywords.statistics.passages + 1)
    return best <= min(ENOUGH_COVERAGE * keywords.rarity.sum(), by_chance)


def embed_more(store: Store, embedder: Embedder, request: Query, known: list[Candidate]) -> list[Candidate]:
    """Embed short files and the openings of long ones, and return the further candidates that this brings."""
    pending = store.pending(request.where, MOST_CONSIDERED)
    if not pending:
        return []
    embed(store, embedder, sorted(pending, key=lambda key: key.number)[:MOST_EMBEDDED])
    seen = {(candidate.revision, candidate.number) for candidate in known}
    return [found for found in store.candidates(request) if (found.revision, found.number) not in seen]
