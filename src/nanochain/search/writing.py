"""Documents into a store: checking, cutting, embedding in batches, and writing."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nanochain._core.progress import progress
from nanochain.errors import InputError
from nanochain.models.embedder import Embedder, Vectors, unit_vectors
from nanochain.search.cutting import PASSAGE_CHARS, cut
from nanochain.search.entries import make_entry
from nanochain.search.filters import Filter
from nanochain.search.stores.base import Entry, PassageKey, PassageRange, Record, Store, StoredPassage
from nanochain.text.cleaning import clean_text
from nanochain.text.document import Document

BATCH_PASSAGES = 4096  # How many are stored at once when nothing needs embedding.
MAX_ID_LENGTH = 1000
MAX_METADATA_CHARS = 1_000_000

Metadata = Mapping[str, Any]
DocumentLike = str | Document | tuple[str, str]


@dataclass
class Draft:
    """A document on its way into the store.

    Attributes:
        record: Its record.
        document: Its text.
        earlier: A stored document whose vectors may be reused.
        work: Its share of the progress bar.
    """

    record: Record
    document: Document
    earlier: Record | None = None
    work: int = 0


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
    """One id or several, as a list."""
    if isinstance(ids, str) or not isinstance(ids, Iterable):
        ids = [ids]
    listed = list(ids)
    for id in listed:
        if not isinstance(id, str) or not 0 < len(id) <= MAX_ID_LENGTH or clean_text(id) != id:
            raise InputError(f"An id is a string of 1 to {MAX_ID_LENGTH:,} valid characters, not {id!r:.80}.")
    return listed


def name_of(source: str) -> str:
    """A file's path without its extension."""
    stem, dot, ending = source.rpartition(".")
    if dot and "/" not in ending:
        return stem
    return source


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
    if isinstance(documents, str | Document):
        documents = [documents]
    listed = list(documents)
    names = [""] * len(listed)
    if ids is not None:
        names = checked_ids(ids)
    if isinstance(metadata, Mapping | str) or not isinstance(metadata, Iterable):
        details = [checked_metadata(metadata)] * len(listed)
    else:
        details = [checked_metadata(item) for item in metadata]
    for label, values in (("ids", names), ("metadata", details)):
        if len(values) != len(listed):
            raise InputError(f"There are {len(listed)} documents but {len(values)} {label}. Give one for each.")
    return list(map(_draft, map(_as_document, listed), names, details))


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


def _draft(document: Document, id: str, metadata: dict[str, Any]) -> Draft:
    content = digest(document.source, document.text, document.page_starts, metadata)
    id = id or content
    source = document.source
    if not source and isinstance(metadata.get("source"), str):
        source = metadata["source"]
    record = Record(id, digest(id, content), source or id, metadata, name_of(document.source))
    return Draft(record, document, work=len(document.text))


def changed_drafts(store: Store, drafts: Sequence[Draft]) -> list[Draft]:
    """The distinct drafts that differ from what is stored, each with `earlier` set."""
    by_id: dict[str, Draft] = {}
    for draft in drafts:
        if by_id.setdefault(draft.record.id, draft).record != draft.record:
            raise InputError(f"Two different documents have the id {draft.record.id!r}. Give each its own.")
    if not by_id:
        return []
    for id, record in store.records(list(by_id)).items():
        by_id[id].earlier = record
        if record.revision == by_id[id].record.revision:
            del by_id[id]
    return list(by_id.values())


