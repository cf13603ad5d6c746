"""Reading the questions that `evaluate` measures."""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, PositiveInt, ValidationError, field_validator

from nanochain._core.json_schema import describe_errors
from nanochain.errors import InputError
from nanochain.loading.decoding import decode

Questions = str | os.PathLike[str] | Iterable[Mapping[str, Any]]


class Question(BaseModel, coerce_numbers_to_str=True):
    """A question, and where its answer is. Other keys are ignored."""

    question: str = Field(min_length=1)
    file: str = Field(min_length=1)
    pages: list[PositiveInt] = []
    answer: str | None = None
    where: dict[str, Any] | None = None

    @field_validator("pages", mode="before")
    @classmethod
    def _as_list(cls, pages: object) -> object:
        if pages is None:
            return []
        if isinstance(pages, int):
            return [pages]
        return pages


def read_questions(questions: Questions) -> list[Question]:
    """Check the questions, which are dicts or the lines of a JSONL file."""
    if isinstance(questions, str | os.PathLike):
        rows = _read_lines(Path(questions).expanduser())
    else:
        rows = {f"Question {number}": row for number, row in enumerate(questions, 1)}
    if not rows:
        raise InputError("There are no questions to evaluate.")

    checked = []
    for place, row in rows.items():
        try:
            checked.append(Question.model_validate(row))
        except ValidationError as error:
            raise InputError(
                f"{place} needs a question and a file, and may have pages, answer and where. {describe_errors(error)}"
            ) from None
    return checked


def _read_lines(path: Path) -> dict[str, Any]:
    """Each line's JSON, under the words that name the line in an error."""
    try:
        text = decode(path.read_bytes(), path.name)
    except OSError as error:
        raise InputError(f"Cannot read the questions in {path}: {error.strerror}.") from None
    rows = {}
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        place = f"Line {number} of {path.name}"
        try:
            rows[place] = json.loads(line)
        except ValueError as error:
            raise InputError(f"{place} is not JSON ({error}). Write one whole object on each line.") from None
    return rows
