"""Ranked hits to what the caller gets: passages with their text and context, in a reranker's order if there is one."""

from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy

import numpy as np

from nanochain.errors import ModelError
from nanochain.search.passage import Passage, Passages
from nanochain.search.ranking import Hit
from nanochain.search.stores import ReplacedError
from nanochain.search.stores.base import PassageRange, Record, Store, StoredPassage

PAGE_CONTEXT_CHARS = 6000
PLAIN_CONTEXT_CHARS = 2000
CONTEXT_PASSAGES = 16  # on each side, at the default chunk size

Reranker = Callable[[str, list[str]], Iterable[float]]


def read_passages(store: Store, hits: Sequence[Hit], k: int, reach: int) -> Passages:
    """The first `k` hits that are not blank, each with a context of up to `reach` passages on either side."""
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
                passages.append(_passage(record, [centre], _context(nearby, centre), hit.score))
    return passages


def read_documents(store: Store, hits: Sequence[Hit]) -> list[str]:
    """The whole text of each hit's document."""
    documents = _read_all(store, hits, [PassageRange(hit.revision) for hit in hits])
    return [_joined(passages) for passages in documents]


def read_page(store: Store, record: Record, page: int) -> Passage:
    """One page of a document, or one part of a document that has no pages."""
    terms = store.terms([record.revision]).get(record.revision)
    if terms is None:
        raise ReplacedError(record.id)
    numbers = np.flatnonzero(terms.pages == page).tolist()
    if not numbers:  # A page without text.
        return Passage("", record.source, page, metadata=deepcopy(record.metadata), id=record.id)
    [passages] = store.read([PassageRange(record.revision, numbers[0], numbers[-1])])
    if not passages:
        raise ReplacedError(record.id)
    return _passage(record, passages, passages, 1.0)


def rerank(store: Store, reranker: Reranker, query: str, hits: Sequence[Hit]) -> list[Hit]:
    """The hits that are not blank, in the reranker's order and with its scores."""
    found = _read_all(store, hits, [PassageRange(hit.revision, hit.number, hit.number) for hit in hits])
    texts = {hit: passage.text.strip() for hit, [passage] in zip(hits, found, strict=True) if passage.text.strip()}
    if not texts:
        return []
    scores = _checked_scores(reranker(query, list(texts.values())), len(texts))
    order = np.argsort(-scores, kind="stable").tolist()
    if scores.min() < 0 or scores.max() > 1:
        scores = (1 + np.tanh(scores / 2)) / 2  # The logistic function, as for a cross-encoder's logits.
    kept = list(texts)
    return [kept[position]._replace(score=float(scores[position])) for position in order]


def _read_all(store: Store, hits: Sequence[Hit], ranges: Sequence[PassageRange]) -> list[list[StoredPassage]]:
    found = store.read(ranges)
    for hit, passages in zip(hits, found, strict=True):
        if not passages:
            raise ReplacedError(hit.id)
    return found


def _checked_scores(result: Iterable[float], count: int) -> np.ndarray:
    problem = f"The reranker must return one number for each of the {count} texts, in their order."
    try:
        scores = np.array(list(result), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ModelError(problem) from error
    if scores.size != count or np.isnan(scores).any():
        raise ModelError(problem)
    return scores.reshape(count)


def _passage(record: Record, own: Sequence[StoredPassage], context: Sequence[StoredPassage], score: float) -> Passage:
    whole = _joined(own)
    text = whole.strip()
    start = own[0].start + whole.find(text)
    metadata = deepcopy(record.metadata)
    context_text = _joined(context).strip()
    return Passage(text, record.source, own[0].page, start, start + len(text), score, metadata, context_text, record.id)


def _context(nearby: Sequence[StoredPassage], centre: StoredPassage) -> list[StoredPassage]:
    """The passage with its neighbours: its page if it has one of ordinary length, or else the text nearby."""
    room = PLAIN_CONTEXT_CHARS
    if centre.page:
        room = PAGE_CONTEXT_CHARS
    same_page = [passage for passage in nearby if passage.page == centre.page]
    chosen: list[StoredPassage] = []
    for passage in sorted(same_page, key=lambda passage: abs(passage.number - centre.number)):
        room -= len(passage.text)
        if chosen and room < 0:
            break
        chosen.append(passage)
    return sorted(chosen)


def _joined(passages: Sequence[StoredPassage]) -> str:
    return "".join(passage.text for passage in passages)
