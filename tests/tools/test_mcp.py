import asyncio
import gc
import logging
import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from mcp import types
from mcp.server.lowlevel import Server
from starlette.responses import Response

from nanochain import InputError, ReActAgent, ToolCall, ToolError, load_mcp_tools
from nanochain.testing import FakeModel
from nanochain.tools.calls import call_tool
from tests.tools.mcp_server import make_server
from tests.tools.serving import serve_app

SCRIPT = Path(__file__).with_name("mcp_server.py")
on_posix = pytest.mark.skipif(os.name != "posix", reason="Signal 0 tells whether a process lives.")


def is_running(process):
    try:
        os.kill(int(process), 0)
    except ProcessLookupError:
        return False
    return True


def named(tools):
    return {tool.name: tool for tool in tools}


@pytest.fixture(scope="module")
def url():
    with serve_app(make_server().streamable_http_app()) as root:
        yield f"{root}/mcp"


@on_posix
def test_a_command_serves_an_agent_inside_a_running_loop_and_then_ends():
    async def notebook():
        with load_mcp_tools(SCRIPT, env={"SHOP_KEY": "FAKEKEY1", "MODE": "production"}) as tools:
            model = FakeModel([FakeModel.call("add", a=2, b=3), "Five."])
            assert ReActAgent(tools=tools, model=model).run("Add") == "Five."
            assert model.requests[-1].messages[-1].content == "5"
            with pytest.raises(ToolError, match=r"Bad key \[redacted\] in production"):
                await named(tools)["order"].acall()
            with pytest.raises(InputError, match="cannot be sent as JSON"):
                tools[0](a=1, note="half \ud83d")
            process = named(tools)["process"]()
            assert is_running(process)
        assert not is_running(process)
        with pytest.raises(ToolError, match="closed"):
            tools[0](a=1)
        tools.close()

    asyncio.run(notebook())


@on_posix
def test_a_forked_child_gets_its_own_server_and_none_is_left_running():
    code = f"""
import os, sys, nanochain
[process] = nanochain.load_mcp_tools({str(SCRIPT)!r}, include="process")
print(process(), flush=True)
if os.fork() == 0:
    print(process())
    sys.exit()
os.wait()
print(process())
"""
    command = [sys.executable, "-W", "ignore::DeprecationWarning", "-c", code]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    before, in_child, after = done.stdout.split()
    assert before == after != in_child
    assert not is_running(before) and not is_running(in_child)
    assert done.stderr == ""


def test_a_server_that_dies_gives_errors_and_no_hang():
    with load_mcp_tools(shlex.join([sys.executable, str(SCRIPT)])) as tools:
        for call in (named(tools)["crash"], named(tools)["process"]):
            with pytest.raises(ToolError, match="closed"):
                call()


def test_schemas_results_and_approval_over_http(url):
    with load_mcp_tools(url, allow_writes=["order"]) as listed:
        tools = named(listed)
        assert [name for name, tool in tools.items() if tool.needs_approval] == ["crash"]
        assert (tools["add"].description, tools["add"].parameters["required"]) == ("Add two numbers.", ["a"])
        with pytest.raises(InputError, match="integer"):
            tools["add"](a="two")


def test_every_part_of_a_result_reaches_the_model(url):
    with load_mcp_tools(url) as listed:
        tools = named(listed)
        photo = call_tool(ToolCall("1", "photo"), tools["photo"])
        assert [(each.media_type, each.data) for each in photo.attachments] == [("image/png", b"12345")]
        assert photo.text.splitlines() == [
            "[Attachment 1: image/png]",
            "[A link to Price list at shop://a] For 2026",
            "[3 bytes of audio/wav data, which is not text]",
        ]
        assert tools["stock"]() == 'See the data.\n{"left": 42}'
        with pytest.raises(ToolError, match='"left": 42'):
            tools["stock"](failing=True)
        assert tools["sizes"](sizes="[4, 6]") == "4\n6"  # Data that only repeats the text is not added.


def test_an_agents_model_is_sent_the_image_of_a_result(url):
    model = FakeModel([FakeModel.call("photo"), "A nail."])
    with load_mcp_tools(url, include="photo") as tools:
        ReActAgent(tools=tools, model=model).run("What is in the photo?")
    assert [each.data for message in model.requests[-1].messages for each in message.attachments] == [b"12345"]


def test_patterns_are_read_as_ecma_262(url):
    with load_mcp_tools(url, include="greet") as (greet,):
        assert greet(name="Zoë") == "Zoë"
        with pytest.raises(InputError, match="does not match"):
            greet(name="R2")


