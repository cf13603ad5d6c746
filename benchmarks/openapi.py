"""Time turning each OpenAPI spec file into tools, beside FastMCP's OpenAPI import.

Usage: python benchmarks/openapi.py DATA [--peers PYTHON]

Each side runs in its own process, after its imports, and is timed by CPU from the file's path to the list of
tools with their schemas. FastMCP takes a dict, so it is given the C parsers of json and PyYAML; a second row
leaves parsing out on both sides. It does not read Swagger 2, so those specs count only in the first rows.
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
        server = FastMCP.from_openapi(parse(spec) if isinstance(spec, Path) else spec, client=client)
        return [tool.parameters for tool in asyncio.run(server.list_tools())]

    return load


def best_time(load, make_input):
    times = []
    while len(times) < ROUNDS and sum(times) < 5:
        spec = make_input()
        start = time.process_time()
        tools = load(spec)
        times.append(time.process_time() - start)
    return min(times), tools


def measure(side, folder):
    warnings.simplefilter("ignore")
    load = {"nanochain": nanochain_loader, "fastmcp": fastmcp_loader}[side]()
    results = {}
    for path in sorted(folder.iterdir()):
        text = json.dumps(parse(path))
        if side == "fastmcp" and "swagger" in json.loads(text):
            continue
        try:
            from_file, tools = best_time(load, lambda path=path: path)
            from_dict, _ = best_time(load, lambda text=text: json.loads(text))
        except Exception as error:
            print(f"{side} cannot load {path.name}: {str(error)[:200]}", file=sys.stderr)
            continue
        largest = max((len(json.dumps(tool)) for tool in tools), default=0)
        results[path.name] = {"file": from_file, "dict": from_dict, "tools": len(tools), "largest": largest}
    print(json.dumps(results))


def run(python, side, data):
    quiet = {"FASTMCP_TELEMETRY_MODE": "off", "FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_LOG_LEVEL": "ERROR"}
    command = [python, __file__, str(data), "--side", side]
    return json.loads(subprocess.run(command, env=os.environ | quiet, stdout=subprocess.PIPE, check=True).stdout)


def own_rows(ours, data):
    from report import Row

    expected = sum(json.loads((data / "openapi/counts.json").read_text()).values())
    count = sum(each["tools"] for each in ours.values())
    slowest, largest = (max(each[key] for each in ours.values()) for key in ("file", "largest"))
    return [
        Row(f"OpenAPI: operations loaded from {len(ours)} specs", f"{count:,} of {expected:,}"),
        Row("OpenAPI: the slowest spec", f"{slowest:.2f} s"),
        Row("OpenAPI: the largest tool", f"{largest:,} bytes"),
    ]


def peer_rows(ours, theirs):
    from report import Row

    both = sorted(ours.keys() & theirs.keys())
    closest = min(both, key=lambda name: theirs[name]["file"] / ours[name]["file"])
    for work, names, key in [
        (f"{len(both)} specs, from files", both, "file"),
        (f"{len(both)} specs, from dicts", both, "dict"),
        (f"the spec with the smallest lead ({closest})", [closest], "file"),
    ]:
        mine, peer = (sum(side[name][key] for name in names) for side in (ours, theirs))
        yield Row(f"OpenAPI: {work}", f"{mine:.3f} s", peer=f"FastMCP: {peer:.3f} s", speedup=peer / mine)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peers", help="a Python that has the packages in peers/openapi.txt")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.side:
        measure(arguments.side, arguments.data / "openapi/specs")
        return
    from report import report

    ours = run(sys.executable, "nanochain", arguments.data)
    rows = own_rows(ours, arguments.data)
    if arguments.peers:
        rows += peer_rows(ours, run(arguments.peers, "fastmcp", arguments.data))
    report(rows)


if __name__ == "__main__":
    main()
