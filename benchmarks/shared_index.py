"""A large index in PostgreSQL and in a folder, shared by two writing and four reading processes.

python benchmarks/shared_index.py [DATA] [--passages 1000000] [--store NAME]

Two processes load generated documents of ten passages each. Then four search without a pause, while each writer
adds 100 passages a second, about what a local embedder gives. Set NANOCHAIN_TEST_SERVERS. DATA is not used.
"""

import argparse
import multiprocessing
import sys
import tempfile
import time
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from statistics import mean

import numpy as np
from generated_passages import BLOCK, Lookup, passages, queries
from report import Row, report

import nanochain as nc
from nanochain.search.stores import open_store
from nanochain.search.stores.base import Query

WRITERS = 2
READERS = 4
QUERIES = 100  # for each reader
PAGES = 10
K = 10
FORK = multiprocessing.get_context("fork")


def documents(block, texts):
    """A page for each text. A document's name is the number of its first passage."""
    listed = []
    for first in range(0, len(texts), PAGES):
        pages = [f"{text}\n" for text in texts[first : first + PAGES]]
        starts = tuple(accumulate(map(len, pages[:-1]), initial=0))
        listed.append(nc.Document(str(block * BLOCK + first), "".join(pages), starts))
    return listed


def add(index, listed):
    index.add_documents(listed, ids=[document.source for document in listed])


def load(location, blocks):
    with nc.vectorIndex(store=location, embedder=Lookup()) as index:
        for block in blocks:
            index.embedder.vectors = passages(block)
            add(index, documents(block, list(index.embedder.vectors)))


def keep_writing(location, block, stop):
    with nc.vectorIndex(store=location, embedder=Lookup(passages(block))) as index:
        for document in documents(block, list(index.embedder.vectors)):
            add(index, [document])
            if stop.wait(0.1):
                return


def keep_reading(index, texts, results):
    results.put([milliseconds(index, text) for text in texts])


def milliseconds(index, text):
    started = time.perf_counter()
    index.search(text)
    return 1000 * (time.perf_counter() - started)


def start(target, *argument_lists):
    processes = [FORK.Process(target=target, args=arguments) for arguments in argument_lists]
    for process in processes:
        process.start()
    return processes


def join(processes):
    for process in processes:
        process.join()
        if process.exitcode:
            sys.exit("A process failed.")


def exact_nearest(blocks, vectors):
    """The numbers of the K passages nearest to each vector."""
    scores = np.hstack([vectors @ np.array(list(passages(block).values())).T for block in range(blocks)])
    return [set(np.argpartition(row, -K)[-K:].tolist()) for row in scores]


def recall(location, vectors, exact):
    store = open_store(location, "documents", Lookup.name)
    shares = []
    for vector, best in zip(vectors, exact, strict=True):
        found = {int(each.id) + each.number for each in store.candidates(Query(vector, {}, None, 100))}
        shares.append(len(found & best) / K)
    store.close()
    return mean(shares)


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 1e6


def measure(kind, location, blocks, asked, exact):
    label, texts = f"{kind}, {blocks * BLOCK:,} passages", list(asked)
    started = time.perf_counter()
    join(start(load, *[(location, range(writer, blocks, WRITERS)) for writer in range(WRITERS)]))
    yield Row(f"{label}: load, by two writers", f"{blocks * BLOCK / (time.perf_counter() - started):,.0f}/s")
    share = recall(location, list(asked.values())[: len(exact)], exact)
    yield Row(f"{label}: recall of the {K} nearest vectors, against an exact scan", f"{share:.3f}")

    before = resident_megabytes()
    with nc.vectorIndex(store=location, embedder=Lookup(asked)) as index:
        yield Row(f"{label}: first query of a process", f"{milliseconds(index, texts[0]):,.0f} ms")
        times = [milliseconds(index, text) for text in texts[1:QUERIES]]
        yield Row(f"{label}: median query, alone", f"{np.median(times):.0f} ms")
        yield Row(f"{label}: memory that a reader adds", f"{max(resident_megabytes() - before, 0):,.0f} MB")

        stop, results = FORK.Event(), FORK.Queue()
        writers = start(keep_writing, *[(location, blocks + writer, stop) for writer in range(WRITERS)])
        readers = start(keep_reading, *[(index, texts[QUERIES + n :: READERS], results) for n in range(READERS)])
        join(readers)
        stop.set()
        join(writers)
    middle, slow = np.percentile([results.get() for _ in readers], [50, 99])
    yield Row(f"{label}: median and 99th percentile, four readers and two writers", f"{middle:.0f} ms, {slow:.0f} ms")


@contextmanager
def new_location(kind):
    if kind == "folder":
        with tempfile.TemporaryDirectory() as folder:
            yield folder
    else:
        sys.path.append(str(Path(__file__).parents[1]))
        from tests.support.databases import PostgreSQL

        with PostgreSQL() as server:
            yield server.url


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", nargs="?")
    parser.add_argument("--passages", type=int, default=100_000)
    parser.add_argument("--store", action="append", choices=["postgres", "folder"])
    options = parser.parse_args()
    blocks = max(options.passages // BLOCK, 1)
    asked = queries((READERS + 1) * QUERIES)
    exact = exact_nearest(blocks, np.array(list(asked.values())[:50]))
    rows = []
    for kind in options.store or ["postgres", "folder"]:
        with new_location(kind) as location:
            rows += measure(kind, location, blocks, asked, exact)
    report(rows)


if __name__ == "__main__":
    main()
