"""Which files a query is about: those worth weighing whole, and those that it names."""

from dataclasses import dataclass, field

import numpy as np

from nanochain.search.evidence import FileEvidence, Flags
from nanochain.search.keywords import bm25
from nanochain.search.query import ParsedQuery
from nanochain.search.stores.base import Candidate

FILES = 8  # So many are weighed whole, and up to as many again for their names.
NAME_WEIGHT = 0.5  # for each word of the query in a file's name
MOST_NAME_WORDS = 3
DISTINCT_RATE = 4  # A word tells two texts apart if it is this many times as common in one as in the other.


@dataclass
class FileMatch:
    """A document that a search has come upon.

    Attributes:
        id: The document's id.
        revision: Its revision.
        in_name: For each word of the query, whether the file's name holds it.
        score: What the file adds to the keyword score of each of its passages.
        evidence: What its whole text says, if it has been weighed.
        keywords: The keyword score of each passage in the running, by number.
        similarities: Their cosines with the query, where known.
    """

    id: str
    revision: str
    in_name: Flags
    score: float = 0.0
    evidence: FileEvidence | None = None
    keywords: dict[int, float] = field(default_factory=dict)
    similarities: dict[int, float] = field(default_factory=dict)

    def own_scores(self, share: float) -> dict[int, float]:
        """Each passage's score without the file's. `share` is how much of it comes from keywords."""
        similarities = self.similarities
        return {n: (1 - share) * similarities.get(n, 0.0) + share * score for n, score in self.keywords.items()}

    def best_passage(self, share: float) -> tuple[float, int]:
        """The highest of `own_scores`, and its passage's number."""
        highest, best = 0.0, 0
        for number, keyword_score in self.keywords.items():
            score = (1 - share) * self.similarities.get(number, 0.0) + share * keyword_score
            if score > highest:
                highest, best = score, number
        return highest, best

    def best_score(self, share: float) -> float:
        """The score of its best passage, with the file's."""
        return share * self.score + self.best_passage(share)[0]


def files_of(keywords: ParsedQuery, candidates: list[Candidate], named: list[Candidate], limit: int) -> list[FileMatch]:
    """Group the store's candidates by file.

    Args:
        keywords: The query.
        candidates: The passages that were found by vector or by keyword.
        named: The first passage of each file that was found by name.
        limit: How many of those were asked for.
    """
    in_names = keywords.name_counts([candidate.counts for candidate in named]) > 0
    if len(named) >= limit:  # Other files have such names too, so a match that they may share must earn nothing.
        in_names &= in_names.sum(axis=1, keepdims=True) > in_names.sum(axis=1).min()
    files: dict[str, FileMatch] = {}
    for candidate, in_name in zip(named, in_names, strict=True):
        if in_name.any():
            files[candidate.revision] = FileMatch(candidate.id, candidate.revision, in_name)
            files[candidate.revision].score = float(in_name @ keywords.weights)

    counts = keywords.counts([candidate.counts for candidate in candidates])
    lengths = np.array([candidate.length for candidate in candidates])
    scores = bm25(counts, lengths, keywords.weights, keywords.statistics.average_length).tolist()
    unnamed = np.zeros(len(keywords.words), dtype=bool)
    for candidate, score in zip(candidates, scores, strict=True):
        if candidate.revision not in files:
            files[candidate.revision] = FileMatch(candidate.id, candidate.revision, unnamed)
        file = files[candidate.revision]
        file.keywords[candidate.number] = score
        if candidate.similarity is not None:
            file.similarities[candidate.number] = candidate.similarity
    return list(files.values())


def name_score(in_name: Flags) -> float:
    """What a long file earns for its name."""
    return NAME_WEIGHT * min(in_name.tolist().count(True), MOST_NAME_WORDS)


def likeliest(files: list[FileMatch], share: float) -> list[FileMatch]:
    """The files with the best passages, and those whose names fit best or hold a word that the others' lack."""
    ordered = sorted(files, key=lambda file: (-file.best_score(share) - share * name_score(file.in_name), file.id))
    chosen = ordered[:FILES]
    covered = np.any([file.in_name for file in chosen], axis=0)
    best_name = max(name_score(chosen[0].in_name), NAME_WEIGHT)
    others = sorted((file for file in ordered[FILES:] if file.score), key=lambda file: -name_score(file.in_name))
    for file in others:
        if (file.in_name & ~covered).any() or (name_score(file.in_name) >= best_name and len(chosen) < 2 * FILES):
            chosen.append(file)
            covered |= file.in_name
    return chosen


def subjects_of(keywords: ParsedQuery, files: list[FileMatch], share: float) -> list[FileMatch]:
    """The weighed files that the query names, best first. Each has a word that sets it apart from those before it."""
    subjects: list[FileMatch] = []
    taken = np.zeros(len(keywords.words), dtype=bool)
    rates = np.zeros(len(keywords.words))
    for file in sorted(files, key=lambda file: -file.best_score(share)):
        evidence = file.evidence
        if evidence is None:
            continue
        naming = naming_words(keywords, file)
        is_new = (naming & ~taken & (file.in_name | (evidence.rates > DISTINCT_RATE * rates))).any()
        if subjects and not is_new:
            # Another year or volume of the first: its name fits as well, by a word that no other has.
            first = subjects[0].in_name
            is_new = (
                (file.in_name & ~taken).any() and (file.in_name & first).any() and file.in_name.sum() >= first.sum()
            )
        if is_new:
            subjects.append(file)
            taken |= file.in_name | naming
            rates = np.maximum(rates, evidence.rates)
    return subjects


def naming_words(keywords: ParsedQuery, file: FileMatch) -> Flags:
    """For each word of the query, whether it names this file. Numbers and chance words in a title do not."""
    in_name, evidence = file.in_name, file.evidence
    if evidence is None:
        return in_name
    tokens = [word.token for word in keywords.words]
    is_number = np.array([token.isdigit() for token in tokens])
    is_proper = np.array([not token.islower() for token in tokens])
    is_typical = evidence.rates >= DISTINCT_RATE * evidence.rates_elsewhere
    in_few_names = keywords.name_frequencies < keywords.statistics.documents
    by_name = in_name & in_few_names & (is_proper | is_typical)
    return np.asarray(~is_number & (by_name | (evidence.in_title & is_proper & is_typical)))
