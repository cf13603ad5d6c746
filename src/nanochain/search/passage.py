"""What a search returns, and how it is shown to a model and in a notebook."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, InitVar, asdict, dataclass, field, replace
from html import escape
from typing import Any, NamedTuple

from nanochain.errors import InputError
from nanochain.loading.formats import is_source_code
from nanochain.messages import Attachment
from nanochain.search.outline import header_above, headings_of, tables_of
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
        self.id = id
        self.original = original
        # JSON gives lists.
        self.lines = self.lines and (self.lines[0], self.lines[1])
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
        data = asdict(self)
        data["lines"] = self.lines and list(self.lines)
        data["cut"] = self.cut and list(self.cut)
        data["id"] = self.source if _SYNCED_ID.match(self.id) else self.id
        return data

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
        if self.page or position < 0:
            return cited

        # Lines can be counted only as far as the nearest gap.
        first = max(context.rfind(GAP, 0, position), 0)
        spans = [span for quote in cited.quotes if (span := _span_of(quote, context, position, first))]
        if not spans:
            return cited
        start, end = min(spans)[0], max(end for _, end in spans)
        if self.lines:
            above = context.count("\n", start, position)
            below = context.count("\n", position + len(self.text), end)
            cited.lines = (self.lines[0] - above, self.lines[1] + below)
        if not self.sheet and not is_source_code(self.source):
            headings = headings_of(context)
            before = [heading.text for heading in headings if heading.start <= start]
            if before:
                cited.heading = before[-1]
            elif headings and headings[0].start <= position:  # The quote is above the passage's own heading.
                cited.heading = None
        return cited

    def image(self) -> bytes:
        """Return the passage's page as a PNG, with the quotes highlighted.

        Raises:
            InputError: The file is not a PDF or an image, or its original has changed or cannot be reached.
        """
        from nanochain.readers.image import has_page_images, page_image

        if not self.page or not has_page_images(self.source):
            raise InputError(f"There is no picture of {self.place}. Only PDF files and images have pictures of pages.")
        if self.original is None:
            raise InputError(
                f"There is no original of {self.place} to draw. It must come from a search of a synced file."
            )
        return page_image(self.original.read(), self.original.name, self.page, quotes=self.quotes)

    def _repr_html_(self) -> str:
        context = self.context or self.text
        marked = sorted(filter(None, self.quotes or [self.text]), key=len, reverse=True)
        pieces = [context]
        if marked and marked != [context]:
            pieces = re.split(f"({'|'.join(map(re.escape, marked))})", context)
        body = "".join(f"<mark>{escape(piece)}</mark>" if n % 2 else escape(piece) for n, piece in enumerate(pieces))
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><b>{escape(self.place)}</b>'
            f'<blockquote style="white-space: pre-wrap; max-height: 20em; overflow: auto">{body}</blockquote></div>'
        )


class Totals(NamedTuple):
    """How much there was to search. A document without pages counts a page for each of its parts."""

    files: int
    pages: int
    is_exact: bool = True  # Otherwise there is more.


class Passages(list[Passage]):
    """Search results, best first.

    Args:
        passages: The results.
        limit: The most passages that a model is shown in full. The next few get a line each. None shows all.
        files: The sources that the query singles out, as "Acme and Zenith" does acme.pdf and zenith.pdf.
        query: What was looked for. Where there is little room, a model is shown the words that match it.
        summary: What a model is told before the passages.
        totals: If given, a model is told how much of the whole it is shown.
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
        totals: Totals | None = None,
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
        if shown is None:
            shown = []

        chosen, notes = self._choose(shown, max_chars)
        opening = [line for line in (self.summary, _coverage(chosen, self.totals)) if line]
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


def without_repeats(passages: Sequence[Passage]) -> Passages:
    """Leave out each passage that the context of an earlier one already shows."""
    kept = Passages()
    for passage in passages:
        if _number_showing(passage, kept) is None:
            kept.append(passage)
    return kept


def counted(number: int, noun: str, plural: str = "") -> str:
    """Such as "1 page" or "4,088 pages"."""
    if number == 1:
        return f"1 {noun}"
    return f"{number:,} {plural or noun + 's'}"


def _coverage(chosen: Sequence[Passage], totals: Totals | None) -> str:
    if totals is None or not chosen:
        return ""
    over = "" if totals.is_exact else "over "
    pages, files = len(set(map(_page_of, chosen))), len({passage.source for passage in chosen})
    return (
        f"Shown: {pages} of {over}{counted(totals.pages, 'page')}, "
        f"from {files} of {over}{counted(totals.files, 'file')}."
    )


def _label(passage: Passage) -> str:
    """The place, with the number that a model needs to read on in a file without pages."""
    label = passage.place[-PLACE_CHARS:]
    if passage.part:
        label += f" (page {passage.part})"
    return label


