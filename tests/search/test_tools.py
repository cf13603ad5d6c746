import re
import shutil
from pathlib import Path

import pytest

import nanochain as nc
from nanochain.search import matching
from nanochain.testing import FakeEmbedder, FakeModel, call


@pytest.fixture(scope="module")
def index():
    index = nc.vectorIndex(embedder=FakeEmbedder())
    for team, pages in [("sales", ["Targets for spring.", "Discounts stop at 9."]), ("hr", ["Salaries rise by 4."])]:
        index.add_documents([nc.Document.from_pages(f"{team}/plan.pdf", pages)], metadata={"team": team})
    return index


def test_the_tools_search_read_and_list(index):
    search, read, list_files = index.as_tools()[:3]
    assert all(tool.read_only for tool in (search, read, list_files))
    assert search.call(query="discounts")[0].place == "sales/plan.pdf, page 2"
    assert {passage.source for passage in search.call(query="discounts", files=["hr/plan.pdf"])} == {"hr/plan.pdf"}
    assert read.call(file="sales/plan.pdf", page=1)[0].text.strip() == "Targets for spring."
    assert list_files.call(query="salaries").splitlines()[1].startswith("- hr/plan.pdf")


@pytest.mark.parametrize(
    ("file", "page", "message"), [("sales/plan.pdf", 3, "pages 1 to 2"), ("plan.pdf", 1, "No single file")]
)
def test_a_wrong_page_or_an_ambiguous_name_says_what_there_is(index, file, page, message):
    with pytest.raises(nc.ToolError, match=message):
        index.as_tools()[1].call(file=file, page=page)


def test_a_file_outside_the_filter_looks_like_one_that_does_not_exist(index):
    where = {"team": "sales"}
    _, read, list_files = index.as_tools(where=where)[:3]
    where.clear()
    errors = []
    for name in ("hr/plan.pdf", "xx/plan.pdf"):
        with pytest.raises(nc.ToolError) as raised:
            read.call(file=name, page=1)
        errors.append(str(raised.value).replace(name, ""))
    assert errors[0] == errors[1]
    assert "hr/" not in list_files.call(query="salaries")


def seen_by_the_model(index, where, context):
    model = FakeModel([call("search_documents", query="salaries discounts"), "Done."])
    nc.ReActAgent(tools=index.as_tools(where=where), model=model).solve("Go.", context=context)
    return model.requests[-1].messages[-1].content


@pytest.mark.parametrize(
    ("team", "own", "other"), [("sales", "Discounts", "Salaries"), ("hr", "Salaries", "Discounts")]
)
def test_the_filter_can_come_from_the_context(index, team, own, other):
    seen = seen_by_the_model(index, lambda user: {"team": user["team"]}, {"team": team})
    assert own in seen
    assert other not in seen


@pytest.mark.parametrize("where", [lambda user: None, lambda user: user["missing"], lambda user: {"$bad": user["key"]}])
def test_a_filter_function_that_fails_opens_nothing_and_leaks_nothing(index, where):
    seen = seen_by_the_model(index, where, {"key": "hunter2"})
    assert "where=" in seen
    assert not any(word in seen for word in ("Salaries", "Discounts", "hunter2"))


def tools_of(index, **options):
    return {tool.name: tool for tool in index.as_tools(**options)}


def read_all(tool, **arguments):
    """Each result, for as long as it says where to go on."""
    results, start = [], 0
    while start is not None:
        result = tool(start=start, **arguments)
        results.append(result if isinstance(result, str) else result.for_model())
        assert len(results[-1]) <= 16_000
        more = re.search(r"use start=(\d+)", results[-1])
        start = more and int(more[1])
    return results


@pytest.fixture(scope="module")
def contracts():
    index = nc.vectorIndex(embedder=FakeEmbedder())
    for n in range(90):
        clauses = "".join(f"Clause {clause} binds the parties to keep their secrets well. " for clause in range(40))
        pages = [f"STANDARD FORM\nAgreement with Firm{n}\n{clauses}", f"{clauses}\n\nThe law of State{n} governs."]
        index.add_documents(nc.Document.from_pages(f"c{n:02}.pdf", pages), metadata={"open": n < 83})
    return index


