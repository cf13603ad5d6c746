"""A file's text, and where its pages begin."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import accumulate
from typing import Any, NamedTuple

from nanochain.errors import InputError

MORE_ROWS = "[The table has many more rows.]"  # the last line of a large table that is indexed by its first rows
_PAGE_GAP = "\n\n"


class Mail(NamedTuple):
    """When a mail was sent, by whom and to whom.

    Attributes:
        date: When it was sent, in the sender's time zone if that is known, or else in UTC. None if it does not say.
        sender: Who sent it, as in "Ann Lee <ann@example.org>".
        recipients: Those in To, then those in Cc, in the same form.
    """

    date: datetime | None
    sender: str
    recipients: tuple[str, ...]


@dataclass(frozen=True, repr=False)
class Document:
    """The text of one file.

    Attributes:
        source: Its path from the loaded folder, with forward slashes. For a single file, its name.
        text: All of its text.
        page_starts: Each page's offset in `text`. Empty if the format has no pages.
        title: The title that the file gives itself, or a mail's subject. Empty if it has none.
        mail: A mail's `date`, `sender` and `recipients`. None for any other file.
        metadata: Stored with it by `add_documents`. Empty for a file that was loaded.
    """

    source: str
    text: str
    page_starts: tuple[int, ...] = ()
    title: str = field(default="", kw_only=True, compare=False)
    mail: Mail | None = field(default=None, kw_only=True, compare=False)
    metadata: Mapping[str, Any] = field(default_factory=dict, kw_only=True, compare=False)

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
