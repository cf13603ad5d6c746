"""What a search gives back, and how it is shown to a model and in a notebook."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from html import escape
from typing import Any

from nanochain.text.terminal import printable

TOOL_RESULT_CHARS = 16_000
PAGE_TOP_CHARS = 250


@dataclass
class Passage:
    text: str
    source: str  # the file's path from its folder; else the metadata's "source"; else the document's id
    page: int | None = None  # its position in the file, from 1
    start: int = 0  # `text` is `document[start:end]`
    end: int = 0
    score: float = 0.0  # from 0 to 1; compare it only with others from the same search
    metadata: dict[str, Any] = field(default_factory=dict)
    context: str = field(default="", repr=False)  # the page or surrounding text: what a model is shown
    id: str = field(default="", repr=False)  # its document's

    @property
    def place(self) -> str:
        """The file and page, on one line that is safe to print."""
        source = " ".join(printable(self.source).split())
        return f"{source}, page {self.page}" if self.page else source

    def excerpt(self, chars: int) -> str:
        """At most `chars` characters of the context, with the passage and its page's first lines in them."""
        context = self.context or self.text
        if len(context) <= chars:
            return context
        if (spare := chars - len(self.text)) <= 0:
            return self.text[:chars]
        at = max(context.find(self.text), 0)
        # What comes before a passage explains it best: a heading, or a table's years and units.
        start = max(0, min(at - spare * 3 // 4, len(context) - chars))
        if start and self.page and (top := context[: min(PAGE_TOP_CHARS, spare // 2)].rpartition("\n")[0]):
            top += "\n…\n"
            return top + replace(self, page=None).excerpt(max(chars - len(top), 0))
        before, after = context[start:at], context[at + len(self.text) : start + chars]
        if start:
            before = before.partition("\n" if "\n" in before else " ")[2]
        if start + chars < len(context):
            after = after.rpartition("\n" if "\n" in after else " ")[0]
        return before + self.text + after

    def _repr_html_(self) -> str:
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(self.place)}</b>'
            f'<blockquote style="white-space: pre-wrap">{escape(self.text)}</blockquote></div>'
        )


class Passages(list[Passage]):
    """Search results, best first."""

    def for_model(self) -> str:
        """Each passage's place and context, within `TOOL_RESULT_CHARS` in all."""
        if not self:
            return "No passage was found."
        share = TOOL_RESULT_CHARS // len(self)
        headings = [f"Source: {passage.place[-200:]}\n" for passage in self]
        return "\n\n".join(h + p.excerpt(share - len(h) - 2) for h, p in zip(headings, self, strict=True))

    def _repr_html_(self) -> str:
        return "".join(passage._repr_html_() for passage in self)


def without_repeats(passages: Sequence[Passage]) -> Passages:
    """Leave out each passage that the context of an earlier one already shows."""
    kept = Passages()
    for passage in passages:
        if not any((p.id, p.page) == (passage.id, passage.page) and passage.text in p.context for p in kept):
            kept.append(passage)
    return kept
