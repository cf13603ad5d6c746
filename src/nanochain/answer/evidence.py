"""The first search for a question, and the message that shows its passages to a model."""

from dataclasses import dataclass, field
from itertools import zip_longest

from nanochain.answer.follow_ups import resolve_follow_up
from nanochain.answer.inquiry import Inquiry
from nanochain.answer.quoting import FEW_PASSAGES, Quote
from nanochain.search.filters import Where
from nanochain.search.index import vectorIndex
from nanochain.search.passage import Passage, Passages
from nanochain.search.tools import RESULTS_PER_PASSAGE, describe_file, within
from nanochain.text.cleaning import one_line

CHARS_PER_PASSAGE = 3600  # With the instructions and the tools, six passages make a request of under 25,000.
SHORTEST_PASSAGE_CHARS = 250
LIKELY_FILES = 5
CLOSEST_LINE_CHARS = 300


@dataclass
class Evidence:
    """What is known before a model is asked.

    Attributes:
        question: The user's question.
        query: The question, after any words of earlier questions that it depends on.
        passages: The results of the search, best first.
        likely_files: A line for each file that a further search might look in.
        closest: The best sentence of each file, if the question compares files.
        reminder: An instruction that ends the message, if any.
        earlier_answer: The last answer in the conversation, if there is one.
    """

    question: str
    query: str
    passages: Passages
    likely_files: list[str] = field(default_factory=list)
    closest: list[Quote] = field(default_factory=list)
    reminder: str = ""
    earlier_answer: str = ""

    def usual_chars(self) -> int:
        """The length of the first message, unless the model's context turns out to be too small for it."""
        if self.passages.limit is None:  # The caller chose the passages, so each is shown whole.
            return len(self.question) + sum(2 * len(each.context or each.text) + 1000 for each in self.passages)
        count = max(self.passages.limit, len(self.passages.files))
        return len(self.question) + count * CHARS_PER_PASSAGE

    def write_message(self, shown: list[Passage], max_chars: int) -> str:
        """The first message to the model. The passages in it are appended to `shown`."""
        question = f"Question: {self.question}"
        opening = []  # Between the passages and the question, the list of files would distract a small model.
        files = "\n".join(["The likeliest files:", *self.likely_files])
        if self.likely_files and len(files) < max_chars // 10:
            opening.append(files)
        closest = [quote for quote in self.closest if len(quote.text) <= CLOSEST_LINE_CHARS]
        room = max_chars - sum(len(part) + 2 for part in [*opening, question, self.reminder])
        room -= sum(len(quote.text) + len(quote.passage.place) + 30 for quote in closest)
        passages = self.passages.for_model(shown, max(room, SHORTEST_PASSAGE_CHARS * max(len(self.passages.files), 1)))
        parts = [*opening, passages, question, *_closest_lines(closest, shown), self.reminder]
        return "\n\n".join(part for part in parts if part)


def first_search(index: vectorIndex, inquiry: Inquiry) -> Evidence:
    """Search for a question, in the light of those that were asked before it."""
    earlier = []
    earlier_answer = ""
    if inquiry.memory is not None:
        for role, text in inquiry.memory.all_messages:
            if role.lower() in ("user", "human"):
                earlier.append(text)
            else:
                earlier_answer = text
    query = resolve_follow_up(index, inquiry.question, earlier, inquiry.where)
    count = max(RESULTS_PER_PASSAGE * inquiry.k, FEW_PASSAGES)
    found = index.search(query, count, where=inquiry.where)
    passages = list(found)
    if query != inquiry.question and inquiry.model is not None:  # It may be a new topic after all.
        alone = index.search(inquiry.question, count, where=inquiry.where)
        passages = [passage for pair in zip_longest(found, alone) for passage in pair if passage is not None]
    results = Passages(passages, limit=inquiry.k, files=found.files)
    return Evidence(inquiry.question, query, results, earlier_answer=earlier_answer)


def describe_likely_files(index: vectorIndex, evidence: Evidence, where: Where | None) -> list[str]:
    """A line for each of the files that the best passages come from."""
    ranked = [*evidence.passages.files, *(passage.source for passage in evidence.passages)]
    sources = list(dict.fromkeys(ranked))[:LIKELY_FILES]
    records = index.list_documents("", LIKELY_FILES, where=within(sources, where))
    lines = {record.source: describe_file(record) for record in records}
    return [lines[source] for source in sources if source in lines]


def _closest_lines(quotes: list[Quote], shown: list[Passage]) -> list[str]:
    """Without these, a small model takes one table's columns for the things being compared."""
    lines = []
    for quote in quotes:
        for number, passage in enumerate(shown, 1):
            if passage.place == quote.passage.place and quote.passage.text in passage.context:
                lines.append(f"- {one_line(passage.source)} [{number}], closest line: {one_line(quote.text)}")
                break
    if len(lines) < 2:
        return []
    return ["\n".join(["Answer for each from its own passages, with the year and unit:", *lines])]
