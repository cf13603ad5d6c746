import pytest

import nanochain as nc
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
