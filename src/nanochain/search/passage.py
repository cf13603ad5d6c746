"""What a search returns, and how it is shown to a model and in a notebook."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, InitVar, asdict, dataclass, field, replace
from html import escape
from typing import Any

from nanochain.errors import InputError
from nanochain.loading.formats import is_source_code
from nanochain.messages import Attachment
from nanochain.search.outline import header_above, heading_at, headings_of, tables_of
from nanochain.text.cleaning import as_data, one_line

TOOL_RESULT_CHARS = 16_000
USEFUL_CONTEXT_CHARS = 3400  # Most of an ordinary page. Fewer passages are shown rather than less of each.
PLACE_CHARS = 200
PAGE_TOP_CHARS = 250
GAP = "[…]"
PREVIEWS = 6
PREVIEW_CHARS = 100

_SYNCED_ID = re.compile(r"(?:[/\\]|[A-Za-z]:[/\\]|[\w+]+://).*//", re.DOTALL)  # It begins with its folder's location.
# Such as [3], [3, 4] or [3][4], but not row[3] or x = [3].
_REFERENCES = re.compile(r"(?<![\w\])])(?<!= )(?:\[\d{1,3}(?: ?[,;–-] ?\d{1,3})*\])+")
_WORD = re.compile(r"\S{1,20}")  # A script without spaces is taken in short runs.
_OTHER_BRACKETS = str.maketrans("[]", "⟦⟧")


class _Origin:
    """What holds the server's paths. These are not dataclass fields, so no serialiser gives them to a client."""

    id: str
    original: Any


