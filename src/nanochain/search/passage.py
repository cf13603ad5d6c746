"""What a search returns, and how it is shown to a model and in a notebook."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from html import escape
from typing import Any

from nanochain.text.prompt_text import as_data
from nanochain.text.terminal import one_line

TOOL_RESULT_CHARS = 16_000
USEFUL_CONTEXT_CHARS = 3400  # Most of an ordinary page. Fewer passages are shown rather than less of each.
PAGE_TOP_CHARS = 250
PLACE_CHARS = 200
PREVIEWS = 6
PREVIEW_CHARS = 100


@dataclass
class Passage:
    """A piece of a document that a search found.

    Attributes:
        text: The matching text, which is `document[start:end]`.
        source: The file's path from its folder, or else the metadata's "source", or else the document's id.
        page: The page's position in the file, from 1. None if the format has no pages.
        start: The offset in the document where `text` starts.
        end: The offset where it ends.
        score: From 0 to 1. Compare it only with other scores from the same search.
        metadata: The document's metadata.
        context: The page or the surrounding text. This is what a model is shown.
        id: The document's id.
    """

    text: str
    source: str
    page: int | None = None
    start: int = 0
    end: int = 0
    score: float = 0.0
    metadata: dict[str, Any] = field(default_factory=dict)
    context: str = field(default="", repr=False)
    id: str = field(default="", repr=False)

    @property
    def place(self) -> str:
        """The file and page, on one line that is safe to print."""
        if self.page:
            return f"{one_line(self.source)}, page {self.page}"
        return one_line(self.source)

    def to_dict(self) -> dict[str, Any]:
        """The passage as plain data, without its context."""
        return {name: value for name, value in asdict(self).items() if name != "context"}

    def excerpt(self, chars: int) -> str:
        """Shorten the context, keeping the passage and the first lines of its page.

        Args:
            chars: The most characters to return.
        """
        context = self.context or self.text
        if len(context) <= chars:
            return context
        spare = chars - len(self.text)
        if spare <= 0:
            return self.text[:chars]

        position = max(context.find(self.text), 0)
        # What comes before a passage explains it best: a heading, or a table's years and units.
        start = max(0, min(position - spare * 3 // 4, len(context) - chars))
        page_top = context[: min(PAGE_TOP_CHARS, spare // 2)].rpartition("\n")[0]
        if start and self.page and page_top:
            page_top += "\n…\n"
            return page_top + replace(self, page=None).excerpt(max(chars - len(page_top), 0))

        before = context[start:position]
        after = context[position + len(self.text) : start + chars]
        if start:
            before = before.partition(_separator(before))[2]
        if start + chars < len(context):
            after = after.rpartition(_separator(after))[0]
        return before + self.text + after

    def _repr_html_(self) -> str:
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(self.place)}</b>'
            f'<blockquote style="white-space: pre-wrap">{escape(self.text)}</blockquote></div>'
        )


class Passages(list[Passage]):
    """Search results, best first.

    Args:
        passages: The results.
        limit: The most passages that a model is shown in full. The next few get a line each. None shows all.
        files: The sources that the query singles out, as "Acme and Zenith" does acme.pdf and zenith.pdf.
    """

    def __init__(self, passages: Iterable[Passage] = (), limit: int | None = None, files: Iterable[str] = ()) -> None:
        super().__init__(passages)
        self.limit = limit
        self.files = list(files)

    def for_model(self, shown: list[Passage] | None = None, max_chars: int = TOOL_RESULT_CHARS) -> str:
        """Write the passages as numbered text for a model.

        Args:
            shown: The passages that the model has already seen, in the order of their numbers. They are not
                repeated, and the new ones are appended to this list, so that the numbers run on.
            max_chars: The most characters to return.
        """
        if not self:
            return "No passage was found."
        if shown is None:
            shown = []

        chosen, notes = self._choose(shown, max_chars)
        headings = [f"Passage [{number}], from {_place(each)}:\n" for number, each in enumerate(chosen, len(shown) + 1)]
        room = max_chars - sum(len(part) + 2 for part in headings + notes)
        share = _fair_share([len(as_data(each.context)) for each in chosen], room)
        parts = []
        for heading, passage in zip(headings, chosen, strict=True):
            quoting = len(as_data(passage.context)) - len(passage.context)
            passage.context = passage.excerpt(max(share - quoting, 0))
            shown.append(passage)
            parts.append(heading + as_data(passage.context))
        return "\n\n".join(parts + notes)

    def _choose(self, shown: Sequence[Passage], max_chars: int) -> tuple[list[Passage], list[str]]:
        """Copies of the passages to show in full, and notes about the others."""
        chosen: list[Passage] = []
        repeats: dict[int, str] = {}
        previews: dict[str, str] = {}
        room = max_chars
        for passage in self:
            number = _number_showing(passage, [*shown, *chosen])
            if number is not None:
                if number <= len(shown) and not previews:
                    repeats[number] = f"[{number}] {_place(passage)}"
                continue
            context = _unseen_context(passage, [*shown, *chosen])
            room -= min(len(context), USEFUL_CONTEXT_CHARS)
            is_needed = len(chosen) < max(len(self.files), 1)  # A comparison is no use without each of its files.
            if self.limit is None or is_needed or (len(chosen) < self.limit and room >= 0):
                chosen.append(replace(passage, context=context))
            elif len(previews) < min(PREVIEWS, max_chars // (20 * PREVIEW_CHARS)):
                previews.setdefault(passage.place, f"- {_place(passage)}: {one_line(passage.text)[:PREVIEW_CHARS]}")

        notes = []
        if repeats:
            notes.append("Found again, and already shown above: " + "; ".join(repeats.values()))
        if previews:
            notes.append("\n".join(["Further matches, not shown in full:", *previews.values()]))
        return chosen, notes

    def _repr_html_(self) -> str:
        return "".join(passage._repr_html_() for passage in self)


def without_repeats(passages: Sequence[Passage]) -> Passages:
    """Leave out each passage that the context of an earlier one already shows."""
    kept = Passages()
    for passage in passages:
        if _number_showing(passage, kept) is None:
            kept.append(passage)
    return kept


def _same_page(one: Passage, other: Passage) -> bool:
    return (one.id, one.source, one.page) == (other.id, other.source, other.page)


def _number_showing(passage: Passage, shown: Sequence[Passage]) -> int | None:
    """The number, from 1, of the shown passage whose context holds this one."""
    for number, other in enumerate(shown, 1):
        if _same_page(passage, other) and passage.text in (other.context or other.text):
            return number
    return None


def _unseen_context(passage: Passage, shown: Sequence[Passage]) -> str:
    """The passage's context, without the lines at either end that an overlapping context has shown."""
    context = passage.context or passage.text
    seen = "\n".join(other.context for other in shown if _same_page(passage, other))
    if not seen:
        return context
    lines = context.split("\n")
    unseen = [number for number, line in enumerate(lines) if line.strip() not in seen]
    if not unseen:
        return passage.text
    trimmed = "\n".join(lines[unseen[0] : unseen[-1] + 1])
    if passage.text in trimmed or passage.text == context:
        return trimmed
    # The passage itself straddles the edge of what was shown. Keep it whole.
    position = context.find(passage.text)
    start = context.find(trimmed)
    return context[min(position, start) : max(position + len(passage.text), start + len(trimmed))]


def _fair_share(lengths: Sequence[int], room: int) -> int:
    """The length to which the longest texts must be cut, for all of them to fit the room."""
    for count, length in enumerate(sorted(lengths)):
        share = room // (len(lengths) - count)
        if length > share:
            return share
        room -= length
    return max(lengths, default=0)


def _place(passage: Passage) -> str:
    return passage.place[-PLACE_CHARS:]


def _separator(text: str) -> str:
    """Where to cut the text so that no line, or else no word, is left in half."""
    if "\n" in text:
        return "\n"
    return " "
