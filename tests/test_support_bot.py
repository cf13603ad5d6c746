"""examples/support_bot.py under two real uvicorn workers, one of which is killed in the middle of a refund."""

import json
import os
import re
import runpy
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx2
import pytest
import uvicorn

import nanochain as nc
from tests.support.databases import free_port
from tests.support.openai_server import call, error
from tests.support.shared_state import SHARED_STORES, location
from tests.support.waiting import WAIT_SECONDS, eventually

ROOT = Path(__file__).parents[1]
USERS = range(1, 51)
FATAL_REFUND = 5
STAFF = {"token": "demo-staff"}


def scripted_model(body):
    last = body["messages"][-1]
    if last["role"] == "tool":
        if "days" in last["content"]:
            return "See the policy [1]."
        return f"Result: {last['content']}"
    if "Everything is down" in last["content"] or ("Hello" in last["content"] and body["model"] == "main"):
        return error(503, "Overloaded.")
    if "return" in last["content"]:
        return call("search_documents", query="returns within days")
    if "Where" in last["content"]:
        return call("get_order", number=7)
    if "Refund" in last["content"]:
        return call("refund_order", number=7)
    return "Hello to you."


@pytest.fixture
def orders(monkeypatch):
    """The orders by customer. The service kills the worker that asks for the fifth refund, after paying it."""
    example = runpy.run_path(ROOT / "examples/orders_service.py")
    for (customer, _), order in example["ORDERS"].items():
        order["item"] = f"Helmet of user{customer.removeprefix('customer-')}"
    refunds = []

    @example["app"].middleware("http")
    async def kill_a_worker(request, call_next):
        response = await call_next(request)
        if request.method == "POST":
            refunds.append(request.url.path)
            if len(refunds) == FATAL_REFUND:
                os.kill(int(request.headers["worker"]), signal.SIGKILL)
        return response

    config = uvicorn.Config(example["app"], log_level="error", ws="none", timeout_keep_alive=WAIT_SECONDS)
    service = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        monkeypatch.setenv("ORDERS_URL", f"http://127.0.0.1:{listener.getsockname()[1]}")
        thread = threading.Thread(target=service.run, args=[[listener]])
        thread.start()
        yield {customer: order for (customer, _), order in example["ORDERS"].items()}
        service.should_exit = True
        thread.join()


@contextmanager
def two_workers(folder, store):
    port = free_port()
    paths = [ROOT / "examples", ROOT, os.environ.get("PYTHONPATH", ROOT)]
    settings = {"SUPPORT_STORE": store, "NANOCHAIN_MODEL": "main", "FALLBACK_MODEL": "spare"}
    environment = os.environ | settings | {"PYTHONPATH": os.pathsep.join(map(str, paths))}
    options = f"--port {port} --workers 2 --log-level error --ws none --timeout-worker-healthcheck 8"
    command = [sys.executable, "-m", "uvicorn", "tests.support.watched_bot:app", *options.split()]
    with subprocess.Popen(command, cwd=folder, env=environment, start_new_session=True) as supervisor:
        try:
            # A new connection for each request, so that one conversation meets both workers.
            address = f"http://127.0.0.1:{port}"
            with httpx2.Client(base_url=address, timeout=WAIT_SECONDS, headers={"connection": "close"}) as client:
                eventually(lambda: len(list(folder.glob("spans-*"))) == 2)
                yield client
        finally:
            os.killpg(supervisor.pid, signal.SIGKILL)


def chat(client, user, message):
    """The events of one request."""

    def attempt():
        response = client.post("/chat", json={"message": message}, headers={"token": f"demo-{user}"})
        return [json.loads(line) for line in response.raise_for_status().text.splitlines()]

    return eventually(attempt)


def approve(client, user, run_id):
    def attempt():
        response = client.post(f"/approvals/customer-{user}/{run_id}", json={"approved": True}, headers=STAFF)
        if response.status_code in (409, 503):
            return None
        return response.raise_for_status().json()

    return eventually(attempt)


