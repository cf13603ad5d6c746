import asyncio
import json
from dataclasses import dataclass

import pytest

import nanochain as nc
from nanochain.testing import FakeEmbedder, FakeModel, call


@dataclass
class User:
    id: str


def orders(user: nc.Context[User]):
    """List the user's orders."""
    return len(user.id)


@nc.tool(needs_approval=True)
def refund(user: nc.Context[User]):
    """Refund the user's last order."""
    raise LookupError(f"No order for {user}")


def test_tools_get_the_context_and_nothing_else_does(solve, tmp_path):
    model = FakeModel([call("orders"), call("refund"), "Sorry."])
    agent = nc.ReActAgent(tools=[orders, refund], model=model, store=tmp_path)
    paused = solve(agent, "?", context=User("ann-4711"))
    with pytest.raises(nc.InputError, match="context="):
        agent.resume(paused.state, approved=True)
    run = agent.resume(paused.state, approved=True, context=User("ann-4711"))
    assert [step.observation for step in run.steps] == ["8", "Error: LookupError: No order for [redacted]"]
    assert "ann-4711" not in json.dumps([paused.to_dict(), run.to_dict(), repr(model.requests)])
    assert not any(b"ann-4711" in file.read_bytes() for file in tmp_path.iterdir())


@pytest.mark.parametrize(
    "options",
    [
        lambda: {"tools": [orders]},
        lambda: {"tools": nc.Toolbox([orders], embedder=FakeEmbedder())},
        lambda: {"tools": [nc.ReActAgent(tools=[orders]).as_tool("clerk", "")]},
        lambda: {"tools": [("desk", "", nc.ReActAgent(tools=[orders]).as_tool("clerk", ""))]},
        lambda: {"memory": lambda user: nc.SummaryBufferMemory()},
        lambda: {"tools": [nc.ReActAgent(memory=lambda user: nc.SummaryBufferMemory()).as_tool("clerk", "")]},
    ],
)
def test_a_run_that_needs_a_context_and_has_none_fails_before_any_request(solve, options):
    with pytest.raises(nc.InputError, match="context="):
        solve(nc.ReActAgent(model=FakeModel(), **options()), "?")


def test_one_agent_keeps_concurrent_users_apart():
    def reply(request):
        last = request.messages[-1]
        return last.content if last.role == "tool" else call("orders")

    agent = nc.ReActAgent(tools=[orders], model=FakeModel([reply] * 60))

    async def serve_all():
        return await asyncio.gather(*(agent.arun("?", context=User("x" * n)) for n in range(30)))

    assert asyncio.run(serve_all()) == [str(n) for n in range(30)]


def test_the_searches_of_a_sub_agent_stay_within_the_tenant(solve):
    index = nc.vectorIndex(embedder=FakeEmbedder())
    for tenant, days in [("ann", 14), ("bob", 30)]:
        index.add_documents([f"Returns take {days} days."], metadata={"tenant": tenant})
    model = FakeModel([call("search_documents", query="returns 30 days"), "Two weeks [1]."])
    finder = nc.ReActAgent(tools=index.as_tools(where=lambda user: {"tenant": user.id}), model=model)
    agent = nc.ReActAgent(tools=[finder.as_tool("find", "")], model=FakeModel([call("find", task="?"), "Soon [1]."]))
    with pytest.raises(nc.InputError, match="context="):
        solve(agent, "?")
    assert [each.text for each in solve(agent, "?", context=User("ann")).citations] == ["Returns take 14 days."]
    assert "take 30" not in repr(model.requests)


def test_each_user_has_a_memory_and_resumes_only_their_own_run(tmp_path):
    def memory_of(user):
        return nc.SummaryBufferMemory(store=tmp_path, id=user.id)

    ann, bob = User("ann-4711"), User("bob-4712")
    agent = nc.ReActAgent(tools=[refund], model=FakeModel([call("refund"), "Hi.", "Sorry."]), memory=memory_of)
    state = agent.solve("Refund me.", context=ann).state
    agent.run("Hello.", context=bob)
    with pytest.raises(nc.InputError, match="same user"):
        agent.resume(state, approved=True, context=bob)
    agent.resume(state, approved=True, context=ann)
    assert [text for _, text in memory_of(ann).all_messages] == ["Refund me.", "Sorry."]
    assert [text for _, text in memory_of(bob).all_messages] == ["Hello.", "Hi."]
    assert ann.id not in json.dumps(state)