def test_faulty_schemas_are_repaired_so_that_every_tool_works():
    properties = {
        "tags": {"type": "array", "items": None, "required": True},
        "pair": {"type": "array", "items": [{"type": "number"}, {"type": "string"}]},
        "count": {"type": "int", "description": None, "minimum": 1, "exclusiveMinimum": True},
        "note": {"type": "string", "nullable": True},
    }
    either = [{"required": ["tags"]}, {"required": ["count"]}]
    schemas = {"empty": {"properties": None, "required": None}, "odd": {"properties": properties, "anyOf": either}}

    async def list_tools(request, params):
        listed = [types.Tool(name=name, input_schema={"type": "object", **each}) for name, each in schemas.items()]
        return types.ListToolsResult(tools=listed)

    async def echo(request, params):
        return types.CallToolResult(content=[], structured_content={"got": params.arguments})

    app = Server("odd", on_list_tools=list_tools, on_call_tool=echo).streamable_http_app()
    with serve_app(app) as root, load_mcp_tools(f"{root}/mcp") as (empty, odd):
        arguments = {"tags": ["a"], "pair": [1, "a"], "count": 2, "note": None}
        assert (empty(), odd(**arguments)) == ({"got": {}}, {"got": arguments})
        with pytest.raises(InputError, match="less than the minimum"):
            odd(count=0)
    for tool in (empty, odd):
        Draft202012Validator.check_schema(tool.definition()["parameters"])
    assert "anyOf" not in odd.definition()["parameters"]


def test_a_lost_session_is_replaced_and_no_call_runs_twice():
    server, sessions, lost, runs = make_server(), [], set(), []
    server.tool(name="record")(lambda number: runs.append(number))
    app = server.streamable_http_app()

    async def with_sessions(scope, receive, send):
        """Speaks only the versions of MCP that have sessions, and can forget them."""
        headers = dict(scope.get("headers", ()))
        session = headers.get(b"mcp-session-id")
        sessions.append(session)
        if headers.get(b"mcp-protocol-version", b"") >= b"2026":
            await Response(status_code=400)(scope, receive, send)
        elif session and session in lost:
            await Response(status_code=404)(scope, receive, send)
        else:
            await app(scope, receive, send)

    async def several(record):
        await asyncio.gather(*(record.acall(number=number) for number in "bcd"))

    with serve_app(with_sessions) as root, load_mcp_tools(f"{root}/mcp", include="record") as (record,):
        lost.update(sessions)
        record(number="a")
        lost.update(sessions)
        asyncio.run(several(record))
    assert sorted(runs) == list("abcd")
    assert len(set(filter(None, sessions))) == 3


def test_credentials_are_sent_but_never_shown(url, caplog):
    caplog.set_level(logging.DEBUG)
    with load_mcp_tools(f"{url}?key=FAKEKEY1", headers={"Authorization": "Bearer FAKEKEY2"}) as tools:
        assert named(tools)["login"]() == {"seen": ["[redacted]", 1]}
    assert "key=[redacted]" in caplog.text
    assert "FAKEKEY1" not in caplog.text + repr(tools)


def test_a_slow_call_times_out_and_the_next_works(url):
    with load_mcp_tools(url, include=["wait"], timeout=1) as (wait,):
        with pytest.raises(ToolError, match="within 1 seconds"):
            wait(seconds=30)
        assert wait(seconds=0) == "done"


def test_async_calls_overlap_and_survive_a_cancelled_or_closed_neighbour(url):
    async def main():
        async with load_mcp_tools(url, include="wait") as (wait,):
            slow, abandoned = (asyncio.create_task(wait.acall(seconds=30)) for _ in range(2))
            assert await wait.acall(seconds=0) == "done"
            abandoned.cancel()
            assert await wait.acall(seconds=0) == "done"
        with pytest.raises(ToolError, match="closed"):
            await slow

    asyncio.run(main())


def test_a_tool_outlives_its_list(url):
    add = load_mcp_tools(url)[0]
    gc.collect()
    assert add(a=1) == "2"


def test_the_older_sse_transport():
    with serve_app(make_server().sse_app()) as root, load_mcp_tools(f"{root}/sse") as tools:
        assert tools[0](a=1) == "2"


def test_a_failed_start_quotes_the_server_without_its_secrets():
    code = "import os, sys; sys.exit(' '.join([*sys.argv[1:], os.environ['SHOP'], os.environ['CITY']]))"
    options = [
        "--api-key=FAKEKEYA",
        "--token",
        "FAKEKEYB",
        "-H",
        "X-Key: FAKEKEYC",
        "db://ada:FAKED@host",
        "--mode",
        "testing",
    ]
    with pytest.raises(ToolError) as caught:
        load_mcp_tools([sys.executable, "-S", "-c", code, *options], env={"SHOP": "FAKE-777", "CITY": "New York"})
    assert "FAKE" not in str(caught.value)
    assert str(caught.value).endswith("db://ada:[redacted]@host --mode testing [redacted] New York")


@on_posix
def test_a_program_that_does_not_speak_mcp_is_stopped(tmp_path):
    code = "import os, sys; open('process', 'w').write(str(os.getpid())); sys.stdin.read()"
    with pytest.raises(ToolError, match="did not answer within"):
        load_mcp_tools([sys.executable, "-S", "-c", code], cwd=tmp_path, timeout=1)
    assert not is_running((tmp_path / "process").read_text())


def test_bad_targets(url, tmp_path):
    for target in ([tmp_path / "missing"], f"{url}/nowhere"):
        with pytest.raises(ToolError, match="could not be opened"):
            load_mcp_tools(target)
    for target in ("", "python 'unclosed"):
        with pytest.raises(InputError, match="command"):
            load_mcp_tools(target)
    with pytest.raises(InputError, match="nearest are: add"):
        load_mcp_tools(url, include="ad")