@dataclass
class Passage(_Origin):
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
        id: The document's id. That of a synced file holds its folder's path, and is left out of JSON.
        quotes: In a citation, the sentences or rows that support the claim, each word for word in `context`.
        heading: The heading that the passage stands under.
        sheet: Its sheet, in a workbook.
        lines: Its first and last line, from 1, in a text or source file. They cover `text` and `quotes`.
        part: In a long document without pages, the number to give `read_page` for it.
        sql: The query, if the passage is the result of one.
        cut: Whether the text goes on before `context`, and whether it goes on after it.
        original: Where `image` finds the file. It is left out of JSON.
    """

    text: str
    source: str
    page: int | None = None
    start: int = 0
    end: int = 0
    score: float = 0.0
    metadata: dict[str, Any] = field(default_factory=dict)
    context: str = field(default="", repr=False)
    id: InitVar[str] = ""
    _: KW_ONLY
    quotes: list[str] = field(default_factory=list, repr=False, compare=False)
    heading: str | None = field(default=None, repr=False, compare=False)
    sheet: str | None = field(default=None, repr=False)
    lines: tuple[int, int] | None = field(default=None, repr=False, compare=False)
    part: int | None = field(default=None, repr=False)
    sql: str | None = field(default=None, repr=False)
    cut: tuple[bool, bool] | None = field(default=None, repr=False)
    original: InitVar[Any] = None

    def __post_init__(self, id: str, original: Any) -> None:
        self.id, self.original = id, original
        self.lines = self.lines and (self.lines[0], self.lines[1])  # JSON gives lists.
        self.cut = self.cut and (self.cut[0], self.cut[1])

    @property
    def place(self) -> str:
        """The file, and the page, the sheet, or the lines and heading in it, on one line that is safe to print."""
        if self.page:
            return one_line(f"{self.source}, page {self.page}")
        if self.sheet:
            return one_line(f"{self.source}, sheet {self.sheet}")
        if self.cut == (False, False) and not is_source_code(self.source):  # The context is the whole of a short file.
            return one_line(self.source)
        place = self.source
        if self.lines:
            first, last = self.lines
            place += f", line {first}" if first == last else f", lines {first}-{last}"
        if self.heading:
            place += f', under "{self.heading}"'
        return one_line(place)

    def to_dict(self) -> dict[str, Any]:
        """The passage as plain data, without any path on this machine."""
        pairs = {"lines": self.lines and list(self.lines), "cut": self.cut and list(self.cut)}
        return asdict(self) | pairs | {"id": self.source if _SYNCED_ID.match(self.id) else self.id}

    def excerpt(self, chars: int) -> str:
        """Shorten the context, keeping the passage, the first lines of its page and the header of its table.

        Args:
            chars: The most characters to return.
        """
        return _shortened(self, chars).context

    def with_quotes(self, quotes: Iterable[str]) -> "Passage":
        """Return a copy that has these quotes, and whose `place` says where they are.

        Args:
            quotes: Pieces of `context`, word for word.
        """
        cited = replace(self, quotes=list(quotes))
        context = self.context or self.text
        position = context.find(self.text)
        after_gap = max(context.rfind(GAP, 0, position), 0)  # Lines cannot be counted across a gap.
        found = [quote for quote in cited.quotes if quote in context[after_gap:]]
        if self.page or position < 0 or not found:
            return cited
        starts = [context.find(quote, position if quote in self.text else after_gap) for quote in found]
        end = max(start + len(quote) for start, quote in zip(starts, found, strict=True))
        if self.lines:
            above = context.count("\n", min(starts), position)
            below = context.count("\n", position + len(self.text), end)
            cited.lines = (self.lines[0] - above, self.lines[1] + below)
        if not self.sheet and not is_source_code(self.source):
            headings = headings_of(context)
            if headings and headings[0].start <= max(min(starts), position):  # Otherwise the passage's own holds.
                cited.heading = heading_at(headings, min(starts))
        return cited

    def image(self) -> bytes:
        """Return the passage's page as a PNG, with the quotes highlighted.

        Raises:
            InputError: The file is not a PDF or an image, or its original has changed or cannot be reached.
        """
        from nanochain.readers.image import page_image

        if self.original is None:
            raise InputError(f"There is no picture of {self.place}. It must come from a search of a synced file.")
        return page_image(self.original.read(), self.source, self.page or 1, quotes=self.quotes)

    def _repr_html_(self) -> str:
        return f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(self.place)}</b>{context_html(self)}</div>'


class Passages(list[Passage]):
    """Search results, best first.

    Args:
        passages: The results.
        limit: The most passages that a model is shown in full. The next few get a line each. None shows all.
        files: The sources that the query singles out, as "Acme and Zenith" does acme.pdf and zenith.pdf.
        query: What was looked for. Where there is little room, a model is shown the words that match it.
        summary: What a model is told before the passages.
        totals: How much there was to search, as in ("4,088 pages", "83 files"), so that a model knows its share.
        attachments: Pictures that go with the passages.
    """

    def __init__(
        self,
        passages: Iterable[Passage] = (),
        limit: int | None = None,
        files: Iterable[str] = (),
        *,
        query: str = "",
        summary: str = "",
        totals: tuple[str, str] | None = None,
        attachments: Iterable[Attachment] = (),
    ) -> None:
        super().__init__(passages)
        self.limit = limit
        self.files = list(files)
        self.query = query
        self.summary = summary
        self.totals = totals
        self.attachments = tuple(attachments)

    def for_model(self, shown: list[Passage] | None = None, max_chars: int = TOOL_RESULT_CHARS) -> str:
        """Write the passages as numbered text for a model.

        Args:
            shown: The passages that the model has already seen, in the order of their numbers. They are not
                repeated, and the new ones are appended to this list, so that the numbers run on.
            max_chars: The most characters to return.
        """
        if not self:
            return self.summary or "No passage was found."
        shown = [] if shown is None else shown
        chosen, notes = self._choose(shown, max_chars)
        opening = [self.summary] if self.summary else []
        if self.totals and chosen:
            pages, files = len(set(map(_page_of, chosen))), len({passage.source for passage in chosen})
            opening.append(f"Shown: {pages} of {self.totals[0]}, from {files} of {self.totals[1]}.")
        labels = [f"Passage [{number}], from {_label(each)}:\n" for number, each in enumerate(chosen, len(shown) + 1)]
        room = max_chars - sum(len(part) + 2 for part in opening + labels + notes)
        share = _fair_share([len(prompt_text(each)) for each in chosen], room)
        parts = []
        for label, passage in zip(labels, chosen, strict=True):
            if len(prompt_text(passage)) > share:
                marks = len(prompt_text(replace(passage, cut=(True, True)))) - len(passage.context)
                passage = _shortened(passage, max(share - marks, 0), self.query)
            shown.append(passage)
            parts.append(label + prompt_text(passage))
        return "\n\n".join(opening + parts + notes)

    def _choose(self, shown: Sequence[Passage], max_chars: int) -> tuple[list[Passage], list[str]]:
        """Copies of the passages to show in full, and notes about the others."""
        chosen: list[Passage] = []
        repeats: dict[int, str] = {}
        previews: dict[object, str] = {}
        room = max_chars
        for passage in self:
            number = _number_showing(passage, [*shown, *chosen])
            if number is not None:
                if number <= len(shown) and not previews:
                    repeats[number] = f"[{number}] {_label(passage)}"
                continue
            unseen = _without_seen_lines(passage, [*shown, *chosen])
            room -= min(len(unseen.context), USEFUL_CONTEXT_CHARS)
            is_needed = len(chosen) < max(len(self.files), 1)  # A comparison is no use without each of its files.
            if self.limit is None or is_needed or (len(chosen) < self.limit and room >= 0):
                chosen.append(unseen)
            elif len(previews) < min(PREVIEWS, max_chars // (20 * PREVIEW_CHARS)) and _page_of(passage) not in previews:
                previews[_page_of(passage)] = _preview(passage, self.query)

        notes = []
        if repeats:
            notes.append("Found again, and already shown above: " + "; ".join(repeats.values()))
        if previews:
            notes.append("\n".join(["Further matches, not shown in full:", *previews.values()]))
        return chosen, notes

    def _repr_html_(self) -> str:
        return "".join(passage._repr_html_() for passage in self)


def prompt_text(passage: Passage) -> str:
    """A passage's context as a model reads it: with its cuts marked, and with nothing that looks like our labels."""
    text = as_data(passage.context)
    if not is_source_code(passage.source) and passage.sql is None:
        text = _REFERENCES.sub(lambda references: references[0].translate(_OTHER_BRACKETS), text)
    before, after = passage.cut or (False, False)
    return f"{GAP} " * before + text + f" {GAP}" * after