@dataclass(frozen=True)
class Writer:
    """Writes documents to one store.

    Attributes:
        store: Where they go.
        embedder: What embeds their passages.
        chunk_size: The most characters in a passage.
    """

    store: Store
    embedder: Embedder
    chunk_size: int = PASSAGE_CHARS

    def write(self, drafts: Iterable[Draft], advance: Callable[[int], object], lazy: bool = False) -> None:
        """Store drafts a batch at a time, so that finished batches outlive a later failure.

        Args:
            drafts: The documents. They are taken one by one, so this may be a generator that reads files.
            advance: Called with the `work` that has been done.
            lazy: Whether to leave new passages without vectors.
        """
        size = self.embedder.batch_size
        if lazy:
            size = BATCH_PASSAGES
        batch: list[tuple[Draft, list[StoredPassage]]] = []
        waiting = 0
        for draft in drafts:
            passages = cut(draft.document, self.embedder, self.chunk_size)
            batch.append((draft, passages))
            waiting += len(passages)
            if waiting >= size:
                self._write_batch(batch, advance, lazy)
                batch, waiting = [], 0
        if batch:
            self._write_batch(batch, advance, lazy)

    def rewrite(self, changes: Sequence[tuple[Record, Record]]) -> None:
        """Give stored documents new records, without reading their files or embedding anything.

        Args:
            changes: Each stored record and its replacement. If their ids differ, the old document is deleted.
        """
        copy_documents(self.store, self.store, changes)
        moved = {old.id for old, _ in changes} - {new.id for _, new in changes}
        if moved:
            self.store.delete(sorted(moved))

    def embed_pending(self, where: Filter | None = None) -> int:
        """Embed and store the vectors that passages of these documents lack, and return how many there were."""
        keys = self.store.pending(where)
        size = self.embedder.batch_size
        with progress("Embedding", len(keys), "passages") as advance:
            for start in range(0, len(keys), size):
                batch = keys[start : start + size]
                self.store.add_vectors(self.embed_stored(batch))
                advance(len(batch))
        return len(keys)

    def embed_stored(self, keys: Sequence[PassageKey]) -> dict[PassageKey, Vectors]:
        """Embed stored passages, leaving out any that are gone. The caller stores the vectors."""
        found = self.store.read([PassageRange(revision, number, number) for revision, number in keys])
        texts = {key: passages[0].text.strip() for key, passages in zip(keys, found, strict=True) if passages}
        vectors: dict[str, Vectors] = {}
        self._embed_missing(texts.values(), vectors, 0, lambda work: None)
        return {key: vectors[text] for key, text in texts.items()}

    def _write_batch(
        self, batch: list[tuple[Draft, list[StoredPassage]]], advance: Callable[[int], object], lazy: bool
    ) -> None:
        known: dict[str, Vectors] = {}
        for passages, vectors in _stored(self.store, [draft.earlier for draft, _ in batch if draft.earlier]):
            for passage, vector in zip(passages, vectors, strict=True):
                if vector is not None:
                    known[passage.text.strip()] = vector
        work = sum(draft.work for draft, _ in batch)
        if lazy:
            advance(work)
        else:
            texts = [passage.text.strip() for _, passages in batch for passage in passages]
            self._embed_missing(texts, known, work, advance)
        self.store.write(
            [
                make_entry(draft.record, passages, [known.get(passage.text.strip()) for passage in passages])
                for draft, passages in batch
            ]
        )

    def _embed_missing(
        self, texts: Iterable[str], known: dict[str, Vectors], work: int, advance: Callable[[int], object]
    ) -> None:
        """Add the vector of each text to `known`, unless it is there."""
        missing = dict.fromkeys(text for text in texts if text not in known)
        wanted = [text for text in missing if text]
        if missing and not wanted and not known:
            wanted = ["blank"]  # Any word tells how long a vector is.
        size = self.embedder.batch_size
        for start in range(0, len(wanted), size):
            part = wanted[start : start + size]
            known.update(zip(part, unit_vectors(self.embedder, part), strict=True))
            share = work * len(part) // (len(wanted) - start)
            work -= share
            advance(share)
        advance(work)
        if "" in missing:
            # Databases refuse a vector of zeros, so a blank gets one that favours no direction.
            dimensions = len(next(iter(known.values())))
            known[""] = np.full(dimensions, dimensions**-0.5, dtype=np.float32)


def copy(origin: Store, target: Store) -> None:
    """Merge every document and synced folder of one store into another, embedding nothing."""
    records = origin.list_records()
    there = target.records([record.id for record in records])
    copy_documents(origin, target, [(record, record) for record in records if there.get(record.id) != record])
    for root, state in origin.folders().items():
        target.save_folder(root, state)


def copy_documents(origin: Store, target: Store, changes: Sequence[tuple[Record, Record]]) -> None:
    """Write the passages and vectors of each first record to the target, under the second record."""
    for batch in _batches(changes):
        entries: list[Entry] = []
        for (_, new), (passages, vectors) in zip(batch, _stored(origin, [old for old, _ in batch]), strict=True):
            if passages:
                entries.append(make_entry(new, passages, vectors))
        if entries:
            target.write(entries)


def _batches(changes: Sequence[tuple[Record, Record]]) -> Iterator[list[tuple[Record, Record]]]:
    batch: list[tuple[Record, Record]] = []
    passages = 0
    for old, new in changes:
        batch.append((old, new))
        passages += old.passages
        if passages >= BATCH_PASSAGES:
            yield batch
            batch, passages = [], 0
    if batch:
        yield batch


def _stored(store: Store, records: Sequence[Record]) -> list[tuple[list[StoredPassage], list[Vectors | None]]]:
    """The passages and vectors of each document. Both lists are empty for one that is gone."""
    if not records:
        return []
    keys = [PassageKey(record.revision, number) for record in records for number in range(record.passages)]
    vectors = store.vectors(keys)
    documents = store.read([PassageRange(record.revision) for record in records])
    return [
        (passages, [vectors.get(PassageKey(record.revision, passage.number)) for passage in passages])
        for record, passages in zip(records, documents, strict=True)
    ]
