"""What the stores on a database server share: errors, the index's identity, safe names and keyword shortlists."""

import hashlib
import os
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial, wraps
from inspect import isfunction
from itertools import accumulate, pairwise
from typing import Any, Concatenate, ParamSpec, TypeVar

import numpy as np
from numpy.typing import NDArray

from nanochain._core.address import Address
from nanochain._core.lease import LEASE_SECONDS, keep_renewing
from nanochain.errors import NanochainError, StoreError
from nanochain.models.embedder import Vectors
from nanochain.search.keywords import DocumentTerms, Statistics, bm25
from nanochain.search.stores.base import FORMAT_VERSION, Query, check_dimensions, check_identity

REPLY_SECONDS = 120
POLL_SECONDS = 0.02
SEARCH_ATTEMPTS = 5  # A search starts again if a document that it found is replaced meanwhile.
POSTINGS_PER_CANDIDATE = 30  # The rarest terms choose about this many passages for each one that is kept,
SHORTLIST_PER_CANDIDATE = 5  # and the server sends this many of those.

Json = dict[str, Any]
Hashes = NDArray[np.uint32]
P = ParamSpec("P")
T = TypeVar("T")
S = TypeVar("S", bound="ServerStore")


def guarded(method: Callable[Concatenate[S, P], T]) -> Callable[Concatenate[S, P], T]:
    """Turn whatever the client raises into a StoreError that holds no password, not even in its context."""

    @wraps(method)
    def call(self: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
        if self._closed:
            raise StoreError("This index is closed. Open it again with vectorIndex(store=...).")
        try:
            return method(self, *args, **kwargs)
        except NanochainError:
            raise
        except Exception as error:  # Each client has its own kinds, and lets those of sockets and TLS through.
            failure = self._address.failure(error, self.advice, f"the index {self._name}")
        raise failure

    return call


class ServerStore(ABC):
    """Opens an index on a server: it connects, checks the index's identity, and upgrades an older format.

    Every public method of a subclass is `guarded`.

    Args:
        url: The server's URL.
        name: The index's name.
        embedder: The embedder's name, which a new index records and an existing one must match.
    """

    advice: str  # What to check when the server fails.

    def __init_subclass__(cls) -> None:
        for name, method in vars(cls).copy().items():
            if isfunction(method) and not name.startswith("_") and name != "close":
                setattr(cls, name, guarded(method))

    def __init__(self, url: str, name: str, embedder: str) -> None:
        self._address = Address(url)
        self.place = f"{self._address.shown} ({name})"
        self._name = name
        self._embedder = embedder
        self._closed = False
        self._on_close = ExitStack()
        self._dimensions = 0
        try:
            self._open()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._closed = True
        self._on_close.close()

    @guarded
    def _open(self) -> None:
        self._connect()
        if self._needs_upgrade():
            from nanochain.search.stores.upgrade import upgrade_server

            upgrade_server(self)

    def _needs_upgrade(self) -> bool:
        identity = self._claim()
        return bool(identity["format"] < FORMAT_VERSION or identity.get("upgrading"))

    def _claim(self, vectors: Iterable[Vectors | None] = ()) -> Json:
        """Record the identity, or check it. Each write does so again, as the server may have been emptied."""
        sizes = {len(vector) for vector in vectors if vector is not None}
        ours = {"format": FORMAT_VERSION, "embedder": self._embedder}
        if sizes:
            ours["dimensions"] = min(sizes)
        stored = self._identity({})
        if stored.get("format", 0) <= FORMAT_VERSION and ours.keys() - stored.keys():
            stored = self._identity(ours)
        check_identity(self.place, stored["format"], stored.get("embedder", ""), self._embedder)
        self._dimensions = stored.get("dimensions", 0)
        for size in sizes:
            check_dimensions(self.place, self._dimensions, size)
        return stored

    def _usable(self, vector: Vectors | None) -> Vectors | None:
        """A query's vector, once its size is checked, or None if the index has no vectors to compare it with."""
        if vector is None:
            return None
        if len(vector) != self._dimensions:
            self._dimensions = self._identity({}).get("dimensions", 0)
        if not self._dimensions:
            return None
        check_dimensions(self.place, self._dimensions, len(vector))
        return vector

    @abstractmethod
    def _connect(self) -> None:
        """Make the client, add its release to `_on_close`, and make whatever an empty index needs."""

    @abstractmethod
    def _identity(self, values: Mapping[str, Any], overwrite: bool = False) -> Json:
        """Return the index's format, embedder and dimensions, after storing those of `values` that it lacks, or all."""


@contextmanager
def leased(hold: Callable[[str, float], bool]) -> Iterator[Callable[[], bool]]:
    """Wait for a lease, and keep it until the block ends. Gives a function that says whether it is still held.

    Args:
        hold: Takes or keeps the lease for a token and so many seconds, or returns False if another token has it.
    """
    token = os.urandom(8).hex()
    renew = partial(hold, token, LEASE_SECONDS)
    while not renew():
        time.sleep(POLL_SECONDS)
    released = keep_renewing(renew)
    try:
        yield renew
    finally:
        released.set()
        with suppress(StoreError):  # It runs out by itself.
            hold(token, 0)


def short_key(text: str) -> str:
    """32 hex digits for an id or a root, which may be too long for a database's index."""
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).hexdigest()


def safe_name(name: str) -> str:
    """A distinct, readable name for an index, valid for a table and for a Chroma collection."""
    return f"nanochain_{re.sub(r'[^a-z0-9]', '_', name.lower())[:24]}_{short_key(name)[:8]}"


def batches(items: Sequence[T], size: int = 1000) -> Iterator[Sequence[T]]:
    """The items in order, at most `size` at a time."""
    return (items[start : start + size] for start in range(0, len(items), size))


def best_matches(
    query: Query, statistics: Statistics, shortlist: Callable[[list[int], int], dict[T, Hashes]]
) -> list[T]:
    """Return the keys of the passages that best match the query's terms, on a server that cannot rank by BM25.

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
    rarest, total = [], 0  # These choose which passages are looked at. One with only common terms would score low.
    for count, term in held:
        if total >= 2 * query.limit and total + count > POSTINGS_PER_CANDIDATE * query.limit:
            break
        rarest.append(term)
        total += count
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