def answered(client, user, question):
    """The run that the service acknowledged."""
    *events, done = chat(client, user, f"{question} I am user{user}")
    if done["run"]["stop_reason"] == "answer":
        assert "".join(event["text"] for event in events if event["type"] == "text") == done["run"]["text"]
    return done["run"]


def conversation(client, user):
    """Each question of one user, with its run."""
    runs = {}

    def ask(question):
        runs[question] = answered(client, user, question)

    ask("Can I return it?")
    for question in ["Hello.", "Where is order 7?"][: user % 3]:  # The kill finds users at different points.
        ask(question)
    ask("Refund order 7.")
    with ThreadPoolExecutor(2) as staff:  # Two people approve at once.
        first, second = staff.map(approve, [client] * 2, [user] * 2, [runs["Refund order 7."]["id"]] * 2)
    assert first["text"] == second["text"]
    runs["Refund order 7."] = first
    return runs


@pytest.mark.skipif(os.name != "posix", reason="It kills process groups.")
@pytest.mark.parametrize("kind", SHARED_STORES[:2])
def test_fifty_users_and_a_killed_worker(kind, server, orders, tmp_path):
    store = location(kind, tmp_path)
    server.default = scripted_model
    with two_workers(tmp_path, store) as client:
        with ThreadPoolExecutor(len(USERS)) as users:
            conversations = dict(zip(USERS, users.map(conversation, [client] * len(USERS), USERS), strict=True))
        eventually(lambda: len(list(tmp_path.glob("spans-*"))) == 3)  # The killed worker has been replaced.
        for user in USERS[::5]:
            conversations[user]["Where is my money?"] = answered(client, user, "Where is my money?")

        assert chat(client, 60, "Everything is down")[-1]["type"] == "error"
        waiting = chat(client, 60, "Refund order 7.")[-1]["run"]["id"]
        assert client.get(f"/approvals/customer-60/{waiting}", headers=STAFF).json()[0]["name"] == "refund_order"
        for customer, headers, status in [(60, {"token": "demo-60"}, 403), (61, STAFF, 409)]:
            response = client.post(
                f"/approvals/customer-{customer}/{waiting}", json={"approved": True}, headers=headers
            )
            assert response.status_code == status
        assert orders["customer-60"]["refunds"] == orders["customer-61"]["refunds"] == 0

    interrupted = 0
    for user, runs in conversations.items():
        remembered = [text for _, text in nc.SummaryBufferMemory(store=store, id=f"customer-{user}").all_messages]
        exchanges = list(zip(remembered[::2], remembered[1::2], strict=True))
        for question, run in runs.items():
            assert (f"{question} I am user{user}", run["text"].replace(" [1]", "")) in exchanges
        assert remembered.count(f"Refund order 7. I am user{user}") == 1

        refunds = orders[f"customer-{user}"]["refunds"]
        if "may or may not" in runs["Refund order 7."]["text"]:
            interrupted += 1
            assert refunds <= 1
        else:
            assert refunds == 1
            assert f"Helmet of user{user}" in runs["Refund order 7."]["text"]

        seen = json.dumps(runs)
        assert set(re.findall(r"user\d+", seen)) <= {f"user{user}"}
        assert ("Tents" in seen, "handbook.pdf" in seen) == (user % 2 == 0, user % 2 == 1)
        assert runs["Can I return it?"]["citations"]
        if "Hello." in runs:
            assert runs["Hello."]["model"] == "spare"
    assert interrupted >= 1
    assert max(len(set(re.findall(r"user\d+", json.dumps(body)))) for body in server.requests) == 1

    spans = "".join(file.read_text() for file in tmp_path.glob("spans-*"))
    assert all(f'"{name}"' in spans for name in ("invoke_agent", "execute_tool refund_order", "retrieval"))
    assert not re.search(r"user\d|customer-\d", spans)
