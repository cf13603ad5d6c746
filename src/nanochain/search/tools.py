"""An index as tools for a model. The model chooses what to look for, and can never widen the filter.

Each tool says how much of the whole it shows, and how to get the rest.
"""

import inspect
import math
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import deepcopy
from datetime import datetime
from functools import partial
from typing import Any

from nanochain._core.batches import batches_by_weight
from nanochain._core.tool_definition import Context
from nanochain.errors import InputError, ToolError, checked_count
from nanochain.loading.file_warnings import listed
from nanochain.loading.formats import READERS, InputFile, file_type, is_table
from nanochain.messages import Attachment
from nanochain.search.filters import Where, parse_where
from nanochain.search.folders import original_of
from nanochain.search.index import vectorIndex, within
from nanochain.search.matching import Span, find_all
from nanochain.search.outline import HEADING_CHARS, common_words, header_above, outline_of, tables_of, telling_title
from nanochain.search.passage import GAP, Passage, Passages, counted, widened, without_repeats
from nanochain.search.results import CONTEXT_PASSAGES, Layout, joined, page_finder, passage_at
from nanochain.search.stores import PASSAGES_AT_ONCE, read_documents
from nanochain.search.stores.base import PassageRange, Record, StoredPassage
from nanochain.search.tables import QUERY_TABLES, find_in_rows, query_tables
from nanochain.text.cleaning import clean_text, one_line
from nanochain.text.document import MORE_ROWS
from nanochain.tools.tool import Tool

MAX_TOOL_PASSAGES = 20
RESULTS_PER_PASSAGE = 8  # Several results often lie on one page, and a model is shown each page once.
MAX_FILES_NAMED = 50
FILES_SUGGESTED = 5
FILES_COUNTED = 2000  # A search does not count further, so that it stays quick in a large index.
FILES_COMPARED = 30  # to tell what their openings have in common
OPENING_PASSAGES = 3

# How much one result holds
RESULT_CHARS = 15_000
LABEL_CHARS = 50  # A passage's label, without its file's name.
FILES_SEARCHED = 35
FILES_LISTED = 50
FILES_RANKED = 100  # A list puts so many in order of likelihood, and the rest in order of name.
COUNTS_CHARS = 6000
PAGES_NAMED = 10
CHARS_AROUND_MATCH = 100
MOST_SNIPPETS = 100
ROW_CHARS = 600
PICTURES = 6

ToolFilter = Where | Callable[[Any], Where] | None

_SCHEMAS = {
    **{name: {"type": "string"} for name in ("query", "text", "sql", "file")},
    **{name: {"type": "integer"} for name in ("page", "last_page")},
    **{name: {"type": "boolean"} for name in ("each_file", "regex")},
    "files": {"type": "array", "items": {"type": "string"}},
    "start": {"type": "integer", "minimum": 0},
    "region": {
        "anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "number"}}],
        "description": 'To zoom in: "top", "bottom-left" and so on, or [left, top, right, bottom] from 0 to 1.',
    },
}


