"""How well a Toolbox finds tools.

    python benchmarks/toolbox.py DATA

DATA/tools/toole holds ToolE (Huang et al., 2024), labelled by its authors.
"""

import json
import statistics

import numpy as np
from harness import arguments
from report import Row, report

import nanochain as nc

K = 5


def lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def recall(queries, search):
    found = (set(search(query["query"])) for query in queries)
    return statistics.mean(len(f & set(q["tools"])) / len(q["tools"]) for f, q in zip(found, queries, strict=True))


def main():
    folder = arguments().data / "tools/toole"
    tools = [nc.Tool(tool["name"], tool["description"], print, {}) for tool in lines(folder / "tools.jsonl")]
    queries = lines(folder / "queries.jsonl")
    toolbox, embedder = nc.Toolbox(tools), nc.LocalEmbedder()
    vectors = embedder.embed([tool.description for tool in tools])

    def by_description(query):
        return [tools[at].name for at in np.argsort(-np.vecdot(vectors, embedder.embed([query])[0]))[:K]]

    ours = recall(queries, lambda query: [tool.name for tool in toolbox.search(query, K)])
    work = f"Recall@{K} among {len(tools)} tools, {len(queries):,} requests, no chat model"
    report([Row(work, f"{ours:.3f}", peer=f"description's vector alone: {recall(queries, by_description):.3f}")])


if __name__ == "__main__":
    main()
