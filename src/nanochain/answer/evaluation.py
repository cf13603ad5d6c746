"""`evaluate`: how often the right page is found for the user's own questions."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import BaseModel, Field, PositiveInt, ValidationError

from nanochain._core.effects import run_sync
from nanochain._core.json_schema import describe_errors
from nanochain._core.progress import progress
from nanochain.agent.citations import without_marks
from nanochain.answer.asking import MAX_SEARCHES, PASSAGES, Answer, AskOptions, answer_steps
from nanochain.answer.quoting import HOW_TO_CONNECT, NOTHING_FOUND
from nanochain.answer.sources import Searchable, open_source
from nanochain.errors import InputError, ToolError
from nanochain.loading.decoding import decode
from nanochain.loading.options import ReadOptions
from nanochain.messages import Usage
from nanochain.models.chat import ModelLike, as_model
from nanochain.search.filters import Where
from nanochain.search.index import vectorIndex
from nanochain.search.keywords import language_of, terms_of
from nanochain.search.passage import Passage
from nanochain.search.tools import find_file
from nanochain.text.cleaning import one_line
from nanochain.text.figures import HeldFigures, Match, figures_in

WHOLE_PAGE_SHARE = 0.8
WHOLE_PAGE_CHARS = 3000
MISSES_PRINTED = 20

Questions = str | os.PathLike[str] | Iterable[Mapping[str, Any]]


class Question(BaseModel, coerce_numbers_to_str=True):
    """A question, and where its answer is. Other keys are ignored."""

    question: str = Field(min_length=1)
    file: str = Field(min_length=1)
    pages: list[PositiveInt] | PositiveInt | None = None
    answer: str | None = None
    where: dict[str, Any] | None = None


@dataclass
class QuestionResult:
    """How one question fared.

    Attributes:
        question: The question.
        file: The file that holds its answer.
        pages: The pages that hold it. Empty means any.
        rank: The position, from 1, of the first right passage among those shown. None is a miss.
        shown: The file and page of each passage that was shown.
        correct: Whether the answer holds the words and figures of the expected one. None if none was given.
        answer: The model's answer, or the quotations.
    """

    question: str
    file: str
    pages: list[int]
    rank: int | None
    shown: list[str]
    correct: bool | None
    answer: Answer = field(repr=False)

    def __str__(self) -> str:
        pages = " or ".join(map(str, self.pages))
        wanted = one_line(f"{self.file}, page {pages}" if pages else self.file)
        return f"{one_line(self.question)}\n  wanted: {wanted}\n  shown: {'; '.join(self.shown) or 'nothing'}"


@dataclass(repr=False)
class Evaluation:
    """The result of `evaluate`. Printing it gives the figures and the misses.

    Attributes:
        results: One for each question, in order.
    """

    results: list[QuestionResult]

    @property
    def hit_rate(self) -> float:
        """The share of questions for which a right page was shown."""
        return 1 - len(self.misses) / len(self.results)

    @property
    def mrr(self) -> float:
        """The mean reciprocal rank: 1 if a right page always comes first, 0.5 if always second, and so on."""
        return sum(1 / result.rank for result in self.results if result.rank) / len(self.results)

    @property
    def misses(self) -> list[QuestionResult]:
        """The questions for which no right page was shown."""
        return [result for result in self.results if result.rank is None]

    @property
    def answer_rate(self) -> float | None:
        """Of the questions with an expected answer, the share whose answer holds its words. None if there are none."""
        verdicts = [result.correct for result in self.results if result.correct is not None]
        return sum(verdicts) / len(verdicts) if verdicts else None

    @property
    def usage(self) -> Usage:
        """The tokens and cost of every call to the model."""
        return sum((result.answer.usage for result in self.results), Usage())

    def to_dict(self) -> dict[str, Any]:
        """The figures and the misses, as plain JSON data."""
        misses = [{key: vars(miss)[key] for key in ("question", "file", "pages", "shown")} for miss in self.misses]
        figures = {"hit_rate": self.hit_rate, "mrr": self.mrr, "answer_rate": self.answer_rate}
        return {"questions": len(self.results), **figures, "misses": misses}

    def __repr__(self) -> str:
        return f"Evaluation(questions={len(self.results)}, hit_rate={self.hit_rate:.2f}, mrr={self.mrr:.2f})"

    def __str__(self) -> str:
        summary = f"{len(self.results)} questions: hit rate {self.hit_rate:.2f}, MRR {self.mrr:.2f}"
        if self.answer_rate is not None:
            summary += f", expected answer given {self.answer_rate:.2f}"
        parts = [summary, *(f"Missed: {miss}" for miss in self.misses[:MISSES_PRINTED])]
        if len(self.misses) > MISSES_PRINTED:
            parts.append(f"There are {len(self.misses) - MISSES_PRINTED} more misses.")
        return "\n\n".join(parts)


def evaluate(
    source: Searchable,
    questions: Questions,
    *,
    k: int = PASSAGES,
    model: ModelLike = None,
    where: Where | None = None,
    max_searches: int = MAX_SEARCHES,
) -> Evaluation:
    """Measure how often `ask` shows its model a page that holds the answer.

    A page counts if it is shown whole: four fifths of it, or 3,000 characters.

    Args:
        source: A folder, a file or a `vectorIndex`.
        questions: Dicts, or a JSONL file of them. Each has a "question" and the "file" that answers it. It may
            have "pages" (from 1), the expected "answer", and a filter of its own as "where".
        k: How many pages the first search shows.
        model: With a model, the pages that it searches for count too. By default no model is called.
        where: A filter for every question.
        max_searches: How many tool calls the model may make.

    Raises:
        InputError: A question is not valid, or names a file that the source does not have.
    """
    checked = read_questions(questions)
    options = AskOptions(model=model if model is None else as_model(model), k=k, max_searches=max_searches)
    results, jobs = [], []
    with ExitStack() as closing:
        index, *_ = open_source(source, ReadOptions(), where, closing)
        for each in checked:  # Every question is checked before the first is paid for.
            try:
                each.file = find_file(index, PurePosixPath(each.file.replace("\\", "/")).as_posix(), None).source
            except ToolError as error:  # It would count as a miss that no search could mend.
                raise InputError(f"A question names a file that is not indexed. {error}") from None
            options["where"] = {"$and": [where, each.where]} if where and each.where else where or each.where
            jobs.append(answer_steps(each.question, index, options, quote=True))
        advance = closing.enter_context(progress("Evaluating", len(checked), "questions"))
        for question, steps in zip(checked, jobs, strict=True):
            results.append(_judge(index, question, run_sync(steps)))
            advance(1)
    return Evaluation(results)


def read_questions(questions: Questions) -> list[Question]:
    """Check the questions, which are dicts or the lines of a JSONL file."""
    rows: dict[str, Any]
    if isinstance(questions, str | os.PathLike):
        path = Path(questions).expanduser()
        try:
            lines = decode(path.read_bytes(), path.name).split("\n")
        except OSError as error:
            raise InputError(f"Cannot read the questions in {path}: {error.strerror}.") from None
        rows = {f"Line {number} of {path.name}": line for number, line in enumerate(lines, 1) if line.strip()}
    else:
        rows = {f"Question {number}": row for number, row in enumerate(questions, 1)}
    if not rows:
        raise InputError("There are no questions to evaluate.")

    checked = []
    for place, row in rows.items():
        try:
            checked.append(Question.model_validate_json(row) if isinstance(row, str) else Question.model_validate(row))
        except ValidationError as error:
            needs = "needs a question and a file, and may have pages, answer and where"
            raise InputError(f"{place} {needs}. {describe_errors(error)}") from None
    return checked


def _judge(index: vectorIndex, question: Question, answer: Answer) -> QuestionResult:
    correct = None
    if question.answer is not None:
        text = without_marks(answer.text.removesuffix(HOW_TO_CONNECT), answer.citations)
        correct = text != NOTHING_FOUND and _gives(text, question.answer)
    pages = [question.pages] if isinstance(question.pages, int) else question.pages or []
    rank = _rank(index, question.file, pages, answer.shown)
    places = [passage.place for passage in answer.shown]
    return QuestionResult(question.question, question.file, pages, rank, places, correct, answer)


def _gives(text: str, expected: str) -> bool:
    """Whether a text has the expected answer's words, and each of its figures with the same sign and scale."""
    words = expected
    for wanted in figures_in(expected):
        words = words.replace(wanted.text, " ", 1)
        same_sign = [figure for figure in figures_in(text) if (figure.sign < 0) == (wanted.sign < 0)]
        alike = [figure.text for figure in same_sign if figure.is_percent or not wanted.is_percent]
        if HeldFigures("; ".join(alike), {0}).match(wanted) is not Match.EXACT:
            return False

    language = language_of(text)
    terms = set(terms_of(words, language))
    if terms or words != expected:
        return terms <= set(terms_of(text, language))
    # It is only stop words, such as "It is", which longer words must not pass for.
    return re.search(rf"(?<!\w){re.escape(expected.strip(' .'))}(?!\w)", text, re.IGNORECASE) is not None


def _rank(index: vectorIndex, source: str, pages: list[int], shown: Sequence[Passage]) -> int | None:
    """The position of the passage that completes a right page, which may have been shown in parts."""
    seen_chars = dict.fromkeys(pages, 0)
    for position, passage in enumerate(shown, 1):
        if passage.source != source:
            continue
        if not pages or passage.page is None:
            return position
        if passage.page in seen_chars:
            seen_chars[passage.page] += len(passage.context)
            whole = len(index.read_page(source, passage.page).text)
            if seen_chars[passage.page] >= min(WHOLE_PAGE_SHARE * whole, WHOLE_PAGE_CHARS):
                return position
    return None
