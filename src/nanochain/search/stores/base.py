"""The contract between the index and a database.

A store keeps documents, each a `Record` and its passages, and finds candidates by vector and by keyword.
Cutting, embedding, term analysis, BM25 and ranking are above it. Its methods may be called from several
threads, and it raises `StoreError` when the database fails.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from nanochain.errors import StoreError
from nanochain.models.embedder import Vectors
from nanochain.search.filters import Filter, numbers_of, tags_of
from nanochain.search.keywords import terms_of

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Record:
    """A document without its text. Every field is plain JSON, so `Record(**vars(record))` round-trips."""

    id: str
    revision: str  # 32 hex digits: a hash of the id and everything stored with it. Passages are keyed by it.
    source: str
    metadata: dict[str, Any]
    title: str = ""  # Words that count as part of every passage, such as those of the file's name.
    root: str = ""  # For a synced file, its folder.
    file_hash: str = ""
    file_stamp: str = ""

    @property
    def tags(self) -> list[str]:
        """What a `Tagged` filter tests."""
        return list(dict.fromkeys(tags_of({"source": self.source}) + tags_of(self.metadata)))

    @property
    def numbers(self) -> dict[str, float]:
        """What a `Compared` filter tests."""
        return numbers_of(self.metadata)


class Piece(NamedTuple):
    """A stored passage. A document has at least one, and its pieces, joined in order, are its exact text."""

    number: int  # from 0
    start: int
    page: int | None
    text: str


@dataclass(frozen=True)
class Entry:
    """A whole document, ready to store."""

    record: Record
    pieces: Sequence[Piece]
    vectors: Vectors  # A unit row for each piece.

    def terms(self, piece: Piece) -> list[str]:
        """The piece's search terms, with repeats."""
        return terms_of(self.record.title) + terms_of(piece.text)


@dataclass(frozen=True)
class Query:
    vector: Vectors  # of length 1
    terms: Mapping[str, float]  # Each term's weight. May be empty.
    where: Filter | None
    limit: int


class Candidate(NamedTuple):
    """A passage that may match, with both of its scores, whichever search found it."""

    id: str
    revision: str
    number: int
    similarity: float  # the cosine
    keywords: float  # as `keywords.keyword_scores` gives it: 0 if no term matches


class Span(NamedTuple):
    """The pieces of a revision with `first <= number <= last`. Either end may lie outside the document."""

    revision: str
    first: int = 0
    last: int = 2**31 - 1


class Store(Protocol):
    def count(self) -> int:
        """How many documents there are."""

    def records(self, ids: Sequence[str]) -> dict[str, Record]:
        """The records of those ids that exist."""

    def list_records(self, root: str | None = None) -> list[Record]:
        """The records with this root, or all of them."""

    def write(self, entries: Sequence[Entry]) -> None:
        """Store the documents, whose ids are distinct, replacing any with the same id.

        Each is stored whole or not at all, and is durable and searchable on return.
        """

    def delete(self, ids: Sequence[str]) -> list[str]:
        """Remove the documents, and give the ids of those that existed."""

    def candidates(self, query: Query) -> list[Candidate]:
        """Among passages that pass the filter, the `limit` best by vector and the `limit` best by keyword.

        Each comes once, in any order. A few more do no harm.
        """

    def read(self, spans: Sequence[Span]) -> list[list[Piece]]:
        """Each span's pieces in order: none if that revision has been replaced or deleted."""

    def vectors(self, revision: str) -> Vectors:
        """A row for each piece of the revision, in order: no rows if it is gone."""

    def close(self) -> None:
        """Release connections. Closing twice is harmless."""


def check_identity(place: str, version: int, stored_embedder: str, embedder: str) -> None:
    """On opening, refuse an index from a newer nanochain or another embedder. `place` holds no password."""
    if version > FORMAT_VERSION:
        raise StoreError(
            f"The index at {place} has format {version}, but this nanochain reads up to {FORMAT_VERSION}. "
            "Upgrade nanochain."
        )
    if stored_embedder != embedder:
        raise StoreError(
            f"The index at {place} was built with the embedder {stored_embedder!r}, not {embedder!r}. "
            "Pass the same embedder, or use another store or name."
        )


def check_dimensions(place: str, stored: int, given: int) -> None:
    """Before a write or a search, refuse vectors of another size than the first ones stored."""
    if stored != given:
        raise StoreError(
            f"The index at {place} holds vectors of {stored} dimensions, but the embedder now gives {given}. "
            "Use the embedder's earlier settings, or another store or name."
        )
