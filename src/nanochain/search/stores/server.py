"""What the stores on a database server share: errors, the index's identity, and the steps of a search."""

import hashlib
import re
import zlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from nanochain._core.address import Address
from nanochain.errors import NanochainError, StoreError
from nanochain.models.embedder import Vectors
from nanochain.search.filters import Filter
from nanochain.search.keywords import K1, B, Statistics, term_weights
from nanochain.search.stores.base import FORMAT_VERSION, Candidate, Query, check_dimensions, check_identity

CONNECT_SECONDS = 3
REPLY_SECONDS = 120
SAMPLE = 2000  # The average length is that of this many passages.
COMMON = 500  # A term in this many passages is counted again only once the index has changed by DRIFT.
DRIFT = 0.02
POSTINGS_PER_CANDIDATE = 30  # The rarest terms choose about this many passages to score for each one kept.
OPERATORS = {">": "$gt", ">=": "$gte", "<": "$lt", "<=": "$lte"}  # as MongoDB and Chroma spell them

P = ParamSpec("P")
T = TypeVar("T")
S = TypeVar("S", bound="ServerStore")


class Hit(NamedTuple):
    copy: str  # Which stored copy of a document the passage is in.
    number: int
    similarity: float
    keywords: float


@dataclass(frozen=True)
class Search:
    """A query as a server takes it. Terms are hashes, and a passage's keyword score is, summed over them,
    `weight * count / (count + floor + slope * length)`: BM25 with its constants multiplied out."""

    vector: Vectors
    where: Filter | None
    limit: int
    passages: int  # At most this many pass the filter.
    weights: dict[int, float]  # rarest first
    holders: dict[int, int]  # How many passages hold each term.
    floor: float
    slope: float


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
        except Exception as error:  # Some clients raise a bare Exception.
            problem = self._address.secrets.redact(str(error) or type(error).__name__)
        cause = " ".join(problem.split())[:400].rstrip(".")
        raise StoreError(f"Cannot use the index at {self.place}: {cause}. {self.advice}")

    return call


class ServerStore(ABC):
    advice: str  # What to check when the server fails.

    def __init__(self, address: Address, name: str, embedder: str) -> None:
        self.place = f"{address.shown} ({name})"
        self._address, self._name, self._embedder = address, name, embedder
        self._closed = False
        self._dimensions = 0
        self._known: tuple[int, float, dict[int, int]] = (0, 0.0, {})  # passages, average length, common terms
        try:
            self._open()
        except BaseException:
            self.close()
            raise

    @guarded
    def candidates(self, query: Query) -> list[Candidate]:
        if not query.limit or not (passages := self._count_passages()):
            return []
        self._dimensions = self._dimensions or self._identity({})["dimensions"]
        check_dimensions(self.place, self._dimensions, len(query.vector))
        return self._candidates(self._plan(query, passages))

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._disconnect()

    @guarded
    def _open(self) -> None:
        self._connect()
        self._claim()

    def _claim(self, vectors: Iterable[Vectors] = ()) -> None:
        """Record the identity, or check it. Each write does so again, as the server may have been emptied."""
        sizes = {rows.shape[1] for rows in vectors}
        ours = {"format": FORMAT_VERSION, "embedder": self._embedder} | ({"dimensions": min(sizes)} if sizes else {})
        stored = self._identity({})
        if stored.get("format", 0) <= FORMAT_VERSION and ours.keys() - stored.keys():
            stored = self._identity(ours)
        check_identity(self.place, stored["format"], stored.get("embedder", ""), self._embedder)
        self._dimensions = stored.get("dimensions", 0)
        for size in sizes:
            check_dimensions(self.place, self._dimensions, size)

    def _plan(self, query: Query, passages: int) -> Search:
        then, average, common = self._known
        if passages < SAMPLE or abs(passages - then) > DRIFT * then:
            then, average, common = self._known = passages, self._average_length(), {}
        hashes = {term: term_hash(term) for term in query.terms}
        unknown = [hash for hash in hashes.values() if hash not in common]
        counted = dict(zip(unknown, self._count_holders(unknown), strict=True)) if unknown else {}
        common.update({hash: count for hash, count in counted.items() if count >= COMMON})
        counts = {term: counted[hash] if hash in counted else common[hash] for term, hash in hashes.items()}
        weights = term_weights(query.terms, Statistics(passages, average, counts))
        present = sorted(filter(counts.get, counts), key=counts.__getitem__)
        return Search(
            query.vector,
            query.where,
            query.limit,
            passages,
            {hashes[term]: weights[term] * (K1 + 1) for term in present},
            {hashes[term]: counts[term] for term in present},
            floor=K1 * (1 - B),
            slope=K1 * B / max(average, 1),
        )

    def _hits(self, search: Search, limit: int) -> tuple[list[Hit], list[Hit]]:
        """The best passages by vector, and by keyword."""
        search = replace(search, limit=limit)
        terms = _rarest(search)
        matching = self._matching(search, terms) if terms else []
        if len(matching) < limit and len(terms) < len(search.weights):  # The filter has thinned them out.
            matching = self._matching(search, list(search.weights))
        return self._nearest(search), matching

    @abstractmethod
    def _connect(self) -> None: ...

    @abstractmethod
    def _disconnect(self) -> None:
        """Also called when `_connect` has failed."""

    @abstractmethod
    def _identity(self, defaults: Mapping[str, Any]) -> dict[str, Any]:
        """The index's format, embedder and dimensions, after storing any of `defaults` that it lacks."""

    @abstractmethod
    def _count_passages(self) -> int: ...

    @abstractmethod
    def _average_length(self) -> float: ...

    @abstractmethod
    def _count_holders(self, terms: list[int]) -> list[int]: ...

    @abstractmethod
    def _nearest(self, search: Search) -> list[Hit]:
        """The passages that pass the filter, best by vector first."""

    @abstractmethod
    def _matching(self, search: Search, terms: list[int]) -> list[Hit]:
        """The passages that pass the filter and hold one of these terms, best by all the search's terms first."""

    @abstractmethod
    def _candidates(self, search: Search) -> list[Candidate]: ...


def _rarest(search: Search) -> list[int]:
    """The terms that choose which passages are scored. A passage with none but common terms would score low."""
    chosen: list[int] = []
    total = 0
    for term, count in search.holders.items():
        if total >= 2 * search.limit and total + count > POSTINGS_PER_CANDIDATE * search.limit:
            break
        chosen.append(term)
        total += count
    return chosen


def term_hash(term: str) -> int:
    """What a server holds for a term: a signed 32-bit number, so that no word meets a query language."""
    return zlib.crc32(term.encode()) - 2**31


def term_counts(terms: Sequence[str]) -> Counter[int]:
    return Counter(map(term_hash, terms))


def short_key(text: str) -> str:
    """32 hex digits for an id or a root, which may be too long for a database's index."""
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).hexdigest()


def safe_name(name: str) -> str:
    """A distinct, readable name for an index, valid for a table and for a Chroma collection."""
    return f"nanochain_{re.sub(r'[^a-z0-9]', '_', name.lower())[:24]}_{short_key(name)[:8]}"


def batches(items: Sequence[T], size: int = 1000) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
