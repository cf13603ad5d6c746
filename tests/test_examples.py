import json
import runpy
import socket
import sys
import threading
from pathlib import Path

import nbformat
import pytest
import uvicorn
from fastapi.testclient import TestClient
from nbclient import NotebookClient

from tests.support.openai_server import call, error

EXAMPLES = Path(__file__).parents[1] / "examples"


def echo(body):
    return body["messages"][-1]["content"]


@pytest.fixture
def orders(monkeypatch):
    example = runpy.run_path(EXAMPLES / "orders_service.py")
    service = uvicorn.Server(uvicorn.Config(example["app"], log_level="error", ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        monkeypatch.setenv("ORDERS_URL", f"http://127.0.0.1:{listener.getsockname()[1]}")
        thread = threading.Thread(target=service.run, args=[[listener]])
        thread.start()
        yield example["ORDERS"]
        service.should_exit = True
        thread.join()


def test_the_support_bot_keeps_users_apart_and_refunds_only_with_approval(server, orders):
    with TestClient(runpy.run_path(EXAMPLES / "support_bot.py")["app"]) as client:

        def say(token, message, *replies):
            server.reply(*replies)
            lines = client.post("/chat", json={"message": message}, headers={"token": token}).text.splitlines()
            *pieces, last = map(json.loads, lines)
            assert last["status"] != "answer" or "".join(each["piece"] for each in pieces) == last["text"]
            return last

        def decide(token):
            return client.post("/approvals/customer-1", json={"approved": True}, headers={"token": token})

        assert "30 days" in say("demo-1", "My first words.", call("search_documents", query="returns"), echo)["text"]
        assert say("demo-2", "Returns?", call("search_documents", query="returns"), echo)["sources"] == ["returns"]
        assert "no such order" in say("demo-2", "Order 7?", call("get_order", number=7), echo)["text"]
        assert "My first words." not in json.dumps(server.requests[-1])
        assert say("demo-2", "Hello?", error(400, "No."))["status"] == "error"

        server.default = "Noted."
        assert say("demo-1", "Refund 7.", call("refund_order", number=7))["status"] == "approval"
        assert (decide("demo-1").status_code, orders["customer-1", 7]["refunded"]) == (403, False)
        assert decide("demo-staff").json()["status"] == "answer"
        assert (decide("demo-staff").status_code, orders["customer-1", 7]["refunded"]) == (404, True)


def test_an_agent_over_300_tools(server, capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["many_tools.py"])
    server.reply(call("cellar_humidity"), echo)
    assert len(runpy.run_path(EXAMPLES / "many_tools.py")["toolbox"]) == 300
    offered = [tool["function"]["name"] for tool in server.requests[0]["tools"]]
    assert "cellar_humidity" in offered and len(offered) == 6
    assert capsys.readouterr().out.endswith("Final Answer: 62%\n")


def test_the_notebook_runs_in_a_real_kernel(server):
    server.reply("Five <years> [1].", "Two years [1].", "Keep it [1].", call("stock", item="helmet"), echo)
    notebook = nbformat.read(EXAMPLES / "questions.ipynb", 4)
    NotebookClient(notebook, timeout=120, resources={"metadata": {"path": EXAMPLES}}).execute()
    outputs = [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]
    page = outputs[0][-1].data["text/html"]
    assert "Five &lt;years&gt;" in page and "warranty.md" in page
    assert "".join(each.text for each in outputs[-1]).endswith("Final Answer: 3\n")
