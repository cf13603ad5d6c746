"""Stored text to what the caller gets: passages with their context and their place, in a reranker's order if any."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from itertools import accumulate

import numpy as np

from nanochain.errors import ModelError
from nanochain.loading.formats import READERS, file_type, is_source_code, is_table, is_workbook
from nanochain.search.folders import original_of
from nanochain.search.indexing import page_numbers
from nanochain.search.outline import Heading, Table, header_above, heading_at, headings_of, sheets_of, tables_of
from nanochain.search.passage import GAP, Passage, Passages
from nanochain.search.ranking import Hit
from nanochain.search.stores import ReplacedError
from nanochain.search.stores.base import PassageRange, Record, Store, StoredPassage

PAGE_CONTEXT_CHARS = 6000
PLAIN_CONTEXT_CHARS = 2000
CONTEXT_PASSAGES = 16  # on each side, at the default chunk size
RUN_ON_CHARS = 250
CACHED_LAYOUTS = 2048

_FOOTER = re.compile(r"\s*\n(?=.*\d).{1,40}\Z")

Reranker = Callable[[str, list[str]], Iterable[float]]


class Layout:
    """Where the lines, parts, headings, sheets and tables of a document without pages begin.

    Args:
        record: The document's record.
        passages: All its passages.
    """

    def __init__(self, record: Record, passages: Sequence[StoredPassage]) -> None:
        self.parts = page_numbers(passages)
        self.first_lines: list[int] = []
        self.headings: list[Heading] = []
        self.sheets: list[Heading] = []
        self.tables: list[Table] = []
        if READERS.get(file_type(record.source)) == "plain":
            self.first_lines = list(accumulate((passage.text.count("\n") for passage in passages), initial=1))
        if is_workbook(record.source):
            self.sheets = sheets_of(joined(passages))
        elif not is_table(record.source) and not is_source_code(record.source):
            text = joined(passages)
            self.headings, self.tables = headings_of(text), tables_of(text)


Layouts = dict[tuple[str, int], Layout]  # Those of long documents that were read lately, by revision and size


def _layout_of(store: Store, layouts: Layouts, record: Record, at_hand: Sequence[StoredPassage]) -> Layout | None:
    """The layout of a document, some of whose passages are at hand. None if it has pages."""
    if record.paged:
        return None
    if len(at_hand) == record.passages:
        return Layout(record, at_hand)
    key = record.revision, record.passages  # A document that is stored again may have been cut differently.
    layout = layouts.get(key)
    if layout is None:
        [passages] = store.read([PassageRange(record.revision)])
        if len(passages) != record.passages:
            raise ReplacedError(record.id)
        if len(layouts) >= CACHED_LAYOUTS:
            layouts.clear()
        layout = layouts[key] = Layout(record, passages)
    return layout


def read_hits(
    store: Store, layouts: Layouts, hits: Sequence[Hit], k: int, reach: int, finish_sentences: bool = False
) -> Passages:
    """The first `k` hits that are not blank, each with a context of up to `reach` passages on either side.

    With `finish_sentences`, a passage that its page's end cuts short takes in the first words of the next page.
    """
    passages = Passages()
    while hits and len(passages) < k:
        wanted = k - len(passages)
        batch, hits = hits[:wanted], hits[wanted:]
        records = store.records(list({hit.id for hit in batch}))
        ranges = [PassageRange(hit.revision, hit.number - reach, hit.number + reach) for hit in batch]
        for hit, nearby in zip(batch, store.read(ranges), strict=True):
            record = records.get(hit.id)
            if not nearby or nearby[-1].number < hit.number or record is None or record.revision != hit.revision:
                raise ReplacedError(hit.id)
            centre = nearby[hit.number - nearby[0].number]
            if centre.text.strip():
                passage = _in_context(record, _layout_of(store, layouts, record, nearby), nearby, centre)
                if finish_sentences:
                    _finish_sentence(passage, nearby[hit.number - nearby[0].number :])
                passage.score = hit.score
                passages.append(passage)
    return passages


def read_page(store: Store, record: Record, page: int, layouts: Layouts) -> Passage:
    """One page of a document, or one part of a document that has no pages."""
    terms = store.terms([record.revision]).get(record.revision)
    if terms is None:
        raise ReplacedError(record.id)
    numbers = np.flatnonzero(terms.pages == page).tolist()
    if not numbers:  # A page without text.
        metadata = deepcopy(record.metadata)
        return Passage("", record.source, page, metadata=metadata, id=record.id, original=original_of(record))
    [own] = store.read([PassageRange(record.revision, numbers[0], numbers[-1])])
    if not own:
        raise ReplacedError(record.id)
    layout = _layout_of(store, layouts, record, own)
    passage = passage_at(record, layout, own, own[0].start, own[-1].start + len(own[-1].text))
    _set_context(passage, record, layout, own, own)
    passage.score = 1.0
    return passage


def passage_at(record: Record, layout: Layout | None, own: Sequence[StoredPassage], start: int, end: int) -> Passage:
    """The text between two offsets, which lies within the `own` passages, with its place and no further context."""
    whole, offset = joined(own), own[0].start
    text = whole[start - offset : end - offset].lstrip()
    start, text = end - len(text), text.rstrip()
    passage = Passage(text, record.source, own[0].page, start, start + len(text), 0.0, deepcopy(record.metadata), text)
    passage.id, passage.original = record.id, original_of(record)
    if layout is None:
        return passage
    passage.heading = heading_at(layout.headings, start)
    passage.sheet = heading_at(layout.sheets, start)
    if record.pages > 1:
        passage.part = layout.parts[own[0].number]
    if layout.first_lines:
        first = layout.first_lines[own[0].number] + whole.count("\n", 0, start - offset)
        passage.lines = (first, first + text.count("\n"))
    return passage


def texts_of(store: Store, hits: Sequence[Hit], whole: bool) -> list[str]:
    """The text of each hit, or of its whole document."""
    own_ranges = [PassageRange(hit.revision, hit.number, hit.number) for hit in hits]
    found = store.read([PassageRange(hit.revision) for hit in hits] if whole else own_ranges)
    for hit, passages in zip(hits, found, strict=True):
        if not passages:
            raise ReplacedError(hit.id)
    return list(map(joined, found))


def rerank(store: Store, reranker: Reranker, query: str, hits: Sequence[Hit]) -> list[Hit]:
    """The hits that are not blank, in the reranker's order and with its scores."""
    stripped = map(str.strip, texts_of(store, hits, whole=False))
    texts = {hit: text for hit, text in zip(hits, stripped, strict=True) if text}
    if not texts:
        return []
    result = reranker(query, list(texts.values()))
    try:
        scores = np.array(list(result), dtype=np.float64).reshape(len(texts)).clip(-1e300, 1e300)  # -inf is a score.
        np.asarray_chkfinite(scores)
    except (TypeError, ValueError) as error:
        raise ModelError(f"The reranker must return one number for each of the {len(texts)} texts.") from error
    order = np.argsort(-scores, kind="stable").tolist()
    if scores.min() < 0 or scores.max() > 1:
        scores = (1 + np.tanh(scores / 2)) / 2  # The logistic function, as for a cross-encoder's logits.
    kept = list(texts)
    return [kept[position]._replace(score=float(scores[position])) for position in order]


