"""Documents into a store: checking them, cutting them into passages, embedding those, and writing in batches."""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby, pairwise
from typing import Any

import numpy as np

from nanochain._core.batches import batches_by_weight
from nanochain._core.progress import progress
from nanochain.errors import InputError, refuse_langchain
from nanochain.loading.formats import is_source_code, is_table, is_workbook
from nanochain.models.embedder import Embedder, Vectors, unit_vectors
from nanochain.search import keywords
from nanochain.search.filters import Filter
from nanochain.search.keywords import DocumentTerms
from nanochain.search.stores.base import Entry, PassageKey, PassageRange, Record, Store, StoredPassage
from nanochain.text.cleaning import clean_text
from nanochain.text.document import MORE_ROWS, Document
from nanochain.text.splitting import split_text

BATCH_PASSAGES = 4096  # How many are stored at once when nothing needs embedding.
MAX_ID_LENGTH = 1000
MAX_METADATA_CHARS = 1_000_000

Metadata = Mapping[str, Any]
DocumentLike = str | Document | tuple[str, str]

PASSAGE_CHARS = 600
PART_CHARS = 3000
TITLE_CHARS = 120
_LEADING_MARKS = re.compile(r"\A(?:\s*\[(?:OCR|Picture)\])+")  # which readers write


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
    listed = [ids] if isinstance(ids, str) or not isinstance(ids, Iterable) else list(ids)
    for id in listed:
        if not isinstance(id, str) or not 0 < len(id) <= MAX_ID_LENGTH or clean_text(id) != id:
            raise InputError(f"An id is a string of 1 to {MAX_ID_LENGTH:,} valid characters, not {id!r:.80}.")
    return listed


def name_of(source: str) -> str:
    """A file's path without its extension."""
    return re.sub(r"\.[^./]*\Z", "", source)


def drafts_of(
    documents: DocumentLike | Iterable[DocumentLike],
    ids: str | Iterable[str] | None,
    metadata: Metadata | Iterable[Metadata | None] | None,
) -> list[Draft]:
    """Check all the arguments of `add_documents`, before anything is embedded."""
    refuse_langchain(documents)
    if isinstance(documents, Mapping | bytes) or not isinstance(documents, Document | Iterable):
        raise InputError(
            f"Documents are a list of strings, not a {type(documents).__name__}. For files, use sync(path)."
        )
    if isinstance(documents, str | Document):
        documents = [documents]
    listed = list(documents)
    names = checked_ids(ids) if ids is not None else [""] * len(listed)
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
            return replace(item, source=clean_text(source), text=clean_text(text), page_starts=tuple(page_starts))
        case tuple((str(source), str(text))):
            return Document(clean_text(source), clean_text(text))
        case tuple((str(text), int(), int())):  # a Chunk
            return Document("", clean_text(text))
    refuse_langchain(item)
    raise InputError(f"A document is a string, a Document or a (name, text) pair, not {item!r:.80}.")


def _draft(document: Document, id: str, metadata: dict[str, Any]) -> Draft:
    if document.metadata:
        metadata = checked_metadata({**document.metadata, **metadata})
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

    def write(self, drafts: Iterable[Draft], advance: Callable[[int], object]) -> None:
        """Store drafts a batch at a time, so that finished batches outlive a later failure."""
        for entries in self.entries(drafts, advance, {}, lazy=False):
            self.store.write(entries)

    def entries(
        self, drafts: Iterable[Draft], advance: Callable[[int], object], known: Mapping[str, Vectors], lazy: bool
    ) -> Iterator[list[Entry]]:
        """Cut and embed drafts, and yield them in batches to store.

        Args:
            drafts: The documents. They are taken one by one, so this may be a generator that reads files.
            advance: Called with the `work` that has been done.
            known: Vectors to reuse, by their text.
            lazy: Whether to leave new passages without vectors.
        """
        size = BATCH_PASSAGES if lazy else self.embedder.batch_size
        cut_up = ((draft, cut(draft.document, self.embedder, self.chunk_size)) for draft in drafts)
        for batch in batches_by_weight(cut_up, lambda pair: len(pair[1]), size):
            texts = [passage.text.strip() for _, passages in batch for passage in passages]
            vectors = vectors_by_text(self.store, [draft.earlier for draft, _ in batch if draft.earlier])
            vectors |= {text: known[text] for text in texts if text in known}
            work = sum(draft.work for draft, _ in batch)
            if lazy:
                advance(work)
            else:
                self._embed_missing(texts, vectors, work, advance)
            yield [
                make_entry(_described(draft), passages, [vectors.get(passage.text.strip()) for passage in passages])
                for draft, passages in batch
            ]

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


def _described(draft: Draft) -> Record:
    """The draft's record, with what its file says about itself."""
    title, mail = draft.document.title, draft.document.mail
    record = draft.record
    if title:
        record = replace(record, title=" ".join(clean_text(title).split())[:TITLE_CHARS])
    if mail is not None:
        date = mail.date.isoformat() if mail.date else None
        record = replace(record, mail={"date": date, "sender": mail.sender, "recipients": list(mail.recipients)})
    return record


def copy(origin: Store, target: Store) -> None:
    """Merge every document and synced folder of one store into another, embedding nothing."""
    records = origin.list_records()
    there = target.records([record.id for record in records])
    for batch in in_batches([record for record in records if there.get(record.id) != record]):
        target.write(copied_entries(origin, {record.revision: record for record in batch}))
    for root, state in origin.folders().items():
        target.save_folder(root, state)


