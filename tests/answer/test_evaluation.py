import json

import pytest

import nanochain as nc
from nanochain.testing import FakeModel, call

FOUND = {"question": "How many employees does Acme have?", "file": "ACME_2024.pdf", "pages": [12], "answer": "40"}
MISSED = {"question": "How many employees does Acme have?", "file": "CORVID_2024.pdf", "pages": [11], "answer": "333"}


def test_it_counts_hits_and_shows_the_misses(reports):
    evaluation = nc.evaluate(reports, [FOUND, MISSED], k=1)
    assert (evaluation.hit_rate, evaluation.mrr, evaluation.answer_rate) == (0.5, 0.5, 0.5)
    assert [miss.file for miss in evaluation.misses] == ["CORVID_2024.pdf"]
    assert "wanted: CORVID_2024.pdf, page 11\n  shown: ACME_2024.pdf, page 12" in str(evaluation)


def test_pages_that_the_model_finds_count(reports):
    model = FakeModel([call("read_document", file="CORVID_2024.pdf", page=11), "It was 333 [2]."])
    evaluation = nc.evaluate(reports, [MISSED], k=1, model=model)
    assert (evaluation.hit_rate, evaluation.mrr, evaluation.answer_rate) == (1, 0.5, 1)
    assert evaluation.usage.total_tokens > 0


def test_a_configured_model_is_not_called_unless_it_is_passed(reports, server):
    nc.evaluate(reports, [FOUND])
    assert not server.requests


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_questions_come_from_a_file_however_it_was_saved(folder, tmp_path, encoding):
    line = json.dumps({"question": "What does the frame weigh, café?", "file": "kestrel.txt"}, ensure_ascii=False)
    (tmp_path / "q.jsonl").write_bytes(f"{line}\r\n\r\n{line}\r\n".encode(encoding))
    evaluation = nc.evaluate(folder, tmp_path / "q.jsonl")
    assert (len(evaluation.results), evaluation.mrr) == (2, 1)


@pytest.mark.parametrize(
    ("questions", "message"),
    [
        ([], "no questions"),
        ([FOUND, {"question": "Why?"}], "Question 2 needs a question and a file"),
        ([{**FOUND, "pages": [0]}], "pages"),
        ([{**FOUND, "file": "ACME_2025.pdf"}], "ACME_2024.pdf"),
        ("no-such-file.jsonl", "Cannot read the questions"),
    ],
)
def test_bad_questions_are_named(reports, questions, message):
    with pytest.raises(nc.InputError, match=message):
        nc.evaluate(reports, questions)


@pytest.mark.parametrize(
    ("expected", "given", "is_right"),
    [
        ("-5%", "Sales changed by +5%", False),
        ("-5%", "Sales changed by 5%", False),
        ("5%", "Sales changed by -5%", False),
        ("-5%", "Sales changed by \u22125.0 %", True),
        ("5%", "There are 5 shops", False),
        ("$5 million", "It was $5 billion", False),
        ("$1577.00", "It was $1,577 million", True),
        ("1", "There are two", False),
        ("30 days", "Within 30 days", True),
        ("30 days", "Within 30 weeks", False),
        ("A", "Grade B has passed", False),
    ],
)
def test_an_expected_figure_must_have_its_sign_and_scale(reports, expected, given, is_right):
    evaluation = nc.evaluate(reports, [{**FOUND, "answer": expected}], model=FakeModel([f"{given} [1]."]))
    assert evaluation.answer_rate == is_right
