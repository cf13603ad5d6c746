"""Hybrid search among 100,000 stored passages, in a new process. Needs Linux.

python benchmarks/query.py DATA

Each passage is a few sentences drawn from the retrieval corpora, and a code of its own. They are stored as the pages
of long files. To spare several minutes of embedding, a passage's vector is the mean of its sentences' vectors.
Queries are real questions, embedded by the real model, and none is asked twice.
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
from harness import arguments, run
from report import Row, report

import nanochain as nc

PASSAGES = 100_000
SENTENCES = 3000
PAGES = 200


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


def measure(folder, store):
    """The median milliseconds of a search, after one that loads the model and the index."""
    lines = (folder / "questions.jsonl").read_text(encoding="utf-8").splitlines()
    index = nc.vectorIndex.load(store)
    index.search("a first search")
    times = []
    for question in dict.fromkeys(json.loads(line)["question"] for line in lines):
        start = time.perf_counter()
        assert index.search(question)
        times.append((time.perf_counter() - start) * 1000)
    return median(times)


def main():
    folder = arguments().data / "retrieval"
    texts, embedder = passages_and_embedder(folder)
    documents = [nc.Document.from_pages(f"f{n}.pdf", texts[n : n + PAGES]) for n in range(0, len(texts), PAGES)]
    with tempfile.TemporaryDirectory() as store:
        nc.vectorIndex(documents, store=store, embedder=embedder).close()
        milliseconds = json.loads(run(sys.executable, __file__, folder, store))
    report([Row(f"Median search of {PASSAGES:,} passages, embedding the query included", f"{milliseconds:.1f} ms")])


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(measure(Path(sys.argv[2]), sys.argv[3])))
    else:
        main()
