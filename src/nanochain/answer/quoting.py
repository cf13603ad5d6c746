"""An answer with no chat model: the sentences that fit the question best, word for word, or none."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from nanochain.agent.run import Run
from nanochain.models.embedder import as_embedder
from nanochain.search.index import vectorIndex
from nanochain.search.indexing import name_of
from nanochain.search.keywords import is_code, language_of, terms_of
from nanochain.search.passage import Passage, Passages, prompt_text
from nanochain.text.quotes import Sentence, quotable_sentences

NOTHING_FOUND = "Nothing in the documents matches the question."
HOW_TO_CONNECT = (
    "These are quotations, since no chat model is set. For a written answer, set OPENAI_API_KEY, or set "
    "OPENAI_BASE_URL to a local server."
)

QUOTES = 3
PASSAGES_READ = 8
PAGE_WEIGHT = 0.5
COSINE_WEIGHT = 3.0
CHANCE_COSINE = 0.13  # What a sentence has with a question on another subject.
WEAKEST_QUOTE = 0.38
SHARE_OF_BEST = 0.85
HEADING_FACTOR = 0.6
HEADING_TERMS = 6
_NUMBER = re.compile(r"\d+")


@dataclass
class Quote:
    """A sentence or table row, where it is from, and how well it fits the question, up to 1."""

    sentence: Sentence
    passage: Passage
    score: float = 0.0

    @property
    def pieces(self) -> list[str]:
        """A row's header and the row, or else the sentence, word for word."""
        return [each.text for each in (*self.sentence.header, self.sentence)]

    @property
    def text(self) -> str:
        """The pieces on one line."""
        return " … ".join(" ".join(piece.split()) for piece in self.pieces)


def quoted_answer(index: vectorIndex, question: str, passages: Passages, earlier_answer: str) -> Run:
    """An answer that is made of the best quotes from the results of a search."""
    quotes = best_quotes(index, passages.query, passages)
    if passages.query != question:  # It follows up on an earlier question, whose answer would come up again.
        asked = set(terms_of(question))
        fresh = [each for each in quotes if each.text not in earlier_answer or asked.intersection(terms_of(each.text))]
        quotes = fresh or quotes
    if not quotes:
        return Run(NOTHING_FOUND)

    cited: dict[tuple[str, int | None, str], list[Quote]] = {}
    lines = []
    for quote in quotes:
        key = (quote.passage.source, quote.passage.page, quote.passage.context)
        cited.setdefault(key, []).append(quote)
        text = prompt_text(replace(quote.passage, context=quote.text, cut=None))  # Its own [3] is no mark of ours.
        lines.append(f'"{text.removeprefix("> ")}" [{list(cited).index(key) + 1}]')
    citations = [
        group[0].passage.with_quotes(dict.fromkeys(piece for quote in group for piece in quote.pieces))
        for group in cited.values()
    ]
    return Run("\n\n".join([*lines, HOW_TO_CONNECT]), citations=citations, answer="\n\n".join(lines))


def best_quotes(index: vectorIndex, question: str, passages: Passages) -> list[Quote]:
    """The best quote from each file of a comparison, or else the best few. The list is empty if none is good."""
    if len(passages.files) > 1:
        language = language_of(question)
        names = set().union(*(_name_terms(source, language) for source in passages.files))
        quotes = []
        for source in passages.files:  # The others' names say nothing about this file's sentences.
            topic = _without_terms(question, names - _name_terms(source, language), language)
            quotes += _good_quotes(index, topic, [each for each in passages if each.source == source], [source])[:1]
        if len(quotes) > 1:
            return quotes

    quotes = _good_quotes(index, question, passages, passages.files)
    if not quotes:
        return []
    if index.reranker is not None:  # Its order of the passages is final.
        return sorted(quotes, key=lambda quote: passages.index(quote.passage))[:QUOTES]
    named = [quote for quote in quotes if quote.passage.source in passages.files]
    if named and named[0].score >= SHARE_OF_BEST * quotes[0].score:  # Another company's figure would pass for Acme's.
        quotes = named
    # Beside the row for order 1002, those for other orders are no answer, however alike they read.
    numbers = set(_NUMBER.findall(question)).intersection(_NUMBER.findall(quotes[0].text))
    quotes = [quote for quote in quotes if numbers.issubset(_NUMBER.findall(quote.text))]
    quotes = [quote for quote in quotes[:QUOTES] if quote.score >= SHARE_OF_BEST * quotes[0].score]
    return sorted(quotes, key=lambda quote: bool(quote.sentence.label) and not quote.sentence.header)  # Bare rows last


