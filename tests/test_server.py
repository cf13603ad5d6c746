"""The OpenAI-compatible endpoint, through the real openai client."""

import asyncio
import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import httpx2
import openai
import pytest
from fastapi import FastAPI

import nanochain as nc
from nanochain.testing import FakeEmbedder, FakeModel
from tests.support.databases import free_port, postgres_url  # noqa: F401
from tests.support.openai_server import delta, error, events
from tests.support.waiting import eventually
from tests.tools.serving import serve_app

QUESTION = [{"role": "user", "content": "What is the rent?"}]
both_forms = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture
def client_of():
    with ExitStack() as stack:

        def client_of(app, path=""):
            url = stack.enter_context(serve_app(app))
            return stack.enter_context(openai.OpenAI(base_url=f"{url}{path}/v1", api_key="ada"))

        yield client_of


@pytest.fixture
def index():
    index = nc.vectorIndex(embedder=FakeEmbedder())
    for owner, rent in [("ada", 90), ("bob", 120)]:
        index.add_documents([(f"{owner}.txt", f"The rent is {rent} pounds.")], metadata={"owner": owner})
    return index


def key_of(request):
    return request.headers.get("authorization", "").removeprefix("Bearer ")


def chat(client, messages=QUESTION, stream=False, **options):
    """The reply's text and usage."""
    if not stream:
        reply = client.chat.completions.create(model="any", messages=messages, **options)
        return reply.choices[0].message.content, reply.usage
    usage = {"include_usage": True}
    *chunks, last = client.chat.completions.create(
        model="any", messages=messages, stream=True, stream_options=usage, **options
    )
    assert [chunk.choices[0].finish_reason for chunk in chunks][-2:] == [None, "stop"]
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks), last.usage


@both_forms
def test_a_folder_answers_with_its_sources_and_follows_its_files(client_of, server, tmp_path, stream):
    (tmp_path / "lease.txt").write_text("The rent is 90 pounds.")
    api = FastAPI()
    api.mount("/chat", nc.asgi(tmp_path, model="tiny", name="leases"))
    client = client_of(api, "/chat")
    assert [model.id for model in client.models.list()] == ["leases"]

    server.reply("It is 90 pounds [1].", "It is 120 pounds [1].")
    text, usage = chat(client, stream=stream)
    assert (text, usage.total_tokens) == ("It is 90 pounds [1].\n\n[1] lease.txt", 15)

    (tmp_path / "lease.txt").write_text("The rent is now 120 pounds.")
    chat(client, [*QUESTION, {"role": "assistant", "content": text}, {"role": "user", "content": "And the rent now?"}])
    _, asked, answered, latest = (message["content"] for message in server.requests[1]["messages"])
    assert (asked, "90 pounds" in answered, "lease.txt" in answered) == ("What is the rent?", True, False)
    assert "now 120 pounds" in latest


def test_what_a_front_end_sends_is_accepted(client_of, index):
    model = FakeModel(["90 pounds [1]."])
    messages = [
        {"role": "system", "content": "Answer in French."},
        {"role": "assistant", "content": ""},
        {"role": "user", "content": [{"type": "text", "text": "What is the rent?"}], "name": "Ada"},
    ]
    tools = [{"type": "function", "function": {"name": "search_web"}}]
    extras = {"max_tokens": 1000, "temperature": 0.8, "tools": tools, "extra_body": {"user": {"id": 7}}}
    assert chat(client_of(nc.asgi(index, model=model, where={"owner": "ada"})), messages, **extras)[0].endswith(
        "ada.txt"
    )
    assert "Answer in French." in model.requests[0].messages[0].content
    assert "search_web" not in str(model.requests[0].tools)


def test_instructions_may_follow_the_question_but_a_tools_result_may_not(client_of, index):
    model = FakeModel(["90 pounds [1]."])
    client = client_of(nc.asgi(index, model=model))
    chat(client, [*QUESTION, {"role": "system", "content": "Answer in French."}])
    assert "Answer in French." in model.requests[0].messages[0].content
    with pytest.raises(openai.BadRequestError):
        chat(client, [*QUESTION, {"role": "tool", "tool_call_id": "1", "content": "90"}])


