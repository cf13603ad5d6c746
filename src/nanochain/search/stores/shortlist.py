"""Keyword search on a server that cannot rank by BM25: the server makes a shortlist, which is scored here."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from nanochain.search.keywords import DocumentTerms, Statistics, bm25
from nanochain.search.stores.base import Query

POSTINGS_PER_CANDIDATE = 30  # The rarest terms choose about this many passages for each one that is kept,
SHORTLIST_PER_CANDIDATE = 5  # and the server sends this many of those.

Hashes = NDArray[np.uint32]
Key = TypeVar("Key")


def best_matches(
    query: Query, statistics: Statistics, shortlist: Callable[[list[int], int], dict[Key, Hashes]]
) -> list[Key]:
    """Return the keys of the passages that best match the query's terms.

    Args:
        query: The query.
        statistics: The statistics of its terms.
        shortlist: Given some of the terms and a number, returns the key and terms of so many passages that pass
            the filter and hold one of them. It prefers those that hold more of the query.
    """
    held = sorted((count, term) for count, term in zip(statistics.frequencies, query.terms, strict=True) if count)
    if not held:
        return []
    size = SHORTLIST_PER_CANDIDATE * query.limit
    rarest = _rarest(held, query.limit)
    found = shortlist(rarest, size)
    if len(found) < query.limit and len(rarest) < len(held):  # The filter has thinned them out.
        found = shortlist([term for _, term in held], size)

    keys, passages = list(found), list(found.values())
    lengths = np.array([len(hashes) for hashes in passages])
    counts = count_terms(passages, list(query.terms))
    scores = bm25(counts, lengths, list(query.terms.values()), statistics.average_length)
    return [keys[position] for position in np.argsort(-scores, kind="stable")[: query.limit]]


def count_terms(passages: Sequence[Hashes], terms: Sequence[int]) -> NDArray[np.int64]:
    """How often each passage (a row) holds each term (a column)."""
    counts = np.zeros((len(passages), len(terms)), dtype=np.int64)
    if passages:
        hashes = np.concatenate(passages, dtype=np.uint32)
        rows = np.arange(len(passages)).repeat([len(passage) for passage in passages])
        for column, term in enumerate(terms):
            counts[:, column] = np.bincount(rows[hashes == term], minlength=len(passages))
    return counts


def passage_terms(terms: DocumentTerms) -> list[Hashes]:
    """A document's terms, passage by passage."""
    edges = accumulate(terms.lengths.tolist(), initial=0)
    return [terms.hashes[start:end] for start, end in pairwise(edges)]


def _rarest(held: list[tuple[int, int]], limit: int) -> list[int]:
    """The terms that choose which passages are looked at. One with nothing but common terms would score low."""
    chosen: list[int] = []
    total = 0
    for count, term in held:
        if total >= 2 * limit and total + count > POSTINGS_PER_CANDIDATE * limit:
            break
        chosen.append(term)
        total += count
    return chosen
