"""A file's text, and where its pages begin."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from nanochain.errors import InputError

_PAGE_GAP = "\n\n"


@dataclass(frozen=True, repr=False)
class Document:
    """The text of one file.

    Attributes:
        source: Its path from the loaded folder, with forward slashes. For a single file, its name.
        text: All of its text.
        page_starts: Each page's offset in `text`. Empty if the format has no pages.
    """

    source: str
    text: str
    page_starts: tuple[int, ...] = ()

    @classmethod
    def from_pages(cls, source: str, pages: Sequence[str]) -> "Document":
        """Make a document named `source` from the text of each of its `pages`."""
        starts = tuple(accumulate((len(page) + len(_PAGE_GAP) for page in pages), initial=0))
        return cls(source, _PAGE_GAP.join(pages), starts[:-1])

    def page_at(self, offset: int) -> int | None:
        """The page, from 1, that holds this offset; None if the document has no pages."""
        if not self.page_starts:
            return None
        return max(1, bisect_right(self.page_starts, offset))

    def page_span(self, page: int) -> tuple[int, int]:
        """The start and end in `text` of a page, counted from 1. The spans cover the whole text."""
        count = len(self.page_starts)
        if not 1 <= page <= count:
            raise InputError(f"{self.source} has {count} pages, counted from 1, so there is no page {page}.")
        if page == count:
            return self.page_starts[-1], len(self.text)
        return self.page_starts[page - 1], self.page_starts[page]

    def __repr__(self) -> str:
        text = self.text if len(self.text) <= 80 else self.text[:77] + "..."
        pages = f", pages={len(self.page_starts)}" if self.page_starts else ""
        return f"Document(source={self.source!r}, text={text!r}{pages})"
