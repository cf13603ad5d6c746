import asyncio
import threading
import time

import httpx2
import pytest

import nanochain as nc
from nanochain.testing import FakeModel
from tests.support.openai_server import Raw, error

both_forms = pytest.mark.parametrize("form", ["map", "amap"])


def mapped(form, model, prompts, **options):
    if form == "map":
        return model.map(prompts, **options)
    return asyncio.run(model.amap(prompts, **options))


def echo(body):
    return body["messages"][-1]["content"]


@both_forms
def test_order_failures_usage_and_resuming(server, tmp_path, form):
    replies = {"3": error(500, "Oops."), "5": "Five."}
    server.default = lambda body: replies.get(body["messages"][1]["content"]) or echo(body)
    model = nc.ChatModel("gpt-4o-mini", cache=tmp_path, max_retries=0)
    results = mapped(form, model, map(str, range(8)), output=int)
    assert results.failed == [3, 5]
    assert [each.parsed for each in results if isinstance(each, nc.Reply)] == [0, 1, 2, 4, 6, 7]
    assert results.usage == nc.Usage(90, 45)  # The three invalid tries were paid for too.
    assert results.usage.cost == pytest.approx((90 * 0.15 + 45 * 0.6) / 1e6)

    server.requests.clear()
    server.default = lambda body: body["messages"][1]["content"]
    again = mapped(form, model, map(str, range(8)), output=int)
    assert [each.parsed for each in again] == list(range(8))
    assert len(server.requests) == 2
    assert again.usage.cost == pytest.approx((20 * 0.15 + 10 * 0.6) / 1e6)


@both_forms
def test_exactly_as_many_are_in_flight_as_allowed(server, form):
    barrier, in_flight, peaks = threading.Barrier(3), [], []

    def answer(body):
        in_flight.append(body)
        peaks.append(len(in_flight))
        barrier.wait(20)
        in_flight.pop()
        return "Yes."

    server.default = answer
    assert mapped(form, nc.ChatModel(), ["?"] * 9, concurrency=3).failed == []
    assert max(peaks) == 3


@both_forms
def test_one_429_makes_every_worker_wait(server, form):
    arrivals, refused_at = [], []
    both_sent, refusal_seen = threading.Barrier(2), threading.Event()
    model = nc.ChatModel(max_retries=0, on_call=lambda call: call.error and refusal_seen.set())

    def answer(body):
        arrivals.append(time.monotonic())
        if len(arrivals) > 2:
            return echo(body)
        both_sent.wait(20)
        if echo(body) == "1":
            refusal_seen.wait(20)
            return "1"
        refused_at.append(time.monotonic())
        return Raw({"error": {"message": "Slow down."}}, 429, {"retry-after": "0.3"})

    server.default = answer
    assert [each.text for each in mapped(form, model, list("0123"), concurrency=2)] == list("0123")
    assert min(arrivals[2:]) >= refused_at[0] + 0.3


def test_a_lasting_rate_limit_or_an_empty_account_ends(server):
    server.default = error(429, "Slow down.")
    assert nc.ChatModel().map(["?"] * 3).failed == [0, 1, 2]
    server.requests.clear()
    server.default = error(429, "Pay up.", {"code": "insufficient_quota"})
    assert nc.ChatModel().map(["?"] * 3).failed == [0, 1, 2]
    assert len(server.requests) == 3


def test_a_providers_own_exception_costs_only_its_prompt():
    results = FakeModel(["A.", KeyError("b"), "C."]).map(["a", "b", "c"])
    assert (results.failed, results[2].text) == ([1], "C.")
    assert isinstance(results[1].__cause__, KeyError)


def test_mistakes_are_raised_before_any_request():
    model = FakeModel()
    assert model.map([]) == []
    for prompts, options in [("one", {}), (["?", []], {}), (["?"], {"concurrency": 0}), (["?"], {"outputs": int})]:
        with pytest.raises(nc.InputError):
            model.map(prompts, **options)


def test_every_prompt_gets_the_tools_and_attachments_of_an_iterator():
    model = FakeModel(["One.", "Two."])
    model.map(["1", "2"], tools=iter([("look", "Look.", str.upper)]), attachments=iter([b"%PDF-1.7"]))
    assert [(len(each.tools), len(each.messages[0].attachments)) for each in model.requests] == [(1, 1), (1, 1)]


def test_the_first_of_many_async_requests_gets_going_before_the_last_is_built():
    order = []

    async def answer(request):
        order.append("built")
        await asyncio.sleep(0)
        order.append("written")
        return httpx2.Response(200, json={"choices": [{"message": {"content": "Yes."}}]})

    async def ask_all():
        async with httpx2.AsyncClient(transport=httpx2.MockTransport(answer)) as client:
            model = nc.ChatModel(base_url="http://127.0.0.1:9/v1", http_client=client)
            await model.acomplete("?")  # The client's first request waits for a thread.
            order.clear()
            return await model.amap(["?"] * 40, concurrency=40)

    assert [reply.text for reply in asyncio.run(ask_all())] == ["Yes."] * 40
    assert order.index("written") < 20