class DocumentTools:
    """What each tool does, within one filter. A method's docstring goes to the model with every request."""

    def __init__(self, index: vectorIndex, where: Where | None, k: int) -> None:
        self._index, self._where, self._k = index, where, k

    def search(self, query: str) -> Passages:
        found = self._index.search(query, RESULTS_PER_PASSAGE * self._k, where=self._where)
        return Passages(without_repeats(found)[: self._k], query=query)

    def search_documents(
        self, query: str, files: list[str] | None = None, each_file: bool = False, start: int = 0
    ) -> Passages:
        """Search all or named files, in words that the page would use. each_file gives every file's best passage."""
        index, where = self._index, self._within(files)
        if each_file and query.strip():
            sources = list(dict.fromkeys(record.source for record in _records(index, where)))
            calls = math.ceil(len(sources) / FILES_SEARCHED) or 1  # Even shares leave each file the most room.
            page = sources[start : start + math.ceil(len(sources) / calls)]
            found = index._search_each(query, [within([source], where) for source in page])
            missing = set(page) - {passage.source for passage in found}
            summary = [
                f"The best passage of each of {counted(len(sources), 'file')}, even if none fits.",
                _progress(start, len(page), len(sources)),
                *(f"Nothing was found in {one_line(source)}." for source in sorted(missing)),
            ]
            return Passages(found, query=query, summary=" ".join(summary))
        if start:
            skipped = [record.source for record in index.list_documents(query, min(start, FILES_RANKED), where=where)]
            where = within(skipped, where, "$nin")
        passages = index.search(query, RESULTS_PER_PASSAGE * self._k, where=where)
        return Passages(passages, limit=self._k, query=query, totals=totals_of(index, where))

    def read_document(self, file: str, page: int, last_page: int | None = None) -> Passages:
        """Read a page of a file, or pages up to last_page. Pages count from 1."""
        record = self._file(file, page)
        last_page = min(max(last_page or page, page), record.pages)
        pages: list[Passage] = []
        room = RESULT_CHARS
        for number in range(page, last_page + 1):
            passage = self._index.read_page(record.source, number, where=self._where)
            room -= len(passage.context) + len(passage.source) + LABEL_CHARS
            if pages and room < 0:
                break
            pages.append(passage)
        end = page + len(pages) - 1
        summary = [f"{one_line(record.source)} has {counted(record.pages, 'page')}."]
        if end < last_page:
            summary.append(f"There is room for pages {page} to {end}. For more, use page={end + 1}.")
        summary += [f"Page {each.page} has no text." for each in pages if not each.text and each.page]
        return Passages([each for each in pages if each.text], summary=" ".join(summary))

    def list_documents(self, query: str = "", start: int = 0) -> str:
        """List and count all files, with titles and dates. A query puts the likeliest first."""
        records = _records(self._index, self._where)
        order = "in order of name"
        if query.strip():
            likeliest = self._index.list_documents(query, FILES_RANKED, where=self._where)
            places = {record.id: place for place, record in enumerate(likeliest)}
            records.sort(key=lambda record: places.get(record.id, FILES_RANKED))
            order = "the likeliest first, whether or not they fit the query"
        page = records[start : start + FILES_LISTED]
        lines = _fitting(describe_files(self._index, page, self._where), RESULT_CHARS)
        progress = _progress(start, len(lines), len(records))
        return "\n".join([f"{counted(len(records), 'file')} in all, {order}. {progress}", *lines])

    def find_text(self, text: str, files: list[str] | None = None, regex: bool = False, start: int = 0) -> Passages:
        """Count and show every occurrence of exact text, in any letter case, also inside words."""
        records = _records(self._index, self._within(files))
        counts: list[str] = []  # A line for each document with a match.
        notes: list[str] = []
        total = 0
        snippets: list[tuple[Passage, int]] = []  # Each with the number of matches that it shows.
        for (record, passages), spans in _occurrences(self._index, records, clean_text(text), regex):
            skipped = max(start - total, 0)
            has_room = len(snippets) < MOST_SNIPPETS
            count, pages = 0, ""
            if is_table(record.source) and MORE_ROWS in joined(passages):
                try:  # Its rows are not in the index.
                    count, rows = find_in_rows(record, text, regex, skipped + MOST_SNIPPETS)
                    snippets += [(row, 1) for row in rows[skipped:] if has_room]
                except ToolError as error:
                    notes.append(f"The rows of {one_line(record.source)} were not searched. {error}")
            if spans and not count:
                count, pages = len(spans), _pages_holding(record, passages, spans)
                if has_room and skipped < count:
                    snippets += _snippets(record, passages, spans[skipped:])
            if count:
                total += count
                counts.append(f"- {one_line(record.source)}: {count:,}{pages}")

        matches = counted(total, "match", "matches")
        lines = [f"{matches} in {counted(len(counts), 'file')}, of {len(records):,} searched."]
        if not start:
            lines += _fitting(counts, COUNTS_CHARS)
            if len(lines) <= len(counts):
                lines.append(f"- and {counted(len(counts) - len(lines) + 1, 'more file')}")
        lines += notes[:FILES_SUGGESTED]
        if not total:
            return Passages(summary=" ".join([*lines, "Words inside pictures may not have been read."]))
        sized = (each.context + each.place + " " * LABEL_CHARS for each, _ in snippets)
        shown = snippets[: len(_fitting(sized, RESULT_CHARS - len("\n".join(lines))))]
        lines.append(_progress(start, sum(count for _, count in shown), total))
        return Passages([passage for passage, _ in shown], query=text, summary="\n".join(lines))

    def outline_document(self, file: str, start: int = 0) -> str:
        """List a file's headings, captions, pictures and tables, with their pages."""
        record = self._file(file)
        entries, note = _pdf_headings(record) if READERS.get(file_type(record.source)) == "pdf" else ([], "")
        headings = {(page, text.lstrip("# ")) for page, text in entries}  # A numbered one also looks like a caption.
        for _, passages in read_documents(self._index._store, [record]):
            page_at = page_finder(passages)
            found = [(page_at(offset), text) for offset, text in outline_of(record.source, joined(passages))]
            entries += [entry for entry in found if entry not in headings]
        entries.sort(key=lambda entry: entry[0])
        lines = _fitting((f"page {page}: {one_line(text)}" for page, text in entries[start:]), RESULT_CHARS)
        totals = f"{counted(record.pages, 'page')}, and {len(entries):,} headings, captions, pictures and tables"
        progress = _progress(start, len(lines), len(entries))
        return "\n".join([f"{one_line(record.source)} has {totals}. {progress}{note}", *lines])

    def view_page(self, file: str, page: int, region: str | Sequence[float] | None = None) -> Passages:
        """Look at a page, to see a chart, a [Picture] or the layout."""
        from nanochain.readers.image import has_page_images, page_image

        record = self._file(file)
        name, original = one_line(record.source), original_of(record)
        if original is None or not _may_have_pictures(record):
            raise ToolError(f"There is no original of {name} with pictures. Use read_document for its text.")
        passage = Passage("", record.source, metadata=deepcopy(record.metadata), id=record.id)
        if record.paged:
            passage = self._index.read_page(self._file(file, page).source, page, where=self._where)
        passage.text = passage.text or "[Picture]"
        if has_page_images(record.source):
            drawn = Attachment(page_image(original.read(), record.source, page, region=region))
            return Passages([passage], summary=f"Page {page} of {name} is attached.", attachments=[drawn])

        pictures = original.run(partial(_pictures_of, page if record.paged else None))
        # Without slides, pictures cannot be placed on pages, so each "page" is the next few.
        first = 0 if record.paged else PICTURES * (max(page, 1) - 1)
        attached = []
        for picture in pictures[first : first + PICTURES]:
            with suppress(InputError):  # It is a drawing, or damaged.
                attached.append(Attachment(page_image(picture, "picture.png", region=region)))
        summary = f"{passage.place} has {counted(len(pictures), 'picture')}. Attached: {len(attached)}."
        summary += " The figures of a chart that is no picture are in the text: use read_document." * (not attached)
        if not record.paged and first + PICTURES < len(pictures):
            summary += f" For more, use page={page + 1}."
        return Passages([passage] if attached else [], summary=summary, attachments=attached)

    def query_tables(self, sql: str) -> Passages:
        return Passages([query_tables(_records(self._index, self._where), sql)])

    query_tables.__doc__ = QUERY_TABLES

    def _within(self, files: list[str] | None) -> Where | None:
        if not files:
            return self._where
        if len(files) > MAX_FILES_NAMED:
            raise ToolError(f"Name at most {MAX_FILES_NAMED} files, or none to search them all.")
        return within([self._file(name).source for name in files], self._where)

    def _file(self, name: str, page: int = 1) -> Record:
        record = find_file(self._index, name, self._where)
        if not 1 <= page <= record.pages:
            raise ToolError(f"{one_line(record.source)} has pages 1 to {record.pages}.")
        return record


