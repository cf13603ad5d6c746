"""What a question is about: the files that it names, and what it takes over from earlier questions."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from nanochain.search.keywords import terms_of
from nanochain.search.writing import name_of

MAX_WORDS_LOOKED_UP = 24
MAX_EARLIER_QUESTIONS = 5
MENTIONS_OF_A_MAIN_SUBJECT = 10

_WORD = re.compile(r"([^\W\d_][^\W_]+)(?:['’]s?(?!\w))?")
_INSTRUCTION = re.compile(r"^(please )?(compare|contrast|tell me|show me)\b\s*", re.IGNORECASE)
_LIST_OF_NAMES = re.compile(r"\0(?:[\s,]*(?:(?:and|or|vs|versus|with|to|than)\b\.?\s*)?\0)*")
_CONTINUES = re.compile(r"^\W*(and|but|also|then|what about|how about)\b", re.IGNORECASE)
_PRONOUN = re.compile(
    r"\b(it|its|they|them|their|he|his|she|her|those|same)\b|\b(that|this|there|one)\W*$", re.IGNORECASE
)
_PARTICULARS = (re.compile(r"(?<= )[A-Z]\w+(?:['’]s)?"), re.compile(r"\b\d+\b"))

Mentions = Callable[[str], Counter[str]]


@dataclass(frozen=True)
class Subject:
    """Words of the question that name some files, as "Acme" names acme-2024.pdf."""

    words: frozenset[str]
    sources: frozenset[str]
    in_file_name: bool
    is_main: bool = True  # The files are about it, and do not merely mention it.

    @property
    def name(self) -> str:
        return " ".join(sorted(self.words))


def interpret(question: str, earlier: Sequence[str], mentions: Mentions) -> tuple[list[str], list[Subject]]:
    """The queries that the question may stand for, likeliest first, and its subjects.

    `earlier` holds the questions asked before, oldest first. The cues for a follow-up are English, but a wrong
    guess only changes the order of the queries.
    """
    question = _INSTRUCTION.sub("", question) or question
    subjects = _subjects(question, mentions)
    if not earlier:
        return [question], subjects
    rest = without_names(question, subjects)
    if not _is_follow_up(rest, subjects):
        return [question, f"{earlier[-1]} {question}"], subjects
    inherited: list[Subject] = []
    topics = []
    for before in reversed(earlier[-MAX_EARLIER_QUESTIONS:]):
        named = _subjects(before := _INSTRUCTION.sub("", before), mentions)
        inherited = inherited or named
        topics.append(without_names(before, named))
        if not _is_follow_up(topics[-1], named):
            break
    # "And Acme?" repeats the last thing asked. "How old is it?" asks something new of the first.
    topic = topics[-1] if _has_words(rest) else next(filter(_has_words, topics), "")
    for particular in _PARTICULARS:  # "And in 2023?" takes the place of the earlier year.
        if _CONTINUES.match(rest) and particular.search(rest):
            topic = particular.sub("", topic)
    joined, subjects = f"{topic} {question}", subjects or inherited
    if not _has_words(rest):
        return [joined], subjects
    return [question, joined] if subjects else [joined, question], subjects


def without_names(text: str, subjects: Sequence[Subject]) -> str:
    names = {word for subject in subjects for word in subject.words}
    marked = _WORD.sub(lambda match: "\0" if match[1] in names else match[0], text)
    return " ".join(_LIST_OF_NAMES.sub("", marked).split())


def _has_words(text: str) -> bool:
    return any(not term[0].isdigit() for term in terms_of(text))


def _is_follow_up(rest: str, subjects: Sequence[Subject]) -> bool:
    terms = len(terms_of(rest))
    leans = _CONTINUES.match(rest) or (not subjects and (terms <= 1 or _PRONOUN.search(rest)))
    return not _has_words(rest) or (terms <= 4 and bool(leans))


def _subjects(question: str, mentions: Mentions) -> list[Subject]:
    words = dict.fromkeys(word for word in _WORD.findall(question) if terms_of(word))
    found: dict[frozenset[str], Subject] = {}
    for word in sorted(words, key=str.islower)[:MAX_WORDS_LOOKED_UP]:
        if subject := _subject(word, mentions(word)):
            same = found.get(subject.sources, subject)
            if (same.in_file_name, same.is_main) == (subject.in_file_name, subject.is_main):
                found[subject.sources] = replace(same, words=same.words | subject.words)
            else:  # In "Acme Gold plan", only Acme stands for the file.
                found[subject.sources] = max(same, subject, key=lambda s: (s.in_file_name, s.is_main))
    narrowest = [s for s in found.values() if not any(other < s.sources for other in found)]
    proper = [s for s in narrowest if not all(map(str.islower, s.words))]
    chosen = proper or narrowest
    if len(chosen) == 1 and not (proper and proper[0].is_main):
        return []
    return sorted(chosen, key=lambda subject: min(map(question.find, subject.words)))


def _subject(word: str, mentions: Counter[str]) -> Subject | None:
    terms = set(terms_of(word))
    if named := frozenset(source for source in mentions if terms & set(terms_of(name_of(source)))):
        return Subject(frozenset([word]), named, in_file_name=True)
    for source, count in mentions.most_common(1):
        if not word.islower() and count >= 0.75 * mentions.total():
            return Subject(frozenset([word]), frozenset([source]), False, count >= MENTIONS_OF_A_MAIN_SUBJECT)
    return None
