"""Documents into a store: checking, cutting, embedding in batches, and writing."""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nanochain.errors import InputError
from nanochain.models.embedder import Embedder, Vectors, unit_vectors
from nanochain.search.cutting import cut
from nanochain.search.stores.base import Entry, Piece, Record, Span, Store
from nanochain.text.cleaning import clean_text
from nanochain.text.document import Document

DEFAULT_BATCH_SIZE = 4096
MAX_ID_LENGTH = 1000
MAX_METADATA_CHARS = 1_000_000

Metadata = Mapping[str, Any]
DocumentLike = str | Document | tuple[str, str]


@dataclass
class Draft:
    """A document on its way into the store."""

    record: Record
    document: Document
    earlier: Record | None = None  # A stored document whose vectors may be reused.
    work: int = 0  # Its share of the progress bar.


def digest(*parts: object) -> str:
    """32 hex digits that stand for these JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def checked_metadata(metadata: Metadata | None) -> dict[str, Any]:
    """A copy of the metadata, which must come back unchanged from JSON."""
    if metadata is None:
        return {}
    if not isinstance(metadata, Mapping):
        raise InputError(f"A document's metadata must be a dict, not {metadata!r:.80}.")
    advice = "Use string keys, and strings, numbers, booleans, None, lists and dicts as values."
    try:
        text = json.dumps(dict(metadata), allow_nan=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(f"This metadata cannot be stored ({error}). {advice}") from None
    if len(text) > MAX_METADATA_CHARS:
        raise InputError(f"A document's metadata is over {MAX_METADATA_CHARS:,} characters. Store less of it.")
    copy: dict[str, Any] = json.loads(text)
    if copy != metadata:
        raise InputError(f"The metadata {metadata!r:.80} would not come back unchanged. {advice}")
    return copy


def checked_ids(ids: str | Iterable[str]) -> list[str]:
    listed = list(ids) if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids]
    for id in listed:
        if not isinstance(id, str) or not 0 < len(id) <= MAX_ID_LENGTH or clean_text(id) != id:
            raise InputError(f"An id is a string of 1 to {MAX_ID_LENGTH:,} valid characters, not {id!r:.80}.")
    return listed


def title_of(source: str) -> str:
    """A file's path without its extension."""
    stem, dot, ending = source.rpartition(".")
    return stem if dot and "/" not in ending else source


def drafts_of(
    documents: DocumentLike | Iterable[DocumentLike],
    ids: str | Iterable[str] | None,
    metadata: Metadata | Iterable[Metadata | None] | None,
) -> list[Draft]:
    """Check all the arguments of `add_documents`, before anything is embedded."""
    if isinstance(documents, Mapping | bytes) or not isinstance(documents, Document | Iterable):
        raise InputError(
            f"Documents are a list of strings, not a {type(documents).__name__}. For files, use sync(path)."
        )
    listed = [documents] if isinstance(documents, str | Document) else list(documents)
    names = [""] * len(listed) if ids is None else checked_ids(ids)
    if isinstance(metadata, Mapping | str) or not isinstance(metadata, Iterable):
        details = [checked_metadata(metadata)] * len(listed)
    else:
        details = [checked_metadata(item) for item in metadata]
    for label, values in (("ids", names), ("metadata", details)):
        if len(values) != len(listed):
            raise InputError(f"There are {len(listed)} documents but {len(values)} {label}. Give one for each.")
    return [_draft(_as_document(item), *rest) for item, *rest in zip(listed, names, details, strict=True)]


def _as_document(item: object) -> Document:
    match item:
        case str():
            return Document("", clean_text(item))
        case Document(source, text, page_starts):
            return Document(clean_text(source), clean_text(text), tuple(page_starts))
        case tuple((str(source), str(text))):
            return Document(clean_text(source), clean_text(text))
        case tuple((str(text), int(), int())):  # a Chunk
            return Document("", clean_text(text))
    raise InputError(f"A document is a string, a Document or a (name, text) pair, not {item!r:.80}.")


def _draft(document: Document, id: Any, metadata: Any) -> Draft:
    content = digest(document.source, document.text, document.page_starts, metadata)
    id = id or content
    named = metadata.get("source")
    source = document.source or (named if isinstance(named, str) else "") or id
    record = Record(id, digest(id, content), source, metadata, title_of(document.source))
    return Draft(record, document, work=len(document.text))


def write(store: Store, embedder: Embedder, drafts: Iterable[Draft], advance: Callable[[int], object]) -> None:
    """Store the drafts a batch at a time, so that finished batches outlive a later failure."""
    size = getattr(embedder, "batch_size", DEFAULT_BATCH_SIZE)
    batch: list[tuple[Draft, list[Piece]]] = []
    waiting = 0
    for draft in drafts:
        batch.append((draft, cut(draft.document, embedder)))
        if (waiting := waiting + len(batch[-1][1])) >= size:
            store.write(_entries(store, embedder, batch, size, advance))
            batch, waiting = [], 0
    if batch:
        store.write(_entries(store, embedder, batch, size, advance))


def _entries(
    store: Store,
    embedder: Embedder,
    batch: list[tuple[Draft, list[Piece]]],
    size: int,
    advance: Callable[[int], object],
) -> list[Entry]:
    known: dict[str, Vectors] = {}
    for draft, _ in batch:
        if draft.earlier:
            known |= _stored_vectors(store, draft.earlier)
    passages = dict.fromkeys(piece.text.strip() for _, pieces in batch for piece in pieces)
    missing = [text for text in passages if text and text not in known]
    if not missing and not known:
        missing = ["blank"]  # Only blank documents: one word tells how long a vector is.
    work = sum(draft.work for draft, _ in batch)
    for start in range(0, len(missing), size):
        texts = missing[start : start + size]
        known.update(zip(texts, unit_vectors(embedder, texts), strict=True))
        share = work * len(texts) // (len(missing) - start)
        work -= share
        advance(share)
    advance(work)
    # Databases refuse a vector of zeros, so a blank gets one that favours no direction.
    dimensions = len(next(iter(known.values())))
    known[""] = np.full(dimensions, dimensions**-0.5, dtype=np.float32)
    return [
        Entry(draft.record, pieces, np.stack([known[piece.text.strip()] for piece in pieces]))
        for draft, pieces in batch
    ]


def _stored_vectors(store: Store, record: Record) -> dict[str, Vectors]:
    [pieces] = store.read([Span(record.revision)])
    vectors = store.vectors(record.revision)
    return {piece.text.strip(): vector for piece, vector in zip(pieces, vectors, strict=False)}


def copy(origin: Store, target: Store) -> None:
    """Merge every document of one store into another, embedding nothing."""
    records = origin.list_records()
    for start in range(0, len(records), 256):
        batch = records[start : start + 256]
        there = target.records([record.id for record in batch])
        batch = [record for record in batch if there.get(record.id) != record]
        texts = origin.read([Span(record.revision) for record in batch])
        entries = [Entry(r, p, origin.vectors(r.revision)) for r, p in zip(batch, texts, strict=True)]
        target.write([entry for entry in entries if len(entry.vectors)])