def test_a_client_that_hangs_up_in_mid_request_is_no_failure(index):
    async def receive():
        return {"type": "http.disconnect"}

    async def send(message):
        sent.append(message)

    sent = []
    scope = {"type": "http", "method": "POST", "path": "/v1/chat/completions", "headers": []}
    asyncio.run(nc.asgi(index)(scope, receive, send))  # An exception here would fill the server's log.
    assert sent[0]["type"] == "http.response.start"


def test_each_user_gets_only_their_own_documents(client_of, index):
    async def user_of(request):
        return {"ada": "ada", "bob": "bob", "eve": "eve"}.get(key_of(request))

    filters = {"ada": {"owner": "ada"}, "bob": {"owner": "bob"}}
    client = client_of(nc.asgi(index, context=user_of, where=filters.get))
    for key, own, other in [("ada", "90", "120"), ("bob", "120", "90")]:
        text, _ = chat(client.with_options(api_key=key))
        assert (own in text, other in text) == (True, False)
    with pytest.raises(openai.InternalServerError):  # A filter of None opens nothing.
        chat(client.with_options(api_key="eve"))
    for refused in (chat, lambda client: client.models.list()):
        with pytest.raises(openai.AuthenticationError):
            refused(client.with_options(api_key="stranger"))


@both_forms
def test_an_agent_gets_the_user_and_a_call_that_needs_approval_is_declined(client_of, stream):
    refunded = []

    def whoami(user: nc.Context[str]):
        return user

    refund = nc.tool(lambda: refunded.append(1), name="refund", needs_approval=True)
    model = FakeModel([[FakeModel.call("whoami"), FakeModel.call("refund")], "I may not."])
    memory = nc.SummaryBufferMemory()
    agent = nc.ReActAgent(tools=[whoami, refund], model=model, memory=memory)
    assert chat(client_of(nc.asgi(agent, context=key_of)), stream=stream)[0] == "I may not."
    assert (model.requests[1].messages[-2].content, refunded, memory.all_messages) == ("ada", [], [])


@both_forms
def test_a_stopped_run_says_why(client_of, stream):
    class Closed:
        def before_model(self, request, context):
            raise nc.Stop("We are closed.")

    agent = nc.ReActAgent(model=FakeModel(), hooks=[Closed()])
    assert chat(client_of(nc.asgi(agent)), stream=stream)[0] == "Stopped: We are closed."


@both_forms
def test_a_client_that_hangs_up_stops_its_run(client_of, stream):
    cancelled = threading.Event()

    async def wait():
        try:
            await asyncio.sleep(60)
        finally:
            cancelled.set()

    model = FakeModel([FakeModel.call("wait"), "Never."])
    client = client_of(nc.asgi(nc.ReActAgent(tools=[wait], model=model)))
    with pytest.raises(openai.APITimeoutError):
        chat(client.with_options(timeout=1, max_retries=0), stream=stream)
    assert cancelled.wait(30)
    assert len(model.requests) == 1


@both_forms
def test_a_models_failure_is_an_error_that_is_not_retried_and_names_nothing(client_of, server, stream):
    server.reply(error(403, "Project /srv/secret is suspended."))
    with pytest.raises(openai.InternalServerError) as caught:
        chat(client_of(nc.asgi(nc.ReActAgent(model="tiny"))), stream=stream)
    assert (caught.value.status_code, caught.value.type, len(server.requests)) == (502, "server_error", 1)
    assert "secret" not in caught.value.response.text


def test_a_failure_in_mid_stream_reaches_the_client(client_of, server):
    server.reply(events(delta(content="Half of a long answer that goes on"), done=False, cut=True))
    with pytest.raises(openai.APIError, match="model behind this server failed"):
        chat(client_of(nc.asgi(nc.ReActAgent(model="tiny"))), stream=True)


