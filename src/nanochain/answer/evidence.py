"""Choosing the passages for a question: follow-ups, files that it names, and a fair share for each file."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest

from nanochain.answer.sentences import likeness, sentences_of
from nanochain.search.filters import Where
from nanochain.search.index import vectorIndex
from nanochain.search.keywords import terms_of
from nanochain.search.passage import Passage
from nanochain.search.writing import title_of

MAX_WORDS_LOOKED_UP = 24
REPEATED_SOURCE_FACTOR = 0.9
PASSAGES_CONSIDERED = 40  # in each search

_WORD = re.compile(r"([^\W\d_][^\W_]+)(?:['’]s?(?!\w))?")
_INSTRUCTION = re.compile(r"^(please )?(compare|contrast|tell me|show me)\b\s*", re.IGNORECASE)
_LIST_OF_NAMES = re.compile(r"\0(?:[\s,]*(?:(?:and|or|vs|versus|with|to|than)\b\.?\s*)?\0)*")
_REFERS_BACK = re.compile(
    r"^\W*(and|but|also|then|what about|how about)\b|\b(it|its|they|them|their|he|his|she|her|those|same)\b"
    r"|\b(that|this|there|one)\W*$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Subject:
    """Words of the question that name some files, as "Acme" names acme-2024.pdf."""

    words: frozenset[str]
    sources: frozenset[str]
    in_file_name: bool


@dataclass(frozen=True)
class Lead:
    """One search, and what it found."""

    query: str
    passages: list[Passage]
    subject: Subject | None = None


def gather(index: vectorIndex, question: str, earlier: Sequence[str], k: int, where: Where | None) -> list[Lead]:
    """A search for each subject of the question, then the searches of the whole index. The best guess is first.

    `earlier` holds the questions asked before, oldest first.
    """
    question = _INSTRUCTION.sub("", question) or question
    subjects = _subjects(index, question, where)
    queries = [question]
    if earlier:
        thread = _thread(earlier)
        before = _subjects(index, thread, where)
        joined = f"{_without(thread, before) if subjects else thread} {question}"
        if _is_follow_up(_without(question, subjects)):
            queries, subjects = [joined, question], subjects or before
        else:
            queries = [question, joined]
    leads = []
    for subject in subjects:
        # Within its own files a name says nothing, and would favour passages that merely repeat it.
        query = _without(queries[0], [s for s in subjects if s.in_file_name or s != subject])
        query = query if terms_of(query) else queries[0]
        own: Where = {"source": {"$in": sorted(subject.sources)}}
        leads.append(Lead(query, _search(index, query, k, {"$and": [own, where]} if where else own), subject))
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


def _subjects(index: vectorIndex, question: str, where: Where | None) -> list[Subject]:
    words = list(dict.fromkeys(word for word in _WORD.findall(question) if terms_of(word)))
    words = sorted(words, key=str.islower)[:MAX_WORDS_LOOKED_UP]
    found: dict[frozenset[str], Subject] = {}
    for word in words:
        if subject := _subject(word, index.mentions(word, where=where)):
            same = found.get(subject.sources, subject)
            # "Acme Gold plan": only the word in the file's name stands for the file.
            if same.in_file_name == subject.in_file_name:
                subject = Subject(subject.words | same.words, subject.sources, subject.in_file_name)
            found[subject.sources] = same if same.in_file_name > subject.in_file_name else subject
    subjects = [s for s in found.values() if not any(other < s.sources for other in found)]
    proper = [s for s in subjects if not all(map(str.islower, s.words))]
    chosen = proper or subjects
    if len(chosen) == 1 and not (proper and proper[0].in_file_name):
        return []
    return sorted(chosen, key=lambda subject: min(map(question.find, subject.words)))


def _subject(word: str, mentions: Counter[str]) -> Subject | None:
    terms = set(terms_of(word))
    if named := frozenset(source for source in mentions if terms & set(terms_of(title_of(source)))):
        return Subject(frozenset([word]), named, in_file_name=True)
    for source, count in mentions.most_common(1):
        if not word.islower() and count >= 0.75 * mentions.total():
            return Subject(frozenset([word]), frozenset([source]), in_file_name=False)
    return None


def _without(text: str, subjects: Sequence[Subject]) -> str:
    names = {word for subject in subjects for word in subject.words}
    marked = _WORD.sub(lambda match: "\0" if match[1] in names else match[0], text)
    return " ".join(_LIST_OF_NAMES.sub("", marked).split())


def _is_follow_up(question: str) -> bool:
    """Whether the question seems to lean on the one before. A wrong guess only changes the searches' order."""
    terms = len(terms_of(question))
    return terms <= 1 or (terms <= 4 and _REFERS_BACK.search(question) is not None)


def _thread(earlier: Sequence[str]) -> str:
    """The last question that stands alone, and the latest follow-up to it."""
    if not _is_follow_up(earlier[-1]):
        return earlier[-1]
    opening = next((question for question in reversed(earlier) if not _is_follow_up(question)), "")
    return f"{opening} {earlier[-1]}"
