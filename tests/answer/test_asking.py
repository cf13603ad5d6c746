import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import nanochain as nc
from nanochain.answer import index_folder
from nanochain.testing import FakeEmbedder, FakeModel

EXAMPLES = Path(__file__).parents[2] / "examples" / "documents"
COMPANIES = {"Acme": ("millions", 111, 40), "Borealis": ("thousands", 222, 75), "Corvid": ("billions", 333, 900)}


def report(source, company):
    unit, income, staff = COMPANIES[company]
    talk = f"{company} expects that its other income, net of the taxes on its {{}} business, will vary."
    rows = "".join(f"Cost line {n} $ {n}5 $ {n}6\n" for n in range(150))
    trades = ["rail", "ship", "farm", "mine", "port", "mill", "bank", "shop", "road", "wind"]
    pages = [
        *map(talk.format, trades),
        f"Statement of earnings\n(in {unit})\n2024 2023\n{rows}Net income $ {income} $ 99",
        f"We have {staff} employees.\nOur offices are by the river.",
    ]
    return nc.Document.from_pages(source, pages)


@pytest.fixture(scope="module")
def reports():
    return nc.vectorIndex([report(f"{company.upper()}_2024.pdf", company) for company in COMPANIES])


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "notes"
    folder.mkdir()
    (folder / "returns.txt").write_text("Returns\n\nYou may return any bicycle within 30 days. Keep the box.")
    (folder / "kestrel.txt").write_text("The frame is steel. It weighs 11 kg.")
    return folder


def prompt(model, request=-1):
    return model.requests[request].messages[-1].content


def test_with_no_model_it_quotes_and_says_how_to_connect_one(folder):
    streamed = []
    answer = nc.ask("How long do I have to send a bike back?", folder, on_text=streamed.append)
    assert answer.text.startswith('"You may return any bicycle within 30 days." [1]')
    assert "OPENAI_API_KEY" in answer.text
    assert "".join(streamed) == answer.text
    assert str(answer).endswith("\n\n[1] returns.txt")
    assert answer.usage.total_tokens == 0


def test_a_named_file_comes_first_but_is_not_the_only_one(folder):
    assert nc.ask("What does the Kestrel weigh?", folder).text.startswith('"It weighs 11 kg."')
    assert nc.ask("Can I return my Kestrel bicycle?", folder).citations[0].source == "returns.txt"


def test_an_unrelated_question_gets_no_quotation(folder):
    answer = nc.ask("Who composed the opera Carmen?", folder)
    assert (answer.text, answer.citations) == ("Nothing in the documents matches the question.", [])


def test_the_model_is_not_asked_if_the_filter_leaves_nothing(folder):
    assert nc.ask("Returns?", folder, model=FakeModel(), where={"source": "other.txt"}).citations == []


@pytest.mark.parametrize(
    "question",
    [
        "Compare Acme's, Borealis's and Corvid's net income.",
        "net income of acme, borealis and corvid",
        "Compare net income",
    ],
)
def test_a_comparison_quotes_each_file_with_its_unit_and_years(reports, question):
    answer = nc.ask(question, reports)
    for unit, income, _ in COMPANIES.values():
        assert re.search(rf"\(in {unit}\)[ …]+2024 2023 … Net income \$ {income} ", answer.text)
    assert sorted(p.place for p in answer.citations) == [f"{name.upper()}_2024.pdf, page 11" for name in COMPANIES]


def test_files_are_told_apart_by_the_names_in_them_too():
    index = nc.vectorIndex([report(f"{n}.pdf", company) for n, company in enumerate(COMPANIES)])
    model = FakeModel(["Done [1]."])
    nc.ask("Net income of Acme and Corvid", index, model=model, k=4)
    assert "0.pdf, page 11 (about Acme):\nStatement of earnings\n(in millions)" in prompt(model)
    assert "2.pdf, page 11 (about Corvid)" in prompt(model)
    assert "1.pdf" not in prompt(model)
    assert "Corvid [2], closest line: (in billions) 2024 2023 … Net income $ 333 $ 99" in prompt(model)


