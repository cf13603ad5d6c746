"""How often `ask` shows its model the right page, and how well it quotes with no model.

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

    It names the question's file in a search if the first request mentioned that file, or if `knows_file` is set.
    Otherwise it adds the question to its query, and searches everything.
    """

    def __init__(self, questions, knows_file):
        self.questions = {each["question"].strip(): each for each in questions}
        self.knows_file = knows_file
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
            if self.knows_file or question["file"] in texts[-1]:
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


def filings(index, questions):
    """The share of questions with a gold page shown, for each way of asking."""
    figures = {"first request": f"{nc.evaluate(index, questions).hit_rate:.2f}"}
    ways = {"after the model's searches": False, "after the model's searches, if it always knows the file": True}
    for way, knows_file in ways.items():
        replay = Replay(questions, knows_file)
        with served(replay) as model:
            hit_rate = nc.evaluate(index, questions, model=model).hit_rate
        figures[way] = f"{hit_rate:.2f} in at most {max(replay.last_chars):,} characters"
    figures["first request"] += f" in at most {max(replay.first_chars):,} characters"
    return figures


def mixed(index, questions):
    within_file = [{**each, "where": {"source": each["file"]}} for each in questions]
    return {"first request, within the file": f"{nc.evaluate(index, within_file).hit_rate:.2f}"}


def gold_page_rows(folder, measure):
    questions = read_lines(folder / "questions.jsonl")
    with nc.answer.index_folder(folder / "files") as index:
        before = measure(index, questions)
        index.embed_pending()
        after = measure(index, questions)
    return [
        Row(f"Gold page shown, {folder.name}: {way}", before[way], peer=f"Fully embedded: {after[way].split()[0]}")
        for way in before
    ]


def language_rows(folder):
    shares = {}
    for file in sorted(folder.glob("*.jsonl")):
        paragraphs = read_lines(file)
        names = [f"{number}.txt" for number in range(1000, 1000 + len(paragraphs))]
        with nc.vectorIndex(
            [nc.Document(name, each["text"]) for name, each in zip(names, paragraphs, strict=True)]
        ) as index:
            shares[file.stem] = mean(
                index.search(question["question"], 1)[0].source == name
                for name, each in zip(names, paragraphs, strict=True)
                for question in each["questions"]
            )
    worst = min(shares, key=shares.get)
    return [
        Row(f"Right paragraph first, mean of {len(shares)} languages", f"{mean(shares.values()):.3f}"),
        Row(f"The same, in the worst language ({worst})", f"{shares[worst]:.3f}"),
    ]


def quoting_rows(file):
    """Every other paragraph is indexed, so half of the questions cannot be answered."""
    paragraphs = read_lines(file)
    quoted, withheld = [], []
    with nc.vectorIndex([each["text"] for each in paragraphs[::2]]) as index:
        for number, paragraph in enumerate(paragraphs):
            for question in paragraph["questions"]:
                answer = nc.ask(question["question"], index)
                if number % 2:
                    withheld.append(not answer.citations)
                else:
                    quoted.append(question["answer"] in answer.text.partition("\n")[0])
    return [
        Row("With no model: the first quote holds the answer", f"{mean(quoted):.2f}"),
        Row("With no model: nothing is quoted if the documents do not say", f"{mean(withheld):.2f}"),
    ]


def main():
    data = arguments().data / "answers"
    warnings.simplefilter("ignore", nc.NanochainWarning)
    for name in ("OPENAI_API_KEY", "OPENAI_BASE_URL"):
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as cache:
        os.environ["NANOCHAIN_CACHE"] = cache
        rows = gold_page_rows(data / "filings", filings) + gold_page_rows(data / "mixed", mixed)
    report(rows + language_rows(data / "languages") + quoting_rows(data / "languages" / "en.jsonl"))


if __name__ == "__main__":
    main()
