"""How often `ask` shows its model the right page, in any language, and how much of a folder `each_file` covers.

python benchmarks/answers.py DATA
"""

import json
import os
import tempfile
import threading
import warnings
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from statistics import mean

from harness import arguments
from report import Row, report

import nanochain as nc


def read_lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


class Replay:
    """A model that makes each question's recorded searches, and then answers.

    It names the question's file in a search if the first request mentioned that file. Otherwise it adds the question
    to its query, and searches everything.
    """

    def __init__(self, questions):
        self.questions = {each["question"].strip(): each for each in questions}
        self.first_chars = []
        self.last_chars = []

    def reply_to(self, body):
        texts = [message["content"] or "" for message in body["messages"]]
        chars = sum(map(len, texts)) + len(json.dumps(body.get("tools", [])))
        if body["messages"][-1]["role"] == "tool":
            self.last_chars.append(chars)
            return {"content": "Done."}

        self.first_chars.append(chars)
        question = next(each for text, each in self.questions.items() if f"Question: {text}" in texts[-1])
        calls = []
        for number, query in enumerate(question["queries"]):
            search = {"query": f"{query} {question['question']}"}
            if question["file"] in texts[-1]:
                search = {"query": query, "files": [question["file"]]}
            function = {"name": "search_documents", "arguments": json.dumps(search)}
            calls.append({"id": f"call_{number}", "type": "function", "function": function})
        return {"content": None, "tool_calls": calls}


@contextmanager
def served(replay):
    """A ChatModel that reaches the replay over HTTP."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = replay.reply_to(json.loads(self.rfile.read(int(self.headers["content-length"]))))
            choice = {"message": {"role": "assistant", **message}, "finish_reason": "stop"}
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps({"choices": [choice]}).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield nc.ChatModel("replay", base_url=f"http://127.0.0.1:{server.server_port}/v1")
        server.shutdown()


def filings(folder):
    questions = read_lines(folder / "questions.jsonl")
    replay = Replay(questions)
    with nc.answer.index_folder(folder / "files") as index, served(replay) as model:
        first = nc.evaluate(index, questions).hit_rate
        last = nc.evaluate(index, questions, model=model).hit_rate
    yield Row(
        "Gold page shown, filings: first request", f"{first:.2f} in at most {max(replay.first_chars):,} characters"
    )
    yield Row("The same, after the model's searches", f"{last:.2f} in at most {max(replay.last_chars):,} characters")


def mixed(folder):
    questions = [{**each, "where": {"source": each["file"]}} for each in read_lines(folder / "questions.jsonl")]
    with nc.answer.index_folder(folder / "files") as index:
        hit_rate = nc.evaluate(index, questions).hit_rate
    yield Row("Gold page shown, manuals, papers and decks: first request, within the file", f"{hit_rate:.2f}")


def contracts(folder):
    labels = {
        each["file"]: each["jurisdiction"] for each in read_lines(folder / "labels.jsonl") if each["jurisdiction"]
    }
    question = "Under which state's law is each agreement governed?"
    shown, calls = [], 0
    with nc.answer.index_folder(folder / "files") as index:
        search = index.as_tools()[0]
        while len(shown) < len(index):
            search(query=question, each_file=True, start=len(shown)).for_model(shown)
            calls += 1
    texts = {passage.source: " ".join(passage.context.lower().split()) for passage in shown}
    found = sum(all(state.lower() in texts[file] for state in states) for file, states in labels.items())
    work = f"Jurisdiction shown by `each_file`, in the {len(labels)} contracts that state one"
    yield Row(work, f"{found / len(labels):.2f} in {calls} calls")


def languages(folder):
    shares = []
    for file in sorted(folder.glob("*.jsonl")):
        paragraphs = {f"{number}.txt": each for number, each in enumerate(read_lines(file), 1000)}
        with nc.vectorIndex([(name, each["text"]) for name, each in paragraphs.items()]) as index:
            asked = [(name, each["question"]) for name in paragraphs for each in paragraphs[name]["questions"]]
            shares.append(mean(index.search(question, 1)[0].source == name for name, question in asked))
    yield Row(f"Right paragraph first, mean of {len(shares)} languages", f"{mean(shares):.3f}")


def main():
    data = arguments().data / "answers"
    warnings.simplefilter("ignore", nc.NanochainWarning)
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["NANOCHAIN_CACHE"] = cache
        report([row for part in (filings, mixed, contracts, languages) for row in part(data / part.__name__)])


if __name__ == "__main__":
    main()