def _without_terms(question: str, terms: set[str], language: str) -> str:
    """The question without these terms' words, unless nothing would be left of it."""
    rest = " ".join(word for word in question.split() if terms.isdisjoint(terms_of(word, language)))
    return rest if terms_of(rest, language) else question


def page_terms(passage: Passage, language: str) -> set[str]:
    """The terms of a passage's context and of its file's name."""
    return _name_terms(passage.source, language).union(terms_of(passage.context or passage.text, language))


def _good_quotes(index: vectorIndex, question: str, passages: Sequence[Passage], named: list[str]) -> list[Quote]:
    """The sentences of the first few passages that may answer the question, best first.

    The score is a weighted mean of three things: the share of the question's rare words that the sentence holds,
    the share that its page holds, and its cosine with the question.
    """
    distinct: dict[tuple[str, str], Quote] = {}
    for passage in passages[:PASSAGES_READ]:
        for sentence in _sentences_of(passage):
            quote = Quote(sentence, passage)
            distinct.setdefault((passage.source, quote.text), quote)
    if not distinct:
        return []
    language = language_of(passages[0].context or passages[0].text)
    rarity = index.term_rarity(question, language)
    codes = set(filter(is_code, rarity))  # Only an exact match answers for a part number.
    quotes = list(distinct.values())
    quotes = [quote for quote in quotes if codes.intersection(terms_of(quote.text, language))] or quotes

    vectors = index.embed_passages([quote.sentence.label or quote.sentence.text for quote in quotes])
    # In the file acme.pdf, the row "Net income" answers for "Acme's net income in 2019".
    numbers = set(_NUMBER.findall(question))
    topics = {each: _without_terms(question, _name_terms(each, language) | numbers, language) for each in named}
    on_page = {id(passage): _share_held(rarity, page_terms(passage, language)) for passage in passages[:PASSAGES_READ]}
    cosine_weight = COSINE_WEIGHT * as_embedder(index.embedder).familiarity(question)
    for quote, vector in zip(quotes, vectors, strict=True):
        terms = set(terms_of(quote.text, language))
        overlap = _share_held(rarity, terms | _name_terms(quote.passage.source, language))
        overlap += PAGE_WEIGHT * on_page[id(quote.passage)]
        wordings = {question, topics.get(quote.passage.source, question)}
        cosine = fmean(float(vector @ index.embed_query(wording)) for wording in wordings)
        quote.score = (overlap + cosine_weight * (cosine - CHANCE_COSINE)) / (1 + PAGE_WEIGHT + cosine_weight)
        if _tells_little(quote.sentence, terms - set(rarity)):
            quote.score *= HEADING_FACTOR
        if codes & terms and "|" in quote.text:  # The row is the one that was asked for, in whatever language.
            quote.score = max(quote.score, WEAKEST_QUOTE)
    return sorted((quote for quote in quotes if quote.score >= WEAKEST_QUOTE), key=lambda quote: -quote.score)


def _sentences_of(passage: Passage) -> list[Sentence]:
    """The sentences that lie in the passage, made whole from its context if a cut went through one."""
    context = passage.context or passage.text
    start = max(context.find(passage.text), 0)
    end = start + len(passage.text)
    return [each for each in quotable_sentences(context) if each.end > start and each.start < end]


def _name_terms(source: str, language: str) -> set[str]:
    return set(terms_of(name_of(source), language))


def _share_held(rarity: Mapping[str, float], terms: set[str]) -> float:
    """The share of the question's words that are among the terms, where a rarer word counts for more."""
    return sum(weight for term, weight in rarity.items() if term in terms) / (sum(rarity.values()) or 1)


def _tells_little(sentence: Sentence, new_terms: set[str]) -> bool:
    """A heading matches a question well, and does not answer it."""
    if not new_terms:
        return True
    if sentence.label or any(term[0].isdigit() for term in new_terms):
        return False
    is_fragment = len(new_terms) < HEADING_TERMS and sentence.text[-1].isalnum() and "|" not in sentence.text
    return is_fragment or sentence.text.startswith("#")