def search_tool(index: vectorIndex, where: ToolFilter, k: int, name: str, description: str) -> Tool:
    """The tool that `vectorIndex.as_tool` returns."""
    query = {"type": "string", "description": "A question, or the words to look for."}
    return _tool(index, where, k, DocumentTools.search, name, description, {"query": query})


def document_tools(index: vectorIndex, where: ToolFilter, k: int, every: bool) -> list[Tool]:
    """The tools that `vectorIndex.as_tools` returns."""
    names = ["search_documents", "read_document", "list_documents", "find_text", "outline_document"]
    records = [] if every or callable(where) else index.list_documents("", FILES_COUNTED, where=where)
    may_meet_any = not 0 < len(records) < FILES_COUNTED
    if may_meet_any or any(record.root and _may_have_pictures(record) for record in records):
        names.append("view_page")
    if may_meet_any or any(record.mail or (record.root and is_table(record.source)) for record in records):
        names.append("query_tables")
    methods = [getattr(DocumentTools, name) for name in names]
    return [_tool(index, where, k, each, each.__name__, each.__doc__ or "", _SCHEMAS) for each in methods]


def _tool(
    index: vectorIndex, where: ToolFilter, k: int, method: Any, name: str, description: str, schemas: dict[str, Any]
) -> Tool:
    """Make a tool of a method of `DocumentTools`. `schemas` has the JSON Schema of each of its parameters."""
    if not 1 <= checked_count("k", k) <= MAX_TOOL_PASSAGES:
        raise InputError(f"A tool's result has room for 1 to {MAX_TOOL_PASSAGES} passages, not {k}.")
    _, *parameters = inspect.signature(method).parameters.values()
    properties = {each.name: schemas[each.name] for each in parameters}
    required = [each.name for each in parameters if each.default is each.empty]
    schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    fixed = None if callable(where) else deepcopy(where)
    parse_where(fixed)

    def with_fixed_filter(**arguments: Any) -> object:
        return method(DocumentTools(index, fixed, k), **arguments)

    def with_users_filter(context: Context[Any], **arguments: Any) -> object:
        assert callable(where)
        try:
            own = where(context)
            parse_where(own)
        except Exception as error:  # A model reads this, so it holds nothing from the context.
            raise ToolError(f"The where= function gave no valid filter ({type(error).__name__}).") from error
        if own is None:  # A forgotten `return` must not open every document.
            raise ToolError("The where= function returned None. Return a filter, or {} to allow every document.")
        return method(DocumentTools(index, own, k), **arguments)

    tool = Tool(name, description, with_users_filter if callable(where) else with_fixed_filter, schema, read_only=True)
    tool.gives_passages = True  # type: ignore[attr-defined]  # So an agent checks marks even in a turn with no search.
    return tool


