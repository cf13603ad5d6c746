"""A cited row for each of 83 contracts, from a new folder, with a model that answers at once.

python benchmarks/extract.py DATA [--peers PYTHON]    (peers: benchmarks/peers/search.txt)

Each run is a new process, timed after its imports. The model is a loopback endpoint, reached through each library's
openai client. The peer gives values only: it has no quotes to find.
"""

import json
import os
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from statistics import median

from harness import arguments, run
from pydantic import BaseModel, Field
from report import Row, report

RUNS = 3
VALUES = {"law": "Delaware", "parties": ["Acme", "Bolt"], "term": "3 years"}


class Contract(BaseModel):
    law: str = Field(description="The state whose law governs")
    parties: list[str] = Field(description="The parties that the agreement is between")
    term: str = Field(description="How long the agreement lasts")


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        reply = VALUES
        if body["model"] == "quoting":  # The quotes are spaced otherwise than the file, as a model's are.
            words = body["messages"][-1]["content"].split()
            quote = " ".join(words[len(words) // 2 :][:25])
            reply = {name: {"value": value, "quote": quote} for name, value in VALUES.items()}
        choice = {"index": 0, "message": {"role": "assistant", "content": json.dumps(reply)}, "finish_reason": "stop"}
        data = json.dumps({"choices": [choice]}).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@contextmanager
def endpoint():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1"
        server.shutdown()


def nanochain(folder, url):
    from nanochain import ChatModel, extract

    model = ChatModel("quoting", base_url=url)
    model.complete("Load the client before the clock starts.")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["NANOCHAIN_CACHE"] = cache
        started = time.perf_counter()
        table = extract(folder, Contract, model=model)
        assert not table.failed
        return time.perf_counter() - started


def reading(folder, url):
    from nanochain import load_documents

    started = time.perf_counter()
    assert list(load_documents(folder))
    return time.perf_counter() - started


def langchain(folder, url):
    from langchain_community.document_loaders import PyMuPDFLoader
    from langchain_openai import ChatOpenAI

    model = ChatOpenAI(model="plain", base_url=url, api_key="none").with_structured_output(Contract)
    model.invoke("Load the client before the clock starts.")
    started = time.perf_counter()
    texts = [PyMuPDFLoader(path, mode="single").load()[0].page_content for path in sorted(Path(folder).iterdir())]
    assert all(model.batch(texts, {"max_concurrency": 8}))
    return time.perf_counter() - started


def main():
    options = arguments()
    folder = options.data / "answers" / "contracts" / "files"
    with endpoint() as url:

        def seconds(python, job):
            return median(float(run(python, __file__, job, folder, url)) for _ in range(RUNS))

        ours = seconds(sys.executable, "nanochain")
        figure = f"{ours:.1f} s, of which reading the files alone takes {seconds(sys.executable, 'reading'):.1f} s"
        row = Row("A cited row for each of 83 contracts", figure)
        if options.peers:
            theirs = seconds(options.peers, "langchain")
            row.peer, row.speedup = f"LangChain with PyMuPDF, without citations: {theirs:.1f} s", theirs / ours
    report([row])


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print({"nanochain": nanochain, "reading": reading, "langchain": langchain}[sys.argv[2]](*sys.argv[3:]))
    else:
        main()
