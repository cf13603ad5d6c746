"""How well and how fast `SummaryBufferMemory.recall` finds earlier messages.

    python benchmarks/recall.py DATA

DATA/memory holds LoCoMo conversations (Maharana et al., 2024), with the evidence turns that its annotators marked.
"""

import argparse
import json
import statistics
import time
from datetime import datetime
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from report import Row, report

import nanochain as nc

K = 10
UNANSWERABLE = 5
LARGE = 10_000


class RememberingEmbedder:
    """The default embedder, paid once for each text, so that several rankings can be compared quickly."""

    def __init__(self):
        self.real, self.known = nc.LocalEmbedder(), {}

    def __getattr__(self, name):
        return getattr(self.real, name)

    def embed(self, texts):
        new = [text for text in texts if text not in self.known]
        if new:
            self.known.update(zip(new, self.real.embed(new), strict=True))
        return np.stack([self.known[text] for text in texts])


def lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def memory_of(turns, **options):
    memory = nc.SummaryBufferMemory(word_limit=10**9, **options)
    for turn in turns:
        memory.add_message(turn["speaker"], turn["text"])
    return memory


def with_real_ages(turns, **options):
    """A memory in which the last turn is new, and the others as much older as they were."""
    said = [datetime.strptime(turn["date"], "%I:%M %p on %d %B, %Y").timestamp() for turn in turns]
    saved = memory_of(turns).to_dict() | {"times": [time.time() - (max(said) - then) for then in said]}
    return nc.SummaryBufferMemory.from_dict(saved, **options).recall


def by_vector_alone(turns, embedder):
    vectors = embedder.embed([f"{turn['speaker']}: {turn['text']}" for turn in turns])

    def recall(query, k):
        best = np.argsort(-np.vecdot(vectors, embedder.embed([query])[0]))[:k]
        return [(turns[at]["speaker"], turns[at]["text"]) for at in best]

    return recall


def evidence_found(conversations, questions, recaller):
    shares = []
    for file, turns in conversations.items():
        recall, by_id = recaller(turns), {turn["id"]: (turn["speaker"], turn["text"]) for turn in turns}
        for question in questions:
            if question["file"] == file:
                found = recall(question["question"], K)
                shares.append(statistics.mean(by_id[id] in found for id in question["evidence"]))
    return statistics.mean(shares)


def speed(turns, questions):
    many = [turn | {"text": f"{turn['text']} ({n})"} for n, turn in enumerate(islice(cycle(turns), LARGE))]
    memory = memory_of(many)
    started = time.perf_counter()
    memory.recall("hello")
    first, plain, adding = time.perf_counter() - started, [], []
    for number, question in enumerate(questions[:200]):
        started = time.perf_counter()
        if number % 2:
            memory.add_message("user", f"I was wondering: {question['question']}")
        memory.recall(question["question"], K)
        (adding if number % 2 else plain).append(1000 * (time.perf_counter() - started))
    return [
        Row(f"First recall among {LARGE:,} messages, which embeds them all", f"{first:.1f} s"),
        Row(f"Later recalls among {LARGE:,} messages, median", f"{statistics.median(plain):.1f} ms"),
        Row(f"Add a message to {LARGE:,}, then recall, median", f"{statistics.median(adding):.1f} ms"),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peers", help="unused: the baseline is computed here")
    parser.add_argument("--quality-only", action="store_true")
    options = parser.parse_args()
    folder, embedder = options.data / "memory", RememberingEmbedder()
    questions = [q for q in lines(folder / "questions.jsonl") if q["category"] != UNANSWERABLE]
    conversations = {file: lines(folder / file) for file in sorted({q["file"] for q in questions})}
    ours, weighed, plain = (
        evidence_found(conversations, questions, recaller)
        for recaller in (
            lambda turns: memory_of(turns, embedder=embedder).recall,
            lambda turns: with_real_ages(turns, embedder=embedder, memscore=nc.MemScore()),
            lambda turns: by_vector_alone(turns, embedder),
        )
    )
    work = f"LoCoMo: evidence turns among {K} recalled, {len(questions)} questions"
    rows = [
        Row(work, f"{ours:.3f}", peer=f"vectors alone: {plain:.3f}"),
        Row("The same with MemScore() and the turns' real ages", f"{weighed:.3f}"),
    ]
    if not options.quality_only:
        rows += speed([turn for turns in conversations.values() for turn in turns], questions)
    report(rows)


if __name__ == "__main__":
    main()
