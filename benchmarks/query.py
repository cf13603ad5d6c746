"""Hybrid search among 100,000 stored passages, in a new process. Needs Linux.

python benchmarks/query.py DATA

Each passage is a few sentences drawn from the retrieval corpora, and a code of its own. They are stored once as a
document each, and once as the pages of long files. To spare several minutes of embedding, a passage's vector is the
mean of its sentences' vectors. Queries are real questions, embedded by the real model, and none is asked twice.
"""

import json
import random
import re
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
from harness import arguments, peak_megabytes, run
from report import Row, report

import nanochain as nc

PASSAGES = 100_000
SENTENCES = 3000
PAGES_IN_A_FILE = {"short documents": 1, "files of 200 pages": 200}
FILTERS = {
    "no filter": lambda n: None,
    "a filter that passes 1%": lambda n: {"team": f"team {n % 100}"},
    "a filter that passes about half": lambda n: {"$and": [{"year": {"$gte": 2008 + n % 5}}, {"draft": False}]},
}


class SentenceMeans:
    """Stands in for the default embedder while the index is built."""

    max_tokens = 8192

    def __init__(self, sentences):
        model = nc.LocalEmbedder()
        self.name = model.name
        self.vectors = dict(zip(sentences, model.embed(sentences), strict=True))

    def embed(self, texts):
        return np.array([sum(self.vectors[line] for line in text.splitlines()[:-1]) for text in texts])


def passages_and_embedder(folder):
    text = " ".join(path.read_text(encoding="utf-8") for path in sorted((folder / "corpus").iterdir()))
    pool = sorted({s for s in re.split(r"(?<=\.) ", " ".join(text.split())) if 60 <= len(s) <= 145})
    chance = random.Random(1)
    pool = chance.sample(pool, min(SENTENCES, len(pool)))
    return ["\n".join([*chance.sample(pool, 4), f"Error E{n}."]) for n in range(PASSAGES)], SentenceMeans(pool)


def build(texts, embedder, pages, store):
    """Fill the store, and give the seconds that it took."""
    documents = texts
    if pages > 1:
        documents = [nc.Document.from_pages(f"f{n}.pdf", texts[n : n + pages]) for n in range(0, len(texts), pages)]
    numbers = range(len(documents))
    metadata = [{"team": f"team {n % 100}", "year": 2000 + n % 23, "draft": n % 7 == 0} for n in numbers]
    with nc.vectorIndex(store=store, embedder=embedder) as index:
        start = time.perf_counter()
        index.add_documents(documents, metadata=metadata)
        return time.perf_counter() - start


def milliseconds(work, *arguments, **options):
    start = time.perf_counter()
    assert work(*arguments, **options)
    return (time.perf_counter() - start) * 1000


def measure(folder, store):
    lines = (folder / "questions.jsonl").read_text(encoding="utf-8").splitlines()
    questions = list(dict.fromkeys(json.loads(line)["question"] for line in lines))
    index = nc.vectorIndex.load(store)
    figures = {"first": milliseconds(index.search, "a first search, which loads the model and the index")}
    for turn, (label, where) in enumerate(FILTERS.items()):
        asked = enumerate(questions[turn :: len(FILTERS)])
        figures[label] = median(milliseconds(index.search, query, where=where(n)) for n, query in asked)
    codes = [f"E{n}" for n in range(4417, PASSAGES, 1000)]
    found = [f"{code}." in index.search(f"What does error {code} mean?")[0].text for code in codes]
    return figures | {"codes": sum(found) / len(found), "memory": peak_megabytes()}


def main():
    folder = arguments().data / "retrieval"
    texts, embedder = passages_and_embedder(folder)
    rows = []
    for shape, pages in PAGES_IN_A_FILE.items():
        with tempfile.TemporaryDirectory() as store:
            seconds = build(texts, embedder, pages, store)
            figures = json.loads(run(sys.executable, __file__, folder, store))
        rows += [Row(f"Median search of 100,000 passages in {shape}, {f}", f"{figures[f]:.1f} ms") for f in FILTERS]
        rows += [
            Row("Its peak memory", f"{figures['memory']:.0f} MB"),
            Row("Exact codes ranked first among them", f"{figures['codes']:.0%}"),
            Row("The first search in a new process", f"{figures['first'] / 1000:.1f} s"),
            Row("Storing them, without embedding", f"{seconds:.0f} s"),
        ]
    report(rows)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(measure(Path(sys.argv[2]), sys.argv[3])))
    else:
        main()