def test_a_small_context_still_shows_each_company_year_and_unit(reports):
    def small(request):
        return "Done [3]." if len(request.messages[-1].content) < 4000 else nc.ContextOverflowError("too long")

    model = FakeModel([small] * 9)
    answer = nc.ask("Compare Acme's, Borealis's and Corvid's net income.", reports, model=model)
    assert len(model.requests) > 1
    for name, (unit, income, _) in COMPANIES.items():
        shown = prompt(model).partition(f"{name.upper()}_2024.pdf, page 11:")[2].partition("Passage [")[0]
        assert f"(in {unit})\n2024 2023" in shown
        assert f"Net income $ {income}" in shown
    assert answer.citations[0].context in prompt(model)


def test_shrinking_ends(reports):
    memory = nc.SummaryBufferMemory(10_000)
    memory.add_message("user", "word " * 2000)
    model = FakeModel([nc.ContextOverflowError("too long")] * 20)
    with pytest.raises(nc.ContextOverflowError):
        nc.ask("Compare Acme and Corvid", reports, model=model, memory=memory)
    assert len(prompt(model)) < 1200


def test_a_streamed_answer_cites_only_what_was_shown(folder, server):
    server.reply("Steel [2], 30 days [1, 17]. Made up [9].")
    streamed = []
    answer = nc.ask("How many days for {returns}?", folder, on_text=streamed.append)
    assert "".join(streamed) == answer.text == "Steel [1], 30 days [2]. Made up."
    assert len(streamed) > 1
    assert answer.sources() == "[1] kestrel.txt\n[2] returns.txt"
    assert answer.usage.total_tokens > 0


def test_an_answer_without_marks_says_that_its_sources_are_inferred(folder):
    answer = nc.ask("How long for returns?", folder, model=FakeModel(["30 days."]))
    assert answer.sources() == "[1] returns.txt (shown to the model, which marked no source)"


def test_a_cut_off_answer_says_so(folder):
    model = FakeModel([nc.Reply(nc.Message("assistant", "Thirty [1] da"), finish_reason="length")], max_tokens=3)
    assert "cut off" in nc.ask("Returns?", folder, model=model).text


def test_follow_ups_keep_the_topic_or_the_subject(reports):
    memory = nc.SummaryBufferMemory()

    def first_quote(question):
        return nc.ask(question, reports, memory=memory).text.partition("\n")[0]

    assert "$ 111" in first_quote("What was Acme's net income?")
    assert "$ 333" in first_quote("And Corvid's?")
    assert "$ 222" in first_quote("What about Borealis?")
    assert "75 employees" in first_quote("How many employees does it have?")
    assert "40 employees" in first_quote("And Acme?")
    assert memory.all_messages[-1][1].startswith('"We have 40 employees."')
    assert "[1]" not in memory.buffer_messages_string()


def test_the_model_sees_the_conversation(reports):
    memory, model = nc.SummaryBufferMemory(), FakeModel(["It was 111 [1].", "It was 333 [1]."])
    memory.summary = "The user is an auditor."
    nc.ask("What was Acme's net income?", reports, model=model, memory=memory)
    answer = nc.ask("And Corvid's?", reports, model=model, memory=memory)
    assert "auditor.\nuser: What was Acme's net income?\nassistant: It was 111." in prompt(model)
    assert answer.citations[0].place == "CORVID_2024.pdf, page 11"


def test_the_cached_index_follows_the_folder_and_mends_itself(folder):
    index_folder(folder).close()
    [ledger] = Path(os.environ["NANOCHAIN_CACHE"]).rglob("*.sqlite3")
    (folder / "kestrel.txt").write_text("The frame weighs 9 kg.")
    assert "9 kg" in nc.ask("What does the frame weigh?", folder).text
    ledger.write_bytes(b"damaged" * 999)
    assert "9 kg" in nc.ask("What does the frame weigh?", folder).text
    assert sorted(path.name for path in folder.iterdir()) == ["kestrel.txt", "returns.txt"]