# Files


def totals_of(index: vectorIndex, where: Where | None) -> tuple[str, str]:
    """How many pages and files pass the filter, in words. A document without pages counts a page for each part."""
    records = index.list_documents("", FILES_COUNTED + 1, where=where)
    over, records = "over " * (len(records) > FILES_COUNTED), records[:FILES_COUNTED]
    pages, files = sum(record.pages for record in records), len({record.source for record in records})
    return over + counted(pages, "page"), over + counted(files, "file")


def find_file(index: vectorIndex, name: str, where: Where | None) -> Record:
    """The file that a model means, which may leave out its folder or extension. One outside `where` does not exist."""
    exact = index.list_documents("", 1, where=within([name], where))
    if exact:
        return exact[0]
    likeliest = index.list_documents(name, 4 * FILES_SUGGESTED, where=where)
    pattern = re.compile(rf"(^|/){re.escape(name.strip())}(\.\w+)?$", re.IGNORECASE)
    matching = [record for record in likeliest if pattern.search(one_line(record.source))]
    if len({record.source for record in matching}) == 1:
        return matching[0]
    suggestions = describe_files(index, (matching or likeliest)[:FILES_SUGGESTED], where)
    raise ToolError("\n".join([f"No single file is named {one_line(name)[:200]!r}. The closest are:", *suggestions]))


def describe_files(index: vectorIndex, records: Sequence[Record], where: Where | None) -> list[str]:
    """A line for each file: its name, pages and date, and a title that sets it apart from others within `where`."""
    others = index.list_documents("", FILES_COMPARED, where=where)
    ranges = [PassageRange(record.revision, 0, OPENING_PASSAGES - 1) for record in [*records, *others]]
    openings = list(map(joined, index._store.read(ranges)))
    common = common_words(openings[len(records) :])
    lines = []
    for record, opening in zip(records, openings, strict=False):
        details = [f"{record.pages:,} pages"] if record.pages > 1 else []
        if record.mail:
            details.append(f"sent {(record.mail['date'] or 'undated')[:10]} by {record.mail['sender'][:HEADING_CHARS]}")
        elif record.modified is not None:
            details.append(f"saved {datetime.fromtimestamp(record.modified).astimezone():%Y-%m-%d}")
        line = f"- {record.source} ({', '.join(details)})" if details else f"- {record.source}"
        title = record.title if record.mail else telling_title(record.title, opening, common, HEADING_CHARS)
        lines.append(one_line(f"{line}: {title}" if title else line))
    return lines


