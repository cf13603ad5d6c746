"""Typed extraction in bulk, beside the peers. It needs no data."""

import argparse
import asyncio
import compileall
import json
import socket
import statistics
import subprocess
import sys
import time
from pathlib import Path

from pydantic import BaseModel
from report import Row, report

PROMPTS = 1000
CONCURRENCY = 32
LATENCY_MS = 50
ROUNDS = 2


class Line(BaseModel):
    item: str
    quantity: int
    price: float


class Invoice(BaseModel):
    number: int
    seller: str
    lines: list[Line]


def prompt_for(number):
    """The endpoint answers with the last line, so each result can be checked against its prompt."""
    lines = [{"item": "nails", "quantity": quantity, "price": 2.5} for quantity in range(5)]
    invoice = json.dumps({"number": number, "seller": "A hardware shop", "lines": lines})
    return "Extract the invoice. " + "Payment is due within thirty days. " * 50 + f"\n{invoice}"


def serve() -> None:
    """The endpoint. It echoes a prompt's last line."""
    from aiohttp import web

    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}

    async def chat(request):
        asked = await request.json()
        await asyncio.sleep(LATENCY_MS / 1000)
        message = {"role": "assistant", "content": asked["messages"][-1]["content"].splitlines()[-1]}
        choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
        body = {"id": "1", "object": "chat.completion", "created": 1, "model": "m", "choices": choices, "usage": usage}
        return web.json_response(body)

    app = web.Application()
    app.router.add_post("/v1/chat/completions", chat)
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/v1", flush=True)
    web.run_app(app, sock=listener, print=None, access_log=None)


class Nanochain:
    def __init__(self, url):
        import nanochain as nc

        self.model = nc.ChatModel("m", base_url=url)

    def extract(self, prompts):
        return [reply.parsed for reply in self.model.map(prompts, output=Invoice, concurrency=CONCURRENCY)]


class LangChain:
    def __init__(self, url):
        from langchain_openai import ChatOpenAI

        self.model = ChatOpenAI(model="m", base_url=url, api_key="x")
        self.extractor = self.model.with_structured_output(Invoice)

    def extract(self, prompts):
        return self.extractor.batch(prompts, {"max_concurrency": CONCURRENCY})

    async def aextract(self, prompts):
        return await self.extractor.abatch(prompts, {"max_concurrency": CONCURRENCY})


class PydanticAi:
    """It has no batch call, and is async at heart."""

    def __init__(self, url):
        from pydantic_ai import Agent, NativeOutput
        from pydantic_ai.models.openai import OpenAIChatModel
        from pydantic_ai.providers.openai import OpenAIProvider

        model = OpenAIChatModel("m", provider=OpenAIProvider(base_url=url, api_key="x"))
        self.extractor = Agent(model, output_type=NativeOutput(Invoice))

    async def aextract(self, prompts):
        slots = asyncio.Semaphore(CONCURRENCY)

        async def extract_one(prompt):
            async with slots:
                result = await self.extractor.run(prompt)
            return result.output

        return await asyncio.gather(*map(extract_one, prompts))


LIBRARIES = {"nanochain": Nanochain, "LangChain": LangChain, "pydantic-ai": PydanticAi}
CONTENDERS = [("nanochain", "sync"), ("LangChain", "sync"), ("LangChain", "async"), ("pydantic-ai", "async")]


def cpu_seconds(library: str, is_async: bool, url: str) -> float:
    """One library's figure, in a process of its own, after a first call."""
    contender = LIBRARIES[library](url)
    runner = asyncio.Runner()

    def extract(count):
        prompts = [prompt_for(number) for number in range(count)]
        started = time.process_time()
        if is_async:
            invoices = runner.run(contender.aextract(prompts))
        else:
            invoices = contender.extract(prompts)
        seconds = time.process_time() - started
        assert [invoice.number for invoice in invoices] == list(range(count))
        return seconds

    with runner:
        extract(1)
        return extract(PROMPTS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?")
    parser.add_argument("--peers", required=True, help="a Python with peers/agents.txt installed")
    parser.add_argument("--rounds", type=int, default=ROUNDS)
    options = parser.parse_args()
    compileall.compile_dir(Path(__file__).parents[1] / "src", quiet=1)  # as pip did for the peers

    runs = {contender: [] for contender in CONTENDERS}
    with subprocess.Popen([sys.executable, __file__, "--serve"], stdout=subprocess.PIPE, text=True) as endpoint:
        try:
            url = endpoint.stdout.readline().strip()
            for library, form in [*runs] * options.rounds:
                python = options.peers
                if library == "nanochain":
                    python = sys.executable
                output = subprocess.check_output([python, __file__, "--contender", library, form, url])
                runs[library, form].append(json.loads(output.splitlines()[-1]))
                print(library, form, runs[library, form][-1], file=sys.stderr)
        finally:
            endpoint.terminate()

    medians = {contender: statistics.median(seconds) for contender, seconds in runs.items()}
    ours = medians.pop(("nanochain", "sync"))
    peer = min(medians, key=medians.get)
    work = f"{PROMPTS:,} typed extractions with `map`, {CONCURRENCY} at once, CPU"
    report([Row(work, f"{ours:.2f} s", peer=f"{peer[0]}: {medians[peer]:.2f} s", speedup=medians[peer] / ours)])


if __name__ == "__main__":
    if sys.argv[1:2] == ["--contender"]:
        library, form, url = sys.argv[2:]
        print(json.dumps(cpu_seconds(library, form == "async", url)))
    elif sys.argv[1:] == ["--serve"]:
        serve()
    else:
        main()
