"""Finding the sources of an answer in which the model marked none, as small models often do."""

from collections.abc import Sequence

from nanochain.search.keywords import language_of, terms_of
from nanochain.search.passage import Passage

SUPPORTED_SHARE = 0.4  # of the answer's new words
DECLINING_WORDS = "documents passages"  # The instructions ask for these when the answer is not there.


def likely_sources(text: str, question: str, shown: Sequence[Passage]) -> list[Passage]:
    """The fewest passages that hold what the answer adds to the question: its figures, or else its words.

    If no passage does, as for a bare "Yes", it may rest on any of them. An answer that declines rests on none.
    """
    if not shown:
        return []
    language = language_of(shown[0].context)
    added = set(terms_of(text, language)) - set(terms_of(question, language))
    held = [added & set(terms_of(passage.context, language)) for passage in shown]
    supported = set().union(*held)
    figures = {term for term in supported if term[0].isdigit()}
    if not figures and len(supported) <= SUPPORTED_SHARE * len(added):
        if added.intersection(terms_of(DECLINING_WORDS, language)):
            return []
        return list(shown)

    unexplained = figures or supported
    chosen: list[Passage] = []
    while unexplained:
        best = max(range(len(shown)), key=lambda position: len(held[position] & unexplained))
        if chosen and not figures and len(held[best] & unexplained) < 2:  # One more word in common is chance.
            break
        chosen.append(shown[best])
        unexplained = unexplained - held[best]
    return chosen
