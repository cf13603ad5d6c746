"""Public calls on a usual input and on one ten times larger, to show any that grows faster than its job.

    python benchmarks/scale.py [DATA]

Inputs are generated, and DATA is not used. Models and embedders are fakes, so the time is the library's own.
"""

import asyncio
import itertools
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pypdfium2
from report import Row, report

import nanochain as nc
from nanochain.testing import FakeEmbedder, FakeModel

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT))
from tests.support.openai_server import OpenAIServer, delta, events  # noqa: E402

RANDOM = random.Random(0)
WORDS = ["".join(RANDOM.choices("abcdefghijklmnop", k=RANDOM.randint(2, 9))) for _ in range(20_000)]
CASES = {}


def case(label, usual):
    """A case is given a size and an empty folder, and returns the work to time."""
    return lambda prepare: CASES.setdefault(label, (usual, prepare))


def prose(words):
    return " ".join(f"{word}." if RANDOM.random() < 0.07 else word for word in RANDOM.choices(WORDS, k=words))


def brief_model(**options):
    return FakeModel(itertools.repeat("A short reply.", 100_000), **options)


def syncing(folder):
    return lambda: nc.vectorIndex(store=folder / ".index", embedder=FakeEmbedder()).sync(folder)


@case("`add_documents`, one at a time on disk: documents", 300)
def _(size, folder):
    index, texts = nc.vectorIndex(store=folder, embedder=FakeEmbedder()), [prose(50) for _ in range(size)]
    return lambda: [(index.add_documents([text]), index.search(text[:20])) for text in texts]


@case("`sync`: small files", 1000)
def _(size, folder):
    for number in range(size):
        (folder / f"{number}.txt").write_text(prose(50))
    return syncing(folder)


@case("`sync`: pages in one PDF", 201)
def _(size, folder):
    book, part = pypdfium2.PdfDocument.new(), pypdfium2.PdfDocument(ROOT / "examples/documents/handbook.pdf")
    while len(book) < size:
        book.import_pages(part)
    book.save(folder / "book.pdf")
    return syncing(folder)


@case("`load_documents` and `split_text`: characters in a line with no spaces", 5_000_000)
def _(size, folder):
    (folder / "line.txt").write_text(RANDOM.randbytes(size // 2).hex())
    return lambda: [nc.split_text(each.text, 1000) for each in nc.load_documents(folder)]


@case("`split_text` by words, and `text_splitter`: words", 200_000)
def _(size, folder):
    text = prose(size)
    return lambda: (nc.split_text(text, 200, 20, unit="words"), nc.text_splitter(text))


@case("`persist`, `query_documents` and `delete_documents`: documents", 1000)
def _(size, folder):
    index = nc.vectorIndex(embedder=FakeEmbedder())
    ids = index.add_documents([prose(50) for _ in range(size)])
    return lambda: (index.persist(folder), index.query_documents(prose(5), size // 10), index.delete_documents(ids))


@case("`ask`, first question of an index: documents", 2000)
def _(size, folder):
    index = nc.vectorIndex([prose(80) for _ in range(size)], embedder=FakeEmbedder())
    return lambda: (nc.ask(prose(8), index), nc.ask(prose(8), index, model=brief_model()))


@case("Memory: add, save, load and recall: messages", 1000)
def _(size, folder):
    memory, texts = nc.SummaryBufferMemory(model=brief_model()), [prose(30) for _ in range(size)]

    def work():
        for text in texts:
            memory.add_message("user", text)
        memory.save(folder / "memory.json")
        memory.load(folder / "memory.json", embedder=FakeEmbedder()).recall(texts[0])

    return work


@case("`get_recursive_summary`: words", 300_000)
def _(size, folder):
    text = prose(size)
    return lambda: nc.get_recursive_summary(text, model=brief_model())


@case("`stream` and `astream`, of a model and of an agent, over HTTP: pieces", 5000)
def _(size, folder):
    server = OpenAIServer().__enter__()
    server.default = events(*[delta(content="word ")] * size, delta("stop"))
    agent = nc.ReActAgent(tools=[len], model=(model := nc.ChatModel(base_url=server.url)))

    async def read():
        return [[item async for item in each.astream("Go.")] for each in (model, agent)]

    return lambda: (list(model.stream("Go.", stop="END")), list(agent.stream("Go.")), asyncio.run(read()))


@case("`ChatModel(cache=...)`, recorded and replayed: requests", 100)
def _(size, folder):
    model = brief_model(cache=folder)
    return lambda: [model.complete(str(number % size)) for number in range(2 * size)]


@case("`Toolbox` of functions, built and searched: tools", 300)
def _(size, folder):
    tools = [(f"tool_{number}", prose(15), lambda city, days=1: days) for number in range(size)]
    return lambda: nc.Toolbox(tools, embedder=FakeEmbedder()).search(prose(5))


@case("`load_openapi_tools`: operations", 500)
def _(size, folder):
    parameters = [{"name": "id", "in": "query", "schema": {"type": "string"}}]
    paths = {f"/{number}": {"get": {"summary": prose(9), "parameters": parameters}} for number in range(size)}
    return lambda: nc.load_openapi_tools({"openapi": "3.0.0", "paths": paths}, base_url="http://127.0.0.1")


@case("`load_yaml_tools`: files", 100)
def _(size, folder):
    (folder / (script := f"script_{folder.name}.py")).write_text("def run(text): return text")
    for number in range(size):
        text = f"Name: T{number}\nDescription: {prose(9)}\nArgs: text (str)\nScript: {script[:-3]}\nCommand: run"
        (folder / f"{number}.yaml").write_text(text)
    return lambda: nc.load_yaml_tools(folder)


def cpu_seconds(prepare, size):
    with tempfile.TemporaryDirectory() as folder:
        work = prepare(size, Path(folder))
        started = time.process_time()
        work()
        return time.process_time() - started


def command_seconds(*arguments):
    def once():
        started = time.perf_counter()
        subprocess.check_output([sys.executable, *arguments])
        return time.perf_counter() - started

    return min(once() for _ in range(5))


def rows():
    for label, (usual, prepare) in CASES.items():
        _, small, large = (
            cpu_seconds(prepare, size) for size in (usual // 10, usual, 10 * usual)
        )  # The first warms up.
        shown = f"{small:.2f} s, then {large:.2f} s"
        yield Row(f"{label}, {usual:,} then {10 * usual:,}", shown)
    importing = command_seconds("-c", "import nanochain") - command_seconds("-c", "pass")
    yield Row("`import nanochain`", f"{max(importing, 0) * 1000:.0f} ms")
    yield Row("`nanochain --help`", f"{command_seconds('-m', 'nanochain', '--help'):.2f} s")
    asking = command_seconds("-m", "nanochain", "ask", ROOT / "examples/documents", "When is the shop open?")
    yield Row("`nanochain ask` again on the sample folder, with the real embedder", f"{asking:.2f} s")


if __name__ == "__main__":
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        os.environ.pop(name, None)
    report(list(rows()))
