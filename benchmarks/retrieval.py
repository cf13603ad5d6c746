"""The share of each question's gold characters within the first 4,000 that a search returns.

python benchmarks/retrieval.py DATA [--peers PYTHON]    (peers: benchmarks/peers/search.txt)
"""

import json
import sys
import tempfile
from pathlib import Path
from statistics import mean

from harness import arguments, chroma_default_embeddings, langchain_index, peer_model, run
from report import Row, report

BUDGET = 4000
RESULTS = 30


def recall(folder, search):
    """`search` gives a (file name, start, length) for each result. All corpora are in one index."""
    shares = []
    for line in (folder / "questions.jsonl").read_text(encoding="utf-8").splitlines():
        question = json.loads(line)
        gold = {offset for start, end in question["spans"] for offset in range(start, end)}
        found, room = set(), BUDGET
        for name, start, length in search(question["question"]):
            if name == Path(question["file"]).name:
                found.update(range(start, start + min(length, room)))
            room -= min(length, room)
        shares.append(len(gold & found) / len(gold))
    return mean(shares)


def nanochain(folder):
    import nanochain as nc

    index = nc.vectorIndex()
    index.sync(folder / "corpus")
    return recall(folder, lambda query: [(p.source, p.start, len(p.text)) for p in index.search(query, RESULTS)])


def stock(folder, model):
    from langchain_core.documents import Document

    files = sorted((folder / "corpus").iterdir())
    documents = [Document(file.read_text(encoding="utf-8"), metadata={"name": file.name}) for file in files]
    index = langchain_index(documents, chroma_default_embeddings(model))

    def search(query):
        found = index.similarity_search(query, RESULTS)
        return [(d.metadata["name"], d.metadata["start_index"], len(d.page_content)) for d in found]

    return recall(folder, search)


def main():
    options = arguments()
    folder = options.data / "retrieval"
    ours = nanochain(folder)
    row = Row("Gold characters in the first 4,000 returned", f"{ours:.3f}")
    if options.peers:
        with tempfile.TemporaryDirectory() as scratch:
            row.peer = f"LangChain: {float(run(options.peers, __file__, folder, peer_model(scratch))):.3f}"
    report([row])


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        print(stock(Path(sys.argv[2]), sys.argv[3]))
    else:
        main()
