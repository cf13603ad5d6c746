import asyncio
import json
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx2
import pytest
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

import nanochain as nc

SCRIPT = str(Path(__file__).with_name("served_shop.py"))
on_posix = pytest.mark.skipif(sys.platform == "win32", reason="Ctrl-C is sent as a signal.")


@contextmanager
def running(**options):
    pipe = subprocess.PIPE
    command = [sys.executable, SCRIPT, json.dumps(options)]
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def interrupt(process):
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 0
    assert "Traceback" not in process.stderr.read()


@pytest.fixture(scope="module")
def url():
    with running(transport="http", port=0, allow_writes=["order"], token="FAKETOKEN") as process:
        yield next(line for line in process.stderr if line.startswith("Serving")).split()[-1]
        if sys.platform != "win32":
            interrupt(process)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_sdks_client_lists_and_calls(url, mode):
    async def main():
        http = httpx2.AsyncClient(headers={"Authorization": "Bearer FAKETOKEN"}, verify=False)
        async with http, Client(streamable_http_client(url, http_client=http), mode=mode) as client:
            assert client.instructions == "Be kind."
            tools = (await client.list_tools()).tools
            marks = {tool.name: tool.annotations.read_only_hint for tool in tools}
            assert marks == {"Stock_level": True, "leaflet": False, "weather": False, "order": False}
            schema = tools[0].input_schema
            assert (list(schema["properties"]), schema["required"]) == (["items", "left"], ["items"])

            stock = await client.call_tool("Stock_level", {"items": ["nails"]})
            assert json.loads(stock.content[0].text) == {"shop": "Oslo", "nails": 42}
            forged = await client.call_tool("Stock_level", {"items": [], "shop": "Rome"})
            assert (forged.is_error, "takes no shop" in forged.content[0].text) == (True, True)
            failed = await client.call_tool("weather")
            assert (failed.is_error, failed.content[0].text) == (True, "Error: ConnectionError: Refused [redacted]")
            text, image, pdf = (await client.call_tool("leaflet")).content
            assert (text.text[:4], image.mime_type, pdf.resource.mime_type) == ("Here", "image/png", "application/pdf")
            with pytest.raises(MCPError, match="no tool named 'refund'"):
                await client.call_tool("refund")

    asyncio.run(main())


def test_http_is_on_loopback_and_refuses_strangers(url):
    assert url.startswith("http://127.0.0.1:")
    with httpx2.Client(verify=False) as client:
        assert client.post(url, json={}).status_code == 401
        assert client.post(url, json={}, headers={"Authorization": "Bearer other"}).status_code == 401
        from_a_page = {"Authorization": "Bearer FAKETOKEN", "Origin": "http://shop.test"}
        assert client.post(url, json={}, headers=from_a_page).status_code == 403


def test_a_token_admits_a_proxy_and_without_one_only_localhost_is_served(url):
    ping = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    proxied = {"Host": "tools.shop.test", "Accept": "application/json, text/event-stream"}
    with httpx2.Client(verify=False) as client, running(transport="http", port=0) as process:
        assert client.post(url, json=ping, headers=proxied | {"Authorization": "Bearer FAKETOKEN"}).status_code == 200
        open_url = next(line for line in process.stderr if line.startswith("Serving")).split()[-1]
        assert client.post(open_url, json=ping, headers=proxied).status_code == 421


def test_stdio_serves_our_own_client():
    with nc.load_mcp_tools([SCRIPT, "{}"], env={"PYTHONPATH": str(Path(nc.__file__).parents[1])}) as (
        stock,
        leaflet,
        weather,
    ):
        assert (stock.needs_approval, weather.needs_approval) == (False, True)
        assert json.loads(stock(items=["nails"])) == {"shop": "Oslo", "nails": 42}
        _, image, pdf = leaflet()
        assert (image.data, pdf.data, pdf.name) == (b"\x89PNG", b"%PDF-", "price list.pdf")


@on_posix
def test_printing_stays_off_the_wire_and_ctrl_c_is_quiet():
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    call = {"name": "Stock_level", "arguments": {"items": []}}
    with running() as process:
        for number, (method, params) in enumerate([("initialize", hello), ("tools/call", call)]):
            request = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
            print(json.dumps(request), file=process.stdin, flush=True)
            reply = json.loads(process.stdout.readline())
        assert "Oslo" in reply["result"]["content"][0]["text"]
        assert "need approval: order, refund" in process.stderr.readline()
        interrupt(process)
        assert process.stdout.read() == ""


def test_mistakes_are_refused_before_serving():
    def mine(user: nc.Context[str]): ...

    with pytest.raises(nc.InputError, match="Pass context="):
        nc.serve_mcp([mine])
    with pytest.raises(nc.InputError, match="Pass token="):
        nc.serve_mcp([], transport="http", host="shop.test")
    with pytest.raises(nc.InputError, match='"stdio" or "http"'):
        nc.serve_mcp([], transport="sse")
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(nc.InputError, match="another port"):
        nc.serve_mcp([], transport="http", port=taken.getsockname()[1])