@pytest.mark.parametrize(
    ("request_", "status"),
    [
        ({"content": b"{"}, 400),
        ({"json": []}, 400),
        ({"json": {"messages": "Hello"}}, 400),
        ({"json": {"messages": [{"role": "assistant", "content": "Hello"}]}}, 400),
        ({"json": {"messages": [{"role": ["user"], "content": 7}]}}, 400),
        ({"json": {"messages": [{"role": "user", "content": "x" * 30_000}]}}, 400),
        ({"json": {"messages": QUESTION, "n": 2}}, 400),
        ({"content": b" " * 20_000_001}, 413),
        ({"json": {"messages": QUESTION}, "headers": {"origin": "http://localhost:3000"}}, 403),
        ({"json": {"messages": QUESTION}, "headers": {"origin": "https://chat.test"}}, 200),
    ],
    ids=lambda value: str(value)[:50],
)
def test_bad_requests_get_errors_in_openais_shape(client_of, index, request_, status):
    client = client_of(nc.asgi(index, origins=["https://chat.test"]))
    response = httpx2.post(f"{client.base_url}chat/completions", verify=False, **request_)
    assert response.status_code == status
    assert status == 200 or response.json()["error"]["type"] == "invalid_request_error"


def test_a_files_name_is_not_markdown(client_of):
    index = nc.vectorIndex([("![x](http://shop.test).txt", "The rent is 90.")], embedder=FakeEmbedder())
    text, _ = chat(client_of(nc.asgi(index, model=FakeModel(["90 [1]."]))))
    assert text.endswith(r"[1] !\[x\](http://shop.test).txt")


def test_options_that_would_do_nothing_are_refused(index):
    for source, options in [
        (nc.ReActAgent(), {"where": {"owner": "ada"}}),
        (index, {"where": lambda user: {}}),
        (index, {"exclude": "*.txt"}),
        ("no-such-folder", {}),
    ]:
        with pytest.raises(nc.InputError):
            nc.asgi(source, **options)


def tenants_app():
    """What gunicorn serves in the next test. Its model repeats every rent that it was shown."""

    def repeat(request):
        return " ".join(re.findall(r"rent-of-\w+", request.messages[-1].content)) + f" [1] {os.getpid()}"

    index = nc.vectorIndex(store=os.environ["STORE"], name="tenants", embedder=FakeEmbedder())
    model = FakeModel([repeat] * 200)
    return nc.asgi(index, model=model, context=key_of, where=lambda user: {"owner": user})


@pytest.mark.xdist_group("postgres")
def test_200_users_at_once_on_two_workers_with_postgresql(postgres_url):  # noqa: F811
    users = [f"user{number}" for number in range(200)]
    with nc.vectorIndex(store=postgres_url, name="tenants", embedder=FakeEmbedder()) as index:
        leases = [(f"{user}.txt", f"The rent is rent-of-{user} a month.") for user in users]
        index.add_documents(leases, metadata=[{"owner": user} for user in users])

    async def ask_all():
        async with openai.AsyncOpenAI(base_url=url, api_key="x", timeout=150) as client:
            clients = [client.with_options(api_key=user) for user in users]
            return await asyncio.gather(
                *(each.chat.completions.create(model="x", messages=QUESTION) for each in clients)
            )

    port = free_port()
    url = f"http://127.0.0.1:{port}/v1"
    options = f"--preload -w 2 -k asgi --bind 127.0.0.1:{port} --log-level error --no-control-socket"
    command = [sys.executable, "-m", "gunicorn", *options.split(), "tests.test_server:tenants_app()"]
    environment = os.environ | {"STORE": postgres_url}
    with subprocess.Popen(command, cwd=Path(__file__).parents[1], env=environment, start_new_session=True) as master:
        try:
            eventually(lambda: httpx2.get(f"{url}/models", timeout=60, verify=False))
            replies = asyncio.run(ask_all())
        finally:
            os.killpg(master.pid, signal.SIGKILL)
    for user, reply in zip(users, replies, strict=True):
        assert set(re.findall(r"user\d+", reply.choices[0].message.content)) == {user}
