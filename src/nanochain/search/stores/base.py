"""The `Store` protocol: what an index asks of a database, and the data that passes between them.

A store keeps documents and finds candidate passages. Splitting, embedding, term analysis, BM25 and ranking
are all done above it, so every store ranks alike.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, runtime_checkable

from nanochain.errors import StoreError
from nanochain.models.embedder import Vectors
from nanochain.search.filters import Filter
from nanochain.search.keywords import DocumentTerms, Statistics

FORMAT_VERSION = 2
_LATER_FIELDS = ("mail", "read_with", "stale")


@dataclass(frozen=True)
class Record:
    """A document without its text. Every field is plain JSON, so `Record(**vars(record))` round-trips.

    Attributes:
        id: Unique in the index.
        revision: 32 hex digits, a hash of the id and the content. Passages are keyed by it.
        source: What a citation shows.
        metadata: The user's metadata.
        name: The searchable name, such as a file's path without its extension. Empty if it has none.
        root: For a synced file, its folder.
        file_hash: For a synced file, a hash of its bytes.
        file_stamp: For a synced file, what shows that it is unchanged without reading it.
        file: For a synced document, the path from `root` of the file on disk, which may be a zip file or a mail.
        modified: For a synced file, its modification time in Unix seconds.
        reader: For a synced file, the version and options of the reader that gave its text.
        title: The file's own title, or else its heading or opening words.
        passages: How many passages it has.
        pages: How many pages it has or, if it is not `paged`, how many parts of about a page.
        paged: Whether its format has pages.
        mail: For a mail, its "date" (in ISO form, or None), its "sender" and its "recipients".
        read_with: For a synced file, the options `encoding` and `hidden`, where they were given.
        stale: For a synced file whose newer version could not be read, the reason.
    """

    id: str
    revision: str
    source: str
    metadata: dict[str, Any]
    name: str = ""
    root: str = ""
    file_hash: str = ""
    file_stamp: str = ""
    file: str = ""
    modified: float | None = None
    reader: str = ""
    title: str = ""
    passages: int = 0
    pages: int = 0
    paged: bool = False
    mail: dict[str, Any] | None = None
    read_with: dict[str, Any] | None = None
    stale: str = ""

    def to_json(self) -> str:
        """The record in format 2, which has no names for the later fields. They follow `reader`, on a second line."""
        fields = vars(self).copy()
        later = {name: value for name in _LATER_FIELDS if (value := fields.pop(name))}
        if later:
            fields["reader"] += f"\n{json.dumps(later)}"
        return json.dumps(fields)

    @classmethod
    def from_json(cls, text: str | bytes) -> "Record":
        """The inverse of `to_json`."""
        fields = json.loads(text)
        fields["reader"], _, later = fields.get("reader", "").partition("\n")
        return cls(**fields, **json.loads(later) if later else {})


class StoredPassage(NamedTuple):
    """A document has at least one passage, and its passages, joined in order, are its exact text."""

    number: int  # from 0
    start: int
    page: int | None
    text: str


class PassageKey(NamedTuple):
    """Names one stored passage."""

    revision: str
    number: int


class PassageRange(NamedTuple):
    """The passages of a revision with `first <= number <= last`. Either end may lie outside the document."""

    revision: str
    first: int = 0
    last: int = 2**31 - 1


@dataclass(frozen=True)
class Entry:
    """A whole document, ready to store.

    Attributes:
        record: The document's record. Filters test its `document_tags` and `document_numbers`.
        passages: Its passages, in order.
        vectors: A unit vector for each passage, or None for one that is not embedded yet.
        terms: The search terms of each passage, as unsigned 32-bit numbers.
    """

    record: Record
    passages: Sequence[StoredPassage]
    vectors: Sequence[Vectors | None]
    terms: DocumentTerms


@dataclass(frozen=True)
class Query:
    """A request for candidates.

    Attributes:
        vector: A unit vector, or None for a search by keyword alone.
        terms: The weight of each term, which is higher for a rarer one. Empty for a search by vector alone.
        where: Only passages of documents that pass this filter are candidates.
        limit: How many passages to find by vector, and how many by keyword.
    """

    vector: Vectors | None
    terms: Mapping[int, float]
    where: Filter | None
    limit: int


class Candidate(NamedTuple):
    """A passage that may match, with all that scoring needs, whether its vector or its terms found it."""

    id: str
    revision: str
    number: int
    similarity: float | None  # The cosine. None if the passage or the query has no vector.
    length: int  # As in `DocumentTerms.lengths`.
    counts: Sequence[int]  # How often the passage holds each of the query's terms, in their order.


@runtime_checkable
class Store(Protocol):
    """A database for a `vectorIndex`. Pass an object with these methods as `store=`.

    Methods may be called from several threads and after a fork. They raise `StoreError` when the database fails.

    Three more methods are optional. `folder_state(root)` returns one state or None, and `folders_mentioning(text)`
    those whose JSON holds the text: with them, a sync need not read all the folders. `lock_folder(root)` is a context
    manager that one client holds at a time: with it, overlapping syncs never write outdated metadata, even briefly.
    """

    def count(self) -> int:
        """Return the number of documents."""

    def records(self, ids: Sequence[str]) -> dict[str, Record]:
        """Return the records of those ids that exist."""

    def list_records(
        self, root: str | None = None, *, where: Filter | None = None, limit: int | None = None
    ) -> list[Record]:
        """Return up to `limit` records that have this `root` and pass the filter `where`. None means no restriction."""

    def write(self, entries: Sequence[Entry]) -> None:
        """Store `entries`, whose ids differ, replacing any document with the same id, even at the same revision.

        Each is stored whole or not at all, and is durable and searchable on return.
        """

    def delete(self, ids: Sequence[str]) -> list[str]:
        """Remove documents, and return the ids of those that existed."""

    def read(self, ranges: Sequence[PassageRange]) -> list[list[StoredPassage]]:
        """Return the passages of each of the `ranges`, in order. A list is empty if that revision is gone."""

    def statistics(self, terms: Sequence[int]) -> Statistics:
        """Count the `terms` over the whole index, whatever the filter. On a large one, close estimates will do."""

    def candidates(self, query: Query) -> list[Candidate]:
        """Return the `limit` passages nearest to the `query`'s vector, and the `limit` that best match its terms.

        Any sensible measure of a match will do, such as the summed weights of the terms that a passage holds.
        Each passage comes once, in any order, and a few more do no harm.
        """

    def terms(self, revisions: Sequence[str]) -> dict[str, DocumentTerms]:
        """Return `Entry.terms` for those revisions that exist. `DocumentTerms.to_bytes` gives a form to keep."""

    def vectors(self, keys: Sequence[PassageKey]) -> dict[PassageKey, Vectors]:
        """Return the vectors of those `keys` whose passages exist and have one."""

    def pending(self, where: Filter | None = None, limit: int | None = None) -> list[PassageKey]:
        """Return up to `limit` passages that have no vector, from documents that pass the filter `where`."""

    def add_vectors(self, vectors: Mapping[PassageKey, Vectors]) -> None:
        """Give vectors to pending passages. Ignore any passage that is gone or has a vector already."""

    def folders(self) -> dict[str, dict[str, Any]]:
        """Return what `save_folder` has kept, by root."""

    def save_folder(self, root: str, state: dict[str, Any] | None) -> None:
        """Keep a small JSON `state` for the synced folder at `root`, replacing any earlier one. None removes it."""

    def close(self) -> None:
        """Release connections. Closing twice is harmless."""


def check_identity(place: str, version: int, stored_embedder: str, embedder: str) -> None:
    """On opening, refuse an index from a newer nanochain or another embedder. `place` holds no password."""
    if version > FORMAT_VERSION:
        raise StoreError(
            f"The index at {place} has format {version}, but this nanochain reads up to {FORMAT_VERSION}. "
            "Upgrade nanochain."
        )
    # Format 1 did not record the hash of a model's external weights.
    if stored_embedder not in (embedder, embedder.partition(" with weights ")[0]):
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
