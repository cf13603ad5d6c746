"""An answer with no chat model: the sentences that fit the question best, word for word, or none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nanochain.answer.quotable import Sentence, sentences_of
from nanochain.models.embedder import as_embedder
from nanochain.search.index import vectorIndex
from nanochain.search.keywords import is_code, terms_of
from nanochain.search.languages import language_of
from nanochain.search.passage import Passage, Passages
from nanochain.search.writing import name_of

QUOTES = 3
PASSAGES_READ = 8
WEAKEST_QUOTE = 0.43
SHARE_OF_BEST = 0.85
HEADING_FACTOR = 0.6
HEADING_TERMS = 6
COSINE_WEIGHT = 1.0
SMALL_INDEX = 0.0


@dataclass(frozen=True)
class Quote:
    """A sentence or table row, where it is from, and how well it fits the question, from 0 to 1."""

    text: str
    passage: Passage
    score: float


def best_quotes(index: vectorIndex, question: str, passages: Passages) -> list[Quote]:
    """The best quote from each file of a comparison, or else the best few. The list is empty if none is good."""
    if len(passages.files) > 1:
        quotes = [quote for quote in closest_in_each_file(index, question, passages) if quote.score >= WEAKEST_QUOTE]
        if len(quotes) > 1:
            return quotes

    quotes = _scored(index, question, passages[:PASSAGES_READ])
    if not quotes or quotes[0].score < WEAKEST_QUOTE:
        return []
    if index.reranker is not None:  # Its order of the passages is final.
        quotes = [quote for quote in quotes if quote.score >= WEAKEST_QUOTE]
        return sorted(quotes, key=lambda quote: passages.index(quote.passage))[:QUOTES]
    return [quote for quote in quotes[:QUOTES] if quote.score >= SHARE_OF_BEST * quotes[0].score]


def closest_in_each_file(index: vectorIndex, question: str, passages: Passages) -> list[Quote]:
    """For each file of a comparison, the sentence that best fits what is being compared."""
    groups = [[each for each in passages if each.source == source][:PASSAGES_READ] for source in passages.files]
    groups = [group for group in groups if group]
    topic = _without_names(question, groups)
    return [quote for group in groups for quote in _scored(index, topic, group)[:1]]


def _without_names(question: str, groups: Sequence[Sequence[Passage]]) -> str:
    """Leave out the words that only one file has. They say which file is meant, and not which sentence."""
    language = language_of(question)
    vocabularies = [set().union(*(page_terms(passage, language) for passage in group)) for group in groups]
    kept = []
    for word in question.split():
        terms = set(terms_of(word, language))
        if sum(bool(terms & vocabulary) for vocabulary in vocabularies) != 1:
            kept.append(word)
    return " ".join(kept) or question


def page_terms(passage: Passage, language: str) -> set[str]:
    """The terms of a passage's context and of its file's name."""
    return set(terms_of(f"{name_of(passage.source)}\n{passage.context or passage.text}", language))


def _scored(index: vectorIndex, question: str, passages: Sequence[Passage]) -> list[Quote]:
    """Every sentence of the passages, best first.

    The score is a weighted mean of three things: the share of the question's rare words that the sentence holds,
    the share that its page holds, and its cosine with the question.
    """
    homes: dict[tuple[str, Sentence], Passage] = {}
    for passage in passages:
        for sentence in sentences_of(passage):
            homes.setdefault((passage.source, sentence), passage)
    if not homes:
        return []

    language = language_of(passages[0].context or passages[0].text)
    rarity = index.term_rarity(question, language)
    on_page = {id(passage): _share_held(rarity, page_terms(passage, language)) for passage in passages}
    gists = [sentence.label or sentence.text for _, sentence in homes]
    cosines = index.embed_passages(gists) @ index.embed_query(question)
    cosine_weight = 2 * COSINE_WEIGHT * as_embedder(index.embedder).familiarity(question)

    quotes = []
    for ((source, sentence), passage), cosine in zip(homes.items(), cosines.tolist(), strict=True):
        terms = set(terms_of(sentence.text, language))
        in_sentence = _share_held(rarity, terms.union(terms_of(name_of(source), language)))
        score = (in_sentence + on_page[id(passage)] + cosine_weight * cosine) / (2 + cosine_weight)
        if _tells_little(sentence, terms - set(rarity)):
            score *= HEADING_FACTOR
        quotes.append(Quote(sentence.text, passage, score))

    # Beside the row for order 1002, those for other orders are no answer, however alike they read.
    codes = {term for term in rarity if is_code(term)}
    with_code = [quote for quote in quotes if codes.intersection(terms_of(quote.text, language))]
    return sorted(with_code or quotes, key=lambda quote: -quote.score)


def _share_held(rarity: Mapping[str, float], terms: set[str]) -> float:
    """The share of the question's words that are among the terms, where a rarer word counts for more."""
    held = sum(weight for term, weight in rarity.items() if term in terms)
    return held / (sum(rarity.values()) or 1)


def _tells_little(sentence: Sentence, new_terms: set[str]) -> bool:
    """A heading matches a question well, and does not answer it."""
    if not new_terms:
        return True
    if sentence.label or any(term[0].isdigit() for term in new_terms):
        return False
    is_fragment = len(new_terms) < HEADING_TERMS and sentence.text[-1].isalnum() and "|" not in sentence.text
    return is_fragment or sentence.text.startswith("#")
