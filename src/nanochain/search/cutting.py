"""A document to passages that fit its embedder."""

from collections.abc import Iterator
from itertools import pairwise

from nanochain.loading.formats import is_source_code
from nanochain.models.embedder import Embedder
from nanochain.search.stores.base import StoredPassage
from nanochain.text.document import Document
from nanochain.text.splitting import split_text

PASSAGE_CHARS = 600


def cut(document: Document, embedder: Embedder, size: int) -> list[StoredPassage]:
    """Passages of up to `size` characters that cover the text exactly, each with the whitespace after it.

    None crosses a page.
    """
    text = document.text
    code = is_source_code(document.source)
    starts: list[int] = []
    for first, last in pairwise(sorted({0, *document.page_starts, len(text)})):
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