def context_html(passage: Passage) -> str:
    """A passage's context, with its quotes marked, or else its text if that is only a part."""
    context = passage.context or passage.text
    pieces = passage.quotes or {passage.text} - {context}
    spans = [(start, start + len(piece)) for piece in pieces if (start := context.find(piece)) >= 0]
    style = "white-space: pre-wrap; max-height: 30em; overflow: auto"
    return f'<pre dir="auto" style="{style}">{marked_html(context, spans)}</pre>'


def marked_html(text: str, spans: list[tuple[int, int]]) -> str:
    """A text as HTML, with these spans marked."""
    html, position = "", 0
    for start, end in sorted(spans):
        if start >= position:
            html += f"{escape(text[position:start])}<mark>{escape(text[start:end])}</mark>"
            position = end
    return html + escape(text[position:])


def without_repeats(passages: Sequence[Passage]) -> Passages:
    """Leave out each passage that the context of an earlier one already shows."""
    kept = Passages()
    for passage in passages:
        if _number_showing(passage, kept) is None:
            kept.append(passage)
    return kept


def counted(number: int, noun: str, plural: str = "") -> str:
    """Such as "1 page" or "4,088 pages"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {plural or noun + 's'}"


def _label(passage: Passage) -> str:
    """The place, with the number that a model needs to read on in a file without pages."""
    label = passage.place[-PLACE_CHARS:]
    return f"{label} (page {passage.part})" if passage.part else label


def _preview(passage: Passage, query: str) -> str:
    text = one_line(passage.text)
    start, end = _best_window(text, query, PREVIEW_CHARS)
    return f"- {_label(passage)}: {prompt_text(replace(passage, context=text[start:end], cut=None))}"


def _page_of(passage: Passage) -> tuple[str, int | None]:
    return passage.source, passage.page or passage.part


def _same_page(one: Passage, other: Passage) -> bool:
    return (one.source, one.page, one.sheet, one.sql) == (other.source, other.page, other.sheet, other.sql)


def _number_showing(passage: Passage, shown: Sequence[Passage]) -> int | None:
    """The number, from 1, of the shown passage whose context holds this one."""
    for number, other in enumerate(shown, 1):
        if _same_page(passage, other) and passage.text in (other.context or other.text):
            return number
    return None


def _without_seen_lines(passage: Passage, shown: Sequence[Passage]) -> Passage:
    """A copy whose context lacks the lines at either end that an overlapping context has shown."""
    context = passage.context or passage.text
    seen = "\n".join(other.context for other in shown if _same_page(passage, other))
    position = context.find(passage.text)
    if not seen or position < 0:
        return replace(passage, context=context)
    unseen = [line.span() for line in re.finditer(r".+", context) if line[0].strip() not in seen]
    start = min([position, *(start for start, _ in unseen)])
    end = max([position + len(passage.text), *(end for _, end in unseen)])
    return _narrowed(passage, start, end)


def _shortened(passage: Passage, chars: int, query: str = "") -> Passage:
    """A copy whose context has at most so many characters: the text, what is around it, and what explains it."""
    context, text = passage.context or passage.text, passage.text
    if len(context) <= chars:
        return replace(passage, context=context)
    start = max(context.find(text), 0)

    # A page's first lines hold its title and units, and a table's header its years. Prose needs the room more.
    has_figures = " | " in text or sum(map(str.isdigit, text)) > len(text) / 10
    top = ""
    if passage.page and (has_figures or chars - len(text) >= 2 * PAGE_TOP_CHARS):
        top = context[: min(PAGE_TOP_CHARS, chars // 4)].rpartition("\n")[0]
    tables = tables_of(context)
    header = header_above(tables, start) or header_above(tables, start + len(text) - 1)
    groups = [top] if header in top else [top, header]
    while len(_with_gaps(groups)) > chars // 2:
        del groups[0]
    room = chars - len(_with_gaps(groups))

    if len(text) > room:
        first, last = _best_window(text, query, room)
        above = text.count("\n", 0, first)
        text, start = text[first:last], start + first
        lines = passage.lines and (passage.lines[0] + above, passage.lines[0] + above + text.count("\n"))
        offset = passage.start
        passage = replace(passage, text=text, context=context, start=offset + first, end=offset + last, lines=lines)
    first, last = widened(context, start, start + len(text), room - len(text))
    for table in tables:
        if table.header_end <= first <= table.end < start:  # The rows of an earlier table need its header too.
            line_break = context.find("\n", first + len(_with_gaps([table.header])), table.end)
            first = table.end + 1 if line_break < 0 else line_break + 1
            if line_break >= 0:
                groups.append(table.header)
    return _narrowed(passage, first, last, _with_gaps([group for group in groups if context.find(group) < first]))


def _with_gaps(groups: list[str]) -> str:
    return "".join(f"{lines}\n{GAP}\n" for lines in groups if lines)


def _narrowed(passage: Passage, first: int, last: int, head: str = "") -> Passage:
    """A copy with only this part of its context, after any `head` of earlier lines."""
    context = passage.context or passage.text
    before, after = passage.cut or (False, False)
    cut = (before or (first > 0 and not head), after or last < len(context))
    return replace(passage, context=head + context[first:last], cut=cut)


def _fair_share(lengths: Sequence[int], room: int) -> int:
    """The length to which the longest texts must be cut, for all of them to fit the room."""
    for count, length in enumerate(sorted(lengths)):
        share = room // (len(lengths) - count)
        if length > share:
            return share
        room -= length
    return max(lengths, default=0)


def _best_window(text: str, query: str, chars: int) -> tuple[int, int]:
    """The span of at most `chars` that holds most of the query's words, or else the text's beginning."""
    from nanochain.search.keywords import language_of, terms_of  # Agents use passages without loading NumPy.

    language = language_of(text)
    wanted = set(terms_of(query, language))
    matches = []
    for word in _WORD.finditer(text if wanted else ""):
        terms = wanted.intersection(terms_of(word[0], language))
        if terms:
            matches.append((word.start(), word.end(), terms))

    ends = [end for _, end, _ in matches]
    spans = [(0, 0, 0, 0)]  # The most words, then the shortest, then the first.
    for number, (start, _, _) in enumerate(matches):
        inside = matches[number : max(bisect_right(ends, start + chars), number + 1)]
        end = min(inside[-1][1], start + chars)
        spans.append((-len(set().union(*(terms for _, _, terms in inside))), end - start, start, end))
    _, length, start, end = min(spans)
    return widened(text, start, end, chars - length)


def widened(text: str, start: int, end: int, spare: int) -> tuple[int, int]:
    """Widen a span by up to `spare` characters, to whole lines or else whole words. Most go after it."""
    chars = end - start + spare
    first = max(0, min(start - spare // 3, len(text) - chars))
    last = min(first + chars, len(text))
    if first > 0:
        breaks = [text.find(mark, first - 1, start) for mark in "\n "]
        first = next((position + 1 for position in breaks if position >= 0), first)
    if last < len(text):
        breaks = [text.rfind(mark, end, last + 1) for mark in "\n "]
        last = next((position for position in breaks if position >= 0), last)
    return first, last
