"""Against the real langchain-core."""

import asyncio
from functools import partial
from typing import Annotated

import pytest
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import HumanMessage
from langchain_core.tools import InjectedToolArg, Tool, tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel

import nanochain as nc
from nanochain.langchain import from_langchain, to_langchain
from nanochain.testing import FakeEmbedder, FakeModel


class Line(BaseModel):
    item: str
    count: int = 1


@tool
def order(lines: list[Line], shop: Annotated[str, InjectedToolArg] = "Oslo") -> str:
    """Order items."""
    return f"{lines[0].count} {lines[0].item} in {shop}"


@tool
async def stock(item: str) -> int:
    """Count an item."""
    return len(item)


@pytest.mark.parametrize("is_async", [False, True])
def test_an_agent_calls_langchains_tools(is_async):
    tools = from_langchain([order, stock, Tool("shout", str.upper, "Shout.")])
    calls = [
        FakeModel.call("order", lines=[{"item": "bell"}]),
        FakeModel.call("stock", item="bell"),
        FakeModel.call("shout", **dict.fromkeys(tools[2].parameters["properties"], "hi")),
        FakeModel.call("order", lines=[{"item": "bell"}], shop="Rome"),
    ]
    agent = nc.ReActAgent(tools=tools, model=FakeModel([calls, "Done."]))
    run = asyncio.run(agent.asolve("Go.")) if is_async else agent.solve("Go.")
    assert [step.observation for step in run.steps[:3]] == ["1 bell in Oslo", "4", "HI"]
    assert run.steps[3].is_error
    assert (tools[0].description, list(tools[0].parameters["properties"])) == ("Order items.", ["lines"])


def test_a_tool_that_needs_langchains_runtime_is_refused():
    @tool
    def mine(user: Annotated[str, InjectedToolArg]):
        """List my orders."""

    with pytest.raises(nc.InputError, match="Context parameter"):
        from_langchain(mine)


def test_embeddings_and_documents_make_an_index_that_keeps_metadata_and_pages(tmp_path):
    pdf = {"source": "lease.pdf", "total_pages": 3, "team": "legal"}
    documents = [
        Document("The parties.", metadata=pdf | {"page": 0}),
        Document("The rent is 90 pounds.", metadata=pdf | {"page": 2}),
        Document("The rent of a bicycle.", metadata={"source": "shop.md", "team": "sales"}),
        Document("A loose note."),
    ]
    index = nc.vectorIndex(store=tmp_path, embedder=from_langchain(DeterministicFakeEmbedding(size=16)))
    index.add_documents(from_langchain(documents))
    assert len(index) == 3
    assert index.search("rent", 1, where={"team": "legal"})[0].place == "lease.pdf, page 3"
    assert index.search("rent", 1, where={"team": "sales"})[0].source == "shop.md"
    assert index.search("loose note", 1)[0].source
    with pytest.raises(nc.NanochainError, match="16"):
        nc.vectorIndex(store=tmp_path, embedder=from_langchain(DeterministicFakeEmbedding(size=8)))


def test_pages_with_different_labels_keep_their_own():
    pdf = {"source": "pay.pdf", "total_pages": 2}
    pages = [
        Document(f"Pay of {team}.", metadata=pdf | {"page": n, "team": team}) for n, team in [(0, "all"), (2, "hr")]
    ]
    index = nc.vectorIndex(embedder=FakeEmbedder())
    index.add_documents(from_langchain(pages))
    assert [each.context for each in index.search("pay", 5, where={"team": "all"})] == ["Pay of all."]
    assert index.search("pay", 5, where={"team": "hr"})[0].place == "pay.pdf, page 3"


def test_langchain_calls_our_tools_with_validation_and_masking():
    def add(a: int, b: int, user: nc.Context[int], api_key: str) -> int:
        """Add."""
        if a < 0:
            raise ValueError(f"Refused {api_key}")
        return a + b + user

    converted = to_langchain(nc.tool(partial(add, api_key="FAKE-key-1"), name="Add up"), context=10)
    offered = convert_to_openai_tool(converted)["function"]
    assert (offered["name"], list(offered["parameters"]["properties"])) == ("Add_up", ["a", "b"])
    assert converted.invoke({"a": 2, "b": "3"}) == asyncio.run(converted.ainvoke({"a": 2, "b": 3})) == 15
    failed = converted.invoke({"type": "tool_call", "id": "1", "name": "Add_up", "args": {"a": -1, "b": 0}})
    assert (failed.status, failed.content) == ("error", "Error: ValueError: Refused [redacted]")


def test_a_tool_that_needs_approval_must_be_named():
    refund = nc.tool(lambda: "Refunded.", name="refund", needs_approval=True)
    with pytest.raises(nc.InputError, match="allow_writes"):
        to_langchain([refund])
    assert to_langchain([refund], allow_writes=["refund"])[0].invoke({}) == "Refunded."


def test_an_index_is_a_retriever_in_a_chain():
    index = nc.vectorIndex(embedder=FakeEmbedder())
    index.add_documents([("a.txt", "The rent is 90."), ("b.txt", "The rent is 120.")], metadata=[{"n": 1}, {"n": 2}])
    retriever = to_langchain(index, k=2, where={"n": 2})
    [found] = retriever.invoke("rent")
    assert (found.page_content, found.metadata["source"], found.metadata["n"]) == ("The rent is 120.", "b.txt", 2)
    assert asyncio.run((retriever | len).ainvoke("rent")) == 1


@pytest.mark.parametrize(
    "use",
    [
        lambda: nc.ReActAgent(tools=[order]),
        lambda: nc.tool(order),
        lambda: nc.Toolbox([order], embedder=FakeEmbedder()),
        lambda: FakeModel(["Hi."]).complete("Hi", tools=[order]),
        lambda: FakeModel(["Hi."]).complete([HumanMessage("Hi")]),
        lambda: nc.ReActAgent(model=FakeListChatModel(responses=["Hi."])).run("Hi"),
        lambda: nc.vectorIndex(["a"], embedder=DeterministicFakeEmbedding(size=8)),
        lambda: nc.vectorIndex([Document("a")], embedder=FakeEmbedder()),
        lambda: nc.vectorIndex(embedder=FakeEmbedder()).add_documents(Document("a")),
        lambda: nc.ask("Why?", [Document("a")]),
        lambda: nc.ask("Why?", to_langchain(nc.vectorIndex(embedder=FakeEmbedder()))),
    ],
)
def test_passing_langchains_objects_directly_names_the_converters(use):
    with pytest.raises(nc.InputError, match=r"from_langchain.*to_langchain"):
        use()


def test_what_cannot_be_converted_is_refused():
    for value in (FakeListChatModel(responses=["Hi."]), "text", 7):
        with pytest.raises(nc.InputError, match="tools, embeddings and documents"):
            from_langchain(value)
