"""An answer with no chat model: the sentences that fit the question best, word for word."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from nanochain.answer.evidence import Lead
from nanochain.answer.sentences import Sentence, likeness, sentences_of
from nanochain.search.index import vectorIndex
from nanochain.search.keywords import terms_of
from nanochain.search.passage import Passage

QUOTES = 3
PASSAGES_READ = 8  # of each search
WEAKEST_QUOTE = 0.12  # Unrelated texts score about 0.05.
SHARE_OF_BEST = 0.8

_WANTS_FIGURE = re.compile(r"\b(how (many|much|long|old|often)|when|what (year|time|date))\b", re.IGNORECASE)
_ACROSS_FILES = re.compile(r"\b(compare|contrast|each|across|both)\b", re.IGNORECASE)
_FIGURE = re.compile(r"\d|(one|two|three|four|five|six|seven|eight|nine|ten|twelv)$")
_CODE = re.compile(r"\D*\d{3}")
_YEAR = re.compile(r"(19|20)\d\d$")


@dataclass(frozen=True)
class Quote:
    text: str
    passage: Passage
    score: float


def best_quotes(index: vectorIndex, question: str, leads: Sequence[Lead]) -> list[Quote]:
    """The best quote for each subject or file of a comparison, or else the best few."""
    named = [lead for lead in leads if lead.subject and lead.passages]
    if len(named) > 1:
        return [quote for lead in named for quote in _quotes(index, lead)[:1]]
    found = [_quotes(index, lead) for lead in leads]
    best = [quotes[0].score if quotes else 0.0 for quotes in found]
    quotes = found[0] if best[0] >= SHARE_OF_BEST * max(best) else found[best.index(max(best))]
    quotes = [quote for quote in quotes if quote.score >= SHARE_OF_BEST * quotes[0].score]
    best_of_file = {quote.passage.source: quote for quote in reversed(quotes)}
    if _ACROSS_FILES.search(question) and len(best_of_file) > 1:
        return [quote for quote in quotes if best_of_file[quote.passage.source] is quote]
    return quotes[:QUOTES]


def _quotes(index: vectorIndex, lead: Lead) -> list[Quote]:
    homes: dict[Sentence, Passage] = {}
    for passage in lead.passages[:PASSAGES_READ]:
        for sentence in sentences_of(passage):
            homes.setdefault(sentence, passage)
    with vectorIndex(embedder=index.embedder, keyword_weight=index.keyword_weight) as gists:
        ids = gists.add_documents([sentence.gist for sentence in homes])
        scores = dict(gists.rank_documents(lead.query, len(ids)))
    quotes = []
    for id, (sentence, passage) in zip(ids, homes.items(), strict=True):
        if (score := (scores.get(id, 0) + passage.score) / 2) >= WEAKEST_QUOTE:
            score += likeness(lead.query, sentence.gist) / 4
            score *= _usefulness(sentence, lead.query)
            quotes.append(Quote(sentence.text, passage, score))
    # Beside the row for order 1002, those for other orders are no answer, however alike they read.
    codes = {term for term in terms_of(lead.query) if _CODE.match(term) and not _YEAR.match(term)}
    quotes = [quote for quote in quotes if codes & set(terms_of(quote.text))] or quotes
    return sorted(quotes, key=lambda quote: -quote.score)


def _usefulness(sentence: Sentence, question: str) -> float:
    """A heading or a question matches well and tells nothing. A row tells less without its years."""
    if sentence.is_row:
        years = filter(_YEAR.match, terms_of(question))
        in_other_years = any(year not in sentence.text for year in years)
        return (1.0 if sentence.is_dated else SHARE_OF_BEST) * (SHARE_OF_BEST if in_other_years else 1.0)
    news = set(terms_of(sentence.text)) - set(terms_of(question))
    has_figure = any(_FIGURE.match(term) and not _YEAR.match(term) for term in news)
    is_fragment = len(news) < 6 and sentence.text[-1] not in '.!。"”' and " | " not in sentence.text
    is_heading = sentence.text.startswith("#") or is_fragment
    if not news or sentence.text.endswith(("?", "？", ":")) or (is_heading and not has_figure):
        return 0.5
    if has_figure or not (wants := _WANTS_FIGURE.search(question)):
        return 1.0
    return 0.6 if wants[2] in ("many", "much") else SHARE_OF_BEST  # "When" can be answered in words.