def test_each_file_gives_every_file_once_within_the_filter(contracts):
    search = tools_of(contracts, where={"open": True})["search_documents"]
    results = read_all(search, query="which law governs", each_file=True)
    assert len(results) == 3
    assert "83 files" in results[0].partition("\n")[0]
    assert re.findall(r"law of State(\d+)", "".join(results)) == [str(n) for n in range(83)]


def test_each_file_finishes_a_sentence_that_a_page_cuts():
    pages = ["The governing law is that of\n6", "Delaware. Notices go by post."]
    index = nc.vectorIndex([nc.Document.from_pages("a.pdf", pages)], embedder=FakeEmbedder())
    assert "Delaware" in index.as_tools()[0](query="governing law", each_file=True).for_model()


def test_a_search_says_how_much_it_shows_and_can_skip_files(contracts):
    search = tools_of(contracts, where={"open": True}, k=1)["search_documents"]
    assert search(query="State7").for_model().startswith("Shown: 1 of 166 pages, from 1 of 83 files.")
    assert "c07.pdf" not in search(query="State7", start=1).for_model()


@pytest.mark.parametrize("query", ["", "Firm7"])
def test_the_list_is_whole_and_its_titles_tell_files_apart(contracts, query):
    results = read_all(tools_of(contracts, where={"open": True})["list_documents"], query=query)
    assert results[0].startswith("83 files")
    assert sorted(re.findall(r"- c(\d+)", "".join(results))) == [f"{n:02}" for n in range(83)]
    assert "- c07.pdf (2 pages): Agreement with Firm7\n" in results[0]


def test_find_text_counts_and_pages_every_occurrence_within_the_filter(contracts):
    find = tools_of(contracts, where={"open": True})["find_text"]
    results = read_all(find, text="LAW OF")
    assert results[0].startswith("83 matches in 83 files, of 83 searched.\n- c00.pdf: 1, on page 2\n")
    assert re.findall(r"law of State(\d+)", "".join(results)) == [str(n) for n in range(83)]
    assert find(text="State85").for_model().startswith("0 matches in 0 files")
    assert find(text="clause", files=["c01"]).for_model().startswith("80 matches in 1 file")
    assert find(text=r"state[1-3]\b", regex=True).for_model().startswith("3 matches in 3 files")


@pytest.mark.parametrize(
    ("wanted", "text"),
    [
        ("kırtasiye", "KIRTASİYE"),
        ("KIRTASİYE", "kırtasiye"),
        ("كتاب عربي", "کتاب عربی"),
        ("STRASSE", "Straße"),
        ("net income", "net\n  income"),
        ("buyer's (a+)", "Buyer’s (A+)"),
    ],
)
def test_find_text_ignores_case_spacing_and_forms_of_letters(wanted, text):
    index = nc.vectorIndex([("a.txt", f"İİİ {'word ' * 200}{text} {'word ' * 200}")], embedder=FakeEmbedder())
    [passage] = tools_of(index)["find_text"](text=wanted)
    assert text in passage.text


def test_find_text_shows_a_row_under_its_header():
    rows = "".join(f"Cost {n} | {n}1 | {n}2\n" for n in range(100))
    index = nc.vectorIndex([nc.Document.from_pages("a.pdf", [f"Item | 2024 | 2023\n{rows}"])], embedder=FakeEmbedder())
    assert tools_of(index)["find_text"](text="cost 77")[0].context == "Item | 2024 | 2023\n[…]\nCost 77 | 771 | 772"


@pytest.mark.parametrize(("pattern", "message"), [("(a+)+$", "too long"), ("(", "not a valid"), (" ", "1 to")])
def test_a_bad_regex_is_an_error_and_never_a_hang(pattern, message, monkeypatch):
    monkeypatch.setattr(matching, "REGEX_SECONDS", 1)
    index = nc.vectorIndex(["a" * 200 + "b"], embedder=FakeEmbedder())
    with pytest.raises(nc.ToolError, match=message):
        tools_of(index)["find_text"](text=pattern, regex=True)