def joined(passages: Sequence[StoredPassage]) -> str:
    """The text of passages that follow one another."""
    return "".join(passage.text for passage in passages)


def page_finder(passages: Sequence[StoredPassage]) -> Callable[[int], int]:
    """A function that gives the page, or else the part, of an offset in the document that has these passages."""
    starts, numbers = [passage.start for passage in passages], page_numbers(passages)
    return lambda offset: numbers[bisect_right(starts, offset) - 1]


def _in_context(record: Record, layout: Layout | None, nearby: list[StoredPassage], centre: StoredPassage) -> Passage:
    """The passage with its neighbours: its page if it has one of ordinary length, or else the text nearby."""
    passage = passage_at(record, layout, [centre], centre.start, centre.start + len(centre.text))
    section = [each for each in nearby if each.page == centre.page]
    if layout and layout.sheets:
        section = [each for each in nearby if heading_at(layout.sheets, each.start) == passage.sheet] or [centre]

    room = PAGE_CONTEXT_CHARS if centre.page else PLAIN_CONTEXT_CHARS
    chosen: list[StoredPassage] = []
    for each in sorted(section, key=lambda each: abs(each.number - centre.number)):
        room -= len(each.text)
        if chosen and room < 0:
            break
        chosen.append(each)
    _set_context(passage, record, layout, section, sorted(chosen))
    return passage


def _set_context(
    passage: Passage, record: Record, layout: Layout | None, section: list[StoredPassage], chosen: list[StoredPassage]
) -> None:
    """Make the chosen passages of a page or sheet the context. If they begin inside a table, its header goes first."""
    context = joined(chosen).strip()
    before, after = chosen[0] != section[0], chosen[-1] != section[-1]
    has_more = chosen[-1].number < record.passages - 1
    header = ""
    if layout is None:
        after |= has_more and _is_unfinished(context)
        if before:
            header = header_above(tables_of(joined(section)), chosen[0].start - section[0].start)
    elif not layout.sheets:
        before, after = chosen[0].number > 0, has_more
        header = header_above(layout.tables, chosen[0].start)
    passage.context = f"{header}\n{GAP}\n{context}" if header else context
    passage.cut = (before, after)


def _finish_sentence(passage: Passage, onward: list[StoredPassage]) -> None:
    """`onward` is the stored passage and those after it."""
    if len(onward) > 1 and onward[1].page != onward[0].page and _is_unfinished(passage.text):
        rest = joined(onward[:2])[passage.end - onward[0].start :][:RUN_ON_CHARS].rstrip()
        passage.text += rest
        passage.context += rest
        passage.end += len(rest)


def _is_unfinished(page: str) -> bool:
    """Whether a page's last sentence runs on, past any short line with the page's number."""
    last = _FOOTER.sub("", page[-RUN_ON_CHARS:])[-1:]
    return last.islower() or last == ","
