"""Making a follow-up question stand alone, in any language and with no call to a model.

The documents decide. A word of the earlier question is carried over if it occurs together with the new
question's words. After "What was Acme's net income?", the page that fits "And Zenith's?" has "net income" and not
"Acme". After a change of topic, the best page has none of the earlier words.
"""

from collections.abc import Sequence

from nanochain.answer.quoting import Quote, page_terms
from nanochain.search.filters import Where
from nanochain.search.index import vectorIndex
from nanochain.search.keywords import language_of, terms_of

EARLIER_QUESTIONS = 5
EARLIER_QUESTION_CHARS = 1000
PASSAGES_COMPARED = 10
NEARLY_AS_GOOD = 0.8


def resolve_follow_up(index: vectorIndex, question: str, earlier: Sequence[str], where: Where | None) -> str:
    """The question, after whichever words of the earlier questions still apply.

    Args:
        index: The documents.
        question: The new question.
        earlier: The questions before it, oldest first.
        where: The filter for every search.
    """
    questions = [text[:EARLIER_QUESTION_CHARS] for text in earlier[-EARLIER_QUESTIONS:]]
    resolved, *later = [*questions, question]
    for following in later:
        resolved = " ".join([*_words_that_apply(index, resolved, following, where), following])
    return resolved


def without_earlier_answer(quotes: list[Quote], question: str, earlier_answer: str) -> list[Quote]:
    """Drop the quotes that only answer the earlier question again, unless there are no others."""
    kept = []
    for quote in quotes:
        language = language_of(quote.passage.context)
        shared_terms = set(terms_of(question, language)) & set(terms_of(quote.text, language))
        if shared_terms or quote.text not in earlier_answer:
            kept.append(quote)
    return kept or quotes


def _words_that_apply(index: vectorIndex, earlier: str, question: str, where: Where | None) -> list[str]:
    passages = index.search(f"{earlier} {question}", PASSAGES_COMPARED, where=where)
    passages += index.search(question, PASSAGES_COMPARED, where=where)
    if not passages:
        return []
    language = language_of(passages[0].context)
    rarity = index.term_rarity(question, language)
    held = [page_terms(passage, language) for passage in passages]
    coverage = [sum(weight for term, weight in rarity.items() if term in terms) for terms in held]
    best = next(terms for terms, share in zip(held, coverage, strict=True) if share >= NEARLY_AS_GOOD * max(coverage))

    # "And in 2023?" takes the place of 2022, although one table has both.
    replaced_lengths = {len(term) for term in rarity if term.isdigit()}
    words = []
    for word in earlier.split():
        terms = set(terms_of(word, language)) - set(rarity)
        if terms & best and not any(term.isdigit() and len(term) in replaced_lengths for term in terms):
            words.append(word)
    return words
