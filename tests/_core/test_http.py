import asyncio
import gzip
import logging
import socket
import threading
import time
from contextlib import suppress

import httpx
import httpx2
import pytest
from starlette.responses import PlainTextResponse

from nanochain import ToolError
from nanochain._core.http import HttpRequest, afetch, fetch
from nanochain._core.secrets import Secrets
from tests.tools.serving import Recorder, serve, serve_app


@pytest.fixture(params=["sync", "async"])
def send(request):
    return fetch if request.param == "sync" else lambda *given: asyncio.run(afetch(*given))


@pytest.mark.parametrize("kind", [None, httpx2.Client, httpx2.AsyncClient, httpx.Client, httpx.AsyncClient])
def test_any_client_serves_either_driver_and_logs_no_secret(send, kind, caplog):
    caplog.set_level(logging.DEBUG)
    with serve(lambda it: it.reply(401, it.path.encode(), X_Echo=it.path)) as url:
        request = HttpRequest("GET", f"{url}/?key=FAKEKEY", secrets=Secrets(["FAKEKEY"]))
        response = send(request, kind and kind(verify=False))
    assert (response.status, response.text) == (401, "/?key=[redacted]")
    assert "key=[redacted]" in caplog.text
    assert "FAKEKEY" not in caplog.text + repr(request) + repr(response)


def test_a_redirect_to_another_server_is_not_followed(send):
    reached = []
    with (
        serve(reached.append) as other,
        serve(lambda it: it.reply(302, Location=other)) as url,
        pytest.raises(ToolError, match="another host"),
    ):
        send(HttpRequest("GET", url), httpx2.Client(follow_redirects=True, verify=False))
    assert reached == []


@pytest.mark.parametrize(("status", "method", "content"), [(303, "GET", b""), (307, "POST", b"x")])
def test_a_redirect_on_the_same_host_is_followed(status, method, content):
    moved = httpx2.Response(status, headers={"location": "https://shop.test/new"})
    wire = Recorder(lambda request: moved if request.url.path == "/old" else httpx2.Response(200))
    assert fetch(HttpRequest("POST", "http://shop.test/old", {"X-Key": "k"}, b"x"), wire.client).status == 200
    assert (wire.last.method, wire.last.content, wire.last.headers["x-key"]) == (method, content, "k")


@pytest.mark.parametrize("method", ["DELETE", "POST", "PUT", "PATCH"])
@pytest.mark.parametrize(("status", "location"), [(301, "/new"), (302, "/new"), (307, "//other.test/new")])
def test_a_redirected_write_is_neither_repeated_nor_turned_into_a_read(send, method, status, location):
    wire = Recorder(lambda _: httpx2.Response(status, headers={"location": location}))
    with pytest.raises(ToolError, match=f"{method} with a {status} redirect to .*/new, which was not followed"):
        send(HttpRequest(method, "http://shop.test/old", same_host_only=False), wire.client)
    assert len(wire.sent) == 1


def test_another_host_gets_no_custom_headers():
    moved = httpx2.Response(302, headers={"location": "http://other.test/"})
    wire = Recorder(lambda request: moved if request.url.host == "shop.test" else httpx2.Response(200))
    request = HttpRequest("GET", "http://ada:pw@shop.test/", {"X-Key": "k", "User-Agent": "me"}, same_host_only=False)
    assert fetch(request, wire.client).url == "http://other.test/"
    assert [wire.last.headers.get(name) for name in ("x-key", "authorization", "user-agent")] == [None, None, "me"]


@pytest.mark.limit
def test_endless_redirects_end():
    wire = Recorder(lambda _: httpx2.Response(302, headers={"location": "/again"}))
    with pytest.raises(ToolError, match="more than 5 times"):
        fetch(HttpRequest("GET", "http://shop.test/"), wire.client)


@pytest.mark.limit
def test_the_cap_counts_decompressed_bytes(send):
    packed = gzip.compress(bytes(1_000_000)) * 3000

    def handle(it):
        with suppress(OSError):
            it.reply(200, packed, Content_Encoding="gzip")

    with serve(handle) as url:
        response = send(HttpRequest("GET", url, max_bytes=1000))
    assert (len(response.body), response.cut) == (1000, True)


@pytest.mark.parametrize("drips", [False, True])
def test_a_silent_or_dripping_server_times_out(send, drips):
    done = threading.Event()

    def handle(it):
        with suppress(OSError):
            it.reply(200)
            while not done.is_set():
                it.wfile.write(b"x" * drips)
                time.sleep(0.02)

    with serve(handle) as url, pytest.raises(ToolError, match=r"within 0\.15 seconds"):
        send(HttpRequest("GET", url, timeout=0.15))
    done.set()


@pytest.mark.parametrize(("options", "seconds"), [({}, 30), ({"timeout": 2}, 2), ({"timeout": None}, 30)])
def test_a_shorter_timeout_set_on_the_client_holds(options, seconds):
    wire = Recorder(**options)
    fetch(HttpRequest("GET", "http://shop.test/"), wire.client)
    assert wire.last.extensions["timeout"]["read"] == seconds


def test_a_failure_carries_no_url(send):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(ToolError, match="ConnectError") as caught:
            send(HttpRequest("GET", f"http://ada:FAKEKEY@127.0.0.1:{unused.getsockname()[1]}/?key=FAKEKEY"))
    assert "FAKEKEY" not in str(caught.value)
    assert caught.value.__context__ is None


def test_the_shared_client_keeps_no_cookies(send):
    with serve(lambda it: it.reply(200, it.headers.get("cookie", "none").encode(), Set_Cookie="a=1")) as url:
        assert [send(HttpRequest("GET", url)).text for _ in range(2)] == ["none", "none"]


def test_a_clients_own_login_is_masked_and_its_query_is_added():
    wire = Recorder(lambda _: httpx2.Response(401, text="pass-word"), auth=("ada", "pass-word"), params={"v": "2"})
    assert fetch(HttpRequest("GET", "http://shop.test/?a=1,2"), wire.client).text == "[redacted]"
    assert wire.target == "/?a=1,2&v=2"


def test_async_requests_reuse_a_connection_in_each_event_loop():
    async def client_port(scope, receive, send):
        if scope["type"] == "http":
            await PlainTextResponse(str(scope["client"][1]))(scope, receive, send)

    async def ports(url):
        return {(await afetch(HttpRequest("GET", url))).text for _ in range(3)}

    with serve_app(client_port) as url:
        assert [len(asyncio.run(ports(url))) for _ in range(2)] == [1, 1]


@pytest.mark.parametrize(
    ("method", "error", "in_doubt"),
    [("POST", httpx2.ReadTimeout, True), ("PUT", httpx2.ReadError, True), ("POST", httpx2.ConnectError, False)],
)
def test_a_write_with_no_reply_says_that_it_may_have_been_made(send, method, error, in_doubt):
    def fail(request):
        raise error("No reply")

    with pytest.raises(ToolError) as caught:
        send(HttpRequest(method, "http://shop.test/orders"), Recorder(fail).client)
    assert ("whether the change was made" in str(caught.value)) is in_doubt
