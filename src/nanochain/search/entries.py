"""A record and its passages to the `Entry` that a store keeps."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, groupby
from typing import Any

import numpy as np

from nanochain.models.embedder import Vectors
from nanochain.search.keywords import (
    DEFAULT_LANGUAGE,
    LINE_END,
    DocumentTerms,
    hashed_terms,
    language_of,
    pack_terms,
    terms_of,
)
from nanochain.search.stores.base import Entry, Record, StoredPassage

PART_CHARS = 3000
TITLE_CHARS = 120


def make_entry(record: Record, passages: Sequence[StoredPassage], vectors: Sequence[Vectors | None]) -> Entry:
    """Work out a document's terms, and fill in what its record says about its text."""
    pages = _page_numbers(passages)
    record = replace(
        record,
        title=_title(passages),
        passages=len(passages),
        pages=pages[-1],
        paged=passages[0].page is not None,
    )
    packed: list[bytes] = []
    languages = set()
    language = DEFAULT_LANGUAGE
    for _, group in groupby(passages, key=lambda passage: pages[passage.number]):
        texts = [passage.text for passage in group]
        language = language_of("".join(texts), default=language)
        languages.add(language)
        packed += [hashed_terms(text, language) for text in texts]

    # The first passage also stands for the whole document, with terms that no word can equal.
    markers = [name_marker(term) for term in dict.fromkeys(terms_of(record.name, DEFAULT_LANGUAGE))]
    markers += [language_marker(language) for language in sorted(languages - {DEFAULT_LANGUAGE})]
    packed[0] += pack_terms(markers)

    return Entry(record, passages, vectors, _document_terms(pages, packed))


def upgrade_entry(
    fields: Mapping[str, Any], passages: Sequence[StoredPassage], vectors: Sequence[Vectors | None]
) -> Entry:
    """Make the entry for a document that was stored in format 1, where a record's `name` was called `title`."""
    renamed = {**fields, "name": fields.get("title", "")}
    stamp = fields.get("file_stamp", "").split()  # the size, and two times in nanoseconds
    if stamp:
        renamed["modified"] = int(stamp[1]) / 1e9
    return make_entry(Record(**renamed), passages, vectors)


def name_marker(term: str) -> str:
    """The term that says that a document's name holds this term."""
    return f"name:{term}"


def language_marker(language: str) -> str:
    """The term that says that some of a document is in this language."""
    return f"language:{language}"


def _document_terms(pages: list[int], packed: list[bytes]) -> DocumentTerms:
    """Join the passages' terms, and turn the marks at the ends of their lines into the lines' lengths."""
    marked = np.frombuffer(b"".join(packed), dtype="<u4")
    is_term = marked != LINE_END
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


def _page_numbers(passages: Sequence[StoredPassage]) -> list[int]:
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
    opening = passages[0].text.strip()
    if opening.startswith("# "):
        opening = opening[2:].partition("\n")[0]
    return " ".join(opening[:TITLE_CHARS].split())
