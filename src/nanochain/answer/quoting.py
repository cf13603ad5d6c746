"""An answer with no chat model: the sentences that fit the question best, word for word."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from nanochain.answer.evidence import Lead
from nanochain.search.index import vectorIndex
from nanochain.search.keywords import terms_of
from nanochain.search.passage import Passage

QUOTES = 3
PASSAGES_READ = 8  # of each search
WEAKEST_QUOTE = 0.12  # Unrelated texts score about 0.05.
SHARE_OF_BEST = 0.8

_SENTENCE_END = re.compile(
    r"(?<=[.!?])(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St|No|vs)\.)(?<!\b(?:Inc|Ltd|Mrs)\.)\s+(?=[^\sa-z])"
    r"|(?<=[。！？])"
)
_FIGURE = r"[$€£¥]?\s*\(?-?\d[\d,.]*\s*\)?\s*%?\)?"
_ROW = re.compile(rf"[\s|](?>{_FIGURE})[\s|]*+(?>{_FIGURE})[\s|]*$")
_YEARS = re.compile(r"\b(?:19|20)\d\d\b.*\b(?:19|20)\d\d\b")
_UNIT = re.compile(r"\bin (?:thousands|millions|billions)\b", re.IGNORECASE)
_WANTS_FIGURE = re.compile(r"\b(how (many|much|long|old|often)|when|what (year|time|date))\b", re.IGNORECASE)
_HAS_FIGURE = re.compile(r"\d|\b(one|two|three|four|five|six|seven|eight|nine|ten|twelve)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Quote:
    text: str
    passage: Passage
    score: float


def best_quotes(index: vectorIndex, leads: Sequence[Lead]) -> list[Quote]:
    """The best quote for each subject of a comparison, or else the best few."""
    named = [lead for lead in leads if lead.subject and lead.passages]
    if len(named) > 1:
        return [quote for lead in named for quote in _quotes(index, lead)[:1]]
    quotes = next(filter(None, (_quotes(index, lead) for lead in leads)), [])
    return [quote for quote in quotes[:QUOTES] if quote.score >= SHARE_OF_BEST * quotes[0].score]


def _quotes(index: vectorIndex, lead: Lead) -> list[Quote]:
    homes: dict[str, Passage] = {}
    for passage in sorted(lead.passages[:PASSAGES_READ], key=lambda passage: -passage.score):
        for sentence in _sentences(passage):
            homes.setdefault(sentence, passage)
    with vectorIndex(embedder=index.embedder, keyword_weight=index.keyword_weight) as sentences:
        texts = dict(zip(sentences.add_documents(list(homes)), homes, strict=True))
        ranked = [(texts[id], score) for id, score in sentences.rank_documents(lead.query, len(texts))]
    asked = set(terms_of(lead.query))
    wants_figure = _WANTS_FIGURE.search(lead.query)
    quotes = []
    for text, score in ranked:
        if (score := (score + homes[text].score) / 2) < WEAKEST_QUOTE:
            continue
        # A heading or a question matches well and tells nothing.
        news = set(terms_of(text)) - asked
        has_figure = any(_HAS_FIGURE.match(term) for term in news)
        if text.endswith(("?", "？", ":")) or (len(news) < 3 and not has_figure):
            score /= 2
        elif wants_figure and not has_figure:
            score *= SHARE_OF_BEST
        quotes.append(Quote(text, homes[text], score))
    return sorted(quotes, key=lambda quote: -quote.score)


def _sentences(passage: Passage) -> Iterator[str]:
    """Each sentence, and each table row with its table's unit and years."""
    above = passage.context[: max(passage.context.find(passage.text), 0)].splitlines()
    for block in _blocks(passage.text, max(map(len, passage.context.splitlines()), default=0)):
        if _is_row(block):
            yield " … ".join([*_column_headings(above), block])
        elif not block.startswith("#") or block == passage.text:
            yield from filter(None, _SENTENCE_END.split(block))
        above.append(block)


def _blocks(text: str, widest: int) -> Iterator[str]:
    """The lines, with those that were only wrapped joined up again."""
    block: list[str] = []
    for line, following in pairwise([*map(str.strip, text.splitlines()), ""]):
        block += line.split()
        full = len(line) > 0.7 * widest and not _is_row(line) and not _is_row(following)
        wrapped = following[:1].islower() or (full and following[:1] not in "#-*•|")
        if block and (not wrapped or "|" in line):
            yield " ".join(block)
            block = []


def _is_row(line: str) -> bool:
    return not line.endswith((".", ",")) and _ROW.search(line[-60:]) is not None


def _column_headings(above: list[str]) -> list[str]:
    """The nearest short lines above a row that give a unit and a year for each column."""
    lines = [" ".join(line.split()) for line in reversed(above) if len(line) < 120]
    lines = [line for line in lines if not line.endswith(".")]
    found = (next(filter(pattern.search, lines), "") for pattern in (_UNIT, _YEARS))
    return list(filter(None, dict.fromkeys(found)))