def in_batches(records: Iterable[Record]) -> Iterator[list[Record]]:
    """Records in groups whose passages can be held in memory."""
    return batches_by_weight(records, lambda record: record.passages, BATCH_PASSAGES)


def copied_entries(store: Store, records: Mapping[str, Record]) -> list[Entry]:
    """An entry for each record, with the passages and vectors of the revision that is its key, unless that is gone."""
    stored = _stored(store, {revision: record.passages for revision, record in records.items()})
    return [make_entry(records[revision], *content) for revision, content in stored.items()]


def vectors_by_text(store: Store, records: Iterable[Record]) -> dict[str, Vectors]:
    """The vectors that these documents have, by the text that was embedded."""
    found = {}
    for batch in in_batches(records):
        for passages, vectors in _stored(store, {record.revision: record.passages for record in batch}).values():
            for passage, vector in zip(passages, vectors, strict=True):
                if vector is not None:
                    found[passage.text.strip()] = vector
    return found


def _stored(store: Store, sizes: Mapping[str, int]) -> dict[str, tuple[list[StoredPassage], list[Vectors | None]]]:
    """The passages and vectors of those revisions that exist, given how many passages each has."""
    vectors = store.vectors([PassageKey(revision, number) for revision in sizes for number in range(sizes[revision])])
    documents = store.read([PassageRange(revision) for revision in sizes])
    return {
        revision: (passages, [vectors.get(PassageKey(revision, passage.number)) for passage in passages])
        for revision, passages in zip(sizes, documents, strict=True)
        if passages
    }


def cut(document: Document, embedder: Embedder, size: int) -> list[StoredPassage]:
    """Passages of up to `size` characters that cover the text exactly, each with the whitespace after it.

    None crosses a page or a sheet.
    """
    text = document.text
    code = is_source_code(document.source)
    starts: list[int] = []
    breaks = {0, *document.page_starts, len(text)}
    if is_workbook(document.source):
        breaks.update(heading.start() for heading in re.finditer("^# ", text, re.MULTILINE))
    for first, last in pairwise(sorted(breaks)):
        starts += _starts(text[first:last], first, size, embedder, code)
    if not starts:
        return [StoredPassage(0, 0, document.page_at(0), text)]
    edges = pairwise([0, *starts[1:], len(text)])
    return [
        StoredPassage(number, start, document.page_at(starts[number]), text[start:end])
        for number, (start, end) in enumerate(edges)
    ]


def _starts(text: str, offset: int, size: int, embedder: Embedder, code: bool) -> Iterator[int]:
    for chunk in split_text(text, size, code=code):
        if len(chunk.text) == 1 or embedder.count_tokens(chunk.text) <= embedder.max_tokens:
            yield offset + chunk.start
        else:
            yield from _starts(chunk.text, offset + chunk.start, len(chunk.text) * 2 // 3, embedder, code)


def make_entry(record: Record, passages: Sequence[StoredPassage], vectors: Sequence[Vectors | None]) -> Entry:
    """Work out a document's terms, and fill in what its record says about its text."""
    pages = page_numbers(passages)
    title, paged = record.title or _title(passages), passages[0].page is not None
    record = replace(record, title=title, passages=len(passages), pages=pages[-1], paged=paged)
    packed: list[bytes] = []
    languages = set()
    language = keywords.DEFAULT_LANGUAGE
    for _, group in groupby(passages, key=lambda passage: pages[passage.number]):
        texts = [passage.text for passage in group]
        language = keywords.language_of("".join(texts), default=language)
        languages.add(language)
        packed += [keywords.hashed_terms(text, language) for text in texts]

    is_abridged = is_table(record.source) and MORE_ROWS in "".join(passage.text for passage in passages)
    packed[0] += keywords.document_markers(record.name, languages, is_abridged)

    return Entry(record, passages, vectors, _document_terms(pages, packed))


def _document_terms(pages: list[int], packed: list[bytes]) -> DocumentTerms:
    """Join the passages' terms, and turn the marks at the ends of their lines into the lines' lengths."""
    marked = np.frombuffer(b"".join(packed), dtype="<u4")
    is_term = marked != keywords.LINE_END
    terms_before = np.concatenate([[0], is_term.cumsum()])
    passage_edges = terms_before[list(accumulate((len(terms) // 4 for terms in packed), initial=0))]
    line_edges = np.sort(np.concatenate([terms_before[:-1][~is_term], passage_edges]))
    lines = line_edges[1:] - line_edges[:-1]  # np.diff and np.unique would double the time for a short document.
    return DocumentTerms(
        pages=np.array(pages, dtype=np.uint32),
        lengths=(passage_edges[1:] - passage_edges[:-1]).astype(np.uint32),
        lines=lines[lines > 0].astype(np.uint32),
        hashes=marked[is_term],
    )


def page_numbers(passages: Sequence[StoredPassage]) -> list[int]:
    """Each passage's page. A format without pages is divided into parts of about the same size."""
    numbers = []
    part, part_start = 1, 0
    for passage in passages:
        if passage.start > part_start and passage.start + len(passage.text) - part_start > PART_CHARS:
            part, part_start = part + 1, passage.start
        numbers.append(passage.page or part)
    return numbers


def _title(passages: Sequence[StoredPassage]) -> str:
    """A Markdown heading on the first line, or else the opening words."""
    opening = _LEADING_MARKS.sub("", passages[0].text).strip()
    if opening.startswith("# "):
        opening = opening[2:].partition("\n")[0]
    return " ".join(opening[:TITLE_CHARS].split())
