"""Time `serve_mcp` over stdio, beside FastMCP and the official SDK's own MCPServer.

Usage: python benchmarks/mcp_serving.py DATA [--peers PYTHON]

Each side serves the same plain functions in its own process. The client writes JSON-RPC by hand, so that nearly all
of the time is the server's. Each figure is the best of three runs, by the clock. DATA is not read.
"""

import argparse
import json
import os
import subprocess
import sys
import time

ROUNDS = 3
CALLS = 500
TOOLS = 50
QUIET = {"FASTMCP_TELEMETRY_MODE": "off", "FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_LOG_LEVEL": "ERROR"}
WORK = {
    "start": f"MCP server: start and list {TOOLS} tools",
    "small": "MCP server: a call",
    "large": "MCP server: a call that returns 2,000 records",
}


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def records(count: int) -> list[dict]:
    """List records."""
    return [{"id": number, "name": f"Item {number}"} for number in range(count)]


def serve(side):
    functions = {"records": records} | {f"add{number}": add for number in range(TOOLS - 1)}
    if side == "nanochain":
        import nanochain as nc

        nc.serve_mcp([nc.tool(function, name=name) for name, function in functions.items()], max_result_chars=10**6)
        return
    if side == "FastMCP":
        from fastmcp import FastMCP

        server, options = FastMCP("benchmark"), {"show_banner": False}
        plain_text = {"output_schema": None}
    else:
        from mcp.server import MCPServer

        server, options = MCPServer("benchmark"), {}
        plain_text = {"structured_output": False}
    for name, function in functions.items():
        server.tool(name=name, **plain_text)(function)  # Like ours, a result is sent once, as text.
    server.run(**options)


def measure(python, side):
    """Seconds for each piece of work, in one run of the server."""
    started = time.perf_counter()
    command = [python, __file__, "", "--side", side]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=os.environ | QUIET, text=True) as server:

        def send(**message):
            print(json.dumps({"jsonrpc": "2.0", **message}), file=server.stdin, flush=True)

        def ask(method, **params):
            send(id=time.perf_counter_ns(), method=method, params=params)
            result = json.loads(server.stdout.readline())["result"]
            assert not result.get("isError"), result
            return result

        def time_calls(repeats, name, **arguments):
            start = time.perf_counter()
            for _ in range(repeats):
                ask("tools/call", name=name, arguments=arguments)
            return (time.perf_counter() - start) / repeats

        ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo={"name": "bench", "version": "1"})
        send(method="notifications/initialized")
        assert len(ask("tools/list")["tools"]) == TOOLS
        times = {"start": time.perf_counter() - started}
        times["small"] = time_calls(CALLS, "add0", a=1, b=2)
        times["large"] = time_calls(CALLS // 25, "records", count=2000)
        return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--peers", help="a Python that has the packages in peers/openapi.txt")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.side:
        serve(arguments.side)
        return
    from report import Row, report

    pythons = {"nanochain": sys.executable, "MCPServer": sys.executable}
    if arguments.peers:
        pythons["FastMCP"] = arguments.peers
    runs = [{side: measure(python, side) for side, python in pythons.items()} for _ in range(ROUNDS)]
    rows = []
    for key, work in WORK.items():
        best = {side: 1000 * min(run[side][key] for run in runs) for side in pythons}
        ours = best.pop("nanochain")
        peer = min(best, key=best.get)
        rows.append(Row(work, f"{ours:.2f} ms", peer=f"{peer}: {best[peer]:.2f} ms", speedup=best[peer] / ours))
    report(rows)


if __name__ == "__main__":
    main()
