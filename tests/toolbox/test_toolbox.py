import asyncio
import json
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import nanochain as nc
from nanochain import InputError, MemScore, NanochainWarning, StoreError, Tool, Toolbox
from nanochain.testing import FakeEmbedder, FakeModel
from tests.support.databases import SERVERS, running


def forecast(city: str) -> str:
    """Get the weather forecast."""
    return f"Rain in {city}"


async def send_mail(to: str) -> str:
    """Send an email."""
    return f"Sent to {to}"


def tool(name, description="", **properties):
    return Tool(name, description, dict, {"properties": properties})


def box(tools=(forecast, send_mail), **options):
    return Toolbox(tools, **{"embedder": FakeEmbedder()} | options)


def names(tools):
    return [each.name for each in tools]


def test_importing_loads_nothing_heavy():
    code = "import sys, nanochain.toolbox.toolbox; print({'numpy', 'nanochain.search.index'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_register_list_call_and_remove():
    toolbox = box([send_mail])
    assert toolbox.add(forecast) is forecast
    assert (names(toolbox), len(toolbox), repr(toolbox)) == (["send_mail", "forecast"], 2, "<Toolbox of 2 tools>")
    assert toolbox.call("forecast", city="Oslo") == "Rain in Oslo"
    assert asyncio.run(toolbox.acall("send_mail", to="Al")) == "Sent to Al"
    assert names(asyncio.run(toolbox.asearch("weather", 1))) == ["forecast"]
    assert toolbox.remove("forecast")
    assert "forecast" not in toolbox and [] not in toolbox
    assert names(toolbox.search("weather")) == ["send_mail"]
    with pytest.warns(NanochainWarning, match="no tool named 'forecast'"):
        assert not toolbox.remove("forecast")


@pytest.mark.parametrize("kind", [KeyError, InputError])
def test_an_unknown_name_suggests_the_right_one(kind):
    with pytest.raises(kind, match=r"^The toolbox has no tool named 'forcast'. Did you mean 'forecast'"):
        box().call("forcast")


def test_a_name_is_taken_only_once():
    toolbox = box([forecast, forecast, send_mail])
    toolbox.search("weather")
    with pytest.raises(InputError, match="Two tools are named 'forecast'"):
        toolbox.add(tool("forecast", "Predict sales."))
    toolbox.add(new := tool("forecast", "Predict sales."), replace=True)
    assert toolbox.search("sales", 1) == [new]


def test_operations_of_one_name_in_two_specs_both_stay(server):
    def load(summary):
        paths = {"/items": {"get": {"operationId": "list", "summary": summary}}}
        return nc.load_openapi_tools({"openapi": "3.0.0", "paths": paths}, base_url=server.url)

    tools = load("List invoices") + load("List songs")
    with pytest.warns(NanochainWarning, match="'list_2'"):
        toolbox = box(tools, always=tools[1:])
    assert (names(toolbox), names(tools), toolbox.always) == (["list", "list_2"], ["list", "list"], ["list_2"])
    assert toolbox.populate_tools("songs", 1)[0]["function"]["name"] == "list_2"


def test_populate_tools_gives_copies_in_openai_format():
    toolbox = box()
    [found] = toolbox.populate_tools("weather", 1)
    assert found == {"type": "function", "function": toolbox["forecast"].definition()}
    found["function"]["parameters"]["properties"].clear()
    assert "city" in toolbox["forecast"].parameters["properties"]


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("get user", "getUserById"),
        ("post a message", "chat.postMessage"),
        ("youtube", "YouTube.search"),
        ("http headers", "readHTTPHeaders"),
        ("kelvin", "convert"),
        ("postal code", "locate"),
        ("zebra", "wordy"),
        ("odd", "odd\x00\ud83d" + "x" * 2000),
    ],
    ids=lambda value: ascii(value[:20]),
)
def test_names_parameters_and_long_descriptions_are_searched(query, name):
    tools = [tool(n) for n in ("getUserById", "chat.postMessage", "YouTube.search", "readHTTPHeaders")]
    tools += [tool("convert", unit={"enum": ["kelvin", 3]}, anything=True), tool("odd\x00\ud83d" + "x" * 2000)]
    tools += [tool("locate", zip={"description": "A postal code"}), tool("wordy", "Much is said. " * 300 + "zebra")]
    tools += [tool("wide", **{f"field{number}": {"description": "Some text"} for number in range(900)})]
    assert names(box(tools, embedder=FakeEmbedder(dimensions=4096)).search(query, 1)) == [name]


def test_an_exact_name_comes_first():
    toolbox = box([tool("the"), *(tool(f"t{number}", "the the thing") for number in range(200))])
    assert names(toolbox.search("the", 1)) == ["the"]
    assert len(toolbox.search("thing", 500)) == 201