def _preview(passage: Passage, query: str) -> str:
    text = one_line(passage.text)
    start, end = _best_window(text, query, PREVIEW_CHARS)
    words = prompt_text(replace(passage, context=text[start:end], cut=None))
    return f"- {_label(passage)}: {words}"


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
    return _with_context(passage, context[start:end], start > 0, end < len(context))


def _shortened(passage: Passage, chars: int, query: str = "") -> Passage:
    """A copy whose context has at most so many characters."""
    context, text = passage.context or passage.text, passage.text
    if len(context) <= chars:
        return replace(passage, context=context)
    position = max(context.find(text), 0)
    if len(text) > chars:
        start, end = _best_window(text, query, chars)
        lines = passage.lines
        if lines:
            lines = (lines[0] + text.count("\n", 0, start), lines[0] + text.count("\n", 0, end))
        offset = passage.start
        passage = replace(passage, text=text[start:end], start=offset + start, end=offset + end, lines=lines)
        return _with_context(passage, passage.text, position + start > 0, position + end < len(context))
    head, start, end = _excerpt(context, position, position + len(text), chars, keep_top=bool(passage.page))
    return _with_context(passage, head + context[start:end], start > 0 and not head, end < len(context))


def _with_context(passage: Passage, context: str, cut_before: bool, cut_after: bool) -> Passage:
    before, after = passage.cut or (False, False)
    return replace(passage, context=context, cut=(before or cut_before, after or cut_after))


def _span_of(quote: str, context: str, *starts: int) -> tuple[int, int] | None:
    """Where the quote is, looking from each of the starts in turn."""
    for start in starts:
        found = context.find(quote, start)
        if found >= 0:
            return found, found + len(quote)
    return None


def _fair_share(lengths: Sequence[int], room: int) -> int:
    """The length to which the longest texts must be cut, for all of them to fit the room."""
    for count, length in enumerate(sorted(lengths)):
        share = room // (len(lengths) - count)
        if length > share:
            return share
        room -= length
    return max(lengths, default=0)


def _excerpt(text: str, start: int, end: int, chars: int, keep_top: bool) -> tuple[str, int, int]:
    """Widen a span to whole lines, and choose the earlier lines without which it cannot be understood.

    Args:
        text: A page, or the text around the span.
        start: Where the span starts.
        end: Where it ends. It is at most `chars` long.
        chars: The most characters in the result.
        keep_top: Whether the text's first lines matter, as those of a page do: they hold its title and units.

    Returns:
        The earlier lines, each group followed by a `GAP`, and the start and end of the wider span.
    """
    spare = chars - (end - start)
    first, last = _widened(text, start, end, spare)
    if not first:
        return "", first, last
    tables = tables_of(text)
    top = ""
    if keep_top and (spare >= 2 * PAGE_TOP_CHARS or "|" in text[start:end]):  # Prose needs the room more.
        top = text[: min(PAGE_TOP_CHARS, spare // 2)].rpartition("\n")[0]
    header = ""
    for _ in range(2):  # Making room for a header moves the first line, which may then be in another table.
        groups = [top] if header in top else [top, header]
        if len("".join(groups)) + 2 * (len(GAP) + 2) > spare:
            groups = [header] if len(header) + len(GAP) + 2 <= spare else []
        head = "".join(f"{group}\n{GAP}\n" for group in groups if group)
        first, last = _widened(text, start, end, spare - len(head))
        header, before = header_above(tables, first), header
        if header == before:
            return head, first, last
    # The span itself is in a table whose header is in view, or else in none.
    return f"{top}\n{GAP}\n" if head.startswith(top) and top else "", first, last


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
    best, span = (0, 0), (0, 0)
    for number, (start, _, _) in enumerate(matches):
        inside = matches[number : bisect_right(ends, start + chars)]
        if inside:
            end = inside[-1][1]
            merit = len(set().union(*(terms for _, _, terms in inside))), start - end
            if merit > best:
                best, span = merit, (start, end)

    # What a match says usually follows its words, so most of the spare room goes after them.
    start, end = span
    first = max(0, min(start - (chars - (end - start)) // 3, len(text) - chars))
    return at_breaks(text, first, start, end, first + chars, " ")


def _widened(text: str, start: int, end: int, spare: int) -> tuple[int, int]:
    """Spend the spare room on the text around a span, to whole lines if there is room."""
    chars = end - start + spare
    first = max(0, min(start - spare // 2, len(text) - chars))
    return at_breaks(text, first, start, end, first + chars, "\n ")


def at_breaks(text: str, first: int, start: int, end: int, last: int, breaks: str) -> tuple[int, int]:
    """Narrow `first:last` towards `start:end`, so that each edge is at the first kind of break that it can reach."""
    if first > 0:
        found = [text.find(mark, first - 1, start) for mark in breaks]
        first = next((position + 1 for position in found if position >= 0), first)
    if last < len(text):
        found = [text.rfind(mark, end, last + 1) for mark in breaks]
        last = next((position for position in found if position >= 0), last)
    return first, min(last, len(text))
