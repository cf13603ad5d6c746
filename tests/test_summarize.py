import re
import threading
from itertools import repeat

import pytest

import nanochain as nc
from nanochain.testing import FakeModel
from tests.support.openai_server import error

MARKS = [f"M{n}" for n in range(60)]
TEXT = "\n\n".join(f"{mark} " + "filler " * 99 for mark in MARKS)


def marks_in(text):
    return " ".join(re.findall(r"M\d+", text))


def material_of(request):
    return request.messages[-1].content.rpartition("---")[0]


def replying(function):
    return FakeModel(repeat(lambda request: function(material_of(request)), 2000))


def test_every_part_reaches_the_result_in_order_through_prompts_that_fit():
    model = replying(lambda text: marks_in(text) + " pad" * 30)
    assert marks_in(nc.get_recursive_summary(TEXT, model=model, piece_words=100)).split() == MARKS
    assert max(len(material_of(request).split()) for request in model.requests) <= 200


@pytest.mark.parametrize("function", [lambda text: text, lambda text: text + " more" * 300])
def test_it_ends_and_loses_nothing_when_the_model_does_not_shorten(function):
    model = replying(function)
    with pytest.warns(nc.NanochainWarning, match="left whole"):
        summary = nc.get_recursive_summary(TEXT, model=model, piece_words=100)
    assert marks_in(summary).split() == MARKS
    assert len(model.requests) < 300


def test_pieces_overlap_up_to_the_bound():
    together, threads = threading.Barrier(4, timeout=10), set()

    def meet(text):
        if "filler" in text:
            threads.add(threading.get_ident())
            together.wait()
        return "Short."

    nc.get_recursive_summary(TEXT, model=replying(meet), piece_words=100, concurrency=4)
    assert len(threads) == 4


def test_a_piece_too_long_for_the_model_is_halved():
    model = replying(lambda text: nc.ContextOverflowError() if len(text) > 3000 else marks_in(text) or "None.")
    assert marks_in(nc.get_recursive_summary(TEXT, model=model)).split() == MARKS
    with pytest.raises(nc.ContextOverflowError):
        nc.get_recursive_summary(TEXT, model=replying(lambda text: nc.ContextOverflowError()))


def test_an_interrupted_job_resumes_from_the_cache(server, tmp_path):
    server.reply("a", "b", error(400, "No."))
    server.default = "c"
    model = nc.ChatModel(cache=tmp_path / "replies")
    with pytest.raises(nc.ModelError):
        nc.get_recursive_summary(TEXT, model=model, concurrency=1)
    nc.get_recursive_summary(TEXT, model=model, concurrency=1)
    assert sum("M0 " in body["messages"][-1]["content"] for body in server.requests) == 1


def test_sources(tmp_path):
    model = replying(marks_in)
    assert nc.get_recursive_summary(" ", model=FakeModel()) == ""
    assert nc.get_recursive_summary(nc.Document("a", "M1"), model=model) == "M1"
    with pytest.raises(nc.InputError, match="no file"):
        nc.get_recursive_summary(tmp_path, model=model)
    (tmp_path / "a.txt").write_text("M2")
    (tmp_path / "b.md").write_text("M3")
    assert nc.get_recursive_summary(tmp_path, model=model) == "M2 M3"
    assert nc.get_recursive_summary(nc.load_documents(tmp_path), model=model) == "M2 M3"
    for text, options in [(5, {}), (["a"], {}), (str(tmp_path / "a.txt"), {}), ("a", {"max_words": 0})]:
        with pytest.raises(nc.InputError):
            nc.get_recursive_summary(text, **options)


@pytest.mark.parametrize("text", ["x" * 100_000, "語" * 10_000], ids=["no spaces", "Japanese"])
def test_text_without_spaces_is_cut_too(text):
    model = replying(lambda text: "Short.")
    nc.get_recursive_summary(text, model=model)
    assert len(model.requests) > 6
