"""Choosing the passages for a question, with a fair share for each file."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import zip_longest

from nanochain.answer.sentences import likeness, sentences_of
from nanochain.answer.subjects import Subject, interpret, without_names
from nanochain.search.filters import Where
from nanochain.search.index import vectorIndex
from nanochain.search.keywords import terms_of
from nanochain.search.passage import Passage

PASSAGES_CONSIDERED = 50  # in each search
REPEATED_SOURCE_FACTOR = 0.9


@dataclass(frozen=True)
class Lead:
    """One search, and what it found."""

    query: str
    passages: list[Passage]
    subject: Subject | None = None


def gather(index: vectorIndex, question: str, earlier: Sequence[str], k: int, where: Where | None) -> list[Lead]:
    """A search for each subject of the question, then those of the whole index, the likeliest first."""
    queries, subjects = interpret(question, earlier, cache(partial(index.mentions, where=where)))
    leads = []
    for subject in subjects:
        # Within its own files a name says nothing, and would favour passages that merely repeat it.
        names = [other for other in subjects if other.is_main or other != subject]
        bare = [rest if terms_of(rest := without_names(query, names)) else query for query in queries]
        own: Where = {"source": {"$in": sorted(subject.sources)}}
        found = [_search(index, query, k, {"$and": [own, where]} if where else own) for query in bare]
        leads.append(Lead(bare[0], _interleaved(found), subject))
    return leads + [Lead(query, _search(index, query, k, where)) for query in queries]


def in_turn(leads: Sequence[Lead]) -> list[Passage]:
    """The best passage of each lead, then the second best of each, and so on.

    A comparison keeps to its files, and a question about one file hears from that file first.
    """
    named = [lead.passages for lead in leads if lead.subject and lead.passages]
    if len(named) > 1:
        return _interleaved(named)
    first = named[0][:3] if named else []
    return first + _interleaved([lead.passages for lead in leads])


def _interleaved(lists: Sequence[list[Passage]]) -> list[Passage]:
    return [passage for row in zip_longest(*lists) for passage in row if passage]


def _search(index: vectorIndex, query: str, k: int, where: Where | None) -> list[Passage]:
    """Search, then read the results: one sentence or row in the question's own words is a strong sign.

    Another file's good passage comes before yet another from the same file.
    """

    def merit(passage: Passage) -> float:
        sentences = sentences_of(replace(passage, context=""))
        return passage.score + max(likeness(query, sentence.gist) for sentence in sentences) / 2

    found = index.search(query, max(PASSAGES_CONSIDERED, 4 * k), where=where)
    seen: Counter[str] = Counter()
    order = []
    for loss, position in sorted((-merit(passage), position) for position, passage in enumerate(found)):
        order.append((loss * REPEATED_SOURCE_FACTOR ** min(seen[found[position].source], 3), position))
        seen[found[position].source] += 1
    return [found[position] for _, position in sorted(order)]
