"""How well `SummaryBufferMemory.recall` finds earlier messages.

    python benchmarks/recall.py DATA

DATA/memory holds LoCoMo conversations (Maharana et al., 2024), with the evidence turns that its annotators marked.
"""

import json
import statistics

import numpy as np
from harness import arguments
from report import Row, report

import nanochain as nc

K = 10
UNANSWERABLE = 5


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


def main():
    folder, embedder = arguments().data / "memory", RememberingEmbedder()
    questions = [q for q in lines(folder / "questions.jsonl") if q["category"] != UNANSWERABLE]
    conversations = {file: lines(folder / file) for file in sorted({q["file"] for q in questions})}
    ours = evidence_found(conversations, questions, lambda turns: memory_of(turns, embedder=embedder).recall)
    plain = evidence_found(conversations, questions, lambda turns: by_vector_alone(turns, embedder))
    work = f"LoCoMo: evidence turns among {K} recalled, {len(questions)} questions"
    report([Row(work, f"{ours:.3f}", peer=f"vectors alone: {plain:.3f}")])


if __name__ == "__main__":
    main()
