"""Each database server beside LangChain's adapter: load rate and query time, and agreement with an index in memory.

python benchmarks/stores.py DATA [--peers PYTHON] [--passages 20000] [--store NAME] [--gold-pages]

It starts the servers as the tests do, so set NANOCHAIN_TEST_SERVERS. Each contender gets a new server, and the
same generated passages and vectors, looked up rather than embedded. One process loads them, and a new one searches.
LangChain's adapters (benchmarks/peers/stores.txt) run as they come and search by vector alone. Its Redis adapter
needs the search module, and its MongoDB one searches only on Atlas. With --gold-pages, the filings in DATA are indexed
once and their questions are asked on each server.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import mean, median

import generated_passages as generated
from report import Row, report

QUERIES = 50
K = 5
PEER_BATCH = 5000  # Chroma refuses more, and LangChain does not split.
QUIET = {"ORT_DISABLE_TELEMETRY": "1", "ANONYMIZED_TELEMETRY": "False", "LANGSMITH_TRACING": "false"}


def workload(count):
    """The texts, the queries, and an embedder that knows them."""
    vectors = {}
    for block in range(0, count, generated.BLOCK):
        vectors |= generated.passages(block // generated.BLOCK)
    queries = generated.queries(QUERIES)
    return list(vectors)[:count], list(queries), generated.Lookup(vectors | queries)


def nanochain(kind, url, embedder):
    """A function that loads texts, and one that searches."""
    import nanochain as nc

    index = nc.vectorIndex(store=url, embedder=embedder)
    return index.add_documents, lambda query: [passage.text for passage in index.search(query, K)]


def langchain(kind, url, embedder):
    if kind == "chroma":
        from langchain_chroma import Chroma

        store = Chroma("documents", embedder, host="127.0.0.1", port=int(url.rpartition(":")[2]))
    elif kind == "postgres":
        from langchain_postgres import PGVector

        connection = url.replace("://", "+psycopg://")
        store = PGVector(embedder, connection=connection, embedding_length=generated.DIMENSIONS)
    else:
        from langchain_mongodb import MongoDBAtlasVectorSearch
        from pymongo import MongoClient

        store = MongoDBAtlasVectorSearch(MongoClient(url).peer.documents, embedder, auto_create_index=False)

    def load(texts):
        for start in range(0, len(texts), PEER_BATCH):
            store.add_texts(texts[start : start + PEER_BATCH])

    def search(query):
        return [document.page_content for document in store.similarity_search(query, K)]

    return load, search


def child(contender, kind, url, size):
    """Load so many passages and return their rate or, if the size is 0, each query's milliseconds and results."""
    texts, queries, embedder = workload(int(size))
    load, search = {"nanochain": nanochain, "langchain": langchain}[contender](kind, url, embedder)
    if texts:
        started = time.perf_counter()
        load(texts)
        return len(texts) / (time.perf_counter() - started)
    times, results = [], []
    for query in queries:
        started = time.perf_counter()
        results.append(search(query))
        times.append(1000 * (time.perf_counter() - started))
    return times, results


def in_new_process(python, contender, kind, url, size=0):
    output = subprocess.check_output([python, __file__, "--child", contender, kind, url, str(size)])
    return json.loads(output.splitlines()[-1])


def results_in_memory(size):
    texts, queries, embedder = workload(size)
    load, search = nanochain("memory", None, embedder)
    load(texts)
    return list(map(search, queries))


def speed_rows(kind, start_server, size, exact, peers):
    with start_server() as server:
        rate = in_new_process(sys.executable, "nanochain", kind, server.url, size)
        times, results = in_new_process(sys.executable, "nanochain", kind, server.url)
    load = Row(f"{kind}: load {size:,} passages", f"{rate:,.0f}/s")
    query = Row(f"{kind}: median query, by vector and keyword", f"{median(times):.0f} ms")
    first = Row(f"{kind}: first search in a new process", f"{times[0]:,.0f} ms")
    slowest = Row(f"{kind}: slowest later search", f"{max(times[1:]):,.0f} ms")
    if peers and kind != "redis":
        with start_server() as server:
            peer_rate = in_new_process(peers, "langchain", kind, server.url, size)
            load.peer, load.speedup = f"LangChain: {peer_rate:,.0f}/s", rate / peer_rate
            if kind != "mongodb":
                peer_times, _ = in_new_process(peers, "langchain", kind, server.url)
                query.peer = f"LangChain, by vector: {median(peer_times):.0f} ms"
                query.speedup = median(peer_times) / median(times)
                first.peer, first.speedup = f"LangChain: {peer_times[0]:,.0f} ms", peer_times[0] / times[0]
    agreement = mean(len(set(ours) & set(best)) / K for ours, best in zip(results, exact, strict=True))
    return [load, query, first, slowest, Row(f"{kind}: top {K} shared with an index in memory", f"{agreement:.2f}")]


def gold_page_rows(folder, servers):
    import nanochain as nc
    from nanochain.search.indexing import copy

    questions = folder / "questions.jsonl"
    with nc.answer.index_folder(folder / "files") as local:
        local.embed_pending()
        baseline = f"A folder: {nc.evaluate(local, questions).hit_rate:.2f}"
        for kind, start_server in servers.items():
            with start_server() as server, nc.vectorIndex(store=server.url, embedder=local.embedder) as index:
                copy(local._store, index._store)
                hit_rate = nc.evaluate(index, questions).hit_rate
            yield Row(f"{kind}: gold page shown, {folder.name}", f"{hit_rate:.2f}", peer=baseline)


def main(options):
    sys.path.append(str(Path(__file__).parents[1]))
    from tests.support.databases import SERVERS

    servers = {kind: SERVERS[kind] for kind in options.store or SERVERS}
    exact = results_in_memory(options.passages)
    rows = []
    for kind, start_server in servers.items():
        rows += speed_rows(kind, start_server, options.passages, exact, options.peers)
    if options.gold_pages:
        rows += gold_page_rows(options.data / "answers" / "filings", servers)
    report(rows)


if __name__ == "__main__":
    os.environ.update(QUIET)
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(child(*sys.argv[2:])))
    else:
        parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
        parser.add_argument("data", type=Path)
        parser.add_argument("--peers", help="the interpreter that has LangChain's adapters")
        parser.add_argument("--passages", type=int, default=100_000)
        parser.add_argument("--store", action="append", choices=["mongodb", "postgres", "redis", "chroma"])
        parser.add_argument("--gold-pages", action="store_true")
        main(parser.parse_args())
