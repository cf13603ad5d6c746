"""A query on PostgreSQL, beside LangChain's adapter.

python benchmarks/stores.py DATA [--peers PYTHON] [--passages 100000]

It starts the server as the tests do, so set NANOCHAIN_TEST_SERVERS. DATA is not used. Each contender gets a new server,
and the same generated passages and vectors, looked up rather than embedded. One process loads them, and a new one
searches. LangChain's adapter (benchmarks/peers/stores.txt) runs as it comes, and searches by vector alone.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import generated_passages as generated
from report import Row, report

QUERIES = 50
K = 5
PEER_BATCH = 5000  # LangChain does not split a load.
QUIET = {"ORT_DISABLE_TELEMETRY": "1", "ANONYMIZED_TELEMETRY": "False", "LANGSMITH_TRACING": "false"}


def workload(count):
    """The texts, the queries, and an embedder that knows them."""
    vectors = {}
    for block in range(0, count, generated.BLOCK):
        vectors |= generated.passages(block // generated.BLOCK)
    queries = generated.queries(QUERIES)
    return list(vectors)[:count], list(queries), generated.Lookup(vectors | queries)


def nanochain(url, embedder):
    """A function that loads texts, and one that searches."""
    import nanochain as nc

    index = nc.vectorIndex(store=url, embedder=embedder)
    return index.add_documents, lambda query: [passage.text for passage in index.search(query, K)]


def langchain(url, embedder):
    from langchain_postgres import PGVector

    store = PGVector(embedder, connection=url.replace("://", "+psycopg://"), embedding_length=generated.DIMENSIONS)

    def load(texts):
        for start in range(0, len(texts), PEER_BATCH):
            store.add_texts(texts[start : start + PEER_BATCH])

    def search(query):
        return [document.page_content for document in store.similarity_search(query, K)]

    return load, search


def child(contender, url, size):
    """Load so many passages or, if the size is 0, return the median milliseconds of a query."""
    texts, queries, embedder = workload(int(size))
    load, search = {"nanochain": nanochain, "langchain": langchain}[contender](url, embedder)
    if texts:
        load(texts)
        return 0
    times = []
    for query in queries:
        started = time.perf_counter()
        if len(search(query)) != K:
            sys.exit(f"{contender} found too few passages.")
        times.append(1000 * (time.perf_counter() - started))
    return median(times)


def measure(python, contender, size):
    sys.path.append(str(Path(__file__).parents[1]))
    from tests.support.databases import PostgreSQL

    with PostgreSQL() as server:
        command = [python, __file__, "--child", contender, server.url]
        subprocess.check_output([*command, str(size)])
        return float(subprocess.check_output([*command, "0"]).splitlines()[-1])


def main(options):
    ours = measure(sys.executable, "nanochain", options.passages)
    row = Row(f"PostgreSQL: a query by vector and keyword, {options.passages:,} passages", f"{ours:.0f} ms")
    if options.peers:
        theirs = measure(options.peers, "langchain", options.passages)
        row.peer, row.speedup = f"LangChain, by vector alone: {theirs:.0f} ms", theirs / ours
    report([row])


if __name__ == "__main__":
    os.environ.update(QUIET)
    if sys.argv[1:2] == ["--child"]:
        print(child(*sys.argv[2:]))
    else:
        parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
        parser.add_argument("data", type=Path)
        parser.add_argument("--peers", help="the interpreter that has LangChain's adapter")
        parser.add_argument("--passages", type=int, default=100_000)
        main(parser.parse_args())