def test_the_default_embedder_finds_both_halves_of_a_request():
    texts = ["Book a restaurant", "Get the weather forecast", "Plan a trip", "Find flights", "Show a city map"]
    toolbox = Toolbox([tool(f"tool{number}", text) for number, text in enumerate(texts)])
    found = toolbox.search("We are in Rome tomorrow. Is it raining there, and where can we eat pizza?", 2)
    assert {each.description for each in found} == set(texts[:2])
    assert len(toolbox.search("42")) == len(toolbox.search("word " + " ".join(chr(97 + n) * 3 for n in range(26)))) == 5


def test_a_long_request_does_not_drown_the_words_that_name_its_tool():
    class Misled(FakeEmbedder):
        def embed(self, texts):
            return np.array([[0.96, 0.28] if "currency" in text else [1.0, 0.0] for text in texts])

    tools = [tool("plan", "Plan a trip."), tool("convert", "Exchange currency, such as euros and francs.")]
    story = " ".join(f"detail{number}" for number in range(60))
    assert names(box(tools, embedder=Misled()).search(f"{story}. Exchange euros for francs.", 1)) == ["convert"]


def test_embedding_is_lazy_batched_and_never_repeated(tmp_path):
    embedder, batches = FakeEmbedder(), []
    embedder.embed = lambda texts, embed=embedder.embed: batches.append(texts) or embed(texts)
    with box(store=tmp_path, embedder=embedder) as toolbox:
        assert batches == []
        toolbox.search("weather")
        toolbox.search("weather")
        assert len(batches) == 2
    batches.clear()
    with box([forecast, send_mail, tool("new", "Fresh.")], store=tmp_path, embedder=embedder) as toolbox:
        assert names(toolbox.search("weather", 1)) == ["forecast"]
    assert batches == [["new: Fresh."], ["weather"]]


def test_a_failed_embedding_is_tried_again(monkeypatch):
    toolbox = box(embedder=(embedder := FakeEmbedder()))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(embedder, "embed", lambda texts: 1 / 0)
        toolbox.search("weather")
    assert names(toolbox.search("weather", 1)) == ["forecast"]


@pytest.fixture(params=["folder", *(pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in SERVERS)])
def place(request, tmp_path):
    return {"store": tmp_path if request.param == "folder" else running(request.param).url, "name": uuid.uuid4().hex}


def test_two_toolboxes_share_a_store(place):
    crowd = [tool(f"weather'{number}\"$", "weather") for number in range(120)]
    with box([forecast, send_mail, *crowd], **place) as first, box([send_mail], **place) as second:
        assert set(first.search("weather")) < set(crowd)
        assert names(second.search("weather")) == ["send_mail"]
        assert names(second.search("forecast")) == ["send_mail"]
        assert second.populate_tools("forecast", 1, stored=True) == first.populate_tools("forecast", 1)
        assert second.remove("forecast")
        assert names(first.search("the forecast", 1)) == ["forecast"]
        assert set(second.prune()) == {"forecast", *names(crowd)}
        assert len(second.populate_tools("weather", 9, stored=True)) == 1
    with pytest.raises(StoreError, match="embedder"):
        box(embedder=FakeEmbedder("other"), **place)


def test_examples_are_kept_in_any_store_with_the_default_embedder(place):
    replies = ["Here they are:\n```\n1. Is the match called off?\n- Is the match called off?\n```", '* "Write to Al"']
    with Toolbox([forecast, send_mail], **place) as toolbox, FakeModel(replies) as model:
        assert toolbox.write_examples(model, concurrency=1) == 2
    with Toolbox([forecast, send_mail], **place) as toolbox:
        assert names(toolbox.search("Will they call the match off and notify us?", 1)) == ["forecast"]
        assert toolbox.write_examples(FakeModel()) == 0


def test_examples_are_paid_for_again_only_after_a_change():
    toolbox = box(embedder=(embedder := FakeEmbedder()))
    toolbox.prepare()
    embedder.embedded.clear()
    with pytest.raises(nc.ModelError):
        toolbox.write_examples(FakeModel(["Sure:\n1. umbrella\n- umbrella", nc.ModelError("down")]), concurrency=1)
    assert embedder.embedded == ["umbrella"]
    assert toolbox.write_examples(FakeModel(["letter"])) == 1
    assert toolbox.write_examples(model := FakeModel(["a", "b"]), prompt="Use {French}.", count=2) == 2
    assert model.requests[0].messages[0].content == "Use {French}. Write 2."
    toolbox.add(tool("forecast", "Predict sales."), replace=True)
    assert toolbox.write_examples(FakeModel(["c"]), prompt="Use {French}.", count=2) == 1


