"""An agent against a real FastAPI service, with tools from the service's own spec."""

import asyncio
import json
import logging
import traceback
from typing import Annotated

import pytest
from fastapi import Depends, FastAPI, Form, HTTPException, Query, Request, Response, UploadFile
from fastapi.security import APIKeyQuery
from pydantic import BaseModel

from nanochain import ChatModel, ReActAgent, ToolError, load_openapi_tools
from nanochain.testing import FakeModel
from tests.support.openai_server import call
from tests.tools.serving import SECRET, serve_app


class Order(BaseModel):
    item: str
    count: int = 1
    note: str | None = None


def make_app(orders):
    def check(request: Request, response: Response, key: Annotated[str, Depends(APIKeyQuery(name="appid"))]):
        response.headers["X-Seen"] = request.url.query
        if key != SECRET:
            raise HTTPException(401, f"Bad key {key} in {request.url}")

    app = FastAPI(dependencies=[Depends(check)])

    @app.get("/stock/{item}", operation_id="stock")
    def stock(request: Request, item: str, size: Annotated[list[int] | None, Query()] = None):
        return {"item": item, "size": size, "left": 42, "self": str(request.url)}

    @app.post("/orders", operation_id="order")
    def order(order: Order):
        orders.append(order)
        return {"placed": order.count, "key": SECRET}

    @app.post("/photos", operation_id="upload")
    def upload(photo: UploadFile, title: Annotated[str, Form()]):
        return {"title": title, "bytes": photo.size}

    return app


@pytest.fixture(scope="module")
def service():
    orders = []
    with serve_app(make_app(orders)) as url:
        yield f"{url}/openapi.json", orders


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_an_agent_reads_writes_and_uploads(service, mode):
    url, orders = service
    model = FakeModel(
        [
            [FakeModel.call("stock", item="né", size=[4, 6]), FakeModel.call("upload", photo="abc", title="é")],
            FakeModel.call("order", item="nails", count=3),
            "Ordered.",
        ]
    )
    agent = ReActAgent(tools=load_openapi_tools(url, parameters={"appid": SECRET}, allow_writes=True), model=model)
    assert (agent.run("Order") if mode == "sync" else asyncio.run(agent.arun("Order"))) == "Ordered."
    stock, upload, order = [json.loads(m.content) for m in model.requests[-1].messages if m.role == "tool"]
    assert (stock["item"], stock["size"], stock["left"]) == ("né", [4, 6], 42)
    assert upload == {"title": "é", "bytes": 3}
    assert order == {"placed": 3, "key": "[redacted]"}
    assert orders.pop() == Order(item="nails", count=3)


def test_a_planted_secret_is_nowhere_but_on_the_wire(service, server, tmp_path, caplog, capsys):
    caplog.set_level(logging.DEBUG)
    url, orders = service
    tools = load_openapi_tools(url, parameters={"appid": SECRET})
    server.reply(call("stock", item="nails"), call("order", item="nails"), "Ordered.")
    calls = []
    model = ChatModel("any", cache=tmp_path / "cache", on_call=calls.append)
    agent = ReActAgent(verbose=True, tools=tools, model=model)
    paused = agent.solve("Order nails")
    assert (paused.stop_reason, orders) == ("approval", [])
    done = agent.resume(json.loads(json.dumps(paused.state)), approved=True)
    assert (done.text, orders.pop().item) == ("Ordered.", "nails")

    with pytest.raises(ToolError, match="401") as refused:
        load_openapi_tools(url, parameters={"appid": f"{SECRET}x"})[0](item="nails")
    places = {
        "schemas": json.dumps([tool.definition() for tool in tools]),
        "reprs": repr([tools, [vars(tool) for tool in tools], vars(agent), paused, done, calls]),
        "sent to the model": repr(server.requests),
        "state": json.dumps(paused.state),
        "cache": "".join(f.read_text("latin-1") for f in tmp_path.rglob("*") if f.is_file()),
        "log": caplog.text,
        "terminal": "".join(capsys.readouterr()),
        "exception": "".join(traceback.format_exception(refused.value)),
    }
    assert [place for place, text in places.items() if "FAKE" in text] == []
    assert all("[redacted]" in places[each] for each in ("sent to the model", "state", "log", "exception"))
    assert "Ordered." in places["cache"]
