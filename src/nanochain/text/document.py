"""A file's text, and where its pages begin."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from nanochain.errors import InputError

_PAGE_GAP = "\n\n"


@dataclass(frozen=True, repr=False)
class Document:
    source: str  # the path from the loaded folder, with forward slashes; a single file's name
    text: str
    page_starts: tuple[int, ...] = ()  # each page's offset in `text`; empty if the format has no pages

    @classmethod
    def from_pages(cls, source: str, pages: Sequence[str]) -> "Document":
        starts = tuple(accumulate((len(page) + len(_PAGE_GAP) for page in pages), initial=0))
        return cls(source, _PAGE_GAP.join(pages), starts[:-1])

    def page_at(self, offset: int) -> int | None:
        """The page, from 1, that holds this offset; None if the document has no pages."""
        return max(1, bisect_right(self.page_starts, offset)) if self.page_starts else None

    def page_span(self, page: int) -> tuple[int, int]:
        """The start and end in `text` of a page, counted from 1. The spans cover the whole text."""
        count = len(self.page_starts)
        if not 1 <= page <= count:
            raise InputError(f"{self.source} has {count} pages, counted from 1, so there is no page {page}.")
        return self.page_starts[page - 1], self.page_starts[page] if page < count else len(self.text)

    def __repr__(self) -> str:
        text = self.text if len(self.text) <= 80 else self.text[:77] + "..."
        pages = f", pages={len(self.page_starts)}" if self.page_starts else ""
        return f"Document(source={self.source!r}, text={text!r}{pages})"