def test_read_document_gives_as_many_pages_as_fit():
    pages = ["", *(f"Page {n}. {'word ' * 800}" for n in range(2, 9))]
    read = nc.vectorIndex([nc.Document.from_pages("a.pdf", pages)], embedder=FakeEmbedder()).as_tools()[1]
    result = read(file="a.pdf", page=1, last_page=99)
    assert [passage.page for passage in result] == [2, 3, 4]
    assert "For more, use page=5. Page 1 has no text." in result.for_model()


def test_the_outline_has_headings_captions_pictures_and_tables():
    pages = ["# Results\nProse.", "[Picture]\nAbbildung 5: Umsatz", "Year | Sales\n2024 | 5\n2025 | 6"]
    index = nc.vectorIndex([nc.Document.from_pages("a.pptx", pages)], embedder=FakeEmbedder())
    assert tools_of(index)["outline_document"](file="a.pptx").splitlines()[1:] == [
        "page 1: # Results",
        "page 2: [Picture]",
        "page 2: Abbildung 5: Umsatz",
        "page 3: Table: Year | Sales",
    ]


@pytest.fixture
def folder(tmp_path):
    shutil.copy(Path(__file__).parents[2] / "examples/documents/handbook.pdf", tmp_path)
    (tmp_path / "note.txt").write_text("Figure 5 shows the otters.")
    orders = "".join(f"{70000 + n},Client {n},{'refunded' if n % 100 == 0 else 'paid'}\n" for n in range(6000))
    (tmp_path / "orders.csv").write_text(f"Order,Customer,Status\n{orders}")
    index = nc.vectorIndex(embedder=FakeEmbedder())
    index.sync(tmp_path)
    return index


def test_only_the_tools_that_apply_are_offered(folder):
    always = ["search_documents", "read_document", "list_documents", "find_text", "outline_document"]
    assert list(tools_of(folder, where={"source": "note.txt"})) == always
    assert list(tools_of(folder, where={"source": "orders.csv"})) == [*always, "query_tables"]
    assert list(tools_of(folder, where={"source": "handbook.pdf"})) == [*always, "view_page"]
    assert len(tools_of(folder, where={"source": "note.txt"}, every=True)) == len(tools_of(folder)) == 7


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("view_page", {"file": "handbook.pdf", "page": 1}),
        ("outline_document", {"file": "handbook.pdf"}),
        ("find_text", {"text": "paid", "files": ["orders.csv"]}),
        ("query_tables", {"sql": 'SELECT * FROM "orders.csv"'}),
    ],
)
def test_no_tool_reaches_past_the_filter(folder, name, arguments):
    with pytest.raises(nc.ToolError):
        tools_of(folder, where={"source": "note.txt"}, every=True)[name](**arguments)


def test_a_viewed_page_reaches_the_model_and_can_be_cited_while_its_file_is_unchanged(folder, tmp_path):
    model = FakeModel([call("view_page", file="handbook", page=2, region="top"), "So it is [1]."])
    run = nc.ReActAgent(tools=folder.as_tools(), model=model).solve("Look.")
    assert [each.media_type for each in model.requests[-1].messages[-1].attachments] == ["image/png"]
    assert run.citations[0].place == "handbook.pdf, page 2"
    (tmp_path / "handbook.pdf").unlink()
    with pytest.raises(nc.InputError, match="not on this machine") as raised:
        tools_of(folder)["view_page"](file="handbook.pdf", page=2)
    assert str(tmp_path) not in str(raised.value)


def test_the_rows_of_a_large_table_are_found_and_counted_but_take_no_other_questions(folder):
    assert folder.search("status of order 74242")[0].text == "Order: 74242 | Customer: Client 4242 | Status: paid"
    assert folder.search("What does figure 5 show?")[0].source == "note.txt"
    assert "74242" not in folder.search("order 74242", where={"source": "note.txt"}).for_model()
    assert tools_of(folder)["find_text"](text="REFUNDED").for_model().startswith("60 matches in 1 file")


def test_find_text_also_looks_in_the_title_above_a_large_table(tmp_path):
    rows = "".join(f"{number},paid,{number % 7}\n" for number in range(6000))
    (tmp_path / "orders.csv").write_text(f"Harbour ledger,,\n,,\nOrder,Status,Items\n{rows}")
    with nc.answer.index_folder(tmp_path / "orders.csv") as index:
        assert index.as_tools()[3](text="harbour").for_model().startswith("1 match in 1 file")