def test_it_answers_even_if_the_cache_cannot_be_written(folder, monkeypatch):
    monkeypatch.setenv("NANOCHAIN_CACHE", str(folder / "returns.txt"))
    with pytest.warns(nc.NanochainWarning, match="NANOCHAIN_CACHE"):
        assert "11 kg" in nc.ask("What does it weigh?", folder / "kestrel.txt").text


def test_skipped_files_are_named(folder):
    (folder / "scan.png").write_bytes(b"")
    with pytest.warns(nc.NanochainWarning, match=r"scan\.png"):
        nc.ask("Returns?", folder)
    with pytest.raises(nc.InputError, match=r"no document.*scan\.png"):
        nc.ask("Returns?", folder / "scan.png")


@pytest.mark.parametrize(
    "arguments",
    [{"question": " "}, {"source": "no/such/folder"}, {"source": ""}, {"source": ["text"]}, {"k": 0}, {"where": "x"}],
)
def test_bad_arguments_fail_before_any_indexing(folder, arguments):
    with pytest.raises(nc.InputError):
        nc.ask(**{"question": "Why?", "source": folder, **arguments})
    assert not list(Path(os.environ["NANOCHAIN_CACHE"]).iterdir())


@pytest.mark.limit
def test_an_overlong_question_is_refused(folder):
    with pytest.raises(nc.InputError, match="20,000"):
        nc.ask("x" * 20_001, folder)


def test_a_notebook_and_a_terminal_show_text_as_text():
    answer = nc.Answer("<b>x</b> [1]", [nc.Passage("<img>", "<i>\x1b[2J\n.pdf", 3)])
    assert answer.sources() == "[1] <i>[2J .pdf, page 3"
    assert not any(tag in answer._repr_html_() for tag in ("<b>x", "<img>", "<i>"))


def test_with_the_model_cached_the_keyless_path_opens_no_connection(reports, tmp_path):
    script = """
import sys
events = []
sys.addaudithook(lambda event, _: event.startswith("socket.") and events.append(event))
import nanochain as nc
assert "five years" in nc.ask("How long is the frame's warranty?", sys.argv[1]).text
assert not events, events
assert not {"chromadb", "openai", "tiktoken"} & set(sys.modules)
import os
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"  # onnxruntime's own sockets raise no audit event
"""
    environment = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    documents = shutil.copytree(EXAMPLES, tmp_path / "documents")
    subprocess.run([sys.executable, "-c", script, documents], check=True, env=environment)


def test_a_follow_up_swaps_one_name_for_another():
    memory = nc.SummaryBufferMemory()
    index = nc.vectorIndex(
        ["The Towpath costs 480 pounds.", "The Ridgeway costs 950 pounds.", "The Ridgeway is green."]
    )
    assert nc.ask("What does the Towpath cost?", index, memory=memory).text.startswith('"The Towpath costs')
    assert nc.ask("And the Ridgeway?", index, memory=memory).text.startswith('"The Ridgeway costs')


@pytest.mark.parametrize("number", ["1001", "1002", "1003"])
def test_with_no_model_the_row_that_the_question_names_is_quoted(tmp_path, number):
    (tmp_path / "orders.csv").write_text("order,status\n1001,shipped\n1002,cancelled\n1003,pending\n1004,returned")
    assert re.findall(r"100\d", nc.ask(f"What is the status of order {number}?", tmp_path).text) == [number]


def test_subscripts_are_not_citations_and_the_prompt_can_be_replaced():
    index, pieces = nc.vectorIndex(["Read row[12] and grid[1][9]."], embedder=FakeEmbedder()), []
    model = FakeModel(["Read argv[0], row[12] and grid[1][9] today[7] [1]."])
    answer = nc.ask("Read what?", index, model=model, prompt="Be brief.", on_text=pieces.append)
    assert answer.text == "".join(pieces) == "Read argv[0], row[12] and grid[1][9] today [1]."
    assert model.requests[0].messages[0].content == "Be brief."
