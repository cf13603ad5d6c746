"""An agent behind an OpenAI-compatible endpoint, beside the FastAPI glue that each peer needs for that.

Usage: python benchmarks/server.py DATA [--peers PYTHON]

Each server is one uvicorn process whose agent makes eight tool calls for each request, to a loopback model that
replies at once. 200 requests are sent, 20 at a time, and each reply is checked. The figure is the server's CPU time for
a request.
"""

import argparse
import asyncio
import socket
import subprocess
import sys
import time

from agent import AGENTS, ANSWER, TASK, TOOLS
from endpoint import running_endpoint
from report import Row, report

REQUESTS = 200
AT_ONCE = 20


def serve(library, url):
    import uvicorn
    from fastapi import FastAPI

    api = FastAPI()
    api.get("/cpu")(lambda: time.process_time())
    if library == "nanochain":
        import nanochain as nc

        api.mount("/", nc.asgi(nc.ReActAgent(tools=TOOLS, model=nc.ChatModel("m", base_url=url))))
    else:
        _, arun, text = AGENTS[library](url)

        @api.post("/v1/chat/completions")
        async def complete(body: dict):
            content = text(await arun(body["messages"][-1]["content"]))
            return {"choices": [{"index": 0, "message": {"role": "assistant", "content": content}}]}

    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(api, log_level="warning")).run([listener])


async def cpu_per_request(url):
    from aiohttp import ClientSession, TCPConnector

    async with ClientSession(url, connector=TCPConnector(limit=AT_ONCE)) as client:

        async def ask():
            body = {"model": "m", "messages": [{"role": "user", "content": TASK}]}
            reply = await (await client.post("/v1/chat/completions", json=body)).json()
            assert reply["choices"][0]["message"]["content"] == ANSWER

        await ask()
        before = await (await client.get("/cpu")).json()
        await asyncio.gather(*(ask() for _ in range(REQUESTS)))
        return (await (await client.get("/cpu")).json() - before) / REQUESTS


def measure(python, library, url):
    with subprocess.Popen([python, __file__, "-", "--serve", library, url], stdout=subprocess.PIPE) as process:
        try:
            return asyncio.run(cpu_per_request(f"http://127.0.0.1:{int(process.stdout.readline())}"))
        finally:
            process.kill()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="not used")
    parser.add_argument("--peers", help="a Python that has the packages in peers/agents.txt")
    parser.add_argument("--serve", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        serve(*arguments.serve)
        return
    with running_endpoint() as endpoint:
        url = f"{endpoint}/0/v1"
        ours = measure(sys.executable, "nanochain", url)
        row = Row("An agent's run served over HTTP, 20 clients, CPU", f"{ours * 1000:.1f} ms")
        if arguments.peers:
            seconds, peer = min((measure(arguments.peers, name, url), name) for name in AGENTS if name != "nanochain")
            row.peer, row.speedup = f"{peer} in FastAPI: {seconds * 1000:.1f} ms", seconds / ours
    report([row])


if __name__ == "__main__":
    main()
