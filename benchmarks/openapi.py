"""Time turning each OpenAPI spec file into tools, beside FastMCP's OpenAPI import.

Usage: python benchmarks/openapi.py DATA [--peers PYTHON]

Each side runs in its own process, after its imports, and is timed by CPU from the file's path to the list of
tools with their schemas. FastMCP takes a dict, so it is given the C parsers of json and PyYAML. It does not read
Swagger 2, so those specs are left out.
"""

import argparse
import json
import os
import subprocess
import sys
import time
import warnings
from pathlib import Path

NOWHERE = "http://127.0.0.1:9"  # No request is sent.
ROUNDS = 3


def parse(path):
    import yaml

    class Loader(yaml.CSafeLoader):
        """Keeps dates as text, as JSON would."""

    Loader.add_constructor("tag:yaml.org,2002:timestamp", Loader.construct_scalar)
    text = path.read_text("utf-8")
    if path.suffix == ".json":
        return json.loads(text)
    return yaml.load(text, Loader)


def nanochain_loader():
    from nanochain import load_openapi_tools

    return lambda spec: [tool.definition() for tool in load_openapi_tools(spec, base_url=NOWHERE)]


def fastmcp_loader():
    import asyncio

    import httpx2
    from fastmcp import FastMCP

    client = httpx2.AsyncClient(base_url=NOWHERE)

    def load(spec):
        server = FastMCP.from_openapi(parse(spec), client=client)
        return [tool.parameters for tool in asyncio.run(server.list_tools())]

    return load


def best_time(load, path):
    times = []
    while len(times) < ROUNDS and sum(times) < 5:
        start = time.process_time()
        assert load(path)
        times.append(time.process_time() - start)
    return min(times)


def measure(side, folder):
    warnings.simplefilter("ignore")
    load = {"nanochain": nanochain_loader, "fastmcp": fastmcp_loader}[side]()
    results = {}
    for path in sorted(folder.iterdir()):
        if "swagger" not in parse(path):
            results[path.name] = best_time(load, path)
    print(json.dumps(results))


def run(python, side, data):
    quiet = {"FASTMCP_TELEMETRY_MODE": "off", "FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_LOG_LEVEL": "ERROR"}
    command = [python, __file__, str(data), "--side", side]
    return json.loads(subprocess.run(command, env=os.environ | quiet, stdout=subprocess.PIPE, check=True).stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peers", help="a Python that has the packages in peers/openapi.txt")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.side:
        measure(arguments.side, arguments.data / "openapi/specs")
        return
    from report import Row, report

    ours = run(sys.executable, "nanochain", arguments.data)
    row = Row(f"{len(ours)} OpenAPI specs to tools, CPU", f"{sum(ours.values()):.2f} s")
    if arguments.peers:
        theirs = run(arguments.peers, "fastmcp", arguments.data)
        row.peer = f"FastMCP: {sum(theirs.values()):.2f} s"
        row.speedup = sum(theirs.values()) / sum(ours.values())
    report([row])


if __name__ == "__main__":
    main()