def _records(index: vectorIndex, where: Where | None) -> list[Record]:
    """Every record within the filter, in an order that holds from one call to the next."""
    records = index._store.list_records(where=index._filter(where))
    return sorted(records, key=lambda record: (record.source, record.id))


# Paging


def _fitting(lines: Iterable[str], chars: int) -> list[str]:
    """The first lines that have room, and at least one."""
    return next(batches_by_weight(lines, lambda line: len(line) + 1, chars), [])


def _progress(start: int, shown: int, total: int) -> str:
    if shown == total:
        return "All are shown." if total else ""
    if not shown:
        return f"None is shown after the first {min(start, total):,}."
    progress = f"Shown: {start + 1:,} to {start + shown:,} of {total:,}."
    if start + shown < total:
        progress += f" For more, use start={start + shown}."
    return progress


# find_text


def _occurrences(
    index: vectorIndex, records: list[Record], text: str, is_regex: bool
) -> Iterator[tuple[tuple[Record, list[StoredPassage]], list[Span]]]:
    documents = read_documents(index._store, records)
    for batch in batches_by_weight(documents, lambda document: len(document[1]), PASSAGES_AT_ONCE):
        yield from zip(batch, find_all(text, [joined(passages) for _, passages in batch], is_regex), strict=True)


def _pages_holding(record: Record, passages: list[StoredPassage], spans: list[Span]) -> str:
    if record.pages == 1:
        return ""
    page_at = page_finder(passages)
    pages = list(dict.fromkeys(page_at(start) for start, _ in spans))
    return f", on {'page' if len(pages) == 1 else 'pages'} {listed(pages, PAGES_NAMED)}"


def _snippets(record: Record, passages: list[StoredPassage], spans: list[Span]) -> Iterator[tuple[Passage, int]]:
    """The text around the first matches, each piece with the number of matches that it shows."""
    text, starts = joined(passages), [passage.start for passage in passages]
    layout = None if record.paged else Layout(record, passages)
    done = 0
    for _ in range(MOST_SNIPPETS):
        if done == len(spans):
            return
        start, end = spans[done]
        number = bisect_right(starts, start) - 1
        # A snippet stays on its match's page, so that it is cited rightly.
        nearby = passages[max(number - CONTEXT_PASSAGES, 0) : number + 2]
        nearby = [each for each in nearby if each.page == passages[number].page]
        low, high = nearby[0].start, nearby[-1].start + len(nearby[-1].text)
        end = min(end, start + 2 * CHARS_AROUND_MATCH, high)
        first, last = (low + edge for edge in widened(text[low:high], start - low, end - low, 3 * CHARS_AROUND_MATCH))
        line_start, line_end = text.rfind("\n", low, start) + 1 or low, text.find("\n", end, high)
        line = text[line_start : high if line_end < 0 else line_end]
        if " | " in line and len(line) <= ROW_CHARS:  # A row is shown whole, under its header.
            first, last = line_start, line_start + len(line)
        passage = passage_at(record, layout, nearby[bisect_right(starts, first) - 1 - nearby[0].number :], first, last)
        header = header_above(tables_of(text[low:high]), first - low) if not is_table(record.source) else ""
        if header:  # The rows of a CSV file or a sheet carry their own headings.
            passage.context = f"{header}\n{GAP}\n{passage.text}"
        passage.cut = (first > 0 and not header, last < len(text))
        count = max(bisect_right(spans, last, done, key=lambda span: span[1]) - done, 1)
        done += count
        yield passage, count


# outline_document and view_page


def _pdf_headings(record: Record) -> tuple[list[tuple[int, str]], str]:
    """A PDF's headings are not marked in its text. Also gives a note, if the original cannot be read."""
    from nanochain.readers.pdf import read_headings

    original = original_of(record)
    try:
        headings = original.run(read_headings) if original else []
    except InputError as error:
        return [], f" Its headings are missing. {error}"
    return [(heading.page, f"{'#' * heading.level} {heading.text[:HEADING_CHARS]}") for heading in headings], ""


def _may_have_pictures(record: Record) -> bool:
    return READERS.get(file_type(record.source)) in ("pdf", "image", "office")


def _pictures_of(page: int | None, file: InputFile) -> list[bytes]:
    """The pictures that a slide or a whole Office file shows. This runs in a worker."""
    from nanochain.readers.office.pictures import pictures

    return pictures(file.data, file.name, page, file.options.hidden)
