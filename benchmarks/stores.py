"""Each database server: load rate and query time on a large index, and recall beside the embedded store.

python benchmarks/stores.py DATA [--peers PYTHON] [--passages N] [--store NAME]    (peers: benchmarks/peers/stores.txt)

It starts the servers as the tests do, so set NANOCHAIN_TEST_SERVERS. Each contender gets a new server, and the
same generated passages and vectors, looked up rather than embedded. LangChain's adapters run as they come and
search by vector alone. Its Redis adapter needs the search module and its MongoDB one searches only on Atlas.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import mean, median

import numpy as np
from indexing import QUIET
from report import Row, report
from retrieval import RESULTS, recall

DIMENSIONS = 384
QUERIES = 50
K = 5
PEER_BATCH = 5000  # Chroma refuses more, and LangChain does not split.


def workload(count):
    """Passages of 60 words on 1,000 topics, with Zipf's word frequencies. A query is a vague echo of one passage."""
    random = np.random.default_rng(0)
    syllables = random.choice([first + second for first in "bcdfghklmnprtvz" for second in "aiou"], (200_000, 3))
    words = np.array(list(map("".join, syllables.tolist())))
    frequency = 1 / (np.arange(len(words)) + 20)
    topics = random.integers(1000, size=count)
    general = random.choice(len(words), (count, 40), p=frequency / frequency.sum())
    topical = random.integers(500, 30_000, (1000, 200))[topics[:, None], random.integers(200, size=(count, 20))]
    chosen = words[random.permuted(np.hstack([general, topical]), axis=1)]
    targets = random.choice(count, QUERIES, replace=False)
    # Like real embeddings, these vary mostly in a few dozen directions.
    meaning = random.normal(size=(1000, 48))[topics] + random.normal(size=(count, 48))
    meaning = np.vstack([meaning, meaning[targets] + 1.5 * random.normal(size=(QUERIES, 48))])
    vectors = meaning @ random.normal(size=(48, DIMENSIONS)) + 3 * random.normal(size=(len(meaning), DIMENSIONS))
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    texts = list(map(" ".join, chosen.tolist()))
    queries = [" ".join([*chosen[target, :4], *chosen[target - 1, :2]]) for target in targets]
    return texts, queries, Lookup(dict(zip(texts + queries, vectors, strict=True)))


class Lookup:
    """An embedder for nanochain and for LangChain."""

    name, max_tokens = "lookup", 256

    def __init__(self, vectors):
        self.vectors = vectors

    def embed(self, texts):
        return np.array([self.vectors[text] for text in texts])

    def embed_documents(self, texts):
        return self.embed(texts).tolist()

    def embed_query(self, text):
        return self.vectors[text].tolist()


def measure(load, search, texts, queries):
    """Passages a second, the median milliseconds for a query not seen before, and each query's results."""
    started = time.perf_counter()
    load(texts)
    rate = len(texts) / (time.perf_counter() - started)
    times, results = [], []
    for query in queries if search else []:
        started = time.perf_counter()
        results.append(search(query))
        times.append(1000 * (time.perf_counter() - started))
    return rate, median(times) if times else None, results


def nanochain(url, texts, queries, embedder):
    import nanochain as nc

    with nc.vectorIndex(store=url, embedder=embedder) as index:
        return measure(index.add_documents, lambda query: [p.text for p in index.search(query, K)], texts, queries)


def langchain(kind, url, texts, queries, embedder):
    if kind == "chroma":
        from langchain_chroma import Chroma

        store = Chroma("documents", embedder, host="127.0.0.1", port=int(url.rpartition(":")[2]))
    elif kind == "postgres":
        from langchain_postgres import PGVector

        store = PGVector(embedder, connection=url.replace("://", "+psycopg://"), embedding_length=DIMENSIONS)
    else:
        from langchain_mongodb import MongoDBAtlasVectorSearch
        from pymongo import MongoClient

        store = MongoDBAtlasVectorSearch(MongoClient(url).peer.documents, embedder, auto_create_index=False)

    def load(texts):
        for start in range(0, len(texts), PEER_BATCH):
            store.add_texts(texts[start : start + PEER_BATCH])

    def search(query):
        return [document.page_content for document in store.similarity_search(query, K)]

    return measure(load, None if kind == "mongodb" else search, texts, queries)[:2]


def retrieval_recall(folder, embedded, url=None):
    import nanochain as nc
    from nanochain.search.writing import copy

    with nc.vectorIndex(store=url, name="retrieval", embedder=embedded.embedder) as index:
        copy(embedded._store, index._store)  # The corpus is embedded only once.
        return recall(folder, lambda query: [(p.source, p.start, len(p.text)) for p in index.search(query, RESULTS)])


def main(options):
    sys.path.append(str(Path(__file__).parents[1]))
    import nanochain as nc
    from tests.support.databases import SERVERS

    folder, size = options.data / "retrieval", f"{options.passages:,} passages"
    corpus = nc.vectorIndex()
    corpus.sync(folder / "corpus")
    baseline = retrieval_recall(folder, corpus)
    work = workload(options.passages)
    *_, exact = nanochain(None, *work)
    rows = []
    for kind in options.store or SERVERS:
        with SERVERS[kind]() as server:
            share = retrieval_recall(folder, corpus, server.url)
        with SERVERS[kind]() as server:
            rate, latency, results = nanochain(server.url, *work)
        load = Row(f"{kind}: load {size}", f"{rate:,.0f}/s")
        query = Row(f"{kind}: median query, by vector and keyword", f"{latency:.0f} ms")
        if options.peers and kind != "redis":
            with SERVERS[kind]() as server:
                command = [options.peers, __file__, "--child", kind, server.url, str(options.passages)]
                peer_rate, peer_latency = json.loads(subprocess.check_output(command).splitlines()[-1])
            load.peer, load.speedup = f"LangChain: {peer_rate:,.0f}/s", rate / peer_rate
            if peer_latency:
                query.peer, query.speedup = f"LangChain, by vector: {peer_latency:.0f} ms", peer_latency / latency
        agreement = mean(len(set(ours) & set(best)) / K for ours, best in zip(results, exact, strict=True))
        close = share >= baseline - 0.02
        rows += [
            load,
            query,
            Row(f"{kind}: top {K} shared with an exact search of {size}", f"{agreement:.2f}"),
            Row(f"{kind}: retrieval recall", f"{share:.3f}", "within 0.02", close, f"embedded: {baseline:.3f}"),
        ]
    report(rows)


if __name__ == "__main__":
    os.environ.update(QUIET)
    if sys.argv[1:2] == ["--child"]:
        print(json.dumps(langchain(*sys.argv[2:4], *workload(int(sys.argv[4])))))
    else:
        parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
        parser.add_argument("data", type=Path)
        parser.add_argument("--peers", help="the interpreter that has LangChain's adapters")
        parser.add_argument("--passages", type=int, default=100_000)
        parser.add_argument("--store", action="append", choices=["mongodb", "postgres", "redis", "chroma"])
        main(parser.parse_args())