def test_the_stored_format(tmp_path):
    metadata = json.loads((Path(__file__).parents[1] / "fixtures/formats/toolbox-1.json").read_text())
    with nc.vectorIndex(store=tmp_path, name="tools", embedder=FakeEmbedder()) as index:
        index.add_documents(["weather", "a note"], ids=["forecast", "note"], metadata=[metadata, None])
        with box([], store=tmp_path) as toolbox:
            assert [each["function"]["name"] for each in toolbox.populate_tools("note", stored=True)] == ["forecast"]
            toolbox.add(tool("forecast", "Get the weather."))
            toolbox.add(tool("decoy", "Other things."))
            assert names(toolbox.search("umbrella", 1)) == ["forecast"]
            assert toolbox.prune() == []
            index.add_documents(["weather"], ids=["later"], metadata={"toolbox": 2})
            with pytest.raises(StoreError, match="Upgrade"):
                toolbox.prune()


def test_uses_count_only_with_memscore_and_only_when_they_succeed():
    tools = [Tool("x", "Send an email.", forecast), Tool("y", "Send an email.", forecast), tool("c", "Other")]
    plain, weighed = box(tools), box(tools, memscore=MemScore())
    first, second, _ = names(plain.search("email"))
    with pytest.raises(InputError):
        weighed.call(second)
    assert names(weighed.search("email")) == [first, second, "c"]
    for toolbox in plain, weighed:
        toolbox.call(second, city="Oslo")
        for name in ["c"] * 99 + ["unknown", None]:
            toolbox.record_use(name)
    assert names(plain.search("email")) == [first, second, "c"]
    assert names(weighed.search("email")) == [second, first, "c"]


def test_always():
    toolbox = box([forecast], always=["forecast", send_mail])
    toolbox.remove("forecast")
    assert toolbox.always == names(toolbox) == ["send_mail"]
    later = box([], always="forecast")
    with pytest.raises(InputError, match="always names"):
        later.search("weather")
    later.add(forecast)
    assert names(later.search("weather")) == later.always


def test_quick_calls_do_not_wait_for_embedding():
    embedder, started, go = FakeEmbedder(), threading.Event(), threading.Event()
    embedder.embed = lambda texts, embed=embedder.embed: (started.set(), go.wait(30), embed(texts))[-1]
    toolbox = box(embedder=embedder)
    with ThreadPoolExecutor() as pool:
        searching = pool.submit(toolbox.search, "weather")
        started.wait(30)
        toolbox.record_use("forecast")
        toolbox.add(new := tool("send_mail", "Post a parcel."), replace=True)
        assert not searching.done()
        go.set()
    assert toolbox.search("parcel", 1) == [new]
    assert "send mail: Post a parcel." in embedder.embedded


def test_threads_add_search_and_remove():
    toolbox = box()

    def work(number):
        toolbox.add(mine := tool(f"t{number}", f"topic{number}x"))
        return toolbox.search(f"topic{number}x", 1) == [mine] and toolbox.remove(mine.name)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(60)))
    assert len(toolbox) == 2


def test_nothing_to_find():
    assert box([]).search("a") == box().search(" ") == box().search("a", 0) == []


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: box(forecast),
        lambda: box(k=-1),
        lambda: box(always=["typo"]),
        lambda: box(embedder="name"),
        lambda: box(keyword_weight=2),
        lambda: box().search(None),
        lambda: box().remove(forecast),
        lambda: box().populate_tools("a", 1.5),
        lambda: box().write_examples(FakeModel(), count=0),
    ],
)
def test_bad_arguments(mistake):
    with pytest.raises(InputError):
        mistake()


@pytest.mark.limit
def test_oversized_input_is_refused():
    with pytest.raises(InputError, match="at most"):
        box().search("word " * 10**6)
    with pytest.raises(InputError, match="1 to 50"):
        box().write_examples(FakeModel(), count=51)


def test_populated_names_suit_function_calling_and_can_be_called():
    toolbox = nc.Toolbox([("New tool", "Shout text.", lambda text: text.upper())], embedder=FakeEmbedder())
    [definition] = toolbox.populate_tools("shout")
    assert definition["function"]["name"] == "New_tool"
    assert toolbox.call("New_tool", text="a") == "A"


def test_the_same_operation_of_two_services_is_kept_twice():
    spec = {"openapi": "3.0.0", "paths": {"/items": {"get": {"operationId": "items"}}}}
    tools = [nc.load_openapi_tools(spec, base_url=f"http://127.0.0.1/{name}")[0] for name in "ab"]
    with pytest.warns(nc.NanochainWarning):
        assert [tool.name for tool in nc.Toolbox(tools, embedder=FakeEmbedder())] == ["items", "items_2"]
